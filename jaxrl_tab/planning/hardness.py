"""How hard a model is to learn."""

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax
from jaxtyping import Array, ArrayLike, Bool, Float, Int

from jaxrl_tab import checks
from jaxrl_tab.mdp import MDP, Staged, require_single
from jaxrl_tab.mdp.transforms import make_absorbing
from jaxrl_tab.planning import backups, dispatch, evaluation, graph, host, solutions, solvers, stopping
from jaxrl_tab.primitives import arrays, compiling

MAX_DIAMETER_STATES = 10_000  # A diameter costs one solve for each state.
_RESIDUAL_FACTOR = 25  # Iterations that met their target leave a residual within this factor of it, rounding included.
_LOOSER_FOR_TIMES = 10  # A hitting time may have this many times the relative error that a solver accepts.
_HOST_OUTCOMES = 2**22  # Up to here, SciPy has searched the graph before a compilation would have ended.
_communicates = jax.jit(graph.communicates)


def is_communicating(mdp: MDP) -> Bool[Array, ""]:
    """Say whether every state can reach every other, under some policy.

    If so, the optimal gain is the same in every state and the diameter is finite, as most bounds on regret assume.

    Args:
        mdp: One model; use `jax.vmap` for a stack.

    Returns:
        Whether the model communicates. Only its graph matters, however small a probability is.

    Examples:
        >>> print(jt.is_communicating(jt.envs.riverswim()), jt.is_communicating(jt.envs.racing_car()))
        True False
    """
    model = require_single(mdp)
    return _communicates(model) if checks.is_traced(model) else jax.device_put(np.asarray(communicates_on_host(model)))


def communicates_on_host(mdp: MDP) -> np.bool_:
    """`is_communicating` for a concrete model, as a NumPy boolean, even inside a trace."""
    model = require_single(mdp)
    if model.probabilities.size <= _HOST_OUTCOMES or host.is_preferred(model):
        return np.bool_(graph.communicates(jax.tree.map(np.asarray, model)))
    with jax.core.eval_context():
        return np.bool_(_communicates(model))


def hitting_times(mdp: MDP, target: Int[ArrayLike, ""] | Bool[ArrayLike, " S"]) -> Float[Array, " S"]:
    """Find the least expected number of steps from each state to a target.

        T(s) = 1 + min_a sum_s' P(s' | s, a) T(s'),    and T = 0 on the target

    Args:
        mdp: One model; use `jax.vmap` for a stack.
        target: A state's index, or a boolean mask of states.

    Returns:
        The times. One is inf if no policy is sure to arrive, and NaN if a relative error of 1e-3 (1e-7 in float64)
            is not certain.

    Raises:
        ValueError: If `target` is neither an index in range nor a mask of the right shape.

    Examples:
        >>> print(np.array(jt.hitting_times(jt.envs.two_state(), 1)).round(2))  # Each try succeeds 9 times in 10.
        [1.11 0.  ]
    """
    model = require_single(mdp)
    checks.shape("target", target, (), (model.n_states,))
    if np.ndim(target) == 0:
        index = target if checks.is_traced(target) else checks.count("target", target, 0, model.n_states - 1)
        target = jnp.arange(model.n_states) == index
    elif jnp.asarray(target).dtype != bool:
        raise ValueError("target must be one state's index or a boolean mask of states")
    return _hitting_times(model, jnp.asarray(target))


def diameter(mdp: MDP) -> Float[Array, ""]:
    """Find how long it takes to get from any state to any other, at worst.

        D = max_{s, s'} min_policy E[steps from s to s']

    This is the D in the bounds of [Jaksch, Ortner and Auer 2010](https://jmlr.org/papers/v11/jaksch10a.html). It costs
    one call of `hitting_times` for each state.

    Args:
        mdp: One model; use `jax.vmap` for a stack.

    Returns:
        The diameter. It is inf unless the model communicates, and NaN if a hitting time is.

    Raises:
        ValueError: If the model has more than 10,000 states.

    Examples:
        >>> print(f"{jt.diameter(jt.envs.two_state()):.2f}")
        1.11
    """
    checks.count("the number of states, for a diameter,", require_single(mdp).n_states, high=MAX_DIAMETER_STATES)
    return _diameter(require_single(mdp))


def bias_span(mdp: MDP) -> Float[Array, ""]:
    """Find how much the first state can matter to an optimal policy's sum of rewards.

        span(h) = max_s h(s) - min_s h(s),    with h the bias from `solve_average`

    For rewards in [0, 1] it is at most the diameter.

    Args:
        mdp: One model; use `jax.vmap` for a stack.

    Returns:
        The span, in units of reward. It is NaN if the solver did not converge.

    Examples:
        >>> print(f"{jt.bias_span(jt.envs.riverswim()):.2f}")
        6.31
    """
    solution = solvers.solve_average(mdp)
    return jnp.where(solution.converged, jnp.ptp(solution.bias), jnp.nan)


