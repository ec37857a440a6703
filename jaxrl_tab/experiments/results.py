"""A sweep's result as an xarray Dataset, and as a netCDF file."""

import errno
import json
import os
from collections.abc import Collection, Sequence
from pathlib import Path
from typing import NamedTuple

import numpy as np
import xarray as xr

from jaxrl_tab.agents.scal import span_concerns
from jaxrl_tab.experiments import additions, choices, matching, migrations, provenance, revisions, variables
from jaxrl_tab.experiments.tally import Rows, Tally
from jaxrl_tab.experiments.variables import RUN
from jaxrl_tab.formats import files
from jaxrl_tab.simulation.concerns import messages as concern_messages

FORMAT = "jaxrl_tab results"
FORMAT_VERSION = 2
_MIGRATIONS = {1: migrations.from_version_1}
_SUMMARISED = ("jaxrl_tab_version", "jax_version", "device", "precision")


class SavedRuns(NamedTuple):
    """Runs as a result or a part holds them."""

    cells: np.ndarray
    """Each run's env index * number of agents + agent index."""
    seeds: np.ndarray
    rows: Rows


def to_dataset(tally: Tally, frame: xr.Dataset) -> xr.Dataset:
    """The runs laid out over the frame's (env, agent, seed). A shard also says which of them it holds."""
    data, shape = frame.copy(), tuple(frame.sizes[name] for name in RUN)
    phases = [column.shape[1] for name, column in tally.columns.items() if variables.is_by_phase(name)]
    sizes = {**frame.sizes, variables.PHASE: max(phases, default=0)}
    for name, column in sorted(tally.columns.items()):
        table = column.reshape(*shape, *column.shape[1:])
        axes = variables.axes_of(name, time_axis(data), table.ndim)
        padding = [(0, sizes.get(axis, size) - size) for axis, size in zip(axes, table.shape, strict=True)]
        if any(after for _, after in padding):
            table = np.pad(table, padding, constant_values=variables.fill_value(table.dtype))
        data[variables.stored_name(name, frame.coords)] = axes, table
    used = tally.provenances_of(slice(None))
    data["provenance"] = RUN, provenance.renumbered(tally.origins, tally.provenances, used).reshape(shape)
    data.attrs |= provenance_attributes(used)
    if "shard" in data.attrs:
        data["done"] = RUN, tally.done.reshape(shape)
    return _with_shared_streams(data)


def provenance_attributes(used: Sequence[provenance.Provenance]) -> dict[str, str]:
    """The list of a result's provenances, and a summary of it."""
    summary = {key: ", ".join(dict.fromkeys(getattr(entry, key) for entry in used)) for key in _SUMMARISED}
    return {"provenances": provenance.to_json(used)} | summary


def runs_of(data: xr.Dataset, names: Collection[str] | None = None) -> SavedRuns:
    """The runs that a result holds: with the named columns, or else with all that are laid out as ours are."""
    done = data["provenance"].values >= 0
    envs, agents, seeds = np.nonzero(done)
    columns = {}
    for stored, variable in data.data_vars.items():
        name = str(stored).removeprefix(variables.REPORTED)
        axes = variables.axes_of(name, time_axis(data), variable.ndim)
        if (names is None or name in names) and set(variable.dims) == set(axes) and variable.dtype.kind in "if":
            columns[name] = variable.transpose(*axes).values[done]
    if time_axis(data) == "episode" and "pseudo_regret" in columns:  # For results from before gap regret.
        columns.setdefault("gap_regret", columns["pseudo_regret"])
    rows = Rows(columns, data["provenance"].values[done], provenance.from_json(data.attrs["provenances"]))
    return SavedRuns(envs * data.sizes["agent"] + agents, data["seed"].values[seeds], rows)


def time_axis(data: xr.Dataset) -> str:
    """Either "step" or "episode"."""
    return "episode" if "episode" in data.coords else "step"


def family_names(data: xr.Dataset) -> list[str]:
    """Each family or lone environment once, in the order of the axis `env`."""
    return list(dict.fromkeys(data["family"].values.tolist()))


def families_with_shared_streams(data: xr.Dataset) -> set[str]:
    """The families whose members shared each seed's random numbers, as all did in format version 1."""
    data = with_all_axes(data)
    families = data["family"].values
    is_version_1 = data.attrs.get("format_version") == 1  # As xarray opens it, without our migration.
    shared = is_version_1 or data.coords.get("shared_streams", False)
    return set(families[np.broadcast_to(shared, families.shape)].tolist())


