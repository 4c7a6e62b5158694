"""The tuned sampler: starting, tuning and advancing chains of `kernel.step`."""

from collections.abc import Callable
from typing import NamedTuple

import jax
import numpy as np
from scipy.special import expit

from bayesdif.inference import gaussian, kernel, linkings
from bayesdif.inference.chains import CHUNK, Chunk, in_threads
from bayesdif.inference.gaussian import Expansion
from bayesdif.inference.kernel import JUMP, SPIKE, SWEEP, Info, Noise, State, Target
from bayesdif.inference.mode import Mode
from bayesdif.model.arrays import Array
from bayesdif.model.patterns import pack

_MOST_KICKS = 40
_MOST_TUNING_ROUNDS = 8


class Tuning(NamedTuple):
    """What warm-up adapts. It is fixed afterwards."""

    kicks: float = 3.0
    """Gradients per quarter turn, on average."""
    outer_reach: float = 1.0
    block_reach: float = 1.0
    """The share of the indicators that a sweep visits."""


@jax.jit
def _iterate(target: Target, state: State, noise: Noise) -> tuple[State, tuple[Array, Array, Info]]:
    def step(state: State, noise: Noise) -> tuple[State, tuple[Array, Array, Info]]:
        state, info = kernel.step(target, state, noise)
        return state, (state.position, state.spike, info)

    return jax.lax.scan(step, state, noise)


class TunedSampler:
    """A `Sampler` whose draws depend on the seed, and not on how threads are scheduled."""

    def __init__(self, mode: Mode, expansion: Expansion, chains: int, seed: int) -> None:
        self.mode, self.structure, self.tuning = mode, mode.model.structure, Tuning()
        self.generators = np.random.default_rng(seed).spawn(chains)
        self.tiles = jax.device_put(pack(mode.patterns))
        spike = np.zeros(len(self.structure.spike))
        found = self._aim(expansion, spike)
        self.states = [self._start(chain, expansion, found, spike) for chain in range(chains)]
        example = self._noise(np.random.default_rng(0))
        self.iterate = _iterate.lower(self.target, self.states[0], example).compile()

    def advance(self, chain: int) -> Chunk:
        position, _, info = self._run(chain)[1]
        return Chunk(position, {"acceptance_rate": info.hamiltonian})

    def warm_up(self, report: Callable[[], None]) -> None:
        chains = range(len(self.states))
        for rounds in range(_MOST_TUNING_ROUNDS):
            noise, (position, spike, info) = jax.tree.map(
                lambda *a: np.array(a), *in_threads(self._run, chains)
            )
            report()
            previous, self.tuning = self.tuning, _adapt(self.tuning, noise, info)
            if rounds == 0 or (rounds == 2 and self.structure.learns_spike):
                later = np.s_[:, CHUNK // 4 :]
                self._recentre(position[later].mean(axis=(0, 1)), spike[later].mean(axis=(0, 1)))
            elif rounds > 2 * self.structure.learns_spike and _alike(previous, self.tuning):
                break

    def _run(self, chain: int) -> tuple[Noise, tuple[np.ndarray, np.ndarray, Info]]:
        noise = self._noise(self.generators[chain])
        self.states[chain], draws = self.iterate(self.target, self.states[chain], noise)
        return noise, jax.device_get(draws)

    def _aim(self, expansion: Expansion, spike: np.ndarray) -> linkings.Linkings:
        structure = self.structure
        wide = gaussian.factorize(expansion, structure, structure.slab)
        found = linkings.find_linkings(self.mode.model, wide, structure.spike_sd(spike))
        self.target = jax.device_put(
            Target(structure, self.mode.grid, self.tiles, expansion, found)
        )
        return found

    def _start(
        self, chain: int, expansion: Expansion, found: linkings.Linkings, spike: np.ndarray
    ) -> State:
        """Chains start from linkings that span the plausible ones, first to last."""
        structure, generator = self.structure, self.generators[chain]
        linking = chain * (linkings.COUNT - 1) // (len(self.generators) - 1)
        log_odds = (found.log_odds[:, :, linking] * found.concerned).sum(axis=0)
        slab = (generator.random(log_odds.shape) < expit(log_odds)) | ~structure.sparse
        factor = gaussian.factorize(expansion, structure, kernel.prior_sd(structure, slab, spike))
        start = self.mode._replace(
            position=factor.draw(0.5 * generator.normal(size=structure.size))
        )
        return State(start.position, slab, spike, factor, start.log_likelihood())

    def _recentre(self, position: np.ndarray, spike: np.ndarray) -> None:
        """Expand around the posterior mean, which suits the sparse posterior better."""
        expansion = self.mode._replace(position=position).expansion()
        self._aim(expansion, spike)
        for chain, state in enumerate(jax.device_get(self.states)):
            sd = kernel.prior_sd(self.structure, state.slab, state.spike)
            self.states[chain] = state._replace(
                factor=gaussian.factorize(expansion, self.structure, sd)
            )

    def _noise(self, generator: np.random.Generator) -> Noise:
        structure, tuning = self.structure, self.tuning
        columns, width = structure.active.shape
        moves = np.where(np.arange(CHUNK) % 5 == 4, JUMP, SWEEP)
        outer_moves = moves
        if structure.learns_spike:
            outer_moves = np.where(
                (np.arange(CHUNK) % 2 == 0) & (structure.terms > 0), moves, SPIKE
            )
        reach = np.where(
            np.arange(columns) < structure.terms, tuning.outer_reach, tuning.block_reach
        )
        # An occasional finer path gets a chain out of a stiff corner.
        kicks = tuning.kicks * np.where(generator.random(CHUNK) < 0.06, 3, 1)
        pooled = (structure.sparse[structure.terms :] @ structure.kind).sum(axis=0)
        spike_scale = np.exp(generator.uniform(0, 2, (CHUNK, 1))) / np.sqrt(pooled + 4)
        return Noise(
            momentum=generator.normal(size=(CHUNK, structure.size)),
            angle=generator.uniform(0.45, 0.6, CHUNK) * np.pi,
            kicks=(kicks + generator.random(CHUNK)).astype(int),
            outer_move=outer_moves,
            block_move=moves,
            turn=generator.random((CHUNK, columns, width)) / reach[:, None],
            uniform=generator.random((CHUNK, columns, width)),
            ridge=(generator.random(CHUNK) < 0.3).astype(int),
            linking=generator.integers(linkings.COUNT, size=(CHUNK, columns)),
            term=generator.integers(max(structure.terms, 1), size=CHUNK),
            spike_step=spike_scale * generator.normal(size=(CHUNK, len(pooled))),
            log_uniform=-generator.exponential(size=(CHUNK, 2 + structure.blocks)),
        )


def _adapt(tuning: Tuning, noise: Noise, info: Info) -> Tuning:
    def reach(current: float, accepted: np.ndarray) -> float:
        # Flips per iteration peak near an acceptance of a quarter.
        return max(current / 2, 1 / 16) if accepted.size and accepted.mean() < 0.25 else current

    # Rejections fall with the square of the number of kicks.
    kicks = tuning.kicks * np.sqrt((1.01 - info.hamiltonian.mean()) / 0.15)
    return Tuning(
        kicks=float(np.clip(kicks, 1, _MOST_KICKS)),
        outer_reach=reach(tuning.outer_reach, info.outer[noise.outer_move == SWEEP]),
        block_reach=reach(tuning.block_reach, info.blocks[noise.block_move == SWEEP]),
    )


def _alike(first: Tuning, second: Tuning) -> bool:
    return first[1:] == second[1:] and second.kicks < 1.4 * first.kicks
