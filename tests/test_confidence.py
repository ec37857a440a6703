import jax
import jax.numpy as jnp
import numpy as np
import pytest
import scipy.optimize
from numpy.testing import assert_allclose

import jaxrl_tab as jt
from jaxrl_tab import confidence
from jaxrl_tab.agents.imed import divergence
from tests.helpers import random_arrays
from tests.plain import agents as plain_agents
from tests.plain import planning as plain

pytestmark = pytest.mark.usefixtures("quick_compilation")

P_HAT, VALUES = np.array([0.5, 0.3, 0.2, 0]), np.arange(4.0)


def test_reference_values():
    assert_allclose(jt.max_l1_ball(P_HAT, 0.4, VALUES), [0.3, 0.3, 0.2, 0.2], rtol=1e-6)
    assert_allclose(jt.max_box(np.maximum(P_HAT - 0.1, 0), P_HAT + 0.1, VALUES) @ VALUES, 1.1, rtol=1e-6)
    assert_allclose(
        [jt.max_kl_ball(P_HAT, radius, VALUES) @ VALUES for radius in (0.1, 0.5)], [1.0705, 1.7066], atol=1e-4
    )
    assert_allclose(divergence(jnp.array(P_HAT)[:, None], jnp.array(VALUES)[:, None], 1.2, 3.0), 0.1695, atol=1e-4)
    assert_allclose(confidence.radii.ucrl2(100.0, 1000, 6, 2, 0.05), [0.676649, 3.079516], rtol=2e-6)
    assert_allclose(confidence.radii.laplace(100.0, 6, 2, 0.05), [0.215247, 0.504670], rtol=3e-6)


def test_an_unvisited_pair_puts_all_its_mass_on_the_best_state():
    for maximise in jt.max_l1_ball, jt.max_kl_ball:
        assert maximise(np.zeros(4), 0.1, VALUES).tolist() == [0, 0, 0, 1]


def random_rows(n_states, count):
    rng = np.random.default_rng(n_states)
    for _ in range(count):
        p = rng.dirichlet(np.full(n_states, 0.4)) * (rng.random(n_states) < 0.7) + 0.01 * np.eye(n_states)[0]
        yield (p / p.sum(), 10 ** rng.uniform(-5, 0.6), np.round(rng.normal(size=n_states), 1))  # Rounding makes ties.


@pytest.mark.parametrize("n_states", [1, 6, 300])
@pytest.mark.parametrize("settings", [jax.enable_x64, lambda _: jt.accelerator_settings()], ids=["cpu", "accelerator"])
def test_sorted_maxima_match_linear_programs(n_states, settings):
    with settings(False):
        for p, radius, values in random_rows(n_states, 40 if n_states < 10 else 4):
            q = np.asarray(jt.max_l1_ball(p, radius, values), float)
            assert q.min() >= 0 and abs(q.sum() - 1) < 1e-5 and abs(q - p).sum() <= radius + 1e-5
            assert_allclose(q @ values, plain.l1_maximum(p, radius, values), atol=1e-5)
            lower, upper = np.maximum(p - radius, 0), np.minimum(p + radius, 1)
            q = np.asarray(jt.max_box(lower, upper, values), float)
            assert (lower - 1e-6 <= q).all() and (q <= upper + 1e-6).all()
            assert_allclose(q @ values, plain.box_maximum(lower, upper, values), atol=1e-5)


def test_the_kl_maximum_is_feasible_and_meets_its_dual_bound(accuracy):
    for p, radius, values in random_rows(6, 300):
        q = np.asarray(jt.max_kl_ball(p, radius, values), float)
        assert abs(q.sum() - 1) < accuracy and p[p > 0] @ np.log(p[p > 0] / q[p > 0]) <= radius * 1.01 + accuracy / 100
        assert_allclose(q @ values, plain_agents.kl_value(p, radius, values), atol=max(accuracy / 3, 1e-7))


