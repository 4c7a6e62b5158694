"""An item's column as scores 0, 1, 2, ..., or a refusal that says why not."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from bayesdif.data import limits
from bayesdif.data.labels import Label, plain
from bayesdif.data.numbers import MISSING_CODES, among, identity, number
from bayesdif.errors import DataError, listing


class Scored(NamedTuple):
    """One item's responses."""

    values: np.ndarray
    """Each person's category, counted among those that occur; NaN where missing."""
    points: tuple[float, ...]
    """The score of each category that occurs. Empty for a continuous item."""
    lowest: float = 0.0
    """The code that stands for 0 points, if the codes count up in ones."""
    top_code: float | None = None
    """The highest code, where nobody declared what the codes mean."""


def score(
    column: pd.Series,
    item: Label,
    missing: Sequence[Label],
    wrong: Sequence[Label],
    categories: Sequence[Label] | None,
) -> Scored:
    """Score one item. `wrong` codes join the lowest category."""
    codes, found = _factorize(column)
    values = list(found)
    is_wrong = among(values, wrong)
    counts = ~among(values, ["", *missing]) & ~is_wrong
    answers = [value for value, counted in zip(values, counts, strict=True) if counted]
    if categories is None and isinstance(column.dtype, pd.CategoricalDtype) and column.cat.ordered:
        levels = list(column.cat.categories)
        dropped = among(levels, [*missing, *wrong])
        categories = [plain(level) for level, out in zip(levels, dropped, strict=True) if not out]
        _refuse_coded_levels(item, answers)
    if categories is None:
        numbers = _undeclared(item, answers, np.append(counts, False), codes)
        top_code, lowest = numbers.max(initial=0), min(numbers, default=0)
        if lowest == top_code > 0 and is_wrong.any():
            lowest -= 1  # Only the wrong codes are left to make the lower category.
        ranks = numbers - lowest
    else:
        ranks, top_code = _declared(item, answers, categories), None
        scale = np.sort(np.array([number(category) for category in categories], dtype=float))
        lowest = scale[0] if scale.size and (np.diff(scale) == 1).all() else 0
    points = np.full(len(values) + 1, np.nan)
    points[:-1][counts], points[:-1][is_wrong] = ranks, 0
    by_code = from_points(points, item, float(np.nan_to_num(lowest)))
    return by_code._replace(values=by_code.values.take(codes), top_code=top_code)


def _factorize(column: pd.Series) -> tuple[np.ndarray, Any]:
    """Plain numbers go to pandas as an array, which spares making an index of them."""
    plain_numbers = isinstance(column.dtype, np.dtype) and column.dtype.kind in "biuf"
    return pd.factorize(column.to_numpy() if plain_numbers else column)


def from_points(points: np.ndarray, item: Label, lowest: float) -> Scored:
    """Make a category of each score that occurs."""
    used = np.unique(points[~np.isnan(points)])
    way_out = "Merge some, or use family='continuous'."
    limits.require_at_most(limits.CATEGORIES, len(used), f"categories in item '{item}'", way_out)
    category = np.where(np.isnan(points), np.nan, np.searchsorted(used, points))
    return Scored(category.astype(np.float32), tuple(used.tolist()), lowest)


def refuse_top_nine(items: Sequence[Label], scored: Sequence[Scored]) -> None:
    """Codes 1 to 9 may be a nine-point scale, or a shorter one with 8 and 9 for no answer."""
    tops = {
        item: entry.top_code
        for item, entry in zip(items, scored, strict=True)
        if entry.top_code is not None and len(entry.points) > 1
    }
    if max(tops.values(), default=0) == 9:
        raise DataError(
            f"Item {listing(repr(item) for item, top in tops.items() if top == 9)} holds the code "
            "9, which often means no answer. If it does, pass missing=[9]; if it is a score, list "
            "the scores, as in categories=[1, 2, 3, 4, 5, 6, 7, 8, 9]."
        )


def _declared(item: Label, answers: list[Any], categories: Sequence[Label]) -> np.ndarray:
    rank = {identity(category): position for position, category in enumerate(categories)}
    if len(rank) < len(categories):
        raise DataError(f"The categories of item '{item}' repeat a value: {listing(categories)}.")
    if unknown := [plain(answer) for answer in answers if identity(answer) not in rank]:
        raise DataError(
            f"Item '{item}' holds {listing(map(repr, unknown))}, which is not among its categories "
            f"({listing(categories, 20)}). Add it to categories=, or declare it with missing=."
        )
    return np.array([rank[identity(answer)] for answer in answers], dtype=float)


def _undeclared(
    item: Label, answers: list[Any], counted: np.ndarray, codes: np.ndarray
) -> np.ndarray:
    """The answers as numbers, provided that they are whole, consecutive and not negative."""
    leave_out = "If it is not an item, leave it out of items=."
    if len(answers) > 3 * limits.CATEGORIES or 8 <= len(answers) == counted[codes].sum():
        raise DataError(
            f"Column '{item}' has {len(answers):,} different values, so it looks like an ID or a "
            f"measurement. {leave_out} If it is a measurement, use family='continuous'."
        )
    if text := [plain(answer) for answer in answers if number(answer) is None]:
        raise DataError(
            f"Item '{item}' holds {listing(map(repr, text), 5)}, which is not a score. List the "
            "answers from lowest to highest with categories=, or declare codes for no answer with "
            f"missing=. {leave_out}"
        )
    numbers = np.array([number(answer) for answer in answers], dtype=float)
    found = np.unique(numbers)
    if not found.size or (
        found[0] >= 0 and (found == np.round(found[0]) + np.arange(len(found))).all()
    ):
        return numbers
    shown = listing(map(plain, found), 12)
    if (found != np.round(found)).any():
        raise DataError(
            f"Item '{item}' holds fractions ({shown}). List its scores in order with categories=, "
            f"or use family='continuous'. {leave_out}"
        )
    gaps = np.flatnonzero(np.diff(found[found >= 0]) > 1)
    beyond = found[found >= 0][gaps[0] + 1 :] if gaps.size else []
    suspects = [int(code) for code in (*found[found < 0], *beyond)]
    raise DataError(
        f"Item '{item}' holds the codes {shown}, which are not consecutive scores from 0 or "
        f"more. If {listing(suspects)} means no answer, pass missing={suspects[:8]}, or "
        f"wrong={suspects[:8]} to score it as wrong. If all are scores, list the whole scale "
        f"in order with categories=. {leave_out}"
    )


def _refuse_coded_levels(item: Label, answers: list[Any]) -> None:
    """Converting a column to an ordered categorical makes levels of its -9 and 99 too."""
    numbers = {number(answer) for answer in answers}
    if None in numbers:
        return
    lone = [
        code for code in MISSING_CODES if code in numbers and not {code - 1, code + 1} & numbers
    ]
    if lone and len(numbers) > 2:
        raise DataError(
            f"Item '{item}' has the level {listing(lone)}, which often means no answer. Pass "
            f"missing={lone}, or list it in categories= if it is a score."
        )
