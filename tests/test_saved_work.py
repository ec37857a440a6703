"""Resuming, extending and merging, across changes of software and machine."""

import errno
import gc
import json
import os
import shutil
import signal
import threading
from pathlib import Path

import jax
import numpy as np
import pytest
import scipy.stats
import xarray as xr
from numpy.testing import assert_allclose, assert_array_equal

import jaxrl_tab as jt
from jaxrl_tab import agents
from jaxrl_tab.experiments.running import engine, hosts
from jaxrl_tab.experiments.storing import parts, provenance, results, revisions, store
from jaxrl_tab.formats import files
from jaxrl_tab.primitives import backends
from tests.counting import runs_played

RIVER = jt.envs.riverswim()
FAMILY = jt.stack([RIVER.starting_at(state) for state in range(3)])
NOW = revisions.REVISION
TWO = {"ucrl2": agents.UCRL2(), "timid": agents.UCRL2(scale=2)}
lacks_gap_regret = pytest.mark.filterwarnings("ignore:gap_regret is NaN")
FIXTURES = Path(__file__).parent / "fixtures"
posix = pytest.mark.skipif(os.name != "posix", reason="uses POSIX signals, locks or permissions")


def sweep(**options):
    settings = {"envs": {"river": RIVER}, "agents": {"ucrl2": agents.UCRL2()}, "seeds": 6}
    return jt.sweep(**settings | {"steps": 1000, "checkpoints": 4} | options)


@pytest.fixture
def out(tmp_path):
    return tmp_path / "r.nc"


@pytest.fixture
def played(monkeypatch):
    return runs_played(monkeypatch)


def interrupted_sweep(**options):
    """Play every run, and stop just before the result is written."""
    with pytest.MonkeyPatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(hosts, "share", lambda *_: (_ for _ in ()).throw(KeyboardInterrupt))
        sweep(**options)


def origins(data, field):
    return np.array([entry[field] for entry in json.loads(data.attrs["provenances"])])[data["provenance"]]


def test_another_study_leaves_unfinished_work_alone(out, played):
    interrupted_sweep(out=out)
    for other, cause in [
        ({"steps": 999}, r"steps \(1000 against 999\)"),
        ({"agents": {"timid": TWO["timid"]}}, "the agent 'ucrl2'"),
        ({"shard": (0, 2)}, "shard"),
        ({"precision": "float64"}, r"precision \(float32 against float64\)"),
    ]:
        with pytest.raises(FileExistsError, match=f"unfinished study.*{cause}"):
            sweep(out=out, **other)
    with pytest.warns(jt.JaxrlTabWarning, match="seeds that this sweep lacks"):
        sweep(out=out, seeds=2)
    xr.testing.assert_identical(sweep(out=out), sweep())
    assert played == [6, 0, 0, 6] and os.listdir(out.parent) == ["r.nc"]


def test_unfinished_runs_are_known_by_their_seeds_and_not_by_their_order(out, played):
    interrupted_sweep(out=out, agents=TWO, seeds=[2, 0])
    xr.testing.assert_identical(sweep(out=out, agents=TWO, seeds=3), sweep(agents=TWO, seeds=3))
    assert played == [4, 2, 6]


@pytest.mark.parametrize(("key", "value"), [("epsilon", 0.1), ("horizon", 10), ("episodes", 100)])
def test_runs_saved_under_another_setting_are_not_reused(out, key, value):
    data = sweep()
    results.save_results(data.assign_attrs(study=json.dumps(json.loads(data.attrs["study"]) | {key: value})), out)
    with pytest.raises(FileExistsError, match=rf"{key} \({value} against None\)"):
        sweep(out=out)


def test_unfinished_work_that_cannot_be_read_is_kept_until_overwritten(out):
    (out.parent / "r.nc.parts").mkdir()
    np.savez(out.parent / "r.nc.parts" / "old.npz", **{":digests": ["0"], ":seeds": [0]})
    with pytest.warns(jt.JaxrlTabWarning, match="another release"):
        sweep(out=out)
    assert os.listdir(out.parent / "r.nc.parts") == ["old.npz"]
    sweep(out=out, overwrite=True)
    assert os.listdir(out.parent) == ["r.nc"]


