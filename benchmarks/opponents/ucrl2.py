"""UCRL2, and extended value iteration on L1 balls."""

import numba
import numpy as np

from opponents.phases import DELTA, Counts, phased


@numba.njit(fastmath=True)
def _optimistic(
    weights: np.ndarray,
    totals: np.ndarray,
    rewards: np.ndarray,
    radius: np.ndarray,
    tolerance: float,
    stride: float,
    policy: np.ndarray,
) -> float:
    """Extended value iteration on rows `weights / totals`. Fills in the policy, and returns the gain."""
    n_states, n_actions = rewards.shape
    values, change = np.zeros(n_states, rewards.dtype), np.zeros(n_states, rewards.dtype)
    while True:
        ascending = np.argsort(values)
        top = values[ascending[-1]]
        for s in range(n_states):
            best = -np.inf
            for a in range(n_actions):
                movable, loss = radius[s, a] / 2 * totals[s, a], 0.0
                if movable < totals[s, a]:
                    for next_state in ascending:
                        if weights[s, a, next_state]:
                            moved = min(weights[s, a, next_state], movable)
                            movable -= moved
                            loss += (weights[s, a, next_state] - moved) * (top - values[next_state])
                    loss /= totals[s, a]
                q = rewards[s, a] + top - loss
                if q > best + 1e-9 or (q > best - 1e-9 and totals[s, a] < totals[s, policy[s]]):
                    best, policy[s] = q, a
            change[s] = best - values[s]
        if change.max() - change.min() < tolerance:
            return (change.max() + change.min()) / 2
        for s in range(n_states):
            values[s] += stride * (change[s] - change[0])


@numba.njit(parallel=True)
def extended_value_iteration(
    p_hat: np.ndarray, rewards: np.ndarray, radius: np.ndarray, tolerance: float
) -> np.ndarray:
    """The gain of each problem in a batch, with the aperiodicity transform."""
    gains, ones = np.zeros(len(p_hat)), np.ones_like(rewards[0])
    for i in numba.prange(len(p_hat)):
        gains[i] = _optimistic(p_hat[i], ones, rewards[i], radius[i], tolerance, 0.9, np.zeros(len(ones), np.int64))
    return gains


@numba.njit
def _prepare(n_states: int, n_actions: int, width: int) -> tuple[np.ndarray, np.ndarray]:
    return np.zeros((n_states, n_actions)), np.zeros((n_states, n_actions))


@numba.njit(fastmath=True)
def _plan(memory: tuple, counts: Counts, time: int, position: np.uint64, policy: np.ndarray) -> None:
    rewards, radius = memory
    n_states, n_actions = rewards.shape
    log_term = np.log(2 * n_actions * time / DELTA)
    for s in range(n_states):
        for a in range(n_actions):
            n = max(counts.visits[s, a], 1)
            rewards[s, a] = min(1.0, counts.paid[s, a] / n + np.sqrt(3.5 * (log_term + np.log(n_states)) / n))
            radius[s, a] = np.sqrt(14 * n_states * log_term / n)
    _optimistic(counts.moves, counts.visits, rewards, radius, time**-0.5, 1.0, policy)


ucrl2 = phased(_prepare, _plan)
