"""DIMTEST: Stout's test that the items measure essentially one trait."""

import secrets
from typing import Any, Literal

import numpy as np
from scipy.special import ndtr

from bayesdif.classical.complete_cases import complete_cases
from bayesdif.classical.irt.calibration import CalibrationOptions, calibrated, model_of
from bayesdif.classical.options import refuse_unused, require_choice
from bayesdif.data.intake import Table, read_responses
from bayesdif.data.keying.correlations import within_group_correlations
from bayesdif.data.labels import Label
from bayesdif.data.responses import Responses
from bayesdif.errors import DataError, listing
from bayesdif.model.loadings import principal_axes
from bayesdif.results.noted_table import NotedTable

_SMALLEST_CELL = 20


def dimtest(
    data: Table,
    items: Any = None,
    group: Label | None = None,
    *,
    subtest: Any = None,
    method: Literal["bootstrap", "stout"] = "bootstrap",
    replications: int = 199,
    seed: int | None = None,
    **options: Any,
) -> NotedTable:
    """Whether a `subtest` of binary items covaries among persons with equal scores on the rest.

    There is a row for each group. Without a `subtest`, a random third of the persons choose one and
    the others test it. The bias of the raw statistic is removed by `replications` from a fitted
    `family=` (by default the 2PL) or, with `method="stout"`, by a subtest of like difficulty.

    A positive statistic points to a second trait. Source: Stout (1987).
    """
    require_choice("method", method, ("bootstrap", "stout"))
    require_choice("number of replications", replications, range(19, 100_000))
    refuse_unused(options, ("covariates", "cluster", "weights", "anchors"))
    chosen = CalibrationOptions.parse({"items": items, "group": group, **options})
    responses = complete_cases(read_responses(data, chosen))
    if len(responses.items) < 8 or any(len(points) > 2 for points in responses.points):
        raise DataError(
            "DIMTEST needs eight or more items, all binary. Try conditional_association."
        )
    named = None if subtest is None else responses.chosen(subtest)
    if named is not None and not 2 <= named.sum() <= len(named) // (3 if method == "stout" else 2):
        raise DataError(
            "The subtest needs two or more items, and at most half (for 'stout', a third)."
        )
    seed = secrets.randbelow(2**31) if seed is None else seed
    generator, rows = np.random.default_rng(seed), []
    for label, members in zip(responses.groups, responses.members, strict=True):
        members, own = generator.permutation(members), named
        if own is None:
            choosers, members = np.split(members, [len(members) // 3])
            own = (
                _suspects(responses.of_persons(choosers).ungrouped())
                if len(choosers)
                else np.arange(len(responses.items)) < 2
            )
        sample = responses.of_persons(members).ungrouped()
        if method == "stout":
            statistic = _corrected(sample.values, own)
            p = ndtr(-statistic)
        else:
            statistic, p = _bootstrapped(sample, own, chosen, replications, generator)
        row = {
            "group": label,
            "n": len(members),
            "statistic": statistic,
            "p": p,
            "flagged": p < 0.05,
        }
        row["subtest"] = listing(np.array(responses.items, dtype=object)[own], len(own))
        row["note"] = f"no score is shared by {_SMALLEST_CELL} persons" if np.isnan(p) else ""
        rows.append(row)
    return NotedTable.of(
        rows, [f"A flag, at p under 0.05, points to a second trait. Seed {seed}.", *responses.notes]
    )


def _suspects(responses: Responses) -> np.ndarray:
    """The items that lean furthest from the first principal axis, all to one side."""
    first, second = principal_axes(within_group_correlations(responses), 2)
    size = max(2, len(first) // 4)
    order = np.argsort(second := second * np.sign(first))
    return np.isin(
        np.arange(len(first)),
        max(order[:size], order[-size:], key=lambda own: abs(second[own].sum())),
    )


def cell_terms(answers: np.ndarray, score: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """For each well-filled score: the subtest's excess variance, and two parts of its noise."""
    sizes, total = np.bincount(score), answers.sum(axis=1)
    used = sizes >= _SMALLEST_CELL

    def means(values: np.ndarray) -> np.ndarray:
        return np.bincount(score, values) / np.maximum(sizes, 1)

    right = np.array([means(each) for each in answers.T])
    squares = (total - means(total)[score]) ** 2
    variance, own = means(squares), right * (1 - right)
    terms = (
        variance - own.sum(axis=0),
        means(squares**2) - variance**2,
        (own * (1 - 2 * right) ** 2).sum(axis=0),
    )
    return terms[0][used], np.maximum(terms[1][used], 0) / sizes[used], terms[2][used] / sizes[used]


def _corrected(values: np.ndarray, own: np.ndarray) -> float:
    easiness, second = values.mean(axis=0), np.zeros_like(own)
    for each in easiness[own]:
        second[np.where(own | second, np.inf, np.abs(easiness - each)).argmin()] = True
    score, raw = values[:, ~own & ~second].sum(axis=1).astype(int), []
    for subtest in (own, second):
        excess, fourth, binomial = cell_terms(values[:, subtest], score)
        spread = np.sqrt(fourth) + np.sqrt(binomial)
        raw.append(
            (excess / np.where(spread > 0, spread, np.inf)).sum() / np.sqrt(len(excess) or np.nan)
        )
    return (raw[0] - raw[1]) / np.sqrt(2)


def _bootstrapped(
    sample: Responses,
    own: np.ndarray,
    options: CalibrationOptions,
    count: int,
    generator: np.random.Generator,
) -> tuple[float, float]:
    def raw(values: np.ndarray) -> float:
        excess, fourth, binomial = cell_terms(
            values[:, own], values[:, ~own].sum(axis=1).astype(int)
        )
        return excess.sum() / np.sqrt((fourth + binomial).sum() or np.nan)

    if np.isnan(observed := raw(sample.values)):
        return np.nan, np.nan
    fitted = calibrated(model_of(sample, options), np.zeros_like(own))
    nodes = np.linspace(-5, 5, 501)
    layout = fitted.model.items
    tables = [
        batch.log_probabilities(fitted.estimates[0], nodes * fitted.latent[0, 1])[:, 1]
        for batch in layout.batches
    ]
    right = np.exp(layout.in_item_order(tables, axis=0)).T.astype(np.float32)
    replicated = np.empty(count)
    for k in range(count):
        place = np.searchsorted(nodes + 0.01, generator.normal(size=len(sample.values))).clip(
            max=500
        )
        replicated[k] = raw(generator.random(sample.values.shape, dtype=np.float32) < right[place])
    if not (replicated := replicated[~np.isnan(replicated)]).size:
        return np.nan, np.nan
    statistic = (observed - replicated.mean()) / np.sqrt(1 + 1 / len(replicated))
    return statistic, (1 + (replicated >= observed).sum()) / (len(replicated) + 1)
