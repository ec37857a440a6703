import json
from pathlib import Path

import numpy as np
import pytest
import xarray as xr

import jaxrl_tab as jt
from jaxrl_tab.experiments.storing import caveats, results
from tests.test_cli import command  # noqa: F401

pytestmark = pytest.mark.usefixtures("quick_compilation")

ENVS, AGENTS = ["riverswim", "riverswim:initial=3"], ["ucrl2", "ucrl2:scale=0.1"]


def run(envs=ENVS, agents=AGENTS, **changes):
    return jt.Study(**{"envs": envs, "agents": agents, "seeds": 4, "steps": 1e3} | changes).run()


@pytest.fixture(scope="module")
def whole():
    return run()


def test_pieces_join_into_what_one_study_gives(whole):
    by_env = [run(envs=env) for env in ENVS]
    by_agent = [run(agents=agent) for agent in AGENTS]
    by_seed = [whole.sel(seed=seeds) for seeds in ([0, 1, 2], [2, 3])]
    for pieces in by_env, by_agent, by_seed:
        joined = jt.join(pieces)
        xr.testing.assert_equal(joined, whole)
        assert joined["phases"].dtype == whole["phases"].dtype and len(json.loads(joined.attrs["joined"])) == 2


@pytest.mark.filterwarnings("ignore::jaxrl_tab.JaxrlTabWarning")
def test_what_nobody_ran_is_no_number(whole, command):  # noqa: F811
    for name, (env, agent) in {"a": ([0], [0, 1]), "b": ([1], [1])}.items():
        results.save_results(whole.isel(env=env, agent=agent), f"{name}.nc")
    status, _, err = command("join [ab].nc --out joined.nc")
    data = jt.load_results("joined.nc")
    assert status == 0 and "riverswim:initial=3: none of the joined results ran ucrl2 on it" in err
    gap = data.isel(env=1, agent=0)
    assert (gap["provenance"] == -1).all() and gap.drop_vars("provenance").to_dataarray().isnull().all()
    means = jt.statistics.summary(data)["mean"].dropna()
    np.testing.assert_array_equal(means, jt.statistics.summary(whole)["mean"][[0, 1, 3]])
    assert jt.statistics.compare(data).set_index("env")["wins"].dropna().index.tolist() == ["riverswim"]
    for line in "report joined.nc", "plot joined.nc --out a.svg", "plot joined.nc --against scale --out b.svg":
        assert command(line)[0] == 0
    xr.testing.assert_equal(jt.join([data, whole]), whole)
    filled = jt.Study(envs=ENVS, agents=AGENTS, seeds=4, steps=1e3).run(out="joined.nc")
    xr.testing.assert_equal(filled, whole)


def test_each_run_keeps_its_provenance(whole):
    elsewhere = whole.isel(env=[1]).copy()
    elsewhere.attrs["provenances"] = json.dumps([json.loads(whole.attrs["provenances"])[0] | {"device": "another"}])
    data = jt.join([whole.isel(env=[0]), elsewhere])
    devices = [json.loads(data.attrs["provenances"])[place]["device"] for place in data["provenance"].values[:, 0, 0]]
    assert devices == [whole.attrs["device"], "another"]


@pytest.mark.filterwarnings("ignore:.*edge of its grid")
def test_tuned_results_keep_their_choices():
    grids = [0.1, 1], [0.01, 0.1]
    pieces = [run(env, {"name": "ucrl2", "scale": grid}, tuning_seeds=4) for env, grid in zip(ENVS, grids, strict=True)]
    data = jt.join([*pieces, run(agents="ucrl2:delta=0.5")])
    assert data["chosen"].values.tolist() == [[piece["chosen"].item(), ""] for piece in pieces]
    assert data["tuning_score"].isnull().values.tolist() == [[False, False, True], [False, True, False]]
    assert sum("edge of its grid" in message for message in caveats.of_result(data)) == 2


def test_tables_of_different_sizes_are_padded():
    old = jt.load_results(Path(__file__).parent / "fixtures" / "result_v1.nc").isel(env=[0])
    tables = [np.ones((*old["provenance"].shape, n_states), int) for n_states in (2, 3)]
    old = old.drop_dims("state", errors="ignore")
    small, large = (old.assign(policy=(("env", "agent", "seed", "state"), table)) for table in tables)
    data = jt.join([small, large.assign_coords(env=["renamed"])])
    np.testing.assert_array_equal(data["policy"][:, 0, 0], [[1, 1, np.nan], [1, 1, 1]])
    assert jt.statistics.summary(data)["env"].nunique() == 2


def test_a_conflict_names_its_cause(whole):
    first, other_env = whole.isel(env=[0]), whole.isel(env=[1])
    for second, cause in [
        (other_env.isel(step=[-1]), "differ in checkpoints"),
        (other_env.assign_coords(env=["riverswim"]), "'riverswim' is another model"),
        (other_env.assign_coords(agent=AGENTS[::-1]), r"'ucrl2' is UCRL2\(.*scale=1.*scale=0.1"),
        (first.assign_coords(agent_digest=first["agent_digest"] + "0"), "its code or its release has changed"),
        (first.assign_coords(optimum=first["optimum"] + 0.1), "measured against the optima"),
        (other_env.isel(seed=[0, 1]), "differ in their seeds.*ucrl2 on riverswim:initial=3 with the seed 2"),
        (other_env.assign_attrs(shard="0/2"), "merge the shards"),
        (whole.isel(env=1), "select with a list"),
    ]:
        with pytest.raises(ValueError, match=cause):
            jt.join([first, second])
