"""A model's reward range: the bounds that learners are told, which must hold every reward that can be paid."""

from typing import NamedTuple

import jax
import numpy as np
from jaxtyping import Array

from jaxrl_tab import checks
from jaxrl_tab.mdp import storage
from jaxrl_tab.mdp.conversions import AnyArray
from jaxrl_tab.mdp.storage import LongRows

ROUNDING = 4 * float(np.finfo(np.float32).eps)  # How far a few operations in float32 may move a number, relatively.


class Extremes(NamedTuple):
    """The least and the greatest reward that can be paid, for each model of a stack."""

    least: AnyArray
    greatest: AnyArray


def extremes(probabilities: AnyArray, rewards: AnyArray, allowed: AnyArray, long_rows: LongRows | None) -> Extremes:
    """The extremes of the rewards in a model's tables, leaving out padding and the pairs that are not allowed."""
    xp = checks.namespace(probabilities, rewards, allowed, long_rows)

    def among(is_possible: AnyArray, table: AnyArray, axes: tuple[int, ...]) -> Extremes:
        return Extremes(xp.where(is_possible, table, xp.inf).min(axes), xp.where(is_possible, table, -xp.inf).max(axes))

    if rewards.shape[-1] == 1:
        return among(allowed[..., None], rewards, (-3, -2, -1))
    ordinary = among(allowed[..., None] & (probabilities > 0), rewards, (-3, -2, -1))
    if long_rows is None:
        return ordinary
    is_allowed = storage.at_pairs(allowed, long_rows.pairs)
    long = among(is_allowed[..., None] & (long_rows.probabilities > 0), long_rows.rewards, (-2, -1))
    return Extremes(xp.minimum(ordinary.least, long.least), xp.maximum(ordinary.greatest, long.greatest))


def default(paid: Extremes) -> AnyArray:
    """(0, 1) if the rewards fit. Otherwise from the least to the greatest, or to 0 if those are equal."""
    xp = checks.namespace(paid)
    fits, all_equal = (paid.least >= 0) & (paid.greatest <= 1), paid.least == paid.greatest
    low = xp.where(all_equal, xp.minimum(paid.least, 0), paid.least)
    high = xp.where(all_equal, xp.maximum(paid.greatest, 0), paid.greatest)
    return xp.stack([xp.where(fits, 0.0, low), xp.where(fits, 1.0, high)], -1)


def holds(reward_range: AnyArray, paid: Extremes) -> AnyArray:
    """Whether a range holds the rewards, to rounding."""
    xp = checks.namespace(reward_range)
    low, high = reward_range[..., 0], reward_range[..., 1]
    slack = ROUNDING * (xp.abs(low) + xp.abs(high))
    return (paid.least >= low - slack) & (paid.greatest <= high + slack)


def fitted(reward_range: AnyArray, paid: Extremes) -> AnyArray:
    """The given range if it holds the rewards, widened by any rounding. Otherwise the default range."""
    xp = checks.namespace(reward_range, paid)
    low, high = xp.minimum(reward_range[..., 0], paid.least), xp.maximum(reward_range[..., 1], paid.greatest)
    return xp.where(holds(reward_range, paid)[..., None], xp.stack([low, high], -1), default(paid))


@jax.jit
def fitted_when_traced(
    reward_range: Array, *, probabilities: Array, rewards: Array, allowed: Array, long_rows: LongRows | None = None
) -> AnyArray:
    """`fitted` for tables that cannot be inspected, and so cannot be refused. No gradient reaches them."""
    paid = extremes(*jax.lax.stop_gradient((probabilities, rewards, allowed, long_rows)))
    return fitted(reward_range, paid).astype(reward_range.dtype)
