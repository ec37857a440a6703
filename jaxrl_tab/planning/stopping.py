"""Undiscounted policy iteration among the policies that stop, with states merged into groups.

A group is a set of states between which one can move for free, so that they share one value. The group as a
whole chooses one pair by which to leave, or stops. Merging removes the free loops, whose ties would otherwise let
policy iteration choose a policy that never ends.
"""

from typing import NamedTuple

import jax
import numpy as np
from jaxtyping import Array, ArrayLike, Bool, Float, Int

from jaxrl_tab.mdp import MDP
from jaxrl_tab.planning import backups, dispatch, graph, linear, search, solutions, statewise
from jaxrl_tab.planning.backups import UNDISCOUNTED
from jaxrl_tab.planning.statewise import Values
from jaxrl_tab.primitives import arrays

STOP = -1
"""The choice of a group that does not leave. Any other choice is a pair, as state * A + action."""
_SOLVED = 4  # An equation holds if it is off by no more than so many times the bound on its rounding.


class Problem(NamedTuple):
    """A model, and the groups of its states."""

    mdp: MDP
    leader: Int[Array, " S"]
    """The state that stands for each state's group."""


class Result(NamedTuple):
    """Where policy iteration ended."""

    choice: Int[Array, " S"]
    """The pair by which each state's group leaves, or `STOP`."""
    values: Values
    advantages: Float[Array, "S A"]
    rounding: Float[Array, "S A"]
    endless: Bool[Array, " S"]
    """The states from which an improvement would never have stopped: they lead to a loop that gains."""
    stable: Bool[Array, ""]
    """Whether the values solve their equations, and no other improvement is left."""
    iterations: Int[Array, ""]


class _Progress(NamedTuple):
    result: Result
    """Of the choice evaluated last."""
    next_choice: Int[Array, " S"]


@dispatch.jit
def policy_iteration(
    problem: Problem, choice: Array, max_iterations: ArrayLike, negligible: float | None = None
) -> Result:
    """Improve a choice that is sure to stop, for as long as it stays so.

    With `negligible`, it ends once no improvement is more than so many ulps of its state's value.
    """
    xp, mdp = dispatch.namespace(problem), problem.mdp
    if dispatch.is_numpy(problem) and max_iterations:
        choice = _searched(problem, choice)

    def iterate(last: _Progress) -> _Progress:
        choice = last.next_choice
        values = _evaluate(problem, choice)
        advantages = backups.only_allowed(mdp, statewise.advantages(mdp, UNDISCOUNTED, values))
        rounding = statewise.rounding(mdp, UNDISCOUNTED, values)

        def of_chosen_pair(table: Array) -> Array:
            return xp.where(choice == STOP, 0, table.ravel()[choice])

        # The chosen pairs' advantages would be 0, if nothing were rounded. Another pair has to beat them for certain.
        residual, noise = abs(of_chosen_pair(advantages)), of_chosen_pair(rounding) + statewise.underflow(mdp)
        is_solved = (residual <= _SOLVED * noise).all()
        sure_advantages = advantages - 2 * rounding
        improved = _improve(problem, choice, sure_advantages, margin=residual + noise)
        if negligible is not None:
            too_small = negligible * arrays.machine_epsilon() * abs(values.rounded)[:, None]
            improved = xp.where((sure_advantages > too_small).any(), improved, choice)
        still_stops = graph.can_reach(_chain(problem, improved), improved == STOP)[problem.leader]
        improved = xp.where(still_stops, improved, choice)
        if not linear.is_direct(mdp):  # Early policies are often too slow to evaluate; each failure is dear.
            may_go_on = is_solved | (last.result.iterations < linear.MAX_INEXACT_IMPROVEMENTS)
            improved = xp.where(may_go_on, improved, choice)
        result = Result(
            choice=choice,
            values=values,
            advantages=advantages,
            rounding=rounding,
            endless=last.result.endless | ~still_stops,
            stable=is_solved & (improved == choice).all(),
            iterations=last.result.iterations + 1,
        )
        return _Progress(result, improved)

    def proceed(last: _Progress) -> Array:
        return (last.result.choice != last.next_choice).any() & (last.result.iterations < max_iterations)

    zeros, table = xp.zeros(mdp.n_states), xp.zeros(mdp.allowed.shape)
    blank = Result(
        choice=choice - 1,  # Anything but the first choice, so that the loop starts.
        values=Values.of(zeros),
        advantages=table,
        rounding=table,
        endless=zeros > 0,
        stable=xp.bool(False),
        iterations=xp.int32(0),
    )
    return dispatch.while_loop(proceed, iterate, _Progress(blank, choice)).result


def solve_for_errors(
    mdp: MDP, best: Result, tied: graph.EndComponents, max_iterations: Array | np.int32 | int
) -> Result:
    """Solve a second problem, whose optimal totals bound the errors in `best`. `errors_of` reads them.

    Loops of `tied` actions are merged, or their rounding would add up for ever.
    """
    problem, choice = _error_problem(mdp, best, tied)
    return policy_iteration(problem, choice, max_iterations * best.stable)  # An unstable result has no bound.


