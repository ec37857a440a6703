"""Compiled programs on disk, so that a new process neither traces nor compiles them again.

JAX's own cache would need a global setting, and finds a program only after tracing it, which is half of the wait.
"""

import contextlib
import functools
import hashlib
import os
import pickle
import platform
import uuid
import zlib
from pathlib import Path
from typing import Any

import jax
import jax.numpy as jnp
import jaxlib
import numpy as np
import platformdirs
from jax.experimental import serialize_executable

MAX_BYTES = 2**29
_SUFFIX = ".program"
_WRITABLE_BY_OTHERS = 0o022


def key(*description: Any) -> str:
    """The name of the program that these texts describe, on this machine and under JAX's present settings."""
    settings = {name: value for name, value in jax.config.values.items() if "cache" not in name}
    surroundings = jax.__version__, jaxlib.__version__, platform.python_version(), os.environ.get("XLA_FLAGS")
    return hashlib.sha256(repr((description, sorted(settings.items()), surroundings, _cpu())).encode()).hexdigest()


def load(name: str, devices: tuple[Any, ...], lowered: Any = None) -> Any:
    """The program of this name, or `None`. One that was saved without its pytrees takes those of `lowered`."""
    if (folder := _folder()) is None:
        return None
    path = folder / (name + _SUFFIX)
    try:
        payload, trees = pickle.loads(zlib.decompress(path.read_bytes()))  # zlib has a checksum.
        if b"lapack_" in payload:
            jax.jit(jnp.linalg.inv).lower(np.eye(2))  # JAX sets LAPACK up only when it lowers a call to it.
        trees = trees or (lowered.in_tree, lowered.out_tree)
        program = serialize_executable.deserialize_and_load(payload, trees[0], trees[1], devices[0].client, devices)
    except Exception:  # It is missing or damaged, so it is compiled again, and `save` replaces it.
        return None
    with contextlib.suppress(OSError):
        path.touch()
    return program


def save(name: str, program: Any, *, with_trees: bool) -> None:
    """Keep a program, if it can be kept, and drop those used longest ago once the folder is too large."""
    if (folder := _folder()) is None:
        return
    try:
        payload, *trees = serialize_executable.serialize(program)
        content = zlib.compress(pickle.dumps((payload, trees if with_trees else None)), 1)
    except Exception:  # Such as a program that calls back into Python.
        return
    temporary = folder / f"{uuid.uuid4().hex}{_SUFFIX}"
    with contextlib.suppress(OSError):  # Without room on the disk, programs are just compiled each time.
        temporary.write_bytes(content)
        temporary.replace(folder / (name + _SUFFIX))
        entries, size = [(entry.stat(), entry) for entry in folder.glob(f"*{_SUFFIX}")], 0
        for status, entry in sorted(entries, key=lambda entry: -entry[0].st_mtime):
            if (size := size + status.st_size) > MAX_BYTES:
                entry.unlink(missing_ok=True)


def _folder() -> Path | None:
    """Where programs are kept. `None` if JAX's cache is switched off, or the folder is not the user's alone."""
    settings = jax.config.values
    parent = settings["jax_compilation_cache_dir"] or platformdirs.user_cache_dir("jaxrl_tab")
    if not settings["jax_enable_compilation_cache"] or "://" in parent:
        return None
    folder = Path(parent, "sweeps")
    try:
        folder.mkdir(0o700, parents=True, exist_ok=True)
        status = folder.stat()
    except OSError:
        return None
    # Loading a program runs its code.
    is_shared = hasattr(os, "getuid") and (status.st_uid != os.getuid() or status.st_mode & _WRITABLE_BY_OTHERS)
    return None if is_shared else folder


@functools.cache
def _cpu() -> str:
    """The instructions that this CPU has, since the nodes of a cluster share a home. Failing that, its host's name."""
    with contextlib.suppress(OSError, StopIteration), open("/proc/cpuinfo") as lines:
        return next(line for line in lines if line.startswith(("flags", "Features")))
    return f"{platform.machine()} {platform.node()}"
