"""SIBTEST: the simultaneous item bias test of Shealy and Stout, and Chalmers' crossing form."""

from collections.abc import Mapping
from typing import Any, Literal

import numpy as np

from bayesdif.classical import flagging
from bayesdif.classical.observed_score.matching import Matching, reference_and_focal
from bayesdif.classical.observed_score.pooling import merged
from bayesdif.classical.observed_score.strata import ratio
from bayesdif.classical.options import require_choice
from bayesdif.data.intake import Table
from bayesdif.data.labels import Label
from bayesdif.errors import DataError
from bayesdif.results.columns import Columns
from bayesdif.results.noted_table import NotedTable


def sibtest(
    data: Table,
    items: Any = None,
    group: Label | None = None,
    reference: Label | None = None,
    *,
    bundles: Mapping[str, Any] | None = None,
    test: Literal["uniform", "crossing"] = "uniform",
    correction: bool = True,
    weighting: Literal["total", "focal"] = "total",
    fewest: int = 3,
    **options: Any,
) -> NotedTable:
    """For binary or ordered items, or for `bundles` ({name: items}) in their place.

    `effect` is minus beta: focal minus reference points at equal true score on the other items.
    `correction` is the regression correction, and a stratum needs `fewest` persons of each group.
    `crossing` adds the tests below and above the score where the groups change places, and
    `crossing_effect` their sizes.

    Positive favours the focal group, against the published sign. Source: Shealy and Stout (1993).
    """
    require_choice("test", test, ("uniform", "crossing"))
    require_choice("weighting", weighting, ("total", "focal"))
    require_choice("fewest", fewest, range(2, 1000))
    matching = Matching(
        data, {"items": items, "group": group, "reference": reference, **options}, fewest=fewest
    )
    if not matching.by_score:
        raise DataError(
            "SIBTEST corrects for the error in a test score, so match= must include 'total'."
        )
    responses = matching.responses
    focal, who = flagging.against_reference(responses)

    def columns(counts: np.ndarray, of_items: np.ndarray, matched: np.ndarray) -> Columns:
        """`matched` is (suspect, item), and `of_items` gives the items' variances."""
        variances = _moments(of_items.sum(axis=2))[2]
        spread, length = (
            np.tensordot(matched, part, 1) for part in (variances, of_items.sum(axis=(2, 4)) > 0)
        )
        total = _moments(np.moveaxis(counts.sum(axis=-1), 2, -1))[2]
        alpha = ratio(length, length - 1) * (1 - ratio(spread, total))
        scores = counts.sum(axis=-1, keepdims=True) * np.arange(counts.shape[2])[:, None, None]
        if (bands := matching.bands(counts)) is not None:
            counts, scores = merged(counts, bands), merged(scores, bands)
        counts, scores, alpha = (
            reference_and_focal(part, responses.baseline, focal)
            for part in (counts, scores, alpha[:, :, None, :, None])
        )
        found = _beta(counts, scores[..., 0], alpha[..., 0], correction, weighting, fewest)
        chosen = {"uniform": ("uniform", 1), "crossing": ("crossing", found["crossing_df"])}[test]
        return who | found | {"statistic": found[chosen[0]], "df": chosen[1]}

    def each_item(anchors: np.ndarray) -> Columns:
        counts = matching.by_score_and_context(anchors, studied=False)
        found = columns(counts, counts, (anchors & ~np.eye(len(anchors), dtype=bool)) * 1.0)
        return found | {"suspect": (found["strata"] == 0) & (responses.answered > 0).all(axis=0)}

    if not bundles:
        return matching.run(each_item)
    _, anchors, history = matching.purify(each_item)
    parts, of_items = [], matching.by_score_and_context(anchors, studied=False)
    for name, members in bundles.items():
        own = responses.chosen(members)
        if not (own.any() and (rest := anchors & ~own).sum() > 1):
            raise DataError(
                f"The bundle '{name}' needs items of its own, and two anchors outside it."
            )
        sums = np.where(matching.given[own].all(axis=0), matching.codes[own].sum(axis=0), -1)
        counts = matching.count(sums[None], matching.score(rest), matching.matchable(rest))
        with np.errstate(all="ignore"):
            parts.append(columns(counts, of_items, rest[None] * 1.0))
    joined = flagging.join_columns(parts)
    notes = ["A bundle counts the persons who answered all of its items.", *matching.notes]
    return flagging.result_table(
        flagging.add_flags(joined, matching.options),
        list(bundles),
        matching.options,
        notes,
        history,
    )


