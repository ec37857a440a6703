"""The model, or the family of models, that a spec names."""

import inspect
import warnings
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any

import jax
import numpy as np

from jaxrl_tab import checks, envs, formats
from jaxrl_tab.experiments.describing import gym_specs, importing, names, seeds, specs
from jaxrl_tab.experiments.describing.names import catalogue_name
from jaxrl_tab.experiments.describing.specs import CHANGING, Members, Spec, SwitchTimes
from jaxrl_tab.formats.text import printable
from jaxrl_tab.mdp import MDP, ChangingModel, Model, is_family, restart, stack, unstack
from jaxrl_tab.primitives import compiling
from jaxrl_tab.simulation.concerns import JaxrlTabWarning

MAX_FAMILY = 100_000
_COMMON_PARAMETERS = {"initial": None, "restart": False}  # Every environment takes these.
_STATES_IN_A_WARNING = 10


def build_environment(source: str | Spec, folder: Path = Path()) -> Model:
    """The model, or the stack of models, that a spec names. Paths and modules are relative to `folder`."""
    spec = Spec.of(source)
    name, parameters = spec.name, spec.parameters()
    if build := environment_function(name, folder):
        is_built_in = build in (*envs.CATALOGUE.values(), *CHANGING.values())
        return call_environment(name, build, parameters if is_built_in else _as_declared(spec, build), folder)
    restarts = _checked_restart(name, parameters.pop("restart", False))
    if _names_a_file(name):
        return _adjusted(_from_file(folder / Path(name).expanduser(), parameters), None, restarts)
    initial = parameters.pop("initial", None)
    return _adjusted(gym_specs.build(name.removeprefix(gym_specs.PREFIX), parameters), initial, restarts)


def environment_function(name: str, folder: Path = Path()) -> Callable[..., Model] | None:
    """The built-in function or the `module:function` of this name. `None` for a file or for Gymnasium's."""
    if _names_a_file(name) or name.startswith(gym_specs.PREFIX):
        return None
    if catalogue_name(name) in CHANGING:
        return CHANGING[catalogue_name(name)]
    if importing.names_a_module(name, envs.CATALOGUE):
        return importing.find("environment", name, folder, callable)
    otherwise = "module:function, gym:Name, or a .csv or .npz file"
    return envs.CATALOGUE[names.look_up("environment", name, envs.CATALOGUE | CHANGING, otherwise=otherwise)]


def environment_parameters(build: Callable[..., Model]) -> dict[str, Any]:
    """The parameters of a function that makes a model, and their defaults. For a `key` it has `seed` and `count`."""
    defaults = _arguments(build)
    if "key" not in defaults:
        return defaults
    return {name: default for name, default in defaults.items() if name != "key"} | {"seed": 0, "count": None}


def call_environment(
    name: str, build: Callable[..., Model], parameters: Mapping[str, Any], folder: Path = Path()
) -> Model:
    """The model or family that a function makes. `initial` and `restart` are applied to it, unless it takes them."""
    defaults, arguments = environment_parameters(build), dict(parameters)
    initial = None if "initial" in defaults else arguments.pop("initial", None)
    restarts = "restart" not in defaults and _checked_restart(name, arguments.pop("restart", False))
    _check_arguments(name, build, arguments)
    if build in CHANGING.values():
        arguments["models"] = _member_models(arguments["models"], folder)
        if "at" in arguments:
            arguments["at"] = _switch_times(arguments["at"])

    def make(**key: np.ndarray) -> Model:
        model = build(**key, **arguments)
        if not isinstance(model, Model):
            raise ValueError(f"{name} must return an MDP, not {type(model).__name__}")
        return model

    def draw(seed: int) -> Model:
        # On the host and in float32, so that a seed names one model on every device and in every command.
        with compiling.on_host(float64=False):
            model = make(key=seeds.key_data(seed)).on_host()
        return _adjusted(model, initial, restarts)

    if "key" not in _arguments(build):
        return _adjusted(make(), initial, restarts)
    count, first_seed = arguments.pop("count", None), arguments.pop("seed", 0)
    return _random_models(draw, first_seed=first_seed, count=count)


def _random_models(draw: Callable[[int], Model], *, first_seed: Any, count: Any) -> Model:
    """One random model or, given a count, the family of those with consecutive seeds."""
    size = 1 if count is None else checks.count("count", count, high=MAX_FAMILY)
    seed = checks.count("seed", first_seed, 0, checks.MAX_SEED - size)
    first = draw(seed)
    checks.table("the family (count x entries)", size, max(leaf.size for leaf in jax.tree.leaves(first)))
    return first if count is None else stack([first, *map(draw, range(seed + 1, seed + size))])


