"""Chains and trees, on which exploration is hard."""

import math
from typing import NamedTuple

import numpy as np

from jaxrl_tab import checks
from jaxrl_tab.envs.tables import MAX_STATES, from_tables
from jaxrl_tab.mdp import MDP, starts

_LEFT, _RIGHT = 0, 1
_LEAST_DIAMETER = 12  # The proof of the lower bound needs 4 / diameter <= 1/3.


class _Moves(NamedTuple):
    """One number for each way in which a swimmer can move."""

    back: float = 0.0
    stay: float = 0.0
    forward: float = 0.0


class _River(NamedTuple):
    """What the variants of RiverSwim differ in. The first three fields are the probabilities of swimming right."""

    first: _Moves
    middle: _Moves
    last: _Moves
    left_reward: float
    """For swimming left in the first state."""
    right_rewards: _Moves
    """For swimming right in the last state."""
    initial: starts.Start | None = None


def riverswim(n_states: int = 6, reward_noise: str = "none", reward_std: float | None = None) -> MDP:
    """Osband's RiverSwim: 0.005 for resting on the left bank, 1 for swimming right at the far end.

    The states lie in a row, and the swimmer starts in the first. Action 0, "left", surely moves one state to the
    left, or stays in the first state, where it pays 0.005. Action 1, "right", swims against the current. It pays 1
    in the last state, and moves with these probabilities:

                        back   stay   forward
        first state            0.4    0.6
        middle states   0.05   0.6    0.35
        last state      0.4    0.6

    This is the variant of [Osband, Russo and Van Roy (2013)](https://arxiv.org/abs/1306.0940), with the numbers of
    Osband's TabulaRL code.

    Args:
        n_states: The length of the river, at least 2.
        reward_noise: "none", "bernoulli" or "gaussian", as for `MDP.from_arrays`.
        reward_std: The standard deviation of Gaussian noise. The default is 1.

    Returns:
        The model.

    Examples:
        >>> best = jt.solve_average(jt.envs.riverswim())
        >>> print(f"{best.gain[0]:.4f}", best.policy)
        0.4286 [1 1 1 1 1 1]
    """
    river = _River(
        first=_Moves(stay=0.4, forward=0.6),
        middle=_Moves(back=0.05, stay=0.6, forward=0.35),
        last=_Moves(back=0.4, stay=0.6),
        left_reward=0.005,
        right_rewards=_Moves(back=1.0, stay=1.0),
    )
    return _river_model(river, n_states, reward_noise, reward_std)


def riverswim_strehl(n_states: int = 6, reward_noise: str = "none", reward_std: float | None = None) -> MDP:
    """Strehl and Littman's RiverSwim, rewards divided by 10,000; the prize is paid only on staying.

    The swimmer starts in state 1 or 2, with equal probability. "left" moves as in `riverswim`, and pays 0.0005 in
    the first state. "right" pays 1 if it stays in the last state, and moves with these probabilities:

                        back   stay   forward
        first state            0.7    0.3
        middle states   0.1    0.6    0.3
        last state      0.7    0.3

    The model is from [Strehl and Littman (2008)](https://doi.org/10.1016/j.jcss.2007.08.009).

    Args:
        n_states: The length of the river, at least 3.
        reward_noise: "none", "bernoulli" or "gaussian", as for `MDP.from_arrays`.
        reward_std: The standard deviation of Gaussian noise. The default is 1.

    Returns:
        The model.

    Examples:
        >>> print(f"{jt.solve_average(jt.envs.riverswim_strehl()).gain[0]:.4f}")
        0.0669
    """
    checks.count("n_states", n_states, 3, MAX_STATES)
    river = _River(
        first=_Moves(stay=0.7, forward=0.3),
        middle=_Moves(back=0.1, stay=0.6, forward=0.3),
        last=_Moves(back=0.7, stay=0.3),
        left_reward=0.0005,
        right_rewards=_Moves(stay=1.0),
        initial={1: 0.5, 2: 0.5},
    )
    return _river_model(river, n_states, reward_noise, reward_std)


def riverswim_srl(n_states: int = 6, reward_noise: str = "none", reward_std: float | None = None) -> MDP:
    """StatisticalRL's RiverSwim, whose far end is much easier to hold.

    This is `river-swim-6` of the StatisticalRL library. It is `riverswim` with other probabilities for "right":

                        back   stay   forward
        first state            0.6    0.4
        middle states   0.05   0.55   0.4
        last state      0.05   0.95

    Args:
        n_states: The length of the river, at least 2.
        reward_noise: "none", "bernoulli" or "gaussian", as for `MDP.from_arrays`.
        reward_std: The standard deviation of Gaussian noise. The default is 1.

    Returns:
        The model.

    Examples:
        >>> print(f"{jt.solve_average(jt.envs.riverswim_srl()).gain[0]:.4f}")
        0.8750
    """
    river = _River(
        first=_Moves(stay=0.6, forward=0.4),
        middle=_Moves(back=0.05, stay=0.55, forward=0.4),
        last=_Moves(back=0.05, stay=0.95),
        left_reward=0.005,
        right_rewards=_Moves(back=1.0, stay=1.0),
    )
    return _river_model(river, n_states, reward_noise, reward_std)


