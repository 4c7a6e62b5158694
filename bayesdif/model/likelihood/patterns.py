"""Responses collapsed to distinct patterns."""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property

import numpy as np
import scipy  # It imports its parts on first use.

from bayesdif.model.build import Model
from bayesdif.model.likelihood.pieces import ROWS_PER_STEP, CellRun, cell_runs


@dataclass(frozen=True, eq=False)
class Patterns:
    """Distinct response patterns, ordered by cell and then by which items were answered."""

    stored: "np.ndarray | scipy.sparse.csr_array"
    """The `features`, in a sparse array if most responses are missing."""
    cell: np.ndarray
    count: np.ndarray
    of_person: np.ndarray

    @cached_property
    def features(self) -> np.ndarray:
        """(pattern, table row). An item bank's are too large to make, so its fit uses `runs`."""
        return self.columns(slice(None), slice(None))

    @cached_property
    def runs(self) -> list[CellRun]:
        return cell_runs(self.stored, self.cell)

    def columns(self, patterns: slice, rows: np.ndarray | slice) -> np.ndarray:
        """A part of the `features`."""
        part = self.stored[patterns][:, rows]
        return part if isinstance(part, np.ndarray) else part.toarray()

    def along_columns(self, model: Model, scores: np.ndarray) -> np.ndarray:
        """Scores (pattern, any) for a cell's parameters as those for its unit's coordinates."""
        within = model.equations.design.within[self.cell]
        return (within[:, :, None] * scores[:, None]).reshape(len(scores), -1)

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
    responses, cell = model.responses, model.design.cell
    prefix = cell.astype(">u4")[:, None]
    suffix = np.arange(len(cell))[:, None] if apart else prefix[:, :0]
    keys = (_listed_keys if responses.is_sparse else _keys)(model, prefix, suffix)
    _, first, of_person = np.unique(keys, return_index=True, return_inverse=True)
    count = np.bincount(of_person, responses.frequency)
    tilted = bool(model.equations.traits.density.parameters)  # The `Tilt` has a feature of 1.
    if responses.is_sparse:
        return Patterns(_listed_features(model, tilted)[first], cell[first], count, of_person)
    features = model.items.features(responses.block(first))
    if tilted:
        features = np.pad(features, ((0, 0), (0, 1)), constant_values=1)
    return Patterns(features, cell[first], count, of_person)


def _keys(model: Model, prefix: np.ndarray, suffix: np.ndarray) -> np.ndarray:
    """(person,): bytes that say which items were answered, and how."""
    values = model.responses.values
    codes = np.nan_to_num(values)
    codes = codes if model.items.is_continuous.any() else codes.astype(np.uint8)
    parts = [prefix, np.packbits(np.isnan(values), axis=1), codes, suffix]
    keys = np.concatenate([np.ascontiguousarray(part).view(np.uint8) for part in parts], axis=1)
    return np.ascontiguousarray(keys).view(f"V{keys.shape[1]}").ravel()


def _listed_keys(model: Model, prefix: np.ndarray, suffix: np.ndarray) -> np.ndarray:
    """The same from the list of responses."""
    (_, item, value), starts = model.responses.answers, model.responses.starts.tolist()
    item = item.astype(">u4")
    keys = (
        b"".join(part.tobytes() for part in (before, item[start:stop], value[start:stop], after))
        for before, start, stop, after in zip(prefix, starts, starts[1:], suffix, strict=False)
    )
    return np.fromiter(keys, object)


def _listed_features(model: Model, tilted: bool) -> "scipy.sparse.csr_array":
    """`Items.features` of all persons, from the list of responses."""
    items, (_, item, value) = model.items, model.responses.answers
    widths = [np.full(len(batch.items), batch.categories) for batch in items.batches]
    ends = np.cumsum(np.concatenate(widths), dtype=np.int32)
    first = items.in_item_order([np.append(np.int32(0), ends[:-1])])[item]
    starts, measured = model.responses.starts.astype(np.int32), items.is_continuous[item]
    shape = len(starts) - 1, int(ends[-1]) + tilted

    def entries(values: np.ndarray, rows: np.ndarray) -> "scipy.sparse.csr_array":
        return scipy.sparse.csr_array((values, rows, starts), shape)

    category = np.where(measured, 0, value).astype(np.int32)
    features = entries(np.ones(len(item), np.int8), first)
    features += entries((category > 0).view(np.int8), first + category)
    if measured.any():
        standard = measured * (value - items.centre[item]) / items.spread[item]
        features += entries(standard, first + measured) + entries(standard**2, first + 2 * measured)
    if tilted:
        everyone = np.arange(shape[0] + 1, dtype=np.int32)
        last = np.full(shape[0], ends[-1])
        features += scipy.sparse.csr_array((np.ones(shape[0], np.int8), last, everyone), shape)
    return features
