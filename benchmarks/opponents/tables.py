"""Reading one row of a table. These take an index and not a slice, whose reference count would cost more than they."""

from typing import Any

import numba
import numpy as np

_TIE = 4 * np.finfo(np.float64).eps


@numba.njit(inline="always")
def best(q: np.ndarray, row: Any) -> float:
    top = q[row, 0]
    for a in range(1, q.shape[1]):
        top = max(top, q[row, a])
    return top


@numba.njit(inline="always")
def greedy(q: np.ndarray, visits: np.ndarray, row: Any) -> np.uint64:
    """The best action. Among those within 4 ulps of it, the least visited, and then the first."""
    top = best(q, row)
    enough, action, fewest = top - _TIE * abs(top), 0, 2**62
    for a in range(q.shape[1]):
        better = (q[row, a] >= enough) & (visits[row, a] < fewest)
        action, fewest = a if better else action, visits[row, a] if better else fewest
    return np.uint64(action)


@numba.njit(inline="always")
def expectation(rows: np.ndarray, s: Any, a: Any, values: np.ndarray) -> float:
    """The mean of `values` under one pair's dense row, summed in their own precision."""
    total = values.dtype.type(0)
    for next_state in range(len(values)):
        total += rows[s, a, next_state] * values[next_state]
    return total
