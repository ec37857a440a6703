"""The compiled programs of one shape of block: from memory, from disk, or traced and compiled side by side."""

import concurrent.futures
import contextlib
import functools
import threading
from collections.abc import Callable, Iterator
from typing import NamedTuple

import jax
import jax.extend.backend
import numpy as np
from jax.stages import Compiled, Lowered
from numpy.typing import DTypeLike

from jaxrl_tab.agents import code_digest
from jaxrl_tab.agents.fingerprint import traced_as
from jaxrl_tab.experiments.running import blocks, devices, program_cache
from jaxrl_tab.experiments.running.pacing import Timings
from jaxrl_tab.experiments.running.pairings import SetupShape

_SHAPES_IN_MEMORY = 256  # Each holds memory maps, of which a process may have only so many.
_tracing = threading.Lock()  # Tracing holds Python's own lock, so two at once would only finish both late.


class Shape(NamedTuple):
    """All that a block's programs depend on."""

    setup: SetupShape
    fingerprint: str | None
    """Of a user's agent."""
    n_checkpoints: int
    width: int
    devices: tuple[jax.Device, ...]


class Programs:
    """Each program is made by the first thread that asks for it, and the others wait for that one."""

    def __init__(self, shape: Shape) -> None:
        self.shape, self.jitted = shape, blocks.jitted(shape.devices)
        self.timings: dict[int, Timings] = {}
        """By the length of a run."""
        self._compiled: dict[str, Compiled] = {}
        self._locks = {name: threading.Lock() for name in blocks.PROGRAMS}

    @contextlib.contextmanager
    def settings(self) -> Iterator[None]:
        """JAX's settings belong to a thread, so each that traces for this shape needs these."""
        with jax.enable_x64(True), jax.default_device(self.shape.devices[0]):
            yield

    def get(self, name: str, package: Callable[[], str]) -> Compiled:
        """One of `blocks.PROGRAMS`, compiled. `package` gives the digest of this package's code."""
        with self._locks[name]:
            if name not in self._compiled:
                with self.settings():
                    self._compiled[name] = self._made(name, package())
            return self._compiled[name]

    def is_ready(self, name: str) -> bool:
        return name in self._compiled

    def _made(self, name: str, package: str) -> Compiled:
        """From the disk if it is there, and otherwise compiled and saved."""
        shape, device = self.shape, self.shape.devices[0]
        is_built_in = shape.fingerprint is None
        if is_built_in:  # The shape and the package's code decide the program, so it can be found without tracing.
            lowered = None
            content = repr((str(shape.setup.structure), shape.setup.leaves, shape.n_checkpoints, shape.width))
        else:  # Nothing short of the program itself is sure to show every edit to a user's code.
            lowered = self._lowered(name, package)
            unique_name = getattr(self.jitted, name).__name__
            content = f"{shape.fingerprint} {lowered.as_text().replace(unique_name, name)}"
        hardware = [device.id for device in shape.devices], device.device_kind, device.client.platform_version
        key = program_cache.key(name, package, repr(hardware), content)
        program = program_cache.load(key, shape.devices, lowered)
        if program is None:
            options = blocks.cpu_options() if device.platform == "cpu" else None
            program = (lowered or self._lowered(name, package)).compile(options)
            program_cache.save(key, program, with_trees=is_built_in)
        return program

    def _lowered(self, name: str, package: str) -> Lowered:
        """Traced for a block of this shape. JAX reuses no trace that was made of other code."""
        (structure, leaves), width = self.shape.setup, self.shape.width

        def placed(shape: tuple[int, ...], dtype: DTypeLike) -> jax.ShapeDtypeStruct:
            return jax.ShapeDtypeStruct(shape, dtype, sharding=self.jitted.sharding)

        setups = jax.tree.unflatten(structure, [placed((width, *shape), dtype) for shape, dtype in leaves])
        keys, stops = placed((width, 2), np.uint32), placed((width, self.shape.n_checkpoints), np.int64)
        with _tracing, traced_as(f"{package} {self.shape.fingerprint}"):
            start = self.jitted.start.trace(setups, keys, stops)
            if name == "start":
                return start.lower()
            measured = jax.tree.map(lambda leaf: placed(leaf.shape, leaf.dtype), start.out_info)
            if name == "conclude":
                return self.jitted.conclude.lower(setups, measured)
            return self.jitted.advance.lower(setups, measured, stops, placed((width,), np.int64))


of_shape = functools.lru_cache(_SHAPES_IN_MEMORY)(Programs)
jax.extend.backend.register_backend_cache(of_shape, "jaxrl_tab's programs")  # For `jax.clear_caches`.


class Compiler:
    """Makes one sweep's programs in the background, in the order asked for. A call waits only for its own."""

    def __init__(self) -> None:
        self._pool = concurrent.futures.ThreadPoolExecutor(devices.cores() + 1)  # One more traces meanwhile.
        self._package_digest: str | None = None
        self._lock = threading.Lock()

    def prepare(self, programs: Programs, *names: str) -> None:
        for name in names:
            if not programs.is_ready(name):
                self._pool.submit(self.get, programs, name)

    def get(self, programs: Programs, name: str) -> Compiled:
        return programs.get(name, self._package)

    def close(self) -> None:
        self._pool.shutdown(wait=False, cancel_futures=True)

    def _package(self) -> str:
        """The digest of the code that is traced. Each sweep takes it anew, and only if it lacks a program."""
        with self._lock:
            self._package_digest = self._package_digest or code_digest.of_package(blocks)
            return self._package_digest
