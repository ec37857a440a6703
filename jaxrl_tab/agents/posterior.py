"""Samples from the posteriors of the agents that sample a model."""

import dataclasses
from typing import NamedTuple

import jax
import jax.numpy as jnp
from jaxtyping import Array, Float, Int, PRNGKeyArray

from jaxrl_tab.agents.statistics import Statistics
from jaxrl_tab.confidence import Rows
from jaxrl_tab.primitives import arrays, compiling, random

_GAMMA_DRAWS_PER_STICK = 6  # So many Gamma draws take as long as breaking one stick.
_DENSE_STATES = 192  # Up to here a backup is faster on a dense row than on the pieces of a stick.
_SPARE_BREAKS = 5  # Beyond one for each binary digit of a float, since a break halves a stick only on average.
_LARGEST_BOUNDED_VARIANCE = 1 / 4  # Of a number in [0, 1].


class NormalSample(NamedTuple):
    """A sample of mean rewards, in two parts so that an agent can scale the noise."""

    means: Float[Array, "S A"]
    """The means of the posterior."""
    noise: Float[Array, "S A"]
    """The sample less those means."""


class _Pieces(NamedTuple):
    """Pieces of N sticks, each of which is given to a state."""

    lengths: Float[Array, "*pieces N"]
    states: Int[Array, "*pieces N"]


def transitions(key: PRNGKeyArray, statistics: Statistics, prior: float | None) -> Rows:
    """Each pair's transition probabilities, from Dirichlet(prior + counts). A prior of `None` is 1 / S."""
    n_states, p_hat = statistics.task.n_states, statistics.rows
    is_sparse = p_hat.successors is not None and p_hat.long is None
    if prior is None and is_sparse and n_states > len(p_hat.mass) + _GAMMA_DRAWS_PER_STICK:
        rows = _sparse_transitions(key, p_hat, statistics.n, n_states)
        return rows.as_dense(n_states) if n_states <= _DENSE_STATES else rows
    counts = Rows.of(statistics.transition_counts)
    concentration = (1 / n_states if prior is None else prior) + counts.mass
    return dataclasses.replace(counts, mass=dirichlet(key, concentration))


def beta_rewards(key: PRNGKeyArray, statistics: Statistics) -> Float[Array, "S A"]:
    """Mean rewards from a uniform prior, for which a reward r counts as r successes and 1 - r failures."""
    successes = statistics.reward_sums
    failures = jnp.maximum(statistics.visits - successes, 0)
    return dirichlet(key, 1 + jnp.stack([successes, failures]), may_be_small=False)[0]


def normal_rewards(key: PRNGKeyArray, statistics: Statistics) -> NormalSample:
    """Mean rewards from a standard normal prior.

    Rewards are taken to have the variance of the Gaussian noise, but at least what a pair's outcomes alone may cause.
    Without such noise they are taken to have variance 1, as in the code of PSRL's authors.
    """
    std = statistics.task.reward_std
    variance = 1.0 if std is None else jnp.maximum(std**2, _LARGEST_BOUNDED_VARIANCE)
    weight = arrays.floats(statistics.visits) + variance  # The prior weighs as much as `variance` visits.
    return NormalSample(
        means=statistics.reward_sums / weight, noise=jax.random.normal(key, weight.shape) * jnp.sqrt(variance / weight)
    )


def dirichlet(key: PRNGKeyArray, concentration: Array, *, may_be_small: bool = True) -> Array:
    """Dirichlet draws down the first axis: Gamma draws, divided by their sum.

    A concentration of 0 gets probability 0. Any other below 1 needs `may_be_small`. The draws are kept as logarithms,
    since those of a small concentration may all underflow.
    """
    logs = random.log_gamma(key, concentration, may_be_small=may_be_small)
    logs = compiling.materialized(jnp.where(concentration > 0, logs, -jnp.inf))
    weights = jnp.exp(logs - arrays.fold(jnp.maximum, logs))
    return weights / arrays.fold(jnp.add, weights)


def _sparse_transitions(key: PRNGKeyArray, p_hat: Rows, n: Float[Array, "S A"], n_states: int) -> Rows:
    """Dirichlet(1 / S + counts), without S draws for each pair.

    It splits its probability by Dirichlet(1, counts) between the prior and the next states seen. The prior's share is
    then spread over the states by Dirichlet(1 / S), whatever has been seen.
    """
    assert p_hat.successors is not None
    counts = jnp.round(p_hat.mass * p_hat.per_row(n))
    share_key, stick_key = jax.random.split(key)
    shares = dirichlet(share_key, jnp.concatenate([jnp.ones_like(counts[:1]), counts]), may_be_small=False)
    pieces = _broken_stick(stick_key, shares[0], n_states)
    probabilities = jnp.concatenate([shares[1:], pieces.lengths])
    return Rows(probabilities, jnp.concatenate([p_hat.successors, pieces.states]), p_hat.shape)


def _broken_stick(key: PRNGKeyArray, length: Float[Array, " N"], n_states: int) -> _Pieces:
    """Dirichlet(1 / S) by Sethuraman's construction: again and again, give a uniform share to a uniform state.

    Each break halves what is left, on average. So after as many as a float has digits, and a few more, the last piece
    is a rounding error.
    """
    key, n_pieces = compiling.materialized(key), jnp.finfo(length.dtype).nmant + _SPARE_BREAKS

    def break_off(left: Float[Array, " N"], number: Array) -> tuple[Float[Array, " N"], _Pieces]:
        fractions, states = compiling.as_one_kernel(
            lambda: random.uniforms_and_indices(key, number, len(left), n_states)
        )
        kept = jnp.where(number < n_pieces - 1, left * fractions, 0)  # The last piece is all that is left.
        return kept, _Pieces(left - kept, states)

    _, pieces = compiling.scan(break_off, length, jnp.arange(n_pieces, dtype=jnp.uint32))
    return pieces
