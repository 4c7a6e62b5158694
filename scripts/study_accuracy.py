"""The default fit beside the classical methods, on data with known DIF.

    python scripts/study_accuracy.py [--grid confirm] [--sets 360] [--seed 1] [--keep FOLDER]

Each data set has a design of its own: every factor of the grid takes each of its levels equally
often, independently of the others. The responses are made here, not by `bayesdif.simulate`.
"""

import argparse
import warnings
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from scipy.special import expit, logit

import bayesdif as bd

BOUND = 0.426
COMMON = {
    "share": [0, 0.1, 0.2, 0.3, 0.4],
    "direction": ["one-way", "balanced"],
    "form": ["uniform", "uniform", "crossing"],
    "responses": ["2PL", "2PL", "graded", "graded", "skewed", "3PL"],
}
GRIDS = {
    "tune": COMMON
    | {
        "n": [(250, 250), (500, 500), (1000, 250), (1000, 1000), (2000, 500), (2000, 2000)],
        "items": [10, 20, 40],
        "impact": [0, -0.5, -1],
    },
    "confirm": COMMON
    | {
        "n": [(250, 250), (400, 400), (300, 1200), (800, 800), (2000, 250), (2000, 2000)],
        "items": [10, 20, 30, 40],
        "impact": [0, 0.5, -0.75, -1],
    },
}
# The range of the planted shifts, in log-odds, and the focal trait's SD.
SETTINGS = {"tune": ((0.5, 1.0), 1.0), "confirm": ((0.4, 1.1), 1.15)}


def designs(grid: str, sets: int, seed: int) -> pd.DataFrame:
    generator = np.random.default_rng(seed)
    return pd.DataFrame(
        {
            name: [levels[k] for k in generator.permutation(sets) % len(levels)]
            for name, levels in GRIDS[grid].items()
        }
    )


def simulate(design: Any, grid: str, seed: list[int]) -> tuple[pd.DataFrame, pd.DataFrame]:
    """The responses, and each item's true `effect` and `size` as `Fit.dif` defines them."""
    generator, items, (sizes, sd) = np.random.default_rng(seed), design["items"], SETTINGS[grid]
    slope, location = generator.uniform(0.9, 2.0, items), generator.uniform(-1.3, 1.3, items)
    steps = np.array([1.3, 0, -1.3] if design["responses"] == "graded" else [0.0])
    guessing = 0.2 * (design["responses"] == "3PL")
    planted = np.arange(items) < round(design["share"] * items)
    sign = np.resize([-1, 1] if design["direction"] == "balanced" else [-1], items) * planted
    crossing = design["form"] == "crossing"
    shift = sign * generator.uniform(*sizes, items) * (not crossing) * generator.choice([-1, 1])
    tilt = sign * generator.uniform(0.5, 0.8, items) * crossing

    def standard(count: int) -> np.ndarray:
        if design["responses"] == "skewed":
            return (generator.gamma(4, size=(count, 1)) - 4) / 2  # A skewness of 1.
        return generator.normal(size=(count, 1))

    def at_least(trait: np.ndarray, added: Any) -> np.ndarray:
        predictor = (slope * trait + location + added)[..., None] + steps
        return guessing + (1 - guessing) * expit(predictor)

    def focal(z: np.ndarray, differs: bool = True) -> np.ndarray:
        return at_least(design["impact"] + sd * z, (shift + tilt * z) * differs)

    chances = np.vstack([at_least(standard(design["n"][0]), 0), focal(standard(design["n"][1]))])
    frame = pd.DataFrame((generator.random((*chances.shape[:2], 1)) < chances).sum(axis=-1))
    frame = frame.add_prefix("I").assign(group=np.repeat(["R", "F"], design["n"]))
    z = standard(2000)
    z = (z - z.mean()) / z.std()
    gap = logit(focal(z)) - logit(focal(z, False))
    truth = {"true_effect": gap.mean(axis=(0, 2)), "true_size": np.sqrt((gap**2).mean(axis=(0, 2)))}
    return frame, pd.DataFrame(truth | {"planted": planted})


def classical(frames: dict[int, pd.DataFrame]) -> Iterator[pd.DataFrame]:
    """Each method purifies, as it does by default. Effects are in log-odds, where it has them."""
    for key, frame in frames.items():
        given = {"data": frame, "group": "group", "reference": "R"}
        binary = frame["I0"].max() == 1
        table = (bd.classical.mantel_haenszel if binary else bd.classical.mantel)(**given)
        large = (
            table["ets_class"].isin(["B", "C"]) if binary else table["standardized"].abs() > 0.17
        )
        effect = table["effect"] / 2.35 if binary else np.nan
        found = {"MH": table["flagged"], "ETS": table["flagged"] & large}
        found |= {"MH_effect": effect, "ETS_effect": effect}
        found["SIBTEST"] = bd.classical.sibtest(**given)["flagged"]
        for name, method in (("logistic", "logistic"), ("LR", "likelihood_ratio")):
            table = getattr(bd.classical, method)(**given)
            found |= {name: table["flagged"], f"{name}_effect": table["effect"]}
        yield pd.DataFrame(found).assign(data_set=key)