@pytest.mark.parametrize(
    ("options", "cause"), [({"seeds": 5}, "the seed 5"), ({"shard": (0, 2)}, "shard"), ({"details": True}, "details")]
)
def test_a_sweep_that_would_lose_finished_runs_is_refused(out, options, cause):
    sweep(out=out)
    with pytest.raises(FileExistsError, match=cause):
        sweep(out=out, **options)
    assert jt.load_results(out).sizes["seed"] == 6


def test_finished_runs_are_saved_without_waiting_for_the_next(out, monkeypatch):
    written, write, play = threading.Event(), parts.Writer._write, engine.Engine.play
    monkeypatch.setattr(parts, "_SAVE_SECONDS", 0.01)
    monkeypatch.setattr(parts.Writer, "_write", lambda self: (write(self), written.set()))
    monkeypatch.setattr(engine.Engine, "play", lambda *call: (play(*call), written.wait(60) or pytest.fail("unsaved")))
    sweep(out=out, seeds=1)


def test_saved_runs_find_their_places_in_a_reordered_and_renamed_study(out, played):
    sweep(out=out, envs={"f": jt.stack([RIVER] * 2), "river": RIVER}, agents=TWO, seeds=[7, 2])
    larger = {
        "envs": {"lone": RIVER, "g": jt.stack([RIVER] * 3)},
        "agents": {"b": TWO["timid"], "a": TWO["ucrl2"], "a again": TWO["ucrl2"]},
        "seeds": [2, 5, 7],
    }
    xr.testing.assert_identical(sweep(out=out, **larger), sweep(**larger))
    assert played == [12, 36 - 18, 36]


def test_other_software_resumes_and_extends_and_each_run_keeps_its_provenance(out, played, monkeypatch):
    sweep(out=out, seeds=2)
    with monkeypatch.context() as patch:
        patch.setattr(jax, "__version__", "0.0")
        interrupted_sweep(out=out, seeds=4)
    monkeypatch.setattr(revisions, "REVISION", revisions.REVISION + 1)
    data, version = sweep(out=out), jax.__version__
    assert played == [2, 2, 2] and data.attrs["jax_version"] == f"0.0, {version}"
    assert origins(data, "jax_version").ravel().tolist() == [version] * 2 + ["0.0"] * 2 + [version] * 2
    assert (origins(data, "revision").ravel() == revisions.REVISION).tolist() == [False] * 4 + [True] * 2
    xr.testing.assert_identical(data, jt.load_results(out))


def test_the_store_tells_where_each_pairings_saved_runs_were_played(out, monkeypatch):
    sweep(out=out)
    found, resume = [], store.Store.resume
    monkeypatch.setattr(store.Store, "resume", lambda s: (resume(s), found.extend(map(s.saved_provenances, (0, 1)))))
    sweep(out=out, agents=TWO)
    assert [[(entry.platform, entry.precision) for entry in pairing] for pairing in found] == [
        [(jax.default_backend(), "float32")],
        [],
    ]


@lacks_gap_regret
def test_a_result_of_format_1_is_extended_but_a_changed_algorithm_is_played_again(out, played):
    shutil.copy(FIXTURES / "result_v1.nc", out)
    old, raw = jt.load_results(out), xr.load_dataset(out)
    assert all(old[name].variable.identical(variable) for name, variable in raw.variables.items())
    with pytest.raises(FileExistsError, match=r"scale=0\.1.* against .*scale=0\.2"):
        sweep(out=out, agents={"ucrl2": agents.UCRL2(), "ucrl2:scale=0.1": agents.UCRL2(scale=0.2)})
    with pytest.warns(jt.JaxrlTabWarning, match="a scale below 1"):
        data = jt.Study(**json.loads(old.attrs["study"]) | {"seeds": 5}).run(out=out)
    assert played == [2 + 5] and origins(data, "revision")[0].tolist() == [[1, 1, 1, NOW, NOW], [NOW] * 5]
    assert_array_equal(data["regret"][0, 0, :3], old["regret"][0, 0])
    assert (out.parent / "r.earlier1.nc").read_bytes() == (FIXTURES / "result_v1.nc").read_bytes()


@pytest.mark.parametrize(("psrl", "revision"), [(agents.PSRL(), NOW), (agents.PSRL(prior=1), 1)])
@pytest.mark.filterwarnings("ignore:some runs")
@lacks_gap_regret
def test_runs_under_an_old_default_count_only_where_it_is_asked_for(out, psrl, revision):
    shutil.copy(FIXTURES / "result_v1_family.nc", out)
    data = sweep(out=out, envs={"f": FAMILY}, agents={"ucrl2": agents.UCRL2(), "psrl": psrl}, seeds=2)
    assert (origins(data, "revision") == np.array([1, revision])[:, None]).all() and data["shared_streams"].all()


