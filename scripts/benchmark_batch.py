"""Time `bayesdif batch` with two workers on two cores, and with one worker on one core.

    python scripts/benchmark_batch.py [--jobs 100] [--persons 1000] [--items 20]

The times are of the whole command, with its start and an empty compilation cache. It needs Linux,
and a machine that is otherwise idle. Where two logical cores share a physical one, choose --cores.
"""

import argparse
import os
import sys
import tempfile
from pathlib import Path

import measure
import pandas as pd

import bayesdif as bd

TARGET = 1.7


def seconds(data: Path, cores: list[int]) -> float:
    """The command inherits this process's cores, and divides them among its workers."""
    os.sched_setaffinity(0, cores)
    out = data.with_name(f"out-{len(cores)}")
    flags = ["--by", "set", "--group", "group", "--device", "cpu", "--workers", len(cores)]
    command = [sys.executable, "-m", "bayesdif", "batch", data, *flags, "--out", out]
    wall = measure.command(*command, environment={"XDG_CACHE_HOME": f"{out}-cache"})["process_wall"]
    in_jobs = pd.read_csv(out / "status.csv")["seconds"].sum()
    print(f"{len(cores)} on cores {cores}: {wall:.1f} s; the jobs add up to {in_jobs:.1f} s")
    return wall


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--jobs", type=int, default=100)
    parser.add_argument("--persons", type=int, default=1000)
    parser.add_argument("--items", type=int, default=20)
    parser.add_argument("--cores", type=int, nargs=2, default=sorted(os.sched_getaffinity(0))[:2])
    options = parser.parse_args()
    if len(set(options.cores)) < 2:
        parser.error("This needs two cores.")
    os.environ.pop("JAX_COMPILATION_CACHE_DIR", None)
    sets = {
        i: bd.simulate(options.persons // 2, options.items, seed=i) for i in range(options.jobs)
    }
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder) / "data.csv"
        pd.concat(sets, names=["set"]).reset_index(level=0).to_csv(path, index=False)
        ratio = seconds(path, options.cores[:1]) / seconds(path, options.cores)
        one, two = (path.with_name(f"out-{n}").joinpath("dif.csv").read_bytes() for n in (1, 2))
    print(f"Two workers are {ratio:.2f} times as fast as one. The target is {TARGET}.")
    sys.exit(0 if one == two else "The two runs gave different tables.")
