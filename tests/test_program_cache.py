"""The disk cache of compiled programs: it saves compiling, is never stale, and never stops a sweep."""

import importlib
import json
import os
import pkgutil
import subprocess
import sys
from pathlib import Path

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from numpy.testing import assert_array_equal

import jaxrl_tab as jt
from jaxrl_tab.agents import code_digest
from jaxrl_tab.experiments.running import blocks, program_cache, programs
from jaxrl_tab.primitives import backends
from jaxrl_tab.simulation import driver
from tests.counting import compilations

pytestmark = pytest.mark.usefixtures("quick_compilation", "on_cpu")
posix = pytest.mark.skipif(os.name != "posix", reason="uses POSIX permissions")

RIVER = jt.envs.riverswim()
CPU = tuple(jax.devices("cpu")[:1])
ACTION = 0


class Fixed(jt.agents.StepAgent):
    def init(self, task):
        return ()

    def act(self, agent_state, observation, key):
        return jnp.int32(ACTION)

    def update(self, agent_state, transition):
        return agent_state

    def policy(self, agent_state, task):
        return jnp.zeros(task.n_states, jnp.int32)


def set_for_the_test(request, name, value):
    jax.jit(lambda: 0)()  # JAX's own cache reads its settings once, and must not keep these.
    previous = jax.config.values[name]
    request.addfinalizer(lambda: jax.config.update(name, previous))
    jax.config.update(name, value)


@pytest.fixture
def folder(request, tmp_path):
    """An empty cache."""
    set_for_the_test(request, "jax_compilation_cache_dir", str(tmp_path))
    return tmp_path / "sweeps"


def sweep(agent=None):
    """A sweep with no program in memory: its regret, and whether it had to compile."""
    programs.of_shape.cache_clear()
    with compilations() as names:
        data = jt.sweep({"river": RIVER}, {"a": agent or jt.agents.QLearning()}, seeds=2, steps=20, checkpoints=1)
    return data["regret"].values, "jit(advance)" in names


def tiny_program():
    return jax.jit(lambda x: x + 1).lower(np.float32(0)).compile()


NEW_PROCESS = """
import json, jax, numpy as np
settings = dict(jax.config.values)
import jaxrl_tab as jt
from jaxrl_tab.experiments.running import program_cache
from tests.counting import compilations

inverse = program_cache.load("inverse", tuple(jax.devices()))
found = inverse is not None
if not found:
    inverse = jax.jit(jax.numpy.linalg.inv).lower(np.eye(2, dtype="f")).compile()
    program_cache.save("inverse", inverse, with_trees=True)
trace = float(np.trace(inverse(2 * np.eye(2, dtype="f"))))
with compilations() as names:
    data = jt.Study(envs="riverswim", agents="q-learning", seeds=2, steps=200).run()
changed = [name for name, value in settings.items() if jax.config.values[name] != value]
print(json.dumps(dict(found=found, trace=trace, names=names, regret=data["regret"].values.tolist(), changed=changed)))
"""


@pytest.fixture(scope="module")
def two_processes(tmp_path_factory):
    own = {
        "JAX_COMPILATION_CACHE_DIR": str(tmp_path_factory.mktemp("cache")),
        "JAX_DISABLE_MOST_OPTIMIZATIONS": "1",
        "JAX_PLATFORMS": "cpu",
    }
    command, root = [sys.executable, "-c", NEW_PROCESS], Path(__file__).parents[1]
    return [json.loads(subprocess.check_output(command, cwd=root, env=os.environ | own)) for _ in range(2)]


def test_a_second_process_compiles_no_program_of_a_sweep(two_processes):
    first, second = two_processes
    ours = {"jit(start)", "jit(advance)"}
    assert ours <= set(first["names"]) and not ours & set(second["names"])
    assert first["regret"] == second["regret"]


def test_a_program_that_calls_lapack_loads_in_a_new_process(two_processes):
    assert [(process["found"], process["trace"]) for process in two_processes] == [(False, 1), (True, 1)]


def test_importing_and_sweeping_change_no_setting_of_jax(two_processes):
    assert [process["changed"] for process in two_processes] == [[], []]


def test_an_edit_to_a_users_agent_or_to_a_global_that_it_reads_is_noticed(folder, monkeypatch):
    (left, compiled), (again, recompiled) = sweep(Fixed()), sweep(Fixed())
    assert compiled and not recompiled and (left == again).all()
    monkeypatch.setitem(globals(), "ACTION", 1)
    right, compiled = sweep(Fixed())
    assert compiled and (right != left).all()
    monkeypatch.setattr(Fixed, "act", lambda *_: jnp.int32(0))
    assert_array_equal(sweep(Fixed())[0], left)


def test_a_replaced_function_of_this_package_is_noticed(folder, monkeypatch):
    usual, play = sweep()[0], driver.play

    def play_with_regret_one(*arguments):
        measured = play(*arguments)
        return measured._replace(readings=measured.readings._replace(regret=measured.readings.regret * 0 + 1))

    with monkeypatch.context() as patch:
        patch.setattr(driver, "play", play_with_regret_one)
        assert (sweep()[0] == 1).all()
    again, compiled = sweep()
    assert not compiled and (again == usual).all()


