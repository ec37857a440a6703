"""TUCRL (Fruit, Pirotta and Lazaric 2018)."""

import dataclasses
from typing import Any

import jax.numpy as jnp
from jaxtyping import Array

from jaxrl_tab.agents.base import PhasedAgent, parameter
from jaxrl_tab.agents.messages import Plan
from jaxrl_tab.agents.optimism import optimistic_plan
from jaxrl_tab.agents.statistics import Statistics
from jaxrl_tab.agents.ucrl2b import bernstein_ends, bernstein_rewards
from jaxrl_tab.confidence import box
from jaxrl_tab.primitives import arrays


class TUCRL(PhasedAgent):
    """UCRL2B for models with states that cannot be reached, which it would otherwise try to reach for ever.

    A pair with max(1, visits - 1) > sqrt(time / (S A)) is taken never to lead to a state not yet seen.

    Args:
        delta: The chance that the confidence sets fail.
        scale: Multiplies every radius.

    Raises:
        ValueError: If a parameter is outside its range.
    """

    needs_bounded_rewards = True
    delta: float = parameter(0.05, 0, 1, ends="()")
    scale: float = parameter(1.0)

    def plan(self, state: Any, statistics: Statistics, key: Array) -> tuple[Any, Plan]:
        task, visits = statistics.task, statistics.visits
        rewards = bernstein_rewards(statistics, self.delta, self.scale)
        ends = bernstein_ends(statistics, self.delta, self.scale)(jnp.moveaxis(statistics.p_hat, -1, 0))
        lower, upper = (jnp.moveaxis(end, 0, -1).clip(0, 1) for end in ends)
        upper = jnp.where(visits[..., None] > 0, upper, 1)
        seen = (visits > 0).any(1) | (statistics.transition_counts > 0).any((0, 1))
        threshold = jnp.sqrt(arrays.floats(statistics.time) / task.allowed.size)
        # An untried pair may lead anywhere, however early it is.
        explored = (visits > 0) & (jnp.maximum(visits - 1, 1) > threshold)
        # If no pair leads out of the seen states, the others must lead into them, or the gain would differ there.
        is_closed = seen.any() & (explored | ~task.allowed | ~seen[:, None]).all()

        # The chance that is denied to the unseen states may go to any seen one.
        denied = jnp.where(seen, 0, upper).sum(-1, keepdims=True)
        truncated = jnp.where(seen, jnp.minimum(upper + denied, 1), 0)
        upper = jnp.where((explored | is_closed)[..., None], truncated, upper)
        plan = optimistic_plan(statistics, rewards, box(lower, upper))
        # An untried pair's budget is 1, so the first step in a new state also ends the phase.
        return state, dataclasses.replace(plan, stop_when_spent=True)
