"""The back ends: the two shapes that the same algorithm takes to be fast on different hardware.

A run names its back end in `Setup.methods.backend`, and the simulator reads it there. An agent's code takes no such
argument, so the simulator traces it under `Backend.in_force`, and the array operations that it calls ask `current`.
"""

import contextlib
import enum

import jax

# Part of the key of every `jit`, so that code traced for one back end never serves another.
_in_force = jax.make_user_context(default_value=None)


class Backend(enum.StrEnum):
    """How the runs of a batch are laid out on a device. Both back ends sample the same law."""

    CPU = "cpu"
    """One run after another, each as one native function."""
    ACCELERATOR = "accelerator"
    """All runs in lockstep, in as few kernels as possible."""

    @classmethod
    def for_platform(cls, platform: str) -> "Backend":
        """The back end for JAX's "cpu", "gpu" or "tpu", unless one is in force."""
        return _in_force.value or (cls.CPU if platform == "cpu" else cls.ACCELERATOR)

    @property
    def is_cpu(self) -> bool:
        return self is Backend.CPU

    def in_force(self) -> contextlib.AbstractContextManager:
        """A context in which this thread traces for this back end."""
        return _in_force(self)


def current() -> Backend:
    """The back end in force. Outside a run, that of JAX's default device."""
    device = jax.config.jax_default_device  # type: ignore[attr-defined]
    return Backend.for_platform(getattr(device, "platform", device) or jax.default_backend())


def accelerator_settings() -> contextlib.AbstractContextManager:
    """Trace the code that a GPU or a TPU would get, whatever the device.

    Use it to test that code on a CPU, or to export it with `jax.export` from a machine that has no accelerator.

    Returns:
        A context manager, which affects only the thread that enters it.

    Examples:
        >>> with jt.accelerator_settings():
        ...     run = jt.simulate(jt.agents.Random(), jt.envs.riverswim(), jax.random.key(0), steps=10)
        >>> print(run.counts.sum())
        10
    """
    return Backend.ACCELERATOR.in_force()
