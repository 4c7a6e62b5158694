"""How often 95% intervals cover the truth under unequal weights and clustering.

    python scripts/study_coverage.py [REPLICATIONS]

Two groups of 40 schools of 20 pupils answer 12 binary items. The first six are anchors, so that
the intervals of the other six show the design's effect and not the sparsity prior's.
"""

import sys

import numpy as np
import pandas as pd

import bayesdif as bd

ITEMS, SCHOOLS, PUPILS, MEAN = 12, 80, 20, -0.5
EFFECT = np.array([0] * 9 + [-0.7, 0.5, -0.4])


def sample(generator: np.random.Generator, weighted: bool, clustered: bool) -> pd.DataFrame:
    school = np.repeat(np.arange(SCHOOLS), PUPILS)
    focal, between = school % 2, 0.3 * clustered
    # Abler pupils are oversampled: drawing their own part from N(tilt, 1) needs these weights.
    tilt = 0.5 * weighted * focal
    own = generator.normal(tilt)
    weight = np.exp(-tilt * own + generator.normal(0, 0.5 * weighted, len(own)))
    trait = (
        MEAN * focal
        + np.sqrt(between) * generator.normal(size=SCHOOLS)[school]
        + np.sqrt(1 - between) * own
    )
    # Part of each item's logistic noise is shared in a school, which leaves its curve as it is.
    noise = generator.logistic(size=(len(school), ITEMS))
    shared = generator.logistic(size=(SCHOOLS, ITEMS))[school]
    noise = np.where(generator.random(noise.shape) < 0.2 * clustered, shared, noise)
    right = noise < np.linspace(1, 1.8, ITEMS) * trait[:, None] + np.resize(
        [-1, 0, 1], ITEMS
    ) + np.outer(focal, EFFECT)
    return pd.DataFrame(right).add_prefix("I").assign(group=focal, school=school, weight=weight)


def covers(fit: bd.Fit) -> tuple[float, float]:
    mean, dif = fit.impact().iloc[1], fit.dif()
    inside = (dif["effect_low"] <= EFFECT) & (dif["effect_high"] >= EFFECT)
    return mean["mean_low"] <= MEAN <= mean["mean_high"], inside[6:].mean()


def main(replications: int) -> None:
    for name, weighted, clustered, design in (
        ("weights", True, False, {"weights": "weight"}),
        ("clusters", False, True, {"cluster": "school"}),
        ("both", True, True, {"weights": "weight", "cluster": "school"}),
        ("both, ignored", True, True, {}),
    ):
        generator = np.random.default_rng(2027)
        frames = [sample(generator, weighted, clustered) for _ in range(replications)]
        fits = bd.fit_many(
            frames, items="I*", group="group", reference=0, anchors="I[0-5]", seed=1, **design
        )
        mean, effect = np.mean(list(map(covers, fits)), axis=0)
        print(f"{name:14} group mean {mean:.1%}, item effects {effect:.1%}", flush=True)


if __name__ == "__main__":
    main(int(sys.argv[1]) if len(sys.argv) > 1 else 200)
