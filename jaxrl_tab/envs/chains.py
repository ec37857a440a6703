"""Chains and trees, on which exploration is hard."""

import math
from typing import Any

import numpy as np

from jaxrl_tab import checks
from jaxrl_tab.envs.tables import from_tables
from jaxrl_tab.mdp import MDP

MAX_STATES = 10_000_000


def riverswim(n_states: int = 6, reward_noise: str = "none", reward_std: float | None = None) -> MDP:
    """Osband's RiverSwim: 0.005 for resting on the left bank, 1 for swimming right at the far end."""
    moves = [(0, 0.4, 0.6), (0.05, 0.6, 0.35), (0.4, 0.6, 0)]
    return _river(n_states, moves, 0.005, 1.0, reward_noise=reward_noise, reward_std=reward_std)


def riverswim_strehl(n_states: int = 6, reward_noise: str = "none", reward_std: float | None = None) -> MDP:
    """Strehl and Littman's RiverSwim, rewards divided by 10,000; the prize is paid only on staying."""
    moves = [(0, 0.7, 0.3), (0.1, 0.6, 0.3), (0.7, 0.3, 0)]
    checks.count("n_states", n_states, 3, MAX_STATES)
    return _river(
        n_states, moves, 0.0005, (0, 1.0, 0), initial={1: 0.5, 2: 0.5}, reward_noise=reward_noise, reward_std=reward_std
    )


def riverswim_srl(n_states: int = 6, reward_noise: str = "none", reward_std: float | None = None) -> MDP:
    """StatisticalRL's RiverSwim, whose far end is much easier to hold."""
    moves = [(0, 0.6, 0.4), (0.05, 0.55, 0.4), (0.05, 0.95, 0)]
    return _river(n_states, moves, 0.005, 1.0, reward_noise=reward_noise, reward_std=reward_std)


def sixarms() -> MDP:
    """Strehl and Littman's SixArms: a hub and six rooms, the richest of which is the hardest to enter."""
    arms, rooms = np.arange(6), np.arange(1, 7)
    entry = np.array([1, 0.15, 0.1, 0.05, 0.03, 0.01])
    stays = np.eye(6, dtype=bool)
    stays[0] = arms != 4
    next_states, chances, rewards = np.zeros((7, 6, 2), int), np.zeros((7, 6, 2)), np.zeros((7, 6, 1))
    next_states[0, :, 0], chances[0] = rooms, np.stack([entry, 1 - entry], -1)
    next_states[1:, :, 0], chances[1:, :, 0] = stays * rooms[:, None], 1
    rewards[1:, :, 0] = stays * np.array([50, 133, 300, 800, 1660, 6000])[:, None] / 6000
    return from_tables(next_states, chances, rewards)


def lower_bound(n_states: int = 10, n_actions: int = 10, diameter: float = 20.0, steps: int = 2000) -> MDP:
    """The hard MDP of Jaksch, Ortner and Auer for a run of `steps`; its true diameter is at most `diameter`."""
    n_states, n_actions = (checks.count("n_states", n_states, 2, MAX_STATES), checks.count("n_actions", n_actions, 3))
    checks.table("the model", n_states, n_actions, 2)
    if n_states % 2:
        raise ValueError(f"n_states must be even, not {n_states}")
    checks.scalar("diameter", diameter, 12)
    copies, arms, rate = n_states // 2, (n_actions - 1) // 2, 4 / diameter
    edge = math.sqrt(rate * copies * arms / checks.count("steps", steps)) / 5
    checks.scalar("the good action's chance, which falls as steps grows,", rate + edge, 0, 1)

    own = np.arange(n_states)[:, None]
    targets, chances = np.repeat(own, n_actions, 1), np.ones((n_states, n_actions))
    targets[:, :arms], chances[:, :arms] = own ^ 1, rate
    chances[-2, 0] += edge
    copy = np.arange(copies)[:, None]
    children = arms * copy + 1 + np.arange(arms)
    targets[::2, arms : 2 * arms] = 2 * np.where(children < copies, children, copy)
    targets[2::2, 2 * arms] = 2 * ((copy[1:, 0] - 1) // arms)
    rewards = (own % 2) * (np.arange(n_actions) < arms)
    next_states = np.stack(np.broadcast_arrays(targets, own), -1)
    return from_tables(next_states, np.stack([chances, 1 - chances], -1), rewards[..., None])


def _river(n_states: int, moves: list[Any], bank: float, prize: Any, **options: Any) -> MDP:
    """`moves` holds the chances of (back, stay, forward) on swimming right: first state, middle, last."""
    n_states = checks.count("n_states", n_states, 2, MAX_STATES)
    next_states = np.clip(np.arange(n_states)[:, None, None] + np.array([-1, 0, 1]), 0, n_states - 1)
    chances, rewards = np.zeros((n_states, 2, 3)), np.zeros((n_states, 2, 3))
    chances[:, 0, 0] = 1
    chances[0, 1], chances[1:-1, 1], chances[-1, 1] = moves
    rewards[0, 0], rewards[-1, 1] = bank, prize
    return from_tables(next_states, chances, rewards, action_names=("left", "right"), **options)
