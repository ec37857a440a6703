"""Extended value iteration: planning in the best model that a confidence set allows."""

import functools
from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, ArrayLike, Bool, Float, Int

from jaxrl_tab import checks
from jaxrl_tab.confidence import ConfidenceSet, l1_ball
from jaxrl_tab.confidence.rows import check_estimate
from jaxrl_tab.planning.backups import APERIODICITY, greedy
from jaxrl_tab.planning.extrapolation import BLOCK, Sweep, Trend, extrapolate
from jaxrl_tab.primitives import arrays, compiling

MAX_ITERATIONS = 100_000


class OptimisticSolution(NamedTuple):
    """The result of extended value iteration."""

    gain: Float[Array, ""]
    """Within `span / 2` of the largest gain of any plausible model."""
    values: Float[Array, " S"]
    """The optimistic bias, with least entry 0."""
    q_values: Float[Array, "S A"]
    """Optimistic reward plus optimistic next value; -inf for actions that are not allowed."""
    rewards: Float[Array, "S A"]
    """The optimistic rewards."""
    policy: Int[Array, " S"]
    span: Float[Array, ""]
    """The span of the last change in the values."""
    iterations: Int[Array, ""]
    converged: Bool[Array, ""]
    """Whether the span, and the rounding of the values, fell below the tolerance."""


def extended_value_iteration(
    p_hat: Float[ArrayLike, "S A S"],
    r_hat: Float[ArrayLike, "S A"],
    p_radius: Float[ArrayLike, "S A"],
    r_radius: Float[ArrayLike, "S A"],
    tolerance: Float[ArrayLike, ""] = 1e-4,
    *,
    allowed: Bool[ArrayLike, "S A"] | None = None,
    max_reward: Float[ArrayLike, ""] = 1.0,
    visits: Int[ArrayLike, "S A"] | None = None,
    max_iterations: int = MAX_ITERATIONS,
    confidence_set: Callable[[Array, Array], ConfidenceSet] = l1_ball,
) -> OptimisticSolution:
    """Find the policy and plausible model of largest gain (Jaksch, Ortner and Auer 2010, Section 3.1).

        u'(s) = max_a [max(r_hat, min(max_reward, r_hat + r_radius)) + max_q q @ u]

    Starts from u = 0 and stops once span(u' - u) < tolerance. Each sweep moves 90% of the way to u', which
    is the aperiodicity transform: the gain stays, and periodic models converge.

    Args:
        p_hat: Estimated transitions. A row of zeros marks an unvisited pair.
        r_hat: Estimated mean rewards.
        p_radius: The size of each pair's set of transitions.
        r_radius: How far each mean reward may lie above its estimate.
        tolerance: On the span, in units of reward.
        allowed: The actions that each state offers; by default all.
        max_reward: Where optimism about rewards ends; `inf` for nowhere. An estimate above it is kept as it is.
        visits: Among tied actions the least visited is taken, and then the lowest index.
        max_iterations: The cap on sweeps.
        confidence_set: Makes the set from `p_hat` and `p_radius`: `l1_ball`, `kl_ball`, or your own.
    """
    shape = np.shape(p_hat)
    if len(shape) != 3 or shape[0] != shape[2] or 0 in shape:
        raise ValueError(f"p_hat must have shape (S, A, S), not {shape}")
    check_estimate(p_hat, "p_radius", p_radius)
    allowed = np.ones(shape[:2], bool) if allowed is None else allowed
    visits = np.zeros(shape[:2], np.int32) if visits is None else visits
    for name, table in ("r_hat", r_hat), ("allowed", allowed), ("visits", visits):
        checks.shape(name, table, shape[:2])
    checks.shape("r_radius", r_radius, shape[:2], ())
    checks.number("r_hat", r_hat)
    checks.scalar("tolerance", tolerance, 0)
    if not checks.is_traced(r_radius, max_reward, allowed):
        checks.number("r_radius", np.minimum(r_radius, 1e30), 0)
        checks.scalar("max_reward", np.minimum(max_reward, 1e30))
        checks.number("the number of allowed actions in state ", np.sum(allowed, -1), 1)
    numbers = map(arrays.floats, (p_hat, r_hat, p_radius, r_radius, tolerance, max_reward))
    cap = checks.count("max_iterations", max_iterations)
    return _from_estimates(confidence_set, *numbers, jnp.asarray(allowed, bool), jnp.asarray(visits), cap)


