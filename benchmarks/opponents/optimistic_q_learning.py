"""Q-learning with a bonus, for average reward and for episodes."""

import numba
import numpy as np

from opponents.runs import in_parallel
from opponents.sampling import move, random_bits
from opponents.tables import best, greedy

_DISCOUNT = 0.99


@in_parallel
@numba.njit(fastmath=True, error_model="numpy")
def optimistic_q_learning(tables: np.ndarray, r: np.ndarray, seed: int, steps: int) -> tuple[np.ndarray, int]:
    horizon, s = _DISCOUNT / (1 - _DISCOUNT), np.uint64(0)
    estimates, lowest, visits = np.full(r.shape, horizon), np.full(r.shape, horizon), np.zeros(r.shape, np.int64)
    # Kept for each state, its value and its action are ready before the next step needs them.
    values, policy = np.full(len(r), horizon), np.zeros(len(r), np.uint64)
    for time in range(steps):
        a = policy[s]
        next_state = move(tables, s, a, random_bits(np.uint64((seed << 32) + time)))
        visits[s, a] += 1
        target = r[s, a] + _DISCOUNT * values[next_state] + np.sqrt(horizon / visits[s, a])
        estimates[s, a] += (horizon + 1) / (horizon + visits[s, a]) * (target - estimates[s, a])
        lowest[s, a] = min(lowest[s, a], estimates[s, a])
        values[s], policy[s] = best(lowest, s), greedy(lowest, visits, s)
        s = next_state
    return visits, 0


@in_parallel
@numba.njit(fastmath=True, error_model="numpy")
def ucb_q_learning(tables: np.ndarray, r: np.ndarray, seed: int, horizon: int, episodes: int) -> tuple[np.ndarray, int]:
    n_states, n_actions = r.shape
    rows = horizon * n_states  # One for each step and state.
    q, visits = np.full((rows, n_actions), float(horizon)), np.zeros((rows, n_actions), np.int64)
    values, policy = np.zeros(rows + n_states), np.zeros(rows, np.uint64)
    values[:rows] = horizon
    for episode in range(episodes):
        s = np.uint64(0)
        for h in range(horizon):
            row = np.uint64(h * n_states) + s
            a = policy[row]
            next_state = move(tables, s, a, random_bits(np.uint64((seed << 32) + episode * horizon + h)))
            visits[row, a] += 1
            n, left = visits[row, a], horizon - h
            bonus = min(1 / np.sqrt(n) + left / n, left)
            target = r[s, a] + values[np.uint64((h + 1) * n_states) + next_state] + bonus
            q[row, a] += (horizon + 1) / (horizon + n) * (target - q[row, a])
            values[row], policy[row] = min(best(q, row), horizon), greedy(q, visits, row)
            s = next_state
    return visits.reshape(horizon, n_states, n_actions).sum(0), 0
