"""What a model's additions found, for each draw."""

import numpy as np

from bayesdif.effects.items import expected_scores
from bayesdif.inference.chains import Variables
from bayesdif.model.additions.options import OFF_SCALE
from bayesdif.model.build import Model
from bayesdif.model.latent import Latent
from bayesdif.results.contrasts import Contrasts, both_sides

OF_GROUPS = ("skewness", *(f"{name}_share" for name in OFF_SCALE), "style")
"""The reported quantities that additions can bring."""


def of_groups(model: Model, position: np.ndarray, latent: Latent) -> Variables:
    """(draw, profile). `latent` is the profiles', and a style is relative to the origin's."""
    design, found = model.design, {}
    if not latent.is_normal:
        found["skewness"] = latent.skewness
    for k, name in enumerate(latent.density.off_scale):
        found[f"{name}_share"] = latent.off_scale[..., k]
    if "style" in model.additions:
        found["style"] = model.equations.style(position, design.profiles - design.origin)[..., 0]
    return found


def style_points(
    model: Model, pairs: Contrasts, bundle: np.ndarray, position: np.ndarray
) -> Variables:
    """(draw, contrast): what the focal side's response style adds to a bundle's expected sum."""
    _, styled, latent = both_sides(model, position, pairs)
    # The shared parameters have no style of their own, so the average group stands in.
    others = model.design.origin if pairs.reference is None else pairs.baseline
    style, over = model.equations.style(position, pairs.focal - others), latent.quadrature()
    first, second = (
        expected_scores(model.items, side, over.nodes)
        for side in (styled, styled - style * model.equations.gaps)
    )
    return {"style": np.vecdot(over.mean(first - second), pairs.given & bundle)}
