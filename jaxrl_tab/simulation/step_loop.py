"""A step agent, in either setting."""

import jax
import jax.numpy as jnp
from jax import lax
from jaxtyping import Array

from jaxrl_tab import checks
from jaxrl_tab.agents.messages import Observation, Transition
from jaxrl_tab.primitives import arrays, compiling, random
from jaxrl_tab.simulation.run import MOVE_WORD, START_WORD, Run, Setup, checked_state, legal_actions

_CHUNK = 128


def advance(setup: Setup, run: Run, stop: Array) -> Run:
    """Play up to a chunk of steps, whose random words are drawn together."""
    agent, task, world, began = setup.agent, setup.task, setup.world, run.time
    times = began + jnp.arange(_CHUNK, dtype=jnp.int32)
    words, start_words, keys = compiling.as_one_kernel(
        lambda: (
            random.words(run.secrets[0], times, MOVE_WORD),
            random.words(run.secrets[0], times[: _CHUNK if task.horizon else 1], START_WORD),
            jax.vmap(lambda time: jax.random.key_data(random.key_at(run.secrets[1], time)))(times),
        )
    )

    def play(run: Run) -> Run:
        turn, step, state = run.time - began, jnp.int32(0), run.state
        if task.horizon is not None:
            step = lax.rem(run.time, jnp.int32(task.horizon))
            state = jnp.where(step == 0, world.start(arrays.take(start_words, turn)), state)
        if judge := setup.judge:
            bad = lax.cond(step == 0, lambda: judge.is_bad(agent.policy(run.agent_state, task), task.H), lambda: False)
            run = run._replace(bad_episodes=run.bad_episodes + bad)

        now = Observation(task, state, step, run.time + 1)
        asked = jnp.asarray(agent.act(run.agent_state, now, random.as_key(arrays.take(keys, turn))))
        checks.shape(f"the action from {type(agent).__name__}.act", asked, ())
        action, illegal = legal_actions(compiling.materialized(asked), arrays.take(task.allowed, state))
        pair = compiling.materialized(state * task.n_actions + action)
        following, outcome = world.moves.split(compiling.materialized(world.draw(pair, arrays.take(words, turn))))
        action = pair - state * task.n_actions
        transition = Transition(task, state, step, action, world.reward(pair, outcome), following)
        return run._replace(
            time=run.time + 1,
            state=following,
            counts=arrays.add_at(run.counts, (step * task.allowed.size + pair) * world.moves.width + outcome, 1),
            agent_state=checked_state(agent.update(run.agent_state, transition), run.agent_state, "update"),
            illegal=run.illegal | illegal,
        )

    end = jnp.minimum(stop, began + _CHUNK)
    done = compiling.while_loop(lambda run: run.time < end, play, run._replace(counts=run.counts.ravel()))
    return done._replace(
        counts=done.counts.reshape(run.counts.shape), failures=arrays.ints(agent.failures(done.agent_state))
    )
