"""NumPyro's stock NUTS: the check on the tuned sampler, and the engine for users' programs."""

from collections.abc import Callable
from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from numpyro import handlers
from numpyro.infer import NUTS, init_to_median
from numpyro.infer.hmc import HMCState

from bayesdif.inference.chains import CHUNK, Chunk, Variables
from bayesdif.inference.mode import Mode
from bayesdif.inference.prior import draw_centres_and_variances
from bayesdif.inference.size import AnyExpansion
from bayesdif.model import program
from bayesdif.model.custom_program import SCOPE, CustomProgram, scoped_program
from bayesdif.model.likelihood.packed import Observed, PackedResponses
from bayesdif.model.parameters.table import ParameterTable
from bayesdif.runtime.devices import Placement
from bayesdif.runtime.threads import in_threads


class StockSampler:
    """A `Sampler`. The built-in program's mass matrix comes from the curvature at the mode."""

    def __init__(
        self,
        mode: Mode,
        expansion: AnyExpansion,
        responses: PackedResponses,
        placement: Placement,
        custom: CustomProgram | None = None,
    ) -> None:
        model, spec = mode.model, mode.model.spec
        assert spec.chains is not None
        self.table, self.generator = model.table, np.random.default_rng(spec.seed)
        self.chain_sets = [range(chain, chain + 1) for chain in range(spec.chains)]
        self.warm_up_chunks = 12 if custom is None else 24
        start, covariance = starting_point(mode, expansion, responses)
        options: dict[str, Any] = {}
        if custom is None:
            sites = tuple(f"{SCOPE}/{name}" for name in model.table.slots)
            options = {
                "dense_mass": [sites],
                "inverse_mass_matrix": {sites: jnp.asarray(covariance)},
                "adapt_mass_matrix": False,
            }
        self.observed = placement.observed(model.equations, mode.integrator.grid, responses)
        kernel = NUTS(
            scoped_program(model, custom),
            target_accept_prob=0.9,
            init_strategy=partial(_start, {f"{SCOPE}/{k}": v for k, v in start.items()}),
            **options,
        )
        hyperparameters = [name for name in model.table.sites if name not in model.table.slots]

        def iterate(state: HMCState, observed: Observed) -> tuple[HMCState, Chunk]:
            def step(state: HMCState, _: None) -> tuple[HMCState, Chunk]:
                state = kernel.sample(state, (observed,), {})
                found = kernel.postprocess_fn((observed,), {})(state.z)
                built_in = {
                    name.removeprefix(f"{SCOPE}/"): found.pop(name)
                    for name in list(found)
                    if name.startswith(f"{SCOPE}/")
                }
                statistics = {"acceptance_rate": state.accept_prob, "diverging": state.diverging}
                kept = {name: built_in[name] for name in hyperparameters if name in built_in}
                return state, Chunk(built_in["position"], statistics, kept, found)

            return jax.lax.scan(step, state, length=CHUNK)

        def begin(observed: Observed) -> HMCState:
            return kernel.init(jax.random.key(0), self.warm_up_chunks * CHUNK, None, (observed,))

        first = jax.jit(begin)(self.observed)
        keys = [jax.random.key(int(k)) for k in self.generator.integers(2**31, size=spec.chains)]
        self.states = [first._replace(rng_key=key) for key in keys]
        self.iterate = jax.jit(iterate)
        self.iterate.lower(self.states[0], self.observed).compile()

    def advance(self, chains: range) -> list[Chunk]:
        self.states[chains.start], chunk = self.iterate(self.states[chains.start], self.observed)
        return [jax.device_get(chunk)]

    def try_harder(self) -> None:
        """NUTS chooses the lengths of its own paths."""

    def warm_up(self, report: Callable[[], None]) -> None:
        for _ in range(self.warm_up_chunks):
            in_threads(self.advance, self.chain_sets)
            report()

    def hyperparameters(self, position: np.ndarray, state: Variables) -> Variables:
        return state | draw_indicators(self.table, position, state, self.generator)


def starting_point(
    mode: Mode, expansion: AnyExpansion, responses: PackedResponses
) -> tuple[Variables, np.ndarray]:
    """A value for each site, and the rough covariance of the parameters' sites, end to end."""
    prior, table = mode.prior, mode.model.table
    # Between the spike and the slab, since a chain has to move in both.
    sd = np.sqrt(prior.spike_sd(np.zeros(prior.kind.shape[1])) * prior.slab)
    factor = mode.dense_expansion(expansion).under(prior.with_sd(sd))
    centre = factor.mean()
    start = {name: centre[slots] for name, slots in table.slots.items()}
    start |= draw_centres_and_variances(table, prior, centre, np.random.default_rng(0))
    for name, rows in table.sites.items():
        if name not in start:
            value = rows.prior[0].median if rows.role[0] == "spike" else 0.4
            start[name] = np.full(len(rows), value)
    root = np.array([factor.draw(axis) - centre for axis in np.eye(len(centre))])
    root = root[:, np.concatenate(list(table.slots.values()))]
    return start | mode.integrator.starting_sites(mode.cells, responses), root.T @ root


def draw_indicators(
    table: ParameterTable,
    position: np.ndarray,
    hyperparameters: Variables,
    generator: np.random.Generator,
) -> Variables:
    """The indicators that the program sums out, given its draws (chain, draw, ...)."""
    sparse = {k: rows for k, rows in table.sparse_sites.items() if f"{k}_share" in hyperparameters}

    def components(position: jax.Array, given: dict[str, jax.Array]) -> dict[str, jax.Array]:
        mixture: Any = handlers.substitute(program.spike_and_slab, given)
        return {
            kind: mixture(table, rows).component_log_probs(position[rows.slot])
            for kind, rows in sparse.items()
        }

    found = jax.jit(jax.vmap(jax.vmap(components)))(position, hyperparameters)
    indicators = {}
    for kind, log_weights in jax.device_get(found).items():
        component = (log_weights + generator.gumbel(size=log_weights.shape)).argmax(axis=-1)
        indicators[f"{kind}_indicator"] = np.array([0, 1, -1], np.int8)[component]
    return indicators


def _start(values: Variables, site: dict[str, Any]) -> object:
    """A user's sites start at their medians: from a blind start, a group's slopes can turn."""
    return jnp.asarray(values[site["name"]]) if site["name"] in values else init_to_median(site)
