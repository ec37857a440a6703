"""What the episodic agents share: the choice between pooled and per-step counts, and noise on action values."""

from collections.abc import Callable
from typing import TypeVar

import jax.numpy as jnp
from jaxtyping import Array, Int

from jaxrl_tab.agents.messages import Task
from jaxrl_tab.agents.statistics import Statistics

Estimate = TypeVar("Estimate")
Step = Int[Array, ""] | int
"""A step of the episode, from 0."""


def is_per_step(counts: str, task: Task) -> bool:
    """Whether an agent with this value of its parameter `counts` keeps each step's counts apart."""
    return counts == "per-step" or (counts == "auto" and task.is_staged)


def steps(task: Task) -> Int[Array, " H"]:
    """The steps of an episode, from 0."""
    return jnp.arange(task.H, dtype=jnp.int32)


def at_each_step(
    estimate: Callable[[Statistics, Step], Estimate], statistics: Statistics, *, per_step: bool
) -> Callable[[Array], Estimate]:
    """A function from a step to `estimate(that step's statistics, the step)`.

    With pooled counts, all steps share one estimate, which is made once, as for step 0.
    """
    if per_step:
        return lambda step: estimate(statistics.at_step(step), step)
    pooled = estimate(statistics, 0)
    return lambda step: pooled


def with_noise(q_values: Array, noise: Array, *, scale: float, visits: Array, steps_left: Array) -> Array:
    """Add scaled noise to an episode's action values, without letting a small scale hide an untried pair.

    Noise is the only optimism of an agent that samples. As `scale` falls from 1 to 0, the value of an untried
    pair therefore moves from its sample to the most that the steps left can pay, and not to its mean.
    """
    weight_of_optimism = jnp.where(visits > 0, 0, jnp.maximum(1 - scale, 0))
    return q_values + scale * noise + weight_of_optimism * (steps_left - q_values)
