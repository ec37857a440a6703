"""Estimates that stop changing once they rest on enough visits, as in R-MAX and its relatives."""

from typing import NamedTuple

import jax.numpy as jnp
from jaxtyping import Array, Bool, Float

from jaxrl_tab.agents.statistics import Statistics
from jaxrl_tab.confidence import Rows


class Knowledge(NamedTuple):
    """An estimated model. A known pair's estimates date from when it became known; others are the latest."""

    known: Bool[Array, "S A"]
    rows: Rows
    """The estimated transition probabilities."""
    rewards: Float[Array, "S A"]
    """The estimated mean rewards."""

    @classmethod
    def none(cls, statistics: Statistics) -> "Knowledge":
        """Before any pair is known."""
        return cls(jnp.zeros_like(statistics.task.allowed), statistics.rows, _estimated_rewards(statistics))

    def updated(self, statistics: Statistics, known: Bool[Array, "S _"]) -> "Knowledge":
        """With new estimates for the pairs that were unknown until now. `known` is (S, A), or (S, 1) for states."""
        rows = self.rows.where(self.known, statistics.rows)
        rewards = jnp.where(self.known, self.rewards, _estimated_rewards(statistics))
        return Knowledge(jnp.broadcast_to(known, self.known.shape), rows, rewards)


def _estimated_rewards(statistics: Statistics) -> Float[Array, "S A"]:
    """Under Gaussian noise a sample mean may leave the range, and would then beat an unknown pair."""
    return jnp.clip(statistics.r_hat, 0, 1)
