"""Prior and posterior predictive checks: replicates of the data beside the data."""

from collections.abc import Callable, Iterable, Iterator, Mapping
from functools import reduce
from typing import Any

import numpy as np
import pandas as pd

from bayesdif.checks.custom import Own, OwnDiscrepancies
from bayesdif.checks.discrepancies import DISTANCES, FEWEST, Discrepancies, Rows
from bayesdif.checks.p_values import Comparison
from bayesdif.checks.tallies import Tallies, counter_of
from bayesdif.classical.observed_score.strata import ratio
from bayesdif.data import limits
from bayesdif.errors import DataError
from bayesdif.model.build import Model
from bayesdif.model.parameters.equations import Standardized
from bayesdif.runtime.threads import in_threads

DataSets = Iterable[Iterable[np.ndarray]]
"""For each, its blocks' responses."""

_LABELS = ("check", "item", "other", "group")
_AT_ONCE = 200
_FOR_EXPECTATION = 24
_REWEIGHTINGS = 24
_VALUES_PER_CHUNK = 100_000


class Predictive:
    """The checks of one model and its data."""

    def __init__(
        self, model: Model, position: np.ndarray, own: Mapping[str, Own], seed: int | None
    ) -> None:
        """`position` holds draws from the prior or the posterior, (draw, slot)."""
        self.model, self.generator = model, np.random.default_rng(seed)
        self.position = self.generator.permutation(position)
        self.counter = counter_of(model)
        self.blocks = self.counter.blocks
        self.weights = self._weights(1)
        self.observed = self.counter.count(self.counter.observed, self.weights)
        self.chunk = int(np.clip(_VALUES_PER_CHUNK // sum(a.size for a in self.observed), 1, 25))
        sums = self._in_chunks(lambda made: _added(map(self._count, made)), 0, _FOR_EXPECTATION)
        self.discrepancies = Discrepancies(model, self.counter, self.observed, _added(sums))
        self.own = None
        if own:
            self.own = OwnDiscrepancies(model, own, self.blocks.joined(self.blocks.observed()))
        rows = list(self._rows([self.counter.observed]))
        if taken := set(own) & {each.check for each in rows[: len(rows) - len(own)]}:
            raise DataError(
                f"'{min(taken)}' is a built-in check. Give your discrepancy another name."
            )
        responses = _flat(rows, "n", float)
        self.kept = responses >= FEWEST
        self.too_thin = np.count_nonzero(responses[~self.kept])
        """How many checks were left out for want of responses."""
        # As objects, so that a label 1 does not become 1.0 beside the rows that have none.
        self.rows = pd.DataFrame(
            {name: _flat(rows, name, object)[self.kept] for name in _LABELS}, dtype=object
        ).assign(observed=_flat(rows, "values", float)[self.kept])
        if self.rows.empty:
            raise DataError(f"No check has the {FEWEST} responses that it needs.")

    def table(self, replicates: int) -> pd.DataFrame:
        """A row per check."""
        limits.require_memory(40 * _AT_ONCE * len(self.rows), "These checks", "Use fewer items.")
        rounds = (
            np.vstack(self._in_chunks(self._values, first, min(first + _AT_ONCE, replicates)))
            for first in range(0, replicates, _AT_ONCE)
        )
        first = next(rounds)
        comparison = Comparison(self._allowing_for_clusters(first.mean(axis=0)), first)
        del first
        for values in rounds:
            comparison.add(values)
        return self.rows.assign(**comparison.columns())

    def _in_chunks(self, work: Callable[[Any], Any], first: int, end: int) -> list[Any]:
        """`work` takes a few replicates in turn. Threads do not change their random numbers."""

        def do(job: tuple[int, np.random.Generator]) -> Any:
            draws = np.arange(job[0], min(job[0] + self.chunk, end))
            return work(self.blocks.replicate(cells, job[1]) for cells in self._cells(draws))

        starts = range(first, end, self.chunk)
        return in_threads(do, zip(starts, self.generator.spawn(len(starts)), strict=True))

    def _cells(self, draws: np.ndarray) -> list[Standardized]:
        at = self.model.equations.standardize(self.position[draws % len(self.position)])
        return [at[draw] for draw in range(len(draws))]

    def _weights(self, factor: Any) -> list[np.ndarray]:
        weights = self.blocks.of((self.model.responses.frequency * factor).astype(np.float32))
        return [own * real for own, real in zip(weights, self.blocks.real, strict=True)]

    def _count(self, values: Iterable[np.ndarray]) -> Tallies:
        return self.counter.count(values, self.weights)

    def _rows(self, data_sets: DataSets, reweighted: bool = False) -> Iterator[Rows]:
        tallies, own = [], []
        for values in data_sets:
            if self.own:
                own.append(self.own(self.blocks.joined(values := list(values))))
            weights = self._reweighting() if reweighted else self.weights
            tallies.append(self.counter.count(values, weights))
        yield from self.discrepancies(Tallies(*map(np.stack, zip(*tallies, strict=True))))
        for name, entries in self.own.observed.items() if self.own else ():
            names = np.fromiter(entries.index, object)
            yield Rows(name, np.array([each[name] for each in own]), FEWEST, names)

    def _values(self, data_sets: DataSets, reweighted: bool = False) -> np.ndarray:
        """(data set, check)."""
        rows = (each.values for each in self._rows(data_sets, reweighted))
        return np.hstack([values.reshape(len(values), -1) for values in rows])[:, self.kept]

    def _reweighting(self) -> list[np.ndarray]:
        clusters = self.model.responses.clusters
        assert clusters is not None
        return self._weights(self.generator.exponential(size=clusters.max() + 1)[clusters])

    def _allowing_for_clusters(self, expected: np.ndarray) -> np.ndarray:
        """The observed values, shrunk by the design effect of their kind of check.

        Replicated persons are independent. So a bootstrap over clusters of the data, beside one
        of a replicate, shows how much more the observed values scatter.
        """
        observed = self.rows["observed"].to_numpy()
        if self.model.responses.clusters is None:
            return observed
        replicate = list(self.blocks.replicate(self._cells(np.arange(1))[0], self.generator))
        kind = self.rows["check"]

        def scatter(data: list[np.ndarray]) -> np.ndarray:
            values = np.vstack([self._values([data], True) for _ in range(_REWEIGHTINGS)])
            return pd.Series(values.var(axis=0)).groupby(kind).transform("mean").to_numpy()

        factor = np.sqrt(ratio(scatter(self.counter.observed), scatter(replicate))).clip(1)
        return np.where(
            kind.isin(DISTANCES),
            np.maximum(observed / factor, np.minimum(observed, expected)),
            expected + (observed - expected) / factor,
        )


def _added(tallies: Iterable[Tallies]) -> Tallies:
    return reduce(lambda *both: Tallies(*map(np.add, *both)), tallies)


def _flat(rows: list[Rows], name: str, kind: Any) -> np.ndarray:
    """One field for every check."""
    parts = (np.broadcast_to(np.asarray(getattr(r, name), kind), r.values.shape) for r in rows)
    return np.concatenate([part.ravel() for part in parts])
