"""The cells of a model's table: names that stay text, and numbers however they were typed."""

import re
from typing import Any

import numpy as np

from jaxrl_tab.formats import text

PADDING = " \u00a0"
_MAYBE_THOUSANDS = re.compile(r"[+-]?[1-9][0-9]{0,2},[0-9]{3}")


def clean(rows: Any, numeric: list[str]) -> Any:
    """Drop the blank rows of a data frame indexed by line number, and read its names and numbers."""
    for column in rows.columns.difference(numeric):
        rows[column] = _names(rows[column])
    empty = rows.isna()
    blank = empty.all(axis=1)
    if blank.any():
        rows, empty = rows[~blank].copy(), empty[~blank]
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
    """Refuse a state without rows that looks like another spelling of one with them: it would absorb."""
    with_rows = states.unique().tolist()
    ends = set(next_states.unique().tolist()).difference(with_rows)

    def plain(name: str) -> str:
        return re.sub(r"(?<=[0-9])[.,]0+$", "", name.casefold().strip())

    spellings = {plain(name): name for name in with_rows} if ends else {}
    for name in sorted(ends):
        if plain(name) in spellings:
            line, twin = (next_states == name).idxmax(), spellings[plain(name)]
            raise ValueError(
                f"line {line}: state {name!r} has no rows, but {twin!r} has; spell them alike or more differently"
            )


def _names(column: Any) -> Any:
    import pandas as pd

    codes, raw = pd.factorize(column.to_numpy())
    cleaned = [text.from_spreadsheet(name.strip(PADDING)) or None for name in raw]
    merged, names = pd.factorize(np.array(cleaned, object))
    return pd.Categorical.from_codes(np.append(merged, -1)[codes], pd.Index(names, object))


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
            return (
                float(numerator) / (float(denominator) if slash else 1) / (100 if plain.endswith("%") else 1)
            )
        except (ValueError, ZeroDivisionError):
            raise ValueError(
                f"line {(column == cell).idxmax()}: the {column.name} {str(cell)[:60]!r} is not a number"
            ) from None

    return column.map({cell: read(cell) for cell in column.unique()}).astype(float)
