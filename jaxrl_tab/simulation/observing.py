"""What an agent is shown of a run. Its own observations are made here from the counts behind regret, and only here."""

from typing import Any

import jax
import jax.numpy as jnp
from jaxtyping import Array

from jaxrl_tab.agents.observations import Observations, Outcomes, RewardSums
from jaxrl_tab.primitives import arrays, precision
from jaxrl_tab.simulation.run import Run, Setup


def observations(setup: Setup, run: Run, *, by_step: bool) -> Observations:
    """All that a phased agent has seen, in its precision: pooled, or for each step of an episode."""
    is_pooled = setup.task.horizon is not None and not by_step
    noise = run.noise and run.noise.by_pair
    if noise and is_pooled:
        noise = RewardSums(*(arrays.fold(jnp.add, table) for table in noise))
    # Gaussian rewards are added up in float64, since their means must then be hidden.
    seen = _of_all_models(setup, run, is_pooled, jnp.float64 if noise else setup.methods.precision)
    if noise:
        seen = seen._replace(extra_rewards=noise)
        sums = RewardSums(seen.reward_sums, seen.squared_reward_sums)
        seen = seen._replace(extra_rewards=sums).with_outcomes(lambda rows: rows._replace(rewards=0 * rows.rewards))
    if seen.long_pairs is not None:
        is_tried = setup.sampler.visits(run.counts).reshape(-1, setup.task.allowed.size).any(0)
        seen = seen._replace(long_pairs=jnp.where(is_tried[seen.long_pairs], seen.long_pairs, is_tried.size))
    seen = seen.with_outcomes(Outcomes.hiding_the_unseen)
    if setup.methods.precision == "float32":
        return precision.narrowed(seen)
    return seen.with_outcomes(lambda rows: rows._replace(counts=rows.counts.astype(jnp.int64)))


def all_counts(run: Run) -> Array:
    """The counts by place. If the model switches, they have a first axis of stretches."""
    return run.counts if run.past is None else arrays.put(run.past.counts, (run.past.switches,), run.counts)


def _of_all_models(setup: Setup, run: Run, is_pooled: bool, dtype: Any) -> Observations:
    """An agent that does not tell models apart sees their outcomes as those of one model with longer rows."""
    sampler, counts = setup.sampler, all_counts(run)
    if is_pooled and not sampler.is_staged:
        counts = arrays.fold(jnp.add, counts, -2)
    if setup.all_samplers is not None:
        seen = jax.vmap(lambda sampler, counts: sampler.observations(counts, dtype))(setup.all_samplers, counts)
        return seen.with_outcomes(Outcomes.pooled)
    seen = sampler.observations(counts, dtype)
    return seen.with_outcomes(Outcomes.pooled) if is_pooled and sampler.is_staged else seen
