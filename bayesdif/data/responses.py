"""Validated responses: what every analysis starts from."""

import itertools
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from bayesdif.data import limits
from bayesdif.data.covariates import Covariate
from bayesdif.data.labels import Label, select

_SPARSE = 1 / 3
"""With a smaller share of the responses given, a list of them takes less memory than an array."""


class Answers(NamedTuple):
    """Arrays of (response,), sorted by person and then by item."""

    person: np.ndarray
    item: np.ndarray
    value: np.ndarray
    """The category counted from 0, or the measurement. It is never NaN."""


class Column(NamedTuple):
    """One item's values, and whose they are, in the persons' order."""

    persons: np.ndarray
    values: Any
    """A NumPy array or, before scoring, perhaps one of pandas."""


def gathered(columns: Sequence[Column], persons: int) -> np.ndarray | Answers:
    """For `Responses.stored`, in the form that takes less memory. A NaN is no response."""
    given = sum(np.count_nonzero(~np.isnan(column.values)) for column in columns)
    if given >= _SPARSE * persons * len(columns):
        kind = np.result_type(*{column.values.dtype for column in columns})
        values = np.full((len(columns), persons), np.nan, kind)
        for row, column in zip(values, columns, strict=True):
            row[column.persons if len(column.persons) < persons else ...] = column.values
        return values.T
    person, value = map(np.concatenate, zip(*columns, strict=True))
    item = np.arange(len(columns), dtype=np.int32).repeat([len(each.persons) for each in columns])
    order = np.argsort(person, kind="stable")
    order = order[~np.isnan(value)[order]]
    return Answers(person[order].astype(np.int32), item[order], value[order])


def listed(values: np.ndarray) -> Answers:
    """From (person, item), with NaN where missing."""
    given = ~np.isnan(values)
    places = np.indices(values.shape, np.int32, sparse=True)
    return Answers(*(np.broadcast_to(each, given.shape)[given] for each in (*places, values)))


def runs(starts: np.ndarray, chosen: np.ndarray | slice) -> tuple[np.ndarray, np.ndarray]:
    """Where a list is cut at `starts`, the entries of some runs: whose each is, and its position.

    The owner is a position in `chosen`.
    """
    first, lengths = starts[:-1][chosen], starts[1:][chosen] - starts[:-1][chosen]
    owner = np.repeat(np.arange(len(first), dtype=np.int32), lengths)
    return owner, np.arange(len(owner)) + (first - np.cumsum(lengths) + lengths)[owner]


