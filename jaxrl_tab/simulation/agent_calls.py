"""Calling an agent's methods, in the agent's own precision."""

import contextlib
from collections.abc import Callable

import jax
import jax.numpy as jnp
from jaxtyping import Array, PyTree

from jaxrl_tab.agents.statistics import Statistics
from jaxrl_tab.simulation import observing
from jaxrl_tab.simulation.run import Run, Setup


def in_its_precision(setup: Setup) -> contextlib.AbstractContextManager:
    """The context in which the agent's code is traced."""
    return jax.enable_x64(setup.methods.precision == "float64")


def as_its_count(setup: Setup, count: Array) -> Array:
    """A count or a time, as the agent is shown it."""
    return count.astype(jnp.int64 if setup.methods.precision == "float64" else jnp.int32)


def with_statistics(setup: Setup, run: Run, ask: Callable[[Statistics], PyTree]) -> PyTree:
    """`ask` about what the agent has seen so far."""
    pooled = observing.observations(setup, run, by_step=False)
    by_step = None if setup.task.horizon is None else observing.observations(setup, run, by_step=True)
    statistics = Statistics(setup.task, as_its_count(setup, run.time + 1), pooled, by_step)
    with in_its_precision(setup):
        return strongly_typed(ask(statistics))


def strongly_typed(tree: PyTree) -> PyTree:
    """Turn Python numbers into arrays of a fixed dtype, as a loop's carry needs."""
    return jax.tree.map(lambda leaf: jnp.asarray(leaf, jnp.result_type(leaf)), tree)


def first_state(state: PyTree, successor: Callable[[PyTree], PyTree]) -> PyTree:
    """A state from `init`, with 64 bits wherever the states after it will have them.

    So an agent need not know its precision: it may start a time at `jnp.int32(0)`, and later store the real one.
    """
    while True:
        widened = _widened(state, jax.eval_shape(successor, state))
        if _layout(widened) == _layout(state):
            return state
        state = widened


def checked_state(new: PyTree, old: PyTree, method: str) -> PyTree:
    """Check that an agent's method kept the layout of its state."""
    new = _widened(new, old)
    if _layout(new) != _layout(old):
        change = f"{_layout(old)} became {_layout(new)}"
        raise ValueError(f"the agent's {method} must keep the shapes and dtypes of its state: {change}")
    return new


def _layout(state: PyTree) -> PyTree:
    return jax.tree.map(lambda leaf: f"{leaf.dtype}{list(leaf.shape)}", state)


def _widened(state: PyTree, other: PyTree) -> PyTree:
    def widen(leaf: Array, like: PyTree) -> Array:
        is_wider = (str(leaf.dtype), str(like.dtype)) in (("int32", "int64"), ("float32", "float64"))
        return leaf.astype(like.dtype) if is_wider else leaf

    is_alike = str(jax.tree.structure(state)) == str(jax.tree.structure(other))
    return jax.tree.map(widen, state, other) if is_alike else state
