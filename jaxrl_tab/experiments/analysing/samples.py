"""The sample that a table or a figure is drawn from: a variable's values for one family and one agent."""

from collections.abc import Iterator

import numpy as np
import xarray as xr

from jaxrl_tab import checks
from jaxrl_tab.experiments.storing import results
from jaxrl_tab.experiments.storing.variables import RUN


def series(data: xr.Dataset, variable: str) -> Iterator[tuple[str, str, np.ndarray]]:
    """For each family and agent, a variable's (models, seeds, checkpoints) values. A missing run's are NaN."""
    require_whole(data)
    data = results.with_all_axes(data)
    axes = {*RUN, results.time_axis(data)}
    offered = [str(name) for name, table in data.data_vars.items() if set(table.dims) <= axes and name != "provenance"]
    checks.choice("variable", variable, offered)
    values, families = data[variable].values, data["family"].values
    values = values.reshape(*values.shape[: len(RUN)], -1)  # One number for each run counts as one checkpoint.
    if "provenance" in data and (is_missing := data["provenance"].values < 0).any():
        values = np.where(is_missing[..., None], np.nan, values)  # Integers hold -1 there.
    for family in results.family_names(data):
        for index, agent in enumerate(data["agent"].values.tolist()):
            yield family, agent, values[families == family, index]


def without_missing(values: np.ndarray) -> np.ndarray:
    """(models, seeds, checkpoints) values without the models and seeds that have no run, as in joined results.

    If there is no run at all, the values stay NaN.
    """
    is_held = ~np.isnan(values).all(-1)
    return values if is_held.all() or not is_held.any() else values[is_held.any(1)][:, is_held.any(0)]


def require_whole(data: xr.Dataset) -> None:
    if "shard" in getattr(data, "attrs", {}):
        raise ValueError(f"this is only shard {data.attrs['shard']} of a study; merge the shards first")
