"""One result from the shards of one study."""

import os
from collections.abc import Collection, Sequence
from typing import NamedTuple

import numpy as np
import xarray as xr

from jaxrl_tab.experiments.storing import additions, matching, provenance, results
from jaxrl_tab.experiments.storing.run_table import RunTable

_SHARDS_IN_AN_ERROR = 20


class _Shard(NamedTuple):
    name: str
    """What errors call it."""
    data: xr.Dataset
    number: int
    n_shards: int

    @property
    def devices(self) -> set[str]:
        return {entry.device for entry in provenance.from_json(self.data.attrs["provenances"])}


def merge(shards: Sequence[str | os.PathLike | xr.Dataset]) -> xr.Dataset:
    """Put the shards of one study together. They may come from different machines and releases.

    Args:
        shards: Every shard, as a file or a dataset, in any order.

    Returns:
        The whole result, with each run's provenance.

    Raises:
        ValueError: If a shard is missing, repeated, or from another study.
        OSError: If a file cannot be read.

    Examples:
        >>> envs, agents = {"river": jt.envs.riverswim()}, {"ucrl2": jt.agents.UCRL2()}
        >>> shards = [jt.sweep(envs, agents, seeds=4, steps=100, shard=(i, 2)) for i in range(2)]
        >>> jt.merge(shards).identical(jt.sweep(envs, agents, seeds=4, steps=100))
        True
    """
    if isinstance(shards, str | os.PathLike) or not len(shards):
        raise ValueError("merge needs a list of at least one shard")
    first = _read(shards[0], 0)
    table = RunTable(first.data["provenance"].size)
    names_by_number: dict[int, str] = {}
    for position, source in enumerate(shards):  # One at a time, since each is as large in memory as the whole.
        shard = _read(source, position) if position else first
        _check_same_study(first, shard)
        if earlier := names_by_number.get(shard.number):
            raise ValueError(f"shard {shard.number}/{shard.n_shards} is given twice: {earlier} and {shard.name}")
        names_by_number[shard.number] = shard.name
        # A shard that has been extended keeps its earlier runs, so another may hold them too.
        runs = np.flatnonzero(shard.data["provenance"].values >= 0)
        is_new = ~table.done[runs]
        table.add(runs[is_new], results.runs_of(shard.data).rows.select(is_new))
    _check_complete(table, names_by_number, first.n_shards)

    frame = first.data.coords.to_dataset().drop_vars("shared_streams", errors="ignore")
    frame.attrs = {key: value for key, value in first.data.attrs.items() if key != "shard"}
    return additions.carry_over(first.data, results.to_dataset(table, frame), {})


def _read(source: str | os.PathLike | xr.Dataset, position: int) -> _Shard:
    name = f"dataset {position}" if isinstance(source, xr.Dataset) else str(source)
    data = source if isinstance(source, xr.Dataset) else results.load_results(source, partial=True)
    if "shard" not in data.attrs:
        raise ValueError(f"{name} is a whole result, not a shard; whole results are put together by join")
    number, n_shards = map(int, data.attrs["shard"].split("/"))
    return _Shard(name, results.with_layout(data, name), number, n_shards)


def _check_same_study(first: _Shard, other: _Shard) -> None:
    is_one_device = len(first.devices) == 1 and first.devices == other.devices
    cause = matching.study_difference(first.data, other.data, other_device=not is_one_device)
    if other.n_shards != first.n_shards:
        cause = f"it is one of {other.n_shards} shards, not of {first.n_shards}"
    if cause:
        raise ValueError(f"{other.name} is not from the same study as {first.name}: {cause}")


def _check_complete(table: RunTable, numbers: Collection[int], n_shards: int) -> None:
    if missing := [f"{number}/{n_shards}" for number in range(n_shards) if number not in numbers]:
        more = ", ..." if len(missing) > _SHARDS_IN_AN_ERROR else ""
        raise ValueError(f"missing shards: {', '.join(missing[:_SHARDS_IN_AN_ERROR])}{more}")
    if not table.done.all():
        raise ValueError(
            f"no shard holds {(~table.done).sum():,} of the runs, as happens when releases deal them differently; "
            "run each shard's command again, which plays only what it lacks"
        )
