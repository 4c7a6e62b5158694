"""The main job, beside R's mirt, the PyPI package mirt and hand-written NumPyro."""

import argparse
import statistics
import sys
import tempfile
from collections.abc import Callable
from pathlib import Path
from typing import Any

import pandas as pd

import bayesdif as bd
from benchmarks import measure

SEED = 2027


def _bfi() -> pd.DataFrame:
    frame = bd.datasets.bfi()
    return pd.concat([frame["gender"].rename("group"), frame.filter(like="N") - 1], axis=1)


JOBS: dict[str, Callable[[], pd.DataFrame]] = {
    "2x2000": lambda: bd.simulate(2000, 30, seed=SEED),
    "2x250": lambda: bd.simulate(250, 30, seed=SEED),
    "bfi": _bfi,
    "2x50000": lambda: bd.simulate(50_000, 30, seed=SEED),
}


def median(runs: int, work: Callable[[], dict[str, float]]) -> dict[str, float]:
    results = [work() for _ in range(runs)]
    return {name: statistics.median(each[name] for each in results) for name in results[0]}


def show(name: str, wall: float, cpu: float, gb: float, ess: float = 0) -> None:
    rate = f"{ess:8.0f} ESS {ess / cpu:9.3g} ESS/CPU s" if ess else ""
    print(f"  {name:34}{wall:8.2f} s wall {cpu:8.2f} s CPU {gb:6.2f} GB{rate}", flush=True)


def show_process(name: str, figures: dict[str, float]) -> None:
    show(name, figures["process_wall"], figures["process_cpu"], figures["gb"])


def show_call(name: str, figures: dict[str, float]) -> None:
    show(name, figures["wall"], figures["cpu"], figures["gb"], figures.get("ess", 0))


def time_bayesdif(data: Path, spec: dict[str, Any], runs: int) -> None:
    flags = [f"--{name}={v if isinstance(v, str) else ','.join(v)}" for name, v in spec.items()]

    def whole_command(cache: str, *more: str) -> dict[str, float]:
        words = "fit", data, *flags, *more, "--out", data.parent / "results"
        return measure.command(
            sys.executable, "-m", "bayesdif", *words, environment={"XDG_CACHE_HOME": cache}
        )

    caches = [tempfile.mkdtemp(dir=data.parent) for _ in range(runs)]
    empty, seeds = iter(caches), iter(range(runs))
    for name, work in {
        "empty cache": lambda: whole_command(next(empty), "--no-report"),
        "filled cache": lambda: whole_command(caches[0], "--no-report"),
        "with the report": lambda: whole_command(caches[0]),
    }.items():
        show_process(f"bayesdif fit, {name}", median(runs, work))
    second = median(runs, lambda: measure.fit(data, spec | {"seed": next(seeds)}, 2))
    show_call("bd.fit, second call", second)


def time_job(data: Path, options: argparse.Namespace) -> None:
    time_bayesdif(data, {"group": "group"}, options.runs)
    if options.mirt_python:
        peer = options.mirt_python, measure.PEERS / "python_mirt.py", data
        figures = median(options.runs, lambda: measure.command(*peer))
        show_call("Python mirt, likelihood ratio", figures)
        show_process("The same, whole process", figures)
    if options.rscript:
        show_process(
            "R mirt, likelihood ratio",
            measure.command(options.rscript, measure.PEERS / "r_mirt.R", data),
        )
    if options.textbook[1]:
        show_call(
            "textbook NumPyro",
            measure.command(sys.executable, measure.PEERS / "textbook.py", data, *options.textbook),
        )


def run(options: argparse.Namespace) -> None:
    for job in measure.chosen(JOBS, options):
        print(job, flush=True)
        with tempfile.TemporaryDirectory() as folder:
            JOBS[job]().to_csv(data := Path(folder) / "data.csv", index=False)
            time_job(data, options)
