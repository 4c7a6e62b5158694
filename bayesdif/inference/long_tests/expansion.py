"""The Laplace approximation for a long test, with what `laplace.py` offers the mode search.

Each term of low rank becomes one more variable. The items are then independent given a small
*border*: those variables, and the parameters that belong to no one item. So each block's
differences are eliminated item by item, then the items' other parameters, and the border is dense.
"""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from scipy import sparse

from bayesdif.inference.laplace import NormalPrior, jacobian
from bayesdif.inference.long_tests.information import ItemCurvature
from bayesdif.model.build import Model
from bayesdif.model.parameters.rows import NONE, by_owner

_ROUNDING = 1e-7
"""Smaller derivatives are the finite differences' noise."""


class SparseFactor(NamedTuple):
    """A normal approximation, with the methods of `laplace.Factor`."""

    precision: "_Precision"
    centre: np.ndarray
    spread: np.ndarray
    volume: float

    def mean(self) -> np.ndarray:
        return self.centre

    def variances(self) -> np.ndarray:
        """(slot,). As there, the shared parameters' and the blocks' are given the terms."""
        return self.spread

    def log_determinant(self) -> float:
        return self.volume

    def squared_distance(self, position: np.ndarray) -> float:
        return float((position - self.centre) @ self.precision.times(position - self.centre))


class _Precision(NamedTuple):
    """The matrix own - low_rank' diag(signs) low_rank."""

    own: sparse.csr_array
    low_rank: sparse.csr_array
    signs: np.ndarray

    def times(self, values: np.ndarray) -> np.ndarray:
        """For (slot,) or (draw, slot)."""
        return values @ self.own - (values @ self.low_rank.T * self.signs) @ self.low_rank

    def __add__(self, other: "_Precision") -> "_Precision":  # pyright: ignore
        low_rank = sparse.csr_array(sparse.vstack([self.low_rank, other.low_rank]))
        return _Precision(self.own + other.own, low_rank, np.append(self.signs, other.signs))


@dataclass(frozen=True, eq=False)
class SparseExpansion:
    """The quadratic around a position that stands in for the log-likelihood."""

    position: np.ndarray
    slope: np.ndarray
    information: _Precision
    of_items: np.ndarray
    """(item, parameter): the outer slots that are each one's own, padded with NONE."""
    of_blocks: np.ndarray
    """(block x item, parameter): the same in the blocks."""

    def gradient(self, positions: np.ndarray) -> np.ndarray:
        """(draw, slot), from the same."""
        return self.slope - self.information.times(positions - self.position)

    def among(self, slots: np.ndarray) -> np.ndarray:
        """From one item's (..., slot) to the part (..., slot, slot) of the information."""
        return _among(self.information.own, slots)

    def under(self, prior: NormalPrior) -> SparseFactor:
        size, coefficients = len(self.position), np.size(prior.sd)
        diagonal = np.append(prior.shared_diagonal, np.ravel(prior.sd) ** -2)
        pooling = sparse.csr_array(np.pad(prior.pooling, ((0, 0), (0, coefficients))))
        of_prior = _Precision(_diagonal(diagonal), pooling, np.ones(len(prior.pooling)))
        pull = self.slope - of_prior.times(self.position - np.append(prior.shared_mean, prior.mean))
        own, low_rank, signs = precision = self.information + of_prior
        matrix = sparse.csr_array(sparse.bmat([[own, low_rank.T], [low_rank, _diagonal(signs)]]))
        step, variances, volume = _solve(
            matrix, np.append(pull, 0 * signs), self.of_blocks, self.of_items, size - coefficients
        )
        return SparseFactor(precision, self.position + step[:size], variances[:size], volume)


