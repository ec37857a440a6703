"""Studies: sweeps described by names and grids, in a YAML file or in Python."""

import collections
import os
import warnings
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import Any, Self

import xarray as xr

from jaxrl_tab import checks
from jaxrl_tab.agents import Agent
from jaxrl_tab.experiments.describing import entries, model_specs, specs, study_file
from jaxrl_tab.experiments.describing.entries import Entry, Setting
from jaxrl_tab.experiments.describing.specs import Spec
from jaxrl_tab.experiments.running.sweep import Sweep
from jaxrl_tab.experiments.running.tuning import Grid, Tuning
from jaxrl_tab.formats import files
from jaxrl_tab.mdp import Model, changing
from jaxrl_tab.simulation.concerns import JaxrlTabWarning
from jaxrl_tab.simulation.schedule import Schedule

EnvEntry = str | Model | Callable[..., Model] | Mapping[str, Any]
AgentEntry = str | Agent | type[Agent] | Mapping[str, Any]


class Study:
    """A sweep that is described by names and grids. It is checked in full, and its models built, before any run.

    `envs` and `agents` each take one *entry*, a list of entries, or a mapping from names to entries. An entry is:

    - a string as on the command line, such as `"ucrl2:delta=0.1"`;
    - a model or an agent; or
    - a *grid*: a mapping with a `name` (a string, a function or a class) and parameters. It stands for every
      combination of the values in its lists, apart from the `models` and the `at` of a changing environment.

    Numbers may also be given as text, such as `"1e6"`, and `None` leaves an argument at its default.

    Args:
        folder: Where relative paths start, and where `module:name` may find its module.
        envs: The environments.
        agents: The agents.
        seeds: A count, for 0 to n - 1, or a list of distinct integers.
        tuning_seeds: A count. With it, each entry of `agents` becomes one agent: on each environment or family, its
            setting with the least mean `gap_regret` on that many other seeds.
        steps: The length of average-reward runs.
        horizon: The steps in each episode of episodic runs. Staged models know their own.
        episodes: The length of episodic runs.
        checkpoints: How many, or a list of steps or episodes. The end is always one.
        epsilon: Add `bad_episodes`, the count of episodes whose policy loses more than this.
        details: Add each run's final `policy`, its `suboptimality`, and its `visits`.
        record: What else to keep of each run, as for `sweep`.
        precision: Of learning: "auto", "float32" or "float64".

    Raises:
        ValueError: If an entry, a parameter or an argument is invalid.
        OSError: If a model's file cannot be read.

    Examples:
        >>> study = jt.Study(envs="riverswim", agents={"name": "ucrl2", "scale": [0.1, 1]}, seeds=4, steps=100)
        >>> study.agents
        ['ucrl2:scale=0.1', 'ucrl2:scale=1']
        >>> print(study.run()["scale"].values)
        [0.1 1. ]
    """

    envs: list[str]
    """The name that each environment or family has in the result."""
    agents: list[str]
    """The name that each agent has in the result."""

    def __init__(
        self,
        folder: str | os.PathLike = ".",
        /,
        *,
        envs: EnvEntry | Sequence[EnvEntry],
        agents: AgentEntry | Sequence[AgentEntry],
        seeds: int | Sequence[int],
        tuning_seeds: int | None = None,
        steps: float | None = None,
        horizon: int | None = None,
        episodes: float | None = None,
        checkpoints: int | Sequence[float] | None = None,
        epsilon: float | None = None,
        details: bool | None = False,
        record: str | Sequence[str] | None = (),
        precision: str | None = "auto",
    ) -> None:
        for key, value in ("envs", envs), ("agents", agents), ("seeds", seeds):
            if value is None:
                raise ValueError(f"the study needs {key}")
        env_settings = entries.settings_of("envs", entries.expand("envs", envs))
        n_tuning_seeds = _read("tuning_seeds", tuning_seeds)
        if is_tuned := n_tuning_seeds is not None:
            n_tuning_seeds = checks.count("tuning_seeds", n_tuning_seeds, high=checks.MAX_RUNS)
        grids = _agent_grids(agents, Path(folder), is_tuned)
        models = {setting.label: setting.build_model(Path(folder)) for setting in env_settings}
        self.envs, self.agents = list(models), list(grids)

        horizon, episodes = _read("horizon", horizon), _read("episodes", episodes)
        if episodes is not None:
            horizon = changing.horizon_of(models.values(), horizon)
        recordings = _read("record", record, default=())
        self.sweep = Sweep(
            envs=models,
            agents={label: next(iter(grid.values())) for label, grid in grids.items()},
            seeds=_read("seeds", seeds),
            schedule=Schedule.of(_read("steps", steps), horizon, episodes, _read("checkpoints", checkpoints)),
            epsilon=_read("epsilon", epsilon),
            details=_read("details", details, default=False),
            record=[recordings] if isinstance(recordings, str) else recordings,
            precision=_read("precision", precision, default="auto"),
            family_parameters=_parameters_by_family(env_settings, Path(folder)),
            described=_description_beyond_labels(envs, agents, n_tuning_seeds),
        )
        has_choices = any(len(grid) > 1 for grid in grids.values())
        self.tuning = Tuning(self.sweep, grids, n_tuning_seeds) if has_choices else None
        if is_tuned and not has_choices:
            message = (
                "tuning_seeds has nothing to choose from; give an agent a grid, as in {name: ucrl2, scale: [0.1, 1]}"
            )
            warnings.warn(message, JaxrlTabWarning, stacklevel=2)

    @classmethod
    def load(cls, path: str | os.PathLike) -> Self:
        """Read a study from a YAML file, whose keys are the arguments of `Study`.

        Args:
            path: The file. The paths and modules that it names are relative to its folder.

        Returns:
            The study, checked and ready to run.

        Raises:
            ValueError: If the file is no YAML mapping, or a key or a value is unknown or invalid.
            OSError: If it, or a model's file, cannot be read.

        Examples:
            >>> from pathlib import Path
            >>> _ = Path("study.yaml").write_text("{envs: riverswim, agents: [ucrl2], seeds: 4, steps: 1e6}")
            >>> jt.Study.load("study.yaml").envs
            ['riverswim']
        """
        path = Path(path)
        files.check_readable(path, study_file.MAX_BYTES)
        try:
            return cls(path.parent, **study_file.read(path))
        except (ValueError, RecursionError) as error:
            one_line = " ".join(str(error).split())
            raise ValueError(f"{path}: {one_line}{study_file.hint_at_invisible_cause(path)}") from None

    def run(
        self,
        *,
        out: str | os.PathLike | None = None,
        overwrite: bool = False,
        shard: tuple[int, int] | None = None,
        progress: bool | None = None,
        device: str = "auto",
    ) -> xr.Dataset:
        """Play every run that is not saved yet.

        Args:
            out: A netCDF file to save to, resume from or extend. A tuned study saves the runs that chose its
                settings beside it, as `NAME.tuning.nc`.
            overwrite: Replace `out`, even if it is another study's.
            shard: (i, n): play only the i-th of n shares of the runs. A tuned study takes none.
            progress: Whether to show a progress bar; by default in terminals and notebooks.
            device: "auto", "cpu", "gpu" or "tpu".

        Returns:
            A result like that of `sweep`, in which every parameter that the study sets is a coordinate.

        Raises:
            FileExistsError: If `out` holds runs that would be lost.
            ValueError: If the shard or the device is invalid.
        """
        job = self.tuning or self.sweep
        return job.run(out=out, overwrite=overwrite, shard=shard, progress=progress, device=device)


