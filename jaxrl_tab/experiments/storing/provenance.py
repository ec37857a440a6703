"""The software and the device that played a run. They are recorded, but do not decide which runs are reused."""

import functools
import json
import platform
from collections.abc import Iterable
from typing import NamedTuple

import jax
import numpy as np

import jaxrl_tab
from jaxrl_tab.experiments.storing import revisions
from jaxrl_tab.experiments.storing.variables import MISSING
from jaxrl_tab.primitives import compiling
from jaxrl_tab.primitives.backends import Backend


class Provenance(NamedTuple):
    """Runs of one pairing and seed have the same bits if they have the same provenance."""

    revision: int
    """Of the simulator and the built-in agents."""
    jaxrl_tab_version: str
    jax_version: str
    platform: str
    """JAX's name for the kind of device: "cpu", "gpu" or "tpu"."""
    device: str
    precision: str
    backend: str = ""
    """The value of a `Backend`, such as "native-cpu". Empty for runs from releases that did not record it."""

    @classmethod
    def of(cls, device: jax.Device, precision: str, backend: Backend) -> "Provenance":
        """Of runs played now on this device."""
        return cls(
            revision=revisions.REVISION,
            jaxrl_tab_version=jaxrl_tab.__version__,
            jax_version=jax.__version__,
            platform=device.platform,
            device=device_name(device),
            precision=precision,
            backend=backend.value,
        )

    @property
    def software(self) -> str:
        return f"jaxrl_tab {self.jaxrl_tab_version} (revision {self.revision}) with JAX {self.jax_version}"


def device_name(device: jax.Device) -> str:
    """The kind of device, in as much detail as its bits depend on."""
    rounds_twice = device.platform == "cpu" and not _cpu_fuses_multiply_add(compiling.optimization_level())
    rounding = ", no FMA" if rounds_twice else ""
    return f"{device.device_kind} ({platform.machine()}{rounding})"


def renumbered(indices: np.ndarray, old: Iterable[Provenance], new: list[Provenance]) -> np.ndarray:
    """Places in one list of provenances as places in another. A missing run stays missing."""
    new_indices = [new.index(entry) if entry in new else MISSING for entry in old]
    return np.array([*new_indices, MISSING], np.int16)[indices]  # MISSING is -1, so it picks the last.


def to_json(provenances: Iterable[Provenance]) -> str:
    """An entry that was saved without a back end is written as it was."""
    entries = [provenance._asdict() for provenance in provenances]
    for entry in entries:
        if not entry["backend"]:
            del entry["backend"]
    return json.dumps(entries)


def from_json(text: str) -> list[Provenance]:
    return [Provenance(**fields) for fields in json.loads(text)]


@functools.cache
def _cpu_fuses_multiply_add(level: int) -> bool:
    """Whether XLA rounds a * a - b once or twice here. Only once keeps the last term of 1 + 2^-11 + 2^-24."""
    excess = jax.jit(lambda a, b: a * a - b, compiler_options={"xla_backend_optimization_level": level})
    with compiling.on_host(float64=False):
        return bool(excess(np.float32(1 + 2**-12), np.float32(1 + 2**-11)))
