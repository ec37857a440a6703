"""Optimal values under a discount, and optimal gain: the public solvers, and the order in which they try methods."""

import functools
from typing import NamedTuple, TypeVar, cast

import jax
import jax.numpy as jnp
from jax import lax
from jaxtyping import Array, ArrayLike, Bool, Float

from jaxrl_tab import checks
from jaxrl_tab.mdp import MDP, require_single
from jaxrl_tab.planning import backups, dispatch, host, linear, multichain, policies, search, solutions, statewise
from jaxrl_tab.planning.backups import Discount
from jaxrl_tab.planning.iteration import Iterate, Problem, Solution
from jaxrl_tab.planning.solutions import AverageSolution, DiscountedSolution, Tolerance
from jaxrl_tab.primitives import arrays, compiling

S = TypeVar("S", AverageSolution, DiscountedSolution)

METHODS = ("auto", "value_iteration", "modified_policy_iteration", "policy_iteration")
_STATES_PER_BACKUP = 16  # An exact evaluation costs more than a backup for every so many states.
# Of each greedy policy. One costs 1 / A of a full backup, so A of them about double the cost of an iteration.
_FEWEST_POLICY_BACKUPS, _MOST_POLICY_BACKUPS = 4, 8
_ITERATIONS_TO_MIX, _MOST_ITERATIONS_TO_CROSS = 60, 500  # See `iterations_worth_trying`.
_NEARLY_UNDISCOUNTED = 0.6  # With 1 - discount at this power of the machine epsilon, the other digits are left to use.


class _Attempt(NamedTuple):
    """How far value iteration got."""

    reached: Iterate
    solution: Solution
    met_target: Bool[Array, ""]
    """The target is stricter than the tolerance."""
    suits_each_state: Bool[Array, ""]
    """Whether that target is strict enough for every state."""


def solve_discounted(
    mdp: MDP,
    discount: Float[ArrayLike, ""],
    *,
    method: str = "auto",
    tolerance: Float[ArrayLike, ""] | None = None,
    max_iterations: int | None = None,
) -> DiscountedSolution:
    """Find the largest expected discounted sum of rewards from each state, and a policy that earns it.

    The values solve Bellman's equation ([Puterman 1994](https://doi.org/10.1002/9780470316887), Chapter 6):

        V(s) = max_a [r(s, a) + discount * sum_s' P(s' | s, a) V(s')]

    `jax.grad` goes through `values` and `q_values`.

    Args:
        mdp: One model; use `jax.vmap` for a stack.
        discount: In [0, 1).
        method: "value_iteration", "modified_policy_iteration" or "policy_iteration". The default, "auto",
            starts with the second and turns to the third if the model mixes slowly. Outside `jit`, `vmap` and
            `grad`, and without `max_iterations`, it leaves small, narrow and slowly mixing models to SciPy.
        tolerance: The largest acceptable `error_bound`, in the units of the values. By default it is 1e-4 of their
            size in float32, and 1e-8 in float64.
        max_iterations: The cap on each method that is tried: by default 100,000 for value iteration and modified
            policy iteration, and 1,000 for policy iteration.

    Returns:
        The optimal values and a policy. Check `converged`, since a solver that falls short does not raise.

    Raises:
        ValueError: If `mdp` is a stack or a model that changes, or another argument is out of range.

    Examples:
        >>> solution = jt.solve_discounted(jt.envs.forest(), 0.9)
        >>> print(np.array(solution.values).round(2), solution.policy, solution.converged)
        [26.24 29.48 33.48] [0 0 0] True
    """
    return solve_under(Problem(require_single(mdp), Discount.of(discount), tolerance), method, max_iterations)


def solve_under(problem: Problem, method: str, max_iterations: int | None) -> DiscountedSolution:
    """`solve_discounted`, for a model and a discount that have been checked."""
    solution = _in_jax(cast(DiscountedSolution, _solve(problem, method, max_iterations)), problem.tolerance)
    if not checks.is_traced(problem):
        return solution
    values, q_values = linear.with_derivative(
        (solution.values, solution.q_values), _discounted_at, problem.mdp, problem.discount, solution.policy
    )
    return solution._replace(values=values, q_values=q_values)