@dispatch.jit
def _error_problem(mdp: MDP, best: Result, tied: graph.EndComponents) -> tuple[Problem, Array]:
    xp = dispatch.namespace(mdp)
    state, action = xp.divmod(best.choice, mdp.n_actions)
    played = xp.where(state == xp.arange(len(state)), action, -1)  # Only the state that a group leaves by plays.
    rewards = statewise.error_rewards(best.advantages, best.rounding, played)
    errors = mdp.replace_unchecked(
        rewards=xp.where(mdp.allowed, rewards, 0)[..., None], allowed=mdp.allowed & ~tied.inside
    )
    return Problem(errors, tied.leader), xp.where(tied.inside.any(1), STOP, best.choice)


def errors_of(result: Result) -> Float[Array, " S"]:
    """The bounds that an error problem's result gives: doubled, to cover its own rounding."""
    xp = dispatch.namespace(result)
    return xp.where(result.stable & ~result.endless.any(), 2 * result.values.rounded, xp.inf)


def first_choice(mdp: MDP, stops: Bool[Array, " S"]) -> Int[Array, " S"]:
    """A choice that heads for the states that stop. It is sure to arrive if no allowed action rules that out."""
    xp = dispatch.namespace(mdp)
    return xp.where(stops, STOP, dispatch.indices(stops) * mdp.n_actions + graph.towards(mdp, stops))


def _chain(problem: Problem, choice: Array) -> MDP:
    """The chain between leaders. The other states, and the groups that stop, stay put and pay nothing."""
    xp = dispatch.namespace(problem)
    mdp, own = problem.mdp, dispatch.indices(choice)
    state, action = xp.divmod(xp.maximum(choice, 0), mdp.n_actions)
    idle, long = _is_idle(problem, choice)[:, None], mdp.long_rows
    if long is not None:  # As in `policies.induced_chain`, but a row moves to the leader of its state's group.
        owners = problem.leader[long.pairs // mdp.n_actions]
        played = xp.where((choice[owners] == long.pairs)[:, None], long.probabilities, 0)
        long = long._replace(pairs=owners, next_states=problem.leader[long.next_states], probabilities=played)
    rewards = mdp.rewards if long is None else mdp.mean_rewards[..., None]
    return mdp.replace_unchecked(
        next_states=xp.where(idle, own[:, None], problem.leader[mdp.successors[state, action]])[:, None],
        probabilities=mdp.probabilities[state, action][:, None],
        rewards=xp.where(idle, 0, rewards[state, action])[:, None],
        allowed=xp.ones((mdp.n_states, 1), bool),
        long_rows=long,
    )


def _searched(problem: Problem, choice: Array) -> Array:
    """A better first choice for a model on the host. Groups keep theirs, as do states that would no longer stop."""
    xp, mdp = dispatch.namespace(problem), problem.mdp
    is_in_group = xp.bincount(problem.leader)[problem.leader] > 1
    is_kept = (choice == STOP) | is_in_group
    if is_kept.all() or (choice[is_kept] != STOP).any():  # The search knows nothing of groups that leave.
        return choice
    actions = search.for_total(mdp, start=xp.asarray(choice % mdp.n_actions), ended=is_kept).policy
    found = xp.where(is_kept, choice, dispatch.indices(choice) * mdp.n_actions + actions)
    still_stops = graph.can_reach(_chain(problem, found), found == STOP)
    return xp.where(still_stops, found, choice)


def _is_idle(problem: Problem, choice: Array) -> Array:
    return (choice == STOP) | (problem.leader != dispatch.indices(choice))


def _evaluate(problem: Problem, choice: Array) -> Values:
    xp = dispatch.namespace(problem)
    chain = _chain(problem, choice)
    values = statewise.total_values(chain, _is_idle(problem, choice))
    if not linear.is_direct(chain):  # GMRES can stall, and its error follows the largest value.
        found = xp.where(xp.isfinite(values.rounded), values.rounded, 0)
        start = statewise.without_noise(found, arrays.machine_epsilon() * abs(found).max())
        values = statewise.Problem(chain, UNDISCOUNTED, tolerance=None).iterated(start, solutions.MAX_ITERATIONS)
    return jax.tree.map(lambda part: part[problem.leader], values)


def _improve(problem: Problem, choice: Array, advantages: Array, margin: Array) -> Array:
    """Each group's best pair, if its advantage beats the margin. Values only rise, so no group returns to stopping."""
    xp, leader = dispatch.namespace(problem), problem.leader

    def largest_in_group(numbers: Array) -> Array:
        return dispatch.scatter("max", numbers, leader, numbers)[leader]

    of_state = backups.best(advantages)
    of_group = largest_in_group(of_state)
    best_pairs = dispatch.indices(choice) * problem.mdp.n_actions + dispatch.argmax(advantages)
    candidates = xp.where(of_state == of_group, best_pairs, STOP)
    return xp.where(of_group > margin, largest_in_group(candidates), choice)
