"""Staged and switching models: how they are built, stacked, saved and named."""

import json
from pathlib import Path

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import jaxrl_tab as jt
from jaxrl_tab import MDP
from jaxrl_tab.experiments.describing import entries, model_specs
from jaxrl_tab.mdp import changing, is_family, long_rows, require_one, unstack

pytestmark = pytest.mark.usefixtures("quick_compilation")

RIVER = jt.envs.riverswim()
GAUSSIAN = RIVER.replace(reward_noise="gaussian", reward_std=0.5)
BUILDERS = {"staged": jt.staged, "switching": lambda models: jt.switching(models, at=[10, 10**15])}
each_kind = pytest.mark.parametrize("build", BUILDERS.values(), ids=BUILDERS)


def arrays(seed, n_states=4):
    """Transitions with some zeros, and a reward for each transition."""
    rng, shape = np.random.default_rng(seed), (n_states, 2, n_states)
    weights = rng.random(shape) * (rng.random(shape) < 0.6) + np.eye(n_states)[:, None]
    return weights / weights.sum(-1, keepdims=True), rng.uniform(-seed, seed + 1, shape)


def three_models(**options):
    """One dense, one sparse, and one with long rows."""
    dense, sparse, long = (
        MDP.from_arrays(*arrays(seed), storage=storage, initial=seed + 1, **options)
        for seed, storage in enumerate(["dense", "sparse", "sparse"])
    )
    return [dense, sparse, long_rows.split(long, 2)]


def assert_holds(mdp, transitions, rewards):
    found = mdp.to_arrays()
    assert_allclose(found[0], transitions, atol=1e-6)
    assert_allclose(found[1], (transitions * rewards).sum(-1), atol=1e-6)


def assert_same_bits(ours, theirs):
    assert jax.tree.structure(ours) == jax.tree.structure(theirs)
    for left, right in zip(jax.tree.leaves(ours), jax.tree.leaves(theirs), strict=True):
        assert_array_equal(left, np.asarray(right), strict=True)


@each_kind
def test_members_keep_their_dynamics_and_share_start_and_range(build):
    model = build(three_models())
    paid = np.concatenate([rewards[transitions > 0] for transitions, rewards in map(arrays, range(3))])
    assert (len(model), model.n_states, model.n_actions, model.models.long_rows) == (3, 4, 2, None)
    for seed, member in enumerate(model):
        assert_holds(member, *arrays(seed))
        assert member.initial.tolist() == model.initial.tolist() == [0, 1, 0, 0]
        assert member.reward_range.tolist() == model.reward_range.tolist() == [paid.min(), paid.max()]
    assert_same_bits(build(jt.stack(three_models())), model)
    assert_same_bits(model.validated(), model)
    assert_holds(jax.jit(lambda model, i: model[i])(model, 2), *arrays(2))
    assert [member.initial[3] for member in model.starting_at(3)] == [1, 1, 1]
    with pytest.raises(IndexError, match="from 0 to 2"):
        model[3]


@each_kind
def test_traced_models_carry_gradients(build):
    def paid(scale):
        models = [GAUSSIAN.replace(rewards=GAUSSIAN.rewards * scale**power) for power in range(3)]
        return build(models).validated().models.mean_rewards.max((1, 2)).sum()

    assert_allclose(jax.jit(jax.grad(paid))(3.0), 1 + 2 * 3, rtol=1e-6)
    family = jax.vmap(lambda key: build(jax.vmap(jt.envs.garnet)(jax.random.split(key, 3))))
    assert is_family(family(jax.random.split(jax.random.key(0))))


@pytest.mark.parametrize("storage", ["dense", "sparse"])
def test_states_and_actions_are_matched_by_name(storage):
    (transitions, rewards), order, names = arrays(1), [2, 0, 3, 1], np.array(list("abcd"))
    allowed = np.array([[1, 1], [1, 0], [1, 1], [1, 1]], bool)
    first = MDP.from_arrays(transitions, rewards, allowed=allowed, state_names=names, action_names="xy")
    tables = (table[order][:, ::-1][..., order] for table in (transitions, rewards))
    labels = {"state_names": names[order], "action_names": "yx"}
    shuffled = MDP.from_arrays(*tables, allowed=allowed[order, ::-1], storage=storage, **labels)
    unnamed = MDP.from_arrays(transitions, rewards, allowed=allowed)
    model = jt.switching([unnamed, first, shuffled], at=[1, 2])
    assert (model.states, model.actions) == (tuple("abcd"), tuple("xy"))
    for member in model:
        assert_holds(member, transitions * allowed[..., None], rewards)
    assert require_one(model).state_names is None


def test_only_staged_models_may_change_their_allowed_actions():
    models = [RIVER, RIVER.replace(allowed=np.arange(12).reshape(6, 2) != 3)]
    assert [member.allowed.sum() for member in jt.staged(models)] == [12, 11]
    with pytest.raises(ValueError, match="model 0 allows action 'right' in state '1', but model 1 does not"):
        jt.switching(models, at=5)