def default_fits(frames: dict[int, pd.DataFrame], seed: int) -> Iterator[pd.DataFrame]:
    for key, fit in bd.fit_many(frames, group="group", reference="R", seed=seed).items():
        focal = fit.impact().set_index("group").loc["F", ["mean", "mean_low", "mean_high"]]
        wanted = ["effect", "effect_low", "effect_high", "p_dif", "flagged", "converged"]
        renamed = {"flagged": "default", "effect": "default_effect"}
        yield fit.dif()[wanted].rename(columns=renamed).assign(data_set=key, **focal)


def kept(path: Path | None, work: Callable[[], Iterator[pd.DataFrame]]) -> pd.DataFrame:
    """The result of an earlier run, if there is one."""
    if path and path.exists():
        return pd.read_csv(path)
    table = pd.concat(work(), ignore_index=True)
    if path:
        path.parent.mkdir(parents=True, exist_ok=True)
        table.to_csv(path, index=False)
    return table


METHODS = ["default", "MH", "ETS", "logistic", "SIBTEST", "LR"]


def misclassified(rows: pd.DataFrame) -> pd.Series:
    """Percent. Planted DIF below the bound is left out: flagging it is neither right nor wrong."""
    rows = rows[~rows["planted"] | (rows["true_size"] > BOUND)]
    return 100 * rows[METHODS].ne(rows["planted"], axis=0).mean()


def coverage(rows: pd.DataFrame) -> pd.Series:
    sets, planted = rows.drop_duplicates("data_set"), rows[rows["planted"]]
    mean = sets["impact"].between(sets["mean_low"], sets["mean_high"])
    effect = planted["true_effect"].between(planted["effect_low"], planted["effect_high"])
    false = rows.loc[~rows["planted"], "default"]
    return 100 * pd.Series({"mean": mean.mean(), "DIF items": effect.mean(), "false": false.mean()})


def summarize(rows: pd.DataFrame) -> None:
    def show(title: str, table: Any, digits: int = 1) -> None:
        print(f"\n{title}\n{table.round(digits).to_string()}")

    errors = rows.filter(like="_effect").sub(rows["true_effect"], axis=0)
    errors = errors.drop(columns="true_effect").replace([np.inf, -np.inf], np.nan)
    errors.columns = errors.columns.str.removesuffix("_effect")
    overall = {
        "misclassified": misclassified(rows),
        "false, up to 30% DIF": 100
        * rows[~rows["planted"] & (rows["share"] <= 0.3)][METHODS].mean(),
        "found": 100 * rows[rows["true_size"] > BOUND][METHODS].mean(),
        "RMSE": (errors**2).mean() ** 0.5,
        "RMSE, binary": (errors[rows["responses"] != "graded"] ** 2).mean() ** 0.5,
        "RMSE, DIF items": (errors[rows["planted"]] ** 2).mean() ** 0.5,
    }
    show("Percent of items, and the error of the effect", pd.DataFrame(overall).loc[METHODS], 3)
    show("Coverage of the default's intervals, and its false flags", coverage(rows))
    bins = pd.cut(rows["p_dif"], [0, 0.05, 0.2, 0.4, 0.6, 0.8, 0.95, 1], include_lowest=True)
    by_bin = rows.assign(real=rows["true_size"] > BOUND).groupby(bins, observed=True)
    show(
        "Reliability", by_bin.agg(n=("real", "size"), p=("p_dif", "mean"), real=("real", "mean")), 3
    )
    hard = (rows["share"] == 0.4) & (rows["direction"] == "one-way")
    for factor in [*GRIDS["tune"], hard.rename("40% one-way")]:
        by_level = rows.groupby(factor)[rows.columns]
        show("By level", by_level.apply(misclassified).join(by_level.apply(coverage)))
    print(f"\nNot converged: {rows.loc[~rows['converged'], 'data_set'].nunique()} data sets")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--grid", choices=GRIDS, default="confirm")
    parser.add_argument("--sets", type=int, default=360)
    parser.add_argument("--seed", type=int, default=1)
    parser.add_argument("--keep", type=Path, help="A folder for the results, to resume from.")
    given = parser.parse_args()
    warnings.simplefilter("ignore", bd.ConvergenceWarning)
    parts = []
    for (items, graded), own in (table := designs(given.grid, given.sets, given.seed)).groupby(
        [table["items"], table["responses"] == "graded"]
    ):
        made = {k: simulate(row, given.grid, [given.seed, k]) for k, row in own.iterrows()}
        frames = {key: frame for key, (frame, _) in made.items()}
        found = [pd.concat([truth for _, truth in made.values()], ignore_index=True)]
        for work in (partial(classical, frames), partial(default_fits, frames, given.seed)):
            name = f"{given.grid}-{given.sets}-{given.seed}-{items}-{graded}-{work.func.__name__}"
            found.append(kept(given.keep and given.keep / f"{name}.csv", work))
        rows = pd.concat([*found[:2], found[2].drop(columns="data_set")], axis=1)
        parts.append(rows.join(own, on="data_set"))
    summarize(pd.concat(parts, ignore_index=True))


if __name__ == "__main__":
    main()
