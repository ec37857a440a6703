"""What a user waits for: whole processes, with their importing, tracing and compiling. Each is timed once."""

import functools
from collections.abc import Callable, Iterator
from typing import Any

from sandbox import CAN_PIN, Sandbox
from timing import Job, Row, Settings, outcome, seconds

_STUDY = {
    "envs": ["riverswim", "riverswim:n_states=12", "four-room", "sixarms"],
    "agents": ["ucrl2", "ucrl2b", "klucrl", "ucrl3", "psrl", "optimistic-ql"],
    "seeds": 32,
    "steps": 10**5,
}
_TOY_STUDY = {"envs": ["riverswim"], "agents": ["q-learning"], "seeds": 2, "steps": 100}
_SIZES = 6, 8, 10, 12, 15, 20, 25, 30, 35, 40
_ALLOWANCE = 3  # The seconds that a new process may add to a study's warm time.


def waiting(settings: Settings) -> Iterator[Row]:
    with Sandbox.temporary() as box:
        if settings.quick:
            toy = functools.partial(box.command, *_arguments(_TOY_STUDY))
            yield from _against_earlier(settings, "A toy study, first command", 3, toy, lambda: seconds(toy()))
            return
        yield from _study(settings, box)
        yield from _sizes(settings, box)
        check = functools.partial(box.python, "-m", "jobs.check_agent")
        yield from _against_earlier(settings, "check_agent, cold", 2, check, lambda: seconds(check()))


def _study(settings: Settings, box: Sandbox) -> Iterator[Row]:
    """Six agents on four environments. A first run, which several rows may need, is made once and fills its cache."""
    command = functools.partial(box.command, *_arguments(_STUDY))
    first_command = functools.cache(lambda: seconds(command(cache="command")))
    first_script = functools.cache(box.study(_STUDY, calls=3, cache="script"))

    yield from _against_earlier(settings, "The study, first command", 3, command, first_command)
    if CAN_PIN and settings.wants(work := "The study, first command, all cores against one"):
        yield outcome(work, "one core", 1, first_command(), seconds(command(cores=1)))
    for way, first, again in [
        ("the command line", first_command, command(cache="command")),
        ("Python", lambda: first_script()[0], box.study(_STUDY, cache="script")),
    ]:
        if settings.wants(work := f"The study again, from {way}"):
            cold, warm = first(), min(first_script()[1:])
            against, note = f"warm + {_ALLOWANCE} s", f"warm {warm:.2f} s"
            yield outcome(work, against, 1, seconds(again), warm + _ALLOWANCE, cold, note)


def _sizes(settings: Settings, box: Sandbox) -> Iterator[Row]:
    def cold(*sizes: int) -> float:
        envs = [f"riverswim:n_states={size}" for size in sizes]
        return seconds(box.command(*_arguments(_STUDY | {"envs": envs, "agents": ["ucrl2"]})))

    if settings.wants(work := "UCRL2 on ten RiverSwim sizes, cold"):
        yield outcome(work, f"size {_SIZES[0]} alone", 1 / 3, cold(*_SIZES), cold(_SIZES[0]))


def _against_earlier(
    settings: Settings, work: str, target: float, process: Callable[..., Job], our_seconds: Callable[[], float]
) -> Iterator[Row]:
    if not settings.wants(work):
        return
    if settings.earlier:
        yield outcome(work, "the earlier release", target, our_seconds(), seconds(process(release=settings.earlier)))
    else:
        yield {"work": work, "seconds": our_seconds()}


def _arguments(study: dict[str, Any]) -> list[str]:
    """The command line that runs a study."""
    named = [f"--env={env}" for env in study["envs"]] + [f"--agent={agent}" for agent in study["agents"]]
    return ["run", *named, f"--seeds={study['seeds']}", f"--steps={study['steps']}"]
