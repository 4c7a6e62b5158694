"""What the figures of curves show, worked out from a model and its draws."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd

from bayesdif.data.covariates import Covariate
from bayesdif.effects.items import item_effects
from bayesdif.model.build import Model
from bayesdif.model.design import smooth_terms_at
from bayesdif.model.parameters.equations import Standardized
from bayesdif.present.plots.curve_figures import Panel
from bayesdif.present.plots.score_curves import Band, observed_points, scores_along
from bayesdif.results.contrasts import SHARED, Contrasts, both_sides
from bayesdif.results.scale import on_reported_scale

_DRAWS = 300
_STEPS = 31


@dataclass(frozen=True, eq=False)
class FigureData:
    """A model with its contrasts, its draws (draw, slot) and its item table.

    Throughout, a `row` is a position among the contrasts.
    """

    model: Model
    pairs: Contrasts
    position: np.ndarray
    dif: pd.DataFrame

    @cached_property
    def thinned(self) -> np.ndarray:
        count = min(len(self.position), _DRAWS // min(self.model.items.traits, 2))
        return self.position[np.linspace(0, len(self.position) - 1, count).astype(int)]

    @cached_property
    def origin(self) -> Standardized:
        return self.side(self.model.design.origin)

    @cached_property
    def slopes(self) -> np.ndarray:
        """(item, trait): posterior means at the origin, where there are several traits."""
        items = self.model.items
        return items.slopes(self.origin.on_traits(items.predictors)).mean(axis=0).T

    @cached_property
    def main_traits(self) -> np.ndarray:
        """(item,): the target, or else the trait on which the item is steepest."""
        if self.model.items.traits == 1 or self.model.factors.has_target:
            return np.zeros(len(self.model.anchors), dtype=int)
        return np.abs(self.slopes).argmax(axis=1)

    @property
    def baseline(self) -> str:
        return SHARED if self.pairs.reference is None else self.name(self.pairs.reference)

    def name(self, profile: int) -> str:
        groups = self.model.responses.groups
        if profile < len(groups):
            return str(groups[profile]) if len(groups) > 1 else "average person"
        term = self.model.design.covariates[profile - len(groups)]
        return f"{term.label}, +1 SD" if term.unit else term.label

    def names(self, rows: Any) -> list[str]:
        return [self.name(profile) for profile in self.pairs.profiles[rows]]

    def side(self, design: np.ndarray) -> Standardized:
        """(draw, ...), for one row of the design."""
        return on_reported_scale(self.model, self.thinned, design[None])[:, 0]

    def by_item(self, column: str) -> np.ndarray:
        """(row, item), with 0 where not given."""
        return self.dif[column].fillna(0).to_numpy().reshape(self.pairs.given.shape)


def of_items(
    source: FigureData, items: np.ndarray, rows: np.ndarray, overlaid: bool
) -> list[Panel]:
    """The baseline's curve beside those of all the `rows`, or of the one that differs most."""
    model, responses, pairs = source.model, source.model.responses, source.pairs
    trait, flagged = source.main_traits, source.by_item("flagged")
    shown = np.tile(rows, (len(items), 1))
    if not overlaid:
        size = np.where(pairs.n > 0, source.by_item("size"), -1)
        shown = rows[size[np.ix_(rows, items)].argmax(axis=0), None]
    sides = {row: source.side(pairs.focal[row]) for row in np.unique(shown)}
    baseline = source.side(pairs.baseline[rows[0]])
    x = _range([baseline, *sides.values()], np.unique(trait[items]))
    observed = dict(enumerate(observed_points(model, source.position.mean(axis=0), trait, items)))

    def bands(side: Standardized, profile: Any, wanted: np.ndarray) -> dict[int, Band]:
        scores, found = scores_along(model.items, side, trait, x), {}
        for i in wanted:
            lowest = np.array([[0], [responses.lowest[i]]])
            points = observed[profile][i] + lowest if profile in observed else None
            found[i] = Band.of(x, scores[:, i] + lowest[1] + model.items.centre[i], points)
        return found

    first = bands(baseline, pairs.reference, items)
    focal = {
        row: bands(side, pairs.profiles[row], items[(shown == row).any(axis=1)])
        for row, side in sides.items()
    }
    panels = []
    for i, own in zip(items, shown, strict=True):
        lines = {k: focal[row][i] for k, row in enumerate(own, 1) if pairs.n[row, i]}
        if pairs.reference is None or responses.answered[pairs.reference, i]:
            lines = {0: first[i]} | lines
        remarks = [model.factors.names[trait[i]]] if np.ptp(trait) else []
        remarks += [] if overlaid else source.names(own)
        title = f"{responses.items[i]}\n{', '.join(remarks)}".rstrip()
        ends = np.add(responses.points[i], responses.lowest[i])
        if not ends.size:
            ends = np.hstack([band.reach for band in (first[i], *lines.values())])
        panels.append(Panel(title, lines, any(flagged[own, i]), (ends.min(), ends.max())))
    return panels


