"""NumPyro's stock NUTS on the same program: the check on the tuned sampler."""

from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from numpyro.infer import NUTS, init_to_value

from bayesdif.inference import gaussian, nodes
from bayesdif.inference.chains import CHUNK, Chunk, in_threads
from bayesdif.inference.mode import Mode
from bayesdif.model.program import program
from bayesdif.model.sampled import line_up
from bayesdif.model.tiles import pack

_WARM_UP_CHUNKS = 12


class StockSampler:
    """A `Sampler`. Its mass matrix comes from the curvature at the mode."""

    def __init__(self, mode: Mode, expansion: gaussian.Expansion, chains: int, seed: int) -> None:
        structure = mode.model.structure
        kinds, generator = len(structure.spike), np.random.default_rng(seed)
        # Between the spike and the slab, since a chain has to move in both.
        sd = np.sqrt(structure.spike_sd(np.zeros(kinds)) * structure.slab)
        factor = gaussian.factorize(expansion, structure, sd)
        centre = factor.draw(np.zeros(structure.size))
        root = np.array([factor.draw(axis) - centre for axis in np.eye(structure.size)])
        shared, coefficients = structure.split(centre)
        share = np.full((len(structure.active), kinds), 0.3)
        start = {
            "shared": shared,
            "coefficients": coefficients,
            "spike": np.zeros(kinds),
            "share": share,
        }
        if mode.grid is None:
            tiles = line_up(mode.patterns, single=False)
            start["traits"] = nodes.approximate(mode.model.items, mode.cells, tiles).mean
        else:
            tiles = pack(mode.patterns, single=False)
        self.data = jax.device_put((structure, mode.grid, tiles))
        kernel = NUTS(
            program,
            dense_mass=[("shared", "coefficients")],  # pyright: ignore[reportArgumentType]
            inverse_mass_matrix={("shared", "coefficients"): jnp.asarray(root.T @ root)},
            adapt_mass_matrix=False,
            target_accept_prob=0.9,
            init_strategy=init_to_value(values=jax.device_put(start)),
        )

        def iterate(state: Any, data: Any) -> Any:
            def step(state: Any, _: None) -> Any:
                state = kernel.sample(state, data, {})
                position = jnp.concatenate([state.z["shared"], state.z["coefficients"].ravel()])
                return state, (position, state.accept_prob, state.diverging)

            return jax.lax.scan(step, state, length=CHUNK)

        def begin(data: Any) -> Any:
            return kernel.init(jax.random.key(0), _WARM_UP_CHUNKS * CHUNK, model_args=data)

        first = jax.jit(begin)(self.data)
        keys = [jax.random.key(int(k)) for k in generator.integers(2**31, size=chains)]
        self.states = [first._replace(rng_key=key) for key in keys]
        self.iterate = jax.jit(iterate).lower(self.states[0], self.data).compile()

    def advance(self, chain: int) -> Chunk:
        self.states[chain], draws = self.iterate(self.states[chain], self.data)
        position, acceptance, diverging = jax.device_get(draws)
        return Chunk(position, {"acceptance_rate": acceptance, "diverging": diverging})

    def warm_up(self, report: Callable[[], None]) -> None:
        for _ in range(_WARM_UP_CHUNKS):
            in_threads(self.advance, range(len(self.states)))
            report()
