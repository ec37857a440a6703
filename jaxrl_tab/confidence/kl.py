"""The Kullback-Leibler ball (Filippi, Cappé and Garivier 2010)."""

import dataclasses

import jax
import jax.numpy as jnp
from jaxtyping import Array, ArrayLike, Float

from jaxrl_tab.confidence.rows import ConfidenceSet, Rows, check_estimate, check_rows
from jaxrl_tab.primitives import arrays, roots


def max_kl_ball(
    p_hat: Float[ArrayLike, "*N S"], radius: Float[ArrayLike, " *N"], values: Float[ArrayLike, " S"]
) -> Float[Array, "*N S"]:
    """The distribution q with KL(p_hat || q) <= radius that maximises q @ values.

    A row of zeros, for an unvisited pair, gives all the mass to the best state.
    """
    check_rows("p_hat", p_hat, values)
    check_estimate(p_hat, "radius", radius)
    return _max_kl_ball(*map(arrays.floats, (p_hat, radius, values)))


def kl_ball(p_hat: Float[Array, "S A S"] | Rows, radius: Float[ArrayLike, "S A"]) -> ConfidenceSet:
    """The set KL(p_hat || q) <= radius, for a planner."""
    rows = Rows.of(p_hat)

    def maximum(values: Array) -> Array:
        top = values.max()
        return top + rows.for_each(lambda rows, radii: _tilt(rows, radii, values).expectation(values - top), radius)

    return maximum


@jax.jit
def _max_kl_ball(p_hat: Array, radius: Array, values: Array) -> Array:
    rows = Rows.of(p_hat)
    return _tilt(rows, rows.per_row(radius), values).topped_up(values)


def _tilt(rows: Rows, radius: Array, values: Array) -> Rows:
    """The maximiser's mass on observed outcomes; the rest belongs to the best state.

    It is proportional to p / (x + gap), where gap is an outcome's distance below the best observed value,
    and x solves f(x) = E log(x + gap) + log E 1 / (x + gap) = radius.
    """
    p, worth, tiny = rows.mass, rows.worth(values), arrays.machine_epsilon()

    def mean(terms: Array) -> Array:
        return arrays.fold(jnp.add, p * terms)

    best_seen = arrays.fold(jnp.maximum, jnp.where(p > 0, worth, values.min()))
    gaps = jnp.where(p > 0, best_seen - worth, 0)
    unit = arrays.fold(jnp.maximum, gaps)
    flat = unit == 0
    unit = jnp.where(flat, 1, unit)
    gaps = gaps / unit
    mean_gap, headroom = mean(gaps), (values.max() - best_seen) / unit
    budget = jnp.clip(radius, tiny**2, 1e4)

    # In w = ratio - 1, whose mean is 0, a small f keeps its digits; beside the pole, the ratio itself does.
    def terms(x: Array) -> tuple[Array, Array, Array]:
        ratio, w = (x + gaps) / (x + mean_gap), (gaps - mean_gap) / (x + mean_gap)
        return ratio, w, mean(jnp.log(ratio) + jnp.where(ratio > 0.5, (w - (ratio - 1)) / ratio, 0))

    def excess(log_x: Array) -> tuple[Array, Array]:
        x = jnp.exp(log_x)
        ratio, w, mean_log = terms(x)
        curvature = mean(w * w / ratio)
        f = jnp.maximum(mean_log + jnp.log1p(curvature), tiny**3)
        slope = x / (x + mean_gap) * mean((w / ratio + curvature) ** 2) / (1 + curvature)
        return jnp.log(budget / f), slope / f

    least = jnp.maximum(headroom, 4 * tiny * jnp.where(flat, 1, mean_gap))
    most = jnp.where(flat, least, jnp.maximum(least, 0.5 / jnp.sqrt(budget)))  # f(x) <= 1 / (4 x^2)
    guess = jnp.sqrt(mean((gaps - mean_gap) ** 2) / (2 * budget))
    x = jnp.exp(roots.increasing_root(excess, jnp.log(least), jnp.log(most), jnp.log(guess), tiny**0.5))

    ratio, _, mean_log = terms(x)
    mass, observed_share = p / ratio, jnp.exp(mean_log - budget)
    # Mass leaves the observed outcomes only if x stopped at its lower end.
    scale = 1 / jnp.maximum(arrays.fold(jnp.add, mass), tiny)
    scale = jnp.where(x < least * 1.001, jnp.minimum(observed_share, scale), scale)
    return dataclasses.replace(rows, mass=jnp.where((flat & (headroom == 0)) | (radius == 0), p, mass * scale))
