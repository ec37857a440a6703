"""The choices that are made before a run is compiled: its precision, and which fast paths it has."""

from typing import Any, NamedTuple

import numpy as np

from jaxrl_tab import agents, checks
from jaxrl_tab.mdp import Model
from jaxrl_tab.primitives.backends import Backend
from jaxrl_tab.simulation import sampler
from jaxrl_tab.simulation.excursions import Costs
from jaxrl_tab.simulation.schedule import Schedule

PRECISIONS = ("auto", "float32", "float64")
_FLOAT32_STEPS = 2**24  # Up to here float32 holds every count exactly.
_FLOAT32_REWARD_SPREAD = 1e-3  # Of the reward range. Rewards that huddle closer lose too many digits.
_LEAPS_IN_A_RUN = 400  # A run shorter than the cost of this many leaps does not repay compiling them.
_LEAPS_IN_A_RUN_ON_ACCELERATORS = 10  # There they are the only fast path.
_LEAPS_OF_EPISODES_IN_A_RUN = 150
# Lanes need long phases, and a model has about as many phases as pairs. They take half a second to compile.
_STEPS_FOR_LANES_PER_PAIR, _STEPS_FOR_LANES = 5000, 10**6
_LEAP_THAT_REPLACES_LANES = 700  # Where leaps cost less, lanes gain too little to repay compiling both.


class Methods(NamedTuple):
    """How a run is played. Only the precision can affect its law."""

    precision: str
    """Of the agent: "float32" with 32-bit counts, or "float64" with 64-bit ones."""
    count_type: str
    """In which the simulator keeps its counts."""
    lanes: bool
    leaps: bool
    backend: Backend

    @classmethod
    def of(cls, agent: agents.Agent, mdp: Model, schedule: Schedule, precision: str, backend: Backend) -> "Methods":
        """The methods for an agent on a model."""
        precision = chosen_precision(agent, mdp, schedule, precision)
        count_type = "int32" if schedule.steps <= checks.MAX_INT32 else "int64"
        plain = cls(precision, count_type, lanes=False, leaps=False, backend=backend)
        if isinstance(agent, agents.StepAgent) or sampler.tables_of(mdp).long_rows is not None:
            return plain
        costs = Costs.of(mdp.n_states, sampler.n_outcomes(mdp), backend)
        if schedule.horizon is not None:
            return plain._replace(lanes=True, leaps=schedule.length >= _LEAPS_OF_EPISODES_IN_A_RUN * costs.episodes)
        if not backend.is_cpu:
            return plain._replace(leaps=schedule.steps >= _LEAPS_IN_A_RUN_ON_ACCELERATORS * costs.leap)
        leaps = schedule.steps >= _LEAPS_IN_A_RUN * (costs.leap + costs.survey)
        is_long = schedule.steps >= min(_STEPS_FOR_LANES_PER_PAIR * mdp.n_states * mdp.n_actions, _STEPS_FOR_LANES)
        return plain._replace(lanes=is_long and not (leaps and costs.leap <= _LEAP_THAT_REPLACES_LANES), leaps=leaps)


def chosen_precision(agent: agents.Agent, mdp: Model, schedule: Schedule, precision: str) -> str:
    """The precision asked for. For "auto", float32 where that is known to give the same law, as it is faster.

    That is so for the built-in agents that work from exact counts. A Q-learner's rounding errors add up,
    and a user's formula may overflow 32 bits at any length.
    """
    checks.choice("precision", precision, PRECISIONS)
    if precision == "float32" and schedule.steps > checks.MAX_INT32:
        raise ValueError(
            f"float32 counts in 32 bits, which hold at most {checks.MAX_INT32:,} steps; leave precision out"
        )
    if precision != "auto":
        return precision
    is_known = type(agent) in agents.CATALOGUE.values() and isinstance(agent, agents.PhasedAgent | agents.IMEDRL)
    is_known &= not isinstance(agent, agents.RestartedUCRL2)  # It takes differences of large sums, and cubes.
    return "float32" if is_known and schedule.steps <= _FLOAT32_STEPS and _has_spread_rewards(mdp) else "float64"


def _has_spread_rewards(mdp: Model) -> Any:
    if checks.is_traced(mdp):
        return True
    tables = sampler.tables_of(mdp)
    distinct = np.unique(np.asarray(tables.mean_rewards)[np.asarray(tables.allowed)])
    if len(distinct) < 2:
        return True
    # The median gap, since one huge penalty would hide how close the others lie.
    spread = np.quantile(np.diff(distinct), 0.5, method="lower") * len(distinct)
    return spread > _FLOAT32_REWARD_SPREAD * np.ptp(np.asarray(mdp.reward_range))
