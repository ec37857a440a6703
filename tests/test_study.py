import json

import numpy as np
import pytest
import xarray as xr
import yaml
from hypothesis import given
from hypothesis import strategies as st

import jaxrl_tab as jt
from jaxrl_tab.experiments.describing import agent_specs, model_specs, specs

pytestmark = pytest.mark.usefixtures("quick_compilation")

BASE = {"envs": ["two-state"], "agents": ["random"], "seeds": 2, "steps": 10}


@pytest.fixture(scope="module")
def load(tmp_path_factory):
    path = tmp_path_factory.mktemp("studies") / "study.yaml"

    def write_and_load(content):
        path.write_text(content if isinstance(content, str) else yaml.safe_dump(content), encoding="utf-8")
        return jt.Study.load(path)

    return write_and_load


def test_grids_become_coordinates_and_the_result_repeats_itself(load):
    data = load("""
        envs: [{name: garnet, n_states: 4, branching: 2, seed: [0, 10], count: 2}]
        agents:
          - {name: ucrl2, scale: [0.1, 1], delta: 1e-2}
          - random
        seeds: [3, 010]
        steps: 1e3
    """).run()
    assert data["seed"].values.tolist() == [3, 10] and data["env_seed"].values.tolist() == [0, 0, 10, 10]
    assert data.sel(scale=0.1)["agent"].values.item() == "ucrl2:scale=0.1,delta=1e-2"
    assert np.isnan(data["scale"][-1]) and jt.statistics.summary(data)["models"].tolist() == [2] * 6
    assert len(jt.statistics.summary(data.sel(scale=0.1).isel(env=0))) == 1
    xr.testing.assert_identical(load(data.attrs["study"]).run(), data)


def test_paths_and_modules_are_relative_to_the_study(tmp_path):
    jt.save(jt.envs.racing_car(), tmp_path / "car.csv")
    (tmp_path / "my_agents.py").write_text("import jaxrl_tab as jt\nclass Mine(jt.agents.Random):\n    k: int = 1\n")
    study = BASE | {"envs": ["car.csv:restart=true,initial=warm"], "agents": ["my_agents:Mine:k=2"]}
    (tmp_path / "s.yaml").write_text(json.dumps(study))
    data = jt.Study.load(tmp_path / "s.yaml").run()
    assert data["communicating"].all() and data["k"].item() == 2


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (BASE | {"seed": 3}, "unknown key 'seed'.*'seeds'"),
        (BASE | {"agents": ["random", {"name": "ucrl2", "scael": [1]}]}, "'scael'.*'scale'"),
        (BASE | {"agents": ["ucrl2:delta=2"]}, "delta"),
        (BASE | {"agents": ["ucrl2", "ucrl2"]}, "twice"),
        (BASE | {"agents": ["rmax-e"]}, "episodic agent"),
        (BASE | {"agents": [{"name": "ucrl2", "scale": []}]}, "size of the grid"),
        (BASE | {"envs": [{"n_states": 3}]}, "with a name"),
        (BASE | {"envs": ["riverswim:n_states=1"]}, "riverswim:n_states=1: n_states"),
        (BASE | {"steps": 3e15}, "1,000,000,000,000,000"),
        ({"envs": ["two-state"]}, "needs agents"),
        ("seeds: 1\nseeds: 2", "twice"),
        ("envs: [a\nseeds: 2", "line 2"),
        ("", "mapping"),
        ("envs: &a [*a]", "nested"),
        ("seeds: 1\nsteps:\u00a05\nenvs: x", "line 2 has a no-break space"),
        ("envs: &a {<<: *a}", "line 1: << takes other mappings"),
        ("envs: two-state\nagents: random\nseeds:\nsteps: 5", "needs seeds"),
        (BASE | {"details": "flase"}, "details must be true or false"),
    ],
)
def test_a_bad_study_is_refused_whole(load, content, message):
    with pytest.raises(ValueError, match=f"study.yaml: .*{message}"):
        load(content)


def test_nothing_means_the_default_and_mappings_merge(load):
    study = load("""
        shared: &shared {name: ucrl2, delta: 0.1, scale: 2}
        envs: [{name: garnet, n_states: 5, communicating: off, initial: ~, count: , restart: }]
        agents:
          - {<<: *shared, scale: 3}
          - <<: [{delta: 0.2}, *shared]
        <<: {seeds: 1, steps: 10}
        epsilon: ~
        horizon:
        precision: null
        details: Off
    """)
    assert study.agents == ["ucrl2:delta=0.1,scale=3", "ucrl2:delta=0.2,scale=2"]
    models = map(model_specs.build_environment, (*study.envs, "garnet:n_states=5,communicating=false"))
    np.testing.assert_array_equal(*(model.next_states for model in models))


