"""What a given policy earns, and where it spends its time.

A policy is an integer action for each state, (S,), or the probabilities of the actions, (S, A).
"""

import functools

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax
from jaxtyping import Array, ArrayLike, Float

from jaxrl_tab.mdp import MDP, Staged, require_single
from jaxrl_tab.planning import backups, finite_horizon, host, iteration, linear, policies, solvers, statewise
from jaxrl_tab.planning.backups import Discount
from jaxrl_tab.planning.solutions import (
    AverageSolution,
    DiscountedSolution,
    FiniteHorizonSolution,
    Tolerance,
    TotalSolution,
)
from jaxrl_tab.primitives import compiling

Solution = AverageSolution | DiscountedSolution | FiniteHorizonSolution

# Up to these, backward induction in NumPy ends before its compilation would have.
_HOST_STEPS, _HOST_OUTCOMES = 2_000, 2**25


def evaluate_discounted(
    mdp: MDP,
    policy: ArrayLike,
    discount: Float[ArrayLike, ""],
    *,
    method: str = "auto",
    tolerance: Float[ArrayLike, ""] | None = None,
    max_iterations: int | None = None,
) -> DiscountedSolution:
    """Find a policy's expected discounted sum of rewards from each state.

    With r and P the policy's mean rewards and transitions, the values solve

        V = r + discount * P V.

    `jax.grad` goes through them, to the model, the discount and a policy's probabilities.

    Args:
        mdp: One model; use `jax.vmap` for a stack.
        policy: An integer action for each state, (S,), or the probabilities of the actions, (S, A).
        discount: In [0, 1).
        method: As for `solve_discounted`.
        tolerance: As for `solve_discounted`.
        max_iterations: As for `solve_discounted`.

    Returns:
        The policy's values. Its `q_values` are those of playing any action once and following the policy after it.

    Raises:
        ValueError: If the policy does not fit the model or plays an action that is not allowed, or another argument is
            out of range.

    Examples:
        >>> always_left = np.zeros(6, int)  # It earns 0.005 a step, once it is in state 0.
        >>> print(np.array(jt.evaluate_discounted(jt.envs.riverswim(), always_left, 0.9).values[:3]).round(4))
        [0.05   0.045  0.0405]
    """
    return evaluate_under(mdp, policy, Discount.of(discount), method, tolerance, max_iterations)


def evaluate_under(
    mdp: MDP,
    policy: ArrayLike,
    discount: Discount,
    method: str = "auto",
    tolerance: Tolerance = None,
    max_iterations: int | None = None,
) -> DiscountedSolution:
    """`evaluate_discounted`, for a discount that has been checked."""
    model, policy = require_single(mdp), policies.validated(policy, mdp)
    chain = require_single(policies.chain_to_evaluate(model, policy))
    solution = solvers.solve_under(iteration.Problem(chain, discount, tolerance), method, max_iterations)
    q_values = host.applied(backups.discounted_q_values, model, discount, solution.values)
    return solution._replace(q_values=q_values, policy=host.to_jax(policy))


def evaluate_average(
    mdp: MDP,
    policy: ArrayLike,
    *,
    method: str = "auto",
    tolerance: Float[ArrayLike, ""] | None = None,
    max_iterations: int | None = None,
) -> AverageSolution:
    """Find a policy's long-run reward per step, its *gain*, and its bias.

    With r and P the policy's mean rewards and transitions, the gain g and the bias h solve

        g = P g,    g + h = r + P h.

    `jax.grad` goes through them, to the model and a policy's probabilities.

    Args:
        mdp: One model; use `jax.vmap` for a stack.
        policy: An integer action for each state, (S,), or the probabilities of the actions, (S, A).
        method: As for `solve_average`.
        tolerance: As for `solve_average`.
        max_iterations: As for `solve_average`.

    Returns:
        The policy's gain and bias. Its `q_values` are those of playing any action once and following the policy.

    Raises:
        ValueError: If the policy does not fit the model or plays an action that is not allowed, or another argument is
            out of range.

    Examples:
        >>> at_random = np.full((2, 2), 0.5)
        >>> print(np.array(jt.evaluate_average(jt.envs.two_state(), at_random).gain).round(2))
        [0.75 0.75]
    """
    model, policy = require_single(mdp), policies.validated(policy, mdp)
    chain = policies.chain_to_evaluate(model, policy)
    solution = solvers.solve_average(chain, method=method, tolerance=tolerance, max_iterations=max_iterations)
    q_values = host.applied(solvers.average_q_values, model, solution.gain, solution.bias)
    return solution._replace(q_values=q_values, policy=host.to_jax(policy))


