"""Array operations whose obvious JAX form is slow on a CPU, or keeps a loop from being one kernel."""

import functools
import itertools
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax
from jaxtyping import ArrayLike

from jaxrl_tab.primitives import backends, compiling

_UNROLLED_AXIS = 16  # A longer axis, unrolled, takes longer to compile than it saves.
_COUNTING_SORT = 256  # Up to this length, comparing all pairs is faster on a CPU than XLA's sort.
_SCATTERS_WORTH_UNROLLING = 128  # Below this, the time to compile matters more.
_ADDED_AT_ONCE = 8  # Rows whose sum stays in a CPU's registers.
_SUMMED_AT_ONCE = 1024  # Any length under `compiling.LARGEST_REDUCTION` would do.
_REWRITTEN_ENTRIES = 256  # An accelerator rewrites a table of this size in less time than a launch takes.
_REDUCERS: dict[Any, Any] = {jnp.add: jnp.sum, jnp.maximum: jnp.max, jnp.minimum: jnp.min}


def fresh_view(values: Any) -> Any:
    """A NumPy array as a new object, with no copy. Anything else is unchanged.

    While a trace lives, JAX reuses its conversion of an array object that the trace holds, even in the other precision.
    """
    return values.view() if isinstance(values, np.ndarray) else values


def floats(values: Any) -> Array:
    """`values` as a JAX array in the active precision."""
    return jnp.asarray(fresh_view(values)).astype(jnp.result_type(float))


def ints(values: Any) -> Array:
    """`values` as 32-bit integers, whatever the active precision."""
    return jnp.asarray(values).astype(jnp.int32)


def machine_epsilon() -> float:
    """The gap between 1 and the next number in the active precision."""
    return float(jnp.finfo(jnp.result_type(float)).eps)


def total(counts: Array, axis: int | tuple[int, ...] | None = None) -> Array:
    """Sum counts without widening them."""
    return counts.sum(axis, dtype=jnp.promote_types(counts.dtype, jnp.int32))


def take(table: Array, *indices: ArrayLike) -> Array:
    """`table[indices]`, for indices known to be in range."""
    return jnp.asarray(table).at[indices].get(mode="promise_in_bounds", wrap_negative_indices=False)


def put(table: Array, index: tuple[ArrayLike, ...], value: ArrayLike) -> Array:
    """Overwrite `table[index]`, for one index known to be in range."""
    rest = table.shape[len(index) :]
    if _is_cheaper_to_rewrite(table):
        places = jnp.indices(table.shape, jnp.int32, sparse=True)
        here = functools.reduce(jnp.logical_and, (place == i for place, i in zip(places, index, strict=False)))
        return jnp.where(here, jnp.asarray(value).astype(table.dtype), table)
    update = jnp.broadcast_to(jnp.asarray(value).astype(table.dtype), (1,) * len(index) + rest)
    corner = [ints(i) for i in (*index, *(0,) * len(rest))]
    return lax.dynamic_update_slice(table, update, corner, allow_negative_indices=False)


def pick(table: Array, choices: Array) -> Array:
    """From each row s of an (S, A, ...) table, entry `choices[s]`."""
    return take(table, jnp.arange(len(table)), choices)


def add_at(counts: Array, index: Array, amount: ArrayLike) -> Array:
    """Add to one entry of a vector, at an index known to be in range."""
    amount = jnp.asarray(amount).astype(counts.dtype)
    if _is_cheaper_to_rewrite(counts):
        return counts + jnp.where(jnp.arange(len(counts), dtype=index.dtype) == index, amount, 0)
    new = lax.dynamic_slice(counts, [index], [1], allow_negative_indices=False) + amount
    return lax.dynamic_update_slice(counts, new, [index], allow_negative_indices=False)


def scatter_add(counts: Array, indices: Array, amounts: Array | None = None) -> Array:
    """Add one, or the matching amount, to `counts[i]` for every i in `indices`."""
    if not backends.current().is_cpu:
        added = 1 if amounts is None else amounts.astype(counts.dtype)
        return counts.at[indices].add(added, mode="promise_in_bounds", wrap_negative_indices=False)

    def add(counts: Array, item: tuple[Array, Array | None]) -> tuple[Array, None]:
        return add_at(counts, item[0], 1 if item[1] is None else item[1]), None

    unroll = _ADDED_AT_ONCE if indices.size >= _SCATTERS_WORTH_UNROLLING else 1
    return lax.scan(add, counts, jax.tree.map(jnp.ravel, (indices, amounts)), unroll=unroll)[0]


