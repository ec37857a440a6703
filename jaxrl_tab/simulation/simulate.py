"""One run of one agent on one model."""

import dataclasses
import functools
import warnings
from collections.abc import Sequence
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, ArrayLike, Bool, Float, Int, PRNGKeyArray

from jaxrl_tab import checks
from jaxrl_tab.agents import scal
from jaxrl_tab.agents.base import Agent, PhasedAgent
from jaxrl_tab.mdp import Model, changing, require_one
from jaxrl_tab.primitives import backends, compiling, precision
from jaxrl_tab.simulation import concerns, driver, sampler
from jaxrl_tab.simulation.methods import Methods
from jaxrl_tab.simulation.recording import PhaseRecord, PhaseRecorder, recordable, usual_capacity
from jaxrl_tab.simulation.reference import Reference, as_edited
from jaxrl_tab.simulation.run import seed_words
from jaxrl_tab.simulation.schedule import Schedule, check_rewards


class RunResult(NamedTuple):
    """What `simulate` returns. Fields with an axis C are read at the checkpoints; the others, at the end.

    Examples:
        >>> run = jt.simulate(jt.agents.Oracle(), jt.envs.riverswim(), jax.random.key(0), steps=100, checkpoints=[50])
        >>> print(run.checkpoints, run.gap_regret.max(), run.visits.sum(), run.converged)
        [ 50 100] 0.0 100 True
    """

    checkpoints: Int[Array, " C"]
    """In steps, or in episodes."""
    regret: Float[Array, " C"]
    """What an optimal policy would earn on average, less the rewards received."""
    pseudo_regret: Float[Array, " C"]
    """The same with each pair's mean reward in place of those received. In episodes, the sum of the action gaps."""
    phases: Int[Array, " C"]
    """How often the agent has planned."""
    bad_episodes: Int[Array, " C"] | None
    """With `epsilon`: the episodes whose policy loses more than that."""
    reports: dict[str, Array]
    """The agent's own numbers at each checkpoint, such as R-MAX-E's `known` states."""
    policy: Array
    """What the agent would play next. `suboptimality` measures it."""
    visits: Int[Array, "S A"]
    """How often each pair has been played."""
    counts: Int[Array, "*M S A K"]
    """How often each outcome has occurred. A staged or switching model has a first axis, of its M members."""
    planner_failures: Int[Array, ""]
    """How many of the agent's plans did not converge."""
    converged: Bool[Array, ""]
    """Whether the agent's planner always converged, and the solver behind the regret too."""
    communicating: Bool[Array, ""]
    """Whether the model communicates. If not, bounds on long-run regret do not apply."""
    legal: Bool[Array, ""]
    """Whether the agent only ever chose allowed actions. Outside a trace, anything else is an error."""
    record: PhaseRecord | None
    """With `record_phases`: one entry for each phase."""
    gap_regret: Float[Array, " C"]
    """The sum over visits of the action gaps: regret without most of its noise, and never negative."""
    long_counts: Int[Array, "D W"] | None
    """Of the outcomes in the model's long rows, if it has any."""


