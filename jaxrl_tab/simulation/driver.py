"""Starting a run, advancing it through checkpoints, and reading it: what `simulate` and `sweep` share."""

from typing import NamedTuple, Protocol

import jax
import jax.numpy as jnp
from jax import lax
from jaxtyping import Array, Float, Int

from jaxrl_tab.agents.base import StepAgent
from jaxrl_tab.primitives import arrays, compiling
from jaxrl_tab.simulation import agent_calls, average_loop, episodic_loop, observing, phases, step_loop, switches
from jaxrl_tab.simulation.run import UNLIMITED, Run, Setup, blank_run


class Readings(NamedTuple):
    """A run's numbers at each checkpoint."""

    regret: Float[Array, " *C"]
    pseudo_regret: Float[Array, " *C"]
    gap_regret: Float[Array, " *C"]
    phases: Int[Array, " *C"]
    bad_episodes: Int[Array, " *C"] | None
    reports: dict[str, Array]
    visits_over_time: Int[Array, "*C S A"] | None


class MeasuredRun(NamedTuple):
    """A run, with what has been read off it at the checkpoints so far."""

    run: Run
    reached: Int[Array, ""]
    """How many checkpoints have been read."""
    readings: Readings


class _Loop(Protocol):
    """What `step_loop`, `average_loop` and `episodic_loop` each offer."""

    def start(self, setup: Setup, run: Run, /) -> Run:
        """A blank run, with all that this loop carries."""

    def advance(self, setup: Setup, run: Run, stop: Array, /) -> Run:
        """The run after a bounded piece of work, at a time no later than `stop`."""


def start(setup: Setup, words: Array, n_checkpoints: int) -> MeasuredRun:
    """A run before its first step."""
    first = switches.in_force(setup, None)
    with setup.backend.in_force():
        run = _loop(setup).start(first, switches.start(setup, blank_run(first, words)))
        shapes = jax.eval_shape(_read, first, run)
    readings = jax.tree.map(lambda shape: jnp.zeros((n_checkpoints, *shape.shape), shape.dtype), shapes)
    return MeasuredRun(run, jnp.int32(0), readings)


def play(setup: Setup, measured: MeasuredRun, stops: Array, allowance: Array | int = UNLIMITED) -> MeasuredRun:
    """Advance through the times `stops`, and read the run at each.

    The run pauses at its first chance after `allowance` more work, which changes no bit of what follows.

    On a CPU each run goes its own way. On an accelerator this is one flat loop for a whole batch: in each turn every
    run does a bounded piece of work towards its own next checkpoint, and a finished one does nothing.
    """
    advance, limit, last = _loop(setup).advance, measured.run.work + allowance, len(stops) - 1

    def turn(now: MeasuredRun) -> MeasuredRun:
        index = jnp.minimum(now.reached, last)
        checkpoint, current = arrays.take(stops, index), switches.in_force(setup, now.run)
        stop = switches.next_stop(setup, now.run, checkpoint)
        if setup.backend.is_cpu:
            run = lax.while_loop(
                lambda run: (run.time < stop) & (run.work < limit), lambda run: advance(current, run, stop), now.run
            )
        else:
            run = advance(current, now.run, stop)
        if (noise := run.noise) and noise.covered is not None:
            inputs = current.sampler, run.counts, run.words_by_time
            run = run._replace(noise=compiling.when(run.time == stop, lambda noise: noise.caught_up(*inputs), noise))

        def record(readings: Readings) -> Readings:
            new = _read(current, run)
            return jax.tree.map(lambda column, value: arrays.put(column, (index,), value), readings, new)

        # A reading that comes too early is overwritten on arrival, and one that comes again is the same.
        arrives = (run.time == checkpoint) & (now.reached <= last)
        if setup.backend.is_cpu:
            readings = record(now.readings)
        else:
            readings = lax.cond(compiling.in_any_member(arrives), record, lambda same: same, now.readings)
        return MeasuredRun(switches.switch_if_due(current, run), now.reached + arrives, readings)

    def proceed(now: MeasuredRun) -> Array:
        return compiling.in_any_member((now.reached <= last) & (now.run.work < limit))

    with setup.backend.in_force():
        return compiling.while_loop(proceed, turn, measured)


def learned_policy(setup: Setup, run: Run) -> Array:
    """The policy that the agent would play next."""
    setup = switches.in_force(setup, run)
    if isinstance(setup.agent, StepAgent):
        return step_loop.learned_policy(setup, run.agent_state)
    return episodic_loop.current_policy(setup, phases.replan_if(phases.is_over(run), setup, run))


def outcome_counts(setup: Setup, run: Run) -> tuple[Int[Array, "*M S A K"], Int[Array, "D W"] | None]:
    """How often each outcome has occurred, in the shapes of the model's probabilities and of its long rows."""
    sampler, counts = switches.in_force(setup, run).sampler, observing.all_counts(run).astype(jnp.int64)
    seen = sampler.observations(counts if setup.task.horizon is None or sampler.is_staged else counts.sum(-2))
    return seen.outcomes.next_state_counts, seen.long_outcomes and seen.long_outcomes.next_state_counts


def visits_to_pairs(setup: Setup, run: Run) -> Int[Array, "S A"]:
    """How often each pair has been played."""
    counts = observing.all_counts(run)
    return setup.sampler.visits(counts.reshape(-1, counts.shape[-1]).sum(0, dtype=jnp.int64))


def _loop(setup: Setup) -> _Loop:
    """The module that plays this kind of agent in this setting."""
    if isinstance(setup.agent, StepAgent):
        return step_loop
    return average_loop if setup.task.horizon is None else episodic_loop


def _read(setup: Setup, run: Run) -> Readings:
    """The numbers of a run, under the setup of its current stretch."""
    reports = {}
    if not isinstance(setup.agent, StepAgent):
        reports = agent_calls.with_statistics(
            setup, run, lambda statistics: setup.agent.report(run.agent_state, statistics)
        )
    regret, pseudo_regret, gap_regret = switches.regrets(setup, run)
    return Readings(
        regret=regret - (run.noise.total * setup.sampler.reward_width if run.noise else 0),
        pseudo_regret=pseudo_regret,
        gap_regret=gap_regret,
        phases=run.phases,
        bad_episodes=run.bad_episodes if setup.optimality_check else None,
        reports={name: report for name, report in reports.items() if setup.reads_array_reports or not report.ndim},
        visits_over_time=visits_to_pairs(setup, run) if setup.reads_visits else None,
    )
