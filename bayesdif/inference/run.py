"""Sampling until every reported quantity has converged, or until the cap."""

import itertools
from collections.abc import Callable
from functools import partial
from typing import NamedTuple

import numpy as np

from bayesdif.inference.chains import CHUNK, Chunk, Sampler, Variables
from bayesdif.inference.diagnostics import RHAT_BOUND, Convergence, assess
from bayesdif.runtime.threads import in_threads

Progress = Callable[[str, int, int | None], None]
"""Takes the stage, the work done, and the work planned if that is known."""

_NAMED_PARTS = ("statistics", "state", "custom_sites")
_FIRST_DRAWS = 1200
_CHUNKS_PER_ROUND = 4
_STILL_ARRIVING = 1.05
_SLOW = 0.3
"""Effective draws per draw."""


class Run(NamedTuple):
    """Arrays of (chain, draw, ...)."""

    position: np.ndarray
    hyperparameters: Variables
    statistics: Variables
    custom_sites: Variables
    reported: Variables
    convergence: Convergence


def sample(
    sampler: Sampler,
    derive: Callable[[np.ndarray], Variables],
    max_draws: int,
    min_ess: int,
    report: Progress,
) -> Run:
    """`derive` maps positions (draw, slot) to the quantities that must converge."""
    sampler.warm_up(lambda: report("Warming up", 0, None))
    most, chains = max_draws // CHUNK, sum(map(len, sampler.chain_sets))
    planned, done = min(most, max(4, _FIRST_DRAWS // chains // CHUNK)), 0
    held: dict[tuple[str, str], np.ndarray] = {}
    suspects: dict[str, np.ndarray] = {}
    while True:
        for array in held.values():
            _lengthen(array, planned * CHUNK)
        while done < planned:
            report("Sampling", done * CHUNK, planned * CHUNK)
            count = min(_CHUNKS_PER_ROUND, planned - done)
            _add_draws(sampler, derive, held, range(done, done + count), planned)
            done += count
        report("Checking convergence", done * CHUNK, planned * CHUNK)
        statistics, state, custom_sites, reported = (
            {name: array for (part, name), array in held.items() if part == wanted}
            for wanted in (*_NAMED_PARTS, "reported")
        )
        first = not suspects
        convergence, suspects = assess(reported, min_ess, {} if planned == most else suspects)
        if convergence.converged or planned == most:
            position = held["sampler", "position"]
            hyperparameters = sampler.hyperparameters(position, state)
            return Run(position, hyperparameters, statistics, custom_sites, reported, convergence)
        if first and convergence.ess < _SLOW * chains * done * CHUNK:
            sampler.try_harder()
        if first and convergence.rhat > _STILL_ARRIVING:
            done = 0  # Those draws count as warm-up: a transient would take far longer to dilute.
        # R-hat's excess over 1, and 1 / ESS, fall in proportion to the draws, but the worst
        # of many is noisy, and a check costs less than an overshoot.
        short = max((convergence.rhat - 1) / (RHAT_BOUND - 1), min_ess / max(convergence.ess, 1))
        planned = min(most, int(np.ceil(planned * np.clip(np.sqrt(short), 1.15, 2))))


def _add_draws(
    sampler: Sampler,
    derive: Callable[[np.ndarray], Variables],
    held: dict[tuple[str, str], np.ndarray],
    chunks: range,
    planned: int,
) -> None:
    """Make these chunks of every chain, and put them in their places."""
    by_set = in_threads(partial(_advance, sampler, len(chunks)), sampler.chain_sets)
    by_chain = in_threads(partial(_derived, derive), itertools.chain(*by_set))
    for chain, results in enumerate(by_chain):
        for key, values in results.items():
            if key not in held:
                held[key] = np.empty(
                    (len(by_chain), planned * CHUNK, *values.shape[1:]), values.dtype
                )
            held[key][chain, chunks.start * CHUNK : chunks.stop * CHUNK] = values


def _advance(sampler: Sampler, count: int, chains: range) -> list[tuple[Chunk, ...]]:
    """Each chain's next chunks."""
    return list(zip(*(sampler.advance(chains) for _ in range(count)), strict=True))


def _derived(
    derive: Callable[[np.ndarray], Variables], chunks: tuple[Chunk, ...]
) -> dict[tuple[str, str], np.ndarray]:
    position = np.concatenate([chunk.position for chunk in chunks])
    results = {("sampler", "position"): position}
    for part in _NAMED_PARTS:
        for name in getattr(chunks[0], part):
            results[part, name] = np.concatenate([getattr(chunk, part)[name] for chunk in chunks])
    return results | {("reported", name): values for name, values in derive(position).items()}


def _lengthen(array: np.ndarray, draws: int) -> None:
    """In place, so that the draws are never held twice. No view of the array may be in use."""
    chains, before, *further = array.shape
    array.resize((chains, draws, *further), refcheck=False)
    flat, old, new = array.ravel(), array[0, :before].size, array[0].size
    for chain in range(chains - 1, 0, -1):
        flat[chain * new : chain * new + old] = flat[chain * old : (chain + 1) * old]
