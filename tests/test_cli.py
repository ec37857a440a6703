import csv
import io
import json
import os
import shutil
import signal
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
from numpy.testing import assert_allclose

import jaxrl_tab as jt
from jaxrl_tab import cli
from jaxrl_tab.cli import caching

RUN = "run --env riverswim --agent ucrl2 --seeds 4 --steps 1e3"


@pytest.fixture
def command(tmp_path, monkeypatch, capsys):
    """Run the program in this process, in an empty folder. Returns its status, output and errors."""
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(caching, "keep_compilations", lambda: None)

    def call(line, *more):
        monkeypatch.setattr(sys, "argv", ["jaxrl-tab", *line.split(), *more])
        with pytest.raises(SystemExit) as stop:
            cli.main()
        return stop.value.code or 0, *capsys.readouterr()

    return call


def test_run_report_and_plot(command, tmp_path):
    status, out, err = command(f"{RUN} --agent ucrl2:scale=0.1 --out r.nc --plot r.png")
    data = jt.load_results("r.nc")
    assert (status, err) == (0, "") and data["agent"].values.tolist() == ["ucrl2", "ucrl2:scale=0.1"]
    mean = data["regret"][0, 0, :, -1].mean().item()
    assert f"{mean:.4g}" in out and "95%" in out and (tmp_path / "r.png").read_bytes().startswith(b"\x89PNG")
    assert float(next(csv.DictReader(io.StringIO(command("report r.nc --format csv")[1])))["mean"]) == mean
    assert "baseline" in command("report r.nc")[1] and command("report r.nc --format latex")[1].count(r"\hline") == 9
    for options in (
        "--against scale --log x --out a.pdf",
        "--spread --out b.svg",
        "--band quantile --variable phases --out c.png",
    ):
        assert command(f"plot r.nc {options}")[0] == 0


def test_shards_merge_on_the_command_line(command, tmp_path):
    (tmp_path / "s.yaml").write_text("envs: [riverswim]\nagents: [ucrl2]\nseeds: 4\nsteps: 1e3")
    for line in (
        "sweep s.yaml --shard 0/2 --out 0.nc",
        "sweep s.yaml --shard 1/2 --out 1.nc",
        "merge [0-9].nc --out m.nc",
        f"{RUN} --out r.nc",
    ):
        assert command(line)[0] == 0
    assert jt.load_results("m.nc").identical(jt.load_results("r.nc"))
    assert "merge the shards" in command("report 0.nc")[2]


@pytest.mark.parametrize(
    ("line", "message"),
    [
        (RUN.replace("riverswim", "riverswin"), "did you mean 'riverswim'"),
        (RUN.replace("ucrl2", "ucrl"), "valid: ucrl2, ucrl2-restarts"),
        (RUN.replace("ucrl2", "ucrl2:delta"), "name:key=value"),
        (RUN.replace("ucrl2", "ucrl2:detla=1"), "valid: delta, scale"),
        (RUN.replace("ucrl2", "nowhere:Agent"), "cannot import nowhere"),
        (RUN.replace("ucrl2", "rmax-e"), "horizon and episodes"),
        (RUN.replace("riverswim", "missing.csv"), "no such file"),
        (RUN.replace("riverswim", "garnet:n_states=1e9"), "limit"),
        (RUN.replace("1e3", "2.5"), "whole number"),
        (RUN.replace("1e3", "1e16"), "1,000,000,000,000,000"),
        (RUN + " --device gpus", "unknown device"),
        (RUN.replace("--seeds 4", "--seeds 1,000"), "without commas"),
        (RUN.replace("--seeds 4", "--seeds 1e12"), "10,000,000"),
        (RUN.replace("--steps 1e3", "--horizon 5"), "both horizon and episodes"),
        (RUN.replace("--steps", "--step"), "--steps"),
        (f"{RUN} --out no/folder.nc", "cannot write"),
        (f"{RUN} --out .", "cannot write"),
        (f"{RUN} --out taken.nc", "--overwrite"),
        (f"{RUN} --plot r.gif", ".png"),
        ("report taken.nc", "not a netCDF"),
        ("merge taken.nc --out m.nc", "not a netCDF"),
        ("sweep missing.yaml", "no such file"),
        ("sweep taken.nc --shard 1", "i/n"),
        ("sweep taken.nc --processes 2", "--coordinator"),
        ("solve riverswim --total --horizon 5", "horizon"),
        ("solve riverswim --discount high", "'high'"),
        ("solve riverswim --horizon 1e9", "1,000,000"),
        ("slove", "solve"),
    ],
)
def test_a_mistake_gets_one_line_before_any_work(command, tmp_path, line, message):
    (tmp_path / "taken.nc").write_text("precious")
    status, out, err = command(line)
    assert (status, out, err.count("\n")) == (2, "", 1) and message in err
    assert os.listdir(tmp_path) == ["taken.nc"] and (tmp_path / "taken.nc").read_text() == "precious"


