"""A phased agent in the episodic setting.

While a plan holds, episodes are independent. Long stretches of them are leapt, and shorter ones played side by side.
An episode that meets a budget or a least-tried state is *eventful*, and is played on its own.
Outside leaps, random words depend on the time alone, so side by side and alone give the same bits.
"""

from typing import NamedTuple

import jax.numpy as jnp
from jaxtyping import Array, Bool, Int, UInt32

from jaxrl_tab.planning import backups, policies
from jaxrl_tab.primitives import arrays, compiling, random
from jaxrl_tab.simulation import episodic_leap, noise, phases, sampling
from jaxrl_tab.simulation.excursions import Costs
from jaxrl_tab.simulation.run import ACTION_WORD, MOVE_WORD, START_WORD, UNLIMITED, Run, Setup

_LONGEST_STRETCH = 2**24  # A run can pause only between stretches of this many steps.
_CPU_LANES, _ACCELERATOR_LANES = 64, 1024  # Episodes played side by side.
_STEPS_SIDE_BY_SIDE = 2**18  # Long episodes get fewer lanes, so that their words stay in the cache.
_EPISODES_WORTH_LANES = 8  # Fewer are played as fast one by one.
# `Phase.calm` gains 1 for each uneventful episode and is halved by each other. Lanes are wasted from the first
# eventful episode on, so they wait for a short streak, and one event after a long streak does not stop them.
_CALM_FOR_LANES, _MOST_CALM = 4, 8
_SPLITS_RISKED = 4  # A plan that may end at any time must have held for the cost of so many leaps.
_LEAP_GROWTH = 15  # Its next leap is then this many times as long as it has held.


class _Episode(NamedTuple):
    """A run, with how far a leap has taken its next episode."""

    run: Run
    step: Int[Array, ""]
    state: Int[Array, ""]
    """-1 if the episode has not begun."""


class _Played(NamedTuple):
    state: Int[Array, " *H"]
    action: Int[Array, " *H"]
    place: Int[Array, " *H"]


class _Batches(NamedTuple):
    run: Run
    is_calm: Bool[Array, ""]
    """Whether every episode of the last batch was uneventful."""


class _Lanes(NamedTuple):
    states: Int[Array, " lanes"]
    is_eventful: Bool[Array, " lanes"]


class _Alone(NamedTuple):
    state: Int[Array, ""]
    visits: Int[Array, " pairs"] | None
    """Kept up to date only if the plan has least-tried states."""


class _Step(NamedTuple):
    """The inputs of one step of an episode."""

    number: Int[Array, " *H"]
    action_word: UInt32[Array, "..."] | None
    """`None` under a deterministic policy."""
    move_word: UInt32[Array, "..."]


def start(setup: Setup, run: Run) -> Run:
    """A blank run, with all that this loop carries."""
    run = phases.start(setup, run)
    if run.noise and run.phase.is_brief:  # An episode has far fewer steps than pairs.
        run = run._replace(noise=run.noise._replace(covered=None))
    return run


