"""One result from several that hold different environments, agents or seeds."""

import json
import os
from collections.abc import Iterator, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
import xarray as xr

from jaxrl_tab import checks, envs
from jaxrl_tab.agents import CATALOGUE
from jaxrl_tab.experiments.describing import agent_specs, model_specs, names
from jaxrl_tab.experiments.storing import choices, matching, provenance, results, revisions, variables
from jaxrl_tab.experiments.storing.reuse import OPTIMUM_TOLERANCE
from jaxrl_tab.experiments.storing.variables import MISSING, RUN

_LABELLED = (*RUN, choices.SETTING)  # Axes whose labels are pooled. Along any other, arrays are padded.
_PER_AGENT = ("algorithm", "agent_parameters")
_ZERO_OPTIMUM_TOLERANCE = 1e-12  # A relative tolerance alone would tell 0 from its own rounding error.


class _Source(NamedTuple):
    name: str
    """What errors call it."""
    data: xr.Dataset


def join(sources: Sequence[str | os.PathLike | xr.Dataset]) -> xr.Dataset:
    """Put together whole results that hold different environments, agents or seeds. For shards, use `merge`.

    Args:
        sources: Results, as files or datasets, with the same length and checkpoints. A name must mean the same
            model or agent in all. A run that several hold is taken from the first.

    Returns:
        A result with each run's provenance, whose attribute `joined` lists the studies. Where no source ran an
        agent on an environment, its variables are NaN and its `provenance` is -1.

    Raises:
        ValueError: If the sources conflict, or would leave an agent with only some of the seeds or of a family.
        OSError: If a file cannot be read.

    Examples:
        >>> envs = {"river": jt.envs.riverswim()}
        >>> usual = jt.sweep(envs, {"usual": jt.agents.UCRL2()}, seeds=4, steps=100)
        >>> bold = jt.sweep(envs, {"bold": jt.agents.UCRL2(scale=0.1)}, seeds=4, steps=100)
        >>> print(jt.join([usual, bold])["agent"].values)
        ['usual' 'bold']
    """
    if isinstance(sources, str | os.PathLike | xr.Dataset) or not len(sources):
        raise ValueError("join needs a list of at least one result")
    loaded = [_read(source, position) for position, source in enumerate(sources)]
    for first, second in _overlapping(loaded):
        if cause := _conflict(first.data, second.data):
            raise ValueError(f"cannot join {first.name} and {second.name}: {cause}")
    datasets = _with_default_parameters(_with_names_apart([source.data for source in loaded]))
    used = sorted({entry for data in datasets for entry in provenance.from_json(data.attrs["provenances"])})
    joined = _joined([_renumbered(data, used) for data in datasets])
    _check_whole(joined)
    return joined.assign_attrs(_attributes(joined, datasets) | results.provenance_attributes(used))


def _read(source: str | os.PathLike | xr.Dataset, position: int) -> _Source:
    name = f"dataset {position}" if isinstance(source, xr.Dataset) else str(source)
    data = source if isinstance(source, xr.Dataset) else results.load_results(source)
    if "shard" in data.attrs:
        raise ValueError(f"{name}: only shard {data.attrs['shard']} of a study; merge the shards first")
    for axis in *RUN, results.time_axis(data):
        if axis in data.coords and axis not in data.dims:
            raise ValueError(f"{name} has lost the axis {axis}; select with a list, as in sel({axis}=[...])")
    data = results.with_layout(data, name)
    # A family is named as its members are, so a renamed model would otherwise be pooled under its old name.
    labels, families = data["env"].values.astype(str), data["family"].values.astype(str)
    is_member = np.char.startswith(labels, np.char.add(families, "["))
    is_alone = ~pd.Index(families).duplicated(keep=False)
    return _Source(name, data.assign_coords(family=("env", np.where(is_alone & ~is_member, labels, families))))


def _overlapping(sources: list[_Source]) -> Iterator[tuple[_Source, _Source]]:
    """The pairs to compare: each result with the first to hold each thing that it holds. If these agree, all do."""
    first_holders: dict[tuple[str, ...], int] = {}
    for position, source in enumerate(sources):
        holders = {first_holders.setdefault(thing, position) for thing in _things_held(source.data)}
        for earlier in sorted(holders - {position}):
            yield sources[earlier], source


def _things_held(data: xr.Dataset) -> Iterator[tuple[str, ...]]:
    """All that another result must agree with, if it holds the same."""
    env_names, agent_names = data["env"].values.tolist(), data["agent"].values.tolist()
    yield ("length",)
    if _epsilon(data) is not None:
        yield ("epsilon",)
    yield from (("env", name) for name in env_names)
    yield from (("agent", name) for name in agent_names)
    for env, agent in np.argwhere(data["agent_digest"].values != ""):
        yield "pairing", env_names[env], agent_names[agent]


def _epsilon(data: xr.Dataset) -> float | None:
    return json.loads(data.attrs["study"]).get("epsilon")