def of_totals(
    source: FigureData, bundle: np.ndarray, rows: np.ndarray, trait: int, with_others: bool
) -> list[Panel]:
    """The bundle's own DIF along a trait and, `with_others`, what the other traits add too."""
    model, pairs, panels = source.model, source.pairs, []
    x = _range([source.side(pairs.focal[row]) for row in rows], [trait])
    for row, name in zip(rows, source.names(rows), strict=True):
        side = source.side(pairs.focal[row])
        *both, _ = both_sides(model, source.thinned, source.pairs.only([row]))
        sides = [Standardized(each[:, 0], side.latent) for each in both]
        sides += [source.side(pairs.baseline[row])] if with_others else []
        counted, along = bundle & pairs.given[row], np.full(len(bundle), trait)
        focal, *others = (
            scores_along(model.items, each, along, x)[:, counted].sum(axis=1) for each in sides
        )
        bands = {k: Band.of(x, focal - other) for k, other in enumerate(others)}
        panels.append(Panel(name, bands, negligible=0))
    return panels


def of_densities(source: FigureData, profiles: Sequence[int]) -> list[Panel]:
    """A panel for each trait."""
    names = source.model.factors.names
    sides = [source.side(source.model.design.profiles[each]) for each in profiles]
    x = _range(sides, range(len(names)), 3.2, 4 * _STEPS)

    def density(side: Standardized, k: int) -> Band:
        return Band.of(x, np.exp(side.latent.log_pdf(k, x)))

    return [
        Panel(name if len(names) > 1 else "", {g: density(side, k) for g, side in enumerate(sides)})
        for k, name in enumerate(names)
    ]


def of_covariate(
    source: FigureData, covariate: Covariate, items: np.ndarray, bound: np.ndarray
) -> list[Panel]:
    """Each item's effect over the middle 95% of a continuous covariate, against its mean.

    A smooth one is set against its middle knot, as in the tables.
    """
    model, responses, pairs = source.model, source.model.responses, source.pairs
    terms, own = model.design.covariates, model.design.terms_of(covariate.name)
    rows = [len(pairs.profiles) - len(terms) + k for k in own]
    known = ~np.isnan(covariate.values)
    values, weights = covariate.values[known], responses.frequency[known]
    ends = np.quantile(values, [0.025, 0.975])
    if knots := terms[own[0]].knots:
        x = np.union1d(np.linspace(min(ends[0], knots[0]), max(ends[1], knots[-1]), 20), knots)
        steps = smooth_terms_at(terms[own[0]], x)
    else:
        mean = np.average(values, weights=weights)
        sd = np.sqrt(np.average((values - mean) ** 2, weights=weights))
        low, high = (ends - mean) / sd
        z = np.union1d(np.linspace(min(low, -0.1), 0, 4), np.linspace(0, max(high, 0.1), 4))
        x, steps = mean + sd * z, z[:, None]

    one, effects = pairs.only(rows[:1]), []
    for step in steps:
        there = one._replace(focal=one.baseline + step @ (pairs.focal - pairs.baseline)[rows])
        sides = both_sides(model, source.thinned, there)
        effects.append(item_effects(model.items, *sides, model.spec.weighting).effect)
    effect, flagged = np.concatenate(effects, axis=1), source.by_item("flagged")[rows]
    bands = (Band.of(x, effect[..., i]) for i in items)
    return [
        Panel(str(responses.items[i]), {0: band}, any(flagged[:, i]), negligible=float(bound[i]))
        for i, band in zip(items, bands, strict=True)
    ]


def _range(
    sides: Sequence[Standardized], traits: Any, reach: float = 2.5, steps: int = _STEPS
) -> np.ndarray:
    """Trait values that cover `reach` SDs of every side."""
    mean = np.array([side.latent.mean.mean(axis=0)[traits] for side in sides])
    sd = np.array([side.latent.sd.mean(axis=0)[traits] for side in sides])
    return np.linspace((mean - reach * sd).min(), (mean + reach * sd).max(), steps)
