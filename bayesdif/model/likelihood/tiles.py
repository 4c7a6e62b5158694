"""Patterns packed into arrays of fixed shape, for compiled code.

A tile is a run of patterns from one cell. It holds only the table rows that its patterns use,
so the cost of a booklet or adaptive design follows the responses that were given.
"""

from collections.abc import Sequence
from operator import gt, le
from typing import NamedTuple

import numpy as np

from bayesdif.model.likelihood.on_grid import Stack, Tiles
from bayesdif.model.likelihood.packed import ON_CPU, Capacity, round_up
from bayesdif.model.likelihood.patterns import Patterns
from bayesdif.model.likelihood.pieces import ROWS_PER_STEP
from bayesdif.model.likelihood.quadrature import TOLERANCE

_HEIGHTS = (1, 4, 8, 16, 32, 64, 128, 256, 512)


def pack_alike(
    data_sets: Sequence[Patterns], single: bool = True, capacity: Capacity = ON_CPU
) -> list[Tiles]:
    """Tiles of one shape for them all, planned for the largest and padded with counts of 0.

    The tiling is the cheapest, and single precision is used only where it loses nothing.
    """
    constant = np.all([(each.features == 1).all(axis=0) for each in data_sets], axis=0)
    varying = np.flatnonzero(~constant)
    largest = max(data_sets, key=lambda each: len(each.cell))
    present = largest.features[:, varying] != 0
    _, height, narrow = min(_plan(largest, present, h) for h in _HEIGHTS)
    cut = [_Cut.of(each, varying, height) for each in data_sets]
    sides = [[each.where(side(each.widths, narrow)) for each in cut] for side in (le, gt)]
    stacks = [_stacks(side, capacity) for side in sides if any(len(each.cell) for each in side)]
    single = single and all(map(allows_single_precision, data_sets))
    return [
        Tiles(own, np.concatenate(counts), varying, constant, single)
        for own, counts in (zip(*each, strict=True) for each in zip(*stacks, strict=True))
    ]


class _Cut(NamedTuple):
    """A data set's tiles, along the first axis."""

    features: np.ndarray
    """(tile, pattern, varying row)."""
    used: np.ndarray
    cell: np.ndarray
    counts: np.ndarray

    @classmethod
    def of(cls, patterns: Patterns, varying: np.ndarray, height: int) -> "_Cut":
        positions, counts = patterns.tile(height)
        features = patterns.features[:, varying][positions]
        cell = patterns.cell[positions[:, 0]].astype(np.uint32)
        return cls(features, np.asarray(features.any(axis=1)), cell, counts)

    @property
    def widths(self) -> np.ndarray:
        return self.used.sum(axis=1)

    def where(self, kept: np.ndarray) -> "_Cut":
        return _Cut(*(array[kept] for array in self))


def _plan(patterns: Patterns, present: np.ndarray, height: int) -> tuple[float, int, float]:
    """The cost of tiles of a height, the height, and the widest tile of the narrow stack."""
    starts = patterns.tile(height)[0][:, 0]
    ordered = np.sort(np.logical_or.reduceat(present, starts, axis=0).sum(axis=1))
    # In units of one exponential: a multiply-add, and fetching and updating a table row.
    each = height * (1 + 0.05 * ordered) + 3 * ordered
    below = 1 + np.arange(len(ordered))
    costs = below * each + (len(ordered) - below) * each[-1]
    # A second stack has to earn its compilation.
    if costs.min() < 0.85 * costs[-1] - 5000:
        return costs.min(), height, float(ordered[costs.argmin()])
    return costs[-1], height, np.inf


def _stacks(cuts: list[_Cut], capacity: Capacity) -> list[tuple[Stack, np.ndarray]]:
    """Each data set's stack and counts."""
    _, height, rows = cuts[0].features.shape
    width = round_up(int(max(cut.widths.max(initial=0) for cut in cuts)))
    shape = capacity.steps(max(len(cut.cell) for cut in cuts), height, width, ROWS_PER_STEP)

    def stepped(array: np.ndarray) -> np.ndarray:
        padded = np.zeros((shape[0] * shape[1], *array.shape[1:]), array.dtype)
        padded[: len(array)] = array
        return padded.reshape(*shape, *array.shape[1:])

    def stack(cut: _Cut) -> Stack:
        if not 0 < width < 0.8 * rows:
            return Stack(stepped(cut.features.mT), stepped(cut.cell), None)
        slots = np.argsort(~cut.used, axis=1, kind="stable")[:, :width].astype(np.uint32)
        features = np.take_along_axis(cut.features.mT, slots[..., None], axis=1)
        return Stack(stepped(features), stepped(cut.cell), stepped(slots))

    return [(stack(cut), stepped(cut.counts).ravel()) for cut in cuts]


def allows_single_precision(patterns: Patterns) -> bool:
    """Whether the SD of its error in the log-likelihood, as measured, is within the tolerance.

    A cell's persons share a table, so their errors add up; those of different cells average out.
    """
    if patterns.features.dtype != np.int8:
        return False  # A continuous item's terms cancel one another.
    terms = np.count_nonzero(patterns.features, axis=1) + 10
    spread = np.linalg.norm(np.bincount(patterns.cell, patterns.count * terms))
    return bool(1.2e-8 * spread < TOLERANCE)
