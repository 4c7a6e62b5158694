"""Three ways to advance chains: one at a time, side by side, or whole fits side by side.

An engine keeps the data and the chains' states on the device. A call sends only its plan there,
and fetches only its record.
"""

import threading
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, suppress
from functools import cache
from typing import Any, NamedTuple, Protocol

import jax
import numpy as np

from bayesdif.runtime import trace_cache
from bayesdif.runtime.devices import Placement

Tree = Any
"""Arrays, nested in any way that JAX knows."""


class Step(NamedTuple):
    """What a sampler does to one chain in one call."""

    function: Callable[[Tree, Tree, Tree, Tree], tuple[Tree, Tree]]
    """Takes the target, a state, the chain's own plan and the plan that chains side by side have
    in common, and gives the next state and a record. Plans of zeros must ask for no work."""
    record: Tree
    """Anything with a record's layout."""
    small_arrays: bool = False
    """As for `trace_cache.compiled`."""


class Engine(Protocol):
    chain_sets: list[range]
    """The chains that advance together. Different sets may do so at the same time."""

    def load(self, target: Tree, states: Sequence[Tree]) -> None:
        """Start over from these. The target is on the device already."""
        ...

    def states(self) -> list[Tree]:
        """Each chain's, in NumPy."""
        ...

    def run(self, step: Step, chains: range, plans: Sequence[Tree], common: Tree) -> list[Tree]:
        """Advance one of the `chain_sets`, and give each chain's record in NumPy."""
        ...


def engine_for(placement: Placement, chains: int) -> Engine:
    return SideBySide(placement, chains) if placement.side_by_side else OneByOne(chains)


_compiling = threading.Lock()


class OneByOne:
    """For threads, each with a chain. The first compiles, and the others wait."""

    def __init__(self, chains: int) -> None:
        self.chain_sets = [range(chain, chain + 1) for chain in range(chains)]
        self.compiled: Any = None

    def load(self, target: Tree, states: Sequence[Tree]) -> None:
        self.target, self.current = target, list(states)

    def states(self) -> list[Tree]:
        return jax.device_get(self.current)

    def run(self, step: Step, chains: range, plans: Sequence[Tree], common: Tree) -> list[Tree]:
        state = self.current[chains.start]
        arguments = self.target, state, plans[0], common
        if self.compiled is None:
            with _compiling:
                self.compiled = self.compiled or trace_cache.compiled(
                    step.function, arguments, (state, step.record), step.small_arrays
                )
        self.current[chains.start], record = self.compiled(*arguments)
        return [jax.tree.map(np.asarray, record)]


@cache
def of_chains(function: Callable[..., Any]) -> Any:
    return jax.jit(jax.vmap(function, (None, 0, 0, None)))


@cache
def of_fits(function: Callable[..., Any]) -> Any:
    return jax.jit(jax.vmap(of_chains(function)))


class SideBySide:
    """One vectorised call for all chains."""

    def __init__(self, placement: Placement, chains: int) -> None:
        self.placement, self.chain_sets = placement, [range(chains)]

    def load(self, target: Tree, states: Sequence[Tree]) -> None:
        self.target, self.current = target, self.placement.put(_stacked(states))

    def states(self) -> list[Tree]:
        return _unstacked(self.current)

    def run(self, step: Step, chains: range, plans: Sequence[Tree], common: Tree) -> list[Tree]:
        work = of_chains(step.function)
        self.current, records = work(self.target, self.current, _stacked(plans), common)
        return _unstacked(records)


class Lockstep:
    """Engines for fits of one shape, each in a thread. Their requests become one call.

    A fit that has converged keeps its place, without work, so that the shape stays the same.
    """

    def __init__(self, fits: int, width: int, chains: int) -> None:
        """Empty places, up to `width`, let a smaller last set use the code of the earlier ones."""
        self.places = [_Place(self, place, chains) for place in range(fits)]
        self.width, self.barrier = width, threading.Barrier(fits, self._run)
        self.lock = threading.Lock()
        self.targets: Tree = None
        self.current: Tree = None
        self.fetched: list[Tree] | None = None
        self.records: list[Tree] | None = None

    @contextmanager
    def engine(self, place: int) -> Iterator[Engine]:
        """Leaving waits for the other fits. A failure in one ends them all."""
        with suppress(threading.BrokenBarrierError):
            try:
                yield self.places[place]
            except BaseException:
                self.barrier.abort()
                raise
            self.places[place].request = None
            while self.records is not None:
                self.barrier.wait()

    def states_at(self, place: int) -> Tree:
        """Many fits ask at the same point of their warm-up, so all are fetched at once."""
        with self.lock:
            self.fetched = self.fetched or _unstacked(self.current)
        return self.fetched[place]

    def _run(self) -> None:
        requests = [each.request for each in self.places]
        if not any(requests):
            self.records = None
            return
        step, plans = next(filter(None, requests))
        empty = self.width - len(requests)
        if any(each.loaded is not None for each in self.places):
            given = [(each.target, each.take_states()) for each in self.places]
            self.targets, self.current = jax.device_put(_stacked(given + given[:1] * empty))
        idle = jax.tree.map(np.zeros_like, plans)
        plans = _stacked([each[1] if each else idle for each in requests + [None] * empty])
        self.current, records = of_fits(step.function)(self.targets, self.current, *plans)
        self.fetched, self.records = None, _unstacked(records)


class _Place:
    """One fit's `Engine` in a `Lockstep`."""

    def __init__(self, lockstep: Lockstep, place: int, chains: int) -> None:
        self.lockstep, self.place, self.chain_sets = lockstep, place, [range(chains)]
        self.loaded: Tree = None
        self.request: tuple[Step, Tree] | None = None

    def load(self, target: Tree, states: Sequence[Tree]) -> None:
        self.target, self.loaded = jax.device_get(target), _stacked(states)

    def states(self) -> list[Tree]:
        return _unstacked(self._stacked_states())

    def take_states(self) -> Tree:
        """For the device, which has them from here on."""
        states, self.loaded = self._stacked_states(), None
        return states

    def run(self, step: Step, chains: range, plans: Sequence[Tree], common: Tree) -> list[Tree]:
        self.request = step, (_stacked(plans), common)
        self.lockstep.barrier.wait()
        assert self.lockstep.records is not None
        return _unstacked(self.lockstep.records[self.place])

    def _stacked_states(self) -> Tree:
        return self.lockstep.states_at(self.place) if self.loaded is None else self.loaded


def _stacked(trees: Sequence[Tree]) -> Tree:
    return jax.tree.map(lambda *arrays: np.stack(arrays), *trees)


def _unstacked(tree: Tree) -> list[Tree]:
    leaves, layout = jax.tree.flatten(tree)
    return [layout.unflatten(each) for each in zip(*jax.device_get(leaves), strict=True)]
