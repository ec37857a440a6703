"""Studies: sweeps described by names and grids, in a YAML file or in Python."""

import collections
import functools
import itertools
import os
import warnings
from collections.abc import Iterator
from pathlib import Path
from typing import Any, Self

import xarray as xr

from jaxrl_tab import checks
from jaxrl_tab.agents import Agent
from jaxrl_tab.experiments import entries, specs
from jaxrl_tab.experiments.entries import Entry, Setting
from jaxrl_tab.experiments.sweep import Sweep
from jaxrl_tab.experiments.tuning import Tuning
from jaxrl_tab.formats import files
from jaxrl_tab.mdp import Model, changing
from jaxrl_tab.simulation.concerns import JaxrlTabWarning
from jaxrl_tab.simulation.schedule import Schedule

_MAX_FILE_BYTES = 2**22
_MAX_NODES = _MAX_FILE_BYTES // 2  # No file has more, unless its aliases multiply them.
_MAX_DEPTH = 3  # The study, a list of entries, an entry, and an axis of its grid.
_NULLS = ("", "~", "null", "Null", "NULL")
_REQUIRED = ("envs", "agents", "seeds")
_LENGTH = ("steps", "horizon", "episodes", "checkpoints")
_KEYS = (*_REQUIRED, "tuning_seeds", *_LENGTH, "epsilon", "details", "record", "precision")


class Study:
    """A sweep that is checked in full, its models built and its files read, before any run.

    Args:
        folder: Where relative paths start, and where `module:name` may find its module.
        **description: `envs` and `agents` are lists of entries, or mappings from names to entries. An entry is a
            string as on the command line, a model or an agent, or a grid: a mapping with a `name` (a string, a
            function or a class) and parameters, in which each list spans an axis, apart from the `models` and
            the `at` of a staged or a switching environment. With `tuning_seeds`, a count, each entry of `agents`
            becomes one agent: on each environment or family, its setting with the least mean `gap_regret` on that
            many other seeds. The other keys are those of `sweep`.

    Raises:
        ValueError: If a key, an entry or a parameter is unknown or invalid.
        OSError: If a model's file cannot be read.
    """

    def __init__(self, folder: str | os.PathLike = ".", /, **description: Any) -> None:
        for key in description:
            checks.choice("key", key, _KEYS)
        for key in _REQUIRED:
            if description.get(key) is None:
                raise ValueError(f"the study needs {key}")
        written = {key: description.pop(key) for key in ("envs", "agents")}
        envs = entries.settings_of("envs", entries.expand("envs", written["envs"]))
        agents = entries.expand("agents", written["agents"])
        read = {key: _read(key, value) for key, value in description.items()}
        given = {key: value for key, value in read.items() if value is not None}
        if given.get("details", False) not in (True, False):
            raise ValueError(f"details must be true or false, not {given['details']!r}")
        described = {key: entries.as_written(value) for key, value in written.items() if entries.has_names(value)}
        if "tuning_seeds" in given:
            n_seeds = checks.count("tuning_seeds", given["tuning_seeds"], high=checks.MAX_RUNS)
            described |= {"agents": entries.as_written(written["agents"]), "tuning_seeds": n_seeds}
            agents = _labelled_apart(agents)
        else:
            agents = [Entry(setting.label, [setting]) for setting in entries.settings_of("agents", agents)]
        folder, record = Path(folder), given.get("record", ())
        grids = {
            entry.label: {setting.label: _agent(setting, folder) for setting in entries.settings_of("agents", [entry])}
            for entry in agents
        }
        self.envs, self.agents = [setting.label for setting in envs], list(grids)
        models = {setting.label: _model(setting, folder) for setting in envs}
        if "episodes" in given:
            given["horizon"] = changing.horizon_of(models.values(), given.get("horizon"))
        self.sweep = Sweep(
            agents={label: next(iter(grid.values())) for label, grid in grids.items()},
            schedule=Schedule.of(*(given.get(key) for key in _LENGTH)),
            envs=models,
            seeds=read["seeds"],
            epsilon=given.get("epsilon"),
            details=given.get("details", False),
            record=[record] if isinstance(record, str) else record,
            precision=given.get("precision", "auto"),
            family_parameters=_parameters_by_family(envs, folder),
            described=described,
        )
        self.tuning = Tuning(self.sweep, grids, n_seeds) if any(len(grid) > 1 for grid in grids.values()) else None
        if "tuning_seeds" in given and self.tuning is None:
            message = (
                "tuning_seeds has nothing to choose from; give an agent a grid, as in {name: ucrl2, scale: [0.1, 1]}"
            )
            warnings.warn(message, JaxrlTabWarning, stacklevel=2)

    @classmethod
    def load(cls, path: str | os.PathLike) -> Self:
        """Read a YAML study. Its paths and modules are relative to its folder."""
        import yaml

        path = Path(path)
        files.check_readable(path, _MAX_FILE_BYTES)
        content = path.read_bytes()
        try:
            return cls(path.parent, **_description(yaml.compose(content, yaml.BaseLoader)))
        except (ValueError, RecursionError, yaml.YAMLError) as error:
            before, space, _ = content.partition("\u00a0".encode())
            hint = f" (line {len((before + space).splitlines())} has a no-break space, which YAML reads as a letter)"
            raise ValueError(f"{path}: {' '.join(str(error).split())}{hint if space else ''}") from None

    def run(
        self,
        *,
        out: str | os.PathLike | None = None,
        overwrite: bool = False,
        shard: tuple[int, int] | None = None,
        progress: bool | None = None,
        device: str = "auto",
    ) -> xr.Dataset:
        """Run the study. The arguments and the result are those of `sweep`.

        A tuned study saves the runs that chose its settings beside `out`, as `NAME.tuning.nc`, and takes no `shard`.
        """
        return (self.tuning or self.sweep).run(out, overwrite, shard, progress, device)


