"""Regret over time, and over runs."""

from __future__ import annotations

from typing import TYPE_CHECKING

import numpy as np
import xarray as xr

from jaxrl_tab.experiments.analysing import samples
from jaxrl_tab.experiments.analysing.labels import Labels
from jaxrl_tab.experiments.analysing.plots import canvas, drawing, style
from jaxrl_tab.experiments.storing import results

if TYPE_CHECKING:
    from matplotlib.axes import Axes


def regret(
    data: xr.Dataset,
    ax: Axes | None = None,
    *,
    env: str | None = None,
    variable: str = "regret",
    band: str = "ci",
    level: float = 0.95,
    log: str = "",
    labels: Labels = None,
    styles: style.Styles = None,
    legend: str = "outside",
    size: canvas.Size = None,
) -> Axes:
    """Each agent's regret over time on one environment or family.

    The slope of a curve is what the agent still loses in each step, so the curve of one that learns flattens.

    Args:
        data: A sweep's result, or a selection from it.
        ax: The matplotlib axes to draw on; by default those of a new figure.
        env: Which environment or family, if there are several.
        variable: Any variable over runs and time, such as "gap_regret" or "phases".
        band: "ci" for the mean and its confidence interval, "quantile" for the median and the middle runs, or "none".
        level: The band's confidence, or its share of the runs.
        log: The axes to make logarithmic: "x", "y" or "xy".
        labels: What to call agents, environments, parameters and variables. Between dollar signs is mathematics.
        styles: For an agent, words such as "black,dashed", or a mapping of matplotlib's line properties.
        legend: "outside" for the one that the figure's panels share, "inside" or "none".
        size: The figure's width and height in inches.

    Returns:
        The axes.

    Raises:
        ValueError: If the result lacks what is named, or a label or a style cannot be read.

    Examples:
        >>> grid = {"name": "ucrl2", "scale": [0.1, 1]}
        >>> data = jt.Study(envs="riverswim", agents=grid, seeds=4, steps=100).run()
        >>> ax = jt.plots.regret(data)
        >>> [line.get_label() for line in ax.lines], ax.get_ylabel()
        (['ucrl2:scale=0.1', 'ucrl2:scale=1'], 'regret (mean, 95% interval)')
    """
    family, by_agent = drawing.one_family(data, env, variable)
    axis, shared = results.time_axis(data), family in results.families_with_shared_streams(data)
    times, lines = np.atleast_1d(data[axis].values), style.of_agents(data, styles)
    ax = canvas.axes(ax, size)
    canvas.set_scales(ax, log)
    for agent, values in by_agent.items():
        if values.shape[-1] != len(times):
            raise ValueError(f"{variable} is one number for each run, so it has no curve; see spread")
        drawing.curve(ax, style.label(agent, labels), times, drawing.Band.of(values, band, level, shared), lines[agent])
    x, y = style.label(f"{axis}s", labels), style.label(variable, labels, is_variable=True)
    return drawing.finish(ax, drawing.title(data, family, labels), x, y, drawing.meaning(band, level), legend)


def spread(
    data: xr.Dataset,
    ax: Axes | None = None,
    *,
    env: str | None = None,
    variable: str = "regret",
    log: str = "",
    labels: Labels = None,
    styles: style.Styles = None,
    legend: str = "outside",
    size: canvas.Size = None,
) -> Axes:
    """The distribution of final regret over runs: for each value, the share of runs at or below it.

    It shows what a mean hides, such as a few runs that never learn.

    Args:
        data: A sweep's result, or a selection from it.
        ax: The matplotlib axes to draw on; by default those of a new figure.
        env: Which environment or family, if there are several.
        variable: Any variable over runs, such as "gap_regret" or "phases".
        log: The axes to make logarithmic: "x", "y" or "xy".
        labels: What to call agents, environments, parameters and variables. Between dollar signs is mathematics.
        styles: For an agent, words such as "black,dashed", or a mapping of matplotlib's line properties.
        legend: "outside" for the one that the figure's panels share, "inside" or "none".
        size: The figure's width and height in inches.

    Returns:
        The axes.

    Raises:
        ValueError: If the result lacks what is named, or a label or a style cannot be read.

    Examples:
        >>> grid = {"name": "ucrl2", "scale": [0.1, 1]}
        >>> data = jt.Study(envs="riverswim", agents=grid, seeds=4, steps=100).run()
        >>> ax = jt.plots.spread(data, variable="gap_regret")
        >>> ax.get_xlabel(), ax.get_ylabel()
        ('final gap regret', 'share of runs at or below')
    """
    family, by_agent = drawing.one_family(data, env, variable)
    ax, lines = canvas.axes(ax, size), style.of_agents(data, styles)
    canvas.set_scales(ax, log)
    for agent, values in by_agent.items():
        final = samples.without_missing(values)[..., -1].ravel()
        if not np.isnan(final).any():
            ax.ecdf(final, **drawing.line_properties(ax, style.label(agent, labels), lines[agent]))
    x = f"final {style.label(variable, labels, is_variable=True)}"
    return drawing.finish(ax, drawing.title(data, family, labels), x, "share of runs at or below", None, legend)
