"""First fits of large designs: many groups, booklets, covariates, five traits and PISA.

With an Rscript, TAM's weighted 2PL without DIF is timed on the PISA file too.
"""

import argparse
import tempfile
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

import bayesdif as bd
from benchmarks import measure

SEED = 2027


def countries(groups: int, persons: int) -> pd.DataFrame:
    """28 items that all differ a little, and a tenth of them a lot."""
    generator = np.random.default_rng(SEED)
    shape = 28, groups - 1
    dif = generator.normal(0, np.where(generator.random(shape) < 0.1, 0.8, 0.15))
    return bd.simulate(
        [persons] * groups,
        28,
        dif=dif.tolist(),
        mean=generator.normal(0, 0.3, groups - 1),
        seed=SEED,
    )


def booklets() -> pd.DataFrame:
    """200 items in 20 blocks; each of 5,000 persons gets three neighbouring blocks."""
    frame = bd.simulate(2500, 200, dif=[-0.7, 0, 0, 0, 0] * 40, seed=SEED)
    first = np.random.default_rng(SEED).integers(20, size=(len(frame), 1))
    given = (np.arange(200) // 10 - first) % 20 < 3
    return pd.concat([frame[["group"]], frame.iloc[:, 1:].where(given)], axis=1)


BY_GROUP = {"group": "group"}
JOBS: dict[str, tuple[Callable[[], pd.DataFrame], dict[str, Any]]] = {
    "booklets": (booklets, BY_GROUP),
    "bfi-covariates": (
        bd.datasets.bfi,
        {"items": "N*", "group": "gender", "covariates": ["education", "age"]},
    ),
    "bfi-five-factors": (
        bd.datasets.bfi,
        {"group": "gender", "factors": {k: f"{k}*" for k in "ACENO"}},
    ),
    "5x1000": (lambda: countries(5, 1000), BY_GROUP),
    "26x1000": (lambda: countries(26, 1000), BY_GROUP),
    "100x1000": (lambda: countries(100, 1000), BY_GROUP),
    "5x10000": (lambda: countries(5, 10_000), BY_GROUP),
}


def show(name: str, figures: dict[str, Any]) -> None:
    line = "{process_wall:7.1f} s wall {process_cpu:7.1f} s CPU {gb:5.2f} GB"
    if "ess" in figures:
        line += "  {draws} draws, ESS {ess:.0f}, converged {converged}, {not_given} not given"
    print(f"{name:16}{line.format(**figures)}", flush=True)


def run(options: argparse.Namespace) -> None:
    for job in measure.chosen(JOBS, options):
        make, spec = JOBS[job]
        with tempfile.TemporaryDirectory() as folder:
            make().to_csv(data := Path(folder) / "data.csv", index=False)
            show(job, measure.fit(data, spec, calls=1))
    if options.pisa and measure.chosen(["pisa"], options):
        show(
            "PISA",
            measure.fit(options.pisa, {"items": "R*", "group": "cnt", "weights": "wgt"}, calls=1),
        )
        if options.rscript:
            show(
                "PISA, TAM",
                measure.command(options.rscript, measure.PEERS / "r_tam.R", options.pisa),
            )
