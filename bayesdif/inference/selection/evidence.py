"""The Laplace approximation to a model's marginal likelihood, under the sparse prior.

It is taken at the likeliest indicators. With every difference in the slab, a model could pass off
its misfit as DIF at no cost.
"""

from typing import NamedTuple

import numpy as np
from scipy.special import betaln, logsumexp

from bayesdif.inference.mode import Mode, climb, with_learned_spreads
from bayesdif.inference.prior import Prior
from bayesdif.inference.size import AnyExpansion

_SWEEPS = 6
_ROUNDS = 3
_SHARES = np.array([0.01, 0.05, 0.15, 0.3, 0.5])[:, None, None]
_SPIKES = np.linspace(-2.5, 2.5, 11)
"""Values of the standard normal u that sets a learned spike."""


class Weighed(NamedTuple):
    """A model at its mode under the likeliest indicators."""

    mode: Mode
    expansion: AnyExpansion
    sd: np.ndarray
    """(row, coefficient): of the differences' priors, given those indicators."""
    log_evidence: float


def weigh(mode: Mode, expansion: AnyExpansion, sd: np.ndarray) -> Weighed:
    """From the expansion at a mode under priors with the SDs `sd`."""
    log_prior = 0.0
    for _ in range(_ROUNDS):
        mode, before = with_learned_spreads(mode, expansion), mode.position
        sd, log_prior = _likeliest(mode.prior, expansion, sd)
        mode, expansion = climb(mode, sd, expansion)
        if mode.position is before:
            break
    normal = mode.prior.with_sd(sd)
    factor = expansion.under(normal)
    # The mode is only near, so the quadratic supplies the rest of the way.
    height = mode.log_posterior(sd) + 0.5 * factor.squared_distance(mode.position)
    volume = 0.5 * (normal.log_determinant() - factor.log_determinant())
    return Weighed(mode, expansion, sd, float(height + volume + log_prior))


def _likeliest(prior: Prior, expansion: AnyExpansion, sd: np.ndarray) -> tuple[np.ndarray, float]:
    """The SDs under the likeliest indicators and spikes, and their part in the evidence."""
    kinds, log_prior = prior.kind.shape[1], 0.0
    spikes = np.array([prior.spike_sd(np.full(kinds, u)) for u in _SPIKES])
    for _ in range(_SWEEPS):
        factor = expansion.under(prior.with_sd(sd))
        moments = factor.mean(), factor.variances()
        mean, variance = (each[len(prior.shared_mean) :].reshape(sd.shape) for each in moments)
        # What the data and the other items say about each difference, without its own prior.
        error = 1 / np.maximum(1 / variance - sd**-2, 1e-6)
        estimate, before, sd, log_prior = mean / variance * error, sd, prior.slab.copy(), 0.0
        for kind, counts in enumerate(prior.concentration.T):
            if (own := prior.sparse & (prior.kind[:, kind] > 0)).any():
                sd[own], part = _of_kind(
                    estimate[own], error[own], spikes[:, own], sd[own], counts[[3, 0]]
                )
                log_prior += part
        if np.array_equal(sd, before):
            break
    return sd, log_prior


def _of_kind(
    estimate: np.ndarray, error: np.ndarray, spikes: np.ndarray, slab: np.ndarray, beta: np.ndarray
) -> tuple[np.ndarray, float]:
    """`spikes` is (width, difference), and `beta` the prior of the share in the slab."""

    def log_density(sd: np.ndarray) -> np.ndarray:
        return -0.5 * (estimate**2 / (error + sd**2) + np.log(error + sd**2))

    trivial, real = np.log1p(-_SHARES) + log_density(spikes), np.log(_SHARES) + log_density(slab)
    fit = np.logaddexp(trivial, real).sum(axis=-1) - 0.5 * _SPIKES**2
    share, width = np.unravel_index(fit.argmax(), fit.shape)
    log_odds = (real - trivial)[share, width]
    in_slab = log_odds > 0
    log_prior = betaln(beta[0] + in_slab.sum(), beta[1] + (~in_slab).sum()) - betaln(*beta)
    # Each indicator could also have its other value, and the spike another width.
    others = np.logaddexp(0, -np.abs(log_odds)).sum() + logsumexp(fit[share] - fit[share, width])
    return np.where(in_slab, slab, spikes[width]), log_prior + others - 0.5 * _SPIKES[width] ** 2
