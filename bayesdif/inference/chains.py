"""Running chains side by side, in chunks of compiled iterations."""

import os
from collections.abc import Callable, Iterable
from concurrent.futures import ThreadPoolExecutor
from typing import NamedTuple, Protocol, TypeVar

import jax
import numpy as np

CHUNK = 25
A = TypeVar("A")
B = TypeVar("B")


class Chunk(NamedTuple):
    """Consecutive draws of one chain."""

    position: np.ndarray
    """(draw, free parameter)."""
    statistics: dict[str, np.ndarray]
    """By their names in ArviZ's `sample_stats`."""


class Sampler(Protocol):
    """Chains that have been started, and keep their own states."""

    def warm_up(self, report: Callable[[], None]) -> None:
        """Tune, calling `report` after each chunk."""
        ...

    def advance(self, chain: int) -> Chunk:
        """The chain's next draws. Different chains may be advanced at the same time."""
        ...


def in_threads(work: Callable[[A], B], jobs: Iterable[A]) -> list[B]:
    """Do the jobs on all cores. Compiled code and NumPy release Python's lock."""

    def in_double_precision(job: A) -> B:
        with jax.enable_x64(True):  # Threads do not inherit it.
            return work(job)

    cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count()
    pool = ThreadPoolExecutor(cores)
    try:
        return list(pool.map(in_double_precision, jobs))
    finally:
        pool.shutdown(cancel_futures=True)
