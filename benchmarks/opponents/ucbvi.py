"""UCBVI with the practical bonus, on sparse rows. States are the last axis, so that loops over them vectorise."""

from typing import NamedTuple

import numba
import numpy as np

from opponents.episodes import episodic, set_values


class Estimates(NamedTuple):
    successors: np.ndarray
    """(width, A, S): those observed, in the order in which they first were."""
    moves: np.ndarray
    probabilities: np.ndarray
    paid: np.ndarray
    rewards: np.ndarray
    """(A, S): with the bonus. That of an untried pair is H."""
    values: np.ndarray
    horizon: int


@numba.njit
def _prepare(n_states: int, n_actions: int, width: int, horizon: int) -> Estimates:
    pairs, entries = (n_actions, n_states), (width, n_actions, n_states)
    return Estimates(
        successors=np.zeros(entries, np.uint32),
        moves=np.zeros(entries, np.int64),
        probabilities=np.zeros(entries, np.float32),
        paid=np.zeros(pairs),
        rewards=np.full(pairs, horizon, np.float32),
        values=np.zeros(n_states, np.float32),
        horizon=horizon,
    )


@numba.njit(fastmath=True)
def _plan(memory: Estimates, visits: np.ndarray, position: np.uint64, q: np.ndarray) -> None:
    successors, _, probabilities, _, rewards, values, horizon = memory
    width, n_actions, n_states = probabilities.shape
    for h in range(horizon - 1, -1, -1):
        set_values(values, q, h + 1)
        for a in range(n_actions):
            # No term is negative, so clipping each partial sum is clipping the whole.
            for s in range(n_states):
                q[h, a, s] = min(
                    rewards[a, s] + probabilities[0, a, s] * values[successors[0, a, s]], np.float32(horizon)
                )
            for k in range(1, width):
                for s in range(n_states):
                    q[h, a, s] = min(
                        q[h, a, s] + probabilities[k, a, s] * values[successors[k, a, s]], np.float32(horizon)
                    )


@numba.njit(fastmath=True, error_model="numpy", inline="always")
def _learn(memory: Estimates, visits: np.ndarray, s: int, a: int, reward: float, next_state: int) -> None:
    successors, moves, probabilities, paid, rewards, _, horizon = memory
    n, slot = visits[s, a], 0
    while moves[slot, a, s] and successors[slot, a, s] != next_state:
        slot += 1
    successors[slot, a, s] = next_state
    moves[slot, a, s] += 1
    for k in range(len(moves)):
        probabilities[k, a, s] = moves[k, a, s] / n
    paid[a, s] += reward
    rewards[a, s] = paid[a, s] / n + min(1 / np.sqrt(n) + horizon / n, horizon)


ucbvi = episodic(_prepare, _plan, _learn)
