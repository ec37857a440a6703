"""Many seeds of one run, on one thread each."""

from collections.abc import Callable
from typing import Any

import numba
import numpy as np

from opponents.sampling import sampling_tables

Opponent = Callable[..., tuple[np.ndarray, np.ndarray]]


def in_parallel(run: Any) -> Opponent:
    """Make an opponent of a compiled `run(tables, r, seed, *length)`, which returns its visits and plans."""

    @numba.njit
    def play(tables: np.ndarray, r: np.ndarray, seed: int, length: tuple, visits: np.ndarray) -> int:
        # Each run counts in an array of its own, as threads that write to neighbouring memory slow each other.
        own, plans = run(tables, r, seed, *length)
        for s, a in np.ndindex(r.shape):
            visits[s, a] = own[s, a]
        return plans

    @numba.njit(parallel=True)
    def play_all(tables: np.ndarray, r: np.ndarray, length: tuple, visits: np.ndarray, plans: np.ndarray) -> None:
        for seed in numba.prange(len(plans)):
            plans[seed] = play(tables, r, np.int64(seed), length, visits[seed])

    def opponent(p: np.ndarray, r: np.ndarray, seeds: int, *length: int) -> tuple[np.ndarray, np.ndarray]:
        visits, plans = np.zeros((seeds, *r.shape), np.int64), np.zeros(seeds, np.int64)
        play_all(sampling_tables(p), r, length, visits, plans)
        return visits, plans

    return opponent