def _description(root: Any) -> dict[str, Any]:
    """A study's keys and values. A mapping that is there only to be merged into others is left out."""
    if root is None or root.id != "mapping":
        raise ValueError(f"a study is a mapping with the keys {', '.join(_KEYS)}")
    reader = _NodeReader()
    description = {key.strip().lower(): value for key, value in reader.plain(root, 0).items()}
    shared = {str(key.value).strip().lower() for key, value in root.value if reader.uses[id(value)] > 1}
    return {key: value for key, value in description.items() if key in _KEYS or key not in shared}


class _NodeReader:
    """YAML nodes as text, `None`, lists and dicts. YAML's own types would read 1e6 as text, and 010 as 8."""

    def __init__(self) -> None:
        self.uses: collections.Counter[int] = collections.Counter()
        self._nodes = itertools.count()

    def plain(self, node: Any, depth: int) -> Any:
        if next(self._nodes) > _MAX_NODES or (node.id != "scalar" and depth > _MAX_DEPTH):
            raise ValueError(f"line {node.start_mark.line + 1}: too large, or nested too deeply, for a study")
        if node.id == "scalar":
            return None if not node.style and node.value in _NULLS else node.value
        self.uses[id(node)] += 1
        if node.id == "sequence":
            return [self.plain(item, depth + 1) for item in node.value]
        merged: dict[str, Any] = {}
        own = [(key, value) for key, value in node.value if key.value != "<<"]
        checks.distinct("key", [str(key.value).lower() if key.id == "scalar" else "?" for key, _ in own])
        for source in _merged_into(node):
            merged = self.plain(source, depth) | merged
        for key, value in own:
            # The models of a changing environment are a list of entries, as `envs` is.
            merged[str(self.plain(key, depth + 1))] = self.plain(value, 1 if key.value == "models" else depth + 1)
        return merged


def _merged_into(node: Any) -> Iterator[Any]:
    """The mappings that a mapping's `<<` names, of which the first counts most."""
    for key, value in node.value:
        if key.value == "<<":
            for source in value.value if value.id == "sequence" else [value]:
                if source.id != "mapping" or source is node:
                    raise ValueError(f"line {key.start_mark.line + 1}: << takes other mappings, as in <<: *name")
                yield source


def _read(key: str, value: Any) -> Any:
    if not isinstance(value, list):
        return specs.parse_value(value)
    if any(isinstance(item, list | dict) for item in value):
        raise ValueError(f"{key} cannot hold nested lists or mappings")
    return [specs.parse_value(item) for item in value]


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


def _agent(setting: Setting, folder: Path) -> Agent:
    return _built(setting, folder, specs.build_agent, specs.call_agent)


def _model(setting: Setting, folder: Path) -> Model:
    return _built(setting, folder, specs.build_environment, functools.partial(specs.call_environment, folder=folder))


def _built(setting: Setting, folder: Path, from_text: Any, from_call: Any) -> Any:
    """Build a setting, and name it in any error that does not."""
    label, source, parameters = setting
    if isinstance(source, Model | Agent):
        return source
    name = specs.Spec.parse(source).name if isinstance(source, str) else entries.label_of(source)
    try:
        return from_text(source, folder) if isinstance(source, str) else from_call(name, source, parameters)
    except ValueError as error:
        raise ValueError(str(error) if name.lower() in str(error).lower() else f"{label}: {error}") from None


def _parameters_by_family(envs: list[Setting], folder: Path) -> dict[str, dict[str, Any]]:
    """Each environment's value, given or default, for every parameter that any of them sets."""
    values: dict[str, dict[str, Any]] = {}
    keys: dict[str, None] = {"env_name": None}
    for label, source, parameters in envs:
        if isinstance(source, str):
            name, parameters = specs.Spec.parse(source)
            build = specs.environment_function(name, folder)
        else:
            name, build = (label, None) if isinstance(source, Model) else (entries.label_of(source), source)
        defaults = specs.environment_parameters(build) if build else {}
        parameters = {key: str(v) if isinstance(v, specs.Members) else v for key, v in parameters.items()}
        values[label] = defaults | dict(parameters) | {"env_name": name}
        is_size_of_family = defaults.get("count") is None
        keys |= dict.fromkeys(key for key in parameters if not (key == "count" and is_size_of_family))
    return {label: {key: known.get(key) for key in keys} for label, known in values.items()}
