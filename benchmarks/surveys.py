"""Measurements without an opponent: every agent's rate, growth with size, and what a GPU would face."""

import json
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
from functools import partial
from pathlib import Path

import jax
import launches
import pandas as pd
from timing import Row, Settings, race, size_of, sweep_of

import jaxrl_tab as jt

_LIBRARY_RATE = 90_000  # The top of the range measured for the fastest existing library, in steps per CPU-second.
_DOUBLING = ("ucrl2", "ucrl2b", "klucrl", "ucrl3", "scal", "tucrl", "psrl", "rmax", "rmax-e", "random", "oracle")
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


def agents(settings: Settings) -> Iterator[Row]:
    """Steps per CPU-second through `sweep`, on RiverSwim-6 with a horizon of 20."""
    for name, kind in list(jt.agents.CATALOGUE.items())[: 1 if settings.quick else None]:
        seeds, target = (64, 1000) if name in _DOUBLING else (8, 200) if name in _Q_LEARNERS else (4, 20)
        steps = 1000 if settings.quick else 10**5 if name == "mbie-eb" else 10**6
        for setting in kind.settings:
            if not settings.wants(work := f"{name}, {setting}"):
                continue
            length = {"steps": steps} if setting == "average" else {"horizon": 20, "episodes": steps // 20}
            job = sweep_of(kind(), jt.envs.riverswim(), seeds, **length)
            job()
            began = time.process_time()
            job()
            rate = seeds * steps / (time.process_time() - began)
            yield {
                "work": work,
                "M steps per CPU-second": rate / 1e6,
                "times the library": rate / _LIBRARY_RATE,
                "target": target,
            }


def growth(settings: Settings) -> Iterator[Row]:
    """UCRL2 on a Garnet with ten times the seeds, the steps and the states, each in a process of its own."""
    sizes = [
        (20, 100, 10**6),
        (20, 1000, 10**6),
        (20, 100, 10**12),
        (200, 100, 10**6),
        (20, 1000, 10**3),
        (20, 100_000, 10**3),
    ]
    for size in [(5, 2, 100)] if settings.quick else sizes:
        if settings.wants(work := "{} states, {:,} x {:.0e}".format(*size)):
            measured = subprocess.check_output([sys.executable, "-c", _MEASURE_GROWTH, *map(str, size)])
            yield {"work": work} | json.loads(measured)


def tables(settings: Settings) -> Iterator[Row]:
    """Loading a CSV model, beside `pandas.read_csv`."""
    with tempfile.TemporaryDirectory() as folder:
        for rows in [1000] if settings.quick else [10**5, 10**6]:
            if settings.wants(work := f"A CSV model of {rows:,} rows"):
                path = Path(folder, "model.csv")
                jt.save(jt.envs.garnet(jax.random.key(settings.seed), rows // 20, 4, 5), path)
                yield from race(settings, work, 1 / 3, partial(jt.load, path), {"pandas": partial(pd.read_csv, path)})


def kernels(settings: Settings) -> Iterator[Row]:
    """What a block on RiverSwim-6 launches in sequence on a GPU. Playing 4,096 runs that way on a CPU takes minutes."""
    ucrl2, episodes = {"steps": 10**6}, {"horizon": 20, "episodes": 100, "checkpoints": 1}
    jobs = [("ucrl2", runs, ucrl2) for runs in (1, 256, 4096)]
    jobs += [("q-learning", 4096, {"steps": 1280, "checkpoints": 1}), ("ucbvi", 4096, episodes)]
    for name, runs, length in [("ucrl2", 2, {"steps": 100})] if settings.quick else jobs:
        if settings.wants(work := f"{name}, {size_of(runs, length)}"):
            yield {"work": work} | launches.count(jt.agents.CATALOGUE[name](), jt.envs.riverswim(), runs, **length)


ALL = {function.__name__: function for function in (agents, growth, tables, kernels)}
