"""Items whose DIF bends along a covariate that was fitted as a straight line.

Each item has a score test of a natural spline in its shift, beyond the fitted terms. A bend that
the items share in proportion to their slopes is the trait's own, and is taken out first.
"""

from typing import NamedTuple

import numpy as np
from scipy.special import chdtrc

from bayesdif.data.covariates import natural_spline, spline_knots
from bayesdif.inference.integration.shift_scores import item_slopes, mean_cells, shift_scores
from bayesdif.model.build import Model
from bayesdif.model.design import Term
from bayesdif.model.families import continuous
from bayesdif.results.contrasts import Contrasts

FALSE_ALARMS = 0.01
"""Over all items and covariates, for a bend to count as found."""
DOUBT = 0.05
"""For one item, for a bend to keep it from being cleared."""


class Bends(NamedTuple):
    """(covariate term, item). Terms that were not tested have no bend."""

    height: np.ndarray
    """The range of the bend between the outer knots, in the units of `effect`."""
    found: np.ndarray
    doubted: np.ndarray
    """Also those whose bend is past the negligible bound, but less certain."""

    @classmethod
    def untested(cls, model: Model) -> "Bends":
        nowhere = np.zeros((len(model.design.covariates), len(model.anchors)), dtype=bool)
        return cls(nowhere.astype(float), nowhere, nowhere)

    def of_contrasts(self, model: Model, pairs: Contrasts) -> np.ndarray:
        """(contrast, item): `doubted`."""
        groups = np.zeros((len(model.responses.groups), self.doubted.shape[1]), dtype=bool)
        return np.vstack([groups, self.doubted])[pairs.profiles]


class _Residuals(NamedTuple):
    """(response,)."""

    person: np.ndarray
    item: np.ndarray
    score: np.ndarray
    information: np.ndarray


def bends(model: Model, position: np.ndarray, bound: np.ndarray) -> Bends:
    """From (draw, slot), and each item's negligible bound."""
    design, responses = model.design, model.responses
    shape = len(design.covariates), len(responses.items)
    height, p = np.zeros(shape), np.ones(shape)
    own_terms = (k for each in responses.covariates for k in design.terms_of(each.name))
    straight = [k for k in own_terms if not design.covariates[k].knots]
    level = FALSE_ALARMS / max(len(straight), 1) / shape[1]
    if straight:
        cells = mean_cells(model, position)
        parts = (
            (part.persons[part.row], part.item, part.scores.mean(axis=0), part.information)
            for part in shift_scores(model, cells)
        )
        residuals = _Residuals(*map(np.concatenate, zip(*parts, strict=True)))
        slopes = item_slopes(model, cells)
        for k in straight:
            height[k], p[k] = _test(model, design.covariates[k], residuals, slopes, level)
    items = model.items
    height *= np.where(items.is_continuous, items.spread / items.pooled_sd / continuous.SCALE, 1)
    return Bends(height, (p < level) & (height > bound), (p < DOUBT) & (height > bound))


def _test(
    model: Model,
    term: Term,
    residuals: _Residuals,
    slopes: np.ndarray,
    level: float,
) -> tuple[np.ndarray, np.ndarray]:
    """Each item's height and p-value, with slopes (cell, trait, item)."""
    cell, frequency, count = model.design.cell, model.responses.frequency, slopes.shape[-1]
    knots = spline_knots(term.values[term.concerns], frequency[term.concerns])
    if len(knots) < 3:
        return np.zeros(count), np.ones(count)
    anyone = np.unique(cell, return_index=True)[1]
    values, known = term.values[anyone], term.concerns[anyone]
    person, item, scores, information = residuals
    place, weight = item * len(anyone) + cell[person], frequency[person]
    total, mass, noise = (
        np.bincount(place, weight**power * each, count * len(anyone)).reshape(count, -1)
        for power, each in ((1, scores), (1, information), (2, information))
    )
    # The inner knots' splines span all that is not a straight line.
    curves = _beyond_design(model, natural_spline(knots, values)[:, 1:-1] * known[:, None], mass)
    score = np.vecmat(total, curves)
    curvature, variance = (curves.mT @ (each[..., None] * curves) for each in (mass, noise))
    variance = variance * _design_effect(model, curves, residuals, variance)
    # The ridge drops the directions in which an item's respondents do not vary.
    ridge = 1e-6 * np.eye(curves.shape[-1])
    precision = np.linalg.inv(variance + ridge)

    # (item, curve, trait x curve): what a bend in the traits' means adds to the scores.
    of_traits = np.einsum("ic,ica,cti,icb->iatb", mass, curves, slopes, curves, optimize=True)
    of_traits = of_traits.reshape(*score.shape, -1)
    linking = np.ones(count, dtype=bool)
    while True:
        weighted = of_traits[linking].mT @ precision[linking]
        normal = (weighted @ of_traits[linking]).sum(axis=0)
        shared = np.linalg.lstsq(normal, np.matvec(weighted, score[linking]).sum(axis=0))[0]
        own = score - of_traits @ shared
        chi_square = np.vecdot(own, np.matvec(precision, own))
        p, worst = chdtrc(score.shape[1], chi_square), np.argmax(chi_square * linking)
        if p[worst] >= level or 2 * (linking.sum() - 1) <= count:
            break
        linking[worst] = False
    bend = (curves @ np.linalg.solve(curvature + ridge, own[..., None]))[..., 0]
    seen = (mass > 0) & known & (values >= knots[0]) & (values <= knots[-1])
    return bend.max(axis=1, where=seen, initial=0) - bend.min(axis=1, where=seen, initial=0), p


def _sums(label: np.ndarray, weights: np.ndarray, values: np.ndarray) -> np.ndarray:
    """(row, column) to (column, label)."""
    return np.array([np.bincount(label, weights * column) for column in values.T])


def _beyond_design(model: Model, curves: np.ndarray, mass: np.ndarray) -> np.ndarray:
    """(cell, curve) to (item, cell, curve): less each item's regression on the design."""
    design = model.design
    if design.blocks:
        pooled = mass.sum(axis=0) + 1e-9
        means = _sums(design.unit, pooled, curves) / np.bincount(design.unit, pooled)
        curves = curves - means.T[design.unit]
    terms, left = model.equations.design.within, []
    for root in np.sqrt(mass)[..., None]:
        left.append(curves - terms @ np.linalg.lstsq(terms * root, curves * root, 1e-9)[0])
    return np.array(left)


def _design_effect(
    model: Model, curves: np.ndarray, residuals: _Residuals, variance: np.ndarray
) -> float:
    """Of the clusters, on the median item: a few items' real bends do not move that."""
    responses = model.responses
    if responses.clusters is None:
        return 1.0
    order = np.argsort(residuals.item, kind="stable")
    ends, between = np.cumsum(np.bincount(residuals.item, minlength=len(curves)))[:-1], []
    for own, curve in zip(np.split(order, ends), curves, strict=True):
        person = residuals.person[own]
        weighted = responses.frequency[person] * residuals.score[own]
        sums = _sums(responses.clusters[person], weighted, curve[model.design.cell[person]])
        between.append((sums**2).sum())
    return max(
        1.0, float(np.median(np.array(between) / (np.trace(variance, axis1=1, axis2=2) + 1e-9)))
    )
