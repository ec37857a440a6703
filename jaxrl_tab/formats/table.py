"""The CSV format `idstatefrom,idaction,idstateto,probability,reward`, as people really save it."""

import csv
import itertools
import re
from pathlib import Path
from typing import Any, TextIO

import numpy as np

from jaxrl_tab.formats import cells, text
from jaxrl_tab.mdp import MDP, building, inputs

# Each column's names, best first, without case, spaces or punctuation.
_REQUIRED = {
    "state": ("idstatefrom", "statefrom", "fromstate", "state", "currentstate", "from", "source", "s"),
    "action": ("idaction", "action", "a"),
    "next_state": ("idstateto", "stateto", "tostate", "nextstate", "statenext", "to", "next", "target", "snext"),
    "probability": ("probability", "transitionprobability", "probabilities", "prob", "p"),
    "reward": ("reward", "rewards", "r"),
}
_OPTIONAL = {
    "model": ("idoutcome", "idmodel"),
    "initial": ("startprobability",),
    "reward_noise": ("rewardnoise",),
    "low": ("rewardrangelow",),
    "high": ("rewardrangehigh",),
}
_NUMERIC = ("probability", "reward", "initial", "low", "high")
_SEPARATORS = ",;\t| "
_TITLE_LINES = 100
_LONGEST_LINE = 100_000


def read(path: Path, outcome: Any = None, **options: Any) -> MDP:
    """The model in a table. Errors name the line, or the state and action."""
    rows = _read_rows(path)
    if "model" in rows:
        models = list(map(str, rows["model"].unique()))
        if (outcome is None and len(models) > 1) or (outcome is not None and str(outcome) not in models):
            listed = ", ".join(models[:10]) + (", ..." if len(models) > 10 else "")
            raise ValueError(f"it holds {len(models)} models (idoutcome {listed}); pick one with outcome={models[0]}")
        if outcome is not None:
            rows = rows[rows["model"] == str(outcome)]
            rows = rows.assign(
                **{name: rows[name].cat.remove_unused_categories() for name in ("state", "action", "next_state")}
            )
    elif outcome is not None:
        raise ValueError("outcome was given, but there is no idoutcome column")
    cells.refuse_near_twins(rows["state"], rows["next_state"])

    stated: dict[str, Any] = {}
    if "initial" in rows:
        stated["initial"] = dict(zip(rows["state"], rows["initial"], strict=True))
    if "reward_noise" in rows:
        stated["reward_noise"] = rows["reward_noise"].iloc[0]
    if "low" in rows and "high" in rows:
        stated["reward_range"] = rows["low"].min(), rows["high"].max()
    given = {name: value for name, value in options.items() if value is not None}
    return MDP.from_transitions({name: rows[name] for name in _REQUIRED}, **stated | given)


def write(mdp: MDP, path: Path) -> None:
    """One row for each outcome. What the five columns cannot say goes in extra ones, only where needed."""
    import pandas as pd

    for name in (*mdp.states, *mdp.actions):
        if not name or name != name.strip(cells.PADDING) or "\0" in name:
            raise ValueError(f"a table cannot keep the name {name!r}; save to .npz instead")
    model = mdp.on_host()
    where = np.nonzero((model.probabilities > 0) & model.allowed[..., None])
    states, actions = (np.array(list(map(text.for_spreadsheet, names)), object) for names in (mdp.states, mdp.actions))
    rewards = np.broadcast_to(model.rewards, model.probabilities.shape)[where]
    values = (states[where[0]], actions[where[1]], states[model.successors[where]], model.probabilities[where], rewards)
    columns: dict[str, Any] = {names[0]: column for names, column in zip(_REQUIRED.values(), values, strict=True)}

    first = int(np.argmin(list(map(int, mdp.states)))) if inputs.all_integers(mdp.states) else 0
    if model.initial[first] != 1:
        columns["start_probability"] = model.initial[where[0]]
    if mdp.reward_noise != "none":
        columns["reward_noise"] = mdp.reward_noise
    if not np.array_equal(model.reward_range, building.default_range(rewards.min(), rewards.max())):
        columns["reward_range_low"], columns["reward_range_high"] = model.reward_range
    separator = "\t" if path.suffix.lower() == ".tsv" else ","
    pd.DataFrame(columns).to_csv(path, sep=separator, index=False, lineterminator="\r\n")


