"""Patterns packed into arrays of fixed shape, for compiled code.

A tile is a run of patterns from one cell. It holds only the table rows that its patterns use,
so the cost of a booklet or adaptive design follows the responses that were given.
"""

from typing import NamedTuple

import numpy as np

from bayesdif.model.arrays import Array, pytree, static
from bayesdif.model.patterns import ROWS_PER_STEP, Patterns
from bayesdif.model.quadrature import TOLERANCE

_HEIGHTS = (1, 4, 8, 16, 32, 64, 128, 256, 512)


class Stack(NamedTuple):
    """Tiles of one width, with leading axes (step, tile)."""

    features: Array
    """(step, tile, slot, pattern)."""
    cell: Array
    slots: Array
    """(step, tile, slot): positions in `Tiles.varying`. None if every tile has them all."""


@pytree
class Tiles:
    """All patterns: one stack, or a narrow and a wide one."""

    stacks: tuple[Stack, ...]
    counts: Array
    """The patterns' counts in the stacks' order, flat."""
    varying: Array
    """The table rows whose feature differs between patterns."""
    constant: Array
    """(table row,): whether the feature is 1 for everyone."""
    single: bool = static()
    """Whether the likelihood is computed in single precision, which halves its cost."""


def pack(patterns: Patterns, single: bool = True) -> Tiles:
    """Choose the cheapest tiling. Single precision is used only where it loses nothing."""
    constant = (patterns.features == 1).all(axis=0)
    varying = np.flatnonzero(~constant)
    features = patterns.features[:, varying]
    present = features != 0
    _, height, narrow = min(
        (_plan(patterns, present, h) for h in _HEIGHTS), key=lambda plan: plan[0]
    )
    positions, counts = patterns.tile(height)
    sides = [side for side in (narrow, ~narrow) if side.any()]
    stacks, counts = zip(
        *(_stack(patterns, features, positions[s], counts[s]) for s in sides), strict=True
    )
    single = single and allows_single_precision(patterns)
    return Tiles(stacks, np.concatenate(counts), varying, constant, single)


def _plan(patterns: Patterns, present: np.ndarray, height: int) -> tuple[float, int, np.ndarray]:
    """The cost of tiles of a height, the height, and which tiles go in the narrow stack."""
    starts = patterns.tile(height)[0][:, 0]
    widths = np.logical_or.reduceat(present, starts, axis=0).sum(axis=1)
    ordered = np.sort(widths)
    # In units of one exponential: a multiply-add, and fetching and updating a table row.
    each = height * (1 + 0.05 * ordered) + 3 * ordered
    below = 1 + np.arange(len(ordered))
    costs = below * each + (len(ordered) - below) * each[-1]
    # A second stack has to earn its compilation.
    best = costs.argmin() if costs.min() < 0.85 * costs[-1] - 5000 else -1
    return costs[best], height, widths <= ordered[best]


def _stack(
    patterns: Patterns, features: np.ndarray, positions: np.ndarray, counts: np.ndarray
) -> tuple[Stack, np.ndarray]:
    steps = _round_up(-(-positions.size // ROWS_PER_STEP))
    per_step = _round_up(-(-len(positions) // steps))
    padding = (0, steps * per_step - len(positions)), (0, 0)
    positions, counts = np.pad(positions, padding, mode="edge"), np.pad(counts, padding)
    used = features[positions].any(axis=1)
    width, slots = _round_up(int(used.sum(axis=1).max())), None
    if 0 < width < 0.8 * features.shape[1]:
        slots = np.argsort(~used, axis=1, kind="stable")[:, :width].astype(np.uint32)
        tiled = features[positions[:, None, :], slots[:, :, None]]
    else:
        tiled = features[positions].transpose(0, 2, 1)

    def stepped(array: np.ndarray) -> np.ndarray:
        return np.ascontiguousarray(array).reshape(steps, per_step, *array.shape[1:])

    cell = patterns.cell[positions[:, 0]].astype(np.uint32)
    return Stack(
        stepped(tiled), stepped(cell), None if slots is None else stepped(slots)
    ), counts.ravel()


def allows_single_precision(patterns: Patterns) -> bool:
    """Whether the SD of its error in the log-likelihood, as measured, is within the tolerance.

    A cell's persons share a table, so their errors add up; those of different cells average out.
    """
    if patterns.features.dtype != np.int8:
        return False  # A continuous item's terms cancel one another.
    terms = np.count_nonzero(patterns.features, axis=1) + 10
    spread = np.linalg.norm(np.bincount(patterns.cell, patterns.count * terms))
    return bool(1.2e-8 * spread < TOLERANCE)


def _round_up(count: int) -> int:
    """The next number with five significant bits, so that like data share compiled code."""
    unit = 2 ** max(count.bit_length() - 5, 0)
    return -(-count // unit) * unit
