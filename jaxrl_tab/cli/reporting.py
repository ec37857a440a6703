"""The command `report`."""

from pathlib import Path

import pandas as pd
import xarray as xr

from jaxrl_tab import checks
from jaxrl_tab.cli import options, output
from jaxrl_tab.experiments.analysing import statistics
from jaxrl_tab.experiments.analysing.labels import shown
from jaxrl_tab.experiments.describing.specs import parse_value
from jaxrl_tab.experiments.storing import caveats, results
from jaxrl_tab.formats.text import printable

_TABLES = ("summary", "compare", "exponents")


def report(
    path: Path, *, table: str | None, form: str, variable: str, baseline: str | None, window: str | None, level: str
) -> None:
    """Print one table of statistics, or all three."""
    checks.choice("format", form, output.FORMS)
    data, confidence = results.load_results(path), parse_value(level)

    def titled(name: str) -> tuple[str, pd.DataFrame]:
        if name == "summary":
            title = f"{variable} after {length(data)}; quantiles are over all runs"
            return title, statistics.summary(data, variable, confidence)
        if name == "compare":
            title = "Less the baseline's, paired by model and seed; wins is the share of pairs that are lower"
            return title, statistics.compare(data, baseline, variable, confidence)
        title = f"The slope of log mean {variable} against log T, fitted from and to these checkpoints"
        ends = tuple(map(parse_value, window.split(","))) if window else None
        return title, statistics.exponents(data, ends, variable, confidence)

    def print_note(note: str) -> None:
        if form != "csv":
            print(f"% {note}" if note and form == "latex" else note)

    if table:
        checks.choice("table", table, [*_TABLES, "matrix"])
    elif form == "csv":
        table = "summary"  # A CSV file holds one table.
    tables = [titled(name) for name in ([table] if table else _TABLES)]  # All are made before any is printed.
    for title, rows in tables:
        if len(rows) or table:  # With one agent there is nothing to compare.
            print_note(printable(title))
            output.print_table(rows.columns, rows.itertuples(index=False), form)
            print_note("")
    print_note(interval_note(data, confidence))
    output.warn(caveats.of_result(data))


def matrix(
    path: Path, *, form: str, variable: str, level: str, label: list[str], best: str, transpose: bool, booktabs: bool
) -> None:
    """Print the table of agents by environments."""
    checks.choice("format for --table matrix", form, ("table", "latex"))
    data, confidence = results.load_results(path), parse_value(level)
    labels = options.by_name("--label", label, options.names_in(data))
    caption = f"{variable} after {length(data)}: the mean and the half-width of its {100 * confidence:g}% interval"
    if form == "latex":
        table = statistics.latex_table(
            data, variable, confidence, labels=labels, best=best, transpose=transpose, booktabs=booktabs
        )
        print(f"% {printable(caption)}", table, sep="\n")
    else:
        entries = statistics.matrix(data, variable, confidence, best, transpose)
        rows = (
            [shown(name, labels, str), *(entry.as_text() + (" *" if entry.is_best else "") for entry in row)]
            for name, row in entries.iterrows()
        )
        print(printable(caption) + ("" if best == "none" else f"; * marks the {best}"))
        output.print_table([shown(name, labels, str) for name in (entries.index.name, *entries.columns)], rows)
    output.warn(caveats.of_result(data))


def length(data: xr.Dataset) -> str:
    """How long the runs were, in words."""
    axis = results.time_axis(data)
    return f"{int(data[axis][-1]):,} {axis}s" + (f" of {data.attrs['horizon']:,} steps" if axis == "episode" else "")


def interval_note(data: xr.Dataset, level: float) -> str:
    """What the intervals mean."""
    note = f"Low to high is Student's {100 * level:g}% interval for the mean over seeds"
    if results.families_with_shared_streams(data):
        return note + (
            " and, for a family, over models too. Its members shared each seed's random numbers, so few seeds give a "
            "wide interval, and one gives none; a new run of the study does better."
        )
    if len(set(data["family"].values)) < data.sizes["env"]:
        return note + "; for a family it is clustered by model, and speaks of new models drawn alike."
    return note + "."
