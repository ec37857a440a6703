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
    """Play the true model's optimal policy, and the new one after each switch."""

    settings = ("average", "episodic")
    is_told_solution = True

    def plan(self, state: Any, statistics: Statistics, key: Array) -> tuple[Any, Plan]:
        task, duration = statistics.task, None
        assert task.optimal_policy is not None
        if task.next_switch is not None:
            duration = (task.next_switch - statistics.time + 1) // (task.horizon or 1)
        return state, Plan(task.optimal_policy, duration=duration)
