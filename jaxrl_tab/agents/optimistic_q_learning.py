"""Q-learning with a bonus: for average reward (Wei et al. 2020), and for episodes (Jin et al. 2018)."""

import jax.numpy as jnp
from jaxtyping import Array

from jaxrl_tab.agents.base import StepAgent, option, parameter
from jaxrl_tab.agents.messages import Observation, Task, Transition
from jaxrl_tab.agents.q_table import QTable, moved, place
from jaxrl_tab.confidence import radii
from jaxrl_tab.primitives import arrays, compiling


class OptimisticQLearning(StepAgent):
    """Discounted Q-learning with a bonus, played greedily on each estimate's running minimum."""

    discount: float = parameter(0.99, 0, 1, ends="()")
    """Sets the effective horizon H = discount / (1 - discount)."""
    scale: float = parameter(1.0)
    """Multiplies the bonus sqrt(H / n)."""

    def init(self, task: Task) -> tuple[QTable, Array]:
        """The running minima, and the estimates."""
        table = QTable.filled(task, self.discount / (1 - self.discount))
        return table, table.values

    def act(self, state: tuple[QTable, Array], now: Observation, key: Array) -> Array:
        return state[0].best_action(now)

    def update(self, state: tuple[QTable, Array], step: Transition) -> tuple[QTable, Array]:
        lowest, estimates = state
        horizon, n = self.discount / (1 - self.discount), lowest.visit_number(step)
        bonus = self.scale * step.task.widening * jnp.sqrt(horizon / n)
        target = step.reward + self.discount * lowest.next_value(step) + bonus
        estimate = compiling.materialized(moved(estimates, step, target, (horizon + 1) / (horizon + n)))
        least = jnp.minimum(arrays.take(lowest.values, *place(step)), estimate)
        return lowest.written(step, least), arrays.put(estimates, place(step), estimate)

    def policy(self, state: tuple[QTable, Array], task: Task) -> Array:
        return state[0].greedy_policy(task)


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

    def act(self, state: QTable, now: Observation, key: Array) -> Array:
        return state.best_action(now)

    def update(self, state: QTable, step: Transition) -> QTable:
        task, horizon, n = step.task, step.task.H, state.visit_number(step)
        if self.bonus == "practical":
            bonus = radii.practical(n, horizon - step.step)
        else:
            bonus = jnp.sqrt(float(horizon**3) * jnp.log(float(task.allowed.size) * task.steps / self.delta) / n)
        target = step.reward + jnp.minimum(state.next_value(step), horizon) + self.scale * task.widening * bonus
        return state.written(step, moved(state.values, step, target, (horizon + 1) / (horizon + n)))

    def policy(self, state: QTable, task: Task) -> Array:
        return state.greedy_policy(task)
