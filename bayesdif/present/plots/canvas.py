"""What all figures share: the style, the layout, and labels that stay text.

Sizes are in inches. The layout is worked out here from the labels' widths, because a layout engine
takes longer than the drawing does once there are dozens of panels.
"""

import io
import threading
import unicodedata
import warnings
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import Any

import matplotlib as mpl
import matplotlib.figure
import matplotlib.style
from matplotlib.artist import Artist
from matplotlib.axes import Axes
from matplotlib.font_manager import FontProperties
from matplotlib.lines import Line2D
from matplotlib.patches import Patch
from matplotlib.textpath import text_to_path
from matplotlib.ticker import EngFormatter

WIDTH = 7.2
"""Of a printed page."""
LINE = 0.15
_TITLE = 0.3
# Okabe and Ito's colours. Dashes and markers repeat the distinction for a page without colour.
BLUE, RED, GREY, SHADE = "#0072b2", "#d55e00", "#666666", "#e6e6e6"
_COLOURS = (BLUE, RED, "#009e73", "#cc79a7", "#e69f00", "#000000")
_DASHES = ("-", "--", "-.", ":", (0, (6, 2)), (0, (3, 1, 1, 1, 1, 1)))
_MARKERS = "os^Dv*"
MOST_SERIES = len(_COLOURS)

_STYLE = {
    "font.size": 8,
    "text.parse_math": False,
    "axes.titlesize": 8,
    "axes.titley": 1.0,
    "axes.titlepad": 4,
    "axes.spines.top": False,
    "axes.spines.right": False,
    "axes.edgecolor": GREY,
    "axes.linewidth": 0.6,
    "axes.formatter.useoffset": False,
    "xtick.major.size": 2,
    "ytick.major.size": 2,
    "xtick.major.pad": 2,
    "ytick.major.pad": 2,
    "lines.linewidth": 1.2,
    "lines.markersize": 4,
    "svg.fonttype": "none",
    "svg.hashsalt": "bayesdif",
}
_ONE_AT_A_TIME = threading.RLock()

Key = Sequence[tuple[Artist, str]]


class Figure(matplotlib.figure.Figure):
    """A figure that pyplot does not know of, and that notebooks show all the same."""

    def _repr_png_(self) -> tuple[bytes, dict[str, int]]:
        self.savefig(buffer := io.BytesIO(), format="png", dpi=200)
        return buffer.getvalue(), {"width": round(100 * self.get_figwidth())}


@contextmanager
def styled() -> Iterator[None]:
    """Our settings with the user's font, for the while. Threads would undo each other's."""
    with _ONE_AT_A_TIME:
        font = {name: mpl.rcParams[name] for name in ("font.family", "font.sans-serif")}
        with matplotlib.style.context(["default", _STYLE | font]):
            yield


def as_svg(figure: Figure) -> bytes:
    """With text as text, so a browser finds fonts for the scripts that matplotlib lacks."""
    with styled(), warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Glyph .* missing from font")
        figure.savefig(buffer := io.BytesIO(), format="svg", metadata={"Date": None})
    return buffer.getvalue()


def width_of(text: str) -> float:
    # The default font has no wide characters, but a browser will show them.
    text = "".join("W" if unicodedata.east_asian_width(c) in "WF" else c for c in text)
    return text_to_path.get_text_width_height_descent(text, FontProperties(), False)[0] / 72


def fitted(label: object, room: float) -> str:
    """A label that loses its middle if it is too long: names tend to differ at their ends."""
    whole = text = "".join(c if c.isprintable() else " " for c in str(label))
    kept = len(whole)
    while (width := width_of(text)) > room and kept > 2:
        kept = max(2, min(kept - 1, int(kept * room / width)))
        text = f"{whole[: kept - kept // 2]}…{whole[-(kept // 2) :]}"
    return text


def series(number: int) -> dict[str, Any]:
    return {"color": _COLOURS[number], "linestyle": _DASHES[number]}