def test_solve_prints_strict_json_in_the_files_own_ids(command, tmp_path):
    (tmp_path / "m.csv").write_text("state,action,next_state,probability,reward\n1,go,1,.5,1\n1,go,3,.5,3\n")
    status, out, _ = command("solve m.csv --discount 0.9 --hardness --json")
    answer = json.loads(out, parse_constant=pytest.fail)
    assert (status, answer["states"], answer["policy"], answer["diameter"]) == (0, [1, 3], ["go", "go"], "inf")
    assert_allclose(answer["values"], [2 / 0.55, 0], atol=1e-9)
    assert_allclose(json.loads(command("solve riverswim --horizon 20 --json")[1])["values"][0], 3.397264, atol=1e-6)


def test_solve_prints_costs_as_costs(command, tmp_path):
    rows = "ok,run,ok,.75,0\nok,run,worn,.25,0\nworn,run,worn,1,3\nworn,fix,ok,1,5\n"
    (tmp_path / "m.csv").write_text("state,action,next_state,probability,cost\n" + rows)
    answer = json.loads(command("solve m.csv --discount 0.9 --json")[1])
    assert (answer["criterion"], answer["policy"]) == ("discounted cost", ["run", "fix"])
    assert_allclose(answer["values"], [9.183673, 13.265306], atol=1e-6)
    assert "average cost, from the start: 1 " in command("solve m.csv")[1]


def test_solve_prints_a_table_and_fails_if_it_did_not_converge(command):
    status, out, _ = command("solve riverswim --hardness --plot r.png")
    assert status == 0 and "0.42862243" in out and "diameter: 14.722" in out
    status, _, err = command("solve riverswim --method value_iteration --max-iterations 3")
    assert status == 1 and "did not converge" in err


def test_names_stay_text_in_every_output(command):
    jt.save(jt.MDP.from_arrays([[0, 1], [1, 0]], [0, 1], state_names=["[bold]", "\x1b[2J"]), "=a_b.csv")
    out = command("solve =a_b.csv")[1]
    assert "[bold]" in out and r"\x1b[2J" in out and "\x1b" not in out
    command("run --agent random --seeds 2 --steps 10 --out r.nc --env =a_b.csv")
    assert (
        "\n'=a_b.csv," in command("report r.nc --format csv")[1]
        and r"=a\_b.csv" in command("report r.nc --format latex")[1]
    )


def test_a_model_that_ends_is_flagged_by_run_and_by_report(command):
    for line in "run --env racing-car --agent random --seeds 2 --steps 10 --out r.nc", "report r.nc":
        assert "meaningless" in command(line)[2]
    assert command("run --env racing-car:restart=true --agent random --seeds 2 --steps 10")[2] == ""


def test_list_shows_strings_that_build(command):
    entries = [line.split()[0] for line in command("list")[1].splitlines() if line.startswith("  ") and line[2] != " "]
    assert len(entries) == len(jt.envs.CATALOGUE) + len(jt.agents.CATALOGUE)
    episodic = [
        entry
        for entry in entries[len(jt.envs.CATALOGUE) :]
        if "episodic" in jt.agents.CATALOGUE[entry.split(":")[0]].settings
    ]
    assert jt.Study(envs=entries[: len(jt.envs.CATALOGUE)], agents=episodic, seeds=1, horizon=2, episodes=1).agents


