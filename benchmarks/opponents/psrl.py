"""PSRL for average reward, with Dirichlet(1 / S) rows and Beta(1, 1) rewards."""

import numba
import numpy as np

from opponents.distributions import gamma, posterior_row
from opponents.phases import Counts, phased
from opponents.tables import expectation
from opponents.value_iteration import MAX_SWEEPS, planner


@numba.njit
def _prepare(n_states: int, n_actions: int, width: int) -> tuple[np.ndarray, np.ndarray]:
    # In float32 a row would miss a sum of 1 by more than the tolerance of a long run allows.
    return np.zeros((n_states, n_actions, n_states)), np.zeros((n_states, n_actions))


@planner
@numba.njit(fastmath=True)
def _solve(model: tuple, values: np.ndarray, q: np.ndarray) -> None:
    rows, rewards = model
    for s, a in np.ndindex(q.shape):
        q[s, a] = rewards[s, a] + expectation(rows, s, a, values)


@numba.njit(fastmath=True)
def _plan(memory: tuple, counts: Counts, time: int, position: np.uint64, policy: np.ndarray) -> None:
    rows, rewards = memory
    for s, a in np.ndindex(rewards.shape):
        position = posterior_row(position, counts.moves[s, a], rows[s, a])
        wins, position = gamma(position, 1 + counts.paid[s, a])
        losses, position = gamma(position, 1 + counts.visits[s, a] - counts.paid[s, a])
        rewards[s, a] = wins / (wins + losses)
    _solve(memory, counts.visits, 1 / time, MAX_SWEEPS, policy)


psrl = phased(_prepare, _plan)
