"""UCRL3 (Bourel, Maillard and Talebi 2020)."""

from typing import Any

import jax.numpy as jnp
from jaxtyping import Array

from jaxrl_tab.agents.base import PhasedAgent, parameter
from jaxrl_tab.agents.messages import Plan
from jaxrl_tab.agents.optimism import optimistic_plan, optimistic_rewards, transition_intervals
from jaxrl_tab.agents.statistics import Statistics
from jaxrl_tab.confidence import radii
from jaxrl_tab.planning import extended
from jaxrl_tab.primitives import arrays, compiling


class UCRL3(PhasedAgent):
    """Time-uniform intervals for each transition probability, and optimism over an adaptive support."""

    needs_bounded_rewards = True
    delta: float = parameter(0.05, 0, 1, ends="()")
    """The chance that the confidence sets fail."""
    scale: float = parameter(1.0)
    """Multiplies every radius."""

    def plan(self, state: Any, statistics: Statistics, key: Array) -> tuple[Any, Plan]:
        n, sizes = statistics.n, statistics.task.sizes
        r_radius = self.scale * radii.ucrl3_reward(statistics.reward_variance, n, *sizes, self.delta)
        rewards = optimistic_rewards(statistics, r_radius)

        def ends(p_hat: Array) -> tuple[Array, Array]:
            lower, upper = radii.ucrl3_interval(p_hat, n, *sizes, self.delta)
            return p_hat + self.scale * (lower - p_hat), p_hat + self.scale * (upper - p_hat)

        intervals = transition_intervals(statistics, ends)
        slack = 10 * arrays.total(intervals.is_seen, 0).reshape(sizes) / n.max() ** (2 / 3)

        def attempt(is_first: Array) -> Plan:
            # The support can flip between sweeps for ever. The whole box cannot, and is no less optimistic.
            plausible = intervals.adaptive_box(jnp.where(is_first, slack, -1))
            sweeps = jnp.where(is_first, 200 + 50 * sizes[0], extended.MAX_ITERATIONS)
            return optimistic_plan(statistics, rewards, plausible, max_iterations=sweeps)

        return state, compiling.with_second_try(attempt, lambda plan: plan.converged)