def simulate(
    agent: Agent,
    mdp: Model,
    key: PRNGKeyArray,
    *,
    steps: int | None = None,
    horizon: int | None = None,
    episodes: int | None = None,
    checkpoints: int | Sequence[int] | None = None,
    epsilon: ArrayLike | None = None,
    record_phases: bool | int = False,
) -> RunResult:
    """Run an agent once. Works under `jit`, and under `vmap` over agents, models and keys.

    The run and its regret, in the model's units, are computed as in `sweep`. Only the result is rounded to the
    active precision, so with x64 off a run may last at most 2 billion steps. Outside a trace, a failed planner or a
    model that does not communicate also raises a `JaxrlTabWarning`.

    Args:
        agent: An instance, such as `agents.UCRL2()`.
        mdp: One model, which may be staged or switching.
        key: A JAX key.
        steps: The length of an average-reward run.
        horizon: The steps in each episode of an episodic run. A staged model knows its own.
        episodes: The length of an episodic run.
        checkpoints: How many, or a sequence of steps or episodes. The end is always one.
        epsilon: Count the episodes whose policy loses more than this.
        record_phases: Keep a `PhaseRecord` of a phased, average-reward agent. Under a trace it has room for
            UCRL2's bound on phases; give a number to set the room.

    Returns:
        The regrets at each checkpoint, and the agent's final policy and counts.

    Raises:
        ValueError: If the agent does not suit the setting or the model, a length is out of range, or the agent
            chooses an action that is not allowed.
        TypeError: If `agent` is no instance of `PhasedAgent` or `StepAgent`.

    Examples:
        >>> run = jt.simulate(jt.agents.UCRL2(), jt.envs.riverswim(), jax.random.key(0), steps=1000, checkpoints=[100])
        >>> print(run.checkpoints, run.regret[0] < run.regret[1])
        [ 100 1000] True
    """
    model = require_one(mdp).validated()
    horizon = horizon if episodes is None else changing.horizon_of([model], horizon)
    schedule = Schedule.of(steps, horizon, episodes, checkpoints)
    schedule.check_model(mdp)
    schedule.check(agent, epsilon)
    check_rewards(agent, model)
    capacity = _capacity_for_phases(record_phases, agent, model, schedule)
    if not precision.is_float64() and schedule.steps > checks.MAX_INT32:
        raise ValueError(
            f"with x64 off, the result's 32-bit integers hold at most {checks.MAX_INT32:,} steps, not "
            f"{schedule.steps:,}; use sweep, or call simulate under jax.enable_x64(True)"
        )
    reference = None
    if not checks.is_traced(model):
        model = model.on_host()
        reference = Reference.of(model, schedule)
    methods = Methods.of(agent, model, schedule, "float64" if precision.is_float64() else "auto", backends.current())
    play = functools.partial(_simulate, schedule=schedule, capacity=capacity, methods=methods)
    with as_edited(agent, model, schedule, methods):
        result = precision.in_float64(play, agent, model, reference, seed_words(checks.key(key)), epsilon)
    if checks.is_traced(result):
        return result

    if not result.legal:
        raise concerns.illegal_action(agent)
    ends = concerns.absorbing_names(mdp, result.communicating)
    messages = concerns.messages(int(result.planner_failures), bool(result.communicating), ends, horizon)
    messages += scal.span_concerns(result.reports)
    if not (result.converged or result.planner_failures):
        messages.append("the model's optimum did not converge, so the regret is unreliable")
    for message in messages:
        warnings.warn(message, concerns.JaxrlTabWarning, stacklevel=2)
    phases = int(np.asarray(result.phases)[-1])
    if capacity and phases > capacity:
        raise ValueError(f"the run had {phases} phases, more than the record's room; pass record_phases={phases}")
    return result._replace(record=jax.tree.map(lambda column: column[:phases], result.record))


def _capacity_for_phases(request: bool | int, agent: Agent, mdp: Model, schedule: Schedule) -> int:
    if request is False:
        return 0
    if schedule.horizon is not None or not isinstance(agent, PhasedAgent):
        raise ValueError("record_phases needs a phased agent in the average-reward setting")
    mdp = recordable(mdp)
    if request is True:
        return usual_capacity(mdp, schedule.steps)
    return checks.count("record_phases", request, high=checks.MAX_TABLE_ENTRIES // 16)


@jax.jit(static_argnames=("schedule", "capacity", "methods"))
def _simulate(
    agent: Agent,
    mdp: Model,
    reference: Reference | None,
    words: Array,
    epsilon: ArrayLike | None,
    *,
    schedule: Schedule,
    capacity: int,
    methods: Methods,
) -> RunResult:
    if reference is None:
        mdp = sampler.in_float64(mdp)
        reference = Reference.of(mdp, schedule)
    setup = reference.setup(agent, mdp, sampler.build(mdp), schedule, epsilon, methods)
    if capacity:
        setup = dataclasses.replace(setup, recorder=PhaseRecorder.of(recordable(mdp), reference.optimum, capacity))

    stops = jnp.asarray(schedule.stops)
    run, _, readings = driver.play(setup, driver.start(setup, words, len(stops)), stops)
    counts, long_counts = driver.outcome_counts(setup, run)
    return RunResult(
        jnp.array(schedule.checkpoints),
        **{name: column for name, column in readings._asdict().items() if name in RunResult._fields},
        policy=compiling.as_one_kernel(lambda: driver.learned_policy(setup, run)),
        visits=driver.visits_to_pairs(setup, run),
        counts=counts,
        long_counts=long_counts,
        planner_failures=run.failures,
        converged=reference.converged.all() & (run.failures == 0),
        communicating=reference.communicating.all(),
        legal=~run.illegal,
        record=run.record,
    )