def _read(key: str, value: Any, default: Any = None) -> Any:
    """An argument with its text read as numbers, booleans or `None`."""
    if not isinstance(value, list):
        value = specs.parse_value(value)
        return default if value is None else value
    if any(isinstance(item, list | dict) for item in value):
        raise ValueError(f"{key} cannot hold nested lists or mappings")
    return [specs.parse_value(item) for item in value]


def _agent_grids(given: Any, folder: Path, is_tuned: bool) -> dict[str, Grid]:
    """For each agent of the result, the settings to choose from. Without tuning, every setting stands alone."""
    agents = entries.expand("agents", given)
    if is_tuned:
        agents = _labelled_apart(agents)
    else:
        agents = [Entry(setting.label, [setting]) for setting in entries.settings_of("agents", agents)]
    return {
        entry.label: {setting.label: setting.build_agent(folder) for setting in entries.settings_of("agents", [entry])}
        for entry in agents
    }


def _labelled_apart(agents: list[Entry]) -> list[Entry]:
    """Tell a tuned entry from another of its label, such as the same agent at its defaults."""
    counts = collections.Counter(entry.label for entry in agents)
    agents = [
        entry._replace(label=f"{entry.label} (tuned {', '.join(entry.axes)})")
        if counts[entry.label] > 1 and entry.axes
        else entry
        for entry in agents
    ]
    checks.distinct("agent", [entry.label for entry in agents])
    return agents


def _description_beyond_labels(envs: Any, agents: Any, n_tuning_seeds: int | None) -> dict[str, Any]:
    """The keys that a result must record as they were written, since its labels alone would not repeat the study."""
    given = {"envs": envs, "agents": agents}
    described = {key: entries.as_written(value) for key, value in given.items() if entries.has_names(value)}
    if n_tuning_seeds is not None:
        described |= {"agents": entries.as_written(agents), "tuning_seeds": n_tuning_seeds}
    return described


def _parameters_by_family(envs: list[Setting], folder: Path) -> dict[str, dict[str, Any]]:
    """Each environment's value, given or default, for every parameter that any of them sets."""
    values: dict[str, dict[str, Any]] = {}
    keys: dict[str, None] = {"env_name": None}  # An ordered set.
    for setting in envs:
        source, name = setting.source, setting.name
        if isinstance(source, str | Spec):
            given, build = Spec.of(source).parameters(), model_specs.environment_function(name, folder)
        elif callable(source):
            given, build = dict(setting.parameters), source
        else:
            given, build, name = {}, None, setting.label
        defaults = model_specs.environment_parameters(build) if build else {}
        lists = {
            key: str(value) for key, value in given.items() if isinstance(value, specs.Members | specs.SwitchTimes)
        }
        values[setting.label] = defaults | given | lists | {"env_name": name}
        counts_the_family = defaults.get("count") is None  # Unless a user's function has a `count` of its own.
        keys |= dict.fromkeys(key for key in given if not (key == "count" and counts_the_family))
    return {label: {key: known.get(key) for key in keys} for label, known in values.items()}
