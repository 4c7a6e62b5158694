"""Starting, tuning and advancing chains of `sweep.make_draws`."""

import itertools
from collections.abc import Callable
from functools import partial
from typing import Any

import jax
import numpy as np

from bayesdif.inference.by_item import plan, sweep
from bayesdif.inference.by_item.mixture import Hyperparameters
from bayesdif.inference.by_item.moves.flow import find_flow
from bayesdif.inference.by_item.moves.linking import Walker
from bayesdif.inference.by_item.persons.completed import Completion
from bayesdif.inference.by_item.persons.off_grid import OffGrid
from bayesdif.inference.by_item.persons.on_grid import OnGrid
from bayesdif.inference.by_item.rival_linkings import at_rival_linkings
from bayesdif.inference.by_item.slots import find_slots
from bayesdif.inference.by_item.sweep import Record, State
from bayesdif.inference.by_item.target import Target
from bayesdif.inference.by_item.tuning import Centre, Tuning, tune
from bayesdif.inference.chains import CHUNK, Chunk, Variables
from bayesdif.inference.mode import Mode
from bayesdif.inference.prior import draw_centres_and_variances, kinds
from bayesdif.inference.split_hmc import indicators
from bayesdif.inference.survey.common_errors import CommonErrors
from bayesdif.model.likelihood.quadrature import TOLERANCE
from bayesdif.runtime.devices import Placement
from bayesdif.runtime.engines import Step, engine_for
from bayesdif.runtime.threads import in_threads

STEP = Step(sweep.make_draws, Record(0, 0, 0, Hyperparameters(0, 0)), True)  # pyright: ignore[reportArgumentType]
_WARM_UP = 1, 1, 2, 3
"""Sweeps for each draw of its chunks."""
_MOST_SWEEPS = 16
_FIRST_LOGITS = -1.5, 0.0
_FEWEST_PERSONS_PER_TABLE = 12


class ItemSampler:
    """A `Sampler` whose draws depend on the seed, and not on how threads are scheduled."""

    def __init__(self, mode: Mode, placement: Placement) -> None:
        model, chains = mode.model, mode.model.spec.chains
        assert chains is not None
        self.model, self.placement, self.engine = model, placement, engine_for(placement, chains)
        self.chain_sets = self.engine.chain_sets
        self.generator = np.random.default_rng(model.spec.seed)
        self.generators = self.generator.spawn(chains)
        self.target, self.flow = _target(mode, placement), find_flow(model)
        self.on_device = placement.put(self.target)
        self.errors = CommonErrors.of(mode, self.flow, self.target.slots)
        self.plan, self.sweeps = plan.first_plan(model, mode.prior, self.target.slots), 1
        count, rows, handles = self.target.slots.handles.shape
        self.hops = Walker(
            *(np.zeros((chains, count, *s)) for s in ((rows, handles), (rows, 2), ()))
        )
        self._start(mode.position, chains)

    def warm_up(self, report: Callable[[], None]) -> None:
        for number, sweeps in enumerate(_WARM_UP):
            by_set = in_threads(partial(self._run, self.plan, CHUNK, sweeps), self.chain_sets)
            drawn = jax.tree.map(lambda *parts: np.stack(parts), *itertools.chain(*by_set))
            report()
            self._aim(_centre(drawn, arriving=number == 0), self.engine.states())
            if 0 < number < len(_WARM_UP) - 1:
                made = np.isfinite(drawn.acceptance).sum(axis=(0, 1)).clip(1)
                self.plan = plan.adapted(self.plan, np.nansum(drawn.acceptance, axis=(0, 1)) / made)
            self.sweeps = _sweeps_per_draw(drawn.position, sweeps)

    def try_harder(self) -> None:
        self.sweeps = min(2 * self.sweeps, _MOST_SWEEPS)

    def advance(self, chains: range) -> list[Chunk]:
        records: Any = self._run(self.plan, CHUNK, self.sweeps, chains)
        of_items = self.plan.sort == plan.ITEMS
        return [
            Chunk(
                self.errors.added_to(position, self.generators[k]) if self.errors else position,
                {"acceptance_rate": accepted[:, of_items].mean(axis=1)},
                {"indicator": indicator, "spike": spike},
                {},
            )
            for k, (accepted, position, indicator, (_, spike)) in zip(chains, records, strict=True)
        ]

    def hyperparameters(self, position: np.ndarray, state: Variables) -> Variables:
        table, prior = self.model.table, self.target.prior
        sites = indicators.as_sites(
            table, prior, state["indicator"], state["spike"], self.generator
        )
        return sites | draw_centres_and_variances(table, prior, position, self.generator)

    def _start(self, mode: np.ndarray, chains: int) -> None:
        table, equations = self.model.table, self.model.equations
        position, count = (
            mode * np.append(np.ones(table.layout.shared), equations.free),
            len(kinds(table)),
        )
        logits = np.tile(_FIRST_LOGITS, (table.layout.rectangle[0], count, 1))
        start = Hyperparameters(logits, np.zeros(count))
        scales = jax.tree.map(partial(np.full_like, fill_value=0.4), start)
        centre = Centre(position, np.full_like(position, 0.02), np.zeros(count), scales)
        keys = self.generator.integers(2**32, size=(chains, 2), dtype=np.uint32)
        states = [State(position, start, self.target.completion.start(equations), k) for k in keys]
        # The quadratic needs persons, who get their traits in a sweep without moves.
        self._aim(centre, states)
        self._run(self.plan._replace(rate=0 * self.plan.rate), 1, 1, self.chain_sets[0])
        states[0] = self.engine.states()[0]
        tuning = self._aim(centre, states)
        if "shift" in table.sparse_sites:
            states, self.hops = at_rival_linkings(
                self.model, self.target, self.flow, tuning, states
            )
            self._load(tuning._replace(ridges=tuning.ridges._replace(hops=self.hops)), states)

    def _run(self, moves: plan.Move, draws: int, sweeps: int, chains: range) -> list[Record]:
        request = sweep.Request(moves.rate, moves.exact, np.array(draws), np.array(sweeps))
        return self.engine.run(STEP, chains, [()] * len(chains), request)

    def _aim(self, centre: Centre, states: list[State]) -> Tuning:
        position, _, data, _ = states[0]
        tuning = tune(
            self.model, self.target, self.flow, centre, np.asarray(position), data, self.hops
        )
        self._load(tuning, states)
        return tuning

    def _load(self, tuning: Tuning, states: list[State]) -> None:
        self.engine.load((self.on_device, *self.placement.put((tuning, self.plan))), states)


