"""The cells of a table of transitions: names, and numbers however they were typed."""

import contextlib
import dataclasses
import re
from collections.abc import Callable
from typing import Any, NamedTuple, Self

import numpy as np

from jaxrl_tab.mdp import columns, labels

PADDING = " \u00a0"
BLANK = -1  # The code that pandas gives to a cell without a value.
_QUOTED_LENGTH = 60  # An error quotes no more of a cell than this.
_MAYBE_THOUSANDS = re.compile(r"[+\u2212-]?[1-9][0-9]{0,2}[.,][0-9]{3}")  # Such as 1,500 or 1.500, but not 0.125.
_GROUPING_SPACE = re.compile(r"(?<=[0-9])[\u00a0\u202f](?=[0-9]{3})")  # A no-break space between thousands.


class Names(NamedTuple):
    """A column of names. Only distinct values are ever turned into text."""

    codes: np.ndarray
    """Each row's index into `distinct`, or `BLANK`."""
    distinct: list[str]
    """In order of appearance."""


class _Cell(NamedTuple):
    column: str
    text: str


@dataclasses.dataclass(frozen=True)
class Table:
    """Columns of raw cells, under the names that `columns` gives them."""

    cells: dict[str, np.ndarray]
    row_numbers: np.ndarray
    """What an error calls each row, after the `row_word`: "row 0" in a data frame, or "line 2" in a file."""
    row_word: str = "row"
    spell: Callable[[Any], str | None] = labels.text
    """The name in a cell, or `None` if it is blank."""
    point_may_group: bool = False
    """Whether 1.500 could be fifteen hundred, as where spreadsheets separate cells by semicolons."""

    def place(self, rows: np.ndarray) -> str:
        """The first of the marked rows, for an error."""
        return f"{self.row_word} {self.row_numbers[rows.argmax()]}"

    def select(self, rows: np.ndarray) -> Self:
        """The table with only the marked rows."""
        cells = {column: values[rows] for column, values in self.cells.items()}
        return dataclasses.replace(self, cells=cells, row_numbers=self.row_numbers[rows])

    def names(self, column: str) -> Names:
        """A column as names."""
        import pandas as pd

        try:
            codes, distinct = pd.factorize(self.cells[column])
        except TypeError as error:
            raise ValueError(f"each {column} must be text, a number or a tuple ({error})") from None
        spelled = list(map(self.spell, distinct.tolist()))
        merged = [name for name in dict.fromkeys(spelled) if name is not None]
        if len(merged) < len(spelled):  # Some cells are blank, or spell one name in two ways.
            index: dict[str | None, int] = {name: i for i, name in enumerate(merged)}
            new_codes = [index.get(name, BLANK) for name in spelled]
            codes = np.array([*new_codes, BLANK])[codes]  # As an index, `BLANK` picks the last entry.
        return Names(codes, merged)

    def parse(self) -> "Parsed":
        """Read every cell. Blank rows are dropped, and a row that is partly blank is refused."""
        import pandas as pd

        headings = list(self.cells)
        names = {column: self.names(column) for column in headings if column not in columns.NUMERIC}
        is_blank = np.array(  # By column and row.
            [names[column].codes == BLANK if column in names else pd.isna(self.cells[column]) for column in headings]
        )
        table, is_kept = self, np.asarray(~is_blank.all(0))
        if not is_kept.any():
            raise ValueError("there are no rows; a model needs at least one")
        if not is_kept.all():
            table, is_blank = self.select(is_kept), is_blank[:, is_kept]
            names = {column: Names(codes[is_kept], distinct) for column, (codes, distinct) in names.items()}
        if is_blank.any():
            has_blank = np.asarray(is_blank.any(0))
            row = has_blank.argmax()
            missing, present = headings[is_blank[:, row].argmax()], headings[is_blank[:, row].argmin()]
            neighbour = _quoted(str(table.cells[present][row]))
            raise ValueError(f"{table.place(has_blank)}: the {missing} is missing, beside the {present} {neighbour}")
        return Parsed(table, names, table._numbers([column for column in headings if column not in names]))

    def _numbers(self, numeric: list[str]) -> dict[str, np.ndarray]:
        import pandas as pd

        if not self.point_may_group:
            with contextlib.suppress(TypeError, ValueError):  # Nearly every table holds plain numbers.
                return {column: self.cells[column].astype(np.float64) for column in numeric}

        # Python reads the others, so each distinct text is read only once.
        codes, texts = {}, {}
        for column in numeric:
            codes[column], texts[column] = pd.factorize(_as_text(self.cells[column]))
        self._check_decimal_marks([_Cell(column, text) for column in numeric for text in texts[column]])

        def read(cell: _Cell) -> float:
            try:
                return _number(cell.text)
            except (ValueError, ZeroDivisionError):
                raise self._error(cell, "is not a number") from None

        return {
            column: np.array([read(_Cell(column, text)) for text in texts[column]])[codes[column]] for column in numeric
        }

    def _check_decimal_marks(self, cells: list[_Cell]) -> None:
        """Refuse a table in which a comma or a point could mark either decimals or thousands."""
        with_comma = [cell for cell in cells if "," in cell.text]
        with_point = [cell for cell in cells if "." in cell.text]
        if not with_comma and not (with_point and self.point_may_group):
            return
        with_mark, mark = (with_comma, "comma") if with_comma else (with_point, "point")
        maybe_thousands = [cell for cell in with_mark if _MAYBE_THOUSANDS.fullmatch(cell.text.strip(PADDING))]
        if with_comma and with_point:
            with_both = [cell for cell in with_comma if "." in cell.text]
            example, cause = (with_both or maybe_thousands or with_comma)[0], "both points and commas are in use"
        elif len(maybe_thousands) == len(with_mark):  # One cell such as 0,5 would have shown what the mark means.
            example, cause = maybe_thousands[0], f"its {mark} could mark thousands"
        else:
            return
        raise self._error(example, f"is ambiguous, as {cause}; use one decimal mark and no grouping")

    def _error(self, cell: _Cell, fault: str) -> ValueError:
        place = self.place(_as_text(self.cells[cell.column]) == cell.text)
        return ValueError(f"{place}: the {cell.column} {_quoted(cell.text)} {fault}")


class Parsed(NamedTuple):
    """What the cells of a table say, by column."""

    table: Table
    """The table without its blank rows, for errors."""
    names: dict[str, Names]
    numbers: dict[str, np.ndarray]


def _quoted(cell: str) -> str:
    return repr(cell.strip(PADDING)[:_QUOTED_LENGTH])


def _number(cell: str) -> float:
    """Read 0.5, 0,5, 50% or 1/2."""
    plain = _GROUPING_SPACE.sub("", cell.strip(PADDING)).replace(",", ".").replace("\u2212", "-")
    numerator, slash, denominator = plain.removesuffix("%").partition("/")
    value = float(numerator) / float(denominator) if slash else float(numerator)
    return value / 100 if plain.endswith("%") else value


def _as_text(cells: np.ndarray) -> np.ndarray:
    return np.fromiter(map(str, cells.tolist()), object, len(cells))
