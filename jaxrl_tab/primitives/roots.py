"""Roots of many one-dimensional functions at once."""

from collections.abc import Callable
from typing import Any

import jax.numpy as jnp
from jax import Array, lax

_NEWTON_STEPS = 12
_BISECTIONS = 64


def increasing_root(
    value_and_slope: Callable[[Array], tuple[Array, Array]], low: Array, high: Array, guess: Array, tolerance: Any
) -> Array:
    """Where each increasing function crosses zero in [low, high], or the nearer end if it does not.

    Newton's method inside a shrinking bracket. Stragglers are finished by bisection, so it always converges.
    """

    def step(carry: Any) -> Any:
        turn, x, below, above, moving = carry
        value, slope = value_and_slope(x)
        below, above = jnp.where(value <= 0, x, below), jnp.where(value >= 0, x, above)
        newton = jnp.clip(x - value / slope, low, high)
        trusted = (below <= newton) & (newton <= above) & (turn < _NEWTON_STEPS)
        following = jnp.where(moving, jnp.where(trusted, newton, (below + above) / 2), x)
        return turn + 1, following, below, above, abs(following - x) > tolerance

    def proceed(carry: Any) -> Array:
        return carry[-1].any() & (carry[0] < _NEWTON_STEPS + _BISECTIONS)

    return lax.while_loop(proceed, step, (jnp.int32(0), jnp.clip(guess, low, high), low, high, low < high))[1]