def action_gaps(
    mdp: MDP | Staged, *, discount: Float[ArrayLike, ""] | None = None, horizon: int | None = None
) -> Float[Array, "*H S A"]:
    """Find what each action loses against the best one, if play is optimal afterwards.

        gap(s, a) = V*(s) - Q*(s, a)

    The criterion is average reward, with the bias as V*, unless there is a discount, a horizon or stages.

    Args:
        mdp: One model, which may be staged.
        discount: Use discounted values.
        horizon: Use the values of an episode of so many steps.

    Returns:
        The gaps, (S, A), or (H, S, A) with a horizon or stages. One is inf if the action is not allowed or loses gain.
            All are NaN if the solver did not converge.

    Raises:
        ValueError: If the discount or the horizon is out of range.

    Examples:
        >>> print(np.array(jt.action_gaps(jt.envs.two_state())).round(2))
        [[0.  0.4]
         [0.  0.4]]
    """
    solution: evaluation.Solution
    if discount is None and horizon is None and not isinstance(mdp, Staged):
        solution = solvers.solve_average_unshifted(mdp)
    else:
        solution = evaluation.solve(mdp, discount=discount, horizon=horizon)
    return jnp.where(solution.converged, backups.best(solution.q_values)[..., None] - solution.q_values, jnp.nan)


@jax.jit
def _hitting_times(mdp: MDP, target: Array) -> Array:
    """Let each step cost 1 until the target, which absorbs. The times are then differences of the bias."""
    mdp = make_absorbing(lax.stop_gradient(mdp), target)
    allowed = graph.sure_actions(mdp, target)
    is_lost = ~allowed.any(1)  # No policy is sure to arrive. These states absorb too, and get inf at the end.
    has_ended = target | is_lost
    costs = jnp.broadcast_to(arrays.floats(~has_ended)[:, None, None], (*allowed.shape, 1))
    timed = make_absorbing(mdp, is_lost).replace_unchecked(rewards=-costs, allowed=allowed | is_lost[:, None])

    cap = solvers.iterations_worth_trying(mdp.n_states)
    first = solvers.solve_average(timed, method="modified_policy_iteration", max_iterations=cap)
    # A residual of e in the equations, whose right side is 1, is a relative error of e in the times.
    residual = abs(first.gain).max() + first.error_bound + arrays.machine_epsilon() * first.bias.max()
    is_accurate = residual <= solutions.target_error(None, jnp.ones(())) * _RESIDUAL_FACTOR
    times = dispatch.only_if(~is_accurate, lambda _: _exact_times(timed, has_ended), first.bias.max() - first.bias)
    return jnp.where(target, 0, jnp.where(is_lost, jnp.inf, times))


def _exact_times(timed: MDP, has_ended: Array) -> Array:
    """By policy iteration, which keeps a short time accurate beside a very long one."""
    timed = timed.replace_unchecked(allowed=timed.allowed & ~has_ended[:, None])
    # Every step costs, so there are no free loops to merge.
    no_loops = graph.EndComponents(leader=dispatch.indices(has_ended), inside=jnp.zeros_like(timed.allowed))
    problem, cap = stopping.Problem(timed, no_loops.leader), solutions.MAX_IMPROVEMENTS
    best = stopping.policy_iteration(problem, stopping.first_choice(timed, has_ended), cap)
    errors = stopping.errors_of(stopping.solve_for_errors(timed, best, no_loops, cap))
    times = -best.values.rounded
    is_accurate = best.stable & (errors <= _LOOSER_FOR_TIMES * solutions.acceptable_error(None, times))
    return jnp.where(is_accurate, times, jnp.nan)


@jax.jit
def _diameter(mdp: MDP) -> Array:
    mdp = lax.stop_gradient(mdp)

    def solve() -> Array:
        connected = graph.communicates(mdp)

        def widen(target: Array, longest: Array) -> Array:
            times = _hitting_times(mdp, jnp.arange(mdp.n_states) == target)
            return jnp.where(jnp.isnan(times).any() | jnp.isnan(longest), jnp.nan, jnp.maximum(longest, times.max()))

        n_targets = connected * mdp.n_states  # None at all, if the answer is already known to be inf.
        return lax.fori_loop(0, n_targets, widen, arrays.floats(jnp.where(connected, 0, jnp.inf)))

    return compiling.as_one_kernel(solve)
