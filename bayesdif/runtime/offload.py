"""Formulas that run in NumPy, but compiled on the device while a fit is on a GPU.

They take arrays of either library (see `model/arrays.py`). JAX is imported only for a GPU.
"""

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from contextvars import ContextVar
from functools import cache, partial
from typing import Any

import numpy as np

from bayesdif.runtime.threads import in_threads

_WORTH_COMPILING = 500_000
"""Values in a job's largest array. With fewer, NumPy is done before the compiler would be."""
_IN_CACHE, _ON_DEVICE = 40_000, 4_000_000
"""Values in a block."""

_wanted = ContextVar("offload", default=False)


@contextmanager
def to_default_device(wanted: bool) -> Iterator[None]:
    """Within it, this thread's large jobs go to JAX's default device."""
    token = _wanted.set(wanted)
    try:
        yield
    finally:
        _wanted.reset(token)


def takes(values: int) -> bool:
    """Whether a job of this size goes to the device."""
    return _wanted.get() and values >= _WORTH_COMPILING


def in_blocks(
    formula: Callable[..., Sequence[Any]],
    arguments: Callable[[np.ndarray], Sequence[Any]],
    rows: int,
    per_row: int,
    **options: Any,
) -> list[np.ndarray]:
    """`formula(*arguments(some rows), **options)` for all rows, joined along the first axis.

    `per_row` is the number of values that a row has in the formula's largest array.
    """
    on_device = takes(rows * per_row)
    step = max(1, (_ON_DEVICE if on_device else _IN_CACHE) // per_row)
    work = partial(compiled(formula, *options) if on_device else formula, **options)

    def block(first: int) -> list[np.ndarray]:
        # Compiled code has one shape, so its last block repeats a row.
        own = np.arange(first, first + step if on_device else min(first + step, rows))
        return [
            np.asarray(part)[: rows - first] for part in work(*arguments(own.clip(0, rows - 1)))
        ]

    firsts = range(0, rows, step)
    blocks = map(block, firsts) if on_device or len(firsts) == 1 else in_threads(block, firsts)
    return [np.concatenate(parts) for parts in zip(*blocks, strict=True)]


@cache
def compiled(formula: Callable[..., Any], *options: str) -> Any:
    """It is specialised on the keyword arguments that are named as `options`."""
    import jax

    from bayesdif.model.jax_arrays import full_precision

    def exact(*arguments: Any, **given: Any) -> Any:
        with full_precision():
            return formula(*arguments, **given)

    return jax.jit(exact, static_argnames=options)
