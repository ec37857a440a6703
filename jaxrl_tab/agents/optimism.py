"""The steps that UCRL2 and its relatives share."""

from typing import NamedTuple

import jax.numpy as jnp
from jaxtyping import Array, Float

from jaxrl_tab.agents.messages import Plan
from jaxrl_tab.agents.statistics import Statistics
from jaxrl_tab.confidence import ConfidenceSet, Intervals, Rows
from jaxrl_tab.confidence.intervals import Ends
from jaxrl_tab.planning import extended
from jaxrl_tab.primitives import arrays

_STATES_FOR_EACH_SPARSE_OUTCOME = 4  # With fewer, a dense box is as fast, and compiles faster.


class PlausibleModels(NamedTuple):
    """The models that the observations do not rule out."""

    rewards: Float[Array, "S A"]
    """The largest plausible mean rewards."""
    transitions: ConfidenceSet


def optimistic_rewards(statistics: Statistics, radius: Float[Array, "S A"]) -> Float[Array, "S A"]:
    """The largest plausible mean rewards, at most 1. That of an untried pair is 1, however small its radius."""
    return jnp.where(statistics.visits > 0, jnp.minimum(statistics.r_hat + radius, 1), 1)


def transition_intervals(statistics: Statistics, ends: Ends) -> Intervals:
    """An interval around each estimated transition probability. An untried pair may lead anywhere."""

    def clipped_ends(p_hat: Array) -> tuple[Array, Array]:
        lower, upper = ends(p_hat)
        return jnp.maximum(lower, 0), jnp.where(statistics.visits > 0, jnp.minimum(upper, 1), 1)

    rows = statistics.rows
    is_sparse = rows.long is None and statistics.task.n_states > _STATES_FOR_EACH_SPARSE_OUTCOME * len(rows.mass)
    return Intervals.around(rows if is_sparse else Rows.of(statistics.p_hat), clipped_ends)


def optimistic_plan(
    statistics: Statistics,
    rewards: Float[Array, "S A"],
    plausible: ConfidenceSet,
    *,
    tolerance: Array | float | None = None,
    max_iterations: Array | int = extended.MAX_ITERATIONS,
    span_bound: Array | float | None = None,
) -> Plan:
    """Find the best policy of the best plausible model, and follow it until some pair's visits have doubled.

    This is all of UCRL2 but its radii, for the average-reward setting. Extended value iteration repeats

        u'(s) = max over allowed a of [rewards(s, a) + plausible(u)(s, a)]

    from u = 0, until the span of u' - u is within the tolerance. Each iteration moves u only 90% of the way to u',
    which is the aperiodicity transform: the gain stays the same, and periodic models converge. Every 64 iterations the
    values are extrapolated, so that parts of a model with almost the same gain are told apart quickly.

    Actions whose values are within rounding of the best (4 ulps) tie. The least visited of them wins, and then the
    lowest index. A plain `argmax` would give UCRL2 up to 80% more phases.

    Args:
        statistics: What the agent has observed.
        rewards: The optimistic rewards, already clipped if they should be.
        plausible: The confidence set on transitions. It is a function from values u, of shape (S,), to each pair's
            largest plausible expectation of u at the next state, of shape (S, A). `confidence.l1_ball`,
            `confidence.box` and `confidence.kl_ball` make such functions.
        tolerance: On the span of u' - u. By default `1 / sqrt(statistics.time)`.
        max_iterations: After so many, the plan is returned as not converged.
        span_bound: If given, u' is cut off this far above its least entry, as in `SCAL`.

    Returns:
        A plan whose `budget` is `max(1, visits)`, and whose `info` is the `OptimisticSolution`.

    References:
        Jaksch, Ortner and Auer (2010), [Near-optimal Regret Bounds for Reinforcement
        Learning](https://jmlr.org/papers/v11/jaksch10a.html), JMLR 11, Section 3.1.

    Examples:
        >>> class Mine(jt.agents.PhasedAgent):
        ...     def plan(self, agent_state, statistics, key):
        ...         radius = 2 / jnp.sqrt(statistics.n)
        ...         ball = jt.confidence.l1_ball(statistics.rows, radius)
        ...         return agent_state, jt.agents.optimistic_plan(statistics, statistics.r_hat + radius, ball)
        >>> bandit = jt.MDP.from_arrays([[[1], [1]]], [[0.1, 0.9]])
        >>> print(jt.simulate(Mine(), bandit, jax.random.key(0), steps=300).visits)
        [[  8 292]]
    """
    tolerance = 1 / jnp.sqrt(arrays.floats(statistics.time)) if tolerance is None else tolerance
    visits, allowed = statistics.visits, statistics.task.allowed
    solution = extended.iterate(plausible, rewards, allowed, visits, tolerance, max_iterations, span_bound=span_bound)
    return Plan(solution.policy, budget=jnp.maximum(visits, 1), converged=solution.converged, info=solution)
