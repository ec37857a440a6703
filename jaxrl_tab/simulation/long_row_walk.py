"""Playing a phase on a model with long rows, one step at a time. The walker needs rows of one width, so it cannot."""

from typing import NamedTuple

import jax.numpy as jnp
from jaxtyping import Array, Int

from jaxrl_tab.planning import policies
from jaxrl_tab.primitives import arrays, compiling
from jaxrl_tab.primitives.random import Stream
from jaxrl_tab.simulation import sampling
from jaxrl_tab.simulation.run import ACTION_WORD, MOVE_WORD, Run, Setup

_STEPS_BETWEEN_PAUSES = 2**20


class _Walk(NamedTuple):
    time: Int[Array, ""]
    deadline: Int[Array, ""]
    state: Int[Array, ""]
    words_used: Int[Array, ""]
    used: Int[Array, " S*A"]
    counts: Int[Array, " places"]


def follow(setup: Setup, run: Run, stop: Array) -> Run:
    """Play on towards the end of the phase, or to time `stop` if that comes first."""
    phase, end = run.phase, jnp.minimum(stop, run.time + _STEPS_BETWEEN_PAUSES)

    def try_step(now: _Walk) -> _Walk:
        words, action = Stream(run.model_key, now.words_used), arrays.take(phase.policy, now.state)
        if not policies.is_deterministic(phase.policy):
            action = sampling.draw_action(action, words.words(0, ACTION_WORD))
        pair = now.state * setup.task.n_actions + action
        left = arrays.take(phase.budget.ravel(), pair) - arrays.take(now.used, pair)
        pair, left, step = compiling.materialized((pair, left, setup.sampler.step(0, pair, words.words(0, MOVE_WORD))))
        is_played = left > 0
        time = now.time + is_played
        return _Walk(
            time=time,
            deadline=jnp.where(left > int(phase.stop_when_spent), now.deadline, time),
            state=jnp.where(is_played, step.next_state, now.state),
            words_used=now.words_used + 1,
            used=arrays.add_at(now.used, pair, is_played),
            counts=arrays.add_at(now.counts, step.place, is_played),
        )

    first = _Walk(run.time, phase.deadline, run.state, run.words_used, phase.used.ravel(), run.counts)
    last = compiling.while_loop(lambda now: now.time < jnp.minimum(end, now.deadline), try_step, first)
    return run._replace(
        words_used=last.words_used,
        time=last.time,
        work=run.work + last.time - run.time,
        state=last.state,
        counts=last.counts,
        phase=phase.replace(used=last.used.reshape(phase.used.shape), deadline=last.deadline),
    )
