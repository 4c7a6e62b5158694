"""DIF by logistic regression, and by logistic discriminant analysis."""

import dataclasses
from collections.abc import Callable, Iterator
from typing import Any, Literal, NamedTuple

import numpy as np

from bayesdif.classical import flagging
from bayesdif.classical.cumulative_logit import regress
from bayesdif.classical.matching import Matching
from bayesdif.classical.options import require_choice
from bayesdif.classical.report import Report
from bayesdif.classical.strata import quadratic_form
from bayesdif.data.intake import Table
from bayesdif.data.labels import Label
from bayesdif.effects.columns import Columns
from bayesdif.errors import DataError
from bayesdif.model.population import covariate_terms

__all__ = ["discriminant", "logistic"]

TESTS = ("both", "uniform", "nonuniform")
_APART = 0.25
Found = dict[str, np.ndarray]


class Rows(NamedTuple):
    """Persons who are alike, once for each score that they could have on the studied item."""

    weights: np.ndarray
    """(item, row)."""
    points: np.ndarray
    group: np.ndarray
    ability: np.ndarray
    """(item, row, variable): the numeric matching variables, standardized."""
    others: np.ndarray
    """(item, row, column): their powers, the other matching variables and the covariates."""
    unit: float
    """The SD of the first matching variable."""


def logistic(
    data: Table,
    items: Any = None,
    group: Label | None = None,
    reference: Label | None = None,
    *,
    test: Literal["both", "uniform", "nonuniform"] = "both",
    model: Literal["cumulative", "continuation"] = "cumulative",
    degree: int = 1,
    **options: Any,
) -> Report:
    """Likelihood-ratio tests of the group, and of group by score, for any number of groups.

    All three are shown, and `test` chooses the one that flags. Ordered items have a cumulative
    logit, or one continuation ratio for each step. `degree` adds powers of the score, and
    `covariates=` main effects. With two groups `effect` is the uniform log-odds, and `interaction`
    its change per point. `r2_gain` is Nagelkerke's; Jodoin and Gierl class it from 0.035 and 0.07.

    The logit is never quite straight in the score, and where the groups' scores differ that passes
    for DIF. So beyond a quarter of an SD, a flag must also hold with the squared score added.

    Positive favours the focal group. Source: Swaminathan and Rogers (1990); Eq 14-15 of Millsap and
    Everson (1993).
    """
    require_choice("model", model, ("cumulative", "continuation"))
    given = {"items": items, "group": group, "reference": reference, **options}
    matching, rows_of = _prepare(data, given, test, degree)
    focal = flagging.against_reference(matching.responses)[0]

    def of_items(rows: Rows) -> Found:
        dummies = rows.group[:, None] == focal
        if model == "cumulative":
            found = _nested(rows, rows.points, rows.weights, dummies)
        else:
            steps = [
                _nested(
                    rows,
                    rows.points > k,
                    rows.weights
                    * (rows.points >= k)
                    * (rows.weights[:, rows.points == k].any(axis=1, keepdims=True)),
                    dummies,
                )
                for k in range(rows.points.max())
            ]
            found = _joined(steps)
        return found | {"n": rows.weights @ dummies.any(axis=1)}

    def curved(rows: Rows) -> Found:
        return of_items(rows._replace(others=np.dstack([rows.others, rows.ability**2])))

    responses, chosen = matching.responses, matching.options
    total = matching.score(matching.common, whole=True)
    means = np.bincount(responses.group, total) / responses.sizes
    guarded = degree == 1 and bool(np.ptp(means) > _APART * total.std())

    def tests(anchors: np.ndarray) -> Columns:
        columns = flagging.all_groups(responses) | _columns(map(of_items, rows_of(anchors)), test)
        if guarded:
            p = columns["curved_p"] = _columns(map(curved, rows_of(anchors)), test)[f"{test}_p"]
            columns["matters"] = ~(flagging.adjusted(p, chosen.adjust) >= chosen.alpha)
        return columns

    caveat = "As the groups differ in score, a flag must also hold with its square: see curved_p."
    return matching.run(tests, *[caveat] * guarded)


