"""Running methods on data sets, with a file for each result, so that a study can be resumed.

A result is FOLDER/METHOD/DESIGN.REPLICATION.json. Delete a method's folder to run it afresh.
To run another release, put its checkout on PYTHONPATH and give it a --label.
"""

import argparse
import json
import os
import time
import zlib
from collections.abc import Callable, Iterable, Mapping
from fnmatch import fnmatch
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

import bayesdif as bd

KEY = ["design", "replication"]
FIT = "fit"


class Case(NamedTuple):
    """One data set. Its frame has the items and the column `group`."""

    frame: pd.DataFrame
    reference: Any
    seed: int


Method = Callable[[Case], dict[str, Any]]
"""Gives a table of `items`, perhaps one of `groups`, and any single values."""


class Results(NamedTuple):
    """Each has the columns `method`, `design` and `replication`."""

    runs: pd.DataFrame
    items: pd.DataFrame
    groups: pd.DataFrame


def parser_for(description: str | None, methods: Iterable[str]) -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(
        description=description, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    add = parser.add_argument
    add("folder", type=Path, help="where the results are kept")
    add("--methods", nargs="*", choices=list(methods), default=[FIT], help="none: only the tables")
    add("--designs", nargs="+", default=["*"], help="names or globs of those to run")
    add("--replications", type=int, default=1)
    add("--first", type=int, default=0, help="the first replication; later ones have other data")
    add("--minutes", type=float, default=np.inf, help="of CPU time, after which nothing starts")
    other = Path(bd.__file__).resolve().parents[1] != Path(__file__).resolve().parents[2]
    add("--label", default="bayesdif", required=other, help="the fits' name in the tables")
    return parser


def generator_for(*key: Any) -> np.random.Generator:
    """The same for the same key, whatever else is run."""
    return np.random.default_rng([zlib.crc32(str(part).encode()) for part in key])


def run(
    given: argparse.Namespace,
    designs: Iterable[tuple[str, int]],
    make: Callable[[str, int], Case],
    methods: Mapping[str, Method],
    suits: Callable[[str, str, int], bool] = lambda method, design, replication: True,
) -> None:
    """Whatever is chosen and has no result yet. A method that failed is tried again."""
    spent = 0.0
    for design, replication in designs:
        if not any(fnmatch(design, pattern) for pattern in given.designs):
            continue
        for name in (each for each in given.methods if suits(each, design, replication)):
            label = given.label if name == FIT else name
            path = given.folder / label / f"{design}.{replication}.json"
            if path.exists() and not json.loads(path.read_text())["error"]:
                continue
            if spent > 60 * given.minutes:
                return
            result = _attempt(methods[name], make(design, replication))
            path.parent.mkdir(parents=True, exist_ok=True)
            (partial := path.with_suffix(".part")).write_text(json.dumps(result))
            os.replace(partial, path)
            spent += result["seconds"]
            print(
                label,
                design,
                replication,
                f"{result['seconds']:.1f} s",
                result["error"],
                flush=True,
            )


def _attempt(method: Method, case: Case) -> dict[str, Any]:
    started = time.process_time()
    try:
        result = {"error": ""} | method(case)
    except Exception as error:  # A failure is a finding, and the tables count it.
        result = {"error": f"{type(error).__name__}: {error}"}
    result["seconds"] = result.get("seconds", 0) + time.process_time() - started
    return {
        name: json.loads(value.to_json(orient="records"))
        if isinstance(value, pd.DataFrame)
        else value
        for name, value in result.items()
    }


def load(folder: Path) -> Results:
    runs, tables = [], {"items": [], "groups": []}
    for path in sorted(folder.glob("*/*.json")):
        design, _, replication = path.stem.rpartition(".")
        key = {"method": path.parent.name, "design": design, "replication": int(replication)}
        result = json.loads(path.read_text())
        for name, rows in tables.items():
            # A fit reads a label such as "1" as a number.
            rows.extend(key | row | {"group": str(row["group"])} for row in result.pop(name, ()))
        runs.append(key | result)
    if not tables["items"]:
        raise SystemExit(f"There are no results in {folder}.")
    return Results(*map(pd.DataFrame, (runs, *tables.values())))
