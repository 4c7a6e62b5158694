"""Delimited text files as frames of text."""

import csv
import gzip
import io
import itertools
import re
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

import charset_normalizer
import numpy as np
import pandas as pd

from bayesdif.data import limits
from bayesdif.data.labels import key
from bayesdif.errors import DataError

_SEPARATORS = ",;\t| "
_BLANKS = frozenset({"", "na", "n/a", "#n/a", "<na>", "nan", "null", "#null!", "."})
_TITLE_LINES = 50


def read_table(path: Path, columns: Sequence[str], sheet: str | None = None) -> pd.DataFrame:
    """Read a CSV or TSV file, gzipped or not, whose header holds the given columns.

    Cells stay text, or become missing: what they mean depends on each column's role.
    """
    text = _read_text(path)
    try:
        separator, header_row = _locate_header(text, columns)
        rows = _rows(text, separator, header_row, path)
        header = [name.strip() for name in next(rows, [])]
        body = list(itertools.islice(rows, limits.PERSONS * 4 + 1))
    except csv.Error as error:
        raise DataError(f"{path} is not a well-formed table: {error}. Check its quotes.") from None
    limits.require_at_most(limits.PERSONS * 4, len(body), "rows or more", "Pass a frame instead.")
    if not body:
        raise DataError(f"{path} has no rows below its header.")
    cells = np.array(body, dtype=object)
    frame = pd.DataFrame({i: _without_blanks(cells[:, i]) for i in range(len(header))})
    frame.columns = header
    # Spreadsheets save stray empty columns; a nameless one with content (row names) stays.
    return frame.loc[
        :, [bool(name) or bool(frame.iloc[:, i].count()) for i, name in enumerate(header)]
    ]


def _read_text(path: Path) -> str:
    try:
        raw = gzip.decompress(path.read_bytes()) if path.suffix == ".gz" else path.read_bytes()
    except (OSError, EOFError) as error:
        raise DataError(
            f"Cannot read {path}: {getattr(error, 'strerror', None) or error}."
        ) from None
    text = charset_normalizer.from_bytes(
        raw, threshold=1.0, cp_isolation=["utf_8", "utf_16", "cp1252"]
    ).best()
    if text is None or "\0" in str(text):
        raise DataError(f"{path} is not a text table. Save it as CSV in UTF-8, or pass a frame.")
    return str(text)


def _reader(text: str, separator: str, strict: bool) -> Any:
    lines = io.StringIO(text, newline="")
    return csv.reader(lines, delimiter=separator, skipinitialspace=True, strict=strict)


def _locate_header(text: str, columns: Sequence[str]) -> tuple[str, int]:
    """The separator and row under which the named columns head the widest table."""
    wanted = set(map(key, columns))
    candidates = []
    for separator in _SEPARATORS:
        top = list(
            itertools.islice(_reader(text[:2_000_000], separator, strict=False), _TITLE_LINES)
        )
        for position, row in enumerate(top):
            filled = {key(cell) for cell in row} - {""}
            if len(filled) > 1:
                # Any title splits at spaces, so they count only where nothing else does.
                rank = (separator != " ", len(wanted & filled), len(filled), -position)
                candidates.append((rank, separator, position))
    named = [candidate for candidate in candidates if candidate[0][1]]
    return max(named or candidates)[1:] if candidates else (",", 0)


def _rows(text: str, separator: str, header_row: int, path: Path) -> Iterator[list[str]]:
    """The header and the rows below it, all of one width."""
    # Strict, or a quote that is never closed would swallow the rows after it.
    reader = _reader(text, separator, strict=True)
    width = 0
    for row in itertools.islice(reader, header_row, None):
        width = width or len(row)
        if len(row) == width:
            yield row
        elif len(row) > width and not "".join(row[width:]).strip():
            yield row[:width]
        elif "".join(row).strip():
            raise DataError(
                f"Line {reader.line_num} of {path} has {len(row)} fields where the header has "
                f"{width}. It starts {separator.join(row)[:40]!r}. Complete or remove that line."
            )


def _without_blanks(cells: np.ndarray) -> np.ndarray:
    codes, values = pd.factorize(cells)
    texts = [value.strip() for value in values]
    # Among two-letter codes, NA is Namibia or North America.
    is_code = any(re.fullmatch("[A-Z]{2}", text) and text != "NA" for text in texts)
    blank = [text.casefold() in _BLANKS and not (is_code and text == "NA") for text in texts]
    return np.where(blank, np.array(None), np.array(texts, dtype=object))[codes]