def advance(setup: Setup, run: Run, stop: Array) -> Run:
    """Play the uneventful episodes that lie ahead, and then one more."""
    run = phases.replan_if(phases.is_over(run) & (run.time < stop), setup, run)
    horizon, began = setup.task.H, run.time
    end = jnp.minimum(stop, run.phase.deadline)
    bad = setup.optimality_check.is_bad(current_policy(setup, run), horizon) if setup.optimality_check else False
    episode = _Episode(run, jnp.int32(0), jnp.int32(-1))
    run = _play_alone(setup, episode if run.phase.is_brief else _play_many(setup, episode, end), end)
    return (
        run._replace(bad_episodes=run.bad_episodes + bad * (run.time - began) // horizon)
        if setup.optimality_check
        else run
    )


def current_policy(setup: Setup, run: Run) -> Array:
    """The plan's policy, with the action least tried so far in the states that it marks."""
    phase = run.phase
    if phase.least_tried is None or phase.earlier_visits is None:
        return phase.policy
    rare = backups.least_visited(phase.earlier_visits + phase.used, setup.task.allowed)
    if policies.is_deterministic(phase.policy):
        return jnp.where(phase.least_tried, rare, phase.policy)
    return jnp.where(phase.least_tried[..., None], policies.probabilities(rare, setup.task.n_actions), phase.policy)


def _play_many(setup: Setup, episode: _Episode, end: Array) -> _Episode:
    """Leap if that pays, and otherwise play side by side for as long as episodes are uneventful."""
    run, horizon, leaps = episode.run, setup.task.H, jnp.bool(False)
    if setup.methods.leaps and run.counts.size <= episodic_leap.MAX_ENTRIES:
        cost = Costs.of(setup.task.n_states, setup.sampler.n_outcomes, setup.backend).episodes
        left, held = (end - run.time) // horizon, (run.time - run.phase.steady_since) // horizon
        trusted = jnp.where(held >= _SPLITS_RISKED * cost, _LEAP_GROWTH * held, 0)
        length = jnp.where(_watched(run).any(), jnp.minimum(left, trusted), left)
        leaps = length >= cost
        episode = compiling.when(leaps, lambda _: _leap(setup, run, leaps * length, cost), episode)
        # Come back to see whether a leap pays by then.
        end = jnp.minimum(end, run.time + horizon * int(_SPLITS_RISKED * cost))

    lanes = max(1, min(_CPU_LANES if setup.backend.is_cpu else _ACCELERATOR_LANES, _STEPS_SIDE_BY_SIDE // horizon))
    end = jnp.minimum(end, run.time + max(1, _LONGEST_STRETCH // horizon) * horizon)

    def batch(now: _Batches) -> _Batches:
        return _play_together(setup, now.run, end, lanes)

    def is_promising(now: _Batches) -> Array:
        return now.is_calm & ((end - now.run.time) // horizon > min(_EPISODES_WORTH_LANES, lanes // 4))

    first = _Batches(episode.run, is_calm=(run.phase.calm >= _CALM_FOR_LANES) & ~leaps)
    if setup.backend.is_cpu:
        return episode._replace(run=compiling.while_loop(is_promising, batch, first).run)
    return episode._replace(run=compiling.when(is_promising(first), batch, first).run)


def _leap(setup: Setup, run: Run, episodes: Array, cost: float) -> _Episode:
    horizon = setup.task.H
    stream = random.Stream(run.model_key, run.words_used)
    landing = compiling.as_one_kernel(lambda: episodic_leap.leap(setup.sampler, run.phase, horizon, episodes, stream))
    run = run._replace(
        words_used=landing.stream.position,
        time=run.time + landing.episodes * horizon,
        work=run.work + int(cost) * horizon,
        counts=run.counts + landing.counts.reshape(run.counts.shape).astype(run.counts.dtype),
        phase=run.phase.replace(used=run.phase.used + run.phase.pooled(arrays.total(landing.counts, 3))),
    )
    return _Episode(run, landing.step, landing.state)


def _play_together(setup: Setup, run: Run, end: Array, lanes: int) -> _Batches:
    """Play many episodes, and keep those before the first eventful one."""
    sampler, horizon, n_actions = setup.sampler, setup.task.H, setup.task.n_actions
    lane, watched = jnp.arange(lanes, dtype=jnp.int32), _watched(run).ravel()
    times = horizon * lane + jnp.arange(horizon, dtype=jnp.int32)[:, None]

    def play(now: _Lanes, step: _Step) -> tuple[_Lanes, Array]:
        actions = _choose(run, step, now.states)
        next_states, places = sampler.step(step.number, now.states * n_actions + actions, step.move_word)
        is_watched = arrays.take(watched, run.phase.row(step.number, now.states) * n_actions + actions)
        return _Lanes(next_states, now.is_eventful | is_watched), step.number * sampler.n_places + places

    first = _Lanes(sampler.start(run.words_by_time.words(times[0], START_WORD)), jnp.zeros(lanes, bool))
    last, places = compiling.scan(play, first, _steps(run, times))
    kept = jnp.minimum(arrays.first(last.is_eventful), (end - run.time) // horizon)
    counts = arrays.scatter_add(run.counts.ravel(), places, jnp.broadcast_to(arrays.ints(lane < kept), places.shape))
    run = run._replace(
        time=run.time + kept * horizon,
        work=run.work + lanes * horizon,
        counts=counts.reshape(run.counts.shape),
        phase=run.phase.replace(calm=jnp.where(kept < _CALM_FOR_LANES, 0, run.phase.calm)),
    )
    return _Batches(run, is_calm=kept == lanes)


def _play_alone(setup: Setup, episode: _Episode, end: Array) -> Run:
    """Play one episode, or the rest of one, step by step, if there is time for it."""
    run, task, sampler = episode.run, setup.task, setup.sampler
    phase, steps, has_time = run.phase, jnp.arange(task.H, dtype=jnp.int32), run.time < end
    is_played = has_time & (steps >= episode.step)

    def play(now: _Alone, step: _Step) -> tuple[_Alone, _Played]:
        (state, visits), is_due = now, arrays.take(is_played, step.number)
        action, row = _choose(run, step, state), phase.row(step.number, state)
        if phase.least_tried is not None and visits is not None:
            own_visits = arrays.take(visits.reshape(-1, task.n_actions), row)
            rare = backups.least_visited(own_visits, arrays.take(task.allowed, state))
            action = compiling.materialized(jnp.where(arrays.take(phase.least_tried.ravel(), row), rare, action))
            visits = arrays.add_at(visits, row * task.n_actions + action, is_due)
        next_state, place = sampler.step(step.number, state * task.n_actions + action, step.move_word)
        return _Alone(jnp.where(is_due, next_state, state), visits), _Played(state, action, place)

    fresh = sampler.start(run.words_by_time.words(0, START_WORD))
    # Every visit to a least-tried state is played here, so `used` is complete for those.
    visits = None if phase.earlier_visits is None else (phase.earlier_visits + phase.used).ravel()
    first = _Alone(jnp.where(episode.state < 0, fresh, episode.state), visits)
    _, played = compiling.scan(play, first, _steps(run, steps))
    counts = arrays.scatter_add(run.counts.ravel(), steps * sampler.n_places + played.place, is_played)
    time = run.time + has_time * task.H
    if run.noise and run.noise.covered is None:
        pairs = (steps * task.n_states + played.state) * task.n_actions + played.action
        means, normals = sampler.at(sampler.unit_rewards, steps, played.place), noise.normals(run.words_by_time, steps)
        run = run._replace(noise=run.noise.with_steps(sampler, pairs, means, is_played * normals))

    if phase.is_conditional:
        pairs = phase.row(steps, played.state) * task.n_actions + played.action
        used = arrays.scatter_add(phase.used.ravel(), pairs, is_played).reshape(phase.used.shape)
        visited, has_met = used > phase.used, jnp.bool(False)
        if phase.least_tried is not None:
            has_met = (visited & phase.least_tried[..., None]).any()
        phase = phase.replace(
            used=used,
            deadline=jnp.where((used >= phase.budget).any(), time, phase.deadline),
            calm=jnp.where((_watched(run) & visited).any(), phase.calm // 2, jnp.minimum(phase.calm + 1, _MOST_CALM)),
            steady_since=jnp.where(has_met, time, phase.steady_since),
        )
    else:
        phase = phase.replace(calm=jnp.int32(_MOST_CALM))
    return run._replace(time=time, work=run.work + task.H, counts=counts.reshape(run.counts.shape), phase=phase)


def _watched(run: Run) -> Array:
    """The pairs at which an episode may end the phase or change the actions."""
    phase = run.phase
    return (phase.budget < UNLIMITED) | (False if phase.least_tried is None else phase.least_tried[..., None])


def _steps(run: Run, times: Int[Array, "H ..."]) -> _Step:
    """The inputs of the steps at these times from now."""

    def draw(purpose: int) -> Array:
        return compiling.as_one_kernel(lambda: run.words_by_time.words(times, purpose))

    action_words = None if policies.is_deterministic(run.phase.policy) else draw(ACTION_WORD)
    return _Step(jnp.arange(len(times), dtype=jnp.int32), action_words, draw(MOVE_WORD))


def _choose(run: Run, step: _Step, states: Array) -> Array:
    """The plan's actions in some states."""
    policy = run.phase.policy
    rows = arrays.take(policy, states) if policies.is_stationary(policy) else arrays.take(policy, step.number, states)
    return rows if step.action_word is None else sampling.draw_action(rows, step.action_word)
