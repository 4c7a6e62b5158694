"""Random numbers on the device. Each place that asks for some is compiled, so a move asks once."""

import math

import jax
import jax.numpy as jnp

from bayesdif.model.arrays import Array


def substream(key: Array, number: Array | int) -> jax.Array:
    """A key is two of uint32. Threefry gives unrelated streams for any two that differ."""
    return jnp.asarray(key).at[1].add(jnp.asarray(number, "u4"))


def uniforms(key: Array, *shapes: tuple[int, ...]) -> list[jax.Array]:
    """Strictly between 0 and 1, in single precision."""
    sizes = list(map(math.prod, shapes))
    stream = jax.random.wrap_key_data(jnp.asarray(key), impl="threefry2x32")
    flat = jax.random.uniform(stream, (sum(sizes),), jnp.float32) + 2**-24
    return [part.reshape(s) for part, s in zip(jax.lax.split(flat, sizes), shapes, strict=True)]


def normal(uniform: jax.Array) -> jax.Array:
    return 2**0.5 * jax.lax.erf_inv(2 * uniform - 1)


def chi_square(df: Array, uniform: jax.Array) -> jax.Array:
    """By Marsaglia and Tsang (2000), from (2, try, ...). From 7 df on, a try fails under 1% of the
    time. JAX's own would take a tenth of the sampler's compilation."""
    d, white = df / 2 - 1 / 3, normal(uniform[0])
    cube = jnp.maximum(1 + white / jnp.sqrt(9 * d), 1e-3) ** 3
    passes = jnp.log(uniform[1]) < white**2 / 2 + d * (1 - cube + jnp.log(cube))
    return jnp.take_along_axis(cube, passes.argmax(axis=0, keepdims=True), axis=0)[0] * 2 * d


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
