"""The marginal likelihood: counts . logsumexp(features @ table + log weights).

One matrix product serves every family, and a missing response is a feature of 0.
"""

import numpy as np

from bayesdif.model import items
from bayesdif.model.arrays import Array, Either, inner, namespace
from bayesdif.model.build import Model
from bayesdif.model.likelihood.patterns import Patterns
from bayesdif.model.likelihood.quadrature import Grid


def integrate(table: Either, offset: Array, features: Array) -> tuple[Either, Either]:
    """Each pattern's log-probability, and its posterior over the nodes.

    (tile, row, node), (tile, node) and (tile, row, pattern) give (tile, pattern) and
    (tile, node, pattern).
    """
    xp = namespace(table)
    joint = inner(table, features.astype(table.dtype)) + offset[..., None]
    peak = joint.max(axis=-2, keepdims=True)
    # The floor keeps products of these out of the slow subnormal range.
    weights = xp.exp(xp.maximum(joint - peak, -60))
    total = weights.sum(axis=-2, keepdims=True)
    return (peak + xp.log(total))[..., 0, :], weights * (1 / total)


def pattern_posteriors(
    model: Model,
    patterns: Patterns,
    cells: np.ndarray,
    grid: Grid,
    positions: np.ndarray,
    on_scale: bool = False,
) -> tuple[np.ndarray, np.ndarray]:
    """`integrate` in NumPy for some tiles of patterns, at (cell, parameter).

    `on_scale` leaves out the classes that follow the nodes.
    """
    present, tile_cell = np.unique(patterns.cell[positions[:, 0]], return_inverse=True)
    table = items.table(model.equations.table_parts, cells[present], grid.nodes)[tile_cell]
    table = table[..., : len(grid.log_weights)] if on_scale else table
    return integrate(table, grid.log_weights_for(table), patterns.features[positions].mT)


def pattern_log_probabilities(
    model: Model, patterns: Patterns, cells: np.ndarray, grid: Grid
) -> np.ndarray:
    """(pattern,), at (cell, parameter)."""
    result = np.empty(len(patterns.cell))
    for _, positions, _ in patterns.chunks(model.design.unit):
        result[positions] = pattern_posteriors(model, patterns, cells, grid, positions)[0]
    return result
