"""What a user must know before trusting a result. A sweep raises these as warnings, and the commands print them."""

import json
from collections.abc import Iterator

import numpy as np
import xarray as xr

from jaxrl_tab.agents.scal import span_concerns
from jaxrl_tab.experiments.storing import choices, results
from jaxrl_tab.simulation import concerns


def of_result(data: xr.Dataset) -> list[str]:
    """One message for each family and cause."""
    data = results.with_all_axes(data)
    messages = list(_of_runs_without_gap_regret(data))
    for family in results.family_names(data):
        messages += _of_family(family, data.isel(env=data["family"].values == family))
    return messages + choices.caveats(data)


def _of_runs_without_gap_regret(data: xr.Dataset) -> Iterator[str]:
    time_axis = results.time_axis(data)
    if "gap_regret" in data and "provenance" in data and time_axis in data.dims:
        is_lacking = data["gap_regret"].isnull().any(time_axis) & (data["provenance"] >= 0)
        if n_lacking := int(is_lacking.sum()):
            yield (
                f"gap_regret is NaN in {n_lacking:,} runs that an earlier release saved without it; "
                "to have it for all, run the sweep with another output"
            )


def _of_family(family: str, members: xr.Dataset) -> Iterator[str]:
    agents, over_envs_and_seeds = members["agent"].values, (0, 2)
    absorbing: list[str] = next(filter(None, map(json.loads, members["absorbing_states"].values)), [])
    for message in concerns.messages(0, bool(members["communicating"].all()), absorbing, members.attrs.get("horizon")):
        yield f"{family}: {message}"
    if "planner_failures" in members:
        failures = members["planner_failures"].fillna(0).values.astype(np.int64).clip(0)  # 0 for a missing run.
        for agent, count in zip(agents, failures.sum(over_envs_and_seeds).tolist(), strict=True):
            for message in concerns.messages(count, True, [], None):
                yield f"{agent} on {family}: {message}"
    if "provenance" in members and "shard" not in members.attrs:
        absent = agents[(members["provenance"].values < 0).all(over_envs_and_seeds)]
        if len(absent):
            yield f"{family}: none of the joined results ran {', '.join(absent)} on it"
    for index, agent in enumerate(agents):
        for message in span_concerns(members.isel(agent=index)):
            yield f"{agent} on {family}: {message}"