def test_the_kl_maximum_matches_a_constrained_optimiser():
    for p, _, values in random_rows(4, 10):
        constraints = [
            {"type": "eq", "fun": lambda q: q.sum() - 1},
            {
                "type": "ineq",
                "fun": lambda q, p=p: 0.2 - scipy.special.rel_entr(p, q).sum(),
                "jac": lambda q, p=p: p / q,
            },
        ]
        found = scipy.optimize.minimize(
            lambda q, v=values: -q @ v, 0.9 * p + 0.025, bounds=[(1e-7, 1)] * 4, constraints=constraints, tol=1e-13
        )
        assert_allclose(jt.max_kl_ball(p, 0.2, values) @ values, -found.fun, atol=1e-4)


@pytest.mark.parametrize("ball", [confidence.l1_ball, confidence.kl_ball])
def test_sparse_rows_give_what_dense_rows_give(ball):
    rng = np.random.default_rng(0)
    successors, mass = rng.integers(7, size=(7, 3, 4)), rng.dirichlet(np.ones(4), (7, 3))
    dense = (np.eye(7)[successors] * mass[..., None]).sum(2)
    radius, values = rng.random((7, 3)), jnp.array([0.0, 1, 1, 3, 2, 3, 0.5])
    sparse = confidence.Rows.of(mass, jnp.array(successors))
    assert_allclose(ball(sparse, radius)(values), ball(dense, radius)(values), atol=1e-5)


def test_ucrl3s_interval_matches_a_bisection_of_its_two_inequalities(accuracy):
    rng, dtype = np.random.default_rng(0), jnp.result_type(float)
    n = np.round(np.append([1, 2, 3, 1e7], 10 ** rng.uniform(0, 7, 96)))[:, None]
    shares = np.concatenate([rng.random(20), 10 ** rng.uniform(-7, 0, 10), 1 - 10 ** rng.uniform(-7, 0, 10)])
    counts = np.hstack([0 * n, n**0, n / 2, n - 1, n, np.round(n * shares)])
    p_hat = (counts / n).astype(dtype)
    ends = jax.jit(confidence.radii.ucrl3_interval, static_argnums=(2, 3))(p_hat, n, 6, 2, 0.05)
    for ours, truth in zip(ends, plain.ucrl3_interval(p_hat.astype(float), n, 6, 2, 0.05), strict=True):
        # Each end is right relative to its distance from the estimate, up to its own rounding.
        allowed_error = accuracy * abs(truth - p_hat) + 4 * np.finfo(dtype).eps * np.maximum(truth, p_hat)
        assert ours.dtype == dtype and (abs(np.asarray(ours, float) - truth) <= allowed_error).all()
    assert (ends[0] <= p_hat).all() and (p_hat <= ends[1]).all()


def communicating_problems():
    rng = np.random.default_rng(0)
    for kind in ["sparse", "periodic"] * 40:
        p, r, allowed = random_arrays(rng, kind, n_states=4)
        if np.isfinite([plain.hitting_times(p, allowed, target) for target in range(4)]).all():
            yield rng, p, (r + 1) / 3, allowed


def test_zero_radii_give_the_true_gain_periodic_or_not(accuracy):
    problems = list(communicating_problems())
    assert len(problems) > 20
    for _, p, r, allowed in problems:
        solution = jt.extended_value_iteration(p, r, 0 * r, 0 * r, accuracy, allowed=allowed)
        assert solution.converged and allowed[np.arange(4), solution.policy].all()
        assert_allclose(solution.gain, plain.best_gain(p, r, allowed), atol=accuracy)