def _conflict(first: xr.Dataset, second: xr.Dataset) -> str | None:
    """Why two results cannot be one. `None` if they can."""
    match = matching.Match(first, second, other_device=first.attrs.get("device") != second.attrs.get("device"))
    harmless: tuple[str, ...] = ("details", "record")  # With these, one result only has more variables.
    if _epsilon(first) is None or _epsilon(second) is None:
        harmless += ("epsilon",)
    if settings := [difference for difference in match.differing_settings if not difference.startswith(harmless)]:
        return f"they differ in {', '.join(settings)}"
    shared = {axis: first.indexes[axis].intersection(second.indexes[axis], sort=False) for axis in ("env", "agent")}
    for env in shared["env"]:
        if second.indexes["env"].get_loc(env) not in match.equal_envs(first.indexes["env"].get_loc(env)):
            return f"the environment {env!r} is another model in each (see model_digest); rename one"
    left, right = first.sel(shared), second.sel(shared)
    for env, old, new in zip(shared["env"], left["optimum"].values, right["optimum"].values, strict=True):
        if not np.isclose(old, new, rtol=OPTIMUM_TOLERANCE, atol=_ZERO_OPTIMUM_TOLERANCE):
            return f"regret on {env!r} was measured against the optima {old:.9g} and {new:.9g}; run the older again"
    for index, agent in enumerate(shared["agent"]):
        old, new = ([str(data[name].values[index]) for name in _PER_AGENT] for data in (left, right))
        if _identity(*old) != _identity(*new):
            return f"the agent {agent!r} is {old[1]} in one and {new[1]} in the other; rename one"
    old_digests, new_digests = left["agent_digest"].values, right["agent_digest"].values
    for env, agent in np.argwhere((old_digests != new_digests) & (old_digests != "") & (new_digests != "")):
        old, new = (choices.parameters(data)[env, agent] for data in (left, right))
        how = "its code or its release has changed" if old == new else f"tuning chose {old} and {new}"
        return f"the agent {shared['agent'][agent]!r} is not the same on {shared['env'][env]!r}: {how}; rename one"
    return None


def _identity(algorithm: str, parameters: str) -> tuple[str, str | dict[str, Any]]:
    """Equal for the same agent, however its parameters were spelled."""
    settings = revisions.recorded_settings(algorithm, parameters)
    return algorithm, parameters if settings is None else settings


def _with_names_apart(datasets: list[xr.Dataset]) -> list[xr.Dataset]:
    """Prefix names as one sweep would: a report yields to a parameter, and an environment's to an agent's."""
    coordinates = {name for data in datasets for name in data.coords}
    of_agents = {name for data in datasets for name, values in data.coords.items() if values.dims == ("agent",)}

    def renamed(data: xr.Dataset) -> xr.Dataset:
        reports = {name: f"{variables.REPORTED}{name}" for name in data.data_vars if name in coordinates}
        of_envs = {name: f"env_{name}" for name in of_agents if name in data.coords and data[name].dims == ("env",)}
        return data.rename(reports | of_envs)

    return [renamed(data) for data in datasets]


def _with_default_parameters(datasets: list[xr.Dataset]) -> list[xr.Dataset]:
    """A numeric parameter that only one result sets was at its default in the others, where that is built in."""
    axis_by_parameter = {
        str(name): str(values.dims[0])
        for data in datasets
        for name, values in data.coords.items()
        if values.dims in (("env",), ("agent",)) and values.dtype.kind == "f"
    }

    def completed(data: xr.Dataset) -> xr.Dataset:
        lacking = {
            name: (axis, [_default(data, name, axis, index) for index in range(data.sizes[axis])])
            for name, axis in axis_by_parameter.items()
            if name not in data.variables
        }
        return data.assign_coords(lacking)

    return [completed(data) for data in datasets]


def _default(data: xr.Dataset, parameter: str, axis: str, index: int) -> float:
    """The value of a parameter that has no coordinate, for one environment or agent. NaN if it is not known."""
    if axis == "agent":
        algorithm, text = (str(data[name].values[index]) for name in _PER_AGENT)
        settings = revisions.recorded_settings(algorithm, text)
        known = {} if settings is None else agent_specs.agent_parameters(CATALOGUE[algorithm]) | settings
    else:
        name = names.catalogue_name(str(data["env_name"].values[index])) if "env_name" in data.coords else ""
        known = model_specs.environment_parameters(envs.CATALOGUE[name]) if name in envs.CATALOGUE else {}
    value = known.get(parameter.removeprefix(f"{axis}_"))
    return float(value) if isinstance(value, int | float) else np.nan


def _renumbered(data: xr.Dataset, used: list[provenance.Provenance]) -> xr.Dataset:
    indices = provenance.renumbered(data["provenance"].values, provenance.from_json(data.attrs["provenances"]), used)
    return data.assign(provenance=data["provenance"].copy(data=indices))


