"""A fit's files, and tables as CSV in which users' text stays text."""

import os
from collections.abc import Iterable
from contextlib import ExitStack
from pathlib import Path
from typing import Any

import pandas as pd

from bayesdif.data.writing import replacing
from bayesdif.errors import DataError

_ALWAYS, _OF_TRAITS = ("dif", "impact", "dtf"), ("latent", "loadings", "explained")
TABLES = (*_ALWAYS, *_OF_TRAITS)
_OTHER_FILES = ("summary.txt", "report.html", "fit.nc")
_RESULTS = (*(f"{name}.csv" for name in TABLES), *_OTHER_FILES)


def as_table(result: Any) -> pd.DataFrame:
    """A classical method's main table, with its row labels as columns."""
    if not isinstance(result, pd.DataFrame):
        result = (
            result.loadings.rename_axis("item")
            if hasattr(result, "loadings")
            else result.parameters()
        )
    return pd.DataFrame(result).reset_index(drop=result.index.names == [None])


def write_csv(table: pd.DataFrame, path: Path) -> None:
    """Text that a spreadsheet would run as a formula gets a leading apostrophe."""

    def as_text(value: Any) -> Any:
        return (
            f"'{value}" if isinstance(value, str) and value.startswith(tuple("=+-@\t\r")) else value
        )

    texts = [name for name, kind in table.dtypes.items() if not pd.api.types.is_numeric_dtype(kind)]
    safe = table.assign(**{str(name): table[name].map(as_text) for name in texts}).rename(
        columns=as_text
    )
    with replacing(path) as temporary:
        safe.to_csv(temporary, index=False, sep="\t" if ".tsv" in path.suffixes else ",")


def require_writable(
    folder: Path, sources: Iterable[Path], names: Iterable[str] = _RESULTS
) -> None:
    """Find out before a long fit that its results could not be kept, or would replace its data."""
    results = {(folder / name).resolve() for name in names}
    if source := next((path for path in sources if path.resolve() in results), None):
        raise DataError(f"The results would overwrite {source}. Choose another --out.")
    existing = next(path for path in (folder, *folder.absolute().parents) if path.exists())
    if not (existing.is_dir() and os.access(existing, os.W_OK)):
        raise DataError(f"Cannot write to {folder}: {existing} is not a writable folder.")


def write_results(folder: Path, fit: Any, report: bool) -> dict[str, pd.DataFrame]:
    """Write a `Fit`'s files, and return its tables. Earlier ones stay until all are written."""
    names = TABLES if fit.model.items.traits > 1 else _ALWAYS
    tables = {name: getattr(fit, name)() for name in names}
    with ExitStack() as stack:
        files = [*(f"{name}.csv" for name in tables), *_OTHER_FILES]
        files = [name for name in files if report or name != "report.html"]
        staged = {name: stack.enter_context(replacing(folder / name)) for name in files}
        for name, table in tables.items():
            write_csv(table, staged[f"{name}.csv"])
        staged["summary.txt"].write_text(f"{fit!r}\n", encoding="utf-8")
        fit.save(staged["fit.nc"])
        if report:
            fit.report(staged["report.html"])
    earlier = folder / "report.html"
    if not report and earlier.is_file() and b"fitted with bayesdif" in earlier.read_bytes():
        earlier.unlink()  # It must not pass for this fit's.
    remove_tables(folder, [name for name in TABLES if name not in tables])
    return tables


def remove_tables(folder: Path, names: Iterable[str]) -> None:
    """Keep earlier tables from passing for current ones. A user's own file has another header."""
    for path in (folder / f"{name}.csv" for name in names):
        if path.is_file() and path.read_bytes().split(b"\n")[0].rstrip().endswith(b",converged"):
            path.unlink()
