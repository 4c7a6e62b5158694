"""The linear factor model: y = intercept + loading * trait + a normal residual.

It is fitted to the standardized y. The shape is the logarithm of the residual SD.
"""

import numpy as np

from bayesdif.model.arrays import Array, namespace
from bayesdif.model.families.base import Difference, Family, Link, Reported, ShapeParameter
from bayesdif.model.prior_forms import Normal, Sparse

SCALE = 2.0
"""Predictor units per SD of y, which makes usual loadings as large as usual logit slopes."""
LOG_RESIDUAL = ShapeParameter(
    "log_residual",
    Normal(mean=-0.4, sd=0.5),
    Reported("residual_sd", lambda shapes: np.exp(shapes[..., 0]), in_item_units=True),
    Difference("residual", Sparse(spike=0.02, slab=0.3, learn=True)),
)


def log_density_coefficients(predictor: Array, shapes: Array, link: Link) -> Array:
    xp = namespace(predictor)
    mean, log_sd = predictor / SCALE, shapes[..., None]
    precision = xp.exp(-2 * log_sd) * xp.ones_like(mean)
    constant = -0.5 * (precision * mean**2 + np.log(2 * np.pi)) - log_sd
    return xp.concatenate([constant, precision * mean, -0.5 * precision], axis=-2)


def moments(coefficients: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The mean and variance of the standardized y: (..., item, node) each."""
    variance = -0.5 / coefficients[..., 2, :]
    return coefficients[..., 1, :] * variance, variance


CONTINUOUS = Family(
    "linear factor",
    log_density_coefficients,
    lambda k: (LOG_RESIDUAL,),
    lambda proportions: (np.zeros(1), np.array([-0.25])),
    lambda shapes: 0 * shapes,
    continuous=True,
)
FAMILIES = {"continuous": CONTINUOUS}
