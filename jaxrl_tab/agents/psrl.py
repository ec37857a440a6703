"""Posterior sampling: PSRL (Osband, Russo and Van Roy 2013) and TSDE (Ouyang et al. 2017)."""

import dataclasses
from typing import Any

import jax
import jax.numpy as jnp
from jaxtyping import Array

from jaxrl_tab.agents import episodic, posterior
from jaxrl_tab.agents.base import PhasedAgent, parameter
from jaxrl_tab.agents.messages import Plan
from jaxrl_tab.agents.optimism import optimistic_plan, with_noise
from jaxrl_tab.agents.statistics import Statistics
from jaxrl_tab.confidence import Rows
from jaxrl_tab.planning import backups


class PSRL(PhasedAgent):
    """Sample a model from Dirichlet and Beta posteriors, and follow its optimum until visits double."""

    prior: float | None = parameter(None, 1e-30, 1e30)
    """The Dirichlet prior's concentration on each of the S next states. By default 1 / S, as in the paper."""

    def plan(self, state: Any, statistics: Statistics, key: Array) -> tuple[Any, Plan]:
        row_key, reward_key = jax.random.split(key)
        rows = posterior.transitions(row_key, statistics, self.prior)
        if statistics.task.reward_std is None:
            rewards = posterior.beta_rewards(reward_key, statistics)
        else:
            rewards = jnp.add(*posterior.normal_rewards(reward_key, statistics))
        # A set that holds one model makes extended value iteration the plain one.
        return state, optimistic_plan(statistics, rewards, rows.expectation, tolerance=1 / statistics.time)


class TSDE(PSRL):
    """PSRL that also samples again once a phase has outlasted the previous one."""

    def init(self, statistics: Statistics) -> Array:
        """When the last phase began. Time 0 gives the paper's first previous length of 1."""
        return jnp.zeros_like(statistics.time)

    def plan(self, state: Any, statistics: Statistics, key: Array) -> tuple[Any, Plan]:
        _, plan = super().plan(state, statistics, key)
        limits = {"budget": statistics.visits + 1, "duration": statistics.time - state + 1}
        return statistics.time, dataclasses.replace(plan, **limits, stop_when_spent=True)


class EpisodicPSRL(PhasedAgent):
    """Sample a model from Dirichlet and Normal posteriors before each episode, and follow its optimum."""

    settings = ("episodic",)
    prior: float | None = parameter(None, 1e-30, 1e30)
    """The Dirichlet prior's concentration on each of the S next states. By default 1 / S, as in the paper."""
    scale: float = parameter(1.0)
    """Multiplies the standard deviation of the sampled rewards."""
    counts: str = episodic.counts_option()
    """Whether counts are "pooled" over the steps, or "per-step". With "auto", per step if the model is staged."""

    def plan(self, state: Any, statistics: Statistics, key: Array) -> tuple[Any, Plan]:
        task = statistics.task

        def sample(seen: Statistics, step: Any) -> tuple[Array, Rows, Array, Array]:
            row_key, reward_key = jax.random.split(jax.random.fold_in(key, step))
            return (
                seen.visits,
                posterior.transitions(row_key, seen, self.prior),
                *posterior.normal_rewards(reward_key, seen),
            )

        sample_at = episodic.at_each_step(sample, statistics, episodic.is_per_step(self.counts, task))

        def sampled(values: Array, step: Array) -> Array:
            visits, rows, means, noise = sample_at(step)
            q_values = with_noise(means + rows.expectation(values), noise, visits, self.scale, task.H - step)
            return jnp.where(task.allowed, q_values, -jnp.inf)

        found = backups.backward_induction(sampled, task.n_states, task.H, jnp.arange(task.H, dtype=jnp.int32))
        return state, Plan(found.policy, duration=1)
