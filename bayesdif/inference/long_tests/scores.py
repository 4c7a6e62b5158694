"""The patterns' scores for a few things, where those for every item would be too many."""

import numpy as np

from bayesdif.inference.long_tests.information import scores_along, warps
from bayesdif.model import items
from bayesdif.model.build import Model
from bayesdif.model.items import ItemBatch, by_batch
from bayesdif.model.likelihood.marginal import piece_posteriors
from bayesdif.model.likelihood.patterns import Patterns
from bayesdif.model.likelihood.quadrature import Grid

_GUESSING = 0.15
_FEW_TAKERS = 10
"""They are added to an item's, spread over the trait, so that a small cell's line is defined."""


def direction_scores(model: Model, patterns: Patterns, cells: np.ndarray, grid: Grid) -> np.ndarray:
    """(pattern, direction), for the `warps` and the density's parameters."""
    moves = warps(model, cells)
    found = [
        np.column_stack([np.einsum("qp,qp->p", each, posterior) for each in scores])
        for run in patterns.runs
        for _, posterior, scores in scores_along(model, run, cells, grid, moves)
    ]
    return np.concatenate(found)


def raised_by_guessing(right: np.ndarray) -> np.ndarray:
    """What guessing adds to the logit of these chances."""
    return np.log1p(_GUESSING / np.maximum(right, 1e-3))


def guessing_scores(
    model: Model, patterns: Patterns, cells: np.ndarray, grid: Grid
) -> tuple[np.ndarray, np.ndarray]:
    """For guessing on the two-parameter items: each pattern's score, and each item's z.

    What guessing adds to an item's logit is taken net of the line that the item can fit itself.
    """
    nodes, scores = np.asarray(grid.nodes), np.empty(len(patterns.cell))
    line, few = np.vander(nodes, 2), _FEW_TAKERS * np.exp(grid.log_weights)
    total, variance = np.zeros((2, len(model.anchors)))
    for run in patterns.runs:
        table = items.table(model.equations.table_parts, cells[run.cells], nodes)
        posteriors = [piece_posteriors(piece, table, grid)[1][: len(nodes)] for piece in run.pieces]
        both = list(zip(run.pieces, posteriors, strict=True))
        counts = sum(piece.totals(each * patterns.count[piece.patterns]) for piece, each in both)
        counts = np.reshape(counts, (len(run.cells), -1, len(nodes)))
        change = np.zeros_like(counts)
        for batch, rows in _rows_by_batch(model):
            if batch.name != "2pl":
                continue
            right = np.exp(batch.log_probabilities(cells[run.cells], nodes)[..., 1, :])
            raised, takers = raised_by_guessing(right), counts[:, rows[:, 0]]
            weighted = ((takers + few) * right * (1 - right) + 1e-9)[..., None, :] * line.T
            fitted = np.linalg.solve(weighted @ line, weighted @ raised[..., None])
            raised -= fitted[..., 0] @ line.T
            change[:, rows] = np.stack([-raised * right, raised], axis=-2)
            total[batch.items] += (change[:, rows] * counts[:, rows]).sum(axis=(0, 2, 3))
            variance[batch.items] += (takers * right * (1 - right) * raised**2).sum(axis=(0, 2))
        for piece, posterior in both:
            scores[piece.patterns] = np.einsum("qp,qp->p", piece.times(change), posterior)
    return scores, total / np.sqrt(variance + 1e-9)


def _rows_by_batch(model: Model) -> list[tuple[ItemBatch, np.ndarray]]:
    """Each batch with its (item, row) in the table."""
    batches = model.items.batches
    rows = np.arange(sum(len(batch.items) * batch.categories for batch in batches))
    return [(batch, np.asarray(own)[..., 0]) for batch, own in by_batch(batches, rows[:, None])]
