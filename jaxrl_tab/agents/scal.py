"""SCAL (Fruit, Pirotta, Lazaric and Ortner 2018)."""

import dataclasses
from typing import Any

import jax.numpy as jnp
from jaxtyping import Array

from jaxrl_tab.agents.base import PhasedAgent, option, parameter
from jaxrl_tab.agents.messages import Plan
from jaxrl_tab.agents.optimism import optimistic_plan
from jaxrl_tab.agents.statistics import Statistics
from jaxrl_tab.agents.ucrl2 import UCRL2
from jaxrl_tab.agents.ucrl2b import UCRL2B
from jaxrl_tab.planning import backups, policies


class SCAL(PhasedAgent):
    """Optimism among the models whose bias has a bounded span."""

    span_bound: float | None = parameter(None, ends="(]")
    """At least the span of the optimal bias, in the user's units. By default 2 S times the reward range."""
    delta: float = parameter(0.05, 0, 1, ends="()")
    """The chance that the confidence sets fail."""
    scale: float = parameter(1.0)
    """Multiplies every radius."""
    sets: str = option("bernstein", "hoeffding")
    """UCRL2B's confidence sets, or UCRL2's."""

    def plan(self, state: Any, statistics: Statistics, key: Array) -> tuple[Any, Plan]:
        task = statistics.task
        bound = 2 * task.n_states if self.span_bound is None else self.span_bound / jnp.ptp(task.reward_range)
        source = UCRL2B if self.sets == "bernstein" else UCRL2
        rewards, plausible = source(delta=self.delta, scale=self.scale).confidence_sets(statistics)
        plan = optimistic_plan(statistics, rewards, plausible, span_bound=bound)

        # Where the backup was truncated, mix in the most pessimistic action so as to meet the ceiling.
        best = backups.best(plan.info.q_values)
        excess = jnp.maximum(best - best.min() - bound, 0)
        negated_worst = jnp.where(task.allowed, plausible(-plan.info.values), -jnp.inf)
        share = jnp.where(excess > 0, jnp.minimum(excess / (best + backups.best(negated_worst)), 1), 0)[:, None]
        greedy, cautious = (
            policies.probabilities(actions, task.n_actions)
            for actions in (plan.policy, backups.greedy(negated_worst, statistics.visits))
        )
        return state, dataclasses.replace(plan, policy=(1 - share) * greedy + share * cautious)
