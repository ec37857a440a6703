"""UCRL2's plausible set, and the optimistic model in it."""

from typing import Any

import jax.numpy as jnp
from jaxtyping import Array, ArrayLike, Bool, Float

from jaxrl_tab import checks
from jaxrl_tab.confidence import max_l1_ball
from jaxrl_tab.confidence.rows import check_estimate
from jaxrl_tab.mdp import MDP, long_rows, require_single
from jaxrl_tab.planning.extended import OptimisticSolution, extended_value_iteration


def is_plausible(
    mdp: MDP,
    p_hat: Float[ArrayLike, "S A S"],
    r_hat: Float[ArrayLike, "S A"],
    p_radius: Float[ArrayLike, "S A"],
    r_radius: Float[ArrayLike, "S A"],
) -> Bool[Array, ""]:
    """Whether every allowed pair's mean reward, and its row in L1, lie within the radii of the estimates.

    A row of zeros in `p_hat` marks an unvisited pair, whose row may be anything.
    """
    pairs = require_single(mdp).allowed.shape
    checks.shape("p_hat", p_hat, (*pairs, mdp.n_states))
    checks.shape("r_hat", r_hat, pairs)
    checks.shape("r_radius", r_radius, pairs, ())
    check_estimate(p_hat, "p_radius", p_radius)
    mdp = long_rows.padded(mdp)  # No larger than the estimates, which are dense.
    states, actions, _ = jnp.indices(mdp.probabilities.shape, sparse=True)
    estimate = jnp.asarray(p_hat, float)
    distance = abs(estimate.at[states, actions, mdp.successors].add(-mdp.probabilities)).sum(-1)
    inside = ((distance <= p_radius) | ~estimate.any(-1)) & (abs(mdp.mean_rewards - jnp.asarray(r_hat)) <= r_radius)
    return (inside | ~mdp.allowed).all()


def optimistic_mdp(
    p_hat: Float[ArrayLike, "S A S"],
    r_hat: Float[ArrayLike, "S A"],
    p_radius: Float[ArrayLike, "S A"],
    r_radius: Float[ArrayLike, "S A"],
    tolerance: Any = 1e-4,
    *,
    allowed: Any = None,
    max_reward: Any = 1.0,
) -> tuple[MDP, OptimisticSolution]:
    """The plausible model of largest gain, and the result of the `extended_value_iteration` that found it."""
    solution = extended_value_iteration(
        p_hat, r_hat, p_radius, r_radius, tolerance, allowed=allowed, max_reward=max_reward
    )
    return MDP.from_arrays(max_l1_ball(p_hat, p_radius, solution.values), solution.rewards, allowed=allowed), solution