def dots(number: int) -> dict[str, Any]:
    return {"color": _COLOURS[number], "marker": _MARKERS[number], "linestyle": "none"}


def sample(label: object, **look: Any) -> tuple[Artist, str]:
    """An entry of the key, for a line or a marker."""
    return Line2D([], [], **look), str(label)


def shaded(label: str, colour: str = SHADE) -> tuple[Artist, str]:
    return Patch(color=colour), label


def sheet(
    title: str,
    key: Key,
    shape: tuple[int, int],
    height: float,
    *,
    left: float = 0.45,
    gap: float = 0.15,
    right: float = 0.15,
    above: float = 0.26,
    below: float = 0.2,
    width: float = WIDTH,
    xlabel: str = "",
    ylabel: str = "",
    note: str = "",
) -> tuple[Figure, list[Axes]]:
    """A title, a key, and `shape` = (panels, columns) of panels, each `height` tall.

    `left`, `gap` and `right` are the room before, between and after the panels of a row, and
    `above` and `below` that for each panel's title and tick labels. A `note` goes under the title.
    """
    count, columns = shape
    names = [fitted(name, 3) for _, name in key]
    entries = [width_of(name) + 0.55 for name in names]
    across = len(key) if sum(entries) < width else int(width // max(entries))
    heading = _TITLE + (LINE + 0.04 if note else 0)
    top = heading + (0.04 + 0.17 * -(-len(key) // across) if key else 0)
    step = above + height + below
    bottom = 0.08 + (0.2 if xlabel else 0)
    left = left + (0.2 if ylabel else 0)
    tall = top + -(-count // columns) * step + bottom
    wide = (width - left - right - (columns - 1) * gap) / columns

    figure = Figure(figsize=(width, tall))
    title = fitted(title, (width - 1.4) * 8 / 9.5)
    figure.suptitle(title, x=0.08 / width, y=1 - 0.08 / tall, ha="left", size=9.5)
    if note:
        figure.text(0.08 / width, 1 - _TITLE / tall, note, va="top", style="italic")
    if key:
        figure.legend(
            [handle for handle, _ in key],
            names,
            ncols=across,
            loc="upper left",
            bbox_to_anchor=(0.04 / width, 1 - heading / tall),
            frameon=False,
            borderaxespad=0,
            columnspacing=1.4,
        )
    middle = (left + width - right) / 2 / width, (bottom + tall - top) / 2 / tall
    figure.supxlabel(fitted(xlabel, width - left), x=middle[0], y=0.08 / tall, size=8)
    figure.supylabel(fitted(ylabel, tall - top), x=0.06 / width, y=middle[1], size=8)
    corners = (
        (left + k % columns * (wide + gap), tall - top - (k // columns + 1) * step + below)
        for k in range(count)
    )
    return figure, [
        figure.add_axes((x / width, y / tall, wide / width, height / tall)) for x, y in corners
    ]


def head(axes: Axes, title: object, marked: bool = False) -> None:
    """A panel's title, which may have several lines."""
    room = (axes.bbox.width / axes.figure.dpi + 0.05) / (1.15 if marked else 1)
    lines = (fitted(line, room) for line in str(title).split("\n"))
    axes.set_title("\n".join(lines), weight="bold" if marked else "normal")


def finish(figure: Figure, warning: str) -> None:
    """Put any warning in the corner that the title leaves free, and fix the ticks' style."""
    x, y = 1 - 0.08 / figure.get_figwidth(), 1 - 0.08 / figure.get_figheight()
    if warning:
        figure.text(x, y, warning, ha="right", va="top", color=RED, weight="bold")
    for axis in (axis for axes in figure.axes for axis in (axes.xaxis, axes.yaxis)):
        # Ticks are made on first use, with the settings of that time; later ones copy the first.
        axis.get_major_ticks(1)
        if not 0.005 < max(map(abs, axis.get_view_interval())) < 10_000:
            axis.set_major_formatter(EngFormatter(sep=""))  # 200k: the margins are narrow.
