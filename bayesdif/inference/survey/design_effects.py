"""Each item's design effect (Kish, 1965), at a cost in proportion to the responses.

It is the design's variance of the item's weighted residuals over their information. The
item-by-item sampler takes the item's likelihood to the power of its inverse. That is one number for
all of the item's differences, so it is the largest among the contrasts that the model has.
"""

from typing import NamedTuple

import numpy as np
import scipy  # It imports its parts on first use.

from bayesdif.inference.integration.shift_scores import item_slopes, shift_scores
from bayesdif.inference.mode import Mode
from bayesdif.inference.survey.clusters import cluster_sums
from bayesdif.inference.survey.spanning import LEAST_VARIANCE
from bayesdif.model.build import DesignEffects, Model

_TINY = 1e-9


class _Totals(NamedTuple):
    """Of each cluster's residuals for one parameter of each item: (cluster, set x item)."""

    scores: "scipy.sparse.csr_array"
    """Centred."""
    information: "scipy.sparse.csr_array"
    concentration: np.ndarray
    """(set x item,): 1 / its effective number of clusters."""
    of_weights: np.ndarray
    """(set x item,): the design effect of its respondents' weights, were they uninformative."""


def design_effects(mode: Mode) -> DesignEffects:
    model, design, residuals = mode.model, mode.model.design, _residuals(mode.model, mode.cells)
    unit, units = design.unit[design.cell], design.blocks or 1
    own = _totals(model, residuals, np.ones(len(unit)), unit)
    found = np.full((units, len(model.anchors)), LEAST_VARIANCE)
    if design.blocks:
        found = np.maximum(found, _shrunken(own, units, 1, _shared(own, units)))
    for term in _net_terms(model).T:
        found = np.maximum(found, _shrunken(_totals(model, residuals, term, 0 * unit), 1, fitted=2))

    def beyond(totals: _Totals) -> np.ndarray:
        information = totals.information.sum(axis=0).reshape(units, -1).sum(axis=0)
        return (_shrunken(totals, units, fitted=1) - found).sum(axis=0).clip(0) / (information + 1)

    traits, frequency = _trait_estimates(mode), model.responses.frequency
    pivots = (traits * frequency) @ residuals**2 / (frequency @ residuals**2 + _TINY)
    variances = [beyond(own)]
    for trait, pivot in zip(traits, pivots, strict=True):
        of_slopes = scipy.sparse.csr_array(residuals * trait[:, None] - residuals * pivot)
        variances.append(beyond(_totals(model, of_slopes, np.ones(len(unit)), unit)))
    return DesignEffects(found, variances[0], np.array(variances[1:]), pivots)


def typical_cluster_effect(mode: Mode) -> float:
    """How many times the clusters multiply the variance of the items' locations, on average."""
    model, everyone = mode.model, np.ones(len(mode.model.design.cell), dtype=int)
    totals = _totals(model, _residuals(model, mode.cells), everyone, 0 * everyone)
    return float(np.mean(_shrunken(totals, 1, fitted=1) / totals.of_weights))


def _residuals(model: Model, cells: np.ndarray) -> "scipy.sparse.csr_array":
    """(person, item), less what the person's traits could account for."""
    slopes, parts = item_slopes(model, cells), []
    for part in shift_scores(model, cells):
        person, scores = part.persons[part.row], part.scores.mean(axis=0)
        slope, places = slopes[model.design.cell[person], :, part.item], np.arange(len(person))
        summing = scipy.sparse.csr_array((np.ones(len(person)), (part.row, places)))
        pull = slope * part.information[:, None]
        of_traits = summing @ (pull[:, None] * slope[..., None]).reshape(len(person), -1)
        of_traits = of_traits.reshape(-1, *[slope.shape[1]] * 2) + 0.01 * np.eye(slope.shape[1])
        step = np.linalg.solve(of_traits, (summing @ (slope * scores[:, None]))[..., None])[..., 0]
        parts.append((scores - np.vecdot(pull, step[part.row]), person, part.item))
    values, *places = map(np.concatenate, zip(*parts, strict=True))
    return scipy.sparse.csr_array((values, places), (len(model.design.cell), slopes.shape[-1]))


def _trait_estimates(mode: Mode) -> np.ndarray:
    """(trait, person): posterior means."""
    patterns, latent = (
        mode.integrator.patterns,
        mode.model.equations.standardize(mode.position).latent,
    )
    z = np.empty((len(patterns.cell), latent.traits))
    for own, nodes, weights in mode.integrator.posteriors(mode.cells, np.random.default_rng(0)):
        z[own] = np.matvec(nodes, weights)
    return latent[patterns.cell].traits_at(z[..., None])[patterns.of_person, :, 0].T


