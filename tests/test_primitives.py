import contextlib

import jax
import jax.numpy as jnp
import numpy as np
import pytest
import scipy.stats
from numpy.testing import assert_allclose, assert_array_equal

from jaxrl_tab.primitives import arrays, backends, counts, matrices, precision, random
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
    key = random.as_key(jnp.uint32([1, 2]))
    logs = np.asarray(jax.jit(random.log_gamma)(key, jnp.full(50_000, float(concentration))), float)
    assert scipy.stats.kstest(logs, scipy.stats.loggamma(concentration).cdf).pvalue > 1e-3


@pytest.mark.parametrize("width", [1, 2, 8, 128])
def test_alias_tables_hold_their_probabilities(width, float64):
    rng = np.random.default_rng(width)
    probabilities = rng.dirichlet(np.full(width, 0.3), 200) * (rng.random((200, width)) < 0.6)
    probabilities[:, 0] += 1e-3
    probabilities[0], probabilities[1, -1] = 1, 1e-8
    probabilities /= probabilities.sum(1, keepdims=True)
    table = jax.jit(sampling.alias_table)(probabilities, np.zeros(probabilities.shape, np.int32))
    jax.tree.map(
        np.testing.assert_array_equal,
        table,
        sampling.alias_table(probabilities, np.zeros(probabilities.shape, np.int32)),
    )
    own = np.asarray(table.thresholds).reshape(200, width) / 2**32
    implied = np.zeros(probabilities.shape)
    outcomes = np.asarray(table.entries).reshape(200, width, 2)
    np.add.at(implied, (np.arange(200)[:, None, None], outcomes), np.stack([own, 1 - own], -1) / width)
    assert_allclose(implied, probabilities, rtol=1e-6, atol=width * 2**-31)
    assert (implied[probabilities == 0] == 0).all()


@pytest.mark.parametrize("n", [1, 2, 9, 1000, 10**7, 10**15])
def test_the_rectangle_covers_the_law_and_the_probabilities_are_right(n, float64):
    """These two facts make the ratio of uniforms exact."""
    laws = [
        (counts.binomial(*jnp.array([n, p, 1 - p])), scipy.stats.binom(n, p)) for p in (1e-15, 1e-3, 0.3, 0.5, 0.97)
    ]
    for good, bad in [(1, 2 * n), (n, n), (3 * n, n // 2 + 1)] if n <= 1000 else []:
        laws.append(
            (counts.hypergeometric(*jnp.array([n, good, bad], float)), scipy.stats.hypergeom(good + bad, good, n))
        )
    for law, truth in laws:
        k = np.unique(np.clip(np.round(law.mean + np.linspace(-8, 8, 81) * law.half_width), law.least, law.most))
        relative = np.asarray(law.relative_probability(jnp.asarray(k)))
        assert_allclose(
            relative, truth.pmf(k) / truth.pmf(float(law.mode)), rtol=1e-6 if n > 10**7 else 1e-9, atol=1e-200
        )
        assert relative.max() <= 1 + 1e-9
        assert ((abs(k - law.mean) + 0.5) * np.sqrt(relative) <= law.half_width).all()


@pytest.mark.parametrize("law", [counts.binomial, counts.hypergeometric])
def test_counts_of_many_draws_have_their_means_and_covariances(law, float64):
    rows, shares = 20_000, np.array([0, 0.02, 0.6, 0, 0.38, 0])
    draw = jax.jit(
        lambda n, w: counts.draw(
            law,
            random.Stream(jnp.uint32([1, 2]), jnp.int64(0)),
            jnp.full(rows, n),
            counts.Weights.of(jnp.tile(w, (rows, 1))),
        )
    )
    for n in 1, 25, 10**13:
        drawn = np.asarray(draw(n, np.round(shares * 50 * n))[0])
        shrinkage = 1 if law is counts.binomial else 49 * n / (50 * n - 1)
        covariance = shrinkage * n * (np.diag(shares) - np.outer(shares, shares))
        assert (drawn.sum(1) == n).all() and not drawn[:, shares == 0].any()
        assert (abs(drawn.mean(0) - n * shares) <= 4.5 * np.sqrt(covariance.diagonal() / rows)).all()
        assert_allclose(np.cov(drawn.T), covariance, rtol=0.04, atol=0.004 * n)


def test_a_long_row_keeps_its_probabilities(float64):
    probabilities = np.r_[np.full(65_537, 1 / 65_537), np.zeros(2**16 - 1)]
    table = jax.jit(sampling.alias_table)(probabilities, np.zeros(len(probabilities), np.int32))
    own = np.asarray(table.thresholds) / 2**32
    implied = np.bincount(
        np.asarray(table.entries), np.stack([own, 1 - own], -1).ravel() / len(probabilities), len(probabilities)
    )
    assert_allclose(implied, probabilities, atol=2**-30, rtol=0)


@pytest.mark.parametrize("settings", [contextlib.nullcontext, backends.accelerator_settings])
def test_the_plain_linear_algebra_agrees_with_numpy(settings, float64):
    rng = np.random.default_rng(0)
    values, columns, long = rng.random((20, 19)), rng.integers(20, size=(20, 19), dtype=np.int32), rng.random(5001)
    dense = np.zeros((20, 20))
    np.add.at(dense, (np.arange(20)[:, None], columns), values)

    def everything():
        matrix = matrices.from_rows(values, columns)
        inverse = matrices.dominant_inverse(20 * jnp.eye(20) - matrix)
        return matrix, inverse, matrices.combine_rows(values[:, 0], matrix), arrays.sum_all(jnp.asarray(long))

    with settings():
        ours = jax.jit(everything)()
    for one, other in zip(
        ours, [dense, np.linalg.inv(20 * np.eye(20) - dense), values[:, 0] @ dense, long.sum()], strict=True
    ):
        assert_allclose(one, other, rtol=1e-12)


@pytest.mark.parametrize("transform", [jax.vmap, lambda f: jax.jit(jax.vmap(f)), lambda f: jax.vmap(jax.jit(f))])
def test_float64_survives_inside_a_callers_float32_trace(transform):
    def excess(factor):
        return precision.in_float64(jax.jit(lambda x, f: jnp.cumsum((x - 1) * f * jnp.ones(3))[-1]), 1 + 1e-12, factor)

    result = transform(excess)(jnp.array([1.0, 2.0]))
    assert result.dtype == np.float32
    assert_allclose(result, [3e-12, 6e-12], rtol=1e-3)
