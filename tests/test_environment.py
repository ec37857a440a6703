"""`reset` and `step`, and rollouts of models that change."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import stats

import jaxrl_tab as jt
from jaxrl_tab.mdp import long_rows
from jaxrl_tab.simulation import environment
from tests.helpers import deterministic, keys
from tests.plain.agents import P, R

pytestmark = pytest.mark.usefixtures("quick_compilation")

DRAWS = 20_000
MEANS = 10 * R[..., None] * [1, 0.5, 0.8] - 2


def assert_frequencies(states, probabilities):
    counts = np.bincount(states, minlength=len(probabilities))
    assert (abs(counts - len(states) * probabilities) <= 4.5 * np.sqrt(len(states) * probabilities)).all()


@pytest.mark.parametrize("form", ["dense", "sparse", "long rows"])
@pytest.mark.parametrize("noise", ["none", "bernoulli", "gaussian"])
def test_steps_have_the_models_law(form, noise):
    options = {"reward_std": 0.5} if noise == "gaussian" else {}
    model = jt.MDP.from_arrays(P, MEANS, reward_noise=noise, storage=form.replace("long rows", "auto"), **options)
    model = long_rows.split(model, 2) if form == "long rows" else model
    draw = jax.jit(jax.vmap(lambda state, action, key: jt.step(model, state, action, key), (None, None, 0)))
    for pair in (1, 1), (2, 1):
        states, rewards = map(np.asarray, draw(*pair, keys(DRAWS)))
        assert_frequencies(states, P[pair])
        errors = rewards - MEANS[pair][states]
        assert abs(errors.mean()) < 4.5 * errors.std() / DRAWS**0.5 + 1e-6
        if noise == "gaussian":
            assert stats.kstest(errors / 0.5, "norm").pvalue > 1e-4
        else:
            assert np.isin(rewards, np.float32(model.reward_range if noise == "bernoulli" else MEANS[pair])).all()


def test_a_closed_over_model_in_a_scan_earns_its_value(accuracy):
    model = jt.MDP.from_arrays(P, R, initial=[0.2, 0, 0.8])

    def episode(key):
        first = jt.reset(model, key)
        return first, jax.lax.scan(lambda state, key: jt.step(model, state, 1, key), first, jax.random.split(key, 4))[1]

    starts, rewards = jax.jit(jax.vmap(episode))(keys(DRAWS))
    assert_frequencies(starts, np.array([0.2, 0, 0.8]))
    expected = [[0.2, 0, 0.8] @ np.linalg.matrix_power(P[:, 1], h) @ R[:, 1] for h in range(4)]
    assert_allclose(rewards.mean(0), expected, atol=0.015)


def test_an_outcome_too_rare_for_a_float32_uniform_has_its_share_of_the_words(monkeypatch):
    def index(word):
        monkeypatch.setattr(jax.random, "bits", lambda key, shape, dtype: jnp.full(shape, word, dtype))
        return environment._draw_index.__wrapped__(jnp.array([1e-8, 1.0]), None)

    assert (index(42), index(43)) == (0, 1)  # 1e-8 of 2^32 is 42.9.


FORWARD, BACK = (deterministic(moves, [[1], [2], [3]]) for moves in ([[1], [2], [0]], [[2], [0], [1]]))


@pytest.mark.parametrize(
    ("model", "path"),
    [(jt.staged([FORWARD, BACK, BACK, FORWARD]), [0, 1, 0, 2, 0]), (jt.switching([FORWARD, BACK], 2), [0, 1, 2, 1, 0])],
)
def test_the_model_in_force_takes_each_step(model, path):
    key, times, states = jax.random.key(0), jnp.arange(4), jnp.array(path[:-1])
    assert [jt.step(model, state, 0, key, time=t)[0] for t, state in enumerate(path[:-1])] == path[1:]
    assert jax.vmap(lambda t, state: jt.step(model, state, 0, key, time=t)[0])(times, states).tolist() == path[1:]
    trajectory = jt.rollout(model, np.zeros(3, int), key, 4)
    assert trajectory.states.tolist() == path and trajectory.rewards.tolist() == [state + 1 for state in path[:-1]]
    with pytest.raises(ValueError, match="needs time="):
        jt.step(model, 0, 0, key)


def test_rollouts_have_gaussian_noise_and_long_rows():
    model = long_rows.split(jt.MDP.from_arrays(P, MEANS, initial=1, reward_noise="gaussian", reward_std=2), 2)
    states, _, rewards = map(np.asarray, jt.rollout(model, np.ones(3, int), jax.random.key(0), 2, batch=DRAWS))
    assert_frequencies(states[:, 1], P[1, 1])
    assert stats.kstest((rewards - MEANS[states[:, :-1], 1, states[:, 1:]]).ravel() / 2, "norm").pvalue > 1e-4


def test_a_step_that_is_not_allowed_is_refused_or_marked():
    model, key = jt.MDP.from_arrays(P, R, allowed=[[1, 1], [0, 1], [1, 1]], state_names=list("abc")), jax.random.key(0)
    for state, action, message in (1, 0, "'b' does not allow"), (3, 0, "state must"), ([0, 1], 0, "vmap"):
        with pytest.raises(ValueError, match=message):
            jt.step(model, state, action, key)
    states, actions = jnp.array([1, 3, -1, 0]), jnp.array([0, 0, 0, 2])
    next_states, rewards = jax.vmap(jt.step, (None, 0, 0, None))(model, states, actions, key)
    assert_array_equal(next_states, states)
    assert jnp.isnan(rewards).all()
