"""Boxes of transition probabilities, at a cost that follows the successors seen and not the number of states.

A pair has never led to most states, and all of those have one interval, from 0 to a *ceiling*. The maximum over a box
hands out mass best states first, so those states get their ceiling each, from the top down. What they add is
read off the running sum of the sorted values.
"""

import dataclasses
from collections.abc import Callable
from typing import NamedTuple

import jax.numpy as jnp
from jaxtyping import Array, Bool, Float, Int

from jaxrl_tab.confidence import sets
from jaxrl_tab.confidence.rows import ConfidenceSet, Rows, at_successors
from jaxrl_tab.primitives import arrays, compiling

Ends = Callable[[Float[Array, "K S A"]], tuple[Array, Array]]
"""From estimated probabilities, with the outcome axis first, to the lower and upper ends of their intervals."""


class Intervals(NamedTuple):
    """An interval for each transition probability of N pairs, as UCRL2B and UCRL3 have.

    Built from sparse `Rows`, its boxes cost about as much as the next states that have been seen, and not as all S.

    Examples:
        >>> p_hat = jt.confidence.Rows.of(jnp.array([[[0.5, 0.5]], [[1.0, 0.0]]]))
        >>> intervals = jt.confidence.Intervals.around(p_hat, lambda p: (p / 2, (p + 1) / 2))
        >>> print(jax.jit(intervals.box())(jnp.array([0.0, 1.0])).ravel())
        [0.75 0.5 ]
    """

    lower: Rows
    """The lower ends."""
    widths: Float[Array, "K N"]
    """From each lower end to its upper end."""
    is_seen: Bool[Array, "K N"]
    """Which outcomes have a positive estimate."""
    ceiling: Float[Array, " N"] | None
    """The upper end for the states that the rows leave out. `None` if they are dense."""

    @classmethod
    def around(cls, p_hat: Rows, ends: Ends) -> "Intervals":
        """Put an interval around each estimated probability.

        Args:
            p_hat: The estimate, which must have no long rows.
            ends: From estimates of shape (K, S, A) to the lower and the upper ends, each in that shape. The interval
                around an estimate of 0 must start at 0.

        Returns:
            The intervals.
        """
        is_sparse = p_hat.successors is not None
        mass = _merged(p_hat) if is_sparse else p_hat.mass
        # One more estimate, of 0, stands for all the states that a sparse row leaves out.
        estimates = jnp.concatenate([mass, 0 * mass[:1]]) if is_sparse else mass
        lower, upper = (end.reshape(estimates.shape) for end in ends(estimates.reshape(-1, *p_hat.shape)))
        if not is_sparse:
            return cls(dataclasses.replace(p_hat, mass=lower), upper - lower, is_seen=mass > 0, ceiling=None)
        widths = jnp.where(mass > 0, (upper - lower)[:-1], 0)
        return cls(dataclasses.replace(p_hat, mass=lower[:-1]), widths, is_seen=mass > 0, ceiling=upper[-1])

    def box(self) -> ConfidenceSet:
        """Make the set of distributions within the intervals, for a planner.

        Returns:
            What `confidence.box` gives for these ends.
        """
        if self.ceiling is None:
            return sets.box(self._dense(self.lower.mass), self._dense(self.lower.mass + self.widths))

        def maximum(values: Array) -> Array:
            ranked = _Ranked.of(self, values - values.min())
            return values.min() + ranked.maximum_with(ranked.n_unseen).reshape(self.lower.shape)

        return maximum

    def adaptive_box(self, slack: Float[Array, "S A"]) -> ConfidenceSet:
        """Make UCRL3's set, for a planner.

        Args:
            slack: For each pair, how much optimism may be given up, as a share of the values' span. A negative one
                gives the whole box.

        Returns:
            What `confidence.adaptive_box` gives for these ends.
        """
        if self.ceiling is None:
            lower, upper, is_seen = map(self._dense, (self.lower.mass, self.lower.mass + self.widths, self.is_seen))
            return sets.adaptive_box(lower, upper, is_seen, slack)

        def maximum(values: Array) -> Array:
            heights = values - values.min()
            ranked, enough = _Ranked.of(self, heights), slack.ravel() * heights.max()

            def must_grow(size: Array) -> Array:
                grows = ranked.maximum_without(size) > jnp.minimum(enough, ranked.maximum_with(size))
                return compiling.materialized(grows)

            # Here a size counts only states that the row has not seen. The best state is always in the support.
            least = arrays.ints(~ranked.has_seen_the_best)
            size = sets.support_size(must_grow, least=least, most=ranked.n_unseen, n_states=len(values))
            return values.min() + ranked.maximum_with(size).reshape(self.lower.shape)

        return maximum

    def _dense(self, table: Array) -> Array:
        return table.T.reshape(*self.lower.shape, -1)


