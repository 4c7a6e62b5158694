"""The tuned sampler: starting, tuning and advancing chains of `kernel.move`."""

import itertools
from collections.abc import Callable
from functools import partial

import jax
import numpy as np

from bayesdif.inference import laplace
from bayesdif.inference.chains import Chunk, Variables
from bayesdif.inference.laplace import Expansion
from bayesdif.inference.mode import Mode
from bayesdif.inference.prior import draw_centres_and_variances
from bayesdif.inference.size import AnyExpansion
from bayesdif.inference.split_hmc import calls, indicators, linkings
from bayesdif.inference.split_hmc.calls import Record, Renewal
from bayesdif.inference.split_hmc.label_switching import find_relabellings
from bayesdif.inference.split_hmc.schedule import MOST_CHANGES, Planner, Schedule, Tuning, adapt
from bayesdif.inference.split_hmc.spikes import SpikeProposal, rough_spike, spike_scale
from bayesdif.inference.split_hmc.target import Choice, Point, State, Target
from bayesdif.model.arrays import Array
from bayesdif.model.likelihood.packed import Observed, PackedResponses
from bayesdif.runtime.devices import Placement
from bayesdif.runtime.engines import Engine, engine_for
from bayesdif.runtime.threads import in_threads

_MOST_TUNING_ROUNDS = 8
_MOVES_PER_CALL = 50
_MOVES_PER_RENEWAL = 6


