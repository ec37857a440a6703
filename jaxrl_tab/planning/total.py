"""Total reward until absorption, without a discount.

Play has ended once it stays in a loop that pays nothing; an absorbing state is the simplest such loop. The
model's graph, and the sign of its other loops, say which totals are finite. Those are then found by policy
iteration among the policies that end.
"""

import warnings
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, ArrayLike, Bool, Float

from jaxrl_tab import checks
from jaxrl_tab.mdp import MDP, require_single
from jaxrl_tab.mdp.transforms import make_absorbing
from jaxrl_tab.planning import backend, backups, graph, host, linear, outcomes, policies, solutions, statewise, stopping
from jaxrl_tab.planning.graph import EndComponents
from jaxrl_tab.planning.solutions import TotalSolution
from jaxrl_tab.planning.stopping import STOP, Outcome
from jaxrl_tab.primitives import arrays

_BALANCED = 32  # A loop's gains and losses cancel if they agree to this many times the rounding of a mean.

_end_components = backend.jit(graph.end_components)


class _Loops(NamedTuple):
    """The states that lead to a loop with rewards in it, by what the best such loop earns in the long run."""

    gaining: Bool[Array, " S"]
    not_losing: Bool[Array, " S"]
    certain: Bool[ArrayLike, ""]


class _Start(NamedTuple):
    """The part of a model whose totals may be finite, and a way to end from all of it."""

    problem: stopping.Problem
    choice: Array
    otherwise: Float[Array, " S"]
    """0 in that part; elsewhere inf, -inf or NaN."""


def solve_total(
    mdp: MDP, *, tolerance: Float[ArrayLike, ""] | None = None, max_iterations: int | None = None
) -> TotalSolution:
    """The largest expected sum of rewards, and a policy that earns it. `jax.grad` goes through the values.

    This covers shortest paths, the chance of reaching a goal, and models with loops that pay nothing.

    Args:
        mdp: One model; use `jax.vmap` for a stack.
        tolerance: On `error_bound`, as for `solve_discounted`.
        max_iterations: The cap on improvements of the policy; by default 1,000.

    Returns:
        The solution. A total that is infinite is inf or -inf, and one that is undefined is NaN. `converged` is
        then false, and outside `jit` and `vmap` a `RuntimeWarning` names such a state.

    Raises:
        ValueError: If `mdp` is a stack, or an option is out of range.
    """
    return _reported(mdp, solve(require_single(mdp), tolerance, max_iterations))


def evaluate_total(mdp: MDP, policy: ArrayLike, *, tolerance: Float[ArrayLike, ""] | None = None) -> TotalSolution:
    """A policy's expected sum of rewards. Differentiable.

    Args:
        mdp: One model; use `jax.vmap` for a stack.
        policy: Integer actions (S,), or probabilities (S, A).
        tolerance: As for `solve_total`.

    Returns:
        The policy's values, with infinite and undefined totals reported as by `solve_total`.

    Raises:
        ValueError: If the policy does not fit the model, or plays an action that is not allowed.
    """
    model, policy = require_single(mdp), policies.validated(policy, mdp)
    # A chain may keep only mean rewards, in which a fair bet could no longer be told from a small gain.
    solution = solve(policies.chain_to_evaluate(_without_stored_fair_bets(model), policy), tolerance)
    q_values = host.applied(_q_values, model, solution.values)
    return _reported(mdp, solution._replace(q_values=q_values, policy=host.to_jax(policy)))


