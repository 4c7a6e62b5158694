"""The few operations that let one formula run on NumPy arrays and under JAX.

Only the samplers are compiled. Set-up and summaries run the same functions on NumPy
arrays, which costs no compilation.
"""

import dataclasses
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


def log_sigmoid(x: Array) -> Array:
    """log(1 / (1 + exp(-x))), with the right derivative at 0."""
    xp = namespace(x)
    negative = x < 0
    return xp.where(negative, x, 0) - xp.log1p(xp.exp(xp.where(negative, x, -x)))


def log_normal_cdf(x: Array) -> Array:
    """log Phi(x)."""
    return (scipy.special if namespace(x) is np else jax.scipy.special).log_ndtr(x)


def log_softmax(x: Array, axis: int) -> Array:
    """x minus its log-sum-exp along an axis."""
    xp = namespace(x)
    shifted = x - x.max(axis=axis, keepdims=True)
    return shifted - xp.log(xp.exp(shifted).sum(axis=axis, keepdims=True))


def solve_lower(factor: Array, right: Array, transposed: bool = False) -> Array:
    """Solve L x = right, or L' x = right, for matrices with equal leading axes."""
    if 0 in right.shape:
        return right
    linalg = scipy.linalg if namespace(factor, right) is np else jax.scipy.linalg
    return linalg.solve_triangular(factor, right, lower=True, trans=int(transposed))


def cholesky(matrix: Array) -> Array:
    """The lower factor, read from the lower triangle."""
    if namespace(matrix) is np:
        return np.linalg.cholesky(matrix)
    return jax.lax.linalg.cholesky(matrix, symmetrize_input=False) if matrix.size else matrix
