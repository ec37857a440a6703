"""Grid worlds. A cell's name is "(row, column)", from which plots find its place."""

import numpy as np

from jaxrl_tab import checks
from jaxrl_tab.envs.tables import MAX_SIDE, from_tables
from jaxrl_tab.mdp import MDP

_MOVES = {"up": (-1, 0), "down": (1, 0), "left": (0, -1), "right": (0, 1)}
_UP, _DOWN, _LEFT, _RIGHT = range(len(_MOVES))


def four_room(goal_reward: float = 1.0, reward_noise: str = "none", reward_std: float | None = None) -> MDP:
    """Four slippery rooms in a 7 x 7 grid; the goal pays and returns to the start.

    The walls are marked by #:

        # # # # # # #
        # S . . . . #
        # . . # . . #
        # . # # . # #
        # . . . . . #
        # . . # . G #
        # # # # # # #

    The states are the free cells in row order, and the actions are up, down, left and right. A move goes as meant
    with probability 0.7, slips to each side with 0.1, and stays with 0.1. A move into a wall stays too. Any action in
    the goal G pays `goal_reward` and leads to the start S. The model is that of the StatisticalRL library.

    Args:
        goal_reward: What the goal pays. StatisticalRL's is 0.99.
        reward_noise: "none", "bernoulli" or "gaussian", as for `MDP.from_arrays`.
        reward_std: The standard deviation of Gaussian noise. The default is 1.

    Returns:
        The model, with 20 states.

    Examples:
        >>> rooms = jt.envs.four_room()
        >>> print(rooms.states[-1], f"{jt.solve_average(rooms).gain[0]:.4f}")
        (5, 5) 0.0756
    """
    floor_plan = [
        "#######",
        "#.....#",
        "#..#..#",
        "#.##.##",
        "#.....#",
        "#..#..#",
        "#######",
    ]
    return _rooms(floor_plan, goal_reward, reward_noise, reward_std)


def two_room(goal_reward: float = 1.0, reward_noise: str = "none", reward_std: float | None = None) -> MDP:
    """Two slippery rooms in a 9 x 11 grid, joined by one door.

    The border is a wall, and so is row 4, but for a door at (4, 5). The start is (1, 1) and the goal is (7, 9).
    Moves and rewards are those of `four_room`. The model is that of the StatisticalRL library.

    Args:
        goal_reward: What the goal pays. StatisticalRL's is 0.99.
        reward_noise: "none", "bernoulli" or "gaussian", as for `MDP.from_arrays`.
        reward_std: The standard deviation of Gaussian noise. The default is 1.

    Returns:
        The model, with 55 states.

    Examples:
        >>> print(f"{jt.solve_average(jt.envs.two_room()).gain[0]:.4f}")
        0.0473
    """
    floor_plan = [
        "###########",
        "#.........#",
        "#.........#",
        "#.........#",
        "#####.#####",
        "#.........#",
        "#.........#",
        "#.........#",
        "###########",
    ]
    return _rooms(floor_plan, goal_reward, reward_noise, reward_std)


def deepsea(size: int = 10, seed: int = 0) -> MDP:
    """bsuite's DeepSea, for a horizon of `size`: only going right at every step finds the treasure.

    A diver starts in the top left cell of a square grid. Each step goes one row down, and one column left or right
    as far as the edges permit. Going right costs 0.01 / size, and in the last column it also pays 1. So the best
    episode earns 0.99. In each cell, a fair coin has fixed which of the two actions goes right.

    The model is from [Osband et al. (2020)](https://arxiv.org/abs/1908.03568). Ours adds that the last row leads
    back to the start.

    Args:
        size: The number of rows and of columns, at most 2,000.
        seed: The seed of the coins.

    Returns:
        The model.

    Examples:
        >>> sea = jt.envs.deepsea(4)
        >>> print(sea.n_states, sea.mean_rewards.min(), sea.mean_rewards.max())
        16 -0.0025 0.9975
    """
    size = checks.count("size", size, 1, MAX_SIDE)
    coins = np.random.default_rng(checks.count("seed", seed, 0, checks.MAX_SEED)).integers(2, size=size * size)
    goes_right = coins[:, None] == np.arange(2)  # By state and action.
    row, column = np.divmod(np.arange(size * size)[:, None], size)
    next_column = np.clip(column + np.where(goes_right, 1, -1), 0, size - 1)
    next_states = np.where(row < size - 1, (row + 1) * size + next_column, 0)
    has_treasure = column == size - 1
    rewards = goes_right * (has_treasure - 0.01 / size)
    return from_tables(
        next_states=next_states[..., None],
        probabilities=1.0,
        rewards=rewards[..., None],
        state_names=_cell_names(np.ones((size, size), bool)),
    )


