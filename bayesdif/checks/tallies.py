"""Responses as the counts from which every built-in discrepancy is computed.

An item's points are its categories counted from 0; a continuous item's are its quintiles.
"""

from collections.abc import Iterable
from functools import cached_property
from typing import NamedTuple

import numpy as np
from scipy.sparse import csc_array

from bayesdif.checks.replicates import Blocks, SparseBlocks
from bayesdif.classical.observed_score.strata import prorating
from bayesdif.data.responses import Responses
from bayesdif.model.build import Model

_MOST_LEVELS = 41
_MOST_PAIRED = 250
_FEW_PRODUCTS = 5e8


class Tallies(NamedTuple):
    """Weighted counts, perhaps with a leading axis of replicates.

    A *side* is a group, or the persons above the mean of a covariate term.
    """

    answers: np.ndarray
    """(item, score level, side, points)."""
    scores: np.ndarray
    """(score level, side)."""
    pairs: np.ndarray
    """The products of the `paired` items' being high, then being answered, with one another."""


class _Persons(NamedTuple):
    """Those of a block."""

    offset: np.ndarray
    scale: np.ndarray
    """(place,): what turns the sum of a person's points into a score level."""
    sides: np.ndarray
    """(1 + term, place): those that the person is on. A side past the last stands for none."""


class Counter:
    """Counts observed and replicated responses by the same rules, which the observed ones set."""

    def __init__(self, blocks: Blocks) -> None:
        model, responses = blocks.model, blocks.model.responses
        terms, count = model.design.covariates, len(responses.items)
        self.blocks, self.paired = blocks, _paired(responses)
        self.top = np.array([len(own) - 1 if own else 4 for own in responses.points])
        # A reverse-keyed item counts downward, or it would cancel the others in the score.
        pattern = model.factors.pattern
        self.sign = np.where(model.keying[pattern.argmax(axis=0), np.arange(count)] < 0, -1, 1)
        self.levels = min(self.top.sum() + 1, _MOST_LEVELS)
        self.width = (self.top.sum() + 1) / self.levels
        """Points of the total in each score level."""
        self.continuous, self.cuts = model.items.is_continuous, np.zeros((count, 4), np.float32)
        moments, answered = np.zeros((2, count)), np.zeros((2, len(responses.group)))
        for i, (persons, points) in enumerate(responses.columns()):
            if self.continuous[i]:
                self.cuts[i] = np.quantile(points, [0.2, 0.4, 0.6, 0.8])
                points = np.searchsorted(self.cuts[i], points.astype(np.float32))
            moments[:, i] = self.sign[i] * points.mean(), points.std() + 1e-3
            answered[:, persons] += moments[:, i, None]
        self.high = np.ceil(self.sign * moments[0]).clip(1, self.top).astype(np.float32)
        offset, stretch = prorating(answered, moments.sum(axis=1))
        offset += self.top @ (self.sign < 0) + 0.5
        groups = len(responses.groups)
        self.sides = groups + len(terms)
        sides = [np.where(t.values > 0, groups + k, self.sides) for k, t in enumerate(terms)]
        parts = (
            (offset / self.width).astype(np.float32),
            (stretch / self.width).astype(np.float32),
            np.array([responses.group, *sides], np.int32),
        )
        self.persons = list(map(_Persons, *map(blocks.of, parts)))
        self.observed = [np.nan_to_num(own).astype(np.float32, "C") for own in blocks.observed()]

    def count(self, values: Iterable[np.ndarray], weights: Iterable[np.ndarray]) -> Tallies:
        """From each block's responses and (place,)."""
        items, steps = len(self.top), np.arange(1, self.top.max() + 1)[:, None, None]
        sums, pairs = np.zeros((1, 1)), np.zeros((1, 1))
        paired = self.paired if len(self.paired) < items else slice(None)
        each_block = zip(self.persons, self._given, values, weights, strict=True)
        for persons, given, own, weight in each_block:
            points = self._points(own, np.arange(items)) * given
            strata = self._strata(persons, self.sign.astype(np.float32) @ points).T
            starts = np.arange(0, strata.size + 1, strata.shape[1], dtype=np.int32)
            membership = csc_array(
                (weight.repeat(strata.shape[1]), strata.ravel(), starts),
                ((self.sides + 1) * self.levels, len(weight)),
            )
            reached = (points >= steps.astype(np.float32)).reshape(-1, len(weight))
            marks = np.vstack([np.ones_like(reached[0]), given, reached])
            sums = sums + membership @ np.ascontiguousarray(marks.T).astype(np.float32)
            high = points[paired] >= self.high[paired, None]
            marks = np.vstack([high, given[paired] if len(given) > 1 else given]) * np.sqrt(weight)
            pairs = pairs + marks @ marks.T
        sums = sums.reshape(-1, self.levels, sums.shape[1])[:-1].T
        scores, given, reached = np.split(sums, [1, 1 + len(self._given[0])])
        at_least = np.zeros((len(steps) + 2, items, *sums.shape[1:]))
        at_least[0], at_least[1:-1] = given, reached.reshape(len(steps), items, *sums.shape[1:])
        return Tallies(np.moveaxis(-np.diff(at_least, axis=0), 0, -1), scores[0], pairs)

    @cached_property
    def _given(self) -> list[np.ndarray]:
        """Per block, (item, place); or (1, place) for complete data."""
        responses = self.blocks.model.responses
        rows = 1 if responses.answered.sum() == responses.possible else len(self.top)
        return [np.ascontiguousarray(~np.isnan(own[:rows])) for own in self.blocks.observed()]

    def _strata(self, persons: _Persons, total: np.ndarray) -> np.ndarray:
        """(1 + term, place): each side and score level as one number."""
        level = (total * persons.scale + persons.offset).clip(0, self.levels - 1).astype(np.int32)
        return (persons.sides * self.levels + level).astype(np.int32)

    def _points(self, values: np.ndarray, item: np.ndarray) -> np.ndarray:
        """`item` belongs to the first axis of `values`."""
        if not self.continuous.any():
            return values
        points, own = values.copy(), self.continuous[item]
        points[own] = (values[own].T[..., None] > self.cuts[item[own]]).sum(axis=-1).T
        return points


