"""Runs in blocks, on every core or every local device, with the clock pacing the calls.

A run pauses only where that changes no bit, so its result depends neither on its neighbours nor on the pace.
"""

import concurrent.futures
import dataclasses
import itertools
import threading
import time
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import jax
import numpy as np

from jaxrl_tab import checks
from jaxrl_tab.experiments import interrupts, recordings
from jaxrl_tab.experiments.cells import Cell
from jaxrl_tab.experiments.groups import Group
from jaxrl_tab.experiments.programs import Compiler
from jaxrl_tab.planning import evaluation, policies
from jaxrl_tab.primitives import compiling
from jaxrl_tab.simulation import concerns
from jaxrl_tab.simulation.driver import MeasuredRun

_CALL_SECONDS = 0.3  # Between two chances to show progress and to stop.


@dataclasses.dataclass
class Engine:
    """Plays runs, each given as cell index * number of seeds + seed index."""

    cells: Sequence[Cell]
    seeds: np.ndarray
    compiler: Compiler
    on_steps: Callable[[float], None]
    on_results: Callable[[np.ndarray, dict[str, np.ndarray]], None]
    """Called from one thread at a time."""

    def __post_init__(self) -> None:
        self._stopping, self._lock = threading.Event(), threading.Lock()
        self._cramped: dict[int, int] = {}
        """The runs that had more phases than their record had room for, and how many."""

    def play(self, runs: np.ndarray) -> None:
        """Play these runs, on all kinds of device at once. On an error or Ctrl-C, work stops after the current call."""
        by_shape: dict[Any, list[np.ndarray]] = {}
        for part in self._by_cell(runs):
            by_shape.setdefault((self._cell(part[0]).platform, self._cell(part[0]).shape), []).append(part)
        groups = [Group(self._cell(parts[0][0]), np.concatenate(parts)) for parts in by_shape.values()]
        queues = []
        for platform in dict.fromkeys(group.example.platform for group in groups):
            own = [group for group in groups if group.example.platform == platform]
            queues += [((group, block) for group in own for block in group.blocks())] * own[0].workers
        for group in groups:
            group.prepare(self.compiler)
        with concurrent.futures.ThreadPoolExecutor(len(queues) or 1) as pool:
            try:
                interrupts.wait_for([pool.submit(self._work, queue) for queue in queues])
            finally:
                self._stopping.set()
        if self._cramped:
            # Recording changes no bit, so the same runs come again. One room for all lets them share programs.
            room = max(self._cramped.values())
            cells = [cell.with_room(room) if cell.room else cell for cell in self.cells]
            dataclasses.replace(self, cells=cells, on_steps=lambda _: None).play(np.array(sorted(self._cramped)))

    def _work(self, queue: Iterator[tuple[Group, np.ndarray]]) -> None:
        placed: dict[Any, Any] = {}
        while not self._stopping.is_set():
            with self._lock:
                group, block = next(queue, (None, None))
            if group is None or block is None:
                return
            with group.programs.settings():
                self._play_block(block, group, placed)

    def _cell(self, run: int) -> Cell:
        return self.cells[run // len(self.seeds)]

    def _by_cell(self, runs: np.ndarray) -> list[np.ndarray]:
        return np.split(runs, np.flatnonzero(np.diff(runs // len(self.seeds))) + 1) if len(runs) else []

    def _play_block(self, block: np.ndarray, group: Group, placed: dict[Any, Any]) -> None:
        """`placed` keeps the last block's setups on the device, since the next is often of the same cell."""
        parts, start = self._by_cell(block), self.compiler.get(group.programs, "start")
        advance, began = self.compiler.get(group.programs, "advance"), time.perf_counter()
        cells, sizes = [self._cell(part[0]) for part in parts], [len(part) for part in parts]
        # The runs are spread evenly, so that every device has some. The gaps repeat them.
        rows = np.arange(len(block)) * group.width // len(block)
        copied = np.searchsorted(rows, np.arange(group.width), "right") - 1
        owner = np.repeat(np.arange(len(parts)), sizes)[copied]
        content = tuple(map(id, cells)), owner.tobytes()
        if content not in placed:
            placed.clear()
            setups = jax.tree.map(lambda *leaves: _stacked(leaves, owner), *(cell.setup for cell in cells))
            stops = _stacked([cells[0].schedule.stops], owner)
            placed[content] = jax.device_put((setups, stops), group.programs.jitted.sharding)
        setups, stops = placed[content]
        keys = [cell.keys(self.seeds[part % len(self.seeds)]) for cell, part in zip(cells, parts, strict=True)]
        measured = start(setups, np.concatenate(keys)[copied], stops)
        measured = self._finish(
            group, lambda measured, allowance: advance(setups, measured, stops, allowance), measured, rows
        )
        if measured is None:
            return

        readings, failures = jax.tree.map(
            lambda leaf: np.asarray(leaf)[rows], (measured.readings, measured.run.failures)
        )
        columns = {name: report.astype(np.float64) for name, report in readings.reports.items()}
        columns |= {name: column for name, column in readings._asdict().items() if isinstance(column, np.ndarray)}
        columns["planner_failures"] = failures
        if cells[0].details:
            conclude = self.compiler.get(group.programs, "conclude")
            learned, visits = (np.asarray(table)[rows] for table in conclude(setups, measured))
            details = [
                _details(cell, learned[part], visits[part]) for cell, part in zip(cells, _slices(sizes), strict=True)
            ]
            columns |= {name: np.concatenate([part[name] for part in details]) for name in details[0]}
        if "agent_state" in cells[0].record:
            columns |= recordings.state_columns(measured.run.agent_state, rows)
        cramped = {}
        if measured.run.record:
            phases = readings.phases[:, -1]
            fits = phases <= cells[0].room
            columns |= recordings.phase_columns(measured.run.record, phases * fits, rows)
            cramped = dict(zip(block[~fits].tolist(), phases[~fits].tolist(), strict=True))
            block, columns = block[fits], {name: column[fits] for name, column in columns.items()}
        group.pace.seconds_per_run = (time.perf_counter() - began) / len(rows)
        with self._lock:
            self._cramped |= cramped
            if len(block):
                self.on_results(block, columns)

    def _finish(
        self, group: Group, advance: Callable[..., Any], measured: MeasuredRun, rows: np.ndarray
    ) -> MeasuredRun | None:
        """Advance a block to its end in calls of about `_CALL_SECONDS`. `None` if the sweep stops first."""
        plays = np.isin(np.arange(group.width), rows) | (not group.in_turn)
        allowance, spent, shown, began = group.pace.first_allowance, 0.0, 0.0, time.perf_counter()
        while not self._stopping.is_set():
            clock = time.perf_counter()
            measured, status = advance(measured, plays * np.int64(allowance))
            times, is_finished, illegal = (np.asarray(column)[rows] for column in status)
            if illegal.any():
                raise concerns.illegal_action(group.example.agent)
            if group.example.room:
                sizes = len(self.cells) * len(self.seeds), int(np.max(np.asarray(measured.run.phases)[rows]))
                checks.table(
                    "the record of phases (runs x phases x fields)", *sizes, len(jax.tree.leaves(measured.run.record))
                )
            now, played = time.perf_counter(), float(times.sum(dtype=np.float64))
            self.on_steps(played - shown)
            if now - began < 3 * _CALL_SECONDS:
                group.pace.first_allowance = max(group.pace.first_allowance, spent + allowance)
            elif not spent and now - clock > 10 * _CALL_SECONDS:
                group.pace.first_allowance = max(1, group.pace.first_allowance / 4)
            if is_finished.all():
                return measured
            spent, shown = spent + allowance, played
            allowance = max(1, allowance * np.clip(_CALL_SECONDS / (now - clock), 0.5, 32))
        return None


def _stacked(leaves: Sequence[np.ndarray], owner: np.ndarray) -> np.ndarray:
    """For each run, its cell's leaf."""
    return np.broadcast_to(leaves[0], (len(owner), *leaves[0].shape)) if len(leaves) == 1 else np.stack(leaves)[owner]


def _details(cell: Cell, learned: np.ndarray, visits: np.ndarray) -> dict[str, np.ndarray]:
    """The final policies and visits of some runs, with each policy's exact suboptimality."""
    mdp, horizon = cell.environment.final_model, cell.schedule.horizon
    with compiling.on_host(float64=True):
        losses = [float(evaluation.suboptimality(mdp, policy, horizon=horizon)) for policy in learned]
    if horizon is not None and policies.is_stationary(learned[0]):
        learned = np.repeat(learned[:, None], horizon, 1)
    columns = {"suboptimality": np.array(losses), "visits": visits}
    if policies.is_deterministic(learned):
        return columns | {"policy": learned.astype(np.int32)}
    return columns | {"policy": learned.argmax(-1).astype(np.int32), "action_probabilities": learned}


def _slices(sizes: list[int]) -> list[slice]:
    return list(itertools.starmap(slice, itertools.pairwise([0, *itertools.accumulate(sizes)])))
