"""What an agent has seen, in the compact form in which the simulator hands it over. `Statistics` reads it."""

from collections.abc import Callable
from typing import NamedTuple

import jax
import jax.numpy as jnp
from jaxtyping import Array, Float, Int

from jaxrl_tab import checks
from jaxrl_tab.primitives import arrays

_FEW_OUTCOMES = 16  # Up to here, comparing each with every state is faster than adding them up one by one.


class Outcomes(NamedTuple):
    """How often each outcome has occurred. A row holds the K outcomes of one pair.

    An outcome has one payout, or two under Bernoulli noise, and each payout is counted apart.
    """

    counts: Int[Array, "*rows payouts K"]
    rewards: Float[Array, "*rows payouts K"]
    next_states: Int[Array, "*rows K"] | None
    """`None` if outcome k leads to state k."""

    def hiding_the_unseen(self) -> "Outcomes":
        """With zeros for the outcomes that have not occurred, so that the storage cannot give the model away."""
        seen = self.counts > 0
        next_states = self.next_states
        if next_states is not None:
            next_states = jnp.where(arrays.fold(jnp.maximum, seen, -2), next_states, 0)
        return Outcomes(self.counts, jnp.where(seen, self.rewards, 0), next_states)

    def pooled(self) -> "Outcomes":
        """Pool several models: their axis, the first, goes away, and each row holds the outcomes of all of them."""

        def joined(table: Array) -> Array:
            return jnp.moveaxis(table, 0, -2).reshape(*table.shape[1:-1], -1)

        shape = self.next_state_counts.shape
        next_states = jnp.arange(shape[-1], dtype=jnp.int32) if self.next_states is None else self.next_states
        return Outcomes(
            counts=joined(self.counts),
            rewards=joined(jnp.broadcast_to(self.rewards, self.counts.shape)),
            next_states=joined(jnp.broadcast_to(next_states, shape)),
        )

    @property
    def next_state_counts(self) -> Int[Array, "*rows K"]:
        """How often each outcome has occurred, whatever it paid."""
        return arrays.fold(jnp.add, self.counts, -2)

    def dense_counts(self, n_states: int) -> Int[Array, "*rows S"]:
        """How often each row has led to each state."""
        counts = self.next_state_counts
        if self.next_states is None:
            return counts
        *rows, n_outcomes = counts.shape
        checks.table("this agent's dense table of transitions", *rows, n_states)
        if n_outcomes <= _FEW_OUTCOMES:
            leads_there = self.next_states[..., None] == jnp.arange(n_states, dtype=jnp.int32)
            return arrays.fold(jnp.add, jnp.where(leads_there, counts[..., None], 0), -2)
        row_starts = n_states * jnp.arange(counts.size // n_outcomes, dtype=jnp.int32).reshape(*rows, 1)
        table = jnp.zeros(row_starts.size * n_states, counts.dtype)
        return arrays.scatter_add(table, row_starts + self.next_states, counts).reshape(*rows, n_states)


class RewardSums(NamedTuple):
    """Each pair's sum of some rewards, and of their squares."""

    sums: Float[Array, "*H S A"]
    squares: Float[Array, "*H S A"]


class Observations(NamedTuple):
    """All that has been seen of each pair, perhaps with a first axis for the steps of an episode."""

    outcomes: Outcomes
    """One row for each pair."""
    extra_rewards: RewardSums | None = None
    """The part of the rewards that `outcomes` does not list, such as Gaussian noise."""
    long_outcomes: Outcomes | None = None
    """One row for each of the few pairs that have too many outcomes for the first table."""
    long_pairs: Int[Array, " D"] | None = None
    """Those pairs, as state * A + action. S * A stands for one that has not been tried."""

    def total(self, term: Callable[[Array, Array], Array] | None = None, means: Array | float = 0.0) -> Array:
        """For each pair, the sum over its visits of `term(the reward, the pair's entry of means)`; by default, of 1."""

        def of_rows(rows: Outcomes, means: Array) -> Array:
            terms = rows.counts if term is None else rows.counts * term(rows.rewards, means[..., None, None])
            return arrays.fold(jnp.add, arrays.fold(jnp.add, terms, -2), -1)

        means = jnp.broadcast_to(means, self.outcomes.counts.shape[:-2])
        totals = of_rows(self.outcomes, means)
        if self.long_outcomes is None or self.long_pairs is None:
            return totals
        by_pair = (*totals.shape[:-2], -1)  # With one axis for states and actions, which `long_pairs` indexes.
        long_means = jnp.take(means.reshape(by_pair), self.long_pairs, -1, mode="clip")
        long_totals = of_rows(self.long_outcomes, long_means)
        return totals.reshape(by_pair).at[..., self.long_pairs].add(long_totals, mode="drop").reshape(totals.shape)

    @property
    def reward_sums(self) -> Float[Array, "*H S A"]:
        listed = self.total(lambda reward, _: reward)
        return listed if self.extra_rewards is None else listed + self.extra_rewards.sums

    @property
    def squared_reward_sums(self) -> Float[Array, "*H S A"]:
        listed = self.total(lambda reward, _: reward**2)
        return listed if self.extra_rewards is None else listed + self.extra_rewards.squares

    def squared_deviations(self, means: Float[Array, "*H S A"]) -> Float[Array, "*H S A"]:
        """Each pair's sum of (reward - mean)^2."""
        listed = self.total(lambda reward, mean: (reward - mean) ** 2, means)
        if self.extra_rewards is None:
            return listed
        return jnp.maximum(listed + self.extra_rewards.squares - 2 * means * self.extra_rewards.sums, 0)

    def with_outcomes(self, change: Callable[[Outcomes], Outcomes]) -> "Observations":
        """With one change to both tables of outcomes."""
        long_outcomes = self.long_outcomes and change(self.long_outcomes)
        return self._replace(outcomes=change(self.outcomes), long_outcomes=long_outcomes)

    def at_step(self, step: Array) -> "Observations":
        """What has been seen at one step of the episode. Only `long_pairs` is the same for all steps."""
        of_step = jax.tree.map(lambda table: arrays.take(table, step), self._replace(long_pairs=None))
        return of_step._replace(long_pairs=self.long_pairs)

    def since(self, earlier: "Observations") -> "Observations":
        """What has been seen after some earlier observations of the same run."""

        def newer(now: Outcomes, then: Outcomes) -> Outcomes:
            return now._replace(counts=now.counts - then.counts)

        recent = self._replace(outcomes=newer(self.outcomes, earlier.outcomes))
        if self.long_outcomes and earlier.long_outcomes:
            recent = recent._replace(long_outcomes=newer(self.long_outcomes, earlier.long_outcomes))
        if self.extra_rewards and earlier.extra_rewards:
            recent = recent._replace(
                extra_rewards=RewardSums(*map(jnp.subtract, self.extra_rewards, earlier.extra_rewards))
            )
        return recent
