"""The tuned sampler: starting, tuning and advancing chains of `kernel.move`."""

from collections.abc import Callable
from functools import partial

import jax
import jax.numpy as jnp
import numpy as np
from scipy.special import expit

from bayesdif.inference import gaussian, kernel, linkings, nodes
from bayesdif.inference.chains import Chunk, in_threads
from bayesdif.inference.gaussian import Expansion
from bayesdif.inference.kernel import Choice, Move, Point, State, Target
from bayesdif.inference.mode import Mode
from bayesdif.inference.schedule import Schedule, Tuning, adapt, schedule
from bayesdif.inference.spikes import rough_spike, spike_scale
from bayesdif.model.arrays import Array
from bayesdif.model.quadrature import Grid
from bayesdif.model.sampled import Persons, line_up
from bayesdif.model.tiles import pack

_MOST_TUNING_ROUNDS = 8
_MOVES_PER_RENEWAL = 6


@jax.jit
def _make_moves(
    target: Target, state: State, moves: Move, first: Array, end: Array
) -> tuple[State, Array]:
    """The last state, and after each move its acceptance probability and the position."""

    def one(index: Array, carry: tuple[State, Array]) -> tuple[State, Array]:
        index = index.astype(jnp.uint32)  # Unsigned indices need no check for negative ones.
        state, acceptance = kernel.move(target, carry[0], jax.tree.map(lambda a: a[index], moves))
        row = jnp.append(acceptance, state.point.position)
        return state, jax.lax.dynamic_update_index_in_dim(carry[1], row, index, 0)

    record = jnp.zeros((len(moves.change), 1 + target.structure.size))
    return jax.lax.fori_loop(first, end, one, (state, record))


@jax.jit
def _renew_nodes(target: Target, state: State, new: Grid, log_uniform: Array) -> tuple[Grid, State]:
    assert isinstance(target.tiles, Persons)
    cells, (choice, point) = target.cells(state.point.position), state
    grid = nodes.renew(target.structure.batches, cells, target.tiles, target.grid, new, log_uniform)
    return grid, State(choice, target._replace(grid=grid).point(choice.factor, point.white))


