"""The loop of a step agent, in either setting: act, move, update, and count the outcome."""

from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax import lax
from jaxtyping import Array, Bool, Float, Int, PyTree, UInt32

from jaxrl_tab import checks
from jaxrl_tab.agents.messages import Observation, Transition
from jaxrl_tab.primitives import arrays, compiling, random
from jaxrl_tab.simulation import agent_calls, noise
from jaxrl_tab.simulation.noise import Noise
from jaxrl_tab.simulation.run import MOVE_WORD, START_WORD, Run, Setup, legal_actions

_CHUNK = 128  # Steps whose random words are drawn together.
_ENTRIES_COPIED_IN_A_STEP = 8  # In a tenth of its time.


class _Player(NamedTuple):
    """The part of a run that a step changes, apart from the counts."""

    time: Int[Array, ""]
    step: Int[Array, ""]
    """Within the episode. It follows from the time, but a division is slow."""
    state: Int[Array, ""]
    agent_state: PyTree
    illegal: Bool[Array, ""]
    bad_episodes: Int[Array, ""]
    noise: Noise | None


class _Counting(NamedTuple):
    player: _Player
    counts: Int[Array, " H*places"]


class _Draws(NamedTuple):
    """The random numbers of some steps."""

    move: UInt32[Array, " *N"]
    start: UInt32[Array, " *N"] | None
    """For the first state of an episode."""
    agent_key: UInt32[Array, "*N 2"]
    normal: Float[Array, " *N"] | None
    """For Gaussian noise."""


def start(setup: Setup, run: Run) -> Run:
    """A blank run, with the agent's first state."""
    zero, reward = jnp.int32(0), jnp.zeros((), setup.methods.precision)
    if setup.sampler.unit_std is not None:
        run = run._replace(noise=Noise(jnp.zeros(()), by_pair=None, covered=None))
    with agent_calls.in_its_precision(setup):
        agent_state = agent_calls.strongly_typed(setup.agent.init(setup.task))
    transition = Transition(setup.task, state=zero, step=zero, action=zero, reward=reward, next_state=zero)
    return run._replace(agent_state=agent_calls.first_state(agent_state, lambda old: _updated(setup, old, transition)))


def advance(setup: Setup, run: Run, stop: Array) -> Run:
    """Play on towards time `stop`, for enough steps to repay the copy of the run's tables that XLA may make."""
    n_chunks = 1 + run.counts.size // (_ENTRIES_COPIED_IN_A_STEP * _CHUNK)
    end = jnp.minimum(stop, run.time + _CHUNK * n_chunks)
    step = arrays.ints(run.time % (setup.task.horizon or 1))
    player = _Player(run.time, step, run.state, run.agent_state, run.illegal, run.bad_episodes, run.noise)
    player, counts = lax.while_loop(
        lambda now: _is_before(now, end),
        lambda now: _play_chunk(setup, run, now, end),
        _Counting(player, run.counts.ravel()),
    )
    with agent_calls.in_its_precision(setup):
        failures = jnp.asarray(setup.agent.failures(player.agent_state))
    return run._replace(
        **{name: value for name, value in player._asdict().items() if name in Run._fields},
        work=run.work + end - run.time,
        counts=counts.reshape(run.counts.shape),
        failures=failures.astype(jnp.int64),
    )


def learned_policy(setup: Setup, agent_state: PyTree) -> Array:
    """The policy that the agent has learned so far."""
    with agent_calls.in_its_precision(setup):
        return jnp.asarray(setup.agent.policy(agent_state, setup.task))


def _is_before(now: _Counting, end: Array) -> Bool[Array, ""]:
    """Runs in lockstep are all at the same time, so they share this decision, and none needs masking."""
    return compiling.in_any_member(now.player.time < end)


