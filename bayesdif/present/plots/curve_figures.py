"""Figures of curves: small multiples, the linking, and item vectors."""

from collections.abc import Mapping, Sequence
from typing import NamedTuple

import numpy as np
from matplotlib.axes import Axes
from matplotlib.collections import LineCollection
from matplotlib.ticker import MaxNLocator

from bayesdif.data.labels import Label
from bayesdif.effects.projection import reference_composite
from bayesdif.present.plots import canvas
from bayesdif.present.plots.canvas import BLUE, GREY, RED, SHADE, Figure
from bayesdif.present.plots.score_curves import Band
from bayesdif.results.relinking import AS_FITTED, SHIFTS, Relinked

_MOST_NAMED_VECTORS = 22


class Panel(NamedTuple):
    """One of several small plots."""

    title: str
    bands: Mapping[int, Band]
    """By their position in the key."""
    marked: bool = False
    span: tuple[float, float] | None = None
    """What the vertical axis covers. By default, all panels' bands."""
    negligible: float | None = None
    """The half-width of a shaded strip around 0; at 0 it is a line."""


def multiples(
    title: str,
    panels: Sequence[Panel],
    names: Sequence[Label],
    xlabel: str,
    ylabel: str,
    note: str = "",
) -> Figure:
    """Panels with a common horizontal axis. `names` says what the bands stand for."""
    count = len(panels)
    columns = count if count < 4 else 3 if count < 10 else 4 if count < 17 else 5
    bands = [band for panel in panels for band in panel.bands.values()]
    strip = 1.2 * max(panel.negligible or 0 for panel in panels)
    ends = np.hstack([-strip, strip, *(band.reach for band in bands)])
    spans = [panel.span or (ends.min(), max(ends.max(), ends.min() + 0.01)) for panel in panels]
    own_ticks = len(set(spans)) > 1

    key = [canvas.sample(name, **canvas.series(k)) for k, name in enumerate(names)]
    if any(band.points is not None and np.isfinite(band.points).any() for band in bands):
        key.append(canvas.sample("observed", **canvas.dots(0) | {"color": GREY}))
    if strip:
        key.append(canvas.shaded("negligible"))
    figure, grid = canvas.sheet(
        title,
        key,
        (count, columns),
        2.2 if count < 4 else 1.35 if count < 10 else 0.85,
        gap=0.45 if own_ticks else 0.15,
        above=0.26 + 0.12 * max(panel.title.count("\n") for panel in panels),
        xlabel=xlabel,
        ylabel=ylabel,
        note=note,
    )
    for k, (axes, panel, (low, high)) in enumerate(zip(grid, panels, spans, strict=True)):
        if panel.negligible is not None:
            _negligible(axes, panel.negligible)
        for number, band in panel.bands.items():
            look = canvas.series(number)
            axes.fill_between(band.x, band.low, band.high, color=look["color"], alpha=0.2, lw=0)
            axes.plot(band.x, band.mean, **look)
            if band.points is not None:
                axes.plot(*band.points, **canvas.dots(number), markersize=2.8)
        margin = 0.04 * (high - low)
        axes.set(xlim=bands[0].x[[0, -1]] if bands else None, ylim=(low - margin, high + margin))
        canvas.head(axes, panel.title, panel.marked)
        axes.xaxis.set_major_locator(MaxNLocator(8 if count < 3 else 4, steps=[1, 2, 5, 10]))
        axes.yaxis.set_major_locator(MaxNLocator(5 if count < 10 else 3, steps=[1, 2, 5, 10]))
        if k % columns and not own_ticks:
            axes.set_yticks([])
    return figure


