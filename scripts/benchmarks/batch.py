"""100 data sets of 20 items x 1,000 persons: `fit_many`, and a batch on one core and on two.

The times include imports and compilation. It needs Linux.
"""

import argparse
import os
import sys
import tempfile
from pathlib import Path

import pandas as pd

import bayesdif as bd
from benchmarks import measure

FIT_MANY = """
import sys, pandas, bayesdif
sets = {k: each.drop(columns="set") for k, each in pandas.read_csv(sys.argv[1]).groupby("set")}
assert all(fit.converged for fit in bayesdif.fit_many(sets, group="group", seed=1).values())
"""


def seconds(data: Path, cores: list[int]) -> float:
    """The command inherits this process's cores, and divides them among its workers."""
    os.sched_setaffinity(0, cores)
    out = data.with_name(f"out-{len(cores)}")
    flags = [
        "--by",
        "set",
        "--group",
        "group",
        "--no-report",
        "--device",
        "cpu",
        "--workers",
        len(cores),
    ]
    command = [sys.executable, "-m", "bayesdif", "batch", data, *flags, "--out", out]
    wall = measure.command(*command, environment={"XDG_CACHE_HOME": f"{out}-cache"})["process_wall"]
    in_jobs = pd.read_csv(out / "status.csv")["seconds"].sum()
    print(f"{len(cores)} on cores {cores}: {wall:.1f} s; the jobs add up to {in_jobs:.1f} s")
    return wall


def run(options: argparse.Namespace) -> None:
    cores = sorted(os.sched_getaffinity(0))
    sets = {i: bd.simulate(500, 20, seed=7000 + i) for i in range(100)}
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder) / "data.csv"
        pd.concat(sets, names=["set"]).reset_index(level=0).to_csv(path, index=False)
        if measure.chosen(["fit_many"], options):
            found = measure.command(sys.executable, "-c", FIT_MANY, path)
            print(
                "fit_many: {process_wall:.1f} s wall, {process_cpu:.1f} s CPU, {gb:.2f} GB".format(
                    **found
                )
            )
        if measure.chosen(["workers"], options):
            ratio = seconds(path, cores[:1]) / seconds(path, cores[:2])
            os.sched_setaffinity(0, cores)
            one, two = (path.with_name(f"out-{n}").joinpath("dif.csv").read_bytes() for n in (1, 2))
            print(f"Two workers are {ratio:.2f} times as fast as one; equal tables: {one == two}")
