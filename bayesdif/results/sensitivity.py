"""The record of one analysis under several identifications."""

from dataclasses import dataclass, field
from typing import Any

import numpy as np
import pandas as pd

from bayesdif.errors import listing, wrapped


@dataclass(frozen=True, eq=False, repr=False)
class Sensitivity:
    """One analysis under several identifications.

    They are: as fitted; no DIF; every shift free, with no DIF on average; a wider and a narrower
    prior; and each large cluster of items with like effects, each level of an item feature, and
    each set that was asked for, as the anchor.
    """

    groups: pd.DataFrame
    """A row per identification, focal group and trait: its mean, the total-score effect, flags."""
    items: pd.DataFrame
    """A row per identification, item and focal group: effect, p_dif and verdict."""
    pairs: pd.DataFrame
    """A row per focal group and pair of items: by how much `item` favours the group more than
    `other` does, in log-odds. It is the same under every linking, so it needs no anchor. With
    several traits, only items that measure one and the same trait are paired."""
    anchors: dict[str, list[Any]]
    """The items of each anchor set."""
    notes: tuple[str, ...]
    doubtful: dict[str, str] = field(default_factory=dict)
    """The identifications that are hard to defend, and why. They come last in the tables, and
    count neither in the printed ranges nor for `stable`."""

    @property
    def verdicts(self) -> pd.DataFrame:
        """Each item's verdict side by side, and whether its flag holds in all defensible tests."""
        rows = self.items
        wide = rows.pivot_table(
            "verdict", ["group", "item"], "identification", aggfunc="first", sort=False
        )
        counts = (rows["kind"] != "anchor") & ~rows["identification"].isin(list(self.doubtful))
        flags = rows.loc[counts].groupby(["group", "item"], sort=False)["flagged"]
        return wide.assign(
            stable=flags.nunique().reindex(wide.index, fill_value=1) == 1,
            converged=self.groups["converged"].all(),
        )

    def __repr__(self) -> str:
        groups, verdicts = self.groups, self.verdicts
        lines = (
            [f"NOT CONVERGED: {listing(bad.unique())}."]
            if (bad := groups.loc[~groups["converged"], "identification"]).size
            else []
        )
        trait = groups["factor"].iloc[0]
        defensible = ~groups["identification"].isin(list(self.doubtful))
        first = groups.loc[defensible & (groups["factor"] == trait)]
        spans = first.groupby("group", sort=False)[["mean", "signed"]].agg(["min", "max"])
        spans = spans.iloc[
            np.argsort(np.subtract(spans["signed", "min"], spans["signed", "max"]))[:3]
        ]
        for group, (low, high, least, most) in zip(spans.index, spans.to_numpy(), strict=True):
            lines.append(
                f"For {group}, the {trait} mean runs from {low:+.2f} to {high:+.2f}, "
                f"and the effect of DIF on the total score from {least:+.2f} to {most:+.2f} points."
            )
        lines.append(
            f"{(~verdicts['stable']).sum():,} of {len(verdicts):,} flags change across "
            f"{first['identification'].nunique()} defensible identifications."
        )
        lines += [f"{name}: {listing(items, 12)}." for name, items in self.anchors.items()]
        lines += [
            f"Shown but not counted, as {why}: {name}." for name, why in self.doubtful.items()
        ]
        shown = groups.loc[groups["group"].isin(spans.index)].drop(columns="converged")
        return "\n".join(
            [
                *map(wrapped, [*lines, *self.notes]),
                "",
                shown.to_string(index=False, float_format="{:.2f}".format),
            ]
        )