def _moments(counts: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """The size, mean and unbiased variance of the values 0, 1, ... along the last axis."""
    values, n = np.arange(counts.shape[-1]), counts.sum(axis=-1)
    mean = ratio(counts @ values, n)
    return n, mean, ratio(counts @ values**2 - n * mean**2, n - 1)


def _beta(
    counts: np.ndarray,
    scores: np.ndarray,
    alpha: np.ndarray,
    correction: bool,
    weighting: str,
    fewest: int,
) -> Columns:
    """From counts (..., context, stratum, 2, points), the sums of those persons' matching scores,
    and reliabilities (..., context, 1, 2)."""
    n, mean, variance = _moments(counts)
    score, present = ratio(scores.sum(axis=-1), n.sum(axis=-1)), n.sum(axis=-1) > 0
    inner = (np.cumsum(present, axis=-1) > 1) & (np.cumsum(present[..., ::-1], axis=-1) > 1)[
        ..., ::-1
    ]
    used = inner & ((n >= fewest) & (variance > 1e-12)).all(axis=-1)
    if correction:
        centre = ratio(scores.sum(axis=-2), n.sum(axis=-2))[..., None, :]
        true = centre + alpha * (ratio(scores, n) - centre)
        used &= ((np.roll(n, 1, axis=-2) > 0) & (np.roll(n, -1, axis=-2) > 0) & (alpha > 0)).all(
            axis=-1
        )
        slope = ratio(*(np.roll(y, -1, axis=-2) - np.roll(y, 1, axis=-2) for y in (mean, true)))
        mean = mean + slope * (true.mean(axis=-1, keepdims=True) - true)
    weights = used * (n.sum(axis=-1) if weighting == "total" else n[..., 1])
    weights = ratio(weights, weights.sum(axis=(-1, -2), keepdims=True))
    difference = (mean[..., 1] - mean[..., 0]) * used
    noise = weights**2 * ratio(variance, n).sum(axis=-1)

    def summed(values: np.ndarray) -> np.ndarray:
        return values.sum(axis=(-1, -2))

    # The groups change places where a weighted line through the differences crosses 0.
    mass = n.max(axis=-1) * (n.max(axis=-1) > 0.01 * n.sum(axis=(-1, -2))[..., None])
    mass = ratio(mass, summed(mass)[..., None, None])
    apart = score - summed(mass * score)[..., None, None]
    tilt = ratio(summed(mass * apart * difference), summed(mass * apart**2))
    side = summed(mass * difference)[..., None, None] + tilt[..., None, None] * apart > 0
    halves = [(summed(weights * difference * own), summed(noise * own)) for own in (side, ~side)]
    tested = np.where(used.any(axis=(-1, -2)), 1, np.nan)
    effect, se = summed(weights * difference) * tested, np.sqrt(summed(noise)) * tested
    crossing = sum(ratio(part**2, spread) for part, spread in halves) * tested
    crossing_df = sum((spread > 0) * 1 for _, spread in halves)
    return {
        "n": np.round(summed(n[..., 1] * used)).astype(int),
        **flagging.with_interval(effect, se),
        "uniform": (effect / se) ** 2,
        "uniform_p": flagging.chi_square_p((effect / se) ** 2, 1),
        "crossing": crossing,
        "crossing_df": crossing_df,
        "crossing_p": flagging.chi_square_p(np.asarray(crossing), crossing_df),
        "crossing_effect": np.abs(halves[0][0] - halves[1][0]) * tested,
        "strata": summed(used),
        "note": np.where(
            np.isnan(tested),
            "no stratum has enough persons of both groups, and varying answers",
            "",
        ),
    }