def test_a_word_is_read_as_its_parameter_needs(tmp_path):
    source = "import jaxrl_tab as jt\nclass Mine(jt.agents.Random):\n    mode: str = 'on'\n    greedy: bool = True\n"
    (tmp_path / "switched.py").write_text(source)
    agent = agent_specs.build_agent("switched:Mine:mode=off,greedy=off", tmp_path)
    assert agent.mode == "off" and agent.greedy is False
    with pytest.raises(ValueError, match="greedy must be true or false"):
        agent_specs.build_agent("switched:Mine:greedy=nope", tmp_path)
    (tmp_path / "m.csv").write_text("s,a,next,p,r\n0,0,0,0.5,1\n")
    for word, message in ("off", "sum to 0.5"), ("nope", "normalize must be"):
        with pytest.raises(ValueError, match=message):
            model_specs.build_environment(f"m.csv:normalize={word}", tmp_path)


OWN = """import jax, jaxrl_tab as jt
def river(length: int, paid=(0.1, 1), flip=False):
    model = jt.envs.riverswim(length)
    return model.replace(rewards=model.rewards * paid[1])
def drawn(key, n_states=3):
    return jt.envs.garnet(key, n_states=n_states, branching=2)
def nothing():
    pass
"""


def test_an_environment_of_ones_own_takes_a_grid(tmp_path):
    (tmp_path / "own_envs.py").write_text(OWN)
    envs = [{"name": "own_envs:river", "length": [4, 6.0], "paid": "(0, 0.5)"}, "own_envs:drawn:count=2,seed=3"]
    sweep = jt.Study(tmp_path, **BASE | {"envs": envs}).sweep
    short, long, family = sweep.envs.values()
    assert (short.n_states, long.n_states, long.rewards.max()) == (4, 6, 0.5)
    assert [parameters["length"] for parameters in sweep.family_parameters.values()] == [4, 6, None]
    built_in = model_specs.build_environment("garnet:n_states=3,branching=2,count=2,seed=3")
    np.testing.assert_array_equal(family.probabilities, built_in.probabilities)
    assert model_specs.build_environment("own_envs:river:length=3,initial=2", tmp_path).initial[2] == 1
    for text, message in {
        "rivr": "did you mean 'river'",
        "river": "needs length",
        "river:length=3,lenth=4": "did you mean 'length'",
        "river:length=3,flip=maybe": "true or false",
        "drawn:n_states=many": "must be a number",
        "nothing": "must return an MDP, not NoneType",
    }.items():
        with pytest.raises(ValueError, match=message):
            model_specs.build_environment(f"own_envs:{text}", tmp_path)


def test_each_study_gets_the_module_beside_it(tmp_path):
    for size in 3, 4:
        (folder := tmp_path / str(size)).mkdir()
        (folder / "twin.py").write_text(f"import jaxrl_tab as jt\nmake = lambda: jt.envs.riverswim({size})")
        assert model_specs.build_environment("twin:make", folder).n_states == size
    (tmp_path / "queue.py").write_text("make = print")
    with pytest.raises(ValueError, match=r"already has a module named queue.*rename"):
        model_specs.build_environment("queue:make", tmp_path)


def test_objects_and_names_are_entries():
    river, agent = jt.envs.riverswim(), jt.agents.UCRL2(scale=0.5)
    envs = [river, "two-state", river, {"name": jt.envs.riverswim, "n_states": [3]}]
    listed = jt.Study(**BASE | {"envs": envs, "agents": [agent, agent, "ucrl2"]})
    assert listed.envs == ["model1", "two-state", "model2", "riverswim:n_states=3"]
    assert listed.agents == ["ucrl2:scale=0.5", "ucrl2:scale=0.5 #2", "ucrl2"]
    agents = {"Ours": agent, "Theirs": {"name": "ucrl2", "delta": 0.1, "scale": [1, 2]}}
    named = jt.Study(**BASE | {"envs": {"River": river}, "agents": agents, "record": "visits"})
    assert named.envs == ["River"] and named.agents == ["Ours", "Theirs:scale=1", "Theirs:scale=2"]
    assert named.sweep.agents["Ours"] is agent and named.sweep.record == ("visits",)
    with pytest.raises(ValueError, match=r"each of agents must be a string, an agent.* not model"):
        jt.Study(**BASE | {"agents": [river]})


