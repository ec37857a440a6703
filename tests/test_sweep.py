import json
import os
import signal
import socket
import subprocess
import sys
import time
import warnings
from pathlib import Path

import jax
import numpy as np
import pytest
import xarray as xr
from numpy.testing import assert_allclose, assert_array_equal

import jaxrl_tab as jt
from jaxrl_tab import agents
from jaxrl_tab.experiments.running import pacing
from jaxrl_tab.experiments.storing import results
from tests.counting import compilations, launches, runs_played
from tests.helpers import assert_same_mean, finish, keys, start_command

RIVER = jt.envs.riverswim()
FIXTURES = Path(__file__).parent / "fixtures"


def river_sweep(**options):
    settings = {"envs": {"river": RIVER}, "agents": {"ucrl2": agents.UCRL2()}, "seeds": 6, "steps": 20_000}
    return jt.sweep(**settings | options)


@pytest.fixture
def played(monkeypatch):
    return runs_played(monkeypatch)


def test_the_main_job_gives_the_reference_regret():
    data = river_sweep(seeds=256, steps=10**6, checkpoints=[10**5]).squeeze()
    assert data["regret"].dtype == np.float64 and data["step"].values.tolist() == [10**5, 10**6]
    assert_allclose(data["pseudo_regret"].mean("seed"), [27_700, 66_200], rtol=0.03)
    assert_allclose(data["phases"].mean("seed"), [86, 97], rtol=0.02)


def test_the_main_jobs_runs_are_one_kernel_on_a_cpu():
    """A run has about a hundred phases, so it would otherwise launch thousands."""
    assert 0 < launches(lambda: river_sweep(seeds=8, steps=10**6, checkpoints=[10**5], device="cpu")) < 3000


def test_a_seeds_result_depends_on_nothing_but_its_own_pairing(monkeypatch, on_cpu):
    crowd = river_sweep(seeds=150, agents={"other": agents.UCRL2(scale=0.3), "ucrl2": agents.UCRL2()})
    monkeypatch.setattr(pacing, "_CALL_SECONDS", 0.0002)  # Many pauses.
    alone = river_sweep(seeds=[149, 2**32 + 1, 1])
    assert_array_equal(alone["regret"][0, 0, [0, 2]], crowd["regret"][0, 1, [149, 1]])
    assert (alone["regret"][0, 0, 1] != alone["regret"][0, 0, 2]).any()
    run = jt.simulate(agents.UCRL2(), RIVER, jax.random.key(1), steps=20_000)
    assert_allclose(run.regret, alone["regret"][0, 0, 2], atol=0.05)


def test_pairings_of_one_shape_share_one_compilation():
    class Mine(agents.UCRL2):
        pass

    def sweep(seed):
        family = jax.vmap(lambda key: jt.envs.garnet(key, 5, 2, 2))(keys(2 + seed, seed))
        grid = {f"scale {scale}": Mine(scale=scale) for scale in (0.1, 1, 2 + seed)}
        with compilations() as names:
            return jt.sweep({"garnet": family}, grid, seeds=[seed], steps=100), names

    first, (data, second) = sweep(0)[1], sweep(1)
    assert first.count("jit(advance)") == 1 and "jit(advance)" not in second
    assert data["env"].values.tolist() == ["garnet[0]", "garnet[1]", "garnet[2]"]
    assert data["scale"].values.tolist() == [0.1, 1, 3]


def test_two_billion_steps_are_counted_exactly():
    cycle = jt.MDP.from_arrays([[0, 1], [1, 0]], [1e6 + 0.1, 1e6 + 0.7])
    data = jt.sweep(
        {"m": cycle}, {"a": agents.UCRL2()}, seeds=1, steps=2e9, checkpoints=[2e9 - 1], details=True
    ).squeeze()
    assert data["visits"].values.tolist() == [10**9, 10**9]
    assert_allclose(data["regret"], [0.3, 0], atol=0.25)  # One ulp of the gain, two billion times.


def test_regret_is_in_the_users_units_and_float64_learning_agrees():
    noisy = jt.envs.riverswim(reward_noise="bernoulli")
    shifted = noisy.replace(rewards=8 * noisy.rewards - 3, reward_range=8 * noisy.reward_range - 3)
    data = river_sweep(envs={"unit": noisy, "shifted": shifted}, seeds=100)
    assert_allclose(data["regret"][1], 8 * data["regret"][0], atol=1e-5)
    assert_same_mean((data["regret"] - data["pseudo_regret"])[0, 0, :, -1], [0, 0])
    double = river_sweep(envs={"unit": noisy}, seeds=range(100, 200), precision="float64")
    assert double.attrs["precision"] == "float64" and not jax.config.jax_enable_x64
    assert_same_mean(double["regret"][0, 0, :, -1], data["regret"][0, 0, :, -1])


