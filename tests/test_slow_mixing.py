"""Concrete models that mix slowly are solved with few factorisations, and nothing compiled."""

import jax
import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import jaxrl_tab as jt
from jaxrl_tab import MDP
from jaxrl_tab.planning import evaluation, graph, hardness, host, sparse_lu, total
from tests import counting
from tests.helpers import random_arrays
from tests.plain import planning as plain
from tests.plain import slow_models

pytestmark = pytest.mark.usefixtures("quick_compilation")


@pytest.fixture
def factorisations(monkeypatch):
    calls, factored = [], sparse_lu.factored
    monkeypatch.setattr(sparse_lu, "factored", lambda matrix: calls.append(None) or factored(matrix))
    return calls


def solve(mdp, discount):
    return jt.solve_total(mdp) if discount == 1 else evaluation.solve(mdp, discount=discount)


@pytest.mark.parametrize("discount", [0.95, 0.9999, None, 1])
@pytest.mark.parametrize(("build", "size"), [(slow_models.queue, 3000), (slow_models.grid, 40)])
def test_queues_and_grids_match_plain_policy_iteration(build, size, discount, accuracy, factorisations):
    mdp = build(size, ends=discount == 1)
    with counting.compilations() as compiled:
        solution = solve(mdp, discount)
    assert solution.converged and not compiled and len(factorisations) <= 16
    assert solution[0].dtype == jax.numpy.result_type(float) and solution.policy.dtype == np.int32
    truth = slow_models.policy_iteration(mdp, discount, np.asarray(solution.policy))[0]
    # The reference has no refinement, and so the larger error in float64.
    assert abs(solution[0] - truth).max() <= solution.error_bound + 1e-10 * abs(truth).max()
    assert solution.error_bound <= accuracy * max(abs(truth).max(), 1)


def test_a_long_river_takes_a_few_factorisations_for_any_criterion(factorisations):
    river = jt.envs.riverswim(2000)
    with counting.compilations() as compiled, pytest.warns(RuntimeWarning, match="gain for ever"):
        average, endless = jt.solve_average(river), jt.solve_total(river)
        patient, hasty = jt.solve_discounted(river, 0.9999), jt.solve_discounted(river, 0.5)
        drifting = jt.evaluate_average(river, np.full((2000, 2), 0.5))
    assert not compiled and len(factorisations) <= 25
    assert average.converged and abs(np.asarray(average.gain, float) - 3 / 7).max() <= average.error_bound
    assert np.isposinf(endless.values).all() and patient.converged and np.all(patient.policy)
    # Halfway along, the values are too small even for float64.
    assert hasty.converged
    assert_allclose(hasty.values, plain.value_iteration(river, 0.5, 200).max(1), rtol=1e-6, atol=1e-37)
    # At random, the ratio of one state's share to the last one's is 1 / 3, and 0.4 / 1.05 from the bank.
    assert drifting.converged and drifting.gain[0] == pytest.approx(0.0025 / (1 + 0.6 / 1.05 * 1.5), rel=1e-6)


def test_a_shuffled_queue_is_factored_once_iteration_has_failed(factorisations):
    mdp, order = slow_models.queue(1000), np.random.default_rng(0).permutation(1000)
    matrices, rewards = mdp.to_arrays(sparse=True)
    solution = jt.solve_average(MDP.from_arrays([matrix[order][:, order] for matrix in matrices], rewards[order]))
    assert solution.converged and factorisations
    assert abs(solution.gain - slow_models.policy_iteration(mdp, None)[0]).max() <= solution.error_bound


def test_a_random_graph_is_never_factored():
    targets = np.random.default_rng(0).integers(5000, size=(5000, 2, 2))
    mdp = slow_models.from_moves(targets, [0.5, 0.5], np.zeros((5000, 2)))
    assert not host.is_preferred(mdp) and not host.can_factor(mdp)


def test_the_bound_covers_the_rounding_to_float32():
    solution = jt.solve_discounted(MDP.from_arrays([[1]], [0.1]), 0.9, tolerance=1e-12)
    assert not solution.converged and jt.solve_discounted(MDP.from_arrays([[1]], [0.1]), 0.9, tolerance=1e-6).converged


def test_small_models_are_solved_in_float64_with_nothing_compiled():
    rng = np.random.default_rng(2)
    for kind in ["sparse", "periodic", "multichain"] * 20:
        p, r, allowed = random_arrays(rng, kind)
        mdp = MDP.from_arrays(p, r, allowed=allowed)
        with counting.compilations() as compiled:
            average, episodic = evaluation.solve_on_host(mdp), evaluation.solve_on_host(mdp, 7)
            connected = hardness.communicates_on_host(mdp)
        assert not compiled and average.converged and episodic.converged and isinstance(average.gain, np.ndarray)
        assert_allclose(average.gain, plain.best_gain(p, r, allowed), atol=1e-13, rtol=0)
        assert_allclose(episodic.values, plain.finite_horizon(p, r, allowed, 7), atol=1e-13, rtol=0)
        reaches = np.linalg.matrix_power(np.eye(5) + (p * allowed[..., None]).sum(1), 4) > 0
        assert connected == reaches.all()
        labels = rng.normal(size=5)
        assert_array_equal(graph.largest_reachable(mdp)(labels), np.where(reaches, labels, -np.inf).max(1))


def test_totals_with_free_loops_match_brute_force():
    rng = np.random.default_rng(3)
    for kind in ["sparse", "multichain"] * 60:
        p, r, allowed = random_arrays(rng, kind)
        r = np.where(rng.random(r.shape) < 0.5, 0, r - 1)
        solution, truth = total.solve(MDP.from_arrays(p, r, allowed=allowed)), plain.best_total(p, r, allowed)
        assert_allclose(solution.values, truth, atol=float(solution.error_bound) + 1e-12, rtol=0)
        assert solution.converged == np.isfinite(truth).all() and solution.error_bound < 1e-3