@pytest.mark.parametrize("load", [jt.load_results, xr.load_dataset])
def test_a_family_of_format_1_gets_intervals_that_allow_for_its_shared_random_numbers(load):
    data = load(FIXTURES / "result_v1_family.nc")
    final = data["regret"].values[:, 1, :, -1]
    halves = [np.ptp(scipy.stats.ttest_1samp(final.mean(axis), 0).confidence_interval()) / 2 for axis in (0, 1)]
    row = jt.statistics.summary(data).iloc[1]
    assert_allclose(row.high - row["mean"], np.hypot(*halves))
    for table in jt.statistics.summary, jt.statistics.compare, jt.statistics.exponents:
        assert table(data.isel(seed=0))["low"].isna().all() and table(data.isel(env=0))["low"].notna().all()


def test_an_edited_result_of_format_1_opens_whole(out):
    raw = xr.load_dataset(FIXTURES / "result_v1_family.nc")
    raw.isel(agent=0).drop_vars("family").assign(provenance="our lab").to_netcdf(out, engine="h5netcdf")
    data = jt.load_results(out)
    assert data["earlier_provenance"] == "our lab"
    assert_array_equal(data["regret"], raw["regret"][:, 0])


def test_regret_against_a_wrong_optimum_is_not_kept(out, played):
    data = sweep()
    results.save_results(data.assign_coords(optimum=data["optimum"] + 0.001), out)
    with pytest.warns(jt.JaxrlTabWarning, match="the optimum of river"):
        xr.testing.assert_identical(sweep(out=out), data)
    assert played == [6, 6]


@lacks_gap_regret
def test_a_result_of_format_2_opens_and_extends(out, played):
    shutil.copy(FIXTURES / "result_v2.nc", out)
    old = jt.load_results(out)
    data = sweep(out=out, envs={"river": RIVER, "f": FAMILY}, seeds=3)
    assert played == [4] and "shared_streams" not in data.coords
    assert_array_equal(data["regret"][:, :, :2], old["regret"])
    earlier, now = json.loads(data.attrs["provenances"])
    assert [earlier] == json.loads(old.attrs["provenances"]) and now["backend"] == backends.current()


def test_a_shard_that_names_no_back_end_merges_with_one_that_does():
    first, second = (sweep(shard=(i, 2)) for i in range(2))
    (entry,) = json.loads(first.attrs["provenances"])
    first.attrs["provenances"] = json.dumps([{key: value for key, value in entry.items() if key != "backend"}])
    data = jt.merge([first, second])
    assert [entry.get("backend") for entry in json.loads(data.attrs["provenances"])] == [None, backends.current()]
    assert data["provenance"].values.ravel().tolist() == [0, 1] * 3
    assert_array_equal(data["regret"], sweep()["regret"])


@posix
def test_extending_keeps_what_the_user_added_and_the_files_mode(out, played):
    data = sweep(seeds=2).assign_attrs(author="me").assign_coords(colour=("agent", ["red"]))
    data["regret"].attrs["units"] = "fish"
    data["rate"], data["mean"], data["grid"] = data["regret"] / data["step"], data["phases"].mean("seed"), ("x", [1, 2])
    data.transpose("step", ...).to_netcdf(out, engine="h5netcdf")
    out.chmod(0o640)
    sweep(out=out, seeds=3, agents={"timid": TWO["timid"], "renamed": TWO["ucrl2"]})
    new = jt.load_results(out)
    assert played == [2, 4] and out.stat().st_mode & 0o777 == 0o640
    assert (new.attrs["author"], new["regret"].units, new["grid"].values.tolist()) == ("me", "fish", [1, 2])
    assert new.coords["colour"].values.tolist() == ["", "red"] and new["rate"].count() == 8
    assert_array_equal(new["rate"].sel(agent="renamed", seed=[0, 1]).squeeze(), data["rate"].squeeze())
    assert_array_equal(new["mean"].sel(agent="renamed").squeeze(), data["mean"].squeeze())


def test_a_result_that_lacks_a_variable_is_not_extended(out):
    sweep().drop_vars("phases").to_netcdf(out, engine="h5netcdf")
    with pytest.raises(FileExistsError, match="lacks phases"):
        sweep(out=out, seeds=7)


