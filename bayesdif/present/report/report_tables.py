"""The tables of the report, as text."""

from typing import Any

import numpy as np
import pandas as pd

from bayesdif.checks.table import most_extreme
from bayesdif.errors import listing
from bayesdif.present.plots.row_figures import joined
from bayesdif.present.plots.score_curves import FEWEST_PERSONS
from bayesdif.present.report.mh_columns import classical_columns
from bayesdif.present.report.pages import Table
from bayesdif.present.text import summary
from bayesdif.present.text.findings import Findings
from bayesdif.results.relinking import AS_FITTED, NEAR, SHIFTS, Relinked

_WHOLE_ROWS = 250
_MOST_ALARMS = 10
_SHORTENED_ROWS = 50, 1000


def without_small_gaps(findings: Findings) -> Findings:
    """The observed mean of a tiny group would come close to giving its persons' scores away."""
    responses = findings.model.responses
    few = responses.sizes < FEWEST_PERSONS
    hidden = np.zeros(len(findings.dtf), dtype=bool)
    focal = responses.compared
    hidden[: len(focal)] = few[focal] | few[responses.baseline]
    dtf = findings.dtf.copy()
    dtf.loc[hidden, ["gap", "share", "share_low", "share_high"]] = np.nan
    return findings._replace(dtf=dtf)


def audit(findings: Findings) -> Table:
    """Each group's persons, and how much of the test they answered."""
    responses = findings.model.responses
    shares = responses.answered.mean(axis=1) / responses.sizes
    columns = {
        "group": responses.groups,
        "persons": [f"{size:,}" for size in responses.sizes],
        "items given": (responses.answered > 0).sum(axis=1),
        "responses present": [f"{share:.1%}" for share in shares],
    }
    if responses.weights is not None:
        worth = np.bincount(responses.group, responses.frequency)
        columns["worth, as weighted"] = [f"{each:,.0f}" for each in worth]
    return Table.of(pd.DataFrame(columns))


def items(findings: Findings) -> tuple[Table, str]:
    """The item table with the classical tests beside it, and a note on both."""
    dif, notes, focal = findings.dif, [], findings.model.responses.compared
    rows = np.arange(len(dif))
    if len(dif) > _WHOLE_ROWS:
        count = np.clip(dif["flagged"].sum(), *_SHORTENED_ROWS)
        rows = dif.sort_values(["flagged", "size"], ascending=False).index.to_numpy()[:count]
        which = "all the flagged ones" if count >= dif["flagged"].sum() else "the largest"
        notes.append(f"These {count:,} of {len(dif):,} rows hold {which}; fit.dif() has the rest.")
    contrasts = dict.fromkeys(rows // len(findings.model.responses.items))
    beside, said = classical_columns(
        findings.model, [focal[k] for k in contrasts if k < len(focal)]
    )
    table = summary.item_table(findings)
    if len(findings.dtf) == 1:
        table = table.drop(columns="group")
    table = table.rename(columns={"p_dif": "P(DIF)"})
    table = table.assign(direct=_ranges(dif, "direct")).join(beside)
    return Table.of(table.iloc[rows], dif["flagged"].iloc[rows]), " ".join([*notes, *said])


def totals(findings: Findings) -> Table:
    """The gap in the total score, before and after the part that is DIF is taken off."""
    dtf: Any = findings.dtf
    # Against the shared parameters the share allows for the average group's DIF; signed does not.
    due = np.array([dtf[f"share{end}"] * dtf["gap"] for end in ("", "_low", "_high")])
    due = np.where(np.isnan(due), dtf[["signed", "signed_low", "signed_high"]].T, due)
    left = dtf["gap"].to_numpy() - due
    after = pd.DataFrame({"": left[0], "_low": left[1:].min(0), "_high": left[1:].max(0)})
    columns = {
        "group": dtf["group"],
        "against": dtf["versus"],
        "observed gap": ["" if np.isnan(gap) else f"{gap:+z.2f}" for gap in dtf["gap"]],
        "DIF in the total": _ranges(dtf, "signed"),
        "gap without DIF": _ranges(after, ""),
    }
    if "secondary" in dtf:
        columns["from the other traits"] = _ranges(dtf, "secondary")
    return Table.of(pd.DataFrame({k: v for k, v in columns.items() if any(x != "" for x in v)}))


def traits(findings: Findings) -> Table:
    """The groups' trait distributions, with DIF allowed for."""
    impact: Any = findings.impact
    table = impact[["group", "factor"] if findings.model.items.traits > 1 else ["group"]]
    spreads = [each.replace("+", "") for each in _ranges(impact, "sd")]
    return Table.of(table.assign(mean=_ranges(impact, "mean"), SD=spreads))


def linking(findings: Findings, found: Relinked) -> Table:
    """The flags and the total under a few shifts, and the flags that hold under all of them."""
    columns: dict[str, Any] = {"group": findings.dtf["group"]}
    for k in range(len(SHIFTS))[NEAR][::2]:
        cells = zip(found.flagged[:, k].sum(axis=1), found.signed[:, k], strict=True)
        name = "as fitted" if k == AS_FITTED else f"{SHIFTS[k]:+g} SD"
        columns[name] = [f"{count} ({signed:+z.2f})" for count, signed in cells]
    names = findings.model.responses.items
    columns["flagged throughout"] = [
        listing((names[i] for i in np.flatnonzero(each)), 8 if len(found.signed) == 1 else 3)
        or "none"
        for each in found.flagged[:, NEAR].min(axis=1)
    ]
    return Table.of(pd.DataFrame(columns))


def alarms(checks: Any) -> Table:
    """The worst alarms of `Fit.check`, with what was observed and expected."""
    worst: Any = most_extreme(pd.DataFrame(checks).loc[checks["alarm"]]).head(_MOST_ALARMS)
    columns = {"worst alarms": worst["check"], "of": joined(worst[["item", "other", "group"]])}
    columns |= {name: worst[name].map("{:z.3f}".format) for name in ("observed", "expected")}
    ends = zip(worst["low"], worst["high"], strict=True)
    columns["95% of replicates"] = [f"{low:z.3f} to {high:z.3f}" for low, high in ends]
    return Table.of(pd.DataFrame(columns))


def _ranges(table: pd.DataFrame, name: str) -> list[str]:
    rows = table.to_dict("records")
    return ["" if np.isnan(row[name]) else summary.ranged(row, name) for row in rows]
