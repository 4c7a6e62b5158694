"""The built-in discrepancies, as functions of tallies with a leading axis of replicates.

For the DIF checks, positive favours the row's group.
"""

from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np

from bayesdif.checks.tallies import Counter, Tallies
from bayesdif.classical.observed_score import strata
from bayesdif.classical.observed_score.strata import ratio
from bayesdif.model.build import Model
from bayesdif.results.columns import labels

FEWEST = 20
"""Responses. With fewer, a statistic's tails are so heavy that they would hide every other."""
_BANDS = 8

OF_DIF = ("mantel_haenszel", "mantel", "standardization", "interaction", "residual", "rmsd")
DISTANCES = ("rmsd", "item_fit", "score_distribution", "second_trait")
"""Those that grow from 0 with the noise, where the others scatter around their mean."""


class Rows(NamedTuple):
    """One check. All but its name broadcast against one another."""

    check: str
    values: np.ndarray
    """(replicate, ...)."""
    n: Any
    """The observed responses behind each value."""
    item: Any = None
    other: Any = None
    group: Any = None


class Discrepancies:
    """`usual` is the sum of a few replicates' tallies, which says what the model expects."""

    def __init__(self, model: Model, counter: Counter, observed: Tallies, usual: Tallies) -> None:
        responses, terms = model.responses, model.design.covariates
        self.counter, self.groups = counter, len(responses.groups)
        self.reference, self.items = responses.reference, labels(responses.items)
        self.sides = labels([*responses.groups, *(term.label for term in terms)])
        self.answered, self.persons = observed.answers.sum(axis=(1, 3)), observed.scores.sum(axis=0)
        self.paired, self.sign = self.items[counter.paired], counter.sign[counter.paired]
        self.together = _pair_tables(observed.pairs, len(self.paired)).sum(axis=0)
        self.points = np.arange(usual.answers.shape[-1])

        mass, total = usual.answers.sum(axis=-1), usual.answers @ self.points
        pooled_mass = self._pooled(mass)
        mean = ratio(self._pooled(total), pooled_mass)
        self.mean = (total + mean[..., None]) / (mass + 1)
        """(item, level, side): the expected points."""
        self.variance = ratio(self._pooled(usual.answers @ self.points**2), pooled_mass) - mean**2
        self.shares = ratio(usual.scores, usual.scores.sum(axis=0))
        everyone = self._pooled(usual.scores)
        middle = (np.cumsum(everyone) - everyone / 2) / everyone.sum()
        self.bands = np.eye(_BANDS)[(middle * _BANDS).astype(int).clip(max=_BANDS - 1)]
        self.log_odds = _log_odds(_pair_tables(usual.pairs, len(self.paired)))[0]
        # How guessing would move each level, beside what a slope and a location can.
        root = np.sqrt(pooled_mass * self.variance.clip(0))
        line = root[..., None] * np.vander(np.linspace(-1, 1, counter.levels), 2)
        lift = 1 / (mean + 0.1)
        fitted = np.matvec(np.linalg.pinv(line), root * lift)
        self.lift = lift - fitted @ np.vander(np.linspace(-1, 1, counter.levels), 2).T

    def __call__(self, tallies: Tallies) -> Iterator[Rows]:
        mass = tallies.answers @ np.ones(len(self.points))
        excess = tallies.answers @ self.points - mass * self.mean
        if len(self.sides) > 1:
            yield from self._matched(tallies.answers)
            yield from self._residuals(mass, excess)
        yield from self._scores(tallies.scores)
        yield from self._items(self._pooled(tallies.answers.swapaxes(-1, -2)), self._pooled(excess))
        yield from self._pairs(tallies.pairs)

    def _pooled(self, by_side: np.ndarray) -> np.ndarray:
        return by_side @ (np.arange(len(self.sides)) < self.groups).astype(float)

    def _matched(self, answers: np.ndarray) -> Iterator[Rows]:
        """Each side against the reference or, without one, against everyone else."""
        focal = np.array([s for s in range(len(self.sides)) if s != self.reference])

        def with_baseline(by_side: np.ndarray) -> np.ndarray:
            own = by_side[..., focal]
            others = self._pooled(by_side)[..., None] - own
            if self.reference is not None:
                others = np.where(focal < self.groups, by_side[..., [self.reference]], others)
            return np.stack([np.where(others > 1e-9, others, 0), own])

        # (replicate, contrast, item, level, 2, points), with the long axes innermost in memory.
        tables = np.ascontiguousarray(
            with_baseline(answers.swapaxes(-1, -2)).transpose(0, 4, 1, 5, 2, 3)
        )
        tables = np.moveaxis(tables, (0, 1), (-2, -1))
        n, binary = with_baseline(self.answered).min(axis=0).T, self.counter.top == 1
        who = {"item": self.items, "group": self.sides[focal, None]}
        deviation, variance = strata.score_deviation(tables)
        z = ratio(deviation.sum(axis=-1), np.sqrt(variance.sum(axis=-1)))
        yield Rows("mantel_haenszel", z, n * binary, **who)
        yield Rows("mantel", z, n * ~binary, **who)
        with np.errstate(invalid="ignore"):
            difference = np.nan_to_num(strata.standardized_difference(tables)[0])
        yield Rows("standardization", difference, n, **who)
        # The score test of group x score in a logistic regression with a free level for each score.
        level = np.arange(self.counter.levels)
        level = level - ratio(variance @ level, variance.sum(axis=-1))[..., None]
        trend = ratio(np.vecdot(level, deviation), np.sqrt(np.vecdot(level**2, variance)))
        yield Rows("interaction", trend, n, **who)

    def _residuals(self, mass: np.ndarray, excess: np.ndarray) -> Iterator[Rows]:
        who = {"n": self.answered.T, "item": self.items, "group": self.sides[:, None]}
        mass, excess = (np.moveaxis(each, -1, 1) @ self.bands for each in (mass, excess))
        yield Rows("residual", ratio(excess.sum(axis=-1), mass.sum(axis=-1)), **who)
        squares = ratio(excess**2, mass).sum(axis=-1)
        yield Rows("rmsd", np.sqrt(ratio(squares, mass.sum(axis=-1))), **who)

    def _scores(self, scores: np.ndarray) -> Iterator[Rows]:
        who = {"n": self.persons, "group": self.sides}
        shares = ratio(scores, scores.sum(axis=-2, keepdims=True))
        hellinger = np.linalg.norm(np.sqrt(shares) - np.sqrt(self.shares), axis=-2) / np.sqrt(2)
        yield Rows("score_distribution", hellinger, **who)
        total = (np.arange(self.counter.levels) + 0.5) * self.counter.width - 0.5
        mean = total @ shares
        second, third = (
            (shares * (total[:, None] - mean[:, None]) ** k).sum(axis=1) for k in (2, 3)
        )
        yield Rows("score_mean", mean, **who)
        yield Rows("score_sd", np.sqrt(second), **who)
        yield Rows("score_skewness", ratio(third, second**1.5), **who)

    def _items(self, answers: np.ndarray, excess: np.ndarray) -> Iterator[Rows]:
        """From (replicate, item, level, points) and (replicate, item, level)."""
        n, level = self._pooled(self.answered), np.arange(self.counter.levels)
        sums = level ** np.arange(3)[:, None] @ answers @ self.points[:, None] ** np.arange(3)
        count, x, xx, y, yy, xy = (
            sums[..., a, b] for a, b in ((0, 0), (1, 0), (2, 0), (0, 1), (0, 2), (1, 1))
        )
        spread = np.sqrt(np.abs((count * xx - x**2) * (count * yy - y**2)))
        yield Rows("item_total", ratio(count * xy - x * y, spread), n, self.items)
        variance = answers @ np.ones(len(self.points)) * self.variance.clip(0)
        pearson = (excess @ self.bands) ** 2 / (variance @ self.bands + 1)
        yield Rows("item_fit", np.sqrt(pearson.mean(axis=-1)), n, self.items)
        binary = self.counter.top == 1
        lifted, noise = np.vecdot(excess, self.lift), np.vecdot(variance, self.lift**2)
        yield Rows("guessing", lifted / np.sqrt(noise + 1), n * binary, self.items)
        yield Rows("guessing", lifted @ binary / np.sqrt(noise @ binary + 1), n @ binary)

    def _pairs(self, pairs: np.ndarray) -> Iterator[Rows]:
        log_odds, error = _log_odds(_pair_tables(pairs, len(self.paired)))
        first, second = np.triu_indices(len(self.paired), 1)
        n = self.together[first, second]
        yield Rows(
            "odds_ratio", log_odds[:, first, second], n, self.paired[first], self.paired[second]
        )
        if len(self.paired) > 3:
            residuals = self._pair_residuals(log_odds, error)
            yield Rows("second_trait", np.linalg.eigvalsh(residuals)[:, -1], n.max())

    def second_trait(self, observed: Tallies) -> np.ndarray:
        """The items that the largest leftover association sets apart from the others."""
        residuals = self._pair_residuals(*_log_odds(_pair_tables(observed.pairs, len(self.paired))))
        loading = np.linalg.eigh(residuals)[1][:, -1] * self.sign
        loading *= np.sign((loading**3).sum())
        return self.paired[loading > loading.max() / 3]

    def _pair_residuals(self, log_odds: np.ndarray, error: np.ndarray) -> np.ndarray:
        """Standardized, and without the part that other slopes would give."""
        used = (self.together >= FEWEST) & ~np.eye(len(self.paired), dtype=bool)
        beside = np.eye(len(used)) - np.outer(self.sign, self.sign) / len(used)
        return beside @ ((log_odds - self.log_odds) / error * used) @ beside


def _pair_tables(pairs: np.ndarray, items: int) -> np.ndarray:
    """(4, ..., item, item): both high, both low, and the two ways of differing."""
    both, first = pairs[..., :items, :items], pairs[..., :items, items:]
    neither = pairs[..., items:, items:] - first - first.mT + both
    return np.stack([both, neither, first - both, first.mT - both])


def _log_odds(tables: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The log odds ratio and its standard error, with a half added to every count."""
    a, b, c, d = tables = tables.clip(0) + 0.5
    return np.log(a * b / (c * d)), np.sqrt((1 / tables).sum(axis=0))
