"""Responses collapsed to distinct patterns."""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from bayesdif.model.build import Model

ROWS_PER_STEP = 1024
"""Patterns handled at once: their products with the grid then stay in the processor's cache."""


@dataclass(frozen=True, eq=False)
class Patterns:
    """Distinct response patterns, ordered by cell and then by which items were answered."""

    features: np.ndarray
    """(pattern, table row)."""
    cell: np.ndarray
    count: np.ndarray
    of_person: np.ndarray

    def persons_in_order(self) -> tuple[np.ndarray, np.ndarray]:
        """The persons sorted by pattern; and where each pattern's begin, and the last one's end."""
        order = np.argsort(self.of_person, kind="stable")
        return order, np.searchsorted(self.of_person[order], np.arange(len(self.cell) + 1))

    def tile(self, height: int) -> tuple[np.ndarray, np.ndarray]:
        """Runs of patterns from one cell: their positions and counts, (tile, height) each.

        A short run is padded with its last pattern at a count of 0.
        """
        positions, real = runs(self.cell, height)
        return positions, self.count[positions] * real

    def chunks(self, unit: np.ndarray) -> Iterator[tuple[int, np.ndarray, np.ndarray]]:
        """The tiles of each unit in turn, a few at a time: the unit, positions and counts."""
        height = int(np.clip(2 ** np.ceil(np.log2(len(self.cell) / len(unit) / 4)), 1, 256))
        positions, counts = self.tile(height)
        units = unit[self.cell[positions[:, 0]]]
        for which in np.unique(units):
            tiles = np.flatnonzero(units == which)
            for chunk in np.array_split(tiles, -(-len(tiles) * height // ROWS_PER_STEP)):
                yield int(which), positions[chunk], counts[chunk]


def runs(cell: np.ndarray, height: int) -> tuple[np.ndarray, np.ndarray]:
    """Sorted cells cut into (tile, height): positions, and which are not a short tile's padding."""
    ends = np.cumsum(np.bincount(cell))
    within = np.arange(len(cell)) - np.append(0, ends)[cell]
    starts = np.flatnonzero(within % height == 0)
    wanted = starts[:, None] + np.arange(height)
    positions = np.minimum(wanted, ends[cell[starts], None] - 1)
    return positions, positions == wanted


def collapse(model: Model, apart: bool = False) -> Patterns:
    """Merge the persons of a cell who answered alike, unless each needs nodes of their own."""
    values, cell = model.responses.values, model.design.cell
    absent = np.isnan(values)
    codes = np.nan_to_num(values)
    codes = codes if model.items.is_continuous.any() else codes.astype(np.uint8)
    parts = [cell.astype(">u4")[:, None], np.packbits(absent, axis=1), codes]
    if apart:
        parts.append(np.arange(len(cell))[:, None])
    keys = np.concatenate([np.ascontiguousarray(part).view(np.uint8) for part in parts], axis=1)
    keys = np.ascontiguousarray(keys).view(f"V{keys.shape[1]}").ravel()
    _, first, of_person = np.unique(keys, return_index=True, return_inverse=True)
    count = np.bincount(of_person, model.responses.frequency)
    features = model.items.features(values[first])
    if model.equations.traits.density.parameters:
        features = np.pad(features, ((0, 0), (0, 1)), constant_values=1)  # For the `Tilt`.
    return Patterns(features, cell[first], count, of_person)
