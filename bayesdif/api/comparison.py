"""Which of several models of the same responses predicts new persons best."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import pandas as pd

from bayesdif.api.fit_result import Fit
from bayesdif.checks.loo import loo, total
from bayesdif.data.responses import Responses
from bayesdif.errors import DataError, counted, listing
from bayesdif.results.noted_table import NotedTable


def compare(fits: Mapping[Any, Fit] | Sequence[Fit] | Fit, *more: Fit) -> NotedTable:
    """Rank fits by PSIS-LOO (Vehtari, Gelman and Gabry, 2017), leaving out one person at a time.

    The traits are integrated out. A higher `elpd` is better; `difference` is from the best fit, so
    it is 0 or negative. `p_loo` is the effective number of parameters, and `unreliable` counts the
    persons whose Pareto k is too high.

    Raises:
        DataError: If the fits are of different persons, items, responses or weights.
    """
    fits = [fits, *more] if more else fits  # pyright: ignore[reportAssignmentType]
    named = dict(
        fits if isinstance(fits, Mapping) else enumerate(fits if np.iterable(fits) else [])
    )
    if len(named) < 2 or not all(isinstance(fit, Fit) for fit in named.values()):
        raise DataError("compare takes two or more fits, as {name: fit} or as a list.")
    (first, responses), *others = ((name, fit.audit) for name, fit in named.items())
    for name, other in others:
        if cause := _difference(responses, other):
            raise DataError(
                f"The fits {first!r} and {name!r} differ in their {cause}, so they do not predict "
                "the same thing. Fit both to the same rows, with the same data options."
            )
    found = {name: loo(fit.model, fit.posterior.positions) for name, fit in named.items()}
    order = sorted(found, key=lambda name: -total(responses, found[name].elpd)[0])
    rows = pd.DataFrame(
        {
            "model": name,
            **dict(zip(("elpd", "se"), total(responses, own.elpd), strict=True)),
            "p_loo": total(responses, own.fitted - own.elpd)[0],
            "difference": (gap := total(responses, own.elpd - found[order[0]].elpd))[0],
            "difference_se": gap[1],
            "pareto_k": own.pareto_k.max(),
            "unreliable": int(np.count_nonzero(~(own.pareto_k <= own.k_bound))),
            "converged": named[name].converged,
        }
        for name, own in ((name, found[name]) for name in order)
    )
    return NotedTable.of(rows, _notes(rows))


def _difference(first: Responses, second: Responses) -> str | None:
    if set(first.items) != set(second.items):
        return f"items ({listing(sorted(set(first.items) ^ set(second.items), key=str))})"
    if not np.array_equal(first.rows, second.rows):
        return "persons"
    position = {item: i for i, item in enumerate(second.items)}
    order = [position[item] for item in first.items]
    if [len(second.points[i]) for i in order] != list(map(len, first.points)):
        return "items' categories, or in which items are continuous"
    both = zip(first.columns(), map(second.column, order), strict=True)
    if not all(all(map(np.array_equal, *columns)) for columns in both):
        return "responses, or in the order of their rows"
    if not np.allclose(first.frequency, second.frequency):
        return "weights, which are scaled within groups"
    return None if np.array_equal(first.clusters, second.clusters) else "clusters"  # pyright: ignore[reportArgumentType]


def _notes(rows: Any) -> list[str]:
    best, rest = rows["model"].iloc[0], rows.iloc[1:]
    # Under 4, the standard error is itself unreliable (Sivula et al., 2020).
    clear = -rest["difference"] > np.maximum(2 * rest["difference_se"], 4)
    notes = [f"NOT CONVERGED: {name}." for name in rows.loc[~rows["converged"], "model"]]
    if clear.any():
        notes.append(f"'{best}' predicts clearly better than {_quoted(rest['model'][clear])}.")
    if not clear.all():
        notes.append(f"The data cannot tell '{best}' from {_quoted(rest['model'][~clear])}.")
    for _, row in rows.loc[rows["unreliable"] > 0].iterrows():
        notes.append(
            f"Pareto k is too high for {counted(row['unreliable'], 'person')} under "
            f"'{row['model']}', so its elpd may be too high. Look for outliers or thin categories."
        )
    return notes


def _quoted(names: Any) -> str:
    return listing(f"'{name}'" for name in names)
