"""Optimal values under a discount, and optimal gain."""

import functools
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax import lax
from jaxtyping import Array, ArrayLike, Float

from jaxrl_tab import checks
from jaxrl_tab.mdp import MDP, require_single
from jaxrl_tab.planning import backend, backups, host, linear, multichain, policies, search, solutions, statewise
from jaxrl_tab.planning.backups import Discount
from jaxrl_tab.planning.iteration import Iterate, Problem
from jaxrl_tab.planning.solutions import AverageSolution, DiscountedSolution
from jaxrl_tab.primitives import arrays, compiling

METHODS = ("auto", "value_iteration", "modified_policy_iteration", "policy_iteration")
_STATES_PER_SWEEP = 16  # An exact evaluation costs more than a sweep for every so many states.


class _Sweeps(NamedTuple):
    reached: Iterate
    solution: Any
    finished: Array
    """Whether they met their target, which is stricter than the tolerance."""
    even: Array
    """Whether that target is strict enough for every state."""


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
            starts with the second and turns to the third if the model mixes slowly. Outside `jit`, `vmap` and
            `grad`, and without `max_iterations`, it leaves small, narrow and slowly mixing models to SciPy.
        tolerance: On `error_bound`, in the units of the values. By default 1e-4 of their scale in float32
            and 1e-8 in float64.
        max_iterations: For each stage: by default 100,000 sweeps, or 1,000 improvements of the policy.
    """
    problem = Problem(require_single(mdp), Discount.of(discount), tolerance)
    solution = _in_jax(_solve(problem, method, max_iterations), tolerance)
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
    solution = _average(mdp, method, tolerance, max_iterations)
    return _in_jax(with_least_bias_zero(solution), tolerance)


def solve_average_unshifted(
    mdp: MDP, *, method: str = "auto", tolerance: Any = None, max_iterations: int | None = None
) -> AverageSolution:
    """`solve_average` before the shift of the bias, in which one very low state would drown the others' digits."""
    return _in_jax(_average(mdp, method, tolerance, max_iterations), tolerance)


def by_sparse_factors(mdp: MDP, discount: Discount | None, tolerance: Any) -> Any:
    """Policy iteration for `host.computed`, from a policy so good that one evaluation is usually enough."""
    found: Any = search.for_average(mdp) if discount is None else search.for_discount(mdp, discount)
    solution: Any
    if discount is None:
        solution = multichain.policy_iteration(
            mdp, found.policy, tolerance, solutions.MAX_IMPROVEMENTS, solutions.PATIENCE
        )
    else:
        problem = statewise.Problem(mdp, discount, tolerance)
        solution = problem.by_policy_iteration(found.policy, solutions.MAX_IMPROVEMENTS, sweeps=0)
    return solution._replace(iterations=solution.iterations + found.evaluations)


def _in_jax(solution: Any, tolerance: Any) -> Any:
    return host.delivered(solution, tolerance) if backend.is_numpy(solution) else solution


def _average(mdp: MDP, method: str, tolerance: Any, max_iterations: int | None) -> AverageSolution:
    problem = Problem(require_single(mdp), None, tolerance)
    solution = _solve(problem, method, max_iterations)
    if not checks.is_traced(problem):
        return solution
    gain, bias, q_values = linear.with_derivative(solution[:3], _average_at, problem.mdp, solution.policy)
    return solution._replace(gain=gain, bias=bias, q_values=q_values)


@backend.jit
def with_least_bias_zero(solution: AverageSolution) -> AverageSolution:
    least = solution.bias.min()
    return solution._replace(bias=solution.bias - least, q_values=solution.q_values - least)