def solve(mdp: MDP, tolerance: Any = None, max_iterations: Any = None) -> TotalSolution:
    """`solve_total` without the warning."""
    if tolerance is not None:
        checks.scalar("tolerance", tolerance, 0)
    cap = np.int32(solutions.iteration_cap(max_iterations) or solutions.MAX_IMPROVEMENTS)
    if max_iterations is None and not checks.is_traced(tolerance) and host.can_factor(mdp):
        exact = host.computed(_solve, _without_stored_fair_bets(mdp), tolerance, cap)[0]
        # In a model that was rounded to float32, a loop may gain by that rounding alone.
        is_infinite = np.isfinite(exact.error_bound) and not np.isfinite(exact.values).all()
        if exact.converged or (is_infinite and mdp.rewards.dtype == np.float64):
            return host.delivered(exact, tolerance)
    solution, ended = _solve(backend.constant(jax.tree.map(jnp.asarray, mdp)), tolerance, cap)
    if not checks.is_traced(mdp):
        return solution
    values, q_values = linear.with_derivative(solution[:2], _total_at, mdp, solution.policy, ended)
    return solution._replace(values=values, q_values=q_values)


def _solve(mdp: MDP, tolerance: Any, cap: Any) -> tuple[TotalSolution, Array]:
    """The solution, and the states in which its policy earns nothing more."""
    mdp = _without_fair_bets(mdp)
    free = _end_components(mdp, _pays_nothing(mdp))
    loops = _loops(mdp, free, cap)
    start = _start(mdp, free, loops)
    patience = solutions.PATIENCE if backend.is_numpy(mdp) else None
    best = stopping.policy_iteration(start.problem, start.choice, cap, patience)
    tied = _end_components(mdp, _ties(start, best, free))
    errors = stopping.policy_iteration(*stopping.error_problem(start.problem.mdp, best, tied), cap * best.stable)
    return _solution(mdp, free, start, best, tied, errors, loops.certain, tolerance)


def why_not_finite(mdp: MDP, values: Any) -> str | None:
    """A message that names a state whose total is not finite, if there is one."""
    values = np.asarray(values)
    states = np.flatnonzero(~np.isfinite(values))
    if not len(states):
        return None
    value = values[states[0]]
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


@backend.jit
def _without_fair_bets(mdp: MDP) -> MDP:
    """The model, with no reward for the pairs whose outcomes' rewards cancel, as those of a fair bet do."""
    xp = backend.namespace(mdp)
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


@backend.jit
def _pays_nothing(mdp: MDP) -> Array:
    return mdp.allowed & (mdp.mean_rewards == 0)


def _loops(mdp: MDP, free: EndComponents, cap: Any) -> _Loops:
    def pays(pairs: Array) -> Any:
        return np.asarray(pairs) & (np.asarray(mdp.mean_rewards) > 0)

    # Most models have no loop with a positive reward, and need not compile or run the search.
    plain: Any = np.zeros(mdp.n_states, bool)
    if not checks.is_traced(mdp) and not pays(mdp.allowed).any():
        return _Loops(plain, plain, np.True_)
    repeatable = mdp.replace_unchecked(allowed=_end_components(mdp, mdp.allowed).inside)
    if backend.is_numpy(mdp) and pays(repeatable.allowed).any():
        # A loop that pays and never costs plainly gains. The search would take a round for each of its states.
        never_costs = _end_components(mdp, repeatable.allowed & (mdp.mean_rewards >= 0)).inside
        plain = graph.can_reach(repeatable, pays(never_costs).any(1))
        repeatable = mdp.replace_unchecked(allowed=repeatable.allowed & ~plain[:, None])
    if not checks.is_traced(mdp) and not pays(repeatable.allowed).any():
        return _Loops(plain, plain, np.True_)
    found = _search_loops(repeatable, free, cap)
    return _Loops(found.gaining | plain, found.not_losing | plain, found.certain)


@backend.jit
def _search_loops(mdp: MDP, free: EndComponents, cap: Any) -> _Loops:
    """If play may stop anywhere, an improvement that never stops has found a loop that gains."""
    xp = backend.namespace(mdp)

    def search(tilt: Array) -> tuple[Array, Array]:
        rewards = (mdp.mean_rewards + tilt * backups.reward_sizes(mdp))[..., None]
        tilted = mdp.replace_unchecked(rewards=rewards, allowed=mdp.allowed & ~free.inside)
        stop = xp.full(mdp.n_states, STOP, xp.int32)
        outcome = stopping.policy_iteration(stopping.Problem(tilted, free.leader), stop, cap)
        return outcome.endless, outcome.stable

    endless, stable = backend.for_each(search, _BALANCED * backups.mean_rounding(mdp) * xp.array([-1.0, 1.0]))
    return _Loops(gaining=endless[0], not_losing=endless[1], certain=stable.all())


