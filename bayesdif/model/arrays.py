"""The few operations that let one formula run on NumPy arrays and under JAX.

Only the samplers are compiled. Set-up, summaries and the classical methods run the same functions
on NumPy arrays, which costs neither a compilation nor JAX's import.
"""

from types import ModuleType
from typing import TYPE_CHECKING, TypeVar, Union

import numpy as np
import scipy.linalg
import scipy.special

if TYPE_CHECKING:
    import jax

Array = Union[np.ndarray, "jax.Array"]
Either = TypeVar("Either", bound=Array)
"""Where NumPy's arrays in give NumPy's out, and JAX's give JAX's."""
STATIC = {"static": True}
"""Marks the fields of a dataclass that compiled code is specialised on."""
_ON_HOST = (np.ndarray, np.generic, int, float)


def namespace(*arrays: Array | float) -> ModuleType:
    """`jax.numpy` if any argument is a JAX array, else `numpy`."""
    for each in arrays:
        if not isinstance(each, _ON_HOST):
            return each.__array_namespace__()
    return np


def _under_jax() -> ModuleType:
    from bayesdif.model import jax_arrays

    return jax_arrays


def take(array: Either, positions: Array, axis: int = -1) -> Either:
    """Index one axis with positions that are known to be in range."""
    return namespace(array, positions).take(array, positions, axis=axis, mode="clip")


def log_sigmoids(x: Array) -> tuple[Array, Array]:
    """log(1 / (1 + exp(-x))), and the same of -x, with the right derivatives at 0."""
    xp = namespace(x)
    negative = np.minimum(x, 0) if xp is np else xp.where(x < 0, x, 0)
    small = xp.exp(2 * negative - x)
    # log1p would keep digits that nothing here needs, at several times the cost.
    by_series = xp is not np and x.dtype == np.float32
    shared = _under_jax().log_one_plus(small) if by_series else xp.log(1 + small)
    return negative - shared, negative - x - shared


def log_normal_cdf(x: Array) -> Array:
    """log Phi(x)."""
    return (scipy.special if namespace(x) is np else _under_jax()).log_ndtr(x)


def log_gamma(x: Array) -> Array:
    return (scipy.special if namespace(x) is np else _under_jax()).gammaln(x)


def log_softmax(x: Array, axis: int) -> Array:
    """x minus its log-sum-exp along an axis."""
    xp = namespace(x)
    shifted = x - x.max(axis=axis, keepdims=True)
    return shifted - xp.log(xp.exp(shifted).sum(axis=axis, keepdims=True))


def log_add_exp(x: Array, y: Array) -> Array:
    """log(exp(x) + exp(y)), for finite values. NumPy's own takes one pair at a time."""
    xp = namespace(x, y)
    if xp is not np:
        return xp.logaddexp(x, y)
    return np.maximum(x, y) + np.log(1 + np.exp(-np.abs(x - y)))


def running_minimum(rows: Array) -> Array:
    """Along each row of a matrix."""
    return (np.minimum.accumulate if namespace(rows) is np else _under_jax().cummin)(rows, axis=1)


def twice_the_ranks(rows: Array) -> Array:
    """Within each row of doubles that are not negative, from 0. Ties share their mean rank."""
    if namespace(rows) is not np:
        return (2 * _under_jax().rankdata(rows, axis=1) - 2).astype(int)
    # Such doubles sort as their bits do. With each one's place in its last bits, a plain sort
    # gives the order, several times faster than `argsort`.
    length = rows.shape[1]
    places = 2 ** length.bit_length() - 1
    keys = np.ascontiguousarray(rows).view(np.int64) & ~places | np.arange(length)
    keys.sort(axis=1)
    new = np.ones(keys.shape, dtype=bool)
    new[:, 1:] = (keys[:, 1:] ^ keys[:, :-1]) > places
    starts, offsets = np.flatnonzero(new), np.arange(0, keys.size, length)[:, None]
    ends = np.append(starts[1:], keys.size)
    ranks = np.empty(keys.size, dtype=int)
    ranks[(keys & places) + offsets] = np.repeat(starts + ends - 1, ends - starts).reshape(
        new.shape
    )
    return ranks.reshape(new.shape) - 2 * offsets


def inner(left: Array, right: Array) -> Array:
    """left' right, for matrices or stacks of them."""
    return (left.mT if namespace(left) is np else _under_jax().transposed(left)) @ right


def row_sums(terms: Array) -> Array:
    """Along the last axis. XLA's own sum would keep the terms from being vectorized."""
    stored = terms if namespace(terms) is np else _under_jax().stored(terms)
    return stored @ np.ones(terms.shape[-1], terms.dtype)


def solve_lower(factor: Array, right: Array, transposed: bool = False) -> Array:
    """Solve L x = right, or L' x = right, for one matrix or a stack of them."""
    if 0 in right.shape:
        return right
    library = scipy.linalg if namespace(factor, right) is np else _under_jax()
    return library.solve_triangular(factor, right, lower=True, trans=int(transposed))


def cholesky(matrix: Array) -> Array:
    """The lower factor of one matrix or a stack of them, read from the lower triangle."""
    if not matrix.size:
        return matrix
    return (np.linalg if namespace(matrix) is np else _under_jax()).cholesky(matrix)
