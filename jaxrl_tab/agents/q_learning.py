"""Q-learning with epsilon-greedy exploration."""

import jax
import jax.numpy as jnp
from jaxtyping import Array

from jaxrl_tab.agents.base import StepAgent, option, parameter
from jaxrl_tab.agents.messages import Observation, Task, Transition
from jaxrl_tab.agents.q_table import QTable
from jaxrl_tab.planning import backups
from jaxrl_tab.primitives import arrays


class QLearning(StepAgent):
    """Epsilon-greedy Q-learning from a table of zeros, with ties broken at random."""

    settings = ("average", "episodic")
    epsilon: float = parameter(0.1, 0, 1)
    """The chance of a uniformly random action."""
    decay: float = parameter(0.8, 0, 1)
    """The learning rate at visit n is n^-decay."""
    discount: float = parameter(0.99, 0, 1, ends="[)")
    """Of the "discounted" target. Episodes are never discounted."""
    target: str = option("discounted", "relative")
    """For average reward: discount the next value, or subtract the value of state 0 from it."""

    def init(self, task: Task) -> QTable:
        return QTable.filled(task, 0.0)

    def act(self, state: QTable, now: Observation, key: Array) -> Array:
        values, (coin, tie) = arrays.take(state.values, now.step, now.state), jax.random.uniform(key, (2,))
        candidates = jnp.where(coin < self.epsilon, values > -jnp.inf, values == backups.best(values))
        order = jnp.arange(len(values))
        so_far = arrays.fold(jnp.add, arrays.ints(candidates[:, None] & (order[:, None] <= order)))
        return arrays.first(so_far > tie * so_far[-1])

    def update(self, state: QTable, step: Transition) -> QTable:
        future = state.next_value(step)
        if step.task.horizon is None:
            future = (
                self.discount * future
                if self.target == "discounted"
                else future - backups.best(state.values[0, 0])
            )
        return state.moved(
            step, step.reward + future, jnp.exp(-self.decay * jnp.log(state.visit_number(step)))
        )

    def policy(self, state: QTable, task: Task) -> Array:
        return state.greedy_policy(task)
