"""Running chains side by side, in chunks of compiled iterations."""

import threading
from collections.abc import Callable, Iterable, Mapping
from concurrent.futures import ThreadPoolExecutor
from typing import Any, NamedTuple, Protocol, TypeVar

import jax
import numpy as np
from threadpoolctl import threadpool_limits

from bayesdif.data.limits import usable_cores

CHUNK = 25
A = TypeVar("A")
B = TypeVar("B")
_worker = threading.local()


class Chunk(NamedTuple):
    """Consecutive draws of one chain."""

    position: np.ndarray
    """(draw, free parameter)."""
    statistics: dict[str, np.ndarray]
    """By their names in ArviZ's `sample_stats`."""
    sites: Mapping[str, np.ndarray] = {}
    """Those of a user's own program."""


class Sampler(Protocol):
    """Chains that have been started, and keep their own states."""

    teams: list[range]
    """The chains that advance together. Different teams may do so at the same time."""

    def warm_up(self, report: Callable[[], None]) -> None:
        """Tune, calling `report` after each chunk."""
        ...

    def try_harder(self) -> None:
        """Spend more on each draw from here on, because the chains mix slowly."""
        ...

    def advance(self, team: range) -> list[Chunk]:
        """Each chain's next draws."""
        ...


def own_threads_only() -> Any:
    """A context for `in_threads`: more threads within each small matrix product only wait."""
    return threadpool_limits(1, "blas")


def in_threads(work: Callable[[A], B], jobs: Iterable[A], threads: int | None = None) -> list[B]:
    """Do the jobs on all cores. Compiled code and NumPy release Python's lock.

    A job's own jobs are done in turn, since the cores are taken.
    """
    if getattr(_worker, "busy", False) and threads is None:
        return list(map(work, jobs))
    device = jax.default_device.value

    def with_settings(job: A) -> B:
        _worker.busy = True
        with jax.enable_x64(True), jax.default_device(device):  # Threads do not inherit them.
            return work(job)

    pool = ThreadPoolExecutor(threads or len(usable_cores()))
    try:
        return list(pool.map(with_settings, jobs))
    finally:
        pool.shutdown(cancel_futures=True)
