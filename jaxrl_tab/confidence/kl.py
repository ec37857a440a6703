"""The Kullback-Leibler ball (Filippi, Cappé and Garivier 2010).

Let an outcome's *gap* be how far its value lies below the best value among the outcomes observed. By Lagrange's method,
the best q in the ball has, on the observed outcomes,

    q proportional to p_hat / (x + gap),

for one number x > 0. Its divergence is f(x) = E log(x + gap) + log E 1 / (x + gap), with means under p_hat, and f falls
as x grows. So x solves f(x) = radius. But if the best of all states was never observed, x may not go below that
state's *headroom* over the observed ones. If x stops there, the radius that is left over moves mass to that state.
"""

import dataclasses
from typing import NamedTuple

import jax
import jax.numpy as jnp
from jaxtyping import Array, ArrayLike, Float

from jaxrl_tab.confidence.rows import (
    ConfidenceSet,
    Rows,
    at_successors,
    check_estimate,
    check_rows,
    for_each_row,
    with_rest_on_best_state,
)
from jaxrl_tab.primitives import arrays, roots

_LARGEST_RADIUS = 1e4  # As good as infinite, since exp(-radius) has underflowed long before.
_LEAST_X = 4  # In ulps of the mean gap. A smaller x would be lost when it is added to that.
_AT_LOWER_END = 1.001  # x is found through its logarithm, so it comes back only within such a factor of an end.


def max_kl_ball(
    p_hat: Float[ArrayLike, "*N S"], radius: Float[ArrayLike, " *N"], values: Float[ArrayLike, " S"]
) -> Float[Array, "*N S"]:
    """Find the distribution q with KL(p_hat || q) <= radius that maximises q @ values.

        KL(p || q) = sum_s p(s) log(p(s) / q(s))

    Unlike the L1 ball, this one never takes all the mass from a state that has been observed. The method is that of
    [Filippi, Cappé and Garivier 2010](https://arxiv.org/abs/1004.5229).

    Args:
        p_hat: Estimated distributions, with any leading axes. A row of zeros marks an unvisited pair, and gives all
            the mass to the best state.
        radius: One for each row, or one for all.
        values: One for each state.

    Returns:
        The best distribution for each row.

    Raises:
        ValueError: If the shapes do not fit, a row sums to neither 1 nor 0, or a radius is negative.

    Examples:
        >>> p_hat, values = np.array([0.5, 0.3, 0.2, 0.0]), np.arange(4.0)
        >>> print(f"{np.array(jt.max_kl_ball(p_hat, 0.1, values)) @ values:.2f}")  # Under p_hat it is 0.7.
        1.07
    """
    check_rows("p_hat", p_hat, values)
    check_estimate(p_hat, "radius", radius)
    return _max_kl_ball(*map(arrays.floats, (p_hat, radius, values)))


def kl_ball(p_hat: Float[Array, "S A S"] | Rows, radius: Float[ArrayLike, "S A"]) -> ConfidenceSet:
    """Make KL-UCRL's set, KL(p_hat || q) <= radius, for a planner. Unlike `max_kl_ball`, it checks nothing.

    Args:
        p_hat: Estimated transitions, as a table or as `Rows`. A row of zeros may lead anywhere.
        radius: One for each pair, or one for all.

    Returns:
        The function from values to each pair's largest q @ values.

    Examples:
        >>> plausible = jt.confidence.kl_ball(jnp.array([[[1.0, 0.0]]]), 0.1)
        >>> print(np.array(jax.jit(plausible)(jnp.array([0.0, 1.0]))).round(3))  # 1 - exp(-0.1)
        [[0.095]]
    """
    rows = Rows.of(p_hat)

    def maximum(values: Array) -> Array:
        top = values.max()

        def of_rows(rows: Rows, radii: Array) -> Array:
            # Measured from the best state, the mass that moves there adds nothing.
            return _best_on_observed(rows, radii, values).expectation(values - top)

        return top + for_each_row(rows, of_rows, radius)

    return maximum


