"""Exact policy gradient for softmax policies."""

from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax import lax
from jaxtyping import Array, ArrayLike, Bool, Float

from jaxrl_tab import checks
from jaxrl_tab.mdp import MDP, Staged
from jaxrl_tab.planning import backups, evaluation, finite_horizon
from jaxrl_tab.primitives import arrays


class PolicySearch(NamedTuple):
    """Where policy gradient ended, and how it got there."""

    logits: Float[Array, "*H S A"]
    policy: Float[Array, "*H S A"]
    objective: Float[Array, " steps+1"]
    """The start distribution's gain or value, before each update and after the last."""
    converged: Bool[Array, ""]
    """Whether every evaluation converged and every gradient was finite; not whether the policy is optimal."""


def softmax_policy(mdp: MDP | Staged, logits: Float[ArrayLike, "*H S A"]) -> Float[Array, "*H S A"]:
    """The softmax of the logits over each state's allowed actions."""
    return jax.nn.softmax(backups.only_allowed(finite_horizon.tables(mdp), arrays.floats(logits)))


def policy_gradient(
    mdp: MDP | Staged,
    logits: Float[ArrayLike, "*H S A"],
    optimizer: Any,
    *,
    steps: int,
    discount: Any = None,
    horizon: int | None = None,
    natural: bool = False,
) -> PolicySearch:
    """Climb the exact objective from some logits. Use `jax.vmap` over `logits` for many starts.

    Args:
        mdp: One model, which may be staged.
        logits: (S, A), or (H, S, A) with a horizon or stages.
        optimizer: Any optax gradient transformation. It is handed the negative objective to minimise.
        steps: The number of updates.
        discount: As for `suboptimality`; the default criterion is average reward.
        horizon: Likewise.
        natural: Follow the natural gradient, which for a softmax is the advantage, divided by 1 - discount
            if the horizon is infinite.
    """
    import optax

    mdp, steps = finite_horizon.require_episodic(mdp), checks.count("steps", steps, 0, 10**7)
    if horizon is not None or isinstance(mdp, Staged):
        horizon = finite_horizon.checked_horizon(mdp, horizon)
    allowed = finite_horizon.tables(mdp).allowed
    shape = allowed.shape if horizon is None else (horizon, mdp.n_states, mdp.n_actions)
    checks.shape("logits", logits, shape)
    checks.number("logits", logits)
    optimizer = optax.with_extra_args_support(optimizer)

    def loss(logits: Array) -> tuple[Array, Any]:
        solution = evaluation.evaluate(mdp, softmax_policy(mdp, logits), discount=discount, horizon=horizon)
        return -(mdp.initial * evaluation.values_or_gain(solution)).sum(), solution

    def update(carry: tuple[Array, Any], _: None) -> tuple[tuple[Array, Any], tuple[Array, Array]]:
        logits, state = carry
        if natural:
            value, solution = loss(logits)
            q_values = jnp.where(allowed, solution.q_values, 0)
            slope = jnp.where(allowed, (solution.policy * q_values).sum(-1, keepdims=True) - q_values, 0)
            slope /= 1 if discount is None or horizon is not None else 1 - discount
        else:
            (value, solution), slope = jax.value_and_grad(loss, has_aux=True)(logits)
        change, state = optimizer.update(slope, state, logits, value=value, grad=slope, value_fn=lambda x: loss(x)[0])
        return (logits + change, state), (-value, solution.converged & jnp.isfinite(slope).all())

    start = arrays.floats(logits)
    (final, _), (objective, sound) = lax.scan(update, (start, optimizer.init(start)), length=steps)
    value, solution = loss(final)
    return PolicySearch(final, solution.policy, jnp.append(objective, -value), sound.all() & solution.converged)
