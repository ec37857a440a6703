"""Exact policy gradient for softmax policies."""

import functools
from typing import TYPE_CHECKING, NamedTuple

import jax
import jax.numpy as jnp
from jax import lax
from jaxtyping import Array, ArrayLike, Bool, Float, PyTree

from jaxrl_tab import checks
from jaxrl_tab.mdp import MDP, Staged
from jaxrl_tab.planning import backups, evaluation, finite_horizon
from jaxrl_tab.planning.backups import Discount
from jaxrl_tab.primitives import arrays

if TYPE_CHECKING:
    import optax

_MAX_UPDATES = 10**7  # The objective is kept for each one.


class PolicySearch(NamedTuple):
    """What `policy_gradient` returns: where it ended, and how it got there.

    Examples:
        >>> import optax
        >>> bandit = jt.MDP.from_arrays([[[1], [1]]], [[0.0, 1.0]])
        >>> search = jt.policy_gradient(bandit, np.zeros((1, 1, 2)), optax.sgd(1.0), steps=3, horizon=1, natural=True)
        >>> print(np.array(search.policy).round(2), search.converged)
        [[[0.05 0.95]]] True
    """

    logits: Float[Array, "*H S A"]
    """The logits after the last update."""
    policy: Float[Array, "*H S A"]
    """Their softmax over the allowed actions."""
    objective: Float[Array, " steps+1"]
    """The start distribution's gain or value, before each update and after the last."""
    converged: Bool[Array, ""]
    """Whether every evaluation converged and every gradient was finite; not whether the policy is optimal."""


def softmax_policy(mdp: MDP | Staged, logits: Float[ArrayLike, "*H S A"]) -> Float[Array, "*H S A"]:
    """Turn logits into a policy, by a softmax over each state's allowed actions.

        policy(a | s) = exp(logits[s, a]) / sum_b exp(logits[s, b])

    Args:
        mdp: The model, which says what is allowed.
        logits: Any real numbers, of shape (S, A) or (H, S, A).

    Returns:
        The actions' probabilities, in the same shape. They are 0 for actions that are not allowed.

    Examples:
        >>> print(np.array(jt.softmax_policy(jt.envs.two_state(), np.log([[1, 1], [1, 3]]))).round(2))
        [[0.5  0.5 ]
         [0.25 0.75]]
    """
    return jax.nn.softmax(backups.only_allowed(finite_horizon.tables(mdp), arrays.floats(logits)))


def policy_gradient(
    mdp: MDP | Staged,
    logits: Float[ArrayLike, "*H S A"],
    optimizer: "optax.GradientTransformation",
    *,
    steps: int,
    discount: Float[ArrayLike, ""] | None = None,
    horizon: int | None = None,
    natural: bool = False,
) -> PolicySearch:
    """Improve a softmax policy by the exact gradient of what it earns from the start distribution.

    Nothing is sampled: each update evaluates the policy on the model. This is the setting of
    [Agarwal, Kakade, Lee and Mahajan 2021](https://arxiv.org/abs/1908.00261). Use `jax.vmap` over `logits` for many
    starts. A second call with the same `optimizer` object, shapes and `steps` compiles nothing.

    Args:
        mdp: One model, which may be staged.
        logits: Where to start: (S, A), or (H, S, A) with a horizon or stages.
        optimizer: Any optax gradient transformation. It is handed the negative objective to minimise.
        steps: The number of updates.
        discount: Maximise the discounted value. With neither a discount nor a horizon, the objective is the gain.
        horizon: Maximise the value of an episode of so many steps.
        natural: Follow the natural gradient. For a softmax that is the advantage Q - V, divided by 1 - discount
            if there is a discount and no horizon.

    Returns:
        The last logits and policy, and the objective along the way.

    Raises:
        ValueError: If `logits` has the wrong shape or is not finite, or another argument is out of range.

    Examples:
        >>> import optax
        >>> bandit = jt.MDP.from_arrays([[[1], [1]]], [[0.0, 1.0]])
        >>> search = jt.policy_gradient(bandit, np.zeros((1, 1, 2)), optax.sgd(1.0), steps=3, horizon=1, natural=True)
        >>> print(np.array(search.objective).round(2))
        [0.5  0.73 0.88 0.95]
    """
    mdp, steps = finite_horizon.require_episodic(mdp), checks.count("steps", steps, 0, _MAX_UPDATES)
    if horizon is not None or isinstance(mdp, Staged):
        horizon = finite_horizon.checked_horizon(mdp, horizon)
    pairs = mdp.n_states, mdp.n_actions
    checks.shape("logits", logits, pairs if horizon is None else (horizon, *pairs))
    checks.number("logits", logits)
    if discount is not None and horizon is not None:
        checks.scalar("discount", discount, 0, 1)
    # 1 - discount is taken here, while a Python number still has all its digits.
    checked_discount = Discount.of(discount) if discount is not None and horizon is None else discount
    if not isinstance(optimizer, tuple):  # Such as a dataclass, which may not be hashable, as its methods are.
        import optax

        optimizer = optax.GradientTransformation(optimizer.init, optimizer.update)

    final, history = _ascend(
        mdp, arrays.floats(logits), checked_discount, optimizer=optimizer, steps=steps, horizon=horizon, natural=natural
    )
    loss, solution = _loss(final, mdp, checked_discount, horizon)
    converged = history.is_sound.all() & solution.converged
    return PolicySearch(final, solution.policy, jnp.append(history.objective, -loss), converged)