@backend.jit
def _start(mdp: MDP, free: EndComponents, loops: _Loops) -> _Start:
    xp = backend.namespace(mdp)
    can_rest = free.inside.any(1)
    safe = mdp.replace_unchecked(allowed=graph.sure_actions(mdp, can_rest | loops.gaining))
    doomed = ~safe.allowed.any(1)
    unbounded = graph.can_reach(safe, loops.gaining)
    undefined = graph.can_reach(mdp, loops.gaining | (loops.not_losing & doomed))
    otherwise = xp.select([unbounded, undefined, doomed], [xp.inf, xp.nan, -xp.inf], 0.0)
    finite = otherwise == 0
    usable = safe.replace_unchecked(allowed=safe.allowed & finite[:, None] & ~free.inside)
    return _Start(stopping.Problem(usable, free.leader), stopping.first_choice(usable, can_rest | ~finite), otherwise)


@backend.jit
def _ties(start: _Start, best: Outcome, free: EndComponents) -> Array:
    return free.inside | (start.problem.mdp.allowed & (best.advantages >= -_BALANCED * best.rounding))


@backend.jit
def _solution(
    mdp: MDP,
    free: EndComponents,
    start: _Start,
    best: Outcome,
    tied: EndComponents,
    errors: Outcome,
    certain: ArrayLike,
    tolerance: Any,
) -> tuple[TotalSolution, Array]:
    xp = backend.namespace(mdp)
    values, ended = best.values.rounded, best.choice == STOP
    exit_state, exit_action = xp.divmod(best.choice, mdp.n_actions)
    leaves = exit_state == xp.arange(mdp.n_states)
    # The rest of a group walks to the state by which it leaves; a group that stops stays inside for ever.
    walkable = xp.where(free.inside.any(1, keepdims=True), free.inside, mdp.allowed)
    policy = xp.where(leaves, exit_action, graph.towards(mdp.replace_unchecked(allowed=walkable), leaves))

    balanced = tied.inside & ~free.inside
    unmerged = xp.where(balanced, abs(best.advantages) + best.rounding, 0).sum()
    error = stopping.errors_of(errors) + 2 * unmerged + arrays.machine_epsilon() * abs(values)
    bound = xp.where(certain & xp.isfinite(error).all(), error.max(), xp.inf)
    scale = xp.maximum(abs(values), xp.where(ended, 0, backend.pick(backups.reward_sizes(mdp), policy))).max()

    # On a loop whose rewards cancel, the sum so far keeps passing the value if ending from the loop costs.
    swings = graph.can_reach(mdp, balanced.any(1) & (values < -error))
    values = xp.where(start.otherwise == 0, xp.where(swings, xp.nan, values), start.otherwise)
    converged = solutions.meets(bound, tolerance, scale) & best.stable & xp.isfinite(values).all()
    return TotalSolution(values, _q_values(mdp, values), policy, bound, converged, best.iterations), ended


def _q_values(mdp: MDP, values: Array) -> Array:
    xp = backend.namespace(values)
    finite = xp.isfinite(values)
    q_values = backups.discounted_q_values(mdp, backups.UNDISCOUNTED, xp.where(finite, values, 0))
    # Kept out of the products, where an outcome of no chance would give 0 * inf.
    infinite = backend.constant(xp.where(finite, 0, values))
    return backups.only_allowed(mdp, q_values + outcomes.reduce(mdp, "add", lambda rows: rows.ahead(infinite), 0))


def _total_at(mdp: MDP, policy: Array, ended: Array) -> tuple[Array, Array]:
    values = statewise.total_values(make_absorbing(policies.induced_chain(mdp, policy), ended), ended).rounded
    return values, _q_values(mdp, values)
