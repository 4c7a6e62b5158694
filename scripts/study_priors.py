"""Priors for the shifts, compared where the likelihood is taken to be normal.

    python scripts/study_priors.py [SETS]

The designs are those of study_accuracy.py's tuning grid, with uniform DIF in 2PL items. Each
item's estimate is its shift, plus its slope times the linking, plus noise. Every prior is a
mixture of normals given a few hyperparameters, so the posterior is a sum over a grid.
"""

import itertools
import sys
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from scipy.special import expit, ndtr, softmax
from scipy.stats import beta, halfcauchy, norm
from study_accuracy import BOUND, designs

LINKINGS = np.linspace(-1, 1, 101)
SPIKE = 0.05


class Prior(NamedTuple):
    """(setting of the hyperparameters, component). The settings are equally likely."""

    weight: np.ndarray
    mean: np.ndarray
    sd: np.ndarray


def quantiles(distribution: Any, count: int) -> np.ndarray:
    return distribution.ppf((np.arange(count) + 0.5) / count)


def spike_and_slab(centres: Any, scales: Any, share: tuple[float, float] = (1, 3)) -> Prior:
    settings = np.array(list(itertools.product(quantiles(beta(*share), 8), centres, scales)))
    inside, centre, scale = settings.T
    parts = (1 - inside, inside), (0 * centre, centre), (0 * scale + SPIKE, scale)
    return Prior(*map(np.column_stack, parts))


def horseshoe() -> Prior:
    sd = np.outer(quantiles(halfcauchy(scale=0.1), 8), quantiles(halfcauchy(), 16))
    return Prior(np.full(sd.shape, 1 / 16), 0 * sd, sd)


def two_sided(slab: float, lean: float) -> Prior:
    shares = itertools.product(quantiles(beta(1, 3), 8), quantiles(beta(3, 3), 8))
    weight = np.array([(1 - real, real * upper, real * (1 - upper)) for real, upper in shares])
    mean, sd = slab * lean * np.array([0, 1, -1]), [SPIKE, *[slab * (1 - lean**2) ** 0.5] * 2]
    return Prior(weight, *(np.tile(each, (len(weight), 1)) for each in (mean, sd)))


SIZES = {
    "0.5 to 1": lambda generator, count: generator.uniform(0.5, 1, count),
    "exponential, mean 0.5": lambda generator, count: generator.exponential(0.5, count),
}
PRIORS = {
    "two-sided slab (default)": two_sided(0.9, 0.8),
    "one normal slab": spike_and_slab([0], [0.8]),
    "horseshoe": horseshoe(),
    "learned scale": spike_and_slab([0], 0.8 * np.exp(quantiles(norm(0, 0.5), 5))),
    "learned centre": spike_and_slab(quantiles(norm(0, 0.6), 8), [0.5]),
    "learned centre and scale": spike_and_slab(quantiles(norm(0, 0.6), 8), [0.3, 0.5, 0.8]),
}


def analyse(design: Any, sizes: str, seed: int) -> pd.DataFrame:
    generator, items, n = np.random.default_rng(seed), design["items"], np.array(design["n"])
    slope, location = generator.uniform(0.9, 2.0, items), generator.uniform(-1.3, 1.3, items)
    planted = np.arange(items) < round(design["share"] * items)
    sign = np.resize([-1, 1] if design["direction"] == "balanced" else [-1], items)
    shift = sign * planted * SIZES[sizes](generator, items)
    trait = np.add.outer([0, design["impact"]], quantiles(norm(), 20))[..., None]
    information = ((p := expit(slope * trait + location)) * (1 - p)).mean(axis=1)
    variance = (1.1 / (n[:, None] * information)).sum(axis=0)
    estimate = generator.normal(shift, np.sqrt(variance))
    mean_sd = np.sqrt((1 / n).sum())  # What the persons' sampling adds to the linking's error.
    mean_error = generator.normal(0, mean_sd)
    rows = {}
    for name, prior in PRIORS.items():
        # (linking, setting, component, item)
        apart = (estimate - LINKINGS[:, None] * slope)[:, None, None] - prior.mean[..., None]
        total = prior.sd[..., None] ** 2 + variance
        density = prior.weight[..., None] / np.sqrt(total) * np.exp(-0.5 * apart**2 / total)
        weight = softmax(np.log(density.sum(axis=2) + 1e-300).sum(axis=-1))
        linking, setting = np.nonzero(weight > 1e-3 * weight.max())
        chance, kept = density[linking, setting], 1 - variance / total[setting]
        weight = weight[linking, setting] / weight[linking, setting].sum()
        chance *= weight[:, None, None] / chance.sum(axis=1, keepdims=True)
        mean = prior.mean[setting, :, None] + kept * apart[linking, setting]
        below = [
            (chance * ndtr((at - mean) / np.sqrt(kept * variance))).sum(axis=(0, 1))
            for at in (shift, -BOUND, BOUND)
        ]
        flagged = below[1] + 1 - below[2] > 0.5
        mean_below = weight @ ndtr((-mean_error - LINKINGS[linking]) / mean_sd)
        rows[name] = pd.DataFrame(
            {
                "misclassified": flagged != (np.abs(shift) > BOUND),
                "false, up to 30% DIF": np.where(
                    ~planted & (design["share"] <= 0.3), flagged, np.nan
                ),
                "covers mean": abs(mean_below - 0.5) < 0.475,
                "covers DIF items": np.where(planted, np.abs(below[0] - 0.5) < 0.475, np.nan),
                "RMSE x 100": ((chance * mean).sum(axis=(0, 1)) - shift) ** 2,
            }
        )
    return pd.concat(rows, names=["prior"])


def main(sets: int) -> None:
    for sizes in SIZES:
        made = (analyse(design, sizes, k) for k, design in designs("tune", sets, 0).iterrows())
        means = pd.concat(made).groupby("prior", sort=False).mean()
        means["RMSE x 100"] **= 0.5
        print(f"Shifts: {sizes}\n{(100 * means).round(2).to_string()}")


if __name__ == "__main__":
    main(int(sys.argv[1]) if len(sys.argv) > 1 else 2000)
