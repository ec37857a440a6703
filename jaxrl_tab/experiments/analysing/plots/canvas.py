"""Figures and axes: their size, their type and their ticks."""

from __future__ import annotations

import functools
import re
from typing import TYPE_CHECKING, Any, cast

import numpy as np

from jaxrl_tab import checks

if TYPE_CHECKING:
    from matplotlib.axes import Axes
    from matplotlib.figure import Figure, SubFigure

Size = tuple[float, float] | None

MAX_INCHES = 100  # Beyond this, a size was probably meant in pixels.
LETTER_WIDTH = 0.58  # Of an average letter in matplotlib's font, as a share of the type size.
POINTS_PER_INCH = 72
_SMALL_TYPE = ((2.4, 7), (4.0, 8))  # A panel narrower than so many inches gets so many points.
_SHORTENED_FROM = 1000  # From here on ticks read 20k, since long numbers touch in a small panel.
_TITLE_SHARE = 0.85  # Of a panel's width. Its ticks and its label take the rest.
# A word with the spaces, commas and colons after it. Mathematics and " = " never split.
_WORD = re.compile(r"(?:\\\$|\$.+?(?<!\\)\$| = |[^ ,:])*[ ,:]*")
_MARKUP = re.compile(r"\\[A-Za-z]+|[${}^_]")  # Without this, mathematics is about as long as it is shown.
_TRUETYPE: Any = {"pdf.fonttype": 42, "ps.fonttype": 42}  # PostScript's number for TrueType.


def axes(ax: Axes | None, size: Size = None) -> Axes:
    """The given axes, or those of a new pyplot figure."""
    if ax is None:
        return figure(None, size).add_subplot()
    figure(root(ax), size)
    return ax


def figure(given: Figure | SubFigure | None, size: Size = None) -> Figure | SubFigure:
    """The given figure or a new one of pyplot's, at any size that was asked for, and saving no Type 3 fonts."""
    if size is not None:
        checks.shape("size (width and height in inches)", size, (2,))
        checks.number("size in inches", size, 0, MAX_INCHES, ends="(]")
    if given is None:
        from matplotlib import pyplot

        given = pyplot.figure(layout="constrained")
    whole = root(given)
    if size is not None:
        whole.set_size_inches(size)
    if "savefig" not in vars(whole):
        # Matplotlib reads the kind of font from its global settings as it saves, and has no setting for one figure.
        vars(whole)["savefig"] = functools.partial(_save_with_truetype, whole)
    return given


def root(part: Axes | Figure | SubFigure) -> Figure:
    """The whole figure that holds some axes or a subfigure."""
    return cast("Figure", part.get_figure(root=True))


def is_factory_size(whole: Figure) -> bool:
    """Whether nobody has chosen this figure's size."""
    from matplotlib import rcParamsDefault

    return np.array_equal(whole.get_size_inches(), rcParamsDefault["figure.figsize"])


def panel_inches(ax: Axes) -> np.ndarray:
    """The width and height of the axes' share of the figure, with their labels."""
    slot, inches = ax.get_subplotspec(), np.array(ax.figure.bbox.size) / ax.figure.dpi
    if slot is None:
        return inches * ax.get_position().size
    rows, columns = slot.get_gridspec().get_geometry()
    return inches * (len(slot.colspan) / columns, len(slot.rowspan) / rows)


def small_type(ax: Axes) -> float | None:
    """The points of type in a narrow panel, or `None` if matplotlib's settings suit it or are the user's own."""
    from matplotlib import rcParams, rcParamsDefault

    sizes: Any = ("font.size", "axes.labelsize", "axes.titlesize", "xtick.labelsize", "legend.fontsize")
    if any(rcParams[key] != rcParamsDefault[key] for key in sizes):
        return None
    return next((points for inches, points in _SMALL_TYPE if panel_inches(ax)[0] < inches), None)


def wrapped(text: str, ax: Axes, inches: float) -> str:
    """Text in lines that fit a length. They break after spaces, commas and colons, but never in mathematics."""
    from matplotlib import rcParams

    letters = inches * POINTS_PER_INCH / (LETTER_WIDTH * (small_type(ax) or rcParams["font.size"]))
    lines = [""]
    for word in _WORD.findall(text):
        longer = _MARKUP.sub("", lines[-1] + word)
        if word and lines[-1] and len(longer.rstrip()) > letters:
            lines.append("")
        lines[-1] += word
    return "\n".join(line.rstrip() for line in lines)


def set_scales(ax: Axes, log: str) -> None:
    """Make axes logarithmic. What is not positive is then left out, and not drawn far below the panel."""
    checks.choice("log", log or "none", ("none", "x", "y", "xy"))
    for axis in "xy":
        if axis in log:
            getattr(ax, f"set_{axis}scale")("log", nonpositive="mask")


def finish(ax: Axes, title: str, x: str, y: str) -> None:
    """Set the title, the axes' labels and the ticks."""
    from matplotlib import ticker

    width = panel_inches(ax)[0]
    ax.set(title=wrapped(title, ax, _TITLE_SHARE * width), xlabel=x, ylabel=y)
    for axis, ends in (ax.xaxis, ax.get_xlim()), (ax.yaxis, ax.get_ylim()):
        is_unformatted = type(axis.get_major_formatter()) is ticker.ScalarFormatter
        if is_unformatted and np.ptp(ends) >= _SHORTENED_FROM:
            axis.set_major_formatter(ticker.EngFormatter(sep=""))
    if points := small_type(ax):
        ax.title.set_fontsize(points)
        shrink_type(ax, points)


def shrink_type(ax: Axes, points: float) -> None:
    for axis in ax.xaxis, ax.yaxis:
        axis.label.set_fontsize(points)
        axis.get_offset_text().set_fontsize(points)
    ax.tick_params(which="both", labelsize=points, pad=2)
    ax.tick_params(which="major", length=2.5)
    ax.tick_params(which="minor", length=1.2)


def _save_with_truetype(whole: Figure, fname: Any, **options: Any) -> None:
    from matplotlib import rc_context

    # An open PdfPages embeds its fonts when it closes, and must find the settings that its pages were written with.
    with rc_context({} if hasattr(fname, "get_pagecount") else _TRUETYPE):
        type(whole).savefig(whole, fname, **options)