def sweeps_worth_trying(n_states: int) -> int:
    """Enough for values to cross the model, and no more than a few exact evaluations would cost."""
    return 60 + min(n_states // 2, 500)


def average_q_values(mdp: MDP, gain: Array, bias: Array) -> Array:
    return backups.only_allowed(mdp, mdp.mean_rewards + backups.next_value(mdp, bias) - gain[:, None])


# At the optimum the policy is locally constant, so the derivatives are those of its evaluation.
def _discounted_at(mdp: MDP, discount: Discount, policy: Array) -> tuple[Array, Array]:
    values = statewise.discounted_values(policies.induced_chain(mdp, policy), discount).rounded
    return values, backups.discounted_q_values(mdp, discount, values)


def _average_at(mdp: MDP, policy: Array) -> tuple[Array, Array, Array]:
    gain, bias = linear.gain_and_bias(linear.equations(policies.induced_chain(mdp, policy), None))
    return gain, bias, average_q_values(mdp, gain, bias)


def _solve(problem: Problem, method: str, max_iterations: int | None) -> Any:
    """The solution: in float64 NumPy arrays if the host found it, and otherwise in JAX arrays."""
    checks.choice("method", method, METHODS)
    if problem.tolerance is not None:
        checks.scalar("tolerance", problem.tolerance, 0)
    cap = solutions.iteration_cap(max_iterations)
    sweeps, improvements = cap or solutions.MAX_SWEEPS, cap or solutions.MAX_IMPROVEMENTS
    if checks.is_traced(problem):
        problem = lax.stop_gradient(problem)
    n_states, n_actions = problem.mdp.n_states, problem.mdp.n_actions
    policy_sweeps = 0 if method == "value_iteration" else min(max(n_actions, 4), 8)

    is_direct = n_states <= linear.DIRECT_STATES

    if method == "policy_iteration":
        solution = _by_policy_iteration(problem, None, improvements)
        return solution if is_direct else _evened(problem, solution, sweeps)
    if method != "auto":
        only = _by_sweeps(problem, None, sweeps, policy_sweeps)
        return only.solution if _known_to_hold(only.even) else _evened(problem, only.solution, sweeps, share_cap=True)
    may_use_host = cap is None and not checks.is_traced(problem)
    host_is_first = may_use_host and host.is_preferred(problem.mdp)
    if host_is_first and (exact := host.computed(by_sparse_factors, *problem)).converged:
        return exact
    first = _by_sweeps(problem, None, min(sweeps, sweeps_worth_trying(n_states)), policy_sweeps)
    if _known_to_hold(first.finished, first.even):  # Outside a trace, a stage that is not needed is not even compiled.
        return first.solution
    host_is_next = may_use_host and not host_is_first and host.can_factor(problem.mdp)
    if host_is_next and (exact := host.computed(by_sparse_factors, *problem)).converged:
        return exact
    if is_direct:
        return _by_policy_iteration(problem, first, improvements)
    solution = _by_policy_iteration(problem, first, min(improvements, linear.MAX_INEXACT_IMPROVEMENTS))
    if not _known_to_hold(solution.converged):
        remaining = jnp.where(solution.converged, 0, sweeps)
        swept = _better(solution, _by_sweeps(problem, first.reached, remaining, policy_sweeps).solution)
        solution = compiling.select(solution.converged, solution, swept)
    return _evened(problem, solution, sweeps)


def _known_to_hold(*flags: Array) -> bool:
    return not checks.is_traced(flags) and all(flags)


def _better(one: Any, other: Any) -> Any:
    return compiling.select((other.converged & ~one.converged) | (other.error_bound < one.error_bound), other, one)


@functools.partial(jax.jit, static_argnames="policy_sweeps")
def _by_sweeps(problem: Problem, start: Iterate | None, cap: Any, policy_sweeps: int) -> _Sweeps:
    def solve() -> _Sweeps:
        reached = problem.sweep(start or problem.start(), cap, policy_sweeps)
        solution = problem.certify(reached)
        return _Sweeps(reached, solution, solution.converged & problem.is_settled(reached), problem.is_even(solution))

    return compiling.as_one_kernel(solve)


@jax.jit
def _by_policy_iteration(problem: Problem, earlier: _Sweeps | None, cap: Any) -> Any:
    """Solve exactly, unless earlier sweeps have finished the job."""
    is_statewise = problem.discount is not None and problem.mdp.n_states <= linear.DIRECT_STATES

    def solve() -> Any:
        now = earlier.reached if earlier else problem.start()
        if is_statewise:
            sweeps = problem.mdp.n_states // _STATES_PER_SWEEP if earlier else 0
            exact = _statewise(problem).by_policy_iteration(now.policy, cap, sweeps)
            return exact._replace(iterations=exact.iterations + now.iterations)
        if problem.discount is not None:
            return problem.certify(problem.improve(now, cap))
        if problem.mdp.n_actions > 1 and problem.mdp.n_states <= linear.DIRECT_STATES:
            # A poor policy's bias can overflow. Under a discount near 1 it cannot, and the optimum is close.
            leak = arrays.machine_epsilon() ** 0.6
            nearly = Problem(problem.mdp, Discount(1 - leak, leak), None)
            now = nearly.improve(nearly.look_ahead(now.values, now.iterations), cap)
        solution = multichain.policy_iteration(problem.mdp, now.policy, problem.tolerance, cap)
        return solution._replace(iterations=solution.iterations + now.iterations)

    def second_try(carry: tuple[Any, Array]) -> tuple[Any, Array]:
        exact = solve()
        # The bounds are for the whole model. Where states differ in scale, the smaller is not the better answer.
        uneven = ~problem.is_even(carry[0]) & jnp.isfinite(exact.error_bound)
        return compiling.select(uneven & (exact.converged | is_statewise), exact, _better(carry[0], exact)), jnp.bool(
            False
        )

    if earlier is None:
        return compiling.as_one_kernel(solve)
    # A loop of at most one turn: unlike a branch, it is skipped when a whole batch has converged.
    unfinished = ~(earlier.finished & (earlier.even | (problem.discount is not None and not is_statewise)))
    return compiling.while_loop(lambda carry: carry[1], second_try, (earlier.solution, unfinished))[0]


def _evened(problem: Problem, solution: Any, cap: int, *, share_cap: bool = False) -> Any:
    """Sweep discounted values until each is accurate on its own scale, if they differ in scale."""
    if problem.discount is None or _known_to_hold(_is_even(problem, solution)):
        return solution
    return _by_statewise_sweeps(problem, solution, cap - solution.iterations if share_cap else cap)


def _statewise(problem: Problem) -> statewise.Problem:
    assert problem.discount is not None
    return statewise.Problem(problem.mdp, problem.discount, problem.tolerance)


_is_even = jax.jit(Problem.is_even)


@jax.jit
def _by_statewise_sweeps(problem: Problem, earlier: DiscountedSolution, cap: Any) -> DiscountedSolution:
    wanted = ~problem.is_even(earlier) & jnp.isfinite(earlier.error_bound) & (cap > 0)
    start = statewise.without_noise(earlier.values, earlier.error_bound)
    swept = _statewise(problem).by_sweeps(start, jnp.where(wanted, cap, 0))
    unchanged = earlier._replace(converged=earlier.converged & problem.is_even(earlier))
    return compiling.select(wanted, swept._replace(iterations=swept.iterations + earlier.iterations), unchanged)
