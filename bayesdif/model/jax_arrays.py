"""What `arrays.py` needs under JAX."""

from collections.abc import Callable
from functools import partial
from typing import Any

import jax
import jax.scipy.linalg
import numpy as np
from jax import Array
from jax.lax import cummin as cummin
from jax.lax import optimization_barrier as stored
from jax.scipy.special import gammaln as gammaln
from jax.scipy.special import log_ndtr as log_ndtr


def rankdata(values: Array, axis: int) -> Array:
    from jax.scipy import stats  # Slow to import.

    return stats.rankdata(values, axis=axis)


_LOG_2 = float(np.log(2))


def full_precision() -> Any:
    """A context in which a GPU does not round single-precision products to TF32's ten bits."""
    return jax.default_matmul_precision("highest")


@jax.custom_jvp
def log_one_plus(x: Array) -> Array:
    """For x from 0 to 1, in single precision. XLA vectorizes this series, and not its own log."""
    ratio = x / (2 + x)
    series, square = 2 / 15, ratio * ratio
    for odd in range(13, 0, -2):
        series = series * square + 2 / odd
    return series * ratio


log_one_plus.defjvps(lambda tangent, _, x: tangent / (1 + x))


class DeviceGenerator:
    """A few methods of NumPy's `Generator`, for compiled code. `key` is two of uint32."""

    def __init__(self, key: Any) -> None:
        self.key = jax.random.wrap_key_data(key, impl="threefry2x32")

    def random(self, size: tuple[int, ...]) -> Array:
        return self.uniform(0, 1, size)

    def uniform(self, low: float, high: float, size: tuple[int, ...]) -> Array:
        return jax.random.uniform(self._next(), size, minval=low, maxval=high)

    def normal(self, size: tuple[int, ...]) -> Array:
        return jax.random.normal(self._next(), size)

    def exponential(self, size: tuple[int, ...]) -> Array:
        return jax.random.exponential(self._next(), size)

    def _next(self) -> Array:
        self.key, used = jax.random.split(self.key)
        return used


@jax.custom_jvp
def quick_log(x: Array) -> Array:
    """By that series, for a positive x."""
    fraction, exponent = jax.numpy.frexp(x.astype("float32"))
    return log_one_plus(2 * fraction - 1).astype(x.dtype) + (exponent - 1).astype(x.dtype) * _LOG_2


quick_log.defjvps(lambda tangent, _, x: tangent / x)


def transposed(matrix: Array) -> Array:
    """XLA's fast product is for a left factor that it does not see to be transposed."""
    return stored(matrix.mT)


def solve_triangular(factor: Array, right: Array, **options: Any) -> Array:
    return each_of(partial(jax.scipy.linalg.solve_triangular, **options), factor, right)


def cholesky(matrix: Array) -> Array:
    return each_of(partial(jax.lax.linalg.cholesky, symmetrize_input=False), matrix)


def each_of(routine: Callable[..., Any], *arrays: Array | np.ndarray) -> Array:
    """Apply a routine on matrices, along the first axis if they come in stacks.

    A CPU takes them in turn. Given a stack, jaxlib's LAPACK calls wait inside the thread pool for
    helpers from that same pool, which deadlocks once every thread is running a chain.
    """
    if max(array.ndim for array in arrays) == 2:
        return routine(*arrays)
    return jax.lax.platform_dependent(
        *arrays,
        cpu=lambda *stacks: jax.lax.map(lambda each: routine(*each), stacks),
        default=jax.vmap(routine),
    )
