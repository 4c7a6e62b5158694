"""What the model added to allow for something other than DIF, and what each addition found."""

from collections.abc import Callable, Iterator

import numpy as np
import pandas as pd

from bayesdif.errors import listing
from bayesdif.model.build import Model
from bayesdif.present.text.findings import Findings

TITLES = {
    "shape": "a trait that is not normal",
    "floor": "persons at the floor, who give only the lowest answers",
    "ceiling": "persons at the ceiling, who give only the highest answers",
    "random": "apparently random responders",
    "guessing": "guessing",
    "style": "response style, a common stretch of all items' thresholds",
}
_MOST_NAMED = 3


def about_additions(findings: Findings) -> Iterator[str]:
    model = findings.model
    if not model.additions:
        return
    asked = model.additions == model.spec.required_additions
    parts = [f"{TITLES[name]} ({_found(findings, name)})" for name in model.additions]
    yield f"{'As asked' if asked else 'Because the data call for it'}, the model allows for"
    yield f"{'; and for '.join(parts)}."
    if model.equations.traits.density.off_scale:
        yield "Means, SDs and effects are those of the other persons."
    if "style" in model.additions:
        row = findings.dtf.iloc[int(np.abs(findings.dtf["style"].to_numpy()).argmax())]
        yield "The style is not counted as any item's DIF. It moves the total score by"
        yield f"{row['style']:+z.2f} points for {row['group']}."


def in_methods(model: Model) -> Iterator[str]:
    """For the methods paragraph."""
    if model.additions:
        yield f"The model allowed for {'; '.join(TITLES[name] for name in model.additions)}."
    if set(model.additions) - set(model.spec.required_additions):
        yield "Such parts were chosen by score tests and Laplace approximations to Bayes factors."


def _found(findings: Findings, name: str) -> str:
    impact = findings.impact
    if name == "guessing":
        model, chance = findings.model, np.nanmedian(findings.posterior.pooled("guessing"))
        guessed = np.unique(model.table.sites["guessing"].owner)
        which = listing(model.responses.items[i] for i in guessed)
        which = f" for {which}" if model.unguessed else ""
        return f"the 3pl{which}, with a typical lower asymptote of {chance:.2f}"
    if name == "shape":
        return f"skewness {_by_group(impact, 'skewness', '{:+z.1f}'.format)}"
    if name == "style":
        return _style(impact)
    return _by_group(impact, f"{name}_share", "{:.1%}".format)


def _by_group(impact: pd.DataFrame, column: str, shown: Callable[..., str]) -> str:
    many = len(impact) > _MOST_NAMED
    rows = impact.sort_values(column).iloc[[0, -1]] if many else impact
    parts = [f"{shown(row[column])} for {_name(row)}" for _, row in rows.iterrows()]
    return f"from {parts[0]} to {parts[1]}" if many else listing(parts)


def _style(impact: pd.DataFrame) -> str:
    rows = impact.loc[(impact["style_low"] > 0) | (impact["style_high"] < 0)]
    parts = [
        f"{_name(row)} uses the end categories {'less' if row['style'] > 0 else 'more'}: "
        f"{row['style']:+.2f}, {row['style_low']:+.2f} to {row['style_high']:+.2f}"
        for _, row in rows.sort_values("style", key=abs)[::-1].head(_MOST_NAMED).iterrows()
    ]
    return "; ".join(parts) or "no group clearly differs"


def _name(row: pd.Series) -> str:
    return str(row.get("unit") or row["group"])
