"""Confidence radii: how far the truth may lie from an estimate made from n samples, for rewards in [0, 1].

They are meant for use inside an agent, so they check nothing. Products of sizes are taken as floats, since they may not
fit a 32-bit integer.
"""

import math
from typing import NamedTuple

import jax
import jax.numpy as jnp
from jaxtyping import Array

from jaxrl_tab.primitives import arrays, compiling, roots

__all__ = ["bernstein", "kl_ucrl", "laplace", "practical", "ucrl2", "ucrl3_interval", "ucrl3_reward"]

Number = Array | float

_PEELING = 1.12  # UCRL3's eta. Its bounds hold over ranges of n that grow by this factor.
_TINY_PROBABILITY = 1e-30  # In place of 0, whose logarithm is not finite.
_NEAR_ONE_HALF = 0.05  # For |1 - 2q| below this, the variance proxy is nearly 0 / 0, and is taken from its series.


def ucrl2(n: Array, time: Number, n_states: int, n_actions: int, delta: Number) -> tuple[Array, Array]:
    """UCRL2's radii ([Jaksch, Ortner and Auer 2010](https://jmlr.org/papers/v11/jaksch10a.html)).

        rewards:      sqrt(3.5 ln(2 S A t / delta) / n)
        transitions:  sqrt(14 S ln(2 A t / delta) / n)

    Args:
        n: The visits to each pair, at least 1.
        time: t, the current step, counted from 1.
        n_states: S.
        n_actions: A.
        delta: The probability with which the sets may fail.

    Returns:
        The radius for the mean reward, and that for the row of transitions in the L1 norm.

    Examples:
        >>> print(np.array(jt.confidence.radii.ucrl2(100.0, 1000, 6, 2, 0.05)).round(2))
        [0.68 3.08]
    """
    log_ratio = jnp.log(2.0 * n_actions * time) - jnp.log(delta)
    return jnp.sqrt(3.5 * (log_ratio + math.log(n_states)) / n), jnp.sqrt(14 * n_states * log_ratio / n)


def laplace(n: Array, n_states: int, n_actions: int, delta: Number) -> tuple[Array, Array]:
    """Radii that hold at all times at once, by the Laplace method. They are far smaller than UCRL2's.

    With d = delta / (2 S A):

        rewards:      sqrt((1 + 1/n) ln(2 sqrt(n + 1) / d) / (2 n))
        transitions:  sqrt(2 (1 + 1/n) ln((2^S - 2) sqrt(n + 1) / d) / n)

    These are the radii of UCRL2-L in the code of [Bourel, Maillard and Talebi 2020](https://arxiv.org/abs/2004.09656).

    Args:
        n: The visits to each pair, at least 1.
        n_states: S.
        n_actions: A.
        delta: The probability with which the sets may fail.

    Returns:
        The radius for the mean reward, and that for the row of transitions in the L1 norm.

    Examples:
        >>> print(np.array(jt.confidence.radii.laplace(100.0, 6, 2, 0.05)).round(2))
        [0.22 0.5 ]
    """
    level = delta / (2.0 * n_states * n_actions)
    log_subsets = math.log(max(2**n_states - 2, 1))
    transitions = jnp.sqrt(2 * (1 + 1 / n) * (log_subsets + jnp.log(jnp.sqrt(n + 1) / level)) / n)
    return _time_uniform(n, level / 2), transitions


def bernstein(variance: Array, n: Array, n_states: int, n_actions: int, delta: Number) -> Array:
    """UCRL2B's empirical Bernstein radius ([Fruit, Pirotta and Lazaric 2020](https://arxiv.org/abs/2007.05456)).

        2 sqrt(variance L / n) + 6 L / n,    with L = ln(6 S A n / delta)

    Args:
        variance: That of the rewards observed, or p_hat (1 - p_hat) for a transition probability.
        n: The visits to each pair, at least 1.
        n_states: S.
        n_actions: A.
        delta: The probability with which the sets may fail.

    Returns:
        The radius for a mean reward, or for one transition probability.

    Examples:
        >>> print(f"{jt.confidence.radii.bernstein(0.25, 10_000.0, 6, 2, 0.05):.3f}")
        0.050
    """
    log_term = jnp.log(6.0 * n_states * n_actions * n / delta)
    return 2 * jnp.sqrt(variance * log_term / n) + 6 * log_term / n