def discriminant(
    data: Table,
    items: Any = None,
    group: Label | None = None,
    reference: Label | None = None,
    *,
    test: Literal["both", "uniform", "nonuniform"] = "both",
    degree: int = 1,
    **options: Any,
) -> Report:
    """Whether an item's points predict the group beyond the score: each focal group in turn.

    `effect` is the log-odds of being focal, per point. The other columns are those of `logistic`.

    Positive favours the focal group. Source: Miller, Spray and Wilson (1992); Eq 16-17 of Millsap
    and Everson (1993).
    """
    given = {"items": items, "group": group, "reference": reference, **options}
    matching, rows_of = _prepare(data, given, test, degree)
    focal, who = flagging.against_reference(matching.responses)

    def of_items(rows: Rows, each: int) -> Found:
        weights = rows.weights * np.isin(rows.group, [each, matching.responses.baseline])
        found = _nested(rows, rows.group == each, weights, rows.points[:, None])
        return found | {"n": rows.weights @ (rows.group == each)}

    def tests(anchors: np.ndarray) -> Columns:
        parts = [
            _columns((of_items(rows, each) for rows in rows_of(anchors)), test) for each in focal
        ]
        return who | {name: np.array([part[name] for part in parts]) for name in parts[0]}

    return matching.run(tests)


