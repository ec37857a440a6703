"""A quick search for a nearly optimal policy, on the host. It proves nothing: the exact solvers start from it.

Plain policy iteration carries news of a reward one step further with each factorisation. This also tries a policy
that heads for the best reward, and follows each evaluation with backups, which cost far less.
"""

from typing import NamedTuple

import numpy as np
import scipy

from jaxrl_tab.mdp import MDP
from jaxrl_tab.planning import backups, graph, solutions, sparse_lu
from jaxrl_tab.planning.backups import Discount
from jaxrl_tab.planning.sparse_graph import Edges

# Play ends at this slight rate. If it never did, a poor policy's bias could overflow.
_NEARLY_UNDISCOUNTED = Discount(factor=1.0, one_minus_discount=2.0**-32)
_NOISE = 2.0**-51  # An improvement below this share of a value, 2 ulps, may be rounding.
_UNDERFLOW = np.finfo(float).tiny / _NOISE  # The noise of a smaller value would itself be too small for a float.
_FEWEST_BACKUPS, _MOST_BACKUPS = 4, 128  # A factorisation costs about as many backups as a typical move is long.


class Found(NamedTuple):
    """The policy that a search ended with."""

    policy: np.ndarray
    evaluations: int


def for_discount(mdp: MDP, discount: Discount) -> Found:
    """A policy with nearly the best discounted values."""
    return _from_scratch(mdp, discount, is_relative=False)


def for_average(mdp: MDP) -> Found:
    """A policy with nearly the best gain."""
    return _from_scratch(mdp, _NEARLY_UNDISCOUNTED, is_relative=True)


def for_total(mdp: MDP, start: np.ndarray, ended: np.ndarray) -> Found:
    """A policy with nearly the best total until play has `ended`, from one that is sure to end, as it need not be."""
    if not _has_choice(mdp):
        return Found(start, 0)
    search = _Search(mdp, backups.UNDISCOUNTED, ended)
    return search.improve(start, is_relative=False)


def _from_scratch(mdp: MDP, discount: Discount, *, is_relative: bool) -> Found:
    rewards = backups.only_allowed(mdp, mdp.mean_rewards)
    myopic = np.asarray(rewards).argmax(1)
    if not _has_choice(mdp):
        return Found(myopic, 0)
    search = _Search(mdp, discount, np.zeros(mdp.n_states, bool))
    values = search.evaluate(myopic)
    if not is_relative and search.is_settled(myopic, values):
        return Found(myopic, search.evaluations)
    pays_most = backups.best(rewards) == rewards.max()
    heading = np.where(pays_most, myopic, graph.towards(mdp, pays_most))
    heading_values = search.evaluate(heading)
    # To follow in each state the policy that is better there earns at least as much as either.
    policy = np.where(heading_values > values, heading, myopic)
    policy = search.greedy_after_backups(policy, np.fmax(values, heading_values))
    return search.improve(policy, is_relative=is_relative)


def _has_choice(mdp: MDP) -> bool:
    return bool(mdp.allowed.sum(1).max() > 1)


class _Search:
    """A model as sparse matrices. Its tables have the actions first, so that NumPy works along the states."""

    def __init__(self, mdp: MDP, discount: Discount, ended: np.ndarray) -> None:
        self.discount, self.ended = discount, ended
        self.states, self.edges = np.arange(mdp.n_states), Edges.of(mdp)
        self.transitions = _discounted_transitions(mdp, self.edges, float(discount.factor))
        self.rewards = np.where(ended, 0, backups.only_allowed(mdp, mdp.mean_rewards).T)
        lengths = abs(self.edges.next_states - self.edges.states)
        self.n_backups = int(np.clip(2 * lengths.sum() / max(len(lengths), 1), _FEWEST_BACKUPS, _MOST_BACKUPS))
        self.evaluations = 0
        self.least_size: float | np.floating = (
            _UNDERFLOW  # Smaller values are taken to have as much noise as one of this size.
        )

    def evaluate(self, policy: np.ndarray, *, is_relative: bool = False) -> np.ndarray:
        """A policy's values; or if `is_relative` its bias, after taking its gain off all the rewards."""
        played = self.edges.select(self.edges.actions == policy[self.edges.states])
        solve = sparse_lu.factored(sparse_lu.Matrix.of(played, self.discount, fixed=self.ended))
        self.evaluations += 1
        values = solve(self.rewards[policy, self.states])
        if not is_relative:
            return values
        # Values near gain / (1 - discount) would leave few digits for their differences. The last solve gives back
        # what the slight discount took.
        self.rewards -= self.discount.one_minus_discount * np.median(values)
        values = solve(self.rewards[policy, self.states])
        values += solve(float(self.discount.one_minus_discount) * values)
        self.least_size = np.median(abs(values))
        return values

    def improve(self, policy: np.ndarray, *, is_relative: bool) -> Found:
        """Policy iteration."""
        values = self.evaluate(policy, is_relative=is_relative)
        while self.evaluations < solutions.MAX_IMPROVEMENTS and not self.is_settled(policy, values):
            improved = self.greedy_after_backups(policy, values)
            if (improved == policy).all():
                break
            policy, values = improved, self.evaluate(improved, is_relative=is_relative)
        return Found(self.greedy_after_backups(policy, values), self.evaluations)

    def is_settled(self, policy: np.ndarray, values: np.ndarray) -> bool:
        """Whether no improvement is worth another factorisation."""
        return bool((self._greedy(policy, values, solutions.NEGLIGIBLE * _NOISE) == policy).all())

    def greedy_after_backups(self, policy: np.ndarray, values: np.ndarray) -> np.ndarray:
        """The greedy policy after some backups of value iteration."""
        for _ in range(self.n_backups):
            values = self._q_values(values).max(0)
        return self._greedy(policy, values, _NOISE)

    def _greedy(self, policy: np.ndarray, values: np.ndarray, share: float) -> np.ndarray:
        """The policy, changed only where that gains more than a share of the value."""
        q_values = self._q_values(values)
        margin = share * (abs(values) + abs(self.rewards[policy, self.states]) + self.least_size)
        changed = np.flatnonzero(q_values.max(0) > q_values[policy, self.states] + margin)
        policy = policy.copy()
        policy[changed] = q_values[:, changed].argmax(0)
        return policy

    def _q_values(self, values: np.ndarray) -> np.ndarray:
        q_values = self.rewards + (self.transitions @ values).reshape(self.rewards.shape)
        q_values[:, self.ended] = 0
        return q_values


def _discounted_transitions(mdp: MDP, edges: Edges, factor: float) -> "scipy.sparse.csr_array":
    """The sparse matrix of factor * P, with a row for each pair at action * S + state."""
    rows, every_row = edges.actions * mdp.n_states + edges.states, np.arange(mdp.allowed.size)
    # The edges leave out the outcomes that keep the state, so those get what is left of each row.
    stays = np.maximum(1 - np.bincount(rows, edges.probabilities, len(every_row)), 0)
    places = np.append(rows, every_row), np.append(edges.next_states, every_row % mdp.n_states)
    entries = factor * np.append(edges.probabilities, stays)
    return scipy.sparse.csr_array((entries, places), shape=(len(every_row), mdp.n_states))
