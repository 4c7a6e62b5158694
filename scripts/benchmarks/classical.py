"""The classical methods that have a peer, beside it: the second call in a process.

The peers do not purify and take a clean array. Ours is timed from a frame, with its audit, both
without purification and with it.
"""

import argparse
import subprocess
import tempfile
import time
from pathlib import Path
from typing import Any

import pandas as pd

import bayesdif as bd
from benchmarks import measure

SIZES = {"usual": (30, 2000), "large": (100, 50_000)}
IN_PYTHON_MIRT = ("mantel_haenszel", "sibtest", "calibrate", "likelihood_ratio")
METHODS = (*IN_PYTHON_MIRT, "logistic")


def seconds(method: str, frame: pd.DataFrame, **options: Any) -> float:
    spent: list[float] = []
    while len(spent) < 2 and sum(spent) < 3:  # Nothing is compiled, so a long first call will do.
        start = time.perf_counter()
        getattr(bd.classical, method)(frame, group="group", **options)
        spent.append(time.perf_counter() - start)
    return spent[-1]


def peer(method: str, data: Path, options: argparse.Namespace) -> str:
    if method in IN_PYTHON_MIRT and options.mirt_python:
        name = "Python mirt"
        words = (options.mirt_python, measure.PEERS / "python_mirt_classical.py", data, method)
    elif method == "logistic" and options.rscript:
        name, words = "R glm", (options.rscript, measure.PEERS / "r_classical.R", data)
    else:
        return ""
    try:
        return f"{measure.command(*words, patience=options.patience)['wall']:9.3f} {name}"
    except subprocess.TimeoutExpired:
        return f"{'>':>5}{options.patience:4} {name}"


def run(options: argparse.Namespace) -> None:
    for size in filter(SIZES.get, options.sizes):
        frame = bd.simulate(*SIZES[size][::-1], seed=2027)
        print(f"{size:26}    plain purified     peer  (wall seconds)")
        with tempfile.TemporaryDirectory() as folder:
            frame.to_csv(data := Path(folder) / "data.csv", index=False)
            for method in measure.chosen(METHODS, options):
                variants = [{"purify": False}, {}] if method != "calibrate" else [{}]
                ours = "".join(f"{seconds(method, frame, **each):9.3f}" for each in variants)
                print(f"  {method:24}{ours:18}{peer(method, data, options)}", flush=True)
