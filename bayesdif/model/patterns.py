"""Responses collapsed to distinct patterns, and cut into tiles for the likelihood."""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from bayesdif.model.arrays import Array, pytree, static
from bayesdif.model.build import Model

_ROWS_PER_STEP = 1024
"""Patterns handled at once: their products with the grid then stay in the processor's cache."""


@dataclass(frozen=True, eq=False)
class Patterns:
    """Distinct response patterns, ordered by cell and then by which items were answered."""

    features: np.ndarray
    """(pattern, table row)."""
    cell: np.ndarray
    count: np.ndarray
    of_person: np.ndarray

    def tile(self, height: int) -> tuple[np.ndarray, np.ndarray]:
        """Runs of patterns from one cell: their positions and counts, (tile, height) each.

        A short run is padded with its last pattern at a count of 0.
        """
        ends = np.cumsum(np.bincount(self.cell))
        within = np.arange(len(self.cell)) - np.append(0, ends)[self.cell]
        starts = np.flatnonzero(within % height == 0)
        wanted = starts[:, None] + np.arange(height)
        positions = np.minimum(wanted, ends[self.cell[starts], None] - 1)
        return positions, self.count[positions] * (positions == wanted)

    def chunks(self, unit: np.ndarray) -> Iterator[tuple[int, np.ndarray, np.ndarray]]:
        """The tiles of each unit in turn, a few at a time: the unit, positions and counts."""
        height = int(np.clip(2 ** np.ceil(np.log2(len(self.cell) / len(unit) / 4)), 1, 256))
        positions, counts = self.tile(height)
        units = unit[self.cell[positions[:, 0]]]
        for which in np.unique(units):
            tiles = np.flatnonzero(units == which)
            for chunk in np.array_split(tiles, -(-len(tiles) * height // _ROWS_PER_STEP)):
                yield int(which), positions[chunk], counts[chunk]


def collapse(model: Model) -> Patterns:
    """Merge the persons of a cell who answered alike."""
    values, cell = model.responses.values, model.population.cell
    absent = np.isnan(values)
    codes = np.nan_to_num(values)
    codes = codes if model.items.is_continuous.any() else codes.astype(np.uint8)
    parts = [cell.astype(">u4")[:, None], np.packbits(absent, axis=1), codes]
    keys = np.concatenate([np.ascontiguousarray(part).view(np.uint8) for part in parts], axis=1)
    keys = np.ascontiguousarray(keys).view(f"V{keys.shape[1]}").ravel()
    _, first, of_person = np.unique(keys, return_index=True, return_inverse=True)
    count = np.bincount(of_person, model.responses.frequency)
    return Patterns(model.items.features(values[first]), cell[first], count, of_person)


@pytree
class Tiles:
    """Patterns in arrays of fixed shape, with leading axes (step, tile).

    A tile holds only the table rows that its patterns use, so the cost of a booklet or
    adaptive design follows the responses that were given.
    """

    features: Array
    """(step, tile, slot, pattern)."""
    counts: Array
    """(step, tile, pattern)."""
    cell: Array
    """(step, tile)."""
    slots: Array
    """(step, tile, slot): positions in `varying`. None if every tile has them all."""
    varying: Array
    """The table rows whose feature differs between patterns."""
    constant: Array
    """(table row,): 1 where the feature is 1 for everyone, else 0."""
    cells: int = static()


def pack(patterns: Patterns) -> Tiles:
    """Choose the tile height that makes the likelihood cheapest, and build the tiles."""
    constant = (patterns.features == 1).all(axis=0)
    varying = np.flatnonzero(~constant)
    features = patterns.features[:, varying]
    present = features != 0

    def cost(height: int) -> float:
        starts = patterns.tile(height)[0][:, 0]
        width = np.logical_or.reduceat(present, starts, axis=0).sum(axis=1).max()
        # In units of one exponential: a multiply-add, and fetching a table row.
        return len(starts) * (height * (1 + 0.02 * width) + 1.5 * width)

    height = min((1, 4, 8, 16, 32, 64, 128, 256, 512), key=cost)
    positions, counts = patterns.tile(height)
    steps = _round_up(-(-len(positions) * height // _ROWS_PER_STEP))
    per_step = _round_up(-(-len(positions) // steps))
    padding = steps * per_step - len(positions)
    positions = np.pad(positions, ((0, padding), (0, 0)), mode="edge")
    counts = np.pad(counts, ((0, padding), (0, 0)))
    used = present[positions].any(axis=1)
    width = _round_up(int(used.sum(axis=1).max()))
    slots = None
    if width < 0.8 * len(varying):
        slots = np.argsort(~used, axis=1, kind="stable")[:, :width]
        tiled = features[positions[:, None, :], slots[:, :, None]]
    else:
        tiled = features[positions].transpose(0, 2, 1)

    def stepped(array: np.ndarray) -> np.ndarray:
        return np.ascontiguousarray(array).reshape(steps, per_step, *array.shape[1:])

    return Tiles(
        features=stepped(tiled),
        counts=stepped(counts),
        cell=stepped(patterns.cell[positions[:, 0]]),
        slots=None if slots is None else stepped(slots),
        varying=varying,
        constant=constant * 1.0,
        cells=int(patterns.cell[-1]) + 1,
    )


def _round_up(count: int) -> int:
    """The next number with five significant bits, so that like data share compiled code."""
    unit = 2 ** max(count.bit_length() - 5, 0)
    return -(-count // unit) * unit
