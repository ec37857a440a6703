"""The command line. Nothing heavy is imported until a command runs, so help is instant.

app          every command and its options
learning     `run` and `sweep`
pooling      `merge` and `join`
reporting    `report`
plotting     `plot`
solving      `solve`
listing      `list`
options      reading what was typed for an option
output       tables, warnings and figures on their way out
signals      stopping on Ctrl-C or SIGTERM
caching      keeping what JAX compiles between commands
"""

import gc
import io
import sys
import warnings

import typer

from jaxrl_tab.cli import signals
from jaxrl_tab.cli.app import app

# At the usual few hundred, importing and tracing spend a fifth of their time in the garbage collector.
_OBJECTS_BETWEEN_COLLECTIONS = 100_000


def main() -> None:
    """Run the program. A user's mistake is one line on standard error, with exit status 2."""
    gc.set_threshold(_OBJECTS_BETWEEN_COLLECTIONS)
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")  # A terminal may lack the characters of a name.
    try:
        with signals.stopping_at_once(), warnings.catch_warnings():
            warnings.showwarning = _show_warning
            status = app(sys.argv[1:] or ["--help"], prog_name="jaxrl-tab", standalone_mode=False)
    except typer.TyperException as error:
        status = _complain(f"{error.format_message()} See --help.")
    except (ValueError, OSError, ImportError, MemoryError) as error:
        status = _complain(str(error) or type(error).__name__)
    gc.freeze()  # So that Python does not search all those objects for garbage on its way out.
    sys.exit(status)


def _show_warning(message: Warning | str, *_: object, **__: object) -> None:
    """One line, without the place in our source."""
    from jaxrl_tab.cli import output

    output.warn([str(message)])


def _complain(message: str) -> int:
    from jaxrl_tab.formats.text import printable

    print(f"error: {printable(message)}", file=sys.stderr)
    return 2
