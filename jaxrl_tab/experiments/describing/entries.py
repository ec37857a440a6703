"""The entries of a study's `envs` and `agents`, each spread into the settings that it stands for."""

import collections
import contextlib
import itertools
import math
from collections.abc import Callable, Iterator, Mapping
from pathlib import Path
from typing import Any, NamedTuple, cast

import jax
import numpy as np

from jaxrl_tab import checks
from jaxrl_tab.agents import Agent
from jaxrl_tab.experiments.describing import agent_specs, model_specs, names, specs
from jaxrl_tab.experiments.describing.specs import Spec
from jaxrl_tab.mdp import Model

MAX_GRID = 10_000
"""The most settings that `envs` or `agents` may stand for, so that a slip in a grid cannot fill the memory."""
_LETTERS_QUOTED = 80  # Of a faulty entry, in the error.
_OBJECTS: dict[str, Any] = {"envs": Model, "agents": Agent}


class Setting(NamedTuple):
    """One environment or agent, not yet built."""

    label: str
    source: str | Spec | Model | Agent | Callable[..., Any]
    """A spec or its text, a model or an agent, or a function or class that makes one."""
    parameters: Mapping[str, Any] = {}
    """The arguments of that function or class."""

    @property
    def name(self) -> str:
        """Of the kind of model or agent, without parameters."""
        return Spec.of(self.source).name if isinstance(self.source, str | Spec) else label_of(self.source)

    def build_model(self, folder: Path) -> Model:
        """The model of a setting of `envs`. Paths and modules are relative to `folder`."""
        if isinstance(self.source, Model):
            return self.source
        with _errors_naming(self.label, unless_they_name=self.name):
            if callable(self.source):
                return model_specs.call_environment(self.name, self.source, self.parameters, folder)
            return model_specs.build_environment(cast(str | Spec, self.source), folder)

    def build_agent(self, folder: Path) -> Agent:
        """The agent of a setting of `agents`."""
        if isinstance(self.source, Agent):
            return self.source
        with _errors_naming(self.label, unless_they_name=self.name):
            if callable(self.source):
                return agent_specs.call_agent(self.name, self.source, self.parameters)
            return agent_specs.build_agent(cast(str | Spec, self.source), folder)


class Entry(NamedTuple):
    """A string, an object or a grid."""

    label: str
    """What all its settings have in common, which stays the same when a grid grows."""
    settings: list[Setting]
    axes: tuple[str, ...] = ()
    """The parameters of a grid that are given as lists."""


def expand(key: str, given: Any) -> list[Entry]:
    """The entries of "envs" or "agents": one, a list of them, or a mapping from names to them."""
    entries: list[Entry] = []
    max_settings, objects_seen = MAX_GRID, collections.Counter[str]()
    for name, item in _named_items(key, given):
        entry = _entry(key, name, item, max_settings)
        if name is None and isinstance(item, _OBJECTS[key]):
            objects_seen[entry.label] += 1
            label = _numbered(key, entry.label, objects_seen[entry.label])
            entry = Entry(label, [Setting(label, item)])
        entries.append(entry)
        max_settings -= len(entry.settings)
    return entries


def settings_of(key: str, entries: list[Entry]) -> list[Setting]:
    """All the settings, checked to have distinct labels."""
    settings = [setting for entry in entries for setting in entry.settings]
    checks.distinct(key.removesuffix("s"), [setting.label for setting in settings])
    return settings


def has_names(given: Any) -> bool:
    """Whether `envs` or `agents` is a mapping from names to entries, rather than one grid."""
    return isinstance(given, Mapping) and not _is_grid(given)


def as_written(given: Any) -> Any:
    """Entries as a study file would hold them. Objects that no file can hold leave only their labels."""
    if isinstance(given, Mapping):
        return {key: as_written(value) for key, value in given.items()}
    if _is_list(given):
        return [as_written(value) for value in given]
    return given if given is None else label_of(given)


def _named_items(key: str, given: Any) -> Iterator[tuple[str | None, Any]]:
    if not has_names(given):
        yield from ((None, item) for item in (given if isinstance(given, list | tuple) else [given]))
        return
    for name, item in given.items():
        if not (isinstance(name, str) and name):
            raise ValueError(f"the names of {key} must be strings, not {name!r}")
        yield name, item


