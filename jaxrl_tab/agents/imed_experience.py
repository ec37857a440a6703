"""What IMED-RL remembers of its transitions. It keeps all tuning for speed and accuracy out of the agent's rule."""

from typing import NamedTuple

import jax.numpy as jnp
from jaxtyping import Array, Bool, Float, Int

from jaxrl_tab import checks
from jaxrl_tab.agents.messages import Task, Transition
from jaxrl_tab.primitives import arrays

# Every pair starts with one made-up observation, which pays this and leads to a uniformly random state.
_PRIOR_REWARD = 0.5


class RewardSummary(NamedTuple):
    """The rewards that a pair has paid on its way to each next state."""

    excess: Float[Array, "*A S"]
    """The sum of their excess over the least. Unlike their own sum, it never rounds if the reward is constant."""
    rounded_away: Float[Array, "*A S"]
    """What rounding has so far kept out of that sum."""
    least: Float[Array, "*A S"]
    largest: Float[Array, "*A S"]

    def added(self, reward: Float[Array, ""], arrived: Bool[Array, " S"], counts: Int[Array, " S"]) -> "RewardSummary":
        """With one more reward, for the next state marked in `arrived`. `counts` are those before it."""
        least = jnp.where(arrived, jnp.where(counts > 0, jnp.minimum(self.least, reward), reward), self.least)
        largest = jnp.where(arrived, jnp.maximum(self.largest, reward), self.largest)
        # A new least raises the excess of all the earlier rewards.
        increase = self.rounded_away + counts * (self.least - least) + jnp.where(arrived, reward - least, 0)
        # Kahan's summation: after millions of visits, a plain float32 sum would round most of each reward away.
        excess = self.excess + increase
        return RewardSummary(excess, rounded_away=increase - (excess - self.excess), least=least, largest=largest)


class Distributions(NamedTuple):
    """For each action, a distribution on K points."""

    probabilities: Float[Array, "K A"]
    points: Float[Array, "K A"]

    def expectation(self, at_points: Float[Array, "K A"]) -> Float[Array, " A"]:
        """The mean of a function, from its value at each point."""
        return arrays.fold(jnp.add, self.probabilities * at_points)


class Experience(NamedTuple):
    """All the transitions so far, and the model that they suggest."""

    visits: Int[Array, "S A"]
    counts: Int[Array, "S A S"]
    rewards: Float[Array, "S A 4 S"]
    """Each pair's `RewardSummary`, stacked so that a step reads and writes it in one piece."""
    p_hat: Float[Array, "S S A"]
    """With the next state as the first axis, down which a sum is fastest."""
    r_hat: Float[Array, "S A"]

    @classmethod
    def none(cls, task: Task) -> "Experience":
        """Before the first step."""
        n_states, n_summaries = task.n_states, len(RewardSummary._fields)
        n_tables = n_summaries + 2  # With `counts` and `p_hat`.
        checks.table("IMED-RL's dense table of transitions", *task.sizes, n_states, n_tables)
        return cls(
            visits=jnp.zeros(task.sizes, int),
            counts=jnp.zeros((*task.sizes, n_states), int),
            rewards=jnp.zeros((*task.sizes, n_summaries, n_states)),
            p_hat=jnp.full((n_states, *task.sizes), 1 / n_states),
            r_hat=jnp.full(task.sizes, _PRIOR_REWARD),
        )

    def added(self, transition: Transition) -> "Experience":
        """With one more transition."""
        (n_states, n_actions), pair = transition.task.sizes, (transition.state, transition.action)
        arrived = jnp.arange(n_states) == transition.next_state
        counts = arrays.take(self.counts, *pair)
        rewards = RewardSummary(*arrays.take(self.rewards, *pair)).added(transition.reward, arrived, counts)
        counts = counts + arrived
        visits = counts.sum()

        p_hat = (counts + 1 / n_states) / (visits + 1)
        r_hat = (_PRIOR_REWARD + (counts * rewards.least + rewards.excess).sum()) / (visits + 1)
        is_pair = (jnp.arange(n_states)[:, None] == transition.state) & (jnp.arange(n_actions) == transition.action)
        return Experience(
            visits=arrays.put(self.visits, pair, visits),
            counts=arrays.put(self.counts, pair, counts),
            rewards=arrays.put(self.rewards, pair, jnp.stack(rewards)),
            p_hat=jnp.where(is_pair, p_hat[:, None, None], self.p_hat),
            r_hat=arrays.put(self.r_hat, pair, r_hat),
        )

    def visits_in(self, state: Int[Array, ""]) -> Int[Array, " A"]:
        """How often each action has been played in a state."""
        return arrays.take(self.visits, state)

    def next_value(self, values: Float[Array, " S"]) -> Float[Array, "S A"]:
        """p_hat @ values."""
        return arrays.fold(jnp.add, self.p_hat * values[:, None, None])

    def returns(self, state: Int[Array, ""], bias: Float[Array, " S"]) -> Distributions:
        """The observed distribution of reward + bias(next state), for each action of a state.

        The rewards on the way to one next state are taken to lie at their least and their largest, in the proportion
        that gives their mean. That is exact if they have at most two values. The made-up observation is a third point.
        """
        counts, stacked = arrays.take(self.counts, state), arrays.take(self.rewards, state)
        excess, least, largest = stacked[:, 0], stacked[:, 2], stacked[:, 3]  # In the order of `RewardSummary`.
        times_largest = jnp.minimum(excess / jnp.where(largest > least, largest - least, 1), counts)
        ones = jnp.ones_like(least)
        weights = jnp.hstack([counts - times_largest, times_largest, ones / len(bias)])
        points = jnp.hstack([least + bias, largest + bias, _PRIOR_REWARD * ones + bias])
        return Distributions(probabilities=weights.T / (self.visits_in(state) + 1), points=points.T)
