"""The log-likelihood's gradient, and its information as each item's block plus a few directions.

Items inform on one another only through the persons' unknown traits. That matters along the few
changes of all items that amount to moving, stretching or bending the trait. Booklets add one for
each weak link, which a search's last step reveals. With the blocks B and those directions V, the
block BFGS update (Schnabel, 1983)

    B - BV (V'BV)^-1 V'B + HV (V'HV)^-1 V'H

equals the observed information H along V, and is positive semi-definite. Louis' (1982) identity
gives B and HV from expected counts.
"""

from collections.abc import Iterator
from functools import partial
from typing import NamedTuple

import numpy as np
import scipy  # It imports its parts on first use.

from bayesdif.inference.finite_differences import forward_difference, item_derivatives_and_hessians
from bayesdif.inference.integration.integrator import positive
from bayesdif.model import items
from bayesdif.model.build import Model
from bayesdif.model.design import CellDesign
from bayesdif.model.items import ItemBatch
from bayesdif.model.likelihood.marginal import piece_posteriors
from bayesdif.model.likelihood.patterns import Patterns
from bayesdif.model.likelihood.pieces import CellRun, Piece
from bayesdif.model.likelihood.quadrature import Grid

_POWERS = np.arange(4)[:, None, None]
"""The trait z moves by each of these powers of itself."""
_LEAST_INFORMATION = 1e-3


class ItemCurvature(NamedTuple):
    """In each unit's `CellDesign.coordinates`. The information is blocks - R'R + A'A."""

    gradient: np.ndarray
    """(unit, coordinate)."""
    blocks: "scipy.sparse.csr_array"
    """(unit x coordinate, unit x coordinate)."""
    removed: np.ndarray
    added: np.ndarray
    """R and A: (unit, direction, coordinate)."""


def item_curvature(
    model: Model, patterns: Patterns, cells: np.ndarray, grid: Grid, steps: np.ndarray
) -> ItemCurvature:
    """At the parameters `cells`, (cell, parameter). `steps` are further such directions."""
    design, of_items = model.equations.design, warps(model, cells)
    steps = steps * (np.arange(cells.shape[1]) < len(model.items.roles))
    of_items = np.concatenate([of_items, steps / np.abs(steps).max(initial=1e-12)])
    moves = np.concatenate([of_items, _of_density(model, cells)])
    gradient, products = np.empty(cells.shape), np.empty(moves.shape)
    of_batches = [
        np.empty((len(cells), *batch.positions.shape, batch.positions.shape[1]))
        for batch in model.items.batches
    ]
    for run in patterns.runs:
        own, row = run.cells, 0
        counts = _expected_counts(model, run, patterns.count, cells, grid, of_items)
        for number, part in enumerate(model.equations.table_parts):
            places, shape = part.positions, (len(part.positions), part.categories)
            of_part = counts[:, :, row : (row := row + shape[0] * shape[1])]
            of_part = of_part.reshape(*of_part.shape[:2], *shape, -1)
            first, second = item_derivatives_and_hessians(
                partial(part.rows, trait=grid.nodes), cells[own], places, of_part[0]
            )
            sums = _by_item(of_part) @ _by_item(first).mT  # (cell, item, count, parameter)
            gradient[own[:, None, None], places] = sums[:, :, 0]
            complete = -np.matvec(second, moves[:, own][..., places])
            products[:, own[:, None, None], places] = complete - np.moveaxis(sums[:, :, 2:], 2, 0)
            if isinstance(part, ItemBatch):
                missing = _missing_information(part, first, of_part[1], np.asarray(grid.nodes))
                of_batches[number][own] = -second - missing

    def in_coordinates(weights: np.ndarray, values: np.ndarray) -> np.ndarray:
        """(direction, cell, parameter) to (unit, direction, coordinate), along each column."""
        summed = _by_unit(design, weights, values.swapaxes(0, 1)).swapaxes(2, 3)
        return summed.reshape(len(summed), -1, summed.shape[-2] * summed.shape[-1])

    blocks = _in_one_matrix(model, of_batches, cells.shape[1])
    moved = in_coordinates(design.projection, of_items)
    pushed = np.array([blocks @ each.ravel() for each in moved.swapaxes(0, 1)])
    pushed = pushed.reshape(len(pushed), len(moved), -1).swapaxes(0, 1)
    along = _by_unit(design, design.within, np.einsum("kcp,lcp->ckl", moves, products))
    along = along.swapaxes(2, 3).reshape(len(along), along.shape[1] * len(moves), -1)
    return ItemCurvature(
        _by_unit(design, design.within, gradient)[:, 0].reshape(len(along), -1),
        blocks,
        _inverse_root(moved @ pushed.mT) @ pushed,
        _inverse_root(along) @ in_coordinates(design.within, products),
    )


def warps(model: Model, cells: np.ndarray) -> np.ndarray:
    """(direction, cell, parameter): each item follows the tangent at its own place on the trait."""
    count = model.items.predictors
    slopes, locations = cells[:, :count], cells[:, count : 2 * count]
    place = (-locations * slopes / (slopes**2 + 0.25)).clip(-3, 3)
    moves = np.zeros((len(_POWERS), *cells.shape))
    moves[..., :count] = slopes * _POWERS * place ** (_POWERS - 1).clip(0)
    moves[..., count : 2 * count] = slopes * (1 - _POWERS) * place**_POWERS
    return moves


