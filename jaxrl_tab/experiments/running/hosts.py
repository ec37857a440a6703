"""Several hosts on one study, through `jax.distributed`.

Hosts exchange bytes through the coordinator's table of keys and values. Unlike JAX's collectives, that sets no limit
on how long one host may keep the others waiting.
"""

import contextlib
import io
import itertools
import os
import re
import time
from collections.abc import Iterator
from typing import Any, NamedTuple

import jax
import numpy as np
import xarray as xr
from jax._src import distributed  # JAX has no public name for the coordinator's client.

from jaxrl_tab import checks
from jaxrl_tab.experiments.storing import matching
from jaxrl_tab.experiments.storing.provenance import device_name
from jaxrl_tab.experiments.storing.run_table import LABEL, Rows, RunTable

_PIECE_BYTES = 2**21  # Within the 4 MB that gRPC allows a message by default.
_MAX_PROCESSES = 2**16
_DATA, _FAILURE = b"=", b"!"  # The first byte of a message.
_POLL_MILLISECONDS = 500  # The longest that Ctrl-C waits to be noticed.
_START_SECONDS = 3600  # For the last host to start: on a busy cluster, importing alone can take minutes.
_PARTING_SECONDS = 2  # For the others to save their runs: JAX aborts them once the first host has gone.
_rounds = itertools.count()  # Every host makes the same exchanges in the same order, so their counts agree.


class OtherHostError(OSError):
    """Another host has stopped, and has said why."""


class Share(NamedTuple):
    """The runs that one host answers for."""

    to_play: np.ndarray
    saved_here: np.ndarray
    """The saved runs that it is the first to hold."""


def connect(coordinator: str | None, processes: int | None, process_id: int | None) -> None:
    """Join the other hosts: as the arguments say, or on its own in a Slurm step of several tasks."""
    given = [argument is not None for argument in (coordinator, processes, process_id)]
    options: dict[str, Any]
    if all(given):
        processes = checks.count("--processes", processes, high=_MAX_PROCESSES)
        index = checks.count("--process-id", process_id, 0, processes - 1)
        host, _, port = str(coordinator).rpartition(":")
        if not (host and port.isdecimal()):
            raise ValueError(f"--coordinator must be host:port, not {coordinator!r}")
        options = {
            "coordinator_address": coordinator,
            "num_processes": processes,
            "process_id": index,
            # JAX would listen on every interface, even for a study that stays on this machine.
            "coordinator_bind_address": coordinator if host in ("localhost", "127.0.0.1", "[::1]") else None,
            # Any scheduler that JAX detected would pin this process to one GPU.
            "cluster_detection_method": "deactivate",
        }
    elif any(given):
        raise ValueError("give all of --coordinator, --processes and --process-id, or none")
    elif int(os.environ.get("SLURM_STEP_NUM_TASKS", "1")) > 1:
        options = {"cluster_detection_method": "slurm", "local_device_ids": _gpus_of_slurm_task()}
    else:
        return
    jax.config.update("jax_enable_preemption_service", False)  # It would swallow SIGTERM.
    jax.config.update("jax_cpu_collectives_implementation", None)  # Unused, and they would open a port.
    jax.distributed.initialize(**options, initialization_timeout=_START_SECONDS)
    jax.local_devices()  # Hosts must list their devices within minutes of each other, so before any slow work.


@contextlib.contextmanager
def together() -> Iterator[None]:
    """Leave this context when all hosts do. If one fails in it, the others raise at their next exchange."""
    try:
        yield
    except BaseException as error:
        # These contexts nest, and the others must be told only once.
        if jax.process_count() > 1 and not isinstance(error, OtherHostError) and not hasattr(error, "told_hosts"):
            vars(error)["told_hosts"] = True
            _send(next(_rounds), _FAILURE + (str(error) or type(error).__name__).encode(errors="replace"))
            if isinstance(error, KeyboardInterrupt) and jax.process_index() == 0:
                time.sleep(_PARTING_SECONDS)
        raise
    wait_for_all()


def wait_for_all() -> None:
    _gather(b"")


def check_agreement(frame: xr.Dataset) -> None:
    """Check that every host runs the first one's sweep. Their devices may differ."""
    if jax.process_count() == 1:
        return
    devices = _gather(device_name(jax.local_devices()[0]).encode())
    message = _gather(b"" if jax.process_index() else bytes(frame.to_netcdf(engine="h5netcdf")))[0]
    first = xr.load_dataset(io.BytesIO(message), engine="h5netcdf")
    difference = matching.study_difference(first, frame, other_device=devices[0] != devices[jax.process_index()])
    if first.attrs.get("shard") != frame.attrs.get("shard"):
        difference = "they differ in their shard"
    if difference:
        raise ValueError(f"processes 0 and {jax.process_index()} do not run the same study: {difference}")


