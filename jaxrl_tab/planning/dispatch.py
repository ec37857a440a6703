"""The loops and array operations that let one formula run in JAX, or in NumPy with nothing to compile.

The choice follows the arguments: NumPy if none of them is a JAX array. Under `jit` they all are. Such formulas are
annotated with JAX's `Array`, as a model's fields are, though on the host they hold NumPy arrays.
"""

import functools
from collections.abc import Callable
from types import ModuleType
from typing import Generic, Literal, NamedTuple, ParamSpec, TypeVar, cast

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax
from jaxtyping import Array, ArrayLike, PyTree

from jaxrl_tab.primitives import arrays, compiling

T = TypeVar("T")
Output = TypeVar("Output")
Arguments = ParamSpec("Arguments")
Reduction = Literal["add", "max", "min"]

_JAX_REDUCTIONS = {"add": jnp.add, "max": jnp.maximum, "min": jnp.minimum}
_NUMPY_REDUCTIONS: dict[str, np.ufunc] = {"add": np.add, "max": np.maximum, "min": np.minimum}


def is_numpy(*trees: PyTree) -> bool:
    """Whether no leaf is a JAX array."""
    return not any(isinstance(leaf, jax.Array) for leaf in jax.tree.leaves(trees))


def namespace(*trees: PyTree) -> ModuleType:
    """`numpy` or `jax.numpy`, whichever suits these arrays. By custom it is called `xp`."""
    return np if is_numpy(trees) else jnp


def jit(function: Callable[Arguments, T]) -> Callable[Arguments, T]:
    """`jax.jit`, except that a call with no JAX array runs as plain Python."""
    compiled = jax.jit(function)

    @functools.wraps(function)
    def call(*arguments: Arguments.args, **keywords: Arguments.kwargs) -> T:
        return (function if is_numpy(arguments, keywords) else compiled)(*arguments, **keywords)

    return call


def stop_gradient(tree: T) -> T:
    """The same numbers, through which no gradient flows."""
    return tree if is_numpy(tree) else lax.stop_gradient(tree)


def while_loop(proceed: Callable[[T], ArrayLike], body: Callable[[T], T], start: T) -> T:
    """`compiling.while_loop`, or a Python loop if `start` is in NumPy."""
    if not is_numpy(start):
        return compiling.while_loop(proceed, body, start)
    while proceed(start):
        start = body(start)
    return start


class _Pending(NamedTuple, Generic[T]):
    value: T
    is_due: Array


def only_if(condition: Array, change: Callable[[T], T], value: T) -> T:
    """`change(value)` if the condition holds, and otherwise `value`.

    It is a loop of at most one turn. Unlike a branch, that is skipped under `vmap` if no member of the batch needs it.
    """

    def apply(pending: _Pending[T]) -> _Pending[T]:
        return _Pending(change(pending.value), is_due=jnp.bool(False))

    return while_loop(lambda pending: pending.is_due, apply, _Pending(value, condition)).value


def repeat(body: Callable[[T], T], start: T, times: int) -> T:
    """Apply `body` a fixed number of times. Differentiable."""
    if not is_numpy(start):
        return lax.scan(lambda carry, _: (body(carry), None), start, length=times)[0]
    for _ in range(times):
        start = body(start)
    return start


def scan_backwards(body: Callable[[T, Array | int], tuple[T, Output]], last: T, steps: int) -> Output:
    """The stacked outputs of `body(carry, h)`, called for h from `steps` - 1 down to 0. Differentiable."""
    if not is_numpy(last):
        return lax.scan(body, last, jnp.arange(steps), reverse=True)[1]
    outputs = []
    for h in reversed(range(steps)):
        last, output = body(last, h)
        outputs.append(output)
    return _stacked(outputs[::-1])


def for_each(function: Callable[[Array], T], rows: Array) -> T:
    """The stacked results for each row, with `function` compiled only once."""
    return _stacked([function(row) for row in rows]) if is_numpy(rows) else lax.map(function, rows)


class _Segment(NamedTuple):
    """Some consecutive terms: the discount across them all, and their discounted sum."""

    factor: Array
    total: Array


def discounted_tails(terms: Array, factor: Array | float) -> Array:
    """For each h, the sum over k of factor^k terms[h + k]. Added pairwise, so that rounding grows only as log H."""
    if not is_numpy(terms):

        def join(later: _Segment, earlier: _Segment) -> _Segment:
            return _Segment(later.factor * earlier.factor, earlier.total + earlier.factor * later.total)

        return lax.associative_scan(join, _Segment(jnp.full_like(terms, factor), terms), reverse=True).total
    sums = terms.copy()
    for doublings in range((len(terms) - 1).bit_length()):
        stride = 2**doublings
        sums[:-stride] += factor**stride * sums[stride:]
    return sums


def indices(table: Array) -> Array:
    """0, 1, ... for each row of a table."""
    return cast(Array, np.arange(len(table))) if is_numpy(table) else jnp.arange(len(table), dtype=jnp.int32)


def fold(how: Reduction, table: Array) -> Array:
    """Reduce the last axis."""
    return _NUMPY_REDUCTIONS[how].reduce(table, -1) if is_numpy(table) else arrays.fold(_JAX_REDUCTIONS[how], table, -1)


def scatter(how: Reduction, table: Array, index: Array | tuple[Array, Array], values: Array) -> Array:
    """A copy of `table` with `values` merged in at `index`, which may repeat."""
    if not is_numpy(table, index, values):
        return getattr(jnp.asarray(table).at[index], how)(values)
    merged = np.array(table)
    _NUMPY_REDUCTIONS[how].at(merged, index, values)
    return cast(Array, merged)


def pick(table: Array, choices: Array) -> Array:
    """From each row s of an (S, A, ...) table, entry `choices[s]`."""
    if is_numpy(table, choices):  # See `host.prepared` for the order in memory.
        return cast(Array, np.asfortranarray(table[np.arange(len(table)), choices]))
    return arrays.pick(table, choices)


def first(flags: Array) -> Array:
    """The index of the first true flag on the last axis, which must have one."""
    return flags.argmax(-1) if is_numpy(flags) else arrays.first(flags)


def argmax(scores: Array) -> Array:
    """The lowest index of the largest score on the last axis."""
    return scores.argmax(-1) if is_numpy(scores) else arrays.argmax(scores)


def _stacked(trees: list[T]) -> T:
    return jax.tree.map(lambda *leaves: np.stack(leaves), *trees)
