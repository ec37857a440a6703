"""Epsilon-greedy Q-learning."""

import numba
import numpy as np

from opponents.runs import in_parallel
from opponents.sampling import move, random_bits
from opponents.tables import best


@in_parallel
@numba.njit(fastmath=True)
def q_learning(tables: np.ndarray, r: np.ndarray, seed: int, steps: int) -> tuple[np.ndarray, int]:
    q, visits = np.zeros(r.shape, np.float32), np.zeros(r.shape, np.int64)
    s, n_actions = np.uint64(0), r.shape[1]
    for time in range(steps):
        bits = random_bits(np.uint64((seed << 33) + 2 * time))
        explores, top, a = bits >> np.uint64(32) < 0.1 * 2**32, best(q, s), 0
        candidates = 0
        for b in range(n_actions):
            candidates += explores or q[s, b] == top
        skip = np.int64((bits & np.uint64(2**32 - 1)) * np.uint64(candidates) >> np.uint64(32))
        for b in range(n_actions):
            if explores or q[s, b] == top:
                a, skip = b if skip == 0 else a, skip - 1
        next_state = move(tables, s, a, random_bits(np.uint64((seed << 33) + 2 * time + 1)))
        visits[s, a] += 1
        rate = np.float32(visits[s, a]) ** np.float32(-0.8)
        q[s, a] += rate * (np.float32(r[s, a]) + np.float32(0.99) * best(q, next_state) - q[s, a])
        s = next_state
    return visits, 0
