import subprocess
import sys

import jax
import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import jaxrl_tab as jt
from jaxrl_tab import MDP
from jaxrl_tab.planning.solvers import METHODS
from tests.helpers import deterministic, random_arrays
from tests.plain import planning as plain
from tests.planner_paths import path  # noqa: F401

pytestmark = pytest.mark.usefixtures("quick_compilation")

MIXING = [[0.6, 0.4], [0.4, 0.6]]
CYCLE = MDP.from_arrays([[0, 1], [1, 0]], [0, 1])
CHOICE = deterministic([[1, 2], [1, 1], [2, 2]], [[100, 0], [1, 1], [2, 2]])
NEGATIVE = deterministic([[0, 1], [1, 0]], [[-2, -5], [-1, -3]])
LACKING = deterministic([[0, 1], [1, 1]], [[-2, -1], [-3, 0]], allowed=[[1, 1], [1, 0]])
ONE_STATE = deterministic([[0, 0, 0]], [[1, 3, 2]])
TIED = MDP.from_arrays([[[0.1, 0.9], [0.2, 0.8]], [[0.7, 0.3], [0.1, 0.9]]], np.ones((2, 2)))


def assert_within_bound(solution, field, truth, slack=1e-12):
    assert solution.converged, solution
    assert abs(np.asarray(getattr(solution, field), float) - truth).max() <= solution.error_bound + slack


@pytest.mark.parametrize(
    ("mdp", "discount", "values", "policy"),
    [
        (MDP.from_arrays(MIXING, [0, 1]), 0.99, [49.37656, 50.62344], None),
        (MDP.from_arrays(MIXING, [0, 1]), 0.9999, [4999.375016, 5000.624984], None),
        (MDP.from_arrays(MIXING, [1, 1]), 0.99, [100, 100], None),
        (MDP.from_arrays(MIXING, [0, 0]), 0.99, [0, 0], None),
        (CYCLE, 0.9, [4.736842, 5.263158], None),
        (CHOICE, 0.9, [109, 10, 20], [0, 0, 0]),
        (NEGATIVE, 0.9, [-14, -10], [1, 0]),
        (NEGATIVE, 0, [-2, -1], [0, 0]),
        (LACKING, 0.9, [-20, -30], [0, 0]),
        (ONE_STATE, 0.9, [30], [1]),
        (deterministic([[1], [2], [2]], [[1], [2], [3]]), 0.5, [3.5, 5, 6], [0, 0, 0]),
        (TIED, 0.9, [10, 10], None),
    ],
)
@pytest.mark.parametrize("method", ["auto", "value_iteration", "policy_iteration"])
@pytest.mark.usefixtures("path")
def test_discounted_cases(mdp, discount, values, policy, method):
    solution = jt.solve_discounted(mdp, discount, method=method)
    assert_within_bound(solution, "values", values, slack=5e-6)
    if policy:
        assert_array_equal(solution.policy, policy)


@pytest.mark.parametrize(
    ("mdp", "gain", "policy"),
    [
        (CYCLE, 0.5, [0, 0]),
        (MDP.from_arrays([[0, 0.25, 0.75], [0, 1, 0], [0, 0, 1]], [0, 1, 3]), [2.5, 1, 3], [0, 0, 0]),
        (CHOICE, [2, 1, 2], [1, 0, 0]),
        (MDP.from_arrays([[1 - 1e-8, 1e-8], [3e-8, 1 - 3e-8]], [0, 1]), 0.25, [0, 0]),
        (NEGATIVE, -1, [1, 0]),
        (LACKING, [-2, -3], [0, 0]),
        (ONE_STATE, 3, [1]),
    ],
)
@pytest.mark.usefixtures("path")
def test_average_cases(mdp, gain, policy, accuracy):
    solution = jt.solve_average(mdp)
    assert_within_bound(solution, "gain", gain)
    assert_array_equal(solution.policy, policy)


