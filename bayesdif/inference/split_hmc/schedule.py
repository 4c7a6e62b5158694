"""Which moves a chain makes, their random numbers, and the tuning that decides them."""

import itertools
from typing import Any, NamedTuple

import numpy as np

from bayesdif.inference.chains import CHUNK
from bayesdif.inference.prior import Prior
from bayesdif.inference.split_hmc.kernel import JUMP, RELABEL, SPIKE, STAY, SWEEP, Move
from bayesdif.inference.split_hmc.label_switching import Relabellings
from bayesdif.inference.split_hmc.linkings import COUNT, Linkings
from bayesdif.inference.split_hmc.spikes import SpikeProposal
from bayesdif.model.arrays import Array, namespace
from bayesdif.model.parameters.equations import Equations

MOST_CHANGES = 4
_MOST_LEAPS = 40
_SPIKE_STEPS = 2
"""With each change. With blocks they cost more, and are changes of their own."""
_CYCLE = SWEEP, JUMP, SWEEP, JUMP, SWEEP


class Tuning(NamedTuple):
    """What warm-up adapts for one level (outer parameters, or blocks). It is fixed afterwards."""

    leaps: int = 2
    """Per quarter turn."""
    reach: float = 1.0
    """The share of the indicators that a sweep visits."""
    together: bool = False
    """Whether changes are accepted so often that one can share a move with the turn."""
    changes: int = 1
    """Sweeps and jumps per turn."""


class Plan(NamedTuple):
    """What is decided about some moves, (move, ...). Fields with no note are as in `Move`."""

    of_blocks: Array
    change: Array
    leaps: Array
    changed_from: Array
    leap: Array
    reach: Array
    """As in `Tuning`."""
    ridge: Array
    linking: Array
    jumps: Array
    """(row,): the linking that a row would jump to, and whether it does."""
    relabelled: Array | None
    """(coefficient,): whether it is."""
    labels: Array | None
    """(block, coefficient / 8): their new indicators, as bits."""
    spike_step: Array
    spike_guess: Array
    order: Array
    """(row, coefficient): uniform, for a sweep. This field and the rest are the large *noise*."""
    uniform: Array
    momentum: Array
    log_uniform: Array

    def with_noise(self, equations: Equations, generator: Any) -> "Plan":
        """For a plan that was made without it."""
        layout, (count, steps, _) = equations.layout, self.log_uniform.shape
        order, uniform = generator.random((2, count, *layout.rectangle))
        return self._replace(
            order=order,
            uniform=uniform,
            momentum=generator.normal(size=(count, layout.size)),
            log_uniform=-generator.exponential(
                size=(count, steps, len(equations.design.membership))
            ),
        )

    def moves(self, prior: Prior, linkings: Linkings) -> Move:
        """In NumPy or under JAX."""
        xp = namespace(self.uniform)
        redrawn = linkings.concerned[self.ridge] & self.jumps[..., None]
        jumped = linkings.indicators(self.ridge[:, None], self.linking, self.uniform)
        if self.relabelled is not None:
            labels = xp.unpackbits(self.labels, axis=-1, count=jumped.shape[-1])
            terms = jumped.shape[1] - labels.shape[1]
            own = (
                self.relabelled[:, None]
                & prior.sparse
                & (np.arange(len(prior.sparse)) >= terms)[:, None]
            )
            redrawn |= own
            jumped = xp.where(own, xp.pad(labels, ((0, 0), (terms, 0), (0, 0))), jumped)
        turn = xp.where(prior.sparse, self.order / self.reach[:, None, None], 1)
        same = {name: values for name, values in self._asdict().items() if name in Move._fields}
        return Move(**same, turn=turn, redrawn=redrawn, jumped=jumped)


class Schedule(NamedTuple):
    """One chunk. In an iteration each level has some changes and a turn."""

    plan: Plan
    ends: np.ndarray
    """(iteration,): the move that completes it."""


