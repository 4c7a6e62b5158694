"""Figures of tables, with a labelled row for each item, group or check."""

from collections.abc import Sequence
from typing import Any

import matplotlib as mpl
import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.ticker import MaxNLocator

from bayesdif.checks.table import most_extreme
from bayesdif.effects.decisions import NOT_GIVEN
from bayesdif.present.plots import canvas
from bayesdif.present.plots.canvas import BLUE, GREY, LINE, RED, SHADE, WIDTH, Figure

ROWS = 50
"""In a column that fits on a page."""
_COLUMNS = 4
_DARK_RED = "#a84a00"
_MOST_DOTS = 200
_MOST_ALARMS = 2
_FURTHEST = 100
_LOOKS: dict[str, dict[str, Any]] = {
    "flagged": {"color": RED, "marker": "s"},
    "flagged, curves cross": {"color": RED, "marker": "x", "markersize": 6, "mew": 1.4},
    "small": {"color": GREY, "marker": "o"},
    "inconclusive": {"color": GREY, "marker": "o", "markerfacecolor": "white"},
    "negligible": {"color": BLUE, "marker": "o"},
    "anchor": {"color": "black", "marker": "|"},
}


def effects(dif: Any, unit: str, note: str) -> Figure:
    """From rows of `Fit.dif`, with the number of each one's contrast, `row`, and its `bound`."""
    kinds = [dif["kind"] == kind for kind in ("anchor", "nonuniform", "uniform")]
    looks = ["anchor", "flagged, curves cross", "flagged"]
    look = np.select(kinds, looks, dif["verdict"].astype(str))
    dif = dif.assign(look=np.where(dif["verdict"] == NOT_GIVEN, NOT_GIVEN, look))
    groups = [rows for _, rows in dif.groupby("row")]
    title, titles = "DIF of each item, with 95% intervals", [_compared(rows) for rows in groups]
    if len(groups) == 1:
        title = "DIF with 95% intervals: " + titles[0].replace("=\n", "=").replace("\n", " ")
        blocks, titles = _blocks(dif), []
    elif len(groups[0]) * -(-len(groups) // _COLUMNS) <= ROWS:
        blocks = groups
    else:
        largest = dif.nlargest(ROWS, "size").sort_values("effect", ascending=False)
        title = f"The {len(largest)} largest of {len(dif):,} effects, with 95% intervals"
        blocks, titles = [largest.assign(item=joined(largest[["item", "group"]]))], []

    present = {look for rows in blocks for look in rows["look"]}
    key = [canvas.sample(name, **look) for name, look in _LOOKS.items() if name in present]
    key.append(canvas.shaded("negligible range"))
    favoured = "the group, or higher values" if any(dif.get("unit", ())) else "the group"
    if len(groups) == 1 and favoured == "the group":
        favoured = canvas.fitted(dif["group"].iloc[0], 2)
    xlabel = f"Effect, in {unit}; positive favours {favoured}"
    figure, grid = _sheet(title, key, [rows["item"] for rows in blocks], titles, xlabel, note=note)
    reach = 1.12 * dif[["effect_low", "effect_high", "bound"]].abs().max(axis=None)
    for axes, rows in zip(grid, blocks, strict=True):
        edges, bound = np.arange(len(rows) + 1) - 0.5, rows["bound"].to_numpy()
        axes.stairs(
            bound, edges, baseline=-bound, orientation="horizontal", fill=True, color=SHADE, lw=0
        )
        axes.axvline(0, color=GREY, linewidth=0.6)
        for name, look in _LOOKS.items():
            _intervals(axes, rows, "effect", rows["look"] == name, **look)
        for y in np.flatnonzero(rows["look"] == NOT_GIVEN).tolist():
            ground = {"color": "white", "pad": 0}
            axes.text(0, y, NOT_GIVEN, ha="center", va="center", size=7, color=GREY, bbox=ground)
        axes.set_xlim(-reach, reach)
    return figure


def heat_map(dif: Any, unit: str, note: str) -> Figure:
    """From the same rows, which run through the items for each group in turn."""
    groups = [canvas.fitted(group, 1.7) for group in dif.drop_duplicates("row")["group"]]
    effect, flagged = (
        dif[name].to_numpy().reshape(len(groups), -1).T for name in ("effect", "flagged")
    )
    blocks = _blocks(dif.head(len(effect)).reset_index(drop=True))
    key = [canvas.sample("flagged", marker="o", linestyle="none", color="black", mec="white")]
    if np.isnan(effect).any():
        key.append(canvas.shaded(NOT_GIVEN, "#999999"))
    longest = max(map(canvas.width_of, groups))
    turned = (longest + 0.1) * len(groups) * len(blocks) > 3.5
    figure, grid = _sheet(
        f"DIF by item and group, in {unit}; blue favours the group",
        key,
        [rows["item"] for rows in blocks],
        least=LINE * len(groups),
        right=0.75,
        note=note,
        below=0.12 + (longest if turned else 0.1),
    )
    # A few extreme effects must not wash out the rest.
    reach = max(1.0, np.quantile(np.abs(np.nan_to_num(effect)), 0.99))
    colours = mpl.colormaps["RdBu"].with_extremes(bad="#999999")
    for axes, rows in zip(grid, blocks, strict=True):
        edges = np.arange(len(groups) + 1) - 0.5, np.arange(len(rows) + 1) - 0.5
        axes.pcolormesh(*edges, effect[rows.index], cmap=colours, vmin=-reach, vmax=reach)
        axes.plot(*np.nonzero(flagged[rows.index].T), "o", color="black", mec="white", mew=0.6)
        axes.set_xticks(range(len(groups)), groups, rotation=90 * turned)
        axes.yaxis.grid(False)
    width, tall = figure.get_size_inches()
    top, length = grid[0].get_position().y1, min(grid[0].get_position().height, 2 / tall)
    bar = figure.add_axes((1 - 0.6 / width, top - length, 0.12 / width, length))
    ticks = np.floor(2 * reach) / 2 * np.array([-1, 0, 1] if length * tall > 0.5 else [-1, 1])
    figure.colorbar(grid[0].collections[0], bar, extend="both", ticks=ticks)
    return figure


def means(impact: Any) -> Figure:
    """From rows of `Fit.impact`: the groups in order of their means, for each trait."""
    blocks = [
        block
        for _, rows in impact.groupby("factor", sort=False)
        for block in _blocks(rows.sort_values("mean", ascending=False))
    ]
    key = [
        canvas.sample("mean, with its 95% interval", color=BLUE, marker="o"),
        canvas.shaded("one SD to either side"),
    ]
    figure, grid = _sheet(
        "The groups' trait distributions",
        key,
        [rows["group"] for rows in blocks],
        [str(rows["factor"].iloc[0]) for rows in blocks] if impact["factor"].nunique() > 1 else [],
        "Trait",
    )
    ends = np.hstack([impact["mean_low"] - impact["sd"], impact["mean_high"] + impact["sd"]])
    for axes, rows in zip(grid, blocks, strict=True):
        axes.barh(range(len(rows)), 2 * rows["sd"], 0.7, rows["mean"] - rows["sd"], color=SHADE)
        _intervals(axes, rows, "mean", color=BLUE, marker="o", markersize=3)
        axes.set_xlim(ends.min(), ends.max())
    return figure


def refits(parts: Sequence[Any]) -> Figure:
    """From each group's rows of `Sensitivity.groups`, for one trait."""
    first = parts[0]
    columns = f"{first['factor'].iloc[0]} mean", "DIF in the total", "items flagged"
    names = first["identification"].where(first["converged"], "* " + first["identification"])
    figure, grid = _sheet(
        "The findings under other identifications, with 95% intervals",
        [],
        [names] * 3 * len(parts),
        [f"{rows['group'].iloc[0]}\n{column}" for rows in parts for column in columns],
        "" if first["converged"].all() else "* NOT CONVERGED",
        columns=3,
    )
    for k, rows in enumerate(parts):
        mean, total, flags = grid[3 * k : 3 * k + 3]
        for axes, name in (mean, "mean"), (total, "signed"):
            axes.axvline(rows[name].iloc[0], color=GREY, linestyle=":", linewidth=0.8)
            _intervals(axes, rows, name, color=BLUE, marker="o")
        flags.barh(range(len(rows)), rows["flagged"], 0.6, color=BLUE)
        flags.set_xlim(0, max(rows["flagged"].max(), 1))
        flags.xaxis.set_major_locator(MaxNLocator(4, integer=True))
    return figure


def checks(table: Any) -> Figure:
    """From `Fit.check`: a strip of dots for each kind of check, then its worst alarms by name."""
    lines = []
    for name, rows in pd.DataFrame(table).dropna(subset="z").groupby("check", sort=False):
        worst: Any = most_extreme(rows.loc[rows["alarm"]])
        lines.append((f"{name} ({len(worst):,} of {len(rows):,})", rows, "black"))
        names = joined(worst.head(_MOST_ALARMS)[["item", "other", "group"]])
        lines += [(each, worst.iloc[[k]], _DARK_RED) for k, each in enumerate(names) if each]
    looks = {True: _LOOKS["flagged"], False: {"color": BLUE, "marker": "o", "alpha": 0.4, "mew": 0}}
    key = [
        canvas.sample(name, ls="none", **looks[name == "alarm"]) for name in ("alarm", "no alarm")
    ]
    cut = f" (cut off at {_FURTHEST})" if table["z"].abs().max() > _FURTHEST else ""
    figure, (axes,) = _sheet(
        "Predictive checks, with the count of alarms and the worst by name",
        [*key, canvas.shaded("within 2 SDs")],
        [[line[0] for line in lines]],
        xlabel="Observed minus expected, in SDs of the replicates" + cut,
    )
    axes.axvspan(-2, 2, color=SHADE, linewidth=0)
    for y, ((_, rows, colour), label) in enumerate(zip(lines, axes.get_yticklabels(), strict=True)):
        label.set_color(colour)
        for alarm, z in rows.groupby("alarm")["z"]:
            # Evenly spaced quantiles stand for thousands of values, both ends included.
            shown = np.quantile(
                z.clip(-_FURTHEST, _FURTHEST), np.linspace(0, 1, min(len(z), _MOST_DOTS))
            )
            jitter = 0.5 * ((np.arange(len(shown)) * 0.618 + 0.5) % 1 - 0.5)
            axes.plot(shown, y + jitter, ls="none", markersize=3.5, **looks[bool(alarm)])
    reach = 1.15 * np.clip(table["z"].abs().max(), 5, _FURTHEST)
    ticks = np.array([0, 2, 5, 10, 20, 50, 100])
    ticks = np.union1d(-ticks, ticks)
    axes.set_xscale("asinh", linear_width=4)
    axes.set_xticks(ticks, [str(each).replace("-", "\N{MINUS SIGN}") for each in ticks])
    axes.minorticks_off()
    axes.set_xlim(-reach, reach)
    return figure


def _sheet(
    title: str,
    key: canvas.Key,
    labels: Sequence[Any],
    titles: Sequence[str] = (),
    xlabel: str = "",
    columns: int = _COLUMNS,
    least: float = 0.0,
    **room: Any,
) -> tuple[Figure, list[Axes]]:
    """A panel for each list of labels, at least `least` wide. Equal lists are shown once a row."""
    columns, alike = min(columns, len(labels)), len({tuple(each) for each in labels}) == 1
    longest = 2.4 if columns == 1 else 1.7 if alike else 3.2 / columns
    labels = [[canvas.fitted(label, longest) for label in each] for each in labels]
    left = 0.2 + max(canvas.width_of(label) for each in labels for label in each)
    gap, count = 0.2 if alike else left, max(map(len, labels))
    needed = left + columns * (least + gap) - gap + room.get("right", 0)
    figure, grid = canvas.sheet(
        title,
        key,
        (len(labels), columns),
        np.clip(3.5 / count, LINE, 0.26) * count,
        left=left,
        gap=gap,
        above=0.26 + 0.13 * max(each.count("\n") for each in titles) if titles else 0.08,
        width=max(WIDTH, needed),
        xlabel=xlabel,
        **room,
    )
    for k, (axes, names) in enumerate(zip(grid, labels, strict=True)):
        axes.set_yticks(range(len(names)), [] if alike and k % columns else names)
        axes.set(ylim=(count - 0.5, -0.5), axisbelow=True)
        axes.yaxis.grid(color="#f0f0f0", linewidth=0.5)
        axes.xaxis.set_major_locator(MaxNLocator(8 if columns == 1 else 4, steps=[1, 2, 5, 10]))
    for axes, each in zip(grid, titles, strict=False):
        canvas.head(axes, each)
    return figure, grid


def _blocks(rows: Any) -> list[Any]:
    """A long table as columns of about equal length."""
    return [rows.iloc[own] for own in np.array_split(range(len(rows)), -(-len(rows) // ROWS))]


def _intervals(axes: Axes, rows: Any, name: str, chosen: Any = True, **look: Any) -> None:
    y = np.flatnonzero(np.broadcast_to(chosen, len(rows)))
    value, low, high = (rows[name + end].to_numpy()[y] for end in ("", "_low", "_high"))
    axes.hlines(y, low, high, color=look["color"])
    axes.plot(value, y, linestyle="none", **look)


def _compared(rows: Any) -> str:
    """A contrast's title, in short lines."""
    first = rows.iloc[0]
    group, versus, prefix = str(first["group"]), str(first["versus"]), f"{first.get('term')}="
    against = "per SD" if first.get("unit") else f"against {versus.removeprefix(prefix)}"
    return "\n".join([group.replace(prefix, f"{prefix}\n", 1), against])


def joined(table: Any) -> list[str]:
    """Each row's labels as one."""
    rows = table.itertuples(index=False)
    return [", ".join(str(each) for each in row if pd.notna(each) and each != "") for row in rows]
