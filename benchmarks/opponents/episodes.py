"""The loop of the agents that plan before every episode."""

from typing import Any

import numba
import numpy as np

from opponents.distributions import fresh_position
from opponents.runs import Opponent, in_parallel
from opponents.sampling import move, random_bits
from opponents.tables import greedy


def episodic(prepare: Any, plan: Any, learn: Any) -> Opponent:
    """Make an opponent of three compiled functions.

    Args:
        prepare: `(S, A, width, H)` gives the agent's memory. No pair has more than `width` successors.
        plan: `(memory, visits, generator's position, q)` fills in the action values, (H, A, S).
        learn: `(memory, visits, s, a, reward, next state)` takes in one step, which the visits already count.
    """

    @numba.njit(fastmath=True)
    def run(tables: np.ndarray, r: np.ndarray, seed: int, horizon: int, episodes: int) -> tuple[np.ndarray, int]:
        n_states, n_actions = r.shape
        memory, visits = prepare(n_states, n_actions, tables.shape[2], horizon), np.zeros(r.shape, np.int64)
        q = np.zeros((horizon, n_actions, n_states), np.float32)
        states, actions = np.zeros(horizon + 1, np.int64), np.zeros(horizon, np.int64)
        for episode in range(episodes):
            plan(memory, visits, fresh_position(seed, episode), q)
            for h in range(horizon):
                actions[h] = greedy(q[h].T, visits, states[h])
                bits = random_bits(np.uint64((seed << 32) + episode * horizon + h))
                states[h + 1] = move(tables, states[h], actions[h], bits)
            # Ties are broken by the visits at the time of the plan, so the counting comes last.
            for h in range(horizon):
                s, a = states[h], actions[h]
                visits[s, a] += 1
                learn(memory, visits, s, a, r[s, a], states[h + 1])
        return visits, episodes

    return in_parallel(run)


@numba.njit(inline="always")
def set_values(values: np.ndarray, q: np.ndarray, h: int) -> None:
    """Each state's best action value at step h, or 0 past the last step."""
    for s in range(len(values)):
        values[s] = q[h, 0, s] if h < len(q) else np.float32(0)
    for a in range(1, q.shape[1] if h < len(q) else 0):
        for s in range(len(values)):
            values[s] = max(values[s], q[h, a, s])
