"""The cells of a model's table: names that stay text, and numbers however they were typed."""

import concurrent.futures
import contextlib
import re
import unicodedata
from collections.abc import Collection
from typing import Any

import numpy as np

from jaxrl_tab.formats import text

PADDING = " \u00a0"
_MAYBE_THOUSANDS = re.compile(r"[+-]?[1-9][0-9]{0,2},[0-9]{3}")


def clean(columns: dict[str, np.ndarray], numeric: Collection[str], first_line: int) -> Any:
    """A data frame of names and numbers, indexed by line number, without the blank rows."""
    import pandas as pd

    lines = pd.RangeIndex(first_line, first_line + len(columns["state"]))
    numeric = [name for name in columns if name in numeric]
    named = [name for name in columns if name not in numeric]
    with concurrent.futures.ThreadPoolExecutor() as pool:  # Factorising, the slowest step, releases the GIL.
        names = dict(zip(named, pool.map(_names, (columns[name] for name in named)), strict=True))
    numbers = {name: pd.Series(columns[name], lines, columns[name].dtype, copy=False) for name in numeric}
    rows = pd.DataFrame(names | numbers, lines, copy=False)
    empty = rows.isna()
    if empty.any(axis=None):
        filled = ~empty.all(axis=1)
        rows, empty = rows[filled].copy(), empty[filled]
    if not len(rows):
        raise ValueError("there are no rows under the header")
    if empty.any(axis=None):
        line = empty.any(axis=1).idxmax()
        raise ValueError(f"line {line}: the {empty.loc[line].idxmax()} is missing")

    if rows[numeric[0]].dtype == object:
        _check_decimal_marks(rows[numeric])
        for column in numeric:
            rows[column] = _numbers(rows[column])
    return rows


def refuse_near_twins(states: Any, next_states: Any) -> None:
    """Refuse a state that has no rows, or that no row enters, if it looks like another spelling of a second."""
    left, entered = (set(column.cat.categories.tolist()) for column in (states, next_states))
    if left == entered:
        return

    def plain(name: str) -> str:
        if name.isascii() and name.isdigit():
            return name
        return re.sub(r"(?<=[0-9])[.,]0+$", "", unicodedata.normalize("NFKC", name).casefold())

    spellings = {plain(name): name for name in left & entered}
    for name in sorted(left - entered) + sorted(entered - left):
        twin = spellings.setdefault(plain(name), name)
        if twin != name:
            column, fault = (states, "is never entered") if name in left else (next_states, "has no rows")
            raise ValueError(
                f"line {(column == name).idxmax()}: state {name!r} {fault}, but {twin!r} exists; "
                "spell them alike, or more differently"
            )


def _names(cells: np.ndarray) -> Any:
    """A categorical of names, from strings or from bytes that are 8 wide. Blank cells are missing."""
    import pandas as pd

    codes, distinct = pd.factorize(cells if cells.dtype == object else cells.view(np.uint64), size_hint=1024)
    raw = distinct.tolist() if cells.dtype == object else [name.decode() for name in distinct.view("S8").tolist()]
    if not all(map(str.isalnum, raw)):
        merged, distinct = pd.factorize(
            np.array([text.from_spreadsheet(name.strip(PADDING)) or None for name in raw], object)
        )
        codes, raw = np.append(merged, -1)[codes], distinct
    return pd.Categorical.from_codes(codes, pd.Index(raw, object), validate=False)


def _check_decimal_marks(rows: Any) -> None:
    """A comma is a decimal mark only if no number has a point, and some comma cannot mark thousands."""
    spelled = [(column, str(cell).strip(PADDING), cell) for column in rows for cell in rows[column].unique()]
    commas = [entry for entry in spelled if "," in entry[1]]
    if not commas:
        return
    points = any("." in entry[1] for entry in spelled)
    doubtful = [entry for entry in commas if _MAYBE_THOUSANDS.fullmatch(entry[1])]
    if points or len(doubtful) == len(commas):
        column, cell, raw = (doubtful or commas)[0]
        cause = "the file also has decimal points" if points else "its comma could mark decimals or thousands"
        line = (rows[column] == raw).idxmax()
        raise ValueError(
            f"line {line}: the {column} {cell!r} is ambiguous, as {cause}; use one decimal mark and no grouping"
        )


def _numbers(column: Any) -> Any:
    def read(cell: Any) -> float:
        plain = str(cell).strip(PADDING).replace(",", ".").replace("\u2212", "-")
        numerator, slash, denominator = plain.removesuffix("%").partition("/")
        try:
            return float(numerator) / (float(denominator) if slash else 1) / (100 if plain.endswith("%") else 1)
        except (ValueError, ZeroDivisionError):
            raise ValueError(
                f"line {(column == cell).idxmax()}: the {column.name} {str(cell)[:60]!r} is not a number"
            ) from None

    with contextlib.suppress(ValueError):
        return column.astype(float)
    return column.map({cell: read(cell) for cell in column.unique()}).astype(float)
