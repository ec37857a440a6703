"""Figures of several panels."""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import TYPE_CHECKING

import xarray as xr

from jaxrl_tab import checks
from jaxrl_tab.experiments.analysing.labels import Labels
from jaxrl_tab.experiments.analysing.plots import canvas, curves, legends, maps, scaling, style
from jaxrl_tab.experiments.storing import results

if TYPE_CHECKING:
    from matplotlib.axes import Axes
    from matplotlib.figure import Figure, SubFigure

MAX_PANELS = 64
_PANEL_INCHES = (5.6, 4)  # A panel's width and height, unless the figure has been given a size.
_PANEL_SHAPE = 0.8  # The height that a panel needs, over its width.


def panels(
    data: xr.Dataset,
    draw: Callable[..., Axes] = curves.regret,
    figure: Figure | SubFigure | None = None,
    *,
    size: canvas.Size = None,
    columns: int | None = None,
    parameter: str | None = None,
    agent: str | None = None,
    variable: str | None = None,
    band: str | None = None,
    level: float | None = None,
    log: str | None = None,
    labels: Labels = None,
    styles: style.Styles = None,
    legend: str | None = None,
) -> Figure | SubFigure:
    """A figure with a panel for each environment or family, and one legend.

    The arguments from `parameter` on are passed to `draw` if they are given, and otherwise keep its defaults.

    Args:
        data: A sweep's result, or a selection from it.
        draw: `regret`, `spread`, `against` or `visits`. Against a coordinate of the environments there is one panel,
            and of visits there is one for each agent too.
        figure: A matplotlib figure to draw on. It keeps any size that you gave it.
        size: The figure's width and height in inches. By default it grows with the panels.
        columns: How many panels stand side by side.
        parameter: For `against`: the coordinate.
        agent: For `visits`: draw only this agent.
        variable: Any variable over runs, such as "gap_regret" or "phases".
        band: "ci" for the mean and its confidence interval, "quantile" for the median and the middle runs, or "none".
        level: The band's confidence, or its share of the runs.
        log: The axes to make logarithmic: "x", "y" or "xy".
        labels: What to call agents, environments, parameters and variables. Between dollar signs is mathematics.
        styles: For an agent, words such as "black,dashed", or a mapping of matplotlib's line properties.
        legend: "outside" for the one that the figure's panels share, "inside" or "none".

    Returns:
        The figure.

    Raises:
        ValueError: If there would be more than 64 panels, or `draw` refuses a value.
        TypeError: If `draw` does not take an argument that is given.

    Examples:
        >>> grid = {"name": "ucrl2", "scale": [0.1, 1]}
        >>> data = jt.Study(envs="riverswim", agents=grid, seeds=4, steps=100).run()
        >>> figure = jt.plots.panels(data, variable="gap_regret", size=(3.25, 2.4))
        >>> [ax.get_title() for ax in figure.axes]
        ['riverswim']
    """
    offered = {
        "parameter": parameter,
        "agent": agent,
        "variable": variable,
        "band": band,
        "level": level,
        "log": log,
        "labels": labels,
        "styles": styles,
        "legend": legend,
    }
    options = {key: value for key, value in offered.items() if value is not None}
    subjects = _subjects(results.with_all_axes(data), draw, parameter=parameter, agent=agent)
    checks.count("the number of panels (select fewer environments)", len(subjects), high=MAX_PANELS)
    figure = canvas.figure(figure, size)
    whole = canvas.root(figure)
    is_sized = size is not None or figure is not whole or not canvas.is_factory_size(whole)
    if columns is None:
        side_by_side = len({subject.get("agent") for subject in subjects})
        columns = side_by_side if side_by_side > 1 else _columns(len(subjects), figure if is_sized else None)
    columns = min(checks.count("columns", columns), len(subjects))
    rows = math.ceil(len(subjects) / columns)
    if not is_sized:
        whole.set_size_inches(_PANEL_INCHES[0] * columns, _PANEL_INCHES[1] * rows)
    axes = [figure.add_subplot(rows, columns, index + 1) for index in range(len(subjects))]
    for ax, subject in zip(axes, subjects, strict=True):
        draw(data, ax=ax, **options | subject)
    _label_once(figure, axes, columns)
    if not is_sized and (shared := legends.shared(whole)) is not None and len(shared.texts) > 1:
        whole.set_figheight(whole.get_figheight() + shared.get_window_extent().height / whole.dpi)
    return figure


def _subjects(
    data: xr.Dataset, draw: Callable[..., Axes], *, parameter: str | None, agent: str | None
) -> list[dict[str, str]]:
    """The arguments that tell each panel from the others."""
    families = results.family_names(data)
    if draw is maps.visits and agent is None:
        return [{"env": family, "agent": name} for family in families for name in data["agent"].values.tolist()]
    if draw is scaling.against and parameter in data.coords and data[parameter].dims == ("env",):
        return [{}]
    return [{"env": family} for family in families]


def _columns(n_panels: int, sized_figure: Figure | SubFigure | None) -> int:
    """Up to three in a row or else a square; in a figure of a given size, whatever gives the largest panels."""
    if sized_figure is None:
        return 2 if n_panels == 4 else max(3, math.isqrt(n_panels))
    width, height = sized_figure.bbox.size

    def panel_height(columns: int) -> float:
        return min(_PANEL_SHAPE * width / columns, height / math.ceil(n_panels / columns))

    return max(range(1, n_panels + 1), key=panel_height)


def _label_once(figure: Figure | SubFigure, axes: list[Axes], columns: int) -> None:
    """Keep the labels that all panels share at the left and the bottom only."""
    same_x, same_y = len({ax.get_xlabel() for ax in axes}) == 1, len({ax.get_ylabel() for ax in axes}) == 1
    y_label, points = axes[0].get_ylabel(), canvas.small_type(axes[0])
    spans_rows = same_y and points and len(axes) > columns  # A small panel is shorter than its label.
    if spans_rows:
        figure.supylabel(y_label.replace("\n", " "), fontsize=points)
    for index, ax in enumerate(axes):
        if same_x and index + columns < len(axes):
            ax.set_xlabel("")
        if spans_rows or (same_y and index % columns):
            ax.set_ylabel("")
