"""The planners on models with long rows."""

import tracemalloc

import jax
import numpy as np
import pytest
import scipy.sparse
from numpy.testing import assert_allclose

import jaxrl_tab as jt
from jaxrl_tab import MDP
from jaxrl_tab.mdp import long_rows
from tests.plain import planning as plain
from tests.plain import slow_models
from tests.planner_paths import path  # noqa: F401

pytestmark = pytest.mark.usefixtures("quick_compilation")

S, A = 5, 2


def problem(seed):
    """A model of one shape for every seed, with a reward for each outcome. State 0 absorbs and pays nothing.

    Both rows of state 2 are long, and one of state 4. States 3 and 4 can swap for free, which merges them in a total.
    """
    rng = np.random.default_rng(seed)
    p, rewards = np.zeros((S, A, S)), -rng.random((S, A, S))
    for s, a in np.ndindex(S, A):
        width = 4 if (s, a) in [(2, 0), (2, 1), (4, 1)] else 2
        p[s, a, rng.choice(S, width, replace=False)] = rng.dirichlet(np.full(width, 3))
    p[0], p[3, 0], p[4, 0] = np.eye(S)[[0, 4, 3]]
    rewards[1:, :, 0] += 3
    rewards[0] = rewards[3:, 0] = 0
    mdp = long_rows.split(MDP.from_arrays(p, rewards, initial=2), 2)
    assert len(mdp.long_rows.pairs) == 3
    return mdp, p, (p * rewards).sum(-1), np.ones((S, A), bool)


@pytest.mark.usefixtures("path")
def test_solvers_and_evaluators_match_brute_force():
    for seed in range(8):
        mdp, p, r, allowed = problem(seed)
        mixed = np.random.default_rng(seed).dirichlet(np.ones(A), S)
        lifted = mdp.replace_unchecked(rewards=mdp.rewards - (np.arange(S) == 0)[:, None, None] * seed / 2)
        for solution, truth in [
            (jt.solve_discounted(mdp, 0.9), plain.best_values(p, r, allowed, 0.9)),
            (jt.solve_average(lifted), plain.best_gain(p, r - (np.arange(S) == 0)[:, None] * seed / 2, allowed)),
            (jt.solve_total(mdp), plain.best_total(p, r, allowed)),
            (jt.solve_finite_horizon(mdp, 4), plain.finite_horizon(p, r, allowed, 4)),
            (jt.evaluate_discounted(mdp, mixed, 0.9), plain.discounted(*plain.chain(p, r, mixed), 0.9)),
        ]:
            assert solution.converged and abs(solution[0] - truth).max() <= solution.error_bound + 1e-12


@pytest.mark.thorough
def test_what_is_built_on_the_solvers_matches_plain_references():
    mdp, p, r, allowed = problem(0)
    policy = np.array([0, 0, 1, 1, 1])
    moves, rewards = plain.chain(p, r, policy)
    assert_allclose(jt.evaluate_total(mdp, policy).values, plain.total(moves, rewards), atol=1e-5)
    assert_allclose(jt.hitting_times(mdp, 0), plain.hitting_times(p, allowed, 0), rtol=1e-4)
    assert_allclose(jt.occupancy(mdp, policy, horizon=3)[2].sum(1), (moves @ moves)[2], atol=1e-6)
    visits = np.linalg.inv(np.eye(S) - 0.9 * moves)[2]
    slope = jax.grad(lambda mdp: jt.evaluate_discounted(mdp, policy, 0.9).values[2], allow_int=True)(mdp)
    assert_allclose(slope.long_rows.rewards.sum(1), [0, visits[2], visits[4]], atol=1e-5)

    ring = long_rows.split(MDP.from_arrays([[0, 1, 0], [0, 0, 1], [0.5, 0.25, 0.25]], [0, 0, 1]), 2)
    assert jax.jit(jt.is_communicating)(ring) and jt.is_communicating(ring) and not jt.is_communicating(mdp)
    known = np.arange(S) != 4
    induced_p, induced_r = jt.theory.induced_mdp(mdp, known).to_arrays()
    assert_allclose(induced_p, np.where(known[:, None, None], p, np.eye(S)[4]), atol=1e-6)
    assert_allclose(induced_r, np.where(known[:, None], r, mdp.reward_range[1]), atol=1e-6)
    assert jt.theory.is_plausible(mdp, p, r, np.full((S, A), 1e-5), 1e-5)


def test_a_reset_row_among_12_000_states_costs_memory_near_the_outcomes():
    mdp, ending = slow_models.with_reset(12_000), slow_models.with_reset(12_000, ends=True)
    tracemalloc.start()
    solutions = jt.solve_discounted(mdp, 0.9999), jt.solve_average(mdp), jt.solve_total(ending)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 50e6  # One dense matrix would take 1.2e9.
    for model, discount, solution in zip([mdp, mdp, ending], [0.9999, None, 1], solutions, strict=True):
        truth = slow_models.policy_iteration(model, discount, np.asarray(solution.policy))[0]
        assert solution.converged and abs(solution[0] - truth).max() <= solution.error_bound

    matrices, rewards = mdp.to_arrays(sparse=True)
    values, moves = np.zeros(mdp.n_states), scipy.sparse.vstack(matrices)
    for _ in range(20):
        values = (rewards.T + (moves @ values).reshape(rewards.T.shape)).max(0)
    episodic = jt.solve_finite_horizon(mdp, 20)
    assert episodic.converged and abs(episodic.values[0] - values).max() <= episodic.error_bound
