"""Mantel-Haenszel, or Mantel's test, for each row of a fit's item table."""

from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np
import pandas as pd

from bayesdif.classical.observed_score.contingency import DELTA, mantel, mantel_haenszel
from bayesdif.errors import DataError, listing
from bayesdif.model.build import Model
from bayesdif.present.plots.score_curves import FEWEST_PERSONS

_MOST_GROUPS = 30
"""Each is an analysis of its own."""
_LARGEST_SPARSE_TABLE = 5_000_000
"""Of persons by items. The classical tests need it whole, however few responses were given."""


def classical_columns(model: Model, wanted: Sequence[int]) -> tuple[pd.DataFrame, list[str]]:
    """Text for each focal group and item in turn, blank where there is no test; and notes.

    Only the first of the `wanted` groups are tested. Positive favours the focal group.
    """
    responses = model.responses
    if responses.is_sparse and responses.possible > _LARGEST_SPARSE_TABLE:
        note = "Mantel-Haenszel is not shown: each person answered a small part of a large bank."
        return pd.DataFrame(), [note]
    focal = responses.compared
    tops = np.array([points[-1] if points else 0 for points in responses.points])
    texts = np.full((len(focal), len(tops), 4), "", dtype=object)
    failures: dict[str, list[Any]] = {}
    for g in wanted[:_MOST_GROUPS] if tops.any() else ():
        try:
            for i, cells in _compared(model, tops, g):
                texts[focal.index(g), i] = cells
        except DataError as error:  # Its way out is for a call of one's own.
            cause = str(error).split(". ")[0].rstrip(".")
            failures.setdefault(cause, []).append(responses.groups[g])
    if skipped := [responses.groups[g] for g in wanted[_MOST_GROUPS:]]:
        failures[f"Only {_MOST_GROUPS} groups are tested here"] = skipped
    table = pd.DataFrame(texts.reshape(-1, 4), columns=["MH", "ETS class", "SMD", "MH p"])
    table = table.loc[:, (table != "").any()]
    notes = [f"No classical test for {listing(names)}. {why}." for why, names in failures.items()]
    return table, [*_notes(model, table), *notes]


def _compared(model: Model, tops: np.ndarray, group: int) -> Iterator[tuple[int, list[str]]]:
    """One group against the reference or, without one, against everyone else."""
    responses, used = model.responses, np.flatnonzero(tops)
    own = responses.group == group
    other = ~own if responses.reference is None else responses.group == responses.reference
    others = np.unique(responses.group[other])
    enough = (
        np.minimum(responses.answered[group], responses.answered[others].sum(0)) >= FEWEST_PERSONS
    )
    if not enough.any():
        raise DataError("It has too few responses.")
    # Items go by their positions, since a name might be read as a glob.
    frame = pd.DataFrame(responses.scores(own | other).T[used].T, columns=used, copy=False)
    frame = frame.assign(focal=own[own | other].astype(int))
    options: dict[str, Any] = {"group": "focal", "reference": 0}
    options["categories"] = list(range(int(tops.max()) + 1))
    if responses.weights is not None:
        frame, options["weights"] = frame.assign(weight=responses.frequency[own | other]), "weight"
    if model.anchors[used].any() and not model.anchors.all():
        options["anchors"] = used[model.anchors[used]].tolist()
    for method, suited in (mantel_haenszel, tops == 1), (mantel, tops > 1):
        for row in method(frame, **options).to_dict("records") if suited.any() else ():
            if suited[i := int(row["item"])] and enough[i] and np.isfinite(row["p"]):
                p = "<.001" if row["p"] < 0.001 else f"{row['p']:.3f}".removeprefix("0")
                if method is mantel:
                    yield i, ["", "", f"{row['effect']:+z.3f}", p]
                else:
                    yield i, [f"{row['effect'] / DELTA:+z.2f}", row["ets_class"], "", p]


def _notes(model: Model, table: pd.DataFrame) -> Iterator[str]:
    if table.empty:
        yield "Mantel-Haenszel is not shown: it needs groups, and items with categories."
        return
    if "MH" in table:
        yield f"MH is the Mantel-Haenszel log-odds ratio; times {DELTA} it is the ETS delta."
    if "SMD" in table:
        yield "SMD is the standardized mean difference in points, and its p is from Mantel's test."
    anchored = model.anchors.any() and not model.anchors.all()
    against = "all other persons" if model.responses.reference is None else "the reference"
    yield f"Each group is compared with {against} at equal score on"
    yield "the anchors and the item." if anchored else "the purified total."
    yield f"The p-values are not adjusted, and a test needs {FEWEST_PERSONS} responses a side."
    if not anchored:
        yield "The purified total sets the scale in its own way, so where the linking is in doubt"
        yield "these columns and the model's can disagree."
    ignored = {
        "the covariates": model.design.covariates,
        "the clusters": model.spec.cluster,
        "the continuous items": model.items.is_continuous.any(),
        "that there are several traits": model.items.traits > 1,
    }
    if any(ignored.values()):
        yield f"These tests ignore {' and '.join(name for name in ignored if ignored[name])}."
