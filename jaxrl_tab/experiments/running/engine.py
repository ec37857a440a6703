"""Playing runs in blocks, on every core or every local device.

A run's result depends neither on the other runs in its block nor on where it is paused.
"""

import concurrent.futures
import dataclasses
import threading
import time
from collections.abc import Callable, Iterator, Sequence
from typing import NamedTuple

import jax
import numpy as np
from jax.stages import Compiled
from jaxtyping import Array

from jaxrl_tab import checks
from jaxrl_tab.experiments.running import interrupts, measurements
from jaxrl_tab.experiments.running.groups import Group
from jaxrl_tab.experiments.running.measurements import Columns
from jaxrl_tab.experiments.running.pacing import Pacer
from jaxrl_tab.experiments.running.pairings import Pairing, SetupShape
from jaxrl_tab.experiments.running.programs import Compiler
from jaxrl_tab.simulation import concerns
from jaxrl_tab.simulation.driver import MeasuredRun
from jaxrl_tab.simulation.run import Setup


class _Layout(NamedTuple):
    """Where a block's runs lie among the rows that its programs take.

    The runs are spread evenly, so that every device has some. Each spare row repeats the run before it.
    """

    row_of_run: np.ndarray
    run_in_row: np.ndarray
    """As a place in the block."""

    @classmethod
    def of(cls, n_runs: int, width: int) -> "_Layout":
        row_of_run = np.arange(n_runs) * width // n_runs
        return cls(row_of_run, np.searchsorted(row_of_run, np.arange(width), "right") - 1)


class _Inputs(NamedTuple):
    """What a block's programs read but never change, on the device."""

    pairing_in_row: bytes
    """Blocks that agree in this have the same inputs."""
    setups: Setup
    stops: Array


