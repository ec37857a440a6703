"""What the columns of a table of transitions may be called, in a file or in a data frame."""

import re
from collections.abc import Collection, Sequence
from typing import Any

# Each column's names, best first, without case, spaces or punctuation.
_NAMES = {
    "state": "idstatefrom statefrom fromstate state currentstate from source s states sourcestate",
    "action": "idaction action a actions act",
    "next_state": (
        "idstateto stateto tostate nextstate statenext to next target snext "
        "nextstates targetstate newstate successor destination nexts sprime sp s2 ns"
    ),
    "probability": "probability transitionprobability probabilities prob p probs pr",
    "reward": "reward rewards r rew",
    "cost": "cost costs",
    "model": "idoutcome idmodel",
    "start_probability": "startprobability",
    "reward_noise": "rewardnoise",
    "reward_std": "rewardstd",
    "reward_range_low": "rewardrangelow",
    "reward_range_high": "rewardrangehigh",
}
_LONGEST_HEADING = 1000  # Looking for units costs the square of the length.
REQUIRED = ("state", "action", "next_state", "probability", "reward")
NUMERIC = ("probability", "reward", "cost", "start_probability", "reward_std", "reward_range_low", "reward_range_high")


def usual_name(column: str) -> str:
    """The name under which one of the required columns is saved."""
    return _NAMES[column].split()[0]


def recognise(header: Sequence[Any]) -> dict[str, list[int]]:
    """The positions in a header of each column that it names."""
    without_units = (re.sub(r"\(.*\)|\[.*\]", "", str(field)[:_LONGEST_HEADING].lower()) for field in header)
    keys = [re.sub(r"[^a-z0-9]", "", re.sub("s['\u2019\u2032]", "snext", field)) for field in without_units]
    found = {}
    for column, names in _NAMES.items():
        best = next((name for name in names.split() if name in keys), None)
        if best is not None:
            found[column] = [position for position, key in enumerate(keys) if key == best]
    return found


def missing(found: Collection[str]) -> list[str]:
    """The required columns that were not found, in words for an error."""
    other_name = {column: usual_name(column) for column in REQUIRED[:3]} | {"reward": "cost"}
    absent = [column for column in REQUIRED if column not in found and not (column == "reward" and "cost" in found)]
    return [f"{column} (or {other_name[column]})" if column in other_name else column for column in absent]


def positions(found: dict[str, list[int]]) -> dict[str, int]:
    """The one position of each column."""
    for column, places in found.items():
        if len(places) > 1:
            raise ValueError(f"the header has {len(places)} columns for the {column}")
    if "reward" in found and "cost" in found:
        raise ValueError("the header has both a reward and a cost; keep one, or rename the one to be ignored")
    return {column: places[0] for column, places in found.items()}
