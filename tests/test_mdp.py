import functools
import tracemalloc

import jax
import jax.numpy as jnp
import numpy as np
import pandas as pd
import pytest
import scipy.sparse
from numpy.testing import assert_allclose, assert_array_equal

import jaxrl_tab as jt
from jaxrl_tab import MDP
from jaxrl_tab.mdp import long_rows, unstack
from jaxrl_tab.mdp.transforms import make_absorbing
from tests.helpers import random_arrays

pytestmark = pytest.mark.usefixtures("quick_compilation")

X = [[[0.9, 0.1], [0.2, 0.8]], [[0.5, 0.5], [0.7, 0.3]]]


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_rows_that_sum_to_one_only_to_rounding_are_accepted(dtype):
    mdp = MDP.from_arrays(np.array([[0.7, 0.2, 0.1]] * 3, dtype), [0, 1, 2])
    assert_allclose(mdp.probabilities.sum(-1), 1, atol=1e-15)


@pytest.mark.parametrize("third", [0.333333, 0.333])
def test_rounded_rows_are_rescaled(third, accuracy):
    mdp = MDP.from_arrays(np.full((3, 3), third), [0, 1, 2])
    assert_allclose(jt.solve_discounted(mdp, 0.999).values, [999, 1000, 1001], rtol=accuracy)


@pytest.mark.parametrize(
    ("row", "reward", "message"),
    [
        ([0.5, 0.4], 0, "sum to 0.9.*normalize"),
        ([0.9, 0.9], 0, "sum to 1.8"),
        ([1.2, -0.2], 0, "next state 'b': the probability is -0.2"),
        ([0, 0], 0, "sum to 0"),
        ([np.nan, 1], 0, "next state 'a': the probability is nan"),
        ([0, 1], np.nan, "reward is nan"),
        ([0, 1], np.inf, "reward is inf"),
    ],
)
def test_a_bad_row_is_refused_by_place(row, reward, message):
    with pytest.raises(ValueError, match=f"state 'b', action 'x'.*{message}"):
        MDP.from_arrays([[[1, 0]], [row]], [[0], [reward]], state_names="ab", action_names="x")


def test_normalize_rescales_any_row():
    assert_allclose(
        MDP.from_arrays([[1, 3], [2, 0]], [0, 0], normalize=True).to_arrays()[0][:, 0], [[0.25, 0.75], [1, 0]]
    )


@pytest.mark.parametrize(("layout", "values"), [("sas", [15.669291, 16.456693]), ("ass", [16.164384, 17.534247])])
def test_the_axis_order_is_stated_not_guessed(layout, values):
    mdp = MDP.from_arrays(X, [[0, 1], [2, 0]], layout=layout)
    assert_allclose(jt.solve_discounted(mdp, 0.9).values, values, rtol=1e-5)
    assert_allclose(mdp.to_arrays(layout)[0], X)


def test_rewards_per_transition_are_weighted_by_probability():
    mdp = MDP.from_arrays([[0.75, 0.25], [0.5, 0.5]], [[0, 8], [2, -4]])
    assert_allclose(mdp.mean_rewards[:, 0], [2, -1])
    assert_allclose(jt.solve_discounted(mdp, 0.9).values, [11.290323, 7.419355], rtol=1e-5)
    assert_allclose(jt.solve_average(mdp).gain, 1, rtol=1e-4)


@pytest.mark.parametrize(
    ("rewards", "expected"), [([0.2, 0.3], (0, 1)), ([-1, 4], (-1, 4)), ([5, 5], (0, 5)), ([-2, -2], (-2, 0))]
)
def test_the_default_reward_range(rewards, expected):
    assert tuple(MDP.from_arrays(np.eye(2), rewards).reward_range) == expected
    assert tuple(jax.jit(MDP.from_arrays)(jnp.eye(2), jnp.array(rewards, float)).reward_range) == expected


