"""Labels and names as people type them: matching, merging spellings, globs."""

import difflib
import fnmatch
import re
import unicodedata
from collections.abc import Collection, Iterable, Mapping, Sequence
from typing import Any, TypeVar

import numpy as np
import pandas as pd

from bayesdif.errors import DataError, listing

Label = str | int | float | bool
T = TypeVar("T")

_WHOLE_NUMBER = re.compile(r"(0|-?[1-9][0-9]{0,17})([.,]0{1,2})?")
_FULL_STOP = re.compile(r"(?<=[^\W\d_])\.$")


def plain(value: Any) -> Label:
    """A label as a plain Python value: trimmed text, and 1 for 1.0."""
    if isinstance(value, np.bool_ | np.integer | np.floating):
        value = value.item()
    if isinstance(value, float) and value.is_integer():
        return int(value)
    return value if isinstance(value, int | float) else " ".join(str(value).split())


def as_labels(value: Any) -> tuple[Label, ...]:
    """One label or several, as a tuple."""
    many = isinstance(value, Iterable) and not isinstance(value, str)
    return tuple(map(plain, value if many else [value]))


def key(value: Any) -> str:
    """What two spellings of one label have in common."""
    text = unicodedata.normalize("NFKC", str(plain(value))).casefold()
    whole = _WHOLE_NUMBER.fullmatch(text)
    return whole[1] if whole else _FULL_STOP.sub("", text)


def is_plain(dtype: Any) -> bool:
    """Whether a NumPy array holds such a column's values as they are."""
    return isinstance(dtype, np.dtype) and dtype.kind in "biufO"


def cells_of(column: pd.Series) -> Any:
    """A column's values: a NumPy array, or one of pandas."""
    return column.to_numpy() if is_plain(column.dtype) else column.array


def distinct(column: Any, sort: bool = False) -> tuple[np.ndarray, Any]:
    """Each cell's position among the values that occur, -1 if it is empty, and those values."""
    if isinstance(column, pd.Series) and column.dtype == object:
        column = column.to_numpy()  # Or pandas 2 guesses a type, and fails on a huge integer.
    try:
        return pd.factorize(column, sort=sort)
    except (TypeError, NotImplementedError):
        nested = next((cell for cell in column if not pd.api.types.is_scalar(cell)), None)
        raise DataError(
            f"A cell holds {nested!r:.40}, which is not a single value. Unpack that column, or "
            "leave it out."
        ) from None


def factorize(
    column: pd.Series, missing: Collection[Label] = ()
) -> tuple[np.ndarray, list[Label], list[str]]:
    """Codes (-1 where missing), sorted labels, and a description of each merge.

    Spellings that differ only in case, spacing or a full stop are one, named by the commonest.
    """
    codes, found = distinct(column, sort=isinstance(column.dtype, pd.CategoricalDtype))
    values = list(found)
    counts = np.bincount(codes[codes >= 0], minlength=len(values))
    absent = {"", *map(key, missing)}
    spellings: dict[str, list[int]] = {}
    for position, value in enumerate(values):
        if (common := key(value)) not in absent:
            spellings.setdefault(common, []).append(position)
    numbered = all(_WHOLE_NUMBER.fullmatch(common) for common in spellings)
    names = {
        common: int(common) if numbered else plain(values[max(members, key=counts.__getitem__)])
        for common, members in spellings.items()
    }
    order = list(names)
    if not isinstance(column.dtype, pd.CategoricalDtype):
        order.sort(key=lambda c: (1, 0, c) if isinstance(names[c], str) else (0, names[c], c))
    recode = np.full(len(values) + 1, -1)
    for code, common in enumerate(order):
        recode[spellings[common]] = code
    merges = [
        f"{listing(repr(values[member]) for member in members)} as {names[common]!r}"
        for common, members in spellings.items()
        if len(members) > 1
    ]
    return recode[codes], [names[common] for common in order], merges


def find(name: Label, among: Sequence[Any], what: str) -> int:
    """The position of one name. An exact match wins; else case and spacing are ignored."""
    hits = [i for i, other in enumerate(among) if str(other) == str(name)]
    hits = hits or [i for i, other in enumerate(among) if key(other) == key(name)]
    if len(hits) > 1:
        raise DataError(f"The {what} '{name}' occurs {len(hits)} times. Give each its own name.")
    if not hits:
        raise _unknown(name, among, what)
    return hits[0]


def select(patterns: Iterable[Label], among: Sequence[Any], what: str) -> list[int]:
    """The positions of names and globs, each once, in the order asked for."""
    exact = {str(other): i for i, other in enumerate(among)}
    chosen: list[int] = []
    for pattern in map(str, patterns):
        if pattern in exact:
            chosen.append(exact[pattern])
            continue
        hits = [i for i, other in enumerate(among) if fnmatch.fnmatchcase(str(other), pattern)]
        hits = hits or loosely_matching(pattern, among)
        if not hits:
            raise _unknown(pattern, among, what)
        chosen += hits
    return list(dict.fromkeys(chosen))


def loosely_matching(pattern: Label, among: Sequence[Any]) -> list[int]:
    """The positions that a name or glob matches when case and spacing are ignored."""
    loose = key(pattern)
    keys = map(key, among)
    return [
        i for i, other in enumerate(keys) if other == loose or fnmatch.fnmatchcase(other, loose)
    ]


def per_name(option: Mapping[str, T] | T, among: Sequence[Any], what: str) -> list[T | None]:
    """One value for each name, from a single value or a mapping of names and globs.

    Where several keys match a name, the later one wins.
    """
    if not isinstance(option, Mapping):
        return [option] * len(among)
    values: list[T | None] = [None] * len(among)
    exact = {str(other): [i] for i, other in enumerate(among)}
    for pattern, value in option.items():
        for position in exact.get(str(pattern)) or select([pattern], among, what):
            values[position] = value
    return values


def _unknown(name: Label, among: Sequence[Any], what: str) -> DataError:
    keys = {key(other): other for other in among}
    near = [keys[other] for other in difflib.get_close_matches(key(name), keys)]
    hint = f" Did you mean {listing(near)}?" if near else ""
    return DataError(f"No {what} matches '{name}'.{hint} The choices are: {listing(among, 30)}.")
