"""What a model's graph says, whatever the probabilities: who reaches whom, and where a chain settles.

In JAX each search repeats a sweep until nothing changes. A model in NumPy arrays goes to `sparse_graph` instead.
"""

from collections.abc import Callable
from typing import Any, NamedTuple

import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Bool, Int

from jaxrl_tab.mdp import MDP
from jaxrl_tab.planning import backend, outcomes, sparse_graph
from jaxrl_tab.planning.backups import drift
from jaxrl_tab.planning.sparse_graph import Condensation, Moves
from jaxrl_tab.primitives import arrays


class Classes(NamedTuple):
    """The recurrent classes of a chain. Each is named by one of its states, its root."""

    root: Int[Array, " S"]
    """Of the class in which each state settles, where that is certain."""
    certain: Bool[Array, " S"]
    """Whether the state can reach one class only."""

    @classmethod
    def of_absorbing(cls, states: Any) -> "Classes":
        """Each marked state as a class of its own, with no other state counted as certain."""
        return cls(backend.indices(states), states)

    @property
    def is_root(self) -> Bool[Array, " S"]:
        return self.certain & (self.root == backend.indices(self.root))


class EndComponents(NamedTuple):
    """The largest sets of states in which play can stay for ever, and go from any member to any other."""

    leader: Int[Array, " S"]
    """The highest state of each state's component; the state itself if it is in none."""
    inside: Bool[Array, "S A"]
    """The actions that are sure to stay in their state's component."""


def recurrent_classes(chain: MDP) -> Classes:
    """The classes of a model with one action, each with its highest state as the root."""
    xp, index, largest = backend.namespace(chain), backend.indices(chain.allowed), largest_reachable(chain)
    highest = largest(index)
    is_root = (highest == index) & (-largest(-highest) == index)
    labels = xp.stack([xp.where(is_root, index, -1), xp.where(is_root, -index, -chain.n_states)])
    last, minus_first = backend.for_each(largest, labels)
    return Classes(last, last == -minus_first)


def communicates(mdp: MDP) -> Bool[Array, ""]:
    """Whether every state can reach every other."""
    if backend.is_numpy(mdp):
        return (Condensation.of(Moves.of(mdp), mdp.n_states).component == 0).all()
    origin = backend.indices(mdp.allowed) == 0
    return can_reach(mdp, origin).all() & reached_from(mdp, origin).all()


def sure_actions(mdp: MDP, target: Bool[Array, " S"]) -> Bool[Array, "S A"]:
    """The actions after which some policy still reaches the target with probability one."""

    def prune(allowed: Array) -> Array:
        hopeful = can_reach(mdp.replace_unchecked(allowed=allowed), target)
        return allowed & hopeful[:, None] & ~_may_enter(mdp, ~hopeful)

    return _fixed_point(prune, mdp.allowed)


def can_reach(mdp: MDP, target: Any) -> Any:
    """The states from which some policy has a chance of reaching the target, which is a mask of states."""
    if backend.is_numpy(mdp, target):
        return sparse_graph.distances(mdp, target, backwards=True) < mdp.n_states
    return largest_reachable(mdp)(arrays.ints(target)) > 0


def towards(mdp: MDP, target: Any) -> Int[Array, " S"]:
    """A policy that always has a chance of coming closer to the marked states; any allowed action where none has."""
    xp = backend.namespace(mdp, target)

    def through(distance: Any) -> Array:
        nearest = outcomes.reduce(mdp, "min", lambda rows: rows.ahead(distance), mdp.n_states)
        return 1 + xp.where(mdp.allowed, nearest, mdp.n_states)

    distance: Any
    if xp is np:
        distance = sparse_graph.distances(mdp, target, backwards=True)
    else:
        far = arrays.ints(jnp.where(target, 0, mdp.n_states))
        distance = _fixed_point(lambda distance: jnp.minimum(distance, through(distance).min(-1)), far)
    closer = through(distance) <= distance[:, None]
    candidates = xp.where(closer.any(1, keepdims=True), closer, mdp.allowed)
    # An action that mostly slips back would also arrive, but after exponentially many steps.
    return backend.argmax(xp.where(candidates, -drift(mdp, distance.astype(float)), -np.inf))


def end_components(mdp: MDP, actions: Any) -> EndComponents:
    """The maximal end components that the actions marked in an (S, A) table form."""
    if backend.is_numpy(mdp, actions):
        return EndComponents._make(sparse_graph.end_components(mdp, actions))
    index = backend.indices(actions)

    def leaders(inside: Array) -> Array:
        return largest_reachable(mdp.replace_unchecked(allowed=inside))(index)

    def keeping(labels: Array) -> Array:
        return ~outcomes.possible(mdp, lambda rows: rows.ahead(labels) != rows.here(labels))

    def prune(inside: Array) -> Array:
        # The members of a component reach the same states, so they agree on the highest, and it reaches them.
        inside = _fixed_point(lambda inside: inside & ~_may_enter(mdp, ~inside.any(1)), inside)
        leader = leaders(inside)
        inside &= keeping(leader)
        return inside & keeping(reached_from(mdp.replace_unchecked(allowed=inside), leader == index))

    inside = _fixed_point(prune, actions)
    return EndComponents(leaders(inside), inside)


def reached_from(mdp: MDP, origin: Any) -> Any:
    """The states that some policy has a chance of reaching from the marked ones."""
    if backend.is_numpy(mdp, origin):
        return sparse_graph.distances(mdp, origin, backwards=False) < mdp.n_states

    def spread(reached: Array) -> Array:
        for rows in outcomes.all_rows(mdp):
            arrivals = jnp.where((rows.probabilities > 0) & rows.of_pair(mdp.allowed), rows.here(reached), 0)
            if rows.next_states is None:
                reached = jnp.maximum(reached, arrivals.max((0, 1)))
            else:
                reached = reached.at[rows.next_states].max(arrivals)
        return reached

    return _fixed_point(spread, arrays.ints(origin)) > 0


def largest_reachable(mdp: MDP) -> Callable[[Any], Any]:
    """A function from the states' labels to the largest label that each state can reach, its own included."""
    if backend.is_numpy(mdp):
        return Condensation.of(Moves.of(mdp), mdp.n_states).largest_reachable

    def pull(labels: Array) -> Array:
        lowest = -np.inf if jnp.issubdtype(labels.dtype, jnp.floating) else jnp.iinfo(labels.dtype).min
        ahead = outcomes.reduce(mdp, "max", lambda rows: rows.ahead(labels), lowest)
        return jnp.maximum(labels, backend.fold("max", jnp.where(mdp.allowed, ahead, lowest)))

    return lambda labels: _fixed_point(pull, labels)


def _may_enter(mdp: MDP, states: Array) -> Bool[Array, "S A"]:
    return outcomes.possible(mdp, lambda rows: rows.ahead(states))


def _fixed_point(update: Callable[[Array], Array], start: Array) -> Array:
    def step(carry: tuple[Array, Any]) -> tuple[Array, Any]:
        new = update(carry[0])
        return new, ((new < carry[0]) | (new > carry[0])).any()

    return backend.while_loop(lambda carry: carry[1], step, (start, np.True_))[0]
