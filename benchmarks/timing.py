"""How a race is run: our time beside another's, for the same job on the same cores."""

import dataclasses
import time
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

import jax
import numpy as np

import jaxrl_tab as jt

Job = Callable[[], Any]
Row = dict[str, Any]


@dataclasses.dataclass
class Settings:
    quick: bool
    seed: int
    """Draws the random models and the sizes marked fresh."""
    baseline: Path | None = None
    gpu_baseline: Path | None = None
    earlier: Path | None = None
    """An earlier release: the Python of an environment that holds it, or the folder of its checkout."""
    only: str = ""
    repeats: int = 3

    def wants(self, work: str) -> bool:
        return self.only.lower() in work.lower()


def timed(job: Job) -> tuple[float, Any]:
    """The seconds that a job takes, and its answer."""
    began = time.perf_counter()
    answer = jax.block_until_ready(job())
    return time.perf_counter() - began, answer


def seconds(job: Job) -> float:
    return timed(job)[0]


def outcome(
    work: str, against: str, target: float, ours: float, theirs: float, cold: float | None = None, note: str = ""
) -> Row:
    """The row of a race. Its ratio is their time over ours, and should reach the target."""
    return {
        "work": work,
        "against": against,
        "target": target,
        "ratio": theirs / ours,
        "met": "yes" if theirs / ours >= target else "NO",
        "seconds": ours,
        "their_seconds": theirs,
        "cold_seconds": cold,
        "note": note,
    }


def race(
    settings: Settings,
    work: str,
    target: float,
    ours: Job,
    others: dict[str, Job],
    their_share: float = 1,
    check: Callable[..., None] = lambda *answers: None,
) -> Iterator[Row]:
    """Everyone runs once to warm up, and then in turns. Each one's best time counts, against the fastest other.

    If the others do only a share of the work, their times are scaled up. `check` gets everyone's first answer, ours
    first. A race that the settings do not want runs nothing and gives no row.
    """
    if not settings.wants(work):
        return
    jobs = [ours, *others.values()]
    cold, answers = zip(*map(timed, jobs), strict=True)
    check(*answers)
    turns = settings.repeats * (5 if min(cold) < 0.05 and not settings.quick else 1)
    times = np.min([[seconds(job) for job in jobs] for _ in range(turns)], 0)
    theirs = dict(zip(others, (times[1:] / their_share).tolist(), strict=True))
    note = ", ".join(f"{name} {value / times[0]:.2f}x" for name, value in theirs.items()) if len(others) > 1 else ""
    fastest = min(theirs, key=theirs.__getitem__)
    yield outcome(work, fastest, target, float(times[0]), theirs[fastest], cold[0], note)


def sweep_of(agent: Any, mdp: jt.MDP, seeds: int, **length: Any) -> Job:
    return lambda: jt.sweep({"model": mdp}, {"agent": agent}, seeds=seeds, progress=False, **length)


def size_of(seeds: int, length: dict[str, int]) -> str:
    """The size of a sweep, for the name of a race."""
    if "steps" in length:
        return f"{seeds:,} x {length['steps']:.0e}"
    return f"{seeds:,} x {length['episodes']:,} episodes of {length['horizon']}"