def navigation(reward: str = "once") -> MDP:
    """A 3 x 3 grid for a horizon of 10, whose goal pays "once", in a "loop", or by a "shaped" reward.

    The start is (0, 0) and the goal is (2, 2). The actions up, down, left and right never slip, and a move off the
    grid stays. A tenth state, "sink", absorbs and pays nothing.

    The three ways to reward reaching a goal are from Alekh Agarwal's "Reinforcement Learning", lecture 10.
    The numbers are ours.

    Args:
        reward: With "once", any action in the goal pays 1 and leads to the sink. With "loop", it pays 1 and stays.
            With "shaped", a step costs the number of moves from the cell that it reaches to the goal, and entering
            the goal pays 10. A fifth action, "stop", stays put, or leads from the goal to the sink. The best policy
            then never stops, but leaves the goal to enter it again.

    Returns:
        The model.

    Examples:
        >>> jt.envs.navigation("shaped").actions
        ('up', 'down', 'left', 'right', 'stop')
    """
    checks.choice("reward", reward, ("once", "loop", "shaped"))
    side, goal, sink = 3, 8, 9
    is_free, action_names = np.ones((side, side), bool), list(_MOVES)
    next_states = np.vstack([_neighbours(is_free), [sink] * len(_MOVES)])
    if reward == "shaped":
        state = np.arange(sink + 1)[:, None]
        action_names.append("stop")
        next_states = np.hstack([next_states, np.where(state == goal, sink, state)])
        row, column = np.divmod(next_states, side)
        distance_to_goal = (side - 1 - row) + (side - 1 - column)
        enters_goal = (next_states == goal) & (state != goal)
        rewards = np.where(next_states == sink, 0, 10 * enters_goal - distance_to_goal)
    else:
        next_states[goal] = sink if reward == "once" else goal
        rewards = np.zeros(next_states.shape)
        rewards[goal] = 1
    return from_tables(
        next_states=next_states[..., None],
        probabilities=1.0,
        rewards=rewards[..., None],
        state_names=[*_cell_names(is_free), "sink"],
        action_names=action_names,
    )


def _rooms(floor_plan: list[str], goal_reward: float, reward_noise: str, reward_std: float | None) -> MDP:
    """A slippery grid with walls at "#", whose first free cell is the start and whose last is the goal."""
    checks.scalar("goal_reward", goal_reward)
    is_free = np.array([[cell != "#" for cell in row] for row in floor_plan])
    as_meant = _neighbours(is_free)
    to_one_side = as_meant[:, [_LEFT, _LEFT, _UP, _UP]]
    to_other_side = as_meant[:, [_RIGHT, _RIGHT, _DOWN, _DOWN]]
    staying = np.broadcast_to(np.arange(len(as_meant))[:, None], as_meant.shape)
    next_states = np.stack([as_meant, to_one_side, to_other_side, staying], -1)
    rewards = np.zeros((len(as_meant), 1, 1))
    start, goal = 0, -1
    next_states[goal], rewards[goal] = start, goal_reward
    return from_tables(
        next_states=next_states,
        probabilities=[0.7, 0.1, 0.1, 0.1],
        rewards=rewards,
        reward_noise=reward_noise,
        reward_std=reward_std,
        state_names=_cell_names(is_free),
        action_names=list(_MOVES),
    )


def _neighbours(is_free: np.ndarray) -> np.ndarray:
    """Where each move leads from each free cell, in row order. A wall or an edge means staying."""
    wall, states = -1, np.arange(is_free.sum())
    state_at = np.full(is_free.shape, wall)
    state_at[is_free] = states
    state_at = np.pad(state_at, 1, constant_values=wall)
    rows, columns = np.nonzero(state_at != wall)
    targets = np.stack([state_at[rows + down, columns + across] for down, across in _MOVES.values()], -1)
    return np.where(targets == wall, states[:, None], targets)


def _cell_names(is_free: np.ndarray) -> list[str]:
    return [f"({row}, {column})" for row, column in np.argwhere(is_free).tolist()]