class _Ranked(NamedTuple):
    """Sparse intervals, with the states in order of their *heights*: their values, less the least value."""

    intervals: Intervals
    ceiling: Float[Array, " N"]
    sorted_heights: Float[Array, " S+1"]
    """Best first, and then a 0."""
    sums: Float[Array, " S+1"]
    """Of the best 0, 1, 2, ... heights."""
    heights: Float[Array, "K N"]
    """Of each successor seen."""
    unseen_before: Int[Array, "K N"]
    """How many better states its row has not seen. Past S for padding."""
    spare: Float[Array, "K N"]
    """The mass that is left for it once the row's lower ends, and its better successors seen, have had theirs."""
    has_seen_the_best: Bool[Array, " N"]

    @classmethod
    def of(cls, intervals: Intervals, heights: Array) -> "_Ranked":
        lower, widths, is_seen, ceiling = intervals
        assert ceiling is not None
        ranks = arrays.ranks(-heights)
        sorted_heights = arrays.scatter_add(jnp.zeros(len(heights) + 1), ranks, heights)
        sums = arrays.running_sum(sorted_heights) - sorted_heights
        padding_rank = 2 * len(heights) + len(widths)  # Still past S when the row's outcomes are taken off it.
        own_ranks = compiling.materialized(jnp.where(is_seen, at_successors(lower, ranks), padding_rank))
        is_earlier = own_ranks[:, None] < own_ranks
        unseen_before = own_ranks - arrays.fold(jnp.add, arrays.ints(is_earlier))
        spare = 1 - arrays.fold(jnp.add, lower.mass) - arrays.fold(jnp.add, jnp.where(is_earlier, widths[:, None], 0))
        has_seen_the_best = arrays.fold(jnp.minimum, own_ranks) == 0
        return cls(
            intervals=intervals,
            ceiling=ceiling,
            sorted_heights=sorted_heights,
            sums=sums,
            heights=at_successors(lower, heights),
            unseen_before=unseen_before,
            spare=spare,
            has_seen_the_best=has_seen_the_best,
        )

    @property
    def n_unseen(self) -> Int[Array, " N"]:
        return len(self.sums) - 1 - arrays.fold(jnp.add, arrays.ints(self.intervals.is_seen))

    def maximum_with(self, size: Int[Array, " N"]) -> Float[Array, " N"]:
        """The maximum over the successors seen and the best `size` other states, with a total mass of at most 1."""
        lower, widths, ceiling = self.intervals.lower, self.intervals.widths, self.ceiling
        mass = lower.mass + jnp.clip(self.spare - ceiling * jnp.minimum(self.unseen_before, size), 0, widths)
        filled = jnp.minimum(self._states_filled_by(jnp.maximum(1 - arrays.fold(jnp.add, mass), 0)), size)
        return arrays.fold(jnp.add, mass * self.heights) + ceiling * self._best_unseen(filled)

    def maximum_without(self, size: Int[Array, " N"]) -> Float[Array, " N"]:
        """The maximum over all the other states."""
        end = jnp.minimum(size + self._states_filled_by(1.0), self.n_unseen)
        return self.ceiling * (self._best_unseen(end) - self._best_unseen(arrays.floats(size)))

    def _states_filled_by(self, mass: Array | float) -> Float[Array, " N"]:
        """How many states not seen this much mass brings up to their ceiling."""
        return mass / jnp.maximum(self.ceiling, jnp.finfo(self.sums.dtype).tiny)

    def _best_unseen(self, count: Float[Array, " N"]) -> Float[Array, " N"]:
        """The sum of the heights of the best `count` states not seen, the last of which may count in part."""
        whole = arrays.ints(count)
        is_passed = self.unseen_before <= whole
        # Among all states, the next one not seen comes after `whole` such states and the seen ones that were passed.
        rank = whole + arrays.fold(jnp.add, arrays.ints(is_passed))
        seen = arrays.fold(jnp.add, jnp.where(is_passed, self.heights, 0))
        return arrays.take(self.sums, rank) - seen + (count - whole) * arrays.take(self.sorted_heights, rank)


def _merged(rows: Rows) -> Float[Array, "K N"]:
    """The masses, with those of outcomes that lead to one state added up at the first of them."""
    assert rows.successors is not None
    index = jnp.arange(len(rows.mass))[:, None]
    is_same = (rows.successors[:, None] == rows.successors) & (rows.mass[:, None] > 0)
    is_first = ~arrays.fold(jnp.maximum, is_same & (index[:, None] < index)) & (rows.mass > 0)
    return jnp.where(is_first, arrays.fold(jnp.add, jnp.where(is_same, rows.mass[:, None], 0)), 0)
