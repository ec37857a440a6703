"""The back ends: the shapes that one algorithm takes in order to be fast on different hardware.

A run names its back end in `Setup.backend`, and the simulator reads it there. An agent's code takes no such
argument, so the simulator traces it under `Backend.in_force`, and the array operations that it calls ask `current`.
"""

import contextlib
import enum
import os

import jax

from jaxrl_tab import checks

NATIVE_LOOPS_SWITCH = "JAXRL_TAB_NATIVE_LOOPS"
"""The environment variable that turns native loops "on" or "off". By default they are on for a tested JAX."""
_NEWEST_TESTED_JAX = (0, 12)  # Raise it once the tests pass with the switch "on", and the benchmarks still gain.

# Part of the key of every `jit`, so that code traced for one back end never serves another.
_in_force = jax.make_user_context(default_value=None)


class Backend(enum.StrEnum):
    """How the runs of a batch are laid out on a device. All back ends sample the same law."""

    NATIVE_CPU = "native-cpu"
    """One run after another, with each loop as one native function. That needs an undocumented attribute of XLA."""
    PLAIN_CPU = "plain-cpu"
    """The same code without that attribute. It is slower, but needs nothing beyond JAX's own API."""
    ACCELERATOR = "accelerator"
    """All runs in lockstep, in as few kernels as possible."""

    @classmethod
    def for_platform(cls, platform: str) -> "Backend":
        """The back end for JAX's "cpu", "gpu" or "tpu", unless one is in force."""
        if _in_force.value:
            return _in_force.value
        if platform != "cpu":
            return cls.ACCELERATOR
        is_tested = jax.__version_info__[:2] <= _NEWEST_TESTED_JAX
        switch = os.environ.get(NATIVE_LOOPS_SWITCH) or ("on" if is_tested else "off")
        checks.choice(f"value of {NATIVE_LOOPS_SWITCH}", switch, ("on", "off"))
        return cls.NATIVE_CPU if switch == "on" else cls.PLAIN_CPU

    @property
    def is_cpu(self) -> bool:
        return self is not Backend.ACCELERATOR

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
        >>> print(run.visits.sum())
        10
    """
    return Backend.ACCELERATOR.in_force()