def _entry(key: str, name: str | None, item: Any, max_settings: int) -> Entry:
    if _is_grid(item):
        return _grid(name, item, max_settings)
    if name is not None and isinstance(item, list | tuple) and item:
        checks.count(f"the number of settings for {name}", len(item), 1, max_settings)
        settings = settings_of(key, expand(key, item))
        return Entry(name, [setting._replace(label=f"{name}:{setting.label}") for setting in settings])
    if not (isinstance(item, str | _OBJECTS[key]) or callable(item)):
        kind = "a model" if key == "envs" else "an agent"
        shown = label_of(item) if isinstance(item, Model | Agent) else str(item)[:_LETTERS_QUOTED]
        raise ValueError(f"each of {key} must be a string, {kind}, or a mapping with a name, not {shown}")
    label = name or label_of(item)
    return Entry(label, [Setting(label, item)])


def _grid(name: str | None, grid: Mapping[str, Any], max_settings: int) -> Entry:
    """One setting for each combination of the values in a grid's lists."""
    source, given = grid["name"], {key: value for key, value in grid.items() if key != "name"}
    build = specs.CHANGING.get(names.catalogue_name(source)) if isinstance(source, str) else source
    if build in specs.CHANGING.values():
        given |= _lists_that_are_no_axes(given, max_settings)
        if "models" in given and any(isinstance(member, Model) for member in given["models"].sources):
            source = build  # The grid was written in Python, so its other values are objects too, and not text.
    axes = {key: values for key, values in given.items() if _is_list(values)}
    fixed = {key: value for key, value in given.items() if key not in axes}
    kind = label_of(source)
    checks.count(f"the size of the grid for {kind}", math.prod(map(len, axes.values())), 1, max_settings)
    settings = []
    for values in itertools.product(*axes.values()):
        point = dict(zip(axes, values, strict=True))
        parameters = given | point
        label = specs.spelled(kind, parameters) if name is None else specs.spelled(name, point)
        if isinstance(source, str):
            settings.append(Setting(label, Spec.of(source).with_parameters(parameters)))
        else:
            settings.append(Setting(label, source, parameters))
    return Entry(name or specs.spelled(kind, fixed), settings, tuple(axes))


def _lists_that_are_no_axes(given: Mapping[str, Any], max_settings: int) -> dict[str, Any]:
    """The `models` and the `at` of a changing environment, each as one value."""
    values: dict[str, Any] = {}
    if _is_list(given.get("at")):
        values["at"] = specs.SwitchTimes(given["at"])
    if isinstance(given.get("models"), str):
        values["models"] = specs.Members.parse(given["models"])
    elif "models" in given:
        sources: list[Any] = []
        for item in given["models"] if _is_list(given["models"]) else [given["models"]]:
            sources += (
                [setting.source for setting in _grid(None, item, max_settings).settings] if _is_grid(item) else [item]
            )
        for source in sources:
            if not isinstance(source, str | Spec | Model):
                raise ValueError(
                    f"each of models must be a string, a model or a named grid, not {str(source)[:_LETTERS_QUOTED]}"
                )
        values["models"] = specs.Members(sources)
    return values


def _numbered(key: str, label: str, number: int) -> str:
    """Tell objects apart by a number, since a label does not show the arrays in which two differ."""
    if key == "envs":
        return f"{label}{number}"
    return label if number == 1 else f"{label} #{number}"


@contextlib.contextmanager
def _errors_naming(label: str, *, unless_they_name: str) -> Iterator[None]:
    try:
        yield
    except ValueError as error:
        is_named = unless_they_name.lower() in str(error).lower()
        raise ValueError(str(error) if is_named else f"{label}: {error}") from None


def label_of(item: Any) -> str:
    """What an entry without a name is called."""
    if isinstance(item, Model):
        return "model"
    if isinstance(item, Agent):
        return specs.spelled(label_of(type(item)), agent_specs.changed_parameters(item))
    if callable(item):
        return agent_specs.ALGORITHMS.get(item) or getattr(item, "__name__", type(item).__name__)
    return str(item)


def _is_grid(item: Any) -> bool:
    return isinstance(item, Mapping) and (isinstance(item.get("name"), str) or callable(item.get("name")))


def _is_list(values: Any) -> bool:
    return isinstance(values, list | tuple | range) or (isinstance(values, np.ndarray | jax.Array) and values.ndim > 0)
