"""A table with a row per response, as the responses to each item."""

from collections.abc import Mapping
from typing import Any

import numpy as np
import pandas as pd

from bayesdif.data import limits
from bayesdif.data.labels import Label, cells_of, distinct, factorize, select
from bayesdif.data.options import DataOptions
from bayesdif.data.responses import Column
from bayesdif.errors import DataError, counted


def by_item(
    columns: Mapping[Any, pd.Series], options: DataOptions
) -> tuple[dict[Label, Column], pd.Index, dict[str, pd.Series], list[str]]:
    """From the named columns: the items, persons and background, in first-seen order; and notes."""
    answers = columns[options.response]
    person, ids = distinct(columns[options.person])
    item, names, merges = factorize(columns[options.item])
    notes = [f"Read the item names {merge}." for merge in merges]
    placed = (person >= 0) & (item >= 0)
    if (lost := ~placed & answers.notna().to_numpy()).any():
        raise DataError(
            f"'{options.person}' or '{options.item}' is missing for "
            f"{counted(lost.sum(), 'response')}, the first in row {lost.argmax() + 1}. "
            "Fill those in, or remove the rows."
        )
    if not placed.all():
        notes.append(f"Left out {counted((~placed).sum(), 'empty row')}.")
    order = pd.unique(item[placed])
    if options.wanted_items is not None:
        order = order[select(options.wanted_items, [names[i] for i in order], "item")]
    limits.require_at_most(limits.ITEMS, len(order), "items", "Check item=, or fit them in parts.")
    limits.require_at_most(limits.PERSONS, len(ids), "persons", "Check person=, or take a sample.")

    rows = np.flatnonzero(placed)
    rows = rows[np.argsort(item[rows] * len(ids) + person[rows], kind="stable")]
    starts = np.searchsorted(item[rows], np.arange(len(names) + 1))
    owners, cells, items = person[rows].astype(np.int32), cells_of(answers)[rows], {}
    for code in order:
        own = slice(starts[code], starts[code + 1])
        if (twice := np.flatnonzero(np.diff(owners[own]) == 0)).size:
            raise DataError(
                f"Person '{ids[owners[own][twice[0]]]}' has several rows for item "
                f"'{names[code]}'. Keep one, and make IDs unique across groups."
            )
        items[names[code]] = Column(owners[own], cells[own])
    index = pd.Index(ids, name=options.person)
    background = {name: _per_person(columns[name], person, index) for name in options.roles}
    return items, index, background, notes


def _per_person(column: pd.Series, person: np.ndarray, ids: pd.Index) -> pd.Series:
    """The one value that a column has for each person."""
    codes = factorize(column)[0]
    rows = np.flatnonzero((codes >= 0) & (person >= 0))
    first = rows[np.unique(person[rows], return_index=True)[1]]
    expected = np.full(len(ids), -1)
    expected[person[first]] = codes[first]
    if (clash := codes[rows] != expected[person[rows]]).any():
        raise DataError(
            f"Person '{ids[person[rows][clash][0]]}' has different values of '{column.name}'. "
            "Correct them, or make IDs unique across groups."
        )
    return column.iloc[first].set_axis(person[first]).reindex(range(len(ids)))