def iterate(
    plausible: ConfidenceSet,
    rewards: Array,
    allowed: Array,
    visits: Array,
    tolerance: Any,
    max_iterations: Any = MAX_ITERATIONS,
    *,
    span_bound: Any = None,
    start: Array | None = None,
) -> OptimisticSolution:
    """The loop that every optimistic agent shares. SCAL's `span_bound` truncates each backup.

    A span that is mere rounding, which more sweeps could not reduce, also counts as converged here.

    Where two parts of a model have almost the same gain, sweeps alone need about 1 / (the difference) turns. So
    every `BLOCK` sweeps the values are extrapolated. The stopping rule holds however the values were reached.
    """
    offered = jnp.where(allowed, rewards, -jnp.inf)

    def sweep(last: Sweep) -> Sweep:
        values = last.values + APERIODICITY * last.change
        values = values - values.min()
        q_values = offered + plausible(values)
        backup = arrays.fold(jnp.maximum, q_values, -1)
        if span_bound is not None:
            backup = jnp.minimum(backup, backup.min() + span_bound)
        return Sweep(last.iterations + 1, values, q_values, backup - values)

    def is_settled(last: Sweep) -> Array:
        # One sweep rounds by a few ulps. An almost periodic chain piles up several sweeps' worth, for ever.
        ulps = jnp.where(last.iterations < 8 * BLOCK, 4, 16)
        rounding = ulps * arrays.machine_epsilon() * (last.values + abs(last.change)).max()
        return jnp.ptp(last.change) <= jnp.maximum(tolerance, rounding)

    def proceed(last: Sweep) -> Array:
        unsettled = ~is_settled(last) & jnp.isfinite(last.change[0])
        return (last.iterations == 0) | (unsettled & (last.iterations < max_iterations))

    def block(carry: tuple[Sweep, Trend]) -> tuple[Sweep, Trend]:
        last, trend = compiling.when(carry[0].iterations > 0, lambda carry: extrapolate(*carry), carry)
        begun = last.iterations

        def is_within(last: Sweep) -> Array:
            return (last.iterations == begun) | (proceed(last) & (last.iterations < begun + BLOCK))

        return jax.lax.while_loop(is_within, sweep, last), trend

    zeros = jnp.zeros(len(rewards))
    first = Sweep(jnp.int32(0), zeros if start is None else start, offered, zeros), Trend(zeros, zeros)
    last, _ = compiling.while_loop(lambda carry: proceed(carry[0]), block, first)
    iterations, values, q_values, change = last
    gain, span = (change.max() + change.min()) / 2, jnp.ptp(change)
    policy, settled = greedy(q_values, visits), is_settled(last) & jnp.isfinite(span)
    return OptimisticSolution(gain, values, q_values, rewards, policy, span, iterations, settled)


@functools.partial(jax.jit, static_argnums=0)
def _from_estimates(confidence_set: Callable[[Array, Array], ConfidenceSet], *inputs: Array) -> OptimisticSolution:
    p_hat, r_hat, p_radius, r_radius, tolerance, max_reward, allowed, visits, cap = inputs

    def solve() -> OptimisticSolution:
        rewards = jnp.maximum(r_hat, jnp.minimum(max_reward, r_hat + r_radius))
        solution = iterate(confidence_set(p_hat, p_radius), rewards, allowed, visits, tolerance, cap)
        # Values so large that rounding swallows the tolerance can stand still, with a span of 0, at a wrong gain.
        rounding = arrays.machine_epsilon() / 2 * solution.values.max()
        return solution._replace(converged=jnp.maximum(solution.span, rounding) <= tolerance)

    return compiling.as_one_kernel(solve)
