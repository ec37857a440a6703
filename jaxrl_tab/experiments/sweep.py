"""Many seeds of many agents on many models."""

import contextlib
import dataclasses
import itertools
import json
import math
import os
import warnings
from collections.abc import Callable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

import jax
import numpy as np
import xarray as xr

from jaxrl_tab import checks
from jaxrl_tab.agents import Agent, PhasedAgent
from jaxrl_tab.experiments import coordinates, devices, hosts, interrupts, recordings, results, variables
from jaxrl_tab.experiments.cells import Cell, Environment, Traced, naming
from jaxrl_tab.experiments.engine import Engine
from jaxrl_tab.experiments.groups import Group
from jaxrl_tab.experiments.programs import Compiler
from jaxrl_tab.experiments.store import SavedWorkWarning, Store
from jaxrl_tab.experiments.tally import Rows, Tally
from jaxrl_tab.formats import files
from jaxrl_tab.mdp import Model, changing
from jaxrl_tab.simulation.concerns import JaxrlTabWarning
from jaxrl_tab.simulation.methods import PRECISIONS
from jaxrl_tab.simulation.recording import recordable, usual_room
from jaxrl_tab.simulation.schedule import Schedule, check_rewards

_PROGRAMS_MADE_EARLY = 8  # Before it is known which of them this shard or host needs.


def sweep(
    envs: Mapping[str, Model],
    agents: Mapping[str, Agent],
    *,
    seeds: Any,
    steps: int | None = None,
    horizon: int | None = None,
    episodes: int | None = None,
    checkpoints: Any = None,
    epsilon: float | None = None,
    details: bool = False,
    record: Sequence[str] = (),
    precision: str = "auto",
    device: str = "auto",
    out: str | os.PathLike | None = None,
    overwrite: bool = False,
    shard: tuple[int, int] | None = None,
    progress: bool | None = None,
) -> xr.Dataset:
    """Run every agent on every model with every seed, on all cores or local devices.

    The result has `regret`, `pseudo_regret`, `gap_regret` and `phases` over (env, agent, seed, step or episode),
    exact and in float64. Failed planners and models that do not communicate show in it, and raise a
    `JaxrlTabWarning`. After `jax.distributed.initialize`, every host calls this alike and gets the whole result.

    Args:
        envs: Models by name. A stack is a family, whose members are named `name[0]`, `name[1]` and so on.
        agents: Agents by name.
        seeds: A count, for 0 to n - 1, or a sequence of distinct integers.
        steps: The length of average-reward runs.
        horizon: The steps in each episode of episodic runs. Staged models know their own.
        episodes: The length of episodic runs.
        checkpoints: How many, or a sequence of steps or episodes. The end is always one.
        epsilon: Add `bad_episodes`, the count of episodes whose policy loses more than this.
        details: Add each run's final `policy`, its exact `suboptimality`, and the `visits` to each pair.
        record: Any of "visits" (at each checkpoint, as `visits_over_time`), "reports" (those that are arrays),
            "phases" (a `PhaseRecord`, as `phase_record_start` and so on) and "agent_state" (at the end).
        precision: Of learning: "float32", "float64", or "auto" for float32 only where that gives the same law.
        device: "cpu", "gpu" or "tpu". With "auto", each agent and shape of model runs where that should be faster,
            or where its saved runs were played. The result records the choice.
        out: A netCDF file. Finished runs are saved as they come, and the same call resumes from them. A file
            that holds some of this sweep is extended.
        overwrite: Replace `out`, and any unfinished work on it, even if that is another study's.
        shard: (i, n): play only the i-th of n shares of the runs. `merge` joins the n results.
        progress: Whether to show a progress bar; by default in terminals and notebooks.
    """
    if episodes is not None and isinstance(envs, Mapping):
        horizon = changing.horizon_of(envs.values(), horizon)
    schedule = Schedule.of(steps, horizon, episodes, checkpoints)
    return Sweep(envs, agents, seeds, schedule, epsilon, details, precision, record).run(
        out, overwrite, shard, progress, device
    )


