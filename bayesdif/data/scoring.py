"""An item's column as scores 0, 1, 2, ..., or a refusal that says why not."""

import re
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from bayesdif.data import limits
from bayesdif.data.coding import Coding
from bayesdif.data.labels import Label, distinct, key, plain
from bayesdif.data.numbers import (
    MISSING_CODES,
    among,
    identity,
    measurements,
    number,
    refuse_outlying_codes,
    without,
)
from bayesdif.data.responses import Column
from bayesdif.errors import DataError, listing

_FEWEST_IN_ID = 8
_LETTER = re.compile("[A-Za-z]")


class Scored(NamedTuple):
    """One item's responses."""

    persons: np.ndarray
    values: np.ndarray
    """Each one's category, counted among those that occur; NaN where missing."""
    points: tuple[float, ...]
    """The score of each category that occurs. Empty for a continuous item."""
    lowest: float = 0.0
    """The code that stands for 0 points, if the codes count up in ones."""
    top_code: float | None = None
    """The highest code, where nobody declared what the codes mean."""

    @property
    def varies(self) -> bool:
        if self.points:
            return len(self.points) > 1
        return len(np.unique(self.values[~np.isnan(self.values)])) > 1


def responded(columns: Sequence[Column], codings: Sequence[Coding], rows: int) -> np.ndarray:
    """(row,): whether any item has an answer."""
    found = np.zeros(rows, dtype=bool)
    for (persons, cells), coding in zip(columns, codings, strict=True):
        if found.all():
            break
        codes, values = _occurring(cells)
        found[persons] |= np.append(~among(values, ["", *coding.missing]), False).take(codes)
    return found


def score_all(
    columns: Sequence[Column],
    items: Sequence[Label],
    codings: Sequence[Coding],
    continuous: Sequence[bool],
) -> list[Scored]:
    """Score each item. Those with the same codes and coding share one check of them."""
    scored, checked = [], {}
    for (persons, column), item, coding, measured in zip(
        columns, items, codings, continuous, strict=False
    ):
        if measured:
            if coding.right:
                raise DataError(f"Item '{item}' is continuous, so leave it out of key=.")
            values = measurements(column, coding.missing, f"Item '{item}'")
            refuse_outlying_codes(values, item, f"Item '{item}'")
            scored.append(Scored(persons, values, ()))
            continue
        codes, found = _occurring(column)
        if isinstance(column, pd.Categorical) and column.ordered:
            coding = _with_levels(coding, item, list(column.categories), found)
        # Only many codes can be an ID's, and whether they are depends on their counts.
        if (case := (*found, coding)) not in checked or len(found) >= _FEWEST_IN_ID:
            checked[case] = _score_codes(found, codes, item, coding)
        values = checked[case].values.take(codes)
        scored.append(checked[case]._replace(persons=persons, values=values))
    _refuse_top_nine(items, scored)
    return scored


def _occurring(column: Any) -> tuple[np.ndarray, list[Any]]:
    """`distinct`, with the values as a list."""
    if isinstance(column, np.ndarray) and column.dtype.kind == "i" and column.size:
        low, high = int(column.min()), int(column.max())
        # Most items are consecutive small numbers, which need no hashing.
        if 0 <= low <= high < 100 and (high - low < 2 or np.bincount(column)[low:].all()):
            return column - low if low else column, list(range(low, high + 1))
    codes, found = distinct(column)
    return codes, list(found)


def _with_levels(coding: Coding, item: Label, levels: list[Any], found: list[Any]) -> Coding:
    """An ordered categorical declares its own categories."""
    if coding.categories is not None or coding.right:
        return coding
    unscored = ["", *coding.missing, *coding.wrong]
    _refuse_coded_levels(item, without(found, unscored))
    return coding._replace(categories=tuple(map(plain, without(levels, unscored))))