class SparseCounter(Counter):
    """Adds up only the responses that were given."""

    def __init__(self, blocks: SparseBlocks) -> None:
        super().__init__(blocks)
        self.answers, self._pairing = blocks.answers, []
        position = np.full(len(self.top), -1)
        position[self.paired] = np.arange(len(self.paired))
        for (place, item, _), real in zip(blocks.answers, blocks.real, strict=True):
            own = np.flatnonzero(position[item] >= 0)
            self._pairing.append((own, position[item[own]] * len(real) + place[own]))

    def count(self, values: Iterable[np.ndarray], weights: Iterable[np.ndarray]) -> Tallies:
        shape = len(self.top), self.sides + 1, self.levels, self.top.max() + 1
        strata_count, size = shape[1] * shape[2], len(self.paired)
        answers, scores = np.zeros(np.prod(shape)), np.zeros(strata_count)
        pairs, sign = np.zeros((2 * size, 2 * size)), self.sign.astype(np.float32)
        each_block = zip(self.persons, self.answers, self._pairing, values, weights, strict=True)
        for persons, (place, item, _), (paired, entry), own, weight in each_block:
            points = self._points(own, item)
            total = np.bincount(place, sign.take(item) * points, len(weight))
            first = item * (strata_count * shape[3]) + points.astype(np.int32)
            for strata in self._strata(persons, total):
                scores += np.bincount(strata, weight, strata_count)
                where = first + (strata * shape[3]).take(place)
                np.add.at(answers, where, weight.astype(float).take(place))
            marks = np.zeros((2, size * len(weight)), np.float32)
            marks[1, entry] = root = np.sqrt(weight).take(place.take(paired))
            marks[0, entry] = root * (points.take(paired) >= self.high.take(item.take(paired)))
            marks = marks.reshape(2 * size, -1)
            pairs += marks @ marks.T
        by_level = answers.reshape(shape)[:, :-1].swapaxes(1, 2)
        return Tallies(by_level, scores.reshape(shape[1:3])[:-1].T, pairs)


def counter_of(model: Model) -> Counter:
    """With the blocks that suit the responses."""
    if model.responses.is_sparse:
        return SparseCounter(SparseBlocks(model))
    return Counter(Blocks(model))


def _paired(responses: Responses) -> np.ndarray:
    """The items whose pairs are checked: so many that this costs about as much as all the rest."""
    products = max(_MOST_PAIRED * responses.answered.sum(), _FEW_PRODUCTS)
    return responses.most_answered(min(int(np.sqrt(products / len(responses.group))), _MOST_PAIRED))
