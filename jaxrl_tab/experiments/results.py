"""A sweep's result as an xarray Dataset, and as a netCDF file."""

import json
import os
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import xarray as xr

from jaxrl_tab.experiments.tally import Tally
from jaxrl_tab.formats import files
from jaxrl_tab.simulation import accounting

FORMAT = "jaxrl_tab results"
FORMAT_VERSION = 1
RUN = ("env", "agent", "seed")
_TABLES = {"visits": ("state", "action"), "policy": ("h", "state"), "action_probabilities": ("h", "state", "action")}


def to_dataset(tally: Tally, coords: Mapping[str, Any], attrs: Mapping[str, Any]) -> xr.Dataset:
    """The runs laid out over (env, agent, seed). A shard also says which of them it holds."""
    data = xr.Dataset(coords=coords, attrs={"format": FORMAT, "format_version": FORMAT_VERSION, **attrs})
    shape = tuple(data.sizes[name] for name in RUN)
    for name, column in sorted(tally.columns.items()):
        inner = _TABLES.get(name, (time_axis(data),))[::-1][: column.ndim - 1][::-1]
        if name in data.coords:
            raise ValueError(f"an agent reports {name!r}, which is also the name of a coordinate")
        data = _with_table(data, name, (*RUN, *inner), column.reshape(*shape, *column.shape[1:]))
    if "shard" in attrs:
        data["done"] = RUN, tally.done.reshape(shape)
    return data


def rows_of(data: xr.Dataset) -> tuple[np.ndarray, np.ndarray, dict[str, np.ndarray]]:
    """The digest, the seed and the columns of each run that a dataset holds."""
    done = _done(data)
    envs, agents, seeds = np.nonzero(done)
    columns = {str(name): variable.values[done] for name, variable in data.data_vars.items() if name != "done"}
    return data["digest"].values.astype("S")[envs, agents], data["seed"].values[seeds], columns


def time_axis(data: xr.Dataset) -> str:
    """Either "step" or "episode"."""
    return "episode" if "episode" in data.coords else "step"


def concerns(data: xr.Dataset) -> list[str]:
    """What a user must know before trusting a result, one message for each family and cause."""
    data, messages = with_all_axes(data), []
    for family in dict.fromkeys(data["family"].values.tolist()):
        members = data.isel(env=data["family"].values == family)
        absorbing: list[str] = next(filter(None, map(json.loads, members["absorbing_states"].values)), [])
        found = accounting.concerns(0, bool(members["communicating"].all()), absorbing, data.attrs.get("horizon"))
        messages += [f"{family}: {message}" for message in found]
        if "planner_failures" in members:
            failures = members["planner_failures"].values.clip(0).sum((0, 2))
            for agent, count in zip(data["agent"].values, failures.tolist(), strict=True):
                messages += [
                    f"{agent} on {family}: {message}" for message in accounting.concerns(count, True, [], None)
                ]
    return messages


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
    """Read a result file into memory, checking its format version. With `partial`, a shard is accepted."""
    files.check_readable(Path(path), 16 * files.MAX_FILE_BYTES)
    try:
        data = xr.load_dataset(path, engine="h5netcdf")
    except (OSError, ValueError, KeyError, RuntimeError):
        raise ValueError(f"{path}: not a netCDF result file, or truncated") from None
    if data.attrs.get("format") != FORMAT:
        raise ValueError(f"{path}: a netCDF file, but not a result of jaxrl_tab")
    if data.attrs.get("format_version") != FORMAT_VERSION:
        raise ValueError(
            f"{path}: format version {data.attrs.get('format_version')}; this release reads {FORMAT_VERSION}"
        )
    if "shard" in data.attrs and not partial:
        raise ValueError(f"{path}: only shard {data.attrs['shard']} of a study; merge the shards first")
    return data


def merge(shards: Sequence[str | os.PathLike | xr.Dataset]) -> xr.Dataset:
    """Join the shards of one study, given as files or datasets. Refuses missing, repeated or mismatched ones."""
    if isinstance(shards, str | os.PathLike) or not len(shards):
        raise ValueError("merge needs a list of at least one shard")
    seen: dict[int, str] = {}
    for position, source in enumerate(shards):
        name = f"dataset {position}" if isinstance(source, xr.Dataset) else str(source)
        part = source if isinstance(source, xr.Dataset) else load_results(source, partial=True)
        if "shard" not in part.attrs:
            raise ValueError(f"{name} is a whole result, not a shard")
        index, count = map(int, part.attrs["shard"].split("/"))
        if not seen:
            frame, first, expected, tally = part.coords.to_dataset(), name, count, Tally(part["done"].size)
            attrs = {key: value for key, value in part.attrs.items() if key != "shard"}
        differences = [key for key, value in attrs.items() if key != "study" and part.attrs.get(key) != value]
        differences += [
            str(key)
            for key in frame.coords
            if key not in part.coords or not part[key].variable.equals(frame[key].variable)
        ]
        if differences or count != expected:
            cause = (
                f"they differ in {', '.join(differences)}"
                if differences
                else f"it is one of {count} shards, not of {expected}"
            )
            raise ValueError(f"{name} is not from the same study as {first}: {cause}")
        if index in seen:
            raise ValueError(f"shard {index}/{count} is given twice: {seen[index]} and {name}")
        seen[index] = name
        tally.add(np.flatnonzero(_done(part)), rows_of(part)[2])
    if missing := [f"{index}/{expected}" for index in range(expected) if index not in seen]:
        raise ValueError(f"missing shards: {', '.join(missing[:20])}{', ...' if len(missing) > 20 else ''}")
    return to_dataset(tally, {str(name): c.variable for name, c in frame.coords.items()}, attrs)


def _done(data: xr.Dataset) -> np.ndarray:
    return data["done"].values if "done" in data else np.ones([data.sizes[axis] for axis in RUN], bool)


def _with_table(data: xr.Dataset, name: str, dims: tuple[str, ...], table: np.ndarray) -> xr.Dataset:
    """Add a variable, padded to the sizes that its axes already have."""
    padding = [(0, data.sizes.get(dim, size) - size) for dim, size in zip(dims, table.shape, strict=True)]
    if any(after for _, after in padding):
        table = np.pad(table, padding, constant_values=np.nan if table.dtype.kind == "f" else -1)
    return data.assign({name: (dims, table)})
