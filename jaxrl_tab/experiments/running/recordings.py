"""What a sweep records only on request: checked before any run, and turned into columns after each."""

import math
import re
from collections.abc import Sequence

import jax
import jax.numpy as jnp
import numpy as np
import xarray as xr
from jaxtyping import Array, PyTree

from jaxrl_tab import checks
from jaxrl_tab.agents import Agent
from jaxrl_tab.experiments.running import devices
from jaxrl_tab.experiments.running.environments import Environment
from jaxrl_tab.experiments.running.pairings import Pairing, one_of_each_shape
from jaxrl_tab.experiments.storing import choices, results, run_table, variables
from jaxrl_tab.mdp import Model, require_one
from jaxrl_tab.simulation.recording import PhaseRecord
from jaxrl_tab.simulation.schedule import Schedule


def shapes(pairing: Pairing) -> dict[str, tuple[int, ...]]:
    """The shape of each variable that one of a pairing's runs records on request."""
    if not pairing.record:
        return {}
    run, _, readings = pairing.blank_run
    found = {name: report for name, report in readings.reports.items() if report.ndim > 1}
    if readings.visits_over_time is not None:
        found["visits_over_time"] = readings.visits_over_time
    if "agent_state" in pairing.record:
        found |= _named_leaves(jax.eval_shape(_without_keys, run.agent_state))
    for name, leaf in found.items():
        if np.issubdtype(leaf.dtype, np.complexfloating):
            raise ValueError(f"{type(pairing.agent).__name__}'s {name} is complex, which a result cannot hold")
    return {name: leaf.shape for name, leaf in (found | _named_fields(run.record)).items()}


def checked_names(pairings: Sequence[Pairing], n_runs: int) -> list[str]:
    """The variables that these pairings record on request. Refuses them if, padded to one size, they are too large."""
    largest: dict[str, tuple[int, ...]] = {}
    for pairing in one_of_each_shape(pairings):
        for name, shape in shapes(pairing).items():
            largest[name] = variables.enclosing(shape, largest.get(name, ()))
    entries = sum(map(math.prod, largest.values()))
    checks.table("what record asks for (runs x entries in each; try fewer seeds or checkpoints)", n_runs, entries)
    return list(largest)


def state_columns(states: PyTree, rows: np.ndarray) -> dict[str, np.ndarray]:
    """The leaves of some runs' states. In float64, so that NaN can pad whatever they hold."""
    return {name: np.asarray(leaf)[rows].astype(float) for name, leaf in _named_leaves(_without_keys(states)).items()}


def phase_columns(record: PhaseRecord, phases: np.ndarray, rows: np.ndarray) -> dict[str, np.ndarray]:
    """The records in some rows of a block, padded after each run's last phase."""
    columns = {}
    for name, field in _named_fields(record).items():
        variable, column = variables.TABLE[name], np.asarray(field)[rows, : phases.max()]
        if column.dtype == bool:  # A boolean has no third value to pad with.
            column = column.astype(variable.dtype)
        is_played = np.arange(column.shape[1]) < phases[:, None]
        columns[name] = np.where(is_played, column, variable.fill)
    return columns


def final_state(run: xr.Dataset, agent: Agent, mdp: Model) -> PyTree:
    """Rebuild the state in which an agent ended one run of a sweep with `record=["agent_state"]`.

    Args:
        run: One run, such as `data.sel(env="river", agent="mine", seed=0)`.
        agent: The agent that played it.
        mdp: Its model.

    Returns:
        The agent's own pytree, with NumPy arrays and JAX keys for leaves.

    Raises:
        ValueError: If `run` is not one run, holds no state, or is of another agent or model.

    Examples:
        >>> river, agent = jt.envs.riverswim(), jt.agents.QLearning()
        >>> data = jt.sweep({"river": river}, {"q": agent}, seeds=2, steps=100, record=["agent_state"])
        >>> agent_state = jt.final_state(data.sel(seed=0), agent, river)
        >>> print(agent_state.visits.sum())  # Q-learning's own count of its steps.
        100
    """
    run = results.with_all_axes(run)
    if run["provenance"].size != 1 or run["provenance"].item() < 0:
        raise ValueError("final_state needs one run that has been played; select its env, agent and seed")
    require_one(mdp)
    schedule = Schedule.of(run.attrs.get("steps"), run.attrs.get("horizon"), run.attrs.get("episodes"), 1)
    (environment,) = Environment.all_of({"model": mdp}, schedule)
    if (agent_text := choices.parameters(run).item()) != repr(agent):
        raise ValueError(f"this run is of {agent_text}, not of {agent!r}")
    if environment.digest != run["model_digest"].item():
        raise ValueError(f"this is not the model of {run['env'].item()!r}, on which the run was played")
    precision = results.runs_of(run, ()).rows.provenances[run["provenance"].item()].precision
    pairing = Pairing(
        environment, agent, schedule, epsilon=None, details=False, precision=precision, platform=devices.host()
    )
    blank = pairing.blank_run.run.agent_state

    def rebuilt(name: str, leaf: jax.ShapeDtypeStruct) -> Array | np.ndarray:
        stored = jax.eval_shape(_without_keys, leaf) if _is_key(leaf) else leaf
        if not stored.size:
            return np.zeros(stored.shape, stored.dtype)
        if name not in run:
            raise ValueError(f'the result has no {name}; run the sweep with record=["agent_state"]')
        padded = run[name].values[0, 0]
        values = run_table.corner(padded, stored.shape)[0, ...].astype(stored.dtype)
        return jax.random.wrap_key_data(jnp.asarray(values), dtype=leaf.dtype) if _is_key(leaf) else values

    return jax.tree.unflatten(jax.tree.structure(blank), [rebuilt(*item) for item in _named_leaves(blank).items()])


def _named_leaves(state: PyTree) -> dict[str, PyTree]:
    """The leaves of an agent's state, under the names that a result gives them."""

    def plain_name(key: object) -> str:
        return re.sub(r"\W", "_", jax.tree_util.keystr((key,), simple=True))

    paths = jax.tree.leaves_with_path(state)
    names = [".".join([variables.AGENT_STATE, *map(plain_name, path)]) for path, _ in paths]
    checks.distinct("name of a part of the agent's state", names)
    return {name: leaf for name, (_, leaf) in zip(names, paths, strict=True)}


def _named_fields(record: PhaseRecord | None) -> dict[str, Array]:
    fields = {} if record is None else record._asdict()
    return {variables.PHASE_RECORD + name: field for name, field in fields.items() if field is not None}


def _is_key(leaf: Array | jax.ShapeDtypeStruct) -> bool:
    return jax.dtypes.issubdtype(leaf.dtype, jax.dtypes.prng_key)


def _without_keys(state: PyTree) -> PyTree:
    return jax.tree.map(lambda leaf: jax.random.key_data(leaf) if _is_key(leaf) else leaf, state)
