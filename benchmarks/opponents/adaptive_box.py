"""UCRL3's backup, at a cost that grows with a pair's observed successors and not with S.

All the unobserved successors of a pair have one interval, [0, cap]. So with the states ranked by value, a stretch of
them is filled at once, from running sums of the values.
"""

from typing import NamedTuple

import numba
import numpy as np


class Boxes(NamedTuple):
    """The confidence sets, by pair. The last axis of the first three runs over observed successors."""

    successors: np.ndarray
    lower: np.ndarray
    room: np.ndarray
    """From an interval's lower end to its upper one."""
    n_seen: np.ndarray
    cap: np.ndarray
    rewards: np.ndarray
    size: np.ndarray
    """How many of the best states the support took in at the last sweep, which is the next one's first guess."""
    order: np.ndarray
    """The states, best first, as of the last sweep."""
    rank: np.ndarray
    sums: np.ndarray
    """`sums[i]` is the total value of the i best states."""


@numba.njit
def empty_boxes(n_states: int, n_actions: int, width: int) -> Boxes:
    pairs, entries = n_states * n_actions, (n_states * n_actions, width)
    return Boxes(
        successors=np.zeros(entries, np.uint32),
        lower=np.zeros(entries),
        room=np.zeros(entries),
        n_seen=np.zeros(pairs, np.int64),
        cap=np.ones(pairs),
        rewards=np.ones(pairs),
        size=np.ones(pairs, np.int64),
        order=np.arange(n_states),
        rank=np.arange(n_states),
        sums=np.zeros(n_states + 2),
    )


@numba.njit(fastmath=True, error_model="numpy")
def backup(model: tuple[Boxes, float, bool], values: np.ndarray, q: np.ndarray) -> None:
    """Fill in `q`, for values whose least is 0. The model is the boxes, the slack, and whether supports adapt."""
    (successors, lower, room, n_seen, cap, rewards, size, order, rank, sums), slack, adaptive = model
    n_states, n_actions = q.shape
    _rank_states(values, order, rank, sums)

    def fill(pair: int, first: int, last: int, mass: float, observed: bool) -> float:
        """The value of `mass` handed out, best first, to unobserved ranks in [first, last) and perhaps the observed."""
        total, start, share = 0.0, first, 1 / cap[pair]
        for k in range(n_seen[pair] + 1):
            stop = rank[successors[pair, k]] if k < n_seen[pair] else n_states
            if min(stop, last) > start:
                filled = min(min(stop, last) - start, mass * share)
                end, part = start + int(filled), filled - int(filled)
                total += cap[pair] * (sums[end] - sums[start] + part * (sums[end + 1] - sums[end]))
                mass -= filled * cap[pair]
            start = max(start, stop + 1)
            if observed and k < n_seen[pair]:
                given = min(room[pair, k], mass)
                total, mass = total + given * values[successors[pair, k]], mass - given
            if mass < 1e-15:
                break
        return total

    top = values[order[0]]
    for s, a in np.ndindex(q.shape):
        pair = s * n_actions + a
        if n_seen[pair] == 0:
            q[s, a] = rewards[pair] + top
            continue
        floor, spare = 0.0, 1.0
        for k in range(n_seen[pair]):
            floor, spare = floor + lower[pair, k] * values[successors[pair, k]], spare - lower[pair, k]
            while k and rank[successors[pair, k]] < rank[successors[pair, k - 1]]:
                successors[pair, k], successors[pair, k - 1] = successors[pair, k - 1], successors[pair, k]
                lower[pair, k], lower[pair, k - 1] = lower[pair, k - 1], lower[pair, k]
                room[pair, k], room[pair, k - 1] = room[pair, k - 1], room[pair, k]
                k -= 1
        # The least support that is large enough. Try the last sweep's size and its neighbour, and then bisect.
        low, high, guess = 1 if adaptive else n_states, n_states, size[pair]
        probe = min(guess, n_states - 1)
        while low < high:
            outside = fill(pair, probe, n_states, 1.0, False)
            if outside > slack * n_seen[pair] * top or outside > floor + fill(pair, 0, probe, spare, True):
                low, probe = probe + 1, probe + 1 if probe == guess else (probe + 1 + high) // 2
            else:
                high, probe = probe, probe - 1 if probe == guess else (low + probe) // 2
        size[pair] = high
        q[s, a] = rewards[pair] + floor + fill(pair, 0, high, spare, True)


@numba.njit
def _rank_states(values: np.ndarray, order: np.ndarray, rank: np.ndarray, sums: np.ndarray) -> None:
    """Sort by insertion, since the order changes little between sweeps. Ties go to the lower index."""
    for i in range(1, len(order)):
        s, place = order[i], i
        while place and (-values[s], s) < (-values[order[place - 1]], order[place - 1]):
            order[place], place = order[place - 1], place - 1
        order[place] = s
    for i, s in enumerate(order):
        rank[s], sums[i + 1] = i, sums[i] + values[s]
