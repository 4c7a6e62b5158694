"""Rank-normalized split R-hat and bulk effective sample size (Vehtari et al., 2021).

They agree with ArviZ's, but treat all quantities at once: the stopping rule asks for
thousands of them several times in a fit.
"""

from collections.abc import Mapping
from typing import NamedTuple

import numpy as np
import scipy.fft
from scipy.special import ndtri

from bayesdif.inference.chains import in_threads

RHAT_BOUND = 1.01


class Convergence(NamedTuple):
    """The worst diagnostics over all reported quantities."""

    converged: bool
    rhat: float
    ess: float
    worst: str
    """The variable with the largest R-hat."""


def assess(variables: Mapping[str, np.ndarray], min_ess: float) -> Convergence:
    """Judge arrays of (chain, draw, ...). Fixed and absent (NaN) quantities are passed over."""
    jobs = []
    for name, values in variables.items():
        columns = values.reshape(*values.shape[:2], -1)
        jobs += [(name, columns[..., i : i + 64]) for i in range(0, columns.shape[-1], 64)]

    def worst(job: tuple[str, np.ndarray]) -> tuple[float, float, str]:
        name, columns = job
        broken = np.isnan(columns).any(axis=(0, 1)) & ~np.isnan(columns).all(axis=(0, 1))
        if broken.any() or np.isinf(columns).any():
            return np.inf, 0.0, name
        varying = columns[..., np.ptp(columns, axis=(0, 1)) > 1e-10]
        if not varying.size:
            return -np.inf, np.inf, name
        rhat, ess = rhat_and_ess(np.ascontiguousarray(varying.transpose(2, 0, 1)))
        return rhat.max(), ess.min(), name

    results = in_threads(worst, jobs)
    rhat, _, name = max(results)
    ess = min(result[1] for result in results)
    return Convergence(
        bool(0 < rhat < RHAT_BOUND and ess >= min_ess), float(rhat), float(ess), name
    )


def rhat_and_ess(draws: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """(quantity, chain, draw) to two arrays of (quantity,)."""
    half = draws.shape[-1] // 2
    split = np.concatenate([draws[..., :half], draws[..., -half:]], axis=1)
    bulk = _normal_scores(split)
    folded = _normal_scores(np.abs(split - np.median(split, axis=(1, 2), keepdims=True)))
    return np.maximum(_rhat(bulk), _rhat(folded)), _ess(bulk)


def _normal_scores(draws: np.ndarray) -> np.ndarray:
    flat = draws.reshape(len(draws), -1)
    size = flat.shape[1]
    order = np.argsort(flat, axis=1)
    ordered = np.take_along_axis(flat, order, axis=1)
    # Rejected moves repeat a value, and ties share the mean of their ranks.
    new = np.ones(flat.shape, dtype=bool)
    new[:, 1:] = ordered[:, 1:] != ordered[:, :-1]
    starts = np.flatnonzero(new)
    lengths = np.diff(starts, append=flat.size)
    table = ndtri((np.arange(2 * size - 1) / 2 + 0.625) / (size + 0.25))
    scores = np.empty_like(flat)
    tied = np.repeat(table[2 * (starts % size) + lengths - 1], lengths)
    np.put_along_axis(scores, order, tied.reshape(flat.shape), axis=1)
    return scores.reshape(draws.shape)


def _rhat(draws: np.ndarray) -> np.ndarray:
    length = draws.shape[-1]
    within = np.maximum(draws.var(axis=-1, ddof=1).mean(axis=-1), 1e-300)
    return np.sqrt((length - 1) / length + draws.mean(axis=-1).var(axis=-1, ddof=1) / within)


def _ess(draws: np.ndarray) -> np.ndarray:
    """Geyer's initial monotone sequence estimator."""
    _, chains, length = draws.shape
    means = draws.mean(axis=-1, keepdims=True)
    padded = scipy.fft.next_fast_len(2 * length, real=True)
    spectrum = np.fft.rfft(draws - means, padded)
    power = (spectrum.real**2 + spectrum.imag**2).mean(axis=1)
    covariance = np.fft.irfft(power, padded)[:, :length] / length
    within = covariance[:, :1] * length / (length - 1)
    rho = 1 - (within - covariance) / (covariance[:, :1] + means.var(axis=1, ddof=1))
    rho[:, 0] = 1
    pairs = rho[:, : (length - 1) // 2 * 2].reshape(len(rho), -1, 2).sum(axis=-1)
    pairs[:, -1] = 0
    kept = np.logical_and.accumulate(pairs > 0, axis=1)
    following = np.take_along_axis(rho, 2 * kept.sum(axis=1, keepdims=True), axis=1)[:, 0]
    time = (
        2 * (np.minimum.accumulate(pairs, axis=1) * kept).sum(axis=1) - 1 + np.maximum(following, 0)
    )
    return chains * length / np.maximum(time, 1 / np.log10(chains * length))
