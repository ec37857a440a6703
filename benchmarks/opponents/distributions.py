"""Uniform, normal, gamma and Dirichlet draws.

A generator is a position in SplitMix64's sequence. Each draw returns the next position, which so stays in a register.
"""

import math

import numba
import numpy as np

from opponents.sampling import random_bits

_LAYERS, _TAIL = 256, 3.6541528853610088  # With the tail beginning here, that many layers of equal area fit exactly.
_NEGLIGIBLE = 1e-20  # Smaller shares become 0, as products with them could be subnormal and slow.


def _ziggurat() -> np.ndarray:
    """The widths of boxes of equal area that cover exp(-x² / 2), from the bottom up. The first includes the tail."""
    height = math.exp(-(_TAIL**2) / 2)
    area = _TAIL * height + math.sqrt(math.pi / 2) * math.erfc(_TAIL / math.sqrt(2))
    widths = [area / height, _TAIL]
    while len(widths) < _LAYERS:
        height += area / widths[-1]
        widths.append(math.sqrt(-2 * math.log(height)))
    return np.array([*widths, 0])


_WIDTHS = _ziggurat()
_HEIGHTS = np.exp(-(_WIDTHS**2) / 2)


@numba.njit(inline="always")
def fresh_position(seed: int, plan: int) -> np.uint64:
    """Where the draws of one plan of one run begin: a random place, far from all others."""
    return random_bits(~np.uint64((seed << 32) + plan))


@numba.njit(inline="always")
def uniform(position: np.uint64) -> tuple[float, np.uint64]:
    """A draw from (0, 1]."""
    return (np.int64(random_bits(position) >> np.uint64(11)) + 1) * 2.0**-53, position + np.uint64(1)


@numba.njit(fastmath=True, error_model="numpy", forceinline=True)
def normal(position: np.uint64) -> tuple[float, np.uint64]:
    """A standard normal draw, by the ziggurat method (Marsaglia and Tsang 2000)."""
    while True:
        bits, position = np.int64(random_bits(position)), position + np.uint64(1)
        layer = bits & (_LAYERS - 1)
        x = (bits >> 11) * 2.0**-52 * _WIDTHS[layer]
        if abs(x) < _WIDTHS[layer + 1]:
            return x, position
        while layer == 0:
            u, position = uniform(position)
            v, position = uniform(position)
            excess = -math.log(u) / _TAIL
            if excess**2 < -2 * math.log(v):
                return math.copysign(_TAIL + excess, x), position
        u, position = uniform(position)
        if _HEIGHTS[layer] + u * (_HEIGHTS[layer + 1] - _HEIGHTS[layer]) < math.exp(-x * x / 2):
            return x, position


@numba.njit(fastmath=True, error_model="numpy", forceinline=True)
def gamma(position: np.uint64, shape: float) -> tuple[float, np.uint64]:
    """A gamma draw, by Marsaglia and Tsang's method. A shape below 1 is raised by 1, and the draw then shrunk."""
    shrink = 1.0
    if shape < 1:
        u, position = uniform(position)
        shrink, shape = math.exp(max(math.log(u) / shape, -200.0)), shape + 1
    d = shape - 1 / 3
    c = 1 / math.sqrt(9 * d)
    while True:
        x, position = normal(position)
        u, position = uniform(position)
        v = (1 + c * x) ** 3
        if v > 0 and (u < 1 - 0.0331 * x**4 or math.log(u) < x * x / 2 + d * (1 - v + math.log(v))):
            return d * v * shrink, position


@numba.njit(fastmath=True, error_model="numpy")
def posterior_row(position: np.uint64, moves: np.ndarray, row: np.ndarray) -> np.uint64:
    """Fill `row` with a draw from Dirichlet(1 / S + moves), by S gammas."""
    total, prior = 0.0, 1 / len(row)
    for next_state in range(len(row)):
        weight, position = gamma(position, prior + moves[next_state])
        row[next_state] = weight if weight > _NEGLIGIBLE else 0.0
        total += weight
    scale = row.dtype.type(1 / total)
    for next_state in range(len(row)):
        row[next_state] *= scale
    return position
