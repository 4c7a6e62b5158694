"""Writing files so that a failure loses nothing, and users' text stays text."""

import os
import secrets
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import Any

import pandas as pd

from bayesdif.errors import DataError

_OF_TRAITS = ("latent.csv", "loadings.csv", "explained.csv")
_RESULTS = ("dif.csv", "impact.csv", "dtf.csv", "summary.txt", "fit.nc", *_OF_TRAITS)


@contextmanager
def replacing(path: Path) -> Iterator[Path]:
    """A temporary path that takes the place of `path` once it has been written whole."""
    path.parent.mkdir(parents=True, exist_ok=True)
    temporary = path.with_name(f".{secrets.token_hex(4)}.{path.name}")
    try:
        yield temporary
        with temporary.open("rb+") as written:
            os.fsync(written.fileno())
        temporary.replace(path)
    finally:
        temporary.unlink(missing_ok=True)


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


def require_writable(folder: Path, source: Path, names: Iterable[str] = _RESULTS) -> None:
    """Find out before a long fit that its results could not be kept, or would replace its data."""
    if source.resolve() in [(folder / name).resolve() for name in names]:
        raise DataError(f"The results would overwrite {source}. Choose another --out.")
    existing = next(path for path in (folder, *folder.absolute().parents) if path.exists())
    if not (existing.is_dir() and os.access(existing, os.W_OK)):
        raise DataError(f"Cannot write to {folder}: {existing} is not a writable folder.")


def write_results(
    folder: Path, tables: Mapping[str, pd.DataFrame], summary: str, save: Callable[[Path], None]
) -> None:
    """Replace earlier results only once all the new ones have been written."""
    with ExitStack() as stack:
        names = [*(f"{name}.csv" for name in tables), "summary.txt", "fit.nc"]
        staged = {name: stack.enter_context(replacing(folder / name)) for name in names}
        for name, table in tables.items():
            write_csv(table, staged[f"{name}.csv"])
        staged["summary.txt"].write_text(summary + "\n", encoding="utf-8")
        save(staged["fit.nc"])
    # An earlier fit's tables must not pass for this one's. A user's own file has another header.
    for path in (folder / name for name in _OF_TRAITS if name not in staged):
        if path.is_file() and path.read_bytes().split(b"\n")[0].rstrip().endswith(b",converged"):
            path.unlink()
