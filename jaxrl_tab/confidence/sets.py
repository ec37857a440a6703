"""Confidence sets whose maximum comes from sorting: the L1 ball, and boxes."""

import dataclasses
import math
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax
from jaxtyping import Array, ArrayLike, Float

from jaxrl_tab import checks
from jaxrl_tab.confidence.rows import ConfidenceSet, Rows, check_estimate, check_rows
from jaxrl_tab.primitives import arrays, backends


def max_l1_ball(
    p_hat: Float[ArrayLike, "*N S"], radius: Float[ArrayLike, " *N"], values: Float[ArrayLike, " S"]
) -> Float[Array, "*N S"]:
    """The distribution q with |q - p_hat|_1 <= radius that maximises q @ values.

    Half the radius moves from the worst states to the best (Jaksch, Ortner and Auer 2010, Figure 2). One
    sort serves all rows. A row of zeros, for an unvisited pair, gives all the mass to the best state.
    """
    check_rows("p_hat", p_hat, values)
    check_estimate(p_hat, "radius", radius)
    return _max_l1_ball(*map(arrays.floats, (p_hat, radius, values)))


def max_box(
    lower: Float[ArrayLike, "*N S"], upper: Float[ArrayLike, "*N S"], values: Float[ArrayLike, " S"]
) -> Float[Array, "*N S"]:
    """The distribution q with lower <= q <= upper that maximises q @ values."""
    check_rows("lower", lower, values)
    checks.shape("upper", upper, np.shape(lower))
    if not checks.is_traced(lower, upper):
        checks.number("(upper - lower)", np.subtract(upper, lower), 0)
        checks.number("the sum of lower", np.sum(lower, -1), 0, 1 + 1e-5)
        checks.number("the sum of upper", np.sum(upper, -1), 1 - 1e-5)
    return _max_box(*map(arrays.floats, (lower, upper, values)))


def l1_ball(p_hat: Float[Array, "S A S"] | Rows, radius: Float[ArrayLike, "S A"]) -> ConfidenceSet:
    """The set |q - p_hat|_1 <= radius, for a planner."""
    rows = Rows.of(p_hat)

    def maximum(values: Array) -> Array:
        # Measured from the best state, the mass that moves there adds nothing.
        top = values.max()
        return top + rows.for_each(lambda rows, radii: _skim(rows, values - top, radii / 2)[1], radius)

    return maximum


def box(lower: Float[Array, "S A S"], upper: Float[Array, "S A S"]) -> ConfidenceSet:
    """The set lower <= q <= upper, for a planner."""
    floor, room = Rows.of(lower), Rows.of(upper - lower)
    return lambda values: _fill(floor, room, values)[1]


def adaptive_box(
    lower: Float[Array, "S A S"], upper: Float[Array, "S A S"], observed: Array, slack: Float[Array, "S A"]
) -> ConfidenceSet:
    """UCRL3's box, whose support is grown only as far as optimism needs.

    With values shifted to a least of 0, F(Z) is the box's maximum on the states Z, with total mass at most
    1. Z starts as the observed successors and the best state, and takes in the next best while
    F(other states) > min(slack * span(values), F(Z)).
    """
    floor, room, seen = Rows.of(lower), Rows.of(upper - lower), Rows.of(observed).mass > 0
    n_states = lower.shape[-1]

    def maximum(values: Array) -> Array:
        least = values.min()
        gains = values - least
        rank = arrays.ranks(-gains)[:, None]

        def on(support: Array) -> Array:
            low, extra = (dataclasses.replace(rows, mass=rows.mass * support) for rows in (floor, room))
            return _fill(low, extra, gains)[1].ravel()

        # F(Z) rises and F(other states) falls as Z grows, so the stopping size is found by bisection.
        def halve(_: Any, sizes: tuple[Array, Array]) -> tuple[Array, Array]:
            low, high = sizes
            middle = (low + high) // 2
            support = seen | (rank < middle)
            grow = on(~support) > jnp.minimum(slack.ravel() * gains.max(), on(support))
            return jnp.where(grow, jnp.minimum(middle + 1, high), low), jnp.where(grow, high, middle)

        ones = jnp.ones(slack.size, jnp.int32)
        size, _ = lax.fori_loop(0, math.ceil(math.log2(n_states)), halve, (ones, n_states * ones))
        return least + on(seen | (rank < size)).reshape(slack.shape)

    return maximum


@jax.jit
def _max_l1_ball(p_hat: Array, radius: Array, values: Array) -> Array:
    rows = Rows.of(p_hat)
    kept, _ = _skim(rows, values, rows.per_row(radius) / 2)
    return dataclasses.replace(rows, mass=kept).topped_up(values)


@jax.jit
def _max_box(lower: Array, upper: Array, values: Array) -> Array:
    return _fill(Rows.of(lower), Rows.of(upper - lower), values)[0].T.reshape(lower.shape)


def _fill(floor: Rows, room: Rows, values: Array) -> tuple[Array, Array]:
    """Start at the floor and hand out the remaining mass, best states first. Return it, and its value."""
    spare = jnp.maximum(1 - arrays.fold(jnp.add, floor.mass), 0)
    given, value = _skim(room, -values, spare, removed=True)
    return floor.mass + given, floor.expectation(values) - value.reshape(floor.shape)


def _skim(rows: Rows, values: Array, amount: Array, *, removed: bool = False) -> tuple[Array, Array]:
    """Remove `amount` of each row's mass, lowest values first.

    Returns the mass that is left, or with `removed` the mass that is not, and its product with the values.
    """

    def share(mass: Array, before: Array) -> Array:
        taken = jnp.clip(amount - before, 0, mass)
        return taken if removed else mass - taken

    if rows.successors is not None:
        # With few outcomes, comparing them in pairs sorts every row at once.
        worth, index = rows.worth(values), jnp.arange(len(rows.mass))[:, None]
        earlier = (arrays.precedes(worth[k], k, worth, index) * mass for k, mass in enumerate(rows.mass))
        shares = share(rows.mass, sum(earlier, jnp.zeros_like(rows.mass)))
        return shares, arrays.fold(jnp.add, shares * worth)

    order = arrays.argsort(values)
    if not backends.current().is_cpu:
        mass = rows.mass[order]
        shares = jnp.zeros_like(mass).at[order].set(share(mass, mass.cumsum(0) - mass))
        return shares, (shares * values[:, None]).sum(0)

    # A CPU sums cumulatively ten times faster in a loop, which also reads each mass only once.
    def visit(carry: tuple[Array, Array, Array], state: Array) -> tuple[tuple[Array, Array, Array], None]:
        before, shares, value = carry
        mass = arrays.take(rows.mass, state)
        part = share(mass, before)
        return (before + mass, arrays.put(shares, (state,), part), value + part * arrays.take(values, state)), None

    zeros, unroll = jnp.zeros_like(amount), len(order) <= 16 or 4
    return lax.scan(visit, (zeros, jnp.zeros_like(rows.mass), zeros), order, unroll=unroll)[0][1:]
