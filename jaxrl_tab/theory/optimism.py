"""UCRL2's plausible set, and the optimistic model in it."""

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
    """Say whether a model lies in UCRL2's confidence set. It does if every allowed pair has

        |P(s, a) - p_hat(s, a)|_1 <= p_radius(s, a)    and    |r(s, a) - r_hat(s, a)| <= r_radius(s, a).

    Source: Pratik Gajane, "Reinforcement Learning in Markov Decision Processes", lecture 5 of 2AMM20, Eindhoven, 2022.

    Args:
        mdp: The model to test, usually the true one.
        p_hat: Estimated transitions. A row of zeros marks an unvisited pair, whose row may be anything.
        r_hat: Estimated mean rewards.
        p_radius: How far each row may lie from its estimate, in the L1 norm.
        r_radius: How far each mean reward may lie from its estimate.

    Returns:
        Whether the model is plausible.

    Raises:
        ValueError: If a shape is wrong, a row of `p_hat` sums to neither 1 nor 0, or `p_radius` is negative.

    Examples:
        >>> mdp = jt.envs.two_state()
        >>> p, r = mdp.to_arrays()
        >>> [bool(jt.theory.is_plausible(mdp, p, r - 0.1, p_radius=0.1, r_radius=radius)) for radius in (0.05, 0.2)]
        [False, True]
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
    row_fits = (distance <= p_radius) | ~estimate.any(-1)
    reward_fits = abs(mdp.mean_rewards - jnp.asarray(r_hat)) <= r_radius
    return ((row_fits & reward_fits) | ~mdp.allowed).all()


def optimistic_mdp(
    p_hat: Float[ArrayLike, "S A S"],
    r_hat: Float[ArrayLike, "S A"],
    p_radius: Float[ArrayLike, "S A"],
    r_radius: Float[ArrayLike, "S A"],
    tolerance: Float[ArrayLike, ""] = 1e-4,
    *,
    allowed: Bool[ArrayLike, "S A"] | None = None,
    max_reward: Float[ArrayLike, ""] = 1.0,
) -> tuple[MDP, OptimisticSolution]:
    """Build the plausible model of largest gain, whose optimal policy UCRL2 plays.

    Source: Pratik Gajane, "Reinforcement Learning in Markov Decision Processes", lecture 5 of 2AMM20, Eindhoven, 2022.

    Args:
        p_hat: Estimated transitions. A row of zeros marks an unvisited pair, whose row may be anything.
        r_hat: Estimated mean rewards.
        p_radius: How far each row may lie from its estimate, in the L1 norm.
        r_radius: How far each mean reward may lie from its estimate.
        tolerance: On the gain, in units of reward.
        allowed: The actions that each state offers; by default all.
        max_reward: Where optimism about rewards ends. An estimate above it is kept as it is.

    Returns:
        The model, and the result of the `extended_value_iteration` that found it.

    Raises:
        ValueError: If a shape is wrong, a row of `p_hat` sums to neither 1 nor 0, or `p_radius` is negative.

    Examples:
        >>> p_hat, r_hat = jt.envs.two_state().to_arrays()  # Action 0 leads to the better state 9 times in 10.
        >>> model, solution = jt.theory.optimistic_mdp(p_hat, r_hat, p_radius=0.1, r_radius=0.1)
        >>> print(model.to_arrays()[0][0, 0].round(2), f"{solution.gain:.2f}")
        [0.95 0.05] 0.98
    """
    solution = extended_value_iteration(
        p_hat, r_hat, p_radius, r_radius, tolerance, allowed=allowed, max_reward=max_reward
    )
    transitions = max_l1_ball(p_hat, p_radius, solution.values)
    return MDP.from_arrays(transitions, solution.rewards, allowed=allowed), solution