def evaluate(
    mdp: MDP | Staged, policy: ArrayLike, *, discount: ArrayLike | None = None, horizon: int | None = None
) -> Solution:
    """A policy's values over a horizon or stages if there are any, else under a discount, else on average."""
    if horizon is not None or isinstance(mdp, Staged):
        return finite_horizon.evaluate_finite_horizon(mdp, policy, horizon, discount=discount)
    return evaluate_average(mdp, policy) if discount is None else evaluate_discounted(mdp, policy, discount)


def solve(mdp: MDP | Staged, *, discount: ArrayLike | None = None, horizon: int | None = None) -> Solution:
    """The optimal values, under the criterion that `evaluate` would choose."""
    if horizon is not None or isinstance(mdp, Staged):
        return finite_horizon.solve_finite_horizon(mdp, horizon, discount=discount)
    return solvers.solve_average(mdp) if discount is None else solvers.solve_discounted(mdp, discount)


def solve_on_host(
    mdp: MDP | Staged, horizon: int | None = None, *, exact: bool = False
) -> AverageSolution | FiniteHorizonSolution:
    """A concrete model's solution in float64 NumPy arrays, whatever the active precision, and even inside a trace.

    It is that of `solve_finite_horizon` if there is a horizon or stages, and otherwise of `solve_average_unshifted`.
    Nothing is compiled for a small or narrow model, whose gain comes from policy iteration and so has all its digits.
    With `exact`, so does that of any other model small enough to factor.
    """
    model = finite_horizon.require_episodic(mdp).on_host()
    with jax.core.eval_context(), compiling.on_host(float64=True):
        if horizon is None and not isinstance(model, Staged):
            is_forced = exact and model.n_states <= linear.DIRECT_STATES and not host.is_preferred(model)
            solution = solvers.solve_average_unshifted(model, method="policy_iteration" if is_forced else "auto")
            return jax.tree.map(np.asarray, solution)
        horizon = finite_horizon.checked_horizon(model, horizon)
        if horizon > _HOST_STEPS or horizon * finite_horizon.at_step(model, 0).probabilities.size > _HOST_OUTCOMES:
            return jax.tree.map(np.asarray, finite_horizon.solve_finite_horizon(model, horizon))
        with host.float64():
            return jax.tree.map(np.asarray, host.to_jax(finite_horizon.by_numpy(host.prepared(model), horizon)))


def values_or_gain(solution: Solution | TotalSolution) -> Float[Array, " S"]:
    """What is earned from each first state: its gain, or its value at the first step."""
    if isinstance(solution, AverageSolution):
        return solution.gain
    return solution.values[0] if isinstance(solution, FiniteHorizonSolution) else solution.values


def suboptimality(
    mdp: MDP | Staged, policy: ArrayLike, *, discount: Float[ArrayLike, ""] | None = None, horizon: int | None = None
) -> Float[Array, ""]:
    """Measure how much less than the optimum a policy earns from the start distribution.

        sum_s initial(s) (V*(s) - V(s))

    V is the gain, unless there is a discount, a horizon or stages.

    Args:
        mdp: One model, which may be staged.
        policy: Integer actions (S,) or probabilities (S, A). With a horizon or stages it may have a first axis of H.
        discount: Compare discounted values.
        horizon: Compare the values of an episode of so many steps.

    Returns:
        The loss, which is never negative. It is NaN if a solver did not converge.

    Raises:
        ValueError: If the policy does not fit the model or plays an action that is not allowed, or another argument is
            out of range.

    Examples:
        >>> at_random = np.full((2, 2), 0.5)  # Its gain is 0.75, and the best is 0.95.
        >>> print(f"{jt.suboptimality(jt.envs.two_state(), at_random):.2f}")
        0.20
    """
    best = solve(mdp, discount=discount, horizon=horizon)
    own = evaluate(mdp, policy, discount=discount, horizon=horizon)
    loss = jnp.maximum((mdp.initial * (values_or_gain(best) - values_or_gain(own))).sum(), 0)
    return jnp.where(best.converged & own.converged, loss, jnp.nan)


