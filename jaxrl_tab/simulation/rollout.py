"""Trajectories of a fixed policy."""

import functools
from typing import NamedTuple

import jax
import jax.numpy as jnp
from jaxtyping import Array, ArrayLike, Float, Int, PRNGKeyArray

from jaxrl_tab import checks
from jaxrl_tab.mdp import Model, Staged, Switching, require_one
from jaxrl_tab.planning import policies
from jaxrl_tab.primitives import arrays, compiling, precision, random
from jaxrl_tab.simulation import noise, sampler, sampling
from jaxrl_tab.simulation.run import ACTION_WORD, MOVE_WORD, START_WORD


class Trajectory(NamedTuple):
    """What `rollout` returns: T steps, with a first axis of N if a batch was asked for.

    Examples:
        >>> path = jt.rollout(jt.envs.riverswim(), np.ones(6, int), jax.random.key(0), 3)
        >>> path.states.shape, path.actions.shape, path.rewards.shape
        ((4,), (3,), (3,))
    """

    states: Int[Array, "*N T+1"]
    """The first state, and the one after each step."""
    actions: Int[Array, "*N T"]
    """The action of each step."""
    rewards: Float[Array, "*N T"]
    """The reward of each step, in the model's units, noise included."""


def rollout(mdp: Model, policy: ArrayLike, key: PRNGKeyArray, steps: int, *, batch: int | None = None) -> Trajectory:
    """Follow a fixed policy from the start distribution, and keep every step. Works under `jit` and `vmap`.

    Args:
        mdp: One model, which may be staged or switching.
        policy: Integer actions (S,) or probabilities (S, A), with a first axis of `steps` if it changes.
        key: A JAX key.
        steps: How many steps to take. For a staged model, its horizon.
        batch: How many independent trajectories to draw. By default one, without a first axis.

    Returns:
        The states, actions and rewards.

    Raises:
        ValueError: If the policy does not fit the model, or the trajectories would exceed 2^28 steps in all.

    Examples:
        >>> always_left = np.zeros(6, int)
        >>> print(jt.rollout(jt.envs.riverswim(), always_left, jax.random.key(0), 3).states)
        [0 0 0 0]
    """
    model, steps = require_one(mdp).validated(), checks.count("steps", steps)
    if isinstance(model, Staged) and steps != model.horizon:
        raise ValueError(f"a rollout of a staged model is one episode, so steps must be {model.horizon}, not {steps}")
    lanes = 1 if batch is None else checks.count("batch", batch)
    checks.table("the trajectories (batch x steps)", lanes, steps)
    policy = policies.checked(policy, mdp[0] if isinstance(mdp, Switching) else mdp, steps)
    key_data = jax.random.bits(checks.key(key), (2,), jnp.uint32)
    trajectories = precision.in_float64(functools.partial(_rollout, steps=steps, lanes=lanes), model, policy, key_data)
    return Trajectory(*(field[0] for field in trajectories)) if batch is None else trajectories


@jax.jit(static_argnames=("steps", "lanes"))
def _rollout(mdp: Model, policy: Array, key_data: Array, *, steps: int, lanes: int) -> Trajectory:
    mdp, policy = sampler.in_float64(mdp), precision.with_float64(policy)
    times = stages = jnp.arange(steps, dtype=jnp.int32)
    if isinstance(mdp, Switching):  # Its stretches are sampled as stages that last many steps.
        stages, mdp = jnp.searchsorted(jnp.array(mdp.at, jnp.int64), times, "right"), Staged(mdp.models)
    tables, lane, stream = sampler.build(mdp), jnp.arange(lanes, dtype=jnp.int32), random.Stream(key_data, jnp.int64(0))

    def step(states: Array, inputs: tuple[Array, Array]) -> tuple[Array, Trajectory]:
        time, stage = inputs
        counters = time * lanes + lane
        actions = arrays.take(policies.at_step(policy, time), states)
        if not policies.is_deterministic(policy):
            actions = sampling.draw_action(actions, stream.words(counters, ACTION_WORD))
        next_states, places = tables.step(stage, states * mdp.n_actions + actions, stream.words(counters, MOVE_WORD))
        rewards = tables.at(tables.rewards, stage, places)
        if mdp.reward_std is not None:
            rewards += mdp.reward_std * noise.normals(stream, counters)
        return next_states, Trajectory(next_states, actions, rewards)

    first = tables.start(stream.words(lane, START_WORD))
    later, actions, rewards = (column.T for column in compiling.scan(step, first, (times, stages))[1])
    return Trajectory(jnp.hstack([first[:, None], later]), actions, rewards)
