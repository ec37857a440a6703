"""Samples from the posteriors of the agents that sample a model."""

import dataclasses
from typing import Any

import jax
import jax.numpy as jnp
from jaxtyping import Array, Float, Int

from jaxrl_tab.agents.statistics import Statistics
from jaxrl_tab.confidence import Rows
from jaxrl_tab.primitives import arrays, compiling, random

_GAMMAS_WORTH_A_STICK = 6  # So many Gamma draws take as long as breaking one stick.
_DENSE_STATES = 192  # Up to here a backup is faster on a dense row than on the pieces of a stick.


def transitions(key: Array, statistics: Statistics, prior: Any) -> Rows:
    """Each pair's row from Dirichlet(prior + counts). A prior of `None` is 1 / S."""
    n_states, seen = statistics.task.n_states, statistics.rows
    is_sparse = seen.successors is not None and seen.long is None
    if prior is None and is_sparse and n_states > len(seen.mass) + _GAMMAS_WORTH_A_STICK:
        rows = _under_the_default_prior(key, seen, jnp.round(seen.mass * seen.per_row(statistics.n)), n_states)
        return rows.as_dense(n_states) if n_states <= _DENSE_STATES else rows
    counts = Rows.of(statistics.transition_counts)
    return dataclasses.replace(counts, mass=dirichlet(key, (1 / n_states if prior is None else prior) + counts.mass))


def beta_rewards(key: Array, statistics: Statistics) -> Float[Array, "S A"]:
    """Mean rewards from a uniform prior, which each reward r has updated by (r, 1 - r)."""
    paid = statistics.reward_sums
    return dirichlet(key, 1 + jnp.stack([paid, jnp.maximum(statistics.visits - paid, 0)]), may_be_small=False)[0]


def normal_rewards(key: Array, statistics: Statistics) -> tuple[Array, Array]:
    """The posterior means of the rewards under a standard normal prior, and a sample's distances from them.

    Rewards are taken to have the variance of the Gaussian noise, but at least the 1/4 that a pair's outcomes alone
    may cause. Without such noise they are taken to have variance 1, as in the authors' code.
    """
    std = statistics.task.reward_std
    variance = 1.0 if std is None else jnp.maximum(std**2, 1 / 4)
    weight = arrays.floats(statistics.visits) + variance
    return statistics.reward_sums / weight, jax.random.normal(key, weight.shape) * jnp.sqrt(variance / weight)


def dirichlet(key: Array, concentration: Array, *, may_be_small: bool = True) -> Array:
    """Draws down the first axis. A concentration of 0 gets no mass. Others need `may_be_small` if below 1."""
    logs = random.log_gamma(key, concentration, may_be_small=may_be_small)
    logs = compiling.materialized(jnp.where(concentration > 0, logs, -jnp.inf))
    weights = jnp.exp(logs - arrays.fold(jnp.maximum, logs))
    return weights / arrays.fold(jnp.add, weights)


def _under_the_default_prior(key: Array, seen: Rows, counts: Float[Array, "K N"], n_states: int) -> Rows:
    """Dirichlet(1 / S + counts) without S draws.

    It splits its mass by Dirichlet(1, counts) between the prior and the successors seen. The prior's share is then
    spread over the states by Dirichlet(1 / S), whatever has been seen.
    """
    assert seen.successors is not None
    share_key, stick_key = jax.random.split(key)
    shares = dirichlet(share_key, jnp.concatenate([jnp.ones_like(counts[:1]), counts]), may_be_small=False)
    pieces, states = _broken_stick(stick_key, shares[0], n_states)
    return Rows(jnp.concatenate([shares[1:], pieces]), jnp.concatenate([seen.successors, states]), seen.shape)


def _broken_stick(key: Array, length: Float[Array, " N"], n_states: int) -> tuple[Array, Int[Array, "pieces N"]]:
    """Dirichlet(1 / S) by Sethuraman's construction: again and again, give a uniform share to a uniform state.

    Each break halves what is left, on average. So after as many as a float has digits, and a few more, the last piece
    is a rounding error.
    """
    key, n_pieces = compiling.materialized(key), jnp.finfo(length.dtype).nmant + 5

    def snap(left: Array, piece: Array) -> tuple[Array, tuple[Array, Array]]:
        fractions, states = compiling.as_one_kernel(
            lambda: random.uniforms_and_indices(key, piece, len(left), n_states)
        )
        kept = jnp.where(piece < n_pieces - 1, left * fractions, 0)
        return kept, (left - kept, states)

    return compiling.scan(snap, length, jnp.arange(n_pieces, dtype=jnp.uint32))[1]
