"""Final regret against a number that describes the agents or the environments."""

from __future__ import annotations

import math
from collections.abc import Hashable
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np
import xarray as xr

from jaxrl_tab import checks
from jaxrl_tab.experiments.analysing import samples
from jaxrl_tab.experiments.analysing.labels import Labels, SplitName
from jaxrl_tab.experiments.analysing.plots import canvas, drawing, style
from jaxrl_tab.experiments.storing import choices, results, variables

if TYPE_CHECKING:
    from matplotlib.axes import Axes

_MARKERS = "os^Dv<>ph"
_LEAST_TICK_GAP = 0.1  # As a share of the axis. Points that lie closer would have ticks whose labels touch.
_FEW_DECADES = 2.5  # On a shorter log axis, matplotlib's own ticks are too few or too many.
_THREE_TICKS = 1  # So many decades always hold a 1, a 2 and a 5.


class _Point(NamedTuple):
    x: float
    """NaN for an agent that lacks the parameter."""
    values: np.ndarray
    """Over (models, seeds, checkpoints)."""


class _Curve(NamedTuple):
    label: str
    properties: dict[str, Any]
    points: list[_Point]


def against(
    data: xr.Dataset,
    parameter: str,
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
    """Final regret against a numeric coordinate, such as a parameter of a grid.

    Against a coordinate of the environments, each agent is a curve. Against one of the agents, each algorithm is,
    and an agent that lacks the parameter is a level line. Settings that differ in something else make separate curves.

    Args:
        data: A sweep's result, or a selection from it.
        parameter: A coordinate along `env` or `agent`: one that the study set, or your own from `assign_coords`.
        ax: The matplotlib axes to draw on; by default those of a new figure.
        env: Against a coordinate of the agents: which environment or family, if there are several.
        variable: Any variable over runs, such as "gap_regret" or "phases".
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
        ValueError: If the result lacks what is named, or the coordinate is not one number for each family or agent.

    Examples:
        >>> grid = {"name": "ucrl2", "scale": [0.1, 1]}
        >>> data = jt.Study(envs="riverswim", agents=grid, seeds=4, steps=100).run()
        >>> ax = jt.plots.against(data, "scale")
        >>> [(line.get_label(), line.get_xdata().tolist()) for line in ax.lines]
        [('ucrl2', [0.1, 1.0])]
    """
    data = results.with_all_axes(data)
    if _axis_of(data, parameter) == "agent":
        family, by_agent = drawing.one_family(data, env, variable)
        title, shared = drawing.title(data, family, labels), family in results.families_with_shared_streams(data)
        curves = _algorithm_curves(data, parameter, by_agent, labels, styles)
    else:
        title, shared = "", bool(results.families_with_shared_streams(data))
        curves = _agent_curves(data, parameter, variable, labels, styles)

    ax, swept = canvas.axes(ax, size), np.unique(data[parameter].dropna(data[parameter].dims[0]))
    canvas.set_scales(ax, log)
    for label, properties, points in curves:
        points = sorted((point for point in points if not np.isnan(point.values).all()), key=lambda point: point.x)
        if not points:
            continue
        if np.isnan(points[0].x):  # A level line, from one end to the other.
            points, properties = [points[0]._replace(x=end) for end in swept[[0, -1]]], properties | {"marker": ""}
        finals = [np.array(drawing.Band.of(point.values, band, level, shared))[:, -1] for point in points]
        x = [point.x for point in points]
        drawing.curve(ax, label, x, drawing.Band(*np.transpose(finals)), {"marker": "o"} | properties)
    _tick_the_points(ax, swept)
    _tick_few_decades(ax)
    y = f"final {style.label(variable, labels, is_variable=True)}"
    return drawing.finish(ax, title, style.label(parameter, labels), y, drawing.meaning(band, level), legend)


def _axis_of(data: xr.Dataset, parameter: str) -> str:
    """Either "env" or "agent"."""
    kinds = {
        str(name): values.dtype.kind for name, values in data.coords.items() if values.dims in (("env",), ("agent",))
    }
    numeric = [name for name, kind in kinds.items() if kind in "fiu"]
    if parameter in kinds and parameter not in numeric:
        raise ValueError(f"{parameter} is not a number, so it cannot be an axis; valid: {', '.join(numeric)}")
    checks.choice("parameter", parameter, numeric)
    if data[parameter].isnull().all():
        raise ValueError(f"no {data[parameter].dims[0]} in this selection has a value of {parameter}")
    return str(data[parameter].dims[0])


def _algorithm_curves(
    data: xr.Dataset, parameter: str, by_agent: dict[str, np.ndarray], labels: Labels, styles: style.Styles
) -> list[_Curve]:
    """The curves against a coordinate of the agents."""
    grouped: dict[str, list[_Point]] = {}
    names = _names_apart_from(data, parameter, "algorithm")
    for name, x, (agent, values) in zip(names, data[parameter].values, by_agent.items(), strict=True):
        grouped.setdefault(agent if np.isnan(x) else name, []).append(_Point(x, values))
    # A level line looks as its agent does in other figures. Algorithms that were dropped still keep their colours.
    of_agents = style.places(style.all_agents(data))
    settled = {name: of_agents[name] for name, points in grouped.items() if np.isnan(points[0].x)}
    algorithms = [SplitName.of(name).kind.rpartition(":")[2] for name in of_agents if SplitName.of(name).settings]
    places = style.places([*algorithms, *grouped], settled)
    return [
        _Curve(style.label(name, labels), style.line(places[name]) | style.chosen(name, styles), points)
        for name, points in grouped.items()
    ]


def _agent_curves(
    data: xr.Dataset, parameter: str, variable: str, labels: Labels, styles: style.Styles
) -> list[_Curve]:
    """The curves against a coordinate of the environments."""
    families = data["family"].values
    x_by_family = dict(zip(families, data[parameter].values, strict=True))
    for family, x in zip(families, data[parameter].values, strict=True):
        if not np.array_equal(x, x_by_family[family], equal_nan=True):
            raise ValueError(f"{parameter} differs among the models of {family}, which make one point")
    first_members = np.sort(np.unique(families, return_index=True)[1])
    described = data.coords.to_dataset().isel(env=first_members[data[parameter].notnull().values[first_members]])
    names = _names_apart_from(described, parameter, "env_name")
    if len(set(names)) == len(names) == len(np.unique(described[parameter])):  # Unrelated models, each with its own x.
        names = [""] * len(names)
    group_of, groups = dict(zip(described["family"].values, names, strict=True)), list(dict.fromkeys(names))

    lines, curves = style.of_agents(data, styles), {}
    for family, agent, values in samples.series(data, variable):
        if (group := group_of.get(family)) is None:
            continue
        if (agent, group) not in curves:
            label, properties = style.label(agent, labels), lines[agent]
            if len(groups) > 1:
                index = groups.index(group)
                label += f" on {style.label(group, labels)}"
                properties = properties | {"marker": _MARKERS[index % len(_MARKERS)]}
                properties |= {"linestyle": style.dashes(index)} if index else {}
            curves[agent, group] = _Curve(label, properties, [])
        curves[agent, group].points.append(_Point(x_by_family[family], values))
    return list(curves.values())


def _names_apart_from(data: xr.Dataset, parameter: str, kind: str) -> list[str]:
    """What each agent or environment is called apart from one parameter. Those with one name make one curve.

    A name is the entry's `kind`, with the other parameters that vary among the entries of that kind.
    """
    x = data[parameter].values.astype(str)
    kinds = np.broadcast_to(data[kind].values, x.shape) if kind in data.coords else np.full(x.shape, "all")
    others = _parameters_as_text(data, along=data[parameter].dims, apart_from=(parameter, kind))
    names = np.array(kinds, object)
    for one_kind in set(kinds):
        is_member = kinds == one_kind
        splitting = _that_split_curves(x[is_member], {key: values[is_member] for key, values in others.items()})
        for index, (key, values) in enumerate(splitting.items()):
            separator = "," if index else ":"
            names[is_member] += [f"{separator}{key}={value}" for value in values]
    return names.tolist()


def _parameters_as_text(
    data: xr.Dataset, along: tuple[Hashable, ...], apart_from: tuple[str, ...]
) -> dict[str, np.ndarray]:
    parameters = {}
    for key, coordinate in data.coords.items():
        # The record of a tuning lies along env once one agent is selected, but describes no model.
        is_parameter = key not in variables.RESERVED and not str(key).startswith(choices.PREFIXES)
        if is_parameter and coordinate.dims == along and key not in apart_from:
            texts = [f"{value:.12g}" if isinstance(value, float) else str(value) for value in coordinate.values]
            parameters[str(key)] = np.array(texts)
    return parameters


def _that_split_curves(x: np.ndarray, others: dict[str, np.ndarray]) -> dict[str, np.ndarray]:
    """Of the other parameters of some points, those that must differ for no curve to have two points at one x."""
    varying = {key: values for key, values in others.items() if _n_distinct(values) > 1}
    # What only moves with x, as a diameter does with a size, would cut a curve into single points.
    independent = {key: values for key, values in varying.items() if _n_distinct(values, x) > _n_distinct(values)}
    return independent if _n_distinct(x, *independent.values()) == len(x) else varying


def _n_distinct(*columns: np.ndarray) -> int:
    return len(set(zip(*columns, strict=True)))


def _tick_the_points(ax: Axes, x: np.ndarray) -> None:
    """Put the ticks at the swept values, if they are short and far enough apart."""
    x = x[np.isfinite(x) & (x > 0 if ax.get_xscale() == "log" else True)]
    positions = ax.xaxis.get_transform().transform(x.astype(float))
    are_short = all(float(f"{value:.3g}") == value for value in x)
    if len(x) > 1 and are_short and np.diff(positions).min() >= _LEAST_TICK_GAP * np.ptp(positions):
        ax.set_xticks(x, [f"{value:g}" for value in x])
        ax.set_xticks([], minor=True)


def _tick_few_decades(ax: Axes) -> None:
    """On a short log axis, label a few round numbers. Matplotlib would label one power of ten, or a crowd."""
    from matplotlib import ticker

    if ax.get_yscale() == "log" and (decades := np.ptp(np.log10(ax.get_ylim()))) < _FEW_DECADES:
        in_each_decade = ticker.LogLocator(subs=(1, 2, 5), numticks=math.ceil(_FEW_DECADES) + 2)
        ax.yaxis.set_major_locator(
            in_each_decade if decades >= _THREE_TICKS else ticker.MaxNLocator(5, steps=(1, 2, 5))
        )
        ax.yaxis.set_major_formatter(ticker.EngFormatter(sep="") if min(ax.get_ylim()) >= 1 else "{x:g}")
        ax.yaxis.set_minor_formatter(ticker.NullFormatter())
