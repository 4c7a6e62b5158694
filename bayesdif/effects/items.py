"""How differently an item works, from two sets of parameters on one standard normal trait.

Positive favours the focal side. For ordered items the log-odds are those of each cumulative
split (k or more against less), with equal weight; for nominal items, of each category against
the rest. Continuous items have differences in pooled SDs in their place.
"""

from typing import NamedTuple

import numpy as np

from bayesdif.model.families import continuous
from bayesdif.model.items import Batch, Items
from bayesdif.model.quadrature import normal_grid

NODES = normal_grid(19, 4.5).nodes
WEIGHTS = np.exp(normal_grid(19, 4.5).log_weights)


class ItemEffects(NamedTuple):
    """(..., item) each, but for the last."""

    effect: np.ndarray
    """The mean difference in log-odds over the focal trait distribution."""
    size: np.ndarray
    """Its root mean square; for continuous items, dMACS."""
    score_curve: np.ndarray
    """(..., item, node): the difference in expected score at `NODES`."""

    @property
    def points(self) -> np.ndarray:
        return self.score_curve @ WEIGHTS


def item_effects(items: Items, focal: np.ndarray, baseline: np.ndarray) -> ItemEffects:
    """From parameters (..., parameter)."""
    parts = []
    for batch in items.batches:
        first, second = (_curves(items, batch, side) for side in (focal, baseline))
        difference = first[0] - second[0]
        signed = difference[..., -1:, :] if batch.family.slopes == "per step" else difference
        size = np.sqrt((difference**2 @ WEIGHTS).mean(axis=-1))
        parts.append(((signed @ WEIGHTS).mean(axis=-1), size, first[1] - second[1]))
    effect, size, curve = zip(*parts, strict=True)
    return ItemEffects(
        items.in_item_order(effect), items.in_item_order(size), items.in_item_order(curve, axis=-2)
    )


def step_effects(
    items: Items, batch: Batch, focal: np.ndarray, baseline: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """The effect and size of each step in the family's own odds: (..., item, step)."""
    if batch.family.steps == "adjacent" and batch.family.slopes != "per step":
        first, second = (
            np.diff(batch.log_probabilities(s, NODES), axis=-2) for s in (focal, baseline)
        )
    else:
        first, second = (_curves(items, batch, side)[0] for side in (focal, baseline))
    return (first - second) @ WEIGHTS, np.sqrt((first - second) ** 2 @ WEIGHTS)


def shift_information(items: Items, parameters: np.ndarray) -> np.ndarray:
    """(..., item): one response's Fisher information about `effect`, were the trait known."""
    parts = []
    for batch in items.batches:
        table = batch.log_probabilities(parameters, NODES)
        if batch.family.continuous:
            parts.append(np.ones(table.shape[:-2]))
        else:
            parts.append((1 - np.exp(3 * table).sum(axis=-2)) @ WEIGHTS / 3)
    return items.in_item_order(parts)


def category_points(items: Items, batch: Batch) -> np.ndarray:
    """(item, category)."""
    return np.array([items.points[item] for item in batch.items])


def _curves(items: Items, batch: Batch, parameters: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Log-odds (..., item, split, node) and expected scores (..., item, node)."""
    table = batch.log_probabilities(parameters, NODES)
    if batch.family.continuous:
        mean = continuous.moments(table)[0] * items.spread[batch.items, None]
        return (mean / items.pooled_sd[batch.items, None])[..., None, :], mean
    probability = np.exp(table)
    expected = (category_points(items, batch)[:, None, :] @ probability)[..., 0, :]
    if batch.categories == 2:
        return table[..., 1:, :] - table[..., :1, :], expected
    inside = np.triu(np.ones((batch.categories - 1, batch.categories)), k=1)
    if batch.family.slopes == "per step":
        inside = np.eye(batch.categories)
    odds = (inside @ probability + 1e-300) / ((1 - inside) @ probability + 1e-300)
    return np.log(odds), expected
