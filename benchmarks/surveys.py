"""Measurements without an opponent: every agent's rate, growth with size, and what a GPU would face."""

import json
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import jax
import numpy as np
import pandas as pd
import races
from races import Settings

import jaxrl_tab as jt

_LIBRARY_RATE = 90_000  # The top of the range measured for the fastest existing library, in steps per CPU-second.
_DOUBLING = ("ucrl2", "ucrl2b", "klucrl", "ucrl3", "scal", "psrl", "rmax-e", "random", "oracle")
_Q_LEARNERS = ("optimistic-ql", "q-learning", "ucb-ql")
_MEASURE_GROWTH = """
import json, sys, time, jax, jaxrl_tab as jt
n_states, seeds, steps = map(int, sys.argv[1:])
mdp = jt.envs.garnet(jax.random.key(0), n_states, 4, 5)
for _ in range(2):
    began = time.perf_counter()
    jt.sweep({"m": mdp}, {"a": jt.agents.UCRL2()}, seeds=seeds, steps=steps)
peak = int(open("/proc/self/status").read().split("VmHWM:")[1].split()[0])
print(json.dumps({"seconds": time.perf_counter() - began, "peak MB": peak / 1024}))
"""


def agents(settings: Settings) -> Iterator[dict[str, Any]]:
    """Steps per CPU-second through `sweep`, on RiverSwim-6 with a horizon of 20."""
    for name, kind in list(jt.agents.CATALOGUE.items())[: 1 if settings.quick else None]:
        seeds, target = (64, 1000) if name in _DOUBLING else (8, 200) if name in _Q_LEARNERS else (4, 20)
        steps = 1000 if settings.quick else 10**6
        for setting in kind.settings:
            length = {"steps": steps} if setting == "average" else {"horizon": 20, "episodes": steps // 20}
            job = races.sweep_of(kind(), jt.envs.riverswim(), seeds, **length)
            job()
            began = time.process_time()
            job()
            rate = seeds * steps / (time.process_time() - began)
            yield {
                "agent": name,
                "setting": setting,
                "M steps per CPU-second": rate / 1e6,
                "times the library": rate / _LIBRARY_RATE,
                "target": target,
            }


def growth(settings: Settings) -> Iterator[dict[str, Any]]:
    """UCRL2 on a Garnet with ten times the seeds, the steps and the states, each in a process of its own."""
    sizes = [
        (20, 100, 10**6),
        (20, 1000, 10**6),
        (20, 100, 10**7),
        (200, 100, 10**6),
        (20, 1000, 10**3),
        (20, 100_000, 10**3),
    ]
    for size in [(5, 2, 100)] if settings.quick else sizes:
        measured = subprocess.check_output([sys.executable, "-c", _MEASURE_GROWTH, *map(str, size)])
        yield dict(zip(("states", "seeds", "steps"), size, strict=True)) | json.loads(measured)


def tables(settings: Settings) -> Iterator[dict[str, Any]]:
    """Loading a CSV model, beside `pandas.read_csv`."""
    with tempfile.TemporaryDirectory() as folder:
        for rows in [1000] if settings.quick else [10**5, 10**6]:
            path = Path(folder, "model.csv")
            jt.save(jt.envs.garnet(jax.random.key(settings.seed), rows // 20, 4, 5), path)
            result = races.race(
                settings, "", 1 / 3, lambda path=path: jt.load(path), {"pandas": lambda path=path: pd.read_csv(path)}
            )
            yield {"rows": rows, "seconds": result.seconds, "times read_csv": 1 / result.ratio, "target": 3}


def depth(settings: Settings) -> Iterator[dict[str, Any]]:
    """Turns of each loop in one UCRL2 run under the accelerator's settings. Each is a round trip on a GPU."""
    original, turns = jax.lax.while_loop, {}

    def counted(proceed: Any, body: Any, start: Any) -> Any:
        name = body.__qualname__.replace(".<locals>", "")

        def counting_body(carry: Any) -> Any:
            jax.debug.callback(lambda: turns.update({name: turns.get(name, 0) + 1}))
            return body(carry)

        return original(proceed, counting_body, start)

    for steps in [1000] if settings.quick else [10**6, 10**7]:
        turns.clear()
        jax.lax.while_loop = counted  # type: ignore[assignment]
        try:
            with jt.accelerator_settings():
                jt.simulate(jt.agents.UCRL2(), jt.envs.riverswim(), jax.random.key(settings.seed), steps=steps)
                jax.effects_barrier()
        finally:
            jax.lax.while_loop = original
            jax.clear_caches()
        walker = sum(count for name, count in turns.items() if name.startswith("Walker"))
        yield {"steps": steps, "walker": walker, "planner": turns["iterate.sweep"], "all loops": sum(turns.values())}


def gpu(settings: Settings) -> Iterator[dict[str, Any]]:
    """The accelerator's targets. Runs only if JAX finds one, or in quick mode."""
    garnet = jt.envs.garnet(jax.random.key(settings.seed), 100, 4, 5, reward_noise="bernoulli")
    cases = [
        ("RiverSwim-6", jt.envs.riverswim(), 1024, 10**7, "20e9 steps/s"),
        ("RiverSwim-6", jt.envs.riverswim(), 256, 10**6, "2e9 steps/s"),
        ("Garnet-100", garnet, 1024, 10**7, "10x numba"),
    ]
    if jax.default_backend() == "cpu":
        cases = [("RiverSwim-6", jt.envs.riverswim(), 2, 1000, "none: CPU")] if settings.quick else []
    for name, mdp, seeds, steps, target in cases:
        ours = races.sweep_of(jt.agents.UCRL2(), mdp, seeds, steps=steps)
        result = races.race(settings, name, np.nan, ours, races.numba_ucrl2(settings, mdp, seeds, steps))
        yield {
            "model": name,
            "seeds": seeds,
            "steps": steps,
            "billion steps per second": seeds * steps / result.seconds / 1e9,
            "times numba": result.ratio,
            "target": target,
        }


ALL = {function.__name__: function for function in (agents, growth, tables, depth, gpu)}
