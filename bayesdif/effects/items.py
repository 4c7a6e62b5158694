"""How differently an item works, from two sets of parameters on the same standardized traits.

Positive favours the focal side. For ordered items the log-odds are those of each cumulative
split (k or more against less); for nominal items, of each category against the rest. Continuous
items have differences in pooled SDs in their place.

Splits and trait values are weighted by the focal density times the information p (1 - p), much as
Mantel and Haenszel (1959) weight strata. So a uniform shift keeps its value, and places where
nobody answers count for nothing. The weighting "equal" takes the density alone.
"""

from typing import NamedTuple

import numpy as np
from scipy.special import expit

from bayesdif.model.arrays import namespace, take
from bayesdif.model.families import continuous, graded
from bayesdif.model.items import ItemBatch, Items
from bayesdif.model.latent import Latent, Quadrature
from bayesdif.model.spec import Weighting

_LEAST_WEIGHT = 1e-12
_NO_DIFFERENCE = 1e-9


class ItemEffects(NamedTuple):
    """(..., item) each, but for the last."""

    effect: np.ndarray
    """The weighted mean difference in log-odds."""
    size: np.ndarray
    """Its root mean square; for continuous items, dMACS."""
    points: np.ndarray
    score_curve: np.ndarray
    """(..., item, node): the difference in expected score at the nodes of `Latent.quadrature`."""


class StepEffects(NamedTuple):
    """(..., item, step) each, in the family's own odds."""

    effect: np.ndarray
    size: np.ndarray
    beyond_shift: np.ndarray
    """`effect` minus its weighted mean over the item's steps."""


class _Curves(NamedTuple):
    log_odds: np.ndarray
    """(..., item, split, node)."""
    chance: np.ndarray | None
    """The probabilities that have those odds. Continuous items have none."""
    expected: np.ndarray
    """(..., item, node): the score."""


class Scoring(NamedTuple):
    """A batch, and what turns its items' curves into points. Compiled code can take it."""

    batch: ItemBatch
    points: np.ndarray
    """(item, category)."""
    spread: np.ndarray
    pooled_sd: np.ndarray
    """(item, 1), as in `Items`."""

    @classmethod
    def of(cls, items: Items, batch: ItemBatch) -> "Scoring":
        units = items.spread[batch.items, None], items.pooled_sd[batch.items, None]
        return cls(batch, category_points(items, batch), *units)


def scorings(items: Items) -> list[Scoring]:
    return [Scoring.of(items, batch) for batch in items.batches]


def item_effects(
    items: Items, focal: np.ndarray, baseline: np.ndarray, latent: Latent, weighting: Weighting
) -> ItemEffects:
    """From parameters (..., parameter), averaged over the focal side's `latent`."""
    found = batch_effects(scorings(items), focal, baseline, latent.quadrature(), weighting)
    return _in_item_order(items, found)


def batch_effects(
    batches: list[Scoring],
    focal: np.ndarray,
    baseline: np.ndarray,
    over: Quadrature,
    weighting: Weighting,
) -> list[ItemEffects]:
    """`item_effects` for each batch, in NumPy or JAX."""
    found = []
    for each in batches:
        first, second = (_curves_at(each, side, over.nodes) for side in (focal, baseline))
        found.append(_compared(each.batch, first, second, over, weighting))
    return found


def table_effects(
    items: Items,
    focal: list[np.ndarray],
    baseline: list[np.ndarray],
    over: Quadrature,
    weighting: Weighting,
) -> ItemEffects:
    """From each batch's log-probabilities at the nodes."""
    found = [
        _compared(each.batch, _curves(each, first), _curves(each, second), over, weighting)
        for each, first, second in zip(scorings(items), focal, baseline, strict=True)
    ]
    return _in_item_order(items, found)


def _compared(
    batch: ItemBatch, focal: _Curves, baseline: _Curves, over: Quadrature, weighting: Weighting
) -> ItemEffects:
    difference = focal.log_odds - baseline.log_odds
    weights = _weights(difference, focal.chance, baseline.chance, weighting)
    total, signed, squared = _moments(difference, weights, over)
    counted = slice(-1, None) if batch.family.slopes == "per step" else slice(None)
    effect = signed[..., counted].sum(axis=-1) / total[..., counted].sum(axis=-1)
    size = (squared.sum(axis=-1) / total.sum(axis=-1)) ** 0.5
    curve = focal.expected - baseline.expected
    return ItemEffects(effect, size, over.mean(curve), curve)


def _in_item_order(items: Items, batches: list[ItemEffects]) -> ItemEffects:
    effect, size, points, curves = zip(*batches, strict=True)
    in_order = items.in_item_order
    return ItemEffects(in_order(effect), in_order(size), in_order(points), in_order(curves, -2))


