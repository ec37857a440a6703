"""What a given policy earns, and where it spends its time.

A policy is an integer action for each state, (S,), or the probabilities of the actions, (S, A).
"""

import functools
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax
from jaxtyping import Array, ArrayLike, Float

from jaxrl_tab.mdp import MDP, Staged, require_single
from jaxrl_tab.planning import backups, finite_horizon, host, linear, policies, solvers, statewise
from jaxrl_tab.planning.backups import Discount
from jaxrl_tab.planning.solutions import AverageSolution, DiscountedSolution, FiniteHorizonSolution
from jaxrl_tab.primitives import compiling

# Up to these, backward induction in NumPy ends before its compilation would have.
_HOST_STEPS, _HOST_OUTCOMES = 2_000, 2**25


def evaluate_discounted(
    mdp: MDP, policy: ArrayLike, discount: Float[ArrayLike, ""], **options: Any
) -> DiscountedSolution:
    """A policy's discounted values. Differentiable; the options are those of `solve_discounted`."""
    model, policy = require_single(mdp), policies.validated(policy, mdp)
    solution = solvers.solve_discounted(policies.chain_to_evaluate(model, policy), discount, **options)
    q_values = host.applied(backups.discounted_q_values, model, Discount.of(discount), solution.values)
    return solution._replace(q_values=q_values, policy=host.to_jax(policy))


def evaluate_average(mdp: MDP, policy: ArrayLike, **options: Any) -> AverageSolution:
    """A policy's gain and bias. Differentiable; the options are those of `solve_average`."""
    model, policy = require_single(mdp), policies.validated(policy, mdp)
    solution = solvers.solve_average(policies.chain_to_evaluate(model, policy), **options)
    q_values = host.applied(solvers.average_q_values, model, solution.gain, solution.bias)
    return solution._replace(q_values=q_values, policy=host.to_jax(policy))


def evaluate(mdp: MDP | Staged, policy: ArrayLike, *, discount: Any = None, horizon: int | None = None) -> Any:
    """A policy's values over a horizon or stages if there are any, else under a discount, else on average."""
    if horizon is not None or isinstance(mdp, Staged):
        return finite_horizon.evaluate_finite_horizon(mdp, policy, horizon, discount=discount)
    return evaluate_average(mdp, policy) if discount is None else evaluate_discounted(mdp, policy, discount)


def solve(mdp: MDP | Staged, *, discount: Any = None, horizon: int | None = None) -> Any:
    """The optimal values, under the criterion that `evaluate` would choose."""
    if horizon is not None or isinstance(mdp, Staged):
        return finite_horizon.solve_finite_horizon(mdp, horizon, discount=discount)
    return solvers.solve_average(mdp) if discount is None else solvers.solve_discounted(mdp, discount)


def solve_on_host(mdp: MDP | Staged, horizon: int | None = None, *, exact: bool = False) -> Any:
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


def values_or_gain(solution: Any) -> Float[Array, " S"]:
    """What each first state is worth: its gain, or its value at the first step."""
    if isinstance(solution, AverageSolution):
        return solution.gain
    return solution.values[0] if isinstance(solution, FiniteHorizonSolution) else solution.values


def suboptimality(
    mdp: MDP | Staged, policy: ArrayLike, *, discount: Any = None, horizon: int | None = None
) -> Float[Array, ""]:
    """How much less than the optimum a policy earns from the start distribution; NaN if a solve failed.

    In gain, or in value if a discount or a horizon is given.
    """
    best, own = (
        solve(mdp, discount=discount, horizon=horizon),
        evaluate(mdp, policy, discount=discount, horizon=horizon),
    )
    loss = jnp.maximum((mdp.initial * (values_or_gain(best) - values_or_gain(own))).sum(), 0)
    return jnp.where(best.converged & own.converged, loss, jnp.nan)


def stationary_distribution(mdp: MDP, policy: ArrayLike) -> Float[Array, " S"]:
    """The long-run share of time in each state, from the start distribution. NaN if the solve failed."""
    return occupancy(mdp, policy).sum(-1)


def occupancy(
    mdp: MDP | Staged, policy: ArrayLike, *, discount: Float[ArrayLike, ""] | None = None, horizon: int | None = None
) -> Float[Array, "*H S A"]:
    """The share of time at each pair, from the start distribution. NaN if the solve failed.

    In the long run by default. With a discount, weighted by (1 - discount) * discount^t. With a horizon or stages,
    one distribution for each step, and the policy may depend on the step.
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

    def per_step(rewards: Array) -> Array:
        if discount is None:
            return linear.equations(chain, None).limit(rewards)
        return (
            discount.leak
            * statewise.discounted_values(chain.replace_unchecked(rewards=rewards[:, None, None]), discount).rounded
        )

    # A state's share of time is what a unit of reward there adds to the reward per step.
    (shares,) = jax.vjp(per_step, jnp.zeros(mdp.n_states))[1](mdp.initial)
    return jnp.maximum(shares, 0)[:, None] * policies.probabilities(policy, mdp.n_actions)


@functools.partial(jax.jit, static_argnames="horizon")
def _occupancy_by_step(mdp: MDP | Staged, policy: Array, horizon: int) -> Array:
    def step(states: Array, h: Array) -> tuple[Array, Array]:
        model = finite_horizon.at_step(mdp, h)
        push = jax.linear_transpose(lambda values: backups.next_value(model, values), states)
        pairs = states[:, None] * policies.probabilities(policies.at_step(policy, h), mdp.n_actions)
        return push(pairs)[0], pairs

    return lax.scan(step, mdp.initial, jnp.arange(horizon))[1]
