"""What a model's graph says, whatever the probabilities: who reaches whom, and where a chain settles.

In JAX each search passes over all states until nothing changes. A model in NumPy arrays goes to `sparse_graph`.
"""

from collections.abc import Callable
from typing import NamedTuple, cast

import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Bool, Int

from jaxrl_tab.mdp import MDP
from jaxrl_tab.planning import dispatch, outcomes, sparse_graph
from jaxrl_tab.planning.backups import drift
from jaxrl_tab.planning.sparse_graph import Condensation, Edges
from jaxrl_tab.primitives import arrays


class Classes(NamedTuple):
    """The recurrent classes of a chain. Each is named by one of its states, its root."""

    root: Int[Array, " S"]
    """Of the class in which each state settles, where that is certain."""
    certain: Bool[Array, " S"]
    """Whether the state can reach one class only."""

    @classmethod
    def of_absorbing(cls, states: Bool[Array, " S"]) -> "Classes":
        """Each marked state as a class of its own, with no other state counted as certain."""
        return cls(dispatch.indices(states), states)

    @property
    def is_root(self) -> Bool[Array, " S"]:
        return self.certain & (self.root == dispatch.indices(self.root))


class EndComponents(NamedTuple):
    """The largest sets of states in which play can stay for ever, and go from any member to any other."""

    leader: Int[Array, " S"]
    """The highest state of each state's component; the state itself if it is in none."""
    inside: Bool[Array, "S A"]
    """The actions that are sure to stay in their state's component."""


def recurrent_classes(chain: MDP) -> Classes:
    """The classes of a model with one action, each with its highest state as the root."""
    xp, index, largest = dispatch.namespace(chain), dispatch.indices(chain.allowed), largest_reachable(chain)
    # A state is a root if it reaches no higher state, and every state that it reaches can reach it again. A least
    # label is found as minus the largest of the negated labels.
    highest = largest(index)
    is_root = (highest == index) & (-largest(-highest) == index)
    labels = xp.stack([xp.where(is_root, index, -1), xp.where(is_root, -index, -chain.n_states)])
    highest_root, minus_lowest_root = dispatch.for_each(largest, labels)
    return Classes(root=highest_root, certain=highest_root == -minus_lowest_root)


def communicates(mdp: MDP) -> Bool[Array, ""]:
    """Whether every state can reach every other."""
    if dispatch.is_numpy(mdp):
        return (Condensation.of(Edges.of(mdp), mdp.n_states).component == 0).all()
    origin = dispatch.indices(mdp.allowed) == 0
    return can_reach(mdp, origin).all() & reached_from(mdp, origin).all()


def sure_actions(mdp: MDP, target: Bool[Array, " S"]) -> Bool[Array, "S A"]:
    """The actions after which some policy still reaches the target with probability one."""

    def prune(allowed: Array) -> Array:
        can_arrive = can_reach(mdp.replace_unchecked(allowed=allowed), target)
        return allowed & can_arrive[:, None] & ~_may_enter(mdp, ~can_arrive)

    return _fixed_point(prune, mdp.allowed)


def can_reach(mdp: MDP, target: Bool[Array, " S"]) -> Bool[Array, " S"]:
    """The states from which some policy may reach the target."""
    if dispatch.is_numpy(mdp, target):
        return cast(Array, sparse_graph.distances(mdp, target, backwards=True) < mdp.n_states)
    return largest_reachable(mdp)(arrays.ints(target)) > 0


