"""A model that switches. The loops see only the model in force, and stop at a switch as they do at a checkpoint."""

import dataclasses

import jax
import jax.numpy as jnp
from jaxtyping import Array, PyTree

from jaxrl_tab.primitives import arrays, compiling
from jaxrl_tab.simulation import regret
from jaxrl_tab.simulation.run import ABSENT, UNLIMITED, Past, Regrets, Run, Setup


def start(setup: Setup, run: Run) -> Run:
    """A blank run, with room for the counts of every stretch."""
    if setup.switch_times is None:
        return run
    counts = jnp.zeros((len(setup.switch_times) + 1, *run.counts.shape), run.counts.dtype)
    return run._replace(past=Past(jnp.int32(0), run.time, counts, Regrets(*jnp.zeros(3))))


def in_force(setup: Setup, run: Run | None) -> Setup:
    """The setup of the stretch that a run is in, or before its start of the first."""
    if setup.switch_times is None:
        return setup
    stretch = jnp.int32(0) if run is None or run.past is None else run.past.switches

    def current(tree: PyTree) -> PyTree:
        return jax.tree.map(lambda leaf: arrays.take(leaf, stretch), tree)

    task = setup.task
    if task.optimal_policy is not None:
        time = _time_of_switch(setup, stretch).clip(max=task.steps + (task.horizon or 1)).astype(task.steps.dtype)
        task = dataclasses.replace(task, optimal_policy=current(task.optimal_policy), next_switch=time)
    tables = {
        name: current(getattr(setup, name))
        for name in ("sampler", "optimum", "gaps", "average_gaps", "optimality_check")
    }
    return dataclasses.replace(setup, task=task, all_samplers=setup.sampler, **tables)


def next_stop(setup: Setup, run: Run, checkpoint: Array) -> Array:
    """The checkpoint, or the next switch if that comes first."""
    return checkpoint if run.past is None else jnp.minimum(checkpoint, _time_of_switch(setup, run.past.switches))


def switch_if_due(current: Setup, run: Run) -> Run:
    """If the stretch is over, put its counts and its regret away."""
    if (past := run.past) is None:
        return run
    is_due = run.time == _time_of_switch(current, past.switches)
    closed = past._replace(switches=past.switches + 1, began=run.time, regrets=regrets(current, run), counts=ABSENT)
    counts = arrays.put(past.counts, (past.switches,), run.counts)  # Until the stretch is over, only a copy.
    past = compiling.select(is_due, closed, past._replace(counts=ABSENT))._replace(counts=counts)
    noise = run.noise
    if noise is not None and noise.covered is not None:
        noise = noise._replace(covered=jnp.where(is_due, 0, noise.covered))
    return run._replace(past=past, counts=jnp.where(is_due, 0, run.counts), noise=noise)


def regrets(current: Setup, run: Run) -> Regrets:
    """Of all the stretches so far, each against its own optimum."""
    if run.past is None:
        return regret.of_counts(current, run.counts, run.time)
    latest = regret.of_counts(current, run.counts, run.time - run.past.began)
    return Regrets(*map(jnp.add, run.past.regrets, latest))


def _time_of_switch(setup: Setup, index: Array) -> Array:
    return arrays.take(jnp.array([*(setup.switch_times or ()), UNLIMITED], jnp.int64), index)