def kl_ucrl(n: Array, time: Number, n_states: int, n_actions: int, delta: Number) -> tuple[Array, Array]:
    """KL-UCRL's radii ([Filippi, Cappé and Garivier 2010](https://arxiv.org/abs/1004.5229)), with t for the paper's T.

    With l = ln max(2, t), B = ln(2 e S^2 A l / delta) and x = B + 1 / l:

        rewards:      sqrt(ln(4 S A l / delta) / (1.99 n))
        transitions:  S (B + (1 + 1/x) ln x) / n

    Args:
        n: The visits to each pair, at least 1.
        time: t, the current step, counted from 1.
        n_states: S.
        n_actions: A.
        delta: The probability with which the sets may fail.

    Returns:
        The radius for the mean reward, and the bound on KL(p_hat || q).

    Examples:
        >>> print(np.array(jt.confidence.radii.kl_ucrl(100.0, 1000, 6, 2, 0.05)).round(2))
        [0.21 0.81]
    """
    log_time = jnp.log(jnp.maximum(2.0, time))
    b = jnp.log(2 * math.e * n_states**2 * n_actions * log_time / delta)
    x = b + 1 / log_time
    rewards = jnp.sqrt(jnp.log(4.0 * n_states * n_actions * log_time / delta) / (1.99 * n))
    return rewards, n_states * (b + (1 + 1 / x) * jnp.log(x)) / n


def ucrl3_reward(variance: Array, n: Array, n_states: int, n_actions: int, delta: Number) -> Array:
    """UCRL3's reward radius ([Bourel, Maillard and Talebi 2020](https://arxiv.org/abs/2004.09656)).

    It is the smaller of an empirical Bernstein bound and a Hoeffding bound:

        sqrt(2 variance l / n) + 7 l / (3 n)
        sqrt((1 + 1/n) ln(sqrt(n + 1) / d) / (2 n))

    Here d = delta / (S A (3 + 3 S)), and l = eta ln(ln(eta n) ln(eta^2 n) / (d ln^2 eta)) with eta = 1.12.

    Args:
        variance: That of the rewards observed.
        n: The visits to each pair, at least 1.
        n_states: S.
        n_actions: A.
        delta: The probability with which the sets may fail.

    Returns:
        The radius for the mean reward.

    Examples:
        >>> print(f"{jt.confidence.radii.ucrl3_reward(0.25, 100.0, 6, 2, 0.05):.2f}")
        0.23
    """
    level, log_term = _ucrl3_terms(n, n_states, n_actions, delta)
    return jnp.minimum(jnp.sqrt(2 * variance * log_term / n) + 7 * log_term / (3 * n), _time_uniform(n, level))


def ucrl3_interval(p_hat: Array, n: Array, n_states: int, n_actions: int, delta: Number) -> tuple[Array, Array]:
    """UCRL3's interval for a transition probability ([Bourel, Maillard and Talebi 2020](https://arxiv.org/abs/2004.09656)).

    It holds the q that obey both a Bernstein bound and a sub-Gaussian one:

        |q - p_hat| <= sqrt(2 q (1 - q) l / n) + l / (3 n)
        |q - p_hat| <= beta sqrt(G(q))

    Here d and l are those of `ucrl3_reward`, and beta = sqrt(2 (1 + 1/n) ln(2 sqrt(n + 1) / d) / n). The variance proxy
    is G(q) = (1/2 - q) / ln(1/q - 1), except that it is q (1 - q) for an upper end above 1/2.

    Args:
        p_hat: Estimated probabilities, as an array of any shape.
        n: The visits to each one's pair, at least 1. It must broadcast to the shape of `p_hat`.
        n_states: S.
        n_actions: A.
        delta: The probability with which the sets may fail.

    Returns:
        The lower ends and the upper ends.

    Examples:
        >>> interval = jax.jit(jt.confidence.radii.ucrl3_interval, static_argnums=(2, 3))
        >>> print(np.array(interval(jnp.array(0.5), 1000.0, 6, 2, 0.05)).round(2))
        [0.42 0.58]
    """
    level, log_term = _ucrl3_terms(n, n_states, n_actions, delta)
    beta, ratio = 2 * _time_uniform(n, level / 2), log_term / n
    # Both ends are found at once, along a new first axis.
    sides = jnp.array([-1, 1], p_hat.dtype).reshape(2, *[1] * p_hat.ndim)

    # Bernstein's bound is a quadratic equation. It gives the *reach*, the signed distance from p_hat to each end.
    # As G is at most 1/4, the other bound allows no more than beta / 2.
    reach = _bernoulli_root(jnp.clip(p_hat + sides * ratio / 3, 0, 1), 2 * ratio, sides) - p_hat
    reach = compiling.materialized(sides * jnp.clip(sides * reach, 0, beta / 2))

    def excess(share: Array) -> tuple[Array, Array]:
        """By how much the q at this share of the reach breaks (q - p_hat)^2 <= beta^2 G(q), and the slope of that."""
        proxy, slope = _variance_proxy(p_hat + share * reach, sides)
        return (share * reach) ** 2 - beta**2 * proxy, reach * (2 * share * reach - beta**2 * slope)

    # Newton's method starts at the whole reach. But G falls so steeply at q = 0 that it must not start there, so a
    # lower end starts no lower than the q that solves the equation if q is tiny beside p_hat.
    tiny_root = jax.nn.sigmoid(-((beta / p_hat) ** 2) / 2)
    guess = jnp.where(sides < 0, (p_hat - tiny_root) / -reach, 1)
    guess = jnp.where(guess > 0, jnp.minimum(guess, 1), 1)
    # After an iteration, Newton's error is about the square of its change. No change is finer than the rounding of q.
    tolerance = jnp.maximum(arrays.machine_epsilon() ** 0.5, arrays.machine_epsilon() * p_hat / abs(reach))
    shares = roots.increasing_root(excess, jnp.zeros_like(reach), 1.0 * (reach != 0), guess, tolerance)
    lower, upper = jnp.clip(p_hat + shares * reach, 0, 1)
    return lower, upper


