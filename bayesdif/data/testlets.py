"""Sets of items that are analysed as one ordered item: their summed score."""

from collections.abc import Mapping, Sequence

import numpy as np

from bayesdif.data.labels import Label, select
from bayesdif.data.responses import Column
from bayesdif.data.scoring import Scored, from_points
from bayesdif.errors import DataError, counted, listing


def sum_testlets(
    items: list[Label], scored: list[Scored], testlets: Mapping[str, Sequence[str]]
) -> tuple[list[Label], list[Scored], list[str]]:
    """The other items, then the testlets, and notes. A sum needs all of its items answered."""
    taken: set[int] = set()
    sums, notes = [], []
    for name, patterns in testlets.items():
        members = select(patterns, items, "item")
        if name in map(str, items) or not members:
            raise DataError(f"The testlet '{name}' needs a name of its own and some items.")
        if bad := [items[i] for i in members if i in taken or not scored[i].points]:
            raise DataError(
                f"The testlet '{name}' cannot take {listing(bad)}, being continuous, unanswered "
                "or in another testlet. Leave that out of testlets=."
            )
        taken.update(members)
        persons = np.concatenate([scored[i].persons for i in members])
        points = np.concatenate([_points(scored[i]) for i in members])
        given = ~np.isnan(points)
        done = np.bincount(persons[given])
        complete = np.flatnonzero(done == len(members))
        totals = np.bincount(persons[given], points[given])[complete].astype(float)
        lowest = sum(scored[i].lowest for i in members)
        sums.append(from_points(Column(complete, totals), name, lowest))
        if partial := int(np.count_nonzero(done)) - len(complete):
            notes.append(
                f"'{name}' is missing for {counted(partial, 'person')} who did part of it."
            )
    rest = [i for i in range(len(items)) if i not in taken]
    return [*(items[i] for i in rest), *testlets], [scored[i] for i in rest] + sums, notes


def _points(entry: Scored) -> np.ndarray:
    return np.append(entry.points, np.nan)[np.nan_to_num(entry.values, nan=-1).astype(int)]
