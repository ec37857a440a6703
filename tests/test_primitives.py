import jax
import jax.numpy as jnp
import numpy as np
import pytest
import scipy.stats
from jax import lax
from numpy.testing import assert_allclose, assert_array_equal

from jaxrl_tab.primitives import compiling, random
from jaxrl_tab.simulation import sampling


@pytest.mark.parametrize(
    "words",
    [
        (0, 0, 0, 0, 0x9D1C5EC6, 0x8BD50731),
        (0xFFFFFFFF,) * 4 + (0xFD36D048, 0x2D17272C),
        (0x243F6A88, 0x85A308D3, 0x13198A2E, 0x03707344, 0xBA3E4725, 0xF27D669E),
    ],
)
def test_the_generator_gives_random123s_known_answers(words):
    words = np.array(words, np.uint32)
    assert_array_equal(random.threefry(words[2:4], words[0], words[1]), words[4:])


@pytest.mark.parametrize("concentration", [0.001, 0.4, 1, 7, 3e6])
def test_gamma_draws_have_the_gamma_law(concentration, accuracy):
    key = random.key_at(jnp.uint32([1, 2]), 3)
    logs = np.asarray(jax.jit(random.log_gamma)(key, jnp.full(50_000, float(concentration))), float)
    assert scipy.stats.kstest(logs, scipy.stats.loggamma(concentration).cdf).pvalue > 1e-3


@pytest.mark.parametrize("width", [1, 2, 8, 128])
def test_alias_tables_hold_their_probabilities(width):
    rng = np.random.default_rng(width)
    chances = rng.dirichlet(np.full(width, 0.3), 200) * (rng.random((200, width)) < 0.6)
    chances[:, 0] += 1e-3
    chances[0], chances[1, -1] = 1, 1e-8
    chances /= chances.sum(1, keepdims=True)
    table = jax.jit(sampling.alias_table)(chances, np.zeros(chances.shape, np.int32))
    own = np.asarray(table.thresholds).reshape(200, width) / 2**32
    implied = np.zeros(chances.shape)
    outcomes = np.asarray(table.entries).reshape(200, width, 2)
    np.add.at(implied, (np.arange(200)[:, None, None], outcomes), np.stack([own, 1 - own], -1) / width)
    assert_allclose(implied, chances, rtol=1e-6, atol=width * 2**-31)
    assert (implied[chances == 0] == 0).all()


@pytest.mark.parametrize(
    ("body", "native"),
    [
        (lambda x: x + x[:8].sum(), True),
        (lambda x: x.at[3].add(1), True),
        (lambda x: x + x.sum(), False),
        (jnp.sort, False),
        (lambda x: x.at[jnp.array([1, 1, 2])].add(1), False),
    ],
)
def test_a_loop_becomes_one_kernel_only_if_it_can(body, native):
    def loop(x, unused):
        return lax.fori_loop(0, 2, lambda _, carry: (body(carry[0]), carry[1]), (x, unused))[0]

    fused = jax.jit(lambda x: compiling.as_one_kernel(lambda: loop(x, jnp.int32(1))))
    x = jnp.linspace(1, 0, 5000)
    assert ("xla_cpu_small_call" in fused.lower(x).as_text()) == (native and compiling.on_cpu())
    assert_allclose(jax.vmap(fused)(jnp.stack([x, 2 * x])), [loop(x, 0), loop(2 * x, 0)], rtol=1e-5)