def _score_codes(found: list[Any], codes: np.ndarray, item: Label, coding: Coding) -> Scored:
    """The category of each value that occurs, then NaN. `wrong` codes join the lowest."""
    is_wrong = among(found, coding.wrong)
    counts = ~among(found, ["", *coding.missing]) & ~is_wrong
    answers = [value for value, counted in zip(found, counts, strict=True) if counted]
    top_code, lowest = None, 0
    if coding.right:
        ranks = _keyed(item, answers, coding.right)
    elif coding.categories is None:
        numbers = _undeclared(item, answers, np.append(counts, False), codes, coding.labelled)
        top_code, lowest = numbers.max(initial=0), min(numbers, default=0)
        if lowest == top_code > 0 and is_wrong.any():
            lowest -= 1  # Only the wrong codes are left to make the lower category.
        ranks = numbers - lowest
    else:
        ranks = _declared(item, answers, coding.categories)
        scale = np.sort(np.array([number(each) for each in coding.categories], dtype=float))
        lowest = scale[0] if scale.size and (np.diff(scale) == 1).all() else 0
    points = np.full(len(found) + 1, np.nan)
    points[:-1][counts], points[:-1][is_wrong] = ranks, 0
    each_value = Column(np.arange(len(points)), points)
    return from_points(each_value, item, float(np.nan_to_num(lowest)))._replace(top_code=top_code)


def from_points(column: Column, item: Label, lowest: float) -> Scored:
    """Make a category of each score that occurs."""
    persons, points = column
    used = np.unique(points[~np.isnan(points)])
    way_out = "Merge some, or use family='continuous'."
    limits.require_at_most(limits.CATEGORIES, len(used), f"categories in item '{item}'", way_out)
    category = np.where(np.isnan(points), np.nan, np.searchsorted(used, points))
    return Scored(persons, category.astype(np.float32), tuple(used.tolist()), lowest)


def _refuse_top_nine(items: Sequence[Label], scored: Sequence[Scored]) -> None:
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


def _keyed(item: Label, answers: list[Any], right: Sequence[Label]) -> np.ndarray:
    """1 for a right answer, and 0 for any other that looks like an option."""
    options = list({identity(answer): plain(answer) for answer in answers}.values())
    limits.require_at_most(limits.CATEGORIES, len(options), f"options of '{item}'", "Check items=.")
    is_right = among(answers, right)
    if answers and not is_right.any():
        raise DataError(
            f"Nobody gave the key {listing(map(repr, right))} to '{item}', only "
            f"{listing(options)}. Check key=."
        )
    codes = [each for each in without(options, right) if _unlike_an_option(each, options, right)]
    if codes:
        raise DataError(
            f"Item '{item}' holds {listing(map(repr, codes))}, which often means no answer. Pass "
            f"missing={codes} to skip it, or wrong={codes} to score it as wrong."
        )
    return is_right.astype(float)


def _unlike_an_option(answer: Label, options: Sequence[Label], right: Sequence[Label]) -> bool:
    """Such as * or 99; 8 beside 1 to 4; or anything but a letter, where the key is one."""
    if all(_LETTER.fullmatch(str(each)) for each in right):
        return not _LETTER.fullmatch(key(answer))
    value = number(answer)
    apart = value in (6, 7, 8) and not among(options, [value - 1]).any()
    return apart or value in MISSING_CODES or not any(map(str.isalnum, str(answer)))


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
    item: Label,
    answers: list[Any],
    counted: np.ndarray,
    codes: np.ndarray,
    labelled: Sequence[Label],
) -> np.ndarray:
    """The answers as numbers, provided that they are whole, consecutive and not negative."""
    leave_out = "If it is not an item, leave it out of items=."
    if (
        len(answers) > 3 * limits.CATEGORIES
        or _FEWEST_IN_ID <= len(answers) == counted[codes].sum()
    ):
        raise DataError(
            f"Column '{item}' has {len(answers):,} different values, so it looks like an ID or a "
            f"measurement. {leave_out} If it is a measurement, use family='continuous'."
        )
    if text := [plain(answer) for answer in answers if number(answer) is None]:
        raise DataError(
            f"Item '{item}' holds {listing(map(repr, text), 5)}, which is not a score. List the "
            "answers from lowest to highest with categories=, give the right one with key=, or "
            f"declare codes for no answer with missing=. {leave_out}"
        )
    numbers = np.array([number(answer) for answer in answers], dtype=float)
    found = np.unique(numbers)
    if not found.size or (
        found[0] >= 0 and (found == np.round(found[0]) + np.arange(len(found))).all()
    ):
        return numbers
    # A gap is only a category that nobody chose, if the file labels every code of the scale.
    if found[0] >= 0 and found[-1] < 9 and {*found, *np.arange(found[0], found[-1])} <= {*labelled}:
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
