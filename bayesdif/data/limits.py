"""The largest input that bayesdif accepts."""

import os
import sys
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path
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
FACTORS = 12
_TRIFLE = 1e7
"""Bytes for which asking the system would take longer than the job."""
_OWN_GROUPS, _GROUPS = Path("/proc/self/cgroup"), Path("/sys/fs/cgroup")


def require_at_most(limit: int, count: int, what: str, way_out: str) -> None:
    """Refuse a count that is past its limit."""
    if count > limit:
        raise DataError(f"Found {count:,} {what}; the limit is {limit:,}. {way_out}")


def usable_cores() -> list[int]:
    """Those that this process may run on."""
    if hasattr(os, "sched_getaffinity"):
        return sorted(os.sched_getaffinity(0))
    return list(range(os.cpu_count() or 1))


def usable_memory() -> int:
    """Bytes that are free, within the limit of a container or a cluster's job."""
    allowed = min(_group_limits(), default=sys.maxsize) - psutil.Process().memory_info().rss
    return max(min(psutil.virtual_memory().available, allowed), 0)


def _group_limits() -> Iterator[int]:
    """Of this process's Linux control group and of those above it, in either version."""
    lines = _OWN_GROUPS.read_text().splitlines() if _OWN_GROUPS.exists() else []
    for _, kind, group in (line.split(":", 2) for line in lines):
        name = "memory.limit_in_bytes" if kind else "memory.max"
        for folder in (Path(group), *Path(group).parents) if kind in ("", "memory") else ():
            with suppress(OSError, ValueError):  # No limit is no file, or the word "max".
                yield int((_GROUPS / kind / folder.relative_to("/") / name).read_text())


def require_memory(needed: SupportsFloat, what: str, way_out: str) -> None:
    """Refuse a job before it starts, rather than have it killed on the way."""
    if (needed := float(needed)) > _TRIFLE and needed > (free := usable_memory()):
        raise DataError(
            f"{what} would need about {needed / 1e9:,.1f} GB of memory, and {free / 1e9:,.1f} GB "
            f"is free. {way_out}"
        )


def require_table(rows: int, columns: int, bytes_per_cell: int, source: object) -> None:
    """Refuse a file by the size that it states, before its cells are read."""
    require_at_most(ROWS, rows, "rows", "Pass a frame instead.")
    way_out = "Save only the columns that you need."
    require_memory(rows * columns * bytes_per_cell, f"Reading {source}", way_out)
