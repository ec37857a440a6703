"""Each state's answer is accurate on its own scale, and changes with the model only as it must."""

import subprocess
import sys

import gymnasium
import jax
import numpy as np
import pytest
from gymnasium.envs.toy_text.frozen_lake import generate_random_map
from numpy.testing import assert_allclose, assert_array_equal

import jaxrl_tab as jt
from jaxrl_tab import MDP
from jaxrl_tab.cli import caching
from jaxrl_tab.planning.solvers import METHODS
from tests.helpers import deterministic, random_arrays, solve_command
from tests.plain import planning as plain
from tests.planner_paths import path  # noqa: F401

pytestmark = pytest.mark.usefixtures("quick_compilation")


def infeasible(penalty=-1e10):
    return deterministic([[0, 0], [1, 2], [2, 2]], [[penalty, penalty], [1, 0], [2, 2]])


@pytest.mark.parametrize("method", METHODS)
@pytest.mark.usefixtures("path")
def test_one_large_penalty_spoils_no_other_value(method):
    for penalty in -1e4, -1e10, -1e30:
        solution = jt.solve_discounted(infeasible(penalty), 0.9, method=method)
        assert solution.converged and solution.policy[1] == 1
        assert_allclose(solution.values, [10 * penalty, 18, 20], rtol=2e-6)


@pytest.mark.usefixtures("path")
def test_one_large_penalty_spoils_no_gap_occupancy_or_gradient():
    mdp = infeasible()
    assert_allclose(jt.action_gaps(mdp, discount=0.9)[1], [0.8, 0], atol=1e-5)
    assert_allclose(jt.action_gaps(mdp, horizon=5)[0, 1], [1, 0])
    # V(1) = 2 g / (1 - g) and V(2) = 2 / (1 - g) have the same derivative.
    slopes = jax.jit(jax.jacfwd(lambda discount: jt.solve_discounted(mdp, discount).values))(0.9)
    assert_allclose(slopes, [-1e12, 200, 200], rtol=1e-5)
    shares = jt.occupancy(mdp.starting_at(1), np.array([0, 1, 0]), discount=0.9)
    assert_allclose(shares, [[0, 0], [0, 0.1], [0.9, 0]], rtol=1e-6)


@pytest.mark.usefixtures("path")
def test_a_penalty_paid_once_spoils_no_gain():
    mdp = deterministic([[1, 1], [1, 2], [2, 1]], [[-1e10, -1e10], [1, 0], [0.5, 3]])
    solution = jt.solve_average(mdp)
    assert solution.converged and solution.policy[1:].tolist() == [1, 1]
    assert_allclose(solution.gain, 1.5, rtol=1e-6)
    assert_allclose(jt.action_gaps(mdp)[1:], [[0.5, 0], [1, 0]], atol=1e-5)
    assert not jt.solve_average(mdp, method="value_iteration").converged


@pytest.mark.usefixtures("path")
def test_tiny_values_and_exact_zeros_survive():
    lake = jt.from_gymnasium(gymnasium.make("FrozenLake-v1", desc=generate_random_map(20, seed=1)))
    truth = plain.value_iteration(lake, 0.9, 600).max(1)
    assert 0 < truth[0] < 1e-7 and (truth == 0).any()
    solution = jt.solve_discounted(lake, 0.9)
    assert solution.converged
    assert_allclose(solution.values, truth, rtol=2e-5)
    assert_allclose(jt.solve_finite_horizon(lake, 60).values[0], plain.value_iteration(lake, 1, 60).max(1), rtol=2e-5)


@pytest.mark.usefixtures("path")
def test_a_high_discount_on_a_model_that_ends_converges_in_float32():
    solution = jt.solve_discounted(deterministic([[1, 1], [2, 0], [2, 2]], [[-1, -2], [-1, -1], [0, 0]]), 0.9999)
    assert solution.converged and abs(solution.values - np.array([-1.9999, -1, 0])).max() <= solution.error_bound


def test_a_short_hitting_time_survives_beside_a_long_one():
    p = [[1, 0, 0], [0.3, 0.7, 0], [0, 1e-9, 1 - 1e-9]]
    assert_allclose(jt.hitting_times(MDP.from_arrays(p, [0, 0, 0]), 0), [0, 1 / 0.3, 1e9], rtol=1e-5)


def test_the_command_prints_small_values_beside_a_huge_one(tmp_path, capsys, monkeypatch):
    monkeypatch.setattr(caching, "keep_compilations", lambda: None)
    jt.save(infeasible(-1e30), tmp_path / "m.csv")
    assert solve_command(tmp_path / "m.csv", discount=0.9, with_hardness=True)
    out = capsys.readouterr().out
    assert [line.split()[1] for line in out.splitlines()[2:5]] == ["-1e+31", "18", "20"]
    assert "least action gap: 0.8\n" in out


def test_extended_value_iteration_keeps_estimates_above_the_clip():
    p, r = jt.envs.riverswim().to_arrays()
    solution = jt.extended_value_iteration(p, 10 * r, np.zeros((6, 2)), np.zeros((6, 2)))
    assert solution.converged and solution.gain == pytest.approx(4.2862243, abs=1e-4)
    wide = jt.extended_value_iteration(p, 10 * r, np.zeros((6, 2)), np.full((6, 2), 5.0))
    assert_allclose(wide.rewards, np.maximum(10 * r, 1))


