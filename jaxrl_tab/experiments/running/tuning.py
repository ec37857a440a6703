"""Fair tuning: try every setting on seeds of its own, and then evaluate each entry's best on the study's seeds."""

import copy
import dataclasses
import os
import warnings
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import xarray as xr

from jaxrl_tab import checks
from jaxrl_tab.agents import Agent
from jaxrl_tab.experiments.describing import agent_specs
from jaxrl_tab.experiments.running import hosts
from jaxrl_tab.experiments.running.sweep import Sweep
from jaxrl_tab.experiments.storing import caveats, choices, results, store
from jaxrl_tab.formats import files

# Far beyond any count of seeds, so that extending a study never reaches the seeds that tuned it.
FIRST_SEED = 2**62
_CRITERIA = ("gap_regret", "pseudo_regret")  # The first that is finite for all of an entry's settings decides.

Grid = Mapping[str, Agent]
"""An entry's settings, by label."""


class _Pick(NamedTuple):
    """The best of an entry's settings on one family."""

    setting: str
    scores: Mapping[str, float] = {}
    """Of all its settings: the mean of `variable` at the last checkpoint."""
    variable: str = ""
    """Empty for an entry with one setting, which is not tuned."""
    edge: str = ""


class Tuning:
    """The two stages of a tuned study, both checked before either runs."""

    def __init__(self, evaluation: Sweep, grids: Mapping[str, Grid], n_seeds: int) -> None:
        """`evaluation` has one agent for each of `grids`, which only holds its place."""
        is_reserved = (evaluation.seeds >= FIRST_SEED) & (evaluation.seeds < FIRST_SEED + checks.MAX_RUNS)
        if is_reserved.any():
            raise ValueError(
                f"the seed {evaluation.seeds[is_reserved][0]} is among those kept for tuning; choose another"
            )
        for entry, grid in grids.items():
            if len(set(map(type, grid.values()))) > 1:
                raise ValueError(f"the settings of {entry} are of several agents; give each agent an entry of its own")
        self.evaluation, self.grids = evaluation, grids
        self._tried = [(entry, setting) for entry, grid in grids.items() if len(grid) > 1 for setting in grid]
        checks.distinct("agent", [setting for _, setting in self._tried])
        self.trials = dataclasses.replace(
            evaluation,
            agents={setting: grids[entry][setting] for entry, setting in self._tried},
            seeds=range(FIRST_SEED, FIRST_SEED + n_seeds),
            details=False,
            record=(),
            described={},
        )
        self.trials.environments = evaluation.environments  # So that each model is solved once.

    def run(
        self,
        *,
        out: str | os.PathLike | None,
        overwrite: bool,
        shard: tuple[int, int] | None,
        progress: bool | None,
        device: str,
    ) -> xr.Dataset:
        """Play whatever is not saved yet of both stages. The arguments are those of `Sweep.run`."""
        with hosts.together():
            if shard is not None:
                raise ValueError(
                    "a study with tuning_seeds cannot be cut into shards, since each choice needs all its trials; "
                    "run it on several hosts, or give each task some of the environments and join the results"
                )
            if out is not None:
                self._check_output(Path(out), overwrite)
            trials = self._play_trials(None if out is None else trials_path(Path(out)), overwrite, progress, device)
            families = trials["family"].values
            picks = {}
            for family in results.family_names(trials):
                members = trials.isel(env=families == family)
                picks[family] = {entry: _pick(entry, grid, members) for entry, grid in self.grids.items()}
        sweep = copy.copy(self.evaluation)
        sweep.agents = {entry: _in_common(grid) for entry, grid in self.grids.items()}
        sweep.agents_by_family = {
            family: [self.grids[entry][pick.setting] for entry, pick in row.items()] for family, row in picks.items()
        }
        sweep.coordinates = self._coordinates([picks[family] for family in families], trials)
        return sweep.run(out=out, overwrite=overwrite, shard=None, progress=progress, device=device)

    def _check_output(self, out: Path, overwrite: bool) -> None:
        """Refuse before the trials what the evaluation would refuse after them, as far as names can tell."""
        files.check_writable(out)
        saved = None if overwrite else store.load_to_extend(out, overwrite=False)
        if saved is None or choices.is_tuned(saved):
            return
        if others := [agent for agent in saved["agent"].values.tolist() if agent not in self.grids]:
            raise store.refusal(f"{out} holds runs of {others[0]!r}, which this tuned study would lose")

    def _play_trials(self, out: Path | None, overwrite: bool, progress: bool | None, device: str) -> xr.Dataset:
        self.trials.while_compiling = self.evaluation.while_compiling
        with warnings.catch_warnings(record=True, action="always") as caught:
            trials = self.trials.run(out=out, overwrite=overwrite, shard=None, progress=progress, device=device)
        repeated = caveats.of_result(trials)  # The evaluation's own warnings cover these.
        for warning in caught:
            if str(warning.message) not in repeated:
                warnings.warn(warning.message, stacklevel=4)
        return trials

    def _coordinates(self, picks: list[dict[str, _Pick]], trials: xr.Dataset) -> dict[str, Any]:
        """The record of the choices, from each environment's picks."""

        def by_pairing(value_of: Callable[[Grid, _Pick], str | float]) -> tuple[tuple[str, str], np.ndarray]:
            rows = [[value_of(self.grids[entry], pick) for entry, pick in row.items()] for row in picks]
            return ("env", "agent"), np.array(rows)

        def chosen_values(key: str) -> tuple[tuple[str, str], np.ndarray]:
            tried = [getattr(agent, key, None) for grid in self.grids.values() for agent in grid.values()]
            is_numeric = all(value is None or _is_number(value) for value in tried)

            def value_of(grid: Grid, pick: _Pick) -> str | float:
                value = getattr(grid[pick.setting], key, None)
                if is_numeric:
                    return np.nan if value is None else float(value)
                return "" if value is None else str(value)

            return by_pairing(value_of)

        scores = [[row[entry].scores[setting] for entry, setting in self._tried] for row in picks]
        return {f"chosen_{key}": chosen_values(key) for grid in self.grids.values() for key in _varying(grid)} | {
            "chosen": by_pairing(lambda _, pick: pick.setting),
            "chosen_parameters": by_pairing(lambda grid, pick: repr(grid[pick.setting])),
            "chosen_score": by_pairing(lambda _, pick: pick.scores.get(pick.setting, np.nan)),
            "tuning_variable": by_pairing(lambda _, pick: pick.variable),
            "tuning_edge": by_pairing(lambda _, pick: pick.edge),
            choices.SETTING: [setting for _, setting in self._tried],
            "tuning_agent": (choices.SETTING, [entry for entry, _ in self._tried]),
            "tuning_score": (("env", choices.SETTING), np.array(scores)),
            "tuning_planner_failures": (("env", choices.SETTING), trials["planner_failures"].values.sum(-1)),
        }


