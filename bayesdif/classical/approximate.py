"""The methods that treat trait estimates as known: Linn-Harnisch and Hulin-Drasgow-Komocar."""

from typing import Any

import numpy as np
from scipy.special import fdtrc

from bayesdif.classical import flagging, wald
from bayesdif.classical.calibration import calibrate
from bayesdif.classical.options import Flagging, refuse_unused, require_choice
from bayesdif.classical.report import Report
from bayesdif.classical.strata import quadratic_form, ratio
from bayesdif.data.intake import Table
from bayesdif.data.labels import Label
from bayesdif.effects.items import category_points
from bayesdif.errors import DataError


def linn_harnisch(
    data: Table,
    items: Any = None,
    group: Label | None = None,
    reference: Label | None = None,
    *,
    intervals: int = 5,
    **options: Any,
) -> Report:
    """Each focal group's residuals from a calibration without DIF. It suits small groups.

    `effect` is observed minus expected points (Eq 42) and `z` the mean standardized residual
    (Eq 44); `effect1`, `z1`, ... are the same in equally filled `intervals` of the trait.
    The test takes n z^2 as chi-square, which is conservative.
    """
    require_choice("number of intervals", intervals, range(1, 51))
    refuse_unused(options, ("anchors", "purify", "rounds"))
    chosen = Flagging.parse({name: options.pop(name, None) for name in ("alpha", "adjust")})
    if group is None:
        raise DataError("There are no groups to compare. Name them with group=.")
    pooled = calibrate(data, items, group, reference, **options)
    responses, layout, eap = pooled.responses, pooled.model.items, pooled.persons.eap
    (focal, who), scores, sums = flagging.against_reference(responses), responses.scores(), []
    for g in focal:
        rows = responses.members[g]
        moments = [
            np.vecmat(
                category_points(layout, batch) ** np.c_[1, 2].T[..., None],
                np.exp(batch.log_probabilities(pooled.estimates[g], eap[rows])),
            )
            for batch in layout.batches
        ]
        mean, square = layout.in_item_order(moments, axis=1)
        residual = scores[rows].T - mean
        terms = np.nan_to_num(
            [residual, residual / np.sqrt(np.maximum(square - mean**2, 1e-12)), ~np.isnan(residual)]
        )
        sums.append(terms @ (_intervals(eap[rows], intervals) * responses.frequency[rows, None]))
    parts = np.stack(sums, axis=1)
    with np.errstate(invalid="ignore"):
        (effect, z), by_interval = (
            parts[:2].sum(axis=-1) / parts[2].sum(axis=-1),
            parts[:2] / parts[2],
        )
    alone = (responses.answered[focal] == 0) | (
        responses.answered[focal] == responses.answered.sum(axis=0)
    )
    note = np.select(
        [alone, pooled.unstable[focal] | (not pooled.converged)],
        ["not given to both groups", "the calibration did not converge"],
        "",
    )
    columns = {
        **who,
        "n": responses.answered[focal],
        "df": 1,
        "effect": effect,
        "z": z,
        "note": note,
    }
    columns["statistic"] = np.where(note == "", z**2 * parts[2].sum(axis=-1), np.nan)
    for name, values in zip(("effect", "z"), by_interval, strict=True):
        columns |= {f"{name}{k + 1}": values[..., k] for k in range(intervals)}
    return wald.reported(columns, pooled, chosen)


def hulin_drasgow_komocar(
    data: wald.Source,
    items: Any = None,
    group: Label | None = None,
    reference: Label | None = None,
    *,
    intervals: int = 8,
    weighted: bool = True,
    **options: Any,
) -> Report:
    """Whether a binary item's empirical logits lie on one line in both groups (Eq 45-46).

    It takes the options of `link`. By default each logit is weighted by its precision, and the test
    is chi-square. `weighted=False` gives the published F test, which takes them as equal.
    `effect` is the difference between the lines at the focal group's mean.
    """
    require_choice("number of intervals", intervals, range(3, 51))
    found, chosen = wald.on_one_scale(
        data, {"items": items, "group": group, "reference": reference, **options}
    )
    responses, eap = found.responses, found.persons.eap
    (focal, who), lines = flagging.against_reference(responses), []
    for rows in responses.members:
        inside = _intervals(eap[rows], intervals) * responses.frequency[rows, None]
        wrong, right = ((k == responses.values[rows].T) @ inside for k in (0, 1))
        given = ~np.isnan(responses.values[rows].T)
        design = np.stack(
            [np.ones_like(right), ratio((given * eap[rows]) @ inside, given @ inside)], axis=-1
        )
        logits = np.log((right + 0.5) / (wrong + 0.5))
        weights = (right + wrong > 0) * (
            1 / (1 / (right + 0.5) + 1 / (wrong + 0.5)) if weighted else 1
        )
        covariance = np.linalg.pinv((design * weights[..., None]).mT @ design)
        line = np.matvec(covariance, np.vecmat(weights * logits, design))
        left = (weights * (logits - np.matvec(design, line)) ** 2).sum(axis=-1)
        lines.append((line, covariance, left, (weights > 0).sum(axis=-1) - 2))
    line, covariance, left, freedom = (np.array(each) for each in zip(*lines, strict=True))
    base = responses.baseline
    gap = line[focal] - line[base]
    statistic = quadratic_form(gap, covariance[focal] + covariance[base], 0)[0]
    binary = np.array([len(points) == 2 for points in responses.points])
    note = np.select(
        [~binary, np.minimum(freedom[focal], freedom[base]) < 1],
        ["not binary", "too few intervals hold answers"],
        "",
    )
    statistic = np.where(note == "", statistic, np.nan)
    effect = np.where(note == "", gap[..., 0] + gap[..., 1] * found.latent[focal, :1], np.nan)
    columns = {
        **who,
        "n": responses.answered[focal],
        "statistic": statistic,
        "df": 2,
        "effect": effect,
        "note": note,
    }
    if not weighted:
        residual_df = freedom[focal] + freedom[base]
        statistic = ratio(statistic * residual_df / 2, left[focal] + left[base])
        columns |= {
            "statistic": statistic,
            "p": fdtrc(2, residual_df, statistic),
            "residual_df": residual_df,
        }
    return wald.reported(columns, found, chosen)


def _intervals(values: np.ndarray, count: int) -> np.ndarray:
    """(person, interval): one-hot, about equally filled. Equal values stay together."""
    return np.eye(count)[np.searchsorted(np.quantile(values, np.arange(1, count) / count), values)]
