import json

import numpy as np
import pytest
import xarray as xr

import jaxrl_tab as jt
from jaxrl_tab.experiments.running import sweep, tuning
from jaxrl_tab.experiments.storing import caveats
from tests.test_cli import command  # noqa: F401

pytestmark = pytest.mark.filterwarnings("ignore:.*edge of its grid")
SCALES = [0.1, 0.01, 1]
RIVER = jt.envs.riverswim()
# The first bank pays most here, so the best scale is another.
ENVS = {"river": RIVER, "bank": RIVER.replace(rewards=RIVER.rewards[::-1, ::-1])}


def study(scales=SCALES, **changes):
    agents = [{"name": "ucrl2", "scale": scales}, "ucrl2:delta=0.5"]
    return jt.Study(**{"envs": ENVS, "agents": agents, "seeds": 4, "tuning_seeds": 4, "steps": 1e3} | changes)


def plain(envs, scales, seeds):
    return jt.sweep(envs, {str(scale): jt.agents.UCRL2(scale=scale) for scale in scales}, seeds=seeds, steps=1000)


@pytest.fixture
def played(monkeypatch):
    """The number of runs that each sweep plays."""
    counts, play = [], sweep.Engine.play
    monkeypatch.setattr(sweep.Engine, "play", lambda self, runs: (counts.append(len(runs)), play(self, runs)))
    return counts


def test_each_environment_gets_the_best_setting_of_other_seeds():
    data = study().run()
    trials = plain(ENVS, SCALES, range(tuning.FIRST_SEED, tuning.FIRST_SEED + 4))
    scores = trials["gap_regret"].values[..., -1].mean(-1)
    best = np.array(SCALES)[scores.argmin(1)]
    assert data["agent"].values.tolist() == ["ucrl2", "ucrl2:delta=0.5"] and best[0] != best[1]
    np.testing.assert_allclose(data["tuning_score"], scores)
    np.testing.assert_array_equal(data["chosen_scale"].sel(agent="ucrl2"), best)
    for env, scale in zip(ENVS, best, strict=True):
        alone = plain({env: ENVS[env]}, [scale], 4)
        np.testing.assert_array_equal(data["regret"].sel(env=env, agent="ucrl2"), alone["regret"][0, 0])
    assert "scale" not in data.coords and len(jt.statistics.summary(data.isel(env=0, agent=0))) == 1


def test_a_family_has_one_choice():
    data = study(envs={"both": jt.stack(list(ENVS.values()))}).run()
    trials = plain({"both": jt.stack(list(ENVS.values()))}, SCALES, range(tuning.FIRST_SEED, tuning.FIRST_SEED + 4))
    scores = trials["gap_regret"].values[..., -1].mean((0, 2))
    assert data["chosen_scale"][:, 0].values.tolist() == [SCALES[scores.argmin()]] * 2


@pytest.mark.parametrize(
    ("gaps", "chosen", "variable", "edge"),
    [
        ([3, 2, 1], "1", "gap_regret", "scale=1 is the largest tried"),
        ([3, 1, 1], "0.5", "gap_regret", ""),  # Of two that tie, the one inside.
        ([1, 2, 3], "0", "gap_regret", ""),  # No scale is below 0.
        ([1, np.inf, 3], "0.5", "pseudo_regret", ""),
        ([np.nan] * 3, "0.5", "pseudo_regret", ""),
    ],
)
def test_the_choice_and_its_edge(gaps, chosen, variable, edge):
    grid = {str(scale): jt.agents.UCRL2(scale=scale) for scale in (0, 0.5, 1)}
    scores = {"gap_regret": gaps, "pseudo_regret": [5, 4, 6]}
    tables = {name: (("env", "agent", "seed", "step"), np.reshape(row, (1, 3, 1, 1))) for name, row in scores.items()}
    pick = tuning._pick("ucrl2", grid, xr.Dataset(tables, {"agent": list(grid)}))
    assert (pick.setting, pick.variable, pick.edge) == (chosen, variable, edge)