@jax.jit
def _max_kl_ball(p_hat: Array, radius: Array, values: Array) -> Array:
    rows = Rows.of(p_hat)
    return with_rest_on_best_state(_best_on_observed(rows, rows.per_row(radius), values), values)


class _Ratios(NamedTuple):
    """The terms of f at one x."""

    ratio: Float[Array, "K N"]
    """(x + gap) / (x + mean gap), whose mean is 1. In these, f = E log ratio + log E 1 / ratio."""
    deviation: Float[Array, "K N"]
    """ratio - 1, computed apart so that it keeps its digits when it is small."""
    mean_log: Float[Array, " N"]
    """E log ratio."""


def _best_on_observed(rows: Rows, radius: Array, values: Array) -> Rows:
    """The best q's mass on the observed outcomes. The rest belongs to the best state."""
    p, own_values, machine_epsilon = rows.mass, at_successors(rows, values), arrays.machine_epsilon()

    def mean(terms: Array) -> Array:
        return arrays.fold(jnp.add, p * terms)

    # Gaps, x and the headroom are measured in units of the row's largest gap.
    best_seen = arrays.fold(jnp.maximum, jnp.where(p > 0, own_values, values.min()))
    gaps = jnp.where(p > 0, best_seen - own_values, 0)
    largest_gap = arrays.fold(jnp.maximum, gaps)
    has_no_gap = largest_gap == 0
    unit = jnp.where(has_no_gap, 1, largest_gap)
    gaps = gaps / unit
    mean_gap, headroom = mean(gaps), (values.max() - best_seen) / unit
    target = jnp.clip(radius, machine_epsilon**2, _LARGEST_RADIUS)

    def ratios_at(x: Array) -> _Ratios:
        ratio, deviation = (x + gaps) / (x + mean_gap), (gaps - mean_gap) / (x + mean_gap)
        # Near 1, the deviation gives back what rounding took from the ratio. Near 0, the ratio is the more accurate.
        log_ratio = jnp.log(ratio) + jnp.where(ratio > 0.5, (deviation - (ratio - 1)) / ratio, 0)
        return _Ratios(ratio, deviation, mean(log_ratio))

    def equation(log_x: Array) -> tuple[Array, Array]:
        """log(target / f) and its slope. Against log x it is nearly a line, which suits Newton's method."""
        x = jnp.exp(log_x)
        ratio, deviation, mean_log = ratios_at(x)
        curvature = mean(deviation * deviation / ratio)  # E 1 / ratio - 1, with nothing to cancel.
        f = jnp.maximum(mean_log + jnp.log1p(curvature), machine_epsilon**3)
        fall_of_f = x / (x + mean_gap) * mean((deviation / ratio + curvature) ** 2) / (1 + curvature)
        return jnp.log(target / f), fall_of_f / f

    least = jnp.maximum(headroom, _LEAST_X * machine_epsilon * jnp.where(has_no_gap, 1, mean_gap))
    most = jnp.where(has_no_gap, least, jnp.maximum(least, 0.5 / jnp.sqrt(target)))  # f(x) <= 1 / (4 x^2)
    guess = jnp.sqrt(mean((gaps - mean_gap) ** 2) / (2 * target))  # For large x, f(x) is variance / (2 x^2).
    x = jnp.exp(roots.increasing_root(equation, jnp.log(least), jnp.log(most), jnp.log(guess), machine_epsilon**0.5))

    found = ratios_at(x)
    weights, scale_on_the_ball = p / found.ratio, jnp.exp(found.mean_log - target)
    scale_to_one = 1 / jnp.maximum(arrays.fold(jnp.add, weights), machine_epsilon)
    # Mass leaves the observed outcomes only if x stopped at its lower end.
    scale = jnp.where(x < least * _AT_LOWER_END, jnp.minimum(scale_on_the_ball, scale_to_one), scale_to_one)
    is_already_best = (has_no_gap & (headroom == 0)) | (radius == 0)
    return dataclasses.replace(rows, mass=jnp.where(is_already_best, p, weights * scale))
