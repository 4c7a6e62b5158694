"""How often the predictive checks raise an alarm, with and without planted misfit.

    python scripts/study_checks.py [--sets 100] [CASE ...]

There are 12 items and 1,000 persons in each group, but 20 items and 2,000 for guessing. The
planted cases use a quarter as many data sets.
"""

import argparse
import warnings
from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np
import pandas as pd
from scipy.special import expit

import bayesdif as bd

USUAL = partial(bd.simulate, 1000, 12)
SECOND = {"target": np.resize([1.0, 1.4, 1.8], 12), "second": [1.0] * 5 + [0] * 7}


def clustered(seed: int) -> pd.DataFrame:
    """Forty schools in each group differ in their trait, and a little in each item."""
    generator, school = np.random.default_rng(seed), np.arange(2000) // 25
    trait = generator.normal(0, 0.5, 80)[school] + generator.normal(0, 0.87, 2000)
    taught = generator.normal(0, 0.35, (80, 12))[school]
    chance = expit(np.outer(trait, SECOND["target"]) + np.linspace(-1, 1, 12) + taught)
    frame = pd.DataFrame(1 * (generator.random(chance.shape) < chance)).add_prefix("I")
    return frame.assign(group=school % 2, school=school, w=generator.lognormal(0, 0.4, 2000))


# For each: the data, the options of the fit, and the words that name the misfit.
CASES: dict[str, tuple[Callable[..., pd.DataFrame], dict[str, Any], str | None]] = {
    "default": (USUAL, {}, None),
    "no-dif": (partial(USUAL, dif=0), {"anchors": "all"}, None),
    "graded": (
        partial(bd.simulate, 500, 6, dif=0, categories=4, missing=0.2),
        {"anchors": "all"},
        None,
    ),
    "clustered": (clustered, {"anchors": "all", "cluster": "school", "weights": "w"}, None),
    "uniform": (partial(USUAL, dif=[-0.64]), {"anchors": "all"}, "DIF in I01"),
    "crossing": (partial(USUAL, dif=0, slope_dif=[-0.7]), {"anchors": "all"}, "DIF in I01"),
    "second-trait": (partial(USUAL, slopes=SECOND, mean={"target": -0.5}), {}, "nuisance="),
    "guessing": (partial(bd.simulate, 2000, 20, family="3pl", dif=0), {"anchors": "all"}, "'3pl'"),
}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("cases", nargs="*", default=list(CASES))
    parser.add_argument("--sets", type=int, default=100)
    given = parser.parse_args()
    warnings.simplefilter("ignore", bd.ConvergenceWarning)
    for case in given.cases:
        make, options, words = CASES[case]
        frames = [make(seed=seed) for seed in range(given.sets // (4 if words else 1))]
        fits = bd.fit_many(frames, group="group", additions="none", seed=1, **options)
        tables = [fit.check() for fit in fits]
        alarms = np.mean([table["alarm"].any() for table in tables])
        named = np.mean([(words or "?") in " ".join(table.notes) for table in tables])
        kinds = pd.concat(
            t.loc[t["alarm"], "check"].drop_duplicates() for t in tables
        ).value_counts()
        print(
            f"{case}: an alarm in {alarms:.0%} of {len(tables)} data sets"
            + f", and the cause named in {named:.0%}" * bool(words),
            kinds.to_dict(),
            flush=True,
        )


if __name__ == "__main__":
    main()