def linking(groups: Sequence[Label], found: Relinked) -> Figure:
    """A row for each group: its items' effects, its flags and its total along the shift."""
    key = [
        canvas.sample("item flagged as fitted", color=RED),
        canvas.sample("other item", color=GREY, linewidth=0.5),
        canvas.sample("as fitted", color="black", linestyle=":"),
    ]
    figure, grid = canvas.sheet(
        "Had the linking put the group's trait mean elsewhere",
        key,
        (3 * len(groups), 3),
        1.5,
        gap=0.45,
        above=0.42,
        xlabel="Shift of the group's mean, in SDs",
    )
    for k, (group, effect, flagged, signed) in enumerate(zip(groups, *found, strict=True)):
        items, flags, total = row = grid[3 * k : 3 * k + 3]
        lines = np.stack(np.broadcast_arrays(SHIFTS, effect.T), axis=-1)
        for chosen, colour, width in (~flagged[AS_FITTED], GREY, 0.4), (flagged[AS_FITTED], RED, 1):
            items.add_collection(LineCollection(list(lines[chosen]), colors=colour, lw=width))
        items.autoscale()
        flags.plot(SHIFTS, flagged.sum(axis=1), color=BLUE, drawstyle="steps-mid", clip_on=False)
        flags.set_ylim(0, 1.05 * max(flagged.sum(axis=1).max(), 1))
        flags.yaxis.set_major_locator(MaxNLocator(5, integer=True))
        total.plot(SHIFTS, signed, color=BLUE)
        titles = "effects, in log-odds", "items flagged", "DIF in the total, in points"
        for axes, title in zip(row, titles, strict=True):
            canvas.head(axes, f"{group}\n{title}")
            axes.axvline(0, color="black", linestyle=":", linewidth=0.8)
            axes.set(xlim=SHIFTS[[0, -1]], xticks=[-0.4, -0.2, 0, 0.2, 0.4])
        for axes in items, total:
            _negligible(axes, 0)
            axes.locator_params("y", nbins=5)
    return figure


def vectors(
    items: Sequence[Label],
    slopes: np.ndarray,
    groups: Sequence[str],
    means: Sequence[np.ndarray],
    covariances: Sequence[np.ndarray],
    traits: Sequence[str],
) -> Figure:
    """Slopes (item, 2) beside the groups' ellipses. The composite is the first group's."""
    composite = reference_composite(slopes, covariances[0])
    along = {"color": "black", "linewidth": 0.8, "linestyle": (0, (8, 3))}
    key = [canvas.sample(group, **canvas.series(k)) for k, group in enumerate(groups)]
    figure, (left, right) = canvas.sheet(
        "What the items measure, and where the groups lie",
        [*key, canvas.sample("reference composite", **along)],
        (2, 2),
        2.5,
        left=0.6,
        gap=1.45,
        below=0.4,
    )
    origin = np.zeros(len(slopes))
    left.quiver(
        origin, origin, *slopes.T, angles="xy", scale_units="xy", scale=1, color=GREY, width=0.006
    )
    _square(left, np.vstack([slopes, [0, 0]]))
    # Names stand in a column, since those of like items would cover each other at the tips.
    away = np.abs(slopes @ [composite[1], -composite[0]])
    named = np.argsort(-away, kind="stable")[:_MOST_NAMED_VECTORS]
    named = named[np.lexsort((-slopes[named, 0], slopes[named, 1].round(2)))]
    for place, i in zip(np.linspace(0, 1, 2 * len(named) + 1)[1::2], named, strict=True):
        leader = {"arrowstyle": "-", "color": "#999999", "ls": ":", "lw": 0.6, "relpos": (0, 0.5)}
        name = canvas.fitted(items[i], 0.85)
        where = {"xytext": (1.02, place), "textcoords": "axes fraction"}
        left.annotate(
            name, tuple(slopes[i]), **where, va="center", size=7, arrowprops=leader, zorder=0
        )

    angle = np.linspace(0, 2 * np.pi, 73)
    circle = np.sqrt(-2 * np.log(0.05)) * np.column_stack([np.cos(angle), np.sin(angle)])
    rings = np.array(means)[:, None] + circle @ np.linalg.cholesky(covariances).mT
    for k, (ring, mean) in enumerate(zip(rings, means, strict=True)):
        right.plot(*ring.T, **canvas.series(k))
        right.plot(*mean, **canvas.dots(k))
    _square(right, rings.reshape(-1, 2))
    for axes, title in (left, "Items' slopes, in logits"), (right, "Means, and 95% of persons"):
        axes.axline((0, 0), tuple(composite), **along)
        axes.set(
            title=title, xlabel=canvas.fitted(traits[0], 2), ylabel=canvas.fitted(traits[1], 2)
        )
    return figure


def _negligible(axes: Axes, bound: float) -> None:
    if bound:
        axes.axhspan(-bound, bound, color=SHADE, linewidth=0, zorder=0)
    axes.axhline(0, color=GREY, linewidth=0.6, zorder=1)


def _square(axes: Axes, points: np.ndarray) -> None:
    """Equal units on both axes, so that angles are true."""
    middle, reach = (points.min(0) + points.max(0)) / 2, 0.55 * np.ptp(points, axis=0).max()
    xlim, ylim = middle[:, None] + [-reach, reach]
    axes.set(xlim=xlim, ylim=ylim, aspect="equal")
    axes.locator_params(nbins=5)
