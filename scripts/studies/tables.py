"""The studies' figures as Markdown."""

from collections.abc import Iterable, Mapping
from typing import Any

import numpy as np
import pandas as pd


def show(title: str, rows: Iterable[Mapping[str, Any]]) -> None:
    if (table := pd.DataFrame(rows, dtype=object).fillna("")).empty:
        return
    print(f"\n**{title}**\n")
    print("| " + " | ".join(table.columns) + " |\n" + "|---" * table.shape[1] + "|")
    for row in table.itertuples(index=False):
        print("| " + " | ".join(map(str, row)) + " |")


def share(happened: pd.Series) -> str:
    """As in "1.2% (3 of 250)"."""
    count, total = int(happened.astype(bool).sum()), len(happened)
    digits = int(total >= 100)
    return f"{count / total:.{digits}%} ({count:,} of {total:,})" if total else ""


def covers(rows: pd.DataFrame, name: str, truth: pd.Series) -> pd.Series:
    """For the rows of methods that have this interval."""
    ends = rows.reindex(columns=[f"{name}_low", f"{name}_high"]).dropna()
    return truth[ends.index].between(ends.iloc[:, 0], ends.iloc[:, 1])


def rmse(errors: pd.Series) -> str:
    errors = errors[np.isfinite(errors.astype(float))]
    return f"{np.sqrt((errors**2).mean()):.3f}" if len(errors) else ""


def show_runs(runs: pd.DataFrame) -> None:
    show(
        "The runs",
        (
            {
                "Method": method,
                "Data sets": len(own),
                "Failed": (own["error"] != "").sum(),
                "Not converged": own["converged"].eq(False).sum() if "converged" in own else 0,
                "CPU minutes": f"{own['seconds'].sum() / 60:.1f}",
            }
            for method, own in runs.groupby("method")
        ),
    )
