import numpy as np
import pytest
from numpy.testing import assert_allclose

import jaxrl_tab as jt

gymnasium = pytest.importorskip("gymnasium")


@pytest.mark.parametrize(
    ("name", "n_states", "start", "discounted", "episodic"),
    [("CliffWalking-v1", 49, 36, -12.247898, -13), ("FrozenLake-v1", 16, 0, 0.542026, 0.744190)],
)
def test_toy_text_values(name, n_states, start, discounted, episodic):
    mdp = jt.from_gymnasium(gymnasium.make(name))
    assert mdp.n_states == n_states and mdp.initial[start] == 1
    assert_allclose(jt.solve_discounted(mdp, 0.99).values[start], discounted, rtol=1e-4)
    assert_allclose(jt.solve_finite_horizon(mdp, 100).values[0, start], episodic, rtol=1e-4)


def test_a_random_start_is_kept():
    assert np.count_nonzero(jt.from_gymnasium(gymnasium.make("Taxi-v4")).initial) == 300


@pytest.mark.parametrize(
    ("make", "message"),
    [
        (lambda: gymnasium.make("Taxi-v4", fickle_passenger=True), "differs from its table"),
        (lambda: gymnasium.wrappers.TransformReward(gymnasium.make("FrozenLake-v1"), lambda r: r - 1), "differs"),
        (lambda: gymnasium.wrappers.StickyAction(gymnasium.make("FrozenLake-v1"), 0.3), "differs"),
        (lambda: gymnasium.make("CartPole-v1"), "not tabular"),
    ],
)
def test_an_environment_that_strays_from_its_table_is_refused(make, message):
    with pytest.raises(ValueError, match=message):
        jt.from_gymnasium(make())


@pytest.mark.parametrize("mdp", [jt.envs.riverswim_strehl(), jt.envs.two_state(), jt.envs.racing_car()])
def test_a_wrapped_model_passes_check_env_and_comes_back(mdp):
    from gymnasium.utils.env_checker import check_env

    env = jt.to_gymnasium(mdp, horizon=30)
    check_env(env, skip_render_check=True)
    back = jt.from_gymnasium(env)
    for ours, theirs in zip((*back.to_arrays(), back.initial), (*mdp.to_arrays(), mdp.initial), strict=True):
        assert_allclose(ours, theirs)


def test_a_wrapped_model_masks_actions_and_truncates():
    env = jt.to_gymnasium(jt.MDP.from_arrays([[[1], [1]]], [[9, 2]], allowed=[[0, 1]]), horizon=2)
    assert env.reset(seed=0)[1]["action_mask"].tolist() == [0, 1]
    assert [env.step(0)[1:4] for _ in range(2)] == [(2, False, False), (2, False, True)]