def concerns(data: xr.Dataset) -> list[str]:
    """What a user must know before trusting a result, one message for each family and cause."""
    data, messages = with_all_axes(data), []
    if "gap_regret" in data and "provenance" in data and time_axis(data) in data.dims:
        lacking = int((data["gap_regret"].isnull() & (data["provenance"] >= 0)).any(time_axis(data)).sum())
        if lacking:
            messages.append(
                f"gap_regret is NaN in {lacking:,} runs that an earlier release saved without it; "
                "to have it for all, run the sweep with another output"
            )
    for family in family_names(data):
        members = data.isel(env=data["family"].values == family)
        absorbing: list[str] = next(filter(None, map(json.loads, members["absorbing_states"].values)), [])
        found = concern_messages(0, bool(members["communicating"].all()), absorbing, data.attrs.get("horizon"))
        messages += [f"{family}: {message}" for message in found]
        if "planner_failures" in members:
            failures = members["planner_failures"].fillna(0).values.astype(np.int64).clip(0).sum((0, 2))
            for agent, count in zip(data["agent"].values, failures.tolist(), strict=True):
                messages += [f"{agent} on {family}: {message}" for message in concern_messages(count, True, [], None)]
        if "provenance" in members and "shard" not in data.attrs:
            absent = data["agent"].values[(members["provenance"].values < 0).all((0, 2))]
            messages += [f"{family}: none of the joined results ran {', '.join(absent)} on it"] if len(absent) else []
        for index, agent in enumerate(data["agent"].values):
            messages += [f"{agent} on {family}: {message}" for message in span_concerns(members.isel(agent=index))]
    return messages + choices.concerns(data)


def with_all_axes(data: xr.Dataset) -> xr.Dataset:
    """Put back the axes that selecting one environment, agent or seed has dropped."""
    if not (isinstance(data, xr.Dataset) and {*RUN, "family"} <= set(data.coords)):
        raise ValueError("expected the Dataset that sweep returns, or a selection from it")
    for axis in RUN:
        if axis not in data.dims:
            data = data.expand_dims(axis)
    scalars = [name for name in ("family", "communicating", "absorbing_states") if not data[name].dims]
    return data.assign_coords({name: ("env", data[name].values[None]) for name in scalars}).transpose(*RUN, ...)


def save_results(data: xr.Dataset, path: str | os.PathLike) -> None:
    """Write a result atomically."""
    # A shard is mostly padding, which compresses to nothing.
    encoding = {name: {"zlib": True, "complevel": 1} for name in data.data_vars} if "shard" in data.attrs else None
    with files.replacing(Path(path)) as temporary:
        # Through memory, since HDF5 does not survive a full disk cleanly.
        temporary.write_bytes(data.to_netcdf(engine="h5netcdf", encoding=encoding))


def load_results(path: str | os.PathLike, *, partial: bool = False) -> xr.Dataset:
    """Read a result file of this or any earlier release into memory.

    Args:
        path: A netCDF file from `sweep` or `merge`.
        partial: Whether to accept a shard.

    Returns:
        The result, in the current format.

    Raises:
        ValueError: If the file is no result, is damaged, or is from a later release.
        OSError: If it cannot be read.
    """
    data = read_netcdf(Path(path))
    if data.attrs.get("format") != FORMAT:
        raise ValueError(f"{path}: a netCDF file, but not a result of jaxrl_tab")
    while (version := data.attrs.get("format_version")) != FORMAT_VERSION:
        if version not in _MIGRATIONS:
            raise ValueError(f"{path}: format version {version}; this release reads up to {FORMAT_VERSION}")
        data = _with_shared_streams(_MIGRATIONS[version](data))
    if "shard" in data.attrs and not partial:
        raise ValueError(f"{path}: only shard {data.attrs['shard']} of a study; merge the shards first")
    return data


