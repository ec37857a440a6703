"""Confidence sets whose maximum comes from sorting: the L1 ball, and boxes."""

import dataclasses
import math
from collections.abc import Callable
from typing import Literal, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax
from jaxtyping import Array, ArrayLike, Bool, Float, Int

from jaxrl_tab import checks
from jaxrl_tab.confidence.rows import (
    ConfidenceSet,
    Rows,
    at_successors,
    check_estimate,
    check_rows,
    for_each_row,
    with_rest_on_best_state,
)
from jaxrl_tab.primitives import arrays, backends

_SUM_TOLERANCE = 1e-5  # For the rounding of a sum of float32 probabilities.
_ALL_UNROLLED, _UNROLLED_OTHERWISE = 16, 4  # States in one turn of a loop. More would take too long to compile.


def max_l1_ball(
    p_hat: Float[ArrayLike, "*N S"], radius: Float[ArrayLike, " *N"], values: Float[ArrayLike, " S"]
) -> Float[Array, "*N S"]:
    """Find the distribution q with |q - p_hat|_1 <= radius that maximises q @ values.

    Half the radius moves from the worst states to the best
    ([Jaksch, Ortner and Auer 2010](https://jmlr.org/papers/v11/jaksch10a.html), Figure 2). One sort serves all rows.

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
        >>> print(np.array(jt.max_l1_ball(p_hat, 0.4, values)).round(2))
        [0.3 0.3 0.2 0.2]
    """
    check_rows("p_hat", p_hat, values)
    check_estimate(p_hat, "radius", radius)
    return _max_l1_ball(*map(arrays.floats, (p_hat, radius, values)))


def max_box(
    lower: Float[ArrayLike, "*N S"], upper: Float[ArrayLike, "*N S"], values: Float[ArrayLike, " S"]
) -> Float[Array, "*N S"]:
    """Find the distribution q with lower <= q <= upper that maximises q @ values.

    Each state starts at its lower end, and the remaining mass is handed out with the best states first.

    Args:
        lower: The least probability of each state, with any leading axes.
        upper: The largest, in the same shape.
        values: One for each state.

    Returns:
        The best distribution for each row.

    Raises:
        ValueError: If the shapes do not fit, or a box holds no distribution.

    Examples:
        >>> lower, upper = np.array([0.4, 0.2, 0.1, 0.0]), np.array([0.6, 0.4, 0.3, 0.1])
        >>> print(np.array(jt.max_box(lower, upper, np.arange(4.0))).round(2))
        [0.4 0.2 0.3 0.1]
    """
    check_rows("lower", lower, values)
    checks.shape("upper", upper, np.shape(lower))
    if not checks.is_traced(lower, upper):
        checks.number("(upper - lower)", np.subtract(upper, lower), 0)
        checks.number("the sum of lower", np.sum(lower, -1), 0, 1 + _SUM_TOLERANCE)
        checks.number("the sum of upper", np.sum(upper, -1), 1 - _SUM_TOLERANCE)
    return _max_box(*map(arrays.floats, (lower, upper, values)))


def l1_ball(p_hat: Float[Array, "S A S"] | Rows, radius: Float[ArrayLike, "S A"]) -> ConfidenceSet:
    """Make UCRL2's set, |q - p_hat|_1 <= radius, for a planner. Unlike `max_l1_ball`, it checks nothing.

    Args:
        p_hat: Estimated transitions, as a table or as `Rows`. A row of zeros may lead anywhere.
        radius: One for each pair, or one for all.

    Returns:
        The function from values to each pair's largest q @ values.

    Examples:
        >>> plausible = jt.confidence.l1_ball(jnp.array([[[0.5, 0.5]], [[1.0, 0.0]]]), 0.5)
        >>> print(jax.jit(plausible)(jnp.array([0.0, 1.0])).ravel())
        [0.75 0.25]
    """
    rows = Rows.of(p_hat)

    def maximum(values: Array) -> Array:
        top = values.max()

        def of_rows(rows: Rows, radii: Array) -> Array:
            # Measured from the best state, the mass that moves there adds nothing.
            return _split_off_worst(rows, values - top, radii / 2, want="rest").value

        return top + for_each_row(rows, of_rows, radius)

    return maximum