def deal(is_wanted: np.ndarray, table: RunTable) -> Share:
    """Deal out the wanted runs that no host has saved. Hosts may have disks of their own, so each says what it has."""
    is_saved, saved_here = np.zeros(len(is_wanted), bool), np.zeros(0, int)
    for index, message in enumerate(_gather(np.packbits(table.done).tobytes())):
        is_saved_there = np.unpackbits(np.frombuffer(message, np.uint8), count=len(is_wanted)).astype(bool)
        if index == jax.process_index():
            saved_here = np.flatnonzero(is_saved_there & ~is_saved)
        is_saved |= is_saved_there
    unplayed = np.flatnonzero(is_wanted & ~is_saved)
    return Share(to_play=unplayed[jax.process_index() :: jax.process_count()], saved_here=saved_here)


def share(table: RunTable, own_runs: np.ndarray) -> None:
    """Give every host the runs of all."""
    if jax.process_count() == 1:
        return
    packed = io.BytesIO()
    np.savez(packed, **table.rows(own_runs).to_arrays(runs=own_runs))
    for message in _gather(packed.getvalue()):
        with np.load(io.BytesIO(message)) as stored:
            table.add(stored[LABEL + "runs"], Rows.from_arrays(stored))


def _gather(message: bytes) -> list[bytes]:
    """Every host's bytes, however long the last one takes."""
    if jax.process_count() == 1:
        return [message]
    round_number = next(_rounds)
    _send(round_number, _DATA + message)
    messages = [_receive(round_number, index) for index in range(jax.process_count())]
    for index, received in enumerate(messages):
        if received.startswith(_FAILURE):
            raise OtherHostError(f"process {index} stopped: {received[1:].decode()}")
    if round_number:  # Everyone has sent this round's message, and so has read the last round's.
        _client().key_value_delete(_key(round_number - 1, jax.process_index()))
    return [received[1:] for received in messages]


def _send(round_number: int, message: bytes) -> None:
    key, starts = _key(round_number, jax.process_index()), range(0, len(message), _PIECE_BYTES)
    for piece, start in enumerate(starts):
        _client().key_value_set_bytes(f"{key}/{piece}", message[start : start + _PIECE_BYTES])
    _client().key_value_set_bytes(f"{key}/pieces", str(len(starts)).encode())


def _receive(round_number: int, index: int) -> bytes:
    def value(name: int | str) -> bytes:
        while True:  # If a host dies, JAX's heartbeat ends the others.
            try:
                return _client().blocking_key_value_get_bytes(f"{_key(round_number, index)}/{name}", _POLL_MILLISECONDS)
            except jax.errors.JaxRuntimeError as error:
                if "DEADLINE_EXCEEDED" not in str(error):
                    raise

    return b"".join(map(value, range(int(value("pieces")))))


def _key(round_number: int, index: int) -> str:
    return f"jaxrl_tab/{round_number}/{index}"


def _client() -> Any:
    return distributed.global_state.client


def _gpus_of_slurm_task() -> list[int] | None:
    """This task's share of the GPUs that it can see. JAX would take the one with the task's number, seen or not."""
    visible = os.environ.get("CUDA_VISIBLE_DEVICES") or os.environ.get("ROCR_VISIBLE_DEVICES")
    if not visible or "JAX_LOCAL_DEVICE_IDS" in os.environ:
        return None
    gpus = list(range(len(visible.split(","))))
    if "SLURM_GPUS_PER_TASK" in os.environ or "gpu" in os.environ.get("SLURM_TRES_PER_TASK", ""):
        return gpus
    # Such as "4(x2),3": four tasks on each of two nodes, and three on the next.
    groups = re.findall(r"(\d+)(?:\(x(\d+)\))?", os.environ.get("SLURM_STEP_TASKS_PER_NODE", ""))
    tasks_by_node = [int(tasks) for tasks, nodes in groups for _ in range(int(nodes or 1))]
    tasks = tasks_by_node[int(os.environ.get("SLURM_NODEID", "0"))] if tasks_by_node else len(gpus)
    first = int(os.environ.get("SLURM_LOCALID", "0")) % len(gpus)
    return gpus[first::tasks]
