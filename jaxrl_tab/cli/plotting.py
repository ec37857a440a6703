"""The command `plot`."""

import functools
import re
from pathlib import Path
from typing import Any, NamedTuple

import xarray as xr
from matplotlib import rc_context
from matplotlib.figure import Figure

from jaxrl_tab import checks
from jaxrl_tab.cli import options, output
from jaxrl_tab.experiments.analysing import plots
from jaxrl_tab.experiments.describing.specs import parse_value
from jaxrl_tab.experiments.storing import caveats, results
from jaxrl_tab.formats.text import printable

_LARGEST_TYPE = 100  # In points.


class Look(NamedTuple):
    """The options of `plot` that change how a figure looks, as they were typed."""

    size: str | None
    columns: str | None
    font_size: str | None
    legend: str
    labels: list[str]
    styles: list[str]


def plot(
    path: Path,
    out: Path,
    overwrite: bool,
    look: Look,
    *,
    envs: list[str],
    agents: list[str],
    against: str | None,
    scaling: Path | None,
    spread: bool,
    visits: bool,
    variable: str,
    band: str,
    level: str,
    log: str,
) -> None:
    """Draw one figure of a result, or two with `scaling`."""
    if bool(against) + spread + visits > 1:
        raise ValueError("give only one of --against, --spread and --visits")
    if scaling is not None and (not against or scaling.resolve() == out.resolve()):
        raise ValueError("--scaling needs --against, and another file than --out")
    for figure_path in out, scaling:
        output.check_figure(figure_path, overwrite)
    whole = results.load_results(path)
    data = _selected(whole, envs, agents)
    arguments: dict[str, Any] = {"log": log, "labels": options.by_name("--label", look.labels, options.names_in(whole))}
    arguments |= {"size": _inches(look.size), "columns": parse_value(look.columns)}
    if not visits:
        styles = options.by_name("--style", look.styles, options.names_in(whole, ["agent", "algorithm"]))
        arguments |= {"variable": variable, "styles": styles, "legend": look.legend}
    if not (visits or spread):
        arguments |= {"band": band, "level": parse_value(level)}
    # The figure of --against comes first, so that a wrong coordinate leaves no file behind.
    figures: dict[Path, dict[str, Any]] = {}
    if against:
        figures[scaling or out] = {"draw": plots.against, "parameter": against}
    figures.setdefault(out, {"draw": plots.visits if visits else plots.spread if spread else plots.regret})
    with rc_context(_type_settings(look.font_size)):
        for figure_path, subject in figures.items():
            draw = functools.partial(_draw_panels, data, arguments | subject)
            output.save_figure(figure_path, draw, output.PRINT_DPI if look.size else output.SCREEN_DPI)
            print(f"wrote {printable(str(figure_path))}")
    output.warn(caveats.of_result(data))


def _draw_panels(data: xr.Dataset, arguments: dict[str, Any], figure: Figure) -> None:
    plots.panels(data, figure=figure, **arguments)


def _selected(data: xr.Dataset, envs: list[str], agents: list[str]) -> xr.Dataset:
    """The named families and agents, in the order given; all, where none is named."""
    for option, coordinate, wanted in ("env", "family", envs), ("agent", "agent", agents):
        names = data[coordinate].values.tolist()
        checks.distinct(f"--{option}", wanted)
        for name in wanted:
            checks.choice(option, name, dict.fromkeys(names))
        if wanted:
            data = data.isel({option: [place for name in wanted for place, held in enumerate(names) if held == name]})
    return data


def _inches(size: str | None) -> list[float] | None:
    if size is None:
        return None
    inches = [parse_value(side) for side in re.split("[x,]", size.lower())]
    if len(inches) != 2 or not all(isinstance(side, int | float) for side in inches):
        raise ValueError(f"--size takes a width and a height in inches, such as 3.25x2.5, not {size!r}")
    return inches


def _type_settings(font_size: str | None) -> Any:
    if font_size is None:
        return {}
    checks.scalar("--font-size", points := parse_value(font_size), 1, _LARGEST_TYPE)
    return {"font.size": points, "axes.titlesize": points, "figure.labelsize": points}
