"""A sweep's result as an xarray Dataset, and as a netCDF file."""

import errno
import os
from collections.abc import Collection, Sequence
from pathlib import Path
from typing import NamedTuple

import numpy as np
import xarray as xr

from jaxrl_tab.experiments.storing import migrations, provenance, revisions, variables
from jaxrl_tab.experiments.storing.run_table import Rows, RunTable
from jaxrl_tab.experiments.storing.variables import RUN, Role
from jaxrl_tab.formats import files

FORMAT = "jaxrl_tab results"
FORMAT_VERSION = 2
_MIGRATIONS = {1: migrations.from_version_1}
_SUMMARISED = ("jaxrl_tab_version", "jax_version", "device", "precision")  # Also attributes of their own.
_MAX_BYTES = 16 * files.MAX_FILE_BYTES  # A result may be far larger than a model's file.


class SavedRuns(NamedTuple):
    """Runs as a result or a part holds them."""

    pairings: np.ndarray
    """Each run's pairing, numbered as in the frame that it was saved with."""
    seeds: np.ndarray
    rows: Rows


def to_dataset(table: RunTable, frame: xr.Dataset) -> xr.Dataset:
    """The runs laid out over the frame's (env, agent, seed). A shard also says which of them it holds."""
    data, run_shape = frame.copy(), tuple(frame.sizes[axis] for axis in RUN)
    phases = [column.shape[1] for name, column in table.columns.items() if variables.has_axis(name, variables.PHASE)]
    sizes = {**frame.sizes, variables.PHASE: max(phases, default=0)}
    for name, column in sorted(table.columns.items()):
        values = column.reshape(*run_shape, *column.shape[1:])
        axes = variables.axes_of(name, time_axis(data), values.ndim)
        shortfalls = [sizes.get(axis, size) - size for axis, size in zip(axes, values.shape, strict=True)]
        if any(shortfalls):  # A shard may hold no run of the largest model.
            padding = [(0, shortfall) for shortfall in shortfalls]
            values = np.pad(values, padding, constant_values=variables.fill_value(values.dtype))
        data[variables.stored_name(name, frame.coords)] = axes, values
    used = table.provenances_of(slice(None))
    data["provenance"] = (
        RUN,
        provenance.renumbered(table.provenance_indices, table.provenances, used).reshape(run_shape),
    )
    data.attrs |= provenance_attributes(used)
    if "shard" in data.attrs:
        data["done"] = RUN, table.done.reshape(run_shape)
    return _marking_shared_streams(data)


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
        is_laid_out_as_ours = set(variable.dims) == set(axes) and variable.dtype.kind in "if"
        if is_laid_out_as_ours and (names is None or name in names):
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

    `xarray.open_dataset` opens the same file without this package, but leaves an earlier format as it is.

    Args:
        path: A netCDF file, as written by `sweep`, `Study.run` or the command line.
        partial: Whether to accept a shard, whose variable `done` says which runs it holds.

    Returns:
        The result, in the current format.

    Raises:
        ValueError: If the file is no result, is damaged, is from a later release, or is a shard without `partial`.
        OSError: If it cannot be read.

    Examples:
        >>> envs, agents = {"river": jt.envs.riverswim()}, {"ucrl2": jt.agents.UCRL2()}
        >>> data = jt.sweep(envs, agents, seeds=4, steps=100, out="river.nc")
        >>> jt.load_results("river.nc").identical(data)
        True
    """
    data = read_netcdf(Path(path))
    if data.attrs.get("format") != FORMAT:
        raise ValueError(f"{path}: a netCDF file, but not a result of jaxrl_tab")
    while (version := data.attrs.get("format_version")) != FORMAT_VERSION:
        if version not in _MIGRATIONS:
            raise ValueError(f"{path}: format version {version}; this release reads up to {FORMAT_VERSION}")
        data = _marking_shared_streams(_MIGRATIONS[version](data))
    if "shard" in data.attrs and not partial:
        raise ValueError(f"{path}: only shard {data.attrs['shard']} of a study; merge the shards first")
    return data


def read_netcdf(path: Path) -> xr.Dataset:
    """Any netCDF file, as it is. Raises `ValueError` if it is damaged, and `OSError` if the disk is."""
    files.check_readable(path, _MAX_BYTES)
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
    is_empty_shard = "done" in data and not data["done"].any()
    excused = variables.named(Role.MEASURED) if is_empty_shard else []
    missing = [key for key in variables.named(Role.REQUIRED) if key not in data.variables and key not in excused]
    missing += [f"the axis {axis}" for axis in RUN if axis not in data.dims]
    missing += [f"the attribute {key}" for key in ("study", "provenances") if key not in data.attrs]
    if missing:
        raise ValueError(f"{name} has been edited, and lacks {', '.join(missing)}")
    return data.transpose(*RUN, ...)


def _marking_shared_streams(data: xr.Dataset) -> xr.Dataset:
    """Mark the members of families that have runs from before each member had random numbers of its own."""
    entries = provenance.from_json(data.attrs["provenances"])
    early = [place for place, entry in enumerate(entries) if entry.revision == revisions.FIRST_REVISION]
    if not (early and "env" in data.dims and "family" in data.coords):
        return data
    has_early = data["provenance"].isin(early).any([axis for axis in data["provenance"].dims if axis != "env"])
    is_member = data["env"].values != data["family"].values
    shared = has_early.values & is_member
    return data.assign_coords(shared_streams=("env", shared)) if shared.any() else data
