"""Estimates that stop changing once they rest on enough visits, as in R-MAX and its relatives."""

from typing import NamedTuple

import jax.numpy as jnp
from jaxtyping import Array, Bool, Float

from jaxrl_tab.agents.statistics import Statistics
from jaxrl_tab.confidence import Rows


class Knowledge(NamedTuple):
    """The known pairs, with their estimates as they stood when each became known, and the latest of the others."""

    known: Bool[Array, "S A"]
    rows: Rows
    rewards: Float[Array, "S A"]

    @classmethod
    def none(cls, statistics: Statistics) -> "Knowledge":
        """Before any pair is known."""
        return cls(jnp.zeros_like(statistics.task.allowed), statistics.rows, _estimated_rewards(statistics))

    def updated(self, statistics: Statistics, known: Array) -> "Knowledge":
        """With new estimates for the pairs that were unknown until now. `known` broadcasts to (S, A)."""
        rows = self.rows.where(self.known, statistics.rows)
        rewards = jnp.where(self.known, self.rewards, _estimated_rewards(statistics))
        return Knowledge(jnp.broadcast_to(known, self.known.shape), rows, rewards)


def _estimated_rewards(statistics: Statistics) -> Float[Array, "S A"]:
    """Under Gaussian noise a sample mean may leave the range, and would then beat an unknown pair."""
    return jnp.clip(statistics.r_hat, 0, 1)
