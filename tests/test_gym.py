import json

import jax.numpy as jnp
import numpy as np
import pytest
import scipy.stats
from numpy.testing import assert_allclose

import jaxrl_tab as jt
from jaxrl_tab.experiments.describing import model_specs
from jaxrl_tab.mdp import long_rows

pytestmark = pytest.mark.usefixtures("quick_compilation")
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


def test_a_wrapped_model_takes_a_planners_action():
    river = jt.envs.riverswim()
    env = jt.to_gymnasium(river)
    state, _ = env.reset(seed=0)
    assert env.step(jt.solve_discounted(river, 0.99).policy[state])[4]["action"] == 1
    for action in jnp.int32(2), -1, jnp.float32(1), jnp.ones(2, int), "1", None:
        with pytest.raises(ValueError, match="action must be an integer"):
            env.step(action)


TABLE = {0: {0: [(0.5, 0, 0, False), (0.5, 1, 1, True)]}, 1: {0: [(1, 1, 0, True)]}}


@pytest.mark.parametrize(
    "table",
    [
        TABLE,
        dict(reversed(TABLE.items())),
        [[TABLE[0][0]], [TABLE[1][0]]],
        {0: TABLE[0]},
        json.loads(json.dumps(TABLE | {1: {0: [(1, 0, 7, False)]}})),
        TABLE | {1: {0: [(1, 0, 7, False)]}},
        {"terminal": {"go": [(0.5, "terminal", 0, False), (0.5, "terminal", 1, True)]}},
    ],
)
def test_a_bare_table(table):
    mdp = jt.from_gymnasium(table)
    assert_allclose(mdp.initial @ jt.solve_discounted(mdp, 0.9).values, 10 / 11, rtol=1e-5)


def test_names_and_a_start_need_not_know_of_the_terminal_state():
    table = TABLE | {1: {0: [(1, 0, 7, False)]}}
    mdp = jt.from_gymnasium(table, state_names=["a", "b"], action_names=["go"], initial="b")
    assert (mdp.states, mdp.actions, mdp.initial.tolist()) == (("a", "b", "terminal"), ("go",), [0, 1, 0])
    assert jt.from_gymnasium(table, initial=[0.25, 0.75]).initial.tolist() == [0.25, 0.75, 0]
    with pytest.raises(ValueError, match=r"P\[1\]\[0\] must list"):
        jt.from_gymnasium(TABLE | {1: {0: [(1, 1, 0)]}})


def test_a_wrappers_own_table_counts():
    env = gymnasium.wrappers.TransformReward(gymnasium.make("FrozenLake-v1"), lambda reward: 3 * reward)
    env.P = {
        state: {action: [(p, to, 3 * r, ends) for p, to, r, ends in rows] for action, rows in actions.items()}
        for state, actions in env.unwrapped.P.items()
    }
    assert_allclose(jt.solve_discounted(jt.from_gymnasium(env), 0.99).values[0], 3 * 0.542026, rtol=1e-4)


@pytest.mark.parametrize(("word", "outcomes"), [("off", 1), ("No", 1), ("0", 1), ("ON", 3)])
def test_a_word_reaches_gymnasium_as_a_boolean(word, outcomes):
    assert model_specs.build_environment(f"gym:FrozenLake-v1:is_slippery={word}").n_outcomes == outcomes


def test_other_arguments_reach_gymnasium_as_their_defaults_kind():
    assert model_specs.build_environment("gym:FrozenLake-v1:reward_schedule=(5,-1,0)").reward_range.tolist() == [-1, 5]
    for setting in "is_slippery=flase", "is_slippery=n", "is_slippery=~", "success_rate=half":
        with pytest.raises(ValueError, match=f"{setting.split('=')[0]} must be"):
            model_specs.build_environment(f"gym:FrozenLake-v1:{setting}")


def test_an_environment_samples_long_rows_and_gaussian_rewards():
    row, means = [0.5, 0.3, 0.2], [0, 10, 20]
    mdp = jt.MDP.from_arrays([row] * 3, [means] * 3, reward_noise="gaussian", reward_std=2)
    env = jt.to_gymnasium(long_rows.split(mdp, 2))
    assert env.P[1][0] == [(row[state], state, means[state], False) for state in range(3)]
    env.reset(seed=0)
    states, rewards = np.array([env.step(0)[:2] for _ in range(2000)]).T
    assert scipy.stats.chisquare(np.bincount(states.astype(int)), 2000 * np.array(row)).pvalue > 1e-3
    assert scipy.stats.kstest((rewards - 10 * states) / 2, "norm").pvalue > 1e-3
