"""Which saved runs a sweep may take as its own, and why not the others."""

import json
from collections.abc import Collection, Sequence
from typing import NamedTuple

import numpy as np
import xarray as xr

from jaxrl_tab.experiments import revisions
from jaxrl_tab.experiments.cells import Cell
from jaxrl_tab.experiments.matching import Match
from jaxrl_tab.experiments.provenance import Provenance
from jaxrl_tab.experiments.results import SavedRuns
from jaxrl_tab.experiments.tally import Tally

# A hundred times the solvers' accuracy. Further apart, the saved regret was measured against a wrong optimum.
OPTIMUM_TOLERANCE = 1e-6


class Verdict(NamedTuple):
    """On the saved runs that a sweep did not take."""

    match: Match
    differences: list[str]
    """What makes some of them the runs of another study."""
    other_seeds: list[str]
    """Not empty if some have seeds that the sweep lacks."""
    outdated: dict[int, str]
    """The saved cells that the sweep asks for, but whose meaning has changed with the software; and how."""


class Reuse:
    """Copies saved runs into a sweep's tally, with the columns in `names`."""

    def __init__(self, frame: xr.Dataset, cells: Sequence[Cell], tally: Tally, names: Collection[str]) -> None:
        self.frame, self.cells, self.tally, self.names = frame, cells, tally, names
        self._seeds = frame.indexes["seed"]
        self._precision = json.loads(frame.attrs["study"])["precision"]

    def match(self, saved: xr.Dataset, provenances: Sequence[Provenance]) -> Match:
        here = self.cells[0].provenance.device
        return Match(saved, self.frame, other_device=any(entry.device != here for entry in provenances))

    def take(self, match: Match, saved: SavedRuns) -> Verdict:
        """Copy the runs that are this sweep's, and account for the rest."""
        verdict = Verdict(match, [], [], {})
        old_shard, new_shard = match.saved.attrs.get("shard"), self.frame.attrs.get("shard")
        if new_shard and old_shard != new_shard:
            verdict.differences.append(f"shard ({old_shard or 'the whole study'} against {new_shard})")
            return verdict
        places = self._seeds.get_indexer(saved.seeds)
        if (places < 0).any():
            verdict.other_seeds.append(f"the seed {saved.seeds[places < 0].min()} (the second lacks it)")
        rows = saved.rows._replace(columns={k: column for k, column in saved.rows.columns.items() if k in self.names})
        order = np.argsort(saved.cells, kind="stable")
        cells, starts = np.unique(saved.cells[order], return_index=True)
        sources, targets = [], []
        for cell, members in zip(cells.tolist(), np.split(order, starts[1:]), strict=False):
            origins = [rows.provenances[origin] for origin in np.unique(rows.origins[members])]
            for twin in self._twins(verdict, cell, origins):
                sources.append(members[places[members] >= 0])
                targets.append(twin * len(self._seeds) + places[sources[-1]])
        if sources:
            runs, first = np.unique(np.concatenate(targets), return_index=True)
            new = self.tally.origins[runs] < 0
            self.tally.add(runs[new], rows.select(np.concatenate(sources)[first[new]]))
        return verdict

    def _twins(self, verdict: Verdict, cell: int, origins: list[Provenance]) -> list[int]:
        """The sweep's cells that may take a saved cell's runs. If there are none, the verdict is told why."""
        match, twins = verdict.match, verdict.match.cells(cell)
        precisions = {origin.precision for origin in origins}
        if self._precision in ("float32", "float64") and (others := precisions - {self._precision}):
            verdict.differences.append(f"precision ({others.pop()} against {self._precision})")
            return []
        model, agent = match.labels(cell)
        if twins:
            old, new = match.optimum(cell), self.cells[twins[0]].environment.optimum
            span = float(np.ptp(self.cells[twins[0]].environment.mdp.reward_range))
            if abs(old - new) <= OPTIMUM_TOLERANCE * max(abs(new), min(span, 1)):
                return twins
            verdict.outdated[cell] = f"the optimum of {model} is {new:.9g}, not {old:.9g}"
            return []
        if choice := match.new_choice(cell):
            verdict.outdated[cell] = f"tuning now chooses {choice} on {match.saved['family'].sel(env=model).item()}"
            return []
        namesake = match.namesake(cell)
        why = namesake is not None and _why_outdated(self.cells[namesake], *match.recorded_agent(cell), max(origins))
        if why:
            verdict.outdated[cell] = f"for {agent}, {why}"
        else:
            verdict.differences.append(match.difference(cell))
        return []


def _why_outdated(cell: Cell, algorithm: str, parameters: str, origin: Provenance) -> str | None:
    """If saved runs are of the agent that a cell asks for, what has changed in the software since they were played."""
    if cell.fingerprint:
        # The trace of an agent that has not been edited changes with JAX, and with our functions that it calls.
        is_same_request = parameters == repr(cell.agent)
        if is_same_request and origin.software != cell.provenance.software:
            return f"your own agent, nothing shows that it computes what it did under {origin.software}"
        return None
    changes = [change for change in revisions.changes_to(cell.facts) if change.revision > origin.revision]
    settings = revisions.recorded_settings(algorithm, parameters)
    if settings is None or algorithm != cell.facts.algorithm:
        return None
    new_defaults = {change.new_default for change in changes}
    asked = {name: value for name, value in settings.items() if name not in new_defaults}
    return " and ".join(change.description for change in changes) if asked == cell.facts.settings else None