class Planner(NamedTuple):
    """What the proposals are drawn from."""

    equations: Equations
    prior: Prior
    linkings: Linkings
    relabellings: Relabellings | None
    spikes: SpikeProposal

    def schedule(
        self, tunings: list[Tuning], generator: np.random.Generator, fresh: bool, noise: bool
    ) -> Schedule:
        """A `fresh` chain's first move stays in place, and only fills in the likelihood.

        Without `noise`, those arrays of the plan are empty.
        """
        layout, (iteration, level, change, turns) = self.equations.layout, self._order(tunings).T
        size, rectangle, units = 0, (0, 0), 0
        if noise:
            size, rectangle = layout.size, layout.rectangle
            units = len(self.equations.design.membership)
        if fresh:
            change[0] = STAY
        count = len(change)
        usual, reach = np.array([(each.leaps, each.reach) for each in tunings])[level].T
        # An occasional finer path gets a chain out of a stiff corner.
        leaps = usual * np.where(generator.random(count) < 0.04, 3, 1)
        angle = turns * generator.uniform(0.45, 0.6, count) * np.pi / leaps
        # Many leaps mean a curved posterior, whose long tails a quarter turn barely moves along.
        leaps *= np.where((usual >= 5) & (generator.random(count) < 0.5), 3, 1)
        leaps = np.where(turns, leaps, 1).astype(int)
        uniform, order = generator.random((2, count, *rectangle))
        steps = _SPIKE_STEPS + 1 if self.prior.learned and not layout.blocks else 1
        moving = (change == SPIKE)[:, None] | (np.arange(steps) != steps // 2)
        plan = Plan(
            of_blocks=level == 1,
            change=change,
            leaps=leaps,
            changed_from=generator.integers(leaps),
            leap=np.column_stack([np.cos(angle), np.sin(angle), np.tan(angle / 2)]),
            momentum=generator.normal(size=(count, size)),
            reach=reach,
            order=order,
            uniform=uniform,
            **self._redrawing(level, change, generator),
            **self.spikes.draw(moving, generator),
            log_uniform=-generator.exponential(size=(count, steps + 1, units)),
        )
        return Schedule(plan, np.cumsum(np.bincount(iteration)) - 1)

    def _order(self, tunings: list[Tuning]) -> np.ndarray:
        """A row per move: its iteration, level and change, and whether it turns."""
        rows = []
        cycles = [itertools.cycle(_CYCLE) for _ in tunings]
        for iteration, (level, tuning) in itertools.product(range(CHUNK), enumerate(tunings)):
            changes = [next(cycles[level]) for _ in range(tuning.changes)]
            if self.relabellings and not level:
                changes = self._for_all_blocks(iteration, changes)
            if not tuning.together:
                changes.append(STAY)
            rows += [(iteration, level, each, False) for each in changes[:-1]]
            rows.append((iteration, level, changes[-1], True))
        return np.array(rows)

    def _for_all_blocks(self, iteration: int, of_terms: list[int]) -> list[int]:
        """The outer changes where there are blocks. Items are relabelled by their ambiguity."""
        assert self.relabellings
        rate = min(self.relabellings.ambiguity.sum(), 1) * len(of_terms)
        changes = [RELABEL] * (int((iteration + 1) * rate) - int(iteration * rate))
        return changes + (of_terms if self.equations.layout.terms and iteration % 2 else [SPIKE])

    def _redrawing(
        self, level: np.ndarray, change: np.ndarray, generator: np.random.Generator
    ) -> dict[str, Any]:
        """The fields of `Plan` for jumps and relabellings."""
        layout, linkings, count = self.equations.layout, self.linkings, len(change)
        terms, (columns, width) = layout.terms, layout.rectangle
        concerned = linkings.concerned
        often = np.tile([0.7, 0.3], self.equations.traits.count) * concerned.any(axis=(1, 2)) + 1e-9
        ridge = generator.choice(len(often), count, p=often / often.sum())
        linking = generator.integers(COUNT, size=(count, columns))
        # Terms are accepted together, so only one of them jumps at a time.
        merit = generator.random((count, columns)) + concerned[ridge].any(axis=-1)
        jumps = np.arange(columns) == merit[:, : max(terms, 1)].argmax(axis=1)[:, None]
        jumps = (jumps | (level == 1)[:, None]) & (change == JUMP)[:, None]
        relabelled = labels = None
        if self.relabellings:
            relabelled = np.zeros((count, width), dtype=bool)
            labels = np.zeros((count, layout.blocks, -(-width // 8)), np.uint8)
            if (at := np.flatnonzero(change == RELABEL)).size:
                chosen, indicators = self.relabellings.draw(len(at), generator)
                relabelled[at], labels[at] = chosen[:, 0], np.packbits(indicators > 0, axis=-1)
        of_jumps = {"ridge": ridge, "linking": linking.astype(np.uint8), "jumps": jumps}
        return of_jumps | {"relabelled": relabelled, "labels": labels}


def adapt(
    tuning: Tuning, moves: Plan, own: np.ndarray, acceptance: np.ndarray, overhead: float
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
        changes=1 + best // 3 if best < 9 else MOST_CHANGES,
    )
