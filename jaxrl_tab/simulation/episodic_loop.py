"""A phased agent in the episodic setting.

While a plan holds, episodes are independent, so they are played side by side. An episode that meets a budget
or a least-tried state is played again on its own. Random words depend on the time alone, so both ways give
the same bits.
"""

from typing import Any

import jax.numpy as jnp
from jax import lax
from jaxtyping import Array

from jaxrl_tab.planning import backups, policies
from jaxrl_tab.primitives import arrays, compiling, random
from jaxrl_tab.simulation import phases, sampling
from jaxrl_tab.simulation.run import ACTION_WORD, MOVE_WORD, START_WORD, Run, Setup, observed

_LONGEST_STRETCH = 2**24  # A run can pause only between stretches of this many steps.


def advance(setup: Setup, run: Run, stop: Array) -> Run:
    """Play the quiet episodes that lie ahead, and then one more."""
    run = phases.replan_if_due(setup, run)
    horizon, began = setup.task.H, run.time
    end = jnp.minimum(stop, run.phase.deadline)
    end = began + jnp.minimum(end - began, max(1, _LONGEST_STRETCH // horizon) * horizon)
    bad = setup.judge.is_bad(current_policy(setup, run), horizon) if setup.judge else False

    lanes = max(1, min(64 if compiling.on_cpu() else 2048, 2**18 // horizon))

    def batch(carry: tuple[Run, Array]) -> tuple[Run, Array]:
        return _play_together(setup, carry[0], end, lanes)

    def is_promising(carry: tuple[Run, Array]) -> Array:
        return carry[1] & ((end - carry[0].time) // horizon > min(8, lanes // 4))

    run, _ = compiling.while_loop(is_promising, batch, (run, run.phase.quiet >= 4))
    run = _play_alone(setup, run, end)
    return run._replace(bad_episodes=run.bad_episodes + bad * (run.time - began) // horizon) if setup.judge else run


def current_policy(setup: Setup, run: Run) -> Array:
    """The plan's policy, with the action least tried so far in the states that it marks."""
    plan = run.phase.plan
    if plan.least_tried is None:
        return plan.policy
    rare = backups.least_visited(observed(setup, run).visits, setup.task.allowed)
    if policies.is_deterministic(plan.policy):
        return jnp.where(plan.least_tried, rare, plan.policy)
    return jnp.where(plan.least_tried[:, None], policies.probabilities(rare, setup.task.n_actions), plan.policy)


def _play_together(setup: Setup, run: Run, end: Array, lanes: int) -> tuple[Run, Array]:
    """Play many episodes, and keep those before the first that meets a watched pair. Say if none did."""
    horizon, width, lane = setup.task.H, setup.world.moves.width, jnp.arange(lanes, dtype=jnp.int32)
    steps, watched = jnp.arange(horizon, dtype=jnp.int32), _watched(run).ravel()
    times = run.time + horizon * lane + steps[:, None]

    def step(carry: tuple[Array, Array], inputs: tuple[Array, Any, Array]) -> tuple[tuple[Array, Array], Array]:
        (states, met), (h, action_words, words) = carry, inputs
        pairs = states * setup.task.n_actions + _choose(run, h, states, action_words)
        following, outcomes = setup.world.step(pairs, words)
        return (following, met | arrays.take(watched, pairs)), (h * watched.size + pairs) * width + outcomes

    first = setup.world.start(random.words(run.secrets[0], times[0], START_WORD)), jnp.zeros(lanes, bool)
    (_, met), places = lax.scan(step, first, (steps, *_words(run, times)))
    kept = jnp.minimum(arrays.first(met), (end - run.time) // horizon)
    counts = arrays.tally(run.counts.ravel(), places, jnp.broadcast_to(arrays.ints(lane < kept), places.shape))
    phase = run.phase._replace(quiet=jnp.where(kept < 4, 0, run.phase.quiet))
    return run._replace(
        time=run.time + kept * horizon, counts=counts.reshape(run.counts.shape), phase=phase
    ), kept == lanes


def _play_alone(setup: Setup, run: Run, end: Array) -> Run:
    """Play one episode step by step, if there is time for it."""
    task, phase, plan = setup.task, run.phase, run.phase.plan
    steps = jnp.where(run.time < end, task.H, 0).astype(jnp.int32)
    action_words, words = _words(run, run.time + jnp.arange(task.H, dtype=jnp.int32))

    def step(h: Array, carry: tuple[Array, Array, Array]) -> tuple[Array, Array, Array]:
        state, used, counts = carry
        action = _choose(run, h, state, None if action_words is None else arrays.take(action_words, h))
        if plan.least_tried is not None:
            # Every visit to such a state is played here, so `used` is complete for it.
            visits = arrays.take(phase.earlier_visits, state) + arrays.take(used.reshape(task.allowed.shape), state)
            rare = backups.least_visited(visits, arrays.take(task.allowed, state))
            action = jnp.where(arrays.take(plan.least_tried, state), rare, action)
        pair = state * task.n_actions + action
        following, outcome = setup.world.step(pair, arrays.take(words, h))
        place = (h * used.size + pair) * setup.world.moves.width + outcome
        return following, arrays.add_at(used, pair, 1), arrays.add_at(counts, place, 1)

    first = (
        setup.world.start(random.words(run.secrets[0], run.time, START_WORD)),
        phase.used.ravel(),
        run.counts.ravel(),
    )
    _, used, counts = compiling.as_one_kernel(lambda: lax.fori_loop(jnp.int32(0), steps, step, first))
    used, time = used.reshape(phase.used.shape), run.time + steps
    phase = phase._replace(
        used=used,
        deadline=jnp.where((used >= plan.budget).any(), time, phase.deadline),
        quiet=jnp.where((_watched(run) & (used > phase.used)).any(), phase.quiet // 2, jnp.minimum(phase.quiet + 1, 8)),
    )
    return run._replace(time=time, counts=counts.reshape(run.counts.shape), phase=phase)


def _watched(run: Run) -> Array:
    """The pairs at which an episode may end the phase or change the actions."""
    plan = run.phase.plan
    return (plan.budget < phases.UNLIMITED) | (False if plan.least_tried is None else plan.least_tried[:, None])


def _words(run: Run, times: Array) -> tuple[Any, Array]:
    """The words that draw actions, if the policy needs any, and those that draw moves."""

    def draw(purpose: int) -> Array:
        return compiling.as_one_kernel(lambda: random.words(run.secrets[0], times, purpose))

    return None if policies.is_deterministic(run.phase.plan.policy) else draw(ACTION_WORD), draw(MOVE_WORD)


def _choose(run: Run, step: Array, states: Array, words: Any) -> Array:
    policy = run.phase.plan.policy
    rows = arrays.take(policy, states) if policies.is_stationary(policy) else arrays.take(policy, step, states)
    return rows if words is None else sampling.draw_action(rows, words)