def fold(combine: Callable[[Array, Array], Array], array: Array, axis: int = 0) -> Array:
    """Reduce an axis by `jnp.add`, `jnp.maximum` or `jnp.minimum`. A short one is unrolled, and vectorises."""
    # An accelerator's own sum may round differently in a wider batch, so there long sums are halved in a set order.
    is_ordered = combine is jnp.add and not backends.current().is_cpu and jnp.issubdtype(array.dtype, jnp.floating)
    while is_ordered and array.shape[axis] > _UNROLLED_AXIS:
        array = jnp.moveaxis(fold(combine, _in_rows(jnp.moveaxis(array, axis, 0), _UNROLLED_AXIS)), 0, axis)
    if array.shape[axis] > _UNROLLED_AXIS:
        return _REDUCERS[combine](array, axis).astype(array.dtype)
    parts = (lax.index_in_dim(array, i, axis % array.ndim, keepdims=False) for i in range(array.shape[axis]))
    return functools.reduce(combine, parts)


def sum_of_terms(term: Callable[..., Array], *tables: Array) -> Array:
    """`term(*tables).sum(0)`. A CPU adds a few rows at a time to one running sum, and never stores the terms."""
    count = len(tables[0])
    if not backends.current().is_cpu or count <= _UNROLLED_AXIS:
        return fold(jnp.add, term(*tables))
    first = (count - 1) % _ADDED_AT_ONCE + 1

    def add_some(turn: Array, so_far: Array) -> Array:
        start = first + turn * _ADDED_AT_ONCE
        rows = (
            lax.dynamic_slice_in_dim(table, start, _ADDED_AT_ONCE, allow_negative_indices=False) for table in tables
        )
        return so_far + fold(jnp.add, term(*rows))

    start = fold(jnp.add, term(*(table[:first] for table in tables)))
    return lax.fori_loop(0, (count - first) // _ADDED_AT_ONCE, add_some, start)


def sum_all(array: Array) -> Array:
    """The sum of a float array of any size, in a form that can be part of one kernel."""
    flat = array.ravel()
    if backends.current().is_cpu and len(flat) > compiling.LARGEST_REDUCTION:
        rows = _in_rows(flat, -(-len(flat) // _SUMMED_AT_ONCE))
        flat = lax.scan(lambda so_far, row: (so_far + row, None), jnp.zeros_like(rows[0]), rows)[0]
    return fold(jnp.add, flat)


def extremes(values: Array) -> tuple[Array, Array]:
    """The least and the largest entry of a vector. Long ones are first folded, since that vectorises."""
    size = len(values)
    if size < 4 * _UNROLLED_AXIS or not backends.current().is_cpu:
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
    if not backends.current().is_cpu:
        return jnp.cumsum(rows, 0, dtype=rows.dtype)
    return lax.scan(lambda so_far, row: (so_far + row,) * 2, jnp.zeros_like(rows[0]), rows)[1]


def argsort(values: Array) -> Array:
    """The stable ascending order of a vector."""
    size = len(values)
    if size > _COUNTING_SORT:
        return ints(jnp.argsort(values))
    rank = ranks(values)
    return lax.fori_loop(0, size, lambda i, order: put(order, (take(rank, i),), i), rank)


def ranks(values: Array) -> Array:
    """Each entry's place in the stable ascending order of a vector."""
    index = jnp.arange(len(values), dtype=jnp.int32)
    if len(values) > _COUNTING_SORT:
        return index.at[argsort(values)].set(index)
    return total(precedes(values[:, None], index[:, None], values, index), 0)


def precedes(value: Array, index: Array | int, other_value: Array, other_index: Array | int) -> Array:
    """Whether one entry comes before another in a stable ascending sort."""
    return (value < other_value) | ((value == other_value) & (index < other_index))


def _is_cheaper_to_rewrite(table: Array) -> bool:
    """On an accelerator a write to one entry is a kernel of its own, whereas a select joins its neighbours."""
    return not backends.current().is_cpu and table.size <= _REWRITTEN_ENTRIES


def _in_rows(array: Array, n_rows: int) -> Array:
    """The first axis cut into rows, the last of them padded with zeros."""
    padding = [(0, -len(array) % n_rows)] + [(0, 0)] * (array.ndim - 1)
    return jnp.pad(array, padding).reshape(n_rows, -1, *array.shape[1:])
