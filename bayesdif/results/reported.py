"""The quantities that a fit reports, for each draw."""

from collections.abc import Callable

import numpy as np

from bayesdif.effects.items import item_effects
from bayesdif.effects.parameters import customary_parameters
from bayesdif.effects.total import total_effects
from bayesdif.inference.chains import Variables
from bayesdif.model.build import Model
from bayesdif.model.latent import Latent
from bayesdif.results.contrasts import Contrasts, both_sides
from bayesdif.results.scale import on_reported_scale
from bayesdif.results.tables import additions
from bayesdif.runtime.threads import in_threads


def in_pieces(
    work: Callable[[np.ndarray], Variables],
    position: np.ndarray,
    per_draw: int,
    threads: bool = True,
) -> Variables:
    """Apply `work` to a few draws at a time, so that its arrays of `per_draw` values stay small."""
    pieces = np.array_split(position, min(len(position), 1 + len(position) * per_draw // 50_000))
    results = in_threads(work, pieces) if threads else list(map(work, pieces))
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
    effects = item_effects(model.items, *sides, model.spec.weighting)
    signed, unsigned = total_effects(effects.score_curve, bundle, sides.latent)
    by_item = {"effect": effects.effect, "size": effects.size, "points": effects.points}
    by_item = {name: np.where(pairs.given, values, np.nan) for name, values in by_item.items()}
    return by_item | {"signed": signed, "unsigned": unsigned}


def reported(model: Model, pairs: Contrasts, position: np.ndarray) -> Variables:
    """All that a fit reports, (draw, profile, ...). The reference's own effects are 0."""
    profiles, everything = model.design.profiles, np.ones(len(model.anchors), dtype=bool)
    at = on_reported_scale(model, position, profiles)
    variables = customary_parameters(model.items, at.on_traits(model.items.predictors))
    if model.items.traits > 1:
        variables["slope"][..., ~model.factors.pattern.T] = 0
    groups, items = np.nonzero(model.responses.answered == 0)
    for values in variables.values():
        values[:, groups, items] = np.nan
    mean, sd = at.latent.mean, at.latent.sd
    if model.items.traits > 1:
        correlation = at.latent.covariance / (sd[..., None] * sd[..., None, :])
        variables |= {"mean": mean, "sd": sd, "correlation": correlation}
    else:
        variables |= {"mean": mean[..., 0], "sd": sd[..., 0]}
    variables |= additions.of_groups(model, position, at.latent)
    effects = in_pieces(
        lambda piece: effects_of(model, pairs, everything, piece),
        position,
        curve_size(model, pairs),
        threads=False,
    )
    if model.features:
        summed = model.equations.summed(position, pairs.focal - pairs.baseline)
        effects["feature_effect"] = model.table.layout.part(summed, "feature_effect")
    for name, values in effects.items():
        variables[name] = np.zeros((len(position), len(profiles), *values.shape[2:]))
        variables[name][:, pairs.profiles] = values
    for name in ("effect", "size", "points"):
        variables[name][:, groups, items] = np.nan
    return variables