def read_netcdf(path: Path) -> xr.Dataset:
    files.check_readable(path, 16 * files.MAX_FILE_BYTES)
    # Given a name, HDF5 would lock the file, which some file systems refuse. Results are never changed in place.
    with path.open("rb") as file:
        try:
            return xr.load_dataset(file, engine="h5netcdf")
        except (OSError, ValueError, KeyError, RuntimeError, OverflowError) as error:
            if getattr(error, "errno", None) not in (None, errno.EINVAL):  # The disk failed; the file may be whole.
                raise OSError(f"cannot read {path}: {error}") from None
            raise ValueError(f"{path}: not a netCDF result file, or truncated") from None


def with_layout(data: xr.Dataset, name: str) -> xr.Dataset:
    """A result with its axes in our order, checked to still have all that tells its runs apart."""
    needed = (*RUN, "family", "optimum", "model_digest", "agent_digest", "algorithm", "agent_parameters", "provenance")
    has_runs = "done" not in data or data["done"].any()
    missing = [key for key in (*needed, *(variables.ALWAYS if has_runs else ())) if key not in data.variables]
    missing += [f"the axis {axis}" for axis in RUN if axis not in data.dims]
    missing += [f"the attribute {key}" for key in ("study", "provenances") if key not in data.attrs]
    if missing:
        raise ValueError(f"{name} has been edited, and lacks {', '.join(missing)}")
    return data.transpose(*RUN, ...)


def merge(shards: Sequence[str | os.PathLike | xr.Dataset]) -> xr.Dataset:
    """Join the shards of one study, which may come from different machines and releases.

    Args:
        shards: Every shard, as a file or a dataset, in any order.

    Returns:
        The whole result, with each run's provenance.

    Raises:
        ValueError: If a shard is missing, repeated, or from another study.
    """
    if isinstance(shards, str | os.PathLike) or not len(shards):
        raise ValueError("merge needs a list of at least one shard")
    seen: dict[int, str] = {}
    for position, source in enumerate(shards):
        name = f"dataset {position}" if isinstance(source, xr.Dataset) else str(source)
        part = source if isinstance(source, xr.Dataset) else load_results(source, partial=True)
        if "shard" not in part.attrs:
            raise ValueError(f"{name} is a whole result, not a shard; whole results are put together by join")
        part = with_layout(part, name)
        index, count = map(int, part.attrs["shard"].split("/"))
        if not seen:
            first, first_name, expected, tally = part, name, count, Tally(part["provenance"].size)
        devices = _devices(first)
        difference = matching.study_difference(first, part, other_device=len(devices) != 1 or devices != _devices(part))
        if count != expected or difference:
            cause = f"it is one of {count} shards, not of {expected}" if count != expected else difference
            raise ValueError(f"{name} is not from the same study as {first_name}: {cause}")
        if index in seen:
            raise ValueError(f"shard {index}/{count} is given twice: {seen[index]} and {name}")
        seen[index] = name
        # A shard that has been extended keeps its earlier runs, so another may hold them too.
        runs = np.flatnonzero(part["provenance"].values >= 0)
        new = ~tally.done[runs]
        tally.add(runs[new], runs_of(part).rows.select(new))
    if missing := [f"{index}/{expected}" for index in range(expected) if index not in seen]:
        raise ValueError(f"missing shards: {', '.join(missing[:20])}{', ...' if len(missing) > 20 else ''}")
    if not tally.done.all():
        raise ValueError(
            f"no shard holds {(~tally.done).sum():,} of the runs, as happens when releases deal them differently; "
            "run each shard's command again, which plays only what it lacks"
        )
    frame = first.coords.to_dataset().drop_vars("shared_streams", errors="ignore")
    frame.attrs = {key: value for key, value in first.attrs.items() if key != "shard"}
    return additions.carry_over(first, to_dataset(tally, frame), {})


def _devices(data: xr.Dataset) -> set[str]:
    return {entry.device for entry in provenance.from_json(data.attrs["provenances"])}


def _with_shared_streams(data: xr.Dataset) -> xr.Dataset:
    """Mark the members of families that have runs from before each member had random numbers of its own."""
    entries = provenance.from_json(data.attrs["provenances"])
    early = [place for place, entry in enumerate(entries) if entry.revision == revisions.FIRST_REVISION]
    if not (early and "env" in data.dims and "family" in data.coords):
        return data
    has_early = data["provenance"].isin(early).any([axis for axis in data["provenance"].dims if axis != "env"])
    shared = has_early.values & (data["env"].values != data["family"].values)
    return data.assign_coords(shared_streams=("env", shared)) if shared.any() else data