def _read_rows(path: Path) -> Any:
    """A data frame of the columns that were recognised, cleaned, and indexed by line number."""
    import pandas as pd

    try:
        with path.open(encoding="utf-8-sig", newline="") as file:
            line, separator, width, places = _find_header(file)
            options = {
                "sep": separator,
                "names": range(width + 1),  # One more, to catch rows with too many fields.
                "skipinitialspace": True,
                "skip_blank_lines": False,
                "keep_default_na": False,
                "na_values": [""],
            }
            rows = _read_plain(path, places, options) if line == 1 else None
            rows = pd.read_csv(file, dtype=object, **options) if rows is None else rows
        spilled = rows[width].notna().to_numpy() | (not isinstance(rows.index, pd.RangeIndex))
        if spilled.any():
            advice = "; decimal commas need quotes or another separator" if separator == "," else ""
            raise ValueError(f"line {line + 1 + spilled.argmax()} has more fields than the header{advice}")
        return cells.clean({name: rows[place].to_numpy() for place, name in places.items()}, _NUMERIC, line + 1)
    except UnicodeDecodeError:
        raise ValueError("it is not UTF-8 text; in a spreadsheet, save it as 'CSV UTF-8'") from None
    except pd.errors.ParserError as error:
        cause = str(error).split("error: ")[-1].strip()
        cause = re.sub(r"(?<=line )\d+", lambda number: str(int(number[0]) + line), cause)
        raise ValueError(f"the rows do not fit the header: {cause}") from None


def _read_plain(path: Path, places: dict[int, str], options: dict[str, Any]) -> Any:
    """Read without making a Python object of any cell. `None` unless numbers are plain and names are short."""
    import pandas as pd

    *named, spare = options["names"]
    kinds = {place: float if places.get(place) in _NUMERIC else "S8" for place in named} | {spare: float}
    try:
        rows = pd.read_csv(path, skiprows=1, dtype=kinds, **options)
    except ValueError:
        return None
    names = [rows[place].to_numpy() for place, name in places.items() if name not in _NUMERIC]
    return rows if all(n.dtype == "S8" and not n.view(np.uint8)[7::8].any() for n in names) else None


def _find_header(file: TextIO) -> tuple[int, str, int, dict[int, str]]:
    """Read past the header. Return its line number, the separator, its width, and the columns by position."""
    nearest: dict[str, list[int]] = {}
    for number, line in enumerate(itertools.islice(iter(lambda: file.readline(_LONGEST_LINE), ""), _TITLE_LINES), 1):
        for separator in _SEPARATORS:
            fields = next(csv.reader([line], delimiter=separator, skipinitialspace=True))
            keys = [
                re.sub(r"[^a-z0-9]", "", re.sub(r"\(.*\)|\[.*\]", "", field.lower()).replace("s'", "snext"))
                for field in fields
            ]
            found = {}
            for column, names in (_REQUIRED | _OPTIONAL).items():
                for name in [name for name in names if name in keys][:1]:
                    found[column] = [i for i, key in enumerate(keys) if key == name]
            if _REQUIRED.keys() <= found.keys():
                for column, positions in found.items():
                    if len(positions) > 1:
                        raise ValueError(f"line {number}: the header has {len(positions)} columns for the {column}")
                return (number, separator, len(fields), {positions[0]: column for column, positions in found.items()})
            nearest = max(nearest, found, key=len)
    missing = [
        f"{names[0]} (or {column})" if names[0] != column else column
        for column, names in _REQUIRED.items()
        if column not in nearest
    ]
    raise ValueError(f"found no header in the first {_TITLE_LINES} lines with a column for: {', '.join(missing)}")
