"""The forms of a policy: integer actions or probabilities, stationary or with a first axis of H steps."""

from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array

from jaxrl_tab import checks
from jaxrl_tab.mdp import MDP, Staged, absorbing_states, labels
from jaxrl_tab.planning import backend
from jaxrl_tab.primitives import arrays


def is_deterministic(policy: Any) -> bool:
    """Integers are actions, and floats are probabilities."""
    return bool(jnp.issubdtype(policy.dtype, jnp.integer))


def is_stationary(policy: Any) -> bool:
    return policy.ndim == (1 if is_deterministic(policy) else 2)


def at_step(policy: Array, step: Any) -> Array:
    """The stationary policy that is played at a step of the episode."""
    if is_stationary(policy):
        return policy
    return policy[step] if backend.is_numpy(policy, step) else arrays.take(policy, step)


def probabilities(policy: Array, n_actions: int) -> Array:
    """The chance of each action, on a new or existing last axis."""
    xp = backend.namespace(policy)
    return xp.asarray(policy[..., None] == xp.arange(n_actions) if is_deterministic(policy) else policy, float)


def check_shape(name: str, policy: Any, n_states: int, n_actions: int, horizon: int | None) -> None:
    """Check that a policy's shape fits its dtype."""
    shape = (n_states,) if is_deterministic(policy) else (n_states, n_actions)
    kind = "integer actions" if is_deterministic(policy) else "probabilities"
    checks.shape(f"{name}, which holds {kind},", policy, shape, shape if horizon is None else (horizon, *shape))


def checked(policy: Any, mdp: MDP | Staged, horizon: int | None = None) -> Array:
    """Validate a user's policy, and return it as a JAX array whose probabilities sum to one."""
    policy = validated(policy, mdp, horizon)
    return arrays.ints(policy) if is_deterministic(policy) else arrays.floats(policy)


def validated(policy: Any, mdp: MDP | Staged, horizon: int | None = None) -> Any:
    """As `checked`, but a concrete policy stays in NumPy with all its digits."""
    horizon = mdp.horizon if isinstance(mdp, Staged) else horizon
    tables = mdp.models if isinstance(mdp, Staged) else mdp
    policy = labels.aligned_to(mdp, "policy", labels.aligned_to(mdp, "policy", policy, "s"), "sa")
    policy = jnp.asarray(policy) if checks.is_traced(policy) else np.asarray(policy)
    check_shape("policy", policy, mdp.n_states, mdp.n_actions, horizon)
    deterministic = is_deterministic(policy)
    checks.number("policy", policy, 0, mdp.n_actions - 1 if deterministic else 1 + 1e-3)
    if not checks.is_traced(policy, tables.allowed):
        chances = policy[..., None] == np.arange(mdp.n_actions) if deterministic else policy
        checks.number("the sum of policy", chances.sum(-1), 1 - 1.001e-3, 1 + 1.001e-3)
        allowed = np.asarray(tables.allowed)
        forbidden = (chances > 0) & ~allowed
        if forbidden.any():
            ended = np.stack([*map(_has_no_real_action, mdp)]) if isinstance(mdp, Staged) else _has_no_real_action(mdp)
            forbidden &= ~ended[..., None]
            policy = (
                np.where(ended, allowed.argmax(-1), policy)
                if deterministic
                else np.where(ended[..., None], allowed, policy)
            )
        for *step, state, action in np.argwhere(forbidden)[:1]:
            when = f" at step {step[0]}" if isinstance(mdp, Staged) else ""
            raise ValueError(
                f"the policy plays action {mdp.actions[action]} in state {mdp.states[state]}, "
                f"which does not allow it{when}"
            )
    if deterministic:
        return policy
    policy = policy.astype(float)
    return policy / policy.sum(-1, keepdims=True)


def _has_no_real_action(mdp: MDP) -> np.ndarray:
    """The states whose one action stays put and pays nothing, as in a state with no rows. Any policy does for them."""
    allowed = np.asarray(mdp.allowed)
    ended = allowed.sum(1) == 1
    if checks.is_traced(mdp):
        return ended
    with jax.ensure_compile_time_eval():
        return ended & np.asarray(absorbing_states(mdp)) & ~(allowed & (np.asarray(mdp.mean_rewards) != 0)).any(1)


def induced_chain(mdp: MDP, policy: Array) -> MDP:
    """The model with one action that a stationary policy leaves."""
    xp, long = backend.namespace(mdp, policy), mdp.long_rows
    one_action = xp.ones((mdp.n_states, 1), bool)
    if long is not None:
        # Several long rows may now share a state, which `mean_rewards` does not expect: so rewards go by the pair.
        states, actions = divmod(long.pairs, mdp.n_actions)
        weights = probabilities(policy, mdp.n_actions)[states, actions]
        long = long._replace(pairs=states, probabilities=weights[:, None] * long.probabilities)
        mdp = mdp.replace_unchecked(rewards=mdp.mean_rewards[..., None])
    if is_deterministic(policy):

        def follow(table: Any) -> Any:
            return None if table is None else backend.pick(table, policy)[:, None]

        tables = {name: follow(getattr(mdp, name)) for name in ("next_states", "probabilities", "rewards")}
        return mdp.replace_unchecked(allowed=one_action, long_rows=long, **tables)
    weighted = policy[..., None] * mdp.probabilities
    merged = (mdp.n_states, 1, -1)
    return mdp.replace_unchecked(
        next_states=None if mdp.next_states is None else mdp.next_states.reshape(merged),
        probabilities=weighted.sum(1, keepdims=True) if mdp.next_states is None else weighted.reshape(merged),
        rewards=(policy * mdp.mean_rewards).sum(1).reshape(merged),
        allowed=one_action,
        long_rows=long,
    )


def chain_to_evaluate(mdp: MDP, policy: Any) -> MDP:
    """`induced_chain` for a user's model and `validated` policy. If both are concrete, none of their digits is lost."""
    if checks.is_traced(mdp, policy):
        return _compiled_chain(mdp, policy)
    return induced_chain(jax.tree.map(np.asarray, mdp) if is_deterministic(policy) else mdp.on_host(), policy)


_compiled_chain = jax.jit(induced_chain)
