"""Many seeds of many agents on many models."""

import contextlib
import dataclasses
import itertools
import os
import warnings
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import Any

import jax
import numpy as np
import xarray as xr

from jaxrl_tab import checks
from jaxrl_tab.agents import Agent, PhasedAgent
from jaxrl_tab.experiments.describing.seeds import checked_seeds
from jaxrl_tab.experiments.running import devices, frames, hosts, interrupts, recordings, shards
from jaxrl_tab.experiments.running.engine import Engine
from jaxrl_tab.experiments.running.environments import Environment, naming
from jaxrl_tab.experiments.running.groups import Group
from jaxrl_tab.experiments.running.pairings import AgentTrace, Pairing, SetupShape, one_of_each_shape
from jaxrl_tab.experiments.running.programs import Compiler
from jaxrl_tab.experiments.running.progress import progress_bar
from jaxrl_tab.experiments.storing import caveats, results, variables
from jaxrl_tab.experiments.storing.run_table import Rows, RunTable
from jaxrl_tab.experiments.storing.store import SavedWorkWarning, Store
from jaxrl_tab.formats import files
from jaxrl_tab.mdp import Model, changing
from jaxrl_tab.simulation.concerns import JaxrlTabWarning
from jaxrl_tab.simulation.methods import PRECISIONS
from jaxrl_tab.simulation.recording import recordable, usual_capacity
from jaxrl_tab.simulation.schedule import Schedule, check_rewards

_PROGRAMS_MADE_EARLY = 8  # Before it is known which of them this shard or host needs.


