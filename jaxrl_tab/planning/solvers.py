"""Optimal values under a discount, and optimal gain."""

import functools
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax import lax
from jaxtyping import Array, ArrayLike, Float

from jaxrl_tab import checks
from jaxrl_tab.mdp import MDP, require_single
from jaxrl_tab.planning import backups, linear, multichain, policies
from jaxrl_tab.planning.backups import Discount
from jaxrl_tab.planning.iteration import Iterate, Problem
from jaxrl_tab.planning.solutions import AverageSolution, DiscountedSolution
from jaxrl_tab.primitives import arrays, compiling

METHODS = ("auto", "value_iteration", "modified_policy_iteration", "policy_iteration")
_MAX_SWEEPS = 100_000
_MAX_IMPROVEMENTS = 1_000
_MAX_INEXACT_IMPROVEMENTS = 30  # If GMRES is getting nowhere, sweeps are the better bet.


class _Sweeps(NamedTuple):
    reached: Iterate
    solution: Any
    finished: Array
    """Whether they met their target, which is stricter than the tolerance."""


def solve_discounted(
    mdp: MDP,
    discount: Float[ArrayLike, ""],
    *,
    method: str = "auto",
    tolerance: Float[ArrayLike, ""] | None = None,
    max_iterations: int | None = None,
) -> DiscountedSolution:
    """Optimal values and policy under a discount. `jax.grad` goes through `values` and `q_values`.

    Args:
        mdp: One model; use `jax.vmap` for a stack.
        discount: In [0, 1).
        method: "value_iteration", "modified_policy_iteration" or "policy_iteration". The default, "auto",
            starts with the second and turns to the third if the model mixes slowly.
        tolerance: On `error_bound`, in the units of the values. By default 1e-4 of their scale in float32
            and 1e-8 in float64.
        max_iterations: For each stage: by default 100,000 sweeps, or 1,000 improvements of the policy.
    """
    problem = Problem(require_single(mdp), Discount.of(discount), tolerance)
    solution = _solve(problem, method, max_iterations)
    if not checks.is_traced(problem):
        return solution
    values, q_values = linear.with_derivative(solution[:2], _discounted_at, *problem[:2], solution.policy)
    return solution._replace(values=values, q_values=q_values)


def solve_average(
    mdp: MDP, *, method: str = "auto", tolerance: Float[ArrayLike, ""] | None = None, max_iterations: int | None = None
) -> AverageSolution:
    """Optimal gain, with a policy that attains it. `jax.grad` goes through `gain`, `bias` and `q_values`.

    The default and "policy_iteration" handle periodic, multichain and slowly mixing models. The other
    methods converge only if the optimal gain is the same in every state.

    Args:
        mdp: One model; use `jax.vmap` for a stack.
        method: As for `solve_discounted`.
        tolerance: On `error_bound`, in units of reward. By default 1e-4 of the policy's largest reward in
            float32, and 1e-8 in float64.
        max_iterations: As for `solve_discounted`.
    """
    problem = Problem(require_single(mdp), None, tolerance)
    solution = _solve(problem, method, max_iterations)
    if not checks.is_traced(problem):
        return solution
    gain, bias, q_values = linear.with_derivative(solution[:3], _average_at, problem.mdp, solution.policy)
    return solution._replace(gain=gain, bias=bias, q_values=q_values)


def discounted_q_values(mdp: MDP, discount: Discount, values: Array) -> Array:
    return backups.only_allowed(mdp, mdp.mean_rewards + discount.factor * backups.next_value(mdp, values))


def average_q_values(mdp: MDP, gain: Array, bias: Array) -> Array:
    return backups.only_allowed(mdp, mdp.mean_rewards + backups.next_value(mdp, bias) - gain[:, None])


# At the optimum the policy is locally constant, so the derivatives are those of its evaluation.
def _discounted_at(mdp: MDP, discount: Discount, policy: Array) -> tuple[Array, Array]:
    values = linear.discounted_values(policies.induced_chain(mdp, policy), discount)
    return values, discounted_q_values(mdp, discount, values)


