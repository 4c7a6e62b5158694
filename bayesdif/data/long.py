"""A table with a row per response, as one with a row per person."""

from collections.abc import Mapping
from typing import Any

import numpy as np
import pandas as pd

from bayesdif.data import limits
from bayesdif.data.labels import distinct, factorize, select
from bayesdif.data.options import DataOptions
from bayesdif.errors import DataError, counted


def widen(
    columns: Mapping[Any, pd.Series], options: DataOptions
) -> tuple[pd.DataFrame, dict[str, pd.Series], list[str]]:
    """From the named columns: the items, the background, and notes. All in first-seen order."""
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
    table = f"A table of {len(ids):,} persons by {len(order):,} items"
    limits.require_memory(30 * len(ids) * len(order), table, "Take a sample of the persons.")

    index = pd.Index(ids, name=options.person)
    rows_of = pd.Series(item).groupby(item).indices
    items = {}
    for code in order:
        rows = np.asarray(rows_of[code])
        rows = rows[placed[rows]]
        if (twice := pd.Index(person[rows]).duplicated()).any():
            raise DataError(
                f"Person '{ids[person[rows][twice][0]]}' has several rows for item "
                f"'{names[code]}'. Keep one, and make IDs unique across groups."
            )
        items[names[code]] = answers.iloc[rows].set_axis(person[rows]).reindex(range(len(ids)))
    background = {name: _per_person(columns[name], person, index) for name in options.roles}
    return pd.DataFrame(items).set_axis(index), background, notes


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
