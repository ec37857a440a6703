"""Checks on users' arguments, and the limits that they enforce.

A traced value cannot be inspected, so the checks on values let it through.
"""

import collections
import difflib
import math
import numbers
from collections.abc import Collection, Hashable
from types import ModuleType
from typing import Any

import jax
import numpy as np
from jaxtyping import PyTree

MAX_STEPS = 10**15  # Every count is then exact as a float64.
MAX_INT32 = 2_000_000_000  # For whatever is counted in 32 bits.
MAX_TABLE_ENTRIES = 2**28  # 2 GiB of float64, and every index fits in 32 bits.
MAX_SEED = 2**63 - 1  # Results store seeds as 64-bit integers.
# Memory grows with each of these three, so a mistyped size is refused before it can exhaust the machine.
MAX_HORIZON = 1_000_000
MAX_RUNS = 10_000_000
MAX_CHECKPOINTS = 100_000
MAX_REWARD = 1e30  # Sums of rewards must stay finite in float32.
_OPTIONS_LISTED = 40  # More would bury the error that lists them.


def is_traced(*trees: PyTree) -> bool:
    """Whether any leaf is a tracer, so that its value is unknown."""
    return any(isinstance(leaf, jax.core.Tracer) for leaf in jax.tree.leaves(trees))


def namespace(*trees: PyTree) -> ModuleType:
    """`jax.numpy` if any leaf is traced. Otherwise NumPy, which has nothing to compile."""
    return jax.numpy if is_traced(*trees) else np


def count(name: str, value: Any, low: int = 1, high: int = MAX_INT32) -> int:
    """Return `value` as an int in [low, high]. A whole float such as 1e6 is accepted."""
    if is_traced(value):
        raise ValueError(f"{name} fixes the shape of a computation, so it cannot be traced; make it static")
    if isinstance(value, np.ndarray | jax.Array) and value.ndim == 0:
        value = value.item()
    is_number = isinstance(value, numbers.Real) and not isinstance(value, bool)
    if not (is_number and low <= value <= high and value == int(value)):
        raise ValueError(f"{name} must be a whole number from {low:,} to {high:,}, not {value!r}")
    return int(value)


def number(name: str, value: Any, low: float = -math.inf, high: float = math.inf, *, ends: str = "[]") -> None:
    """Check that `value` holds only finite numbers from `low` to `high`.

    `ends` holds the interval's two brackets: "(]" leaves `low` out and lets `high` in.
    """
    if is_traced(value):
        return
    array = np.asarray(value)
    if array.dtype.kind in "iuf":
        above = array > low if ends[0] == "(" else array >= low
        below = array < high if ends[1] == ")" else array <= high
        valid = above & below & np.isfinite(array)
        if valid.all():
            return
        place = tuple(int(i) for i in np.argwhere(~valid)[0])
        name = f"{name}{list(place)}" if place else name
        value = array[place].item()
    opening = "(" if low == -math.inf else ends[0]
    closing = ")" if high == math.inf else ends[1]
    raise ValueError(f"{name} must be a finite number in {opening}{low:g}, {high:g}{closing}, not {value!r}")


def scalar(name: str, value: Any, low: float = -math.inf, high: float = math.inf, *, ends: str = "[]") -> None:
    """As `number`, for a single number."""
    if np.ndim(value):
        raise ValueError(f"{name} must be one number, not of shape {np.shape(value)}; use jax.vmap for many")
    number(name, value, low, high, ends=ends)


def shape(name: str, value: Any, *expected: tuple[int, ...]) -> None:
    """Check that `value` has one of the expected shapes."""
    if np.shape(value) not in expected:
        options = " or ".join(str(option) for option in dict.fromkeys(expected))
        raise ValueError(f"{name} must have shape {options}, not {np.shape(value)}")


def choice(name: str, value: Any, options: Collection[str]) -> None:
    """Check that `value` is one of `options`, and suggest the nearest if it is not."""
    if isinstance(value, str) and value in options:
        return
    nearest = difflib.get_close_matches(str(value).lower(), list(options), n=1)
    hint = f" (did you mean {nearest[0]!r}?)" if nearest else ""
    listed = ", ".join(list(options)[:_OPTIONS_LISTED]) + (", ..." if len(options) > _OPTIONS_LISTED else "")
    raise ValueError(f"unknown {name} {value!r}{hint}; valid: {listed or 'none'}")


def distinct(kind: str, values: Collection[Hashable]) -> None:
    """Check that no value is repeated."""
    if len(set(values)) < len(values):
        raise ValueError(f"the {kind} {collections.Counter(values).most_common(1)[0][0]!r} is given twice")


def table(what: str, *sizes: int) -> None:
    """Refuse an array past the limit, before it is allocated."""
    if math.prod(sizes) > MAX_TABLE_ENTRIES:
        product = " x ".join(f"{size:,}" for size in sizes)
        raise ValueError(f"{what} would hold {product} entries; the limit is {MAX_TABLE_ENTRIES:,}")


def key(value: Any) -> jax.Array:
    """Return one JAX key as a typed key, whether it came from `jax.random.key` or the older `PRNGKey`."""
    dtype = getattr(value, "dtype", None)
    if dtype == np.uint32 and np.shape(value) == (2,):
        return jax.random.wrap_key_data(value)
    if dtype is None or not jax.dtypes.issubdtype(dtype, jax.dtypes.prng_key) or value.shape != ():
        given = f"{dtype}{list(np.shape(value))}" if dtype is not None else repr(value)
        raise ValueError(f"key must be one key such as jax.random.key(0), not {given}; use jax.vmap for many")
    return value