def _check_arguments(name: str, build: Callable[..., Model], arguments: Mapping[str, Any]) -> None:
    defaults = environment_parameters(build)
    declared = inspect.signature(build).parameters.values()
    takes_any_keyword = any(parameter.kind is parameter.VAR_KEYWORD for parameter in declared)
    undeclared = dict.fromkeys(arguments) if takes_any_keyword else {}
    names.check_parameters(name, arguments, undeclared | _COMMON_PARAMETERS | defaults)
    if missing := [key for key, value in {**defaults, **arguments}.items() if value is inspect.Parameter.empty]:
        raise ValueError(f"{name} needs {' and '.join(missing)}, as in {name}:{missing[0]}=VALUE")


def _member_models(given: Any, folder: Path) -> list[MDP]:
    """The models that `models` lists. A family stands for all its members."""
    members = given if isinstance(given, Members) else Members.parse(str(given))
    models = []
    for source in members.sources:
        model = source if isinstance(source, Model) else _build_member(Spec.of(source), folder)
        if isinstance(model, ChangingModel):
            raise ValueError(f"models holds {model!r}, but each must be a model that never changes")
        models += unstack(model) if is_family(model) else [model]
    return models


def _build_member(spec: Spec, folder: Path) -> Model:
    if catalogue_name(spec.name) in CHANGING:
        raise ValueError(f"models holds a {spec.name} model, but each must be a model that never changes")
    if "," in spec.name and not (folder / spec.name).exists():
        raise ValueError(f"separate models with |, not with commas: models=[{spec.name.replace(',', ' |')}]")
    try:
        return build_environment(spec, folder)
    except ValueError as error:
        raise ValueError(f"in models, {spec}: {error}") from None


def _switch_times(given: Any) -> Any:
    """The `at` of a switching model, with any text in it read. `switching` checks the values."""
    if isinstance(given, SwitchTimes):
        return specs.parse_sequence(list(given.times))
    if isinstance(given, str):
        return [time for time in specs.parse_sequence(given.replace("|", ",")) if time != ""]
    return given


def _names_a_file(name: str) -> bool:
    return Path(name).suffix.lower() in formats.KNOWN_SUFFIXES


def _from_file(path: Path, parameters: dict[str, Any]) -> Model:
    if parameters.get("reward_range") is not None:
        parameters = parameters | {"reward_range": specs.parse_sequence(parameters["reward_range"])}
    mdp, states_without_rows = formats.read(path, **parameters)
    if states_without_rows:
        listed = ", ".join(map(repr, states_without_rows[:_STATES_IN_A_WARNING]))
        if (n_more := len(states_without_rows) - _STATES_IN_A_WARNING) > 0:
            listed += f" and {n_more:,} more"
        message = f"{printable(str(path))}: states that have no rows absorb and pay 0: {listed}"
        warnings.warn(message, JaxrlTabWarning, stacklevel=2)
    return mdp


def _arguments(build: Callable[..., Model]) -> dict[str, Any]:
    """A function's named arguments and their defaults."""
    return {
        name: parameter.default
        for name, parameter in inspect.signature(build).parameters.items()
        if parameter.kind not in (parameter.VAR_POSITIONAL, parameter.VAR_KEYWORD)
    }


def _as_declared(spec: Spec, build: Callable[..., Model]) -> dict[str, Any]:
    """A spec's parameters for a user's function, which may check none: each of the type that its default has."""
    defaults = _arguments(build)
    parameters = spec.parameters(defaults)
    for key in parameters.keys() & defaults.keys():
        value, default = parameters[key], defaults[key]
        if key in specs.TEXT_KEYS and not isinstance(default, str):
            value = specs.parse_value(value)
        wants_integer = type(default) is int or inspect.signature(build).parameters[key].annotation in (int, "int")
        is_bracketed = isinstance(value, str) and not isinstance(default, str) and value.startswith(("(", "["))
        if value is not None and (isinstance(default, tuple | list) or is_bracketed):
            value = tuple(item for item in specs.parse_sequence(value) if item != "")
        elif wants_integer and isinstance(value, float) and value.is_integer():
            value = int(value)
        elif type(default) in (int, float) and isinstance(value, str):
            raise ValueError(f"{spec.name}: {key} must be a number, not {value!r}")
        parameters[key] = value
    return parameters


def _checked_restart(name: str, value: Any) -> bool:
    if not isinstance(value, bool):
        raise ValueError(f"{name}: restart must be true or false, not {value!r}")
    return value


def _adjusted(model: Model, initial: str | int | None, restarts: bool) -> Model:
    """A model with the two parameters applied that every environment takes."""
    model = model if initial is None else model.starting_at(initial)
    if not restarts:
        return model
    if isinstance(model, ChangingModel):
        raise ValueError("a model that changes cannot restart as a whole; restart each of its models instead")
    return restart(model)
