"""DIF at equal target trait (Camilli's Eq 3), and the part that the other traits explain.

Like his, it takes the traits to be jointly normal.
"""

import numpy as np

from bayesdif.effects.items import ItemEffects, table_effects
from bayesdif.inference.chains import Variables
from bayesdif.model.build import Model
from bayesdif.model.items import ItemBatch
from bayesdif.model.latent import Latent
from bayesdif.model.likelihood.quadrature import normal_grid
from bayesdif.results.contrasts import Contrasts, both_sides, on_traits_of
from bayesdif.results.reported import in_pieces
from bayesdif.results.scale import on_reported_scale

ALONG = normal_grid(11, 4.0)
ACROSS = normal_grid(13, 4.2)
"""Grids for the target, and for what the other traits add to an item's predictor."""
_DRAWS = 1000


def explained_draws(model: Model, pairs: Contrasts, position: np.ndarray, target: int) -> Variables:
    """(draw, contrast, item), from evenly spaced draws; NaN where not given."""

    def work(piece: np.ndarray) -> Variables:
        total, explained = at_equal_target(model, piece, pairs, target)
        found = {"total": total.effect, "explained": explained.effect}
        found |= {"unique": total.effect - explained.effect, "size": total.size}
        found |= {"points": total.points, "explained_points": explained.points}
        return {name: np.where(pairs.given, values, np.nan) for name, values in found.items()}

    nodes = len(ALONG.nodes) * len(ACROSS.nodes)
    thinned = position[:: max(1, len(position) // _DRAWS)]
    return in_pieces(work, thinned, len(pairs.profiles) * len(model.items.roles) * nodes // 2)


def at_equal_target(
    model: Model, position: np.ndarray, pairs: Contrasts, target: int
) -> tuple[ItemEffects, ItemEffects]:
    """The total effects, and those of the baseline's own items: (draw, contrast, item)."""
    items = model.items
    focal, other = (
        on_reported_scale(model, position, rows) for rows in (pairs.focal, pairs.baseline)
    )
    values = focal.latent.mean[..., target, None] + focal.latent.sd[..., target, None] * ALONG.nodes

    def curves(parameters: np.ndarray, group: Latent) -> list[np.ndarray]:
        axis = group.root[..., target, :] / group.sd[..., target, None]
        standard = (values - group.mean[..., target, None]) / group.sd[..., target, None]
        return [_given(batch, parameters, axis, standard) for batch in items.batches]

    baseline = curves(other.parameters, other.latent)
    over = Latent.standard_normal(1).on_grid(ALONG)
    fair = curves(on_traits_of(focal, other, items.predictors), focal.latent)
    explained = table_effects(items, fair, baseline, over, model.spec.weighting)
    if model.anchors.all():
        return explained, explained
    own = curves(both_sides(model, position, pairs).focal, focal.latent)
    return table_effects(items, own, baseline, over, model.spec.weighting), explained


def _given(
    batch: ItemBatch, parameters: np.ndarray, axis: np.ndarray, values: np.ndarray
) -> np.ndarray:
    """Log-probabilities (..., item, category, value) where axis . z has the given values."""
    trait = axis[..., None] * values[..., None, :]
    if batch.family.continuous:
        return batch.log_probabilities(parameters, trait)
    slopes = parameters[..., batch.slopes]
    hidden = np.sqrt(np.maximum((slopes**2).sum(axis=-1) - np.matvec(slopes, axis) ** 2, 0))
    added = hidden[..., None] * np.tile(ACROSS.nodes, values.shape[-1])
    table = batch.log_probabilities(parameters, trait.repeat(len(ACROSS.nodes), axis=-1), added)
    by_value = np.exp(table).reshape(*table.shape[:-1], -1, len(ACROSS.nodes))
    return np.log(by_value @ np.exp(ACROSS.log_weights) + 1e-300)
