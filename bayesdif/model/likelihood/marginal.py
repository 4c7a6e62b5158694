"""The marginal likelihood: counts . logsumexp(features @ table + log weights).

One matrix product serves every family, and a missing response is a feature of 0.
"""

from collections.abc import Iterator
from typing import cast

import numpy as np

from bayesdif.model import items
from bayesdif.model.arrays import Array, Either, inner, namespace
from bayesdif.model.build import Model
from bayesdif.model.likelihood.patterns import Patterns
from bayesdif.model.likelihood.pieces import Piece
from bayesdif.model.likelihood.quadrature import Grid


def integrate(table: Either, offset: Array, features: Array) -> tuple[Either, Either]:
    """Each pattern's log-probability, and its posterior over the nodes.

    (tile, row, node), (tile, node) and (tile, row, pattern) give (tile, pattern) and
    (tile, node, pattern).
    """
    return _normalized(cast(Either, inner(table, features.astype(table.dtype)) + offset[..., None]))


def piece_posteriors(piece: Piece, table: np.ndarray, grid: Grid) -> tuple[np.ndarray, np.ndarray]:
    """`integrate` for a piece, from its run's table (..., cell, row, node)."""
    return _normalized(piece.times(table) + np.asarray(grid.log_weights_for(table))[:, None])


def _normalized(joint: Either) -> tuple[Either, Either]:
    xp = namespace(joint)
    peak = joint.max(axis=-2, keepdims=True)
    # The floor keeps products of these out of the slow subnormal range.
    weights = xp.exp(xp.maximum(joint - peak, -60))
    total = weights.sum(axis=-2, keepdims=True)
    return (peak + xp.log(total))[..., 0, :], weights * (1 / total)


def pattern_posteriors(
    model: Model, patterns: Patterns, cells: np.ndarray, grid: Grid, positions: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """`integrate` in NumPy for some tiles of patterns, at (cell, parameter)."""
    present, tile_cell = np.unique(patterns.cell[positions[:, 0]], return_inverse=True)
    table = items.table(model.equations.table_parts, cells[present], grid.nodes)[tile_cell]
    return integrate(table, grid.log_weights_for(table), patterns.features[positions].mT)


def pattern_pieces(
    model: Model, patterns: Patterns, cells: np.ndarray, grid: Grid, on_scale: bool = False
) -> Iterator[tuple[slice, np.ndarray, np.ndarray]]:
    """All patterns in order, a few at a time, with their `piece_posteriors` at (cell, parameter).

    `on_scale` leaves out the classes that follow the nodes.
    """
    for run in patterns.runs:
        table = items.table(model.equations.table_parts, cells[run.cells], grid.nodes)
        table = table[..., : len(grid.log_weights)] if on_scale else table
        for piece in run.pieces:
            yield piece.patterns, *piece_posteriors(piece, table, grid)


def pattern_log_probabilities(
    model: Model, patterns: Patterns, cells: np.ndarray, grid: Grid
) -> np.ndarray:
    """(pattern,), at (cell, parameter)."""
    return np.concatenate([each for _, each, _ in pattern_pieces(model, patterns, cells, grid)])
