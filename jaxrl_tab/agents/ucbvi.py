"""UCBVI (Azar, Osband and Munos 2017)."""

from typing import Any, NamedTuple

import jax.numpy as jnp
from jaxtyping import Array, Float, Int

from jaxrl_tab.agents import episodic
from jaxrl_tab.agents.base import PhasedAgent, option, parameter
from jaxrl_tab.agents.messages import Plan, Task
from jaxrl_tab.agents.statistics import Statistics
from jaxrl_tab.confidence import Rows, radii
from jaxrl_tab.planning import backups


class _Estimate(NamedTuple):
    visits: Int[Array, "S A"]
    n: Float[Array, "S A"]
    rewards: Float[Array, "S A"]
    rows: Rows
    most: Any
    """The most that the rest of the episode can pay."""


class UCBVI(PhasedAgent):
    """Backward induction with a bonus before each episode."""

    settings = ("episodic",)
    bonus: str = option("practical", "hoeffding", "bernstein")
    """The bonus that experiments use, or one of the paper's two, which explore for very long."""
    delta: float = parameter(0.05, 0, 1, ends="()")
    """The chance that the paper's bonuses fail."""
    scale: float = parameter(1.0)
    """Multiplies the bonus."""
    counts: str = episodic.counts_option()
    """Whether counts are "pooled" over the steps, or "per-step". With "auto", per step if the model is staged."""

    def init(self, statistics: Statistics) -> Array | None:
        """The last episode's action values, which the paper's bonuses never let rise."""
        task = statistics.task
        return None if self.bonus == "practical" else jnp.full((task.H, *task.allowed.shape), float(task.H))

    def plan(self, state: Array | None, statistics: Statistics, key: Array) -> tuple[Any, Plan]:
        task, per_step = statistics.task, episodic.is_per_step(self.counts, statistics.task)
        estimate_at = episodic.at_each_step(
            lambda seen, step: _Estimate(seen.visits, seen.n, seen.r_hat, seen.rows, task.H - step),
            statistics,
            per_step,
        )

        def optimistic(values: Array, inputs: tuple[Array, Array, Any]) -> Array:
            step, previous, arrivals = inputs
            model = estimate_at(step)
            bonus = self.scale * task.widening * self._bonus(model, task, values, arrivals)
            # The practical bonus is no true bound, so a running minimum would lock its errors in.
            ceiling = model.most if self.bonus == "practical" else jnp.minimum(previous, model.most)
            q_values = jnp.minimum(model.rewards + model.rows.expectation(values) + bonus, ceiling)
            return jnp.where(task.allowed, jnp.where(model.visits > 0, q_values, model.most), -jnp.inf)

        arrivals = _arrivals(statistics) if self.bonus == "bernstein" else None
        inputs = jnp.arange(task.H, dtype=jnp.int32), state, arrivals
        visits = statistics.by_step.visits if per_step else statistics.visits
        found = backups.backward_induction(
            optimistic, task.n_states, task.H, inputs, visits=visits, keep_q_values=state is not None
        )
        return found.q_values, Plan(found.policy, duration=1)

    def _bonus(self, model: _Estimate, task: Task, values: Array, arrivals: Any) -> Array:
        (n_states, n_actions), horizon, n = task.sizes, task.H, model.n
        if self.bonus == "practical":
            return radii.practical(n, model.most)
        log_term = jnp.log(5.0 * n_states * n_actions * task.steps / self.delta)
        if self.bonus == "hoeffding":
            return 7 * horizon * log_term / jnp.sqrt(n)
        variance = model.rows.variance(values) + (0 if task.reward_std is None else task.reward_std**2)
        # How far each next state's value may still be off, squared.
        errors = jnp.minimum(1e4 * horizon**3 * n_states**2 * n_actions * log_term**2 / arrivals, float(horizon**2))
        first_order = jnp.sqrt(8 * log_term * variance / n) + jnp.sqrt(8 * model.rows.expectation(errors) / n)
        return first_order + 14 * horizon * log_term / (3 * n)


def _arrivals(statistics: Statistics) -> Array:
    """(H, S): how often each step has led to each state."""
    last = statistics.at_step(jnp.int32(statistics.task.H - 1)).transition_counts
    return jnp.vstack([statistics.by_step.visits[1:].sum(-1), last.sum((0, 1))])
