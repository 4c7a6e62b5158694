"""Expected and observed scores along a trait: the numbers behind the curves."""

from typing import Any, NamedTuple

import numpy as np

from bayesdif.effects.items import expected_scores
from bayesdif.inference.integration.choice import for_persons
from bayesdif.model.build import Model
from bayesdif.model.items import Items, unpack
from bayesdif.model.parameters.equations import Standardized
from bayesdif.results.columns import interval
from bayesdif.results.scale import on_reported_scale
from bayesdif.results.secondary import ACROSS

FEWEST_PERSONS = 15
"""No observed figure is shown that rests on fewer."""
_PERSONS_PER_POINT = 24
_MOST_POINTS = 9


class Band(NamedTuple):
    """A curve with its 95% interval, and perhaps observed points (2, point)."""

    x: np.ndarray
    mean: np.ndarray
    low: np.ndarray
    high: np.ndarray
    points: np.ndarray | None = None

    @classmethod
    def of(cls, x: np.ndarray, draws: np.ndarray, points: np.ndarray | None = None) -> "Band":
        mean, low, high = interval("", draws).values()
        return cls(x, mean, low, high, points)

    @property
    def reach(self) -> np.ndarray:
        """All the heights that an axis has to cover."""
        heights = np.hstack([self.low, self.high, [] if self.points is None else self.points[1]])
        return heights[~np.isnan(heights)]


def scores_along(
    items: Items, side: Standardized, trait: np.ndarray, values: np.ndarray
) -> np.ndarray:
    """(draw, item, value): expected points at values of each item's `trait`, (item,).

    `side` is (draw, ...). The other traits vary as they do there, among persons at that value.
    """
    if items.traits == 1:
        pieces = np.array_split(side.on_traits(items.predictors), 1 + len(items.roles) // 100)
        return np.concatenate([expected_scores(items, each, values) for each in pieces])
    slopes, locations, shapes = unpack(side.parameters, items.predictors, items.traits)
    along = np.vecdot(slopes.mT, side.latent.root[:, trait]) / side.latent.sd[:, trait]
    # All that the other traits add to an item's predictor is one normal variable.
    turned = np.zeros_like(slopes)
    turned[:, 0] = along / side.latent.sd[:, trait]
    turned[:, 1] = np.sqrt(np.maximum((slopes**2).sum(axis=1) - along**2, 0))
    locations = locations - turned[:, 0] * side.latent.mean[:, trait]
    grid = np.zeros((items.traits, len(values), len(ACROSS.nodes)))
    grid[0], grid[1] = values[:, None], ACROSS.nodes
    parameters = np.hstack([turned.reshape(len(turned), -1), locations, shapes])
    scores = [expected_scores(items, each, grid.reshape(items.traits, -1)) for each in parameters]
    return np.reshape(scores, (*along.shape, *grid.shape[1:])) @ np.exp(ACROSS.log_weights)


def observed_points(
    model: Model, position: np.ndarray, trait: np.ndarray, items: Any = None
) -> np.ndarray:
    """(group, item, 2, point): the mean trait and mean points in slices of each item's `trait`.

    Each person counts in each slice by the posterior chance of being there, at one `position`, as
    in PISA's item fit. Slicing point estimates instead would bend the points away from a true
    curve. Points that rest on too few persons are NaN, as are those of any but the `items` named.
    """
    responses, at = (
        model.responses,
        on_reported_scale(model, position[None], model.design.matrix)[0],
    )
    # The slices' edges fall between nodes, so these must be closer than a sum needs them.
    integrator = for_persons(model, at.cells, at.cells).finer(2)
    patterns = integrator.patterns
    groups = on_reported_scale(model, position[None], model.design.profiles).latent
    group = np.empty(len(patterns.cell), dtype=int)
    group[patterns.of_person] = responses.group
    typical = [np.median(row[row > 0]) for row in responses.answered]
    slices = np.clip(np.floor_divide(typical, _PERSONS_PER_POINT), 1, _MOST_POINTS)

    chance, moment = np.zeros((2, model.items.traits, len(group), _MOST_POINTS))
    shares = np.minimum(np.arange(1, _MOST_POINTS) / slices[:, None], 1)
    edges = groups[0, : len(slices)].quantiles(shares)
    on_scale = 1 - integrator.off_scale(at.cells).sum(axis=1, keepdims=True)
    for own, nodes, weights in integrator.posteriors(at.cells, np.random.default_rng(0)):
        weights = weights * on_scale[own]
        values = at.latent[patterns.cell[own]].traits_at(nodes)
        where = (values[..., None] > edges[group[own], :, None]).sum(axis=-1)
        inside = (where[..., None] == np.arange(_MOST_POINTS)) * weights[:, None, :, None]
        chance[:, own] = inside.sum(axis=2).swapaxes(0, 1)
        moment[:, own] = np.vecmat(values, inside).swapaxes(0, 1)

    points = np.full((len(responses.groups), len(responses.items), 2, _MOST_POINTS), np.nan)
    for i in range(len(trait)) if items is None else items:
        persons, scores = responses.scored(i)
        there, level = (part[trait[i], patterns.of_person[persons]] for part in (chance, moment))
        weights = responses.frequency[persons, None]
        place = responses.group[persons, None] * _MOST_POINTS + np.arange(_MOST_POINTS)
        mass, squares, *sums = (
            np.bincount(place.ravel(), (weights * each).ravel(), points[:, 0, 0].size).reshape(
                -1, _MOST_POINTS
            )
            for each in (there, weights * there, level, scores[:, None] * there)
        )
        # Kish's effective number, so that one heavy weight cannot pass for many persons.
        enough = mass**2 > FEWEST_PERSONS * squares
        points[:, i] = np.stack(sums, axis=1) / np.where(enough, mass, np.nan)[:, None]
    return points
