"""What a tuned result records about its tuning. All of it is in coordinates, which selections carry along."""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
import xarray as xr

SETTING = "tuning_setting"
PREFIXES = ("chosen", "tuning_")
"""Of the coordinates that record a tuning."""


class Choice(NamedTuple):
    """The setting that tuning picked for one entry, on one environment or family."""

    env: str
    agent: str
    chosen: str
    score: float
    variable: str
    """Whose mean at the last checkpoint is the score."""
    edge: str
    """The parameters that lie on an edge of the grid, in words. Empty if there are none."""


def is_tuned(data: xr.Dataset) -> bool:
    return "chosen" in data.coords and "tuning_variable" in data.coords


def without(data: xr.Dataset) -> xr.Dataset:
    """A result less its record of tuning."""
    names = [name for name in data.coords if str(name).startswith(PREFIXES)]
    return data.drop_vars(names) if is_tuned(data) else data


def parameters(data: xr.Dataset) -> np.ndarray:
    """The repr of the agent that plays in each (env, agent)."""
    common = np.broadcast_to(data["agent_parameters"].values, (data.sizes["env"], data.sizes["agent"]))
    chosen = data["chosen_parameters"].values.reshape(common.shape) if is_tuned(data) else common
    return np.where(chosen == "", common, chosen)  # A joined result may be tuned only in part.


def listed(data: xr.Dataset) -> Iterator[Choice]:
    """The choices in a result that has all its axes."""
    if not is_tuned(data):
        return
    pairings = data["provenance"].isel(seed=0, drop=True)
    fields = [
        data[name].broadcast_like(pairings).transpose("env", "agent").values
        for name in ("chosen", "chosen_score", "tuning_variable", "tuning_edge")
    ]
    # Any member speaks for its family.
    member_of = {family: env for env, family in enumerate(data["family"].values.tolist())}
    for family, env in member_of.items():
        for index, agent in enumerate(data["agent"].values.tolist()):
            choice = Choice(family, agent, *(field[env, index] for field in fields))
            if choice.variable:
                yield choice


def caveats(data: xr.Dataset) -> list[str]:
    """Why a choice may not be the best that the agent can do."""
    messages = [
        f"{choice.agent} on {choice.env}: the best setting lies on the edge of its grid ({choice.edge}), "
        "so a wider grid may do better"
        for choice in listed(data)
        if choice.edge
    ]
    if "tuning_planner_failures" in data.coords:
        failures = data["tuning_planner_failures"]
        totals = failures.sum([axis for axis in failures.dims if axis != SETTING])
        messages += [
            f"{setting}: while it was being tuned, its planner failed to converge {total:,.0f} times"
            for setting, total in zip(data[SETTING].values.ravel(), totals.values.ravel(), strict=True)
            if total > 0
        ]
    return messages
