"""Cheap random numbers: Threefry-2x32 with 13 rounds (Salmon, Moraes, Dror and Shaw, 2011).

It is the family of JAX's own generator, at the number of rounds from which its authors know of no statistical
flaw, and written so that it vectorises. It is counter-based: distinct counters never share a substream.
"""

import math
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax import Array, lax
from jax.extend.random import define_prng_impl
from jaxtyping import ArrayLike, Int, UInt32

from jaxrl_tab.primitives import compiling

_ROUNDS = 13
_ROTATIONS = (13, 15, 26, 6, 17, 29, 16, 24)
_KEY_PARITY = 0x1BD11BDA
_SUBSTREAMS = 256
_FIRST_FREE_SUBSTREAM = 3  # Of a key. Folding, splitting and drawing bits take the first three.
_BITS_OF_ONE = 0x3FF0000000000000


@jax.jit
def threefry(key_data: Array, major: ArrayLike, minor: ArrayLike) -> tuple[Array, Array]:
    """Two random 32-bit words for each counter (major, minor), under a key of two words."""
    schedule = (key_data[0], key_data[1], key_data[0] ^ key_data[1] ^ _KEY_PARITY)
    x, y = jnp.uint32(major) + schedule[0], jnp.uint32(minor) + schedule[1]
    for round_ in range(_ROUNDS):
        rotation = _ROTATIONS[round_ % 8]
        x = x + y
        y = ((y << rotation) | (y >> (32 - rotation))) ^ x
        if round_ % 4 == 3:
            turn = round_ // 4 + 1
            x, y = x + schedule[turn % 3], y + (schedule[(turn + 1) % 3] + turn)
    return x, y


class Stream(NamedTuple):
    """A key's random words from some position on. A *word* is 32 random bits. There are 256 substreams of 2^56 each.

    Whoever uses some passes on the rest, or else indexes them by something that never repeats, such as the time.
    """

    key_data: UInt32[Array, " 2"]
    position: Int[Array, ""]

    def words(self, offsets: ArrayLike = 0, substream: ArrayLike = 0) -> Array:
        """The 32-bit words at these offsets, which are below 2^31."""
        return self._pairs(offsets, substream)[1]

    def uniforms(self, offsets: ArrayLike = 0, substream: ArrayLike = 0) -> Array:
        """As `words`, but float64 numbers of 52 random bits, strictly between 0 and 1."""
        high, low = self._pairs(offsets, substream)
        bits = (high.astype(jnp.uint64) << 20) | (low >> 12)
        # With the exponent of 1.0, the bits spell a number in [1, 2).
        return lax.bitcast_convert_type(bits | jnp.uint64(_BITS_OF_ONE), jnp.float64) - (1 - 2.0**-53)

    def keys(self, offsets: ArrayLike = 0) -> Array:
        """As `words`, but the data of independent keys, on a last axis of two words."""
        return jnp.stack(self._pairs(offsets, _SUBSTREAMS - 1), -1)

    def after(self, count: ArrayLike) -> "Stream":
        return Stream(self.key_data, self.position + count)

    def _pairs(self, offsets: ArrayLike, substream: ArrayLike) -> tuple[Array, Array]:
        # The index is added up in two halves, since 32-bit vectors are twice as fast.
        first_low, first_high = self.position.astype(jnp.uint32), (self.position >> 32).astype(jnp.uint32)
        low = first_low + jnp.uint32(offsets)
        return threefry(self.key_data, low, (first_high + (low < first_low)) * _SUBSTREAMS + jnp.uint32(substream))


def as_key(key_data: Array) -> Array:
    """An ordinary JAX key, backed by this generator."""
    return jax.random.wrap_key_data(key_data, impl=_IMPLEMENTATION)


def two_uniforms(key: Array) -> tuple[Array, Array]:
    """Two independent numbers in [0, 1), of 24 bits each, for the price of one."""
    first, second = jax.random.key_data(jax.random.fold_in(key, 0))[:2]
    return (first >> 8) * 2.0**-24, (second >> 8) * 2.0**-24


