"""Rank-normalized split R-hat and bulk effective sample size (Vehtari et al., 2021).

They agree with ArviZ's, but treat all quantities at once: the stopping rule asks for
thousands of them several times in a fit.
"""

from collections.abc import Mapping
from functools import lru_cache
from typing import Any, NamedTuple, cast

import numpy as np
import scipy.fft
from scipy.special import ndtri

from bayesdif.model.arrays import Array, Either, namespace, running_minimum, twice_the_ranks
from bayesdif.runtime import offload

RHAT_BOUND = 1.01


class Convergence(NamedTuple):
    """The worst diagnostics over all reported quantities."""

    converged: bool
    rhat: float
    ess: float
    worst: str
    """The variable with the largest R-hat."""


def assess(
    variables: Mapping[str, np.ndarray], min_ess: float, suspects: Mapping[str, np.ndarray]
) -> tuple[Convergence, dict[str, np.ndarray]]:
    """Judge arrays of (chain, draw, ...). Fixed and absent (NaN) quantities are passed over.

    It also gives each variable's worst quantities. Passed back as `suspects` they are judged first,
    and the others only if they pass.
    """
    flat = {name: values.reshape(*values.shape[:2], -1) for name, values in variables.items()}
    if suspects:
        found = assess({name: flat[name][..., own] for name, own in suspects.items()}, min_ess, {})
        if not found[0].converged:
            return found[0], dict(suspects)
    judged = {name: _judged(columns) for name, columns in flat.items() if columns.size}
    rhat, worst = max((own[0].max(), name) for name, own in judged.items())
    ess = min(own[1].min() for own in judged.values())
    converged = bool(0 < rhat < RHAT_BOUND and ess >= min_ess)
    return Convergence(converged, float(rhat), float(ess), worst), {
        name: np.union1d(np.argsort(-own[0])[:2], own[1].argmin()) for name, own in judged.items()
    }


def _judged(columns: np.ndarray) -> np.ndarray:
    """(chain, draw, quantity) to R-hat and ESS, (2, quantity)."""
    found = np.tile([[-np.inf], [np.inf]], columns.shape[-1])
    low, high = columns.min(axis=(0, 1)), columns.max(axis=(0, 1))
    finite = np.isfinite(low) & np.isfinite(high)
    if not finite.all():
        found[:, ~finite & ~np.isnan(np.fmax.reduce(columns, axis=(0, 1)))] = [[np.inf], [0]]
    varying = np.flatnonzero(finite)[high[finite] - low[finite] > 1e-10]

    def some(rows: np.ndarray) -> list[np.ndarray]:
        return [columns.transpose(2, 0, 1)[varying[rows]]]

    if varying.size:
        found[:, varying] = offload.in_blocks(
            rhat_and_ess, some, len(varying), columns[..., 0].size
        )
    return found


def rhat_and_ess(draws: Either) -> tuple[Either, Either]:
    """(quantity, chain, draw) to two arrays of (quantity,)."""
    xp, half = namespace(draws), draws.shape[-1] // 2
    split = xp.concatenate([draws[..., :half], draws[..., -half:]], axis=1)
    flat = split.reshape(len(split), -1)
    ordered, middle = xp.sort(flat, axis=1), flat.shape[1] // 2
    median = ordered[:, middle - 1 : middle + 1].astype(float).mean(axis=1, keepdims=True)
    bulk, folded = (
        xp.take(_normal_scores(flat.shape[1]), twice_the_ranks(sizes)).reshape(split.shape)
        for sizes in (flat - ordered[:, :1].astype(float), xp.abs(flat - median))
    )
    return xp.maximum(_rhat(bulk), _rhat(folded)), cast(Either, _ess(bulk))


@lru_cache(4)
def _normal_scores(count: int) -> np.ndarray:
    """For the ranks 0, 1/2, 1, ... Rejected moves repeat a value, and ties share their ranks."""
    return ndtri((np.arange(2 * count - 1) / 2 + 0.625) / (count + 0.25)).astype(np.float32)


def _rhat(scores: Array) -> Array:
    xp, length = namespace(scores), scores.shape[-1]
    means = scores.mean(axis=-1)
    centred = scores - means[..., None]
    within = xp.maximum(xp.vecdot(centred, centred).mean(axis=-1) / (length - 1), 1e-30)
    return xp.sqrt((length - 1) / length + means.var(axis=-1, ddof=1).astype(float) / within)


def _ess(scores: Array) -> Array:
    """Geyer's initial monotone sequence estimator."""
    xp, (_, chains, length) = namespace(scores), scores.shape
    fft = scipy.fft if xp is np else xp.fft
    means = scores.mean(axis=-1, keepdims=True)
    padded = scipy.fft.next_fast_len(2 * length, real=True)
    spectrum: Any = fft.rfft(scores - means, padded)
    power = (spectrum.real**2 + spectrum.imag**2).mean(axis=1)
    covariance = xp.asarray(fft.irfft(power, padded))[:, :length].astype(float) / length
    within = covariance[:, :1] * length / (length - 1)
    rho = 1 - (within - covariance) / (covariance[:, :1] + means.var(axis=1, ddof=1))
    rho = xp.where(np.arange(length) == 0, 1, rho)
    count = (length - 1) // 2
    pairs = (rho[:, : 2 * count : 2] + rho[:, 1 : 2 * count : 2]) * (np.arange(count) < count - 1)
    falling = xp.maximum(running_minimum(pairs), 0)
    following = xp.take_along_axis(rho, 2 * (falling > 0).sum(axis=1, keepdims=True), axis=1)[:, 0]
    time = 2 * falling.sum(axis=1) - 1 + xp.maximum(following, 0)
    return chains * length / xp.maximum(time, 1 / np.log10(chains * length))
