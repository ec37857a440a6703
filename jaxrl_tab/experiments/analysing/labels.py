"""What figures and tables call things.

A name in a result is always text. Only a label, which the caller gives for a name, may hold mathematics.
"""

import re
from collections.abc import Callable, Mapping
from typing import NamedTuple

from jaxrl_tab.experiments.describing import specs

Labels = Mapping[str, str] | None
"""For some names, what to show in their place."""

_BEFORE_SETTING = re.compile(f"[:,]{specs.BEFORE_KEY}")
_MATHEMATICS = re.compile(r"(?<!\\)(\$.+?(?<!\\)\$)")  # From one dollar sign to the next, unless they are escaped.
_VARIABLES = {"pseudo_regret": "pseudo-regret", "gap_regret": "gap regret"}


class SplitName(NamedTuple):
    """A name such as "ucrl2:scale=0.1", taken apart. Unlike a `Spec`, any text is one."""

    kind: str
    settings: dict[str, str]

    @classmethod
    def of(cls, name: str) -> "SplitName":
        kind, *settings = _BEFORE_SETTING.split(name)
        return cls(kind, {key.strip(): value for key, _, value in (setting.partition("=") for setting in settings)})


def shown(name: str, labels: Labels, escape: Callable[[str], str]) -> str:
    """A name's label, or else the name with its kind and its parameters under their labels, where they have any."""
    labels, parts = labels or {}, SplitName.of(name)
    if name in labels:
        return _with_mathematics(name, labels[name], escape)
    if not any(part in labels for part in (parts.kind, *parts.settings)):
        return escape(name)
    settings = (f"{shown(key, labels, escape)} = {escape(value)}" for key, value in parts.settings.items())
    return ", ".join([shown(parts.kind, labels, escape), *settings])


def shown_variable(name: str, labels: Labels, escape: Callable[[str], str]) -> str:
    return shown(name, {**_VARIABLES, **(labels or {})}, escape)


def _with_mathematics(name: str, label: str, escape: Callable[[str], str]) -> str:
    """Escape all but what stands between dollar signs."""
    if not (isinstance(label, str) and label.isprintable()):
        raise ValueError(f"the label of {name} must be one line of text, not {label!r}; in Python, write r'$\\beta$'")
    pieces = _MATHEMATICS.split(label)  # Text and mathematics take turns.
    return "".join(piece if index % 2 else escape(piece.replace(r"\$", "$")) for index, piece in enumerate(pieces))
