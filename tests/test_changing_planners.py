"""The planners on staged and switching models."""

import json

import jax
import numpy as np
import optax
import pytest
from numpy.testing import assert_allclose

import jaxrl_tab as jt
from jaxrl_tab import MDP
from jaxrl_tab.cli import caching
from jaxrl_tab.experiments.describing import model_specs
from jaxrl_tab.planning import evaluation
from tests import counting
from tests.helpers import random_arrays, solve_command
from tests.plain import planning as plain

pytestmark = pytest.mark.usefixtures("quick_compilation")

H, S, A = 3, 5, 2


def problem(seed):
    """A staged model, and the same process as plain arrays whose states are (step, state), with a last step to end."""
    rng = np.random.default_rng(seed)
    stages = [random_arrays(rng) for _ in range(H)]
    p, r, allowed = np.zeros((H + 1, S, A, H + 1, S)), np.zeros((H + 1, S, A)), np.ones((H + 1, S, A), bool)
    for h, stage in enumerate(stages):
        p[h, :, :, h + 1], r[h], allowed[h] = stage
    p[H, :, :, H, 0] = 1
    model = jt.staged([MDP.from_arrays(p, r, allowed=allowed, storage="dense") for p, r, allowed in stages])
    return model, p.reshape(-1, A, (H + 1) * S), r.reshape(-1, A), allowed.reshape(-1, A)


def test_a_staged_model_is_solved_as_its_unrolled_one():
    problems = [problem(seed) for seed in range(3)]
    batch = jax.jit(jax.vmap(jt.solve_finite_horizon))(jt.stack([model for model, *_ in problems]))
    for i, (model, p, r, allowed) in enumerate(problems):
        truth = plain.finite_horizon(p, r, allowed, H)[0]
        assert batch.converged[i] and abs(batch.values[i].ravel() - truth).max() <= batch.error_bound[i]
        with counting.compilations() as compiled:
            exact = evaluation.solve_on_host(model)
        assert not compiled and exact.converged and abs(exact.values.ravel() - truth).max() <= exact.error_bound < 1e-13
    gaps = np.where(allowed, truth[:, None] - r - p @ truth, np.inf)
    assert_allclose(jt.action_gaps(model).reshape(-1, A), gaps[:-S], atol=1e-5)


def test_a_policy_on_a_staged_model_and_its_gradient():
    model, p, r, allowed = problem(0)
    uniform = allowed / allowed.sum(1, keepdims=True)
    moves, rewards = plain.chain(p, r, uniform)
    policy, visits = uniform[:-S].reshape(H, S, A), sum(np.linalg.matrix_power(moves, h)[0] for h in range(H))
    shares = (visits[:, None] * uniform)[:-S].reshape(H, S, A)
    assert_allclose(jt.occupancy(model, policy), shares, atol=1e-6)
    best = plain.finite_horizon(p, r, allowed, H)[0, 0]
    assert jt.suboptimality(model, policy) == pytest.approx(best - visits @ rewards, abs=1e-5)

    def value(rewards):
        return jt.evaluate_finite_horizon(jt.Staged(model.models.replace_unchecked(rewards=rewards)), policy).values[
            0, 0
        ]

    assert_allclose(jax.grad(value)(model.models.rewards)[..., 0], shares, atol=1e-6)
    search = jt.policy_gradient(model, np.zeros((H, S, A)), optax.sgd(5.0), steps=100, natural=True)
    assert search.converged and search.objective[-1] == pytest.approx(best, abs=1e-4)


def test_what_does_not_fit_a_changing_model_is_refused():
    model = problem(0)[0]
    step, state, action = np.argwhere(~model.models.allowed)[0]
    policy = model.models.allowed.argmax(-1)
    policy[step, state] = action
    for call, message in [
        (lambda: jt.solve_finite_horizon(model, H + 1), "has 3 steps; leave horizon out"),
        (lambda: jt.solve_finite_horizon(model[0]), "horizon must be given"),
        (lambda: jt.evaluate_finite_horizon(model, policy), f"in state {state}, .* at step {step}"),
        (lambda: jt.solve_average(model), "solve_finite_horizon"),
        (lambda: jt.theory.explore_or_exploit(model, np.ones(S, bool), H), "not a staged one"),
        (lambda: jt.solve_finite_horizon(jt.switching([model[0]] * 2, at=5), H), "each stretch"),
    ]:
        with pytest.raises(ValueError, match=message):
            call()


def test_the_command_solves_stages_and_each_stretch(monkeypatch, capsys):
    def solved(model, as_json):
        monkeypatch.setattr(model_specs, "build_environment", lambda _: model)
        assert solve_command("model", as_json=as_json)
        return capsys.readouterr().out

    monkeypatch.setattr(caching, "keep_compilations", lambda: None)
    bandits = [MDP.from_arrays([[[1], [1]]], [means]) for means in ([0.75, 0.25], [0.25, 0.5])]
    staged = json.loads(solved(jt.staged(bandits), True))
    assert (staged["horizon"], staged["values"], staged["policy_by_step"]) == (2, [1.25], [[0], [1]])
    switching = json.loads(solved(jt.switching(bandits, at=1000), True))
    assert switching["at"] == [1000] and [part["gain"] for part in switching["stretches"]] == [[0.75], [0.5]]
    text = solved(jt.switching(bandits, at=1000), False)
    assert text.startswith("steps 1 to 1,000\n") and "\nsteps 1,001 onwards\n" in text
