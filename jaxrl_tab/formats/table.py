"""The CSV format `idstatefrom,idaction,idstateto,probability,reward`, as people really save it."""

import csv
import re
import unicodedata
from pathlib import Path
from typing import Any, NamedTuple, TextIO

import numpy as np

from jaxrl_tab.formats import text
from jaxrl_tab.mdp import MDP, cells, columns, labels, reward_ranges, storage, tables, typos

_SEPARATORS = ",;\t| "
# The search for a header stops at these, so that a huge file without one is refused at once.
_TITLE_LINES = 100
_LONGEST_LINE = 100_000


class _Header(NamedTuple):
    """Where the header is, how many fields it has, and the position of each column that was recognised."""

    line: int
    separator: str
    width: int
    positions: dict[str, int]


def read(path: Path) -> cells.Table:
    """The cells of the columns that were recognised, as text, so that no digit is lost."""
    import pandas as pd

    try:
        with path.open(encoding="utf-8-sig", newline="") as file:
            header = _find_header(file)
            rows = pd.read_csv(
                file,
                sep=header.separator,
                names=range(header.width + 1),  # One more, to catch rows with too many fields.
                dtype=object,
                skipinitialspace=True,
                skip_blank_lines=False,
                keep_default_na=False,
                na_values=[""],
            )
    except UnicodeDecodeError:
        raise ValueError("it is not UTF-8 text; in a spreadsheet, save it as 'CSV UTF-8'") from None
    except pd.errors.ParserError as error:
        cause = str(error).split("error: ")[-1].strip()
        # pandas counts lines from below the header.
        cause = re.sub(r"(?<=line )\d+", lambda number: str(int(number[0]) + header.line), cause)
        raise ValueError(f"the rows do not fit the header: {cause}") from None
    lines = header.line + 1 + np.arange(len(rows))
    # If the first row is longer still, pandas does not complain, but takes its first fields for an index.
    is_too_long = rows[header.width].notna().to_numpy() | (not isinstance(rows.index, pd.RangeIndex))
    if is_too_long.any():
        advice = "; decimal commas need quotes or another separator" if header.separator == "," else ""
        raise ValueError(f"line {lines[is_too_long.argmax()]} has more fields than the header{advice}")
    found = {column: rows[position].to_numpy() for column, position in header.positions.items()}
    return cells.Table(found, lines, row_word="line", spell=_name, point_may_group=header.separator == ";")


def write(mdp: MDP, path: Path) -> None:
    """One row for each outcome. What the five columns cannot say goes in extra ones, only where needed."""
    import pandas as pd

    model = mdp.on_host()
    pair, next_state, probability, reward = storage.possible(model)
    _check_names(mdp, entered=np.unique(next_state))
    state, action = np.divmod(pair, mdp.n_actions)
    state_cells = np.array(list(map(text.for_spreadsheet, mdp.states)), object)
    action_cells = np.array(list(map(text.for_spreadsheet, mdp.actions)), object)
    values = state_cells[state], action_cells[action], state_cells[next_state], probability, reward
    table: dict[str, Any] = dict(zip(map(columns.usual_name, columns.REQUIRED), values, strict=True))
    if mdp.is_cost:
        table["cost"] = 0 - table.pop("reward")  # Unlike negation, this leaves no -0.

    # A reader starts in the first state, after putting names that are all integers in order.
    default_start = int(np.argmin(list(map(int, mdp.states)))) if labels.all_integers(mdp.states) else 0
    if model.initial[default_start] != 1:
        table["start_probability"] = model.initial[state]
    if mdp.reward_noise != "none":
        table["reward_noise"] = mdp.reward_noise
    if model.reward_std is not None:
        table["reward_std"] = float(model.reward_std)
    default_range = reward_ranges.default(reward_ranges.Extremes(reward.min(), reward.max()))
    if not np.array_equal(model.reward_range, default_range):
        table["reward_range_low"], table["reward_range_high"] = model.reward_range
    separator = "\t" if path.suffix.lower() == ".tsv" else ","
    pd.DataFrame(table).to_csv(path, sep=separator, index=False, lineterminator="\r\n")


def _check_names(mdp: MDP, entered: np.ndarray) -> None:
    """Refuse names that reading the table would change or refuse."""
    for name in (*mdp.states, *mdp.actions):
        if name == tables.WILDCARD or _name(text.for_spreadsheet(name)) != name or "\0" in name:
            raise ValueError(f"a table cannot keep the name {name!r}; save to .npz instead")
    typo = typos.find(with_rows=mdp.states, entered=np.array(mdp.states, object)[entered])
    if typo is not None:
        raise ValueError(f"a table cannot keep the name {typo.written!r} beside {typo.meant!r}; save to .npz instead")


def _name(cell: str) -> str | None:
    """The name in a cell. An accent is the same whether or not it is stored apart from its letter."""
    return text.from_spreadsheet(unicodedata.normalize("NFC", cell.strip(cells.PADDING))) or None


def _find_header(file: TextIO) -> _Header:
    """Read past the header, and any titles above it."""
    nearest: dict[str, list[int]] = {}  # The columns of the line that looked most like a header, for the error.
    for number in range(1, _TITLE_LINES + 1):
        line = file.readline(_LONGEST_LINE)
        if not line:
            break
        for separator in _SEPARATORS:
            fields = next(csv.reader([line], delimiter=separator, skipinitialspace=True))
            found = columns.recognise(fields)
            if not columns.missing(found):
                try:
                    return _Header(number, separator, len(fields), columns.positions(found))
                except ValueError as error:
                    raise ValueError(f"line {number}: {error}") from None
            nearest = max(nearest, found, key=len)
    missing = ", ".join(columns.missing(nearest))
    raise ValueError(f"found no header in the first {_TITLE_LINES} lines with a column for: {missing}")