def uniforms_and_indices(key: Array, substream: Array, count: int, size: int) -> tuple[Array, Array]:
    """So many numbers in (0, 1), and as many whole numbers below `size`, each with its share of 2^32 words."""
    first, second = threefry(jax.random.key_data(key), _FIRST_FREE_SUBSTREAM + substream, _counters((count,)))
    # The high word of a 64-bit product, from 16-bit halves. Its remainder is cheaper, but does not vectorise.
    high, low, size_high, size_low = second >> 16, second & 0xFFFF, size >> 16, size & 0xFFFF
    middle = high * size_low + (low * size_low >> 16)
    indices = high * size_high + (middle >> 16) + (((middle & 0xFFFF) + low * size_high) >> 16)
    return _uniforms(first), indices.astype(jnp.int32)


def normals(words: Array) -> Array:
    """Standard normal numbers in float32, one from each word. Their law is exactly symmetric."""
    odd = (lax.bitcast_convert_type(words, jnp.int32) >> 7) | 1
    return jnp.float32(math.sqrt(2)) * lax.erf_inv(odd.astype(jnp.float32) * jnp.float32(2.0**-24))


def _counters(shape: tuple[int, ...]) -> Array:
    return jnp.arange(math.prod(shape), dtype=jnp.uint32).reshape(shape)


def _fold_in(key_data: Array, data: ArrayLike) -> Array:
    return jnp.stack(threefry(key_data, 0, data))


def _split(key_data: Array, shape: tuple[int, ...]) -> Array:
    return jnp.stack(threefry(key_data, 1, _counters(shape)), -1)


def _bits(key_data: Array, width: int, shape: tuple[int, ...]) -> Array:
    high, low = threefry(key_data, 2, _counters(shape))
    return (high.astype("uint64") << 32) | low if width == 64 else low.astype(f"uint{width}")


_IMPLEMENTATION: Any = define_prng_impl(
    key_shape=(2,),
    seed=lambda seed: jax.random.key_data(jax.random.key(seed, impl="threefry2x32")),
    split=_split,
    random_bits=_bits,
    fold_in=_fold_in,
    name="threefry2x32_13",
    tag="fry13",
)


def log_gamma(key: Array, concentration: Array, *, may_be_small: bool = True) -> Array:
    """Logarithms of Gamma draws, by the rejection method of Marsaglia and Tsang (2000).

    Logarithms, because at a small concentration the draws themselves underflow. Concentrations below 1 need a further
    draw, which `may_be_small=False` spares.
    """
    shape, key_data = concentration.shape, compiling.materialized(jax.random.key_data(key))
    concentration, counters = concentration.ravel(), _counters((concentration.size,))
    small = concentration < 1
    d = jnp.where(small, concentration + 1, concentration) - 1 / 3
    # A draw is d (1 + y)^3. It keeps all its digits though y has only those of a float32, which is faster.
    rough_d = compiling.materialized(d.astype(jnp.float32))

    def attempt(carry: tuple[Array, Array]) -> tuple[Array, Array]:
        tries, draws = carry
        first, second = compiling.materialized(threefry(key_data, _FIRST_FREE_SUBSTREAM + tries, counters))
        y = compiling.materialized(normals(first) * lax.rsqrt(9 * rough_d))
        # The log of the acceptance ratio cancels to fourth order in y, so near 0 its series is used.
        series = -(y**4) * (1 / 4 - y * (1 / 5 - y * (1 / 6 - y * (1 / 7 - y / 8))))
        log_ratio = jnp.where(abs(y) < 0.1, series, jnp.log(1 + y) - y + y**2 / 2 - y**3 / 3)
        accepted = (y > -1) & (jnp.log(_uniforms(second)) < 3 * rough_d * log_ratio)
        return tries + 1, jnp.where(jnp.isinf(draws) & accepted, y, draws)

    def pending(carry: tuple[Array, Array]) -> Array:
        return (jnp.isinf(carry[1]) & (rough_d > 0) & jnp.isfinite(rough_d)).any()

    _, y = compiling.while_loop(pending, attempt, (jnp.uint32(1), jnp.full_like(rough_d, jnp.inf)))
    logs = jnp.log(d) + 3 * jnp.log1p(y.astype(d.dtype))
    if may_be_small:
        logs += jnp.where(
            small, jnp.log(_uniforms(threefry(key_data, _FIRST_FREE_SUBSTREAM, counters)[0])) / concentration, 0
        )
    return logs.reshape(shape)


def _uniforms(words: Array) -> Array:
    """Float32 numbers strictly between 0 and 1."""
    return ((words >> 8) | 1).astype(jnp.int32).astype(jnp.float32) * jnp.float32(2.0**-24)
