"""Tables of transitions as people hold them in memory: data frames, mappings of columns, records and plain rows."""

import dataclasses
import itertools
import numbers
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

import numpy as np

from jaxrl_tab.mdp import columns, labels
from jaxrl_tab.mdp.cells import Table

_QUOTED_LENGTH = 200  # An error quotes no more of a header than this.


def as_table(rows: Any) -> Table:
    """The table in a data frame, a mapping of columns, records, or plain rows of five."""
    import pandas as pd

    if isinstance(rows, str | bytes) or not isinstance(rows, Iterable):
        raise TypeError(f"expected rows or a data frame, not {type(rows).__name__}; jaxrl_tab.load reads files")
    if isinstance(rows, Mapping) and any(isinstance(column, Mapping | pd.Series) for column in rows.values()):
        rows = pd.DataFrame(dict(rows))  # Columns with labels of their own are matched by them.
    if isinstance(rows, pd.DataFrame):
        if any(rows.index.names):  # An index with a name may hold the state or the action.
            rows = rows.reset_index(drop=set(rows.index.names) <= set(rows.columns))
        header, data = list(rows.columns), [column.to_numpy() for _, column in rows.items()]
        return _found_by_name(header, data, may_go_by_position=header == list(range(len(header))))
    # A structured array, or the data frame of another library.
    fields = rows.dtype.names if isinstance(rows, np.ndarray) else getattr(rows, "columns", None)
    if fields is not None and all(isinstance(field, str) for field in fields):
        return _found_by_name(list(fields), [rows[field] for field in fields], may_go_by_position=False)
    if isinstance(rows, Mapping):
        return _found_by_name(list(rows), list(rows.values()), may_go_by_position=True)
    return _from_rows(list(rows))


def _from_rows(rows: list[Any]) -> Table:
    """The table in a list of records, or of plain rows."""
    import pandas as pd

    if rows and _as_record(rows[0]) is not None:
        records = [_as_record(row) or {} for row in rows]
        header = list(dict.fromkeys(itertools.chain.from_iterable(records)))
        data = [[record.get(key) for record in records] for key in header]
        return _found_by_name(header, data, may_go_by_position=isinstance(rows[0], tuple | pd.Series))
    for number, row in enumerate(rows):
        rows[number] = tuple(row) if hasattr(row, "__iter__") and not isinstance(row, dict) else ()
        if len(rows[number]) != len(columns.REQUIRED):
            raise ValueError(f"row {number} must be (state, action, next state, probability, reward)")
    return _table({column: [row[i] for row in rows] for i, column in enumerate(columns.REQUIRED)})


def _as_record(row: Any) -> dict[Any, Any] | None:
    """A row's cells by heading, if it has headings: a dict, a Series, a dataclass or a named tuple."""
    if hasattr(row, "keys"):
        return dict(row)
    if dataclasses.is_dataclass(row):
        return {field.name: getattr(row, field.name) for field in dataclasses.fields(row)}
    return row._asdict() if hasattr(row, "_asdict") else None


def _found_by_name(header: list[Any], data: Sequence[Any], *, may_go_by_position: bool) -> Table:
    """The table in some columns of data. If no heading is known, five columns may count by their positions."""
    found = columns.recognise(header)
    if not found and may_go_by_position and len(header) == len(columns.REQUIRED):
        return _table(dict(zip(columns.REQUIRED, data, strict=True)))
    if columns.missing(found):
        missing = ", ".join(columns.missing(found))
        raise ValueError(f"found no column for: {missing}, among {str(header)[:_QUOTED_LENGTH]}")
    table = _table({column: data[position] for column, position in columns.positions(found).items()})
    return dataclasses.replace(table, spell=_name_unless_blank)


def _name_unless_blank(cell: object) -> str | None:
    name = labels.text(cell)
    return name if name.strip() else None


def _table(data: dict[str, Any]) -> Table:
    cells = {}
    for column, values in data.items():
        if isinstance(values, str) or not isinstance(values, Iterable) or getattr(values, "ndim", 1) != 1:
            raise ValueError(f"the {column} column must be a sequence with one entry for each row")
        cells[column] = np.asarray(values) if hasattr(values, "dtype") else np.fromiter(values, object)
    lengths = {column: len(values) for column, values in cells.items()}
    if len(set(lengths.values())) > 1:
        raise ValueError(f"the columns differ in length: {lengths}")
    # The two columns of states are converted together, so that a state is spelled alike in both.
    for group in ("state", "next_state"), ("action",), ("model",):
        if group[0] in cells:
            cells |= _ids_as_integers({column: cells[column] for column in group})
    return Table(cells, np.arange(len(cells["state"])))


def _ids_as_integers(cells: dict[str, np.ndarray]) -> dict[str, np.ndarray]:
    """NumPy and pandas turn integer ids into floats, in a matrix or beside a blank. Turn them back."""
    import pandas as pd

    if all(ids.dtype.kind in "iu" for ids in cells.values()):
        return cells
    kinds = {pd.api.types.infer_dtype(ids) for ids in cells.values()}
    if kinds == {"integer"} or not kinds <= {"integer", "floating", "mixed-integer-float"}:
        return cells

    def is_whole(value: numbers.Real) -> bool:
        return pd.isna(value) or float(value).is_integer()

    if not all(is_whole(value) for ids in cells.values() for value in pd.unique(ids)):
        return cells
    return {
        column: np.array([None if pd.isna(value) else int(value) for value in ids.tolist()], object)
        for column, ids in cells.items()
    }
