"""Time the classical methods beside their fastest peers: the second call in a process.

    python scripts/benchmark_classical.py [--sizes ...] [--rscript PATH] [--mirt-python PATH]

The peers do not purify and take a clean array. Ours is timed from a frame, with its audit, both
without purification and with it. A peer is stopped after --patience seconds.
"""

import argparse
import subprocess
import sys
import tempfile
import time
from pathlib import Path
from typing import Any

import measure
import pandas as pd

import bayesdif as bd

SIZES = {"30x4000": (30, 2000), "100x100000": (100, 50_000)}
IN_PYTHON_MIRT = ("mantel_haenszel", "sibtest", "calibrate", "likelihood_ratio")
PURIFIED = (
    "mantel_haenszel",
    "sibtest",
    "logistic",
    "likelihood_ratio",
    "mantel",
    "standardization",
    "loglinear",
    "discriminant",
    "lord",
)
OTHERS = (
    "calibrate",
    "areas",
    "effect_sizes",
    "linn_harnisch",
    "invariance",
    "conditional_association",
)


def seconds(method: str, frame: pd.DataFrame, **options: Any) -> float:
    spent: list[float] = []
    while len(spent) < 2 and sum(spent) < 3:  # Nothing is compiled, so a long first call will do.
        start = time.perf_counter()
        getattr(bd.classical, method)(frame, group="group", **options)
        spent.append(time.perf_counter() - start)
    return spent[-1]


def peer(method: str, data: Path, options: argparse.Namespace) -> str:
    if method in IN_PYTHON_MIRT and options.mirt_python:
        name, words = (
            "Python mirt",
            (options.mirt_python, measure.PEERS / "python_mirt_classical.py", data, method),
        )
    elif method == "logistic" and options.rscript:
        name, words = "R glm", (options.rscript, measure.PEERS / "r_classical.R", data)
    else:
        return ""
    try:
        return f"{measure.command(*words, patience=options.patience)['wall']:9.3f} {name}"
    except subprocess.TimeoutExpired:
        return f"{'>':>5}{options.patience:4} {name}"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--sizes", nargs="+", choices=SIZES, default=list(SIZES))
    parser.add_argument("--methods", nargs="+", default=[*PURIFIED, *OTHERS])
    parser.add_argument("--rscript")
    parser.add_argument("--mirt-python", help="a Python that has mirt and pandas")
    parser.add_argument("--patience", type=int, default=600)
    options = parser.parse_args()
    for size in options.sizes:
        frame = bd.simulate(*SIZES[size][::-1], seed=2027)
        print(f"{size:26}    plain purified     peer  (wall seconds)")
        with tempfile.TemporaryDirectory() as folder:
            frame.to_csv(data := Path(folder) / "data.csv", index=False)
            for method in options.methods:
                variants = [{"purify": False}, {}] if method in PURIFIED else [{}]
                ours = "".join(f"{seconds(method, frame, **each):9.3f}" for each in variants)
                print(f"  {method:24}{ours:18}{peer(method, data, options)}", flush=True)
            words = "classical", data, "--group", "group", "--method", "mantel-haenszel"
            whole = measure.command(sys.executable, "-m", "bayesdif", *words)
            print(f"  whole command: {whole['process_wall']:.2f} s, {whole['gb']:.2f} GB")


if __name__ == "__main__":
    main()
