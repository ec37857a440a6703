import json

import jax
import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import jaxrl_tab as jt
from jaxrl_tab import MDP
from jaxrl_tab.cli import caching
from tests.helpers import random_arrays, solve_command
from tests.plain import planning as plain
from tests.planner_paths import path  # noqa: F401

pytestmark = pytest.mark.usefixtures("quick_compilation")

INF, NAN = np.inf, np.nan


def model(p, r, allowed=None):
    """Padded with absorbing states and forbidden actions to one shape, so that the solver compiles once."""
    (n_states, n_actions), padded = np.shape(r), np.repeat(np.eye(5)[:, None], 3, 1)
    padded[:n_states, :n_actions, :n_states] = p
    rewards, offered = np.zeros((5, 3)), np.tile([True, False, False], (5, 1))
    rewards[:n_states, :n_actions], offered[:n_states, :n_actions] = r, True if allowed is None else allowed
    return MDP.from_arrays(padded, rewards, allowed=offered, storage="dense")


def moves(next_states, rewards):
    return model(np.eye(len(next_states))[np.array(next_states)], rewards)


def gambler(win=0.4):
    p, allowed = np.zeros((5, 3, 5)), np.zeros((5, 3), bool)
    for s in range(5):
        for stake in range(min(s, 4 - s) + 1):
            allowed[s, stake] = True
            np.add.at(p[s, stake], [s + stake, s - stake], [win, 1 - win])
    return model(p, p[..., 4] * (np.arange(5) < 4)[:, None], allowed)


@pytest.mark.usefixtures("path")
def test_a_chain_that_ends():
    solution = jt.solve_total(model([[[0.75, 0.25]], [[0, 1]]], [[-1], [0]]))
    assert solution.converged and solution.values[:2].tolist() == [-4, 0]


@pytest.mark.usefixtures("path")
def test_the_gambler_does_not_stake_nothing_for_ever():
    solution, truth = jt.solve_total(gambler()), np.array([0, 0.16, 0.4, 0.64, 0])
    assert solution.converged and abs(np.asarray(solution.values) - truth).max() <= solution.error_bound < 1e-5
    assert_allclose(solution.q_values[:, 0], truth, rtol=1e-6)
    assert solution.policy[1:4].tolist() == [1, 2, 1]


@pytest.mark.parametrize(
    ("next_states", "rewards", "values"),
    [
        ([[0, 1], [1, 1]], [[0, -1], [0, 0]], [0, 0]),  # Waiting for ever beats paying to end.
        ([[1, 2], [0, 2], [2, 2]], [[0, 1], [0, 3], [0, 0]], [3, 3, 0]),  # A free walk to the better exit.
        ([[0, 1], [0, 2], [2, 2]], [[0, 0], [0, 3], [0, 0]], [3, 3, 0]),  # Waiting ties with that walk.
        ([[1, 2], [0, 2], [2, 2]], [[1, 5], [-1, 0], [0, 0]], [5, 4, 0]),  # A loop that cancels, and is no better.
        ([[1, 2], [0, 2], [2, 2]], [[1, 5], [-2, 0], [0, 0]], [5, 3, 0]),
        ([[2, 2], [0, 2], [2, 2]], [[-1e10, -1e10], [1, 1e-9], [0, 0]], [-1e10, 1e-9, 0]),
    ],
)
@pytest.mark.usefixtures("path")
def test_finite_totals_beside_loops(next_states, rewards, values):
    mdp = moves(next_states, rewards)
    solution = jt.solve_total(mdp)
    earned = plain.total(*plain.chain(*mdp.to_arrays(), np.asarray(solution.policy)))
    assert_allclose(earned[: len(values)], values, atol=1e-12)
    assert solution.converged
    assert_allclose(solution.values[: len(values)], values, rtol=1e-6)


