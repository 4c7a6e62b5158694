"""A trait distribution that may be skewed, flat or two-humped.

Its log-density is the normal's plus a weighted sum of smooth bumps, plus the multiples of z and z^2
that bring its mean and SD back to about 0 and 1. Without those the weights could also move and
stretch it, and would trade off against the group's mean and SD along a curved ridge. All terms
level off in the tails, where few persons could hold them in place.
"""

from dataclasses import dataclass

import numpy as np

from bayesdif.model.arrays import Array, namespace
from bayesdif.model.latent import Density, DensityParameter
from bayesdif.model.likelihood.quadrature import normal_grid

_CENTRES = np.linspace(-2.8, 2.8, 8)
_WIDTH = 0.8
_LEVEL = 3.5
_NEWTON_STEPS = 4


def _raw_curves(z: Array) -> Array:
    """(curve, node): 1, z and z^2 with z levelled off, then the bumps."""
    xp = namespace(z)
    levelled = z * (1 + (z / _LEVEL) ** 6) ** (-1 / 6)
    bumps = xp.exp(-0.5 * ((z - _CENTRES[:, None].astype(z.dtype)) / _WIDTH) ** 2)
    return xp.concatenate([xp.stack([1 + 0 * z, levelled, levelled**2]), bumps])


def _orthogonalizer(raw: np.ndarray, weights: np.ndarray) -> np.ndarray:
    """Under the normal it makes z and z^2 orthonormal, and the bumps orthogonal to them and 1."""
    products = raw @ (weights * raw[:3]).T
    powers = np.linalg.inv(np.linalg.cholesky(products[:3]))[1:]
    bumps = np.hstack([-products[3:] @ np.linalg.inv(products[:3]), np.eye(len(_CENTRES))])
    return np.vstack([np.pad(powers, ((0, 0), (0, len(_CENTRES)))), bumps])


_NODES, _LOG_WEIGHTS = map(np.asarray, normal_grid(32, 4.65))
_ORTHOGONALIZER = _orthogonalizer(np.asarray(_raw_curves(_NODES)), np.exp(_LOG_WEIGHTS))


def curves(z: Array) -> tuple[Array, Array]:
    """(node,) to the two powers and the bumps, (curve, node) each."""
    both = _ORTHOGONALIZER.astype(z.dtype) @ _raw_curves(z)
    return both[:2], both[2:]


_CURVES_AT_NODES = curves(_NODES)


def _restoring(weights: Array) -> Array:
    """(..., bump) to the multiples (..., 2) of the powers under which their means are 0.

    A fixed number of damped Newton steps makes it smooth. It need not be exact, since the density
    is normalized afterwards, and its moments are computed.
    """
    xp, kind = namespace(weights), weights.dtype
    powers, bumps = (np.asarray(each, kind) for each in _CURVES_AT_NODES)
    u, v = powers
    products = np.stack([1 + 0 * u, u, v, u * u, u * v, v * v], axis=1)
    start, multiples = weights @ bumps + _LOG_WEIGHTS.astype(kind), 0 * weights[..., :2]
    for _ in range(_NEWTON_STEPS):
        sums = xp.exp(start + multiples @ powers) @ products
        u, v, uu, uv, vv = (sums[..., k] / sums[..., 0] for k in range(1, 6))
        uu, uv, vv = uu - u * u + 0.02, uv - u * v, vv - v * v + 0.02
        step = xp.stack([vv * u - uv * v, uu * v - uv * u], -1) / (uu * vv - uv * uv)[..., None]
        multiples = multiples - step / xp.sqrt(1 + (step**2).sum(axis=-1, keepdims=True))
    return multiples


@dataclass(frozen=True)
class Flexible(Density):
    title = "given a flexible density (a normal tilted by eight smooth bumps)"
    tilting = (DensityParameter("trait_shape", len(_CENTRES), "trait_shape"),)

    def log_tilt(self, z: Array, values: Array) -> Array:
        weights, (powers, bumps) = values[..., : len(_CENTRES)], curves(z)
        return weights @ bumps + _restoring(weights) @ powers
