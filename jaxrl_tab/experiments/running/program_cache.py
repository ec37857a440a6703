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

import jax
import jax.numpy as jnp
import jaxlib
import numpy as np
import platformdirs
from jax.experimental import serialize_executable
from jax.stages import Compiled, Lowered

MAX_BYTES = 2**29
_SUFFIX = ".program"
_WRITABLE_BY_OTHERS = 0o022


def key(*description: str) -> str:
    """The name of the program that these texts describe, on this machine and under JAX's present settings."""
    settings = {name: value for name, value in jax.config.values.items() if "cache" not in name}
    surroundings = jax.__version__, jaxlib.__version__, platform.python_version(), os.environ.get("XLA_FLAGS")
    return hashlib.sha256(repr((description, sorted(settings.items()), surroundings, _cpu())).encode()).hexdigest()


def load(name: str, devices: tuple[jax.Device, ...], lowered: Lowered | None = None) -> Compiled | None:
    """The program of this name, or `None`. One that was saved without its pytrees takes those of `lowered`."""
    if (folder := _folder()) is None:
        return None
    path = folder / (name + _SUFFIX)
    try:
        payload, trees = pickle.loads(zlib.decompress(path.read_bytes()))  # zlib has a checksum.
        if b"lapack_" in payload:
            jax.jit(jnp.linalg.inv).lower(np.eye(2))  # JAX sets LAPACK up only when it lowers a call to it.
        in_tree, out_tree = (lowered.in_tree, lowered.out_tree) if lowered else trees
        program = serialize_executable.deserialize_and_load(payload, in_tree, out_tree, devices[0].client, devices)
    except Exception:  # It is missing or damaged, so it is compiled again, and `save` replaces it.
        return None
    with contextlib.suppress(OSError):
        path.touch()  # Its time of change stands for its time of use.
    return program


def save(name: str, program: Compiled, *, with_trees: bool) -> None:
    """Keep a program, if it can be kept. The pytrees of a user's agent hold classes that may not pickle."""
    if (folder := _folder()) is None:
        return
    try:
        payload, *trees = serialize_executable.serialize(program)
        content = zlib.compress(pickle.dumps((payload, trees if with_trees else None)), zlib.Z_BEST_SPEED)
    except Exception:  # Such as a program that calls back into Python.
        return
    temporary = folder / f"{uuid.uuid4().hex}{_SUFFIX}"
    with contextlib.suppress(OSError):  # Without space on the disk, programs are just compiled each time.
        temporary.touch(0o600)  # Whatever the umask, nobody else may change it.
        temporary.write_bytes(content)
        temporary.replace(folder / (name + _SUFFIX))
        _evict(folder)


def _evict(folder: Path) -> None:
    """Drop the programs that were used longest ago, until the rest fit in `MAX_BYTES`."""
    statuses = {path: path.stat() for path in folder.glob(f"*{_SUFFIX}")}
    total_bytes = 0
    for path in sorted(statuses, key=lambda path: statuses[path].st_mtime, reverse=True):
        total_bytes += statuses[path].st_size
        if total_bytes > MAX_BYTES:
            path.unlink(missing_ok=True)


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
