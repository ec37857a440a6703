import json

import numpy as np
import pytest
import xarray as xr
import yaml
from hypothesis import given
from hypothesis import strategies as st

import jaxrl_tab as jt
from jaxrl_tab.experiments import specs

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
        (BASE | {"steps": 3e9}, "2,000,000,000"),
        ({"envs": ["two-state"]}, "needs agents"),
        ("seeds: 1\nseeds: 2", "twice"),
        ("envs: [a\nseeds: 2", "line 2"),
        ("", "mapping"),
        ("envs: &a [*a]", "nested"),
    ],
)
def test_a_bad_study_is_refused_whole(load, content, message):
    with pytest.raises(ValueError, match=f"study.yaml: .*{message}"):
        load(content)


scalars = st.sampled_from([None, True, -1, 0, 3, 2.5, 1e30, "x", "", "ucrl2", "two-state", "nan"])
values = st.recursive(
    scalars,
    lambda inner: st.lists(inner, max_size=2) | st.dictionaries(st.sampled_from(["name", "delta"]), inner),
    max_leaves=4,
)


@given(
    st.dictionaries(
        st.sampled_from([*BASE, "horizon", "checkpoints", "epsilon", "details", "precision"]), values, max_size=2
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
    assert specs.Spec.parse(text) == (name, parameters)


@given(
    st.lists(
        st.sampled_from(["riverswim", "ucrl2", "n_states", "delta", "initial", ":", "=", ",", "3", "-.5", " ", "true"]),
        max_size=7,
    )
)
def test_any_string_builds_or_gets_a_value_error(pieces):
    for build, kind in (specs.build_agent, jt.agents.Agent), (specs.build_environment, jt.MDP):
        try:
            assert isinstance(build("".join(pieces)), kind)
        except ValueError as error:
            assert str(error)
