"""A block: runs of one compiled shape, played together on some devices.

All the code that a sweep traces is reached from this module's imports. `programs` relies on that to notice an edit.
"""

import math
import uuid
from collections.abc import Callable
from typing import Any, NamedTuple

import jax
from jax.sharding import Mesh, NamedSharding, PartitionSpec, Sharding
from jax.stages import Wrapped
from jaxtyping import Array, Bool, Int

from jaxrl_tab import agents
from jaxrl_tab.primitives import compiling
from jaxrl_tab.simulation import driver, sampling
from jaxrl_tab.simulation.driver import MeasuredRun
from jaxrl_tab.simulation.run import Setup, seed_words

_CPU_WIDTH = 64  # Enough runs that the host's work for a block is lost among them.
_CPU_BYTES = 2**26  # For one block. Every core plays one of its own.
_UNKNOWN_DEVICE_BYTES = 2**33  # Assumed of an accelerator that does not tell its memory.
_VECTOR_BITS = 512  # The widest that a CPU has. XLA would stop at 256.

# Generous estimates of the memory that one run needs, with all the copies that a program makes.
_BYTES_PER_COUNT = 64  # For each count, checkpoint, and entry of a dense table of transitions.
_BYTES_PER_RECORDED_ENTRY = 32
_BYTES_PER_OUTCOME_OF_A_LEAP = 256
_BYTES_PER_STATE_OF_A_CHUNK = 2**12  # An accelerator takes a chunk of plain steps from every state at once.
_BYTES_PER_STEP_OF_AN_EPISODE = 2**14


class Status(NamedTuple):
    """What the host needs to know of each run after a call."""

    time: Int[Array, " N"]
    is_finished: Bool[Array, " N"]
    illegal: Bool[Array, " N"]


class Conclusion(NamedTuple):
    """What `details` keeps of a finished run."""

    policy: Array
    """What the agent would play next."""
    visits: Int[Array, "N S A"]


PROGRAMS = ("start", "advance", "conclude")


class Jitted(NamedTuple):
    """The life of a block. Every argument and result has a first axis of runs."""

    sharding: Sharding
    """Where the arguments belong."""
    start: Wrapped
    advance: Wrapped
    conclude: Wrapped


def width_on_a_cpu(setup: Setup, n_checkpoints: int, recorded: int = 0) -> int:
    """The runs in a block, which a CPU plays in turn. `recorded` counts the entries that each records on request."""
    return _power_of_two_within(min(_CPU_WIDTH, _CPU_BYTES // _bytes_of_a_run(setup, n_checkpoints, recorded)))


def width(setup: Setup, n_checkpoints: int, n_runs: int, device: jax.Device, recorded: int = 0) -> int:
    """The runs in a block on one accelerator: all that it is to play, or as many as fit. It changes no run's bits."""
    task, run_bytes = setup.task, _bytes_of_a_run(setup, n_checkpoints, recorded)
    if not isinstance(setup.agent, agents.StepAgent):
        # Every run plans and leaps at once, so each needs memory for dense tables and for its layers.
        run_bytes += _BYTES_PER_COUNT * task.allowed.size * task.n_states
        run_bytes += _BYTES_PER_OUTCOME_OF_A_LEAP * setup.sampler.n_places + _BYTES_PER_STATE_OF_A_CHUNK * task.n_states
    run_bytes += _BYTES_PER_STEP_OF_AN_EPISODE * (task.horizon or 1)
    half_the_memory = (device.memory_stats() or {}).get("bytes_limit", _UNKNOWN_DEVICE_BYTES) // 2
    # Powers of two, so that sweeps of about the same size share a compilation.
    return min(sampling.power_of_two(n_runs), _power_of_two_within(half_the_memory // run_bytes))


def cpu_options() -> dict[str, Any]:
    """How XLA is to compile a block for a CPU."""
    level = compiling.optimization_level()
    return {"xla_cpu_prefer_vector_width": _VECTOR_BITS, "xla_backend_optimization_level": level}


def jitted(devices: tuple[jax.Device, ...]) -> Jitted:
    """The programs for blocks that are spread over these devices."""
    mesh, split = Mesh(devices, ("runs",)), PartitionSpec("runs")

    def for_blocks(function: Callable[..., Any], donate_argnums: int | None = None) -> Wrapped:
        batched = jax.vmap(function)
        if len(devices) > 1:
            batched = jax.shard_map(batched, mesh=mesh, in_specs=split, out_specs=split, check_vma=False)
        # A unique name keeps JAX's own cache from supplying a program, which could not be saved again intact.
        batched.__name__ = f"{function.__name__.strip('_')}_{uuid.uuid4().hex}"
        return jax.jit(batched, donate_argnums=donate_argnums)

    return Jitted(
        # On one device a mesh would make the program run at half the speed.
        sharding=NamedSharding(mesh, split) if len(devices) > 1 else jax.device_put(0, devices[0]).sharding,
        start=for_blocks(_start),
        advance=for_blocks(advance, donate_argnums=1),
        conclude=for_blocks(_conclude),
    )


def _start(setup: Setup, key_data: Array, stops: Array) -> MeasuredRun:
    def begin() -> MeasuredRun:
        words = seed_words(jax.random.wrap_key_data(key_data, impl="threefry2x32"))
        return driver.start(setup, words, len(stops))

    with setup.backend.in_force():
        return compiling.as_one_kernel(begin)


def advance(setup: Setup, measured: MeasuredRun, stops: Array, allowance: Array) -> tuple[MeasuredRun, Status]:
    """Play one run on, for so much more work."""
    measured = driver.play(setup, measured, stops, allowance)
    return measured, Status(measured.run.time, measured.reached == len(stops), measured.run.illegal)


def _conclude(setup: Setup, measured: MeasuredRun) -> Conclusion:
    with setup.backend.in_force():
        policy = compiling.as_one_kernel(lambda: driver.learned_policy(setup, measured.run))
        return Conclusion(policy, driver.visits_to_pairs(setup, measured.run))


def _bytes_of_a_run(setup: Setup, n_checkpoints: int, recorded: int) -> int:
    counts = setup.sampler.n_places * (setup.task.horizon or 1) * (len(setup.switch_times or ()) + 1)
    return _BYTES_PER_COUNT * (counts + n_checkpoints) + _BYTES_PER_RECORDED_ENTRY * recorded


def _power_of_two_within(size: int) -> int:
    return 2 ** int(math.log2(max(size, 1)))