class TunedSampler:
    """A `Sampler` whose draws depend on the seed, and not on how threads are scheduled."""

    def __init__(self, mode: Mode, expansion: Expansion, chains: int, seed: int) -> None:
        self.mode, self.structure = mode, mode.model.structure
        self.tunings = [Tuning()] * (2 if self.structure.blocks else 1)
        self.generators = np.random.default_rng(seed).spawn(chains)
        self.tiles = jax.device_put((line_up if mode.grid is None else pack)(mode.patterns))
        spike = rough_spike(self.structure, expansion, mode.position)
        self._aim(mode, expansion, spike)
        self.states = [self._start(chain, spike) for chain in range(chains)]
        example = self.schedule(self.tunings, np.random.default_rng(0), True)
        self.make_moves = _make_moves.lower(
            self.target, self.states[0], example.moves, 0, 0
        ).compile()

    def advance(self, chain: int) -> Chunk:
        planned, record = self._run(self.tunings, False, chain)
        draws = record[planned.ends]
        return Chunk(draws[:, 1:], {"acceptance_rate": draws[:, 0]})

    def warm_up(self, report: Callable[[], None]) -> None:
        # A learned spike takes longer to settle, and the linkings depend on it.
        recentrings = (0, 1) if self.structure.learns_spike else (0,)
        overhead = 0.5 + 150_000 / (self.tiles.counts.size * self.target.grid.log_weights.size)
        for rounds in range(_MOST_TUNING_ROUNDS):
            apart = [tuning._replace(together=False) for tuning in self.tunings]
            run = partial(self._run, apart, rounds == 0 or rounds - 1 in recentrings)
            planned, records = zip(*in_threads(run, range(len(self.states))), strict=True)
            report()
            moves = jax.tree.map(
                lambda *parts: np.concatenate(parts), *(each.moves for each in planned)
            )
            acceptance = np.concatenate(records)[:, 0]
            self.tunings = [
                adapt(each, moves, moves.of_blocks == level, acceptance, overhead)
                for level, each in enumerate(apart)
            ]
            if rounds in recentrings:
                self._recentre(np.array(records)[:, len(records[0]) // 4 :, 1:].mean(axis=(0, 1)))
            elif rounds > recentrings[-1] and all(map(_alike, apart, self.tunings)):
                break

    def _run(self, tunings: list[Tuning], fresh: bool, chain: int) -> tuple[Schedule, np.ndarray]:
        planned = self.schedule(tunings, self.generators[chain], fresh)
        made, records = int(planned.made), []
        stride = _MOVES_PER_RENEWAL if self.mode.grid is None else made
        for first in range(0, made, stride):
            target = self.target._replace(grid=self.grids[chain])
            span = first, min(first + stride, made)
            state, record = self.make_moves(target, self.states[chain], planned.moves, *span)
            if self.mode.grid is None:
                log_uniform = -self.generators[chain].exponential(size=self.tiles.counts.shape)
                self.grids[chain], state = _renew_nodes(
                    target, state, self._nodes(chain), log_uniform
                )
            self.states[chain] = state
            records.append(record)
        return planned, np.sum(records, axis=0)

    def _nodes(self, chain: int) -> Grid:
        pairs = nodes.usual_pairs(self.mode.model.items, self.tiles)
        return nodes.draw(self.normals, pairs, self.generators[chain])

    def _aim(self, centre: Mode, expansion: Expansion, spike: np.ndarray) -> None:
        structure, self.expansion = self.structure, expansion
        if centre.grid is None:
            self.normals = nodes.approximate(centre.model.items, centre.cells, self.tiles)
        chains = range(len(self.generators))
        self.grids = jax.device_put([centre.grid or self._nodes(chain) for chain in chains])
        wide = gaussian.factorize(expansion, structure, structure.slab)
        self.linkings = linkings.find_linkings(self.mode.model, wide, structure.spike_sd(spike))
        scale = spike_scale(structure, expansion, spike)
        self.schedule = partial(schedule, structure, self.linkings, scale)
        self.target = jax.device_put(
            Target(structure, self.grids[0], self.tiles, expansion, self.linkings)
        )

    def _start(self, chain: int, spike: np.ndarray) -> State:
        """Chains start from linkings that span the plausible ones, first to last."""
        generator = self.generators[chain]
        linking = chain * (linkings.COUNT - 1) // (len(self.generators) - 1)
        log_odds = self.linkings.log_odds[:, :, linking].sum(axis=0)
        slab = (generator.random(log_odds.shape) < expit(log_odds)) | ~self.structure.sparse
        return self._fresh(
            self._choice(slab, spike), 0.5 * generator.normal(size=self.structure.size)
        )

    def _recentre(self, position: np.ndarray) -> None:
        """Expand around the posterior mean, which suits the sparse posterior better."""
        states = jax.device_get(self.states)
        spike = np.mean([state.choice.spike for state in states], axis=0)
        centre = self.mode._replace(position=position)
        self._aim(centre, centre.expansion(), spike)
        for chain, (old, point) in enumerate(states):
            choice = self._choice(old.slab, old.spike)
            self.states[chain] = self._fresh(choice, choice.factor.whiten(point.position))

    def _choice(self, slab: np.ndarray, spike: np.ndarray) -> Choice:
        sd = kernel.prior_sd(self.structure, slab, spike)
        return Choice(slab, spike, gaussian.factorize(self.expansion, self.structure, sd))

    def _fresh(self, choice: Choice, white: np.ndarray) -> State:
        """A state that awaits its likelihood: r is minus infinity, so any move is accepted."""
        cells = np.zeros((len(self.structure.design), len(self.structure.source)))
        position = choice.factor.draw(white)
        return State(
            choice, Point(white, position, cells[:, 0], cells, np.array(-np.inf), 0 * white)
        )


def _alike(first: Tuning, second: Tuning) -> bool:
    return first.reach == second.reach and abs(second.leaps - first.leaps) <= 1 + first.leaps // 3
