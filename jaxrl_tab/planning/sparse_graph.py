"""SciPy's searches of a concrete model's graph. Their time is near its number of outcomes, however long its paths."""

from typing import NamedTuple, cast

import numpy as np
import scipy
from jaxtyping import Array

from jaxrl_tab.mdp import MDP
from jaxrl_tab.planning import outcomes


class Edges(NamedTuple):
    """The outcomes of allowed pairs that can happen and that change the state, one entry each."""

    states: np.ndarray
    actions: np.ndarray
    next_states: np.ndarray
    probabilities: np.ndarray

    @classmethod
    def of(cls, mdp: MDP) -> "Edges":
        states = cast(Array, np.arange(mdp.n_states))
        actions = cast(Array, np.broadcast_to(np.arange(mdp.n_actions), mdp.allowed.shape))
        parts = []
        for rows in outcomes.all_rows(mdp):
            every = cls(
                *np.broadcast_arrays(
                    rows.at_state(states), rows.at_pair(actions), rows.at_next_state(states), rows.probabilities
                )
            )
            wanted = (every.states != every.next_states) & (rows.probabilities > 0) & rows.at_pair(mdp.allowed)
            parts.append([column.T[wanted.T] for column in every])  # Transposed, the tables are contiguous.
        return cls(*map(np.concatenate, zip(*parts, strict=True)))

    def select(self, wanted: np.ndarray) -> "Edges":
        return Edges(*(column[wanted] for column in self))


def adjacency(sources: np.ndarray, targets: np.ndarray, n_nodes: int) -> "scipy.sparse.csr_array":
    """The sparse matrix of a graph with these edges."""
    return scipy.sparse.csr_array((np.ones(len(sources)), (sources, targets)), shape=(n_nodes, n_nodes))


def distances(mdp: MDP, marked: Array | np.ndarray, *, backwards: bool) -> np.ndarray:
    """The fewest steps from the marked states to each state, or `backwards` to them. S where there is no path."""
    if marked.all() or not marked.any():
        return np.where(marked, 0, mdp.n_states)
    edges = Edges.of(mdp)
    ends = (edges.next_states, edges.states) if backwards else (edges.states, edges.next_states)
    found = scipy.sparse.csgraph.dijkstra(
        adjacency(*ends, mdp.n_states), indices=np.flatnonzero(marked), unweighted=True, min_only=True
    )
    return np.minimum(found, mdp.n_states).astype(int)


class Condensation(NamedTuple):
    """A graph's strongly connected components, and the edges between them."""

    component: np.ndarray
    """The number of each state's component."""
    sources: np.ndarray
    targets: np.ndarray

    @classmethod
    def of(cls, edges: Edges, n_states: int) -> "Condensation":
        graph = adjacency(edges.states, edges.next_states, n_states)
        component = scipy.sparse.csgraph.connected_components(graph, connection="strong")[1]
        sources, targets = component[edges.states], component[edges.next_states]
        return cls(component, sources[sources != targets], targets[sources != targets])

    def largest_within(self, labels: np.ndarray) -> np.ndarray:
        """The largest label in each component."""
        largest = np.full(self.component.max() + 1, labels.min())
        np.maximum.at(largest, self.component, labels)
        return largest

    def largest_reachable(self, labels: np.ndarray) -> np.ndarray:
        """For each state, the largest label of any state that it can reach, itself included."""
        own = self.largest_within(labels)
        if not (own[self.targets] > own[self.sources]).any():
            return own[self.component]
        # This becomes one search for shortest paths. An extra node leads to every component, by an edge of length
        # `size` to that with the largest label, 2 `size` to the next, and so on. The other edges are reversed, and have
        # length 1, so no path of them is as long as `size`. A distance then tells by which component its path came in.
        size, by_label = len(own), np.argsort(own)[::-1]
        extra = size
        graph = adjacency(np.append(self.targets, np.full(size, extra)), np.append(self.sources, by_label), size + 1)
        graph.data[:] = 1
        from_extra = graph.data[-size:]
        from_extra[by_label] = size * np.arange(1, size + 1)
        rank = scipy.sparse.csgraph.dijkstra(graph, indices=extra)[:size].astype(int) // size - 1
        return own[by_label[rank]][self.component]


def end_components(mdp: MDP, actions: Array | np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The fields of `graph.EndComponents`: drop the pairs that can leave their strong component, until none can."""
    inside = np.array(actions, order="C")
    edges = Edges.of(mdp.replace_unchecked(allowed=inside))
    while True:
        parts = Condensation.of(edges, mdp.n_states)
        if not len(parts.sources):
            return parts.largest_within(np.arange(mdp.n_states))[parts.component], inside
        leaving = edges.select(parts.component[edges.states] != parts.component[edges.next_states])
        inside[leaving.states, leaving.actions] = False
        _drop_dead_ends(edges.select(inside[edges.states, edges.actions]), inside)
        edges = edges.select(inside[edges.states, edges.actions])


def _drop_dead_ends(edges: Edges, inside: np.ndarray) -> None:
    """Unmark the pairs that can enter a state with no way out, and so on. A long chain would lose one pair a round."""
    n_states, n_actions = inside.shape
    pairs = edges.states * n_actions + edges.actions
    leads_out = np.bincount(pairs, minlength=inside.size) > 0
    ways_out = leads_out.reshape(inside.shape).sum(1)
    entered = np.bincount(edges.next_states, minlength=n_states)
    dead_ends = np.flatnonzero((ways_out == 0) & (entered > 0)).tolist()
    if not dead_ends:
        return
    # The pairs that can enter state s are entering[starts[s] : starts[s + 1]]. Lists are faster than arrays here.
    entering = pairs[np.argsort(edges.next_states, kind="stable")].tolist()
    starts = [0, *entered.cumsum().tolist()]
    ways_left, dropped = ways_out.tolist(), set()
    while dead_ends:
        dead_end = dead_ends.pop()
        for pair in entering[starts[dead_end] : starts[dead_end + 1]]:
            if pair not in dropped:
                dropped.add(pair)
                state = pair // n_actions
                ways_left[state] -= 1
                if not ways_left[state]:
                    dead_ends.append(state)
    inside.flat[list(dropped)] = False