def sweep(
    envs: Mapping[str, Model],
    agents: Mapping[str, Agent],
    *,
    seeds: int | Sequence[int],
    steps: float | None = None,
    horizon: int | None = None,
    episodes: float | None = None,
    checkpoints: int | Sequence[float] | None = None,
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

    All agents get the same random numbers for a model and a seed, so they can be compared in pairs. Failed planners
    and models that do not communicate show in the result, and raise a `JaxrlTabWarning`. After
    `jax.distributed.initialize`, every host calls this alike and gets the whole result.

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

    Returns:
        An xarray Dataset. Over the axes (env, agent, seed, step or episode) it has `regret`, `pseudo_regret` and
        `gap_regret`, in float64 and in the model's units, and `phases`; `RunResult` defines them. For each run it has
        `planner_failures` and `provenance`. Each scalar that an agent reports is a variable too. Whatever a run
        lacks, such as the states of a larger model, is NaN, or -1 in an integer.

    Raises:
        ValueError: If an argument is invalid, an agent does not suit the setting or a model, or an agent chooses an
            action that is not allowed.
        TypeError: If an agent is no instance of `PhasedAgent` or `StepAgent`.
        FileExistsError: If `out` holds runs that would be lost.
        OSError: If `out` cannot be written, or another process is writing it.

    Examples:
        >>> envs = {"river": jt.envs.riverswim()}
        >>> agents = {"usual": jt.agents.UCRL2(), "bold": jt.agents.UCRL2(scale=0.1)}
        >>> data = jt.sweep(envs, agents, seeds=4, steps=100)
        >>> data["regret"].dims
        ('env', 'agent', 'seed', 'step')
        >>> data["regret"].sel(env="river", agent="bold", step=100).shape  # One number for each seed.
        (4,)
    """
    if episodes is not None and isinstance(envs, Mapping):
        horizon = changing.horizon_of(envs.values(), horizon)
    schedule = Schedule.of(steps, horizon, episodes, checkpoints)
    checked = Sweep(envs, agents, seeds, schedule, epsilon=epsilon, details=details, precision=precision, record=record)
    return checked.run(out=out, overwrite=overwrite, shard=shard, progress=progress, device=device)


@dataclasses.dataclass
class Sweep:
    """A sweep whose arguments have all been checked."""

    envs: Mapping[str, Model]
    agents: Mapping[str, Agent]
    seeds: Any
    """As the user gave them, until `__post_init__` makes an array of them."""
    schedule: Schedule
    epsilon: float | None
    details: bool
    precision: str
    record: Sequence[str] = ()
    family_parameters: Mapping[str, Mapping[str, Any]] = dataclasses.field(default_factory=dict)
    """The parameters that each family was built with, which become coordinates."""
    while_compiling: Callable[[], object] = lambda: None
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
        self.record = _checked_recordings(self.record)
        is_phased = any(isinstance(agent, PhasedAgent) for agent in self.agents.values())
        if "phases" in self.record and not (is_phased and self.schedule.horizon is None):
            raise ValueError("recording phases needs a phased agent in the average-reward setting")
        self.seeds = checked_seeds(self.seeds)
        self.environments = Environment.all_of(self.envs, self.schedule)
        for (name, model), agent in itertools.product(self.envs.items(), self.agents.values()):
            with naming(name):
                check_rewards(agent, model)
        n_runs = len(self.environments) * len(self.agents) * len(self.seeds)
        self.n_runs = checks.count("the number of runs (models x agents x seeds)", n_runs, high=checks.MAX_RUNS)
        checks.table("the result (runs x checkpoints)", self.n_runs, len(self.schedule.checkpoints))

    def run(
        self,
        *,
        out: str | os.PathLike | None,
        overwrite: bool,
        shard: tuple[int, int] | None,
        progress: bool | None,
        device: str,
    ) -> xr.Dataset:
        """Play whatever is not saved yet, and gather the result. The arguments are those of `sweep`."""
        own_shard = None if shard is None else shards.Shard.checked(shard)
        path = None if out is None else Path(out)
        devices.check(device)
        with contextlib.ExitStack() as cleanup, interrupts.never_swallowed(), hosts.together():
            if path:
                files.check_writable(path)
            with jax.enable_x64(True):
                # Check what the agents report, and describe the result.
                pairings, table, store = self._pairings(), RunTable(self.n_runs), None
                reports = {name for pairing in pairings for name in pairing.agent_trace.reports}
                reports.update(recordings.checked_names(pairings, self.n_runs))
                compiler = cleanup.enter_context(contextlib.closing(Compiler()))
                if not (path and path.exists()):
                    _start_compiling(pairings, device, compiler)  # Meanwhile, the frame solves the models.
                frame = self._frame(pairings, own_shard)
                hosts.check_agreement(frame)

                # Take in what is saved.
                if path:
                    requests = [pairing.request for pairing in pairings]
                    store = Store(path, frame, requests, table, reports=reports, overwrite=overwrite)
                    cleanup.enter_context(store.claimed(lock=jax.process_index() == 0))
                    store.resume()

                # Play this process's share of the rest.
                pairings = devices.place(pairings, len(self.seeds), device, _saved_platforms(store, len(pairings)))
                share = hosts.deal((own_shard or shards.WHOLE).holds(len(pairings), len(self.seeds)), table)
                self.while_compiling()
                self._play(pairings, share.to_play, compiler, table, store, progress)

            hosts.share(table, np.concatenate([share.saved_here, share.to_play]))
            data = store.save() if store and jax.process_index() == 0 else results.to_dataset(table, frame)
            if store:
                hosts.wait_for_all()
                store.drop_parts()
        for message in store.notes if store else ():
            warnings.warn(message, SavedWorkWarning, stacklevel=3)
        for message in caveats.of_result(data):
            warnings.warn(message, JaxrlTabWarning, stacklevel=3)
        return data

    def _pairings(self) -> list[Pairing]:
        """Every agent on every model, all on the host until `devices.place` has chosen."""
        traces: dict[SetupShape, AgentTrace] = {}
        host = devices.host()
        pairings = [
            Pairing(
                environment,
                agent,
                self.schedule,
                epsilon=self.epsilon,
                details=self.details,
                precision=self.precision,
                platform=host,
                traces_by_shape=traces,
                record=self.record,
            )
            for environment in self.environments
            for agent in self.agents_by_family.get(environment.family, self.agents.values())
        ]
        if "phases" not in self.record:
            return pairings
        capacities = {pairing.shape: _phase_capacity(pairing) for pairing in one_of_each_shape(pairings)}
        return [pairing.with_phase_capacity(capacities[pairing.shape]) for pairing in pairings]

    def _play(
        self,
        pairings: list[Pairing],
        runs: np.ndarray,
        compiler: Compiler,
        table: RunTable,
        store: Store | None,
        progress: bool | None,
    ) -> None:
        def on_results(runs: np.ndarray, columns: dict[str, np.ndarray]) -> None:
            # The runs of a block share a device and a precision.
            rows = Rows(columns, np.zeros(len(runs), int), [pairings[runs[0] // len(self.seeds)].provenance])
            table.add(runs, rows)
            if store:
                store.writer.add(runs, rows)

        if store and len(runs):
            store.writer.begin()
        with progress_bar(len(runs), self.schedule.steps, wanted=progress) as on_steps:
            try:
                Engine(pairings, self.seeds, compiler, on_steps=on_steps, on_results=on_results).play(runs)
            finally:
                if store:
                    store.writer.flush()

    def _frame(self, pairings: list[Pairing], shard: shards.Shard | None) -> xr.Dataset:
        """The result's coordinates and attributes."""
        has_tables = self.details or "visits" in self.record
        coords = frames.coordinates(
            self.environments, self.agents, self.seeds, self.schedule, self.family_parameters, has_tables=has_tables
        )
        digests = np.reshape([pairing.digest for pairing in pairings], (len(self.environments), -1))
        coords |= {**self.coordinates, "agent_digest": (("env", "agent"), digests)}
        options = {
            "epsilon": None if self.epsilon is None else float(self.epsilon),
            "details": self.details,
            "precision": self.precision,
            **({"record": self.record} if self.record else {}),
            **self.described,
        }
        attrs = frames.attributes(list(self.envs), list(self.agents), self.seeds, self.schedule, options)
        return xr.Dataset(coords=coords, attrs=attrs | ({"shard": str(shard)} if shard else {}))


def _checked_recordings(record: Sequence[str]) -> tuple[str, ...]:
    """In a fixed order, so that equal requests are saved alike."""
    if not isinstance(record, list | tuple):
        raise ValueError(f"record must be a list of any of {', '.join(variables.RECORDINGS)}, not {record!r}")
    for name in record:
        checks.choice("an entry of record", name, variables.RECORDINGS)
    return tuple(name for name in variables.RECORDINGS if name in record)


def _start_compiling(pairings: list[Pairing], device: str, compiler: Compiler) -> None:
    """Begin the first few programs in the background, if they are for a CPU, where no number of runs changes them."""
    if "cpu" in (device, devices.accelerator()) and pairings[0].outline.backend.is_cpu:
        for pairing in one_of_each_shape(pairings)[:_PROGRAMS_MADE_EARLY]:
            Group(pairing, np.arange(1)).prepare(compiler)


def _saved_platforms(store: Store | None, n_pairings: int) -> list[list[str]]:
    """For each pairing, where its saved runs were played."""
    return [
        [provenance.platform for provenance in store.saved_provenances(pairing)] if store else []
        for pairing in range(n_pairings)
    ]


def _phase_capacity(pairing: Pairing) -> int:
    """A first guess. A run that needs more is played again."""
    if not isinstance(pairing.agent, PhasedAgent):
        return 0
    with naming(pairing.environment.label):
        model = recordable(pairing.environment.mdp)
    return pairing.schedule.steps if pairing.plans_every_episode else usual_capacity(model, pairing.schedule.steps)