def towards(mdp: MDP, target: Bool[Array, " S"]) -> Int[Array, " S"]:
    """A policy that may come closer to the target with every step; any allowed action where none may."""
    xp = dispatch.namespace(mdp, target)

    def distance_after(distance: Array) -> Int[Array, "S A"]:
        """The fewest steps to the target that begin with each action. S stands for no path."""
        nearest = outcomes.reduce(mdp, "min", lambda rows: rows.at_next_state(distance), mdp.n_states)
        return 1 + xp.where(mdp.allowed, nearest, mdp.n_states)

    if dispatch.is_numpy(mdp, target):
        distance = xp.asarray(sparse_graph.distances(mdp, target, backwards=True))
    else:
        far = arrays.ints(jnp.where(target, 0, mdp.n_states))
        distance = _fixed_point(lambda distance: jnp.minimum(distance, distance_after(distance).min(-1)), far)
    closer = distance_after(distance) <= distance[:, None]
    candidates = xp.where(closer.any(1, keepdims=True), closer, mdp.allowed)
    # An action that mostly slips back would also arrive, but after exponentially many steps.
    return dispatch.argmax(xp.where(candidates, -drift(mdp, distance.astype(float)), -np.inf))


def end_components(mdp: MDP, actions: Bool[Array, "S A"]) -> EndComponents:
    """The maximal end components that the actions marked in an (S, A) table form."""
    if dispatch.is_numpy(mdp, actions):
        return EndComponents._make(sparse_graph.end_components(mdp, actions))
    index = dispatch.indices(actions)

    def leaders(inside: Array) -> Array:
        return largest_reachable(mdp.replace_unchecked(allowed=inside))(index)

    def keeping(labels: Array) -> Array:
        """The pairs that are sure to lead to a state with the same label."""
        return ~outcomes.possible(mdp, lambda rows: rows.at_next_state(labels) != rows.at_state(labels))

    def prune(inside: Array) -> Array:
        # The members of a component reach the same states, so they agree on the highest, and it reaches them.
        inside = _fixed_point(lambda inside: inside & ~_may_enter(mdp, ~inside.any(1)), inside)
        leader = leaders(inside)
        inside &= keeping(leader)
        return inside & keeping(reached_from(mdp.replace_unchecked(allowed=inside), leader == index))

    inside = _fixed_point(prune, actions)
    return EndComponents(leaders(inside), inside)


def reached_from(mdp: MDP, origin: Bool[Array, " S"]) -> Bool[Array, " S"]:
    """The states that some policy may reach from the marked ones."""
    if dispatch.is_numpy(mdp, origin):
        return cast(Array, sparse_graph.distances(mdp, origin, backwards=False) < mdp.n_states)

    def spread(reached: Array) -> Array:
        for rows in outcomes.all_rows(mdp):
            arrivals = jnp.where((rows.probabilities > 0) & rows.at_pair(mdp.allowed), rows.at_state(reached), 0)
            if rows.next_states is None:
                reached = jnp.maximum(reached, arrivals.max((0, 1)))
            else:
                reached = reached.at[rows.next_states].max(arrivals)
        return reached

    return _fixed_point(spread, arrays.ints(origin)) > 0


def largest_reachable(mdp: MDP) -> Callable[[Array], Array]:
    """A function from the states' labels to the largest label that each state can reach, its own included."""
    if dispatch.is_numpy(mdp):
        return cast(Callable[[Array], Array], Condensation.of(Edges.of(mdp), mdp.n_states).largest_reachable)

    def pull(labels: Array) -> Array:
        lowest = -np.inf if jnp.issubdtype(labels.dtype, jnp.floating) else jnp.iinfo(labels.dtype).min
        of_next = outcomes.reduce(mdp, "max", lambda rows: rows.at_next_state(labels), lowest)
        return jnp.maximum(labels, dispatch.fold("max", jnp.where(mdp.allowed, of_next, lowest)))

    return lambda labels: _fixed_point(pull, labels)


def _may_enter(mdp: MDP, states: Array) -> Bool[Array, "S A"]:
    return outcomes.possible(mdp, lambda rows: rows.at_next_state(states))


class _Updating(NamedTuple):
    table: Array
    has_changed: Array | np.bool_


def _fixed_point(update: Callable[[Array], Array], start: Array) -> Array:
    def apply(last: _Updating) -> _Updating:
        new = update(last.table)
        # Not !=, by which a NaN would change for ever.
        return _Updating(new, has_changed=((new < last.table) | (new > last.table)).any())

    return dispatch.while_loop(lambda last: last.has_changed, apply, _Updating(start, has_changed=np.True_)).table
