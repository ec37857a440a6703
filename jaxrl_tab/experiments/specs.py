"""The strings `name:key=value,key=value` that name environments and agents."""

import dataclasses
import inspect
import math
import re
import warnings
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import jax
import numpy as np

from jaxrl_tab import agents, checks, envs, formats
from jaxrl_tab.experiments import importing
from jaxrl_tab.formats import gym
from jaxrl_tab.formats.text import printable
from jaxrl_tab.mdp import MDP, ChangingModel, Model, is_family, restart, stack, staged, switching, unstack
from jaxrl_tab.primitives import compiling
from jaxrl_tab.simulation.concerns import JaxrlTabWarning

MAX_FAMILY = 100_000
_SETTING = r"\s*[A-Za-z_][\w-]*\s*="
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
_COMMON = {"initial": None, "restart": False}  # Parameters that every environment takes.
_STATES_NAMED = 10  # In a warning.
TEXT_KEYS = ("initial", "outcome", "reward_noise")  # Their values stay text, even "7" or "none".
CHANGING: dict[str, Callable[..., Model]] = {"staged": staged, "switching": switching}
"""The environments that are made of others, which their parameter `models` lists."""


class Spec(NamedTuple):
    """A name and its parameters."""

    name: str
    parameters: dict[str, Any]

    @classmethod
    def parse(cls, text: str, defaults: Mapping[str, Any] | None = None) -> "Spec":
        """Read a string. Where a parameter's default is text, a word such as "off" stays text."""
        name, *rest = re.split(f":(?={_SETTING})", text, maxsplit=1)
        parameters: dict[str, Any] = {}
        split = _split_outside_brackets if catalogue_name(name.strip()) in CHANGING else re.split
        for setting in split(f"[,:](?={_SETTING})", rest[0]) if rest else []:
            key, word = (part.strip() for part in setting.split("=", 1))
            if key in parameters or not word:
                raise ValueError(f"{text!r} gives {key} {'twice' if word else 'no value'}")
            value = parse_value(word)
            stays_text = isinstance(value, bool) and isinstance((defaults or {}).get(key), str)
            parameters[key] = word if key in TEXT_KEYS or stays_text else value
        return cls(name.strip(), parameters)


@dataclasses.dataclass(frozen=True)
class Members:
    """The `models` of a staged or a switching environment. As text it is `[first | second]`."""

    sources: Sequence[str | Model]

    @classmethod
    def parse(cls, text: str) -> "Members":
        is_bracketed = text.startswith("[") and text.endswith("]")
        sources = [part.strip() for part in _split_outside_brackets(r"\|", text[1:-1] if is_bracketed else text)]
        if not all(sources):
            raise ValueError(f"models={text} has an empty entry; write models=[FIRST | SECOND]")
        return cls(sources)

    def __str__(self) -> str:
        return f"[{' | '.join(source if isinstance(source, str) else 'model' for source in self.sources)}]"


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


def environment_parameters(build: Callable[..., Model]) -> dict[str, Any]:
    """The parameters of a function that makes a model, and their defaults. For a `key` it has `seed` and `count`."""
    defaults = _arguments(build)
    if "key" not in defaults:
        return defaults
    return {name: default for name, default in defaults.items() if name != "key"} | {"seed": 0, "count": None}


def agent_parameters(kind: Any) -> dict[str, Any]:
    """An agent class's parameters and their defaults."""
    return {field.name: field.default for field in dataclasses.fields(kind)}


def changed_parameters(agent: agents.Agent) -> dict[str, Any]:
    """An agent's parameters that are not at their defaults, apart from arrays."""
    values = {key: (getattr(agent, key), default) for key, default in agent_parameters(type(agent)).items()}
    return {key: value for key, (value, default) in values.items() if np.ndim(value) == 0 and value != default}


def environment_function(name: str, folder: Path = Path()) -> Callable[..., Model] | None:
    """The built-in function or the `module:function` of this name. `None` for a file or for Gymnasium's."""
    if Path(name).suffix.lower() in formats.KNOWN_SUFFIXES or name.startswith("gym:"):
        return None
    if catalogue_name(name) in CHANGING:
        return CHANGING[catalogue_name(name)]
    if importing.names_a_module(name, envs.CATALOGUE):
        return importing.find("environment", name, folder, callable)
    otherwise = "module:function, gym:Name, or a .csv or .npz file"
    return envs.CATALOGUE[_listed("environment", name, envs.CATALOGUE | CHANGING, otherwise)]


def build_environment(text: str, folder: Path = Path()) -> Model:
    """The model, or the stack of models, that a string names. Paths and modules are relative to `folder`."""
    name, parameters = Spec.parse(text)
    if build := environment_function(name, folder):
        if build in CHANGING.values():
            return call_environment(name, build, parameters, folder)
        is_own = build not in envs.CATALOGUE.values()
        return call_environment(name, build, _as_declared(text, build) if is_own else parameters)
    restarts = _restarts(name, parameters.pop("restart", False))
    if Path(name).suffix.lower() in formats.KNOWN_SUFFIXES:
        if "reward_range" in parameters:
            parameters["reward_range"] = _sequence(parameters["reward_range"])
        return _adjusted(_from_file(folder / Path(name).expanduser(), parameters), None, restarts)
    initial = parameters.pop("initial", None)
    return _adjusted(_from_gymnasium(name[4:], parameters), initial, restarts)