def _target(mode: Mode, placement: Placement) -> Target:
    model, grid = mode.model, mode.integrator.grid
    worth = np.ones((len(model.equations.design.membership), len(model.anchors)))
    if model.design_effects is not None:
        order = np.concatenate([batch.items for batch in model.items.batches])
        worth /= model.design_effects.of_differences[:, order]
    completion, for_density = (
        _completion(mode, placement),
        grid if model.items.traits == 1 else None,
    )
    return Target(model.equations, mode.prior, completion, for_density, worth, find_slots(model))


def _completion(mode: Mode, placement: Placement) -> Completion:
    model, grid = mode.model, mode.integrator.grid
    # Each group's sum for an item is rounded by itself. A continuous item's terms cancel.
    rounding = np.finfo(np.float32).eps * np.linalg.norm(model.responses.answered)
    kind = float if model.items.is_continuous.any() or rounding > TOLERANCE else np.float32
    crowd = len(model.responses.group) / len(model.design.matrix)
    has_nominal = any(batch.family.slopes == "per step" for batch in model.items.batches)
    if grid is not None and (has_nominal or crowd > _FEWEST_PERSONS_PER_TABLE**model.items.traits):
        capacity = placement.capacity(model.spec.chains or 0, len(grid.log_weights))
        return OnGrid.of(model, grid, kind, capacity)
    return OffGrid.of(model, grid, kind, mode.cells)


def _centre(drawn: Record, arriving: bool) -> Centre:
    """From (chain, draw, ...). While the chains are still arriving, only the later draws count."""
    _, position, _, hyperparameters = jax.tree.map(lambda a: a[:, arriving * CHUNK // 2 :], drawn)
    least = 0.2 if arriving else 0.01
    scales = jax.tree.map(lambda a: a.std(axis=1).mean(axis=0).clip(least), hyperparameters)
    # A chain that sat still in one group would take short steps there for good.
    scales = scales._replace(logits=np.maximum(scales.logits, np.median(scales.logits, axis=0)))
    spike = hyperparameters.spike.mean(axis=(0, 1))
    return Centre(position.mean(axis=(0, 1)), position.var(axis=(0, 1)), spike, scales)


def _sweeps_per_draw(position: np.ndarray, sweeps: int) -> int:
    """So that draws are worth keeping and summarizing. From (chain, draw, slot), so many apart."""
    total = position.var(axis=(0, 1))
    jumps = (np.diff(position, axis=1) ** 2).mean(axis=(0, 1))[total > 0] / total[total > 0]
    # For an autoregression, this is the autocorrelation time.
    slowest = sweeps * (4 / np.quantile(jumps, 0.01).clip(0.05) - 1)
    return int(np.clip(slowest // 3, 1, _MOST_SWEEPS))