@dataclasses.dataclass
class Engine:
    """Plays runs of these pairings and seeds, each given by its number."""

    pairings: Sequence[Pairing]
    seeds: np.ndarray
    compiler: Compiler
    on_steps: Callable[[float], None]
    """Told of the steps played since it was last called."""
    on_results: Callable[[np.ndarray, Columns], None]
    """Given finished runs and their results, by one thread at a time."""

    def __post_init__(self) -> None:
        self._stopping, self._lock = threading.Event(), threading.Lock()
        self._last_inputs = threading.local()
        self._overflowed: dict[int, int] = {}
        """The runs that had more phases than their record could hold, and how many."""

    def play(self, runs: np.ndarray) -> None:
        """Play these runs, on all kinds of device at once. On an error or Ctrl-C, work stops after the current call."""
        groups = self._groups(runs)
        queues = []  # One for each worker. The workers of a platform share theirs.
        for platform in dict.fromkeys(group.example.platform for group in groups):
            own = [group for group in groups if group.example.platform == platform]
            queues += [_queue_of_blocks(own)] * own[0].workers
        for group in groups:
            group.prepare(self.compiler)
        with concurrent.futures.ThreadPoolExecutor(len(queues) or 1) as pool:
            try:
                interrupts.wait_for([pool.submit(self._work, queue) for queue in queues])
            finally:
                self._stopping.set()
        if self._overflowed:
            self._replay_overflowed()

    def _groups(self, runs: np.ndarray) -> list[Group]:
        by_program: dict[tuple[str, SetupShape], list[np.ndarray]] = {}
        for pairing, places in self._by_pairing(runs):
            by_program.setdefault((pairing.platform, pairing.shape), []).append(runs[places])
        grouped = [np.concatenate(pieces) for pieces in by_program.values()]
        return [Group(self.pairings[members[0] // len(self.seeds)], members) for members in grouped]

    def _by_pairing(self, runs: np.ndarray) -> list[tuple[Pairing, slice]]:
        """The pairings of some runs that are in rising order, each with the places of its runs."""
        numbers, starts, counts = np.unique(runs // len(self.seeds), return_index=True, return_counts=True)
        return [
            (self.pairings[number], slice(start, start + count))
            for number, start, count in zip(numbers, starts, counts, strict=True)
        ]

    def _work(self, queue: Iterator[tuple[Group, np.ndarray]]) -> None:
        while not self._stopping.is_set():
            with self._lock:
                job = next(queue, None)
            if job is None:
                return
            group, runs = job
            with group.programs.settings():
                self._play_block(runs, group)

    def _play_block(self, runs: np.ndarray, group: Group) -> None:
        start, advance = (self.compiler.get(group.programs, name) for name in ("start", "advance"))
        began, layout = time.perf_counter(), _Layout.of(len(runs), group.width)
        inputs = self._inputs(runs, layout, group)
        started = start(inputs.setups, self._keys(runs)[layout.run_in_row], inputs.stops)
        finished = self._advance_to_the_end(advance, inputs, started, layout, group)
        if finished is None:
            return
        columns = measurements.of_runs(finished, layout.row_of_run, group.example.record)
        if group.example.details:
            columns |= self._details(runs, inputs, finished, layout, group)
        group.timings.seconds_per_run = (time.perf_counter() - began) / len(runs)
        self._hand_over(runs, columns, group.example.phase_capacity)

    def _inputs(self, runs: np.ndarray, layout: _Layout, group: Group) -> _Inputs:
        """Each worker keeps its last ones on the device, since its next block is often of the same pairing."""
        pairing_in_row = runs[layout.run_in_row] // len(self.seeds)
        last = getattr(self._last_inputs, "value", None)
        if last and last.pairing_in_row == pairing_in_row.tobytes():
            return last
        last = self._last_inputs.value = None  # Free the device's memory before taking more.
        numbers, places = np.unique(pairing_in_row, return_inverse=True)
        setups = jax.tree.map(lambda *leaves: _stacked(leaves, places), *(self.pairings[n].setup for n in numbers))
        stops = _stacked([group.example.schedule.stops], places)
        setups, stops = jax.device_put((setups, stops), group.programs.jitted.sharding)
        self._last_inputs.value = _Inputs(pairing_in_row.tobytes(), setups, stops)
        return self._last_inputs.value

    def _keys(self, runs: np.ndarray) -> np.ndarray:
        seeds = self.seeds[runs % len(self.seeds)]
        return np.concatenate([pairing.keys(seeds[places]) for pairing, places in self._by_pairing(runs)])

    def _advance_to_the_end(
        self, advance: Compiled, inputs: _Inputs, measured: MeasuredRun, layout: _Layout, group: Group
    ) -> MeasuredRun | None:
        """Call `advance` until every run has finished. `None` if the sweep stops first."""
        rows = layout.row_of_run
        # Spare rows get no work where that saves time. In lockstep they keep step with the runs that they repeat.
        gets_work = np.isin(np.arange(group.width), rows) | (not group.plays_in_turn)
        pacer, steps_shown = Pacer(group.timings), 0.0
        while not self._stopping.is_set():
            measured, status = advance(inputs.setups, measured, inputs.stops, gets_work * np.int64(pacer.allowance))
            status = jax.tree.map(lambda column: np.asarray(column)[rows], status)  # This waits for the call to end.
            if status.illegal.any():
                raise concerns.illegal_action(group.example.agent)
            if group.example.phase_capacity:
                self._check_size_of_record(measured, rows)
            pacer.note_call()
            steps_played = float(status.time.sum(dtype=np.float64))
            self.on_steps(steps_played - steps_shown)
            steps_shown = steps_played
            if status.is_finished.all():
                return measured
        return None

    def _check_size_of_record(self, measured: MeasuredRun, rows: np.ndarray) -> None:
        """Stop as soon as the phases so far are too many to keep, and not only after the runs."""
        n_runs, n_phases = len(self.pairings) * len(self.seeds), int(np.asarray(measured.run.phases)[rows].max())
        n_fields = len(jax.tree.leaves(measured.run.record))
        checks.table("the record of phases (runs x phases x fields)", n_runs, n_phases, n_fields)

    def _details(
        self, runs: np.ndarray, inputs: _Inputs, finished: MeasuredRun, layout: _Layout, group: Group
    ) -> Columns:
        conclusion = self.compiler.get(group.programs, "conclude")(inputs.setups, finished)
        learned, visits = (np.asarray(column)[layout.row_of_run] for column in conclusion)
        pieces = [
            measurements.details(pairing, learned=learned[places], visits=visits[places])
            for pairing, places in self._by_pairing(runs)
        ]
        return {name: np.concatenate([piece[name] for piece in pieces]) for name in pieces[0]}

    def _hand_over(self, runs: np.ndarray, columns: Columns, phase_capacity: int) -> None:
        """Pass on a block's results, apart from the runs whose record of phases overflowed."""
        overflowed = {}
        if phase_capacity:
            phases = columns["phases"][:, -1]
            fits = phases <= phase_capacity
            overflowed = dict(zip(runs[~fits].tolist(), phases[~fits].tolist(), strict=True))
            runs, columns = runs[fits], {name: column[fits] for name, column in columns.items()}
        with self._lock:
            self._overflowed |= overflowed
            if len(runs):
                self.on_results(runs, columns)

    def _replay_overflowed(self) -> None:
        """Recording changes no bit, so the same runs come again. One capacity for all lets them share programs."""
        capacity = max(self._overflowed.values())
        pairings = [
            pairing.with_phase_capacity(capacity) if pairing.phase_capacity else pairing for pairing in self.pairings
        ]
        engine = dataclasses.replace(self, pairings=pairings, on_steps=lambda _: None)  # Their steps have been shown.
        engine.play(np.array(sorted(self._overflowed)))


def _queue_of_blocks(groups: list[Group]) -> Iterator[tuple[Group, np.ndarray]]:
    """Each block is cut only when a worker asks for it, so that its size can follow the timings so far."""
    for group in groups:
        for runs in group.blocks():
            yield group, runs


def _stacked(leaves: Sequence[np.ndarray], places: np.ndarray) -> np.ndarray:
    """For each row, the leaf at its place. A single leaf is not copied."""
    if len(leaves) == 1:
        return np.broadcast_to(leaves[0], (len(places), *leaves[0].shape))
    return np.stack(leaves)[places]
