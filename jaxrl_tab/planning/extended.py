"""Extended value iteration: planning in the best model that a confidence set allows."""

import functools
from collections.abc import Callable
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, ArrayLike, Bool, Float, Int

from jaxrl_tab import checks
from jaxrl_tab.confidence import ConfidenceSet, l1_ball
from jaxrl_tab.confidence.rows import check_estimate, check_radius
from jaxrl_tab.planning.backups import APERIODICITY, greedy
from jaxrl_tab.planning.extrapolation import PERIOD, Trend, extrapolate
from jaxrl_tab.primitives import arrays, compiling

MAX_ITERATIONS = 100_000
# One iteration rounds by a few ulps. An almost periodic chain piles up the rounding of several, for ever, so a run that
# has gone on for long is allowed more.
_ULPS_AT_FIRST, _ULPS_AFTER_LONG = 4, 16
_LONG = 8 * PERIOD


class OptimisticSolution(NamedTuple):
    """What `extended_value_iteration` returns.

    Examples:
        >>> p_hat, r_hat = jt.envs.two_state().to_arrays()
        >>> solution = jt.extended_value_iteration(p_hat, r_hat, p_radius=0.1, r_radius=0.1)
        >>> print(np.array(solution.rewards[:, 0]).round(2), solution.policy, solution.converged)
        [1.  0.6] [0 0] True
    """

    gain: Float[Array, ""]
    """Within `span / 2` of the largest gain of any plausible model."""
    values: Float[Array, " S"]
    """The optimistic bias, with least entry 0."""
    q_values: Float[Array, "S A"]
    """Optimistic reward plus optimistic next value; -inf for actions that are not allowed."""
    rewards: Float[Array, "S A"]
    """The optimistic rewards."""
    policy: Int[Array, " S"]
    """The greedy action in each state."""
    span: Float[Array, ""]
    """The span of the last change in the values."""
    iterations: Int[Array, ""]
    """How many backups it took."""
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
    """Find the policy of largest gain, when it may also choose its model from among the plausible ones.

    This is UCRL2's planner ([Jaksch, Ortner and Auer 2010](https://jmlr.org/papers/v11/jaksch10a.html), Section 3.1).
    With q ranging over the plausible rows of a pair, one backup is

        u'(s) = max_a [max(r_hat, min(max_reward, r_hat + r_radius)) + max_q q @ u].

    It starts from u = 0 and stops once span(u' - u) < tolerance. Each iteration moves 90% of the way to u', which
    is the aperiodicity transform: the gain stays, and periodic models converge. It is not differentiable.

    Args:
        p_hat: Estimated transitions. A row of zeros marks an unvisited pair.
        r_hat: Estimated mean rewards.
        p_radius: The size of each pair's set of transitions.
        r_radius: How far each mean reward may lie above its estimate.
        tolerance: On the span, in units of reward.
        allowed: The actions that each state offers; by default all.
        max_reward: Where optimism about rewards ends; `inf` for nowhere. An estimate above it is kept as it is.
        visits: Among tied actions the least visited is taken, and then the lowest index.
        max_iterations: The cap on iterations.
        confidence_set: Makes the set from `p_hat` and `p_radius`: `l1_ball`, `kl_ball`, or your own.

    Returns:
        The optimistic gain, values and policy. Check `converged`: if even the best plausible model's gain differs
            between states, the iteration runs to its cap.

    Raises:
        ValueError: If a shape is wrong, a row of `p_hat` sums to neither 1 nor 0, a radius is negative, or a state
            has no allowed action.

    Examples:
        >>> p_hat, r_hat = jt.envs.two_state().to_arrays()  # Its gain is 0.95.
        >>> print(f"{jt.extended_value_iteration(p_hat, r_hat, p_radius=0.1, r_radius=0.1).gain:.2f}")
        0.98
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
        check_radius("r_radius", r_radius)
        checks.scalar("max_reward", np.minimum(max_reward, checks.MAX_REWARD))  # inf is fine.
        checks.number("the number of allowed actions in state ", np.sum(allowed, -1), 1)
    return _from_estimates(
        confidence_set,
        p_hat=arrays.floats(p_hat),
        r_hat=arrays.floats(r_hat),
        p_radius=arrays.floats(p_radius),
        r_radius=arrays.floats(r_radius),
        tolerance=arrays.floats(tolerance),
        max_reward=arrays.floats(max_reward),
        allowed=jnp.asarray(allowed, bool),
        visits=jnp.asarray(visits),
        max_iterations=checks.count("max_iterations", max_iterations),
    )


class _Iterate(NamedTuple):
    """Values, and what one backup makes of them."""

    iterations: Int[Array, ""]
    values: Float[Array, " S"]
    q_values: Float[Array, "S A"]
    change: Float[Array, " S"]
    """The backup of the values, less the values."""


class _Period(NamedTuple):
    """Where the iteration stands between two extrapolations."""

    reached: _Iterate
    trend: Trend


def iterate(
    plausible: ConfidenceSet,
    rewards: Array,
    allowed: Array,
    visits: Array,
    tolerance: ArrayLike,
    max_iterations: ArrayLike = MAX_ITERATIONS,
    *,
    span_bound: ArrayLike | None = None,
    start: Array | None = None,
) -> OptimisticSolution:
    """The loop that every optimistic agent shares, from the values `start` or from 0.

    SCAL's `span_bound` truncates each backup. A span that is mere rounding, which more iterations could not reduce,
    also counts as converged here.

    Where two parts of a model have almost the same gain, backups alone need about 1 / (the difference) iterations. So
    the values are extrapolated every `PERIOD` of them. The stopping rule holds however the values were reached.
    """
    allowed_rewards = jnp.where(allowed, rewards, -jnp.inf)

    def back_up(last: _Iterate) -> _Iterate:
        values = last.values + APERIODICITY * last.change
        values = values - values.min()
        q_values = allowed_rewards + plausible(values)
        backup = arrays.fold(jnp.maximum, q_values, -1)
        if span_bound is not None:
            backup = jnp.minimum(backup, backup.min() + span_bound)
        return _Iterate(last.iterations + 1, values, q_values, change=backup - values)

    def is_settled(last: _Iterate) -> Array:
        ulps = jnp.where(last.iterations < _LONG, _ULPS_AT_FIRST, _ULPS_AFTER_LONG)
        rounding = ulps * arrays.machine_epsilon() * (last.values + abs(last.change)).max()
        return jnp.ptp(last.change) <= jnp.maximum(tolerance, rounding)

    def proceed(last: _Iterate) -> Array:
        is_unsettled = ~is_settled(last) & jnp.isfinite(last.change[0])
        return (last.iterations == 0) | (is_unsettled & (last.iterations < max_iterations))

    def jump(last: _Period) -> _Period:
        values, trend = extrapolate(last.reached.values, last.reached.change, last.trend)
        return _Period(last.reached._replace(values=values), trend)

    def run_period(last: _Period) -> _Period:
        first, trend = compiling.when(last.reached.iterations > 0, jump, last)

        def is_within(now: _Iterate) -> Array:
            # After a jump the change is out of date, so there is always one backup.
            is_first = now.iterations == first.iterations
            return is_first | (proceed(now) & (now.iterations < first.iterations + PERIOD))

        return _Period(jax.lax.while_loop(is_within, back_up, first), trend)

    zeros = jnp.zeros(len(rewards))
    blank = _Iterate(jnp.int32(0), values=zeros if start is None else start, q_values=allowed_rewards, change=zeros)
    first_period = _Period(blank, Trend(values=zeros, change=zeros))
    end = compiling.while_loop(lambda last: proceed(last.reached), run_period, first_period).reached
    gain, span = (end.change.max() + end.change.min()) / 2, jnp.ptp(end.change)
    return OptimisticSolution(
        gain=gain,
        values=end.values,
        q_values=end.q_values,
        rewards=rewards,
        policy=greedy(end.q_values, visits),
        span=span,
        iterations=end.iterations,
        converged=is_settled(end) & jnp.isfinite(span),
    )


@functools.partial(jax.jit, static_argnums=0)
def _from_estimates(
    confidence_set: Callable[[Array, Array], ConfidenceSet],
    *,
    p_hat: Array,
    r_hat: Array,
    p_radius: Array,
    r_radius: Array,
    tolerance: Array,
    max_reward: Array,
    allowed: Array,
    visits: Array,
    max_iterations: int,
) -> OptimisticSolution:
    def solve() -> OptimisticSolution:
        rewards = jnp.maximum(r_hat, jnp.minimum(max_reward, r_hat + r_radius))
        solution = iterate(confidence_set(p_hat, p_radius), rewards, allowed, visits, tolerance, max_iterations)
        # Values so large that rounding swallows the tolerance can stand still, with a span of 0, at a wrong gain.
        rounding = arrays.machine_epsilon() / 2 * solution.values.max()
        return solution._replace(converged=jnp.maximum(solution.span, rounding) <= tolerance)

    return compiling.as_one_kernel(solve)
