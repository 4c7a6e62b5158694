"""Which moves a chain makes, their random numbers, and the tuning that decides them."""

from typing import NamedTuple

import numpy as np

from bayesdif.inference.chains import CHUNK
from bayesdif.inference.kernel import JUMP, SPIKE, STAY, SWEEP, Move
from bayesdif.inference.linkings import COUNT, Linkings
from bayesdif.model.structure import Structure

_MOST_LEAPS = 40


class Tuning(NamedTuple):
    """What warm-up adapts for one level (outer parameters, or blocks). It is fixed afterwards."""

    leaps: int = 2
    """Per quarter turn."""
    reach: float = 1.0
    """The share of the indicators that a sweep visits."""
    together: bool = False
    """Whether changes are accepted so often that they can share a move with the turn."""


class Schedule(NamedTuple):
    """One chunk. In an iteration each level has a change and a turn, in one move or in two."""

    moves: Move
    """As many as there could be, of which the first `made` are made."""
    made: np.ndarray
    ends: np.ndarray
    """(iteration,): the move that completes it."""


def schedule(
    structure: Structure,
    linkings: Linkings,
    spike_scale: np.ndarray,
    tunings: list[Tuning],
    generator: np.random.Generator,
    fresh: bool,
) -> Schedule:
    """A `fresh` chain's first move stays in place, and only fills in the likelihood."""
    shape = CHUNK, len(tunings)
    usual, reach, together = (np.array(column) for column in zip(*tunings, strict=True))
    change = np.where(np.arange(CHUNK) % 3 == 2, JUMP, SWEEP)[:, None].repeat(len(tunings), axis=1)
    if structure.learns_spike:
        change[:: 2 if structure.terms else 1, 0] = SPIKE
    if fresh:
        change[0, 0] = STAY
    # An occasional finer path gets a chain out of a stiff corner.
    leaps = usual * np.where(generator.random(shape) < 0.04, 3, 1)
    angle = generator.uniform(0.45, 0.6, shape) * np.pi / leaps
    # Many leaps mean a curved posterior, whose long tails a quarter turn barely moves along.
    leaps *= np.where((usual >= 5) & (generator.random(shape) < 0.5), 3, 1)
    lengths = np.broadcast_to(np.where(together, 1, 2), shape)
    lasts = np.cumsum(lengths).reshape(shape) - 1
    firsts, most = lasts - lengths + 1, 2 * lasts.size

    def spread(values: np.ndarray, at: np.ndarray, rest: float) -> np.ndarray:
        whole = np.full(most, rest, dtype=values.dtype)
        whole[at] = values
        return whole

    level = np.repeat(np.arange(lasts.size) % len(tunings), lengths.ravel())
    level = np.pad(level, (0, most - len(level)))
    change, angle, leaps = (
        spread(change, firsts, STAY),
        spread(angle, lasts, 0),
        spread(leaps, lasts, 1),
    )
    columns, width = structure.active.shape
    uniform = generator.random((most, columns, width))
    often = np.tile([0.7, 0.3], structure.traits.count) * linkings.concerned.any(axis=(1, 2)) + 1e-9
    ridge = generator.choice(len(often), most, p=often / often.sum())
    linking = generator.integers(COUNT, size=(most, columns))
    # Terms are accepted together, so only one of them jumps at a time.
    merit = generator.random((most, columns)) + linkings.concerned[ridge].any(axis=-1)
    jumps = np.arange(columns) == merit[:, : max(structure.terms, 1)].argmax(axis=1, keepdims=True)
    jumps = (jumps | (level == 1)[:, None]) & (change == JUMP)[:, None]
    jumped, at = np.zeros(uniform.shape), np.flatnonzero(change == JUMP)
    jumped[at] = linkings.sides(ridge[at, None], linking[at], uniform[at])
    # Widely varied, since the posterior's width changes with the spike and a rejection is cheap.
    spike_sd = np.minimum(spike_scale * np.exp(generator.uniform(0, 2.2, (most, 1))), 1)
    spike_step = generator.normal(0, spike_sd)
    moves = Move(
        of_blocks=level == 1,
        change=change,
        leaps=leaps,
        changed_from=generator.integers(leaps),
        leap=np.column_stack([np.cos(angle), np.sin(angle), np.tan(angle / 2)]),
        momentum=generator.normal(size=(most, structure.size)),
        turn=np.where(
            structure.sparse, generator.random(uniform.shape) / reach[level, None, None], 1
        ),
        uniform=uniform,
        ridge=ridge,
        redrawn=linkings.concerned[ridge] & jumps[..., None],
        jumped=jumped,
        spike_step=(change == SPIKE)[:, None] * spike_step,
        log_uniform=-generator.exponential(size=(most, 2, len(structure.membership))),
    )
    return Schedule(moves, lasts[-1, -1] + 1, lasts[:, -1])


def adapt(
    tuning: Tuning, moves: Move, own: np.ndarray, acceptance: np.ndarray, overhead: float
) -> Tuning:
    """From a level's `own` moves, with changes and turns made apart.

    `overhead` is an iteration's other work, in evaluations of the likelihood.
    """
    turns, sweeps = own & (moves.leap[:, 1] > 0), acceptance[own & (moves.change == SWEEP)]
    sweeps = sweeps.mean() if sweeps.size else 1.0
    rejected = 1 - acceptance[turns & (moves.leaps == tuning.leaps)].mean()
    leaps = np.arange(1, min(3 * tuning.leaps, _MOST_LEAPS) + 1)
    # Rejections follow a power of the kick's size.
    kicks = np.tan(np.pi / 4 / leaps) / np.tan(np.pi / 4 / tuning.leaps)
    accepted = np.clip(1 - (rejected + 0.01) * kicks**2.3, 0, 1)
    # They come in runs, in the tails, so they cost more than their share.
    best = int(leaps[(accepted**3 / (overhead + leaps)).argmax()])
    return Tuning(
        leaps=best,
        # Flips per iteration peak near an acceptance of a quarter.
        reach=max(tuning.reach / 2, 1 / 16) if sweeps < 0.25 else tuning.reach,
        together=bool(sweeps > 0.85 and best <= 3),
    )
