"""The few operations that let one formula run on NumPy arrays and under JAX.

Only the samplers are compiled. Set-up and summaries run the same functions on NumPy
arrays, which costs no compilation.
"""

import dataclasses
from collections.abc import Callable
from functools import partial
from typing import Any, TypeVar, dataclass_transform

import jax
import jax.numpy as jnp
import jax.scipy.linalg
import jax.scipy.special
import numpy as np
import scipy.linalg
import scipy.special

Array = Any
T = TypeVar("T")


def namespace(*arrays: Array) -> Any:
    """`jax.numpy` if any argument is a JAX array, else `numpy`."""
    return jnp if any(isinstance(array, jax.Array) for array in arrays) else np


def full_precision() -> Any:
    """A context in which a GPU does not round single-precision products to TF32's ten bits."""
    return jax.default_matmul_precision("highest")


def static() -> Any:
    """A field of a `pytree` that compiled code is specialised on."""
    return dataclasses.field(metadata={"static": True})


@dataclass_transform(frozen_default=True, field_specifiers=(static,))
def pytree(cls: type[T]) -> type[T]:
    """Make a frozen dataclass that can be passed to compiled functions."""
    return jax.tree_util.register_dataclass(dataclasses.dataclass(frozen=True, eq=False)(cls))


def take(array: Array, positions: Array, axis: int = -1) -> Array:
    """Index one axis with positions that are known to be in range."""
    return namespace(array, positions).take(array, positions, axis=axis, mode="clip")


def log_sigmoids(x: Array) -> tuple[Array, Array]:
    """log(1 / (1 + exp(-x))), and the same of -x, with the right derivatives at 0."""
    xp = namespace(x)
    negative = xp.where(x < 0, x, 0) if xp is jnp else np.minimum(x, 0)
    small = xp.exp(2 * negative - x)
    # log1p would keep digits that nothing here needs, at several times the cost.
    shared = _log_one_plus(small) if xp is jnp and x.dtype == np.float32 else xp.log(1 + small)
    return negative - shared, negative - x - shared


@jax.custom_jvp
def _log_one_plus(x: Array) -> Array:
    """For x from 0 to 1, in single precision. XLA vectorizes this series, and not its own log."""
    ratio = x / (2 + x)
    series, square = 2 / 15, ratio * ratio
    for odd in range(13, 0, -2):
        series = series * square + 2 / odd
    return series * ratio


_log_one_plus.defjvps(lambda tangent, _, x: tangent / (1 + x))


def log_normal_cdf(x: Array) -> Array:
    """log Phi(x)."""
    return (scipy.special if namespace(x) is np else jax.scipy.special).log_ndtr(x)


def log_softmax(x: Array, axis: int) -> Array:
    """x minus its log-sum-exp along an axis."""
    xp = namespace(x)
    shifted = x - x.max(axis=axis, keepdims=True)
    return shifted - xp.log(xp.exp(shifted).sum(axis=axis, keepdims=True))


def solve_lower(factor: Array, right: Array, transposed: bool = False) -> Array:
    """Solve L x = right, or L' x = right, for one matrix or a stack of them."""
    if 0 in right.shape:
        return right
    options: dict[str, Any] = {"lower": True, "trans": int(transposed)}
    if namespace(factor, right) is np:
        return scipy.linalg.solve_triangular(factor, right, **options)
    return each_of(partial(jax.scipy.linalg.solve_triangular, **options), factor, right)


def cholesky(matrix: Array) -> Array:
    """The lower factor of one matrix or a stack of them, read from the lower triangle."""
    if namespace(matrix) is np:
        return np.linalg.cholesky(matrix)
    return (
        each_of(partial(jax.lax.linalg.cholesky, symmetrize_input=False), matrix)
        if matrix.size
        else matrix
    )


def each_of(routine: Callable[..., Array], *arrays: Array) -> Array:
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
