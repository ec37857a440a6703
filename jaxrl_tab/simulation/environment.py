"""A model as an environment, or as a generative model, inside a user's own `jit`, `vmap` and `scan`."""

from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, ArrayLike, Float, Int, PRNGKeyArray

from jaxrl_tab import checks
from jaxrl_tab.mdp import ChangingModel, Model, Staged, require_one
from jaxrl_tab.primitives import arrays
from jaxrl_tab.simulation import rewards
from jaxrl_tab.simulation.sampler import tables_of

_MASS = 2.0**32 * (1 - 2.0**-14)  # What a row's probabilities are scaled to. The rest is room for their rounding.
_TRIES = 4  # Each word misses the row with probability 2^-14, so that all of them do with 2^-56.


def reset(mdp: Model, key: PRNGKeyArray) -> Int[Array, ""]:
    """Draw a first state from the model's start distribution.

    Args:
        mdp: One model, which may be staged or switching.
        key: A JAX key. Use `jax.vmap` for many.

    Returns:
        The state's index.

    Raises:
        ValueError: If `mdp` is a family, or `key` is not one key.

    Examples:
        >>> int(jt.reset(jt.envs.riverswim(), jax.random.key(0)))
        0
    """
    return _draw_index(arrays.floats(require_one(mdp).initial), checks.key(key))


def step(
    mdp: Model, state: ArrayLike, action: ArrayLike, key: PRNGKeyArray, *, time: ArrayLike | None = None
) -> tuple[Int[Array, ""], Float[Array, ""]]:
    """Draw the next state and the reward of one action in one state. It costs about the pair's number of outcomes.

    Traced values cannot be refused. So under `jit`, `vmap` and `scan`, a state or an action that is out of range or
    not allowed gives a reward of NaN, and the state stays.

    Args:
        mdp: One model, which may be closed over or passed in.
        state: A state's index: any state, not only the last one reached.
        action: An action's index.
        key: A JAX key, new for each step.
        time: For a staged or switching model: the number of steps played so far. A staged one repeats after H.

    Returns:
        The next state, and the reward in the model's units, noise included.

    Raises:
        ValueError: If an index is not one whole number in range, the action is not allowed, or `time` is missing.

    Examples:
        >>> next_state, reward = jt.step(jt.envs.riverswim(), 3, 0, jax.random.key(0))  # Swim left.
        >>> int(next_state), float(reward)
        (2, 0.0)
    """
    model, key = require_one(mdp), checks.key(key)
    pair = _checked_index("state", state, model.n_states), _checked_index("action", action, model.n_actions)
    index = (*_model_in_force(model, time), *pair)
    tables = tables_of(model)

    def row(table: Any) -> Any:
        # A concrete row is cut out on the host, so that a call outside a trace does not copy the whole model.
        return (jnp.asarray(table) if checks.is_traced(index) else table)[index]

    is_allowed = row(tables.allowed)
    if not checks.is_traced(is_allowed) and not is_allowed:
        raise ValueError(f"state {mdp.states[pair[0]]!r} does not allow action {mdp.actions[pair[1]]!r}")
    is_allowed &= (pair[0] >= 0) & (pair[0] < model.n_states) & (pair[1] >= 0) & (pair[1] < model.n_actions)

    probabilities, means = row(tables.probabilities), row(tables.rewards)
    next_states = np.arange(model.n_states, dtype=np.int32) if tables.next_states is None else row(tables.next_states)
    if (long := tables.long_rows) is not None:
        is_own = long.pairs == pair[0] * model.n_actions + pair[1]
        own = jnp.argmax(is_own)
        long_probabilities = is_own.any() * arrays.floats(long.probabilities)[own]
        if len(means) > 1:
            means = jnp.concatenate([means, arrays.floats(long.rewards)[own]])
        probabilities = jnp.concatenate([probabilities, long_probabilities])
        next_states = jnp.concatenate([next_states, jnp.asarray(long.next_states)[own]])
    payouts = rewards.Payouts(*map(arrays.floats, rewards.payouts(model, probabilities, means)))
    std = None if model.reward_std is None else arrays.floats(model.reward_std)
    return _draw_step(payouts, next_states, std, key, is_allowed, pair[0])


@jax.jit
def _draw_step(
    payouts: rewards.Payouts, next_states: Array, std: Array | None, key: Array, is_allowed: Array, state: Array
) -> tuple[Array, Array]:
    move_key, noise_key = (key, key) if std is None else jax.random.split(key)
    place = _draw_index(payouts.probabilities.ravel(), move_key)
    reward = payouts.amounts.ravel()[place]
    if std is not None:
        reward += std * jax.random.normal(noise_key, dtype=reward.dtype)
    next_state = jnp.where(is_allowed, next_states[place % len(next_states)], state)
    return arrays.ints(next_state), jnp.where(is_allowed, reward, jnp.nan)


@jax.jit
def _draw_index(probabilities: Array, key: Array) -> Array:
    """Drawn in whole numbers, since a float32 uniform would misjudge a probability below 1e-7."""
    masses = jnp.round(jax.lax.stop_gradient(probabilities / probabilities.sum()) * _MASS).astype(jnp.uint32)
    sums, words = masses.cumsum(dtype=jnp.uint32), jax.random.bits(key, (_TRIES,), jnp.uint32)
    word = jnp.minimum(words[jnp.argmax(words < sums[-1])], sums[-1] - 1)
    return arrays.total(sums <= word)


def _checked_index(name: str, index: Any, size: int) -> Any:
    checks.shape(f"{name} (use jax.vmap for many)", index, ())
    if not checks.is_traced(index):
        return checks.count(name, index, 0, size - 1)
    if not jnp.issubdtype(index.dtype, jnp.integer):
        raise ValueError(f"{name} must be an integer, not {index.dtype}")
    return index


def _model_in_force(model: Model, time: Any) -> tuple[Any, ...]:
    """The index of a changing model's member at a time; nothing for other models."""
    if not isinstance(model, ChangingModel):
        return ()
    if time is None:
        raise ValueError("this model changes, so step needs time=, the number of steps played so far")
    time = _checked_index("time", time, checks.MAX_STEPS + 1)
    if isinstance(model, Staged):
        return (time % model.horizon,)
    if not checks.is_traced(time):
        return (np.searchsorted(model.at, time, "right"),)
    reachable = np.array([at for at in model.at if at <= jnp.iinfo(time.dtype).max], time.dtype)
    return (jnp.searchsorted(reachable, time, "right"),)
