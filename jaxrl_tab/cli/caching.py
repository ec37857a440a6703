"""Keep what JAX compiles between commands, such as the planners. A sweep's own programs are in `program_cache`."""

import contextlib
import glob
import math
import os
import re
import warnings
from pathlib import Path
from typing import Any

import jax
import platformdirs

from jaxrl_tab.formats import files

_MAX_BYTES = 2**29  # As much again as the sweeps' programs may take.
_CACHE_ERROR = r"Error (?P<doing>reading|writing) persistent compilation cache entry for '(?P<program>.*?)'"


def keep_compilations() -> None:
    """Turn on JAX's persistent cache in the user's cache folder, unless the user has configured it."""
    if jax.config.values["jax_compilation_cache_dir"] is None:
        with contextlib.suppress(OSError):  # Without a writable home, commands just compile each time.
            folder = platformdirs.user_cache_dir("jaxrl_tab", ensure_exists=True)
            # JAX needs a lock to bound the cache's size, and without one would stall or warn at every program.
            if os.access(folder, os.W_OK) and files.can_lock(Path(folder)):
                jax.config.update("jax_compilation_cache_dir", folder)
                jax.config.update("jax_compilation_cache_max_size", _MAX_BYTES)
    jax.config.update("jax_persistent_cache_min_compile_time_secs", 0)
    if folder := jax.config.values["jax_compilation_cache_dir"]:
        _heal_on_warnings(Path(folder))


def keep_no_more() -> None:
    """Stop adding to JAX's cache. A sweep keeps its programs itself, and writing them twice would only slow it."""
    jax.config.update("jax_persistent_cache_min_compile_time_secs", math.inf)


def _heal_on_warnings(folder: Path) -> None:
    """JAX warns of a damaged entry, but never replaces one. Removed at the warning, it is written afresh."""
    show = warnings.showwarning

    def heal_or_show(message: Warning | str, *details: Any, **options: Any) -> None:
        found = re.match(_CACHE_ERROR, str(message))
        with contextlib.suppress(OSError):
            if found and _remove_damaged(folder, found["program"] if found["doing"] == "reading" else None):
                return
        show(message, *details, **options)

    warnings.filterwarnings("always", _CACHE_ERROR)
    warnings.showwarning = heal_or_show


def _remove_damaged(folder: Path, program: str | None) -> bool:
    """Remove the entries that may be at fault, and say whether there were any."""
    if program:  # The warning names the program, but not which of its entries it tried.
        damaged = list(folder.glob(f"{glob.escape(program)}-*-cache"))
    else:  # An entry that was cut off before its time of use was noted makes every later write fail.
        bounded = jax.config.values["jax_compilation_cache_max_size"] != -1
        damaged = [entry for entry in folder.glob("*-cache") if bounded and not _time_of_use(entry).exists()]
    for entry in damaged:
        entry.unlink(missing_ok=True)
        _time_of_use(entry).unlink(missing_ok=True)
    return bool(damaged)


def _time_of_use(entry: Path) -> Path:
    return entry.with_name(entry.name.removesuffix("cache") + "atime")
