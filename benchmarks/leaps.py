"""Long and wide runs: UCRL2's races on a CPU and on a GPU, and the other loops' rates on a GPU."""

import functools
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

import jax
import numpy as np
import races
from opponents.baseline import load_baseline
from timing import Row, Settings, outcome, race, seconds, sweep_of

import jaxrl_tab as jt
from jaxrl_tab.experiments.running import devices

_RACED_STEPS = 10**7  # The opponents take every step, so on longer runs their time is that of these, scaled up.


class Job(NamedTuple):
    model: str
    seeds: int
    steps: int
    cpu_target: float | None
    gpu_target: float | None


_JOBS = [
    Job("RiverSwim-6", 256, 10**6, 3, None),
    Job("RiverSwim-6", 1024, 10**7, 15, 2),
    Job("RiverSwim-6", 1024, 10**9, 1000, 100),
    Job("RiverSwim-6", 131_072, 10**6, None, 0.5),
    Job("RiverSwim-25", 1024, 10**9, 50, 10),
    Job("Garnet-20", 1024, 10**9, 150, 10),
    Job("Garnet-100", 1024, 10**9, 15, 10),
]
_SEEDS_OF_LARGE_MODELS_ON_A_CPU = 32


def _model(name: str, settings: Settings) -> tuple[str, jt.MDP]:
    kind, n_states = name.split("-")
    if kind == "RiverSwim":
        return name, jt.envs.riverswim(int(n_states), "bernoulli")
    rng = np.random.default_rng([settings.seed, int(n_states)])
    shape = int(n_states), int(rng.integers(3, 6)), int(rng.integers(3, 7))
    return f"fresh Garnet{shape}", jt.envs.garnet(jax.random.key(settings.seed), *shape, reward_noise="bernoulli")


def _race(
    settings: Settings, job: Job, target: float, device: str, opponents: dict[str, Callable[..., Any]]
) -> Iterator[Row]:
    name, mdp = _model(job.model, settings)
    ours = sweep_of(jt.agents.UCRL2(), mdp, job.seeds, steps=job.steps, device=device)
    steps = min(job.steps, _RACED_STEPS)
    # A CPU's rate does not depend on the seeds once every core has some.
    seeds = job.seeds if device == "gpu" or job.steps < _RACED_STEPS else min(job.seeds, 8 * devices.cores())
    others = {label: functools.partial(run, *mdp.to_arrays(), seeds, steps) for label, run in opponents.items()}
    work, share = f"UCRL2, {name}, {job.seeds:,} x {job.steps:.0e}", seeds * steps / (job.seeds * job.steps)
    return race(settings, work, target, ours, others, share)


def _races(settings: Settings, device: str, opponents: dict[str, Callable[..., Any]]) -> Iterator[Row]:
    for job in [Job("RiverSwim-6", 2, 10**4, 3, 3)] if settings.quick else _JOBS:
        if device == "cpu" and job.model != "RiverSwim-6":
            job = job._replace(seeds=_SEEDS_OF_LARGE_MODELS_ON_A_CPU)
        if target := (job.cpu_target if device == "cpu" else job.gpu_target):
            yield from _race(settings, job, target, device, opponents)
    river, seeds = _model("RiverSwim-6", settings)[1], 2 if settings.quick else 256
    short, long = (sweep_of(jt.agents.UCRL2(), river, seeds, steps=n, device=device) for n in (1e7, 1e12))
    yield from race(settings, f"UCRL2, RiverSwim-6, {seeds} x 1e+12", 0.1, long, {"our 1e+07 steps": short})


def leaps(settings: Settings) -> Iterator[Row]:
    """On a CPU, against numba and any baseline."""
    return _races(settings, "cpu", races.baselines(settings.baseline))


def gpu(settings: Settings) -> Iterator[Row]:
    """On a GPU, if JAX finds one: against the baseline for it, or else against numba on the host."""
    if jax.default_backend() != "gpu":
        return
    opponents = races.baselines(None)
    if settings.gpu_baseline:
        opponents = {settings.gpu_baseline.stem: load_baseline(settings.gpu_baseline)}
    yield from _races(settings, "gpu", opponents)

    river, seeds = jt.envs.riverswim(), 8 if settings.quick else 65_536
    learner = sweep_of(jt.agents.QLearning(), river, seeds, steps=10**5, device="gpu")
    if settings.wants(work := f"Q-learning, {seeds:,} x 1e+05"):
        cold, warm = seconds(learner), seconds(learner)
        yield outcome(work, "6e9 steps a second", 1, warm, seeds * 10**5 / 6e9, cold)
    on_gpu, on_cpu = (
        sweep_of(jt.agents.UCBVI(), river, seeds, horizon=20, episodes=500, device=device) for device in ("gpu", "cpu")
    )
    yield from race(settings, f"UCBVI, {seeds:,} x 500 episodes", 10, on_gpu, {"the host's CPU": on_cpu})


ALL = {function.__name__: function for function in (leaps, gpu)}
