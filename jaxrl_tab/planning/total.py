"""Total reward until absorption, without a discount.

Play has ended once it stays in a *free* loop, one that pays nothing; an absorbing state is the simplest. `_solve` has
four stages:

1. Find the free loops, and whether the other loops gain, lose or cancel.
2. From those and the model's graph, say which states have a finite total.
3. Find these totals by policy iteration among the policies that end (`stopping.py`).
4. Bound their error, by solving a second problem of the same kind.
"""

import warnings
from typing import NamedTuple, cast

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, ArrayLike, Bool, Float

from jaxrl_tab import checks
from jaxrl_tab.mdp import MDP, require_single
from jaxrl_tab.mdp.transforms import make_absorbing
from jaxrl_tab.planning import (
    backups,
    dispatch,
    graph,
    host,
    linear,
    outcomes,
    policies,
    solutions,
    statewise,
    stopping,
)
from jaxrl_tab.planning.graph import EndComponents
from jaxrl_tab.planning.solutions import Tolerance, TotalSolution
from jaxrl_tab.planning.stopping import STOP, Result
from jaxrl_tab.primitives import arrays

_BALANCED = 32  # A loop's gains and losses cancel if they agree to this many times the rounding of a mean.

_end_components = dispatch.jit(graph.end_components)


class _Loops(NamedTuple):
    """The states that lead to a loop with rewards in it, by what the best such loop earns in the long run."""

    gaining: Bool[Array, " S"]
    not_losing: Bool[Array, " S"]
    certain: Bool[ArrayLike, ""]
    """Whether the search for such loops came to an end."""


class _Start(NamedTuple):
    """The part of a model whose totals may be finite, and a way to end from all of it."""

    problem: stopping.Problem
    choice: Array
    infinite_totals: Float[Array, " S"]
    """0 in that part; elsewhere inf, -inf or NaN."""


def solve_total(
    mdp: MDP, *, tolerance: Float[ArrayLike, ""] | None = None, max_iterations: int | None = None
) -> TotalSolution:
    """Find the largest expected sum of all rewards, with no discount and no horizon, and a policy that earns it.

        V(s) = max_policy E[r_1 + r_2 + ... | s_1 = s]

    Play has ended once it stays in a loop that pays nothing, such as an absorbing state. This covers shortest paths and
    the probability of reaching a goal ([Puterman 1994](https://doi.org/10.1002/9780470316887), Chapter 7). `jax.grad`
    goes through `values` and `q_values`.

    Args:
        mdp: One model; use `jax.vmap` for a stack.
        tolerance: On `error_bound`, as for `solve_discounted`.
        max_iterations: The cap on improvements of the policy; by default 1,000.

    Returns:
        The solution. A total that is infinite is inf or -inf, and one that is undefined is NaN. `converged` is
            then false, and outside `jit` and `vmap` a `RuntimeWarning` names such a state.

    Raises:
        ValueError: If `mdp` is a stack, or an option is out of range.

    Examples:
        >>> errand = jt.MDP.from_transitions([("out", "wait", "out", 1, -1), ("out", "walk", "home", 1, -3)])
        >>> solution = jt.solve_total(errand)
        >>> print(solution.values[0], errand.actions[solution.policy[0]])
        -3.0 walk
    """
    return _reported(mdp, solve(require_single(mdp), tolerance, max_iterations))