def test_an_agent_learns_frozen_lake_and_earns_its_predicted_value_in_gymnasium(command):
    gymnasium = pytest.importorskip("gymnasium")
    assert (
        command(
            "run --env gym:FrozenLake-v1 --agent rmax-e:m=300 --seeds 1 --horizon 100 --episodes 2e4 "
            "--details --out r.nc"
        )[0]
        == 0
    )
    run = jt.load_results("r.nc").squeeze()
    predicted, policy = float(run["optimum"] - run["suboptimality"]), run["policy"].values
    env, returns = gymnasium.make("FrozenLake-v1"), []
    for episode in range(1500):
        state, _ = env.reset(seed=episode)
        for step in range(100):
            state, reward, terminated, _, _ = env.step(int(policy[step, state]))
            if terminated:
                break
        returns.append(reward)
    assert predicted > 0.65 and abs(np.mean(returns) - predicted) < 4 * np.std(returns) / 1500**0.5


def test_the_command_line_says_which_saved_runs_it_played_again(command, tmp_path):
    shutil.copy(Path(__file__).parent / "fixtures" / "result_v1.nc", "r.nc")
    (tmp_path / "s.yaml").write_text(jt.load_results("r.nc").attrs["study"])
    status, _, err = command("sweep s.yaml --out r.nc")
    assert (
        status == 0
        and err.count("\n") == 2
        and "gap_regret" in err
        and "r.earlier1.nc: for ucrl2:scale=0.1, a scale below 1" in err
    )


@pytest.mark.skipif(os.name != "posix", reason="sends POSIX signals")
def test_ctrl_c_ends_the_program_even_inside_the_garbage_collector():
    script = """
import gc, signal, sys
from jaxrl_tab import cli
def interrupt(phase, info):
    if "jax" in sys.modules:
        gc.callbacks.remove(interrupt)
        signal.raise_signal(signal.SIGINT)
signal.signal(signal.SIGINT, signal.default_int_handler)
gc.callbacks.append(interrupt)
sys.argv[1:] = ["list"]
cli.main()
"""
    done = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True)
    assert (done.returncode, done.stdout, done.stderr) == (128 + signal.SIGINT, "", "")


def test_a_damaged_entry_in_the_compilation_cache_is_replaced(tmp_path):
    script = """
import pathlib, sys, jax, numpy
from jaxrl_tab.cli import caching
caching.keep_compilations()
folder, hits = pathlib.Path(sys.argv[1]), []
jax.monitoring.register_event_listener(lambda event, **_: hits.append(event.endswith("cache_hits")))
def is_cached(function):
    jax.clear_caches(), hits.clear()
    assert float(jax.jit(function)(numpy.float32(1))) != 0
    return any(hits)
assert [is_cached(jax.lax.sin) for _ in range(2)] == [False, True]
[entry] = folder.glob("*sin-*-cache")
entry.write_bytes(entry.read_bytes()[:100])
assert [is_cached(jax.lax.sin) for _ in range(2)] == [False, True]
next(folder.glob("*-atime")).unlink()
assert [is_cached(jax.lax.cos) for _ in range(3)][-1]
"""
    environment = os.environ | {
        "JAX_COMPILATION_CACHE_DIR": str(tmp_path),
        "JAX_COMPILATION_CACHE_MAX_SIZE": "9999999",
    }
    done = subprocess.run([sys.executable, "-c", script, tmp_path], env=environment, capture_output=True, text=True)
    assert done.returncode == 0 and "Warning" not in done.stderr, done.stderr


def test_help_and_import_load_nothing_heavy_and_change_no_setting():
    script = """
import sys, jaxrl_tab.cli
assert not {"jax", "numpy"} & set(sys.modules)
import jax, jaxrl_tab as jt
before = dict(jax.config.values)
jt.simulate, jt.load, jt.envs, jt.theory
assert before == jax.config.values and not {"xarray", "pandas", "matplotlib"} & set(sys.modules)
"""
    subprocess.run([sys.executable, "-c", script], check=True)
