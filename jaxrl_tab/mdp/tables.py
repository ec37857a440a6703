"""From a table with one row for each outcome to a model. Files, data frames and records all come this way."""

import dataclasses
import itertools
import numbers
from collections.abc import Iterable, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from jaxrl_tab import checks
from jaxrl_tab.mdp import building, columns, labels, twins
from jaxrl_tab.mdp.cells import Names, Table
from jaxrl_tab.mdp.storage import Outcomes

WILDCARD = "*"


class Built(NamedTuple):
    """The fields of an `MDP`, and the states that were made absorbing for want of rows."""

    fields: dict[str, Any]
    without_rows: list[str]


def build(table: Table, outcome: Any = None, **keywords: Any) -> Built:
    """The model in a table. Keywords take the place of what its optional columns state."""
    given = {keyword: value for keyword, value in keywords.items() if value is not None}
    table, names, values = _without_unused_deviation(_one_model(table, outcome), given).read()
    options = building.Options.of(_stated_options(table, names, values) | given)
    if options.state_names is None:
        _refuse_wildcards(table, names, "state", "next_state")
        _refuse_twins(table, names["state"], names["next_state"])
    if options.action_names is None:
        _refuse_wildcards(table, names, "action")
    (state, next_state), states = _number("state", [names["state"], names["next_state"]], options.state_names)
    (action,), actions = _number("action", [names["action"]], options.action_names)
    checks.table("the model (states x actions)", len(states), len(actions))

    allowed = np.zeros((len(states), len(actions)), bool)
    allowed[state, action] = True
    ends = np.flatnonzero(~allowed.any(1))
    allowed[ends, 0] = True
    is_cost = "cost" in values
    rewards = 0 - values["cost"] if is_cost else values["reward"]  # Unlike negation, this leaves no -0.
    outcomes = Outcomes(state * len(actions) + action, next_state, values["probability"], rewards)
    if len(ends):
        loops = ends * len(actions), ends, np.ones(len(ends)), np.zeros(len(ends))
        outcomes = Outcomes(*map(np.append, outcomes, loops))
    initial = building.start_distribution(options.initial, len(states), tuple(states), by_name=True)
    options = dataclasses.replace(options, initial=initial, state_names=states, action_names=actions)
    return Built(building.assemble(outcomes, allowed, options, is_cost), [states[end] for end in ends])


def gather(rows: Any) -> Table:
    """The table in a data frame, a mapping of columns, records, or plain rows of five."""
    import pandas as pd

    if isinstance(rows, str | bytes) or not isinstance(rows, Iterable):
        raise TypeError(f"expected rows or a data frame, not {type(rows).__name__}; jaxrl_tab.load reads files")
    if isinstance(rows, Mapping) and any(isinstance(column, Mapping | pd.Series) for column in rows.values()):
        rows = pd.DataFrame(dict(rows))  # Columns with labels of their own are matched by them.
    if isinstance(rows, pd.DataFrame):
        if any(rows.index.names):
            rows = rows.reset_index(drop=set(rows.index.names) <= set(rows.columns))
        header, data = list(rows.columns), [column.to_numpy() for _, column in rows.items()]
        return _found_by_name(header, data, may_go_by_position=header == list(range(len(header))))
    fields = rows.dtype.names if isinstance(rows, np.ndarray) else getattr(rows, "columns", None)
    if fields is not None and all(isinstance(field, str) for field in fields):
        return _found_by_name(list(fields), [rows[field] for field in fields], may_go_by_position=False)
    if isinstance(rows, Mapping):
        return _found_by_name(list(rows), list(rows.values()), may_go_by_position=True)

    listed = list(rows)
    if listed and _as_record(listed[0]) is not None:
        records = [_as_record(row) or {} for row in listed]
        header = list(dict.fromkeys(itertools.chain.from_iterable(records)))
        data = [[record.get(key) for record in records] for key in header]
        return _found_by_name(header, data, may_go_by_position=isinstance(listed[0], tuple | pd.Series))
    for number, row in enumerate(listed):
        listed[number] = tuple(row) if hasattr(row, "__iter__") and not isinstance(row, dict) else ()
        if len(listed[number]) != len(columns.REQUIRED):
            raise ValueError(f"row {number} must be (state, action, next state, probability, reward)")
    return _table(dict(zip(columns.REQUIRED, zip(*listed, strict=True) if listed else [()] * 5, strict=True)))


def _as_record(row: Any) -> dict[Any, Any] | None:
    if hasattr(row, "keys"):
        return dict(row)
    if dataclasses.is_dataclass(row):
        return {field.name: getattr(row, field.name) for field in dataclasses.fields(row)}
    return row._asdict() if hasattr(row, "_asdict") else None


def _found_by_name(header: list[Any], data: Sequence[Any], may_go_by_position: bool) -> Table:
    found = columns.recognise(header)
    if not found and may_go_by_position and len(header) == len(columns.REQUIRED):
        return _table(dict(zip(columns.REQUIRED, data, strict=True)))
    if columns.missing(found):
        raise ValueError(f"found no column for: {', '.join(columns.missing(found))}, among {str(header)[:200]}")
    table = _table({column: data[position] for column, position in columns.positions(found).items()})
    return dataclasses.replace(table, spell=lambda cell: name if (name := labels.text(cell)).strip() else None)


