"""How often 95% intervals cover the truth under unequal weights and clustering.

    python scripts/study_coverage.py [REPLICATIONS] [short | long] [DESIGN ...]

There are 80 schools of 20 pupils. The short test has 12 binary items. Its first six are anchors, so
that the intervals of the other six show the design's effect and not the sparsity prior's. The long
test has 110 items and no anchors, and is fitted item by item. Ten of them have DIF in group 1.
"""

import sys
import warnings
from typing import NamedTuple

import numpy as np
import pandas as pd

import bayesdif as bd

SCHOOLS, PUPILS, MEAN = 80, 20, -0.5
EFFECTS = {
    "short": np.array([0] * 9 + [-0.7, 0.5, -0.4]),
    "long": np.append(np.zeros(100), np.resize([-0.7, 0.6], 10)),
}


class Design(NamedTuple):
    weighted: bool
    clustered: bool
    groups: int = 2
    mixed: bool = False
    """Whether each school has pupils of all groups."""
    ignored: bool = False
    covariate: bool = False
    """Whether the fit has one of the schools, which has no effect."""


DESIGNS = {
    "weights": Design(True, False),
    "clusters": Design(False, True),
    "both": Design(True, True),
    "both, ignored": Design(True, True, ignored=True),
    "mixed": Design(True, True, mixed=True),
    "mixed, ignored": Design(True, True, mixed=True, ignored=True),
    "mixed, covariate": Design(True, True, mixed=True, covariate=True),
    "four": Design(True, True, groups=4),
    "four, mixed": Design(True, True, groups=4, mixed=True),
    "four, ignored": Design(True, True, groups=4, ignored=True),
}


def locations(items: int) -> np.ndarray:
    return np.resize([-1, 0, 1], items)


def sample(generator: np.random.Generator, design: Design, effect: np.ndarray) -> pd.DataFrame:
    school, items = np.repeat(np.arange(SCHOOLS), PUPILS), len(effect)
    group = (np.arange(len(school)) if design.mixed else school) % design.groups
    focal, between = group % 2, 0.3 * design.clustered
    # Abler pupils are oversampled: drawing their own part from N(tilt, 1) needs these weights.
    tilt = 0.5 * design.weighted * focal
    own = generator.normal(tilt)
    weight = np.exp(-tilt * own + generator.normal(0, 0.5 * design.weighted, len(own)))
    trait = (
        MEAN * focal
        + np.sqrt(between) * generator.normal(size=SCHOOLS)[school]
        + np.sqrt(1 - between) * own
    )
    # Part of each item's logistic noise is shared in a school, which leaves its curve as it is.
    noise = generator.logistic(size=(len(school), items))
    shared = generator.logistic(size=(SCHOOLS, items))[school]
    share = design.clustered * (0.2 if items < 50 else np.resize([0.2, 0.3, 0.4, 0.5], items))
    noise = np.where(generator.random(noise.shape) < share, shared, noise)
    logits = np.linspace(1, 1.8, items) * trait[:, None] + locations(items)
    right = noise < logits + np.outer(group == 1, effect)
    frame = pd.DataFrame(right).add_prefix("I")
    return frame.assign(group=group, school=school, weight=weight, private=school % 4 < 2)


def covers(fit: bd.Fit, effect: np.ndarray) -> dict[str, float]:
    def inside(table: pd.DataFrame, name: str, truth: object) -> pd.Series:
        return (table[f"{name}_low"] <= truth) & (table[f"{name}_high"] >= truth)

    impact, dif, items = fit.impact().iloc[1:], fit.dif(), fit.parameters().query("group == 0")
    slopes, intercepts = (items[items["parameter"] == name] for name in ("slope", "intercept"))
    truth = effect[dif["item"].str[1:].astype(int)] * (dif["group"] == 1)
    is_free = dif["effect_low"] < dif["effect_high"]
    return {
        "mean": inside(impact, "mean", MEAN * impact["group"].isin([1, 3])).mean(),
        "SD": inside(impact, "sd", 1).mean(),
        "slope": inside(slopes, "estimate", np.linspace(1, 1.8, len(effect))).mean(),
        "intercept": inside(intercepts, "estimate", locations(len(effect))).mean(),
        "effect": inside(dif, "effect", truth)[is_free].mean(),
        "effect with DIF": inside(dif, "effect", truth)[truth != 0].mean(),
        "direct": inside(dif, "direct", truth)[is_free].mean(),
        "false flags": dif["flagged"][is_free & (truth == 0)].mean(),
    }


def main(replications: int, test: str, names: list[str]) -> None:
    options = {"anchors": "I[0-5]"}
    if test == "long":
        options = {"chains": 2, "max_draws": 200}  # Enough for an interval's ends, on average.
        warnings.simplefilter("ignore", bd.ConvergenceWarning)
    for name in names:
        design, generator = DESIGNS[name], np.random.default_rng(2027)
        frames = [sample(generator, design, EFFECTS[test]) for _ in range(replications)]
        survey = {
            "weights": "weight" if design.weighted and not design.ignored else None,
            "cluster": "school" if design.clustered and not design.ignored else None,
            "covariates": ["private"] * design.covariate,
        }
        fits = bd.fit_many(
            frames, items="I*", group="group", reference=0, seed=1, **options, **survey
        )
        shares = pd.DataFrame([covers(fit, EFFECTS[test]) for fit in fits]).mean()
        print(f"{name:15}", ", ".join(f"{k} {v:.1%}" for k, v in shares.items()), flush=True)


if __name__ == "__main__":
    count, test, *names = [*sys.argv[1:], *["200", "short"][len(sys.argv) - 1 :]]
    main(int(count), test, names or list(DESIGNS))
