"""Tabular RLSVI (Russo 2019)."""

from typing import NamedTuple

import jax
import jax.numpy as jnp
from jaxtyping import Array, Float, Int, PRNGKeyArray

from jaxrl_tab.agents import episodic
from jaxrl_tab.agents.base import NoState, PhasedAgent, option, parameter
from jaxrl_tab.agents.messages import Plan
from jaxrl_tab.agents.statistics import Statistics
from jaxrl_tab.planning import backups
from jaxrl_tab.primitives import arrays


class _Stage(NamedTuple):
    """What the backup of each step of the episode needs."""

    step: Int[Array, " *H"]
    noisy_rewards: Float[Array, "*H S A"]
    """-inf for actions that are not allowed."""
    shrinkage: Float[Array, "*H S A"]
    """visits / (visits + 1), which turns p_hat into counts / (visits + 1)."""


class RLSVI(PhasedAgent[NoState]):
    """Before each episode, plan on the estimated model with fresh Gaussian noise added to its rewards.

    Randomised least-squares value iteration explores because the noise is largest where there are fewest visits. With N
    a pair's visits at step h = 1, ..., H, backward induction computes

        Q_h = (the sum of its rewards + the counts of its next states @ V_(h+1)) / (N + 1) + scale * w

    and V_h = max over actions of Q_h, with no clipping. Each w is normal, with mean 0 and the standard deviation

        1 / sqrt(N + 1) + (H - h + 1) / (N + 1)       for noise="practical"
        sqrt(S H^3 ln(2 H S A k) / (2 (N + 1)))       for noise="paper", in episode k

    The default is not the paper's noise, which explores for very long. It is rlberry's, and was checked against that
    code. The paper's was checked against secondary sources only.

    References:
        Russo (2019), [Worst-Case Regret Bounds for Exploration via Randomized Value
        Functions](https://arxiv.org/abs/1906.02870), NeurIPS.

    Examples:
        >>> bandit = jt.MDP.from_arrays([[[1], [1]]], [[0.1, 0.9]])
        >>> run = jt.simulate(jt.agents.RLSVI(), bandit, jax.random.key(0), horizon=2, episodes=150)
        >>> print(run.visits.argmax(), run.phases[-1])
        1 150
    """

    settings = ("episodic",)
    noise: str = option("practical", "paper")
    """The noise that experiments use, `"practical"`, or that of the `"paper"`."""
    scale: float = parameter(1.0)
    """Multiplies the noise. Below 1, an untried pair's value is `scale * w + (1 - scale) * the steps left`, so that it
    is still tried."""
    counts: str = option("per-step", "pooled")
    """Whether each step of an episode has its own counts, `"per-step"`, as in the paper, or they are `"pooled"`."""

    def plan(self, agent_state: NoState, statistics: Statistics, key: PRNGKeyArray) -> tuple[NoState, Plan]:
        task, per_step, steps = statistics.task, self.counts == "per-step", episodic.steps(statistics.task)
        observed = statistics.by_step if per_step else statistics
        visits = jnp.broadcast_to(observed.visits, (task.H, *task.sizes))
        divisor, steps_left = arrays.floats(visits + 1), (task.H - steps)[:, None, None]

        if self.noise == "paper":
            deviation = jnp.sqrt(_papers_variance(statistics) / divisor)
        else:
            deviation = 1 / jnp.sqrt(divisor) + steps_left / divisor
        noise = task.widening * deviation * jax.random.normal(key, divisor.shape)
        # An untried pair has no next value here, so its reward is its whole action value.
        rewards = episodic.with_noise(
            observed.reward_sums / divisor, noise, scale=self.scale, visits=visits, steps_left=steps_left
        )
        p_hat_at = episodic.at_each_step(lambda of_step, _: of_step.rows, statistics, per_step=per_step)

        def q_values_at(next_values: Float[Array, " S"], stage: _Stage) -> Float[Array, "S A"]:
            return stage.noisy_rewards + stage.shrinkage * p_hat_at(stage.step).expectation(next_values)

        stages = _Stage(steps, noisy_rewards=jnp.where(task.allowed, rewards, -jnp.inf), shrinkage=visits / divisor)
        solution = backups.backward_induction(q_values_at, task.n_states, task.H, stages)
        return agent_state, Plan(solution.policy, duration=1)


def _papers_variance(statistics: Statistics) -> Float[Array, ""]:
    """The variance of the paper's noise on an untried pair."""
    horizon, (n_states, n_actions) = statistics.task.H, statistics.task.sizes
    episode = (statistics.time - 1) // horizon + 1
    return n_states * horizon**3 / 2 * jnp.log(2.0 * horizon * n_states * n_actions * episode)
