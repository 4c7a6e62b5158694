"""The Wald statistic and the sizes of DIF in a calibration, as columns of a table."""

import numpy as np

from bayesdif.classical import flagging
from bayesdif.classical.irt.calibration import Calibration
from bayesdif.classical.irt.delta_method import propagated, stacked_parameters
from bayesdif.classical.observed_score.strata import quadratic_form
from bayesdif.classical.options import Flagging
from bayesdif.effects.items import item_effects
from bayesdif.model.build import Model
from bayesdif.model.items import rescale
from bayesdif.model.latent import Latent
from bayesdif.results.columns import Columns
from bayesdif.results.noted_table import NotedTable


def flagged_table(columns: Columns, calibration: Calibration, options: Flagging) -> NotedTable:
    flagged = flagging.add_flags(columns, options)
    return flagging.result_table(
        flagged, calibration.responses.items, options, calibration.notes, calibration.history
    )


def wald_columns(calibration: Calibration, form: str) -> Columns:
    responses, model = calibration.responses, calibration.model
    statistic, df, note = wald(calibration, form, flagging.against_reference(responses)[0])
    sizes = effect_columns(model, calibration.estimates, calibration.latent, np.isnan(statistic))
    return {
        **flagging.all_groups(responses),
        **sizes,
        "statistic": statistic,
        "df": df,
        "note": note,
    }


def wald(
    calibration: Calibration, form: str, focal: np.ndarray
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """(item,) each: some focal groups' chi-square against the reference, its df, and a note."""
    responses, items = calibration.responses, calibration.model.items
    values, errors = propagated(
        lambda at: stacked_parameters(items, at, form), calibration.estimates, calibration.errors
    )
    given = (responses.answered[focal] > 0) & (responses.answered[responses.baseline] > 0)
    gap, apart = (
        np.moveaxis(
            np.nan_to_num(each[..., focal, :, :] - each[..., [responses.baseline], :, :])
            * given[..., None],
            -3,
            -2,
        )
        for each in (values, errors)
    )
    apart = apart.reshape(*apart.shape[:2], -1)
    statistic, df = quadratic_form(
        gap.reshape(len(gap), -1), np.einsum("dip,diq->ipq", apart, apart), 1e-12
    )
    reasons = {
        "not given to both groups": ~given.any(axis=0),
        "anchor": df == 0,
        "separation: an estimate is not finite": calibration.unstable[
            [responses.baseline, *focal]
        ].any(axis=0),
        "the calibration did not converge": np.full(len(df), not calibration.converged),
    }
    note = flagging.first_reason(reasons)
    return np.where(note == "", statistic, np.nan), df, note


def effect_columns(
    model: Model, estimates: np.ndarray, latent: np.ndarray, unknown: np.ndarray
) -> Columns:
    """`n` and, for two groups, the sizes of `Fit.dif`. `latent` holds each group's mean and SD."""
    responses, items = model.responses, model.items
    focal = flagging.against_reference(responses)[0]
    columns = {"n": responses.answered[focal].sum(axis=0), "effect": np.full(len(unknown), np.nan)}
    if len(focal) == 1:
        sides = rescale(
            estimates[[focal[0], responses.baseline]],
            items.predictors,
            latent[focal, :1],
            latent[focal, 1:, None],
        )
        normal = Latent.standard_normal(1)
        found = item_effects(items, sides[0], sides[1], normal, model.spec.weighting)._asdict()
        columns |= {
            name: np.where(unknown, np.nan, found[name]) for name in ("effect", "size", "points")
        }
    return columns
