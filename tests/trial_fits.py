"""Short fits that the tests of the plots and of the report share."""

from functools import cache

import numpy as np
import pytest

import bayesdif as bd

ODD_ITEMS = ["<script>", "$x_1$", r"$\bad{$", "=1+1", "A very long question " * 5 + "[1]"]


@cache
def odd_fit():
    """Awkward names, a tiny group, a covariate, an anchor, and three families of items."""
    sizes = {"$a$": 300, "_$b^$": 200, "</p><b>": 3}
    frame = bd.simulate(sizes, 5, categories=3, dif=[-1], seed=1).set_axis(
        ["group", *ODD_ITEMS], axis=1
    )
    noise = np.random.default_rng(1).normal(size=(2, len(frame)))
    frame[ODD_ITEMS] += 1
    frame = frame.assign(
        age=(40 + 5 * noise[0] + 4 * frame["<script>"]).round(-1) + np.sign(noise[1])
    )
    frame["=1+1"] = frame["=1+1"] + np.random.default_rng(2).normal(50, 0.5, len(frame))
    options = {"group": "group", "reference": "$a$", "covariates": "age", "anchors": [ODD_ITEMS[2]]}
    return _short(frame, family={"=1+1": "continuous", "$x_1$": "nominal"}, **options)


@cache
def two_trait_fit():
    nuisance = ["I06", "I07", "I08", "I09", "I10"]
    return _short(
        bd.datasets.camilli(1), group="group", nuisance=nuisance, link="probit", anchors="all"
    )


def _short(frame, **options):
    with pytest.warns(bd.ConvergenceWarning):
        return bd.fit(frame, max_draws=25, seed=1, **options)