@pytest.mark.parametrize(
    ("models", "message"),
    [
        ([], "at least one"),
        (RIVER, "list of models"),
        ({RIVER}, "not a set"),
        (jt.switching([RIVER] * 2, at=5), "not a Switching"),
        ([RIVER, jt.envs.riverswim(5)], "model 1 has n_states 5"),
        ([RIVER, GAUSSIAN], "model 1 has reward_noise 'gaussian'"),
        ([GAUSSIAN, GAUSSIAN.replace(reward_std=2)], "model 1 of staged has reward_std 2"),
        (jt.stack([GAUSSIAN, GAUSSIAN.replace(reward_std=2)]), "model 1 of staged has reward_std 2"),
        ([RIVER.replace(reward_noise="bernoulli", reward_range=(0, top)) for top in (1, 2)], "Bernoulli"),
        ([RIVER, RIVER.replace(is_cost=True)], "is_cost"),
        ([RIVER, RIVER.replace(action_names=["left", "up"])], "model 1 of staged has the action 'up'"),
        ([RIVER, jt.stack([RIVER])], "model 1 of staged is a stack"),
        ([RIVER, jt.staged([RIVER])], "model 1 of staged must be an MDP that never changes"),
    ],
)
def test_models_that_do_not_fit_together_are_refused(models, message):
    with pytest.raises((ValueError, TypeError), match=message):
        jt.staged(models)


@pytest.mark.parametrize("at", [[], 5, [1, 2, 3], [2, 2], [3, 2], [0, 1], [1, 2.5], [1, 1e16], [1, None], "12", None])
def test_bad_switching_times_are_refused(at):
    with pytest.raises(ValueError, match=r"^at"):
        jt.switching([RIVER] * 3, at)


def test_functions_of_one_fixed_model_say_what_to_do(tmp_path):
    with pytest.raises(ValueError, match=r"horizon.*model\[h\]"):
        jt.solve_discounted(jt.staged([RIVER]), 0.9)
    with pytest.raises(ValueError, match=r"each stretch.*model\[i\]"):
        jt.solve_average(jt.switching([RIVER] * 2, at=5))
    with pytest.raises(ValueError, match=r"save it to \.npz"):
        jt.save(jt.staged([RIVER]), tmp_path / "m.csv")
    assert not list(tmp_path.iterdir())


@each_kind
def test_a_family_gives_back_its_members(build):
    family = jt.stack([build(three_models()), build(three_models()[::-1])])
    assert is_family(family) and len(family) == 3 and "stack=(2,)" in repr(family)
    forward, backward = unstack(family.validated())
    assert not is_family(forward) and backward.initial[3] == 1
    for seed in range(3):
        assert_holds(forward[seed], *arrays(seed))
        assert_holds(backward[2 - seed], *arrays(seed))
    last = jax.vmap(lambda model: jnp.asarray(model[2].mean_rewards))(family)
    assert_allclose(last, [np.multiply(*arrays(seed)).sum(-1) for seed in (2, 0)], atol=1e-6)
    with pytest.raises(ValueError, match="vmap"):
        require_one(family)


def test_a_family_needs_one_kind_and_one_timing():
    for models, message in [
        ([jt.staged([RIVER]), RIVER], "another kind"),
        ([jt.staged([RIVER] * size) for size in (1, 2)], "horizon 2"),
        ([jt.switching([RIVER] * 2, at) for at in (1, 2)], r"at \(2,\)"),
    ]:
        with pytest.raises(ValueError, match=message):
            jt.stack(models)


def test_the_horizon_comes_from_the_staged_models():
    short, long = jt.staged([RIVER] * 2), jt.staged([RIVER] * 3)
    assert changing.horizon_of([RIVER, jt.stack([long, long])], None) == 3
    assert changing.horizon_of([RIVER], None) is None and changing.horizon_of([RIVER], 7) == 7
    for models, horizon in ([short, long], None), ([short], 3):
        with pytest.raises(ValueError, match="horizon"):
            changing.horizon_of(models, horizon)


@each_kind
def test_an_archive_keeps_every_bit(build, tmp_path):
    named = build(three_models(reward_noise="gaussian", reward_std=0.1, state_names="abcd"))
    drawn = build(jax.vmap(jt.envs.garnet)(jax.random.split(jax.random.key(0), 3)))
    for model in drawn, named:
        jt.save(model, tmp_path / "m.npz")
        assert_same_bits(jt.load(tmp_path / "m.npz"), model)
    assert jt.load(tmp_path / "m.npz", initial="d").initial.tolist() == [0, 0, 0, 1]