def test_details_pad_models_of_different_sizes_and_survive_shards(tmp_path):
    study = {
        "envs": {"river": RIVER, "car": jt.envs.communicating_car()},
        "agents": {"rmax": agents.RMaxE(m=5), "random": agents.Random()},
        "seeds": 2,
        "horizon": 4,
        "episodes": 50,
        "details": True,
    }
    data = jt.sweep(**study)
    car = data.sel(env="car", agent="rmax", seed=1)
    assert (car["policy"][:, 3:] == -1).all() and car["visits"][:3].sum() == 200
    assert_allclose(
        car["suboptimality"], jt.suboptimality(study["envs"]["car"], car["policy"].values[:, :3], horizon=4), atol=1e-5
    )
    assert data["known_states"].sel(agent="random").isnull().all()
    for i in range(3):
        jt.sweep(**study, shard=(i, 3), out=tmp_path / f"{i}.nc")
    xr.testing.assert_identical(jt.merge([tmp_path / f"{i}.nc" for i in (2, 0, 1)]), data)
    # Without the larger model, the saved tables lose their padding.
    results.save_results(data, tmp_path / "r.nc")
    study["envs"].pop("river")
    xr.testing.assert_identical(jt.sweep(**study, out=tmp_path / "r.nc", overwrite=True), jt.sweep(**study))


def test_merge_refuses_missing_repeated_and_mismatched_parts():
    first, second = (river_sweep(shard=(i, 2)) for i in (0, 1))
    for parts, message in [
        ([first], "missing shards: 1/2"),
        ([first, second, first], "given twice"),
        ([first, river_sweep(shard=(1, 3))], "one of 3 shards"),
        ([first, river_sweep(shard=(1, 2), agents={"ucrl2": agents.UCRL2(delta=0.1)})], "differ in.*digest"),
        ([first, river_sweep()], "whole result"),
    ]:
        with pytest.raises(ValueError, match=message):
            jt.merge(parts)
    with pytest.raises(ValueError, match="merge the shards"):
        jt.statistics.summary(first)


def test_more_seeds_or_agents_compute_only_what_is_new(tmp_path, played):
    out, two = tmp_path / "r.nc", {"ucrl2": agents.UCRL2(), "bold": agents.UCRL2(scale=0.1)}
    river_sweep(out=out)
    river_sweep(out=out, seeds=9)
    data = river_sweep(out=out, seeds=9, agents=two)
    assert played == [6, 3, 9] and os.listdir(tmp_path) == ["r.nc"]
    xr.testing.assert_identical(data, river_sweep(seeds=9, agents=two))
    xr.testing.assert_identical(data, jt.load_results(out))


@pytest.mark.parametrize(
    ("change", "cause"),
    [
        ({"envs": {"river": RIVER.starting_at(1)}}, "the model 'river'"),
        ({"agents": {"ucrl2": agents.UCRL2(delta=0.1)}}, "delta=0.05.* against .*delta=0.1"),
        ({"steps": 20_001}, r"steps \(20000 against 20001\)"),
        ({"checkpoints": [*range(1, 40), 20_000]}, "checkpoints"),
    ],
)
def test_saved_work_is_neither_reused_nor_lost_after_a_change(tmp_path, played, change, cause):
    out = tmp_path / "r.nc"
    river_sweep(out=out)
    saved = out.read_bytes()
    with pytest.raises(FileExistsError, match=cause):
        river_sweep(out=out, **change)
    assert out.read_bytes() == saved
    river_sweep(out=out, overwrite=True, **change)
    assert played == [6, 6]


def test_a_users_agent_is_known_by_what_it_computes(tmp_path, played):
    def always(action):
        class Mine(agents.PhasedAgent):
            def plan(self, state, statistics, key):
                return state, agents.Plan(jax.numpy.full(6, action))

        return Mine()

    for action in 0, 0, 1:
        river_sweep(out=tmp_path / "r.nc", overwrite=True, agents={"mine": always(action)})
    assert played == [6, 0, 6]


def test_a_full_disk_loses_no_saved_work(tmp_path, played, monkeypatch):
    def write_half(path, data, write=Path.write_bytes):
        if path.parent != tmp_path:  # There is room for the parts, but not for the result.
            return write(path, data)
        path.write_text("half")
        raise OSError(28, "No space left on device")

    with monkeypatch.context() as patch, pytest.raises(OSError, match="No space"):
        patch.setattr(Path, "write_bytes", write_half)
        river_sweep(out=tmp_path / "r.nc")
    assert os.listdir(tmp_path) == ["r.nc.parts"]
    (tmp_path / "r.nc.parts" / "damaged.npz").write_text("half")
    xr.testing.assert_identical(river_sweep(out=tmp_path / "r.nc"), river_sweep())
    assert played == [6, 0, 6] and os.listdir(tmp_path) == ["r.nc"]


@pytest.fixture(scope="module")
def study(tmp_path_factory):
    path = tmp_path_factory.mktemp("study") / "study.yaml"
    path.write_text("envs: [riverswim]\nagents: [{name: ucrl2, scale: [0.5, 1]}]\nseeds: 150\nsteps: 20000\n")
    return path


