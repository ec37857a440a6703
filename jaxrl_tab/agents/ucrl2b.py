"""UCRL2B (Fruit, Pirotta and Lazaric 2020)."""

from typing import Any

from jaxtyping import Array, Float

from jaxrl_tab.agents.base import PhasedAgent, parameter
from jaxrl_tab.agents.messages import Plan
from jaxrl_tab.agents.optimism import optimistic_plan, optimistic_rewards, transition_intervals
from jaxrl_tab.agents.statistics import Statistics
from jaxrl_tab.confidence import ConfidenceSet, radii
from jaxrl_tab.confidence.intervals import Ends


class UCRL2B(PhasedAgent):
    """UCRL2 with an empirical Bernstein interval for each reward and each transition probability."""

    needs_bounded_rewards = True
    delta: float = parameter(0.05, 0, 1, ends="()")
    """The chance that the confidence sets fail."""
    scale: float = parameter(1.0)
    """Multiplies every radius."""

    def confidence_sets(self, statistics: Statistics) -> tuple[Array, ConfidenceSet]:
        """The optimistic rewards, and the box of transitions."""
        intervals = transition_intervals(statistics, bernstein_ends(statistics, self.delta, self.scale))
        return bernstein_rewards(statistics, self.delta, self.scale), intervals.box()

    def plan(self, state: Any, statistics: Statistics, key: Array) -> tuple[Any, Plan]:
        return state, optimistic_plan(statistics, *self.confidence_sets(statistics))


def bernstein_rewards(statistics: Statistics, delta: Any, scale: Any) -> Float[Array, "S A"]:
    """The largest plausible mean rewards."""
    radius = radii.bernstein(statistics.reward_variance, statistics.n, *statistics.task.sizes, delta)
    return optimistic_rewards(statistics, scale * radius)


def bernstein_ends(statistics: Statistics, delta: Any, scale: Any) -> Ends:
    """The ends of the interval around an estimated transition probability."""

    def ends(p_hat: Array) -> tuple[Array, Array]:
        radius = scale * radii.bernstein(p_hat * (1 - p_hat), statistics.n, *statistics.task.sizes, delta)
        return p_hat - radius, p_hat + radius

    return ends