def evaluate_total(mdp: MDP, policy: ArrayLike, *, tolerance: Float[ArrayLike, ""] | None = None) -> TotalSolution:
    """Find a policy's expected sum of all rewards, with no discount and no horizon.

    `jax.grad` goes through `values` and `q_values`.

    Args:
        mdp: One model; use `jax.vmap` for a stack.
        policy: Integer actions (S,), or probabilities (S, A).
        tolerance: As for `solve_total`.

    Returns:
        The policy's values, with infinite and undefined totals reported as by `solve_total`.

    Raises:
        ValueError: If the policy does not fit the model, or plays an action that is not allowed.

    Examples:
        >>> errand = jt.MDP.from_transitions([("out", "wait", "out", 1, -1), ("out", "walk", "home", 1, -3)])
        >>> print(jt.evaluate_total(errand, np.full((2, 2), 0.5)).values[0])  # On average it waits once.
        -4.0
    """
    model, policy = require_single(mdp), policies.validated(policy, mdp)
    # A chain may keep only mean rewards, in which a fair bet could no longer be told from a small gain.
    solution = solve(policies.chain_to_evaluate(_without_stored_fair_bets(model), policy), tolerance)
    q_values = host.applied(_q_values, model, solution.values)
    return _reported(mdp, solution._replace(q_values=q_values, policy=host.to_jax(policy)))


def solve(mdp: MDP, tolerance: Tolerance = None, max_iterations: int | None = None) -> TotalSolution:
    """`solve_total` without the warning."""
    if tolerance is not None:
        checks.scalar("tolerance", tolerance, 0)
    cap = np.int32(solutions.iteration_cap(max_iterations) or solutions.MAX_IMPROVEMENTS)
    if max_iterations is None and not checks.is_traced(tolerance) and host.can_factor(mdp):
        exact, _ = host.computed(_solve, _without_stored_fair_bets(mdp), tolerance, cap)
        # In a model that was rounded to float32, a loop may gain by that rounding alone.
        is_infinite = np.isfinite(exact.error_bound) and not np.isfinite(exact.values).all()
        if exact.converged or (is_infinite and mdp.rewards.dtype == np.float64):
            return host.in_active_precision(exact, tolerance)
    solution, ended = _solve(dispatch.stop_gradient(jax.tree.map(jnp.asarray, mdp)), tolerance, cap)
    if not checks.is_traced(mdp):
        return solution
    values, q_values = linear.with_derivative(
        (solution.values, solution.q_values), _total_at, mdp, solution.policy, ended
    )
    return solution._replace(values=values, q_values=q_values)


def _solve(mdp: MDP, tolerance: Tolerance, cap: np.int32) -> tuple[TotalSolution, Array]:
    """The solution, and the states in which its policy earns nothing more."""
    mdp = _without_fair_bets(mdp)
    free = _end_components(mdp, _pays_nothing(mdp))
    loops = _loops(mdp, free, cap)
    start = _start(mdp, free, loops)
    negligible = solutions.NEGLIGIBLE if dispatch.is_numpy(mdp) else None
    best = stopping.policy_iteration(start.problem, start.choice, cap, negligible)
    tied = _end_components(mdp, _ties(start, best, free))
    errors = stopping.solve_for_errors(start.problem.mdp, best, tied, cap)
    return _solution(mdp, start, best, errors=errors, free=free, tied=tied, certain=loops.certain, tolerance=tolerance)


def why_not_finite(mdp: MDP, values: ArrayLike) -> str | None:
    """A message that names a state whose total is not finite, if there is one."""
    totals = np.asarray(values)
    states = np.flatnonzero(~np.isfinite(totals))
    if not len(states):
        return None
    value = totals[states[0]]
    if np.isnan(value):
        cause = "undefined: gains and losses can both go on for ever"
    else:
        cause = "inf: it can gain for ever" if value > 0 else "-inf: it cannot be sure to stop losing"
    others = f" (and {len(states) - 1:,} more states have no finite total)" if len(states) > 1 else ""
    advice = "use a discount, a horizon or average reward"
    return f"the total reward from state {mdp.states[states[0]]!r} is {cause}{others}; {advice}"


def _reported(mdp: MDP, solution: TotalSolution) -> TotalSolution:
    if not checks.is_traced(solution) and (message := why_not_finite(mdp, solution.values)):
        warnings.warn(message, RuntimeWarning, stacklevel=3)
    return solution


