"""Random bits, and the alias tables that turn them into next states."""

from typing import Any

import numba
import numpy as np


def sampling_tables(p: np.ndarray) -> np.ndarray:
    """For each pair and alias cell: a 32-bit threshold, the state below it, and the state above."""
    width = 1 << int((p > 0).sum(-1).max() - 1).bit_length()
    tables = np.zeros((*p.shape[:2], width, 4), np.uint32)
    _fill_tables(p, tables)
    return tables


@numba.njit
def _fill_tables(p: np.ndarray, tables: np.ndarray) -> None:
    """Robin Hood's method: the poorest open cell is filled up from the richest."""
    n_states, n_actions, width, _ = tables.shape
    for pair in range(n_states * n_actions):
        s, a = divmod(pair, n_actions)
        states, mass, used = np.zeros(width, np.uint32), np.zeros(width), 0
        for next_state in range(n_states):
            if p[s, a, next_state] > 0:
                states[used], mass[used], used = next_state, p[s, a, next_state] * width, used + 1
        for _ in range(width):
            poor, rich = -1, -1
            for cell in range(width):
                if mass[cell] > -1:
                    poor = cell if poor < 0 or mass[cell] < mass[poor] else poor
                    rich = cell if rich < 0 or mass[cell] > mass[rich] else rich
            tables[s, a, poor, 0] = min(max(mass[poor], 0.0) * 2.0**32, 2.0**32 - 1)
            tables[s, a, poor, 1], tables[s, a, poor, 2] = states[poor], states[rich]
            mass[rich] -= 1 - mass[poor]
            mass[poor] = -2


@numba.njit(inline="always")
def random_bits(counter: np.uint64) -> np.uint64:
    """SplitMix64's output for a position in its sequence."""
    x = counter * np.uint64(0x9E3779B97F4A7C15)
    x = (x ^ x >> np.uint64(30)) * np.uint64(0xBF58476D1CE4E5B9)
    x = (x ^ x >> np.uint64(27)) * np.uint64(0x94D049BB133111EB)
    return x ^ x >> np.uint64(31)


@numba.njit(inline="always")
def move(tables: np.ndarray, s: Any, a: Any, bits: np.uint64) -> np.uint64:
    """The next state that these random bits choose."""
    cell = bits & np.uint64(tables.shape[2] - 1)
    return np.uint64(tables[s, a, cell, np.uint64(1) + np.uint64(bits >> np.uint64(32) >= tables[s, a, cell, 0])])
