"""One step of look-ahead, which every planner is built from."""

from collections.abc import Callable
from typing import Any, NamedTuple

import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float, Int, PyTree

from jaxrl_tab import checks
from jaxrl_tab.mdp import MDP
from jaxrl_tab.planning import backend, outcomes
from jaxrl_tab.primitives import arrays, compiling

APERIODICITY = 0.9
_TIE_ULPS = 4


class Discount(NamedTuple):
    """A discount, with 1 - discount kept apart: float32 would leave that few digits."""

    factor: Any
    leak: Any
    rounding: Any = 0.0
    """How far the leak may be from what the user meant, apart from its own relative rounding."""

    @classmethod
    def of(cls, discount: Any) -> "Discount":
        """Check a user's discount."""
        if checks.is_traced(discount):
            checks.scalar("discount", discount)
            return cls(arrays.floats(discount), 1 - arrays.floats(discount), arrays.machine_epsilon() / 4)
        if np.ndim(discount) == 0 and discount == 1:
            raise ValueError("discount must be below 1; without one use solve_total, a horizon or average reward")
        checks.scalar("discount", discount, 0, 1, ends="[)")
        return cls(float(discount), 1 - float(discount))

    def error_bound(self, of_iteration: Array, scale: Array) -> Array:
        """An iteration's bound, plus the rounding of values of this scale; inf for a traced discount out of range."""
        bound = of_iteration + (4 * arrays.machine_epsilon() + self.rounding / self.leak) * scale
        return backend.namespace(bound).where((self.factor >= 0) & (self.leak > 0), bound, jnp.inf)


UNDISCOUNTED = Discount(1.0, 0.0)


def next_value(mdp: MDP, values: Array) -> Float[Array, "S A"]:
    """P @ values."""
    return outcomes.mean(mdp, lambda rows: rows.ahead(values))


def drift(mdp: MDP, values: Array) -> Float[Array, "S A"]:
    """P @ values - values. Taken from differences, so that a leak of 1e-8 survives float32."""
    return outcomes.mean(mdp, lambda rows: rows.rises(values))


def mean_rounding(mdp: MDP) -> float:
    """The rounding of a mean over outcomes, the model's own included, relative to the mean size of its terms."""
    return (3 + outcomes.roundings(mdp)) * arrays.machine_epsilon() / 2


def reward_sizes(mdp: MDP) -> Float[Array, "S A"]:
    """The mean size of each pair's reward."""
    long = mdp.long_rows and mdp.long_rows._replace(rewards=abs(mdp.long_rows.rewards))
    return mdp.replace_unchecked(rewards=abs(mdp.rewards), long_rows=long).mean_rewards


def drift_rounding(mdp: MDP, values: Array) -> Float[Array, "S A"]:
    """A bound on the rounding in `drift`."""
    return mean_rounding(mdp) * outcomes.mean(mdp, lambda rows: abs(rows.rises(values)))


def only_allowed(mdp: MDP, q_values: Array) -> Array:
    """Action values with -inf for the actions that a state does not offer."""
    return backend.namespace(mdp.allowed, q_values).where(mdp.allowed, q_values, -np.inf)


def discounted_q_values(mdp: MDP, discount: Discount, values: Array) -> Array:
    """r + discount * P @ values, for the actions that are allowed."""
    return only_allowed(mdp, mdp.mean_rewards + discount.factor * next_value(mdp, values))


def best(q_values: Array) -> Array:
    """The largest action value in each state."""
    return backend.fold("max", q_values)


def greedy(q_values: Float[Array, "*N A"], visits: Array | None = None) -> Int[Array, " *N"]:
    """The best action. Those within a few ulps of it tie: take the least visited, then the lowest index."""
    top = best(q_values)[..., None]
    tied = ~(q_values < top - _TIE_ULPS * arrays.machine_epsilon() * abs(top))
    return backend.first(tied) if visits is None else least_visited(visits, tied)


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


def backward_induction(
    q_values_at: Callable[[Array, Any], Array],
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

    def step(values: Array, inputs: tuple[PyTree, Array | None]) -> tuple[Array, Induction]:
        q_values = compiling.materialized(q_values_at(values, inputs[0]))
        actions = greedy(q_values, visits if inputs[1] is None else inputs[1])
        return best(q_values), Induction(actions, q_values if keep_q_values else None)

    return compiling.scan(step, jnp.zeros(n_states), (per_step, visits_by_step), length=horizon, reverse=True)[1]
