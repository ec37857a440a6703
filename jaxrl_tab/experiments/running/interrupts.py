"""Ctrl-C that always arrives."""

import _thread
import concurrent.futures
import contextlib
import sys
import threading
from collections.abc import Collection, Iterator

_RETRY_SECONDS = 0.01  # Time to leave the callback that swallowed it.
_WAKE_SECONDS = 0.1  # The longest that Ctrl-C waits to be noticed.


@contextlib.contextmanager
def never_swallowed() -> Iterator[None]:
    """Raise a `KeyboardInterrupt` again if Python had to ignore it.

    Python ignores exceptions in destructors and in callbacks of the garbage collector, where JAX spends much time.
    """
    previous = sys.unraisablehook

    def on_ignored(ignored: "sys.UnraisableHookArgs") -> None:
        if isinstance(ignored.exc_value, KeyboardInterrupt):
            threading.Timer(_RETRY_SECONDS, _thread.interrupt_main).start()
        else:
            previous(ignored)

    if threading.current_thread() is not threading.main_thread():  # Only the main thread is ever interrupted.
        yield
        return
    sys.unraisablehook = on_ignored
    try:
        yield
    finally:
        sys.unraisablehook = previous


def wait_for(futures: Collection[concurrent.futures.Future]) -> None:
    """Wait until all have finished, or raise the error of the first that fails.

    An endless wait would sleep through Ctrl-C on Windows, and elsewhere whenever the system hands it to a worker.
    """
    while futures:
        finished, futures = concurrent.futures.wait(futures, _WAKE_SECONDS, concurrent.futures.FIRST_EXCEPTION)
        for future in finished:
            future.result()
