"""UCRL3 (Bourel, Maillard and Talebi 2020)."""

from typing import Any

import jax.numpy as jnp
from jax import lax
from jaxtyping import Array

from jaxrl_tab.agents.base import PhasedAgent, parameter
from jaxrl_tab.agents.messages import Plan
from jaxrl_tab.agents.optimism import optimistic_plan, optimistic_rewards
from jaxrl_tab.agents.statistics import Statistics
from jaxrl_tab.confidence import adaptive_box, box, radii


class UCRL3(PhasedAgent):
    """Time-uniform intervals for each transition probability, and optimism over an adaptive support."""

    needs_bounded_rewards = True
    delta: float = parameter(0.05, 0, 1, ends="()")
    """The chance that the confidence sets fail."""
    scale: float = parameter(1.0)
    """Multiplies every radius."""

    def plan(self, state: Any, statistics: Statistics, key: Array) -> tuple[Any, Plan]:
        n, p_hat, shape = statistics.n, statistics.p_hat, statistics.task.sizes
        r_radius = self.scale * radii.ucrl3_reward(statistics.reward_variance, n, *shape, self.delta)
        rewards = optimistic_rewards(statistics, r_radius)
        ends = radii.ucrl3_interval(p_hat, n[..., None], *shape, self.delta)
        lower, upper = (jnp.clip(p_hat + self.scale * (end - p_hat), 0, 1) for end in ends)
        slack = 10 * (p_hat > 0).sum(-1) / n.max() ** (2 / 3)
        upper = jnp.where(statistics.visits[..., None] > 0, upper, 1)
        plausible = adaptive_box(lower, upper, p_hat > 0, slack)
        plan = optimistic_plan(statistics, rewards, plausible, max_iterations=200 + 50 * shape[0])
        # The support can flip between sweeps for ever. The whole box cannot, and is no less optimistic.
        return state, lax.cond(
            plan.converged, lambda: plan, lambda: optimistic_plan(statistics, rewards, box(lower, upper))
        )
