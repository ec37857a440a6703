"""Stopping on Ctrl-C or SIGTERM, whatever the program is doing.

An exception is a poor way to stop: raised during an import of JAX it can crash, and in a callback it is ignored.
So the program simply ends, except where it has something to save or to clear away.
"""

import contextlib
import os
import signal
import sys
import threading
from collections.abc import Callable, Iterator
from types import FrameType
from typing import NoReturn

_SIGNAL_STATUS = 128  # A shell reports a process that a signal ended by this plus the signal's number.


def stopping_at_once() -> contextlib.AbstractContextManager:
    """Within this context, either signal ends the process there and then."""
    return _handled_by(lambda number, frame: _exit(number))


@contextlib.contextmanager
def stopping_cleanly(message: str = "interrupted") -> Iterator[None]:
    """Within this context, either signal raises `KeyboardInterrupt`, and the process ends on leaving it."""
    from jaxrl_tab.experiments.running import interrupts

    received = []

    def interrupt(number: int, frame: FrameType | None) -> None:
        received.append(number)
        raise KeyboardInterrupt

    try:
        with _handled_by(interrupt), interrupts.never_swallowed():
            yield
    finally:
        if received:
            print(message, file=sys.stderr)
            _exit(received[0])


@contextlib.contextmanager
def _handled_by(handler: Callable[[int, FrameType | None], None]) -> Iterator[None]:
    numbers = (signal.SIGINT, signal.SIGTERM) if threading.current_thread() is threading.main_thread() else ()
    # A shell has its background jobs ignore Ctrl-C, which is not for us to undo.
    ours = [number for number in numbers if signal.getsignal(number) not in (signal.SIG_IGN, None)]
    previous = {number: signal.signal(number, handler) for number in ours}
    try:
        yield
    finally:
        for number, earlier in previous.items():
            signal.signal(number, earlier)


def _exit(number: int) -> NoReturn:
    """With the shell's status for a signal, and without waiting for threads or other hosts."""
    with contextlib.suppress(OSError, RuntimeError):  # The signal may have come in the middle of a write.
        sys.stdout.flush()
    os._exit(_SIGNAL_STATUS + number)