def trials_path(out: Path) -> Path:
    """Where the runs of the first stage are saved."""
    return out.with_name(f"{out.stem}.tuning{out.suffix}")


def _pick(entry: str, grid: Grid, trials: xr.Dataset) -> _Pick:
    """The setting with the least mean regret over one family's trials."""
    settings = list(grid)
    if len(settings) == 1:
        return _Pick(settings[0])
    for variable in _CRITERIA:
        final = trials[variable].sel(agent=settings).values[..., -1]
        scores = final.mean((0, 2))  # Over the models and the seeds.
        if np.isfinite(scores).all():
            tied = [setting for setting, score in zip(settings, scores, strict=True) if score == scores.min()]
            edges = _edges(grid, tied)
            best = min(tied, key=lambda setting: len(edges[setting]))
            return _Pick(best, dict(zip(settings, scores.tolist(), strict=True)), variable, ", ".join(edges[best]))
    raise ValueError(f"{entry} cannot be tuned on {trials['family'].values[0]}: its regret is not finite")


def _edges(grid: Grid, settings: list[str]) -> dict[str, list[str]]:
    """For each of these settings, the parameters that lie at an end of the grid, though the agent could go further."""
    edges: dict[str, list[str]] = {setting: [] for setting in settings}
    fields = agent_specs.agent_fields(type(grid[settings[0]]))
    for key in _varying(grid):
        values = {float(value) for agent in grid.values() if _is_number(value := getattr(agent, key))}
        if len(values) < 2:
            continue
        limits = fields[key].metadata.get("interval", ())[:2]
        ends = {min(values): "smallest", max(values): "largest"}
        for setting in settings:
            value = getattr(grid[setting], key)
            if _is_number(value) and float(value) in ends and value not in limits:
                edges[setting].append(f"{key}={float(value):g} is the {ends[float(value)]} tried")
    return edges


def _varying(grid: Grid) -> list[str]:
    """The parameters in which an entry's settings differ."""
    first, *others = grid.values()
    return [
        key
        for key in agent_specs.agent_parameters(type(first))
        if not all(np.array_equal(getattr(first, key), getattr(other, key)) for other in others)
    ]


def _in_common(grid: Grid) -> Agent:
    """An agent that labels an entry, and is never played: each tuned parameter is `None`."""
    agent = copy.copy(next(iter(grid.values())))
    vars(agent).update(dict.fromkeys(_varying(grid)))
    return agent


def _is_number(value: Any) -> bool:
    return np.ndim(value) == 0 and np.asarray(value).dtype.kind in "iuf"