@dataclasses.dataclass
class Sweep:
    """A sweep whose arguments have all been checked."""

    envs: Mapping[str, Model]
    agents: Mapping[str, Agent]
    seeds: Any
    schedule: Schedule
    epsilon: float | None
    details: bool
    precision: str
    record: Sequence[str] = ()
    family_parameters: Mapping[str, Mapping[str, Any]] = dataclasses.field(default_factory=dict)
    while_compiling: Callable[[], Any] = lambda: None
    """Work of the caller's that can be done as the first program compiles."""
    described: Mapping[str, Any] = dataclasses.field(default_factory=dict)
    """Keys of the study file that the result records, where labels alone would not repeat the study."""
    agents_by_family: Mapping[str, Sequence[Agent]] = dataclasses.field(default_factory=dict)
    """What plays under the names of `agents` on a family, if tuning has chosen that."""
    coordinates: Mapping[str, Any] = dataclasses.field(default_factory=dict)
    """Further coordinates of the result."""

    def __post_init__(self) -> None:
        for kind, named in ("envs", self.envs), ("agents", self.agents):
            if not (isinstance(named, Mapping) and named and all(isinstance(name, str) for name in named)):
                raise ValueError(f"{kind} must be a mapping from names (strings) to at least one of them")
        for agent in self.agents.values():
            self.schedule.check(agent, self.epsilon)
        checks.choice("precision", self.precision, PRECISIONS)
        if not isinstance(self.details, bool):
            raise ValueError(f"details must be true or false, not {self.details!r}")
        if not isinstance(self.record, list | tuple):
            raise ValueError(f"record must be a list of any of {', '.join(variables.RECORDINGS)}, not {self.record!r}")
        for name in self.record:
            checks.choice("an entry of record", name, variables.RECORDINGS)
        self.record = tuple(name for name in variables.RECORDINGS if name in self.record)
        is_phased = any(isinstance(agent, PhasedAgent) for agent in self.agents.values())
        if "phases" in self.record and not (is_phased and self.schedule.horizon is None):
            raise ValueError("recording phases needs a phased agent in the average-reward setting")
        self.seeds, self.environments = (_seeds(self.seeds), Environment.all_of(self.envs, self.schedule))
        for (name, model), agent in itertools.product(self.envs.items(), self.agents.values()):
            with naming(name):
                check_rewards(agent, model)
        sizes = len(self.environments), len(self.agents), len(self.seeds)
        self.n_runs = checks.count(
            "the number of runs (models x agents x seeds)", int(np.prod(sizes)), high=checks.MAX_RUNS
        )
        checks.table("the result (runs x checkpoints)", self.n_runs, len(self.schedule.checkpoints))

    def run(self, out: Any, overwrite: bool, shard: Any, progress: bool | None, device: str) -> xr.Dataset:
        """Play whatever is not saved yet, and gather the result."""
        index, count = (0, 1) if shard is None else _shard(shard)
        devices.check(device)
        with contextlib.ExitStack() as claim, interrupts.never_swallowed(), hosts.together():
            if out is not None:
                files.check_writable(Path(out))
            with jax.enable_x64(True):
                cells, tally, store = self._cells(), Tally(self.n_runs), None
                reports = {name for cell in cells for name in cell.traced.reports}  # Checked before any run.
                reports.update(recordings.checked_names(cells, self.n_runs))
                compiler = claim.enter_context(contextlib.closing(Compiler()))
                is_all_on_cpu = "cpu" in (device, devices.accelerator()) and cells[0].outline.backend.is_cpu
                if is_all_on_cpu and not (out and Path(out).exists()):  # The models are solved while these compile.
                    for cell in list({cell.shape: cell for cell in cells}.values())[:_PROGRAMS_MADE_EARLY]:
                        Group(cell, np.arange(1)).prepare(compiler)
                frame = self._frame(cells, None if shard is None else f"{index}/{count}")
                hosts.check_agreement(frame)
                if out is not None:
                    store = Store(Path(out), frame, cells, tally, reports, overwrite)
                    claim.enter_context(store.claimed(lock=jax.process_index() == 0))
                    store.resume()
                saved = [store.saved_provenances(cell) if store else [] for cell in range(len(cells))]
                cells = devices.place(
                    cells, len(self.seeds), device, [[run.platform for run in runs] for runs in saved]
                )
                to_play, supplied = hosts.deal(_shards(len(cells), len(self.seeds), count) == index, tally)
                self.while_compiling()
                self._play(cells, to_play, compiler, tally, store, progress)
            hosts.share(tally, np.concatenate([supplied, to_play]))
            data = store.save() if store and jax.process_index() == 0 else results.to_dataset(tally, frame)
            if store:
                hosts.wait_for_all()
                store.drop_parts()
        for message in store.notes if store else ():
            warnings.warn(message, SavedWorkWarning, stacklevel=3)
        for message in results.concerns(data):
            warnings.warn(message, JaxrlTabWarning, stacklevel=3)
        return data

    def _cells(self) -> list[Cell]:
        traced: dict[Any, Traced] = {}
        host = devices.host()
        settings = self.schedule, self.epsilon, self.details, self.precision, host, traced, self.record
        cells = [
            Cell(env, agent, *settings)
            for env in self.environments
            for agent in self.agents_by_family.get(env.family, self.agents.values())
        ]
        if "phases" not in self.record:
            return cells
        rooms = {shape: _room_for_phases(cell) for shape, cell in {cell.shape: cell for cell in cells}.items()}
        return [cell.with_room(rooms[cell.shape]) for cell in cells]

    def _play(
        self,
        cells: list[Cell],
        runs: np.ndarray,
        compiler: Compiler,
        tally: Tally,
        store: Store | None,
        progress: bool | None,
    ) -> None:
        def on_results(runs: np.ndarray, columns: dict[str, np.ndarray]) -> None:
            # The runs of a block share a device and a precision.
            rows = Rows(columns, np.zeros(len(runs), int), [cells[runs[0] // len(self.seeds)].provenance])
            tally.add(runs, rows)
            if store:
                store.writer.add(runs, rows)

        if store and len(runs):
            store.writer.begin()
        with _progress_bar(len(runs), self.schedule.steps, progress) as on_steps:
            try:
                Engine(cells, self.seeds, compiler, on_steps, on_results).play(runs)
            finally:
                if store:
                    store.writer.flush()

    def _frame(self, cells: list[Cell], shard: str | None) -> xr.Dataset:
        """The result's coordinates and attributes."""
        schedule = self.schedule
        has_tables = self.details or "visits" in self.record
        coords = coordinates.describe(
            self.environments, self.agents, self.seeds, schedule, self.family_parameters, has_tables
        )
        coords |= self.coordinates
        coords["agent_digest"] = (
            ("env", "agent"),
            np.reshape([cell.digest for cell in cells], (len(self.environments), -1)),
        )
        length = (
            {"steps": schedule.length}
            if schedule.horizon is None
            else {"horizon": schedule.horizon, "episodes": schedule.length}
        )
        counted = np.array_equal(self.seeds, np.arange(len(self.seeds)))
        study = {
            "envs": list(self.envs),
            "agents": list(self.agents),
            "seeds": len(self.seeds) if counted else self.seeds.tolist(),
            **length,
            "checkpoints": schedule.checkpoints,
            "epsilon": None if self.epsilon is None else float(self.epsilon),
            "details": self.details,
            "precision": self.precision,
            **({"record": self.record} if self.record else {}),
            **self.described,
        }
        attrs = {"format": results.FORMAT, "format_version": results.FORMAT_VERSION, "study": json.dumps(study)}
        return xr.Dataset(coords=coords, attrs=attrs | length | ({"shard": shard} if shard else {}))


def _room_for_phases(cell: Cell) -> int:
    """A first guess. A run that needs more is played again."""
    if not isinstance(cell.agent, PhasedAgent):
        return 0
    with naming(cell.environment.label):
        model = recordable(cell.environment.mdp)
    return cell.schedule.steps if cell.plans_every_episode else usual_room(model, cell.schedule.steps)


def _seeds(seeds: Any) -> np.ndarray:
    if not isinstance(seeds, range) and np.ndim(seeds) == 0:
        return np.arange(checks.count("seeds", seeds, high=checks.MAX_RUNS), dtype=np.int64)
    checks.count("the number of seeds", len(seeds), high=checks.MAX_RUNS)
    listed = [checks.count("a seed", seed, 0, checks.MAX_SEED) for seed in seeds]
    checks.distinct("seed", listed)
    return np.array(listed, np.int64)


def _shard(shard: Any) -> tuple[int, int]:
    checks.shape("shard, which is (index, count),", shard, (2,))
    count = checks.count("the number of shards", shard[1], high=checks.MAX_RUNS)
    return checks.count("the shard's index", shard[0], 0, count - 1), count


def _shards(n_cells: int, n_seeds: int, count: int) -> np.ndarray:
    """The shard of each run. Runs are dealt seed by seed, so more seeds move no run to another shard."""
    # With no factor in common, every cell passes through all the shards, and a slow agent is shared by all.
    stride = next(stride for stride in itertools.count(n_cells) if math.gcd(stride, count) == 1)
    return (np.arange(n_cells)[:, None] + stride * np.arange(n_seeds)).ravel() % count


@contextlib.contextmanager
def _progress_bar(n_runs: int, steps: int, wanted: bool | None) -> Iterator[Callable[[float], None]]:
    from rich import console, progress

    screen = console.Console(stderr=True)
    if screen.is_jupyter:  # Drawn as in a terminal, the bar needs no widgets.
        screen = console.Console(force_jupyter=False, force_terminal=True)
    if not (n_runs and (screen.is_terminal if wanted is None else wanted)):
        yield lambda _: None
        return
    with progress.Progress(
        *progress.Progress.get_default_columns(), "left", console=screen, transient=wanted is None
    ) as bar:
        task = bar.add_task(f"{n_runs:,} runs", total=n_runs * steps)
        yield lambda played: bar.advance(task, played)