def test_every_input_form_gives_the_same_model():
    p, r, allowed = random_arrays(np.random.default_rng(0), n_states=7, n_actions=3)
    per_move = r[..., None] + 0 * p
    s, a = np.nonzero(allowed)
    sparse = [scipy.sparse.csr_matrix(p[:, action]) for action in range(3)]
    rows = [(*place, p[place], r[place[:2]]) for place in map(tuple, np.argwhere(p * allowed[..., None]).tolist())]
    models = [
        MDP.from_arrays(p.tolist(), r.tolist(), allowed=allowed.tolist()),
        MDP.from_arrays(jnp.array(p), jnp.array(per_move), allowed=allowed, storage="dense"),
        MDP.from_arrays(p.swapaxes(0, 1), per_move.swapaxes(0, 1), layout="ass", allowed=allowed),
        MDP.from_arrays(sparse, r, allowed=allowed),
        MDP.from_arrays(sparse, [scipy.sparse.csr_array(per_move[:, action]) for action in range(3)], allowed=allowed),
        MDP.from_pairs(s, a, p[s, a], r[s, a]),
        MDP.from_pairs(s, a, scipy.sparse.csr_array(p[s, a]), r[s, a]),
        MDP.from_transitions(rows[::-1]),
        jax.jit(lambda p, r: MDP.from_arrays(p, r, allowed=allowed))(p, r),
    ]
    for model in models:
        assert_array_equal(model.allowed, allowed)
        assert_allclose(model.to_arrays()[0], p * allowed[..., None], atol=1e-6)
        assert_allclose(model.to_arrays()[1], r * allowed, atol=1e-6)


def test_sparse_input_never_becomes_dense():
    size = 200_000
    mdp = MDP.from_arrays([scipy.sparse.eye_array(size)] * 2, np.zeros((size, 2)))
    assert mdp.probabilities.shape == (size, 2, 1)
    assert mdp.to_arrays(sparse=True)[0][1].nnz == size
    with pytest.raises(ValueError, match="sparse=True"):
        mdp.to_arrays()


def test_outcomes_with_one_next_state_and_two_rewards_stay_apart():
    mdp = MDP.from_transitions([("a", "go", "a", 0.5, 0), ("a", "go", "a", 0.5, 8)])
    assert sorted(mdp.rewards.ravel()) == [0, 8]


def test_a_stack_pads_outcomes_and_mixes_storage():
    rng = np.random.default_rng(1)
    dense = MDP.from_arrays(rng.dirichlet(np.ones(6), (6, 2)), rng.random((6, 2, 6)))
    models = [jt.envs.riverswim(), dense]
    together = jax.jit(jax.vmap(jt.solve_average))(jt.stack(models))
    assert_allclose(together.gain, [jt.solve_average(model).gain for model in models], rtol=1e-5)
    with pytest.raises(ValueError, match="model 1 has n_states 7"):
        jt.stack([dense, jt.envs.riverswim(7)])


def test_a_model_is_frozen_and_does_not_alias_its_input():
    p, allowed = np.array(X), np.ones((2, 2), bool)
    mdp = MDP.from_arrays(p, np.zeros((2, 2)), allowed=allowed)
    p[:], allowed[:] = 0, False
    assert mdp.allowed.all() and mdp.probabilities.all()
    with pytest.raises(AttributeError):
        mdp.initial = None


def test_restart_turns_episodes_into_a_renewal_process():
    rows = [("a", 0, "b", 1, 1), ("b", 0, "end", 0.5, 4), ("b", 0, "b", 0.5, 0), ("unused", 0, "a", 1, 0)]
    model = jt.restart(MDP.from_transitions(rows, initial={"a": 0.5, "b": 0.5}))
    assert model.states == ("a", "b") and jt.is_communicating(model)
    assert_allclose(jt.solve_average(model).gain, (0.5 + 4) / (0.5 + 2), rtol=1e-5)


def test_a_model_that_a_jit_has_closed_over_still_serves_the_other_precision():
    river = jt.envs.riverswim()
    # The functions must stay alive, and their traces with them.
    ours = jax.jit(lambda discount: jt.solve_discounted(river, discount).values[0])
    users = jax.jit(lambda scale: (scale * river.probabilities).sum())
    ours(0.9), users(1.0)
    with jax.enable_x64(True):
        assert abs(jt.solve_average(river).gain[0] - 0.4286224338) < 1e-9
    assert jt.sweep({"river": river}, {"ucrl2": jt.agents.UCRL2()}, seeds=2, steps=100)["regret"].notnull().all()


