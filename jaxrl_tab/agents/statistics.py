"""What a phased agent has observed."""

import dataclasses
from typing import Self

import jax
import jax.numpy as jnp
from jaxtyping import Array, Float, Int

from jaxrl_tab.agents.messages import Task
from jaxrl_tab.agents.observations import Observations, Outcomes
from jaxrl_tab.confidence import Rows
from jaxrl_tab.primitives import arrays

_ALWAYS_SPARSE = 8  # Rows of up to so many outcomes are sorted faster on their own than a dense table is.
_COMPARISONS_PER_STATE = 4  # Longer rows stay sparse while sorting one takes no more comparisons than this.


@jax.tree_util.register_dataclass
@dataclasses.dataclass(frozen=True)
class Statistics:
    """All that a phased agent has observed since its run began. The simulator makes it.

    Rewards are mapped from the model's reward range to [0, 1]. A table costs nothing unless it is read. In the episodic
    setting the tables pool all steps of an episode, and `by_step` has the same ones with a first axis of H.

    Examples:
        An agent can report what it sees. This one plays action 1, whose reward of 0.9 is 0.45 of the way up the range:

        >>> class Watcher(jt.agents.PhasedAgent):
        ...     def plan(self, agent_state, statistics, key):
        ...         return agent_state, jt.agents.Plan(jnp.array([1]))
        ...     def report(self, agent_state, statistics):
        ...         return {"n": statistics.n, "r_hat": statistics.r_hat}
        >>> bandit = jt.MDP.from_arrays([[[1], [1]]], [[0.1, 0.9]], reward_range=(0, 2))
        >>> reports = jt.simulate(Watcher(), bandit, jax.random.key(0), steps=300).reports
        >>> print(reports["n"][-1], np.round(np.asarray(reports["r_hat"][-1]), 2))
        [[  1. 300.]] [[0.   0.45]]
    """

    task: Task
    """The sizes, the allowed actions and the length of the run."""
    time: Int[Array, ""]
    """The step of the run that is about to be played, from 1. In episodes, `(time - 1) // H` of them are over."""
    _seen: Observations
    _seen_by_step: Observations | None = None

    @property
    def by_step(self) -> Self:
        """The same tables for each step of an episode apart. For example, `by_step.visits` has shape (H, S, A)."""
        return dataclasses.replace(self, _seen=self._seen_by_step or self._seen)

    def at_step(self, step: Int[Array, ""]) -> Self:
        """The statistics of one step of the episode.

        Args:
            step: From 0 to H - 1. It may be traced.

        Returns:
            Tables that count only what was played at that step.

        Raises:
            ValueError: If the run is not episodic.
        """
        if self._seen_by_step is None:
            raise ValueError("only the statistics of an episodic run have steps")
        return dataclasses.replace(self, _seen=self._seen_by_step.at_step(step), _seen_by_step=None)

    def since(self, earlier: Self) -> Self:
        """Forget the past.

        Args:
            earlier: Statistics from earlier in the same run, which the agent has kept in its state.

        Returns:
            Tables that count only what has been played since, and a `time` that is counted from then.
        """
        by_step = None
        if self._seen_by_step and earlier._seen_by_step:
            by_step = self._seen_by_step.since(earlier._seen_by_step)
        time = self.time - earlier.time + 1
        return dataclasses.replace(self, time=time, _seen=self._seen.since(earlier._seen), _seen_by_step=by_step)

    @property
    def visits(self) -> Int[Array, "S A"]:
        """How often each pair has been played."""
        return self._seen.total()

    @property
    def n(self) -> Float[Array, "S A"]:
        """`max(1, visits)` as a float, by which it is safe to divide."""
        return arrays.floats(jnp.maximum(self.visits, 1))

    @property
    def reward_sums(self) -> Float[Array, "S A"]:
        """The sum of the rewards observed."""
        return self._seen.reward_sums

    @property
    def squared_reward_sums(self) -> Float[Array, "S A"]:
        """The sum of the squares of the rewards observed."""
        return self._seen.squared_reward_sums

    @property
    def r_hat(self) -> Float[Array, "S A"]:
        """The mean of the rewards observed; 0 if there are none."""
        return self.reward_sums / self.n

    @property
    def reward_variance(self) -> Float[Array, "S A"]:
        """The variance of the rewards observed, with `n` as the divisor."""
        return self._seen.squared_deviations(self.r_hat) / self.n

    @property
    def transition_counts(self) -> Int[Array, "S A S"]:
        """How often each pair has led to each state, indexed by state, action and next state."""
        seen, n_states = self._seen, self.task.n_states
        counts = seen.outcomes.dense_counts(n_states)
        if seen.long_outcomes is None:
            return counts
        by_pair = counts.reshape(*counts.shape[:-3], -1, n_states)
        by_pair = by_pair.at[..., seen.long_pairs, :].add(seen.long_outcomes.dense_counts(n_states), mode="drop")
        return by_pair.reshape(counts.shape)

    @property
    def p_hat(self) -> Float[Array, "S A S"]:
        """The share of a pair's visits that led to each state; a row of zeros if there are none."""
        return self.transition_counts / self.n[..., None]

    @property
    def rows(self) -> Rows:
        """`p_hat` in its fastest form, for `l1_ball` and `kl_ball`. `rows.expectation(values)` is `p_hat @ values`."""
        seen, n_states = self._seen, self.task.n_states
        counts, next_states = seen.outcomes.next_state_counts, seen.outcomes.next_states
        # Sorting a sparse row compares each of its outcomes with every other.
        comparisons = counts.shape[-1] ** 2
        if next_states is None or comparisons > max(_ALWAYS_SPARSE**2, _COMPARISONS_PER_STATE * n_states):
            return Rows.of(self.p_hat)
        rows = Rows.of(counts / self.n[..., None], next_states)
        if seen.long_outcomes is None or seen.long_pairs is None:
            return rows
        return self._with_long_rows(rows, seen.long_outcomes, seen.long_pairs)

    def _with_long_rows(self, rows: Rows, long_outcomes: Outcomes, long_pairs: Int[Array, " D"]) -> Rows:
        """Add a dense row for each of the few pairs that have too many outcomes for a sparse one."""
        n_states, n_pairs = self.task.n_states, self.task.allowed.size
        long_counts = long_outcomes.dense_counts(n_states)
        shares = long_counts / arrays.floats(jnp.maximum(arrays.total(long_counts, -1), 1))[..., None]
        n_rows = self.n.size  # H times `n_pairs`, in the tables of `by_step`.
        first_row_of_step = jnp.arange(0, n_rows, n_pairs, dtype=jnp.int32)[:, None]
        places = jnp.where(long_pairs < n_pairs, first_row_of_step + long_pairs, n_rows)  # An untried pair has none.
        return dataclasses.replace(rows, long=Rows.of(shares.reshape(-1, n_states)), long_places=places.ravel())