def expand_sparsely(
    model: Model, position: np.ndarray, curvature: ItemCurvature
) -> SparseExpansion:
    """Map the curvature back to the free parameters, as `laplace.expand` does."""
    layout, owner, count = model.table.layout, model.table.sole_owners, len(model.anchors)
    starts = layout.outer_size + layout.width * np.arange(layout.blocks)[:, None, None]
    of_items, outer_border = _own_and_border(owner[: layout.outer_size], count)
    in_block, block_border = _own_and_border(owner[layout.outer_size :][: layout.width], count)
    # No item depends on another's own slots, nor a block on another's, so they move at once.
    slots = np.hstack([of_items, outer_border])[None].repeat(max(layout.blocks, 1), axis=0)
    of_blocks = np.where(in_block == NONE, NONE, starts + in_block)
    if layout.blocks:
        slots = np.concatenate([slots, of_blocks, starts + block_border], axis=-1)
    moves = np.empty(layout.size + 1, dtype=int)
    moves[slots] = np.arange(slots.shape[-1])
    derivatives = jacobian(model.equations, position, moves[:-1])
    unit, move, coordinate = np.nonzero(np.abs(derivatives) > _ROUNDING)
    # The density's coordinates depend only on the border, which any item's row of `slots` has.
    item = np.zeros(derivatives.shape[-1] // model.equations.design.within.shape[1], dtype=int)
    item[: len(model.items.owner)] = model.items.owner
    places = (
        unit * derivatives.shape[-1] + coordinate,
        slots[unit, item[coordinate % len(item)], move],
    )
    mapping = sparse.csr_array(
        (derivatives[unit, move, coordinate], places), (curvature.gradient.size, layout.size)
    )
    parts = np.concatenate([curvature.removed, curvature.added], axis=1)
    signs = np.where(np.arange(parts.shape[1]) < curvature.removed.shape[1], 1.0, -1.0)
    information = _Precision(
        sparse.csr_array(mapping.T @ (curvature.blocks @ mapping)),
        sparse.csr_array(sparse.block_diag(parts, "csr")) @ mapping,
        np.tile(signs, len(parts)),
    )
    of_blocks = of_blocks.reshape(layout.blocks * count, in_block.shape[1])
    slope = curvature.gradient.ravel() @ mapping
    return SparseExpansion(position, slope, information, of_items, of_blocks)


def _own_and_border(owner: np.ndarray, items: int) -> tuple[np.ndarray, np.ndarray]:
    """(item, slot) each: its own, padded with NONE, and those of no item, the same in every row."""
    order = np.argsort(owner, kind="stable")
    border, own = np.split(order, [(owner == NONE).sum()])
    return by_owner(owner[own], own, items), np.tile(border, (items, 1))


def _solve(
    matrix: sparse.csr_array, right: np.ndarray, first: np.ndarray, second: np.ndarray, shared: int
) -> tuple[np.ndarray, np.ndarray, float]:
    """The solution, `SparseFactor.variances`, and the log of the determinant's size.

    The rows of `first`, and then those of `second`, are sets of variables that meet no other set.
    """
    solution, diagonal = np.empty((2, len(right)))
    inner, middle = first[first != NONE], second[second != NONE]
    border = np.setdiff1d(np.arange(len(right)), np.append(inner, middle), assume_unique=True)
    outer, count = np.append(middle, border), len(middle)

    of_first, volume = _inverse(blocks := _blocks(matrix, first), first != NONE), _volume(blocks)
    by_outer = matrix[:, outer]
    first_coupling = of_first @ (cross := by_outer[inner])
    matrix = by_outer[outer] - cross.T @ first_coupling
    left = right[outer] - right[inner] @ first_coupling

    places = np.where(second == NONE, NONE, np.cumsum(second != NONE).reshape(second.shape) - 1)
    of_second = _inverse(blocks := _blocks(matrix, places), second != NONE)
    cross, corner = np.split(matrix[:, count:].toarray(), [count])
    coupling = of_second @ cross
    corner -= cross.T @ coupling
    of_border = np.linalg.inv(corner)

    solution[border] = of_border @ (left[count:] - left[:count] @ coupling)
    solution[middle] = of_second @ left[:count] - coupling @ solution[border]
    solution[inner] = of_first @ right[inner] - first_coupling @ solution[outer]
    diagonal[border], diagonal[inner] = of_border.diagonal(), of_first.diagonal()
    diagonal[middle] = of_second.diagonal() + np.vecdot(coupling @ of_border, coupling)
    is_shared = (second != NONE) & (second < shared)
    diagonal[second[is_shared]] = _inverse(_only(blocks, is_shared), is_shared).diagonal()
    return solution, diagonal, volume + _volume(blocks) + _volume(corner)


def _blocks(matrix: sparse.csr_array, sets: np.ndarray) -> np.ndarray:
    """Those that (set, variable) picks."""
    return _only(_among(matrix, sets.clip(min=0)), sets != NONE)


def _only(blocks: np.ndarray, present: np.ndarray) -> np.ndarray:
    """With the identity for the other variables."""
    return np.where(present[:, None] & present[..., None], blocks, np.eye(present.shape[1]))


def _inverse(blocks: np.ndarray, present: np.ndarray) -> sparse.csr_array:
    """Block-diagonal, over the variables that are present."""
    both, place = present[:, None] & present[..., None], np.cumsum(present).reshape(present.shape)
    rows, columns = (
        each[both] - 1 for each in np.broadcast_arrays(place[..., None], place[:, None])
    )
    return sparse.csr_array((np.linalg.inv(blocks)[both], (rows, columns)), (present.sum(),) * 2)


def _volume(matrices: np.ndarray) -> float:
    return float(np.linalg.slogdet(matrices)[1].sum())


def _among(matrix: sparse.csr_array, slots: np.ndarray) -> np.ndarray:
    rows, columns = np.broadcast_arrays(slots[..., None], slots[..., None, :])
    if not rows.size:
        return np.zeros(rows.shape)
    return np.reshape(matrix[rows.ravel(), columns.ravel()], rows.shape)


def _diagonal(values: np.ndarray) -> sparse.csr_array:
    return sparse.csr_array(sparse.diags_array(values))
