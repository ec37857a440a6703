"""Where an agent spends its time."""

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

_LEAST_SHARE = 1e-4  # The darkest colour. Exploration is rare, so the colours are logarithmic.
_NAMED_STATES = 20  # More names than these would touch.
_NUMBERED_TICKS = 6


def visits(
    data: xr.Dataset,
    ax: Axes | None = None,
    *,
    env: str | None = None,
    agent: str | None = None,
    log: str = "",
    labels: Labels = None,
    size: canvas.Size = None,
) -> Axes:
    """A map of states against time, coloured by each state's share of the steps since the checkpoint before.

    Args:
        data: The result of a sweep with `record=["visits"]`. The shares are means over its runs.
        ax: The matplotlib axes to draw on; by default those of a new figure.
        env: Which environment or family, if there are several.
        agent: Which agent, if there are several.
        log: "x" for a logarithmic axis of time.
        labels: What to call agents, environments and states. Between dollar signs is mathematics.
        size: The figure's width and height in inches.

    Returns:
        The axes.

    Raises:
        ValueError: If the result has no visits over time, or lacks what is named.

    Examples:
        >>> data = jt.Study(envs="riverswim", agents="ucrl2", seeds=4, steps=100, record="visits").run()
        >>> jt.plots.visits(data).get_title()
        'ucrl2 on riverswim'
    """
    from matplotlib import colors, ticker

    samples.require_whole(data)
    data, axis = results.with_all_axes(data), results.time_axis(data)
    if "visits_over_time" not in data or not {axis, "state", "action"} <= set(data["visits_over_time"].dims):
        raise ValueError('the result has no visits over time; sweep with record=["visits"], and select no single state')
    if "y" in log:
        raise ValueError("states have no logarithmic axis; give log as x")
    family = drawing.only("env", env, results.family_names(data))
    agent = drawing.only("agent", agent, data["agent"].values.tolist())
    counts = data["visits_over_time"].isel(env=data["family"].values == family).sel(agent=agent)
    # Missing runs, and the states that only other models have, hold -1 or NaN.
    totals = counts.clip(min=0).sum(("env", "seed", "action")).transpose("state", axis).values
    own_states = np.flatnonzero((counts >= 0).any(("env", "seed", "action", axis)).values)
    since_last_checkpoint = np.diff(totals[own_states], prepend=0)
    shares = since_last_checkpoint / np.maximum(since_last_checkpoint.sum(0), 1)

    ax, times = canvas.axes(ax, size), data[axis].values
    canvas.set_scales(ax, log)
    edges = [times[0] / 2 if ax.get_xscale() == "log" else 0, *times]
    if len(own_states):
        norm = colors.LogNorm(_LEAST_SHARE, 1, clip=True)
        # As a picture, since a PDF viewer shows seams between the cells of a mesh.
        mesh = ax.pcolormesh(edges, np.arange(len(own_states) + 1) - 0.5, shares, norm=norm, rasterized=True)
        bar = ax.figure.colorbar(mesh, ax=ax, label="share of steps")
        if points := canvas.small_type(ax):
            canvas.shrink_type(bar.ax, points)
    names = [style.label(str(name), labels) for name in data["state"].values[own_states]]
    ticks = np.arange(len(names))
    if len(names) > _NAMED_STATES or data["state"].dtype.kind in "iu":
        round_numbers = ticker.MaxNLocator(_NUMBERED_TICKS, integer=True).tick_values(0, len(names) - 1)
        ticks = np.intersect1d(ticks, round_numbers).astype(int)
    ax.set_yticks(ticks, [names[tick] for tick in ticks])
    title = f"{style.label(agent, labels)} on {drawing.title(data, family, labels)}"
    canvas.finish(ax, title, style.label(f"{axis}s", labels), style.label("state", labels))
    return ax
