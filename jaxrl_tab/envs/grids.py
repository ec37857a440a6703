"""Grid worlds. A cell's name is "(row, column)", from which plots find its place."""

from typing import Any

import numpy as np

from jaxrl_tab import checks
from jaxrl_tab.envs.tables import from_tables
from jaxrl_tab.mdp import MDP

_MOVES = {"up": (-1, 0), "down": (1, 0), "left": (0, -1), "right": (0, 1)}


def four_room(goal_reward: float = 1.0, reward_noise: str = "none", reward_std: float | None = None) -> MDP:
    """Four slippery rooms in a 7 x 7 grid; the goal pays and returns to the start."""
    free = np.pad(np.ones((5, 5), bool), 1)
    free[3], free[:, 3] = False, False
    free[[3, 3, 1, 4], [1, 4, 3, 3]] = True
    return _rooms(free, goal_reward, reward_noise=reward_noise, reward_std=reward_std)


def two_room(goal_reward: float = 1.0, reward_noise: str = "none", reward_std: float | None = None) -> MDP:
    """Two slippery rooms in a 9 x 11 grid, joined by one door."""
    free = np.pad(np.ones((7, 9), bool), 1)
    free[4] = np.arange(11) == 5
    return _rooms(free, goal_reward, reward_noise=reward_noise, reward_std=reward_std)


def deepsea(size: int = 10, seed: int = 0) -> MDP:
    """bsuite's DeepSea, for a horizon of `size`: only going right at every step finds the treasure."""
    size = checks.count("size", size, 1, 2000)
    coins = np.random.default_rng(checks.count("seed", seed, 0, checks.MAX_SEED)).integers(2, size=size * size)
    row, column = np.divmod(np.arange(size * size)[:, None], size)
    right = coins[:, None] == np.arange(2)
    next_states = np.where(row < size - 1, (row + 1) * size + np.clip(column + 2 * right - 1, 0, size - 1), 0)
    rewards = right * ((column == size - 1) - 0.01 / size)
    names = _cell_names(np.ones((size, size), bool))
    return from_tables(next_states[..., None], 1.0, rewards[..., None], state_names=names)


def navigation(reward: str = "once") -> MDP:
    """A 3 x 3 grid for a horizon of 10, whose goal pays "once", in a "loop", or by a "shaped" reward."""
    checks.choice("reward", reward, ("once", "loop", "shaped"))
    free, goal, sink = np.ones((3, 3), bool), 8, 9
    targets = np.vstack([_neighbours(free), [sink] * 4])
    rewards, actions = np.zeros(targets.shape), list(_MOVES)
    if reward == "shaped":
        own = np.arange(10)[:, None]
        targets = np.hstack([targets, np.where(own == goal, sink, own)])
        distance = 4 - targets // 3 - targets % 3
        rewards = np.where(targets == sink, 0, 10 * ((targets == goal) & (own != goal)) - distance)
        actions.append("stop")
    else:
        targets[goal], rewards[goal] = sink if reward == "once" else goal, 1
    names = [*_cell_names(free), "sink"]
    return from_tables(targets[..., None], 1.0, rewards[..., None], state_names=names, action_names=actions)


def _rooms(free: np.ndarray, goal_reward: float, **noise: Any) -> MDP:
    checks.scalar("goal_reward", goal_reward)
    neighbours = _neighbours(free)
    own = np.broadcast_to(np.arange(len(neighbours))[:, None], neighbours.shape)
    next_states = np.stack([neighbours, neighbours[:, [2, 2, 0, 0]], neighbours[:, [3, 3, 1, 1]], own], -1)
    rewards = np.zeros((len(neighbours), 1, 1))
    next_states[-1], rewards[-1] = 0, goal_reward
    options: dict[str, Any] = {"state_names": _cell_names(free), "action_names": _MOVES, **noise}
    return from_tables(next_states, [0.7, 0.1, 0.1, 0.1], rewards, **options)


def _neighbours(free: np.ndarray) -> np.ndarray:
    """Where each move leads from each free cell, in row order. A wall or an edge means staying."""
    index = np.pad(np.where(free, free.cumsum().reshape(free.shape) - 1, -1), 1, constant_values=-1)
    rows, columns = np.nonzero(index >= 0)
    targets = np.stack([index[rows + down, columns + across] for down, across in _MOVES.values()], -1)
    return np.where(targets >= 0, targets, np.arange(len(rows))[:, None])


def _cell_names(free: np.ndarray) -> list[str]:
    return [f"({row}, {column})" for row, column in np.argwhere(free).tolist()]