def call_environment(
    name: str, build: Callable[..., Model], parameters: Mapping[str, Any], folder: Path = Path()
) -> Model:
    """The model or family that a function makes. `initial` and `restart` are applied to it, unless it takes them."""
    defaults, arguments = environment_parameters(build), dict(parameters)
    initial = None if "initial" in defaults else arguments.pop("initial", None)
    restarts = "restart" not in defaults and _restarts(name, arguments.pop("restart", False))
    takes_any = any(p.kind is p.VAR_KEYWORD for p in inspect.signature(build).parameters.values())
    _check_parameters(name, arguments, (dict.fromkeys(arguments) if takes_any else {}) | _COMMON | defaults)
    if missing := [key for key, value in (defaults | arguments).items() if value is inspect.Parameter.empty]:
        raise ValueError(f"{name} needs {' and '.join(missing)}, as in {name}:{missing[0]}=VALUE")

    if build in CHANGING.values():
        arguments["models"] = _member_models(arguments["models"], folder)
        if isinstance(arguments.get("at"), str):
            arguments["at"] = [time for time in _sequence(arguments["at"].replace("|", ",")) if time != ""]

    def make(**key: np.ndarray) -> Model:
        model = build(**key, **arguments)
        if not isinstance(model, Model):
            raise ValueError(f"{name} must return an MDP, not {type(model).__name__}")
        return model

    if "key" not in _arguments(build):
        return _adjusted(make(), initial, restarts)
    count = arguments.pop("count", None)
    size = 1 if count is None else checks.count("count", count, high=MAX_FAMILY)
    first = checks.count("seed", arguments.pop("seed", 0), 0, checks.MAX_SEED - size)

    def member(seed: int) -> Model:
        # On the host and in float32, so that a seed names one model on every device and in every command.
        with compiling.on_host(float64=False):
            model = make(key=key_data(seed)).on_host()
        return _adjusted(model, initial, restarts)

    model = member(first)
    checks.table("the family (count x entries)", size, max(leaf.size for leaf in jax.tree.leaves(model)))
    return model if count is None else stack([model, *map(member, range(first + 1, first + size))])


def build_agent(text: str, folder: Path = Path()) -> agents.Agent:
    """The agent that a string names: a built-in one, or `module:Class`, which may also lie in `folder`."""
    name = Spec.parse(text).name
    if importing.names_a_module(name, agents.CATALOGUE):
        kind = importing.find("agent", name, folder, _is_agent_class)
    else:
        kind = agents.CATALOGUE[_listed("agent", name, agents.CATALOGUE, "module:Class")]
    return call_agent(name, kind, Spec.parse(text, agent_parameters(kind)).parameters)


def call_agent(name: str, kind: Any, parameters: Mapping[str, Any]) -> agents.Agent:
    """An agent of this class."""
    if not _is_agent_class(kind):
        raise ValueError(f"{name} is not a class of agents")
    _check_parameters(name, parameters, agent_parameters(kind))
    try:
        return kind(**parameters)
    except TypeError as error:
        raise ValueError(f"{name}: {error}") from None


def catalogue_name(name: str) -> str:
    """A name as the catalogues spell it."""
    return name.lower().replace("_", "-")


def _listed(kind: str, name: str, catalogue: Mapping[str, Any], otherwise: str) -> str:
    plain = catalogue_name(name)
    if plain.split(":")[0] in catalogue and ":" in plain:
        raise ValueError(f"{name!r}: write parameters as name:key=value,key=value")
    try:
        checks.choice(kind, plain, catalogue)
    except ValueError as error:
        raise ValueError(f"{error}, or {otherwise}") from None
    return plain


def _check_parameters(name: str, given: Mapping[str, Any], defaults: Mapping[str, Any]) -> None:
    for key in given:
        checks.choice(f"parameter of {name}", key, defaults)
    _check_switches(name, given, defaults)


def _check_switches(name: str, given: Mapping[str, Any], defaults: Mapping[str, Any]) -> None:
    """Any text counts as true in Python, so a parameter whose default is a boolean takes nothing else."""
    for key, value in given.items():
        if isinstance(defaults.get(key), bool) and value not in (True, False):
            raise ValueError(f"{name}: {key} must be true or false, not {value!r}")


def _sequence(value: Any) -> list[Any]:
    """The items of "0,1", "(0, 1)" or "[0, 1]"."""
    return [parse_value(item.strip(" '\"")) for item in str(value).strip("()[]").split(",")]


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


