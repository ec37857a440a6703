"""What the columns of a table of transitions may be called, in a file or in a data frame."""

import re
from collections.abc import Collection, Sequence

# The headings that each column may have, without case, spaces or punctuation. If a table has several, the first counts.
_HEADINGS = {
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
    return _HEADINGS[column].split()[0]


def recognise(header: Sequence[object]) -> dict[str, list[int]]:
    """The positions in a header of each column that it names."""
    given = list(map(_plain, header))
    found = {}
    for column, headings in _HEADINGS.items():
        best = next((heading for heading in headings.split() if heading in given), None)
        if best is not None:
            found[column] = [position for position, heading in enumerate(given) if heading == best]
    return found


def _plain(heading: object) -> str:
    """A heading as `_HEADINGS` spells it: "Reward (EUR)" becomes "reward", and "s'" becomes "snext"."""
    without_units = re.sub(r"\(.*\)|\[.*\]", "", str(heading)[:_LONGEST_HEADING].lower())
    without_primes = re.sub("s['\u2019\u2032]", "snext", without_units)
    return re.sub(r"[^a-z0-9]", "", without_primes)


def missing(found: Collection[str]) -> list[str]:
    """The required columns that were not found, in words for an error."""
    other_name = {column: usual_name(column) for column in ("state", "action", "next_state")} | {"reward": "cost"}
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
