"""Boxes of transition probabilities, at a cost that follows the successors seen and not the number of states.

A pair has never led to most states, and all of those have one interval, from 0 to a *ceiling*. The maximum over a box
hands out mass best states first, so those states get their ceiling each, from the top down. What that is worth is
read off the running sum of the sorted values.
"""

import dataclasses
import math
from collections.abc import Callable
from typing import Any, NamedTuple

import jax.numpy as jnp
from jax import lax
from jaxtyping import Array, Bool, Float, Int

from jaxrl_tab.confidence import sets
from jaxrl_tab.confidence.rows import ConfidenceSet, Rows
from jaxrl_tab.primitives import arrays, compiling

Ends = Callable[[Float[Array, "K S A"]], tuple[Array, Array]]
"""From estimated probabilities, with the outcome axis first, to the lower and upper ends of their intervals."""


class Intervals(NamedTuple):
    """An interval for each transition probability of N pairs."""

    lower: Rows
    room: Float[Array, "K N"]
    """From each lower end to its upper end."""
    is_seen: Bool[Array, "K N"]
    ceiling: Float[Array, " N"] | None
    """The upper end for the states that the rows leave out. `None` if they are dense."""

    @classmethod
    def around(cls, p_hat: Rows, ends: Ends) -> "Intervals":
        """The intervals around an estimate without long rows. That of an estimate of 0 must start at 0."""
        is_sparse = p_hat.successors is not None
        mass = _merged(p_hat) if is_sparse else p_hat.mass
        estimates = jnp.concatenate([mass, 0 * mass[:1]]) if is_sparse else mass
        lower, upper = (end.reshape(estimates.shape) for end in ends(estimates.reshape(-1, *p_hat.shape)))
        if not is_sparse:
            return cls(dataclasses.replace(p_hat, mass=lower), upper - lower, mass > 0, None)
        room = jnp.where(mass > 0, (upper - lower)[:-1], 0)
        return cls(dataclasses.replace(p_hat, mass=lower[:-1]), room, mass > 0, upper[-1])

    def box(self) -> ConfidenceSet:
        """The set of distributions within the intervals, for a planner."""
        if self.ceiling is None:
            return sets.box(self._dense(self.lower.mass), self._dense(self.lower.mass + self.room))

        def maximum(values: Array) -> Array:
            ranked = _Ranked.of(self, values - values.min())
            return values.min() + ranked.maximum_with(ranked.n_unseen).reshape(self.lower.shape)

        return maximum

    def adaptive_box(self, slack: Float[Array, "S A"]) -> ConfidenceSet:
        """As `sets.adaptive_box`. A negative slack gives the whole box."""
        if self.ceiling is None:
            lower, upper, is_seen = map(self._dense, (self.lower.mass, self.lower.mass + self.room, self.is_seen))
            return sets.adaptive_box(lower, upper, is_seen, slack)

        def maximum(values: Array) -> Array:
            gains = values - values.min()
            ranked, enough = _Ranked.of(self, gains), slack.ravel() * gains.max()

            def halve(_: Any, sizes: tuple[Array, Array]) -> tuple[Array, Array]:
                low, high = sizes
                middle = (low + high) // 2
                grow = ranked.maximum_without(middle) > jnp.minimum(enough, ranked.maximum_with(middle))
                grow = compiling.materialized(grow)
                return jnp.where(grow, jnp.minimum(middle + 1, high), low), jnp.where(grow, high, middle)

            sizes = arrays.ints(~ranked.has_seen_the_best), ranked.n_unseen
            size, _ = lax.fori_loop(0, math.ceil(math.log2(len(values))), halve, sizes)
            return values.min() + ranked.maximum_with(size).reshape(self.lower.shape)

        return maximum

    def _dense(self, table: Array) -> Array:
        return table.T.reshape(*self.lower.shape, -1)