def test_shards_are_extended_with_seeds_and_agents(tmp_path, played):
    paths = [tmp_path / f"{i}.nc" for i in range(3)]
    for options in {"seeds": 6}, {"seeds": 8}, {"seeds": 8, "agents": TWO}:
        for i, path in enumerate(paths):
            sweep(envs={"f": FAMILY}, shard=(i, 3), out=path, **options)
    xr.testing.assert_identical(jt.merge(paths), sweep(envs={"f": FAMILY}, **options))
    assert played[:6] == [6] * 3 + [2] * 3


def test_more_shards_than_runs_merge_and_runs_that_no_shard_holds_are_missed():
    shards = [sweep(seeds=2, shard=(i, 3)) for i in range(3)]
    xr.testing.assert_identical(jt.merge(shards[::-1]), sweep(seeds=2))
    with pytest.raises(ValueError, match="no shard holds 1 of the runs"):
        jt.merge([shards[0], shards[2].assign_attrs(shard="1/3"), shards[2]])


def test_shards_from_cpus_that_round_differently_merge_but_other_models_do_not(monkeypatch, out, played):
    exact = RIVER.on_host()
    rounded, edited = (exact.replace(rewards=exact.rewards * (1 - change)) for change in (6e-8, 1e-4))
    first = sweep(shard=(0, 2), out=out)
    with pytest.raises(ValueError, match="the model 'river'"):
        jt.merge([first, sweep(envs={"river": rounded}, shard=(1, 2))])
    of = provenance.Provenance.of
    monkeypatch.setattr(provenance.Provenance, "of", lambda *given: of(*given)._replace(device="other"))
    data = jt.merge([first, sweep(envs={"river": rounded}, shard=(1, 2))])
    assert (origins(data, "device") == "other").ravel().tolist() == [False, True] * 3
    with pytest.raises(ValueError, match="the model 'river'"):
        jt.merge([first, sweep(envs={"river": edited}, shard=(1, 2))])
    sweep(envs={"river": rounded}, shard=(0, 2), out=out)
    assert played[-1] == 0


def reporting(name):
    class Reporter(agents.Random):
        scale: float = 1.0

        def report(self, state, statistics):
            return {name: statistics.time - 1} | ({"a/table": statistics.visits} if name == "scale" else {})

    return Reporter()


@pytest.mark.parametrize("name", ["loss/mean", "visits", "regret", "seed", "done", "optimum", "", "a\0", "a ", 3])
def test_a_report_that_a_result_cannot_hold_is_refused_before_any_run(out, played, name):
    with pytest.raises(ValueError, match="Reporter reports"):
        sweep(out=out, agents={"ucrl2": agents.UCRL2(), "mine": reporting(name)})
    assert not played and not os.listdir(out.parent)


def test_a_report_may_share_its_name_with_a_parameter(out, played):
    mine = reporting("scale")
    assert sweep(out=out, agents={"mine": mine})["scale"].dims == ("env", "agent", "seed", "step")
    for _ in range(2):
        data = sweep(out=out, agents={"mine": mine, "timid": TWO["timid"]})
    assert played == [6, 6, 0] and data["scale"].values.tolist() == [1, 2]
    assert (data["reported_scale"][0, 0] == data["step"]).all() and data["reported_scale"][0, 1].isnull().all()


def test_a_second_writer_is_turned_away(out):
    (out.parent / "r.nc.parts").mkdir()
    with files.locked(out.parent / "r.nc.parts" / ".lock", ""), pytest.raises(OSError, match="another process"):
        sweep(out=out)


@posix
@pytest.mark.parametrize("code", [errno.ENOSYS, errno.ENOLCK, errno.EOPNOTSUPP])
def test_a_killed_job_resumes_where_the_file_system_has_no_locks(out, played, monkeypatch, code):
    def refuse(*_):
        raise OSError(code, os.strerror(code))

    interrupted_sweep(out=out)
    (out.parent / "r.nc.parts" / ".lock").write_text("1\nanother-node\n")
    monkeypatch.setattr("fcntl.flock", refuse)
    sweep(out=out)
    assert played == [6, 0] and os.listdir(out.parent) == ["r.nc"] and not files.can_lock(out.parent)


