"""How much work a block is given in one call, so that calls take about the same time on any machine.

A run pauses only where that changes no bit, so nothing here has any effect on results.
"""

import dataclasses
import time

_CALL_SECONDS = 0.3  # Between two opportunities to show progress and to stop.
_MOST_SHRINKING, _MOST_GROWTH = 0.5, 32  # Of the allowance, from one call to the next.
_QUICK_CALLS = 3  # Work that took less time than so many calls is given to the next block all at once.
_SLOW_CALLS = 10  # A first call that took longer than so many was given too much.
_CUT_AFTER_A_SLOW_CALL = 4


@dataclasses.dataclass
class Timings:
    """What the clock has shown of the earlier blocks of a program."""

    first_allowance: float = 512
    """The work allowed to each run in a block's first call. It starts small, since nothing is known yet."""
    seconds_per_run: float | None = None


class Pacer:
    """Sizes the calls of one block, each from the time that the one before took."""

    def __init__(self, timings: Timings) -> None:
        self.allowance = timings.first_allowance
        """The work allowed to each run in the next call."""
        self._timings, self._spent = timings, 0.0
        self._began = self._call_began = time.perf_counter()

    def note_call(self) -> None:
        """Learn from a call that has just ended."""
        now, timings, is_first_call = time.perf_counter(), self._timings, not self._spent
        seconds = now - self._call_began
        self._spent += self.allowance
        if now - self._began < _QUICK_CALLS * _CALL_SECONDS:
            timings.first_allowance = max(timings.first_allowance, self._spent)
        elif is_first_call and seconds > _SLOW_CALLS * _CALL_SECONDS:
            timings.first_allowance = max(1, timings.first_allowance / _CUT_AFTER_A_SLOW_CALL)
        growth = min(max(_CALL_SECONDS / seconds, _MOST_SHRINKING), _MOST_GROWTH)
        self.allowance, self._call_began = max(1, self.allowance * growth), now