def box(lower: Float[Array, "S A S"], upper: Float[Array, "S A S"]) -> ConfidenceSet:
    """Make the set lower <= q <= upper, for a planner. Unlike `max_box`, it checks nothing.

    Args:
        lower: The least plausible probability of each transition.
        upper: The largest.

    Returns:
        The function from values to each pair's largest q @ values.

    Examples:
        >>> plausible = jt.confidence.box(jnp.zeros((2, 1, 2)), jnp.full((2, 1, 2), 0.75))
        >>> print(jax.jit(plausible)(jnp.array([0.0, 1.0])).ravel())
        [0.75 0.75]
    """
    lower_ends, widths = Rows.of(lower), Rows.of(upper - lower)
    return lambda values: _fill_best_first(lower_ends, widths, values).value


def adaptive_box(
    lower: Float[Array, "S A S"],
    upper: Float[Array, "S A S"],
    observed: Bool[Array, "S A S"],
    slack: Float[Array, "S A"],
) -> ConfidenceSet:
    """Make UCRL3's box, which lets a pair lead to states not yet seen only as far as optimism needs.

    Shift the values to a least of 0, and let F(Z) be the box's maximum on a set Z of states, with a total mass of at
    most 1. The *support* Z starts as the observed next states and the best state. It takes in the next best while

        F(the other states) > min(slack * span(values), F(Z)).

    The source is [Bourel, Maillard and Talebi 2020](https://arxiv.org/abs/2004.09656).

    Args:
        lower: The least plausible probability of each transition.
        upper: The largest.
        observed: Which transitions have occurred.
        slack: For each pair, how much optimism may be given up, as a share of the span. A negative one gives `box`.

    Returns:
        The function from values to each pair's F(Z), shifted back.

    Examples:
        >>> lower, upper = jnp.zeros((1, 1, 3)), jnp.array([[[1.0, 0.125, 0.25]]])
        >>> observed, values = jnp.array([[[True, False, False]]]), jnp.array([0.0, 1.0, 2.0])
        >>> plausible = jt.confidence.adaptive_box(lower, upper, observed, slack=jnp.array([[0.1]]))
        >>> print(jax.jit(plausible)(values))  # State 1 could add only 0.125, so it is left out.
        [[0.5]]
    """
    lower_ends, widths, is_seen = Rows.of(lower), Rows.of(upper - lower), Rows.of(observed).mass > 0
    n_states = lower.shape[-1]

    def maximum(values: Array) -> Array:
        least = values.min()
        heights = values - least
        rank = arrays.ranks(-heights)[:, None]

        def maximum_on(states: Array) -> Array:
            own_lower, own_widths = (
                dataclasses.replace(rows, mass=rows.mass * states) for rows in (lower_ends, widths)
            )
            return _fill_best_first(own_lower, own_widths, heights).value.ravel()

        def must_grow(size: Array) -> Array:
            support = is_seen | (rank < size)
            return maximum_on(~support) > jnp.minimum(slack.ravel() * heights.max(), maximum_on(support))

        ones = jnp.ones(slack.size, jnp.int32)
        size = support_size(must_grow, least=ones, most=n_states * ones, n_states=n_states)
        return least + maximum_on(is_seen | (rank < size)).reshape(slack.shape)

    return maximum


class _Bracket(NamedTuple):
    low: Int[Array, " N"]
    high: Int[Array, " N"]


