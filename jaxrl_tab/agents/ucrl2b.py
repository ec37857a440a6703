"""UCRL2B (Fruit, Pirotta and Lazaric 2020)."""

from typing import Any, NamedTuple

import jax.numpy as jnp
from jaxtyping import Array, Float

from jaxrl_tab.agents.base import PhasedAgent, parameter
from jaxrl_tab.agents.messages import Plan
from jaxrl_tab.agents.optimism import optimistic_plan, optimistic_rewards
from jaxrl_tab.agents.statistics import Statistics
from jaxrl_tab.confidence import ConfidenceSet, box, radii


class Bounds(NamedTuple):
    """The largest plausible rewards, and the ends of each transition probability's interval."""

    rewards: Float[Array, "S A"]
    lower: Float[Array, "S A S"]
    upper: Float[Array, "S A S"]


class UCRL2B(PhasedAgent):
    """UCRL2 with an empirical Bernstein interval for each reward and each transition probability."""

    needs_bounded_rewards = True
    delta: float = parameter(0.05, 0, 1, ends="()")
    """The chance that the confidence sets fail."""
    scale: float = parameter(1.0)
    """Multiplies every radius."""

    def confidence_sets(self, statistics: Statistics) -> tuple[Array, ConfidenceSet]:
        """The optimistic rewards, and the box of transitions."""
        rewards, lower, upper = bernstein_bounds(statistics, self.delta, self.scale)
        return rewards, box(lower, upper)

    def plan(self, state: Any, statistics: Statistics, key: Array) -> tuple[Any, Plan]:
        return state, optimistic_plan(statistics, *self.confidence_sets(statistics))


def bernstein_bounds(statistics: Statistics, delta: Any, scale: Any) -> Bounds:
    """The ends of UCRL2B's intervals. An untried pair may pay 1 and lead anywhere."""
    n, p_hat, shape = statistics.n, statistics.p_hat, statistics.task.sizes
    r_radius = scale * radii.bernstein(statistics.reward_variance, n, *shape, delta)
    p_radius = scale * radii.bernstein(p_hat * (1 - p_hat), n[..., None], *shape, delta)
    upper = jnp.where(statistics.visits[..., None] > 0, jnp.minimum(p_hat + p_radius, 1), 1)
    return Bounds(optimistic_rewards(statistics, r_radius), jnp.maximum(p_hat - p_radius, 0), upper)
