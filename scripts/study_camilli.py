"""Recovery of the focal group's trait distribution in the design of Camilli (1992).

    python scripts/study_camilli.py [REPLICATIONS]

The posterior mean of a fit with invariant items, beside the paper's estimator and its repair.
"""

import sys

import numpy as np
import pandas as pd

import bayesdif as bd

OPTIONS = {"group": "group", "nuisance": ["I06", "I07", "I08", "I09", "I10"]}
TRUTH = pd.Series({"target mean": 0, "nuisance mean": -1, "target SD": 0.5, "nuisance SD": 1.5})


def focal(table: pd.DataFrame, ending: str = "") -> np.ndarray:
    return table.loc[table["group"] == "G2", [f"mean{ending}", f"sd{ending}"]].to_numpy().ravel("F")


def replicate(data: pd.DataFrame, fit: bd.Fit) -> dict[str, np.ndarray]:
    impact = fit.impact()
    found = {
        "posterior": focal(impact),
        "covered": (focal(impact, "_low") <= TRUTH) & (focal(impact, "_high") >= TRUTH),
        "converged": np.full(len(TRUTH), fit.converged),
    }
    for estimator in ("published", "repaired"):
        try:
            found[estimator] = focal(
                bd.classical.latent_moments(data, estimator=estimator, **OPTIONS)
            )
        except bd.DataError:
            found[estimator] = np.full(len(TRUTH), np.nan)
    return found


def main(replications: int) -> None:
    frames = [bd.datasets.camilli(seed) for seed in range(1, replications + 1)]
    fits = bd.fit_many(frames, link="probit", anchors="all", seed=1, **OPTIONS)
    runs = list(map(replicate, frames, fits))
    found = {
        name: pd.DataFrame([list(run[name]) for run in runs], columns=TRUTH.index)
        for name in runs[0]
    }
    rows = {"truth": TRUTH} | {name: found.pop(name).mean() for name in ("covered", "converged")}
    for name, estimates in found.items():
        rows[f"{name}: mean"] = estimates.mean()
        rows[f"{name}: RMSE"] = ((estimates - TRUTH) ** 2).mean() ** 0.5
        rows[f"{name}: failed"] = estimates.isna().sum()
    print(pd.DataFrame(rows).T.round(3).to_string())


if __name__ == "__main__":
    main(int(sys.argv[1]) if len(sys.argv) > 1 else 100)
