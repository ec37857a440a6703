"""SciPy's searches of a concrete model's graph. Their time is near its number of outcomes, however long its paths."""

from typing import Any, NamedTuple

import numpy as np
import scipy

from jaxrl_tab.mdp import MDP
from jaxrl_tab.planning import outcomes


class Moves(NamedTuple):
    """The outcomes of allowed pairs that can happen and that change the state, one entry each."""

    states: np.ndarray
    actions: np.ndarray
    next_states: np.ndarray
    probabilities: np.ndarray

    @classmethod
    def of(cls, mdp: MDP) -> "Moves":
        index, parts = np.arange(mdp.n_states), []
        for rows in outcomes.all_rows(mdp):
            actions = rows.of_pair(np.broadcast_to(np.arange(mdp.n_actions), mdp.allowed.shape))
            columns = np.broadcast_arrays(rows.here(index), actions, rows.ahead(index), rows.probabilities)
            wanted = (columns[0] != columns[2]) & (rows.probabilities > 0) & rows.of_pair(mdp.allowed)
            parts.append([column.T[wanted.T] for column in columns])  # Transposed, the tables are contiguous.
        return cls(*map(np.concatenate, zip(*parts, strict=True)))

    def select(self, wanted: np.ndarray) -> "Moves":
        return Moves(*(column[wanted] for column in self))


def adjacency(sources: np.ndarray, targets: np.ndarray, n_nodes: int) -> Any:
    """The sparse matrix of a graph with these edges."""
    return scipy.sparse.csr_array((np.ones(len(sources)), (sources, targets)), shape=(n_nodes, n_nodes))


def distances(mdp: MDP, marked: np.ndarray, *, backwards: bool) -> np.ndarray:
    """The fewest steps from the marked states to each state, or `backwards` to them. S where there is no path."""
    if marked.all() or not marked.any():
        return np.where(marked, 0, mdp.n_states)
    moves = Moves.of(mdp)
    ends = (moves.next_states, moves.states) if backwards else (moves.states, moves.next_states)
    found = scipy.sparse.csgraph.dijkstra(
        adjacency(*ends, mdp.n_states), indices=np.flatnonzero(marked), unweighted=True, min_only=True
    )
    return np.minimum(found, mdp.n_states).astype(int)


class Condensation(NamedTuple):
    """A graph's strongly connected components, and the edges between them."""

    component: np.ndarray
    sources: np.ndarray
    targets: np.ndarray

    @classmethod
    def of(cls, moves: Moves, n_states: int) -> "Condensation":
        graph = adjacency(moves.states, moves.next_states, n_states)
        component = scipy.sparse.csgraph.connected_components(graph, connection="strong")[1]
        sources, targets = component[moves.states], component[moves.next_states]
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
        # An extra node leads to every component, the sooner the larger its label. The edges, reversed, are so short
        # that no path of them makes up for one place in that order.
        size, order = len(own), np.argsort(own)[::-1]
        graph = adjacency(np.append(self.targets, np.full(size, size)), np.append(self.sources, order), size + 1)
        graph.data[:] = 1
        graph.data[-size:][order] = size * np.arange(1, size + 1)
        place = scipy.sparse.csgraph.dijkstra(graph, indices=size)[:size].astype(int) // size - 1
        return own[order[place]][self.component]


def end_components(mdp: MDP, actions: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The fields of `graph.EndComponents`: drop the pairs that can leave their strong component, until none can."""
    inside = np.array(actions, order="C")
    moves = Moves.of(mdp.replace_unchecked(allowed=inside))
    while True:
        parts = Condensation.of(moves, mdp.n_states)
        if not len(parts.sources):
            return parts.largest_within(np.arange(mdp.n_states))[parts.component], inside
        leaving = moves.select(parts.component[moves.states] != parts.component[moves.next_states])
        inside[leaving.states, leaving.actions] = False
        _drop_dead_ends(moves.select(inside[moves.states, moves.actions]), inside)
        moves = moves.select(inside[moves.states, moves.actions])


def _drop_dead_ends(moves: Moves, inside: np.ndarray) -> None:
    """Unmark the pairs that can enter a state with no way out, and so on. A long chain would lose one pair a round."""
    n_states, n_actions = inside.shape
    pairs = moves.states * n_actions + moves.actions
    leads_out = np.bincount(pairs, minlength=inside.size) > 0
    ways_out = leads_out.reshape(inside.shape).sum(1)
    entered = np.bincount(moves.next_states, minlength=n_states)
    dead_ends = np.flatnonzero((ways_out == 0) & (entered > 0)).tolist()
    if not dead_ends:
        return
    entering, ends = pairs[np.argsort(moves.next_states, kind="stable")].tolist(), [0, *entered.cumsum().tolist()]
    left, dropped = ways_out.tolist(), set()
    while dead_ends:
        state = dead_ends.pop()
        for pair in entering[ends[state] : ends[state + 1]]:
            if pair not in dropped:
                dropped.add(pair)
                left[pair // n_actions] -= 1
                if not left[pair // n_actions]:
                    dead_ends.append(pair // n_actions)
    inside.flat[list(dropped)] = False
