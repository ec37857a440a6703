"""Array operations whose obvious JAX form is slow on a CPU, or keeps a loop from being one kernel."""

import functools
import itertools
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
from jax import Array, lax

from jaxrl_tab.primitives import compiling

_UNROLLED_AXIS = 16
_COUNTING_SORT = 256
_REDUCERS: dict[Any, Any] = {jnp.add: jnp.sum, jnp.maximum: jnp.max, jnp.minimum: jnp.min}


def floats(values: Any) -> Array:
    """`values` as a JAX array in the active precision."""
    return jnp.asarray(values).astype(jnp.result_type(float))


def ints(values: Any) -> Array:
    """`values` as 32-bit integers, whatever the active precision."""
    return jnp.asarray(values).astype(jnp.int32)


def epsilon() -> float:
    """The gap between 1 and the next number in the active precision."""
    return float(jnp.finfo(jnp.result_type(float)).eps)


def total(counts: Array, axis: int | tuple[int, ...] | None = None) -> Array:
    """Sum counts without widening them."""
    return counts.sum(axis, dtype=jnp.int32)


def take(table: Array, *indices: Any) -> Array:
    """`table[indices]`, for indices known to be in range."""
    return jnp.asarray(table).at[indices].get(mode="promise_in_bounds", wrap_negative_indices=False)


def put(table: Array, index: tuple[Any, ...], value: Any) -> Array:
    """Overwrite `table[index]`, for one index known to be in range."""
    rest = table.shape[len(index) :]
    update = jnp.broadcast_to(jnp.asarray(value).astype(table.dtype), (1,) * len(index) + rest)
    corner = [ints(i) for i in (*index, *(0,) * len(rest))]
    return lax.dynamic_update_slice(table, update, corner, allow_negative_indices=False)


def pick(table: Array, choices: Array) -> Array:
    """From each row s of an (S, A, ...) table, entry `choices[s]`."""
    return take(table, jnp.arange(len(table)), choices)


def add_at(counts: Array, index: Array, amount: Any) -> Array:
    """Add to one entry of a vector, at an index known to be in range."""
    new = lax.dynamic_slice(counts, [index], [1], allow_negative_indices=False) + amount
    return lax.dynamic_update_slice(counts, new, [index], allow_negative_indices=False)


def tally(counts: Array, indices: Array, amounts: Array | None = None) -> Array:
    """Add one, or the matching amount, to `counts[i]` for every i in `indices`."""
    if not compiling.on_cpu():
        added = 1 if amounts is None else amounts
        return counts.at[indices].add(added, mode="promise_in_bounds", wrap_negative_indices=False)

    def add(counts: Array, item: tuple[Array, Array | None]) -> tuple[Array, None]:
        return add_at(counts, item[0], 1 if item[1] is None else item[1]), None

    return lax.scan(add, counts, jax.tree.map(jnp.ravel, (indices, amounts)), unroll=8)[0]


def fold(combine: Callable[[Array, Array], Array], array: Array, axis: int = 0) -> Array:
    """Reduce an axis by `jnp.add`, `jnp.maximum` or `jnp.minimum`. A short one is unrolled, and vectorises."""
    if array.shape[axis] > _UNROLLED_AXIS:
        return _REDUCERS[combine](array, axis).astype(array.dtype)
    parts = (lax.index_in_dim(array, i, axis % array.ndim, keepdims=False) for i in range(array.shape[axis]))
    return functools.reduce(combine, parts)


def extremes(values: Array) -> tuple[Array, Array]:
    """The least and the largest entry of a vector. Long ones are first folded, since that vectorises."""
    size = len(values)
    if size < 4 * _UNROLLED_AXIS or not compiling.on_cpu():
        return values.min(), values.max()
    width = -(-size // _UNROLLED_AXIS)
    parts = [values[start : start + width] for start in (*range(0, size - width, width), size - width)]
    return functools.reduce(jnp.minimum, parts).min(), functools.reduce(jnp.maximum, parts).max()


def span(values: Array) -> Array:
    """max - min of a vector."""
    least, largest = extremes(values)
    return largest - least


def first(flags: Array) -> Array:
    """The index of the first true flag on the last axis, or the length of that axis if there is none."""
    size = flags.shape[-1]
    return fold(jnp.minimum, jnp.where(flags, jnp.arange(size, dtype=jnp.int32), size), -1)


def nth_true(flags: Array, fraction: Array) -> Array:
    """The index of the true flag that lies this fraction, in [0, 1), of the way through the true ones."""
    if len(flags) > _UNROLLED_AXIS:
        sums = running_sum(ints(flags))
        return first(sums > fraction * sums[-1])
    so_far = list(itertools.accumulate(ints(flags)))
    return functools.reduce(jnp.add, (ints(count <= fraction * so_far[-1]) for count in so_far))


def argmax(scores: Array) -> Array:
    """The lowest index of the largest score on the last axis."""
    return first(~(scores < fold(jnp.maximum, scores, -1)[..., None]))


def running_sum(rows: Array) -> Array:
    """The cumulative sum down the first axis."""
    if not compiling.on_cpu():
        return jnp.cumsum(rows, 0, dtype=rows.dtype)
    return lax.scan(lambda so_far, row: (so_far + row,) * 2, jnp.zeros_like(rows[0]), rows)[1]


def argsort(values: Array) -> Array:
    """The stable ascending order of a vector."""
    size = len(values)
    if size > _COUNTING_SORT:
        return ints(jnp.argsort(values))
    index = jnp.arange(size, dtype=jnp.int32)
    rank = total(precedes(values[:, None], index[:, None], values, index), 0)
    return lax.fori_loop(0, size, lambda i, order: put(order, (take(rank, i),), i), index)


def precedes(value: Array, index: Any, other_value: Array, other_index: Any) -> Array:
    """Whether one entry comes before another in a stable ascending sort."""
    return (value < other_value) | ((value == other_value) & (index < other_index))
