"""The likelihood-ratio test of DIF."""

from collections.abc import Mapping
from typing import Any

import numpy as np
from threadpoolctl import threadpool_limits

from bayesdif.classical import flagging
from bayesdif.classical.calibration import linking_anchors, model_notes, read_model
from bayesdif.classical.options import Flagging
from bayesdif.classical.report import Report
from bayesdif.classical.wald import effect_columns
from bayesdif.data.intake import Table
from bayesdif.data.labels import Label
from bayesdif.effects.columns import Columns, labels
from bayesdif.errors import DataError
from bayesdif.inference.marginal import LOG_SD, MEAN, Problem, Solution

_TOLERANCE = 1e-4
_FARTHEST = 6


def likelihood_ratio(
    data: Table,
    items: Any = None,
    group: Label | None = None,
    reference: Label | None = None,
    *,
    sets: Mapping[str, Any] | None = None,
    **options: Any,
) -> Report:
    """Whether freeing an item's parameters in all groups raises the likelihood, for any `family=`.

    Given `anchors=`, each other item is tested against the fit in which all of those are free.
    Otherwise all other items are the anchors, less those that purification finds. `sets`
    ({name: items}) tests several items at once. `log_likelihood` is that of the freer fit, and with
    two groups `effect`, `size` and `points` are those of `Fit.dif`.
    """
    chosen = Flagging.parse({k: v for k, v in options.items() if k in Flagging.model_fields})
    rest = {k: v for k, v in options.items() if k not in Flagging.model_fields}
    model = read_model(data, {"items": items, "group": group, "reference": reference, **rest})[0]
    responses, each_item = model.responses, np.eye(len(model.anchors), dtype=bool)
    if len(responses.groups) < 2:
        raise DataError("There are no groups to compare. Name them with group=.")
    named = chosen.anchors not in ((), ("all",))
    problem, solved = Problem(model), dict[bytes, Solution]()

    def fitted(free: np.ndarray, near: Solution | None) -> Solution:
        if (key := free.tobytes()) not in solved:
            layout = problem.layout(free)
            found = (
                problem.solve(layout)
                if near is None
                else problem.maximize(layout, near, _TOLERANCE)
            )
            solved[key] = found._replace(information=None)
        return solved[key]

    def tests(anchors: np.ndarray, studied: np.ndarray) -> Columns:
        base = fitted(~linking_anchors(responses, anchors), next(iter(solved.values()), None))
        base, rows = base._replace(information=problem.information(base)), []
        for own in studied:
            masks = ~anchors | own, ~anchors & ~own
            df = problem.count(problem.layout(masks[0])) - problem.count(problem.layout(masks[1]))
            row = {"df": df, "statistic": np.nan, "log_likelihood": np.nan, "note": ""}
            if named and not sets and anchors[own].all():
                freer, row["note"] = base, "anchor"
            elif df <= 0 or masks[0].all():
                freer, row["note"] = base, "not given to two groups, or no anchor is left"
            else:
                freer, stricter = (fitted(mask, base) for mask in masks)
                row |= _compared(freer, stricter, own[model.items.owner])
            latent = np.column_stack([freer.values[:, MEAN], np.exp(freer.values[:, LOG_SD])])
            sizes = effect_columns(
                model, freer.values[:, :MEAN], latent, np.full(len(own), row["note"] != "")
            )
            totals = {"n": np.max, "points": np.sum}
            rows.append({k: totals.get(k, np.mean)(v[own]) for k, v in sizes.items()} | row)
        return flagging.all_groups(responses) | {
            k: np.array([row[k] for row in rows]) for k in rows[0]
        }

    with threadpool_limits(1, "blas"):
        if sets and (named or not chosen.purify):
            anchors, history = responses.chosen(chosen.anchors) if named else model.anchors, None
            columns = {}
        else:
            columns, anchors, history = flagging.purify(
                lambda each: tests(each, each_item), responses, chosen
            )
        names, kept = labels(responses.items), ~anchors | (not named)
        if sets:
            masks = np.array([responses.chosen(v) for v in sets.values()])
            if not masks.any(axis=1).all():
                raise DataError("Every set needs an item that varies.")
            columns, names, kept = (
                flagging.flag(tests(anchors, masks), chosen),
                labels(sets),
                slice(None),
            )
    shown = {name: np.broadcast_to(values, len(names))[kept] for name, values in columns.items()}
    return flagging.report(shown, names[kept], chosen, model_notes(model), history)


def _compared(freer: Solution, stricter: Solution, own: np.ndarray) -> dict[str, Any]:
    statistic = 2 * (freer.height - stricter.height)
    if not (freer.converged and stricter.converged and statistic > -0.01):
        return {"note": "did not converge"}
    separated = np.ptp(freer.values[:, :MEAN][:, own], axis=0).max() > _FARTHEST
    note = "separation: an estimate is not finite, and the test is rough" * bool(separated)
    return {"statistic": max(statistic, 0), "log_likelihood": freer.log_likelihood, "note": note}
