"""Roots of many one-dimensional functions at once."""

from collections.abc import Callable
from typing import NamedTuple

import jax.numpy as jnp
from jax import Array, lax

_NEWTON_STEPS = 12  # A root that takes more is not one on which Newton's method is fast.
_BISECTIONS = 64  # One for each bit of a float64.


class _Search(NamedTuple):
    iterations: Array
    x: Array
    below: Array
    """With `above`, a bracket around each root."""
    above: Array
    is_moving: Array


def increasing_root(
    value_and_slope: Callable[[Array], tuple[Array, Array]],
    low: Array,
    high: Array,
    guess: Array,
    tolerance: Array | float,
) -> Array:
    """Where each increasing function crosses zero in [low, high], or the nearer end if it does not.

    Newton's method inside a shrinking bracket. Stragglers are finished by bisection, so it always converges.
    """

    def step(now: _Search) -> _Search:
        value, slope = value_and_slope(now.x)
        below, above = jnp.where(value <= 0, now.x, now.below), jnp.where(value >= 0, now.x, now.above)
        newton = jnp.clip(now.x - value / slope, low, high)
        is_trusted = (below <= newton) & (newton <= above) & (now.iterations < _NEWTON_STEPS)
        x = jnp.where(now.is_moving, jnp.where(is_trusted, newton, (below + above) / 2), now.x)
        return _Search(now.iterations + 1, x, below, above, is_moving=abs(x - now.x) > tolerance)

    def proceed(now: _Search) -> Array:
        return now.is_moving.any() & (now.iterations < _NEWTON_STEPS + _BISECTIONS)

    return lax.while_loop(proceed, step, _Search(jnp.int32(0), jnp.clip(guess, low, high), low, high, low < high)).x
