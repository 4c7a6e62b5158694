"""The tuned sampler: starting, tuning and advancing chains of `kernel.move`."""

from collections.abc import Callable
from functools import partial

import jax
import jax.numpy as jnp
import numpy as np
from scipy.special import expit

from bayesdif.inference import gaussian, kernel, linkings
from bayesdif.inference.chains import Chunk, in_threads
from bayesdif.inference.gaussian import Expansion
from bayesdif.inference.kernel import Choice, Move, Point, State, Target
from bayesdif.inference.mode import Mode
from bayesdif.inference.schedule import Schedule, Tuning, adapt, schedule
from bayesdif.model.arrays import Array
from bayesdif.model.tiles import pack

_MOST_TUNING_ROUNDS = 8


@jax.jit
def _make_moves(target: Target, state: State, moves: Move, count: Array) -> tuple[State, Array]:
    """The last state, and after each move its acceptance probability and the position."""

    def one(index: Array, carry: tuple[State, Array]) -> tuple[State, Array]:
        index = index.astype(jnp.uint32)  # Unsigned indices need no check for negative ones.
        state, acceptance = kernel.move(target, carry[0], jax.tree.map(lambda a: a[index], moves))
        row = jnp.append(acceptance, state.point.position)
        return state, jax.lax.dynamic_update_index_in_dim(carry[1], row, index, 0)

    record = jnp.zeros((len(moves.change), 1 + target.structure.size))
    return jax.lax.fori_loop(0, count, one, (state, record))


class TunedSampler:
    """A `Sampler` whose draws depend on the seed, and not on how threads are scheduled."""

    def __init__(self, mode: Mode, expansion: Expansion, chains: int, seed: int) -> None:
        self.mode, self.structure = mode, mode.model.structure
        self.tunings = [Tuning()] * (2 if self.structure.blocks else 1)
        self.generators = np.random.default_rng(seed).spawn(chains)
        self.tiles = jax.device_put(pack(mode.patterns))
        spike = np.zeros(len(self.structure.spike))
        self._aim(expansion, spike)
        self.states = [self._start(chain, spike) for chain in range(chains)]
        example = schedule(
            self.structure, self.linkings, self.tunings, np.random.default_rng(0), True
        )
        self.make_moves = _make_moves.lower(self.target, self.states[0], *example[:2]).compile()

    def advance(self, chain: int) -> Chunk:
        planned, record = self._run(self.tunings, False, chain)
        draws = record[planned.ends]
        return Chunk(draws[:, 1:], {"acceptance_rate": draws[:, 0]})

    def warm_up(self, report: Callable[[], None]) -> None:
        # A learned spike takes longer to settle, and the linkings depend on it.
        recentrings = (0, 1) if self.structure.learns_spike else (0,)
        overhead = 0.5 + 150_000 / (self.tiles.counts.size * len(self.mode.grid.nodes))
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
        planned = schedule(self.structure, self.linkings, tunings, self.generators[chain], fresh)
        self.states[chain], record = self.make_moves(self.target, self.states[chain], *planned[:2])
        return planned, np.asarray(record)

    def _aim(self, expansion: Expansion, spike: np.ndarray) -> None:
        structure, self.expansion = self.structure, expansion
        wide = gaussian.factorize(expansion, structure, structure.slab)
        self.linkings = linkings.find_linkings(self.mode.model, wide, structure.spike_sd(spike))
        self.target = jax.device_put(
            Target(structure, self.mode.grid, self.tiles, expansion, self.linkings)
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
        self._aim(self.mode._replace(position=position).expansion(), spike)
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
