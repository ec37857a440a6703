"""A spec: a name with parameters, which is written `name:key=value,key=value`."""

import dataclasses
import math
import re
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any, NamedTuple

import jax
import numpy as np

from jaxrl_tab.experiments.describing.names import catalogue_name
from jaxrl_tab.mdp import Model, staged, switching

CHANGING: dict[str, Callable[..., Model]] = {"staged": staged, "switching": switching}
"""The environments that are made of others, which their parameter `models` lists."""
TEXT_KEYS = ("initial", "outcome", "reward_noise")
"""The parameters whose values stay text, even "7" or "none"."""
_NEVER_NONE = (*TEXT_KEYS, "restart")  # These have no word for `None`, which in a grid leaves them at their default.
BEFORE_KEY = r"(?=\s*[A-Za-z_][\w-]*\s*=)"
"""Matches where `key=` follows. Only there does a colon or a comma separate, so paths and lists may hold both."""
# YAML's words, which mean the same on the command line.
_WORDS: dict[str, Any] = {
    **dict.fromkeys(("true", "yes", "on"), True),
    **dict.fromkeys(("false", "no", "off"), False),
    **dict.fromkeys(("none", "null", "~"), None),
    ".inf": math.inf,
    "+.inf": math.inf,
    "-.inf": -math.inf,
    ".nan": math.nan,
}


class Spec(NamedTuple):
    """A model or an agent, by name."""

    name: str
    written: Mapping[str, Any]
    """Its parameters as they were given. Text is not read until `parameters` knows what each should be."""
    text: str
    """The whole, as on the command line."""

    @classmethod
    def of(cls, source: "str | Spec") -> "Spec":
        """Take a string apart. A spec is returned as it is."""
        if isinstance(source, Spec):
            return source
        name, *rest = re.split(f":{BEFORE_KEY}", source, maxsplit=1)
        split = _split_outside_brackets if catalogue_name(name.strip()) in CHANGING else re.split
        assignments = [part.partition("=") for part in split(f"[,:]{BEFORE_KEY}", rest[0])] if rest else []
        return cls(name.strip(), {}, source)._extended((key, word) for key, _, word in assignments)

    def with_parameters(self, parameters: Mapping[str, Any]) -> "Spec":
        """This spec at one point of a grid.

        A number counts as its label shows it, so that the label alone repeats the setting. Other values stay whole.
        """
        written = {key: f"{value}" if _is_number(value) else value for key, value in _that_count(parameters).items()}
        return self._replace(text=spelled(self.text, parameters))._extended(written.items())

    def parameters(self, defaults: Mapping[str, Any] | None = None) -> dict[str, Any]:
        """The parameters, with their text read. Where a default is text, a word such as "off" stays text."""
        parameters = {}
        for key, word in self.written.items():
            value = parse_value(word)
            wants_text = isinstance((defaults or {}).get(key), str)
            parameters[key] = word if key in TEXT_KEYS or (wants_text and isinstance(value, bool)) else value
        return parameters

    def __str__(self) -> str:
        return self.text

    def _extended(self, assignments: Iterable[tuple[str, Any]]) -> "Spec":
        written = dict(self.written)
        for key, value in assignments:
            key = key.strip()
            if isinstance(value, str) and not (value := value.strip()):
                raise ValueError(f"{self.text!r} gives {key} no value")
            if key in written:
                raise ValueError(f"{self.text!r} gives {key} twice")
            written[key] = value
        return self._replace(written=written)


@dataclasses.dataclass(frozen=True)
class Members:
    """The `models` of a staged or a switching environment. As text it is `[first | second]`."""

    sources: Sequence[str | Spec | Model]

    @classmethod
    def parse(cls, text: str) -> "Members":
        is_bracketed = text.startswith("[") and text.endswith("]")
        sources = [part.strip() for part in _split_outside_brackets(r"\|", text[1:-1] if is_bracketed else text)]
        if not all(sources):
            raise ValueError(f"models={text} has an empty entry; write models=[FIRST | SECOND]")
        return cls(sources)

    def __str__(self) -> str:
        return f"[{' | '.join('model' if isinstance(source, Model) else str(source) for source in self.sources)}]"


@dataclasses.dataclass(frozen=True)
class SwitchTimes:
    """The `at` of a switching environment, which is one value of a grid and not an axis. As text it is `[5, 9]`."""

    times: Sequence[Any]

    def __str__(self) -> str:
        return f"[{', '.join(map(str, self.times))}]"


def spelled(name: str, parameters: Mapping[str, Any]) -> str:
    """A name and its parameters, as on the command line."""
    assignments = ",".join(f"{key}={value}" for key, value in _that_count(parameters).items())
    return f"{name}:{assignments}" if assignments else name


def parse_value(text: Any) -> Any:
    """Text as a boolean, `None`, an int or a float, if it spells one. Anything else is unchanged."""
    if not isinstance(text, str):
        return text
    for number in int, float:
        try:
            return number(text)
        except ValueError:
            continue
    return _WORDS.get(text.strip().lower(), text)


def parse_sequence(value: Any) -> list[Any]:
    """The items of a list or a tuple, or of the text "0,1", "(0, 1)" or "[0, 1]"."""
    if isinstance(value, list | tuple):
        return [parse_value(item) for item in value]
    return [parse_value(item.strip(" '\"")) for item in str(value).strip("()[]").split(",")]


def _that_count(parameters: Mapping[str, Any]) -> dict[str, Any]:
    return {key: value for key, value in parameters.items() if value is not None or key not in _NEVER_NONE}


def _is_number(value: Any) -> bool:
    return isinstance(value, int | float) or (isinstance(value, np.generic | np.ndarray | jax.Array) and not value.ndim)


def _split_outside_brackets(pattern: str, text: str) -> list[str]:
    """As `re.split` at single characters, but what lies in square brackets stays whole."""
    separators = {match.start() for match in re.finditer(pattern, text)}
    parts, start, depth = [], 0, 0
    for position, character in enumerate(text):
        depth += (character == "[") - (character == "]")
        if depth == 0 and position in separators:
            parts.append(text[start:position])
            start = position + 1
    if depth:
        raise ValueError(f"the square brackets in {text!r} do not match; write models=[FIRST | SECOND]")
    return [*parts, text[start:]]
