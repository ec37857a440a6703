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
from jaxrl_tab.primitives.random import Stream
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
    stream: Stream


class _Crowd(NamedTuple):
    """Many episodes at one of their steps."""

    sizes: Int[Array, " S"]
    """How many of them are in each state."""
    stream: Stream


class _Search(NamedTuple):
    """The episodes known to come before the first eventful one, and the batch after them that holds it."""

    stream: Stream
    n_kept: Int[Array, ""]
    kept: Int[Array, "H S A W"]
    n_ahead: Int[Array, ""]
    ahead: Int[Array, "H S A W"]


def leap(sampler: Sampler, phase: Phase, horizon: int, episodes: Array, stream: Stream) -> Landing:
    """Play up to so many episodes."""
    n_states, n_actions = len(sampler.initial), sampler.n_actions

    def under_plan(step: Array) -> Array:
        shares = policies.probabilities(policies.at_step(phase.policy, step), n_actions)
        return shares[..., None] * sampler.padded_outcomes(step)[0]

    def draw(law: Callable, stream: Stream, size: Array, starts: Array, weights_at: Callable) -> tuple[Stream, Array]:
        """The counts of `size` episodes, whose start and whose outcomes at each step have these weights."""

        def stage(crowd: _Crowd, step: Array) -> tuple[_Crowd, Array]:
            weights = counts.Weights.of(weights_at(step).reshape(n_states, -1))
            drawn, stream = counts.draw(law, crowd.stream, crowd.sizes, weights)
            drawn, next_states = drawn.reshape(n_states, n_actions, -1), sampler.padded_outcomes(step)[1]
            return _Crowd(arrays.scatter_add(jnp.zeros_like(crowd.sizes), next_states, drawn), stream), drawn

        first, stream = counts.draw(law, stream, size[None], counts.Weights.of(starts[None]))
        (_, stream), table = lax.scan(stage, _Crowd(first[0], stream), jnp.arange(horizon, dtype=jnp.int32))
        return stream, table

    stream, whole = draw(counts.binomial, stream, episodes, sampler.initial, under_plan)
    if not phase.is_conditional:
        return Landing(episodes, whole, jnp.int32(0), jnp.int32(-1), stream)
    least_tried = jnp.zeros(phase.budget.shape[:-1], bool) if phase.least_tried is None else phase.least_tried

    def is_eventful(table: Array) -> Array:
        visits = phase.pooled(arrays.total(table, 3))
        return ((phase.used + visits >= phase.budget) | (least_tried[..., None] & (visits > 0))).any()

    def halve(now: _Search) -> _Search:
        size, starts = now.n_ahead // 2, arrays.total(now.ahead[0], (1, 2))
        stream, earlier = draw(
            counts.hypergeometric, now.stream, size, starts, lambda step: arrays.take(now.ahead, step)
        )
        holds_it = is_eventful(now.kept + earlier)
        return _Search(
            stream=stream,
            n_kept=jnp.where(holds_it, now.n_kept, now.n_kept + size),
            kept=jnp.where(holds_it, now.kept, now.kept + earlier),
            n_ahead=jnp.where(holds_it, size, now.n_ahead - size),
            ahead=jnp.where(holds_it, earlier, now.ahead - earlier),
        )

    has_event = is_eventful(whole)
    n_ahead, ahead = has_event * episodes, has_event * whole
    found = lax.while_loop(
        lambda now: now.n_ahead > 1, halve, _Search(stream, episodes - n_ahead, whole - ahead, n_ahead, ahead)
    )
    # From a least-tried state on, the plan's actions were not the ones to play, so the rest is dropped.
    states = arrays.argmax(arrays.total(found.ahead, (2, 3)))
    steps = jnp.arange(horizon, dtype=jnp.int32)
    step = jnp.where(has_event, arrays.first(arrays.take(least_tried.ravel(), phase.row(steps, states))), 0)
    begun = jnp.where((steps < step)[:, None, None, None], found.ahead, 0)
    state = jnp.where(has_event, arrays.take(states, jnp.minimum(step, horizon - 1)), -1)
    return Landing(found.n_kept, found.kept + begun, step, state, found.stream)
