"""The entries of a study's `envs` and `agents`, each spread into the settings that it stands for."""

import collections
import itertools
import math
from collections.abc import Iterator, Mapping
from typing import Any, NamedTuple

import jax
import numpy as np

from jaxrl_tab import checks
from jaxrl_tab.agents import Agent
from jaxrl_tab.experiments import specs
from jaxrl_tab.experiments.cells import ALGORITHMS
from jaxrl_tab.mdp import Model

MAX_GRID = 10_000
_OBJECTS: dict[str, Any] = {"envs": Model, "agents": Agent}


class Setting(NamedTuple):
    """One environment or agent, not yet built."""

    label: str
    source: Any
    """A string as on the command line, a model or an agent, or a function or class that makes one."""
    parameters: Mapping[str, Any] = {}
    """The arguments of that function or class."""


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
    room, objects = MAX_GRID, collections.Counter[str]()
    for name, item in _named_items(key, given):
        entry = _entry(key, name, item, room)
        if name is None and isinstance(item, _OBJECTS[key]):  # A label does not show the arrays in which two differ.
            objects[entry.label] += 1
            number = objects[entry.label]
            label = f"{entry.label}{number}" if key == "envs" else entry.label + f" #{number}" * (number > 1)
            entry = Entry(label, [Setting(label, item)])
        entries.append(entry)
        room -= len(entry.settings)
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


def _entry(key: str, name: str | None, item: Any, room: int) -> Entry:
    if _is_grid(item):
        return _grid(name, item, room)
    if name is not None and isinstance(item, list | tuple) and item:
        checks.count(f"the number of settings for {name}", len(item), 1, room)
        settings = settings_of(key, expand(key, item))
        return Entry(name, [setting._replace(label=f"{name}:{setting.label}") for setting in settings])
    if not (isinstance(item, str | _OBJECTS[key]) or callable(item)):
        kind = "a model" if key == "envs" else "an agent"
        shown = label_of(item) if isinstance(item, Model | Agent) else str(item)[:80]
        raise ValueError(f"each of {key} must be a string, {kind}, or a mapping with a name, not {shown}")
    label = name or label_of(item)
    return Entry(label, [Setting(label, item)])


def _grid(name: str | None, grid: Mapping[str, Any], room: int) -> Entry:
    source, given = grid["name"], {key: value for key, value in grid.items() if key != "name"}
    kind = specs.catalogue_name(source) if isinstance(source, str) else None
    build = specs.CHANGING.get(kind) if kind else source
    if build in specs.CHANGING.values():
        given |= _lists_that_are_no_axes(given, room)
        if "models" in given and not all(isinstance(member, str) for member in given["models"].sources):
            source = build  # No string can name an object.
    axes = {key: values if _is_list(values) else [values] for key, values in given.items()}
    fixed = {key: value for key, value in given.items() if not _is_list(value)}
    checks.count(f"the size of the grid for {label_of(source)}", math.prod(map(len, axes.values())), 1, room)
    settings = []
    for point in itertools.product(*axes.values()):
        parameters = dict(zip(axes, point, strict=True))
        text = _spelled(label_of(source), parameters)
        label = text if name is None else _spelled(name, {key: parameters[key] for key in axes if key not in fixed})
        settings.append(Setting(label, text) if isinstance(source, str) else Setting(label, source, parameters))
    return Entry(name or _spelled(label_of(source), fixed), settings, tuple(key for key in axes if key not in fixed))


def _lists_that_are_no_axes(given: Mapping[str, Any], room: int) -> dict[str, Any]:
    """The `models` and the `at` of a changing environment, each as one value."""
    values: dict[str, Any] = {}
    if _is_list(given.get("at")):
        values["at"] = f"[{', '.join(map(str, given['at']))}]"
    if isinstance(given.get("models"), str):
        values["models"] = specs.Members.parse(given["models"])
    elif "models" in given:
        sources = []
        for item in given["models"] if _is_list(given["models"]) else [given["models"]]:
            sources += [setting.source for setting in _grid(None, item, room).settings] if _is_grid(item) else [item]
        for source in sources:
            if not isinstance(source, str | Model):
                raise ValueError(f"each of models must be a string, a model or a named grid, not {str(source)[:80]}")
        values["models"] = specs.Members(sources)
    return values


def _spelled(name: str, parameters: Mapping[str, Any]) -> str:
    """As on the command line."""
    settings = ",".join(
        f"{key}={value}"
        for key, value in parameters.items()
        if value is not None or key not in (*specs.TEXT_KEYS, "restart")  # These have no word for nothing.
    )
    return f"{name}:{settings}" if settings else name


def label_of(item: Any) -> str:
    """What an entry without a name is called."""
    if isinstance(item, Model):
        return "model"
    if isinstance(item, Agent):
        return _spelled(label_of(type(item)), specs.changed_parameters(item))
    if callable(item):
        return ALGORITHMS.get(item) or getattr(item, "__name__", type(item).__name__)
    return str(item)


def _is_grid(item: Any) -> bool:
    return isinstance(item, Mapping) and (isinstance(item.get("name"), str) or callable(item.get("name")))


def _is_list(values: Any) -> bool:
    return isinstance(values, list | tuple | range) or (isinstance(values, np.ndarray | jax.Array) and values.ndim > 0)
