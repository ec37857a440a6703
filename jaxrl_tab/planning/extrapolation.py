"""Skipping the slow, steady stretches of extended value iteration.

Where two parts of a model have almost the same gain, their values drift apart by that small difference in each
iteration, and nothing else happens until the gap is large enough to change an action. So now and then the values jump
ahead along the line on which they have been moving.
"""

from typing import NamedTuple

import jax.numpy as jnp
from jaxtyping import Array, Float

from jaxrl_tab.primitives import arrays

PERIOD = 64
"""Iterations between extrapolations: enough for the fast errors that one stirs up to die down."""
_LONGEST_JUMP = 4  # As a multiple of the last period's move, so that a trend is trusted about as far as it has held.
_SPARE_DIGITS = 8  # The values stay this many times below the size at which half their digits would be lost.


class Trend(NamedTuple):
    """The values and their change one period ago, each less its mean."""

    values: Float[Array, " S"]
    change: Float[Array, " S"]


def extrapolate(values: Float[Array, " S"], change: Float[Array, " S"], before: Trend) -> tuple[Array, Trend]:
    """Carry the values on in the direction of the last period, to where their change should be most even.

    This is the secant method, or Anderson's acceleration with a memory of one. It returns the new values, and the
    trend to pass in next time.
    """
    now = Trend(values - values.mean(), change - change.mean())
    direction, progress = now.values - before.values, before.change - now.change
    secant_jump = (now.change * progress).sum() / (progress**2).sum()
    # A change that barely moved gives no secant, only the sign that the end is far.
    is_steady = jnp.ptp(progress) <= jnp.ptp(now.change) / _LONGEST_JUMP
    jump = jnp.minimum(jnp.where(is_steady, _LONGEST_JUMP, secant_jump), _LONGEST_JUMP)
    # If the gain differs between states the values grow without end, and their rounding would soon hide the choice
    # of action. So they stop where half their digits are left for it.
    largest_safe_value = abs(change).max() / (_SPARE_DIGITS * arrays.machine_epsilon() ** 0.5)
    jump = jnp.minimum(jump, (largest_safe_value - values.max()) / jnp.ptp(direction))
    return values + jnp.where(jump > 0, jump, 0) * direction, now
