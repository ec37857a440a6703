"""The agents on the models that papers use, which are larger than RiverSwim-6."""

import functools
from collections.abc import Iterator

import jax
import models
from opponents.catalogue import NUMBA
from opponents.numpy_psrl import numpy_psrl
from timing import Row, Settings, race, seconds, size_of, sweep_of

import jaxrl_tab as jt
from jaxrl_tab.experiments.running import devices

# The agent, the model, the seeds for each two cores, and the length of a run.
_PLANNERS = [
    ("psrl", "two-room", 4, {"steps": 10**6}),
    ("psrl", "fresh Garnet-100", 8, {"steps": 10**6}),
    ("ucrl3", "two-room", 4, {"steps": 10**6}),
    ("ucrl3", "fresh Garnet-100", 16, {"steps": 10**6}),
    ("ucbvi", "DeepSea-20", 16, {"horizon": 20, "episodes": 10_000}),
    ("ucbvi", "two-room", 16, {"horizon": 30, "episodes": 5000}),
    ("episodic-psrl", "DeepSea-20", 2, {"horizon": 20, "episodes": 150}),
    ("episodic-psrl", "two-room", 8, {"horizon": 30, "episodes": 1000}),
]
_Q_LEARNERS = [
    ("q-learning", "RiverSwim-6", {"steps": 4 * 10**5}),
    ("q-learning", "two-room", {"steps": 4 * 10**5}),
    ("optimistic-ql", "RiverSwim-6", {"steps": 4 * 10**5}),
    ("optimistic-ql", "two-room", {"steps": 4 * 10**5}),
    ("ucb-ql", "RiverSwim-6", {"horizon": 20, "episodes": 20_000}),
    ("ucb-ql", "DeepSea-20", {"horizon": 20, "episodes": 20_000}),
]


def agents_at_scale(settings: Settings) -> Iterator[Row]:
    if settings.quick:
        yield from _against(settings, "numba", "ucbvi", "DeepSea-4", 2, {"horizon": 4, "episodes": 10}, 2)
        return
    pairs_of_cores = max(devices.cores() // 2, 1)
    for agent, model, seeds, length in _PLANNERS:
        yield from _against(settings, "numba", agent, model, seeds * pairs_of_cores, length, 2)
    for agent, model, length in _Q_LEARNERS:
        yield from _against(settings, "numba", agent, model, 256, length, 1)
    for model, seeds in ("four-room", 32), ("two-room", 4):
        yield from _against(settings, "our ucrl2b", "ucrl3", model, seeds * pairs_of_cores, {"steps": 10**6}, 1 / 5)
    yield from _against(settings, "NumPy", "episodic-psrl", "DeepSea-20", 2, {"horizon": 20, "episodes": 50}, 10)
    for size, episodes in (10, 1000), (20, 250), (50, 20):
        yield from _cost_of_an_episode(settings, size, 2 * pairs_of_cores, episodes)


def _model(name: str, settings: Settings) -> jt.MDP:
    kind, size = name.split("-")
    if kind == "fresh Garnet":
        return jt.envs.garnet(jax.random.key(settings.seed), int(size), 4, 5, reward_noise="bernoulli")
    return jt.envs.CATALOGUE[kind.lower()](int(size)) if size.isdigit() else jt.envs.CATALOGUE[name]()


def _against(
    settings: Settings, other: str, agent: str, model: str, seeds: int, length: dict[str, int], target: float
) -> Iterator[Row]:
    work = f"{agent}, {model}, {size_of(seeds, length)}, against {other}"
    if not settings.wants(work):
        return
    mdp = _model(model, settings)
    if other.startswith("our "):
        theirs = sweep_of(jt.agents.CATALOGUE[other.removeprefix("our ")](), mdp, seeds, **length)
    else:
        opponent = NUMBA[agent] if other == "numba" else numpy_psrl
        theirs = functools.partial(opponent, *models.as_agents_see(mdp), seeds, *length.values())
    ours = sweep_of(jt.agents.CATALOGUE[agent](), mdp, seeds, **length)
    yield from race(settings, work, target, ours, {other: theirs})


def _cost_of_an_episode(settings: Settings, size: int, seeds: int, episodes: int) -> Iterator[Row]:
    """With a run on each core. An episode has `size` backups, so the last column is flat if a backup costs S·A."""
    if not settings.wants(work := f"episodic-psrl, DeepSea-{size}, time per episode"):
        return
    mdp = jt.envs.deepsea(size)
    job = sweep_of(jt.agents.EpisodicPSRL(), mdp, seeds, horizon=size, episodes=episodes)
    cold, warm = seconds(job), min(seconds(job) for _ in range(settings.repeats))
    each, pairs = warm / episodes, mdp.n_states * mdp.n_actions
    yield {
        "work": work,
        "cold_seconds": cold,
        "ms an episode": each * 1e3,
        "ns a pair": each * 1e9 / pairs,
        "ns a pair and step": each * 1e9 / (pairs * size),
    }