def solve_average(
    mdp: MDP, *, method: str = "auto", tolerance: Float[ArrayLike, ""] | None = None, max_iterations: int | None = None
) -> AverageSolution:
    """Find the largest long-run reward per step, the *gain*, and a policy that earns it.

    The gain g and the bias h solve ([Puterman 1994](https://doi.org/10.1002/9780470316887), Chapters 8 and 9):

        g(s) + h(s) = max_a [r(s, a) + sum_s' P(s' | s, a) h(s')]

    If the gain differs between states, the maximum is over the actions that lose none of it. `jax.grad` goes through
    `gain`, `bias` and `q_values`.

    Args:
        mdp: One model; use `jax.vmap` for a stack.
        method: As for `solve_discounted`. The default and "policy_iteration" handle periodic, multichain and slowly
            mixing models. The other two converge only if the optimal gain is the same in every state.
        tolerance: The largest acceptable `error_bound`, in units of reward. By default it is 1e-4 of the policy's
            largest reward in float32, and 1e-8 in float64.
        max_iterations: As for `solve_discounted`.

    Returns:
        The optimal gain, a policy and its bias. Check `converged`, since a solver that falls short does not raise.

    Raises:
        ValueError: If `mdp` is a stack or a model that changes, or another argument is out of range.

    Examples:
        >>> solution = jt.solve_average(jt.envs.riverswim())
        >>> print(f"{solution.gain[0]:.4f}", solution.policy)  # Always swim right.
        0.4286 [1 1 1 1 1 1]
    """
    solution = _average(mdp, method, tolerance, max_iterations)
    return _in_jax(_with_least_bias_zero(solution), tolerance)


def solve_average_unshifted(
    mdp: MDP, *, method: str = "auto", tolerance: Tolerance = None, max_iterations: int | None = None
) -> AverageSolution:
    """`solve_average` before the shift of the bias, in which one very low state would drown the others' digits."""
    return _in_jax(_average(mdp, method, tolerance, max_iterations), tolerance)


