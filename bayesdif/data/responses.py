"""Validated responses: what every analysis starts from."""

import itertools
from collections.abc import Iterable
from dataclasses import dataclass, replace
from functools import cached_property
from typing import NamedTuple

import numpy as np
import pandas as pd

from bayesdif.data.covariates import Covariate
from bayesdif.data.labels import Label, select


class Answers(NamedTuple):
    """Arrays of (response,), sorted by person and then by item."""

    person: np.ndarray
    item: np.ndarray
    value: np.ndarray
    """The category counted from 0, or the measurement. It is never NaN."""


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

        An item bank's is too large to make, so a fit uses `answers` and `block`.
        """
        return self.block(slice(None)) if isinstance(self.stored, Answers) else self.stored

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
        row, places = runs(self.starts, persons)
        shape = len(self.group[persons]), len(self.items)
        block = np.full(shape, np.nan, self.stored.value.dtype)
        block[row, self.stored.item[places]] = self.stored.value[places]
        return block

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
        if not (absent := np.isnan(self.values.T)).any():
            return np.outer(self.sizes, np.ones(len(absent), dtype=int))
        return np.array(
            [len(rows) - absent.take(rows, axis=1).sum(axis=1) for rows in self.members]
        )

    @cached_property
    def frequency(self) -> np.ndarray:
        """(person,): weights that sum, in each group, to Kish's effective sample size."""
        if self.weights is None:
            return np.ones(len(self.group))
        relative = self.weights / self.weights.max()
        total, squares = np.bincount(self.group, relative), np.bincount(self.group, relative**2)
        # Rounded, so that a constant factor on the weights does not reach the last bits.
        return (relative * (total / squares)[self.group]).astype(np.float32).astype(float)

    def scores(self) -> np.ndarray:
        """(person, item): points or measurements; NaN where missing."""
        scores = self.values.copy("K")
        for i, points in enumerate(self.points):
            if points and points[-1] >= len(points):
                given = ~np.isnan(scores[:, i])
                scores[given, i] = np.take(points, scores[given, i].astype(int))
        return scores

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
        return replace(self, stored=self.values[:, kept], set_aside=aside, **parts)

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
