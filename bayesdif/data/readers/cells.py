"""Rows of text, from a CSV or a spreadsheet, as a frame."""

import itertools
import re
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence

import numpy as np
import pandas as pd

from bayesdif.data.labels import key
from bayesdif.errors import DataError

TITLE_LINES = 50
_BLANKS = frozenset({"", "na", "n/a", "#n/a", "<na>", "nan", "null", "#null!", "."})


def possible_headers(
    top: Iterable[Sequence[str]], columns: Sequence[str]
) -> Iterator[tuple[int, int, int]]:
    """For each row: the named columns in it, its names, and minus its position. Highest is best."""
    wanted = set(map(key, columns))
    for position, row in enumerate(top):
        if len(filled := set(map(key, row)) - {""}) > 1:
            yield len(wanted & filled), len(filled), -position


def as_frame(header: Sequence[str], body: Iterable[Sequence[str]], source: object) -> pd.DataFrame:
    """Cells stay text, or become missing: what they mean depends on each column's role."""
    # Each text is kept once, and a cell is its number: a large table repeats a few texts.
    numbers: dict[str, int] = defaultdict(itertools.count().__next__)
    cells = np.fromiter(map(numbers.__getitem__, itertools.chain.from_iterable(body)), np.int32)
    if not cells.size:
        raise DataError(f"{source} has no rows below its header.")
    texts, names = np.fromiter(numbers, object), [name.strip() for name in header]
    columns = {}
    for i, column in enumerate(cells.reshape(-1, len(names)).T):
        codes, found = pd.factorize(column)
        columns[i] = pd.Series(without_blanks(texts[found])).take(codes).reset_index(drop=True)
    frame = pd.DataFrame(columns, copy=False)
    frame.columns = names
    # Spreadsheets save stray empty columns; a nameless one with content (row names) stays.
    return frame.loc[
        :, [bool(name) or bool(frame.iloc[:, i].count()) for i, name in enumerate(names)]
    ]


def without_blanks(cells: np.ndarray) -> np.ndarray:
    """A column of trimmed text, with None for the ways of writing nothing."""
    codes, values = pd.factorize(cells)
    texts = [value.strip() for value in values]
    # Among two-letter codes, NA is Namibia or North America.
    is_code = any(re.fullmatch("[A-Z]{2}", text) and text != "NA" for text in texts)
    kept = [
        None if text.casefold() in _BLANKS and not (is_code and text == "NA") else text
        for text in texts
    ]
    return np.array([*kept, None], dtype=object)[codes]