def dense_arrays(per_outcome):
    """Six states. Action 0 moves on, state 4 absorbs, and pairs (1, 1) and (5, 0) lead everywhere."""
    rng = np.random.default_rng(0)
    transitions = np.stack([np.roll(np.eye(6), 1, 1), np.eye(6)], 1)
    transitions[4] = np.eye(6)[4]
    transitions[[1, 5], [1, 0]] = rng.dirichlet(np.ones(6), 2)
    rewards = np.broadcast_to(rng.random((6, 2, 6 if per_outcome else 1)), transitions.shape).copy()
    rewards[5, 0] *= 10
    return transitions, rewards


@pytest.mark.parametrize("per_outcome", [False, True])
def test_long_rows_hold_the_same_model(per_outcome, tmp_path):
    transitions, rewards = dense_arrays(per_outcome)
    means, whole = (transitions * rewards).sum(-1), MDP.from_arrays(transitions, rewards, reward_noise="gaussian")
    split = long_rows.split(whole, 2)
    assert split.long_rows.pairs.tolist() == [3, 10] and not split.probabilities[[1, 5], [1, 0]].any()
    assert_allclose(np.broadcast_to(split.long_rewards, (2, 6)), rewards[[1, 5], [1, 0]])
    assert_allclose(jax.jit(lambda mdp: mdp.mean_rewards)(split), means, rtol=1e-5)
    for name in "m.csv", "m.npz":
        jt.save(split, tmp_path / name)
    assert jax.tree.all(jax.tree.map(np.array_equal, jt.load(tmp_path / "m.npz"), split))
    traced = [jax.jit(change)(split) for change in (MDP.validated, long_rows.padded)]
    padded = [long_rows.padded(split), unstack(jt.stack([whole, split]))[1], jt.load(tmp_path / "m.csv")]
    for model in split, split.validated(), *traced, *padded:
        assert_allclose(model.to_arrays()[0], transitions, atol=1e-6)
        assert_allclose(model.to_arrays()[1], means, rtol=1e-5)
        assert_allclose(model.reward_range, whole.reward_range, rtol=1e-6)
        assert np.flatnonzero(jt.absorbing_states(model)).tolist() == [4]
    assert_allclose(jt.restart(split).to_arrays()[0], jt.restart(whole).to_arrays()[0])
    assert jt.restart(split).reward_std == 1
    transitions[5] = np.eye(6)[5]
    assert_allclose(make_absorbing(split, np.arange(6) == 5).to_arrays()[0], transitions)
    labels = [[text.get_text() for text in jt.plots.graph(model).texts] for model in (whole, split)]
    assert labels[0] == labels[1]


def test_replace_keeps_long_rows_in_step():
    split = long_rows.split(MDP.from_arrays(*dense_arrays(True)), 2)
    long, means = split.long_rows, np.arange(12.0).reshape(6, 2)
    assert_allclose(split.replace(rewards=means).mean_rewards, means)
    assert split.replace(rewards=means).long_rewards.tolist() == [[3], [10]]
    for replace in split.replace, jax.jit(split.replace):
        doubled = replace(rewards=2 * split.rewards, long_rows=long._replace(rewards=2 * long.rewards))
        assert_allclose(doubled.mean_rewards, 2 * split.mean_rewards, rtol=1e-5)
        assert_allclose(doubled.reward_range, 2 * split.reward_range, rtol=1e-5)
    for fields, message in [
        ({"rewards": 2 * split.rewards}, "give replace long_rows too"),
        ({"probabilities": split.probabilities}, "give replace long_rows too"),
        ({"long_rows": None}, r"probabilities\[1, 1\] sums to 0"),
        ({"long_rows": long._replace(pairs=[3, 3])}, "twice"),
        ({"long_rows": long._replace(pairs=[3, 12])}, r"long_rows.pairs\[1\]"),
        ({"long_rows": long._replace(pairs=[3, 0])}, "state 0, action 0 has a long row"),
        ({"long_rows": long._replace(next_states=long.next_states + 1)}, "long_rows.next_states"),
        ({"long_rows": long._replace(probabilities=long.probabilities / 2)}, "sums to 0.5"),
        ({"long_rows": long._replace(rewards=long.rewards[:1])}, "long_rows.rewards must have shape"),
    ]:
        with pytest.raises(ValueError, match=message):
            split.replace(**fields)


