import jax
import numpy as np
import pytest
import scipy.stats
from numpy.testing import assert_allclose, assert_array_equal

import jaxrl_tab as jt
from jaxrl_tab import envs
from tests.helpers import keys

pytestmark = pytest.mark.usefixtures("float64", "quick_compilation")


@pytest.mark.parametrize(
    ("mdp", "gain", "diameter", "span"),
    [
        (envs.riverswim(), 0.42862243, 14.7223, 6.3103),
        (envs.riverswim_strehl(), 0.06688073, 22.5103, None),
        (envs.sixarms(), 1, 101, None),
        (envs.four_room(), 0.07562562, 12.2230, None),
        (envs.four_room(0.99), 0.07486936, None, None),
        (envs.two_room(), 0.04730626, 21.1389, None),
        (envs.two_room(0.99), 0.04683319, None, None),
        (envs.lower_bound(), 0.51093581, 12, None),
        (envs.forest(), 3.24, None, None),
        (envs.inventory(), 97 / 44, None, None),
        (envs.racing_car(), [1.5, 1.5, 0], np.inf, None),
        (envs.communicating_car(), 1.5, 4, None),
        (envs.two_state(), 0.95, 10 / 9, 0.5),
        # Always swimming right is a birth and death chain, in which each state is 8 times likelier than the last.
        (envs.riverswim_srl(), 8**5 / sum(8**s for s in range(6)), None, None),
    ],
)
def test_published_gains_diameters_and_spans(mdp, gain, diameter, span):
    solution = jt.solve_average(mdp)
    assert solution.converged
    assert_allclose(solution.gain, gain, atol=1e-8)
    for measure, expected in (jt.diameter, diameter), (jt.bias_span, span):
        if expected:
            assert_allclose(measure(mdp), expected, atol=1e-4)


@pytest.mark.parametrize(
    ("n_states", "diameter"), [(12, 34.72), (20, 61.39), (40, 128.06), (70, 228.06), (100, 328.06)]
)
def test_the_diameters_of_long_rivers(n_states, diameter):
    assert_allclose(jt.diameter(envs.riverswim(n_states)), diameter, atol=0.006)


@pytest.mark.parametrize(
    ("mdp", "horizon", "values"),
    [
        (envs.riverswim(), 20, [3.397264]),
        (envs.deepsea(7, seed=3), 7, [0.99]),
        (envs.inventory(), 3, np.array([67, 129, 194, 227]) / 16),
        (envs.racing_car(), 2, [3.5, 2.5, 0]),
        (envs.navigation("once"), 10, [1]),
        (envs.navigation("loop"), 10, [6]),
        (envs.navigation("shaped"), 10, [31]),
        (envs.rl_vs_bandit(), 10, [9]),
    ],
)
def test_published_finite_horizon_values(mdp, horizon, values):
    assert_allclose(jt.solve_finite_horizon(mdp, horizon).values[0, : len(values)], values, atol=1e-6)


def test_published_discounted_values():
    assert_allclose(jt.solve_discounted(envs.forest(), 0.9).values, [26.244, 29.484, 33.484])
    assert_allclose(jt.solve_discounted(envs.puterman(), 0.95).values, [-60 / 7, -20])


def test_walking_to_the_shaped_goal_and_stopping_earns_four():
    policy = np.array([3, 3, 1, 3, 3, 1, 3, 3, 4, 4])
    assert_allclose(jt.evaluate_finite_horizon(envs.navigation("shaped"), policy, 10).values[0, 0], 4)


def test_the_catalogue_holds_every_builder_under_its_own_name():
    builders = {name.replace("_", "-"): getattr(envs, name) for name in envs.__all__ if name != "CATALOGUE"}
    assert builders == envs.CATALOGUE


def test_the_sizes_of_the_rooms():
    assert (envs.four_room().n_states, envs.two_room().n_states) == (20, 55)


@pytest.mark.parametrize("branching", [1, 3, 20])
def test_garnets_communicate_and_have_distinct_successors(branching):
    many = jax.vmap(lambda key: envs.garnet(key, 20, 2, branching))(keys(30))
    assert jax.vmap(jt.is_communicating)(many).all()
    assert (np.diff(np.sort(many.next_states), axis=-1) > 0).all() and (many.probabilities > 0).all()
    assert_allclose(many.probabilities.sum(-1), 1)


def test_the_laws_of_random_models():
    garnet = envs.garnet(jax.random.key(0), 6, 3000, 3, communicating=False)
    subsets = np.unique(np.sort(garnet.next_states).reshape(-1, 3), axis=0, return_counts=True)[1]
    assert len(subsets) == 20 and scipy.stats.chisquare(subsets).pvalue > 1e-3
    assert scipy.stats.kstest(garnet.probabilities[..., 0].ravel(), "beta", (1, 2)).pvalue > 1e-3
    dense = envs.dirichlet(jax.random.key(0), 4, 500, 0.5)
    assert scipy.stats.kstest(dense.probabilities[..., 0].ravel(), "beta", (0.5, 1.5)).pvalue > 1e-3
    assert np.isfinite(envs.dirichlet(jax.random.key(0), 4, 500, 0.001).probabilities).all()


def test_a_key_names_one_model_in_both_precisions():
    double = envs.garnet(jax.random.key(4))
    with jax.enable_x64(False):
        single = envs.garnet(jax.random.key(4))
    assert_array_equal(single.next_states, double.next_states)
    assert_allclose(single.probabilities, double.probabilities, rtol=1e-6)