def _average_at(mdp: MDP, policy: Array) -> tuple[Array, Array, Array]:
    gain, bias = linear.gain_and_bias(linear.equations(policies.induced_chain(mdp, policy), None))
    return gain, bias - bias.min(), average_q_values(mdp, gain, bias - bias.min())


def _solve(problem: Problem, method: str, max_iterations: int | None) -> Any:
    checks.choice("method", method, METHODS)
    if problem.tolerance is not None:
        checks.scalar("tolerance", problem.tolerance, 0)
    cap = None if max_iterations is None else checks.count("max_iterations", max_iterations, high=10**9)
    sweeps, improvements = cap or _MAX_SWEEPS, cap or _MAX_IMPROVEMENTS
    if checks.is_traced(problem):
        problem = lax.stop_gradient(problem)
    n_states, n_actions = problem.mdp.n_states, problem.mdp.n_actions
    policy_sweeps = 0 if method == "value_iteration" else min(max(n_actions, 4), 8)

    if method == "policy_iteration":
        return _by_policy_iteration(problem, None, improvements)
    if method != "auto":
        return _by_sweeps(problem, None, sweeps, policy_sweeps).solution
    # Enough sweeps for values to cross the model, and no more than a few exact evaluations would cost.
    first = _by_sweeps(problem, None, min(sweeps, 60 + min(n_states // 2, 500)), policy_sweeps)
    if _known_to_hold(first.finished):  # Outside a trace, a stage that is not needed is not even compiled.
        return first.solution
    if n_states <= linear.DIRECT_STATES:
        return _by_policy_iteration(problem, first, improvements)
    solution = _by_policy_iteration(problem, first, min(improvements, _MAX_INEXACT_IMPROVEMENTS))
    if _known_to_hold(solution.converged):
        return solution
    remaining = jnp.where(solution.converged, 0, sweeps)
    return _better(solution, _by_sweeps(problem, first.reached, remaining, policy_sweeps).solution)


def _known_to_hold(flag: Array) -> bool:
    return not checks.is_traced(flag) and bool(flag)


def _better(one: Any, other: Any) -> Any:
    return compiling.select((other.converged & ~one.converged) | (other.error_bound < one.error_bound), other, one)


@functools.partial(jax.jit, static_argnames="policy_sweeps")
def _by_sweeps(problem: Problem, start: Iterate | None, cap: Any, policy_sweeps: int) -> _Sweeps:
    def solve() -> _Sweeps:
        reached = problem.sweep(start or problem.start(), cap, policy_sweeps)
        solution = problem.certify(reached)
        return _Sweeps(reached, solution, solution.converged & problem.is_settled(reached))

    return compiling.as_one_kernel(solve)


@jax.jit
def _by_policy_iteration(problem: Problem, earlier: _Sweeps | None, cap: Any) -> Any:
    """Solve exactly, unless earlier sweeps have finished the job."""

    def solve() -> Any:
        now = earlier.reached if earlier else problem.start()
        if problem.discount is not None:
            return problem.certify(problem.improve(now, cap))
        if problem.mdp.n_actions > 1 and problem.mdp.n_states <= linear.DIRECT_STATES:
            # A poor policy's bias can overflow. Under a discount near 1 it cannot, and the optimum is close.
            leak = arrays.epsilon() ** 0.6
            nearly = Problem(problem.mdp, Discount(1 - leak, leak), None)
            now = nearly.improve(nearly.look_ahead(now.values, now.iterations), cap)
        solution = multichain.policy_iteration(problem.mdp, now.policy, problem.tolerance, cap)
        return solution._replace(iterations=solution.iterations + now.iterations)

    def second_try(carry: tuple[Any, Array]) -> tuple[Any, Array]:
        return _better(carry[0], solve()), jnp.bool(False)

    if earlier is None:
        return compiling.as_one_kernel(solve)
    # A loop of at most one turn: unlike a branch, it is skipped when a whole batch has converged.
    return compiling.while_loop(lambda carry: carry[1], second_try, (earlier.solution, ~earlier.finished))[0]
