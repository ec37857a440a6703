"""The table of what a result holds, and the names that it leaves for agents' reports and states."""

import enum
import itertools
import re
from collections.abc import Collection, Hashable
from typing import Any, NamedTuple

import numpy as np

RUN = ("env", "agent", "seed")
"""The first three axes of every variable."""
TIME = "time"
"""Stands for "step" or "episode"."""
PHASE = "recorded_phase"
PHASE_RECORD = "phase_record_"
"""The prefix of each field of a `PhaseRecord`."""
AGENT_STATE = "agent_state"
"""Each leaf of an agent's final state is named by this and its path, joined by dots."""
REPORTED = "reported_"
"""The prefix of a report that is named like a parameter's coordinate."""
RECORDINGS = ("visits", "reports", "phases", "agent_state")
"""What the argument `record` may ask for."""
MISSING = -1
"""What an integer holds where a run has no value, as a float holds NaN."""


class Role(enum.Flag):
    """What part a name plays in a result."""

    MEASURED = enum.auto()
    """Read off each run."""
    BOOKKEEPING = enum.auto()
    """Worked out afresh whenever the result is written."""
    COORDINATE = enum.auto()
    """Says what the runs are."""
    REQUIRED = enum.auto()
    """A result that has lost it can be neither extended nor pooled."""


class Variable(NamedTuple):
    """A row of the table."""

    role: Role
    axes: tuple[str, ...]
    """There is no "h" without a horizon."""
    dtype: type
    """A NumPy type. `np.integer` and `np.floating` leave the width open. `join` makes floats of integers with gaps."""
    meaning: str

    @property
    def fill(self) -> float:
        """What a numeric variable holds where a run has no value, such as in the states that only other models have."""
        return fill_value(self.dtype)


def _measured(axes: tuple[str, ...], dtype: type, meaning: str, *, required: bool = False) -> Variable:
    return Variable(Role.MEASURED | Role.REQUIRED if required else Role.MEASURED, (*RUN, *axes), dtype, meaning)


def _coordinate(axes: tuple[str, ...], dtype: type, meaning: str, *, required: bool = False) -> Variable:
    return Variable(Role.COORDINATE | Role.REQUIRED if required else Role.COORDINATE, axes, dtype, meaning)


TABLE = {
    # Of every sweep. Results from before gap regret lack that one.
    "regret": _measured((TIME,), np.float64, "The optimum's earnings less the rewards received", required=True),
    "pseudo_regret": _measured((TIME,), np.float64, "The same without the rewards' noise", required=True),
    "gap_regret": _measured((TIME,), np.float64, "The sum over visits of the action gaps"),
    "phases": _measured((TIME,), np.integer, "How often the agent has planned", required=True),
    "planner_failures": _measured((), np.integer, "How many of its plans did not converge", required=True),
    # With `epsilon`.
    "bad_episodes": _measured((TIME,), np.integer, "The episodes whose policy loses more than epsilon"),
    # With `details`.
    "policy": _measured(("h", "state"), np.int32, "The action that the agent would play next, or its likeliest"),
    "action_probabilities": _measured(("h", "state", "action"), np.floating, "That policy, if it is randomised"),
    "suboptimality": _measured((), np.float64, "How much that policy loses"),
    "visits": _measured(("state", "action"), np.integer, "How often each pair has been played"),
    # With `record`.
    "visits_over_time": _measured((TIME, "state", "action"), np.integer, "The same at each checkpoint"),
    "phase_record_start": _measured((PHASE,), np.integer, "The phase's first step"),
    "phase_record_length": _measured((PHASE,), np.integer, "Its number of steps"),
    "phase_record_regret": _measured((PHASE,), np.floating, "Its pseudo-regret"),
    "phase_record_optimistic_gain": _measured((PHASE,), np.floating, "The gain that its plan promised"),
    "phase_record_iterations": _measured((PHASE,), np.integer, "The iterations that the plan took"),
    "phase_record_plausible": _measured((PHASE,), np.int8, "1 if the true model lay in the confidence set, else 0"),
    "phase_record_reward_term": _measured((PHASE,), np.floating, "Its regret from optimistic rewards"),
    "phase_record_transition_term": _measured((PHASE,), np.floating, "Its regret from optimistic transitions"),
    "phase_record_martingale_term": _measured((PHASE,), np.floating, "Its regret from where it starts and ends"),
    "phase_record_optimism_term": _measured((PHASE,), np.floating, "The rest of its regret"),
    # Bookkeeping.
    "provenance": Variable(Role.BOOKKEEPING | Role.REQUIRED, RUN, np.int16, "The run's place in `provenances`"),
    "done": Variable(Role.BOOKKEEPING, RUN, np.bool_, "Whether a shard holds the run"),
    "shared_streams": Variable(Role.BOOKKEEPING, ("env",), np.bool_, "Whether its family shared random numbers"),
    "digest": Variable(Role.BOOKKEEPING, ("env", "agent"), np.str_, "What format 1 knew a pairing by"),
    # Coordinates. Each parameter that a study sets is one too, and `choices` has those of a tuned result.
    "env": _coordinate(("env",), np.str_, "The model's name", required=True),
    "agent": _coordinate(("agent",), np.str_, "The agent's name", required=True),
    "seed": _coordinate(("seed",), np.int64, "The run's seed", required=True),
    "step": _coordinate(("step",), np.int64, "The checkpoints of average-reward runs"),
    "episode": _coordinate(("episode",), np.int64, "The checkpoints of episodic runs"),
    "h": _coordinate(("h",), np.integer, "The step within an episode"),
    "state": _coordinate(("state",), np.generic, "The state's name, or its index if the models' names differ"),
    "action": _coordinate(("action",), np.generic, "Likewise for the action"),
    "family": _coordinate(("env",), np.str_, "The name of the model's family, or its own", required=True),
    "optimum": _coordinate(("env",), np.float64, "The gain or value that regret is measured against", required=True),
    "communicating": _coordinate(("env",), np.bool_, "Whether the model communicates"),
    "absorbing_states": _coordinate(("env",), np.str_, "If it does not, its first few absorbing states, as JSON"),
    "model_digest": _coordinate(("env",), np.str_, "Changes with any bit of the model", required=True),
    "model_checksum": _coordinate(("env",), np.float64, "Changes with an edit, but hardly with rounding"),
    "algorithm": _coordinate(("agent",), np.str_, "A built-in agent's name, or the class's", required=True),
    "agent_parameters": _coordinate(("agent",), np.str_, "The agent's repr", required=True),
    "agent_digest": _coordinate(("env", "agent"), np.str_, "Changes with what the agent computes", required=True),
}
"""Every name that a result itself uses. An agent's reports and its state add float64 variables of their own."""

