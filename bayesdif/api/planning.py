"""Before the data: what the priors imply, and what a planned study could detect."""

import itertools
import os
from collections.abc import Sequence
from typing import Annotated, Any

import jax
import numpy as np
import pandas as pd
from pydantic import BeforeValidator, Field

from bayesdif.api.fit_result import Fit
from bayesdif.api.many import fit_many
from bayesdif.api.simulation import simulate
from bayesdif.checks.custom import Given
from bayesdif.checks.table import Checks, check
from bayesdif.data.intake import Table, read_responses
from bayesdif.data.options import Options
from bayesdif.errors import DataError
from bayesdif.model.build import build_model
from bayesdif.model.program import prior_draws
from bayesdif.model.spec import Spec
from bayesdif.results.noted_table import NotedTable

_OF_SIMULATION = ("slopes", "intercepts", "mean", "sd", "categories", "missing")
_MOST_PRIOR_DRAWS = 1000
_AT_ONCE = 200


def _as_pairs(n: Any) -> list[Any]:
    several = np.iterable(n) and not (isinstance(n, tuple) and len(n) == 2 and np.isscalar(n[0]))
    return [tuple(each) if np.iterable(each) else (each, each) for each in (n if several else [n])]


class _Plan(Options):
    n: Annotated[list[tuple[int, int]], BeforeValidator(_as_pairs), Field(min_length=1)]
    dif: Annotated[
        list[float], BeforeValidator(lambda dif: list(np.ravel(dif))), Field(min_length=1)
    ]
    dif_items: int
    replications: int = Field(ge=2, le=10_000)


def check_prior(
    data: Table,
    *,
    replicates: int = 500,
    discrepancies: Given = None,
    spec: Spec | str | os.PathLike[str] | None = None,
    **options: Any,
) -> Checks:
    """The table of `Fit.check`, with replicates from the priors. It takes the options of `fit`.

    `low` and `high` show what the priors allow in this design, and an alarm that they rule out
    the data.
    """
    if isinstance(data, Fit):
        raise DataError("check_prior takes the data, not a fit. Pass them with spec=fit.spec.")
    own = options.pop("program", None)
    chosen = Spec.combine(spec, **options)
    if own or chosen.sampler == "program":
        raise DataError("check_prior draws from the built-in priors, not from a program's own.")
    model = build_model(read_responses(data, chosen), chosen)
    with jax.enable_x64(True):
        position = prior_draws(model.table, _MOST_PRIOR_DRAWS, chosen.seed)
    return check(model, position, replicates, discrepancies, chosen.seed, None)


def power(
    n: int | Sequence[int | Sequence[int]],
    items: int | None = None,
    dif: float | Sequence[float] = 0.64,
    *,
    dif_items: int = 1,
    crossing: bool = False,
    replications: int = 100,
    seed: int | None = None,
    progress: bool = True,
    **options: Any,
) -> NotedTable:
    """The chance of detecting DIF in a planned test of two groups, by simulating and fitting.

    There is a row for each sample size and amount of DIF. `power` is the share of the DIF items
    that are flagged, with its standard error, and `certain` the share with a verdict of moderate
    or large. Of the other items, `false_flags` are flagged and `cleared` are called negligible.

    Args:
        n: Persons in each group, a (reference, focal) tuple, or a list of either.
        items: How many. By default 20, or as many as `slopes` has.
        dif: One or more effects in log-odds. Positive favours the focal group.
        dif_items: How many items have it: the first ones.
        crossing: Whether `dif` is a difference in slope, so that the curves cross.
        replications: Data sets for each row.
        options: `slopes`, `intercepts`, `mean`, `sd`, `categories` and `missing` as in `simulate`.
            Items that they do not fix are drawn anew each time. The others are options of `fit`.
    """
    if "replicates" in options:
        raise DataError("power takes replications=, the number of data sets, and not replicates=.")
    asked = _Plan.parse({"n": n, "dif": dif, "dif_items": dif_items, "replications": replications})
    planned = {name: options.pop(name) for name in _OF_SIMULATION if name in options}
    planned |= {name: options[name] for name in ("family", "link") if name in options}
    generator, rows = np.random.default_rng(seed), []

    def data_set(pair: Sequence[int], amounts: list[float]) -> pd.DataFrame:
        planted: dict[str, Any] = {"dif": 0, "slope_dif" if crossing else "dif": amounts}
        return simulate(pair, items, **planted, **planned, seed=int(generator.integers(2**31)))

    count = [len(data_set(pair, []).columns) - 1 for pair in asked.n][-1]
    if not 0 < dif_items < count:
        raise DataError(f"dif_items is {dif_items}; choose from 1 to {count - 1}.")
    for pair, amount in itertools.product(asked.n, asked.dif):
        shares = []
        for first in range(0, replications, _AT_ONCE):
            frames = [
                data_set(pair, [amount] * dif_items)
                for _ in range(min(_AT_ONCE, replications - first))
            ]
            options |= {"group": "group", "reference": "G1", "seed": int(generator.integers(2**31))}
            planted = frames[0].columns[1 : 1 + dif_items]
            fits = fit_many(frames, progress=progress, **options)
            shares += [_shares(fit.dif(), planted) for fit in fits]
        found = pd.DataFrame(shares)
        row = {"n_reference": pair[0], "n_focal": pair[1], "dif": amount, "power": None}
        # Were all or none detected, the sample's own SD would claim certainty.
        error = np.std([*found["power"], 0, 1]) / np.sqrt(replications + 1)
        converged = {"converged": bool(found["converged"].all())}
        rows.append(row | {"power_se": error, **found.mean().to_dict()} | converged)
    note = f"{dif_items} of {count} items have the row's dif, in {replications:,} data sets a row."
    return NotedTable.of(pd.DataFrame(rows), [note])


def _shares(table: Any, planted: Any) -> dict[str, Any]:
    """An item that was set aside counts as not detected."""
    own = table["item"].isin(planted)
    return {
        "power": table["flagged"][own].sum() / len(planted),
        "certain": (table["verdict"][own] >= "moderate").sum() / len(planted),
        "false_flags": table["flagged"][~own].mean(),
        "cleared": (table["verdict"][~own] == "negligible").mean(),
        "converged": table["converged"].all(),
    }