def test_an_archive_of_version_3_opens():
    model = jt.load(Path(__file__).parent / "fixtures" / "model_v3.npz")
    assert (model.at, model.reward_std, model.actions) == ((10**12,), 0.5, ("left", "right"))
    assert_allclose([jt.solve_average(member).gain[0] for member in model], [0.42862243, 0.06688073], rtol=1e-4)


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"kind": "cyclic"}, "unknown kind of model 'cyclic'"),
        ({"kind": "mdp"}, "probabilities cannot have shape"),
        ({"at": [5, 6]}, "one time for each switch"),
        ({"at": None}, "missing: 'at'"),
        ({"reward_noise": "none"}, "reward_std needs"),
        ({"reward_std": None}, "missing.*reward_std"),
        ({"reward_std": np.array([-1.0, -1.0])}, r"reward_std\[0\]"),
        ({"reward_std": np.array([1.0, 2.0])}, "the same one"),
        ({"long_pairs": np.array([0])}, "missing.*long_next_states"),
        ({"probabilities": np.ones((2, 6, 2, 3))}, "sums to 3"),
    ],
)
def test_a_damaged_archive_is_refused(changes, message, tmp_path):
    path = tmp_path / "m.npz"
    jt.save(jt.switching([GAUSSIAN] * 2, at=5), path)
    tables = dict(np.load(path))
    header = json.loads(tables.pop("header").tobytes())
    for name, value in changes.items():
        part = header if name in header else tables
        part.pop(name) if value is None else part.update({name: value})
    np.savez(path, header=np.frombuffer(json.dumps(header).encode(), np.uint8), **tables)
    with pytest.raises(ValueError, match=rf"m\.npz: .*{message}"):
        jt.load(path)


def built(envs, folder=Path()):
    """The models that a study's `envs` stand for, by label."""
    return {
        setting.label: setting.build_model(folder)
        for setting in entries.settings_of("envs", entries.expand("envs", envs))
    }


def test_every_way_to_name_a_switching_model(tmp_path):
    other = jt.envs.riverswim_srl()
    expected = jt.switching([RIVER, other], at=[10**6]).starting_at(2)
    jt.save(other, tmp_path / "mine.csv")
    jt.save(expected, tmp_path / "whole.npz")
    common = {"at": ["1e6"], "initial": 2}
    for entry in [
        "switching:models=[riverswim | mine.csv],at=[1e6],initial=2",
        "switching:at=1e6,initial=2,models=[riverswim:n_states=6,reward_noise=none|mine.csv:reward_range=[0,1]]",
        "whole.npz",
        {"name": "switching", "models": ["riverswim", "mine.csv"], **common},
        {"name": "switching", "models": "[riverswim | mine.csv]", **common},
        {"name": "switching", "models": [RIVER, "mine.csv"], **common},
        {"name": jt.switching, "models": jt.stack([RIVER, other]), **common},
        expected,
    ]:
        (model,) = built([entry], tmp_path).values()
        assert (model.at, model.initial[2]) == ((10**6,), 1)
        for ours, theirs in zip(model, (RIVER, other), strict=True):
            assert_allclose(ours.to_arrays()[0], theirs.to_arrays()[0])


def test_a_family_or_a_grid_among_the_models_stands_for_its_members():
    members = [model_specs.build_environment(f"garnet:n_states=5,seed={seed}") for seed in range(3)]
    grid = {"name": "staged", "models": [{"name": "garnet", "n_states": 5, "seed": [0, 1, 2]}]}
    for model in built(["staged:models=[garnet:n_states=5,count=3]", grid]).values():
        assert_same_bits(model, jt.staged(members))


def test_a_function_of_a_key_makes_a_family_of_changing_models(tmp_path):
    (tmp_path / "stages.py").write_text(
        "import jax, jaxrl_tab as jt\ndef make(key): return jt.staged(jax.vmap(jt.envs.garnet)(jax.random.split(key)))"
    )
    family = model_specs.build_environment("stages:make:count=3,initial=1", tmp_path)
    assert_same_bits(unstack(family)[2], model_specs.build_environment("stages:make:seed=2,initial=1", tmp_path))


@pytest.mark.parametrize(
    ("entry", "message"),
    [
        ("staged", "staged needs models"),
        ("stagd:models=[riverswim]", "did you mean 'staged'"),
        ("switching:models=[riverswim | riverswim]", "switching needs at"),
        ("switching:models=[riverswim | riverswim],at=[soon]", r"at\[0\] must be a whole number"),
        ("staged:models=[riverswim],at=3", "unknown parameter of staged 'at'"),
        ("staged:models=[riverswim, sixarms]", r"models=\[riverswim \| sixarms\]"),
        ("staged:models=[riverswim | sixarms", "brackets"),
        ("staged:models=[]", "empty entry"),
        ("staged:models=[riverswim | riverswim:n_states=0]", "in models, riverswim:n_states=0: n_states must"),
        ("staged:models=[staged:models=[riverswim | riverswim]]", "never changes"),
        ("staged:models=[riverswim],restart=true", "restart each"),
        ({"name": "staged", "models": [["riverswim"]]}, "each of models must be"),
        ({"name": "staged", "models": [None]}, "each of models must be"),
    ],
)
def test_a_badly_named_model_is_refused(entry, message):
    with pytest.raises(ValueError, match=message):
        built([entry])