def _net_terms(model: Model) -> np.ndarray:
    """(person, term): what is left of each term given the others and the groups."""
    design, cell = model.equations.design, model.design.cell
    count = np.bincount(cell, model.responses.frequency)
    terms, weights = design.within[:, 1:], design.membership * count
    terms = terms - (weights @ terms / weights.sum(axis=1, keepdims=True))[design.unit]
    precision = np.linalg.inv(terms.T @ (count[:, None] * terms))
    return (terms @ precision / precision.diagonal())[cell]


def _totals(
    model: Model, residuals: "scipy.sparse.csr_array", term: np.ndarray, sets: np.ndarray
) -> _Totals:
    """For the coefficient of `term` in each of the `sets`. Both are (person,)."""
    items = residuals.shape[1]
    columns = residuals.indices + items * np.repeat(sets, np.diff(residuals.indptr))
    shape = len(sets), items * (sets.max() + 1)
    apart = scipy.sparse.csr_array((residuals.data, columns, residuals.indptr), shape)
    answered = scipy.sparse.csr_array((np.ones(len(columns)), columns, residuals.indptr), shape)
    weight = model.responses.frequency * term
    scores, sizes = cluster_sums(model, apart, weight), cluster_sums(model, answered, weight * term)
    size = sizes.sum(axis=0) + _TINY
    return _Totals(
        scores=scipy.sparse.csr_array(scores - sizes * (scores.sum(axis=0) / size)),
        information=cluster_sums(model, apart**2, weight * term),
        concentration=((sizes**2).sum(axis=0) + _TINY**2) / size**2,
        of_weights=(weight**2 @ answered + _TINY) / size,
    )


def _shrunken(
    totals: _Totals, sets: int, fitted: int, shared: "scipy.sparse.csr_array | None" = None
) -> np.ndarray:
    """(set, item): design effects, drawn toward their mean as far as they differ by chance.

    Residuals are too small by the degrees of freedom of the `fitted` parameters.
    """
    squares = totals.scores * (totals.scores if shared is None else totals.scores - shared)
    information, total = totals.information.sum(axis=0) + _TINY, squares.sum(axis=0)
    scatter = ((squares - totals.information * (total / information)) ** 2).sum(axis=0)
    left = np.maximum(1 - totals.concentration, 1e-3)
    usual = information * totals.of_weights * left**fitted
    parts = total / usual, scatter / usual**2, totals.concentration / left, usual
    effects, noise, imprecision, weights = (each.reshape(sets, -1) for each in parts)

    def mean(values: np.ndarray) -> np.ndarray:
        return np.average(values, axis=1, weights=weights, keepdims=True)

    # An item's own estimate of its noise would rise with its effect, and hold the large ones back.
    # With few clusters their scatter is less than the noise of a normal variance.
    typical = np.maximum(mean(effects), LEAST_VARIANCE)
    excess = effects / typical - 1
    noise = imprecision * np.maximum(mean(noise) / mean(imprecision) / typical**2, 2)
    spread = max(np.average(excess**2 - noise, weights=weights), 0)
    shrunken = typical * (1 + excess * spread / (spread + noise))
    return shrunken * totals.of_weights.reshape(sets, -1)


def _shared(totals: _Totals, blocks: int) -> "scipy.sparse.csr_array":
    """Each block's scores as they would be if it erred like the block that it shares least with.

    What a cluster does to an item in two groups alike is no difference between them.
    """
    information = totals.information.sum(axis=0)
    errors, items = totals.scores * (1 / (information + 1)), len(information) // blocks
    listed = errors.tocoo()
    block, item = np.divmod(listed.col, items)
    place = np.unique(listed.row.astype(int) * items + item, return_inverse=True)[1]
    weighted = listed.data * np.sqrt(information.reshape(blocks, items).sum(axis=0))[item]
    side_by_side = scipy.sparse.csr_array((weighted, (block, place)), (blocks, place.max() + 1))
    covariance = (side_by_side @ side_by_side.T).toarray()
    np.fill_diagonal(covariance, np.inf)
    partners = covariance.argmin(axis=1)[:, None] * items + np.arange(items)
    return errors.tocsr()[:, partners.ravel()] * information