def _prepare(
    data: Table, given: dict[str, Any], test: str, degree: int
) -> tuple[Matching, Callable[[np.ndarray], Iterator[Rows]]]:
    """The matching, and a function from the anchors to the items' rows, a few items at a time."""
    require_choice("test", test, TESTS)
    require_choice("degree", degree, range(1, 6))
    matching = Matching(data, given, ("strata",))
    responses, numeric = (
        matching.responses,
        [each for each in matching.variables if not each.levels],
    )
    # With such scores nothing is left to compare, and the misfit of the curve would pass for DIF.
    mixed = (matching.codes > 0).any(axis=0) & (
        matching.given & (matching.codes < matching.top[:, None])
    ).any(axis=0)
    if matching.by_score and np.count_nonzero(np.bincount(responses.group[mixed])) < 2:
        raise DataError(
            "Fewer than two groups have anyone between the lowest and the highest score, so no "
            "item can be compared at equal score. Add items, or match on a column with match=."
        )
    rest = tuple(each for each in responses.covariates if all(each is not own for own in numeric))
    terms = covariate_terms(
        dataclasses.replace(responses, covariates=rest), matching.options, matching.notes
    )
    background = np.column_stack(
        [responses.group, *(np.nan_to_num(each.values) for each in (*numeric, *terms))]
    )
    kinds, kind = np.arange(len(responses.groups))[:, None], responses.group
    if background.shape[1] > 1:
        kinds, kind = np.unique(background, axis=0, return_inverse=True)
    width = int(matching.top.max()) + 1

    def rows_of(anchors: np.ndarray) -> Iterator[Rows]:
        score, weights = (
            matching.score(anchors, whole=True) * matching.by_score,
            matching.matchable(anchors),
        )
        cells, cell = np.unique(score * len(kinds) + kind.ravel(), return_inverse=True)
        own = kinds[cells % len(kinds)].repeat(width, axis=0)
        points, base = np.tile(np.arange(width), len(cells)), (cells // len(kinds)).repeat(width)
        centre, sd = (
            f(np.column_stack([score, background[:, 1 : 1 + len(numeric)]]), axis=0)
            for f in (np.mean, np.std)
        )
        sd = np.where(sd > 0, sd, 1)
        size = len(anchors) * len(points) * (background.shape[1] + len(responses.groups) + degree)
        for some in np.array_split(
            np.arange(len(anchors)), min(len(anchors), 1 + size // 1_000_000)
        ):
            counts = [
                np.bincount(
                    cell * (width + 1) + matching.codes[i] + 1, weights, len(cells) * (width + 1)
                )
                for i in some
            ]
            counts = np.reshape(counts, (len(some), -1, width + 1))[..., 1:].reshape(len(some), -1)
            fixed = np.broadcast_to(own[:, 1:], (len(some), *own[:, 1:].shape))
            total = base + points * ~anchors[some, None]
            ability = ((np.dstack([total, fixed[..., : len(numeric)]]) - centre) / sd)[
                ..., 1 - matching.by_score :
            ]
            others = np.dstack(
                [*(ability**k for k in range(2, degree + 1)), fixed[..., len(numeric) :]]
            )
            yield Rows(
                counts,
                points,
                own[:, 0],
                ability,
                others,
                sd[min(1 - matching.by_score, len(sd) - 1)],
            )

    return matching, rows_of


def _nested(rows: Rows, outcome: np.ndarray, weights: np.ndarray, tested: np.ndarray) -> Found:
    """Fit the four nested models, where `tested` (row, column) is what DIF would show in."""
    tested = np.broadcast_to(tested, (len(weights), *tested.shape))
    crossed = (rows.ability[..., None] * tested[..., None, :]).reshape(*weights.shape, -1)
    blocks = [np.dstack([rows.ability, rows.others]), tested, crossed]
    ends, design = np.cumsum([0, *(block.shape[-1] for block in blocks)]), np.dstack(blocks)
    found = {name: np.zeros((len(weights), 4)) for name in ("deviance", "rank")}
    found |= {
        name: np.full(len(weights), np.nan)
        for name in ("effect", "se", "interaction", "interaction_se", "wald")
    }
    found |= {
        name: np.zeros(len(weights), dtype=bool) for name in ("failed", "determined", "separated")
    }
    # Items with the same categories in use are fitted together.
    signatures, signature = np.unique(
        weights @ np.eye(outcome.max() + 1)[outcome * 1] > 0, axis=0, return_inverse=True
    )
    for k, used in enumerate(signatures):
        if used.sum() < 2:
            continue
        own = signature.ravel() == k
        kept, fits = used[outcome * 1] & weights[own].any(axis=0), []
        ranks, columns = (np.cumsum(used) - 1)[outcome[kept] * 1], design[own][:, kept]
        for end in ends:
            fits.append(
                regress(
                    columns[..., :end], ranks, weights[own][:, kept], fits[-1] if fits else None
                )
            )
        for name in ("deviance", "rank"):
            found[name][own] = np.transpose([getattr(fit, name) for fit in fits])
        found["failed"][own] = ~np.all([fit.converged for fit in fits], axis=0)
        found["determined"][own], found["separated"][own] = (
            fits[1].separated,
            fits[2].separated | fits[3].separated,
        )
        full, span = fits[3], slice(ends[1], None)
        wald = quadratic_form(full.coefficients[:, span], full.covariance[:, span, span], 0)[0]
        found["wald"][own] = np.where(full.separated, np.nan, wald)
        for fit, names, unit in (
            (fits[2], ("effect", "se"), 1),
            (full, ("interaction", "interaction_se"), rows.unit),
        ):
            if (
                tested.shape[-1] == 1
                and (at := ends[1 + (fit is full)]) < fit.coefficients.shape[1]
            ):
                scale = np.where(fit.separated, np.nan, unit)
                found[names[0]][own] = fit.coefficients[:, at] / scale
                found[names[1]][own] = np.sqrt(fit.covariance[:, at, at]) / scale
    return found | {"persons": weights.sum(axis=1)}


def _joined(steps: list[Found]) -> Found:
    """Continuation ratios are independent, so their deviances add. Effects are averaged."""
    tested = np.array(
        [(step["rank"][:, 3] > step["rank"][:, 1]) & ~step["determined"] for step in steps]
    )

    def summed(name: str, power: int = 1) -> np.ndarray:
        return sum(
            np.where(own, step[name].T ** power, 0).T
            for own, step in zip(tested, steps, strict=True)
        )  # pyright: ignore

    count = tested.sum(axis=0)
    found = {name: summed(name) for name in ("deviance", "rank", "wald", "persons")}
    found |= {name: summed(name) > 0 for name in ("failed", "determined", "separated")}
    found |= {name: summed(name) / count for name in ("effect", "interaction")}
    return found | {name: np.sqrt(summed(name, 2)) / count for name in ("se", "interaction_se")}


def _columns(parts: Iterator[Found], test: str) -> Columns:
    every = list(parts)
    found = {name: np.concatenate([part[name] for part in every]) for name in every[0]}
    deviance, rank, persons = found["deviance"].T, found["rank"].T, found["persons"]
    unusable = found["failed"] | found["determined"] | (rank[3] == rank[1])
    valid = np.where(unusable, np.nan, 1)
    spans = {"uniform": (1, 2), "nonuniform": (2, 3), "both": (1, 3)}
    tests = {
        name: ((deviance[a] - deviance[b]) * valid, rank[b] - rank[a])
        for name, (a, b) in spans.items()
    }
    columns = flagging.nested_tests(tests, test)
    r2 = np.expm1((deviance - deviance[0]) / persons) / np.expm1(-deviance[0] / persons) * valid
    gain, p = r2[spans[test][1]] - r2[spans[test][0]], columns[f"{test}_p"]
    reasons = {
        "did not converge": found["failed"],
        "separation: the score alone determines the outcome": found["determined"],
        "the groups, or the answers, do not vary enough": np.isnan(p),
        "separation: a coefficient is infinite, and the test is rough": found["separated"],
    }
    return {
        "n": np.round(found["n"]).astype(int),
        **flagging.with_interval(found["effect"] * valid, found["se"] * valid),
        **columns,
        **{name: found[name] * valid for name in ("interaction", "interaction_se", "wald")},
        "r2": r2[1],
        "r2_gain": gain,
        "r2_class": np.select(
            [np.isnan(p), (gain < 0.035) | (p >= 0.05), gain < 0.07], ["", "A", "B"], "C"
        ),
        "note": flagging.first_reason(reasons),
    }
