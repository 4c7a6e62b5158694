"""Delimited text files as frames of text."""

import csv
import gzip
import io
import itertools
import zlib
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

import charset_normalizer
import pandas as pd

from bayesdif.data import limits
from bayesdif.data.readers import cells
from bayesdif.errors import DataError, counted

_SEPARATORS = ",;\t| "


def read(path: Path, columns: Sequence[str]) -> pd.DataFrame:
    """Read a CSV or TSV file, gzipped or not, whose header holds the given columns."""
    text = _read_text(path)
    try:
        separator, header_row = _locate_header(text, columns)
        rows = _rows(text, separator, header_row, path)
        header = next(rows, [])
        frame = cells.as_frame(header, itertools.islice(rows, limits.ROWS + 1), path)
    except csv.Error as error:
        raise DataError(f"{path} is not a well-formed table: {error}. Check its quotes.") from None
    limits.require_at_most(limits.ROWS, len(frame), "rows or more", "Pass a frame instead.")
    return frame


def _read_text(path: Path) -> str:
    raw = path.read_bytes()
    try:
        raw = gzip.decompress(raw) if path.suffix.lower() == ".gz" else raw
    except (EOFError, zlib.error) as error:
        raise DataError(f"Cannot read {path}: {error}.") from None
    text = charset_normalizer.from_bytes(
        raw, threshold=1.0, cp_isolation=["utf_8", "utf_16", "cp1252"]
    ).best()
    if text is None or "\0" in str(text):
        raise DataError(
            f"{path} is not a text table. Save it as CSV in UTF-8, or give it the ending of its "
            "kind, such as .xlsx, .sav, .dta, .sas7bdat or .parquet."
        )
    return str(text)


def _reader(text: str, separator: str, strict: bool) -> Any:
    # A StringIO would take four bytes for each character.
    lines = io.TextIOWrapper(io.BytesIO(text.encode()), "utf-8", newline="")
    return csv.reader(lines, delimiter=separator, skipinitialspace=True, strict=strict)


def _locate_header(text: str, columns: Sequence[str]) -> tuple[str, int]:
    """The separator and row under which the named columns head the widest table."""
    candidates = []
    for separator in _SEPARATORS:
        rows = _reader(text[:2_000_000], separator, strict=False)
        for rank in cells.possible_headers(itertools.islice(rows, cells.TITLE_LINES), columns):
            # Any title splits at spaces, so they count only where nothing else does.
            candidates.append(((separator != " ", *rank), separator, -rank[2]))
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
                f"Line {reader.line_num} of {path} has {counted(len(row), 'field')} where the "
                f"header has {width}. It starts {separator.join(row)[:40]!r}. Complete or "
                "remove that line."
            )
