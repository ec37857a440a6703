"""One legend for a whole figure, below its panels."""

from __future__ import annotations

import math
from typing import TYPE_CHECKING, Any

import numpy as np

from jaxrl_tab import checks
from jaxrl_tab.experiments.analysing.plots import canvas

if TYPE_CHECKING:
    from matplotlib.artist import Artist
    from matplotlib.axes import Axes
    from matplotlib.figure import Figure, SubFigure
    from matplotlib.legend import Legend

_SHARED = "shared-legend"
_HANDLE, _HANDLE_GAP, _COLUMN_GAP = 1.8, 0.5, 1.2  # In units of the type size.
_LABELS_INCHES = 0.55  # The height of the ticks and the label below a panel.
# However long the legend, it may not squeeze the panels away.
_LARGEST_LEGEND_SHARE, _LARGEST_MARGIN_SHARE = 0.5, 0.8


def add(ax: Axes, where: str) -> None:
    """Name the axes' lines in the figure's legend, in one of their own, or nowhere."""
    checks.choice("legend", where, ("outside", "inside", "none"))
    if where == "none":
        return
    if where == "inside" or ax.get_legend() is not None or not _share(ax):
        ax.legend(fontsize=canvas.small_type(ax), loc="best")


def shared(figure: Figure | SubFigure) -> Legend | None:
    """The figure's shared legend, if it has one."""
    return next((legend for legend in figure.legends if legend.get_gid() == _SHARED), None)


def _share(ax: Axes) -> bool:
    """Add the axes' lines to the shared legend, unless one look would then have two meanings."""
    figure = canvas.root(ax)
    others = [other for other in figure.axes if getattr(other, "shares_legend", False) and other is not ax]
    known, own = _entries(others), _entries([ax])
    known_looks = {look for _, look in known}
    if any(look in known_looks and (name, look) not in known for name, look in own):
        return False
    vars(ax)["shares_legend"] = True
    entries, old = known | own, shared(figure)
    names = [name for name, _ in entries]
    if not entries or (old is not None and [text.get_text() for text in old.texts] == names):
        return True
    if old is not None:
        old.remove()
    _draw(figure, list(entries.values()), names, canvas.small_type(ax))
    return True


def _entries(panels: list[Axes]) -> dict[tuple[str, str], Artist]:
    """The labelled artists, one for each name and look."""
    return {
        (name, _look(handle, name)): handle
        for panel in panels
        for handle, name in zip(*panel.get_legend_handles_labels(), strict=True)
    }


def _look(handle: Artist, name: str) -> str:
    """Equal for lines that a reader could not tell apart."""
    from matplotlib.lines import Line2D

    if not isinstance(handle, Line2D):  # The caller's own bars or patches.
        return name
    return str((handle.get_color(), handle.get_linestyle(), handle.get_marker()))


def _draw(figure: Figure, handles: list[Artist], names: list[str], type_size: float | None) -> None:
    is_managed = figure.get_constrained_layout()
    options: dict[str, Any] = {
        "loc": "outside lower center" if is_managed else "lower center",
        "fontsize": type_size,
        "frameon": False,
        "borderpad": 0,
        "borderaxespad": 0.3,
        "labelspacing": 0.3,
        "handlelength": _HANDLE,
        "handletextpad": _HANDLE_GAP,
        "columnspacing": _COLUMN_GAP,
    }
    legend = figure.legend(handles, names, **options)
    if len(names) > 1:
        columns = _columns_that_fit(legend, figure)
        legend.remove()
        legend = figure.legend(handles, names, ncols=columns, **options)
    legend.set_gid(_SHARED)
    if not is_managed:
        _lift_panels(figure, legend)


def _columns_that_fit(legend: Legend, figure: Figure) -> int:
    """The number of columns that gives the fewest rows within the figure's width."""
    type_size = float(legend.texts[0].get_fontsize()) * figure.dpi / canvas.POINTS_PER_INCH
    widths = np.array([text.get_window_extent().width for text in legend.texts])
    widths += (_HANDLE + _HANDLE_GAP + _COLUMN_GAP) * type_size
    for rows in range(1, len(widths)):
        columns = math.ceil(len(widths) / rows)
        if sum(column.max() for column in np.array_split(widths, columns)) <= figure.bbox.width:
            return columns
    return 1


def _lift_panels(figure: Figure, legend: Legend) -> None:
    """Lift the panels of a figure that matplotlib's constrained layout does not arrange."""
    from matplotlib.layout_engine import TightLayoutEngine

    top = min(legend.get_window_extent().y1 / figure.bbox.height, _LARGEST_LEGEND_SHARE)
    engine = figure.get_layout_engine()
    if isinstance(engine, TightLayoutEngine):
        engine.set(rect=(0, top, 1, 1))
    elif engine is None or engine.adjust_compatible:
        labels_height = _LABELS_INCHES / figure.get_figheight()
        bottom = max(figure.subplotpars.bottom, top + labels_height)
        figure.subplots_adjust(bottom=min(bottom, _LARGEST_MARGIN_SHARE * figure.subplotpars.top))
