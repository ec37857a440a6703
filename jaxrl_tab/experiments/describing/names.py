"""Checking the names that a user writes: of built-in models and agents, and of their parameters."""

from collections.abc import Collection, Mapping
from typing import Any

from jaxrl_tab import checks


def catalogue_name(name: str) -> str:
    """A name as the catalogues spell it."""
    return name.lower().replace("_", "-")


def look_up(kind: str, name: str, catalogue: Collection[str], *, otherwise: str) -> str:
    """The catalogue's spelling of a name. If there is none, the error ends with what to write `otherwise`."""
    spelling = catalogue_name(name)
    if ":" in spelling and spelling.split(":")[0] in catalogue:
        raise ValueError(f"{name!r}: write parameters as name:key=value,key=value")
    try:
        checks.choice(kind, spelling, catalogue)
    except ValueError as error:
        raise ValueError(f"{error}, or {otherwise}") from None
    return spelling


def check_parameters(name: str, given: Mapping[str, Any], defaults: Mapping[str, Any]) -> None:
    """Refuse a parameter that the model or agent of this name lacks."""
    for key in given:
        checks.choice(f"parameter of {name}", key, defaults)
    check_booleans(name, given, defaults)


def check_booleans(name: str, given: Mapping[str, Any], defaults: Mapping[str, Any]) -> None:
    """Any text counts as true in Python, so a parameter whose default is a boolean takes nothing else."""
    for key, value in given.items():
        if isinstance(defaults.get(key), bool) and value not in (True, False):
            raise ValueError(f"{name}: {key} must be true or false, not {value!r}")
