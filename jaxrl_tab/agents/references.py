"""The two agents that bracket every learner."""

from typing import Any

from jaxtyping import Array

from jaxrl_tab.agents.base import PhasedAgent
from jaxrl_tab.agents.messages import Plan
from jaxrl_tab.agents.statistics import Statistics
from jaxrl_tab.primitives import arrays


class Random(PhasedAgent):
    """Play the allowed actions uniformly."""

    settings = ("average", "episodic")

    def plan(self, state: Any, statistics: Statistics, key: Array) -> tuple[Any, Plan]:
        allowed = arrays.floats(statistics.task.allowed)
        return state, Plan(allowed / allowed.sum(-1, keepdims=True))


class Oracle(PhasedAgent):
    """Play the true model's optimal policy."""

    settings = ("average", "episodic")
    is_told_solution = True

    def plan(self, state: Any, statistics: Statistics, key: Array) -> tuple[Any, Plan]:
        assert statistics.task.optimal_policy is not None
        return state, Plan(statistics.task.optimal_policy)