@dispatch.jit
def _without_fair_bets(mdp: MDP) -> MDP:
    """The model, with no reward for the pairs whose outcomes' rewards cancel, as those of a fair bet do."""
    xp = dispatch.namespace(mdp)
    cancels = abs(mdp.mean_rewards) <= backups.mean_rounding(mdp) * backups.reward_sizes(mdp)
    if (long := mdp.long_rows) is not None:
        long = long._replace(rewards=xp.where(cancels.ravel()[long.pairs, None], 0, long.rewards))
    return mdp.replace_unchecked(rewards=xp.where(cancels[..., None], 0, mdp.rewards), long_rows=long)


def _without_stored_fair_bets(mdp: MDP) -> MDP:
    """`_without_fair_bets` for a user's model, judged in the precision in which it is stored."""
    if checks.is_traced(mdp):
        return _without_fair_bets(mdp)
    with jax.enable_x64(bool(mdp.rewards.dtype == np.float64)):
        return _without_fair_bets(jax.tree.map(np.asarray, mdp))


@dispatch.jit
def _pays_nothing(mdp: MDP) -> Array:
    return mdp.allowed & (mdp.mean_rewards == 0)


def _loops(mdp: MDP, free: EndComponents, cap: np.int32) -> _Loops:
    def pays(pairs: Array) -> np.ndarray:
        return np.asarray(pairs) & (np.asarray(mdp.mean_rewards) > 0)

    # Most models have no loop with a positive reward, and need not compile or run the search.
    plainly_gains = cast(Array, np.zeros(mdp.n_states, bool))
    if not checks.is_traced(mdp) and not pays(mdp.allowed).any():
        return _Loops(gaining=plainly_gains, not_losing=plainly_gains, certain=np.True_)
    repeatable = mdp.replace_unchecked(allowed=_end_components(mdp, mdp.allowed).inside)
    if dispatch.is_numpy(mdp) and pays(repeatable.allowed).any():
        # A loop that pays and never costs plainly gains. The search would take a round for each of its states.
        never_costs = _end_components(mdp, repeatable.allowed & (mdp.mean_rewards >= 0)).inside
        plainly_gains = graph.can_reach(repeatable, cast(Array, pays(never_costs).any(1)))
        repeatable = mdp.replace_unchecked(allowed=repeatable.allowed & ~plainly_gains[:, None])
    if not checks.is_traced(mdp) and not pays(repeatable.allowed).any():
        return _Loops(gaining=plainly_gains, not_losing=plainly_gains, certain=np.True_)
    found = _search_loops(repeatable, free, cap)
    return _Loops(found.gaining | plainly_gains, found.not_losing | plainly_gains, found.certain)


@dispatch.jit
def _search_loops(mdp: MDP, free: EndComponents, cap: np.int32) -> _Loops:
    """If play may stop anywhere, an improvement that never stops has found a loop that gains.

    The search runs twice. A loop that gains with all rewards a little lower surely gains, and one that gains with all
    of them a little higher at least does not lose.
    """
    xp = dispatch.namespace(mdp)

    def search(nudge: Array) -> tuple[Array, Array]:
        rewards = (mdp.mean_rewards + nudge * backups.reward_sizes(mdp))[..., None]
        nudged = mdp.replace_unchecked(rewards=rewards, allowed=mdp.allowed & ~free.inside)
        stop_everywhere = xp.full(mdp.n_states, STOP, xp.int32)
        result = stopping.policy_iteration(stopping.Problem(nudged, free.leader), stop_everywhere, cap)
        return result.endless, result.stable

    endless, stable = dispatch.for_each(search, _BALANCED * backups.mean_rounding(mdp) * xp.array([-1.0, 1.0]))
    return _Loops(gaining=endless[0], not_losing=endless[1], certain=stable.all())


