"""Policy iteration with SciPy's sparse LU."""

from collections.abc import Callable

import numpy as np
from scipy import sparse
from scipy.sparse.linalg import splu

_MAX_ITERATIONS = 100_000
_TIE = 1e-12  # Of a state's value. Without a margin, rounding could swap tied actions for ever.
_LEAK = 1e-14  # A policy on the way may take 1e17 steps to leave a region, which rounds to a singular matrix.


def discounted(matrices: list[sparse.csr_array], r: np.ndarray, discount: float) -> np.ndarray:
    """The optimal values, from one (S, S) matrix for each action and (S, A) rewards."""
    identity = sparse.eye_array(len(r), format="csr")

    def evaluate(chain: sparse.csr_array, rewards: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        values = splu((identity - discount * chain).tocsc()).solve(rewards)
        return values, discount * values

    return _iterate(matrices, r, evaluate)


def average(matrices: list[sparse.csr_array], r: np.ndarray) -> np.ndarray:
    """The optimal gain, in every state. Each policy on the way must have a single recurrent class."""
    diagonal, ones = (1 + _LEAK) * sparse.eye_array(len(r), format="csr"), sparse.csc_array(np.ones((len(r), 1)))

    def evaluate(chain: sparse.csr_array, rewards: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        # The bias of state 0 is fixed at 0, which frees its column for the gain.
        bias = splu(sparse.hstack([ones, (diagonal - chain).tocsc()[:, 1:]], format="csc")).solve(rewards)
        gain, bias[0] = np.full(len(r), bias[0]), 0
        return gain, bias

    return _iterate(matrices, r, evaluate)


def _iterate(matrices: list[sparse.csr_array], r: np.ndarray, evaluate: Callable[..., tuple]) -> np.ndarray:
    """`evaluate(chain, rewards)` gives a policy's answer, and what it is worth to arrive in each state."""
    stacked, states, policy = sparse.vstack(matrices, format="csr"), np.arange(len(r)), r.argmax(1)
    for _ in range(_MAX_ITERATIONS):
        answer, worth = evaluate(stacked[policy * len(r) + states], r[states, policy])
        q = r.T + (stacked @ worth).reshape(-1, len(r))
        improves = q.max(0) > q[policy, states] + _TIE * abs(q[policy, states])
        if not improves.any():
            return answer
        policy = np.where(improves, q.argmax(0), policy)
    raise RuntimeError("policy iteration did not converge")
