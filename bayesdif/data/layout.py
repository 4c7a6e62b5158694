"""Which part of a table holds the answers, and which the background: wide or long."""

import os
import re
from collections import Counter
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pandas as pd

from bayesdif.data import labels, limits, long
from bayesdif.data.labels import Label
from bayesdif.data.options import DataOptions
from bayesdif.data.readers import declared, files
from bayesdif.data.readers.declared import NOTHING, Declared
from bayesdif.data.responses import Column
from bayesdif.errors import DataError, listing

Table = pd.DataFrame | str | os.PathLike[str]

_CELLS_AT_ONCE = 1_000_000


class Split(NamedTuple):
    """A table with a row per person."""

    rows: pd.Index
    """The input's row labels, or the persons of a long table."""
    columns: list[Column]
    """Each item's cells. Empty ones may be left out."""
    items: list[Label]
    background: dict[str, pd.Series]
    """By the name that the options use."""
    of_items: list[Declared]
    of_background: dict[str, Declared]
    plain_order: bool
    """Whether it is beyond doubt which item is the first, the second, and so on."""
    notes: list[str]


def as_frame(data: Table, options: DataOptions) -> pd.DataFrame:
    """Read the table, if it is a file."""
    if isinstance(data, str | os.PathLike):
        named = filter(None, (options.person, options.item, options.response))
        return files.read_table(Path(data).expanduser(), [*options.roles, *named], options.sheet)
    if not isinstance(data, pd.DataFrame):
        raise DataError(f"Pass a pandas DataFrame or a file's path, not {type(data).__name__}.")
    return data


def split(data: Table, options: DataOptions) -> Split:
    """Find the columns that the options name."""
    frame = as_frame(data, options)
    said = declared.of(frame)
    frame = pd.DataFrame(frame)  # Without the attrs, which pandas would copy with every column.
    columns = [labels.plain(name) for name in frame.columns.tolist()]
    named = (*options.roles, options.person, options.item, options.response)
    taken = {name: labels.find(name, columns, "column") for name in named if name}
    of_named = {name: said.get(columns[i], NOTHING) for name, i in taken.items()}
    found = {name: frame.iloc[:, i].rename(name) for name, i in taken.items()}
    if options.item and options.response:
        found[options.item] = of_named[options.item].labelled(found[options.item])
        named_items, index, background, notes = long.by_item(found, options)
        items, answers = list(map(labels.plain, named_items)), list(named_items.values())
        of_items = [of_named[options.response]] * len(items)
        in_order = items == sorted(items, key=_natural)
    else:
        limits.require_at_most(limits.PERSONS, len(frame), "rows", "Take a sample of the persons.")
        chosen, notes = _item_columns(columns, taken, options)
        answers, items = list(_wide_columns(frame, chosen)), [columns[i] for i in chosen]
        index = frame.index
        if options.person is not None:
            index = pd.Index(frame.iloc[:, taken[options.person]])
        background = {name: found[name] for name in options.roles}
        of_items = [said.get(item, NOTHING) for item in items]
        in_order = chosen == sorted(chosen)
    listed = len(options.items or ()) == len(items)
    return Split(index, answers, items, background, of_items, of_named, in_order or listed, notes)


def _wide_columns(frame: pd.DataFrame, chosen: list[int]) -> Iterator[Column]:
    """A few at a time, so that a table that is mostly empty is never copied whole."""
    everyone, step = np.arange(len(frame)), 1 + _CELLS_AT_ONCE // max(len(frame), 1)
    for first in range(0, len(chosen), step):
        part = frame.take(chosen[first : first + step], axis=1)
        kinds = set(part.dtypes.tolist())
        # Columns of one NumPy type come together, sparing a Series for each.
        if len(kinds) == 1 and labels.is_plain(kinds.pop()):
            each_item = np.ascontiguousarray(part.to_numpy().T)
        else:
            each_item = [labels.cells_of(column) for _, column in part.items()]
        for cells in each_item:
            filled = np.asarray(pd.notna(cells))
            if 2 * np.count_nonzero(filled) < len(filled):
                yield Column(everyone[filled], cells[filled])
            else:
                yield Column(everyone, cells)


def _item_columns(
    columns: list[Label], taken: dict[str, int], options: DataOptions
) -> tuple[list[int], list[str]]:
    """Their positions, and notes."""
    wanted = options.wanted_items or ()
    if clash := [name for name in wanted if name in taken]:
        raise DataError(f"Column '{clash[0]}' is in items= and has another role. Keep one of them.")
    free = [i for i in range(len(columns)) if i not in taken.values()]
    names = [columns[i] for i in free]
    chosen = labels.select(wanted, names, "column") if wanted else range(len(free))
    limits.require_at_most(
        limits.ITEMS, len(chosen), "items", "Check items=, or fit them in parts."
    )
    texts = [str(name) for name in names]
    times = Counter(texts)
    if twice := [texts[i] for i in chosen if times[texts[i]] > 1]:
        raise DataError(f"The column '{twice[0]}' occurs more than once. Give each its own name.")
    globs = [pattern for pattern in wanted if pattern not in times]
    near = {i for pattern in globs for i in labels.loosely_matching(pattern, names)} - set(chosen)
    notes = [f"Not taken as items, as the letter case differs: {listing(names[i] for i in near)}."]
    return [free[i] for i in chosen], notes if near else []


def _natural(name: Label) -> str:
    """A sort key under which Q2 comes before Q10."""
    return re.sub("[0-9]+", lambda digits: digits[0].zfill(20), str(name))
