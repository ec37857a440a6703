"""The law of a reward, given its mean. This is the one place that knows the kinds of reward noise.

Bernoulli noise splits each outcome into two *payouts*, so such a reward needs no draw of its own. Gaussian noise does
not affect the walk, so it is drawn afterwards, for many steps at once.
"""

from typing import NamedTuple

import jax
import jax.numpy as jnp
from jaxtyping import Array, Float

from jaxrl_tab import checks
from jaxrl_tab.agents.observations import Observations, RewardSums
from jaxrl_tab.mdp import Model
from jaxrl_tab.primitives import arrays, compiling, random


class Payouts(NamedTuple):
    """The rewards that some outcomes can pay, before any Gaussian noise."""

    probabilities: Float[Array, "*rows payouts K"]
    """Of the outcome and the payout together."""
    amounts: Float[Array, "*rows payouts K"]


def n_payouts(model: Model) -> int:
    """How many rewards each outcome can pay."""
    return 2 if model.reward_noise == "bernoulli" else 1


def payouts(model: Model, probabilities: Float[Array, "*rows K"], means: Float[Array, "*rows #K"]) -> Payouts:
    """The payouts of some of a model's outcomes."""
    xp = checks.namespace(model.reward_range, probabilities, means)
    probabilities, means = (table[..., None, :] for table in xp.broadcast_arrays(probabilities, means))
    if n_payouts(model) == 1:
        return Payouts(probabilities, means)
    shares = in_unit_range(model, means)
    probabilities = probabilities * xp.concatenate([1 - shares, shares], -2)
    return Payouts(probabilities, xp.broadcast_to(model.reward_range[:, None], probabilities.shape))


def in_unit_range(model: Model, rewards: Array) -> Array:
    """Rewards mapped from the model's range to [0, 1], as agents see them."""
    low, high = model.reward_range[0], model.reward_range[1]
    return ((rewards - low) / (high - low)).clip(0, 1)


def unit_std(model: Model) -> Float[Array, ""] | None:
    """The deviation of Gaussian noise as agents see it, if the model has any."""
    return None if model.reward_std is None else model.reward_std / (model.reward_range[1] - model.reward_range[0])


def noise_of_steps(std: Array, means: Array, normals: Array) -> RewardSums:
    """What Gaussian noise adds to some single rewards, and to their squares."""
    noise = std * normals
    return RewardSums(noise, noise * (2 * means + noise))


def noise_of_visits(std: Array, visits: Observations, key: Array) -> RewardSums:
    """The sum of `noise_of_steps` over all the visits to each pair, from three draws.

    The n normal numbers of a pair are a vector, whose parts along any perpendicular directions are independent.
    Along (1, ..., 1) lies their sum, and along the means' deviations from their average lies the only other part that
    meets the means. The other n - 2 directions count only by their squared length, which is chi-squared.
    """
    n = arrays.floats(visits.total())
    average = visits.reward_sums / jnp.maximum(n, 1)
    normal_key, rest_key = jax.random.split(key)
    normals = random.normals(jax.random.bits(normal_key, (2, *n.shape), jnp.uint32))
    along_ones, along_means = arrays.floats(compiling.materialized(normals))  # Computed twice, they might round apart.
    along_ones, along_means = jnp.where(n > 0, along_ones, 0), jnp.where(n > 1, along_means, 0)
    rest = jnp.where(n > 2, 2 * jnp.exp(random.log_gamma(rest_key, jnp.maximum(n - 2, 1) / 2)), 0)

    sums = std * jnp.sqrt(n) * along_ones
    with_means = average * sums + std * jnp.sqrt(visits.squared_deviations(average)) * along_means
    return RewardSums(sums, 2 * with_means + std**2 * (along_ones**2 + along_means**2 + rest))