def _pooled_labels(axis: str, datasets: list[xr.Dataset]) -> np.ndarray:
    """The labels of an axis of the joined result. States and actions that differ in their names are numbered."""
    labels = [data[axis].values for data in datasets if axis in data.dims]
    if axis in _LABELLED:
        return np.array(list(dict.fromkeys(np.concatenate(labels).tolist())))
    return labels[0] if all(np.array_equal(labels[0], other) for other in labels) else np.arange(max(map(len, labels)))


def _joined(datasets: list[xr.Dataset]) -> xr.Dataset:
    """Every variable and coordinate of these results, over axes that hold the labels of all."""
    axes = {str(axis): _pooled_labels(str(axis), datasets) for data in datasets for axis in data.dims}
    labelled = {axis: labels for axis, labels in axes.items() if any(axis in data.coords for data in datasets)}
    joined = xr.Dataset(coords=labelled)
    for name in dict.fromkeys(str(name) for data in datasets for name in data.variables if name not in axes):
        holders = [data for data in datasets if name in data.variables]
        variable = {name: _joined_variable(name, holders, axes)}
        joined = joined.assign_coords(variable) if name in holders[0].coords else joined.assign(variable)
    return joined


def _joined_variable(name: str, holders: list[xr.Dataset], axes: Mapping[str, np.ndarray]) -> xr.Variable:
    """A variable over the pooled axes. Each entry comes from the first result that has it."""
    dims = [str(axis) for axis in holders[0][name].dims]
    if any(set(data[name].dims) != set(dims) for data in holders):
        raise ValueError(f"cannot join: {name} has other axes in each result; rename it or drop it")
    arrays = [data[name].transpose(*dims).values for data in holders]
    is_text = any(values.dtype.kind in "UO" for values in arrays)
    shape = [len(axes[axis]) for axis in dims]
    checks.table(f"the joined result's {name}", *shape)
    joined, is_known = np.zeros(shape, object if is_text else np.result_type(*arrays)), np.zeros(shape, bool)
    for data, values in zip(reversed(holders), reversed(arrays), strict=True):  # The first writes last.
        places = np.ix_(*(_places(data, axis, axes[axis]) for axis in dims))
        if is_text:
            values = np.where(pd.isna(values), "", values.astype(str))
        has_entry = _has_entry(data, dims, values)
        joined[places] = np.where(has_entry, values, joined[places])
        is_known[places] |= has_entry

    is_flag = joined.dtype == bool and name in holders[0].coords  # Such as `shared_streams`, where a gap means false.
    if is_text:
        joined = np.where(is_known, joined, "").astype(str)
    elif not (is_known.all() or is_flag):
        joined = np.where(is_known, joined, MISSING if name == "provenance" else np.nan)
    return xr.Variable(dims, joined, holders[0][name].attrs)


def _places(data: xr.Dataset, axis: str, labels: np.ndarray) -> np.ndarray:
    """Where a result's entries along an axis lie among the pooled labels."""
    return pd.Index(labels).get_indexer(data.indexes[axis]) if axis in _LABELLED else np.arange(data.sizes[axis])


def _has_entry(data: xr.Dataset, dims: list[str], values: np.ndarray) -> np.ndarray:
    """False for the runs that a result lacks, if it was itself joined, and for blank labels."""
    if not set(RUN) <= set(dims):
        return values != "" if values.dtype.kind == "U" else ~pd.isna(values)
    return np.expand_dims(data["provenance"].values >= 0, tuple(range(len(RUN), len(dims))))


def _check_whole(data: xr.Dataset) -> None:
    """Statistics pool a family's models and all the seeds, so an agent must have all those runs or none."""
    done, families = data["provenance"].values >= 0, data["family"].values
    for family in results.family_names(data):
        runs = done[families == family]
        has_some, has_all = runs.any((0, 2)), runs.all((0, 2))  # For each agent.
        for index in np.flatnonzero(has_some & ~has_all):
            member, seed = np.argwhere(~runs[:, index])[0]
            raise ValueError(
                f"cannot join: the results differ in their {'seeds' if runs[member, index].any() else 'models'}, and "
                f"none has {data['agent'].values[index]} on {data['env'].values[families == family][member]} with "
                f"the seed {data['seed'].values[seed]}; extend the smaller, or select what they have in common"
            )


def _attributes(joined: xr.Dataset, datasets: list[xr.Dataset]) -> dict[str, Any]:
    """Every result's attributes, of which the first counts most. "joined" lists the studies that made them."""
    attributes = {key: value for data in reversed(datasets) for key, value in data.attrs.items()}
    studies: list[dict[str, Any]] = []
    for data in datasets:
        studies += json.loads(data.attrs["joined"]) if "joined" in data.attrs else [json.loads(data.attrs["study"])]
    whole = json.loads(datasets[0].attrs["study"]) | {
        "envs": results.family_names(joined),
        "agents": joined["agent"].values.tolist(),
        "seeds": joined["seed"].values.tolist(),
        "epsilon": next((epsilon for epsilon in map(_epsilon, datasets) if epsilon is not None), None),
    }
    whole.pop("tuning_seeds", None)
    return attributes | {"study": json.dumps(whole), "joined": json.dumps(studies)}