def step_effects(
    items: Items,
    batch: ItemBatch,
    focal: np.ndarray,
    baseline: np.ndarray,
    latent: Latent,
    weighting: Weighting,
) -> StepEffects:
    """Each step of a batch's items, averaged over the trait as an item's splits are."""
    over = latent.quadrature()
    tables = [batch.log_probabilities(side, over.nodes) for side in (focal, baseline)]
    if batch.family.steps == "adjacent" and batch.family.slopes != "per step":
        odds = [np.diff(table, axis=-2) for table in tables]
        difference = odds[0] - odds[1]
        weights = _weights(difference, expit(odds[0]), expit(odds[1]), weighting)
        if weighting == "information":
            # Only those who are in one of its two categories say anything about a step.
            share = np.exp(tables[0]) + np.exp(tables[1])
            weights = weights * (share[..., 1:, :] + share[..., :-1, :]) + _LEAST_WEIGHT
    else:
        first, second = (_curves(Scoring.of(items, batch), table) for table in tables)
        difference = first.log_odds - second.log_odds
        weights = _weights(difference, first.chance, second.chance, weighting)
    total, signed, squared = _moments(difference, weights, over)
    shift = signed.sum(axis=-1, keepdims=True) / total.sum(axis=-1, keepdims=True)
    return StepEffects(signed / total, np.sqrt(squared / total), signed / total - shift)


def _weights(
    difference: np.ndarray,
    focal: np.ndarray | None,
    baseline: np.ndarray | None,
    weighting: Weighting,
) -> np.ndarray:
    """The mean of p (1 - p) as the log-odds move by `difference` between two probabilities.

    The focal p (1 - p) alone would give the least weight to the worst DIF, which empties a split.
    """
    xp = namespace(difference)
    if weighting == "equal" or focal is None or baseline is None:
        return xp.ones_like(difference)
    # The small terms give the limit p (1 - p) where the two sides are equal.
    change = xp.abs(focal - baseline) + _NO_DIFFERENCE * focal * (1 - focal)
    return change / (xp.abs(difference) + _NO_DIFFERENCE) + _LEAST_WEIGHT


def _moments(
    difference: np.ndarray, weights: np.ndarray, over: Quadrature
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """(..., split): the weighted sums over the trait of 1, the difference and its square."""
    weighted = weights * difference
    return over.mean(weights), over.mean(weighted), over.mean(weighted * difference)


def expected_scores(items: Items, parameters: np.ndarray, trait: np.ndarray) -> np.ndarray:
    """(..., item, node), in points. A continuous item's is its distance from its mean."""
    curves = [_curves_at(each, parameters, trait).expected for each in scorings(items)]
    return items.in_item_order(curves, axis=-2)


def log_odds(items: Items, parameters: np.ndarray, trait: np.ndarray) -> np.ndarray:
    """(..., item, node): the plain mean over an item's splits."""
    means = [_curves_at(each, parameters, trait).log_odds.mean(axis=-2) for each in scorings(items)]
    return items.in_item_order(means, axis=-2)


def category_points(items: Items, batch: ItemBatch) -> np.ndarray:
    """(item, category)."""
    return np.array([items.points[item] for item in batch.items])


def _curves_at(scoring: Scoring, parameters: np.ndarray, trait: np.ndarray) -> _Curves:
    batch, xp = scoring.batch, namespace(parameters)
    is_graded = batch.family.log_probabilities is graded.log_probabilities
    if not (is_graded and batch.link == "logit" and trait.ndim == min(batch.traits, 2)):
        return _curves(scoring, batch.log_probabilities(parameters, trait))
    # These items' log-odds are straight lines, which one product gives without the table.
    intercepts = take(parameters, batch.locations) + graded.offsets(take(parameters, batch.shapes))
    slopes = (take(parameters, own[:, None]) + 0 * intercepts for own in batch.slopes.T)
    lines = xp.stack([intercepts, *slopes]).reshape(1 + batch.traits, -1)
    odds = lines.T @ xp.vstack([xp.ones(trait.shape[-1]), trait])
    odds = odds.reshape(*intercepts.shape, -1)
    chance = 1 / (1 + xp.exp(xp.minimum(-odds, 700)))
    gains = xp.diff(scoring.points, axis=-1)
    expected = xp.einsum("...isn,is->...in", chance, gains) + scoring.points[:, :1]
    return _Curves(odds, chance, expected)


def _curves(scoring: Scoring, table: np.ndarray) -> _Curves:
    batch, xp = scoring.batch, namespace(table)
    if batch.family.continuous:
        mean = continuous.moments(table)[0] * scoring.spread
        return _Curves((mean / scoring.pooled_sd)[..., None, :], None, mean)
    probability = xp.exp(table)
    expected = xp.einsum("...ikn,ik->...in", probability, scoring.points)
    if batch.categories == 2:
        return _Curves(table[..., 1:, :] - table[..., :1, :], probability[..., 1:, :], expected)
    inside = np.triu(np.ones((batch.categories - 1, batch.categories)), k=1)
    if batch.family.slopes == "per step":
        inside = np.eye(batch.categories)
    chance = inside @ probability
    odds = (chance + 1e-300) / ((1 - inside) @ probability + 1e-300)
    return _Curves(xp.log(odds), chance, expected)