def stationary_distribution(mdp: MDP, policy: ArrayLike) -> Float[Array, " S"]:
    """Find the long-run share of time that a policy spends in each state.

    It is measured from the start distribution, so it is defined even if the chain is periodic or has several classes.

    Args:
        mdp: One model; use `jax.vmap` for a stack.
        policy: An integer action for each state, (S,), or the probabilities of the actions, (S, A).

    Returns:
        A distribution over the states, or NaN if the equations could not be solved.

    Raises:
        ValueError: If the policy does not fit the model, or plays an action that is not allowed.

    Examples:
        >>> print(np.array(jt.stationary_distribution(jt.envs.two_state(), np.array([0, 0]))).round(2))
        [0.9 0.1]
    """
    return occupancy(mdp, policy).sum(-1)


def occupancy(
    mdp: MDP | Staged, policy: ArrayLike, *, discount: Float[ArrayLike, ""] | None = None, horizon: int | None = None
) -> Float[Array, "*H S A"]:
    """Find the share of time that a policy spends at each pair of a state and an action.

    Let d_t(s, a) be the probability of the pair at step t, from the start distribution. The result is

        by default        the long-run mean of d_t
        with a discount   (1 - discount) sum_t discount^t d_t
        with a horizon    d_t itself, for each step

    Args:
        mdp: One model, which may be staged. A staged one has its own horizon.
        policy: Integer actions (S,) or probabilities (S, A). With a horizon or stages it may have a first axis of H.
        discount: In [0, 1).
        horizon: The number of steps.

    Returns:
        A distribution over the pairs, (S, A), or one for each step, (H, S, A). It is NaN if the equations could not
            be solved.

    Raises:
        ValueError: If there is both a discount and a horizon, or the policy does not fit the model.

    Examples:
        >>> print(np.array(jt.occupancy(jt.envs.two_state(), np.array([0, 0]))).round(2))
        [[0.9 0. ]
         [0.1 0. ]]
    """
    model = finite_horizon.require_episodic(mdp)
    if horizon is None and not isinstance(model, Staged):
        return _occupancy(model, policies.checked(policy, mdp), None if discount is None else Discount.of(discount))
    if discount is not None:
        raise ValueError("give occupancy a discount or a horizon, not both; a staged model has its own horizon")
    horizon = finite_horizon.checked_horizon(mdp, horizon)
    return _occupancy_by_step(model, policies.checked(policy, mdp, horizon), horizon)


@jax.jit
def _occupancy(mdp: MDP, policy: Array, discount: Discount | None) -> Array:
    chain = policies.induced_chain(mdp, policy)

    def reward_per_step(rewards: Array) -> Array:
        if discount is None:
            return linear.equations(chain, None).limit(rewards)
        values = statewise.discounted_values(chain.replace_unchecked(rewards=rewards[:, None, None]), discount)
        return discount.one_minus_discount * values.rounded

    # A state's share of time is what a unit of reward there adds to the reward per step: a derivative.
    _, pull_back = jax.vjp(reward_per_step, jnp.zeros(mdp.n_states))
    (shares,) = pull_back(mdp.initial)
    return jnp.maximum(shares, 0)[:, None] * policies.probabilities(policy, mdp.n_actions)


@functools.partial(jax.jit, static_argnames="horizon")
def _occupancy_by_step(mdp: MDP | Staged, policy: Array, horizon: int) -> Array:
    def step(of_states: Array, h: Array) -> tuple[Array, Array]:
        model = finite_horizon.at_step(mdp, h)
        # P takes values one step back, so its transpose takes a distribution one step forward.
        push_forward = jax.linear_transpose(lambda values: backups.next_value(model, values), of_states)
        of_pairs = of_states[:, None] * policies.probabilities(policies.at_step(policy, h), mdp.n_actions)
        (of_next_states,) = push_forward(of_pairs)
        return of_next_states, of_pairs

    _, by_step = lax.scan(step, mdp.initial, jnp.arange(horizon))
    return by_step
