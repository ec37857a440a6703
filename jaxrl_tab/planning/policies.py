"""The forms of a policy: integer actions or probabilities, stationary or with a first axis of H steps."""

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, ArrayLike

from jaxrl_tab import checks
from jaxrl_tab.mdp import MDP, Staged, absorbing_states, labels
from jaxrl_tab.planning import dispatch
from jaxrl_tab.primitives import arrays

_SUM_TOLERANCE = 1e-3  # Probabilities that add up to within this of 1 are rescaled, and others are refused.
_SUM_LIMIT = 1.001 * _SUM_TOLERANCE  # So that 0.333 three times passes, however it was rounded.


def is_deterministic(policy: Array | np.ndarray | jax.ShapeDtypeStruct) -> bool:
    """Integers are actions, and floats are probabilities."""
    return bool(jnp.issubdtype(policy.dtype, jnp.integer))


def is_stationary(policy: Array | np.ndarray | jax.ShapeDtypeStruct) -> bool:
    """Whether the policy has no axis of steps."""
    return policy.ndim == (1 if is_deterministic(policy) else 2)


def at_step(policy: Array, step: Array | int) -> Array:
    """The stationary policy that is played at a step of the episode."""
    if is_stationary(policy):
        return policy
    return policy[step] if dispatch.is_numpy(policy, step) else arrays.take(policy, step)


def probabilities(policy: Array, n_actions: int) -> Array:
    """The probability of each action, on a new or existing last axis."""
    xp = dispatch.namespace(policy)
    return xp.asarray(policy[..., None] == xp.arange(n_actions) if is_deterministic(policy) else policy, float)


def check_shape(name: str, policy: Array | np.ndarray, n_states: int, n_actions: int, horizon: int | None) -> None:
    """Check that a policy's shape fits its dtype."""
    shape = (n_states,) if is_deterministic(policy) else (n_states, n_actions)
    kind = "integer actions" if is_deterministic(policy) else "probabilities"
    checks.shape(f"{name}, which holds {kind},", policy, shape, shape if horizon is None else (horizon, *shape))


def checked(policy: ArrayLike, mdp: MDP | Staged, horizon: int | None = None) -> Array:
    """Validate a user's policy, and return it as a JAX array whose probabilities sum to one."""
    policy = validated(policy, mdp, horizon)
    return arrays.ints(policy) if is_deterministic(policy) else arrays.floats(policy)


def validated(policy: ArrayLike, mdp: MDP | Staged, horizon: int | None = None) -> Array:
    """As `checked`, but a concrete policy stays in NumPy with all its digits."""
    horizon = mdp.horizon if isinstance(mdp, Staged) else horizon
    allowed = (mdp.models if isinstance(mdp, Staged) else mdp).allowed
    # A labelled policy is put in the model's order, whether its axes are states, or states and actions.
    policy = labels.aligned_to(mdp, "policy", labels.aligned_to(mdp, "policy", policy, "s"), "sa")
    table = checks.namespace(policy).asarray(policy)
    check_shape("policy", table, mdp.n_states, mdp.n_actions, horizon)
    checks.number("policy", table, 0, mdp.n_actions - 1 if is_deterministic(table) else 1 + _SUM_TOLERANCE)
    if not checks.is_traced(table, allowed):
        table = _with_only_allowed_actions(table, mdp, np.asarray(allowed))
    if is_deterministic(table):
        return table
    table = table.astype(float)
    return table / table.sum(-1, keepdims=True)


def _with_only_allowed_actions(policy: np.ndarray, mdp: MDP | Staged, allowed: np.ndarray) -> np.ndarray:
    """Check what a concrete policy plays. Where a state has no real action, put in the one that it has."""
    weights = policy[..., None] == np.arange(mdp.n_actions) if is_deterministic(policy) else policy
    checks.number("the sum of policy", weights.sum(-1), 1 - _SUM_LIMIT, 1 + _SUM_LIMIT)
    is_forbidden = (weights > 0) & ~allowed
    if not is_forbidden.any():
        return policy
    ended = np.stack([*map(_has_no_real_action, mdp)]) if isinstance(mdp, Staged) else _has_no_real_action(mdp)
    is_forbidden &= ~ended[..., None]
    if is_forbidden.any():
        *step, state, action = np.argwhere(is_forbidden)[0]
        when = f" at step {step[0]}" if isinstance(mdp, Staged) else ""
        raise ValueError(
            f"the policy plays action {mdp.actions[action]} in state {mdp.states[state]}, which does not allow it{when}"
        )
    if is_deterministic(policy):
        return np.where(ended, allowed.argmax(-1), policy)
    return np.where(ended[..., None], allowed, policy)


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
    xp, long = dispatch.namespace(mdp, policy), mdp.long_rows
    one_action = xp.ones((mdp.n_states, 1), bool)
    if long is not None:
        # Several long rows may now share a state, which `mean_rewards` does not expect: so rewards go by the pair.
        states, actions = divmod(long.pairs, mdp.n_actions)
        weights = probabilities(policy, mdp.n_actions)[states, actions]
        long = long._replace(pairs=states, probabilities=weights[:, None] * long.probabilities)
        mdp = mdp.replace_unchecked(rewards=mdp.mean_rewards[..., None])
    if is_deterministic(policy):

        def played(table: Array) -> Array:
            return dispatch.pick(table, policy)[:, None]

        return mdp.replace_unchecked(
            next_states=None if mdp.next_states is None else played(mdp.next_states),
            probabilities=played(mdp.probabilities),
            rewards=played(mdp.rewards),
            allowed=one_action,
            long_rows=long,
        )
    # The outcomes of all a state's actions make one row. In a dense model, those with one next state are added.
    weighted = policy[..., None] * mdp.probabilities
    merged = (mdp.n_states, 1, -1)
    return mdp.replace_unchecked(
        next_states=None if mdp.next_states is None else mdp.next_states.reshape(merged),
        probabilities=weighted.sum(1, keepdims=True) if mdp.next_states is None else weighted.reshape(merged),
        rewards=(policy * mdp.mean_rewards).sum(1).reshape(merged),
        allowed=one_action,
        long_rows=long,
    )


def chain_to_evaluate(mdp: MDP, policy: Array) -> MDP:
    """`induced_chain` for a user's model and `validated` policy. If both are concrete, none of their digits is lost."""
    if checks.is_traced(mdp, policy):
        return _compiled_chain(mdp, policy)
    return induced_chain(jax.tree.map(np.asarray, mdp) if is_deterministic(policy) else mdp.on_host(), policy)


_compiled_chain = jax.jit(induced_chain)
