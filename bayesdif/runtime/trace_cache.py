"""Keeping traced code beside JAX's compilation cache, which by itself spares only the compiler."""

import ctypes
import hashlib
import platform
from collections.abc import Callable
from contextlib import suppress
from functools import cache
from pathlib import Path
from typing import Any

import jax
import numpy as np

from bayesdif.data.writing import replacing

_MOST_KEPT = 200
_OPTIONS: dict[str, Any] = {
    "xla_disable_hlo_passes": "cpu-parallel-task-assigner",  # The other cores have chains too.
    "xla_cpu_prefer_vector_width": 512,
    "xla_backend_optimization_level": 1,  # Higher ones only take longer to compile.
}
_FOR_SMALL_ARRAYS = {
    # That library's sums over short axes are many times slower than XLA's own.
    "xla_cpu_experimental_ynn_fusion_type": "LIBRARY_FUSION_TYPE_INDIVIDUAL_DOT",
    # That pass drops the barriers which keep a table from being worked out anew at each look-up.
    "xla_disable_hlo_passes": f"{_OPTIONS['xla_disable_hlo_passes']},cse_barrier_expander",
}
"""A later XLA may refuse these, which costs only speed."""


def compiled(
    function: Callable[..., Any], arguments: Any, like: Any, small_arrays: bool = False
) -> Callable[..., Any]:
    """`function` on the CPU, for these shapes. Its result has the layout of `like`.

    `small_arrays` is for code that is mostly look-ups, and sums over a few values.
    """
    leaves, layout = jax.tree.flatten(arguments)
    code, result = _flat(function, layout, tuple(map(jax.typeof, leaves))), jax.tree.structure(like)
    lowered = code.lower(*leaves)
    try:
        code = lowered.compile(_OPTIONS | (_FOR_SMALL_ARRAYS if small_arrays else {}))
    except jax.errors.JaxRuntimeError:
        code = lowered.compile(_OPTIONS)
    if platform.libc_ver()[0] == "glibc":
        ctypes.CDLL(None).malloc_trim(0)  # It would keep the compiler's half a gigabyte.
    return lambda *given: result.unflatten(code(*jax.tree.leaves(given)))


@cache
def _flat(function: Callable[..., Any], layout: Any, types: tuple[Any, ...]) -> Any:
    """From arrays to arrays, since only such a function can be stored."""
    code = jax.jit(lambda *leaves: jax.tree.leaves(function(*layout.unflatten(leaves))))
    folder = jax.config.values["jax_compilation_cache_dir"]
    if not (folder and jax.config.values["jax_enable_compilation_cache"] and Path(folder).is_dir()):
        return code
    versions = jax.__version__, np.__version__
    key = _SOURCE, versions, function.__qualname__, layout, types
    path = Path(folder, "bayesdif", hashlib.sha256(repr(key).encode()).hexdigest())
    with suppress(OSError):
        check, _, body = path.read_bytes().partition(b"\n")
        if check == _digest(body):
            return jax.jit(jax.export.deserialize(bytearray(body)).call)
    body = bytes(jax.export.export(code, platforms=["cpu"])(*types).serialize())
    with suppress(OSError), replacing(path) as temporary:  # A full disk only costs the tracing.
        for old in sorted(path.parent.iterdir(), key=lambda p: -p.stat().st_mtime)[_MOST_KEPT:]:
            old.unlink()
        temporary.write_bytes(_digest(body) + b"\n" + body)
    return jax.jit(jax.export.deserialize(bytearray(body)).call)


def _digest(content: bytes) -> bytes:
    return hashlib.sha256(content).hexdigest().encode()


# Read on import: after an upgrade, a running process would file its old code under the new source.
_SOURCE = [
    _digest(path.read_bytes())
    for part in ("model", "inference")
    for path in sorted((Path(__file__).parents[1] / part).rglob("*.py"))
]
