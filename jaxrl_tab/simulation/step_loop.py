"""A step agent, in either setting."""

from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax import lax
from jaxtyping import Array, Bool, Float, Int, UInt32

from jaxrl_tab import checks
from jaxrl_tab.agents.messages import Observation, Transition
from jaxrl_tab.primitives import arrays, compiling, random
from jaxrl_tab.simulation import asking, noise
from jaxrl_tab.simulation.noise import Noise
from jaxrl_tab.simulation.run import MOVE_WORD, START_WORD, Run, Setup, legal_actions

_CHUNK = 128  # Steps whose random words are drawn together.
_ENTRIES_COPIED_IN_A_CHUNK = 1024  # In a tenth of its time.


class _Player(NamedTuple):
    """The part of a run that a step changes, apart from the counts."""

    time: Int[Array, ""]
    state: Int[Array, ""]
    agent_state: Any
    illegal: Bool[Array, ""]
    bad_episodes: Int[Array, ""]
    noise: Noise | None


class _Luck(NamedTuple):
    """The random words of some steps."""

    move: UInt32[Array, " *N"]
    start: UInt32[Array, " *N"] | None
    key: UInt32[Array, "*N 2"]
    normal: Float[Array, " *N"] | None


def start(setup: Setup, run: Run) -> Run:
    """A blank run, with the agent's first state."""
    zero, reward = jnp.int32(0), jnp.zeros((), setup.methods.precision)
    if setup.sampler.unit_std is not None:
        run = run._replace(noise=Noise(jnp.zeros(()), by_pair=None, covered=None))
    with asking.in_its_precision(setup):
        state = asking.strongly_typed(setup.agent.init(setup.task))
    transition = Transition(setup.task, zero, zero, zero, reward, zero)
    return run._replace(agent_state=asking.first_state(state, lambda state: _updated(setup, state, transition)))


def advance(setup: Setup, run: Run, stop: Array) -> Run:
    """Play a chunk of steps, or many if the run's tables are large: XLA may copy those once in each call."""
    end = jnp.minimum(stop, run.time + _CHUNK * (1 + run.counts.size // _ENTRIES_COPIED_IN_A_CHUNK))
    start = _Player(run.time, run.state, run.agent_state, run.illegal, run.bad_episodes, run.noise), run.counts.ravel()
    # All runs of a batch are at the same time, so on an accelerator they share each decision, and none needs masking.
    player, counts = lax.while_loop(
        lambda now: compiling.in_any_member(now[0].time < end), lambda now: _play_chunk(setup, run, now, end), start
    )
    with asking.in_its_precision(setup):
        failures = jnp.asarray(setup.agent.failures(player.agent_state))
    return run._replace(
        **player._asdict(),
        work=run.work + end - run.time,
        counts=counts.reshape(run.counts.shape),
        failures=failures.astype(jnp.int64),
    )


def learned_policy(setup: Setup, agent_state: Any) -> Array:
    """The policy that the agent has learned so far."""
    with asking.in_its_precision(setup):
        return jnp.asarray(setup.agent.policy(agent_state, setup.task))


def _play_chunk(setup: Setup, run: Run, start: tuple[_Player, Array], end: Array) -> tuple[_Player, Array]:
    """The player and the flat counts after up to a chunk of steps."""
    began, turns = start[0].time, jnp.arange(_CHUNK, dtype=jnp.int32)
    end, supply = jnp.minimum(end, began + _CHUNK), random.Supply(run.secrets[0], began)
    luck = compiling.as_one_kernel(
        lambda: _Luck(
            move=supply.words(turns, MOVE_WORD),
            start=supply.words(turns, START_WORD) if setup.task.horizon else None,
            key=random.Supply(run.secrets[1], began).secrets(turns),
            normal=run.noise and noise.normals(supply, turns),
        )
    )

    def play_one(carry: tuple[_Player, Array]) -> tuple[_Player, Array]:
        turn = arrays.ints(carry[0].time - began)
        player, place = _step(setup, carry[0], jax.tree.map(lambda words: arrays.take(words, turn), luck))
        return player, arrays.add_at(carry[1], place, 1)

    def play_all(carry: tuple[_Player, Array]) -> tuple[_Player, Array]:
        # The barrier keeps XLA from computing each step again inside the next.
        player, places = compiling.scan(lambda *now: lax.optimization_barrier(_step(setup, *now)), carry[0], luck)
        return player, arrays.tally(carry[1], places)

    if not compiling.on_cpu():
        # A whole chunk has a known length, which spares the round trip that ends each turn of other loops.
        start = lax.cond(compiling.in_any_member(end - began == _CHUNK), play_all, lambda same: same, start)
    return lax.while_loop(lambda now: compiling.in_any_member(now[0].time < end), play_one, start)


def _step(setup: Setup, player: _Player, luck: _Luck) -> tuple[_Player, Array]:
    """One step, and its place in the flat counts."""
    agent, task, sampler, step, state = setup.agent, setup.task, setup.sampler, jnp.int32(0), player.state
    if luck.start is not None:
        step = arrays.ints(lax.rem(player.time, jnp.int64(task.H)))
        state = jnp.where(step == 0, sampler.start(luck.start), state)
    bad: Any = False
    if judge := setup.judge:
        bad = compiling.when(step == 0, lambda _: judge.is_bad(learned_policy(setup, player.agent_state), task.H), bad)

    now = Observation(task, state, step, asking.as_its_count(setup, player.time + 1))
    with asking.in_its_precision(setup):
        asked = jnp.asarray(agent.act(player.agent_state, now, random.as_key(luck.key)))
    checks.shape(f"the action from {type(agent).__name__}.act", asked, ())
    action, illegal = legal_actions(compiling.materialized(asked), arrays.take(task.allowed, state))
    pair = compiling.materialized(state * task.n_actions + action)
    next_state, place = compiling.materialized(sampler.step(step, pair, luck.move))
    reward, all_noise = sampler.at(sampler.unit_rewards, step, place), player.noise
    if all_noise and sampler.unit_std is not None:
        added = sampler.unit_std * arrays.floats(luck.normal)
        reward, all_noise = reward + added, all_noise._replace(total=all_noise.total + added)
    reward = reward.astype(setup.methods.precision)
    transition = Transition(task, state, step, pair - state * task.n_actions, reward, next_state)
    agent_state = asking.checked_state(_updated(setup, player.agent_state, transition), player.agent_state, "update")
    faults = player.illegal | illegal, player.bad_episodes + bad
    return _Player(player.time + 1, next_state, agent_state, *faults, all_noise), step * sampler.n_places + place


def _updated(setup: Setup, agent_state: Any, transition: Transition) -> Any:
    with asking.in_its_precision(setup):
        return asking.strongly_typed(setup.agent.update(agent_state, transition))