@pytest.mark.parametrize(
    ("mdp", "values", "message"),
    [
        (model([[[0.6, 0.4]], [[0.4, 0.6]]], [[0], [1]]), [INF, INF], "'0' is inf"),
        (moves([[1, 2], [1, 1], [2, 2]], [[9, 1], [-1, -1], [0, 0]]), [1, -INF, 0], "'1' is -inf"),
        (moves([[0, 1], [1, 1]], [[1e-20, 1e10], [0, 0]]), [INF, 0], "'0' is inf"),
        (moves([[1], [0]], [[1], [-1]]), [NAN, NAN], "'0' is undefined"),
        (moves([[1, 2], [0, 2], [2, 2]], [[1, -5], [-1, -9], [0, 0]]), [NAN, NAN, 0], "'0' is undefined"),
        (model([[[0, 0.5, 0.5]], [[0, 1, 0]], [[0, 0, 1]]], [[0], [1], [-1]]), [NAN, INF, -INF], "2 more"),
    ],
)
@pytest.mark.usefixtures("path")
def test_a_total_that_is_not_finite_is_reported(mdp, values, message):
    with pytest.warns(RuntimeWarning, match=message):
        solution = jt.solve_total(mdp)
    assert not solution.converged
    assert_array_equal(solution.values[: len(values)], values)


def test_random_models_match_a_linear_program_and_brute_force_under_vmap():
    rng, problems = np.random.default_rng(0), []
    for i in range(90):
        p, r, allowed = random_arrays(rng, "multichain" if i % 2 else "sparse")
        p = np.eye(5)[p.argmax(-1)] if i % 3 == 0 else p
        r = (r - 1) * (rng.random(r.shape) < 0.5)
        p[4], r[4] = np.eye(5)[4], 0
        problems.append((p, r, allowed))
    batch = jax.tree.map(np.asarray, jax.jit(jax.vmap(jt.solve_total))(jt.stack([model(*x) for x in problems])))
    assert 30 < batch.converged.sum() < 80
    for (p, r, allowed), values, _, policy, bound, converged, _ in zip(problems, *batch, strict=True):
        truth = plain.best_total(p, r, allowed)
        finite = np.isfinite(truth)
        assert converged == finite.all()
        assert_allclose(values, truth, rtol=0, atol=bound + 1e-12)
        assert_allclose(plain.total(*plain.chain(p, r, policy))[finite], truth[finite], atol=1e-5)
        if converged:
            assert_allclose(values, plain.total_by_linear_program(p, r, allowed), rtol=0, atol=bound + 1e-8)


@pytest.mark.usefixtures("path")
def test_the_uniform_policy_evaluates_where_a_state_has_no_rows():
    mdp = MDP.from_transitions([("a", "wait", "a", 1, -1), ("a", "go", "end", 1, -3)])
    solution = jt.evaluate_total(mdp, np.full((2, 2), 0.5))
    assert solution.converged
    assert_allclose(solution.values, [-4, 0])
    assert_allclose(solution.q_values[0], [-5, -3])


def test_the_gradient_of_the_gamblers_probability_of_winning():
    mdp, up = gambler(), gambler(0.5)

    def probabilities(win):
        return jt.solve_total(jax.tree.map(lambda a, b: blend(a, b, (win - 0.4) / 0.1), mdp, up)).values

    def blend(a, b, share):
        return a + share * (b - a) if a.dtype.kind == "f" else a

    # Bold play wins with probabilities w^2, w and w + (1 - w) w.
    assert_allclose(jax.jacrev(probabilities)(0.4), [0, 0.8, 1, 1.2, 0], atol=1e-5)


@pytest.mark.usefixtures("path")
def test_the_command_solves_cliff_walking_and_names_an_endless_state(capsys, monkeypatch):
    monkeypatch.setattr(caching, "keep_compilations", lambda: None)
    assert solve_command("gym:CliffWalking-v1", discount=1, is_total=True, as_json=True)
    answer = json.loads(capsys.readouterr().out)
    assert (answer["criterion"], answer["from_start"]) == ("total reward", -13)
    assert not solve_command("riverswim", discount=1)
    assert "state '0' is inf" in capsys.readouterr().err


@pytest.mark.usefixtures("path")
def test_the_bound_covers_large_rewards_that_nearly_cancel():
    solution = jt.solve_total(MDP.from_transitions([(0, 0, 1, 0.3, 70_001), (0, 0, 2, 0.7, -30_000)]))
    assert abs(float(solution.values[0]) - 0.3) <= solution.error_bound < 0.1
