"""The progress bar of a sweep."""

import contextlib
from collections.abc import Callable, Iterator


@contextlib.contextmanager
def progress_bar(n_runs: int, steps: int, *, wanted: bool | None) -> Iterator[Callable[[float], None]]:
    """Gives a function to tell of the steps played. If `wanted` is `None`, terminals and notebooks get a bar."""
    from rich import console, progress

    screen = console.Console(stderr=True)
    if screen.is_jupyter:  # Drawn as in a terminal, the bar needs no widgets.
        screen = console.Console(force_jupyter=False, force_terminal=True)
    if not (n_runs and (screen.is_terminal if wanted is None else wanted)):
        yield lambda _: None
        return
    with progress.Progress(
        *progress.Progress.get_default_columns(), "left", console=screen, transient=wanted is None
    ) as bar:
        task = bar.add_task(f"{n_runs:,} runs", total=n_runs * steps)
        yield lambda played: bar.advance(task, played)
