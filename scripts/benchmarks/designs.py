"""First fits of large designs: item banks, many groups, covariates, five traits and PISA.

Each is fitted with an empty cache, and a short one again with a filled one. With --release, that
checkout fits it too, and with an Rscript so does TAM, which gives point estimates without DIF.
"""

import argparse
import json
import os
import subprocess
import sys
import tempfile
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any

import pandas as pd

import bayesdif as bd
from benchmarks import measure
from benchmarks.large_data import bank, booklets, complete, countries, with_covariates

_WORTH_REPEATING = 70
"""CPU seconds. In a longer job the compilation hardly matters."""
BY_GROUP = {"group": "group"}
LONG = BY_GROUP | {"person": "person", "item": "item", "response": "response"}
JOBS: dict[str, tuple[Callable[[], pd.DataFrame], dict[str, Any]]] = {
    "220x3000": (partial(complete, 220, 3000), BY_GROUP),
    "400x8000": (partial(bank, 400, 8000, adaptive=False), LONG),
    "200x4000": (partial(bank, 200, 4000, adaptive=True), LONG),
    "2000x40000": (partial(bank, 2000, 40_000, adaptive=True), LONG),
    "1000x300": (partial(complete, 1000, 300), BY_GROUP),
    "3pl": (partial(complete, 50, 6000, "3pl"), BY_GROUP | {"family": "3pl"}),
    "booklets": (booklets, BY_GROUP),
    "5x10000": (partial(countries, 5, 10_000), BY_GROUP),
    "26x1000": (partial(countries, 26, 1000), BY_GROUP),
    "100x1000": (partial(countries, 100, 1000), BY_GROUP),
    "300x30": (partial(countries, 300, 30), BY_GROUP),
    "six-covariates": (
        with_covariates,
        BY_GROUP | {"items": "I*", "covariates": [f"x{k}" for k in range(1, 7)]},
    ),
    "bfi-covariates": (
        bd.datasets.bfi,
        {"items": "N*", "group": "gender", "covariates": ["education", "age"]},
    ),
    "bfi-five-factors": (
        bd.datasets.bfi,
        {"group": "gender", "factors": {k: f"{k}*" for k in "ACENO"}},
    ),
}
REAL = {
    "llm": {"items": "P[0-9]*", "group": "prompt"},
    "pisa": {"items": "R*", "group": "cnt", "weights": "wgt"},
}
"""Their files are options of the command."""


def run(options: argparse.Namespace) -> None:
    for job in measure.chosen([*JOBS, *REAL], options):
        with tempfile.TemporaryDirectory() as folder:
            if job in JOBS:
                make, spec = JOBS[job]
                make().to_csv(data := Path(folder, "data.csv"), index=False)
                _time(job, data, spec, Path(folder), options)
            elif data := getattr(options, job):
                _time(job, data, REAL[job], Path(folder), options)


def _time(
    job: str, data: Path, spec: dict[str, Any], cache: Path, options: argparse.Namespace
) -> None:
    fit, cached = (
        (sys.executable, measure.__file__, data, json.dumps(spec), 1),
        {"JAX_COMPILATION_CACHE_DIR": str(cache)},
    )
    runs: dict[str, tuple[tuple, dict[str, str]]] = {
        "empty cache": (fit, cached),
        "filled cache": (fit, cached),
    }
    if options.release:
        runs["release"] = fit, {"PYTHONPATH": os.fspath(options.release.resolve())}
    if options.rscript and not {"covariates", "factors"} & set(spec):
        given = spec["group"], spec.get("weights", ""), spec.get("family", "2pl")
        runs["TAM"] = (options.rscript, measure.PEERS / "r_tam.R", data, *given), {}
    seconds = 0.0
    for name, (command, environment) in runs.items():
        if name == "filled cache" and not 0 < seconds < _WORTH_REPEATING:
            continue
        try:
            figures = measure.command(*command, environment=environment, patience=options.patience)
        except subprocess.TimeoutExpired:
            print(f"{job:18}{name:14}unfinished after {options.patience} s", flush=True)
            continue
        seconds = figures["process_cpu"]
        line = "{process_wall:7.1f} s wall {process_cpu:7.1f} s CPU {gb:5.2f} GB"
        if "ess" in figures:
            line += "  ESS {ess:.0f}, converged {converged}"
        print(f"{job:18}{name:14}{line.format(**figures)}", flush=True)