def test_a_tiny_probability_of_moving_to_a_better_class_is_found(accuracy, path):  # noqa: F811
    rows = [(0, 0, 0, 1, 1), (0, 1, 1, 1, 0), (1, 0, 0, 1 - 1e-5, 0), (1, 0, 2, 1e-5, 0), (2, 0, 2, 1, 1.001)]
    mdp = MDP.from_transitions(rows)
    assert jt.solve_average(mdp, method="policy_iteration").policy[0] == 1
    # The bias is 2e5, so float32 cannot certify the gain, and must not claim to.
    solution = jt.solve_average(mdp)
    assert abs(np.asarray(solution.gain, float) - 1.001).max() <= solution.error_bound + 1e-12
    assert solution.converged == (accuracy < 1e-6 or path == "on_host")


@pytest.mark.usefixtures("path")
def test_classes_of_equal_gain_tie_and_the_bias_decides(accuracy):
    rng = np.random.default_rng(0)
    for _ in range(20):
        low, high, switch = rng.random(3)
        rows = [("s", 0, "a", 1, 0), ("s", 1, "b", 1, 5), ("a", 0, "a", 1, (low + high) / 2), ("far", 0, "far", 1, 9)]
        rows += [
            (s, 0, to, p, r)
            for s, o, r in (("b", "c", low), ("c", "b", high))
            for to, p in ((o, 0.5 + switch / 2), (s, 0.5 - switch / 2))
        ]
        solution = jt.solve_average(MDP.from_transitions(rows))
        assert solution.converged and solution.policy[0] == 1 and np.isfinite(solution.q_values[0]).all()


@pytest.mark.usefixtures("path")
def test_the_bias_of_a_cycle():
    assert_allclose(jt.solve_average(CYCLE).bias, [0, 0.5], atol=1e-5)


@pytest.mark.parametrize(
    ("mdp", "horizon", "values"),
    [
        (NEGATIVE, 3, [-6, -3]),
        (NEGATIVE, 5, [-9, -5]),
        (MDP.from_arrays([[0.75, 0.25], [0, 1]], [-1, 0]), 3, [-2.3125, 0]),
        (ONE_STATE, 4, [12]),
        (MDP.from_arrays([[1]], [0.7]), 100_000, [70_000]),
    ],
)
def test_finite_horizon_cases(mdp, horizon, values):
    solution = jt.solve_finite_horizon(mdp, horizon)
    assert solution.converged and abs(solution.values[0] - np.array(values)).max() <= solution.error_bound


@pytest.mark.parametrize(
    ("discount", "message"), [(1, "horizon or average"), (-0.1, "in .0, 1"), (1.5, "1.5"), (np.nan, "nan")]
)
@pytest.mark.usefixtures("path")
def test_a_bad_discount_is_refused_or_under_jit_never_converges(discount, message):
    with pytest.raises(ValueError, match=message):
        jt.solve_discounted(CYCLE, discount)
    assert not jax.jit(jt.solve_discounted)(CYCLE, float(discount)).converged


@pytest.mark.usefixtures("path")
def test_a_discount_rounded_by_jit_is_in_the_bound():
    solution = jax.jit(jt.solve_discounted)(MDP.from_arrays(MIXING, [0, 1]), 0.9999)
    assert abs(solution.values - np.array([4999.375016, 5000.624984])).max() <= solution.error_bound


@pytest.mark.usefixtures("path")
def test_running_out_of_iterations_is_reported_with_a_bound_that_holds():
    river = jt.envs.riverswim()
    solution = jt.solve_average(river, method="value_iteration", max_iterations=5)
    assert not solution.converged and abs(solution.gain - 0.42862243).max() <= solution.error_bound
    assert not jt.solve_average(CHOICE, method="value_iteration").converged
    assert not jt.solve_average(river, method="policy_iteration", max_iterations=1).converged


