"""Split HMC, or the item-by-item sampler, against stock NUTS, for every family and kind of design.

    python scripts/study_agreement.py [--by-item] [CASE ...]

Prints the largest difference in any reported quantity's mean or mean deviation, in Monte Carlo
standard errors. Each case has a few hundred such differences, so up to about 4 is agreement.
"""

import sys
from pathlib import Path

import numpy as np

import bayesdif as bd
from bayesdif.inference.by_item import suitability
from bayesdif.model.families import FAMILIES

sys.path.insert(0, str(Path(__file__).parent.parent / "tests"))
from helpers import disagreement

SECONDARY = {"slopes": {"a": [1.5] * 6, "b": [0, 0, 0, 1.5, 1.5, 1.5]}, "categories": 4}
SEPARATE = {
    "slopes": dict(zip("abc", np.kron(np.eye(3), [1.5, 2]), strict=True)),
    "categories": 4,
    "correlation": 0.5,
    "dif": 0,
}
CASES = {name: ({"family": name}, {"family": name}) for name in FAMILIES} | {
    "probit": ({"link": "probit"}, {"link": "probit"}),
    "four groups": ({"n": [120] * 4}, {}),
    "anchors": ({}, {"anchors": "I0[4-6]"}),
    "covariate": ({"n": [120] * 3}, {"covariates": "wave"}),
    "nuisance": (SECONDARY, {"nuisance": "I0[4-6]"}),
    "three traits": (
        SEPARATE,
        {"factors": {"a": "I0[12]", "b": "I0[34]", "c": "I0[56]"}, "anchors": "all"},
    ),
    "weights": ({}, {"weights": "weight", "cluster": "school"}),
    "shape": ({}, {"additions": "shape"}),
    "off-scale": ({}, {"additions": ["floor", "ceiling", "random"]}),
    "guessing": ({}, {"additions": "guessing"}),
    "style": ({"categories": 4}, {"additions": "style"}),
}

suitability.pays = lambda model: "--by-item" in sys.argv
for case in [name for name in sys.argv[1:] if name != "--by-item"] or CASES:
    design, options = CASES[case]
    frame = bd.simulate(**{"n": 200, "items": 6, "dif": [-1.0], "seed": 1, **design})
    row = np.arange(len(frame))
    frame = frame.assign(wave=row % 2, weight=1 + row % 3, school=row // 5)
    options = {
        "items": "I*",
        "group": "group",
        "max_draws": 20_000,
        "seed": 2,
        "additions": "none",
        **options,
    }
    tuned = bd.fit(frame, min_ess=2000, **options)
    stock = bd.fit(frame, sampler="nuts", min_ess=600, **options)
    print(f"{case:12} {disagreement(tuned, stock):.1f}", flush=True)
