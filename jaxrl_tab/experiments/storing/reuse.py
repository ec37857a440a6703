"""Which saved runs a sweep may take as its own, and why not the others."""

import json
from collections.abc import Collection, Sequence
from typing import NamedTuple

import numpy as np
import xarray as xr

from jaxrl_tab.experiments.storing import results, revisions, variables
from jaxrl_tab.experiments.storing.matching import Labels, Match
from jaxrl_tab.experiments.storing.provenance import Provenance
from jaxrl_tab.experiments.storing.results import SavedRuns
from jaxrl_tab.experiments.storing.run_table import Rows, RunTable

# A hundred times the solvers' accuracy. Further apart, the saved regret was measured against a wrong optimum.
OPTIMUM_TOLERANCE = 1e-6


class Request(NamedTuple):
    """What a sweep asks for in one pairing, beyond what its frame says."""

    traits: revisions.Traits
    agent_parameters: str
    """The repr of the agent that plays."""
    reward_span: float
    """The width of the model's reward range."""
    provenance: Provenance
    """Of runs that are played now."""


class Verdict(NamedTuple):
    """On the saved runs that a sweep did not take."""

    match: Match
    differences: list[str]
    """What makes some of them the runs of another study."""
    other_seeds: list[str]
    """Not empty if some have seeds that the sweep lacks."""
    outdated: dict[int, str]
    """The saved pairings that the sweep asks for, but whose meaning has changed with the software; and how."""


class Reuse:
    """Copies saved runs into a sweep's table, with the columns in `names`."""

    def __init__(self, frame: xr.Dataset, requests: Sequence[Request], table: RunTable, names: Collection[str]) -> None:
        self.frame, self.requests, self.table, self.names = frame, requests, table, names
        self._seeds = frame.indexes["seed"]
        self._optima = np.repeat(frame["optimum"].values, frame.sizes["agent"])  # Of each pairing.
        self._precision = json.loads(frame.attrs["study"])["precision"]

    def match(self, saved: xr.Dataset, provenances: Sequence[Provenance]) -> Match:
        """Compare a saved frame, whose runs have these provenances, with this sweep's."""
        here = self.requests[0].provenance.device
        return Match(saved, self.frame, other_device=any(entry.device != here for entry in provenances))

    def take(self, match: Match, saved: SavedRuns) -> Verdict:
        """Copy the runs that are this sweep's, and account for the rest."""
        verdict = Verdict(match, differences=[], other_seeds=[], outdated={})
        old_shard, new_shard = match.saved.attrs.get("shard"), self.frame.attrs.get("shard")
        if new_shard and old_shard != new_shard:
            verdict.differences.append(f"shard ({old_shard or 'the whole study'} against {new_shard})")
            return verdict
        seed_indices = self._seeds.get_indexer(saved.seeds)
        has_our_seed = seed_indices >= 0
        if not has_our_seed.all():
            verdict.other_seeds.append(f"the seed {saved.seeds[~has_our_seed].min()} (the second lacks it)")

        saved_rows, our_runs = [], []
        for pairing, rows in _rows_by_pairing(saved.pairings).items():
            provenances = [saved.rows.provenances[index] for index in np.unique(saved.rows.provenance_indices[rows])]
            usable = rows[has_our_seed[rows]]
            for taker in self._takers(verdict, pairing, provenances):
                saved_rows.append(usable)
                our_runs.append(taker * len(self._seeds) + seed_indices[usable])
        if saved_rows:
            runs, first_offers = np.unique(np.concatenate(our_runs), return_index=True)
            is_new = ~self.table.done[runs]
            self.table.add(runs[is_new], self._fitted(saved.rows, np.concatenate(saved_rows)[first_offers[is_new]]))
        return verdict

    def _fitted(self, rows: Rows, which: np.ndarray) -> Rows:
        """Some saved rows, with only this sweep's columns. Tables are cut to the size of its largest model."""
        rows = rows._replace(columns={name: rows.columns[name] for name in rows.columns if name in self.names})
        rows, columns = rows.select(which), {}
        for name, column in rows.columns.items():
            if variables.has_axis(name, "state"):
                axes = variables.axes_of(name, results.time_axis(self.frame), column.ndim)[len(variables.RUN) :]
                column = column[:, *(slice(self.frame.sizes.get(axis)) for axis in axes)]
                if np.isnan(column).all():  # Such as the probabilities of a randomised agent that this sweep lacks.
                    continue
            columns[name] = column
        return rows._replace(columns=columns)

    def _takers(self, verdict: Verdict, pairing: int, provenances: list[Provenance]) -> list[int]:
        """The sweep's pairings that may take a saved pairing's runs. If there are none, the verdict is told why."""
        match, labels = verdict.match, verdict.match.labels(pairing)
        other_precisions = {entry.precision for entry in provenances} - {self._precision}
        if self._precision in ("float32", "float64") and other_precisions:
            verdict.differences.append(f"precision ({other_precisions.pop()} against {self._precision})")
        elif takers := match.equal_pairings(pairing):
            old, new = match.optimum(pairing), self._optima[takers[0]]
            scale = max(abs(new), min(self.requests[takers[0]].reward_span, 1))
            if abs(old - new) <= OPTIMUM_TOLERANCE * scale:
                return takers
            verdict.outdated[pairing] = f"the optimum of {labels.env} is {new:.9g}, not {old:.9g}"
        elif choice := match.new_choice(pairing):
            family = match.saved["family"].sel(env=labels.env).item()
            verdict.outdated[pairing] = f"tuning now chooses {choice} on {family}"
        elif (namesake := match.namesake(pairing)) is not None and (
            why := _why_outdated(self.requests[namesake], labels, max(provenances))
        ):
            verdict.outdated[pairing] = f"for {labels.agent}, {why}"
        else:
            verdict.differences.append(match.difference(pairing))
        return []


def _rows_by_pairing(pairings: np.ndarray) -> dict[int, np.ndarray]:
    """For each distinct pairing, the places where it occurs."""
    order = np.argsort(pairings, kind="stable")
    distinct, starts = np.unique(pairings[order], return_index=True)
    return dict(zip(distinct.tolist(), np.split(order, starts[1:]), strict=False))


def _why_outdated(request: Request, saved: Labels, provenance: Provenance) -> str | None:
    """If saved runs are of the agent that is asked for, what has changed in the software since they were played."""
    if request.traits.algorithm is None:
        # The trace of a user's agent that has not been edited changes with JAX, and with our functions that it calls.
        is_same_agent = saved.agent_parameters == request.agent_parameters
        if is_same_agent and provenance.software != request.provenance.software:
            return f"your own agent, nothing shows that it computes what it did under {provenance.software}"
        return None
    settings = revisions.recorded_settings(saved.algorithm, saved.agent_parameters)
    if settings is None or saved.algorithm != request.traits.algorithm:
        return None
    changes = [change for change in revisions.changes_to(request.traits) if change.revision > provenance.revision]
    # A former default reads as a setting of the user's, now that the default is another.
    changed_defaults = {change.new_default for change in changes}
    asked_for = {name: value for name, value in settings.items() if name not in changed_defaults}
    return " and ".join(change.description for change in changes) if asked_for == request.traits.settings else None