@pytest.mark.parametrize("form", ["matrices", "pairs", "frame", "csv", "npz"])
def test_one_reset_row_costs_only_its_outcomes(form, tmp_path):
    n = 12_000
    state = np.append(np.arange(n - 1), np.full(n, n - 1))
    next_state, probability = np.append(np.arange(1, n), np.arange(n)), np.append(np.ones(n - 1), np.full(n, 1 / n))
    matrix, rewards = scipy.sparse.csr_array((probability, (state, next_state))), np.arange(n) / n
    frame = pd.DataFrame({"s": state, "a": 0, "next": next_state, "p": probability, "r": rewards[state]})

    def saved_and_loaded():
        jt.save(MDP.from_arrays([matrix], rewards), tmp_path / f"m.{form}")
        return jt.load(tmp_path / f"m.{form}")

    build = {
        "matrices": lambda: MDP.from_arrays([matrix], rewards),
        "pairs": lambda: MDP.from_pairs(np.arange(n), np.zeros(n), matrix, rewards),
        "frame": lambda: MDP.from_transitions(frame),
    }.get(form, saved_and_loaded)
    tracemalloc.start()
    try:
        (found,), means = jt.restart(build()).to_arrays(sparse=True)
        peak = tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()
    assert peak < 1000 * len(state)  # Padding would take 72,000 bytes for each outcome.
    assert abs(found - matrix).max() < 1e-15
    assert_allclose(means[:, 0], rewards)


def test_rows_are_split_only_where_that_saves_much():
    def with_full_rows(n_states, n_full, **options):
        transitions = np.eye(n_states)
        transitions[:n_full] = 1 / n_states
        return MDP.from_arrays(transitions, np.zeros(n_states), **options)

    assert with_full_rows(1024, 1).long_rows is None
    assert with_full_rows(1025, 1).long_rows.probabilities.shape == (1, 1025)
    assert with_full_rows(1025, 300).long_rows is None
    assert with_full_rows(1025, 1, storage="sparse").n_outcomes == 1025


def test_gaussian_noise_has_a_deviation_in_every_form(tmp_path):
    noise = {"reward_noise": "gaussian", "reward_std": 0.25}
    river = jt.envs.riverswim(**noise)
    jt.save(river, tmp_path / "m.csv")
    frame = pd.read_csv(tmp_path / "m.csv")
    for model in [
        river,
        jt.envs.four_room(**noise),
        jt.envs.garnet(jax.random.key(0), **noise),
        jt.envs.dirichlet(jax.random.key(0), **noise),
        jt.envs.sixarms().replace(**noise),
        jt.load(tmp_path / "m.csv"),
        MDP.from_transitions(frame.drop(columns="reward_noise"), reward_noise="gaussian"),
        jax.jit(lambda r, std: MDP.from_arrays([[1]], r, reward_noise="gaussian", reward_std=std))(np.ones(1), 0.25),
    ]:
        assert (model.reward_noise, model.reward_std, model.reward_std.shape) == ("gaussian", 0.25, ())
        assert model.reward_range.tolist() == [0, 1]
    assert jt.envs.riverswim(reward_noise="gaussian").reward_std == 1
    assert jt.stack([river, river.replace(reward_std=2)]).validated().reward_std.tolist() == [0.25, 2]
    assert MDP.from_transitions(frame, reward_std=3).reward_std == 3
    assert river.replace(reward_noise="none").reward_std is None
    assert MDP.from_transitions(frame.drop(columns="reward_noise").assign(reward_std="n/a")).reward_std is None
    for column, message in (frame.index, "row 1: the reward_std differs"), (-1, "row 0: the reward_std must"):
        with pytest.raises(ValueError, match=message):
            MDP.from_transitions(frame.assign(reward_std=column))


@pytest.mark.parametrize("std", [-1, np.inf, np.nan, [1, 2], "wide", True])
def test_a_bad_deviation_is_refused(std):
    for build in jt.envs.riverswim, jt.envs.riverswim().replace, functools.partial(jt.envs.garnet, jax.random.key(0)):
        with pytest.raises(ValueError, match="reward_std must"):
            build(reward_noise="gaussian", reward_std=std)
        with pytest.raises(ValueError, match="reward_std needs reward_noise='gaussian'"):
            build(reward_std=1)
