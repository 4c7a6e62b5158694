"""Compare a GPU's posteriors with the CPU's, and time both.

    python scripts/check_gpu.py [--pisa FILE] [--million] [--device gpu]

A gap is the largest difference in a posterior mean or spread, in Monte Carlo errors; up to about
4.5 is chance. The exit status is 1 if one is larger. Times include compilation.
"""

import argparse
import sys
import time
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any

import bayesdif as bd

sys.path.insert(0, str(Path(__file__).parents[1] / "tests"))
from helpers import disagreement

LARGEST_GAP = 5


def timed(work: Callable[..., Any], device: str) -> tuple[Any, float]:
    start = time.perf_counter()
    return work(device=device, seed=1), time.perf_counter() - start


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--pisa", help="The PISA 2006 reading file.")
    parser.add_argument("--million", action="store_true", help="Add 1,000,000 persons x 60 items.")
    parser.add_argument("--sets", type=int, default=1000, help="For fit_many.")
    parser.add_argument("--device", default="gpu", help="cpu tries the script itself.")
    given = parser.parse_args()
    fit, second = partial(bd.fit, group="group"), {"a": [1.3] * 10, "b": [0] * 6 + [1] * 4}
    compared = {
        "30 items x 4,000": partial(fit, bd.simulate(2000, 30, seed=1)),
        "graded, 4 groups": partial(fit, bd.simulate([500] * 4, 6, categories=4, seed=1)),
        "two traits": partial(fit, bd.simulate(slopes=second, seed=1), nuisance=["I0[7-9]", "I10"]),
    }
    worst = 0.0
    for name, work in compared.items():
        (ours, seconds), (usual, on_cpu) = timed(work, given.device), timed(work, "cpu")
        worst = max(worst, gap := disagreement(ours, usual))
        print(f"{name}: {seconds:.1f} s on {ours.device}, {on_cpu:.1f} s on cpu, gap {gap:.1f}")

    frames = [bd.simulate(500, 20, seed=seed) for seed in range(given.sets)]
    fits, seconds = timed(partial(bd.fit_many, frames, group="group"), given.device)
    worst = max(worst, gap := disagreement(fits[-1], fit(frames[-1], device="cpu", seed=1)))
    print(f"{given.sets:,} data sets of 20 x 1,000: {seconds:.1f} s, gap of the last {gap:.1f}")
    large = {}
    if given.pisa:
        large["PISA"] = partial(bd.fit, given.pisa, items="R*", group="cnt", weights="wgt")
    if given.million:
        large["60 items x 1,000,000"] = partial(fit, bd.simulate(500_000, 60, seed=1))
    for name, work in large.items():
        ours, seconds = timed(work, given.device)
        print(f"{name}: {seconds:.1f} s, converged: {ours.converged}")
    return int(worst > LARGEST_GAP)


if __name__ == "__main__":
    sys.exit(main())
