"""What a phased agent has observed."""

import dataclasses
from typing import Self

import jax
import jax.numpy as jnp
from jaxtyping import Array, Float, Int

from jaxrl_tab.agents.messages import Task
from jaxrl_tab.agents.observations import Observations
from jaxrl_tab.confidence import Rows
from jaxrl_tab.primitives import arrays

_ALWAYS_SPARSE = 8  # Rows of up to so many outcomes are sorted faster on their own than a dense table is.


@jax.tree_util.register_dataclass
@dataclasses.dataclass(frozen=True)
class Statistics:
    """Counts and reward sums so far, with rewards mapped from their range to [0, 1].

    A table costs nothing unless it is read. In the episodic setting the tables pool all steps; `by_step` gives the
    same ones with a first axis of H.
    """

    task: Task
    time: Int[Array, ""]
    """The step about to be played, from 1."""
    _seen: Observations
    _seen_by_step: Observations | None = None

    @property
    def by_step(self) -> Self:
        """The statistics of each step of the episode."""
        return dataclasses.replace(self, _seen=self._seen_by_step or self._seen)

    def at_step(self, step: Array) -> Self:
        """The statistics of one step of the episode, from 0."""
        if self._seen_by_step is None:
            raise ValueError("only the statistics of an episodic run have steps")
        return dataclasses.replace(self, _seen=self._seen_by_step.at_step(step), _seen_by_step=None)

    def since(self, earlier: Self) -> Self:
        """The statistics of an agent that had begun only after `earlier`, which it may keep in its state."""
        by_step = self._seen_by_step and earlier._seen_by_step and self._seen_by_step.since(earlier._seen_by_step)
        time = self.time - earlier.time + 1
        return dataclasses.replace(self, time=time, _seen=self._seen.since(earlier._seen), _seen_by_step=by_step)

    @property
    def visits(self) -> Int[Array, "S A"]:
        """How often each pair has been played."""
        return self._seen.total()

    @property
    def n(self) -> Float[Array, "S A"]:
        """max(1, visits), as a float."""
        return arrays.floats(jnp.maximum(self.visits, 1))

    @property
    def reward_sums(self) -> Float[Array, "S A"]:
        """The sum of the rewards observed."""
        return self._seen.reward_sums

    @property
    def squared_reward_sums(self) -> Float[Array, "S A"]:
        """The sum of their squares."""
        return self._seen.squared_reward_sums

    @property
    def r_hat(self) -> Float[Array, "S A"]:
        """The mean of the rewards observed; 0 if there are none."""
        return self.reward_sums / self.n

    @property
    def reward_variance(self) -> Float[Array, "S A"]:
        """The variance of the rewards observed."""
        return self._seen.squared_deviations(self.r_hat) / self.n

    @property
    def transition_counts(self) -> Int[Array, "S A S"]:
        """How often each pair has led to each state."""
        seen, n_states = self._seen, self.task.n_states
        counts = seen.outcomes.dense_counts(n_states)
        if seen.long_outcomes is None:
            return counts
        by_pair = counts.reshape(*counts.shape[:-3], -1, n_states)
        by_pair = by_pair.at[..., seen.long_pairs, :].add(seen.long_outcomes.dense_counts(n_states), mode="drop")
        return by_pair.reshape(counts.shape)

    @property
    def p_hat(self) -> Float[Array, "S A S"]:
        """The share of visits that led to each state; a row of zeros if there are none."""
        return self.transition_counts / self.n[..., None]

    @property
    def rows(self) -> Rows:
        """`p_hat` in its fastest form, for `l1_ball`, `kl_ball` and `Rows.expectation`."""
        seen, n_states = self._seen, self.task.n_states
        counts, next_states = seen.outcomes.next_state_counts, seen.outcomes.next_states
        # Sparse rows are sorted by comparing all pairs of their outcomes.
        if next_states is None or counts.shape[-1] ** 2 > max(_ALWAYS_SPARSE**2, 4 * n_states):
            return Rows.of(self.p_hat)
        rows = Rows.of(counts / self.n[..., None], next_states)
        if seen.long_outcomes is None or seen.long_pairs is None:
            return rows
        long_counts = seen.long_outcomes.dense_counts(n_states)
        shares = long_counts / arrays.floats(jnp.maximum(arrays.total(long_counts, -1), 1))[..., None]
        n_pairs = self.task.allowed.size
        starts = jnp.arange(0, self.n.size, n_pairs, dtype=jnp.int32)[:, None]  # One for each step.
        places = jnp.where(seen.long_pairs < n_pairs, starts + seen.long_pairs, self.n.size)
        return dataclasses.replace(rows, long=Rows.of(shares.reshape(-1, n_states)), long_places=places.ravel())
