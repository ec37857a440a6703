"""The steps that UCRL2 and its relatives share."""

from typing import Any

import jax.numpy as jnp
from jaxtyping import Array, Float

from jaxrl_tab.agents.messages import Plan
from jaxrl_tab.agents.statistics import Statistics
from jaxrl_tab.confidence import ConfidenceSet
from jaxrl_tab.planning import extended
from jaxrl_tab.primitives import arrays


def optimistic_plan(
    statistics: Statistics,
    rewards: Float[Array, "S A"],
    plausible: ConfidenceSet,
    *,
    tolerance: Any = None,
    max_iterations: int = extended.MAX_ITERATIONS,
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
    """
    tolerance = 1 / jnp.sqrt(arrays.floats(statistics.time)) if tolerance is None else tolerance
    visits, allowed = statistics.visits, statistics.task.allowed
    solution = extended.iterate(plausible, rewards, allowed, visits, tolerance, max_iterations, span_bound=span_bound)
    return Plan(solution.policy, jnp.maximum(visits, 1), converged=solution.converged, info=solution)