def test_the_gain_is_optimistic_whenever_the_true_model_is_in_the_set():
    for rng, p, r, allowed in communicating_problems():
        p_hat, r_hat = 0.8 * p + 0.2 * rng.dirichlet(np.ones(4), r.shape), rng.random(r.shape)
        radii = abs(p_hat - p).sum(-1) + 1e-6, abs(r_hat - r) + 1e-6
        truth = jt.MDP.from_arrays(p, r, allowed=allowed)
        assert jt.theory.is_plausible(truth, p_hat, r_hat, *radii)
        assert not jt.theory.is_plausible(truth, p_hat, r_hat, radii[0] / 2, radii[1])
        model, solution = jt.theory.optimistic_mdp(p_hat, r_hat, *radii, allowed=allowed)
        assert solution.converged and solution.gain >= plain.best_gain(p, r, allowed)[0] - 1e-4
        assert jt.theory.is_plausible(model, p_hat, r_hat, radii[0] + 1e-5, radii[1] + 1e-5)
        assert_allclose(plain.best_gain(*model.to_arrays(), allowed), solution.gain, atol=1e-4)


def test_each_member_of_a_batch_has_its_own_status():
    p, r = np.array([[[[0, 1]], [[1, 0]]], [[[1, 0]], [[0, 1]]]], float), np.array([[1.0], [0.0]])
    solve = jax.jit(jax.vmap(lambda p: jt.extended_value_iteration(p, r, 0 * r, 0 * r, max_iterations=500)))
    solutions = solve(p)
    assert solutions.converged.tolist() == [True, False] and solutions.iterations[1] == 500
    assert_allclose(solutions.gain[0], 0.5, atol=1e-4)


def test_ties_go_to_the_least_visited_and_then_the_lowest_index():
    p, r = np.ones((1, 4, 1)), np.array([[0.9, 0.95, 0.99, 0.1]])
    assert jt.extended_value_iteration(p, r, 0, 0.2).policy == 0
    assert jt.extended_value_iteration(p, r, 0, 0.2, visits=np.array([[5, 3, 3, 0]])).policy == 1
    assert jt.extended_value_iteration(p, r, 0, 0.2, max_reward=np.inf).policy == 2


@pytest.mark.parametrize("scale", [0.0, 0.01, 0.1, 1.0])
def test_sparse_intervals_give_the_maxima_of_dense_ones(scale, float64):
    rng, n_states = np.random.default_rng(0), 17
    successors = rng.integers(n_states, size=(n_states, 3, 4))  # Some repeat.
    mass = rng.dirichlet(np.ones(4), (n_states, 3)) * (rng.random(successors.shape) < 0.7)
    mass /= np.maximum(mass.sum(-1, keepdims=True), 1e-9)
    p_hat = (mass[..., None] * np.eye(n_states)[successors]).sum(-2)
    radius, slack = scale * rng.random((n_states, 3)), rng.choice([-1, 0.001, 0.1, 10], (n_states, 3))

    def ends(p):
        return jnp.maximum(p - radius * p**0.5, 0), jnp.where(p_hat.any(-1), jnp.minimum(p + radius * (1 + p), 1), 1)

    lower, upper = (np.moveaxis(np.array(end), 0, -1) for end in ends(np.moveaxis(p_hat, -1, 0)))
    sparse = jt.confidence.Intervals.around(jt.confidence.Rows.of(mass, successors), ends)
    dense = jt.confidence.adaptive_box(lower, upper, p_hat > 0, slack)
    maxima = jax.jit(lambda values: (sparse.box()(values), sparse.adaptive_box(slack)(values), dense(values)))
    for values in rng.normal(size=n_states), rng.integers(3, size=n_states) * 1.0, np.ones(n_states):
        whole, adaptive, expected = maxima(values)
        by_rows = [
            [plain_agents.box_row(*ends, values) @ values for ends in zip(*rows, strict=True)]
            for rows in zip(lower, upper, strict=True)
        ]
        assert_allclose(whole, by_rows, atol=1e-12)
        assert_allclose(adaptive, expected, atol=1e-12)
        assert_allclose(adaptive[slack < 0], whole[slack < 0], atol=1e-12)