def test_a_grids_values_reach_the_function_whole():
    def drawn(table, note):
        received.append((table, note))
        return jt.envs.riverswim()

    received, table = [], np.eye(2)
    with pytest.MonkeyPatch.context() as patch:
        patch.setitem(jt.envs.CATALOGUE, "drawn", drawn)
        jt.Study(**BASE | {"envs": {"mine": {"name": "drawn", "table": [table], "note": "a,b=c"}}})
    assert received == [(table, "a,b=c")]
    study = jt.Study(**BASE | {"agents": {"name": "ucrl2:delta=0.5", "scale": np.array([0.1])}})
    assert [(agent.delta, agent.scale) for agent in study.sweep.agents.values()] == [(0.5, 0.1)]


def test_states_without_rows_are_named(tmp_path):
    (tmp_path / "m.csv").write_text("s,a,next,p,r\nplay,go,won,.5,1\nplay,go,out,.5,0\nout,go,out,1,0\n")
    with pytest.warns(jt.JaxrlTabWarning, match="no rows.*: 'won'$"):
        model_specs.build_environment("m.csv", tmp_path)


def test_a_figure_takes_an_integer_coordinate():
    data = jt.Study(**BASE | {"envs": ["two-state", "two_state"]}).run().assign_coords(size=("env", [4, 8]))
    ax = jt.plots.against(data.assign_coords(env_name=("env", ["chain"] * 2)), "size")
    assert list(ax.lines[0].get_xdata()) == [4, 8]
    np.testing.assert_allclose(ax.lines[0].get_ydata(), data["regret"].isel(step=-1, agent=0).mean("seed"))
    with pytest.raises(ValueError, match="env_name is not a number"):
        jt.plots.against(data, "env_name")


scalars = st.sampled_from([None, True, -1, 0, 3, 2.5, 1e30, "x", "", "ucrl2", "two-state", "nan"])
values = st.recursive(
    scalars,
    lambda inner: st.lists(inner, max_size=2) | st.dictionaries(st.sampled_from(["name", "delta"]), inner),
    max_leaves=4,
)


@given(
    st.dictionaries(
        st.sampled_from([*BASE, "horizon", "checkpoints", "epsilon", "details", "precision", "record", "tuning_seeds"]),
        values,
        max_size=2,
    )
)
def test_any_study_is_accepted_or_gets_a_value_error(load, changes):
    try:
        assert load(BASE | changes).agents
    except ValueError as error:
        assert "study.yaml: " in str(error) and "\n" not in str(error)


@given(
    st.sampled_from(["ucrl2", "gym:FrozenLake-v1", r"C:\models\a=b.csv", "pkg.module:Agent"]),
    st.dictionaries(
        st.sampled_from(["a", "b_2"]), st.integers() | st.floats(allow_nan=False) | st.booleans() | st.just("word")
    ),
)
def test_a_spec_reads_back_what_was_written(name, parameters):
    text = ":".join(filter(None, [name, ",".join(f"{key}={value}" for key, value in parameters.items())]))
    spec = specs.Spec.of(text)
    assert (spec.name, spec.parameters()) == (name, parameters)
    at_a_point = specs.Spec.of(name).with_parameters(parameters)
    assert at_a_point == spec


@given(
    st.lists(
        st.sampled_from(["riverswim", "ucrl2", "n_states", "delta", "initial", ":", "=", ",", "3", "-.5", " ", "true"]),
        max_size=7,
    )
)
def test_any_string_builds_or_gets_a_value_error(pieces):
    for build, kind in (agent_specs.build_agent, jt.agents.Agent), (model_specs.build_environment, jt.MDP):
        try:
            assert isinstance(build("".join(pieces)), kind)
        except ValueError as error:
            assert str(error)


def test_changing_environments_are_one_setting_each_and_staged_ones_give_the_horizon(load):
    study = load("""
        envs:
          - {name: staged, models: [{name: riverswim, reward_noise: gaussian, reward_std: [1, 1, 1]}], initial: [0, 1]}
          - riverswim
        agents: [random]
        seeds: 2
        episodes: 5
    """)
    assert len(study.envs) == 3 and study.sweep.schedule.horizon == 3
    study = load(BASE | {"envs": [{"name": "switching", "models": ["riverswim", "riverswim-srl"], "at": ["5e0"]}]})
    assert study.envs == ["switching:at=[5e0],models=[riverswim | riverswim-srl]"]
    data = study.run()
    assert (data["env_name"].item(), data["at"].item()) == ("switching", "[5e0]")
    assert load(data.attrs["study"]).envs == study.envs
    with pytest.raises(ValueError, match=r"different horizons, \[2, 3\]"):
        jt.Study(envs=[f"staged:models=[garnet:count={n}]" for n in (2, 3)], agents="random", seeds=1, episodes=1)
