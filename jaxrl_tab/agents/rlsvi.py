"""Tabular RLSVI (Russo 2019)."""

from typing import Any

import jax
import jax.numpy as jnp
from jaxtyping import Array

from jaxrl_tab.agents import episodic
from jaxrl_tab.agents.base import PhasedAgent, option, parameter
from jaxrl_tab.agents.messages import Plan
from jaxrl_tab.agents.optimism import with_noise
from jaxrl_tab.agents.statistics import Statistics
from jaxrl_tab.planning import backups
from jaxrl_tab.primitives import arrays


class RLSVI(PhasedAgent):
    """Backward induction on estimates perturbed by fresh Gaussian noise."""

    settings = ("episodic",)
    noise: str = option("practical", "paper")
    """The noise that experiments use, or the paper's, which explores for very long."""
    scale: float = parameter(1.0)
    """Multiplies the noise."""
    counts: str = option("per-step", "pooled")
    """Whether each step has counts of its own, as in the paper, or all steps share theirs."""

    def plan(self, state: Any, statistics: Statistics, key: Array) -> tuple[Any, Plan]:
        task, per_step = statistics.task, self.counts == "per-step"
        seen = statistics.by_step if per_step else statistics
        horizon, (n_states, n_actions), steps = task.H, task.sizes, jnp.arange(task.H, dtype=jnp.int32)
        visits = jnp.broadcast_to(seen.visits, (horizon, n_states, n_actions))
        weight, steps_left = arrays.floats(visits + 1), (horizon - steps)[:, None, None]
        if self.noise == "paper":
            episode = (statistics.time - 1) // horizon + 1
            deviation = jnp.sqrt(
                n_states * horizon**3 / 2 * jnp.log(2.0 * horizon * n_states * n_actions * episode) / weight
            )
        else:
            deviation = 1 / jnp.sqrt(weight) + steps_left / weight
        noise = task.widening * deviation * jax.random.normal(key, weight.shape)
        # An untried pair has no next value here, so its reward is its whole action value.
        rewards = with_noise(seen.reward_sums / weight, noise, visits, self.scale, steps_left)
        rows_at = episodic.at_each_step(lambda seen, step: seen.rows, statistics, per_step)

        def perturbed(values: Array, inputs: tuple[Array, ...]) -> Array:
            step, reward, shrinkage = inputs
            return reward + shrinkage * rows_at(step).expectation(values)

        inputs = steps, jnp.where(task.allowed, rewards, -jnp.inf), visits / weight
        return state, Plan(backups.backward_induction(perturbed, n_states, horizon, inputs).policy, duration=1)
