"""Q-learning with a bonus: for average reward (Wei et al. 2020), and for episodes (Jin et al. 2018)."""

from typing import NamedTuple

import jax.numpy as jnp
from jaxtyping import Array, Float

from jaxrl_tab.agents.base import StepAgent, option, parameter
from jaxrl_tab.agents.messages import Observation, Task, Transition
from jaxrl_tab.agents.q_table import QTable
from jaxrl_tab.confidence import radii


class Tables(NamedTuple):
    """The state of optimistic Q-learning."""

    estimates: QTable
    minima: Float[Array, "1 S A"]
    """The least that each estimate has ever been."""

    @property
    def lowest(self) -> QTable:
        """The table of the minima, on which the agent acts."""
        return self.estimates._replace(values=self.minima)


class OptimisticQLearning(StepAgent):
    """Discounted Q-learning with a bonus, played greedily on each estimate's running minimum."""

    discount: float = parameter(0.99, 0, 1, ends="()")
    """Sets the effective horizon H = discount / (1 - discount)."""
    scale: float = parameter(1.0)
    """Multiplies the bonus sqrt(H / n)."""

    def init(self, task: Task) -> Tables:
        table = QTable.filled(task, self.discount / (1 - self.discount))
        return Tables(estimates=table, minima=table.values)

    def act(self, tables: Tables, now: Observation, key: Array) -> Array:
        return tables.lowest.greedy_action(now)

    def update(self, tables: Tables, transition: Transition) -> Tables:
        estimates, lowest = tables.estimates, tables.lowest
        horizon, n = self.discount / (1 - self.discount), lowest.visit_number(transition)
        bonus = self.scale * transition.task.widening * jnp.sqrt(horizon / n)
        target = transition.reward + self.discount * lowest.next_value(transition) + bonus
        estimates = estimates.update(transition, target, rate=lambda n: (horizon + 1) / (horizon + n))
        return Tables(estimates, lowest.lowered(transition, estimates.value(transition)))

    def policy(self, tables: Tables, task: Task) -> Array:
        return tables.lowest.greedy_policy(task)


class UCBQLearning(StepAgent):
    """Episodic Q-learning with a bonus, and the learning rate (H + 1) / (H + n)."""

    settings = ("episodic",)
    bonus: str = option("practical", "hoeffding")
    """The bonus that experiments use, or the paper's, which explores for very long."""
    delta: float = parameter(0.05, 0, 1, ends="()")
    """The chance that the paper's bonus fails."""
    scale: float = parameter(1.0)
    """Multiplies the bonus."""

    def init(self, task: Task) -> QTable:
        return QTable.filled(task, task.H)

    def act(self, table: QTable, now: Observation, key: Array) -> Array:
        return table.greedy_action(now)

    def update(self, table: QTable, transition: Transition) -> QTable:
        task, horizon, n = transition.task, transition.task.H, table.visit_number(transition)
        if self.bonus == "practical":
            bonus = radii.practical(n, horizon - transition.step)
        else:
            bonus = jnp.sqrt(float(horizon**3) * jnp.log(float(task.allowed.size) * task.steps / self.delta) / n)
        future = jnp.minimum(table.next_value(transition), horizon)
        target = transition.reward + future + self.scale * task.widening * bonus
        return table.update(transition, target, rate=lambda n: (horizon + 1) / (horizon + n))

    def policy(self, table: QTable, task: Task) -> Array:
        return table.greedy_policy(task)