def test_both_stages_resume_and_extend(tmp_path, played):
    out = tmp_path / "r.nc"
    first = study(seeds=2).run(out=out)
    xr.testing.assert_identical(jt.load_results(out), first)
    extended = study().run(out=out)
    out.unlink()  # As if it had been killed between the stages.
    xr.testing.assert_identical(study().run(out=out), extended)
    assert played == [24, 8, 0, 8, 0, 16]
    assert not set(jt.load_results(tmp_path / "r.tuning.nc")["seed"].values) & set(extended["seed"].values)


def test_a_wider_grid_plays_only_what_changes_and_keeps_the_old_result(tmp_path, played):
    out, envs = tmp_path / "r.nc", {"bank": ENVS["bank"]}
    with pytest.warns(jt.JaxrlTabWarning, match=r"ucrl2 on bank: .*edge of its grid \(scale=1 is the smallest"):
        narrow = study([1, 10], envs=envs).run(out=out)
    with pytest.warns(jt.JaxrlTabWarning, match="earlier1.nc: tuning now chooses ucrl2:scale=0.01 on bank"):
        wide = study([0.01, 1, 10], envs=envs).run(out=out)
    assert played == [8, 8, 4, 4]
    xr.testing.assert_identical(jt.load_results(tmp_path / "r.earlier1.nc"), narrow)
    xr.testing.assert_identical(wide, study([0.01, 1, 10], envs=envs).run())


def test_an_untuned_result_is_kept_and_refused_before_the_trials(tmp_path):
    untuned = study(tuning_seeds=None).run(out=tmp_path / "r.nc")
    with pytest.raises(FileExistsError, match=r"holds runs of 'ucrl2:scale=0.1'"):
        study().run(out=tmp_path / "r.nc")
    assert [path.name for path in tmp_path.iterdir()] == ["r.nc"] and jt.load_results(tmp_path / "r.nc").equals(untuned)


def test_objects_are_tuned_like_grids():
    agents = {
        "mine": [jt.agents.UCRL2(scale=scale) for scale in SCALES],
        "by class": {"name": jt.agents.UCRL2, "scale": SCALES},
    }
    data = study(agents=agents).run()
    assert data["agent"].values.tolist() == ["mine", "by class"]
    np.testing.assert_array_equal(*data["regret"].transpose("agent", ...))


def test_the_command_prints_the_choice_and_the_result_repeats_itself(command, tmp_path):  # noqa: F811
    text = "envs: {River: riverswim}\nagents: [{name: ucrl2, scale: [0.1, 1]}, ucrl2]\n"
    text += "seeds: 4\ntuning_seeds: 4\nsteps: 1e3"
    (tmp_path / "s.yaml").write_text(text)
    status, out, err = command("sweep s.yaml --out r.nc")
    data = jt.load_results("r.nc")
    assert status == 0 and data["chosen"][0, 0].item() in out and "gap_regret" in out and err.count("edge") == 1
    assert data["agent"].values.tolist() == ["ucrl2 (tuned scale)", "ucrl2"]
    assert "edge of its grid" in command("report r.nc")[2] and command("plot r.nc --out r.svg")[0] == 0
    xr.testing.assert_identical(jt.Study(**json.loads(data.attrs["study"])).run(), data)
    assert "cannot be cut into shards" in command("sweep s.yaml --shard 0/2 --out p.nc")[2]
    failed = data.assign_coords(tuning_planner_failures=data["tuning_planner_failures"] + [0, 3])
    assert "ucrl2:scale=1: while it was being tuned, its planner failed to converge 3" in caveats.of_result(failed)[-1]


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"seeds": [1, tuning.FIRST_SEED + 100]}, "kept for tuning"),
        ({"tuning_seeds": 0}, "tuning_seeds must be a whole number"),
        ({"tuning_seeds": [1, 2]}, "tuning_seeds must be a whole number"),
        ({"agents": {"best": ["ucrl2", "psrl"]}}, "several agents"),
        ({"agents": [{"name": "ucrl2", "scale": [1, 1]}]}, "twice"),
        ({"agents": [{"name": "ucrl2", "scale": [1, -1]}]}, "scale must be"),
    ],
)
def test_bad_tuning_is_refused_before_any_run(changes, message):
    with pytest.raises(ValueError, match=message):
        study(**changes)


def test_tuning_without_a_grid_says_so():
    with pytest.warns(jt.JaxrlTabWarning, match="nothing to choose from"):
        study(agents=["ucrl2:scale=0.1", "ucrl2:scale=1"])
