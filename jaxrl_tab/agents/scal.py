"""SCAL (Fruit, Pirotta, Lazaric and Ortner 2018)."""

import dataclasses
from collections.abc import Mapping
from typing import TYPE_CHECKING

import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float, PRNGKeyArray

from jaxrl_tab.agents.base import NoState, PhasedAgent, option, parameter
from jaxrl_tab.agents.messages import Plan, Task
from jaxrl_tab.agents.optimism import optimistic_plan
from jaxrl_tab.agents.statistics import Statistics
from jaxrl_tab.agents.ucrl2 import UCRL2
from jaxrl_tab.agents.ucrl2b import UCRL2B
from jaxrl_tab.confidence import ConfidenceSet
from jaxrl_tab.planning import backups, policies
from jaxrl_tab.planning.extended import OptimisticSolution
from jaxrl_tab.primitives import arrays

if TYPE_CHECKING:
    import xarray as xr

_SPAN_ACCURACY = 1e-4  # Relative, as the solver's in float32. A bound that is short by less is not faulted.


class SCAL(PhasedAgent[NoState]):
    """Optimism among only those models whose bias span is within a known bound.

    SCAL has the confidence sets and phases of `UCRL2B`. In each iteration of its planner, with U the result of the
    usual optimistic backup and c the bound, it cuts the values off:

        u'(s) = min(U(s), min(U) + c)

    In a state that was cut off, the policy mixes the greedy action with the most pessimistic one, so that its value is
    the ceiling. With W(s) the least plausible expectation of u over the state's actions, the pessimistic action has the
    probability

        (U(s) - min(U) - c) / (U(s) - W(s))

    With too small a bound, regret is linear, and `simulate` and `sweep` warn. By default SCAL is told the true model's
    own span, which no other learner knows: say so beside any comparison. It reports `span_bound_used` and
    `true_bias_span`, both in the model's units.

    The paper also forces a little probability on a reference state, to ensure convergence; this does not. The formulas
    were checked against the authors' code, RonanFR/UCRL.

    References:
        Fruit, Pirotta, Lazaric and Ortner (2018), [Efficient Bias-Span-Constrained Exploration-Exploitation in
        Reinforcement Learning](https://arxiv.org/abs/1802.04020), ICML.

    Examples:
        >>> bandit = jt.MDP.from_arrays([[[1], [1]]], [[0.1, 0.9]])
        >>> run = jt.simulate(jt.agents.SCAL(span_bound=2), bandit, jax.random.key(0), steps=300)
        >>> print(run.visits, run.reports["span_bound_used"][-1], run.reports["true_bias_span"][-1])
        [[128 172]] 2.0 0.0
    """

    is_told_solution = True
    span_bound: float | None = parameter(None, ends="(]")
    """At least the span of the optimal bias, in the model's units. By default exactly that span."""
    delta: float = parameter(0.05, 0, 1, ends="()")
    """The probability with which the confidence sets may miss the true model, in (0, 1)."""
    scale: float = parameter(1.0)
    """Multiplies every radius."""
    sets: str = option("bernstein", "hoeffding")
    """UCRL2B's confidence sets, `"bernstein"`, or UCRL2's, `"hoeffding"`. Only the latter allow Gaussian noise."""

    @property
    def needs_bounded_rewards(self) -> bool:  # type: ignore[override]
        return self.sets == "bernstein"

    def plan(self, agent_state: NoState, statistics: Statistics, key: PRNGKeyArray) -> tuple[NoState, Plan]:
        task = statistics.task
        bound = self._bound(task) / jnp.ptp(task.reward_range)  # In the units of the rewards observed.
        relative = UCRL2B if self.sets == "bernstein" else UCRL2
        rewards, plausible = relative(delta=self.delta, scale=self.scale).confidence_sets(statistics)
        plan = optimistic_plan(statistics, rewards, plausible, span_bound=bound)
        assert plan.info is not None
        return agent_state, dataclasses.replace(plan, policy=_mixed_policy(plan.info, plausible, statistics, bound))

    def report(self, agent_state: NoState, statistics: Statistics) -> dict[str, Array]:
        task = statistics.task
        return {"span_bound_used": self._bound(task), "true_bias_span": arrays.floats(task.bias_span)}

    def _bound(self, task: Task) -> Float[Array, ""]:
        return arrays.floats(task.bias_span if self.span_bound is None else self.span_bound)


def _mixed_policy(
    solution: OptimisticSolution, plausible: ConfidenceSet, statistics: Statistics, bound: Float[Array, ""]
) -> Float[Array, "S A"]:
    """The greedy policy, with just enough of the most pessimistic action to bring each value down to the ceiling."""
    task = statistics.task
    best = backups.best(solution.q_values)
    excess = jnp.maximum(best - best.min() - bound, 0)
    # A confidence set only maximises. The least expectation of u is minus the largest of -u.
    minus_worst = jnp.where(task.allowed, plausible(-solution.values), -jnp.inf)
    best_to_worst = best + backups.best(minus_worst)
    share = jnp.where(excess > 0, jnp.minimum(excess / best_to_worst, 1), 0)[:, None]

    greedy = policies.probabilities(solution.policy, task.n_actions)
    pessimistic = policies.probabilities(backups.greedy(minus_worst, statistics.visits), task.n_actions)
    return (1 - share) * greedy + share * pessimistic


def span_concerns(reports: "Mapping[str, Array] | xr.Dataset") -> list[str]:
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