RESERVED = frozenset((*TABLE, PHASE, AGENT_STATE))
"""The names that neither a report nor a parameter's coordinate may take."""


def named(role: Role) -> list[str]:
    """The names that have all of this role."""
    return [name for name, variable in TABLE.items() if role in variable.role]


def axes_of(name: str, time_axis: str, ndim: int) -> tuple[str, ...]:
    """The axes of what is measured under a name. A report or a part of a state has axes of its own, up to `ndim`."""
    if name in TABLE and Role.MEASURED in TABLE[name].role:
        axes = [time_axis if axis == TIME else axis for axis in TABLE[name].axes]
        return tuple(axis for axis in axes if axis != "h" or time_axis == "episode")
    shared = RUN if _is_agent_state(name) else (*RUN, time_axis)
    return *shared, *(f"{name}_axis{axis}" for axis in range(ndim - len(shared)))


def has_axis(name: str, axis: str) -> bool:
    """Whether the table gives a variable this axis."""
    return name in TABLE and axis in TABLE[name].axes


def fill_value(dtype: np.dtype | type) -> float:
    """What stands where a run has no value."""
    return np.nan if np.issubdtype(dtype, np.floating) else MISSING


def enclosing(first: tuple[int, ...], second: tuple[int, ...]) -> tuple[int, ...]:
    """The least shape that holds both. The one with fewer axes gains more at its end."""
    return tuple(map(max, itertools.zip_longest(first, second, fillvalue=1)))


def stored_name(name: str, coordinates: Collection[Hashable]) -> str:
    """What a result with these coordinates calls a report."""
    return REPORTED + name if name in coordinates else name


def checked_reports(agent_name: str, reports: Any, with_arrays: bool) -> list[str]:
    """The names of the reports that a sweep keeps. Refuses any that a result cannot hold."""
    if not isinstance(reports, dict):
        raise ValueError(f"{agent_name}.report must return a dict from names to arrays, not {type(reports).__name__}")
    kept = {name: report for name, report in reports.items() if with_arrays or not getattr(report, "shape", ())}
    for name, report in kept.items():
        if problem := _problem_with_report(name, report):
            raise ValueError(f"{agent_name} reports {name!r}, which {problem}")
    return list(kept)


def _problem_with_report(name: object, report: Any) -> str | None:
    if not hasattr(report, "shape"):
        return f"is a {type(report).__name__}; give each array a name of its own"
    if not (isinstance(name, str) and name.isprintable() and re.fullmatch(r"\w([^/]*[^/ ])?", name)):
        return "netCDF cannot store; start the name with a letter, with no / in it and no space at its end"
    if name in RESERVED or name.startswith(REPORTED) or _is_agent_state(name):
        return "is a name that the result uses itself; rename the report"
    if np.issubdtype(report.dtype, np.complexfloating):
        return "is complex; report real numbers"
    return None


def _is_agent_state(name: str) -> bool:
    return name.partition(".")[0] == AGENT_STATE