def _of_density(model: Model, cells: np.ndarray) -> np.ndarray:
    """(direction, cell, parameter): each of the density's parameters."""
    size = len(model.items.roles)
    axes = np.eye(cells.shape[1] - size, cells.shape[1], size)
    return axes[:, None].repeat(len(cells), axis=1)


def scores_along(
    model: Model, run: CellRun, cells: np.ndarray, grid: Grid, of_items: np.ndarray
) -> Iterator[tuple[Piece, np.ndarray, list[np.ndarray]]]:
    """Each piece, its posterior, and complete-data scores: for `of_items`, then for the density.

    They are (node, pattern). Single precision is enough for the scores, and twice as fast.
    """
    parts, own = model.equations.table_parts, cells[run.cells]
    of_cells, tilts = partial(items.table, parts, trait=grid.nodes), _of_density(model, own)
    table, kind = of_cells(own), float if model.items.is_continuous.any() else np.float32
    warped = [forward_difference(of_cells, own, each[run.cells], table) for each in of_items]
    warped, tilted = [each.astype(kind) for each in warped], []
    if len(tilts):
        of_tilt = partial(items.table, parts[-1:], trait=grid.nodes)
        tilted = forward_difference(of_tilt, own, tilts, table[:, -1:]).astype(kind)
    for piece in run.pieces:
        scores = [*map(piece.times, warped), *(each[piece.cell, 0].T for each in tilted)]
        yield piece, piece_posteriors(piece, table, grid)[1], scores


def _expected_counts(
    model: Model, run: CellRun, count: np.ndarray, cells: np.ndarray, grid: Grid, moves: np.ndarray
) -> np.ndarray:
    """(weighting, cell, row, node): plain, by the variance of z, and by each centred score."""
    totals, nodes = np.zeros(1), np.asarray(grid.nodes)
    for piece, posterior, scores in scores_along(model, run, cells, grid, moves):
        mass, first, second = nodes ** np.arange(3)[:, None] @ posterior[: len(nodes)]
        variance = second / mass - (first / mass) ** 2
        exact = piece.totals(posterior * count[piece.patterns])
        posterior = posterior.astype(scores[0].dtype)
        weighted = posterior * count[piece.patterns].astype(posterior.dtype)
        centred = (each - np.einsum("qp,qp->p", each, posterior) for each in scores)
        weightings = variance.astype(posterior.dtype), *centred
        totals = totals + np.array([exact, *(piece.totals(weighted * w) for w in weightings)])
    return totals.reshape(len(totals), len(run.cells), -1, np.shape(totals)[-1])


def _missing_information(
    batch: ItemBatch, derivatives: np.ndarray, counts: np.ndarray, nodes: np.ndarray
) -> np.ndarray | float:
    """Each item's own: the posterior variance of z times the squared slope of its score in z.

    A continuous item's would need fourth moments. Its share is about 1 / the test's length.
    """
    if batch.family.continuous:
        return 0.0
    slopes = np.gradient(derivatives[..., : len(nodes)], nodes[1] - nodes[0], axis=-1)
    # From the table's rows back to the categories: see `ItemBatch.as_rows`.
    slopes[..., 1:, :] += slopes[..., :1, :]
    counts = counts[..., : len(nodes)].copy()
    counts[..., 0, :] -= counts[..., 1:, :].sum(axis=-2)
    return _by_item(slopes * counts) @ _by_item(slopes).mT


def _by_item(values: np.ndarray) -> np.ndarray:
    """(any, cell, item, row, node) to (cell, item, any, row x node)."""
    return np.moveaxis(values.reshape(*values.shape[:3], -1), 0, 2)


def _by_unit(design: CellDesign, weights: np.ndarray, values: np.ndarray) -> np.ndarray:
    """(cell, ...) summed with each column of `within` and of the weights: (unit, both, ...)."""
    both = design.within[:, :, None] * weights[:, None]
    units = (own > 0 for own in design.membership)
    return np.array([np.tensordot(both[own], values[own], axes=(0, 0)) for own in units])


def _in_one_matrix(
    model: Model, of_batches: list[np.ndarray], size: int
) -> "scipy.sparse.csr_array":
    """From each batch's (cell, item, parameter, parameter)."""
    design = model.equations.design
    units, columns = len(design.membership), design.within.shape[1]
    coordinates, entries = np.arange(units * columns * size).reshape(units, columns, size), []
    for batch, blocks in zip(model.items.batches, of_batches, strict=True):
        own = coordinates[..., batch.positions].swapaxes(1, 2).reshape(units * len(batch.items), -1)
        blocks = _by_unit(design, design.within, blocks).transpose(0, 3, 1, 4, 2, 5)
        blocks = positive(blocks.reshape(*own.shape, -1))
        parts = np.broadcast_arrays(blocks, own[:, :, None], own[:, None])
        entries.append([part.ravel() for part in parts])
    values, *places = map(np.concatenate, zip(*entries, strict=True))
    return scipy.sparse.csr_array((values, tuple(places)), (coordinates.size, coordinates.size))


def _inverse_root(matrices: np.ndarray) -> np.ndarray:
    """R with R'R the inverse. As in `positive`, a negative curvature counts by its size."""
    values, vectors = np.linalg.eigh((matrices + matrices.mT) / 2)
    return vectors.mT / np.sqrt(np.abs(values) + _LEAST_INFORMATION)[..., None]