def random_problems(storage):
    rng = np.random.default_rng(0)
    problems = [random_arrays(rng, kind) for kind in ("sparse", "periodic", "multichain") for _ in range(25)]
    return problems, jt.stack([MDP.from_arrays(p, r, allowed=allowed, storage=storage) for p, r, allowed in problems])


def members(batch):
    return [type(batch)(*fields) for fields in zip(*map(np.asarray, batch), strict=True)]


@pytest.mark.parametrize("storage", ["sparse", "dense"])
def test_random_models_match_brute_force(storage, accuracy):
    problems, models = random_problems(storage)
    for method in METHODS:
        solutions = members(jax.vmap(lambda mdp, m=method: jt.solve_discounted(mdp, 0.95, method=m))(models))
        for (p, r, allowed), solution in zip(problems, solutions, strict=True):
            truth = plain.best_values(p, r, allowed, 0.95)
            assert_within_bound(solution, "values", truth)
            assert solution.error_bound <= accuracy * max(abs(truth).max(), 2)
            assert_allclose(solution.q_values, np.where(allowed, r + 0.95 * p @ truth, -np.inf), atol=40 * accuracy)
            assert_allclose(plain.discounted(*plain.chain(p, r, solution.policy), 0.95), truth, atol=40 * accuracy)

        solutions = members(
            jax.vmap(lambda mdp, m=method: jt.solve_average(mdp, method=m, max_iterations=5000))(models)
        )
        for (p, r, allowed), solution in zip(problems, solutions, strict=True):
            truth = plain.best_gain(p, r, allowed)
            assert abs(solution.gain - truth).max() <= solution.error_bound + 1e-12
            if method in ("auto", "policy_iteration"):
                assert solution.converged
                assert_allclose(plain.gain_and_bias(*plain.chain(p, r, solution.policy))[0], truth, atol=2 * accuracy)
                assert_allclose(solution.q_values.max(1), solution.bias, atol=10 * accuracy)

    terminal = np.arange(5.0)
    solutions = members(jax.vmap(lambda mdp: jt.solve_finite_horizon(mdp, 12, terminal=terminal, discount=0.9))(models))
    for problem, solution in zip(problems, solutions, strict=True):
        assert_within_bound(solution, "values", plain.finite_horizon(*problem, 12, terminal, 0.9))


@pytest.mark.parametrize("method", ["auto", "policy_iteration"])
@pytest.mark.usefixtures("path")
def test_a_long_river_whose_poor_policies_overflow(method, accuracy):
    solution = jt.solve_average(jt.envs.riverswim(150), method=method)
    assert_within_bound(solution, "gain", 3 / 7)


@pytest.mark.usefixtures("path")
@pytest.mark.thorough
def test_a_large_multichain_model_is_solved_without_dense_matrices(float64):
    garnet = jt.envs.garnet(jax.random.key(0), 2100, 2, 3).on_host()
    twice = jax.tree.map(lambda leaf: np.concatenate([leaf, leaf]), garnet)
    upper = (np.arange(4200) >= 2100)[:, None, None]
    twice = twice.replace_unchecked(
        next_states=twice.next_states + 2100 * upper.astype(np.int32), rewards=twice.rewards + upper
    )
    assert_within_bound(jt.solve_average(twice), "gain", jt.solve_average(garnet).gain[0] + upper[:, 0, 0], slack=1e-9)


@pytest.mark.skipif(sys.platform != "linux", reason="reads Linux's memory statistics")
@pytest.mark.thorough
def test_a_garnet_of_100_000_states_needs_under_two_gigabytes():
    script = """
import jax, jaxrl_tab as jt
mdp = jt.envs.garnet(jax.random.key(0), 100_000, 10, 10)
assert jt.solve_discounted(mdp, 0.99).converged and jt.solve_average(mdp).converged
print(open("/proc/self/status").read().split("VmHWM:")[1].split()[0])
"""
    assert int(subprocess.check_output([sys.executable, "-c", script])) < 2e6
