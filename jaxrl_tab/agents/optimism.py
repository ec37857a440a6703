"""The steps that UCRL2 and its relatives share."""

from typing import Any

import jax.numpy as jnp
from jaxtyping import Array, Float

from jaxrl_tab.agents.messages import Plan
from jaxrl_tab.agents.statistics import Statistics
from jaxrl_tab.confidence import ConfidenceSet, Intervals, Rows
from jaxrl_tab.confidence.intervals import Ends
from jaxrl_tab.planning import extended
from jaxrl_tab.primitives import arrays

_STATES_FOR_EACH_SPARSE_OUTCOME = 4  # With fewer, a dense box is as fast, and compiles faster.


def optimistic_rewards(statistics: Statistics, radius: Float[Array, "S A"]) -> Float[Array, "S A"]:
    """The largest plausible mean rewards, at most 1. That of an untried pair is 1, however small its radius."""
    return jnp.where(statistics.visits > 0, jnp.minimum(statistics.r_hat + radius, 1), 1)


def transition_intervals(statistics: Statistics, ends: Ends) -> Intervals:
    """An interval around each estimated transition probability. An untried pair may lead anywhere."""

    def widened(p_hat: Array) -> tuple[Array, Array]:
        lower, upper = ends(p_hat)
        return jnp.maximum(lower, 0), jnp.where(statistics.visits > 0, jnp.minimum(upper, 1), 1)

    rows = statistics.rows
    is_sparse = rows.long is None and statistics.task.n_states > _STATES_FOR_EACH_SPARSE_OUTCOME * len(rows.mass)
    return Intervals.around(rows if is_sparse else Rows.of(statistics.p_hat), widened)


def with_noise(q_values: Array, noise: Array, visits: Array, scale: Any, steps_left: Any) -> Array:
    """Add scaled noise to an episode's action values, without letting a small scale hide an untried pair.

    Noise is the only optimism of an agent that samples. As `scale` falls from 1 to 0, the value of an untried
    pair therefore moves from its sample to the most that the steps left can pay, and not to its mean.
    """
    lift = jnp.where(visits > 0, 0, jnp.maximum(1 - scale, 0))
    return q_values + scale * noise + lift * (steps_left - q_values)


def optimistic_plan(
    statistics: Statistics,
    rewards: Float[Array, "S A"],
    plausible: ConfidenceSet,
    *,
    tolerance: Any = None,
    max_iterations: Any = extended.MAX_ITERATIONS,
    span_bound: Any = None,
) -> Plan:
    """Solve the optimistic model, and follow its policy until some pair's visits have doubled.

    Args:
        statistics: What the agent has observed.
        rewards: Optimistic rewards, already clipped if they should be.
        plausible: The confidence set on transitions.
        tolerance: For extended value iteration; by default 1 / sqrt(time).
        max_iterations: The cap on its sweeps.
        span_bound: SCAL's bound on the span of the values.

    Returns:
        The plan, whose `info` is the `OptimisticSolution`.
    """
    tolerance = 1 / jnp.sqrt(arrays.floats(statistics.time)) if tolerance is None else tolerance
    visits, allowed = statistics.visits, statistics.task.allowed
    solution = extended.iterate(plausible, rewards, allowed, visits, tolerance, max_iterations, span_bound=span_bound)
    return Plan(solution.policy, jnp.maximum(visits, 1), converged=solution.converged, info=solution)
