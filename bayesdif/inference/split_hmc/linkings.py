"""The ways of linking the groups that the data leave open.

Moving a group's mean and all its shifts together leaves the likelihood unchanged; likewise
its SD and its slope differences. Each point on such a ridge is a *linking*, and puts other
items near zero. Flipping one item at a time cannot cross between two linkings that rival
clusters of items support. So the chains start from different ones, and jump between them.
"""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
from scipy.special import softmax

from bayesdif.inference.laplace import Factor, moments, term_moments
from bayesdif.inference.prior import Prior
from bayesdif.model.arrays import Array, namespace
from bayesdif.model.build import Model
from bayesdif.model.parameters.rows import Rows, where

COUNT = 32
_SHARES = np.array([0.02, 0.07, 0.15, 0.27, 0.42, 0.6, 0.8, 0.95])


class Linkings(NamedTuple):
    """For each design column and ridge, plausible linkings in their order along it.

    Each trait has two ridges: its mean's, then its SD's.
    """

    log_odds: Array
    """(ridge, column, linking, half, coefficient): of the upper and the lower half."""
    offset: Array
    """(ridge, column, linking): the log-probability that all are in the spike."""
    concerned: Array
    """(ridge, column, coefficient): the differences that the ridge moves."""

    def indicators(self, ridge: Array | int, linking: Array | int, uniform: Array) -> Array:
        """Draw (..., column, coefficient) under each column's linking, (..., column)."""
        xp = namespace(uniform)
        odds = xp.exp(self.log_odds[ridge, np.arange(uniform.shape[-2]), linking])
        upper, lower = odds[..., 0, :], odds[..., 1, :]
        drawn = uniform * (1 + upper + lower)
        return xp.where(drawn < upper, 1.0, xp.where(drawn < upper + lower, -1.0, 0.0))


def find_linkings(model: Model, prior: Prior, factor: Factor, spike: np.ndarray) -> Linkings:
    """From the factor with every difference in the slab, and the learned spikes' u."""
    layout, centre = model.table.layout, factor.mean()
    columns, width = layout.rectangle
    ridges = list(_ridges(model, centre))
    log_odds = np.zeros((len(ridges), columns, COUNT, 2, width))
    concerned = np.array([prior.sparse & np.isin(np.arange(width), own) for own, _ in ridges])
    mean, covariance = term_moments(factor)
    spans = np.arange(len(mean)).reshape(-1, width)
    normals = [(mean[span], covariance[np.ix_(span, span)]) for span in spans]
    outer = centre[: layout.outer_size]
    normals += zip(*moments(factor.blocks.root, factor.blocks.centre(outer)), strict=True)
    shapes = np.array([prior.spike_sd(spike), prior.slab, prior.centre])
    for ridge, (_, handle) in enumerate(ridges):
        for column, (mean, covariance) in enumerate(normals):
            if (own := np.flatnonzero(concerned[ridge, column])).size:
                shares = prior.concentration @ prior.kind[own[0]]
                found = _along_ridge(mean, covariance, own, handle, shapes[:, column, own], shares)
                log_odds[ridge, column][..., own] = found
    offset = -(np.log1p(np.exp(log_odds).sum(axis=-2)) * concerned[:, :, None]).sum(axis=-1)
    return Linkings(log_odds, offset, concerned)


def _ridges(model: Model, centre: np.ndarray) -> Iterator[tuple[np.ndarray, np.ndarray]]:
    """The coefficients that each ridge moves, and the weights of a sum that measures it."""
    table, layout = model.table, model.table.layout

    def coefficients(rows: Rows) -> np.ndarray:
        return layout.locate(rows.slot)[1]

    def weights(rows: Rows, values: np.ndarray | float = 1.0) -> np.ndarray:
        handle = np.zeros(layout.width)
        handle[coefficients(rows)] = values
        return handle

    shifts = table.select(kind="shift", role="location")
    loadings = table.select(kind="loading", role="slope")
    for k, measured in enumerate(model.factors.pattern):
        mean = weights(table.select(role="group_mean", trait=k))
        yield coefficients(where(shifts, measured[shifts.owner])), mean
        if k and len(loadings):
            # Another set of items as the target's moves all the nuisance loadings together.
            on_target = model.items.slopes(model.equations.common(centre))[0]
            yield coefficients(loadings), weights(loadings, on_target[loadings.owner])
        else:
            log_sd = weights(table.select(role="group_log_sd", trait=k))
            yield coefficients(table.select(kind="slope", role="slope", trait=k)), log_sd


def _along_ridge(
    mean: Array,
    covariance: Array,
    own: np.ndarray,
    handle: np.ndarray,
    prior_shape: np.ndarray,
    concentration: np.ndarray,
) -> np.ndarray:
    """(linking, half, difference) log-odds, taking the items as independent given the linking."""
    spike, slab, centre = prior_shape
    drift = covariance[own] @ handle / np.sqrt(handle @ covariance @ handle)
    beside = covariance[np.ix_(own, own)] - np.outer(drift, drift)
    precision = np.diag(np.linalg.pinv(beside, 1e-10, hermitian=True))
    # Take the slab back out, to leave what the data alone say.
    variance = 1 / np.maximum(precision - slab**-2, 1e-3)
    reach = 2 * np.sqrt(len(own))
    estimate = (mean[own] + np.linspace(-reach, reach, 201)[:, None] * drift) * precision * variance

    def log_density(mean: np.ndarray | float, prior_variance: np.ndarray) -> np.ndarray:
        total = variance + prior_variance
        return -0.5 * ((estimate - mean) ** 2 / total + np.log(total))

    halves = np.stack([log_density(sign * centre, slab**2 - centre**2) for sign in (1, -1)], axis=1)
    ratios = np.exp((halves - log_density(0, spike**2)[:, None]).clip(max=500))
    upper = np.array([0.15, 0.5, 0.85] if centre.any() else [1.0])
    by_half = np.stack([upper, 1 - upper], axis=-1)
    odds = (_SHARES / (1 - _SHARES))[:, None, None] * by_half
    trivial, real = concentration[0] + len(own), concentration[3]
    prior = (real - 1) * np.log(_SHARES) + (trivial - 1) * np.log1p(-_SHARES)
    log_weight = np.log1p(odds.reshape(-1, 2) @ ratios).sum(axis=-1)
    log_weight += np.repeat(prior + np.log(np.gradient(_SHARES)), len(upper))
    log_weight += log_density(0, spike**2).sum(axis=-1, keepdims=True)
    # Flattened, because these weights are rough and a rival must not be overlooked.
    cumulative = np.cumsum(softmax(0.6 * log_weight.ravel()))
    chosen = np.searchsorted(cumulative, (np.arange(COUNT) + 0.5) / COUNT)
    linking, shares = np.unravel_index(chosen, log_weight.shape)
    found = odds.reshape(-1, 2, 1)[shares] * ratios[linking]
    found /= np.maximum(found.max(axis=1, keepdims=True) / 3000, 1)
    return np.log(np.maximum(found, 0.002 * (by_half[0, :, None] > 0) + 1e-30))
