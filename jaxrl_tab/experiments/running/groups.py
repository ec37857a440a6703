"""A group: the runs of a sweep that share compiled programs, and how they are cut into blocks."""

import math
from collections.abc import Iterator

import numpy as np

from jaxrl_tab.experiments.running import blocks, devices, pacing, programs, recordings
from jaxrl_tab.experiments.running.pairings import Pairing

_FIRST_BLOCK_STEPS = 2**26  # Even a slow agent plays that many within a minute.
_LONGEST_BLOCK_SECONDS = 1.0  # On a CPU, between two opportunities to save.
_SHORTEST_BLOCK_SECONDS = 0.03  # The host's work for a block holds up every core, so it must be a small part of it.


class Group:
    """Some runs, all of pairings with the shape and the platform of `example`."""

    def __init__(self, example: Pairing, runs: np.ndarray) -> None:
        self.example, self.runs = example, runs
        local_devices = devices.local(example.platform)
        n_checkpoints = len(example.schedule.checkpoints)
        self.plays_in_turn = example.outline.backend.is_cpu
        """Whether a block's runs are played one after another, so that its padding costs nothing."""
        self.workers = devices.cores() if self.plays_in_turn and len(local_devices) == 1 else 1
        recorded = sum(map(math.prod, recordings.shapes(example).values()))
        if self.plays_in_turn:
            width_per_device = blocks.width_on_a_cpu(example.outline, n_checkpoints, recorded)
        else:
            runs_per_device = math.ceil(len(runs) / len(local_devices))
            width_per_device = blocks.width(example.outline, n_checkpoints, runs_per_device, local_devices[0], recorded)
        self.width = width_per_device * len(local_devices)
        """The rows that a block's programs take. A block with fewer runs is padded."""
        shape = programs.Shape(
            setup=example.shape,
            fingerprint=example.fingerprint,
            n_checkpoints=n_checkpoints,
            width=self.width,
            devices=local_devices,
        )
        self.programs = programs.of_shape(shape)
        self.timings = self.programs.timings.setdefault(example.schedule.steps, pacing.Timings())

    def prepare(self, compiler: programs.Compiler) -> None:
        """Have the programs made in the background, the slowest first."""
        compiler.prepare(self.programs, "advance", "start")
        if self.example.details:
            compiler.prepare(self.programs, "conclude")

    def blocks(self) -> Iterator[np.ndarray]:
        """The runs of each block."""
        left = self.runs
        while len(left):
            size = min(self._size(len(left)), self.width) if self.plays_in_turn else self.width
            block, left = left[:size], left[size:]
            yield block

    def _size(self, n_left: int) -> int:
        """The runs in a CPU's next block."""
        # A lone worker takes all. Several take about half their share, so that blocks shrink and they end together.
        size = n_left / (2 * self.workers - 1)
        if (seconds := self.timings.seconds_per_run) is None:
            largest = _FIRST_BLOCK_STEPS / self.example.schedule.steps
        else:
            largest = _LONGEST_BLOCK_SECONDS / seconds
            smallest = min(_SHORTEST_BLOCK_SECONDS / seconds, len(self.runs) / self.workers)
            size = max(size, smallest)
        one_for_each_device = len(self.programs.shape.devices)
        return math.ceil(min(size, max(largest, one_for_each_device)))
