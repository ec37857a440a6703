"""The Markov chain that a policy leaves of a model, and a walk on it."""

from typing import NamedTuple

import jax.numpy as jnp
from jaxtyping import Array, Float, Int

from jaxrl_tab.planning import policies
from jaxrl_tab.primitives import arrays, random
from jaxrl_tab.simulation import sampling
from jaxrl_tab.simulation.sampler import Sampler
from jaxrl_tab.simulation.sampling import AliasTable


class Chain(NamedTuple):
    """Each state has J outcomes, in equal runs called *slots*: one for each action that it may play.

    A deterministic policy has one slot. A randomised one has a slot for every action, padded to a power of two, so
    that one draw picks the action and its outcome together.
    """

    probabilities: Float[Array, "S J"]
    next_states: Int[Array, "S J"]
    slot_probabilities: Float[Array, "S slots"]

    @classmethod
    def of(cls, sampler: Sampler, policy: Array) -> "Chain":
        """The chain of a stationary policy."""
        probabilities, next_states = sampler.padded_outcomes()
        if policies.is_deterministic(policy):
            return cls(arrays.pick(probabilities, policy), arrays.pick(next_states, policy), jnp.ones((len(policy), 1)))
        joint = policy[..., None] * probabilities, next_states
        probabilities, next_states = (sampling.pad(table, 1).reshape(len(policy), -1) for table in joint)
        return cls(probabilities, next_states, sampling.pad(policy))

    @property
    def n_states(self) -> int:
        return len(self.probabilities)

    def by_slot(self, counts: Int[Array, "S J"]) -> Int[Array, "S slots"]:
        """Add up the counts of each slot's outcomes."""
        return arrays.fold(jnp.add, counts.reshape(*self.slot_probabilities.shape, -1), -1)

    def arrivals(self, counts: Int[Array, "S J"]) -> Int[Array, " S"]:
        """How often these outcomes enter each state."""
        return arrays.scatter_add(jnp.zeros(self.n_states, counts.dtype), self.next_states, counts)


def alias_table(sampler: Sampler, policy: Array, chain: Chain) -> AliasTable:
    """The table from which one word draws one step of a policy's chain."""
    if policies.is_deterministic(policy):
        return sampler.moves.rows(jnp.arange(chain.n_states, dtype=jnp.int32) * sampler.n_actions + policy)
    return sampling.alias_table(chain.probabilities, chain.next_states)


def to_slots(table: Int[Array, "S A"], policy: Array) -> Int[Array, "S slots"]:
    """The entries of a table of pairs that belong to a policy's slots."""
    return arrays.pick(table, policy)[:, None] if policies.is_deterministic(policy) else sampling.pad(table)


def to_pairs(table: Int[Array, "S slots ..."], policy: Array, n_actions: int) -> Int[Array, "S A ..."]:
    """Undo `to_slots`, with zeros for the actions that the policy does not play."""
    if not policies.is_deterministic(policy):
        return table[:, :n_actions]
    played = policy[:, None] == jnp.arange(n_actions, dtype=policy.dtype)
    return jnp.where(jnp.expand_dims(played, range(2, table.ndim)), table, 0)


class Walk(NamedTuple):
    """A walk in progress. It ends when its steps run out, or when it draws a slot whose budget is spent."""

    state: Int[Array, ""]
    steps_left: Int[Array, ""]
    budget: Int[Array, " S*slots"]
    """How many more times each slot may be played."""
    counts: Int[Array, " S*J"]
    refused: Int[Array, ""]
    """The place in `counts` of the step that a spent budget has refused; -1 until there is one."""
    stream: random.Stream
    """The random words that are still unused."""

    @property
    def is_running(self) -> Array:
        return (self.steps_left > 0) & (self.refused < 0)
