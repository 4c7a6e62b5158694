"""Compare a GPU's posteriors with the CPU's, and time both.

    python scripts/check_gpu.py [--pisa FILE] [--million] [--device gpu]

A gap is the largest difference in a posterior mean or spread, in Monte Carlo errors; up to about
4.5 is chance. The exit status is 1 if one is larger. Times include compilation.
The short tests use split HMC, and the long ones the item-by-item sampler.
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
AIM_FOR_PISA, AIM_PER_1000_SETS = 15, 60
"""Seconds on a GPU."""
THREE = {name: [1.5 * (i // 3 == k) for i in range(9)] for k, name in enumerate("abc")}
THIRDS = {"a": "I0[1-3]", "b": "I0[4-6]", "c": "I0[7-9]"}


def timed(work: Callable[..., Any], device: str) -> tuple[Any, float]:
    start = time.perf_counter()
    return work(device=device, seed=1, progress=False), time.perf_counter() - start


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
        "three traits": partial(fit, bd.simulate(300, slopes=THREE, seed=1), factors=THIRDS),
        "220 items x 3,000": partial(fit, bd.simulate(1500, 220, seed=1)),
        "400 items x 8,000, 40 each": partial(fit, bd.simulate(4000, 400, missing=0.9, seed=1)),
    }
    worst = 0.0
    for name, work in compared.items():
        (ours, seconds), (usual, on_cpu) = timed(work, given.device), timed(work, "cpu")
        worst = max(worst, gap := disagreement(ours, usual))
        print(f"{name}: {seconds:.1f} s on {ours.device}, {on_cpu:.1f} s on cpu, gap {gap:.1f}")

    frames = [bd.simulate(500, 20, seed=seed) for seed in range(given.sets)]
    fits, seconds = timed(partial(bd.fit_many, frames, group="group"), given.device)
    worst = max(worst, gap := disagreement(fits[-1], fit(frames[-1], device="cpu", seed=1)))
    aim = f"aim {AIM_PER_1000_SETS} s for 1,000"
    print(f"{given.sets:,} data sets of 20 x 1,000: {seconds:.1f} s ({aim}), last gap {gap:.1f}")
    if given.pisa:
        pisa = partial(bd.fit, given.pisa, items="R*", group="cnt", weights="wgt")
        for additions in ("none", "auto"):
            ours, seconds = timed(partial(pisa, additions=additions), given.device)
            took = f"{seconds:.1f} s (aim {AIM_FOR_PISA} s)"
            print(f"PISA with additions={additions!r}: {took}, converged: {ours.converged}")
    if given.million:
        ours, seconds = timed(partial(fit, bd.simulate(500_000, 60, seed=1)), given.device)
        print(f"60 items x 1,000,000: {seconds:.1f} s, converged: {ours.converged}")
    return int(worst > LARGEST_GAP)


if __name__ == "__main__":
    sys.exit(main())
