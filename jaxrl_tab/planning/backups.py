"""The backup, r + P @ values, which every planner is built from; its rounding; and the greedy choice after it."""

from collections.abc import Callable
from typing import NamedTuple

import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, ArrayLike, Float, Int, PyTree

from jaxrl_tab import checks
from jaxrl_tab.mdp import MDP
from jaxrl_tab.planning import dispatch, outcomes
from jaxrl_tab.primitives import arrays, compiling

APERIODICITY = 0.9
"""The share of a backup's change that an iteration takes. With all of it, a periodic model would swing for ever."""
_TIE_ULPS = 4  # Action values this many units in the last place apart may be equal but for rounding.
_ROUNDINGS_OF_VALUES = 4  # Machine epsilons, for the few operations that turn an iterate into discounted values.
_ROUNDINGS_OF_A_TERM = 3  # That of the stored probability, of the number that it multiplies, and of their product.


class Discount(NamedTuple):
    """A discount, with 1 - discount kept apart: for 0.9999, subtracting in float32 would leave only three digits."""

    factor: Array | float
    one_minus_discount: Array | float
    rounding: Array | float = 0.0
    """How far 1 - discount may be from what the user meant, if the discount was already rounded when we got it."""

    @classmethod
    def of(cls, discount: ArrayLike) -> "Discount":
        """Check a user's discount."""
        if checks.is_traced(discount):
            checks.scalar("discount", discount)
            factor = arrays.floats(discount)
            # Just below 1, floats are half a machine epsilon apart, and rounding moves a number by half of that.
            return cls(factor, 1 - factor, rounding=arrays.machine_epsilon() / 4)
        if np.ndim(discount) == 0 and discount == 1:
            raise ValueError("discount must be below 1; without one use solve_total, a horizon or average reward")
        checks.scalar("discount", discount, 0, 1, ends="[)")
        number = float(np.asarray(discount))
        return cls(number, 1 - number)

    def error_bound(self, of_iteration: Array, scale: Array) -> Array:
        """An iteration's bound, plus the rounding of values of this scale; inf for a traced discount out of range."""
        relative = _ROUNDINGS_OF_VALUES * arrays.machine_epsilon() + self.rounding / self.one_minus_discount
        bound = of_iteration + relative * scale
        return dispatch.namespace(bound).where((self.factor >= 0) & (self.one_minus_discount > 0), bound, jnp.inf)


UNDISCOUNTED = Discount(factor=1.0, one_minus_discount=0.0)


def next_value(mdp: MDP, values: Array) -> Float[Array, "S A"]:
    """P @ values."""
    return outcomes.mean(mdp, lambda rows: rows.at_next_state(values))


def drift(mdp: MDP, values: Array) -> Float[Array, "S A"]:
    """P @ values - values. Taken from differences, so that a probability of 1e-8 of leaving survives float32."""
    return outcomes.mean(mdp, lambda rows: rows.differences(values))


def mean_rounding(mdp: MDP) -> float:
    """The rounding of a mean over outcomes, the model's own included, relative to the mean size of its terms."""
    return (_ROUNDINGS_OF_A_TERM + outcomes.roundings(mdp)) * arrays.machine_epsilon() / 2


def reward_sizes(mdp: MDP) -> Float[Array, "S A"]:
    """The mean absolute value of each pair's reward, which sets the rounding of its mean."""
    long = mdp.long_rows and mdp.long_rows._replace(rewards=abs(mdp.long_rows.rewards))
    return mdp.replace_unchecked(rewards=abs(mdp.rewards), long_rows=long).mean_rewards


def drift_rounding(mdp: MDP, values: Array) -> Float[Array, "S A"]:
    """A bound on the rounding in `drift`."""
    return mean_rounding(mdp) * outcomes.mean(mdp, lambda rows: abs(rows.differences(values)))


def only_allowed(mdp: MDP, q_values: Array) -> Array:
    """Action values with -inf for the actions that a state does not offer."""
    return dispatch.namespace(mdp.allowed, q_values).where(mdp.allowed, q_values, -np.inf)


def discounted_q_values(mdp: MDP, discount: Discount, values: Array) -> Array:
    """r + discount * P @ values, for the actions that are allowed."""
    return only_allowed(mdp, mdp.mean_rewards + discount.factor * next_value(mdp, values))


def best(q_values: Array) -> Array:
    """The largest action value in each state."""
    return dispatch.fold("max", q_values)


def greedy(q_values: Float[Array, "*N A"], visits: Array | None = None) -> Int[Array, " *N"]:
    """The best action. Those within a few ulps of it tie: take the least visited, then the lowest index."""
    top = best(q_values)[..., None]
    tied = ~(q_values < top - _TIE_ULPS * arrays.machine_epsilon() * abs(top))
    return dispatch.first(tied) if visits is None else least_visited(visits, tied)


def least_visited(visits: Array, among: Array) -> Array:
    """Of the actions marked in `among`, the least visited, then the lowest index."""
    dtype = jnp.result_type(visits, 0)  # At least an integer.
    most = jnp.iinfo(dtype).max if jnp.issubdtype(dtype, jnp.integer) else jnp.inf
    fewest = arrays.fold(jnp.minimum, jnp.where(among, visits, jnp.asarray(most, dtype)), -1)
    return arrays.first(among & (visits == fewest[..., None]))


class Induction(NamedTuple):
    """What backward induction has found for each step, first step first."""

    policy: Int[Array, "H S"]
    q_values: Float[Array, "H S A"] | None


class _StepInputs(NamedTuple):
    tables: PyTree
    visits: Int[Array, "S A"] | None
    """`None` unless they are counted for each step."""


def backward_induction(
    q_values_at: Callable[[Array, PyTree], Array],
    n_states: int,
    horizon: int,
    per_step: PyTree = None,
    *,
    visits: Int[Array, "*H S A"] | None = None,
    keep_q_values: bool = False,
) -> Induction:
    """An agent's plan for an episode, found from the last step to the first.

    Args:
        q_values_at: Gives one step's action values, from the next step's values and its own slice of `per_step`.
        n_states: S.
        horizon: H.
        per_step: Arrays with a first axis of H.
        visits: Ties go to the least visited action.
        keep_q_values: Storing them takes a quarter of the time, so it is done only on request.
    """
    visits_by_step = visits if visits is not None and visits.ndim == 3 else None

    def back_up(next_values: Array, inputs: _StepInputs) -> tuple[Array, Induction]:
        q_values = compiling.materialized(q_values_at(next_values, inputs.tables))
        actions = greedy(q_values, visits if inputs.visits is None else inputs.visits)
        return best(q_values), Induction(actions, q_values if keep_q_values else None)

    inputs = _StepInputs(per_step, visits_by_step)
    _, induction = compiling.scan(back_up, jnp.zeros(n_states), inputs, length=horizon, reverse=True)
    return induction