def test_four_devices_give_what_one_gives(study, tmp_path):
    finish(start_command("sweep", study, "--out", tmp_path / "r.nc", JAX_NUM_CPU_DEVICES="4"))
    xr.testing.assert_identical(jt.load_results(tmp_path / "r.nc"), jt.Study.load(study).run())


def start_hosts(*command_lines):
    with socket.create_server(("127.0.0.1", 0)) as probe:
        flags = ("--coordinator", f"127.0.0.1:{probe.getsockname()[1]}", "--processes", len(command_lines))
    return [start_command("sweep", *line, *flags, "--process-id", i) for i, line in enumerate(command_lines)]


@pytest.mark.thorough
def test_two_processes_extend_a_result_to_what_one_gives(study, tmp_path):
    jt.Study(envs="riverswim", agents="ucrl2:scale=1", seeds=7, steps=20_000).run(out=tmp_path / "r.nc")
    # The second host has a disk of its own, without the saved runs.
    processes = start_hosts((study, "--out", tmp_path / "r.nc"), (study, "--out", tmp_path / "elsewhere.nc"))
    try:
        assert ["updated" in finish(process) for process in processes] == [True, False]
    finally:
        for process in processes:
            process.kill()
    xr.testing.assert_identical(jt.load_results(tmp_path / "r.nc"), jt.Study.load(study).run())
    assert os.listdir(tmp_path) == ["r.nc"]


def test_a_host_that_fails_tells_the_others_why(study, tmp_path):
    processes = start_hosts((study,), (tmp_path / "missing.yaml",))
    try:
        errors = [process.communicate(timeout=120)[1] for process in processes]
    finally:
        for process in processes:
            process.kill()
    assert [process.returncode for process in processes] == [2, 2]
    assert "process 1 stopped" in errors[0] and all("missing.yaml: no such file" in error for error in errors)


@pytest.mark.skipif(os.name != "posix", reason="sends POSIX signals")
@pytest.mark.thorough
def test_a_sweep_that_is_interrupted_and_then_killed_resumes_bit_for_bit(tmp_path, played):
    (tmp_path / "s.yaml").write_text("envs: [riverswim]\nagents: [ucrl2]\nseeds: 100000\nsteps: 3e6\n")
    out = tmp_path / "r.nc"
    for sent in signal.SIGINT, signal.SIGTERM, signal.SIGKILL:
        earlier = set(tmp_path.glob("r.nc.parts/[!.]*.npz"))
        # A test runner may ignore SIGINT, and its children would inherit that.
        previous = signal.signal(signal.SIGINT, signal.default_int_handler)
        process = start_command("sweep", "s.yaml", "--out", out, cwd=tmp_path)
        signal.signal(signal.SIGINT, previous)
        while set(tmp_path.glob("r.nc.parts/[!.]*.npz")) == earlier and process.poll() is None:
            time.sleep(0.01)
        process.send_signal(sent)
        try:
            assert "Traceback" not in process.communicate(timeout=60)[1] and not out.exists()
        finally:
            process.kill()
        assert process.returncode == (-sent if sent == signal.SIGKILL else 128 + sent)
    saved = sum(len(np.load(part)[":seeds"]) for part in tmp_path.glob("r.nc.parts/[!.]*.npz"))
    study = jt.Study(envs="riverswim", agents="ucrl2", seeds=saved + 100, steps=3e6)
    with warnings.catch_warnings(action="ignore"):  # A run with a later seed may have been saved, and is kept.
        xr.testing.assert_identical(study.run(out=out), study.run())
    assert 0 < played[0] <= 130 and played[1] == saved + 100


def test_a_result_opens_without_this_package(tmp_path):
    river_sweep(out=tmp_path / "r.nc")
    script = "import sys, json, xarray; print(json.dumps(xarray.open_dataset(sys.argv[1]).attrs, default=int))"
    attrs = json.loads(subprocess.check_output([sys.executable, "-I", "-c", script, tmp_path / "r.nc"]))
    assert attrs["format_version"] == 2 and attrs["jax_version"] == jax.__version__ and attrs["device"]
    assert json.loads(attrs["study"])["seeds"] == 6


def test_files_of_format_1_still_open():
    data = jt.load_results(FIXTURES / "result_v1.nc")
    assert dict(data["regret"].sizes) == {"env": 1, "agent": 2, "seed": 3, "step": 4}
    assert_allclose(data["optimum"], 0.42862243)
    assert jt.statistics.summary(data)["agent"].tolist() == ["ucrl2", "ucrl2:scale=0.1"]
    model = jt.load(FIXTURES / "model_v1.npz")
    assert (model.reward_noise, model.actions, model.initial[1]) == ("bernoulli", ("left", "right"), 0.5)
    assert_allclose(jt.solve_average(model).gain, 0.06688073, rtol=1e-4)
