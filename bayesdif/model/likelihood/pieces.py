"""Patterns in pieces whose products with the table cost NumPy only the responses given."""

from typing import NamedTuple

import numpy as np
import scipy  # It imports its parts on first use.

ROWS_PER_STEP = 1024
"""Patterns handled at once: their products with the grid then stay in the processor's cache."""
_TABLE_ROWS_AT_ONCE = 4096
_FEWEST_ALONE = 64
"""Cells with fewer patterns share their pieces."""
_FULL = 0.1
"""With a larger share of features that are not 0, a dense product is the faster."""


class Piece(NamedTuple):
    """Neighbouring patterns of a `CellRun`."""

    patterns: slice
    cell: np.ndarray
    """(pattern,): positions among the run's cells."""
    features: "np.ndarray | scipy.sparse.csr_array"
    """(pattern, the run's cells x table row). It is dense only for a run of one cell."""

    def times(self, table: np.ndarray) -> np.ndarray:
        """Each pattern's sum of its rows: (..., cell, row, node) to (..., node, pattern)."""
        *leading, _, _, nodes = table.shape
        if isinstance(self.features, np.ndarray):
            return table[..., 0, :, :].mT @ self.features.T.astype(table.dtype)
        by_row = np.moveaxis(table.reshape(*leading, -1, nodes), -2, 0)
        return (self.features @ by_row.reshape(len(by_row), -1)).T.reshape(*leading, nodes, -1)

    def totals(self, weights: np.ndarray) -> np.ndarray:
        """Each row's sum over its patterns: (node, pattern) to (cell x row, node)."""
        return self.features.T @ weights.T


class CellRun(NamedTuple):
    """Cells whose tables are computed together."""

    cells: np.ndarray
    pieces: list[Piece]


def cell_runs(features: "np.ndarray | scipy.sparse.csr_array", cell: np.ndarray) -> list[CellRun]:
    """From (pattern, table row), and the patterns' sorted cells."""
    present, first, place = np.unique(cell, return_index=True, return_inverse=True)
    ends, rows = np.append(first, len(cell)), features.shape[1]
    alone, share = np.diff(ends) >= _FEWEST_ALONE, np.arange(len(first)) * rows
    cuts = alone[1:] | alone[:-1] | (np.diff(share // _TABLE_ROWS_AT_ONCE) > 0)
    is_dense = isinstance(features, np.ndarray)
    # Each piece adds up a whole table of totals, which few patterns would not repay.
    height, runs = ROWS_PER_STEP if is_dense else max(ROWS_PER_STEP, rows), []
    for own in np.split(np.arange(len(present)), 1 + np.flatnonzero(cuts)):
        last = ends[own[-1] + 1]
        parts = (slice(k, min(k + height, last)) for k in range(ends[own[0]], last, height))
        pieces = [_piece(part, place[part] - own[0], features[part], len(own)) for part in parts]
        runs.append(CellRun(present[own], pieces))
    return runs


def _piece(
    patterns: slice, cell: np.ndarray, features: "np.ndarray | scipy.sparse.csr_array", cells: int
) -> Piece:
    count, rows = features.shape
    if cells == 1:
        if not isinstance(features, np.ndarray) and features.nnz > _FULL * count * rows:
            features = features.toarray()
        return Piece(patterns, cell, features)
    listed = scipy.sparse.csr_array(features)
    columns = listed.indices + np.repeat(rows * cell, np.diff(listed.indptr))
    spread = scipy.sparse.csr_array((listed.data, columns, listed.indptr), (count, cells * rows))
    return Piece(patterns, cell, spread)
