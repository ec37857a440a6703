"""A group: the runs of a sweep that share compiled programs, and how they are cut into blocks."""

import math
from collections.abc import Iterator

import numpy as np

from jaxrl_tab.experiments import blocks, devices, programs, recordings
from jaxrl_tab.experiments.cells import Cell

_FIRST_BLOCK_STEPS = 2**26  # Even a slow agent plays that many within a minute.
_LONGEST_BLOCK_SECONDS = 1.0  # On a CPU, between two chances to save.
_SHORTEST_BLOCK_SECONDS = 0.03  # The host's work for a block holds up every core, so it must be a small part of it.


class Group:
    """Some runs, all of cells with the shape and the platform of `example`."""

    def __init__(self, example: Cell, runs: np.ndarray) -> None:
        self.example, self.runs, own = example, runs, devices.local(example.platform)
        n_checkpoints = len(example.schedule.checkpoints)
        self.in_turn = example.outline.backend.is_cpu
        """Whether a block's runs are played one after another, so that its padding costs nothing."""
        self.workers = devices.cores() if self.in_turn and len(own) == 1 else 1
        recorded = sum(map(math.prod, recordings.shapes(example).values()))
        if self.in_turn:
            each = blocks.width_on_a_cpu(example.outline, n_checkpoints, recorded)
        else:
            each = blocks.width(example.outline, n_checkpoints, math.ceil(len(runs) / len(own)), own[0], recorded)
        self.width = each * len(own)
        is_episodic = example.schedule.horizon is not None
        shape = programs.Shape(example.shape, example.fingerprint, is_episodic, n_checkpoints, self.width, own)
        self.programs = programs.of_shape(shape)
        self.pace = self.programs.paces.setdefault(example.schedule.steps, programs.Pace())

    def prepare(self, compiler: programs.Compiler) -> None:
        """Have the programs made in the background, the slowest first."""
        compiler.prepare(self.programs, "advance", "start", *["conclude"] * self.example.details)

    def blocks(self) -> Iterator[np.ndarray]:
        """The runs of each block."""
        left = self.runs
        while len(left):
            size = min(self._size(len(left)), self.width) if self.in_turn else self.width
            block, left = left[:size], left[size:]
            yield block

    def _size(self, left: int) -> int:
        """Blocks shrink towards the end, so that the cores finish together."""
        size, seconds = left / (2 * self.workers - 1), self.pace.seconds_per_run
        if seconds is None:
            most = _FIRST_BLOCK_STEPS / self.example.schedule.steps
        else:
            most = _LONGEST_BLOCK_SECONDS / seconds
            size = max(size, min(_SHORTEST_BLOCK_SECONDS / seconds, len(self.runs) / self.workers))
        return math.ceil(min(size, max(most, len(self.programs.shape.devices))))
