"""Which changes to this package make saved runs the runs of another algorithm.

Raise `REVISION` whenever a change to the simulator or a built-in agent changes any run. If only the random
numbers change, saved runs stay valid. If their law changes, as with a new default or a corrected formula, also
add a `Change` that says which pairings are affected. Other edits to the package have no effect on saved work.
"""

import ast
import hashlib
from collections.abc import Callable, Mapping
from typing import Any, NamedTuple, cast

import numpy as np

from jaxrl_tab.agents import CATALOGUE
from jaxrl_tab.experiments.describing import agent_specs

REVISION = 3
FIRST_REVISION = 1
"""In which the members of a family shared each seed's random numbers."""


class Traits(NamedTuple):
    """What decides whether a change affects a pairing."""

    algorithm: str | None
    """A built-in agent's name in the catalogue."""
    settings: Mapping[str, Any]
    """Its parameters that are not at their defaults."""
    n_states: int
    steps: int


class Change(NamedTuple):
    """A change to the law of some pairings' runs."""

    revision: int
    description: str
    affects: Callable[[Traits], bool]
    new_default: str | None = None
    """The parameter whose default has changed, if that is the change."""


CHANGES = (
    Change(
        2,
        "the default prior is now 1/S",
        lambda traits: traits.algorithm in ("psrl", "tsde", "episodic-psrl") and "prior" not in traits.settings,
        new_default="prior",
    ),
    Change(
        2,
        "the default span bound now comes from the model",
        lambda traits: traits.algorithm == "scal" and "span_bound" not in traits.settings,
        new_default="span_bound",
    ),
    Change(
        2,
        "a scale below 1 now leaves untried actions optimistic",
        lambda traits: (
            traits.algorithm in ("ucrl2", "ucrl2b", "klucrl", "scal", "episodic-psrl", "rlsvi")
            and traits.settings.get("scale", 1) < 1
        ),
    ),
    Change(
        2,
        "Q-learning no longer stalls on long runs",
        lambda traits: traits.algorithm in ("q-learning", "optimistic-ql", "ucb-ql") and traits.steps > 10**6,
    ),
    Change(2, "runs on very large models now start in the right state", lambda traits: traits.n_states > 2**15),
)


def changes_to(traits: Traits) -> list[Change]:
    """The changes that have affected a pairing, from the oldest."""
    return [change for change in CHANGES if change.affects(traits)]


def settings_of(algorithm: str, parameters: Mapping[str, Any]) -> dict[str, Any]:
    """A built-in agent's parameters that are not at their defaults. So a new parameter strands no saved work."""
    defaults = agent_specs.agent_parameters(CATALOGUE[algorithm])
    # A number is read as it prints, which is how a result records it.
    plain = {
        name: value if value is None or isinstance(value, str | bool) else float(str(np.asarray(value)))
        for name, value in sorted(parameters.items())
    }
    return {name: value for name, value in plain.items() if name not in defaults or value != defaults[name]}


def recorded_settings(algorithm: str, text: str) -> dict[str, Any] | None:
    """As `settings_of`, from a repr such as "UCRL2(delta=0.05, scale=np.float64(0.1))". `None` for a user's agent."""
    if algorithm not in CATALOGUE or not text.startswith(f"{CATALOGUE[algorithm].__name__}("):
        return None
    parameters = {}
    for keyword in cast(ast.Call, ast.parse(text, mode="eval").body).keywords:
        # An array's repr wraps the number in a call.
        literal = keyword.value.args[0] if isinstance(keyword.value, ast.Call) else keyword.value
        parameters[str(keyword.arg)] = ast.literal_eval(literal)
    return settings_of(algorithm, parameters)


def agent_digest(name: str, settings: Mapping[str, Any] | str, last_change: int) -> str:
    """Equal for agents whose runs on one model have one law. A user's agent gives digests as its name and settings."""
    return hashlib.sha256(repr((name, settings, last_change)).encode()).hexdigest()[:32]
