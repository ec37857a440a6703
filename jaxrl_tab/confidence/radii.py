"""Confidence radii, for rewards in [0, 1]. `n` is max(1, visits), and time counts from 1.

Products of sizes are taken as floats, since they may not fit a 32-bit integer.
"""

import math
from typing import Any

import jax
import jax.numpy as jnp
from jaxtyping import Array

from jaxrl_tab.primitives import arrays, compiling, roots

_PEELING = 1.12


def ucrl2(n: Array, time: Any, n_states: int, n_actions: int, delta: Any) -> tuple[Array, Array]:
    """Reward and L1 radii of Jaksch, Ortner and Auer (2010)."""
    log_ratio = jnp.log(2.0 * n_actions * time) - jnp.log(delta)
    return jnp.sqrt(3.5 * (log_ratio + math.log(n_states)) / n), jnp.sqrt(14 * n_states * log_ratio / n)


def laplace(n: Array, n_states: int, n_actions: int, delta: Any) -> tuple[Array, Array]:
    """Reward and L1 radii that hold at all times at once, by the Laplace method."""
    level = delta / (2.0 * n_states * n_actions)
    log_subsets = math.log(max(2**n_states - 2, 1))
    transitions = jnp.sqrt(2 * (1 + 1 / n) * (log_subsets + jnp.log(jnp.sqrt(n + 1) / level)) / n)
    return _time_uniform(n, level / 2), transitions


def bernstein(variance: Array, n: Array, n_states: int, n_actions: int, delta: Any) -> Array:
    """UCRL2B's empirical Bernstein radius, for a reward or for one transition probability."""
    log_term = jnp.log(6.0 * n_states * n_actions * n / delta)
    return 2 * jnp.sqrt(variance * log_term / n) + 6 * log_term / n


def kl_ucrl(n: Array, time: Any, n_states: int, n_actions: int, delta: Any) -> tuple[Array, Array]:
    """KL-UCRL's reward radius, and its bound on KL(p_hat || q)."""
    log_time = jnp.log(jnp.maximum(2.0, time))
    b = jnp.log(2 * math.e * n_states**2 * n_actions * log_time / delta)
    x = b + 1 / log_time
    rewards = jnp.sqrt(jnp.log(4.0 * n_states * n_actions * log_time / delta) / (1.99 * n))
    return rewards, n_states * (b + (1 + 1 / x) * jnp.log(x)) / n


def ucrl3_reward(variance: Array, n: Array, n_states: int, n_actions: int, delta: Any) -> Array:
    """UCRL3's reward radius: the smaller of an empirical Bernstein and a Hoeffding bound."""
    level, log_term = _ucrl3_levels(n, n_states, n_actions, delta)
    return jnp.minimum(jnp.sqrt(2 * variance * log_term / n) + 7 * log_term / (3 * n), _time_uniform(n, level))


def ucrl3_interval(p_hat: Array, n: Array, n_states: int, n_actions: int, delta: Any) -> tuple[Array, Array]:
    """The ends of UCRL3's interval for each transition probability: the q within both of two bounds."""
    level, log_term = _ucrl3_levels(n, n_states, n_actions, delta)
    beta, ratio = 2 * _time_uniform(n, level / 2), log_term / n
    sides = jnp.array([-1, 1], p_hat.dtype).reshape(2, *[1] * p_hat.ndim)

    # Bernstein's bound: |q - p_hat| <= sqrt(2 q (1 - q) ratio) + ratio / 3.
    reach = _bernoulli_root(jnp.clip(p_hat + sides * ratio / 3, 0, 1), 2 * ratio, sides) - p_hat
    reach = compiling.materialized(sides * jnp.clip(sides * reach, 0, beta / 2))

    def excess(share: Array) -> tuple[Array, Array]:
        """By how much the q at this share of the reach breaks the bound (q - p_hat)^2 <= beta^2 proxy(q)."""
        proxy, slope = _variance_proxy(p_hat + share * reach, sides)
        return (share * reach) ** 2 - beta**2 * proxy, reach * (2 * share * reach - beta**2 * slope)

    # The proxy falls so steeply at q = 0 that Newton's method must not start there.
    guess = jnp.where(sides < 0, (p_hat - jax.nn.sigmoid(-((beta / p_hat) ** 2) / 2)) / -reach, 1)
    guess = jnp.where(guess > 0, jnp.minimum(guess, 1), 1)
    # After a step, Newton's error is about the square of that step. No step is finer than the rounding of q.
    tolerance = jnp.maximum(arrays.machine_epsilon() ** 0.5, arrays.machine_epsilon() * p_hat / abs(reach))
    shares = roots.increasing_root(excess, jnp.zeros_like(reach), 1.0 * (reach != 0), guess, tolerance)
    lower, upper = jnp.clip(p_hat + shares * reach, 0, 1)
    return lower, upper


def practical(n: Array, steps_left: Any) -> Array:
    """The episodic bonus that experiments use in place of the papers'. It carries no guarantee."""
    return jnp.minimum(1 / jnp.sqrt(n) + steps_left / n, steps_left)


def _bernoulli_root(centre: Array, width: Array, side: Array) -> Array:
    """The lower (side -1) or upper (side 1) solution q of (q - centre)^2 = width q (1 - q)."""
    upper = (2 * centre + width + jnp.sqrt(width * (width + 4 * centre * (1 - centre)))) / (2 + 2 * width)
    return jnp.where(side > 0, upper, centre**2 / ((1 + width) * upper))  # From their product, nothing cancels.


def _variance_proxy(q: Array, side: Array) -> tuple[Array, Array]:
    """The sub-Gaussian variance proxy of a Bernoulli(q) variable, for one side of an interval, and its slope."""
    q = jnp.clip(q, 1e-30, 1 - jnp.finfo(q.dtype).epsneg)
    odd, variance = 1 - 2 * q, q * (1 - q)
    log_odds = jnp.log((1 - q) / q)
    proxy = odd / (2 * log_odds)
    slope = (proxy / variance - 1) / log_odds
    is_central, is_variance = abs(odd) < 0.05, (side > 0) & (odd <= 0)  # Near q = 1/2 the formula is 0 / 0.
    proxy = jnp.where(is_central, 1 / 4 - odd**2 * (1 / 12 + odd**2 / 45), proxy)
    slope = jnp.where(is_central, odd / 3, slope)
    return jnp.where(is_variance, variance, proxy), jnp.where(is_variance, odd, slope)


def _time_uniform(n: Array, level: Any) -> Array:
    return jnp.sqrt((1 + 1 / n) * jnp.log(jnp.sqrt(n + 1) / level) / (2 * n))


def _ucrl3_levels(n: Array, n_states: int, n_actions: int, delta: Any) -> tuple[Any, Array]:
    level = delta / (n_states * n_actions * (3.0 + 3 * n_states))
    peeled = jnp.log(_PEELING * n) * jnp.log(_PEELING**2 * n) / math.log(_PEELING) ** 2
    return level, _PEELING * jnp.log(peeled / level)
