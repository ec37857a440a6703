"""Small examples from textbooks and from the two lectures."""

import numpy as np

from jaxrl_tab import checks
from jaxrl_tab.envs.chains import MAX_STATES
from jaxrl_tab.envs.tables import from_tables
from jaxrl_tab.mdp import MDP


def forest(n_states: int = 3, fire: float = 0.1, wait_reward: float = 4.0, cut_reward: float = 2.0) -> MDP:
    """pymdptoolbox's forest: wait for it to grow old, at the risk of a fire, or cut it."""
    n_states = checks.count("n_states", n_states, 2, MAX_STATES)
    checks.scalar("fire", fire, 0, 1)
    checks.scalar("wait_reward", wait_reward)
    checks.scalar("cut_reward", cut_reward)
    next_states, rewards = np.zeros((n_states, 2, 2), int), np.zeros((n_states, 2, 1))
    next_states[:, 0, 1] = np.minimum(np.arange(n_states) + 1, n_states - 1)
    rewards[1:, 1], rewards[-1, :, 0] = 1, (wait_reward, cut_reward)
    return from_tables(next_states, [fire, 1 - fire], rewards, action_names=("wait", "cut"))


def inventory(capacity: int = 3) -> MDP:
    """Puterman's inventory: order stock, clipped to the capacity, against a demand of 0, 1 or 2."""
    size = checks.count("capacity", capacity, 1, 2000) + 1
    stock, order, demand = np.ogrid[:size, :size, :3]
    order = np.minimum(order, size - 1 - stock)
    sold = np.minimum(demand, stock + order)
    rewards = 8 * sold - (stock + order) - np.where(order > 0, 4 + 2 * order, 0)
    return from_tables(stock + order - sold, [0.25, 0.5, 0.25], rewards)


def puterman() -> MDP:
    """Puterman's two states, of which the second absorbs and costs 1 at every step."""
    rows = [(0, 0, 0, 0.5, 5), (0, 0, 1, 0.5, 5), (0, 1, 1, 1, 10), (1, 0, 1, 1, -1), (1, 1, 1, 1, -1)]
    return MDP.from_transitions(rows)


def racing_car() -> MDP:
    """A car that overheats for good if driven fast when warm, so the model does not communicate."""
    next_states = [[(0, 0), (0, 1)], [(0, 1), (2, 2)], [(2, 2), (2, 2)]]
    return _car(next_states, [[1, 2], [1, -10], [0, 0]], "overheated")


def communicating_car() -> MDP:
    """A car that can always cool down again, with diameter 4."""
    next_states = [[(0, 0), (0, 1)], [(0, 1), (1, 2)], [(1, 2), (2, 2)]]
    return _car(next_states, [[1, 2], [1, 2], [1, -10]], "very warm")


def two_state() -> MDP:
    """The UCRL2 lecture's two states, with Bernoulli rewards of mean 1 and 0.5."""
    return MDP.from_arrays([[[0.9, 0.1], [0.1, 0.9]]] * 2, [1, 0.5], reward_noise="bernoulli")


def rl_vs_bandit() -> MDP:
    """One choice between two absorbing states, in which a contextual bandit sees no regret either way."""
    next_states, rewards = np.array([[1, 2], [1, 1], [2, 2]]), np.array([0, 1, 0])
    return from_tables(next_states[..., None], 1.0, rewards[:, None, None], state_names=("start", "good", "bad"))


def _car(next_states: list, rewards: list, hottest: str) -> MDP:
    names = {"state_names": ("cool", "warm", hottest), "action_names": ("slow", "fast")}
    return from_tables(next_states, 0.5, np.array(rewards)[..., None], **names)
