"""Skipping the slow, steady stretches of extended value iteration."""

from typing import NamedTuple

import jax.numpy as jnp
from jaxtyping import Array, Float, Int

from jaxrl_tab.primitives import arrays

BLOCK = 64
"""Sweeps between extrapolations: enough for the fast errors that one stirs up to die down."""
_GROWTH = 4  # Of one stride over the last, so that a trend is trusted only about as far as it has held.


class Sweep(NamedTuple):
    """Where the iteration stands."""

    iterations: Int[Array, ""]
    values: Float[Array, " S"]
    q_values: Float[Array, "S A"]
    change: Float[Array, " S"]
    """The backup of the values, less the values."""


class Trend(NamedTuple):
    """The values and their change one block ago, each less its mean."""

    values: Float[Array, " S"]
    change: Float[Array, " S"]


def extrapolate(last: Sweep, before: Trend) -> tuple[Sweep, Trend]:
    """Carry the values on in the direction of the last block, to where the change should be least.

    This is the secant method, or Anderson's acceleration with a memory of one.
    """
    now = Trend(last.values - last.values.mean(), last.change - last.change.mean())
    direction, progress = now.values - before.values, before.change - now.change
    # A change that barely moved gives no secant, only the sign that the end is far.
    is_steady = jnp.ptp(progress) <= jnp.ptp(now.change) / _GROWTH
    stride = jnp.where(is_steady, _GROWTH, (now.change * progress).sum() / (progress**2).sum())
    # If the gain differs between states the values grow without end, and their rounding would soon hide the choice
    # of action. So they stop where half their digits are left for it.
    room = abs(last.change).max() / (8 * arrays.machine_epsilon() ** 0.5) - last.values.max()
    stride = jnp.minimum(jnp.minimum(stride, _GROWTH), room / jnp.ptp(direction))
    return last._replace(values=last.values + jnp.where(stride > 0, stride, 0) * direction), now