def sixarms() -> MDP:
    """Strehl and Littman's SixArms: a hub and six rooms, the richest of which is the hardest to enter.

    State 0 is the hub and the start. There, action i enters room i + 1 with the probability below, and otherwise
    stays. In room i + 1, action i stays and pays the reward below, divided by 6,000. The other actions return to the
    hub and pay nothing. Room 1 is the exception: there every action stays and pays, but for action 4.

        room          1     2      3     4      5      6
        probability   1     0.15   0.1   0.05   0.03   0.01
        reward        50    133    300   800    1660   6000

    The model is from [Strehl and Littman (2008)](https://doi.org/10.1016/j.jcss.2007.08.009).

    Returns:
        The model, with 7 states and 6 actions.

    Examples:
        >>> best = jt.solve_average(jt.envs.sixarms())
        >>> print(f"{best.gain[0]:.4f}", best.policy[0])
        1.0000 5
    """
    entry_probabilities = np.array([1, 0.15, 0.1, 0.05, 0.03, 0.01])
    room_rewards = np.array([50, 133, 300, 800, 1660, 6000]) / 6000
    hub, rooms = 0, np.arange(1, 7)
    stays = np.eye(6, dtype=bool)  # By room and action.
    stays[0] = np.arange(6) != 4

    # Each pair has two outcomes, of which the second is the hub.
    next_states, probabilities, rewards = np.full((7, 6, 2), hub), np.zeros((7, 6, 2)), np.zeros((7, 6, 1))
    next_states[hub, :, 0] = rooms
    probabilities[hub] = np.stack([entry_probabilities, 1 - entry_probabilities], -1)
    next_states[rooms, :, 0] = np.where(stays, rooms[:, None], hub)
    probabilities[rooms, :, 0] = 1
    rewards[rooms, :, 0] = stays * room_rewards[:, None]
    return from_tables(next_states=next_states, probabilities=probabilities, rewards=rewards)


def lower_bound(n_states: int = 10, n_actions: int = 10, diameter: float = 20.0, steps: int = 2000) -> MDP:
    """The hard MDP of Jaksch, Ortner and Auer for a run of `steps`; its true diameter is at most `diameter`.

    It is made of k = S/2 copies of a two-state model. Copy c has a low state, 2c, and a high state, 2c + 1. Each of
    the first B = floor((A - 1)/2) actions switches between the two with probability d, and pays 1 in the high state.
    One good action, action 0 in the low state of the last copy, rises with probability d + e instead:

        d = 4 / diameter        e = sqrt(d k B / steps) / 5

    The low states form a tree. Action B + i leads to copy Bc + 1 + i for each i < B, and action 2B to the parent.
    Any other action stays put and pays nothing. The start is state 0, and the optimal gain is (d + e)/(2d + e).

    The construction proves Theorem 5 of
    [Jaksch, Ortner and Auer (2010)](https://jmlr.org/papers/v11/jaksch10a.html). The numbering is ours.

    Args:
        n_states: S, which must be even.
        n_actions: A, at least 3.
        diameter: At least 12.
        steps: The length of the run. The longer it is, the less the good action stands out.

    Returns:
        The model.

    Raises:
        ValueError: If `n_states` is odd, or `steps` is so small that d + e exceeds 1.

    Examples:
        >>> print(f"{jt.solve_average(jt.envs.lower_bound()).gain[0]:.4f}")
        0.5109
    """
    n_states, n_actions = checks.count("n_states", n_states, 2, MAX_STATES), checks.count("n_actions", n_actions, 3)
    checks.table("the model", n_states, n_actions, 2)
    if n_states % 2:
        raise ValueError(f"n_states must be even, not {n_states}")
    checks.scalar("diameter", diameter, _LEAST_DIAMETER)
    n_copies, n_arms, switch_probability = n_states // 2, (n_actions - 1) // 2, 4 / diameter
    advantage = math.sqrt(switch_probability * n_copies * n_arms / checks.count("steps", steps)) / 5
    checks.scalar("the good action's probability, which falls as steps grows,", switch_probability + advantage, 0, 1)

    # Each pair moves to its target with some probability, and otherwise stays put.
    state = np.arange(n_states)[:, None]
    is_high = state % 2 == 1
    targets, probabilities = np.repeat(state, n_actions, 1), np.ones((n_states, n_actions))
    targets[:, :n_arms] = np.where(is_high, state - 1, state + 1)
    probabilities[:, :n_arms] = switch_probability
    probabilities[-2, 0] += advantage

    copy = np.arange(n_copies)
    children = n_arms * copy[:, None] + 1 + np.arange(n_arms)
    parents = (copy[1:] - 1) // n_arms
    targets[2 * copy, n_arms : 2 * n_arms] = 2 * np.where(children < n_copies, children, copy[:, None])
    targets[2 * copy[1:], 2 * n_arms] = 2 * parents
    return from_tables(
        next_states=np.stack(np.broadcast_arrays(targets, state), -1),
        probabilities=np.stack([probabilities, 1 - probabilities], -1),
        rewards=(is_high & (np.arange(n_actions) < n_arms))[..., None],
    )


def _river_model(river: _River, n_states: int, reward_noise: str, reward_std: float | None) -> MDP:
    n_states = checks.count("n_states", n_states, 2, MAX_STATES)
    # The three outcomes of every pair are those of `_Moves`: back, stay and forward.
    next_states = np.clip(np.arange(n_states)[:, None, None] + np.array([-1, 0, 1]), 0, n_states - 1)
    probabilities, rewards = np.zeros((n_states, 2, 3)), np.zeros((n_states, 2, 3))
    probabilities[:, _LEFT] = _Moves(back=1.0)
    probabilities[0, _RIGHT] = river.first
    probabilities[1:-1, _RIGHT] = river.middle
    probabilities[-1, _RIGHT] = river.last
    rewards[0, _LEFT] = river.left_reward
    rewards[-1, _RIGHT] = river.right_rewards
    return from_tables(
        next_states=next_states,
        probabilities=probabilities,
        rewards=rewards,
        initial=river.initial,
        reward_noise=reward_noise,
        reward_std=reward_std,
        action_names=("left", "right"),
    )
