"""The steps that the figures of a result share."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np
import xarray as xr

from jaxrl_tab import checks
from jaxrl_tab.experiments.analysing import samples, statistics
from jaxrl_tab.experiments.analysing.labels import Labels
from jaxrl_tab.experiments.analysing.plots import canvas, legends, style
from jaxrl_tab.experiments.storing import results

if TYPE_CHECKING:
    from matplotlib.axes import Axes

_MEANINGS = {"ci": "mean, {:g}% interval", "quantile": "median, middle {:g}% of runs", "none": "mean"}
_DEEPEST_BAND = 0.1  # On a log axis, a band reaches at most a decade below its curve.
_ROUNDING = 1e-9  # Less than this is a zero but for the solver's error, and would stretch a log axis by decades.


class Band(NamedTuple):
    """A curve, and the edges of the band around it."""

    centre: np.ndarray
    low: np.ndarray
    high: np.ndarray

    @classmethod
    def of(cls, values: np.ndarray, kind: str, level: float, shared_streams: bool) -> Band:
        """At each checkpoint of (models, seeds, checkpoints) values."""
        checks.choice("band", kind, _MEANINGS)
        values = samples.without_missing(values)
        mean, half_width = statistics.mean_interval(values, level, shared_streams)
        if kind == "quantile":
            return cls(*np.quantile(values, [0.5, (1 - level) / 2, (1 + level) / 2], axis=(0, 1)))
        if kind == "none":
            half_width = np.full_like(half_width, np.nan)
        return cls(mean, mean - half_width, mean + half_width)


def curve(ax: Axes, label: str, x: np.ndarray | list[float], band: Band, properties: dict[str, Any]) -> None:
    """Draw a curve in its band. One that the result does not hold gets no place in the legend."""
    if np.isnan(band.centre).all():
        return
    centre, low, high = band
    if ax.get_yscale() == "log":
        centre = np.where(centre > _ROUNDING * min(1, np.nanmax(abs(centre))), centre, np.nan)
        # Near zero the low edge is endlessly far down, so there the band starts at the curve.
        low = np.where(low >= _DEEPEST_BAND * centre, low, centre)
    (line,) = ax.plot(x, centre, **line_properties(ax, label, properties))
    ax.fill_between(x, low, high, color=line.get_color(), alpha=0.2, linewidth=0)


def line_properties(ax: Axes, label: str, chosen: dict[str, Any]) -> dict[str, Any]:
    """All that matplotlib is told of a line. Beside small type it is thinner, unless its width has been chosen."""
    thin = {"linewidth": 1.1, "markersize": 3} if canvas.small_type(ax) else {}
    return {**thin, "label": label, **chosen}


def meaning(band: str, level: float) -> str:
    """What a curve and its band are."""
    return _MEANINGS[band].format(100 * level)


def one_family(data: xr.Dataset, env: str | None, variable: str) -> tuple[str, dict[str, np.ndarray]]:
    """The name of the chosen or only family, and each agent's values on it."""
    found: dict[str, dict[str, np.ndarray]] = {}
    for family, agent, values in samples.series(data, variable):
        found.setdefault(family, {})[agent] = values
    env = only("env", env, list(found))
    return env, found[env]


def only(option: str, chosen: str | None, names: list[str]) -> str:
    """The chosen environment or agent, which need not be named if there is no other."""
    if chosen is None and len(names) > 1:
        several = "environments" if option == "env" else "agents"
        raise ValueError(f"the result has several {several}; give {option}, one of {', '.join(names)}, or use panels")
    chosen = names[0] if chosen is None else chosen
    checks.choice(option, chosen, names)
    return chosen


def title(data: xr.Dataset, family: str, labels: Labels) -> str:
    data = results.with_all_axes(data)
    members = data["communicating"].values[data["family"].values == family]
    name = style.label(family, labels) + (f" ({len(members)} models)" if len(members) > 1 else "")
    is_unbounded = not members.all() and "step" in data.coords
    return name + (" (does not communicate: regret bounds do not apply)" if is_unbounded else "")


def finish(ax: Axes, heading: str, x: str, y: str, explanation: str | None, legend: str) -> Axes:
    """Label the axes and the lines."""
    if explanation:
        y += ("\n" if canvas.small_type(ax) else " ") + f"({explanation})"
    canvas.finish(ax, heading, x, y)
    ax.grid(alpha=0.25)
    legends.add(ax, legend)
    return ax
