"""The result of a predictive check: a table, with sentences."""

import numpy as np
import pandas as pd

from bayesdif.checks.advice import advice
from bayesdif.checks.custom import Given, by_name
from bayesdif.checks.discrepancies import FEWEST
from bayesdif.checks.p_values import ALARM
from bayesdif.checks.predictive import Predictive
from bayesdif.errors import DataError, counted, listing
from bayesdif.model.build import Model
from bayesdif.results.noted_table import NotedTable
from bayesdif.results.posterior import Posterior
from bayesdif.runtime.threads import without_blas_threads

_FEWEST_REPLICATES, _MOST_REPLICATES = 100, 100_000
_SHOWN = 10
_LARGE_SAMPLE = 10_000


class Checks(NotedTable):
    """A frame with a row per check. It shows its most extreme rows, and its `notes`."""

    def _brief(self) -> tuple[pd.DataFrame, list[str]]:
        shown = most_extreme(pd.DataFrame(self)).head(_SHOWN)
        named = {
            name: shown[name].where(shown[name].notna(), "") for name in ("item", "other", "group")
        }
        caption = f"Showing the {len(shown)} most extreme of {counted(len(self), 'row')}."
        return shown.assign(**named), [*self.notes, caption]


def most_extreme(rows: pd.DataFrame) -> pd.DataFrame:
    return rows.sort_values("z", key=np.abs, ascending=False)


def require_replicates(replicates: int) -> None:
    if not (
        isinstance(replicates, int | np.integer)
        and _FEWEST_REPLICATES <= replicates <= _MOST_REPLICATES
    ):
        raise DataError(
            f"replicates is {replicates}; choose a whole number from {_FEWEST_REPLICATES} to "
            f"{_MOST_REPLICATES:,}."
        )


def check_posterior(
    posterior: Posterior, replicates: int = 500, own: Given = None, seed: int | None = None
) -> Checks:
    """By default with the fit's own seed."""
    model, converged = posterior.model, posterior.convergence.converged
    seed = model.spec.seed if seed is None else seed
    return check(model, posterior.positions, replicates, own, seed, converged)


def check(
    model: Model,
    position: np.ndarray,
    replicates: int,
    own: Given,
    seed: int | None,
    converged: bool | None,
) -> Checks:
    """From draws (draw, slot). `converged` is None for those of the prior."""
    require_replicates(replicates)
    own = by_name(own)
    with without_blas_threads():
        predictive = Predictive(model, position, own, seed)
        rows = predictive.table(replicates)
    alarms = most_extreme(rows.loc[rows["alarm"]])
    notes = [
        f"{len(alarms):,} of {counted(len(rows), 'check')} raised an alarm, against "
        f"{replicates:,} replicates from the {'prior' if converged is None else 'posterior'}. "
        f"Where the model holds, the chance of any alarm is at most {ALARM:.0%}."
    ]
    if converged is not None:
        if not converged:
            notes.insert(0, "NOT CONVERGED: do not rely on these checks.")
        notes += advice(model, alarms, predictive.discrepancies.second_trait(predictive.observed))
        rows = rows.assign(converged=converged)
    if unexplained := [
        name for name in alarms["check"].unique() if converged is None or name in own
    ]:
        notes.append(f"The replicates are unlike the data in {listing(unexplained, 20)}.")
    if len(alarms) and converged is not None and len(model.responses.group) >= _LARGE_SAMPLE:
        notes.append("A large sample shows even trivial misfit: compare observed with expected.")
    if len(alarms) and model.responses.is_sparse:
        notes.append(
            "If the answers decided which items were given, as in an adaptive test, alarms are to "
            "be expected: the replicates lack that link."
        )
    if (paired := len(predictive.counter.paired)) < len(model.anchors):
        notes.append(f"Pairs were checked only among the {paired} items with the most responses.")
    if predictive.too_thin:
        notes.append(
            f"Left out {counted(predictive.too_thin, 'check')} on under {FEWEST} responses."
        )
    return Checks.of(rows, notes)
