"""Episodic PSRL, with Dirichlet(1 / S) rows and normal rewards."""

from typing import NamedTuple

import numba
import numpy as np

from opponents.distributions import normal, posterior_row
from opponents.episodes import episodic, set_values
from opponents.tables import expectation


class Posterior(NamedTuple):
    """What has been observed, and room for a sampled model and its values."""

    moves: np.ndarray
    paid: np.ndarray
    rows: np.ndarray
    rewards: np.ndarray
    values: np.ndarray


@numba.njit
def _prepare(n_states: int, n_actions: int, width: int, horizon: int) -> Posterior:
    pairs, entries = (n_states, n_actions), (n_states, n_actions, n_states)
    return Posterior(
        moves=np.zeros(entries, np.int32),
        paid=np.zeros(pairs),
        rows=np.zeros(entries, np.float32),
        rewards=np.zeros(pairs, np.float32),
        values=np.zeros(n_states, np.float32),
    )


@numba.njit(fastmath=True)
def _plan(memory: Posterior, visits: np.ndarray, position: np.uint64, q: np.ndarray) -> None:
    moves, paid, rows, rewards, values = memory
    for s, a in np.ndindex(paid.shape):
        position = posterior_row(position, moves[s, a], rows[s, a])
        noise, position = normal(position)
        rewards[s, a] = paid[s, a] / (visits[s, a] + 1) + noise / np.sqrt(visits[s, a] + 1)
    for h in range(len(q) - 1, -1, -1):
        set_values(values, q, h + 1)
        for s, a in np.ndindex(paid.shape):
            q[h, a, s] = rewards[s, a] + expectation(rows, s, a, values)


@numba.njit(inline="always")
def _learn(memory: Posterior, visits: np.ndarray, s: int, a: int, reward: float, next_state: int) -> None:
    memory.moves[s, a, next_state] += 1
    memory.paid[s, a] += reward


episodic_psrl = episodic(_prepare, _plan, _learn)
