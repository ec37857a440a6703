"""The induced MDP, and the argument that R-MAX-E either explores or exploits."""

from typing import NamedTuple

import jax.numpy as jnp
from jaxtyping import Array, ArrayLike, Bool, Float

from jaxrl_tab import checks
from jaxrl_tab.mdp import MDP, require_single
from jaxrl_tab.mdp.transforms import make_absorbing
from jaxrl_tab.planning.evaluation import occupancy
from jaxrl_tab.planning.finite_horizon import evaluate_finite_horizon, solve_finite_horizon


class ExploreOrExploit(NamedTuple):
    """What `explore_or_exploit` returns: the induced MDP's optimal policy, as it fares in the true model.

    Examples:
        >>> sides = jt.theory.explore_or_exploit(jt.envs.racing_car(), np.ones(3, bool), horizon=2)
        >>> print(sides.loss, sides.bound)  # With every state known, it can only exploit.
        0.0 0.0
    """

    policy: Array
    """An action for each step and state, (H, S)."""
    loss: Float[Array, ""]
    """The optimal value less the policy's."""
    escape_probability: Float[Array, ""]
    """How likely the policy is to meet an unknown state."""
    bound: Float[Array, ""]
    """H * the reward range * the escape probability, which the loss never exceeds."""


def induced_mdp(mdp: MDP, known: Bool[ArrayLike, " S"]) -> MDP:
    """Build the model in which R-MAX-E plans: the true one on the known states, and the best imaginable elsewhere.

    Every unknown state absorbs, and pays the top of the reward range at each step.

    Source: Alekh Agarwal, "Reinforcement Learning", lecture 10.

    Args:
        mdp: One model.
        known: A boolean mask of the known states.

    Returns:
        The induced model, in which no policy has a lower value than in `mdp`.

    Raises:
        ValueError: If `known` is not a boolean mask over the states.

    Examples:
        >>> car, known = jt.envs.racing_car(), np.array([True, False, False])  # Only the cool state is known.
        >>> print(jt.theory.induced_mdp(car, known).mean_rewards[1])  # When warm, they were 1 and -10.
        [2. 2.]
    """
    unknown = _unknown(mdp, known)
    model, top = make_absorbing(mdp, unknown), mdp.reward_range[1]
    if (long := model.long_rows) is not None:
        long = long._replace(rewards=jnp.where(unknown[long.pairs // mdp.n_actions, None], top, long.rewards))
    return model.replace_unchecked(rewards=jnp.where(unknown[:, None, None], top, mdp.rewards), long_rows=long)


def escape_probability(mdp: MDP, policy: ArrayLike, known: Bool[ArrayLike, " S"], horizon: int) -> Float[Array, ""]:
    """Find the probability that an episode of a policy is in an unknown state at one of its H steps.

    Source: Alekh Agarwal, "Reinforcement Learning", lecture 10.

    Args:
        mdp: One model.
        policy: Integer actions (S,) or (H, S), or probabilities (S, A) or (H, S, A).
        known: A boolean mask of the known states.
        horizon: H.

    Returns:
        The probability, from the model's start distribution.

    Raises:
        ValueError: If `known` is not a boolean mask over the states, or the policy does not fit the model.

    Examples:
        >>> car, known = jt.envs.racing_car(), np.array([True, False, False])  # Only the cool state is known.
        >>> always_fast = np.ones((2, 3), int)
        >>> print(jt.theory.escape_probability(car, always_fast, known, horizon=2))
        0.5
    """
    unknown = _unknown(mdp, known)
    # If unknown states absorb, an episode has escaped just when its last step is in one.
    last_step = occupancy(make_absorbing(mdp, unknown), policy, horizon=horizon)[-1]
    return (last_step * unknown[:, None]).sum()


def explore_or_exploit(mdp: MDP, known: Bool[ArrayLike, " S"], horizon: int) -> ExploreOrExploit:
    """Compute both sides of the inequality on which R-MAX-E rests.

    In the true model, the induced MDP's optimal policy is either nearly optimal or likely to find something new:

        V* - V(policy) <= H * (the width of the reward range) * P(escape)

    Source: Alekh Agarwal, "Reinforcement Learning", lecture 10, Corollary 10.7, with its missing factor of H.

    Args:
        mdp: One model.
        known: A boolean mask of the known states.
        horizon: H.

    Returns:
        The policy, its loss, its escape probability and the bound.

    Raises:
        ValueError: If `known` is not a boolean mask over the states.

    Examples:
        >>> car, known = jt.envs.racing_car(), np.array([True, False, False])  # Only the cool state is known.
        >>> sides = jt.theory.explore_or_exploit(car, known, horizon=2)
        >>> print(sides.escape_probability, sides.loss <= sides.bound)
        0.5 True
    """
    policy = solve_finite_horizon(induced_mdp(mdp, known), horizon).policy
    shortfall = solve_finite_horizon(mdp, horizon).values[0] - evaluate_finite_horizon(mdp, policy, horizon).values[0]
    escape = escape_probability(mdp, policy, known, horizon)
    bound = horizon * jnp.ptp(mdp.reward_range) * escape
    return ExploreOrExploit(policy, loss=(mdp.initial * shortfall).sum(), escape_probability=escape, bound=bound)


def _unknown(mdp: MDP, known: ArrayLike) -> Array:
    checks.shape("known", known, (require_single(mdp).n_states,))
    if jnp.asarray(known).dtype != bool:
        raise ValueError("known must be a boolean mask over the states")
    return ~jnp.asarray(known)
