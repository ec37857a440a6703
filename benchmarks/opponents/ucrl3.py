"""UCRL3. Its intervals do not depend on the time, so a plan renews only those of the pairs just played."""

from math import log, log1p, sqrt

import numba
import numpy as np

from opponents.adaptive_box import Boxes, backup, empty_boxes
from opponents.phases import DELTA, Counts, phased
from opponents.value_iteration import MAX_SWEEPS, planner

_PEELING, _BISECTIONS = 1.12, 24
_solve = planner(backup)


@numba.njit(fastmath=True, error_model="numpy")
def _interval_end(p_hat: float, side: int, ratio: float, beta_squared: float) -> float:
    """The lower (-1) or upper (1) end of a probability's interval. `ratio` is the log term over n."""
    inner = p_hat
    outer = min(max(p_hat + side * (sqrt(2 * p_hat * (1 - p_hat) * ratio) + 3 * ratio), 0.0), 1.0)
    for _ in range(_BISECTIONS if outer != inner else 0):
        q = (inner + outer) / 2
        plausible = abs(q - p_hat) <= sqrt(2 * q * (1 - q) * ratio) + ratio / 3
        # The variance proxy is never below the variance, so its logarithm is needed only past that.
        if plausible and (q - p_hat) ** 2 > beta_squared * q * (1 - q):
            odd = 1 - 2 * q
            proxy = 0.25 if abs(odd) < 1e-4 else odd / (2 * log1p(odd / q))
            plausible = not (side > 0 and q >= 0.5) and (q - p_hat) ** 2 <= beta_squared * proxy
        inner, outer = (q, outer) if plausible else (inner, q)
    return outer


@numba.njit(fastmath=True, error_model="numpy")
def _renew(boxes: Boxes, counts: Counts, s: int, a: int) -> None:
    n_states, n_actions = counts.visits.shape
    pair, n, level = s * n_actions + a, counts.visits[s, a], DELTA / (n_states * n_actions * (3 + 3 * n_states))
    ratio = _PEELING * log(log(_PEELING * n) * log(_PEELING**2 * n) / (level * log(_PEELING) ** 2)) / n
    beta_squared = 2 * (1 + 1 / n) * log(2 * sqrt(n + 1) / level) / n

    r_hat = counts.paid[s, a] / n
    bernstein = sqrt(2 * r_hat * (1 - r_hat) * ratio) + 7 * ratio / 3
    boxes.rewards[pair] = min(1.0, r_hat + min(bernstein, sqrt((1 + 1 / n) * log(sqrt(n + 1) / level) / (2 * n))))

    k = 0
    for next_state in range(n_states):
        if counts.moves[s, a, next_state]:
            p_hat = counts.moves[s, a, next_state] / n
            boxes.successors[pair, k] = next_state
            boxes.lower[pair, k] = _interval_end(p_hat, -1, ratio, beta_squared)
            boxes.room[pair, k] = _interval_end(p_hat, 1, ratio, beta_squared) - boxes.lower[pair, k]
            k += 1
    boxes.n_seen[pair], boxes.cap[pair] = k, _interval_end(0.0, 1, ratio, beta_squared)


@numba.njit
def _prepare(n_states: int, n_actions: int, width: int) -> tuple[Boxes, np.ndarray]:
    """The boxes, and the visits that they are for."""
    return empty_boxes(n_states, n_actions, width), np.zeros((n_states, n_actions), np.int64)


@numba.njit
def _plan(memory: tuple, counts: Counts, time: int, position: np.uint64, policy: np.ndarray) -> None:
    (boxes, renewed), visits = memory, counts.visits
    for s, a in np.ndindex(visits.shape):
        if renewed[s, a] < visits[s, a]:
            _renew(boxes, counts, s, a)
            renewed[s, a] = visits[s, a]
    slack = 10 / max(visits.max(), 1) ** (2 / 3)
    # An adaptive support can cycle, and the whole box cannot.
    for adaptive, max_sweeps in (True, 200 + 50 * len(policy)), (False, MAX_SWEEPS):
        if _solve((boxes, slack, adaptive), visits, time**-0.5, max_sweeps, policy):
            break


ucrl3 = phased(_prepare, _plan)