def iterations_worth_trying(n_states: int) -> int:
    """Enough for a model that mixes fast and for values to cross it, but no dearer than a few exact evaluations."""
    return _ITERATIONS_TO_MIX + min(n_states // 2, _MOST_ITERATIONS_TO_CROSS)


def average_q_values(mdp: MDP, gain: Array, bias: Array) -> Float[Array, "S A"]:
    """r + P @ bias - gain, for the actions that are allowed."""
    return backups.only_allowed(mdp, mdp.mean_rewards + backups.next_value(mdp, bias) - gain[:, None])


def _in_jax(solution: S, tolerance: Tolerance) -> S:
    return host.in_active_precision(solution, tolerance) if dispatch.is_numpy(solution) else solution


def _average(mdp: MDP, method: str, tolerance: Tolerance, max_iterations: int | None) -> AverageSolution:
    problem = Problem(require_single(mdp), None, tolerance)
    solution = cast(AverageSolution, _solve(problem, method, max_iterations))
    if not checks.is_traced(problem):
        return solution
    gain, bias, q_values = linear.with_derivative(
        (solution.gain, solution.bias, solution.q_values), _average_at, problem.mdp, solution.policy
    )
    return solution._replace(gain=gain, bias=bias, q_values=q_values)


@dispatch.jit
def _with_least_bias_zero(solution: AverageSolution) -> AverageSolution:
    least = solution.bias.min()
    return solution._replace(bias=solution.bias - least, q_values=solution.q_values - least)


# At the optimum the policy is locally constant, so the derivatives are those of its evaluation.
def _discounted_at(mdp: MDP, discount: Discount, policy: Array) -> tuple[Array, Array]:
    values = statewise.discounted_values(policies.induced_chain(mdp, policy), discount).rounded
    return values, backups.discounted_q_values(mdp, discount, values)


def _average_at(mdp: MDP, policy: Array) -> tuple[Array, Array, Array]:
    gain, bias = linear.gain_and_bias(linear.equations(policies.induced_chain(mdp, policy), None))
    return gain, bias, average_q_values(mdp, gain, bias)


def _solve(problem: Problem, method: str, max_iterations: int | None) -> Solution:
    """The solution: in float64 NumPy arrays if the host found it, and otherwise in JAX arrays."""
    checks.choice("method", method, METHODS)
    if problem.tolerance is not None:
        checks.scalar("tolerance", problem.tolerance, 0)
    cap = solutions.iteration_cap(max_iterations)
    if checks.is_traced(problem):
        problem = lax.stop_gradient(problem)
    if method == "auto":
        return _by_any_method(problem, cap)

    iterations = cap or solutions.MAX_ITERATIONS
    if method == "policy_iteration":
        solution = _by_policy_iteration(problem, None, cap or solutions.MAX_IMPROVEMENTS)
        return solution if _is_factored(problem) else _refined_in_each_state(problem, solution, iterations)
    policy_backups = 0 if method == "value_iteration" else _policy_backups(problem)
    attempt = _by_value_iteration(problem, None, iterations, policy_backups)
    if _known_to_hold(attempt.suits_each_state):
        return attempt.solution
    return _refined_in_each_state(problem, attempt.solution, iterations, share_cap=True)


def _by_any_method(problem: Problem, cap: int | None) -> Solution:
    """The method "auto". Each stage runs, and outside a trace is compiled, only if those before it fell short."""
    iterations, improvements = cap or solutions.MAX_ITERATIONS, cap or solutions.MAX_IMPROVEMENTS
    may_use_host = cap is None and not checks.is_traced(problem)

    # 1. The host, for a small or narrow model.
    host_is_first = may_use_host and host.is_preferred(problem.mdp)
    if host_is_first and (exact := host.computed(_by_sparse_factors, *problem)).converged:
        return exact

    # 2. A short run of modified policy iteration, which is enough if the model mixes fast.
    short_run = min(iterations, iterations_worth_trying(problem.mdp.n_states))
    first = _by_value_iteration(problem, None, short_run, _policy_backups(problem))
    if _known_to_hold(first.met_target, first.suits_each_state):
        return first.solution

    # 3. The host, for any other model with sparse factors.
    host_is_next = may_use_host and not host_is_first and host.can_factor(problem.mdp)
    if host_is_next and (exact := host.computed(_by_sparse_factors, *problem)).converged:
        return exact

    # 4. Compiled policy iteration.
    if _is_factored(problem):
        return _by_policy_iteration(problem, first, improvements)
    solution = _by_policy_iteration(problem, first, min(improvements, linear.MAX_INEXACT_IMPROVEMENTS))

    # 5. In a model this large it rests on GMRES, which can stall. Then the run of stage 2 goes on.
    if not _known_to_hold(solution.converged):
        remaining = jnp.where(solution.converged, 0, iterations)
        resumed = _by_value_iteration(problem, first.reached, remaining, _policy_backups(problem))
        solution = compiling.select(solution.converged, solution, _better(solution, resumed.solution))
    return _refined_in_each_state(problem, solution, iterations)


def _is_factored(problem: Problem) -> bool:
    """Whether compiled code solves a policy's equations exactly, and not by GMRES."""
    return problem.mdp.n_states <= linear.DIRECT_STATES


def _policy_backups(problem: Problem) -> int:
    return min(max(problem.mdp.n_actions, _FEWEST_POLICY_BACKUPS), _MOST_POLICY_BACKUPS)


def _known_to_hold(*flags: Array) -> bool:
    return not checks.is_traced(flags) and all(flags)


def _better(one: Solution, other: Solution) -> Solution:
    return compiling.select((other.converged & ~one.converged) | (other.error_bound < one.error_bound), other, one)


def _by_sparse_factors(mdp: MDP, discount: Discount | None, tolerance: Tolerance) -> Solution:
    """Policy iteration on the host, from a policy so good that one evaluation is usually enough."""
    found = search.for_average(mdp) if discount is None else search.for_discount(mdp, discount)
    policy, cap = cast(Array, found.policy), solutions.MAX_IMPROVEMENTS
    solution: Solution
    if discount is None:
        solution = multichain.policy_iteration(mdp, policy, tolerance, cap, negligible=solutions.NEGLIGIBLE)
    else:
        solution = statewise.Problem(mdp, discount, tolerance).by_policy_iteration(policy, cap, extra_backups=0)
    return solution._replace(iterations=solution.iterations + found.evaluations)


@functools.partial(jax.jit, static_argnames="policy_backups")
def _by_value_iteration(problem: Problem, start: Iterate | None, cap: Array | int, policy_backups: int) -> _Attempt:
    def solve() -> _Attempt:
        reached = problem.value_iteration(start or problem.start(), cap, policy_backups)
        solution = problem.certify(reached)
        met_target = solution.converged & problem.is_settled(reached)
        return _Attempt(reached, solution, met_target, problem.suits_each_state(solution))

    return compiling.as_one_kernel(solve)


@jax.jit
def _by_policy_iteration(problem: Problem, earlier: _Attempt | None, cap: Array | int) -> Solution:
    """Solve exactly, unless an earlier attempt has finished the job."""
    is_statewise = problem.discount is not None and _is_factored(problem)

    def solve() -> Solution:
        now = earlier.reached if earlier else problem.start()
        if is_statewise:
            extra_backups = problem.mdp.n_states // _STATES_PER_BACKUP if earlier else 0
            exact = _statewise(problem).by_policy_iteration(now.policy, cap, extra_backups)
            return exact._replace(iterations=exact.iterations + now.iterations)
        if problem.discount is not None:
            return problem.certify(problem.policy_iteration(now, cap))
        if problem.mdp.n_actions > 1 and _is_factored(problem):
            # A poor policy's bias can overflow. Under a discount near 1 it cannot, and the optimum is close.
            one_minus_discount = arrays.machine_epsilon() ** _NEARLY_UNDISCOUNTED
            nearby = Problem(problem.mdp, Discount(1 - one_minus_discount, one_minus_discount), tolerance=None)
            now = nearby.policy_iteration(nearby.look_ahead(now.values, now.iterations), cap)
        solution = multichain.policy_iteration(problem.mdp, now.policy, problem.tolerance, cap)
        return solution._replace(iterations=solution.iterations + now.iterations)

    def improve_on(first: Solution) -> Solution:
        exact = solve()
        # The bounds are for the whole model. Where states differ in scale, the smaller is not the better answer.
        differs_in_scale = ~problem.suits_each_state(first) & jnp.isfinite(exact.error_bound)
        return compiling.select(differs_in_scale & (exact.converged | is_statewise), exact, _better(first, exact))

    if earlier is None:
        return compiling.as_one_kernel(solve)
    will_be_refined = problem.discount is not None and not is_statewise  # By `_refined_in_each_state`.
    is_finished = earlier.met_target & (earlier.suits_each_state | will_be_refined)
    return dispatch.only_if(~is_finished, improve_on, earlier.solution)


def _refined_in_each_state(problem: Problem, solution: Solution, cap: int, *, share_cap: bool = False) -> Solution:
    """If discounted values differ in scale, iterate until each is accurate on its own.

    With `share_cap`, the iterations that the solution has already taken count against the cap.
    """
    if problem.discount is None or _known_to_hold(_suits_each_state(problem, solution)):
        return solution
    return _by_statewise_iteration(problem, solution, cap - solution.iterations if share_cap else cap)


def _statewise(problem: Problem) -> statewise.Problem:
    assert problem.discount is not None
    return statewise.Problem(problem.mdp, problem.discount, problem.tolerance)


_suits_each_state = jax.jit(Problem.suits_each_state)


@jax.jit
def _by_statewise_iteration(problem: Problem, earlier: DiscountedSolution, cap: Array | int) -> DiscountedSolution:
    is_wanted = ~problem.suits_each_state(earlier) & jnp.isfinite(earlier.error_bound) & (cap > 0)
    start = statewise.without_noise(earlier.values, earlier.error_bound)
    refined = _statewise(problem).by_value_iteration(start, jnp.where(is_wanted, cap, 0))
    unchanged = earlier._replace(converged=earlier.converged & problem.suits_each_state(earlier))
    return compiling.select(is_wanted, refined._replace(iterations=refined.iterations + earlier.iterations), unchanged)
