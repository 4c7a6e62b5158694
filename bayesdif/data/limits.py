"""The largest input that bayesdif accepts."""

import os
from typing import SupportsFloat

import psutil

from bayesdif.errors import DataError

PERSONS = 5_000_000
ROWS = 4 * PERSONS
"""Of a file, which may be long."""
ITEMS = 2_000
GROUPS = 500
CATEGORIES = 20
COVARIATE_TERMS = 50
FACTORS = 30
_LARGE_JOB = 500e6


def require_at_most(limit: int, count: int, what: str, way_out: str) -> None:
    """Refuse a count that is past its limit."""
    if count > limit:
        raise DataError(f"Found {count:,} {what}; the limit is {limit:,}. {way_out}")


def usable_cores() -> list[int]:
    """Those that this process may run on."""
    if hasattr(os, "sched_getaffinity"):
        return sorted(os.sched_getaffinity(0))
    return list(range(os.cpu_count() or 1))


def free_memory() -> int:
    """Bytes, of the whole machine."""
    return psutil.virtual_memory().available


def usable_memory(needed: float) -> int:
    """Bytes that are free and, for a large need, within a container's or the process's limit."""
    free = free_memory()
    if needed < _LARGE_JOB:
        return free
    # Not for small jobs, which this import would slow by half a second.
    from distributed.system import memory_limit

    return max(min(free, memory_limit() - psutil.Process().memory_info().rss), 0)


def require_memory(needed: SupportsFloat, what: str, way_out: str) -> None:
    """Refuse a job before it starts, rather than have it killed on the way."""
    if (needed := float(needed)) > (free := usable_memory(needed)):
        raise DataError(
            f"{what} would need about {needed / 1e9:,.1f} GB of memory, and {free / 1e9:,.1f} GB "
            f"is free. {way_out}"
        )


def require_table(rows: int, columns: int, bytes_per_cell: int, source: object) -> None:
    """Refuse a file by the size that it states, before its cells are read."""
    require_at_most(ROWS, rows, "rows", "Pass a frame instead.")
    way_out = "Save only the columns that you need."
    require_memory(rows * columns * bytes_per_cell, f"Reading {source}", way_out)