def _member_models(given: Any, folder: Path) -> list[MDP]:
    """The models that `models` lists. A family stands for all its members."""
    models = []
    for source in (given if isinstance(given, Members) else Members.parse(str(given))).sources:
        name = Spec.parse(source).name if isinstance(source, str) else ""
        if catalogue_name(name) in CHANGING:
            raise ValueError(f"models holds a {name} model, but each must be a model that never changes")
        if "," in name and not (folder / name).exists():
            raise ValueError(f"separate models with |, not with commas: models=[{name.replace(',', ' |')}]")
        try:
            model = build_environment(source, folder) if isinstance(source, str) else source
        except ValueError as error:
            raise ValueError(f"in models, {source}: {error}") from None
        if isinstance(model, ChangingModel):
            raise ValueError(f"models holds {model!r}, but each must be a model that never changes")
        models += unstack(model) if is_family(model) else [model]
    return models


def _from_file(path: Path, parameters: dict[str, Any]) -> Model:
    mdp, without_rows = formats.read(path, **parameters)
    if without_rows:
        named, more = ", ".join(map(repr, without_rows[:_STATES_NAMED])), len(without_rows) - _STATES_NAMED
        named += f" and {more:,} more" if more > 0 else ""
        message = f"{printable(str(path))}: states that have no rows absorb and pay 0: {named}"
        warnings.warn(message, JaxrlTabWarning, stacklevel=2)
    return mdp


def _is_agent_class(kind: Any) -> bool:
    return isinstance(kind, type) and issubclass(kind, agents.Agent)


def _arguments(build: Callable[..., Model]) -> dict[str, Any]:
    """A function's named arguments and their defaults."""
    parameters = inspect.signature(build).parameters.values()
    return {p.name: p.default for p in parameters if p.kind not in (p.VAR_POSITIONAL, p.VAR_KEYWORD)}


def _as_declared(text: str, build: Callable[..., Model]) -> dict[str, Any]:
    """A string's parameters for a user's function, which may check none: each of the kind that its default has."""
    defaults = _arguments(build)
    name, parameters = Spec.parse(text, defaults)
    for key in parameters.keys() & defaults.keys():
        value, default = parameters[key], defaults[key]
        if key in TEXT_KEYS and not isinstance(default, str):
            value = parse_value(value)
        is_count = type(default) is int or inspect.signature(build).parameters[key].annotation in (int, "int")
        if value is not None and (isinstance(default, tuple | list) or str(value).startswith(("(", "["))):
            value = value if isinstance(default, str) else tuple(item for item in _sequence(value) if item != "")
        elif is_count and isinstance(value, float) and value.is_integer():
            value = int(value)
        elif type(default) in (int, float) and isinstance(value, str):
            raise ValueError(f"{name}: {key} must be a number, not {value!r}")
        parameters[key] = value
    return parameters


def _restarts(name: str, value: Any) -> bool:
    if not isinstance(value, bool):
        raise ValueError(f"{name}: restart must be true or false, not {value!r}")
    return value


def _adjusted(model: Model, initial: Any, restarts: bool) -> Model:
    model = model if initial is None else model.starting_at(initial)
    if not restarts:
        return model
    if isinstance(model, ChangingModel):
        raise ValueError("a model that changes cannot restart as a whole; restart each of its models instead")
    return restart(model)


def key_data(seeds: Any) -> np.ndarray:
    """The words of `jax.random.key(seed)`, with all 63 bits of each seed whether or not x64 is on."""
    return np.stack(np.divmod(np.asarray(seeds, np.int64), 2**32), -1).astype(np.uint32)


def _from_gymnasium(name: str, parameters: dict[str, Any]) -> MDP:
    gymnasium = gym.require_gymnasium()
    try:
        env = gymnasium.make(name, **_gymnasium_arguments(name, parameters) if parameters else {})
    except (gymnasium.error.Error, TypeError, LookupError, ImportError, AssertionError) as error:
        raise ValueError(f"gym:{name}: {error}") from None
    return gym.from_gymnasium(env)


def _gymnasium_arguments(name: str, parameters: dict[str, Any]) -> dict[str, Any]:
    """Gymnasium checks none of its arguments, so hold each to the kind of its default."""
    with warnings.catch_warnings(action="ignore"):  # The environment that is kept repeats them.
        try:
            plain = gym.require_gymnasium().make(name)
        except TypeError:  # It cannot be made without arguments, so ask the one that has them.
            plain = gym.require_gymnasium().make(name, **parameters)
    signature = inspect.signature(type(plain.unwrapped))
    defaults = {key: parameter.default for key, parameter in signature.parameters.items()} | plain.spec.kwargs
    _check_switches(f"gym:{name}", parameters, defaults)
    arguments = dict(parameters)
    for key, value in parameters.items():
        default = defaults.get(key)
        if isinstance(default, tuple | list):
            arguments[key] = _sequence(value)
        elif isinstance(default, int | float) and isinstance(value, str):
            raise ValueError(f"gym:{name}: {key} must be a number, not {value!r}")
    return arguments
