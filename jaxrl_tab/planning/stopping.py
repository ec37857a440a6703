"""Undiscounted policy iteration among the policies that stop, with states merged into groups.

A group is a set of states between which one can move for free, so that they share one value. The group as a
whole chooses one pair by which to leave, or stops. Merging removes the free loops, whose ties would otherwise let
policy iteration choose a policy that never ends.
"""

from typing import Any, NamedTuple

import jax
import numpy as np
from jaxtyping import Array, Bool, Float, Int

from jaxrl_tab.mdp import MDP
from jaxrl_tab.planning import backend, backups, graph, linear, search, solutions, statewise
from jaxrl_tab.planning.backups import UNDISCOUNTED
from jaxrl_tab.planning.statewise import Values
from jaxrl_tab.primitives import arrays

STOP = -1


class Problem(NamedTuple):
    """A model, and the groups of its states."""

    mdp: MDP
    leader: Int[Array, " S"]
    """The state that stands for each state's group."""


class Outcome(NamedTuple):
    """Where policy iteration ended."""

    choice: Int[Array, " S"]
    """The pair by which each state's group leaves, as state * A + action, or `STOP`."""
    values: Values
    advantages: Float[Array, "S A"]
    rounding: Float[Array, "S A"]
    endless: Bool[Array, " S"]
    """The states from which an improvement would never have stopped: they lead to a loop that gains."""
    stable: Bool[Array, ""]
    """Whether the values solve their equations, and no other improvement is left."""
    iterations: Int[Array, ""]


@backend.jit
def policy_iteration(problem: Problem, choice: Array, max_iterations: Any, patience: float | None = None) -> Outcome:
    """Improve a choice that is sure to stop, for as long as it stays so.

    With `patience`, it ends once no improvement is more than so many ulps of its state's value.
    """
    xp = backend.namespace(problem)
    mdp = problem.mdp
    if backend.is_numpy(problem) and max_iterations:
        choice = _searched(problem, choice)

    def step(carry: tuple[Outcome, Array]) -> tuple[Outcome, Array]:
        before, choice = carry
        values = _evaluate(problem, choice)
        advantages = backups.only_allowed(mdp, statewise.advantages(mdp, UNDISCOUNTED, values))
        rounding = statewise.rounding(mdp, UNDISCOUNTED, values)
        residual, noise = (xp.where(choice == STOP, 0, table.ravel()[choice]) for table in (advantages, rounding))
        noise += statewise.underflow(mdp)
        improved = _improve(problem, choice, advantages - 2 * rounding, abs(residual) + noise)
        if patience is not None:
            negligible = patience * arrays.machine_epsilon() * abs(values.rounded)[:, None]
            improved = xp.where((advantages - 2 * rounding > negligible).any(), improved, choice)
        stops = graph.can_reach(_chain(problem, improved), improved == STOP)[problem.leader]
        improved = xp.where(stops, improved, choice)
        solved = (abs(residual) <= 4 * noise).all()
        if not linear.is_direct(mdp):  # Early policies are often too slow to evaluate; each failure is dear.
            improved = xp.where(solved | (before.iterations < linear.MAX_INEXACT_IMPROVEMENTS), improved, choice)
        stable = solved & (improved == choice).all()
        return Outcome(
            choice, values, advantages, rounding, before.endless | ~stops, stable, before.iterations + 1
        ), improved

    def proceed(carry: tuple[Outcome, Array]) -> Array:
        now, improved = carry
        return (now.choice != improved).any() & (now.iterations < max_iterations)

    zeros, table = xp.zeros(mdp.n_states), xp.zeros(mdp.allowed.shape)
    unsolved = Outcome(choice - 1, Values.of(zeros), table, table, zeros > 0, xp.bool(False), xp.int32(0))
    return backend.while_loop(proceed, step, (unsolved, choice))[0]


@backend.jit
def error_problem(mdp: MDP, best: Outcome, tied: graph.EndComponents) -> tuple[Problem, Array]:
    """A problem whose optimal totals bound the errors of an outcome, and a first choice for it.

    Loops of `tied` actions are merged, or their rounding would add up for ever.
    """
    xp = backend.namespace(mdp)
    state, action = xp.divmod(best.choice, mdp.n_actions)
    slack = statewise.slack(best.advantages, best.rounding, xp.where(state == xp.arange(len(state)), action, -1))
    errors = mdp.replace_unchecked(
        rewards=xp.where(mdp.allowed, slack, 0)[..., None], allowed=mdp.allowed & ~tied.inside
    )
    return Problem(errors, tied.leader), xp.where(tied.inside.any(1), STOP, best.choice)


def errors_of(outcome: Outcome) -> Float[Array, " S"]:
    """The bounds that an error problem's outcome gives: doubled, to cover its own rounding."""
    xp = backend.namespace(outcome)
    return xp.where(outcome.stable & ~outcome.endless.any(), 2 * outcome.values.rounded, xp.inf)


def first_choice(mdp: MDP, stops: Bool[Array, " S"]) -> Int[Array, " S"]:
    """A choice that heads for the states that stop. It is sure to arrive if no allowed action rules that out."""
    xp = backend.namespace(mdp)
    return xp.where(stops, STOP, backend.indices(stops) * mdp.n_actions + graph.towards(mdp, stops))


def _chain(problem: Problem, choice: Array) -> MDP:
    """The chain between leaders. The other states, and the groups that stop, stay put and pay nothing."""
    xp = backend.namespace(problem)
    mdp, own = problem.mdp, backend.indices(choice)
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


def _searched(problem: Problem, choice: Any) -> Any:
    """A better first choice for a model on the host. Groups keep theirs, as do states that would no longer stop."""
    mdp, own = problem.mdp, np.arange(len(choice))
    is_kept = (choice == STOP) | (np.bincount(problem.leader)[problem.leader] > 1)
    if is_kept.all() or (choice[is_kept] != STOP).any():
        return choice
    found: Any = np.where(
        is_kept, choice, own * mdp.n_actions + search.for_total(mdp, choice % mdp.n_actions, is_kept).policy
    )
    stops = graph.can_reach(_chain(problem, found), found == STOP)
    return np.where(stops, found, choice)


def _is_idle(problem: Problem, choice: Array) -> Array:
    return (choice == STOP) | (problem.leader != backend.indices(choice))


def _evaluate(problem: Problem, choice: Array) -> Values:
    xp = backend.namespace(problem)
    chain = _chain(problem, choice)
    values = statewise.total_values(chain, _is_idle(problem, choice))
    if not linear.is_direct(chain):  # GMRES can stall, and its error follows the largest value.
        found = xp.where(xp.isfinite(values.rounded), values.rounded, 0)
        start = statewise.without_noise(found, arrays.machine_epsilon() * abs(found).max())
        values = statewise.Problem(chain, UNDISCOUNTED, None).swept(start, solutions.MAX_SWEEPS)
    return jax.tree.map(lambda part: part[problem.leader], values)


def _improve(problem: Problem, choice: Array, gains: Array, needed: Array) -> Array:
    """Each group's best pair if it gains more than is needed. Values only rise, so no group returns to stopping."""
    xp = backend.namespace(problem)
    leader, own = problem.leader, backend.indices(choice)
    gain = backups.best(gains)
    top = backend.scatter("max", gain, leader, gain)[leader]
    pair = xp.where(gain == top, own * problem.mdp.n_actions + backend.argmax(gains), STOP)
    return xp.where(top > needed, backend.scatter("max", pair, leader, pair)[leader], choice)
