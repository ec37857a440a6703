"""The frame of a result: the coordinates and attributes that say what each of its runs is."""

import json
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from jaxrl_tab.agents import Agent
from jaxrl_tab.experiments.describing.agent_specs import ALGORITHMS, changed_parameters
from jaxrl_tab.experiments.running.environments import Environment
from jaxrl_tab.experiments.storing import results
from jaxrl_tab.experiments.storing.variables import RESERVED
from jaxrl_tab.mdp import Model
from jaxrl_tab.simulation.concerns import absorbing_names
from jaxrl_tab.simulation.schedule import Schedule


def coordinates(
    environments: Sequence[Environment],
    agents: Mapping[str, Agent],
    seeds: np.ndarray,
    schedule: Schedule,
    family_parameters: Mapping[str, Mapping[str, Any]],
    *,
    has_tables: bool,
) -> dict[str, Any]:
    """A result's coordinates. Parameters that were set become coordinates along `env` or `agent`."""
    coords: dict[str, Any] = {
        "env": [environment.label for environment in environments],
        "agent": list(agents),
        "seed": seeds,
        schedule.unit: np.array(schedule.checkpoints, np.int64),
        "family": ("env", [environment.family for environment in environments]),
        "optimum": ("env", [environment.optimum for environment in environments]),
        "communicating": ("env", [environment.communicating for environment in environments]),
        "absorbing_states": ("env", [_absorbing(environment) for environment in environments]),
        "model_digest": ("env", [environment.digest for environment in environments]),
        "model_checksum": ("env", [environment.checksum for environment in environments]),
        "algorithm": ("agent", [ALGORITHMS.get(type(agent), type(agent).__name__) for agent in agents.values()]),
        "agent_parameters": ("agent", [repr(agent) for agent in agents.values()]),
    }
    if has_tables:
        coords |= _table_axes([environment.mdp for environment in environments], schedule.horizon)
    changed = [
        key for agent in agents.values() for key, value in changed_parameters(agent).items() if value is not None
    ]
    _add_parameters(coords, "agent", changed, [vars(agent) for agent in agents.values()])
    settings = [family_parameters.get(environment.family, {}) for environment in environments]
    _add_parameters(coords, "env", [key for setting in settings for key in setting], settings)
    return coords


def attributes(
    envs: Sequence[str], agents: Sequence[str], seeds: np.ndarray, schedule: Schedule, options: Mapping[str, Any]
) -> dict[str, Any]:
    """A result's attributes. Its `study` is a study file in JSON, with the keys in `options` added or replaced."""
    length = {"steps": schedule.length}
    if schedule.horizon is not None:
        length = {"horizon": schedule.horizon, "episodes": schedule.length}
    are_counted_from_0 = np.array_equal(seeds, np.arange(len(seeds)))
    study = {
        "envs": envs,
        "agents": agents,
        "seeds": len(seeds) if are_counted_from_0 else seeds.tolist(),
        **length,
        "checkpoints": schedule.checkpoints,
        **options,
    }
    return {"format": results.FORMAT, "format_version": results.FORMAT_VERSION, "study": json.dumps(study)} | length


def _absorbing(environment: Environment) -> str:
    """The names of the first few absorbing states of a model that does not communicate, as JSON."""
    return json.dumps(absorbing_names(environment.mdp, environment.communicating))


def _table_axes(models: list[Model], horizon: int | None) -> dict[str, Any]:
    """States and actions by name if all the models agree on them, and otherwise by index."""
    axes: dict[str, Any] = {} if horizon is None else {"h": np.arange(horizon)}
    for axis in "state", "action":
        names = {getattr(model, f"{axis}_names") for model in models}
        size = max(getattr(model, f"n_{axis}s") for model in models)
        all_agree = len(names) == 1 and None not in names
        axes[axis] = list(names.pop()) if all_agree else np.arange(size)
    return axes


def _add_parameters(coords: dict[str, Any], axis: str, keys: list[str], settings: Sequence[Mapping[str, Any]]) -> None:
    """Add a coordinate for each key: of numbers if all its values are, and otherwise of text."""
    for key in dict.fromkeys(keys):
        values: list[Any] = [setting.get(key) for setting in settings]
        if any(isinstance(value, str | bool) or np.ndim(value) for value in values):
            column: list[Any] = ["" if value is None else str(value) for value in values]
        else:
            column = [np.nan if value is None else float(value) for value in values]
        coords[f"{axis}_{key}" if key in coords or key in RESERVED else key] = axis, column
