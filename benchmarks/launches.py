"""The kernels that a block of runs launches in sequence on a GPU, counted without one.

The block is played on the CPU under the accelerator's settings, which gives the turns of every loop and branch. The
same program is compiled for an H100, which gives the kernels in each of them. That needs JAX's CUDA plugin, but no
device; without the plugin only the turns are counted.
"""

import collections
import contextlib
import itertools
import re
from collections.abc import Callable, Iterator
from typing import Any
from unittest import mock

import jax
import numpy as np
from jax.experimental import topologies

import jaxrl_tab as jt
from jaxrl_tab.experiments.running import blocks
from jaxrl_tab.experiments.running.environments import Environment
from jaxrl_tab.experiments.running.pairings import Pairing
from jaxrl_tab.simulation.schedule import Schedule

_H100 = """
platform_name: "CUDA"  device_description_str: "H100"  dnn_version_info { major: 9 }
gpu_device_info {
  cuda_compute_capability { major: 9 }  core_count: 132  fpus_per_core: 128  clock_rate_ghz: 1.98
  threads_per_warp: 32  threads_per_block_limit: 1024  threads_per_core_limit: 2048
  block_dim_limit_x: 2147483647  block_dim_limit_y: 65535  block_dim_limit_z: 65535
  registers_per_block_limit: 65536  registers_per_core_limit: 65536
  shared_memory_per_block: 49152  shared_memory_per_block_optin: 232448  shared_memory_per_core: 233472
  l2_cache_size: 52428800  device_memory_size: 85000000000  memory_bandwidth: 3350000000000
}
"""
_LAUNCH = re.compile(r" (fusion|copy|custom-call|sort)\(")


@contextlib.contextmanager
def _labelled(turns: collections.Counter | None) -> Iterator[None]:
    """Give every loop and branch a name in the order of tracing. With `turns`, also count how often each is taken."""
    numbers, lax = itertools.count(), jax.lax
    while_loop, cond, scan = lax.while_loop, lax.cond, lax.scan

    def counted(label: str, function: Callable[..., Any]) -> Callable[..., Any]:
        def call(*arguments: Any, **options: Any) -> Any:
            if turns is not None:
                jax.debug.callback(lambda: turns.update([label]))
            return function(*arguments, **options)

        return call

    def named(kind: str, call: Callable[..., Any]) -> Callable[..., Any]:
        def control(*arguments: Any, **options: Any) -> Any:
            label = f"{kind}{next(numbers)}"
            with jax.named_scope(label):
                return call(label, *arguments, **options)

        return control

    jax.clear_caches()
    with mock.patch.multiple(
        lax,
        while_loop=named("Loop", lambda label, proceed, body, start: while_loop(proceed, counted(label, body), start)),
        cond=named("Branch", lambda label, flag, yes, *rest: cond(flag, counted(label, yes), *rest)),
        scan=named("Scan", lambda label, *arguments, **options: counted(label, scan)(*arguments, **options)),
    ):
        yield
    jax.clear_caches()


def _block(agent: Any, mdp: jt.MDP, runs: int, length: dict[str, Any]) -> list[Any]:
    """The arguments with which a sweep would advance its block to the end."""
    schedule = Schedule.of(*map(length.get, ("steps", "horizon", "episodes", "checkpoints")))
    pairing = Pairing(Environment.all_of({"model": mdp}, schedule)[0], agent, schedule, None, False, "auto", "cpu")
    setups, stops = jax.tree.map(lambda leaf: np.stack([leaf] * runs), (pairing.setup, schedule.stops))
    measured = blocks.jitted(tuple(jax.devices("cpu")[:1])).start(setups, pairing.keys(np.arange(runs)), stops)
    return [setups, measured, stops, np.full(runs, 2**60)]


def _kernels(program: str, turns: collections.Counter) -> collections.Counter:
    """Each loop's and branch's share of the launches, in the text of a compiled program."""
    bodies = re.findall(r"^(?:ENTRY )?%(\S+) .*?\{\n(.*?)^\}", program, re.DOTALL | re.MULTILINE)
    sizes, launches = {name: len(_LAUNCH.findall(body)) for name, body in bodies}, collections.Counter()
    for line in re.findall(r"^.* (?:while|conditional)\(.*$", program, re.MULTILINE):
        label = re.findall(r"(?:Loop|Branch|Scan)\d+", line)[-1]
        parts = re.findall(r"(?:condition|body|true_computation)=%([\w.-]+)", line)
        known = re.search(r'"known_trip_count":\{"n":"(\d+)"', line)
        repeats = int(known[1]) if known and label.startswith("Scan") else 1
        launches[label] += turns[label] * repeats * sum(sizes[part] for part in parts)
    return launches


def count(agent: Any, mdp: jt.MDP, runs: int, **length: Any) -> dict[str, Any]:
    """The round trips and the kernels of one block."""
    turns: collections.Counter = collections.Counter()
    with jt.accelerator_settings(), jax.enable_x64(True), jax.default_device(jax.devices("cpu")[0]):
        arguments = _block(agent, mdp, runs, length)
        with _labelled(turns):
            jax.block_until_ready(jax.jit(jax.vmap(blocks.advance))(*arguments))
            jax.effects_barrier()
        row: dict[str, Any] = {"round trips": sum(n for label, n in turns.items() if not label.startswith("Scan"))}
        try:
            device = topologies.get_topology_desc("h100", "cuda", target_config=_H100, topology="1x1x1").devices[0]
        except RuntimeError:
            return row
        on_gpu = jax.sharding.SingleDeviceSharding(device)
        shapes = jax.tree.map(lambda leaf: jax.ShapeDtypeStruct(leaf.shape, leaf.dtype, sharding=on_gpu), arguments)
        with _labelled(None):
            compiled = jax.jit(jax.vmap(blocks.advance), donate_argnums=1).lower(*shapes).compile()
    return row | {"kernels": _kernels(compiled.as_text(), turns).total()}
