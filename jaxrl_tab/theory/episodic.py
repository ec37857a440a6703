"""The induced MDP, and the argument that R-MAX-E either explores or exploits."""

from typing import Any, NamedTuple

import jax.numpy as jnp
from jaxtyping import Array, ArrayLike, Bool, Float

from jaxrl_tab import checks
from jaxrl_tab.mdp import MDP, require_single
from jaxrl_tab.mdp.transforms import make_absorbing
from jaxrl_tab.planning.evaluation import occupancy
from jaxrl_tab.planning.finite_horizon import evaluate_finite_horizon, solve_finite_horizon


class ExploreOrExploit(NamedTuple):
    """The induced MDP's optimal policy, as it fares in the true model."""

    policy: Array
    loss: Float[Array, ""]
    """The optimal value less the policy's."""
    escape_probability: Float[Array, ""]
    bound: Float[Array, ""]
    """H * the reward range * the escape probability, which the loss never exceeds."""


def induced_mdp(mdp: MDP, known: Bool[ArrayLike, " S"]) -> MDP:
    """The model on the known states; every other state absorbs, and pays the top of the reward range."""
    unknown = _unknown(mdp, known)
    model, top = make_absorbing(mdp, unknown), mdp.reward_range[1]
    if (long := model.long_rows) is not None:
        long = long._replace(rewards=jnp.where(unknown[long.pairs // mdp.n_actions, None], top, long.rewards))
    return model.replace_unchecked(rewards=jnp.where(unknown[:, None, None], top, mdp.rewards), long_rows=long)


def escape_probability(mdp: MDP, policy: ArrayLike, known: Bool[ArrayLike, " S"], horizon: int) -> Float[Array, ""]:
    """The chance that an episode of the policy is in an unknown state at one of its H steps."""
    unknown = _unknown(mdp, known)
    # If unknown states absorb, an episode has escaped just when its last step is in one.
    last_step = occupancy(make_absorbing(mdp, unknown), policy, horizon=horizon)[-1]
    return (last_step * unknown[:, None]).sum()


def explore_or_exploit(mdp: MDP, known: Bool[ArrayLike, " S"], horizon: int) -> ExploreOrExploit:
    """Both sides of the inequality: the induced MDP's optimum loses at most H times its escape probability."""
    policy = solve_finite_horizon(induced_mdp(mdp, known), horizon).policy
    shortfall = solve_finite_horizon(mdp, horizon).values[0] - evaluate_finite_horizon(mdp, policy, horizon).values[0]
    escape = escape_probability(mdp, policy, known, horizon)
    return ExploreOrExploit(
        policy, (mdp.initial * shortfall).sum(), escape, horizon * jnp.ptp(mdp.reward_range) * escape
    )


def _unknown(mdp: MDP, known: Any) -> Array:
    checks.shape("known", known, (require_single(mdp).n_states,))
    if jnp.asarray(known).dtype != bool:
        raise ValueError("known must be a boolean mask over the states")
    return ~jnp.asarray(known)