def support_size(must_grow: Callable[[Array], Array], *, least: Array, most: Array, n_states: int) -> Int[Array, " N"]:
    """The size at which each row's support stops growing. A larger one never must grow again, so bisection finds it."""

    def halve(_: Array, sizes: _Bracket) -> _Bracket:
        middle = (sizes.low + sizes.high) // 2
        grows = must_grow(middle)
        low = jnp.where(grows, jnp.minimum(middle + 1, sizes.high), sizes.low)
        return _Bracket(low, high=jnp.where(grows, sizes.high, middle))

    return lax.fori_loop(0, math.ceil(math.log2(n_states)), halve, _Bracket(least, most)).low


@jax.jit
def _max_l1_ball(p_hat: Array, radius: Array, values: Array) -> Array:
    rows = Rows.of(p_hat)
    kept = _split_off_worst(rows, values, rows.per_row(radius) / 2, want="rest")
    return with_rest_on_best_state(dataclasses.replace(rows, mass=kept.mass), values)


@jax.jit
def _max_box(lower: Array, upper: Array, values: Array) -> Array:
    return _fill_best_first(Rows.of(lower), Rows.of(upper - lower), values).mass.T.reshape(lower.shape)


class _Masses(NamedTuple):
    mass: Float[Array, "K N"]
    value: Array
    """For each row, mass @ values."""


class _Visiting(NamedTuple):
    worse_mass: Float[Array, " N"]
    """Of the states visited so far."""
    part: _Masses


def _fill_best_first(lower_ends: Rows, widths: Rows, values: Array) -> _Masses:
    """Start at the lower ends and hand out the remaining mass, best states first."""
    remaining = jnp.maximum(1 - arrays.fold(jnp.add, lower_ends.mass), 0)
    added = _split_off_worst(widths, -values, remaining, want="worst")  # Under -values, the best states are the worst.
    return _Masses(lower_ends.mass + added.mass, lower_ends.expectation(values) - added.value.reshape(lower_ends.shape))


def _split_off_worst(rows: Rows, values: Array, amount: Array, *, want: Literal["worst", "rest"]) -> _Masses:
    """Split each row into the `amount` of its mass that has the lowest values, and the rest. Return one of the two."""

    def wanted_part(mass: Array, worse_mass: Array) -> Array:
        """Of an outcome's mass, given the mass of all the outcomes that are worse."""
        split_off = jnp.clip(amount - worse_mass, 0, mass)
        return split_off if want == "worst" else mass - split_off

    if rows.successors is not None:
        # With few outcomes, comparing them in pairs sorts every row at once.
        own_values, index = at_successors(rows, values), jnp.arange(len(rows.mass))[:, None]
        if_worse = (arrays.precedes(own_values[k], k, own_values, index) * mass for k, mass in enumerate(rows.mass))
        part = wanted_part(rows.mass, sum(if_worse, jnp.zeros_like(rows.mass)))
        return _Masses(part, arrays.fold(jnp.add, part * own_values))

    order = arrays.argsort(values)
    if not backends.current().is_cpu:
        mass = rows.mass[order]
        part = jnp.zeros_like(mass).at[order].set(wanted_part(mass, mass.cumsum(0) - mass))
        return _Masses(part, (part * values[:, None]).sum(0))

    # A CPU sums cumulatively ten times faster in a loop, which also reads each mass only once.
    def visit(so_far: _Visiting, state: Array) -> tuple[_Visiting, None]:
        mass = arrays.take(rows.mass, state)
        own = wanted_part(mass, so_far.worse_mass)
        worse_mass = so_far.worse_mass + mass
        part = _Masses(
            arrays.put(so_far.part.mass, (state,), own), so_far.part.value + own * arrays.take(values, state)
        )
        return _Visiting(worse_mass, part), None

    zeros = jnp.zeros_like(amount)
    start = _Visiting(worse_mass=zeros, part=_Masses(jnp.zeros_like(rows.mass), value=zeros))
    end, _ = lax.scan(visit, start, order, unroll=True if len(order) <= _ALL_UNROLLED else _UNROLLED_OTHERWISE)
    return end.part
