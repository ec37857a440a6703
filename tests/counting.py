"""Counting the work that a call does."""

import contextlib
import re
import tempfile
import warnings
from pathlib import Path

import jax

from jaxrl_tab.experiments.running import engine


@contextlib.contextmanager
def compilations():
    """The names of the programs that are compiled, or fetched from the cache on disk, within the context."""
    names = []

    def note(event, seconds, fun_name=None, **_):
        if event.endswith("backend_compile_duration"):
            names.append(re.sub("_[0-9a-f]{32}", "", fun_name))  # A sweep makes each name unique.

    jax.monitoring.register_event_duration_secs_listener(note)
    try:
        yield names
    finally:
        jax.monitoring.unregister_event_duration_listener(note)


def launches(job):
    """How many kernels XLA runs for a job, once it is compiled."""
    jax.block_until_ready(job())
    with tempfile.TemporaryDirectory() as folder, warnings.catch_warnings(action="ignore"):
        with jax.profiler.trace(folder):
            jax.block_until_ready(job())
        planes = jax.profiler.ProfileData.from_file(str(next(Path(folder).rglob("*.xplane.pb")))).planes
        return sum("hlo_op" in dict(event.stats) for plane in planes for line in plane.lines for event in line.events)


def runs_played(monkeypatch):
    """A list that gains, for each sweep from now on, how many runs it really played."""
    counts, play = [], engine.Engine.play
    monkeypatch.setattr(engine.Engine, "play", lambda self, runs: counts.append(len(runs)) or play(self, runs))
    return counts
