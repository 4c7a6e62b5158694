"""`Batch`: the status of every job, and their tables combined."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Any

import pandas as pd

from bayesdif.api import result_files
from bayesdif.batching.jobs import Job
from bayesdif.batching.store import JOBS, JobRecord
from bayesdif.data.labels import Label, find
from bayesdif.errors import DataError, counted, listing
from bayesdif.present import export
from bayesdif.present.report.pages import write_index
from bayesdif.results.columns import with_ordered_verdicts

if TYPE_CHECKING:
    from bayesdif.api.fit_result import Fit

DONE, NOT_CONVERGED, FAILED, UNFINISHED = "done", "not converged", "failed", "unfinished"
FILES = (*(f"{name}.csv" for name in result_files.TABLES), "status.csv", "index.html")
_SUMMARY = {
    "persons": "Int64",
    "items": "Int64",
    "flagged": "Int64",
    "rhat": float,
    "ess": float,
    "seed": "Int64",
    "device": object,
    "seconds": float,
}
_MOST_SHOWN = 20


@dataclass(frozen=True, eq=False, repr=False)
class Batch:
    """What `bayesdif.batch` did. Positive effects favour the focal group."""

    out: Path
    status: pd.DataFrame
    """A row per job. `docs/batch.md` describes the columns."""
    tables: Mapping[str, pd.DataFrame]
    """The fits' tables by name, each row led by its `job` and its values of `by`."""
    notes: tuple[str, ...]

    @property
    def failed(self) -> list[str]:
        """The names of the jobs without results."""
        return list(self.status.loc[self.status["status"].isin([FAILED, UNFINISHED]), "job"])

    @property
    def converged(self) -> bool:
        """Whether every job has a fit that converged."""
        return bool((self.status["status"] == DONE).all())

    def dif(self) -> pd.DataFrame:
        """Every job's `Fit.dif`."""
        return self._table("dif")

    def impact(self) -> pd.DataFrame:
        """Every job's `Fit.impact`."""
        return self._table("impact")

    def dtf(self) -> pd.DataFrame:
        """Every job's `Fit.dtf`."""
        return self._table("dtf")

    def load(self, job: Label) -> "Fit":
        """One job's fit, by its name."""
        from bayesdif.api.fit_result import load  # It imports JAX.

        row = self.status.iloc[find(job, list(self.status["job"]), "job")]
        if not row["folder"]:
            raise DataError(f"Job '{job}' has no results. {row['cause']}")
        return load(self.out / row["folder"] / "fit.nc")

    def _table(self, name: str) -> pd.DataFrame:
        if name not in self.tables:
            raise DataError(f"No job has results.\n{self!r}")
        return self.tables[name].copy()

    def __repr__(self) -> str:
        status = self.status
        counts = (f"{count:,} {name}" for name, count in status["status"].value_counts().items())
        troubled = [f"{row.job}: {row.cause}" for _, row in status.iterrows() if row.cause]
        lines = [
            f"{counted(len(status), 'job')}: {listing(counts)}.",
            *(f"- {note}" for note in self.notes),
            *troubled[:_MOST_SHOWN],
        ]
        if (more := len(troubled) - _MOST_SHOWN) > 0:
            lines.append(f"{self.out / 'status.csv'} has the causes of {more:,} more.")
        return "\n".join(lines)


def state_of(record: JobRecord | None, cause: str) -> tuple[str, str]:
    """A job's status, and the cause if it is not simply done."""
    if record is None:
        return (FAILED if cause else UNFINISHED), cause
    if record.summary["converged"]:
        return DONE, ""
    return NOT_CONVERGED, "The fit did not converge. Raise max_draws."


def publish(
    out: Path,
    jobs: Sequence[Job],
    records: Mapping[str, JobRecord],
    causes: Mapping[str, str],
    notes: Sequence[str],
) -> Batch:
    """Write the combined tables and the status anew, from the current jobs' records alone."""
    rows: list[dict[str, Any]] = []
    parts: dict[str, list[tuple[Job, pd.DataFrame]]] = {}
    for job in jobs:
        record = records.get(job.name)
        status, cause = state_of(record, causes.get(job.name, ""))
        folder = f"{JOBS}/{job.folder}" if record else ""
        rows.append({"status": status, "cause": cause, "folder": folder})
        if record:
            rows[-1] |= record.summary
            for name, columns in record.tables.items():
                parts.setdefault(name, []).append((job, pd.DataFrame(columns)))
    states = pd.DataFrame(rows, columns=["status", *_SUMMARY, "cause", "folder"]).astype(_SUMMARY)
    batch = Batch(
        out,
        _keyed(states, jobs),
        {name: _combined(tables) for name, tables in parts.items()},
        tuple(notes),
    )
    for name, table in batch.tables.items():
        export.write_csv(table, out / f"{name}.csv")
    result_files.remove_tables(
        out, [name for name in result_files.TABLES if name not in batch.tables]
    )
    export.write_csv(batch.status, out / "status.csv")
    write_index(batch.status, out / "index.html")
    return batch


def _combined(parts: list[tuple[Job, pd.DataFrame]]) -> pd.DataFrame:
    table = pd.concat([table for _, table in parts], ignore_index=True)
    table["converged"] = table.pop("converged")  # Last, as in every table of a fit.
    jobs = [job for job, table in parts for _ in range(len(table))]
    return _keyed(with_ordered_verdicts(table), jobs)


def _keyed(table: pd.DataFrame, jobs: Sequence[Job]) -> pd.DataFrame:
    """With each row's job and values of `by` in front."""
    keys = pd.DataFrame([job.by for job in jobs], index=table.index, dtype=object).infer_objects()
    keys = keys.rename(columns={name: f"by_{name}" for name in ("job", *table.columns)})
    keys.insert(0, "job", [job.name for job in jobs])
    return pd.concat([keys, table], axis=1)