class _Ranked(NamedTuple):
    """Sparse intervals, with the states in order of their gains, which are values with a least of 0."""

    intervals: Intervals
    ceiling: Float[Array, " N"]
    sorted_gains: Float[Array, " S+1"]
    """Best first, and then a 0."""
    sums: Float[Array, " S+1"]
    """Of the best 0, 1, 2, ... gains."""
    gains: Float[Array, "K N"]
    """Of each successor seen."""
    unseen_before: Int[Array, "K N"]
    """How many better states its row has not seen. Past S for padding."""
    spare: Float[Array, "K N"]
    """The mass that is left for it once the row's lower ends, and its better successors seen, have had theirs."""
    has_seen_the_best: Bool[Array, " N"]

    @classmethod
    def of(cls, intervals: Intervals, gains: Array) -> "_Ranked":
        lower, room, is_seen, ceiling = intervals
        assert ceiling is not None
        ranks = arrays.ranks(-gains)
        sorted_gains = arrays.scatter_add(jnp.zeros(len(gains) + 1), ranks, gains)
        sums = arrays.running_sum(sorted_gains) - sorted_gains
        own_ranks = compiling.materialized(jnp.where(is_seen, lower.worth(ranks), 2 * len(gains) + len(room)))
        is_earlier = own_ranks[:, None] < own_ranks
        unseen_before = own_ranks - arrays.fold(jnp.add, arrays.ints(is_earlier))
        spare = 1 - arrays.fold(jnp.add, lower.mass) - arrays.fold(jnp.add, jnp.where(is_earlier, room[:, None], 0))
        has_seen_the_best = arrays.fold(jnp.minimum, own_ranks) == 0
        return cls(intervals, ceiling, sorted_gains, sums, lower.worth(gains), unseen_before, spare, has_seen_the_best)

    @property
    def n_unseen(self) -> Int[Array, " N"]:
        return len(self.sums) - 1 - arrays.fold(jnp.add, arrays.ints(self.intervals.is_seen))

    def maximum_with(self, size: Int[Array, " N"]) -> Float[Array, " N"]:
        """The maximum over the successors seen and the best `size` other states, with a total mass of at most 1."""
        lower, room, ceiling = self.intervals.lower, self.intervals.room, self.ceiling
        mass = lower.mass + jnp.clip(self.spare - ceiling * jnp.minimum(self.unseen_before, size), 0, room)
        filled = jnp.minimum(self._states_filled_by(jnp.maximum(1 - arrays.fold(jnp.add, mass), 0)), size)
        return arrays.fold(jnp.add, mass * self.gains) + ceiling * self._best_unseen(filled)

    def maximum_without(self, size: Int[Array, " N"]) -> Float[Array, " N"]:
        """The maximum over all the other states."""
        end = jnp.minimum(size + self._states_filled_by(1.0), self.n_unseen)
        return self.ceiling * (self._best_unseen(end) - self._best_unseen(arrays.floats(size)))

    def _states_filled_by(self, mass: Any) -> Float[Array, " N"]:
        return mass / jnp.maximum(self.ceiling, jnp.finfo(self.sums.dtype).tiny)

    def _best_unseen(self, count: Float[Array, " N"]) -> Float[Array, " N"]:
        """The sum of the gains of the best `count` states not seen, the last of which may count in part."""
        whole = arrays.ints(count)
        is_passed = self.unseen_before <= whole
        rank = whole + arrays.fold(jnp.add, arrays.ints(is_passed))
        seen = arrays.fold(jnp.add, jnp.where(is_passed, self.gains, 0))
        return arrays.take(self.sums, rank) - seen + (count - whole) * arrays.take(self.sorted_gains, rank)


def _merged(rows: Rows) -> Float[Array, "K N"]:
    """The masses, with those of outcomes that lead to one state added up at the first of them."""
    assert rows.successors is not None
    index = jnp.arange(len(rows.mass))[:, None]
    is_same = (rows.successors[:, None] == rows.successors) & (rows.mass[:, None] > 0)
    is_first = ~arrays.fold(jnp.maximum, is_same & (index[:, None] < index)) & (rows.mass > 0)
    return jnp.where(is_first, arrays.fold(jnp.add, jnp.where(is_same, rows.mass[:, None], 0)), 0)
