"""Simulation-based calibration of the tuned samplers: split HMC, or the one that goes by item.

    python scripts/study_calibration.py [--sets 200] [--by-item] [CASE ...]

Parameters are drawn from the prior and responses from them. If the sampler is right, each true
value's rank among the posterior draws is uniform. The priors of the items and of the groups' traits
are narrower than the defaults, so that the tests can be fitted; the others are the defaults.
"""

import argparse
import warnings
from dataclasses import replace
from typing import Any

import jax
import numpy as np
import pandas as pd
from scipy.stats import kstest

import bayesdif as bd
from bayesdif.checks.custom import as_frame
from bayesdif.checks.replicates import Blocks
from bayesdif.inference.by_item import suitability
from bayesdif.model.build import build_model
from bayesdif.model.program import prior_draws
from bayesdif.results.reported import reported

PRIORS = {
    "slope": (1.4, 0.3),
    "secondary_slope": (1.2, 0.25),
    "location": (0, 0.8),
    "log_gap": (0.2, 0.3),
    "group_mean_sd": 0.5,
    "group_log_sd_sd": 0.2,
}
LEARNED = {"slope": (1.5, 0.2, 0.2), "location": (0, 0.4, 0.7)}
# The first group is the largest, so that the data do not decide whose trait is standard.
CASES: dict[str, tuple[dict[str, Any], dict[str, Any]]] = {
    "2PL": ({"n": [301, 300], "items": 8}, {}),
    "graded": ({"n": [301, 300], "items": 5, "categories": 4}, {}),
    "three-groups": ({"n": [301, 300, 300], "items": 6}, {}),
    "two-traits": ({"n": [401, 400], "items": 7}, {"nuisance": ["I05", "I06", "I07"]}),
    "learned-priors": ({"n": [151, 150], "items": 12}, {"priors": PRIORS | LEARNED}),
    "shape": ({"n": [301, 300], "items": 8}, {"additions": "shape"}),
    "off-scale": ({"n": [301, 300], "items": 8}, {"additions": ["floor", "ceiling", "random"]}),
    "guessing": ({"n": [301, 300], "items": 8}, {"family": "3pl"}),
    "style": ({"n": [301, 300], "items": 5, "categories": 4}, {"additions": "style"}),
    "correlated": ({"n": [121, 120], "items": 24}, {"factors": {"a": "I0*", "b": "I[12]*"}}),
    "few-persons": ({"n": [41, 40], "items": 60}, {"priors": PRIORS | LEARNED}),
}


def ranks(case: str, sets: int, seed: int) -> tuple[pd.DataFrame, int]:
    """(data set, quantity), from 0 to 1; and how many fits did not converge."""
    design, options = CASES[case]
    options = {"group": "group", "priors": PRIORS, "additions": "none", "seed": seed} | options
    spec = bd.Spec.combine(None, **options)
    template = build_model(bd.audit(bd.simulate(**design, seed=0), spec), spec)
    blocks = Blocks(template)
    generator, frames = np.random.default_rng(seed), {}
    with jax.enable_x64(True):
        truths = prior_draws(template.table, sets, seed)
    for k, truth in enumerate(truths):
        made = blocks.replicate(template.equations.standardize(truth), generator)
        frame = as_frame(template, replace(template.responses, stored=blocks.joined(made).T))
        # Leaving out data sets for what they hold, and not for their truth, keeps ranks uniform.
        if (frame.nunique()[:-1] == design.get("categories", 2)).all():
            frames[k] = frame
    rows, fits = [], bd.fit_many(frames, spec=spec)
    for k, fit in fits.items():
        true = reported(fit.model, fit.posterior.contrasts, truths[k, None])
        row = {}
        for name, value in true.items():
            draws = fit.posterior.pooled(name).reshape(-1, value.size)
            below = (draws < value.ravel()).mean(axis=0)
            row |= {(name, j): below[j] for j in np.flatnonzero(np.ptp(draws, axis=0) > 1e-9)}
        rows.append(row)
    return pd.DataFrame(rows), sum(not fit.converged for fit in fits.values())


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("cases", nargs="*", default=list(CASES))
    parser.add_argument("--sets", type=int, default=200)
    parser.add_argument("--seed", type=int, default=1)
    parser.add_argument("--by-item", action="store_true", help="however short the test is")
    given = parser.parse_args()
    suitability.pays = lambda model: given.by_item
    warnings.simplefilter("ignore", bd.ConvergenceWarning)
    for case in given.cases:
        found, unsettled = ranks(case, given.sets, given.seed)
        p = found.apply(lambda own: kstest(own.dropna(), "uniform").pvalue)
        tenths = np.histogram(found.stack().dropna(), 10, (0, 1))[0] / found.count().sum()
        inside = (found - 0.5).abs().lt(0.475).sum().sum() / found.count().sum()
        print(
            f"{case}: {len(found)} data sets ({unsettled} not converged), {len(p)} quantities. "
            f"p < 0.05 for {(p < 0.05).mean():.1%}; smallest p x quantities {p.min() * len(p):.2f} "
            f"({p.idxmin()[0]}). In the central 95%: {inside:.1%}. "
            f"Tenths: {(100 * tenths).round(1)}",
            flush=True,
        )


if __name__ == "__main__":
    main()