def practical(n: Array, steps_left: Number) -> Array:
    """The bonus that experiments on episodes use in place of the papers'. It carries no guarantee.

        min(1 / sqrt(n) + steps_left / n, steps_left)

    It is the simplified Bernstein bonus of the rlberry library.

    Args:
        n: The visits to each pair, at least 1.
        steps_left: The steps left in the episode, this one included: the most that can still be earned.

    Returns:
        The bonus to add to each pair's reward.

    Examples:
        >>> print(f"{jt.confidence.radii.practical(100.0, 20):.2f}")
        0.30
    """
    return jnp.minimum(1 / jnp.sqrt(n) + steps_left / n, steps_left)


def _bernoulli_root(centre: Array, width: Array, side: Array) -> Array:
    """The lower (side -1) or upper (side 1) solution q of (q - centre)^2 = width q (1 - q)."""
    upper = (2 * centre + width + jnp.sqrt(width * (width + 4 * centre * (1 - centre)))) / (2 + 2 * width)
    return jnp.where(side > 0, upper, centre**2 / ((1 + width) * upper))  # From their product, nothing cancels.


def _variance_proxy(q: Array, side: Array) -> tuple[Array, Array]:
    """G(q), the sub-Gaussian variance proxy of a Bernoulli(q) variable for one side of an interval, and its slope."""
    q = jnp.clip(q, _TINY_PROBABILITY, 1 - jnp.finfo(q.dtype).epsneg)
    skew, variance = 1 - 2 * q, q * (1 - q)
    log_odds = jnp.log((1 - q) / q)
    proxy = skew / (2 * log_odds)
    slope = (proxy / variance - 1) / log_odds
    is_central, is_variance = abs(skew) < _NEAR_ONE_HALF, (side > 0) & (skew <= 0)
    proxy = jnp.where(is_central, 1 / 4 - skew**2 * (1 / 12 + skew**2 / 45), proxy)
    slope = jnp.where(is_central, skew / 3, slope)
    return jnp.where(is_variance, variance, proxy), jnp.where(is_variance, skew, slope)


def _time_uniform(n: Array, level: Number) -> Array:
    """Hoeffding's radius for all n at once. On each side it fails with a probability of at most `level`."""
    return jnp.sqrt((1 + 1 / n) * jnp.log(jnp.sqrt(n + 1) / level) / (2 * n))


class _UCRL3Terms(NamedTuple):
    level: Number
    """d, the share of delta that each single bound gets."""
    log_term: Array
    """l."""


def _ucrl3_terms(n: Array, n_states: int, n_actions: int, delta: Number) -> _UCRL3Terms:
    level = delta / (n_states * n_actions * (3.0 + 3 * n_states))
    peeled = jnp.log(_PEELING * n) * jnp.log(_PEELING**2 * n) / math.log(_PEELING) ** 2
    return _UCRL3Terms(level, _PEELING * jnp.log(peeled / level))
