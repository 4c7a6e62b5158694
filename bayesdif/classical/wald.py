"""Linking with purification, and the Wald tests of Lord and of Draba."""

from collections.abc import Mapping
from dataclasses import replace
from typing import Annotated, Any, Literal

import numpy as np

from bayesdif.classical import flagging
from bayesdif.classical.calibration import (
    FORMS,
    Calibration,
    calibrate,
    propagated,
    stacked_parameters,
)
from bayesdif.classical.fixed_scores import recalibrated
from bayesdif.classical.linking import ABILITIES, LINKINGS, linked
from bayesdif.classical.options import Flagging, refuse_unused, require_choice
from bayesdif.classical.report import Report
from bayesdif.classical.strata import quadratic_form
from bayesdif.data.intake import Table
from bayesdif.data.labels import Label
from bayesdif.data.options import one_of
from bayesdif.effects.columns import Columns
from bayesdif.effects.items import item_effects
from bayesdif.errors import DataError
from bayesdif.model.build import Model
from bayesdif.model.structure import rescale

Source = Table | Calibration


class LinkingOptions(Flagging):
    linking: Annotated[str, one_of(LINKINGS)] = "stocking-lord"
    abilities: Annotated[str, one_of(ABILITIES)] = "grid"
    purify: bool | Annotated[str, one_of(("segall", "lord", "park-lautenschlager"))] = True  # pyright: ignore[reportIncompatibleVariableOverride]


def link(
    data: Source,
    items: Any = None,
    group: Label | None = None,
    reference: Label | None = None,
    **options: Any,
) -> Calibration:
    """Calibrate each group apart, unless that has been done, and put all on the reference's scale.

    `linking` is "stocking-lord" (the default), "haebara", "divgi", "mean-mean", "mean-sigma" or
    "weighted" (mean/sigma by precision). The first two weight `abilities` as a "grid" from -4 to 4,
    or as "normal". Without `anchors`, items that Lord's test flags are left out, as `purify` says:
    "segall" (the default) relinks, "park-lautenschlager" rescores the persons until the flags
    settle, "lord" rescores them once, and False keeps all items.
    """
    return on_one_scale(data, {"items": items, "group": group, "reference": reference, **options})[
        0
    ]


def on_one_scale(source: Source, given: Mapping[str, Any]) -> tuple[Calibration, LinkingOptions]:
    """A linked calibration from data, or from a calibration that may be linked already."""
    options = LinkingOptions.parse(
        {k: v for k, v in given.items() if k in LinkingOptions.model_fields}
    )
    rest = {k: v for k, v in given.items() if k not in LinkingOptions.model_fields}
    if isinstance(source, Calibration):
        refuse_unused(
            given,
            [
                *rest,
                *({*LinkingOptions.model_fields} - {"alpha", "adjust"} if source.linked else ()),
            ],
        )
    apart = source if isinstance(source, Calibration) else calibrate(source, separate=True, **rest)
    if len(apart.responses.groups) < 2:
        raise DataError("There are no groups to compare. Name them with group=.")
    if apart.linked:
        return apart, options
    rescores, tried = options.purify in ("lord", "park-lautenschlager"), []
    if rescores and not apart.has_persons:
        raise DataError(f"purify='{options.purify}' needs the persons' responses. Use 'segall'.")

    def test(anchors: np.ndarray) -> Columns:
        if options.purify == "lord" and not (tried or options.anchors):
            tried.append(linked(apart, anchors, "mean-sigma", options.abilities))
        elif rescores:
            tried.append(recalibrated(apart, anchors))
        else:
            tried.append(linked(apart, anchors, options.linking, options.abilities))
        return wald_columns(tried[-1], "abc")

    once = {"rounds": 1} if options.purify == "lord" else {}
    history = flagging.purify(test, apart.responses, options.model_copy(update=once))[2]
    how = "common trait estimates" if rescores else options.linking
    said = history.pop("notes")
    if once and history["purification"] == "stopped":
        said[0] = "Lord's purification has one round, after which the flags were still changing."
    notes = (f"Linked by {how}, whose own error is ignored.", *said, *apart.notes)
    return replace(tried[-1], notes=notes, history=history), options


def lord(
    data: Source,
    items: Any = None,
    group: Label | None = None,
    reference: Label | None = None,
    *,
    form: Literal["abc", "slope-intercept"] = "abc",
    **options: Any,
) -> Report:
    """Lord's Wald test that an item's parameters are equal in all groups.

    It takes data with the options of `link`, or any `Calibration`. `form` is the parameters that
    are compared. With two groups `effect`, `size` and `points` are those of `Fit.dif`.
    """
    require_choice("form", form, FORMS)
    calibration, chosen = on_one_scale(
        data, {"items": items, "group": group, "reference": reference, **options}
    )
    return reported(wald_columns(calibration, form), calibration, chosen)


def draba(
    data: Table,
    items: Any = None,
    group: Label | None = None,
    reference: Label | None = None,
    **options: Any,
) -> Report:
    """The squared z of Wright, Mead and Draba: Lord's test of Rasch difficulties, centred alike."""
    refuse_unused(options, ("family",))
    return lord(
        data, items, group, reference, **{"linking": "mean-mean", **options, "family": "rasch"}
    )


def reported(columns: Columns, calibration: Calibration, options: Flagging) -> Report:
    flagged = flagging.flag(columns, options)
    return flagging.report(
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
    note = np.select(list(reasons.values()), list(reasons), "")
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
        found = item_effects(items, *sides)._asdict()
        columns |= {
            name: np.where(unknown, np.nan, found[name]) for name in ("effect", "size", "points")
        }
    return columns
