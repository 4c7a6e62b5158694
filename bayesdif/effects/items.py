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

from bayesdif.model.families import continuous
from bayesdif.model.items import ItemBatch, Items
from bayesdif.model.latent import Latent, Quadrature
from bayesdif.model.spec import Weighting

_LEAST_WEIGHT = 1e-12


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


def item_effects(
    items: Items, focal: np.ndarray, baseline: np.ndarray, latent: Latent, weighting: Weighting
) -> ItemEffects:
    """From parameters (..., parameter), averaged over the focal side's `latent`."""
    over = latent.quadrature()
    first, second = (
        [b.log_probabilities(side, over.nodes) for b in items.batches] for side in (focal, baseline)
    )
    return table_effects(items, first, second, over, weighting)


def table_effects(
    items: Items,
    focal: list[np.ndarray],
    baseline: list[np.ndarray],
    over: Quadrature,
    weighting: Weighting,
) -> ItemEffects:
    """From each batch's log-probabilities at the nodes."""
    parts = []
    for batch, *tables in zip(items.batches, focal, baseline, strict=True):
        first, second = (_curves(items, batch, table) for table in tables)
        difference = first.log_odds - second.log_odds
        weights = _weights(difference, first.chance, second.chance, weighting)
        total, signed, squared = _moments(difference, weights, over)
        counted = slice(-1, None) if batch.family.slopes == "per step" else slice(None)
        effect = signed[..., counted].sum(axis=-1) / total[..., counted].sum(axis=-1)
        size = np.sqrt(squared.sum(axis=-1) / total.sum(axis=-1))
        parts.append((effect, size, first.expected - second.expected))
    effect, size, curves = zip(*parts, strict=True)
    curve = items.in_item_order(curves, axis=-2)
    return ItemEffects(
        items.in_item_order(effect), items.in_item_order(size), over.mean(curve), curve
    )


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
        first, second = (_curves(items, batch, table) for table in tables)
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
    if weighting == "equal" or focal is None or baseline is None:
        return np.ones_like(difference)
    weights = np.multiply(focal, 1 - focal, out=np.empty_like(difference))
    np.divide(focal - baseline, difference, out=weights, where=np.abs(difference) > 1e-6)
    return np.maximum(weights, _LEAST_WEIGHT, out=weights)


def _moments(
    difference: np.ndarray, weights: np.ndarray, over: Quadrature
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """(..., split): the weighted sums over the trait of 1, the difference and its square."""
    weighted = weights * difference
    return over.mean(weights), over.mean(weighted), over.mean(weighted * difference)


def expected_scores(items: Items, parameters: np.ndarray, trait: np.ndarray) -> np.ndarray:
    """(..., item, node), in points. A continuous item's is its distance from its mean."""
    tables = ((batch, batch.log_probabilities(parameters, trait)) for batch in items.batches)
    return items.in_item_order([_curves(items, *each).expected for each in tables], axis=-2)


def log_odds(items: Items, parameters: np.ndarray, trait: np.ndarray) -> np.ndarray:
    """(..., item, node): the plain mean over an item's splits."""
    tables = ((batch, batch.log_probabilities(parameters, trait)) for batch in items.batches)
    means = [_curves(items, *each).log_odds.mean(axis=-2) for each in tables]
    return items.in_item_order(means, axis=-2)


def category_points(items: Items, batch: ItemBatch) -> np.ndarray:
    """(item, category)."""
    return np.array([items.points[item] for item in batch.items])


def _curves(items: Items, batch: ItemBatch, table: np.ndarray) -> _Curves:
    if batch.family.continuous:
        mean = continuous.moments(table)[0] * items.spread[batch.items, None]
        return _Curves((mean / items.pooled_sd[batch.items, None])[..., None, :], None, mean)
    probability = np.exp(table)
    expected = (category_points(items, batch)[:, None, :] @ probability)[..., 0, :]
    if batch.categories == 2:
        return _Curves(table[..., 1:, :] - table[..., :1, :], probability[..., 1:, :], expected)
    inside = np.triu(np.ones((batch.categories - 1, batch.categories)), k=1)
    if batch.family.slopes == "per step":
        inside = np.eye(batch.categories)
    chance = inside @ probability
    odds = (chance + 1e-300) / ((1 - inside) @ probability + 1e-300)
    return _Curves(np.log(odds), chance, expected)
