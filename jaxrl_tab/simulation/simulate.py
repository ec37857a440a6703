"""One run of one agent on one model."""

import dataclasses
import functools
import math
import warnings
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax
from jaxtyping import Array, Bool, Float, Int, PRNGKeyArray

from jaxrl_tab import checks
from jaxrl_tab.agents.base import Agent, PhasedAgent
from jaxrl_tab.mdp import MDP, require_single
from jaxrl_tab.planning.finite_horizon import checked_horizon
from jaxrl_tab.primitives import arrays, compiling
from jaxrl_tab.simulation import accounting, driver, sampling
from jaxrl_tab.simulation.accounting import Reference
from jaxrl_tab.simulation.recording import PhaseRecord, PhaseRecorder
from jaxrl_tab.simulation.schedule import Schedule
from jaxrl_tab.theory.bounds import phase_bound


class RunResult(NamedTuple):
    """One run. Fields with an axis C are read at the checkpoints; the others, at the end."""

    checkpoints: Int[Array, " C"]
    """In steps, or in episodes."""
    regret: Float[Array, " C"]
    pseudo_regret: Float[Array, " C"]
    phases: Int[Array, " C"]
    """How often the agent has planned."""
    bad_episodes: Int[Array, " C"] | None
    """With `epsilon`: the episodes whose policy loses more than that."""
    reports: dict[str, Array]
    """The agent's own numbers at each checkpoint, such as R-MAX-E's `known` states."""
    policy: Array
    """What the agent would play next. `suboptimality` measures it."""
    visits: Int[Array, "S A"]
    counts: Int[Array, "S A K"]
    """Of each of the model's outcomes."""
    planner_failures: Int[Array, ""]
    converged: Bool[Array, ""]
    """Whether the agent's planner always converged, and the solver behind the regret too."""
    communicating: Bool[Array, ""]
    """Whether the model communicates. If not, bounds on long-run regret do not apply."""
    legal: Bool[Array, ""]
    """Whether the agent only ever chose allowed actions. Outside a trace, anything else is an error."""
    record: PhaseRecord | None


def simulate(
    agent: Agent,
    mdp: MDP,
    key: PRNGKeyArray,
    *,
    steps: int | None = None,
    horizon: int | None = None,
    episodes: int | None = None,
    checkpoints: Any = None,
    epsilon: Any = None,
    record_phases: bool | int = False,
) -> RunResult:
    """Run an agent once. Works under `jit`, and under `vmap` over agents, models and keys.

    Regret is in the model's units and the active precision; `sweep` gives it in float64. Outside a trace,
    a failed planner or a model that does not communicate also raises a `JaxrlTabWarning`.

    Args:
        agent: An instance, such as `agents.UCRL2()`.
        mdp: One model.
        key: A JAX key.
        steps: The length of an average-reward run.
        horizon: The steps in each episode of an episodic run.
        episodes: The length of an episodic run.
        checkpoints: How many, or a sequence of steps or episodes. The end is always one.
        epsilon: Count the episodes whose policy loses more than this.
        record_phases: Keep a `PhaseRecord` of a phased, average-reward agent. Under a trace it has room for
            UCRL2's bound on phases; give a number to set the room.
    """
    model, schedule = require_single(mdp), Schedule.of(steps, horizon, episodes, checkpoints)
    schedule.check(agent, epsilon)
    if horizon is not None:
        checked_horizon(model, horizon)
    room = _room_for_phases(record_phases, agent, model, schedule)
    unit = sampling.in_unit_range(model)
    result = _simulate(
        agent, model, unit, Reference.of(model, schedule.horizon), checks.key(key), epsilon, schedule, room
    )
    if checks.is_traced(result):
        return result

    if not result.legal:
        raise accounting.illegal_action(agent)
    ends = accounting.absorbing_names(mdp, result.communicating)
    messages = accounting.concerns(int(result.planner_failures), bool(result.communicating), ends, horizon)
    if not (result.converged or result.planner_failures):
        messages.append("the model's optimum did not converge, so the regret is unreliable; try float64")
    for message in messages:
        warnings.warn(message, accounting.JaxrlTabWarning, stacklevel=2)
    phases = int(np.asarray(result.phases)[-1])
    if room and phases > room:
        raise ValueError(f"the run had {phases} phases, more than the record's room; pass record_phases={phases}")
    return result._replace(record=jax.tree.map(lambda column: column[:phases], result.record))


def _room_for_phases(request: Any, agent: Agent, mdp: MDP, schedule: Schedule) -> int:
    if request is False:
        return 0
    if schedule.horizon is not None or not isinstance(agent, PhasedAgent):
        raise ValueError("record_phases needs a phased agent in the average-reward setting")
    if request is True:
        return math.ceil(phase_bound(schedule.steps, mdp.n_states, mdp.n_actions)) + mdp.allowed.size
    return checks.count("record_phases", request, high=checks.MAX_TABLE_ENTRIES // 16)


@functools.partial(jax.jit, static_argnames=("schedule", "room"))
def _simulate(
    agent: Agent, mdp: MDP, unit: MDP, reference: Reference, key: Array, epsilon: Any, schedule: Schedule, room: int
) -> RunResult:
    agent, mdp, unit, reference = lax.stop_gradient((agent, mdp, unit, reference))
    setup = reference.setup(agent, mdp, sampling.build_world(unit), schedule, epsilon)
    if room:
        setup = dataclasses.replace(setup, recorder=PhaseRecorder(unit, reference.optimum, room))

    def read(snapshot: driver.Snapshot) -> dict[str, Any]:
        regret, pseudo_regret = reference.regrets(snapshot.counts, snapshot.visits)
        bad_episodes = None if epsilon is None else snapshot.bad_episodes
        series = {"phases": snapshot.phases, "bad_episodes": bad_episodes, "reports": snapshot.reports}
        return series | {"regret": regret, "pseudo_regret": pseudo_regret}

    run, series = driver.play(setup, driver.start(setup, key), jnp.asarray(schedule.stops), schedule.steps, read)
    counts = setup.world.by_outcome(run.counts).reshape(-1, *setup.world.chances.shape)
    return RunResult(
        arrays.ints(np.array(schedule.checkpoints)),
        **series,
        policy=compiling.as_one_kernel(lambda: driver.learned_policy(setup, run)),
        visits=arrays.total(counts, (0, 3, 4)),
        counts=arrays.total(counts, (0, 3)),
        planner_failures=run.failures,
        converged=reference.converged & (run.failures == 0),
        communicating=reference.communicating,
        legal=~run.illegal,
        record=run.log,
    )
