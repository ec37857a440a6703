"""Which kind of device plays each part of a sweep.

The choice is made from the job's size, never from a clock, so that it is the same in every shard and on every try.
"""

import collections
import os
from collections.abc import Sequence
from typing import NamedTuple

import jax

from jaxrl_tab import checks
from jaxrl_tab.agents import StepAgent
from jaxrl_tab.experiments.running.pairings import Pairing, SetupShape

DEVICES = ("auto", "cpu", "gpu", "tpu")

# Rough costs, from times on a CPU and from the kernels that each loop launches.
_KERNEL_SECONDS = 3e-6  # For an accelerator to launch one.
_STEP_AGENT_SECONDS, _STEP_AGENT_KERNELS = 30e-9, 7  # For each step.
_REPLANNING_SECONDS, _REPLANNING_KERNELS = 80e-9, 6  # For each step of an agent that plans in every episode.
_WALKING_SECONDS = 10e-9  # For each step of any other phased agent, until it leaps.
_LEAPING_SECONDS, _LEAPING_KERNELS = 2e-3, 2e5  # For a whole run that leaps.
_RIVERSWIM_PAIRS = 12  # The model on which the estimates were made.


def local(platform: str) -> tuple[jax.Device, ...]:
    """This process's devices of one kind; none if JAX has none."""
    try:
        return tuple(jax.local_devices(backend=platform))
    except RuntimeError:
        return ()


def cores() -> int:
    """The CPU cores that this process may run on."""
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1


def host() -> str:
    """The platform of the CPU, or JAX's default if `JAX_PLATFORMS` has ruled the CPU out."""
    return "cpu" if local("cpu") else jax.default_backend()


def accelerator() -> str:
    """The platform of the accelerators, or of the CPU if there are none."""
    return jax.default_backend()


def check(device: str) -> None:
    """Check a user's choice of device."""
    checks.choice("device", device, DEVICES)
    if device != "auto" and not local(device):
        found = ", ".join(platform for platform in DEVICES[1:] if local(platform))
        extra = {"gpu": " For an NVIDIA GPU, install jaxrl_tab[cuda13].", "tpu": " Install jaxrl_tab[tpu]."}
        raise ValueError(f"device is {device}, but JAX finds only: {found}.{extra.get(device, '')}")


def place(pairings: Sequence[Pairing], n_seeds: int, device: str, saved: Sequence[Sequence[str]]) -> list[Pairing]:
    """The pairings, each on its platform.

    Args:
        pairings: All the pairings of a sweep, whichever shard is played here.
        n_seeds: The runs of each.
        device: One of `DEVICES`. With "auto", a pairing stays where its saved runs were played, if it can.
        saved: For each pairing, the platforms of its saved runs, the latest last.
    """
    offered, sizes = accelerator(), collections.Counter(pairing.shape for pairing in pairings)
    by_shape: dict[SetupShape, str] = {}

    def fastest(pairing: Pairing) -> str:
        if offered == host():
            return offered
        if pairing.shape not in by_shape:  # Pairings of one shape share their blocks, so they go together.
            runs = sizes[pairing.shape] * n_seeds
            pays = _estimate(pairing).favours_accelerator(
                runs=runs, n_cores=cores(), n_accelerators=len(local(offered))
            )
            by_shape[pairing.shape] = offered if pays else host()
        return by_shape[pairing.shape]

    def chosen(pairing: Pairing, earlier: Sequence[str]) -> str:
        if device != "auto":
            return device
        return earlier[-1] if earlier and local(earlier[-1]) else fastest(pairing)

    return [pairing.on(chosen(pairing, earlier)) for pairing, earlier in zip(pairings, saved, strict=True)]


class Estimate(NamedTuple):
    """Rough seconds for the runs of one shape. Only their order of magnitude matters."""

    on_a_core: float
    """For one run."""
    to_compile: float
    """How much longer that takes for an accelerator."""
    in_sequence: float
    """For an accelerator to launch a block's kernels one after another, however few runs it has."""
    equivalent_cores: float
    """How many cores an accelerator's arithmetic equals on a wide block."""

    def favours_accelerator(self, *, runs: int, n_cores: int, n_accelerators: int) -> bool:
        work = runs * self.on_a_core
        on_accelerators = self.to_compile + self.in_sequence + work / (self.equivalent_cores * n_accelerators)
        return on_accelerators < work / min(n_cores, runs)


def _estimate(pairing: Pairing) -> Estimate:
    steps, relative_size = pairing.schedule.steps, pairing.outline.task.allowed.size / _RIVERSWIM_PAIRS
    if isinstance(pairing.agent, StepAgent):
        return Estimate(
            on_a_core=_STEP_AGENT_SECONDS * steps,
            to_compile=4,
            in_sequence=_STEP_AGENT_KERNELS * _KERNEL_SECONDS * steps,
            equivalent_cores=75,
        )
    if pairing.schedule.horizon and pairing.plans_every_episode:
        return Estimate(
            on_a_core=_REPLANNING_SECONDS * relative_size * steps,
            to_compile=4,
            in_sequence=_REPLANNING_KERNELS * _KERNEL_SECONDS * steps,
            equivalent_cores=100,
        )
    # Leaps make a run's cost nearly independent of its length, and leave an accelerator little to gain.
    return Estimate(
        on_a_core=min(_WALKING_SECONDS * steps, _LEAPING_SECONDS * relative_size),
        to_compile=12,
        in_sequence=_LEAPING_KERNELS * _KERNEL_SECONDS * relative_size,
        equivalent_cores=12,
    )
