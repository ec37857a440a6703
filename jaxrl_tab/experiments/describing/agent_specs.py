"""The agent that a spec names, and the parameters that agents have."""

import dataclasses
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any, TypeGuard

import numpy as np

from jaxrl_tab.agents import CATALOGUE, Agent
from jaxrl_tab.experiments.describing import importing, names
from jaxrl_tab.experiments.describing.specs import Spec

ALGORITHMS: dict[Callable[..., Any], str] = {kind: name for name, kind in CATALOGUE.items()}
"""The name of each built-in class of agents."""


def build_agent(source: str | Spec, folder: Path = Path()) -> Agent:
    """The agent that a spec names: a built-in one, or `module:Class`, which may also lie in `folder`."""
    spec = Spec.of(source)
    if importing.names_a_module(spec.name, CATALOGUE):
        kind = importing.find("agent", spec.name, folder, _is_agent_class)
    else:
        kind = CATALOGUE[names.look_up("agent", spec.name, CATALOGUE, otherwise="module:Class")]
    return call_agent(spec.name, kind, spec.parameters(agent_parameters(kind)))


def call_agent(name: str, kind: Callable[..., Any], parameters: Mapping[str, Any]) -> Agent:
    """An agent of this class. Errors call it `name`."""
    if not _is_agent_class(kind):
        raise ValueError(f"{name} is not a class of agents")
    names.check_parameters(name, parameters, agent_parameters(kind))
    try:
        return kind(**parameters)
    except TypeError as error:
        raise ValueError(f"{name}: {error}") from None


def agent_fields(kind: type) -> dict[str, dataclasses.Field]:
    """The declarations of an agent class's parameters. Every such class is a dataclass."""
    return {field.name: field for field in dataclasses.fields(kind)}


def agent_parameters(kind: type[Agent]) -> dict[str, Any]:
    """An agent class's parameters and their defaults."""
    return {name: field.default for name, field in agent_fields(kind).items()}


def changed_parameters(agent: Agent) -> dict[str, Any]:
    """An agent's parameters that are not at their defaults, apart from arrays."""
    defaults = agent_parameters(type(agent))
    values = {key: getattr(agent, key) for key in defaults}
    return {key: value for key, value in values.items() if np.ndim(value) == 0 and value != defaults[key]}


def _is_agent_class(kind: object) -> TypeGuard[type[Agent]]:
    return isinstance(kind, type) and issubclass(kind, Agent)