class _Ascent(NamedTuple):
    logits: Array
    optimizer_state: PyTree


class _Update(NamedTuple):
    objective: Array
    """Before the update."""
    is_sound: Array
    """Whether the evaluation converged and the gradient was finite."""


def _loss(
    logits: Array, mdp: MDP | Staged, discount: Discount | ArrayLike | None, horizon: int | None
) -> tuple[Array, evaluation.Solution]:
    """The negative objective, and the evaluation that it came from."""
    policy = softmax_policy(mdp, logits)
    solution: evaluation.Solution
    if isinstance(discount, Discount):
        assert isinstance(mdp, MDP)
        solution = evaluation.evaluate_under(mdp, policy, discount)
    else:
        solution = evaluation.evaluate(mdp, policy, discount=discount, horizon=horizon)
    return -(mdp.initial * evaluation.values_or_gain(solution)).sum(), solution


@functools.partial(jax.jit, static_argnames=("optimizer", "steps", "horizon", "natural"))
def _ascend(
    mdp: MDP | Staged,
    logits: Array,
    discount: Discount | ArrayLike | None,
    *,
    optimizer: "optax.GradientTransformation",
    steps: int,
    horizon: int | None,
    natural: bool,
) -> tuple[Array, _Update]:
    import optax  # Only here, so that the other planners do not wait for it to load.

    optimizer = optax.with_extra_args_support(optimizer)
    loss_of = functools.partial(_loss, mdp=mdp, discount=discount, horizon=horizon)

    def natural_gradient(solution: evaluation.Solution) -> Array:
        allowed = finite_horizon.tables(mdp).allowed
        q_values = jnp.where(allowed, solution.q_values, 0)
        values = (solution.policy * q_values).sum(-1, keepdims=True)
        gradient = jnp.where(allowed, values - q_values, 0)
        return gradient / discount.one_minus_discount if isinstance(discount, Discount) else gradient

    def update(now: _Ascent, _: None) -> tuple[_Ascent, _Update]:
        if natural:
            loss, solution = loss_of(now.logits)
            gradient = natural_gradient(solution)
        else:
            (loss, solution), gradient = jax.value_and_grad(loss_of, has_aux=True)(now.logits)
        # The keywords are for optimizers with a line search.
        change, optimizer_state = optimizer.update(
            gradient, now.optimizer_state, now.logits, value=loss, grad=gradient, value_fn=lambda x: loss_of(x)[0]
        )
        is_sound = solution.converged & jnp.isfinite(gradient).all()
        return _Ascent(now.logits + change, optimizer_state), _Update(-loss, is_sound)

    end, history = lax.scan(update, _Ascent(logits, optimizer.init(logits)), length=steps)
    return end.logits, history
