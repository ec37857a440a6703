"""Q-learning with epsilon-greedy exploration."""

import jax.numpy as jnp
from jaxtyping import Array

from jaxrl_tab.agents.base import StepAgent, option, parameter
from jaxrl_tab.agents.messages import Observation, Task, Transition
from jaxrl_tab.agents.q_table import QTable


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

    def act(self, table: QTable, now: Observation, key: Array) -> Array:
        return table.epsilon_greedy_action(now, self.epsilon, key)

    def update(self, table: QTable, transition: Transition) -> QTable:
        future = table.next_value(transition)
        if transition.task.horizon is None:
            future = self.discount * future if self.target == "discounted" else future - table.state_value(0, 0)
        return table.update(transition, transition.reward + future, rate=lambda n: n ** -jnp.float32(self.decay))

    def policy(self, table: QTable, task: Task) -> Array:
        return table.greedy_policy(task)
