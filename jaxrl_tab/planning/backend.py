"""The loops and array operations that let one formula run in JAX, or in NumPy with nothing to compile.

The choice follows the arguments: NumPy if none of them is a JAX array. Under `jit` they all are.
"""

import functools
from collections.abc import Callable
from typing import Any, TypeVar

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

from jaxrl_tab.primitives import arrays, compiling

T = TypeVar("T")

_JAX_REDUCTIONS = {"add": jnp.add, "max": jnp.maximum, "min": jnp.minimum}
_NUMPY_REDUCTIONS: dict[str, Any] = {"add": np.add, "max": np.maximum, "min": np.minimum}


def is_numpy(*trees: Any) -> bool:
    """Whether no leaf is a JAX array."""
    return not any(isinstance(leaf, jax.Array) for leaf in jax.tree.leaves(trees))


def namespace(*trees: Any) -> Any:
    """`numpy` or `jax.numpy`, whichever suits these arrays."""
    return np if is_numpy(trees) else jnp


def jit(function: Callable[..., T]) -> Callable[..., T]:
    """`jax.jit`, except that a call with no JAX array runs as plain Python."""
    compiled = jax.jit(function)

    @functools.wraps(function)
    def call(*arguments: Any) -> T:
        return (function if is_numpy(arguments) else compiled)(*arguments)

    return call


def constant(tree: T) -> T:
    """The same numbers, through which no gradient flows."""
    return tree if is_numpy(tree) else lax.stop_gradient(tree)


def while_loop(proceed: Callable[[T], Any], body: Callable[[T], T], start: T) -> T:
    """`compiling.while_loop`, or a Python loop if `start` is in NumPy."""
    if not is_numpy(start):
        return compiling.while_loop(proceed, body, start)
    while proceed(start):
        start = body(start)
    return start


def repeat(body: Callable[[T], T], start: T, times: int) -> T:
    """Apply `body` a fixed number of times. Differentiable."""
    if not is_numpy(start):
        return lax.scan(lambda carry, _: (body(carry), None), start, length=times)[0]
    for _ in range(times):
        start = body(start)
    return start


def scan_backwards(body: Callable[[T, Any], tuple[T, Any]], last: T, steps: int) -> Any:
    """The stacked outputs of `body(carry, h)`, called for h from `steps` - 1 down to 0. Differentiable."""
    if not is_numpy(last):
        return lax.scan(body, last, jnp.arange(steps), reverse=True)[1]
    outputs = []
    for h in reversed(range(steps)):
        last, output = body(last, h)
        outputs.append(output)
    return _stacked(outputs[::-1])


def for_each(function: Callable[[Any], T], rows: Any) -> T:
    """The stacked results for each row, with `function` compiled only once."""
    return _stacked([function(row) for row in rows]) if is_numpy(rows) else lax.map(function, rows)


def discounted_tails(terms: Any, factor: Any) -> Any:
    """For each h, the sum over k of factor^k terms[h + k]. Added pairwise, so that rounding grows only as log H."""
    if not is_numpy(terms):

        def join(later: tuple[Any, Any], earlier: tuple[Any, Any]) -> tuple[Any, Any]:
            return later[0] * earlier[0], earlier[1] + earlier[0] * later[1]

        return lax.associative_scan(join, (jnp.full_like(terms, factor), terms), reverse=True)[1]
    sums = terms.copy()
    for doublings in range((len(terms) - 1).bit_length()):
        stride = 2**doublings
        sums[:-stride] += factor**stride * sums[stride:]
    return sums


def indices(table: Any) -> Any:
    """0, 1, ... for each row of a table."""
    return np.arange(len(table)) if is_numpy(table) else jnp.arange(len(table), dtype=jnp.int32)


def fold(how: str, table: Any) -> Any:
    """Reduce the last axis by "add", "max" or "min"."""
    return _NUMPY_REDUCTIONS[how].reduce(table, -1) if is_numpy(table) else arrays.fold(_JAX_REDUCTIONS[how], table, -1)


def scatter(how: str, table: Any, index: Any, values: Any) -> Any:
    """A copy of `table` with `values` merged in at `index`, which may repeat, by "add", "max" or "min"."""
    if not is_numpy(table, index, values):
        return getattr(jnp.asarray(table).at[index], how)(values)
    table = table.copy(order="K")
    _NUMPY_REDUCTIONS[how].at(table, index, values)
    return table


def pick(table: Any, choices: Any) -> Any:
    """From each row s of an (S, A, ...) table, entry `choices[s]`."""
    if is_numpy(table, choices):
        return np.asfortranarray(table[np.arange(len(table)), choices])  # See `host.prepared` for the order.
    return arrays.pick(table, choices)


def first(flags: Any) -> Any:
    """The index of the first true flag on the last axis, which must have one."""
    return flags.argmax(-1) if is_numpy(flags) else arrays.first(flags)


def argmax(scores: Any) -> Any:
    """The lowest index of the largest score on the last axis."""
    return scores.argmax(-1) if is_numpy(scores) else arrays.argmax(scores)


def _stacked(trees: list[T]) -> T:
    return jax.tree.map(lambda *leaves: np.stack(leaves), *trees)
