"""A fit's findings in the three sentences that open its report."""

from typing import Any

import numpy as np

from bayesdif.errors import counted, listing
from bayesdif.present.text.findings import Findings
from bayesdif.present.text.summary import ranged


def headline(findings: Findings) -> str:
    """The items, the total score, and how far both can be trusted."""
    tested = findings.tested
    return f"{_items(findings, tested)}. {_total(findings)}. {_trust(findings, tested)}."


def _items(findings: Findings, tested: Any) -> str:
    model, first, single = findings.model, findings.dtf.iloc[0], len(findings.dtf) == 1
    kind = "DIF that the traits do not explain" if model.items.traits > 1 else "DIF"
    sentence = f"Every item is an anchor, so {kind} was not looked for"
    if len(tested):
        flagged = tested.loc[tested["flagged"]].sort_values("size", ascending=False)
        names = [
            f"{row['item']}{'' if single else ' for ' + str(row['group'])} "
            f"({_direction(row)}; {row['verdict']})"
            for row in flagged.to_dict("records")
        ]
        total = counted(len(tested), "item" if single else "item comparison")
        sentence = (
            f"{len(names) or 'None'} of {total} {'are' if names[1:] else 'is'} flagged "
            f"as more likely than not to have {kind}"
        )
        if single:
            pair = f"Between {first['group']} and {first['versus']}"
            opening = f"Along {first['group']}" if first.get("unit") else pair
            sentence = f"{opening}, {sentence[0].lower()}{sentence[1:]}"
        sentence += f": {listing(names, 4)}" if names else ""
    if findings.explained is not None:
        count, target = findings.explained["flagged"].sum(), model.factors.names[0]
        sentence += f"; among persons equal on {target} alone, the flags number {count:,}"
    return sentence


def _direction(row: Any) -> str:
    if row["favours"] == "":
        return "favours neither side clearly"
    if row.get("unit"):
        return f"favours {'higher' if row['effect'] > 0 else 'lower'} values"
    return f"favours {row['favours']}"


def _total(findings: Findings) -> str:
    dtf, traits = findings.dtf, "traits" if findings.model.items.traits > 1 else "trait"
    row = dtf.iloc[int(np.abs(dtf["signed"].to_numpy()).argmax())]
    sentence = (
        f"At equal {traits}, DIF moves the total score by {ranged(row, 'signed')} "
        f"points {'per SD of' if row.get('unit') else 'for'} {row['group']}"
    )
    sentence += ", the most of any" if len(dtf) > 1 else ""
    sentence += "" if np.isnan(row["gap"]) else f", where the observed gap is {row['gap']:+z.2f}"
    if "secondary" in row:
        sentence += f", and the other traits move it by {ranged(row, 'secondary')}"
    return sentence


def _trust(findings: Findings, tested: Any) -> str:
    model, unsure = findings.model, (tested["verdict"] == "inconclusive").sum()
    if model.anchors.all():
        return "These findings assume that the items work alike for everyone"
    basis = "all assume that most items have only trivial DIF"
    if model.anchors.any():
        basis = "all assume that the anchors are free of DIF"
        basis += ", which the data contradict" if len(findings.doubtful_anchors) else ""
    elif model.spec.sampler == "program":
        basis = "all rest on the priors in the fit's own program"
    elif model.spec.anchors:
        basis = "all assume that DIF is about zero on average"
    elif findings.hangs_on_linking.any():
        basis = "the answer hangs on which items are taken to be the fair ones"
    count = "all" if unsure == len(tested) else f"{unsure:,}" if unsure else "none"
    verb = "are" if unsure > 1 else "is"
    return f"Of {counted(len(tested), 'verdict')}, {count} {verb} inconclusive, and {basis}"