def _table(data: dict[str, Any]) -> Table:
    cells = {}
    for column, values in data.items():
        if isinstance(values, str) or not isinstance(values, Iterable) or getattr(values, "ndim", 1) != 1:
            raise ValueError(f"the {column} column must be a sequence with one entry for each row")
        cells[column] = np.asarray(values) if hasattr(values, "dtype") else np.fromiter(values, object)
    if len({len(values) for values in cells.values()}) > 1:
        raise ValueError(f"the columns differ in length: { {column: len(values) for column, values in cells.items()} }")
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


def _one_model(table: Table, outcome: Any) -> Table:
    if "model" not in table.cells:
        if outcome is not None:
            raise ValueError("outcome was given, but there is no idoutcome column")
        return table
    codes, models = table.names("model")
    if outcome is None and len(models) <= 1:
        return table
    if outcome is None or str(outcome) not in models:
        listed = ", ".join(models[:10]) + (", ..." if len(models) > 10 else "")
        raise ValueError(
            f"it holds {len(models)} models (idoutcome {listed}); pick one with outcome={''.join(models[:1])}"
        )
    return table.select((codes == models.index(str(outcome))) | (codes < 0))


def _without_unused_deviation(table: Table, given: dict[str, Any]) -> Table:
    """Without Gaussian noise, or beside the keyword, a `reward_std` column is one of the user's own, and is ignored."""
    stated = table.names("reward_noise").distinct if "reward_noise" in table.cells else []
    is_gaussian = given["reward_noise"] == "gaussian" if "reward_noise" in given else "gaussian" in stated
    if is_gaussian and "reward_std" not in given:
        return table
    return dataclasses.replace(
        table, cells={name: cells for name, cells in table.cells.items() if name != "reward_std"}
    )


def _stated_options(table: Table, names: dict[str, Names], values: dict[str, np.ndarray]) -> dict[str, Any]:
    """What the optional columns say. Each repeats one value, for the whole model or for each state."""

    def repeated(column: str, entries: np.ndarray, groups: np.ndarray) -> np.ndarray:
        first = entries[np.unique(groups, return_index=True)[1]]
        if (entries != first[groups]).any():
            raise ValueError(f"{table.place(entries != first[groups])}: the {column} differs from an earlier row's")
        return first

    stated: dict[str, Any] = {}
    whole_model, ends = np.zeros(len(table.row_numbers), int), ("reward_range_low", "reward_range_high")
    if "start_probability" in values:
        starts = repeated("start_probability", values["start_probability"], names["state"].codes)
        stated["initial"] = dict(zip(names["state"].distinct, starts, strict=True))
    if "reward_noise" in names:
        repeated("reward_noise", names["reward_noise"].codes, whole_model)
        stated["reward_noise"] = names["reward_noise"].distinct[0]
    if "reward_std" in values:
        deviations = values["reward_std"]
        if not (deviations >= 0).all():
            raise ValueError(f"{table.place(~(deviations >= 0))}: the reward_std must be a number that is not negative")
        stated["reward_std"] = repeated("reward_std", deviations, whole_model)[0]
    if any(end in values for end in ends):
        if not all(end in values for end in ends):
            raise ValueError("reward_range_low and reward_range_high go together, but there is only one of them")
        stated["reward_range"] = [repeated(end, values[end], whole_model)[0] for end in ends]
    return stated


def _refuse_wildcards(table: Table, names: dict[str, Names], *wanted: str) -> None:
    for column in wanted:
        codes, distinct = names[column]
        if WILDCARD in distinct:
            place = table.place(codes == distinct.index(WILDCARD))
            raise ValueError(f"{place}: the {column} '*' is no wildcard here; write a row for each, or rename it")


def _refuse_twins(table: Table, left: Names, entered: Names) -> None:
    slip = twins.find(left.distinct, entered.distinct)
    if slip is not None:
        has_rows = slip.odd in left.distinct
        codes, distinct = left if has_rows else entered
        fault = "is never entered" if has_rows else "has no rows"
        remedy = f"a row from {slip.odd!r} to itself" + (" with probability 0" if has_rows else "")
        raise ValueError(
            f"{table.place(codes == distinct.index(slip.odd))}: state {slip.odd!r} {fault}, but {slip.other!r} "
            f"exists; spell them alike or, if they are two states, add {remedy}"
        )


def _number(kind: str, named: list[Names], order: Any) -> tuple[list[np.ndarray], list[str]]:
    """Each row's index into one list of the names in some columns, and that list."""
    found = labels.in_order(itertools.chain(*(column.distinct for column in named)))
    order = found if order is None else list(order)
    names = list(map(labels.text, order))
    index = {name: i for i, name in enumerate(names)}
    if not all(map(index.__contains__, found)):
        index = {labels.id_text(label): i for i, label in enumerate(order)} | index
        for name in found:
            checks.choice(kind, name, index)
    return [np.fromiter(map(index.__getitem__, distinct), np.int64)[codes] for codes, distinct in named], names