class TunedSampler:
    """A `Sampler` whose draws depend on the seed, and not on how threads are scheduled."""

    def __init__(
        self,
        mode: Mode,
        expansion: AnyExpansion,
        responses: PackedResponses,
        placement: Placement,
        engine: Engine | None = None,
    ) -> None:
        self.mode, self.layout, self.placement = mode, mode.model.table.layout, placement
        chains = mode.model.spec.chains
        assert chains is not None
        self.engine = engine or engine_for(placement, chains)
        self.chain_sets, self.responses = self.engine.chain_sets, responses
        self.tunings = [Tuning()] * (2 if self.layout.blocks else 1)
        self.generator = np.random.default_rng(mode.model.spec.seed)
        self.generators = self.generator.spawn(chains)
        self.observed = placement.observed(mode.model.equations, None, responses)
        self.renews_nodes = mode.integrator.grid is None
        expansion = mode.dense_expansion(expansion)
        spike = rough_spike(mode, expansion)
        self._aim(mode, expansion, mode.prior.sparse.astype(float), spike)
        self._load([self._start(chain, spike) for chain in range(chains)])

    def advance(self, chains: range) -> list[Chunk]:
        chunks = []
        for planned, record in self._run(self.tunings, False, chains):
            acceptance, position, indicator, spike = (
                np.asarray(part)[planned.ends] for part in record
            )
            state = {"indicator": indicator, "spike": spike}
            chunks.append(Chunk(position, {"acceptance_rate": acceptance}, state, {}))
        return chunks

    def hyperparameters(self, position: np.ndarray, state: Variables) -> Variables:
        table, prior = self.mode.model.table, self.mode.prior
        sites = indicators.as_sites(
            table, prior, state["indicator"], state["spike"], self.generator
        )
        return sites | draw_centres_and_variances(table, prior, position, self.generator)

    def warm_up(self, report: Callable[[], None]) -> None:
        # The blocks' spike takes longer to settle, and the linkings depend on it.
        recentrings = (0, 1) if self.layout.blocks else (0,)
        work = self.observed.responses.counts.size * self.grids[0].log_weights.size
        overhead = 0.5 + 150_000 / (work + 20_000)
        spikes = []
        for rounds in range(_MOST_TUNING_ROUNDS):
            apart = [tuning._replace(together=False, changes=1) for tuning in self.tunings]
            run = partial(self._run, apart, rounds == 0 or rounds - 1 in recentrings)
            results = itertools.chain.from_iterable(in_threads(run, self.chain_sets))
            planned, records = zip(*results, strict=True)
            report()
            moves = jax.tree.map(_end_to_end, *(each.plan for each in planned))
            acceptance = np.concatenate([each.acceptance for each in records])
            self.tunings = [
                adapt(each, moves, moves.of_blocks == level, acceptance, overhead)
                for level, each in enumerate(apart)
            ]
            if rounds in recentrings:
                positions = np.array([each.position for each in records])
                self._recentre(np.concatenate(positions[:, positions.shape[1] // 4 :]))
            elif rounds > recentrings[-1]:
                spikes += [each.spike for each in records]
                if all(map(_alike, apart, self.tunings)):
                    break
        self.planner = self.planner._replace(spikes=self.planner.spikes.fitted(np.vstack(spikes)))

    def try_harder(self) -> None:
        self.tunings = [
            each._replace(changes=min(each.changes + 2, MOST_CHANGES)) for each in self.tunings
        ]

    def _run(
        self, tunings: list[Tuning], fresh: bool, chains: range
    ) -> list[tuple[Schedule, Record]]:
        on_host = not self.placement.side_by_side
        planned = [
            self.planner.schedule(tunings, self.generators[c], fresh, on_host) for c in chains
        ]
        path = {name: getattr(planned[0].plan, name) for name in calls.PATH}
        planned = [each._replace(plan=each.plan._replace(**path)) for each in planned]
        plans = [each.plan for each in planned]
        if on_host:
            plans = [plan.moves(self.planner.prior, self.planner.linkings) for plan in plans]
        plans = [plan._replace(**dict.fromkeys(path)) for plan in plans]
        step, count = (
            calls.WITH_NUMBERS_GIVEN if on_host else calls.WITH_OWN_NUMBERS,
            len(path["change"]),
        )
        stride, parts = _MOVES_PER_RENEWAL if self.renews_nodes else _MOVES_PER_CALL, []
        for first in range(0, count, stride):
            # Calls have one shape, so the last repeats a move that it does not make.
            rows = partial(np.take, indices=np.arange(first, first + stride), axis=0, mode="clip")
            own, common = jax.tree.map(rows, (plans, path))
            own = [(plan, self._chance(chain)) for chain, plan in zip(chains, own, strict=True)]
            parts.append(self.engine.run(step, chains, own, (common, min(stride, count - first))))
        records = jax.tree.map(lambda *arrays: _end_to_end(*arrays)[:count], *parts)
        return list(zip(planned, records, strict=True))

    def _chance(self, chain: int) -> Renewal | np.ndarray | None:
        """A GPU's key for one call, or a CPU's new nodes if persons have their own."""
        generator = self.generators[chain]
        if self.placement.side_by_side:
            return generator.integers(2**32, size=2, dtype=np.uint32)
        return Renewal.draw(self.on_host, self.nodes, generator) if self.renews_nodes else None

    def _load(self, states: list[State]) -> None:
        given = self.target
        if self.placement.side_by_side:
            given = given, self.placement.put(self.nodes) if self.renews_nodes else None
        self.engine.load(given, list(zip(self.grids, states, strict=True)))

    def _aim(
        self, centre: Mode, expansion: Expansion, indicator: np.ndarray, spike: np.ndarray
    ) -> None:
        """Set up the approximation and the proposals around a centre."""
        model, prior = centre.model, centre.prior
        self.nodes = centre.integrator.node_source(centre.cells, self.responses)
        self.grids = [self.nodes(each) for each in self.generators]
        wide = laplace.factorize(expansion, prior.all_in_slab())
        found = linkings.find_linkings(model, prior, wide, spike)
        relabellings = find_relabellings(model, prior, expansion, indicator, spike)
        spikes = SpikeProposal(spike_scale(prior, expansion, spike))
        self.planner = Planner(model.equations, prior, found, relabellings, spikes)
        reduced = None
        if not self.layout.blocks:
            reduced = laplace.reduce(expansion, prior.all_in_slab(), wide.blocks)
        parts = prior, expansion, reduced, found, relabellings
        self.on_host = Target(Observed(model.equations, None, self.responses), *parts)
        self.target = Target(self.observed, *self.placement.put(parts))

    def _start(self, chain: int, spike: np.ndarray) -> State:
        """Chains start from linkings that span the plausible ones, first to last."""
        generator, found = self.generators[chain], self.planner.linkings
        linking = chain * (linkings.COUNT - 1) // (len(self.generators) - 1)
        indicator = np.ones(self.layout.rectangle)
        for ridge, concerned in enumerate(found.concerned):
            drawn = found.indicators(ridge, linking, generator.random(indicator.shape))
            indicator = np.where(concerned, drawn, indicator)
        indicator[self.mode.prior.sparse & ~found.concerned.any(axis=0)] = 0
        white = 0.5 * generator.normal(size=self.layout.size)
        return self._fresh(self.on_host.choice(indicator, spike), white)

    def _recentre(self, positions: np.ndarray) -> None:
        """Expand around the posterior mean, which suits the sparse posterior better."""
        states = [state for _, state in self.engine.states()]
        spike = np.mean([state.choice.spike for state in states], axis=0)
        shared = self.layout.split(positions)[0]
        prior = self.mode.prior.suited_to(shared.mean(axis=0), shared.var(axis=0))
        centre = self.mode._replace(position=positions.mean(axis=0), prior=prior)
        self._aim(centre, centre.dense_expansion(), states[0].choice.indicator, spike)
        for chain, (old, point) in enumerate(states):
            choice = self.on_host.choice(old.indicator, old.spike)
            white = self.on_host.whole(choice.factor).whiten(point.position)
            states[chain] = self._fresh(choice, white)
        self._load(states)

    def _fresh(self, choice: Choice, white: Array) -> State:
        """A state that awaits its likelihood: r is minus infinity, so any move is accepted."""
        cells = np.zeros_like(self.mode.cells)
        position = self.on_host.whole(choice.factor).draw(white)
        return State(
            choice, Point(white, position, cells[:, 0], cells, np.array(-np.inf), 0 * white)
        )


def _end_to_end(*parts: np.ndarray) -> np.ndarray:
    return np.concatenate(parts)


def _alike(first: Tuning, second: Tuning) -> bool:
    return first.reach == second.reach and abs(second.leaps - first.leaps) <= 1 + first.leaps // 3