def test_a_result_that_appears_during_a_sweep_is_not_replaced(out, played, monkeypatch):
    other = sweep(steps=999)
    with monkeypatch.context() as patch, pytest.raises(FileExistsError, match="steps"):
        patch.setattr(hosts, "share", lambda *_: results.save_results(other, out))
        sweep(out=out)
    xr.testing.assert_identical(jt.load_results(out), other)
    sweep(out=out, overwrite=True)
    assert played == [6, 6, 0]


@posix
def test_a_result_is_read_without_a_lock_and_a_failing_disk_is_not_called_damage(out, monkeypatch):
    import fcntl

    data = sweep(out=out)
    with out.open("rb") as held:
        fcntl.flock(held, fcntl.LOCK_EX)
        xr.testing.assert_identical(jt.load_results(out), data)
    monkeypatch.setattr(xr, "load_dataset", lambda *_, **__: (_ for _ in ()).throw(OSError(errno.EIO, "I/O error")))
    with pytest.raises(OSError, match=r"cannot read .* I/O error$"):
        sweep(out=out, overwrite=True)


def test_an_unwritable_folder_is_tried_once_even_on_windows(out, monkeypatch):
    tries = []

    def refuse(*_, **__):
        tries.append(1)
        assert len(tries) == 1
        raise PermissionError(errno.EACCES, "Access is denied")

    with monkeypatch.context() as patch, pytest.raises(OSError, match=r"cannot write .* Access is denied"):
        patch.setattr(os, "open", refuse)
        patch.setattr("tempfile._os.name", "nt")
        files.check_writable(out)


@posix
@pytest.mark.parametrize("place", ["the garbage collector", "a worker"])
def test_ctrl_c_stops_a_sweep_wherever_it_lands(monkeypatch, place):
    stopped, play = [], engine.Engine.play

    def interrupt(phase, info):
        gc.callbacks.remove(interrupt)
        raise KeyboardInterrupt

    def collect_and_play(self, runs):
        gc.callbacks.append(interrupt)
        gc.collect()
        play(self, runs)

    def play_until_stopped(self, *_):
        if place == "a worker" and not self._stopping.wait(0.05):
            signal.pthread_kill(threading.get_ident(), signal.SIGINT)
        stopped.append(self._stopping.wait(20))

    monkeypatch.setattr(engine.Engine, "_play_block", play_until_stopped)
    monkeypatch.setattr(engine.Engine, "play", play if place == "a worker" else collect_and_play)
    previous = signal.signal(signal.SIGINT, signal.default_int_handler)
    try:
        with pytest.raises(KeyboardInterrupt):
            sweep(seeds=1)
    finally:
        signal.signal(signal.SIGINT, previous)
    assert all(stopped)


@pytest.mark.parametrize(
    ("visible", "slurm", "expected"),
    [
        ("2", {"GPUS_PER_TASK": "1", "LOCALID": "2", "STEP_TASKS_PER_NODE": "4"}, [0]),
        ("2,3", {"GPUS_PER_TASK": "2", "LOCALID": "1", "STEP_TASKS_PER_NODE": "2"}, [0, 1]),
        ("0,1,2,3", {"LOCALID": "2", "STEP_TASKS_PER_NODE": "4(x2)", "NODEID": "1"}, [2]),
        ("0,1,2,3", {"LOCALID": "0", "STEP_TASKS_PER_NODE": "2(x2),1", "NODEID": "2"}, [0, 1, 2, 3]),
        ("3", {"LOCALID": "3", "STEP_TASKS_PER_NODE": "4"}, [0]),
    ],
)
def test_a_slurm_task_takes_its_share_of_the_gpus_that_it_sees(monkeypatch, visible, slurm, expected):
    calls, settings = [], {}
    monkeypatch.setattr(jax.distributed, "initialize", lambda **options: calls.append(options))
    monkeypatch.setattr(jax.config, "update", settings.__setitem__)
    environment = {f"SLURM_{name}": value for name, value in (slurm | {"STEP_NUM_TASKS": "4"}).items()}
    monkeypatch.setattr(os, "environ", environment | {"CUDA_VISIBLE_DEVICES": visible})
    hosts.connect(None, None, None)
    hosts.connect("127.0.0.1:1234", 4, 1)
    assert calls[0]["local_device_ids"] == expected and settings["jax_enable_preemption_service"] is False
    assert calls[1]["cluster_detection_method"] == "deactivate" and "local_device_ids" not in calls[1]
