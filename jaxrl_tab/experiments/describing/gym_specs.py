"""The model that a spec such as `gym:FrozenLake-v1:is_slippery=false` names."""

import inspect
import warnings
from typing import Any

from jaxrl_tab.experiments.describing import names, specs
from jaxrl_tab.formats import gym
from jaxrl_tab.mdp import MDP

PREFIX = "gym:"


def build(name: str, parameters: dict[str, Any]) -> MDP:
    """The model of the environment that `gymnasium.make` knows by this name."""
    gymnasium = gym.require_gymnasium()
    try:
        env = gymnasium.make(name, **_checked_arguments(name, parameters) if parameters else {})
    except (gymnasium.error.Error, TypeError, LookupError, ImportError, AssertionError) as error:
        raise ValueError(f"gym:{name}: {error}") from None
    return gym.from_gymnasium(env)


def _checked_arguments(name: str, parameters: dict[str, Any]) -> dict[str, Any]:
    """Gymnasium checks none of its arguments, so hold each to the kind of its default."""
    with warnings.catch_warnings(action="ignore"):  # The environment that is kept repeats them.
        try:
            plain = gym.require_gymnasium().make(name)
        except TypeError:  # It cannot be made without arguments, so ask the one that has them.
            plain = gym.require_gymnasium().make(name, **parameters)
    signature = inspect.signature(type(plain.unwrapped))
    defaults = {key: parameter.default for key, parameter in signature.parameters.items()} | plain.spec.kwargs
    names.check_booleans(f"gym:{name}", parameters, defaults)
    arguments = dict(parameters)
    for key, value in parameters.items():
        default = defaults.get(key)
        if isinstance(default, tuple | list):
            arguments[key] = specs.parse_sequence(value)
        elif isinstance(default, int | float) and isinstance(value, str):
            raise ValueError(f"gym:{name}: {key} must be a number, not {value!r}")
    return arguments
