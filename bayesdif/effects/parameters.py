"""Item parameters in their customary metric."""

import numpy as np
from scipy.special import expit

from bayesdif.model.items import Batch, Items

LETTERS = {"slope": "a", "step_slope": "a", "intercept": "b", "guessing": "c", "ceiling": "u"}
"""The names in "abc" form."""


def further_axes(items: Items) -> dict[str, tuple[str, ...]]:
    """The axes after `item`, for the parameters that have more."""
    several = {"slope": ("factor",)} if items.traits > 1 else {}
    return {"intercept": ("step",), "step_slope": ("step",), "bend": ("knot",)} | several


def customary_parameters(items: Items, parameters: np.ndarray) -> dict[str, np.ndarray]:
    """(..., parameter) to arrays of (..., item, ...), NaN where an item has no such parameter."""
    parts = [(batch, _of_batch(items, batch, parameters)) for batch in items.batches]
    steps = max(part["intercept"].shape[-1] for _, part in parts)
    result: dict[str, np.ndarray] = {}
    axes = further_axes(items)
    for batch, part in parts:
        for name, values in part.items():
            values = values if name in axes else values[..., None]
            width = steps if axes.get(name) == ("step",) else values.shape[-1]
            shape = (*parameters.shape[:-1], len(items.points), width)
            whole = result.setdefault(name, np.full(shape, np.nan))
            whole[..., batch.items, : values.shape[-1]] = values
    return {name: values if name in axes else values[..., 0] for name, values in result.items()}


def difficulties(found: dict[str, np.ndarray], by_factor: bool = False) -> np.ndarray:
    """b = -intercept / slope, from `customary_parameters`. Several slopes count by their length."""
    slopes = found["slope"]
    slopes = np.linalg.norm(slopes, axis=-1, keepdims=True) if by_factor else slopes[..., None]
    if "step_slope" in found:
        slopes = np.where(np.isnan(found["step_slope"]), slopes, found["step_slope"])
    return -found["intercept"] / slopes


def _of_batch(items: Items, batch: Batch, parameters: np.ndarray) -> dict[str, np.ndarray]:
    shapes, roles = parameters[..., batch.shapes], items.roles[batch.shapes[0]]
    # Centre and spread are 0 and 1 but for continuous items, which return to their own units.
    centre, spread = items.centre[batch.items, None], items.spread[batch.items, None]
    slopes = parameters[..., batch.slopes] * spread / batch.scale
    intercepts = parameters[..., batch.locations] + batch.family.offsets(shapes)
    found = {"slope": slopes if items.traits > 1 else slopes.mean(axis=-1)}
    found["intercept"] = centre + intercepts * spread / batch.scale
    if batch.family.slopes == "per step":
        found["step_slope"] = slopes
    if "guessing" in roles:
        found["guessing"] = expit(shapes[..., 0])
    if "ceiling" in roles:
        found["ceiling"] = 1 - expit(-shapes[..., 0]) * expit(-shapes[..., 1])
    if "bend" in roles:
        found["bend"] = shapes[..., roles == "bend"]
    if "log_residual" in roles:
        found["residual_sd"] = (np.exp(shapes) * spread)[..., 0]
    return found
