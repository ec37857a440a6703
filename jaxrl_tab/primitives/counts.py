"""The counts of many draws, with or without replacement, at a cost that does not grow with their number.

Outcomes are counted one after another, each by a binomial or a hypergeometric draw from what the earlier ones left.
Both come from Stadlober's ratio of uniforms (1990), which holds for every size and probability. Needs float64.
"""

import functools
import math
from collections.abc import Callable
from typing import NamedTuple

import jax.numpy as jnp
from jax import lax
from jaxtyping import Array, Float, Int

from jaxrl_tab.primitives import arrays, backends, compiling, random

_PROPOSALS_AT_ONCE = 4  # On an accelerator, where the batch waits for its unluckiest row.
_SUBSTREAM = 128  # Apart from those whose words are indexed by the time of a run.
_SHIFT = 6  # Stirling's series below is good to 1e-12 from the factorial of this number on.


class Law(NamedTuple):
    """A law of a count k, in proportion to odds^k over the product of the factorials of `offsets + signs * k`."""

    mean: Array
    variance: Array
    mode: Array
    least: Array
    most: Array
    odds: Array
    offsets: tuple[Array, ...]
    signs: tuple[int, ...]

    @property
    def half_width(self) -> Array:
        """Of Stadlober's rectangle, which is centred on mean + 1/2."""
        return math.sqrt(2 / math.e) * jnp.sqrt(self.variance + 0.5) + (1.5 - math.sqrt(3 / math.e))

    def relative_probability(self, count: Array) -> Array:
        """The probability of a count over that of the mode.

        Logarithms of factorials near 1e13 are good only to 0.05, so they are never formed: only their differences are.
        """
        distance, exponent, odds, factor = count - self.mode, jnp.zeros(()), self.odds, jnp.ones(())
        for offset, sign in zip(self.offsets, self.signs, strict=True):
            at_count, at_mode = offset + sign * count, offset + sign * self.mode
            x, m = at_count + (_SHIFT + 1), at_mode + (_SHIFT + 1)
            exponent -= (x - 0.5) * jnp.log1p(sign * distance / m) + (_stirling_rest(x) - _stirling_rest(m))
            odds = odds / m if sign > 0 else odds * m
            factor *= _next_factors(at_count) / _next_factors(at_mode)
        return factor * jnp.exp(exponent + distance * jnp.log(odds))

    def attempt(self, height: Array, across: Array) -> Array:
        """A draw from two uniform numbers, or -1 if it is rejected."""
        centre = self.mean + 0.5
        left = jnp.maximum(-self.half_width, self.least - centre)
        right = jnp.minimum(self.half_width, self.most + 1 - centre)
        # The mode is taken out first, so that a large mean leaves the proposal its fraction.
        proposal = self.mode + jnp.floor((centre - self.mode) + (left + (right - left) * across) / height)
        count = jnp.clip(proposal, self.least, self.most)
        accepted = (count == proposal) & (height * height <= self.relative_probability(count))
        return jnp.where(self.least == self.most, self.least, jnp.where(accepted, count, -1))


def binomial(n: Array, weight: Array, rest: Array) -> Law:
    """The successes in n trials, with probabilities of success and failure in the ratio `weight` to `rest`."""
    p, q = weight / (weight + rest), rest / (weight + rest)
    mode, least = jnp.minimum(jnp.floor((n + 1) * p), n), jnp.where(rest > 0, 0, n)
    return Law(n * p, n * p * q, mode, least, n, weight / rest, (0 * n, n), (1, -1))


def hypergeometric(n: Array, good: Array, bad: Array) -> Law:
    """The good balls among n drawn from an urn without replacement."""
    balls, least, most = good + bad, jnp.maximum(n - bad, 0), jnp.minimum(n, good)
    mean = n * good / balls
    variance = mean * (bad / balls) * (balls - n) / jnp.maximum(balls - 1, 1)
    mode = jnp.clip(jnp.floor((n + 1) * (good + 1) / (balls + 2)), least, most)
    return Law(mean, variance, mode, least, most, jnp.ones_like(n), (0 * n, good, n, bad - n), (1, -1, -1, 1))


