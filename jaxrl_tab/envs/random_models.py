"""Random models, which work under `jit` and `vmap`. A key gives the same model in float32 and float64."""

import functools
import math
from typing import Any

import jax
import jax.numpy as jnp
from jax import lax
from jaxtyping import Array, PRNGKeyArray

from jaxrl_tab import checks
from jaxrl_tab.mdp import MDP, building
from jaxrl_tab.primitives import arrays

_GAMMAS_AT_ONCE = 2**20  # JAX needs about 150 bytes for each gamma draw, so larger models are drawn row by row.


def garnet(
    key: PRNGKeyArray,
    n_states: int = 20,
    n_actions: int = 4,
    branching: int = 5,
    communicating: bool = True,
    reward_noise: str = "none",
    reward_std: float | None = None,
) -> MDP:
    """A Garnet: `branching` distinct successors per pair, with uniform probabilities and mean rewards.

    If `communicating`, action 0 can also follow a random cycle through all the states.
    """
    n_states, n_actions = checks.count("n_states", n_states), checks.count("n_actions", n_actions)
    branching = checks.count("branching", branching, 1, n_states)
    checks.table("the model (states x actions x outcomes)", n_states, n_actions, branching)
    deviation = building.deviation(reward_noise, reward_std)
    if not isinstance(communicating, bool):
        raise ValueError(f"communicating must be true or false, not {communicating!r}")
    model = _garnet(checks.key(key), (n_states, n_actions, branching), communicating, reward_noise)
    return model.replace_unchecked(reward_std=deviation)


def dirichlet(
    key: PRNGKeyArray,
    n_states: int = 10,
    n_actions: int = 4,
    concentration: float = 1.0,
    reward_noise: str = "bernoulli",
    reward_std: float | None = None,
) -> MDP:
    """A dense model with Dirichlet rows, and Bernoulli rewards with uniform means."""
    n_states, n_actions = checks.count("n_states", n_states), checks.count("n_actions", n_actions)
    checks.table("the model (states x actions x states)", n_states, n_actions, n_states)
    checks.scalar("concentration", concentration, 1e-30, 1e30)
    deviation = building.deviation(reward_noise, reward_std)
    model = _dirichlet(checks.key(key), concentration, (n_states, n_actions, n_states), reward_noise)
    return model.replace_unchecked(reward_std=deviation)


@functools.partial(jax.jit, static_argnums=(1, 2, 3))
def _garnet(key: Array, shape: tuple[int, int, int], communicating: bool, reward_noise: str) -> MDP:
    successor_key, cycle_key, weight_key, reward_key = jax.random.split(key, 4)
    successors = _distinct_states(successor_key, *shape)
    if communicating:
        order = jax.random.permutation(cycle_key, jnp.arange(shape[0], dtype=jnp.int32))
        following = jnp.zeros_like(order).at[order].set(jnp.roll(order, 1))
        present = (successors[:, 0] == following[:, None]).any(-1)
        successors = successors.at[:, 0, -1].set(jnp.where(present, successors[:, 0, -1], following))
    # Normalised exponentials have the law of the gaps between sorted uniforms.
    return _with_uniform_rewards(reward_key, successors, _exponentials(weight_key, shape), reward_noise)


@functools.partial(jax.jit, static_argnums=(2, 3))
def _dirichlet(key: Array, concentration: Any, shape: tuple[int, int, int], reward_noise: str) -> MDP:
    row_key, reward_key = jax.random.split(key)

    def weights(key: Array, shape: tuple[int, ...]) -> Array:
        logs = jax.random.loggamma(key, jnp.float32(concentration), shape, jnp.float32)
        return jnp.exp(logs - logs.max(-1, keepdims=True))

    if math.prod(shape) <= _GAMMAS_AT_ONCE:
        return _with_uniform_rewards(reward_key, None, weights(row_key, shape), reward_noise)

    def row(key: Array) -> Array:
        # A gamma of shape 1 is an exponential, which is far quicker to draw.
        return lax.cond(concentration == 1, lambda: _exponentials(key, shape[2:]), lambda: weights(key, shape[2:]))

    rows = lax.map(row, jax.random.split(row_key, shape[0] * shape[1]))
    return _with_uniform_rewards(reward_key, None, rows.reshape(shape), reward_noise)


def _exponentials(key: Array, shape: tuple[int, ...]) -> Array:
    """Exponential draws that are never exactly 0."""
    return -jnp.log(jax.random.uniform(key, shape, jnp.float32, minval=2**-25))


def _with_uniform_rewards(key: Array, next_states: Array | None, weights: Array, reward_noise: str) -> MDP:
    n_states, n_actions, _ = weights.shape
    return MDP(
        next_states=next_states,
        probabilities=arrays.floats(weights) / arrays.floats(weights).sum(-1, keepdims=True),
        rewards=arrays.floats(jax.random.uniform(key, (n_states, n_actions, 1), jnp.float32)),
        allowed=jnp.ones((n_states, n_actions), bool),
        initial=arrays.floats(jnp.arange(n_states) == 0),
        reward_range=jnp.array([0.0, 1.0]),
        reward_noise=reward_noise,
    )


def _distinct_states(key: Array, n_states: int, n_actions: int, size: int) -> Array:
    """A uniform subset of the states for each pair."""
    if size**2 > 16 * n_states:

        def shuffled(key: Array) -> Array:
            return jax.random.permutation(key, jnp.arange(n_states, dtype=jnp.int32))[:size]

        keys = jax.random.split(key, n_states * n_actions)
        return lax.map(shuffled, keys, batch_size=64).reshape(n_states, n_actions, size)

    # Floyd's algorithm, whose cost does not grow with the number of states.
    def draw(k: Array, chosen: Array) -> Array:
        top = arrays.ints(n_states - size + k)
        state = jax.random.randint(jax.random.fold_in(key, k), (n_states, n_actions), 0, top + 1, jnp.int32)
        return chosen.at[k].set(jnp.where((chosen == state).any(0), top, state))

    return jnp.moveaxis(lax.fori_loop(0, size, draw, jnp.full((size, n_states, n_actions), -1, jnp.int32)), 0, -1)
