"""SCAL (Fruit, Pirotta, Lazaric and Ortner 2018)."""

import dataclasses
from collections.abc import Mapping
from typing import Any

import jax.numpy as jnp
import numpy as np
from jaxtyping import Array

from jaxrl_tab.agents.base import PhasedAgent, option, parameter
from jaxrl_tab.agents.messages import Plan, Task
from jaxrl_tab.agents.optimism import optimistic_plan
from jaxrl_tab.agents.statistics import Statistics
from jaxrl_tab.agents.ucrl2 import UCRL2
from jaxrl_tab.agents.ucrl2b import UCRL2B
from jaxrl_tab.planning import backups, policies
from jaxrl_tab.primitives import arrays

_SPAN_ACCURACY = 1e-4  # Relative, as the solver's in float32. A bound that is short by less is not faulted.


class SCAL(PhasedAgent):
    """Optimism among the models whose bias has a bounded span.

    SCAL assumes that a valid bound is known. By default it is told the true model's own span, which is knowledge
    that no other learner has. It reports `span_bound_used` and `true_bias_span`, both in the user's units.
    """

    is_told_solution = True
    span_bound: float | None = parameter(None, ends="(]")
    """At least the span of the optimal bias, in the user's units. By default exactly that span."""
    delta: float = parameter(0.05, 0, 1, ends="()")
    """The chance that the confidence sets fail."""
    scale: float = parameter(1.0)
    """Multiplies every radius."""
    sets: str = option("bernstein", "hoeffding")
    """UCRL2B's confidence sets, or UCRL2's."""

    @property
    def needs_bounded_rewards(self) -> bool:  # type: ignore[override]
        return self.sets == "bernstein"

    def plan(self, state: Any, statistics: Statistics, key: Array) -> tuple[Any, Plan]:
        task = statistics.task
        bound = self._bound(task) / jnp.ptp(task.reward_range)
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

    def report(self, state: Any, statistics: Statistics) -> dict[str, Array]:
        task = statistics.task
        return {"span_bound_used": self._bound(task), "true_bias_span": arrays.floats(task.bias_span)}

    def _bound(self, task: Task) -> Array:
        return arrays.floats(task.bias_span if self.span_bound is None else self.span_bound)


def span_concerns(reports: Mapping[Any, Any]) -> list[str]:
    """What a user must know if SCAL ran with too small a bound.

    Args:
        reports: An agent's reports by name: those of one run, or a sweep's result for one agent. NaN is skipped.

    Returns:
        One message, about the largest span that a bound falls short of, or none.
    """
    if not ("span_bound_used" in reports and "true_bias_span" in reports):
        return []
    bounds, spans = np.ravel(reports["span_bound_used"]), np.ravel(reports["true_bias_span"])
    too_small = bounds < (1 - _SPAN_ACCURACY) * spans
    if not too_small.any():
        return []
    worst = np.where(too_small, spans, 0).argmax()
    return [
        f"SCAL's span_bound of {bounds[worst]:.6g} is below the model's bias span of {spans[worst]:.6g}, so its "
        "regret may be linear; raise span_bound, or leave it out to use the true span"
    ]
