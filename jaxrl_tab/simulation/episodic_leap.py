"""A leap over many episodes of one plan, exactly up to the first that spends a budget or meets a least-tried state.

While the plan holds, the counts of n episodes are H multinomial draws, each from where the last one led. If they
hold such an episode, they are split into the earlier half and the later, by the same H draws without replacement.
The half that holds the first such episode is split again, until it stands alone.
"""

from collections.abc import Callable
from typing import NamedTuple

import jax.numpy as jnp
from jax import lax
from jaxtyping import Array, Int

from jaxrl_tab.planning import policies
from jaxrl_tab.primitives import arrays, counts
from jaxrl_tab.primitives.random import Supply
from jaxrl_tab.simulation.phases import Phase
from jaxrl_tab.simulation.sampler import Sampler

MAX_ENTRIES = 2**24  # A leap holds a few tables of 64-bit counts, each as large as the run's.


class Landing(NamedTuple):
    """Where a leap ends: after whole episodes, and perhaps some steps into the next."""

    episodes: Int[Array, ""]
    counts: Int[Array, "H S A W"]
    step: Int[Array, ""]
    """How many steps of the next episode are in the counts: up to H, since it still has to be closed."""
    state: Int[Array, ""]
    """Where that episode stands, or -1 if it has not begun."""
    supply: Supply


class _Search(NamedTuple):
    supply: Supply
    n_kept: Int[Array, ""]
    kept: Int[Array, "H S A W"]
    n_ahead: Int[Array, ""]
    ahead: Int[Array, "H S A W"]


def leap(sampler: Sampler, phase: Phase, horizon: int, episodes: Array, supply: Supply) -> Landing:
    """Play up to so many episodes."""
    n_states, n_actions = len(sampler.initial), sampler.n_actions

    def under_plan(step: Array) -> Array:
        shares = policies.probabilities(policies.at_step(phase.policy, step), n_actions)
        return shares[..., None] * sampler.padded_outcomes(step)[0]

    def draw(law: Callable, supply: Supply, size: Array, starts: Array, weights_at: Callable) -> tuple[Supply, Array]:
        """The counts of `size` episodes, whose start and whose outcomes at each step have these weights."""

        def stage(carry: tuple[Array, Supply], step: Array) -> tuple[tuple[Array, Supply], Array]:
            weights = counts.Weights.of(weights_at(step).reshape(n_states, -1))
            drawn, supply = counts.draw(law, carry[1], carry[0], weights)
            drawn, next_states = drawn.reshape(n_states, n_actions, -1), sampler.padded_outcomes(step)[1]
            return (arrays.tally(jnp.zeros_like(carry[0]), next_states, drawn), supply), drawn

        first, supply = counts.draw(law, supply, size[None], counts.Weights.of(starts[None]))
        (_, supply), table = lax.scan(stage, (first[0], supply), jnp.arange(horizon, dtype=jnp.int32))
        return supply, table

    supply, whole = draw(counts.binomial, supply, episodes, sampler.initial, under_plan)
    if not phase.is_conditional:
        return Landing(episodes, whole, jnp.int32(0), jnp.int32(-1), supply)
    least_tried = jnp.zeros(phase.budget.shape[:-1], bool) if phase.least_tried is None else phase.least_tried

    def is_eventful(table: Array) -> Array:
        visits = phase.pooled(arrays.total(table, 3))
        return ((phase.used + visits >= phase.budget) | (least_tried[..., None] & (visits > 0))).any()

    def halve(now: _Search) -> _Search:
        size, starts = now.n_ahead // 2, arrays.total(now.ahead[0], (1, 2))
        supply, earlier = draw(
            counts.hypergeometric, now.supply, size, starts, lambda step: arrays.take(now.ahead, step)
        )
        holds_it = is_eventful(now.kept + earlier)
        return _Search(
            supply=supply,
            n_kept=jnp.where(holds_it, now.n_kept, now.n_kept + size),
            kept=jnp.where(holds_it, now.kept, now.kept + earlier),
            n_ahead=jnp.where(holds_it, size, now.n_ahead - size),
            ahead=jnp.where(holds_it, earlier, now.ahead - earlier),
        )

    has_event = is_eventful(whole)
    n_ahead, ahead = has_event * episodes, has_event * whole
    found = lax.while_loop(
        lambda now: now.n_ahead > 1, halve, _Search(supply, episodes - n_ahead, whole - ahead, n_ahead, ahead)
    )
    # From a least-tried state on, the plan's actions were not the ones to play, so the rest is dropped.
    states = arrays.argmax(arrays.total(found.ahead, (2, 3)))
    steps = jnp.arange(horizon, dtype=jnp.int32)
    step = jnp.where(has_event, arrays.first(arrays.take(least_tried.ravel(), phase.row(steps, states))), 0)
    begun = jnp.where((steps < step)[:, None, None, None], found.ahead, 0)
    state = jnp.where(has_event, arrays.take(states, jnp.minimum(step, horizon - 1)), -1)
    return Landing(found.n_kept, found.kept + begun, step, state, found.supply)
