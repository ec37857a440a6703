"""The loop of the agents that keep a policy until some pair's visits have doubled."""

from typing import Any, NamedTuple

import numba
import numpy as np

from opponents.distributions import fresh_position
from opponents.runs import Opponent, in_parallel
from opponents.sampling import move, random_bits

DELTA = 0.05


class Counts(NamedTuple):
    moves: np.ndarray
    """(S, A, S): how often each pair led to each state."""
    visits: np.ndarray
    paid: np.ndarray


def phased(prepare: Any, plan: Any) -> Opponent:
    """Make an opponent of two compiled functions.

    Args:
        prepare: `(S, A, width)` gives the agent's memory. No pair has more than `width` successors.
        plan: `(memory, counts, time, generator's position, policy)` fills in the policy. Time counts from 1.
    """

    @numba.njit(fastmath=True)
    def run(tables: np.ndarray, r: np.ndarray, seed: int, steps: int) -> tuple[np.ndarray, int]:
        np.random.seed(seed)
        n_states, n_actions = r.shape
        moves, paid = np.zeros((n_states, n_actions, n_states), np.int32), np.zeros(r.shape)
        visits, memory = np.zeros(r.shape, np.int64), prepare(n_states, n_actions, tables.shape[2])
        policy, left = np.zeros(n_states, np.uint64), np.zeros(n_states, np.int64)
        state, time, phases = np.uint64(0), 0, 0
        while time < steps:
            plan(memory, Counts(moves, visits, paid), time + 1, fresh_position(seed, phases), policy)
            for s in range(n_states):
                left[s] = max(visits[s, policy[s]], 1)
            while left[state] and time < steps:
                next_state = move(tables, state, policy[state], random_bits(np.uint64((seed << 32) + time)))
                moves[state, policy[state], next_state] += 1
                left[state] -= 1
                state, time = next_state, time + 1
            for s in range(n_states):
                plays = max(visits[s, policy[s]], 1) - left[s]
                if plays:
                    visits[s, policy[s]] += plays
                    paid[s, policy[s]] += np.random.binomial(plays, r[s, policy[s]])
            phases += 1
        return visits, phases

    return in_parallel(run)
