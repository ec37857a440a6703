"""The package's value iteration for average reward, with its aperiodicity transform and its extrapolation."""

from typing import Any

import numba
import numpy as np

from opponents.tables import best, greedy

MAX_SWEEPS = 100_000
_APERIODICITY, _BLOCK, _GROWTH = 0.9, 64, 4
_EPSILON = np.finfo(np.float64).eps


def planner(backup: Any) -> Any:
    """Make a planner of a compiled `backup(model, values, q)`, which fills in the action values."""

    @numba.njit(fastmath=True)
    def solve(model: Any, visits: np.ndarray, tolerance: float, max_sweeps: int, policy: np.ndarray) -> bool:
        """Fill in the policy, and say whether the span of the change met the tolerance."""
        n_states, q = len(policy), np.zeros(visits.shape)
        values, change, trend = np.zeros(n_states), np.zeros(n_states), np.zeros((2, n_states))
        converged = False
        for sweep in range(max_sweeps):
            if sweep and sweep % _BLOCK == 0:
                _extrapolate(values, change, trend)
            least = np.inf
            for s in range(n_states):
                values[s] += _APERIODICITY * change[s]
                least = min(least, values[s])
            for s in range(n_states):
                values[s] -= least
            backup(model, values, q)
            for s in range(n_states):
                change[s] = best(q, s) - values[s]
            converged = change.max() - change.min() <= tolerance
            if converged:
                break
        for s in range(n_states):
            policy[s] = greedy(q, visits, s)
        return converged

    return solve


@numba.njit(error_model="numpy")
def _extrapolate(values: np.ndarray, change: np.ndarray, trend: np.ndarray) -> None:
    """Carry the values on along a secant. `trend` holds the centred values and change of one block ago."""
    now = change - change.mean()
    direction, progress = values - values.mean() - trend[0], trend[1] - now
    steady = np.ptp(progress) <= np.ptp(now) / _GROWTH
    stride = _GROWTH if steady else (now * progress).sum() / (progress * progress).sum()
    room = np.abs(change).max() / (8 * _EPSILON**0.5) - values.max()
    stride = min(stride, _GROWTH, room / np.ptp(direction))
    for s in range(len(values)):
        trend[0, s] += direction[s]
        trend[1, s] = now[s]
        values[s] += stride * direction[s] if stride > 0 else 0
