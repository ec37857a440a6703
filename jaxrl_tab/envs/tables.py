"""How the built-in models that are not random are put together."""

from collections.abc import Hashable, Iterable

import numpy as np
from numpy.typing import ArrayLike

from jaxrl_tab.mdp import MDP, building, starts, storage

MAX_STATES = 10_000_000  # Of a chain. At six outcomes for each state, its tables stay well within the limit on size.
MAX_SIDE = 2000  # For a model whose size is the square of its parameter.


def from_tables(
    *,
    next_states: ArrayLike,
    probabilities: ArrayLike,
    rewards: ArrayLike,
    initial: starts.Start | None = None,
    reward_noise: str = "none",
    reward_std: float | None = None,
    state_names: Iterable[Hashable] | None = None,
    action_names: Iterable[Hashable] | None = None,
) -> MDP:
    """A validated model from three arrays that broadcast to (S, A, K), in which every action is allowed."""
    options = building.Options(
        initial=initial,
        reward_noise=reward_noise,
        reward_std=reward_std,
        state_names=state_names,
        action_names=action_names,
    )
    next_states, probabilities, rewards = np.broadcast_arrays(next_states, probabilities, rewards)
    n_states, n_actions, n_outcomes = next_states.shape
    outcomes = storage.Outcomes(
        pair=np.repeat(np.arange(n_states * n_actions), n_outcomes),
        next_state=next_states.ravel(),
        probability=_merge_equal_outcomes(next_states, probabilities, rewards).ravel(),
        reward=rewards.ravel().astype(np.float64),
    )
    return MDP(**building.assemble(outcomes, np.ones((n_states, n_actions), bool), options))


def _merge_equal_outcomes(next_states: np.ndarray, probabilities: np.ndarray, rewards: np.ndarray) -> np.ndarray:
    """New probabilities, in which the first of a pair's equal outcomes has those of them all.

    Outcomes are equal where, for instance, two moves both run into a wall.
    """
    merged, n_outcomes = probabilities.astype(np.float64), next_states.shape[-1]
    for first in range(n_outcomes):
        for later in range(first + 1, n_outcomes):
            same = (next_states[..., first] == next_states[..., later]) & (rewards[..., first] == rewards[..., later])
            merged[..., first] += same * merged[..., later]
            merged[..., later] *= ~same
    return merged