class _Rest(NamedTuple):
    """The part of each row that follows some outcome."""

    weight: Float[Array, " R"]
    first_positive: Int[Array, " R"]


class Weights(NamedTuple):
    """R rows of W probabilities, or of the balls in R urns, ready to be drawn from."""

    own: Float[Array, "R W"]
    later: Float[Array, "R W"]
    """The sum of the weights that follow in the row."""
    next_positive: Int[Array, "R W"]
    """The next outcome in the row that has any weight."""
    first_positive: Int[Array, " R"]

    @classmethod
    def of(cls, weights: Array) -> "Weights":
        """Prepare rows of weights, in one pass from their last outcome to their first."""

        def step_back(rest: _Rest, outcome: Array) -> tuple[_Rest, _Rest]:
            column = arrays.take(own.T, outcome)
            return _Rest(rest.weight + column, jnp.where(column > 0, outcome, rest.first_positive)), rest

        own, (n_rows, width) = weights.astype(jnp.float64), weights.shape
        nothing = _Rest(jnp.zeros(n_rows), jnp.zeros(n_rows, jnp.int32))
        whole, rests = compiling.scan(step_back, nothing, jnp.arange(width, dtype=jnp.int32), reverse=True)
        return cls(own, rests.weight.T, rests.first_positive.T, whole.first_positive)


class _Drawing(NamedTuple):
    stream: random.Stream
    outcome: Int[Array, " R"]
    left: Float[Array, " R"]
    counts: Int[Array, " R*W"]


def draw(
    law: Callable[[Array, Array, Array], Law], stream: random.Stream, sizes: Int[Array, " R"], weights: Weights
) -> tuple[Int[Array, "R W"], random.Stream]:
    """The counts of `sizes[r]` draws from each row: multinomial under `binomial`, or else without replacement."""
    n_rows, width = weights.own.shape
    rows = jnp.arange(n_rows, dtype=jnp.int32)
    proposals = 1 if backends.current().is_cpu else _PROPOSALS_AT_ONCE

    def try_once(now: _Drawing) -> _Drawing:
        """Every row tries to count its current outcome, and moves on to the next if that succeeds."""
        own, later, next_outcome = (arrays.take(table, rows, now.outcome) for table in weights[:3])
        uniforms = now.stream.uniforms(jnp.arange(2 * proposals * n_rows, dtype=jnp.int32), _SUBSTREAM)
        # A kernel of nothing but arithmetic, which vectorises.
        own, later, uniforms = compiling.materialized((own, later, uniforms))
        attempts = compiling.as_one_kernel(
            lambda: law(now.left, own, later).attempt(*uniforms.reshape(2, proposals, n_rows))
        )
        count = functools.reduce(lambda first, other: jnp.where(first < 0, other, first), attempts)
        drawn = jnp.maximum(count, 0)
        return _Drawing(
            stream=now.stream.after(uniforms.size * (now.left > 0).any()),
            outcome=jnp.where(count < 0, now.outcome, next_outcome),
            left=now.left - drawn,
            counts=arrays.scatter_add(now.counts, rows * width + now.outcome, drawn),
        )

    start = _Drawing(stream, weights.first_positive, sizes.astype(jnp.float64), jnp.zeros(n_rows * width, int))
    end = lax.while_loop(lambda now: compiling.in_any_member((now.left > 0).any()), try_once, start)
    return end.counts.reshape(n_rows, width), end.stream


def _stirling_rest(x: Array) -> Array:
    """log Gamma(x), less (x - 1/2) log x - x + log(2 pi) / 2."""
    inverse = 1 / x
    square = inverse * inverse
    return inverse * (1 / 12 - square * (1 / 360 - square * (1 / 1260 - square * (1 / 1680 - square / 1188))))


def _next_factors(k: Array) -> Array:
    """(k + 1) (k + 2) ... (k + 6), multiplied in pairs from the outside in."""
    outer = (k + 1) * (k + _SHIFT)
    return outer * (outer + 4) * (outer + 6)
