"""The one way in which the deterministic builders assemble a model."""

from typing import Any

import numpy as np

from jaxrl_tab.mdp import MDP, building, storage


def from_tables(next_states: Any, probabilities: Any, rewards: Any, **options: Any) -> MDP:
    """A validated model from arrays that broadcast to (S, A, K). Equal outcomes of a pair are merged."""
    next_states, probabilities, rewards = np.broadcast_arrays(next_states, probabilities, rewards)
    probabilities = probabilities.astype(np.float64)
    n_states, n_actions, width = next_states.shape
    for k in range(width):
        for later in range(k + 1, width):
            same = (next_states[..., k] == next_states[..., later]) & (rewards[..., k] == rewards[..., later])
            probabilities[..., k] += same * probabilities[..., later]
            probabilities[..., later] *= ~same
    pairs = np.repeat(np.arange(n_states * n_actions), width)
    outcomes = storage.Outcomes(pairs, next_states.ravel(), probabilities.ravel(), rewards.ravel().astype(np.float64))
    return MDP(**building.assemble(outcomes, np.ones((n_states, n_actions), bool), building.Options.of(options)))
