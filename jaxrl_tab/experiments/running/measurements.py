"""What a sweep reads off a finished block: a column for each variable, with a row for each run."""

from collections.abc import Sequence

import jax
import numpy as np

from jaxrl_tab.experiments.running import recordings
from jaxrl_tab.experiments.running.pairings import Pairing
from jaxrl_tab.experiments.storing import variables
from jaxrl_tab.planning import evaluation, policies
from jaxrl_tab.primitives import compiling
from jaxrl_tab.simulation.driver import MeasuredRun

Columns = dict[str, np.ndarray]


def of_runs(measured: MeasuredRun, rows: np.ndarray, record: Sequence[str]) -> Columns:
    """All but the details, for the runs in these rows of a block."""
    readings = jax.tree.map(lambda leaf: np.asarray(leaf)[rows], measured.readings)
    columns = {name: report.astype(np.float64) for name, report in readings.reports.items()}
    columns |= {name: column for name, column in readings._asdict().items() if isinstance(column, np.ndarray)}
    columns["planner_failures"] = np.asarray(measured.run.failures)[rows]
    if "agent_state" in record:
        columns |= recordings.state_columns(measured.run.agent_state, rows)
    if measured.run.record:
        columns |= recordings.phase_columns(measured.run.record, readings.phases[:, -1], rows)
    return columns


def details(pairing: Pairing, *, learned: np.ndarray, visits: np.ndarray) -> Columns:
    """The final policies and visits of some of a pairing's runs, with each policy's exact suboptimality."""
    mdp, horizon = pairing.environment.final_model, pairing.schedule.horizon
    with compiling.on_host(float64=True):
        losses = [float(evaluation.suboptimality(mdp, policy, horizon=horizon)) for policy in learned]
    if horizon is not None and policies.is_stationary(learned[0]):
        learned = np.repeat(learned[:, None], horizon, 1)
    columns, action_dtype = {"suboptimality": np.array(losses), "visits": visits}, variables.TABLE["policy"].dtype
    if policies.is_deterministic(learned):
        return columns | {"policy": learned.astype(action_dtype)}
    return columns | {"policy": learned.argmax(-1).astype(action_dtype), "action_probabilities": learned}
