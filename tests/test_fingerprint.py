import functools
import os
import subprocess
import sys
import types
from pathlib import Path

import jax
import numpy as np
import pytest

import jaxrl_tab as jt
from jaxrl_tab import agents
from jaxrl_tab.agents.fingerprint import fingerprint
from tests.counting import compilations

pytestmark = pytest.mark.usefixtures("quick_compilation")

TASK = agents.Task(np.ones((3, 2), bool), np.array([0, 1], np.float32), np.int32(100), None)
SOURCE = """
import functools, jax, jax.numpy as jnp, numpy as np
from jaxrl_tab import agents

NUMBER, TABLE, NAMES = 1, np.ones(5000, np.float32), {"a", "b", "c"}

class Settings:
    def __init__(self):
        self.weight = 1
    def weigh(self, x):
        return np.float32(x * self.weight)

SETTINGS = Settings()

@jax.jit
def jitted(x):
    return x * NUMBER + TABLE[2500:].sum() + jnp.asarray(TABLE)[x.astype(int)]

def body(_, x):
    return x + NUMBER

def helper(x):
    return x * NUMBER * len(NAMES)

def on_host(x, factor=1):
    return np.float32(factor * helper(x) * TABLE[2500] * config.RATE)

def call(function, x):
    return jax.pure_callback(function, jax.ShapeDtypeStruct((), np.float32), x, vmap_method="sequential")

def importing(x):
    from users_config import RATE
    return np.float32(x * RATE)

class Mine(agents.PhasedAgent):
    scale: float = 1.0
    def method(self, x):
        return self.other_method(x)
    def other_method(self, x):
        return np.float32(x * NUMBER)
    def plan(self, agent_state, statistics, key):
        x = statistics.n[0, 0]
        return agent_state, agents.Plan(jnp.full(statistics.task.n_states, EXPRESSION).astype(int), duration=10**6)
"""


def module_of(expression, source=SOURCE):
    module = types.ModuleType("users_module")
    module.config = types.ModuleType("config")
    module.config.RATE = 1
    exec(source.replace("EXPRESSION", expression), vars(module))
    return module


@pytest.mark.parametrize(
    ("expression", "edit"),
    [
        ("x * NUMBER", "NUMBER = 1.0000002"),
        ("jnp.asarray(TABLE)[x.astype(int)]", "TABLE[2500] = 2"),
        ("jitted(x)", "NUMBER = 2"),
        ("jitted(x)", "TABLE[7] = 2"),
        ("jax.lax.fori_loop(0, 3, body, x)", "NUMBER = 2"),
        ("call(on_host, x)", "NUMBER = 2"),
        ("call(on_host, x)", "TABLE[2500] = 2"),
        ("call(on_host, x)", "config.RATE = 2"),
        ("call(on_host, x)", "def helper(x): return x + NUMBER * len(NAMES)"),
        ("call(functools.partial(on_host, factor=SETTINGS.weight), x)", "SETTINGS.weight = 2"),
        ("call(SETTINGS.weigh, x)", "SETTINGS.weight = 2"),
        ("call(SETTINGS.weigh, x)", "Settings.weigh = lambda self, x: np.float32(x + self.weight)"),
        ("call(self.method, x)", "NUMBER = 2"),
        ("call(lambda x: importing(x) + statistics.task.n_states, x)", "config.RATE = 2"),
        ("call([np.sin, np.cos][NUMBER], x)", "NUMBER = 0"),
    ],
)
def test_every_edit_that_an_agent_can_see_changes_its_fingerprint(expression, edit, monkeypatch):
    module = module_of(expression)
    monkeypatch.setitem(sys.modules, "users_config", module.config)
    before = fingerprint(module.Mine(), TASK)
    assert before == fingerprint(module_of(expression, "# A comment.\n" + SOURCE).Mine(), TASK)
    exec(edit, vars(module))
    assert fingerprint(module.Mine(), TASK) != before


def test_a_step_agents_fingerprint_tells_its_inputs_apart_and_compiles_nothing():
    def remembering(field):
        class Mine(agents.QLearning):
            def update(self, table, transition):
                return super().update(table, transition._replace(next_state=getattr(transition, field)))

        return Mine()

    with compilations() as names:
        found = [fingerprint(remembering(field), TASK) for field in ("state", "next_state", "action", "state")]
    assert len(set(found)) == 3 and found[0] == found[3] and not names
    assert fingerprint(agents.QLearning(), TASK) is None


def fingerprints():
    heirs = [type("Heir", (kind,), {})() for kind in (agents.UCRL2, agents.PSRL, agents.QLearning)]
    mine = module_of("jitted(x) + call(on_host, x) + call(SETTINGS.weigh, x) + call(self.method, x)").Mine()
    return [fingerprint(agent, TASK) for agent in (*heirs, mine)]


def test_fingerprints_are_the_same_in_a_new_process_and_under_a_trace():
    script = "from tests.test_fingerprint import fingerprints; print(*fingerprints())"
    options = {"cwd": Path(__file__).parents[1], "env": os.environ | {"PYTHONHASHSEED": "1"}, "text": True}
    found = []
    jax.eval_shape(lambda: found.extend(fingerprints()))
    assert subprocess.check_output([sys.executable, "-c", script], **options).split() == found


@pytest.mark.parametrize(
    "expression", ["jitted(x) * 0 + jax.lax.fori_loop(0, 1, body, 0)", "call(on_host, x * 0 + 1) > 0"]
)
def test_an_edited_agent_gets_a_result_of_its_own(tmp_path, expression):
    module, arms = module_of(expression), jt.MDP.from_arrays([[[1], [1]]], [[0.25, 1]])
    sweep = functools.partial(jt.sweep, {"arms": arms}, seeds=1, steps=100, checkpoints=1, out=tmp_path / "r.nc")
    assert sweep({"mine": module.Mine()})["regret"].item() == 0
    module.NUMBER = 0
    with pytest.raises(FileExistsError, match="computes something else"):
        sweep({"mine": module.Mine()})
    assert sweep({"mine": module.Mine()}, overwrite=True)["regret"].item() == 75
