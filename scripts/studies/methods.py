"""bayesdif's methods at their defaults. Effects are in log-odds, and favour the focal group."""

import warnings
from typing import Any

import bayesdif as bd
from studies.runs import Case


def default_fit(case: Case) -> dict[str, Any]:
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", bd.ConvergenceWarning)
        fit = bd.fit(
            case.frame, group="group", reference=case.reference, seed=case.seed, progress=False
        )
    return {
        "items": fit.dif(),
        "groups": fit.impact(),
        "converged": bool(fit.converged),
        "additions": list(getattr(fit, "additions", None) or ()),
        "summary": str(fit),
    }
