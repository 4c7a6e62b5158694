"""Fit data at each stated limit, with a few draws, and print the CPU seconds and peak memory.

    python scripts/check_limits.py [LIMIT ...]

The limit on items is the largest job of `benchmark.py designs`.
"""

import resource
import sys
import tempfile
import time
import warnings
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

import bayesdif as bd
from bayesdif.data import limits

Job = tuple[pd.DataFrame | Path, dict[str, Any]]


def persons_and_rows(folder: Path) -> Job:
    """A long file with both the most persons and the most rows."""
    wide = bd.simulate(limits.PERSONS // 2, limits.ROWS // limits.PERSONS, seed=1)
    long = wide.reset_index(names="person").melt(["person", "group"], var_name="item")
    long.to_parquet(path := folder / "long.parquet")
    return path, {"person": "person", "item": "item", "response": "value"}


def covariate_terms(_: Path) -> Job:
    frame = bd.simulate(1000, 4, seed=1)
    codes = np.random.default_rng(1).integers(limits.COVARIATE_TERMS // 2 + 1, size=(2, len(frame)))
    region, job = np.char.add("level ", codes.astype(str))
    return frame.assign(region=region, job=job), {"covariates": ["region", "job"]}


def factors(_: Path) -> Job:
    pattern = np.kron(np.eye(limits.FACTORS), [1.5] * 3)
    frame = bd.simulate(200, slopes={f"T{k}": row for k, row in enumerate(pattern)}, seed=1)
    items = np.reshape(frame.columns[1:], (-1, 3)).tolist()
    return frame, {"factors": {f"T{k}": names for k, names in enumerate(items)}}


JOBS: dict[str, Callable[[Path], Job]] = {
    "categories": lambda _: (bd.simulate(2000, 5, categories=limits.CATEGORIES, seed=1), {}),
    "groups": lambda _: (bd.simulate([30] * limits.GROUPS, 20, seed=1), {}),
    "persons-and-rows": persons_and_rows,
    "covariate-terms": covariate_terms,
    "factors": factors,
}

if __name__ == "__main__":
    warnings.simplefilter("ignore", bd.ConvergenceWarning)
    for name in sys.argv[1:] or JOBS:
        with tempfile.TemporaryDirectory() as folder:
            data, options = JOBS[name](Path(folder))
            start = time.process_time()
            fit = bd.fit(data, group="group", max_draws=100, seed=1, progress=False, **options)
            rows, seconds = len(fit.dif()), time.process_time() - start
        peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1e6
        print(f"{name}: {seconds:.0f} s, {peak:.1f} GB so far, {rows:,} effects", flush=True)