@pytest.mark.skipif(sys.platform != "linux", reason="reads Linux's memory statistics")
def test_a_large_dirichlet_model_is_drawn_in_memory_near_its_size():
    script = """
import jax, jaxrl_tab as jt
rows = jt.envs.dirichlet(jax.random.key(0), 1500, 4).probabilities
assert abs(rows.var() * 1500**2 - 1) < 0.02 and (rows[0] != rows[1]).any()
print(open("/proc/self/status").read().split("VmHWM:")[1].split()[0])
"""
    assert int(subprocess.check_output([sys.executable, "-c", script])) < 8e5


# Each planner's answer for the states and for the pairs, and how much a unit added to every reward adds to the first.
PLANNERS = {
    "discounted": (lambda mdp: (jt.solve_discounted(mdp, 0.9).values, jt.action_gaps(mdp, discount=0.9)), 10),
    "average": (lambda mdp: (jt.solve_average(mdp).gain, jt.action_gaps(mdp)), 1),
    "finite": (lambda mdp: (jt.solve_finite_horizon(mdp, 7).values[0], jt.action_gaps(mdp, horizon=7)[0]), 7),
}


def problems():
    """Random models of five states, and a sixth that none of them reaches."""
    rng = np.random.default_rng(1)
    for kind in ["sparse", "periodic", "multichain"] * 6:
        p, r, allowed = (np.concatenate([table, table[:1]]) for table in random_arrays(rng, kind))
        yield rng, np.pad(p, [(0, 0), (0, 0), (0, 1)]), r, allowed


def answer(planner, p, r, allowed, **options):
    return map(np.asarray, PLANNERS[planner][0](MDP.from_arrays(p, r, allowed=allowed, storage="dense", **options)))


@pytest.mark.parametrize("planner", PLANNERS)
@pytest.mark.usefixtures("path")
def test_scaling_and_shifting_rewards(planner):
    for _, p, r, allowed in problems():
        values, gaps = answer(planner, p, r, allowed)
        for scale, shift in (1e-12, 0), (1e12, 0), (3, -5), (1, 1000):
            new_values, new_gaps = answer(planner, p, scale * r + shift, allowed)
            expected = scale * values + shift * PLANNERS[planner][1]
            assert_allclose(new_values, expected, rtol=1e-6, atol=1e-4 * scale)
            assert_allclose(new_gaps, scale * gaps, atol=2e-4 * scale + 5e-6 * abs(shift))


@pytest.mark.parametrize("planner", PLANNERS)
@pytest.mark.usefixtures("path")
def test_permuting_and_renaming_states_and_actions(planner):
    for rng, p, r, allowed in problems():
        values, gaps = answer(planner, p, r, allowed)
        order = rng.permutation(6)
        p, r, allowed = (table[order, ::-1] for table in (p[..., order], r, allowed))
        new_values, new_gaps = answer(planner, p, r, allowed, state_names="uvwxyz", action_names=["1", "0"])
        assert_allclose(new_values, values[order], atol=1e-4)
        assert_allclose(new_gaps, gaps[order, ::-1], atol=2e-4)


@pytest.mark.parametrize("planner", PLANNERS)
@pytest.mark.usefixtures("path")
def test_an_unreachable_state_changes_no_other(planner):
    for rng, p, r, allowed in problems():
        values, gaps = answer(planner, p, r, allowed)
        for reward, stays in (-1e10, 0), (-1e10, 1), (1e20, 0.5), (1e20, 1):
            p[5], r[5] = stays * np.eye(6)[5] + (1 - stays) * np.eye(6)[rng.integers(5)], reward
            order = rng.permutation(6)
            new_values, new_gaps = answer(planner, p[order][..., order], r[order], allowed[order])
            others = np.argsort(order)[:5]
            assert_allclose(new_values[others], values[:5], atol=1e-4)
            assert_allclose(new_gaps[others], gaps[:5], atol=2e-4)


def test_a_batch_of_mixed_scales_gets_each_members_own_answer():
    batch = jax.jit(jax.vmap(lambda mdp: jt.solve_discounted(mdp, 0.9)))(jt.stack([infeasible(), infeasible(1)]))
    assert_allclose(batch.values, [[-1e11, 18, 20], [10, 18, 20]], rtol=1e-5)
    assert_array_equal(batch.policy[:, 1], 1)


def test_a_near_tie_does_not_add_up_over_a_long_horizon():
    # The second action is better by 2^-12, which is within a few ulps of the values from 500 up.
    mdp = deterministic([[0, 0], [1, 1], [2, 2]], [[0, 0], [1, 1 + 2**-12], [0, 0]])
    assert jt.solve_finite_horizon(mdp, 2000).values[0, 1] == 2000 * (1 + 2**-12)


@pytest.mark.usefixtures("path")
def test_a_huge_offset_hides_no_better_policy(float64):
    river = jt.envs.riverswim()
    lifted = jt.solve_average(MDP.from_arrays(river.to_arrays()[0], river.mean_rewards + 1e11))
    assert lifted.converged and lifted.policy.tolist() == [1] * 6
    assert float(lifted.gain[0]) - 1e11 == pytest.approx(0.42862243, abs=1e-3)
