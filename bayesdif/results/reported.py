"""The quantities that a fit reports, for each draw."""

from collections.abc import Callable
from functools import partial

import numpy as np

from bayesdif.effects.items import Scoring, batch_effects, scorings
from bayesdif.effects.parameters import customary_parameters
from bayesdif.effects.total import total_effects
from bayesdif.inference.chains import Variables
from bayesdif.model.arrays import namespace
from bayesdif.model.build import Model
from bayesdif.model.latent import Latent, Quadrature
from bayesdif.model.spec import Weighting
from bayesdif.results.contrasts import Contrasts, both_sides
from bayesdif.results.scale import on_reported_scale
from bayesdif.results.tables import additions
from bayesdif.runtime import offload
from bayesdif.runtime.threads import in_threads

_MOST_IN_DOUBLE = 1000
"""Profiles times items. With more, the items' draws are kept in single precision."""


def in_pieces(
    work: Callable[[np.ndarray], Variables], position: np.ndarray, per_draw: int
) -> Variables:
    """Apply `work` to a few draws at a time, so that its arrays of `per_draw` values stay small."""
    pieces = np.array_split(position, min(len(position), 1 + len(position) * per_draw // 50_000))
    if len(pieces) == 1:
        return work(position)
    results = in_threads(work, pieces)
    return {name: np.concatenate([result[name] for result in results]) for name in results[0]}


def curve_size(model: Model, pairs: Contrasts) -> int:
    """Values per draw in the item curves of some contrasts."""
    nodes = Latent.standard_normal(model.items.traits).quadrature().nodes.shape[-1]
    return len(pairs.profiles) * len(model.items.roles) * nodes


def effects_of(
    model: Model, pairs: Contrasts, bundle: np.ndarray, position: np.ndarray
) -> Variables:
    """Item effects (draw, contrast, item) and the bundle's total effects (draw, contrast)."""
    sides = both_sides(model, position, pairs)
    focal, baseline = (side.reshape(-1, side.shape[-1]) for side in (sides.focal, sides.baseline))
    batches, (nodes, weights) = scorings(model.items), sides.latent.quadrature()

    def some(rows: np.ndarray) -> tuple:
        own = weights if weights.ndim == 1 else weights.reshape(len(focal), -1)[rows]
        return batches, bundle, focal[rows], baseline[rows], Quadrature(nodes, own)

    splits = sum(len(each.items) * (each.categories - 1) for each in model.items.batches)
    flat = offload.in_blocks(
        bundle_effects, some, len(focal), splits * nodes.shape[-1], weighting=model.spec.weighting
    )
    curve, *by_item = (each.reshape(len(position), len(pairs.profiles), -1) for each in flat)
    found = {
        name: np.where(pairs.given, model.items.in_item_order([values]), np.nan)
        for name, values in zip(("effect", "size", "points"), by_item, strict=True)
    }
    signed, unsigned = total_effects(curve, sides.latent)
    return found | {"signed": signed, "unsigned": unsigned}


def bundle_effects(
    batches: list[Scoring],
    bundle: np.ndarray,
    focal: np.ndarray,
    baseline: np.ndarray,
    over: Quadrature,
    weighting: Weighting,
) -> list[np.ndarray]:
    """The bundle's score curve; then each item's effect, size and points, in the batches' order."""
    *by_item, curves = zip(*batch_effects(batches, focal, baseline, over, weighting), strict=True)
    xp = namespace(focal)
    chosen = (bundle[each.batch.items].astype(float) for each in batches)
    summed = xp.stack([own @ curve for own, curve in zip(chosen, curves, strict=True)]).sum(axis=0)
    return [summed, *(xp.concatenate(each, axis=-1) for each in by_item)]


def reported(model: Model, pairs: Contrasts, position: np.ndarray) -> Variables:
    """All that a fit reports, (draw, profile, ...). The reference's own effects are 0."""
    # The curves are taken in blocks of their own, so these pieces can be ten times the usual.
    per_draw = len(model.design.profiles) * len(model.items.roles) // 10
    return in_pieces(partial(_reported, model, pairs), position, per_draw)


def _reported(model: Model, pairs: Contrasts, position: np.ndarray) -> Variables:
    profiles, everything = model.design.profiles, np.ones(len(model.anchors), dtype=bool)
    at = on_reported_scale(model, position, profiles)
    variables = customary_parameters(model.items, at.on_traits(model.items.predictors))
    if model.items.traits > 1:
        variables["slope"][..., ~model.factors.pattern.T] = 0
    groups, items = np.nonzero(model.responses.answered == 0)
    for values in variables.values():
        values[:, groups, items] = np.nan
    by_item = [*variables, "effect", "size", "points"]
    mean, sd = at.latent.mean, at.latent.sd
    if model.items.traits > 1:
        correlation = at.latent.covariance / (sd[..., None] * sd[..., None, :])
        variables |= {"mean": mean, "sd": sd, "correlation": correlation}
    else:
        variables |= {"mean": mean[..., 0], "sd": sd[..., 0]}
    variables |= additions.of_groups(model, position, at.latent)
    effects = effects_of(model, pairs, everything, position)
    if model.features:
        summed = model.equations.summed(position, pairs.focal - pairs.baseline)
        effects["feature_effect"] = model.table.layout.part(summed, "feature_effect")
    for name, values in effects.items():
        variables[name] = np.zeros((len(position), len(profiles), *values.shape[2:]))
        variables[name][:, pairs.profiles] = values
    for name in ("effect", "size", "points"):
        variables[name][:, groups, items] = np.nan
    # A continuous item's own units may need all the digits.
    if len(profiles) * len(everything) > _MOST_IN_DOUBLE and not model.items.is_continuous.any():
        variables |= {name: variables[name].astype(np.float32) for name in by_item}
    return variables