def _play_chunk(setup: Setup, run: Run, first: _Counting, end: Array) -> _Counting:
    """Play a chunk of steps, or up to time `end` if that comes first."""
    began = first.player.time
    end, draws = jnp.minimum(end, began + _CHUNK), _draw_chunk(setup, run, began)

    def play_one(now: _Counting) -> _Counting:
        offset = arrays.ints(now.player.time - began)
        player, place = _step(setup, now.player, jax.tree.map(lambda column: arrays.take(column, offset), draws))
        return _Counting(player, arrays.add_at(now.counts, place, 1))

    def play_all(now: _Counting) -> _Counting:
        # The barrier keeps XLA from computing each step again inside the next.
        player, places = compiling.scan(lambda *step: lax.optimization_barrier(_step(setup, *step)), now.player, draws)
        return _Counting(player, arrays.scatter_add(now.counts, places))

    if not setup.backend.is_cpu:
        # A whole chunk has a known length, which spares the round trip that ends each turn of other loops.
        first = lax.cond(compiling.in_any_member(end - began == _CHUNK), play_all, lambda same: same, first)
    return lax.while_loop(lambda now: _is_before(now, end), play_one, first)


def _draw_chunk(setup: Setup, run: Run, time: Array) -> _Draws:
    """The random numbers of a chunk of steps, from a time on."""
    stream, offsets = random.Stream(run.model_key, time), jnp.arange(_CHUNK, dtype=jnp.int32)
    return compiling.as_one_kernel(
        lambda: _Draws(
            move=stream.words(offsets, MOVE_WORD),
            start=stream.words(offsets, START_WORD) if setup.task.horizon else None,
            agent_key=random.Stream(run.agent_key, time).keys(offsets),
            normal=run.noise and noise.normals(stream, offsets),
        )
    )


def _step(setup: Setup, player: _Player, draws: _Draws) -> tuple[_Player, Int[Array, ""]]:
    """One step, and the place of its outcome in the flat counts."""
    agent, task, sampler, state = setup.agent, setup.task, setup.sampler, player.state
    step, bad_episodes = player.step if task.horizon else jnp.int32(0), player.bad_episodes
    if (word := draws.start) is not None and setup.backend.is_cpu:
        state = compiling.when(step == 0, lambda _: sampler.start(word), state)
    elif word is not None:  # A branch would cost an accelerator a round trip.
        state = jnp.where(step == 0, sampler.start(word), state)
    if check := setup.optimality_check:
        bad_episodes = compiling.when(
            step == 0,
            lambda count: count + check.is_bad(learned_policy(setup, player.agent_state), task.H),
            bad_episodes,
        )

    now = Observation(task, state, step, agent_calls.as_its_count(setup, player.time + 1))
    with agent_calls.in_its_precision(setup):
        asked = jnp.asarray(agent.act(player.agent_state, now, random.as_key(draws.agent_key)))
    checks.shape(f"the action from {type(agent).__name__}.act", asked, ())
    action, illegal = legal_actions(compiling.materialized(asked), arrays.take(task.allowed, state))
    pair = compiling.materialized(state * task.n_actions + action)
    next_state, place = compiling.materialized(sampler.step(step, pair, draws.move))

    reward, all_noise = sampler.at(sampler.unit_rewards, step, place), player.noise
    if all_noise and sampler.unit_std is not None:
        added = sampler.unit_std * arrays.floats(draws.normal)
        reward, all_noise = reward + added, all_noise._replace(total=all_noise.total + added)
    action, reward = pair - state * task.n_actions, reward.astype(setup.methods.precision)
    agent_state = _updated(setup, player.agent_state, Transition(task, state, step, action, reward, next_state))
    player = _Player(
        time=player.time + 1,
        step=jnp.where(step + 1 < (task.horizon or 1), step + 1, 0),
        state=next_state,
        agent_state=agent_calls.checked_state(agent_state, player.agent_state, "update"),
        illegal=player.illegal | illegal,
        bad_episodes=bad_episodes,
        noise=all_noise,
    )
    return player, step * sampler.n_places + place


def _updated(setup: Setup, agent_state: PyTree, transition: Transition) -> PyTree:
    with agent_calls.in_its_precision(setup):
        return agent_calls.strongly_typed(setup.agent.update(agent_state, transition))
