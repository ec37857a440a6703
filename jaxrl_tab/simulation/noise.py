"""Keeping a run's Gaussian noise up to date with its counts."""

from typing import NamedTuple

import jax
import jax.numpy as jnp
from jaxtyping import Array, Float, Int

from jaxrl_tab.agents.observations import RewardSums
from jaxrl_tab.primitives import arrays, random
from jaxrl_tab.simulation import rewards
from jaxrl_tab.simulation.sampler import Sampler

_SUBSTREAM = 3  # Of the environment's words, apart from those that draw moves, actions and starts.


class Noise(NamedTuple):
    """What noise has added to the unit rewards so far."""

    total: Float[Array, ""]
    by_pair: RewardSums | None
    """For a phased agent. A step agent keeps its own sums."""
    covered: Int[Array, "*H places"] | None
    """The counts whose noise has been drawn. `None` if each step draws its own at once."""

    @classmethod
    def of_phased_agent(cls, sampler: Sampler, counts: Array) -> "Noise":
        """Before any step."""
        zeros = jnp.zeros(sampler.visits(counts).shape)
        return cls(jnp.zeros(()), RewardSums(zeros, zeros), counts)

    def caught_up(self, sampler: Sampler, counts: Array, words: random.Stream) -> "Noise":
        """With the noise of all the steps since the last call. `words` are those of the current time.

        It is called before a plan and at a stop, which no pause can move, so a run's bits do not depend on its pace.
        """
        if self.covered is None:
            return self
        assert sampler.unit_std is not None and self.by_pair is not None
        visits, key = sampler.observations(counts - self.covered), random.as_key(words.keys())
        new = rewards.noise_of_visits(sampler.unit_std, visits, key)
        return Noise(self.total + arrays.sum_all(new.sums), RewardSums(*map(jnp.add, self.by_pair, new)), counts)

    def with_steps(self, sampler: Sampler, pairs: Array, means: Array, normals: Array) -> "Noise":
        """With the noise of some single steps. `pairs` index the flattened tables."""
        assert sampler.unit_std is not None and self.by_pair is not None
        new = rewards.noise_of_steps(sampler.unit_std, means, normals)
        by_pair = jax.tree.map(
            lambda old, added: arrays.scatter_add(old.ravel(), pairs, added).reshape(old.shape), self.by_pair, new
        )
        return self._replace(total=self.total + arrays.sum_all(new.sums), by_pair=by_pair)


def normals(words: random.Stream, times: Array) -> Array:
    """The standard normal numbers of the steps at these times from now."""
    return random.normals(words.words(times, _SUBSTREAM))
