"""The compiled programs of one shape of block: from memory, from disk, or traced and compiled side by side."""

import concurrent.futures
import contextlib
import dataclasses
import functools
import threading
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

import jax
import jax.extend.backend
import numpy as np

from jaxrl_tab.agents import code_digest
from jaxrl_tab.agents.fingerprint import traced_as
from jaxrl_tab.experiments import blocks, devices, program_cache

_SHAPES_IN_MEMORY = 256  # Each holds memory maps, of which a process may have only so many.
_tracing = threading.Lock()  # Tracing holds Python's own lock, so two at once would only finish both late.


class Shape(NamedTuple):
    """All that a block's programs depend on."""

    setup: Any
    """The structure of a `Setup`, and the shapes and dtypes of its leaves."""
    fingerprint: str | None
    """Of a user's agent."""
    is_episodic: bool
    n_checkpoints: int
    width: int
    devices: tuple[Any, ...]


@dataclasses.dataclass
class Pace:
    """What the clock has shown of a program. It sizes blocks and calls, and has no effect on results."""

    first_allowance: float = 512
    """The work allowed to each run in a block's first call."""
    seconds_per_run: float | None = None


class Programs:
    """Each program is made by the first thread that asks for it, and the others wait for that one."""

    def __init__(self, shape: Shape) -> None:
        self.shape, self.jitted = shape, blocks.jitted(shape.devices)
        self.paces: dict[int, Pace] = {}
        """By the length of a run."""
        self._compiled: dict[str, Any] = {}
        self._locks = {name: threading.Lock() for name in blocks.PROGRAMS}

    @contextlib.contextmanager
    def settings(self) -> Iterator[None]:
        """JAX's settings belong to a thread, so each that traces for this shape needs these."""
        with jax.enable_x64(True), jax.default_device(self.shape.devices[0]):
            yield

    def get(self, name: str, package: Callable[[], str]) -> Any:
        """One of `blocks.PROGRAMS`, compiled. `package` gives the digest of this package's code."""
        with self._locks[name]:
            if name not in self._compiled:
                with self.settings():
                    self._compiled[name] = self._made(name, package())
            return self._compiled[name]

    def is_ready(self, name: str) -> bool:
        return name in self._compiled

    def _made(self, name: str, package: str) -> Any:
        shape, lowered = self.shape, None
        device = shape.devices[0]
        target = [device.id for device in shape.devices], device.device_kind, device.client.platform_version
        if is_built_in := shape.fingerprint is None:
            structure, leaves = shape.setup
            description = str(structure), leaves, shape.n_checkpoints, shape.width
            key = program_cache.key(name, package, target, description)
        else:  # Nothing short of the program itself is sure to show every edit to a user's code.
            lowered = self._lowered(name, package)
            key = program_cache.key(
                name, package, target, lowered.as_text().partition(" attributes")[2]
            )  # After its name.
        program = program_cache.load(key, shape.devices, lowered)
        if program is None:
            options = blocks.cpu_options(shape.is_episodic) if device.platform == "cpu" else None
            program = (lowered or self._lowered(name, package)).compile(options)
            program_cache.save(key, program, with_trees=is_built_in)
        return program

    def _lowered(self, name: str, package: str) -> Any:
        (structure, leaves), width = self.shape.setup, self.shape.width

        def placed(shape: tuple[int, ...], dtype: Any) -> jax.ShapeDtypeStruct:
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
        self._digest, self._lock = functools.cache(lambda: code_digest.of_package(blocks)), threading.Lock()

    def prepare(self, programs: Programs, *names: str) -> None:
        for name in names:
            if not programs.is_ready(name):
                self._pool.submit(self.get, programs, name)

    def get(self, programs: Programs, name: str) -> Any:
        return programs.get(name, self._package)

    def close(self) -> None:
        self._pool.shutdown(wait=False, cancel_futures=True)

    def _package(self) -> str:
        with self._lock:
            return self._digest()
