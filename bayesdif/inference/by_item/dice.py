"""Random numbers on the device. Each place that asks for some is compiled, so a move asks once."""

import math

import jax
import jax.numpy as jnp

from bayesdif.model.arrays import Array


def uniforms(key: jax.Array, *shapes: tuple[int, ...]) -> list[jax.Array]:
    """Strictly between 0 and 1, in single precision."""
    sizes = list(map(math.prod, shapes))
    flat = jax.random.uniform(key, (sum(sizes),), jnp.float32) + 2**-24
    return [part.reshape(s) for part, s in zip(jax.lax.split(flat, sizes), shapes, strict=True)]


def normal(uniform: jax.Array) -> jax.Array:
    return 2**0.5 * jax.lax.erf_inv(2 * uniform - 1)


def log_between(low: float | jax.Array, high: float, uniform: jax.Array) -> jax.Array:
    """Evenly on the log scale."""
    return low * jnp.exp(uniform * jnp.log(high / low))


def pick(log_weights: Array, uniform: jax.Array) -> jax.Array:
    """(..., choice, person) to the choices (..., person)."""
    count = log_weights.shape[-2]
    # The floor keeps these out of the slow subnormal range.
    weights = jnp.exp(jnp.maximum(log_weights - log_weights.max(axis=-2, keepdims=True), -60))
    totals = (
        jnp.broadcast_to(jnp.tri(count, dtype=weights.dtype), (*weights.shape[:-1], count))
        @ weights
    )
    below = totals < uniform[..., None, :] * totals[..., -1:, :]
    return jnp.minimum(below.astype(weights.dtype).sum(axis=-2), count - 1).astype(jnp.uint32)
