"""Random models, which work under `jit` and `vmap`. A key gives the same model in float32 and float64."""

import functools
import math

import jax
import jax.numpy as jnp
from jax import lax
from jaxtyping import Array, ArrayLike, PRNGKeyArray

from jaxrl_tab import checks
from jaxrl_tab.mdp import MDP, building
from jaxrl_tab.primitives import arrays

_GAMMAS_AT_ONCE = 2**20  # JAX needs about 150 bytes for each gamma draw, so larger models are drawn row by row.
_LEAST_CONCENTRATION, _GREATEST_CONCENTRATION = 1e-30, 1e30  # Gammas are drawn in float32, which ends near 1e38.
_LEAST_UNIFORM = 2**-25  # Below every float32 uniform but 0, whose logarithm is infinite.
# For a subset of k states, Floyd's algorithm makes k^2 comparisons. Past this many for each state, all are shuffled.
_COMPARISONS_PER_STATE = 16
_SHUFFLES_AT_ONCE = 64  # Each holds every state, so shuffling for all pairs at once would take a dense model's memory.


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

    Each pair's next states are a uniformly random subset of the states, and their probabilities are uniform on the
    simplex. Its mean reward is uniform on [0, 1]. The start is state 0. The family goes back to
    [Archibald, McKinnon and Thomas (1995)](https://doi.org/10.1057/jors.1995.50); the law of the rewards is ours.

    Args:
        key: A JAX key. Use `jax.vmap` for many models.
        n_states: The number of states.
        n_actions: The number of actions.
        branching: The number of next states of each pair, at most `n_states`.
        communicating: Whether to make sure that every state can reach every other. A random cycle through all the
            states is drawn, and one next state of action 0 is moved onto it wherever none lies on it already.
        reward_noise: "none", "bernoulli" or "gaussian", as for `MDP.from_arrays`.
        reward_std: The standard deviation of Gaussian noise. The default is 1.

    Returns:
        The model.

    Examples:
        >>> jt.envs.garnet(jax.random.key(0))
        MDP(n_states=20, n_actions=4, n_outcomes=5)
    """
    n_states, n_actions = checks.count("n_states", n_states), checks.count("n_actions", n_actions)
    branching = checks.count("branching", branching, 1, n_states)
    checks.table("the model (states x actions x outcomes)", n_states, n_actions, branching)
    std = building.checked_reward_std(reward_noise, reward_std)
    if not isinstance(communicating, bool):
        raise ValueError(f"communicating must be true or false, not {communicating!r}")
    model = _garnet(checks.key(key), (n_states, n_actions, branching), communicating, reward_noise)
    return model.replace_unchecked(reward_std=std)


def dirichlet(
    key: PRNGKeyArray,
    n_states: int = 10,
    n_actions: int = 4,
    concentration: float = 1.0,
    reward_noise: str = "bernoulli",
    reward_std: float | None = None,
) -> MDP:
    """A dense model with Dirichlet rows, and Bernoulli rewards with uniform means.

    For each pair, independently:

        P(. | s, a) ~ Dirichlet(concentration, ..., concentration)
        r(s, a)     ~ Uniform(0, 1)

    The start is state 0.

    Args:
        key: A JAX key. Use `jax.vmap` for many models.
        n_states: The number of states.
        n_actions: The number of actions.
        concentration: At 1, a row is uniform on the simplex. Less puts most of its probability on a few states.
        reward_noise: "none", "bernoulli" or "gaussian", as for `MDP.from_arrays`.
        reward_std: The standard deviation of Gaussian noise. The default is 1.

    Returns:
        The model.

    Examples:
        >>> jt.envs.dirichlet(jax.random.key(0))
        MDP(n_states=10, n_actions=4, dense)
    """
    n_states, n_actions = checks.count("n_states", n_states), checks.count("n_actions", n_actions)
    checks.table("the model (states x actions x states)", n_states, n_actions, n_states)
    checks.scalar("concentration", concentration, _LEAST_CONCENTRATION, _GREATEST_CONCENTRATION)
    std = building.checked_reward_std(reward_noise, reward_std)
    model = _dirichlet(checks.key(key), concentration, (n_states, n_actions, n_states), reward_noise)
    return model.replace_unchecked(reward_std=std)


@functools.partial(jax.jit, static_argnames=("shape", "communicating", "reward_noise"))
def _garnet(key: Array, shape: tuple[int, int, int], communicating: bool, reward_noise: str) -> MDP:
    successor_key, cycle_key, weight_key, reward_key = jax.random.split(key, 4)
    successors = _distinct_states(successor_key, *shape)
    if communicating:
        cycle = jax.random.permutation(cycle_key, jnp.arange(shape[0], dtype=jnp.int32))
        next_on_cycle = jnp.zeros_like(cycle).at[cycle].set(jnp.roll(cycle, 1))
        has_it = (successors[:, 0] == next_on_cycle[:, None]).any(-1)
        successors = successors.at[:, 0, -1].set(jnp.where(has_it, successors[:, 0, -1], next_on_cycle))
    # Normalised exponentials have the law of the gaps between sorted uniforms.
    return _with_uniform_rewards(reward_key, successors, _exponentials(weight_key, shape), reward_noise)


@functools.partial(jax.jit, static_argnames=("shape", "reward_noise"))
def _dirichlet(key: Array, concentration: ArrayLike, shape: tuple[int, int, int], reward_noise: str) -> MDP:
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
    """Exponential draws that are finite and positive."""
    return -jnp.log(jax.random.uniform(key, shape, jnp.float32, minval=_LEAST_UNIFORM))


def _with_uniform_rewards(key: Array, next_states: Array | None, weights: Array, reward_noise: str) -> MDP:
    """The model whose probabilities are proportional to `weights`."""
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
    if size**2 > _COMPARISONS_PER_STATE * n_states:

        def shuffled(key: Array) -> Array:
            return jax.random.permutation(key, jnp.arange(n_states, dtype=jnp.int32))[:size]

        keys = jax.random.split(key, n_states * n_actions)
        return lax.map(shuffled, keys, batch_size=_SHUFFLES_AT_ONCE).reshape(n_states, n_actions, size)

    # Floyd's algorithm, whose cost does not grow with the number of states: draw from a range that grows by one
    # each time, and take its largest state in place of one that was chosen before.
    def draw(k: Array, chosen: Array) -> Array:
        largest = arrays.ints(n_states - size + k)
        state = jax.random.randint(jax.random.fold_in(key, k), (n_states, n_actions), 0, largest + 1, jnp.int32)
        return chosen.at[k].set(jnp.where((chosen == state).any(0), largest, state))

    none_chosen = jnp.full((size, n_states, n_actions), -1, jnp.int32)
    return jnp.moveaxis(lax.fori_loop(0, size, draw, none_chosen), 0, -1)
