"""Tables, warnings and figures on their way out. Users' text stays text in all of them."""

import csv
import math
import sys
from collections.abc import Callable, Iterable, Sequence
from pathlib import Path
from typing import TYPE_CHECKING

from jaxrl_tab import checks
from jaxrl_tab.cli import signals
from jaxrl_tab.experiments.analysing import latex
from jaxrl_tab.formats import files, text

if TYPE_CHECKING:
    from matplotlib.figure import Figure

FORMS = ("table", "csv", "latex")
_FIGURE_SUFFIXES = (".png", ".pdf", ".svg")
SCREEN_DPI, PRINT_DPI = 150, 300
_WRITTEN_OUT_BELOW = 1e15  # From about here on, a float64 no longer holds every digit.


def print_table(
    header: Sequence[str], rows: Iterable[Sequence[str | float]], form: str = "table", digits: int = 4
) -> None:
    """Print rows of text and numbers. No cell is ever cut or wrapped, and CSV keeps every digit."""
    rows = list(rows)
    if form == "csv":
        csv.writer(sys.stdout, lineterminator="\n").writerows(map(_for_csv, row) for row in [header, *rows])
        return
    escape = text.for_latex if form == "latex" else text.printable
    lines = [
        [escape(cell) if isinstance(cell, str) else number(cell, digits) for cell in row] for row in [header, *rows]
    ]
    is_text = [all(isinstance(row[column], str) for row in rows) for column in range(len(header))]
    if form == "latex":
        print(latex.tabular(lines, "".join("l" if flag else "r" for flag in is_text)))
    else:
        _print_aligned(lines, to_the_left=is_text)


def _for_csv(cell: str | float) -> str | float:
    return text.printable(text.for_spreadsheet(cell)) if isinstance(cell, str) else cell


def _print_aligned(lines: list[list[str]], to_the_left: list[bool]) -> None:
    from rich.cells import cell_len  # The width on a screen, where some characters take two places.

    widths = [max(map(cell_len, column)) for column in zip(*lines, strict=True)]
    header, *body = lines
    for line in header, ["-" * width for width in widths], *body:
        padded = []
        for cell, width, is_left in zip(line, widths, to_the_left, strict=True):
            gap = " " * (width - cell_len(cell))
            padded.append(cell + gap if is_left else gap + cell)
        print("  ".join(padded).rstrip())


def number(value: float, digits: int = 4) -> str:
    """At least `digits` significant digits, with thousands grouped."""
    if math.isnan(value):
        return "n/a"
    return f"{value:,.0f}" if 10 ** (digits - 1) <= abs(value) < _WRITTEN_OUT_BELOW else f"{value + 0:,.{digits}g}"


def warn(messages: Iterable[str]) -> None:
    for message in messages:
        print(f"warning: {text.printable(message)}", file=sys.stderr)


def check_new(path: Path | None, overwrite: bool) -> None:
    """Check, before any work, that a file can be written without losing another."""
    if path is not None:
        files.check_writable(path)
        if path.exists() and not overwrite:
            raise FileExistsError(f"{path} exists; choose another name, or pass --overwrite")


def check_figure(path: Path | None, overwrite: bool) -> None:
    if path is not None:
        checks.choice("kind of figure", path.suffix.lower(), _FIGURE_SUFFIXES)
        check_new(path, overwrite)


def save_figure(path: Path, draw: Callable[["Figure"], object], dpi: int = SCREEN_DPI) -> None:
    """Draw on a figure that needs no screen, and save it."""
    from matplotlib.figure import Figure

    figure = Figure(layout="constrained")
    draw(figure)
    with signals.stopping_cleanly(), files.replacing(path) as temporary:
        figure.savefig(temporary, dpi=dpi)
