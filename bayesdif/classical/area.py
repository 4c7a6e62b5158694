"""Areas between item curves (Millsap and Everson's Eq 20-32), and bands around them.

Differences are focal minus reference, so positive favours the focal group.
"""

from collections.abc import Callable
from typing import Any, Literal

import numpy as np
from scipy.special import chdtri, expit, logit, ndtri

from bayesdif.classical import flagging, wald
from bayesdif.classical.calibration import named_parameters, propagated
from bayesdif.classical.curves import Pair, curves_of, summary_points
from bayesdif.classical.options import require_choice
from bayesdif.classical.report import Report
from bayesdif.data.labels import Label
from bayesdif.effects.columns import Columns
from bayesdif.effects.items import expected_scores, log_odds
from bayesdif.errors import DataError
from bayesdif.model.items import Items


def areas(
    data: Any,
    items: Any = None,
    group: Label | None = None,
    reference: Label | None = None,
    *,
    interval: tuple[float, float] = (-3, 3),
    by_category: bool = False,
    **options: Any,
) -> Report:
    """From data with the options of `link`, a `Calibration`, or a `Fit`, which adds intervals.

    Over the `interval`: `signed` and `unsigned` (Rudner's, and Kim and Cohen's), their parts
    `focal_high` and `reference_high`, the root of the squared area `lss`, and `se_weighted`.
    Over the whole line: `raju_signed` and `raju_unsigned`. Over the focal trait's density:
    `density_signed` and `density_unsigned`. Over all persons' trait estimates: `sos1` to `sos4`.
    The curves are expected scores or, `by_category`, the probability of each.
    """
    if not (
        np.shape(interval) == (2,) and np.isfinite(interval).all() and interval[0] < interval[1]
    ):
        raise DataError(f"interval needs a lower and an upper end, not {interval!r}.")
    curves = curves_of(data, {"items": items, "group": group, "reference": reference, **options})
    layout, frequency = curves.model.items, curves.model.responses.frequency

    def gap_at(trait: np.ndarray) -> Callable[[np.ndarray], np.ndarray]:
        def gap(parameters: np.ndarray) -> np.ndarray:
            both = (_categories if by_category else expected_scores)(layout, parameters, trait)
            return np.subtract(*np.moveaxis(both, parameters.ndim - 2, 0))

        return gap

    def indices(pair: Pair) -> Columns:
        # Midpoints 0.005 apart are within a millionth of the closed forms. Draws need fewer.
        count = 1200 if pair.errors is not None else 150
        step = (interval[1] - interval[0]) / count
        at = gap_at(interval[0] + step * (np.arange(count) + 0.5))
        gap, normal = at(pair.parameters), np.linspace(-4.5, 4.5, 91)
        found = {
            "signed": gap.sum(axis=-1) * step,
            "unsigned": np.abs(gap).sum(axis=-1) * step,
            "focal_high": np.maximum(gap, 0).sum(axis=-1) * step,
            "reference_high": np.maximum(-gap, 0).sum(axis=-1) * step,
            "lss": np.sqrt((gap**2).sum(axis=-1) * step),
            "se_weighted": (np.abs(gap) / pair.spread(at)).sum(axis=-1) * step,
        }
        if by_category:
            widest = max(layout.points, key=len)
            found = {"category_": np.arange(len(widest))} | found
        else:
            signed, unsigned = np.moveaxis(raju_areas(layout, pair.parameters), -1, 0)
            found |= {"raju_signed": signed, "raju_unsigned": unsigned}
        trait = pair.mean.mean() + pair.sd.mean() * normal
        density = np.exp(-0.5 * ((trait - pair.mean[:, None]) / pair.sd[:, None]) ** 2)
        density = (density / density.sum(axis=1, keepdims=True)).reshape(
            len(density), *[1] * (gap.ndim - 2), -1
        )
        gap = gap_at(trait)(pair.parameters)
        found |= {
            "density_signed": (gap * density).sum(axis=-1),
            "density_unsigned": (np.abs(gap) * density).sum(axis=-1),
        }
        if curves.persons is not None:
            points, shares = summary_points(curves.persons.eap, frequency, count // 2)
            gap, variance = gap_at(points)(pair.parameters), pair.spread(gap_at(points)) ** 2
            terms = gap**2, gap**2 / variance, gap * np.abs(gap), gap * np.abs(gap) / variance
            found |= {f"sos{k}": term @ shares for k, term in enumerate(terms, start=1)}
        return found

    found = curves.report(indices)
    return (
        Report.of(found.dropna(subset="signed", ignore_index=True), found.notes)
        if by_category
        else found
    )


def _categories(items: Items, parameters: np.ndarray, trait: np.ndarray) -> np.ndarray:
    """(..., item, category, node), NaN beyond an item's own categories."""
    widest = max(batch.categories for batch in items.batches)
    whole = np.full((*parameters.shape[:-1], len(items.points), widest, len(trait)), np.nan)
    for batch in items.batches:
        whole[..., batch.items, : batch.categories, :] = np.exp(
            batch.log_probabilities(parameters, trait)
        )
    return whole


def raju_areas(items: Items, parameters: np.ndarray) -> np.ndarray:
    """(..., 2, parameter) to signed and unsigned (..., item, 2), for binary logistic items.

    Others are NaN. The unsigned area is infinite if the asymptotes or the slopes' signs differ.
    """
    found = named_parameters(items, parameters, "abc")
    a, b = (found.get(name, found.get(f"{name}1")) for name in "ab")
    assert a is not None and b is not None
    low, high = (
        np.nan_to_num(found.get(name, np.nan * a), nan=end) for name, end in (("c", 0), ("u", 1))
    )
    apart = b[..., 1, :] - b[..., 0, :]
    k = np.abs(1 / a[..., 1, :] - 1 / a[..., 0, :])
    unsigned = np.abs(apart) + 2 * k * np.log1p(np.exp(-np.abs(apart) / np.maximum(k, 1e-300)))
    both = (
        np.stack([apart * np.sign(a[..., 0, :]), unsigned], axis=-1) * (high - low)[..., 0, :, None]
    )
    alike = np.all([np.ptp(each, axis=-2) < 1e-9 for each in (low, high, np.sign(a))], axis=0)
    logistic = [
        np.full(
            len(each.items), each.categories == 2 and each.link == "logit" and each.name != "spline"
        )
        for each in items.batches
    ]
    return np.where(
        items.in_item_order(logistic)[:, None],
        np.where(alike[..., None], both, [np.nan, np.inf]),
        np.nan,
    )


def raju(
    data: wald.Source,
    items: Any = None,
    group: Label | None = None,
    reference: Label | None = None,
    *,
    test: Literal["wald", "signed", "unsigned"] = "wald",
    **options: Any,
) -> Report:
    """Raju's areas over the whole trait, with their z tests. `effect` is the signed area.

    The unsigned area is 0 only if the parameters are equal, so by default Lord's Wald test of that
    flags. Raju's own unsigned z rejects too often, because the area has a kink at 0.
    """
    require_choice("test", test, ("wald", "signed", "unsigned"))
    found, chosen = wald.on_one_scale(
        data, {"items": items, "group": group, "reference": reference, **options}
    )
    responses, (focal, who) = found.responses, flagging.against_reference(found.responses)
    sides = np.column_stack([focal, np.full_like(focal, responses.baseline)])
    area, errors = propagated(
        lambda at: raju_areas(found.model.items, at), found.estimates[sides], found.errors[:, sides]
    )
    statistic, df, note = map(
        np.array, zip(*(wald.wald(found, "abc", each) for each in focal[:, None]), strict=True)
    )
    note = np.where((note == "") & np.isnan(area[..., 0]), "no finite closed form: use areas", note)
    area, se = np.where((note == "")[..., None], area, np.nan), np.linalg.norm(errors, axis=0)
    z = area / se
    if test != "wald":
        statistic, df = z[..., int(test == "unsigned")] ** 2, 1
    columns = {
        **who,
        "n": responses.answered[focal],
        "statistic": np.where(note == "", statistic, np.nan),
        "df": df,
        **flagging.with_interval(area[..., 0], se[..., 0]),
        "signed_z": z[..., 0],
        "unsigned": area[..., 1],
        "unsigned_se": se[..., 1],
        "unsigned_z": z[..., 1],
        "note": note,
    }
    return wald.reported(columns, found, chosen)


def bands(
    data: Any,
    items: Any = None,
    group: Label | None = None,
    reference: Label | None = None,
    *,
    trait: Any = None,
    level: float = 0.95,
    **options: Any,
) -> Report:
    """Pointwise (`low`, `high`) and simultaneous (`joint_low`, `joint_high`) bands by `trait`.

    A `curve` is the "focal" or "reference" expected score, or their "difference" in log-odds.
    A calibration's joint band is Scheffe's, on the logit scale; a fit's holds `level` of its draws.
    """
    nodes = np.linspace(-3, 3, 25) if trait is None else np.ravel(trait).astype(float)
    if not (0 < level < 1 and nodes.size and np.isfinite(nodes).all()):
        raise DataError("bands needs a level between 0 and 1, and finite trait values.")
    curves = curves_of(data, {"items": items, "group": group, "reference": reference, **options})
    layout = curves.model.items
    top = np.array([points[-1] for points in layout.points])[:, None]

    def logits(parameters: np.ndarray, at: np.ndarray = nodes) -> np.ndarray:
        """(..., item, curve, node)."""
        own = logit((expected_scores(layout, parameters, at) / top).clip(1e-12, 1 - 1e-12))
        gap = np.subtract(*np.moveaxis(log_odds(layout, parameters, at), -3, 0))
        return np.stack([own[..., 0, :, :], own[..., 1, :, :], gap], axis=-2)

    def indices(pair: Pair) -> Columns:
        draws, se = logits(pair.parameters), pair.spread(logits)
        centre = draws.mean(axis=0)
        if pair.errors is None:
            joint = np.quantile(
                np.nan_to_num(np.abs(draws - centre) / se).max(axis=-1), level, axis=0
            )
        else:
            moves = propagated(
                lambda at: logits(at, np.linspace(-2, 2, 41)), pair.parameters[0], pair.errors
            )[1]
            joint = np.sqrt(
                chdtri(
                    np.maximum(np.linalg.matrix_rank(np.moveaxis(moves, 0, -1), 1e-5), 1), 1 - level
                )
            )
        z, joint = ndtri((1 + level) / 2), joint[..., None]
        reaches = {"estimate": 0, "low": -z, "high": z, "joint_low": -joint, "joint_high": joint}
        is_gap, found = np.arange(3)[:, None] == 2, {}
        for name, reach in reaches.items():
            found[name] = np.where(
                is_gap, centre + reach * se, top[..., None] * expit(centre + reach * se)
            )[None]
        return {
            "curve_": np.array([["focal"], ["reference"], ["difference"]]),
            "trait_": nodes,
        } | found

    return curves.report(indices)
