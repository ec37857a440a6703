"""UCBVI (Azar, Osband and Munos 2017)."""

from typing import NamedTuple

import jax.numpy as jnp
from jaxtyping import Array, Float, Int, PRNGKeyArray

from jaxrl_tab.agents import episodic
from jaxrl_tab.agents.base import PhasedAgent, option, parameter
from jaxrl_tab.agents.messages import Plan, Task
from jaxrl_tab.agents.statistics import Statistics
from jaxrl_tab.confidence import Rows, radii
from jaxrl_tab.planning import backups

LastQValues = Float[Array, "H S A"] | None
"""UCBVI's state: the action values of the last episode. The practical bonus needs none."""


class _Estimates(NamedTuple):
    """The estimated model of one step of the episode, or of all steps if their counts are pooled."""

    visits: Int[Array, "S A"]
    n: Float[Array, "S A"]
    r_hat: Float[Array, "S A"]
    p_hat: Rows
    largest_value: Int[Array, ""] | int
    """No value can exceed this: the steps left, or H if counts are pooled."""

    @classmethod
    def of(cls, statistics: Statistics, step: episodic.Step) -> "_Estimates":
        return cls(statistics.visits, statistics.n, statistics.r_hat, statistics.rows, statistics.task.H - step)


class _Stage(NamedTuple):
    """What the backup of each step of the episode needs, apart from the estimates."""

    step: Int[Array, " *H"]
    last_q_values: Float[Array, "*H S A"] | None
    arrivals: Int[Array, "*H S"] | None
    """How often this step has led to each state. Only the Bernstein bonus needs it."""


class UCBVI(PhasedAgent[LastQValues]):
    """Before each episode, plan on the estimated model with a bonus for the pairs that have few visits.

    With n = max(1, a pair's visits), backward induction computes for the steps h = H, ..., 1

        Q_h = min(H, r_hat + p_hat @ V_(h+1) + scale * bonus),    V_h = max over actions of Q_h

    An untried pair has the value H, and ties go to the least visited action. With T the steps of the whole run and
    L = ln(5 S A T / delta), the bonus is

        "practical":  min(1 / sqrt(n) + H / n, H)
        "hoeffding":  7 H L / sqrt(n)
        "bernstein":  sqrt(8 L variance / n) + 14 H L / (3 n) + sqrt(8 (p_hat @ E) / n)

    The variance is that of V_(h+1) under p_hat, plus that of any Gaussian noise. For each next state y,

        E(y) = min(100^2 H^3 S^2 A L^2 / (the visits to y at step h + 1), H^2)

    The last two bonuses are the paper's. They are so large that the agent plays like `Random` for very long. With them,
    as in the paper, Q_h also never rises from one episode to the next. The default is rlberry's practical bonus, which
    has no guarantee and no such running minimum. The paper takes the rewards as known; here they are learned.

    The practical bonus was checked against the code of rlberry, and the paper's two against secondary sources only.

    References:
        Azar, Osband and Munos (2017), [Minimax Regret Bounds for Reinforcement
        Learning](https://arxiv.org/abs/1703.05449), ICML.

    Examples:
        >>> bandit = jt.MDP.from_arrays([[[1], [1]]], [[0.1, 0.9]])
        >>> run = jt.simulate(jt.agents.UCBVI(), bandit, jax.random.key(0), horizon=2, episodes=150)
        >>> print(run.visits, run.phases[-1])
        [[ 11 289]] 150
    """

    settings = ("episodic",)
    bonus: str = option("practical", "hoeffding", "bernstein")
    """The bonus that experiments use, `"practical"`, or the paper's `"hoeffding"` or `"bernstein"`."""
    delta: float = parameter(0.05, 0, 1, ends="()")
    """The probability with which the paper's bonuses may be too small, in (0, 1)."""
    scale: float = parameter(1.0)
    """Multiplies the bonus."""
    counts: str = option("auto", "pooled", "per-step")
    """Whether all steps of an episode share their counts, `"pooled"`, or each has its own, `"per-step"`. With
    `"auto"` they are pooled unless the model is staged. Per step, the steps left, H - h + 1, take the place of H in the
    practical bonus, in the ceiling on Q and in the value of an untried pair."""

    def init(self, statistics: Statistics) -> LastQValues:
        task = statistics.task
        return None if self.bonus == "practical" else jnp.full((task.H, *task.sizes), float(task.H))

    def plan(self, last_q_values: LastQValues, statistics: Statistics, key: PRNGKeyArray) -> tuple[LastQValues, Plan]:
        task, per_step = statistics.task, episodic.is_per_step(self.counts, statistics.task)
        estimates_at = episodic.at_each_step(_Estimates.of, statistics, per_step=per_step)

        def q_values_at(next_values: Float[Array, " S"], stage: _Stage) -> Float[Array, "S A"]:
            estimates = estimates_at(stage.step)
            bonus = self.scale * task.widening * self._bonus(estimates, task, next_values, stage)
            ceiling = estimates.largest_value
            # The practical bonus is no true bound, so a running minimum would lock its errors in.
            if stage.last_q_values is not None:
                ceiling = jnp.minimum(stage.last_q_values, ceiling)
            q_values = jnp.minimum(estimates.r_hat + estimates.p_hat.expectation(next_values) + bonus, ceiling)
            q_values = jnp.where(estimates.visits > 0, q_values, estimates.largest_value)
            return jnp.where(task.allowed, q_values, -jnp.inf)

        arrivals = _arrivals(statistics) if self.bonus == "bernstein" else None
        solution = backups.backward_induction(
            q_values_at,
            task.n_states,
            task.H,
            _Stage(episodic.steps(task), last_q_values, arrivals),
            visits=statistics.by_step.visits if per_step else statistics.visits,
            keep_q_values=last_q_values is not None,
        )
        return solution.q_values, Plan(solution.policy, duration=1)

    def _bonus(
        self, estimates: _Estimates, task: Task, next_values: Float[Array, " S"], stage: _Stage
    ) -> Float[Array, "S A"]:
        """The formulas of the class's docstring, with its letters."""
        n, S, A, H = estimates.n, task.n_states, task.n_actions, task.H
        if self.bonus == "practical":
            return radii.practical(n, estimates.largest_value)
        L = jnp.log(5.0 * S * A * task.steps / self.delta)
        if self.bonus == "hoeffding":
            return 7 * H * L / jnp.sqrt(n)

        assert stage.arrivals is not None
        variance = estimates.p_hat.variance(next_values) + (0 if task.reward_std is None else task.reward_std**2)
        # The variance is that of estimated values. E bounds the square of how far each of them may still be off.
        E = jnp.minimum(100.0**2 * H**3 * S**2 * A * L**2 / stage.arrivals, float(H**2))
        return jnp.sqrt(8 * L * variance / n) + jnp.sqrt(8 * estimates.p_hat.expectation(E) / n) + 14 * H * L / (3 * n)


def _arrivals(statistics: Statistics) -> Int[Array, "H S"]:
    """How often each step has led to each state: the visits of the next step, which the last step does not have."""
    last_step = statistics.at_step(jnp.int32(statistics.task.H - 1))
    return jnp.vstack([statistics.by_step.visits[1:].sum(-1), last_step.transition_counts.sum((0, 1))])