def name_of_the_program():
    """What a sweep would look for on the disk."""

    class Asked(Exception):
        pass

    def load(name, *_):
        raise Asked(name)

    with pytest.MonkeyPatch.context() as patch, pytest.raises(Asked) as asked:
        patch.setattr(program_cache, "load", load)
        patch.setattr(programs.Compiler, "prepare", lambda *_: None)  # Its threads would outlive the patch.
        sweep()
    return str(asked.value)


def test_a_constant_the_version_of_jax_and_the_switch_each_name_another_program(monkeypatch):
    monkeypatch.setenv(backends.NATIVE_LOOPS_SWITCH, "on")
    usual = name_of_the_program()
    for edit in (
        lambda patch: patch.setattr(blocks, "_VECTOR_BITS", 256),
        lambda patch: patch.setattr(jax, "__version__", "0.0"),
        lambda patch: patch.setenv(backends.NATIVE_LOOPS_SWITCH, "off"),
    ):
        with monkeypatch.context() as patch:
            edit(patch)
            assert name_of_the_program() != usual
    assert name_of_the_program() == usual


def test_the_digest_of_the_package_covers_every_module_that_is_traced(monkeypatch):
    marked = set()
    for layer in "agents", "confidence", "primitives", "simulation":
        package = importlib.import_module(f"jaxrl_tab.{layer}")
        for info in pkgutil.walk_packages(package.__path__, f"{package.__name__}."):
            monkeypatch.setattr(importlib.import_module(info.name), "MARK", info.name, raising=False)
            marked.add(info.name)
    digested = []
    monkeypatch.setattr(code_digest, "digest", digested.extend)
    code_digest.of_package(blocks)
    missed = marked - {value for _, name, value in digested if name == "MARK"}
    on_the_host = {"code_digest", "fingerprint", "concerns", "reference"}
    not_used_by_sweeps = {"simulate", "contract", "narrow_counters", "rollout", "environment"}
    assert {name.rpartition(".")[2] for name in missed} <= on_the_host | not_used_by_sweeps


def test_a_truncated_or_garbled_file_is_replaced(folder):
    usual = sweep()[0]
    truncated, garbled = folder.iterdir()
    truncated.write_bytes(truncated.read_bytes()[:-100])
    content = bytearray(garbled.read_bytes())
    content[len(content) // 2] ^= 0xFF
    garbled.write_bytes(content)
    for should_compile in True, False:
        regret, compiled = sweep()
        assert compiled == should_compile and (regret == usual).all()
    assert all(program_cache.load(path.stem, CPU) for path in (truncated, garbled))


def test_an_agent_with_a_python_callback_works_twice(folder):
    class Asking(Fixed):
        def act(self, agent_state, observation, key):
            return jax.pure_callback(
                lambda _: np.int32(0), jax.ShapeDtypeStruct((), jnp.int32), observation.state, vmap_method="sequential"
            )

    (first, _), (second, recompiled) = sweep(Asking()), sweep(Asking())
    assert recompiled and (first == second).all()


@posix
def test_a_folder_that_others_can_write_to_is_neither_read_nor_written(folder):
    program_cache.save("mine", tiny_program(), with_trees=True)
    assert [path.stat().st_mode & 0o077 for path in (folder, *folder.iterdir())] == [0, 0]
    assert program_cache.load("mine", CPU)(np.float32(1)) == 2
    folder.chmod(0o770)
    assert program_cache.load("mine", CPU) is None
    assert sweep()[1] and len(list(folder.iterdir())) == 1


@pytest.mark.parametrize("obstacle", ["switched off", "no folder", "read-only"])
def test_nothing_is_kept_where_it_may_not_or_cannot_be(folder, obstacle, request, monkeypatch):
    def refuse(*_):
        raise PermissionError

    if obstacle == "switched off":
        set_for_the_test(request, "jax_enable_compilation_cache", False)
    elif obstacle == "no folder":
        folder.write_text("a file in its place")
    else:  # Permissions would not stop root.
        monkeypatch.setattr(Path, "touch", refuse)
    regret, compiled = sweep()
    assert compiled and np.isfinite(regret).all() and not list(folder.parent.rglob("*.program"))


def test_the_programs_used_longest_ago_make_way(folder, monkeypatch):
    program = tiny_program()
    for time, name in enumerate(["oldest", "old", "recent"]):
        program_cache.save(name, program, with_trees=True)
        os.utime(folder / f"{name}.program", (time, time))
    monkeypatch.setattr(program_cache, "MAX_BYTES", 3.5 * (folder / "old.program").stat().st_size)
    assert program_cache.load("oldest", CPU)
    program_cache.save("new", program, with_trees=True)
    assert {path.stem for path in folder.iterdir()} == {"oldest", "recent", "new"}
