"""Each classical test's false-positive rate and power, at its defaults and a nominal 5%.

    python scripts/study_classical.py [REPLICATIONS]

There are 1,000 persons in each group and 2PL items whose slopes run from 0.6 to 2.2. With impact,
the focal mean is -1. Power is for one item of middling slope whose log-odds move by -0.5
(uniform), or whose slope falls from 1.4 to 0.7 so that the curves cross at the focal mean.
"""

import sys
from functools import partial

import numpy as np
import pandas as pd

import bayesdif as bd
from bayesdif import classical

ON_DATA = {
    "mantel_haenszel": classical.mantel_haenszel,
    "mantel": classical.mantel,
    "generalized_mh": classical.generalized_mh,
    "standardization": classical.standardization,
    "loglinear": classical.loglinear,
    "logistic": classical.logistic,
    "discriminant": classical.discriminant,
    "sibtest": classical.sibtest,
    "sibtest, crossing": partial(classical.sibtest, test="crossing"),
    "delta_plot": classical.delta_plot,
    "likelihood_ratio": classical.likelihood_ratio,
    "draba": classical.draba,
    "linn_harnisch": classical.linn_harnisch,
}
ON_LINKED = {
    "lord": classical.lord,
    "raju": classical.raju,
    "raju, signed": partial(classical.raju, test="signed"),
    "raju, unsigned": partial(classical.raju, test="unsigned"),
    "hulin_drasgow_komocar": classical.hulin_drasgow_komocar,
    "hulin_drasgow_komocar, F": partial(classical.hulin_drasgow_komocar, published=True),
}
DESIGNS = {"30 items": (30, 0, True), "30, impact": (30, -1, True), "8, impact": (8, -1, False)}


def flags(items: int, mean: float, with_dif: bool, seed: int) -> pd.DataFrame:
    """(item, method). With DIF, the first item's is uniform and the second's crosses."""
    generator = np.random.default_rng(seed)
    slopes = np.append([1.4, 1.4], generator.permutation(np.linspace(0.6, 2.2, items - 2)))
    intercepts = np.append([0, -1.4 * mean], generator.uniform(-1, 1.5, items - 2))
    dif = {"dif": [-0.5], "slope_dif": [0, -0.7]} if with_dif else {}
    data = bd.simulate(
        1000, slopes={"trait": slopes}, intercepts=intercepts, mean=mean, seed=seed, **dif
    )
    linked = classical.link(data, group="group")
    found = {name: method(data, group="group") for name, method in ON_DATA.items()}
    found |= {name: method(linked) for name, method in ON_LINKED.items()}
    return pd.DataFrame({name: table["flagged"] for name, table in found.items()})


def whole_test_flags(seed: int) -> dict[str, bool]:
    """How often the checks of a whole test reject one trait without DIF, and how often two."""
    found = {}
    for name, secondary in (("false", 0.0), ("power", 1.2)):
        slopes = {"a": np.resize([0.8, 1.3, 1.8], 24), "b": [secondary] * 6 + [0] * 18}
        data = bd.simulate(1000, slopes=slopes, mean={"a": -1, "b": -1}, seed=seed)
        one = data[data["group"] == "G1"].drop(columns="group")
        for method, table in (
            ("dimtest", classical.dimtest(one, replications=59, seed=seed)),
            ("dimtest, stout", classical.dimtest(one, method="stout", seed=seed)),
            ("conditional_association", classical.conditional_association(one)),
            ("rosenbaum_order", classical.rosenbaum_order(data, group="group")),
            ("rosenbaum_odds", classical.rosenbaum_odds(data, group="group")),
        ):
            found[f"{method}: {name}"] = table["flagged"].any()
    return found


def main(replications: int) -> None:
    columns = {}
    for name, design in DESIGNS.items():
        rates = sum(flags(*design, seed) * 1.0 for seed in range(replications)) / replications
        columns[name, "false"] = rates[2:].mean()
        if design[2]:
            columns[name, "uniform"], columns[name, "crossing"] = rates.iloc[0], rates.iloc[1]
    print((100 * pd.DataFrame(columns)).round(1).to_string(), flush=True)
    whole = pd.DataFrame([whole_test_flags(seed) for seed in range(replications)]).mean()
    print((100 * whole).round(1).to_string())


if __name__ == "__main__":
    main(int(sys.argv[1]) if len(sys.argv) > 1 else 100)
