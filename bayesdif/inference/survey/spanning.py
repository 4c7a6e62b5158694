"""The correlation between groups' estimates that comes from the clusters they share.

With more than two groups the sampler needs them independent given the shared parameters. So the
correlation is written as a factor model: each group's error is its loadings times some shared,
standard normal *cluster errors*, plus a part of its own. The cluster errors are sampled as
parameters, and each group's likelihood gets the curvature of its own part.
"""

from dataclasses import replace
from typing import NamedTuple

import numpy as np
import scipy  # It imports its parts on first use.

from bayesdif.model.build import Model
from bayesdif.model.parameters.equations import CLUSTER_ERROR
from bayesdif.model.parameters.rows import new_rows
from bayesdif.model.prior_forms import Normal

LEAST_VARIANCE = 0.2
"""Of any estimate, as a share of that under simple random sampling."""
_TOLERANCE = 1.15
"""The factor by which the variance of a contrast may be off."""
_MOST_ERRORS = 300
"""For the traits, and again for the items. The sampler's cost grows with their square."""


class ClusterScores(NamedTuple):
    """One unit's, in coordinates where simple random sampling would give them variance 1."""

    clusters: np.ndarray
    """(cluster,): their codes."""
    totals: np.ndarray
    """(cluster, coordinate)."""
    informed: np.ndarray
    """(coordinate, coordinate): the identity, but 0 in the directions without data."""
    trait: np.ndarray
    """(coordinate, direction): orthonormal, along the trait's mean and SD."""


def cluster_loadings(units: list[ClusterScores], roles: np.ndarray) -> list[np.ndarray]:
    """Per unit (coordinate, error), for errors of variance 1. `roles` is (coordinate,)."""
    if np.bincount(np.concatenate([unit.clusters for unit in units])).max() == 1:
        return [np.zeros((len(roles), 0)) for _ in units]
    both = zip(_of_traits(units), _of_items(units, roles), strict=True)
    return [np.hstack(parts) for parts in both]


def with_cluster_errors(model: Model, count: int) -> Model:
    """With rows for so many in its parameter table."""
    if not count:
        return model
    names = {"name": CLUSTER_ERROR, "role": CLUSTER_ERROR, "number": 1 + np.arange(count)}
    table = model.table.with_shared(new_rows(count, Normal(mean=0, sd=1), **names))
    return replace(model, table=table, equations=replace(model.equations, layout=table.layout))


def matrix_power(matrix: np.ndarray, power: float, least: float = 0.0) -> np.ndarray:
    """Of a symmetric one, with its eigenvalues raised to `least`."""
    values, vectors = np.linalg.eigh(matrix)
    return (vectors * np.maximum(values, least)[..., None, :] ** power) @ vectors.mT


def _of_traits(units: list[ClusterScores]) -> list[np.ndarray]:
    """The covariance of the groups' means and SDs is used as estimated."""
    along = _side_by_side(units, [unit.totals @ unit.trait for unit in units])
    covariance = matrix_power((along.T @ along).toarray(), 1, LEAST_VARIANCE)
    ends = np.cumsum([unit.trait.shape[1] for unit in units])
    own = [slice(end - unit.trait.shape[1], end) for unit, end in zip(units, ends, strict=True)]
    scaling = scipy.linalg.block_diag(*(matrix_power(covariance[k, k], -0.5) for k in own))
    loadings = _factored(scaling @ covariance @ scaling, _TOLERANCE, _MOST_ERRORS)
    return [unit.trait @ loadings[k] for unit, k in zip(units, own, strict=True)]


def _of_items(units: list[ClusterScores], roles: np.ndarray) -> list[np.ndarray]:
    """An item's parameter is correlated only with the same one in the other groups."""
    besides = [np.eye(len(roles)) - unit.trait @ unit.trait.T for unit in units]
    rests = [unit.totals @ beside for unit, beside in zip(units, besides, strict=True)]
    correlations, noise = np.zeros((2, len(roles), len(units), len(units)))
    for k in range(len(roles)):
        columns = [rest[:, k, None] / max(np.linalg.norm(rest[:, k]), 1e-3) for rest in rests]
        scores = _side_by_side(units, columns)
        correlations[k], noise[k] = ((each.T @ each).toarray() for each in (scores, scores**2))
    # Where a group never got the item, there is nothing to correlate.
    known = (noise > 1e-12) & ~np.eye(len(units), dtype=bool)
    correlations, noise = correlations * known, noise * known
    for role in set(roles):
        own = known & (roles == role)[:, None, None]
        count = np.maximum(own.sum(axis=0), 1)
        usual = (correlations * own).sum(axis=0) / count
        excess = (correlations - usual) * own
        # Ledoit and Wolf's intensity, as within a group.
        shrinkage = min(1, noise[own].sum() / max((excess**2).sum(), 1e-12))
        correlations -= shrinkage * excess
        noise = np.where(own, noise * ((1 - shrinkage) ** 2 + 1 / count), noise)
    most, loadings = max(1, _MOST_ERRORS // len(roles)), []
    for correlation, variances in zip(correlations, noise, strict=True):
        # Noise alone spreads a matrix's eigenvalues this far (Wigner's semicircle).
        spread = 4 * np.sqrt(variances.sum() / len(units))
        admissible = matrix_power(correlation + np.eye(len(units)), 1, LEAST_VARIANCE)
        scale = np.sqrt(np.diag(admissible))
        loadings.append(_factored(admissible / np.outer(scale, scale), _TOLERANCE + spread, most))
    coordinate = np.repeat(np.arange(len(roles)), [each.shape[1] for each in loadings])
    return [
        (beside @ unit.informed @ beside)[:, coordinate] * own
        for unit, beside, own in zip(units, besides, np.hstack(loadings), strict=True)
    ]


def _side_by_side(units: list[ClusterScores], parts: list[np.ndarray]) -> "scipy.sparse.csr_array":
    """Each unit's (cluster, column), with a row for every cluster of the sample."""
    rows = np.concatenate([unit.clusters for unit in units])
    placing = scipy.sparse.csr_array((np.ones(len(rows)), (rows, np.arange(len(rows)))))
    return placing @ scipy.sparse.block_diag(parts, format="csr")


def _factored(correlation: np.ndarray, tolerance: float, most: int) -> np.ndarray:
    """(variable, factor): the fewest that leave the other eigenvalues within a factor of the least.

    What they leave is close to a multiple of the identity, so its off-diagonal part can go.
    """
    values, vectors = np.linalg.eigh(correlation)
    left = max(np.count_nonzero(values <= tolerance * values[0]), len(values) - most)
    return vectors[:, left:] * np.sqrt(values[left:] - values[:left].mean())