@dispatch.jit
def _start(mdp: MDP, free: EndComponents, loops: _Loops) -> _Start:
    xp = dispatch.namespace(mdp)
    can_end = free.inside.any(1)
    # A safe action keeps it certain that play can end, or gain for ever. A state with none may have to lose for ever.
    safe = mdp.replace_unchecked(allowed=graph.sure_actions(mdp, can_end | loops.gaining))
    has_no_safe_action = ~safe.allowed.any(1)
    is_unbounded = graph.can_reach(safe, loops.gaining)
    is_undefined = graph.can_reach(mdp, loops.gaining | (loops.not_losing & has_no_safe_action))
    infinite_totals = xp.select([is_unbounded, is_undefined, has_no_safe_action], [xp.inf, xp.nan, -xp.inf], 0.0)
    is_finite = infinite_totals == 0
    usable = safe.replace_unchecked(allowed=safe.allowed & is_finite[:, None] & ~free.inside)
    choice = stopping.first_choice(usable, stops=can_end | ~is_finite)
    return _Start(stopping.Problem(usable, free.leader), choice, infinite_totals)


@dispatch.jit
def _ties(start: _Start, best: Result, free: EndComponents) -> Array:
    """The pairs that are as good as the best, up to rounding."""
    return free.inside | (start.problem.mdp.allowed & (best.advantages >= -_BALANCED * best.rounding))


@dispatch.jit
def _solution(
    mdp: MDP,
    start: _Start,
    best: Result,
    *,
    errors: Result,
    free: EndComponents,
    tied: EndComponents,
    certain: ArrayLike,
    tolerance: Tolerance,
) -> tuple[TotalSolution, Array]:
    xp = dispatch.namespace(mdp)
    values, ended = best.values.rounded, best.choice == STOP
    exit_state, exit_action = xp.divmod(best.choice, mdp.n_actions)
    leaves = exit_state == xp.arange(mdp.n_states)
    # The rest of a group walks to the state by which it leaves; a group that stops stays inside for ever.
    walkable = xp.where(free.inside.any(1, keepdims=True), free.inside, mdp.allowed)
    policy = xp.where(leaves, exit_action, graph.towards(mdp.replace_unchecked(allowed=walkable), leaves))

    # A tied loop that is not free has rewards that cancel. The second problem merged it, so its errors are added here.
    cancels = tied.inside & ~free.inside
    error_in_loops = xp.where(cancels, abs(best.advantages) + best.rounding, 0).sum()
    error = stopping.errors_of(errors) + 2 * error_in_loops + arrays.machine_epsilon() * abs(values)
    bound = xp.where(certain & xp.isfinite(error).all(), error.max(), xp.inf)
    scale = xp.maximum(abs(values), xp.where(ended, 0, dispatch.pick(backups.reward_sizes(mdp), policy))).max()

    # If it costs to end from such a loop, staying does better, but its sum swings for ever and has no limit.
    swings = graph.can_reach(mdp, cancels.any(1) & (values < -error))
    values = xp.where(start.infinite_totals == 0, xp.where(swings, xp.nan, values), start.infinite_totals)
    converged = solutions.meets(bound, tolerance, scale) & best.stable & xp.isfinite(values).all()
    return TotalSolution(values, _q_values(mdp, values), policy, bound, converged, best.iterations), ended


def _q_values(mdp: MDP, values: Array) -> Array:
    xp = dispatch.namespace(values)
    finite = xp.isfinite(values)
    q_values = backups.discounted_q_values(mdp, backups.UNDISCOUNTED, xp.where(finite, values, 0))
    # Kept out of the products, where an outcome of probability 0 would give 0 * inf.
    infinite = dispatch.stop_gradient(xp.where(finite, 0, values))
    return backups.only_allowed(
        mdp, q_values + outcomes.reduce(mdp, "add", lambda rows: rows.at_next_state(infinite), 0)
    )


def _total_at(mdp: MDP, policy: Array, ended: Array) -> tuple[Array, Array]:
    values = statewise.total_values(make_absorbing(policies.induced_chain(mdp, policy), ended), ended).rounded
    return values, _q_values(mdp, values)
