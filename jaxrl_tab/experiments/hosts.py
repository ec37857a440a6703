"""Several hosts on one study, through `jax.distributed`."""

import io
import os
from typing import Any

import jax
import numpy as np
from jax.experimental import multihost_utils

from jaxrl_tab import checks
from jaxrl_tab.experiments.tally import Tally

_PIECE_BYTES = 2**24


def connect(coordinator: str | None, processes: Any, process_id: Any) -> None:
    """Join the other hosts: as the arguments say, or on its own in a Slurm step of several tasks."""
    given = [argument is not None for argument in (coordinator, processes, process_id)]
    if all(given):
        processes = checks.count("--processes", processes, high=2**16)
        index = checks.count("--process-id", process_id, 0, processes - 1)
        host, _, port = str(coordinator).rpartition(":")
        if not (host and port.isdecimal()):
            raise ValueError(f"--coordinator must be host:port, not {coordinator!r}")
        # JAX would listen on every interface, even for a study that stays on this machine.
        bind = coordinator if host in ("localhost", "127.0.0.1", "[::1]") else None
        jax.distributed.initialize(coordinator, processes, index, coordinator_bind_address=bind)
    elif any(given):
        raise ValueError("give all of --coordinator, --processes and --process-id, or none")
    elif int(os.environ.get("SLURM_STEP_NUM_TASKS", "1")) > 1:
        jax.distributed.initialize()


def check_agreement(description: bytes) -> None:
    """Check that every host runs the same sweep, with the same software, on the same kind of device."""
    if len(set(_gather(description))) > 1:
        raise ValueError("the hosts differ in their study, their versions or their kind of device")


def share(tally: Tally, own_runs: np.ndarray) -> None:
    """Give every host the runs of all."""
    packed = io.BytesIO()
    rows: dict[str, Any] = {":runs": own_runs} | tally.rows(own_runs)
    np.savez(packed, **rows)
    for message in _gather(packed.getvalue()):
        with np.load(io.BytesIO(message)) as stored:
            part = dict(stored)
        tally.add(part.pop(":runs"), part)


def _gather(message: bytes) -> list[bytes]:
    """Every host's bytes. As bytes, float64 crosses unchanged whatever the precision."""

    def from_all(data: bytes, size: int) -> list[bytes]:
        return [row.tobytes() for row in multihost_utils.process_allgather(np.frombuffer(data.ljust(size), np.uint8))]

    sizes = [int.from_bytes(size) for size in from_all(len(message).to_bytes(8), 8)]
    piece = min(max(sizes), _PIECE_BYTES)
    pieces = [from_all(message[start : start + piece], piece) for start in range(0, max(sizes), piece)]
    return [b"".join(parts)[:size] for parts, size in zip(zip(*pieces, strict=True), sizes, strict=True)]
