"""Numbers in a column, however they were typed, and codes that only look like numbers."""

import math
import re
import sys
from collections.abc import Collection, Sequence
from typing import Any

import numpy as np

from bayesdif.data.labels import Label, distinct, key
from bayesdif.errors import DataError, listing

MISSING_CODES = (-9999, -999, -99, -98, -9, -8, -7, -1, 9, 97, 98, 99, 998, 999, 9999)

_NUMBER = re.compile(r"[-+]?([0-9]+[.,]?[0-9]*|[.,][0-9]+)(e[-+]?[0-9]+)?")
_THOUSANDS = re.compile(r"[-+]?[1-9][0-9]{0,2},[0-9]{3}")


def number(value: Any) -> float | None:
    """The finite number that a cell spells, or None. True and false are 1 and 0."""
    if not isinstance(value, int | float | np.integer | np.floating):
        text = key(value).replace("\N{MINUS SIGN}", "-")
        text = {"true": "1", "false": "0"}.get(text, text)
        value = float(text.replace(",", ".")) if _NUMBER.fullmatch(text) else math.nan
    value = value.item() if isinstance(value, np.generic) else value
    return float(value) if abs(value) <= sys.float_info.max else None


def among(values: Sequence[Any], codes: Collection[Label]) -> np.ndarray:
    """Which values equal one of the codes, as numbers or as text."""
    if not (wanted := set(map(identity, codes))):
        return np.zeros(len(values), dtype=bool)
    return np.array([identity(value) in wanted for value in values], dtype=bool)


def without(values: Sequence[Any], codes: Collection[Label]) -> list[Any]:
    """The values that are not `among` the codes."""
    return [value for value, out in zip(values, among(values, codes), strict=True) if not out]


def identity(value: Any) -> float | str:
    """What makes two cells the same answer."""
    parsed = number(value)
    return key(value) if parsed is None else parsed


def measurements(column: Any, missing: Collection[Label], what: str) -> np.ndarray:
    """A column of real numbers, NaN where missing. Any other content is refused."""
    codes, found = distinct(column)
    values = list(found)
    present = ~among(values, ["", *missing])
    parsed = np.array([number(value) for value in values], dtype=float)
    if (bad := present & np.isnan(parsed)).any():
        examples = listing((repr(values[i]) for i in np.flatnonzero(bad)), 3)
        raise DataError(
            f"{what} holds {examples}, which is not a number. "
            "Correct it (with no thousands separator), or declare it with missing=."
        )
    commas, points = ([v for v in values if isinstance(v, str) and mark in v] for mark in ",.")
    if commas and (
        points or (len(commas) < present.sum() and all(map(_THOUSANDS.fullmatch, commas)))
    ):
        raise DataError(
            f"{what} holds {commas[0]!r}, where the comma may mark decimals or thousands. "
            "Save it with decimal points and no thousands separator."
        )
    return np.append(np.where(present, parsed, np.nan), np.nan)[codes]


def refuse_outlying_codes(values: np.ndarray, name: Label, what: str) -> None:
    """Refuse customary missing-value codes that lie apart from a column's measurements."""
    present = values[~np.isnan(values)]
    is_code = np.isin(present, MISSING_CODES)
    rest = present[~is_code]
    if len(np.unique(rest)) < 2:
        return
    rating = len(np.unique(rest)) <= 12 and (rest == np.round(rest)).all()
    margin = 1.0 if rating else 2 * rest.std()
    suspects = np.unique(present[is_code])
    apart = suspects[(suspects > rest.max() + margin) | (suspects < rest.min() - margin)]
    if apart.size:
        codes = [int(code) for code in apart]
        raise DataError(
            f"{what} holds {listing(codes)}, far from its other values ({rest.min():g} to "
            f"{rest.max():g}). If that means no answer, pass missing={{{str(name)!r}: {codes}}}; "
            "if it is real, add 0.5 to the whole column."
        )
