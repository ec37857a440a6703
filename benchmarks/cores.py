"""How the README's job, warm, gains from more cores, and how much of it cannot."""

from collections.abc import Iterator

import numba
from opponents.ucrl2 import ucrl2
from sandbox import CAN_PIN, Sandbox
from timing import Row, Settings, seconds

import jaxrl_tab as jt
from jaxrl_tab.experiments.running import devices


def cores(settings: Settings) -> Iterator[Row]:
    """Two measures of the serial share stand beside each time.

    Runs of 1,000 steps keep all the host's work but also a good part of the planning, so their share is too high.
    Amdahl's is the share of one core's time which, if it were serial, would give the speed-up that was seen.
    """
    most = devices.cores()
    counts = [1] if settings.quick else [*(2**k for k in range((most - 1).bit_length())), most]
    seeds, steps = (2, 2000) if settings.quick else (256, 10**6)
    times: dict[int, float] = {}
    with Sandbox.temporary() as box:

        def warm(count: int, steps: int) -> float:
            study = {"envs": ["riverswim"], "agents": ["ucrl2"], "seeds": seeds, "steps": steps}
            return min(box.study(study, calls=1 + 2 * settings.repeats, cache="kept", cores=count)()[1:])

        for count in counts if CAN_PIN else []:
            if not settings.wants(work := f"The README's job, warm, cores={count}"):
                continue
            times[count], short = warm(count, steps), warm(count, 1000)
            speed_up = times[1] / times[count] if 1 in times else None
            yield {
                "work": work,
                "seconds": times[count],
                "speed-up": speed_up,
                "times numba": _numba_seconds(settings, count, seeds, steps) / times[count],
                "1,000 steps": short,
                "their share": short / times[count],
                "Amdahl's share": (count / speed_up - 1) / (count - 1) if speed_up and count > 1 else None,
            }


def _numba_seconds(settings: Settings, threads: int, seeds: int, steps: int) -> float:
    (p, r), usual = jt.envs.riverswim().to_arrays(), numba.get_num_threads()
    numba.set_num_threads(min(threads, usual))
    try:
        return min(seconds(lambda: ucrl2(p, r, seeds, steps)) for _ in range(1 + settings.repeats))
    finally:
        numba.set_num_threads(usual)
