"""bayesdif's methods at their defaults. Effects are in log-odds, and favour the focal group."""

import warnings
from typing import Any

import numpy as np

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


def classical(name: str, case: Case) -> dict[str, Any]:
    method = getattr(bd.classical, name)
    return {"items": method(case.frame, group="group", reference=case.reference)}


def mantel_haenszel(case: Case) -> dict[str, Any]:
    """Or for ordered items Mantel's test, whose effect is not in log-odds."""
    if case.frame.drop(columns="group").nunique().max() <= 2:
        table = classical("mantel_haenszel", case)["items"]
        effect, matters = table["effect"] / 2.35, table["ets_class"].isin(["B", "C"])
    else:
        table = classical("mantel", case)["items"]
        effect, matters = np.nan, table["standardized"].abs() > 0.17
    return {"items": table[["item", "group", "flagged"]].assign(effect=effect, matters=matters)}