@dataclass(frozen=True, eq=False, repr=False)
class Responses:
    """The persons and items that are analysed, and notes on what was done to get there."""

    stored: np.ndarray | Answers
    """Either `values` or `answers`. The other is made from it when it is first asked for."""
    items: tuple[Label, ...]
    points: tuple[tuple[float, ...], ...]
    """Per item, the score of each category. Empty for a continuous item."""
    lowest: tuple[float, ...]
    """Per item, what the user's own coding adds to the points: 1 for a scale from 1 to 5."""
    group: np.ndarray
    """(person,): positions in `groups`."""
    groups: tuple[Label, ...]
    reference: int | None
    """The group that the others are compared with; None for the shared parameters."""
    rows: np.ndarray
    """(person,): positions in `index`."""
    index: pd.Index
    """The input's row labels, with those of the rows that were left out."""
    covariates: tuple[Covariate, ...] = ()
    weights: np.ndarray | None = None
    clusters: np.ndarray | None = None
    set_aside: tuple[Label, ...] = ()
    """Items that were asked for, but on which everyone answered alike."""
    set_aside_score: float = 0.0
    """What those items add to everyone's total."""
    notes: tuple[str, ...] = ()

    @cached_property
    def values(self) -> np.ndarray:
        """(person, item): the category counted from 0, or the measurement; NaN where missing.

        An item bank's is too large to make, so a fit uses `answers`, `block` and `column`.
        """
        if not isinstance(self.stored, Answers):
            return self.stored
        table = f"A table of {len(self.group):,} persons by {len(self.items):,} items"
        limits.require_memory(30 * self.possible, table, "Take a sample of the persons.")
        return np.asfortranarray(self.block(slice(None)))

    @property
    def is_sparse(self) -> bool:
        """Whether so few responses were given that they are held as a list."""
        return isinstance(self.stored, Answers)

    @property
    def possible(self) -> int:
        """How many responses there would be if none were missing."""
        return len(self.group) * len(self.items)

    @cached_property
    def answers(self) -> Answers:
        """The responses that were given."""
        return self.stored if isinstance(self.stored, Answers) else listed(self.stored)

    @cached_property
    def starts(self) -> np.ndarray:
        """(person + 1,): where each person's `answers` start, and the last one's end."""
        return np.searchsorted(self.answers.person, np.arange(len(self.group) + 1, dtype=np.int32))

    def block(self, persons: np.ndarray | slice) -> np.ndarray:
        """(person, item): the `values` of some persons, by position, mask or slice."""
        if not isinstance(self.stored, Answers):
            return self.stored[persons]
        row, item, value = self.answers_of(persons)
        block = np.full((len(self.group[persons]), len(self.items)), np.nan, value.dtype)
        block[row, item] = value
        return block

    def answers_of(self, persons: np.ndarray | slice) -> Answers:
        """Those of some persons, who are numbered from 0 in the order asked for."""
        if not isinstance(self.stored, Answers):
            return listed(self.stored[persons])
        row, places = runs(self.starts, persons)
        return Answers(row, self.stored.item[places], self.stored.value[places])

    def column(self, item: int | np.integer) -> Column:
        """The responses that were given to one item."""
        if isinstance(self.stored, Answers):
            order, starts = self._by_item
            places = order[starts[item] : starts[item + 1]]
            return Column(self.stored.person[places], self.stored.value[places])
        values = self.stored[:, item]
        persons = np.flatnonzero(~np.isnan(values))
        return Column(persons, values[persons])

    def columns(self) -> Iterator[Column]:
        return map(self.column, range(len(self.items)))

    @cached_property
    def _by_item(self) -> tuple[np.ndarray, np.ndarray]:
        """The positions of the `answers` sorted by item, and where each item's start."""
        item = self.answers.item.astype(np.min_scalar_type(len(self.items)))  # For a radix sort.
        counts = np.bincount(item, minlength=len(self.items))
        return np.argsort(item, kind="stable").astype(np.int32), np.append(0, np.cumsum(counts))

    def by_group(self, weights: np.ndarray) -> np.ndarray:
        """(group, item): the sums of (person,) over those who answered."""
        count = len(self.groups)
        if not isinstance(self.stored, Answers) and not np.isnan(self.stored).any():
            return np.bincount(self.group, weights, count)[:, None].repeat(len(self.items), axis=1)
        sums = [np.bincount(self.group[own], weights[own], count) for own, _ in self.columns()]
        return np.column_stack(sums)

    @cached_property
    def sizes(self) -> np.ndarray:
        """(group,): persons."""
        return np.bincount(self.group, minlength=len(self.groups))

    @property
    def baseline(self) -> int:
        """The reference or, for methods that need one where there is none, the largest group."""
        return int(self.sizes.argmax()) if self.reference is None else self.reference

    @property
    def compared(self) -> list[int]:
        """The groups that have rows in a fit's item table."""
        return [g for g in range(len(self.groups)) if g != self.reference]

    @cached_property
    def members(self) -> list[np.ndarray]:
        """Per group, the positions of its persons."""
        return np.split(np.argsort(self.group, kind="stable"), np.cumsum(self.sizes)[:-1])

    @cached_property
    def answered(self) -> np.ndarray:
        """(group, item): responses given."""
        return self.by_group(np.ones(len(self.group))).astype(int)

    @cached_property
    def frequency(self) -> np.ndarray:
        """(person,): weights that sum, in each group, to Kish's effective sample size."""
        if self.weights is None:
            return np.ones(len(self.group))
        relative = self.weights / self.weights.max()
        total, squares = np.bincount(self.group, relative), np.bincount(self.group, relative**2)
        # Rounded, so that a constant factor on the weights does not reach the last bits.
        return (relative * (total / squares)[self.group]).astype(np.float32).astype(float)

    def most_answered(self, count: int) -> np.ndarray:
        """The positions, in order, of at most so many items with the most responses."""
        return np.sort(np.argsort(-self.answered.sum(axis=0), kind="stable")[:count])

    def scores(self, persons: np.ndarray | None = None) -> np.ndarray:
        """(person, item): points or measurements, by default everyone's; NaN where missing."""
        scores = self.values.copy("K") if persons is None else self.block(persons)
        for i, points in enumerate(self.points):
            if points and points[-1] >= len(points):
                given = ~np.isnan(scores[:, i])
                scores[given, i] = np.take(points, scores[given, i].astype(int))
        return scores

    def scored(self, item: int | np.integer) -> Column:
        """The `column` in points or measurements."""
        persons, values = self.column(item)
        points = self.points[item]
        return Column(persons, np.take(points, values.astype(int)) if points else values)

    def by_input_row(self, values: np.ndarray, columns: list[str]) -> pd.DataFrame:
        """(person, column) under the input's index, NaN in the rows that were left out."""
        whole = np.full((len(self.index), len(columns)), np.nan)
        whole[self.rows] = values
        return pd.DataFrame(whole, index=self.index, columns=columns)

    def of_items(self, kept: np.ndarray) -> "Responses":
        """With only the items of a mask. The others count as set aside."""
        parts = {
            name: tuple(itertools.compress(getattr(self, name), kept))
            for name in ("items", "points", "lowest")
        }
        aside = (*self.set_aside, *itertools.compress(self.items, ~kept))
        if isinstance(self.stored, Answers):
            stored = gathered([self.column(i) for i in np.flatnonzero(kept)], len(self.group))
        else:
            stored = self.stored[:, kept]
        return replace(self, stored=stored, set_aside=aside, **parts)

    def of_persons(self, kept: np.ndarray) -> "Responses":
        """Some persons, by mask or position, for a method without covariates or clusters."""
        weights = None if self.weights is None else self.weights[kept]
        own = {name: getattr(self, name)[kept] for name in ("group", "rows")}
        return replace(self, stored=self.block(kept), weights=weights, **own)

    def ungrouped(self) -> "Responses":
        return replace(self, group=np.zeros_like(self.group), groups=("all",), reference=0)

    def chosen(self, names: Label | Iterable[Label]) -> np.ndarray:
        """(item,): a mask from names and globs, which may name items that were set aside."""
        names = [names] if isinstance(names, str | int | float) else names
        found = select(names, [*self.items, *self.set_aside], "item")
        return np.isin(np.arange(len(self.items)), found)

    def __repr__(self) -> str:
        sizes = ", ".join(f"{g} {n:,}" for g, n in zip(self.groups, self.sizes, strict=True))
        head = f"{len(self.group):,} persons ({sizes}), {len(self.items)} items"
        return "\n".join([head, *(f"- {note}" for note in self.notes)])
