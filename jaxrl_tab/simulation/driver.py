"""Starting a run, advancing it through checkpoints, and reading it: what `simulate` and `sweep` share."""

from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax import lax
from jaxtyping import Array, Bool, Int

from jaxrl_tab.agents.base import StepAgent
from jaxrl_tab.primitives import arrays, compiling
from jaxrl_tab.simulation import average_loop, episodic_loop, phases, step_loop
from jaxrl_tab.simulation.run import Run, Setup, blank_run, observed


class Snapshot(NamedTuple):
    """A run at one moment, in integers, from which regret follows exactly."""

    time: Int[Array, ""]
    counts: Int[Array, "S A noise K"]
    visits: Int[Array, "*H S A"]
    phases: Int[Array, ""]
    planner_failures: Int[Array, ""]
    illegal: Bool[Array, ""]
    bad_episodes: Int[Array, ""]
    reports: dict[str, Array]


def start(setup: Setup, key: Array) -> Run:
    """A run before its first step."""
    run = blank_run(setup, key)
    if isinstance(setup.agent, StepAgent):
        return run
    run = phases.without_phase(setup, run)
    return run._replace(log=setup.recorder.blank(run)) if setup.recorder else run


def play(setup: Setup, run: Run, stops: Array, pause: Any, read: Callable[[Snapshot], Any]) -> tuple[Run, Any]:
    """Advance through each of the times `stops`, and `read` a snapshot at each.

    The run halts at its first chance after time `pause`, and the snapshots that it did not reach show an
    earlier time. Pausing changes no bit of what follows.
    """
    if isinstance(setup.agent, StepAgent):
        advance = step_loop.advance
    else:
        advance = average_loop.advance if setup.task.horizon is None else episodic_loop.advance

    def reach(run: Run, stop: Array) -> tuple[Run, Any]:
        run = compiling.while_loop(
            lambda run: run.time < jnp.minimum(stop, pause), lambda run: advance(setup, run, stop), run
        )
        return run, read(_snapshot(setup, run))

    return compiling.as_one_kernel(lambda: lax.scan(reach, run, stops))


def play_to_end(setup: Setup, key: Array) -> tuple[Run, Snapshot]:
    """A whole run, with its last snapshot."""
    end = setup.task.steps
    run, snapshots = play(setup, start(setup, key), end[None], end, lambda snapshot: snapshot)
    return run, jax.tree.map(lambda leaf: leaf[0], snapshots)


def learned_policy(setup: Setup, run: Run) -> Array:
    """The policy that the agent would play next."""
    if isinstance(setup.agent, StepAgent):
        return setup.agent.policy(run.agent_state, setup.task)
    return episodic_loop.current_policy(setup, phases.replan_if_due(setup, run))


def _snapshot(setup: Setup, run: Run) -> Snapshot:
    pooled = run.counts if setup.task.horizon is None else arrays.total(run.counts, 0)
    reports = {} if isinstance(setup.agent, StepAgent) else setup.agent.report(run.agent_state, observed(setup, run))
    return Snapshot(
        run.time,
        setup.world.by_outcome(pooled),
        arrays.fold(jnp.add, run.counts, -1),
        run.phases,
        run.failures,
        run.illegal,
        run.bad_episodes,
        jax.tree.map(jnp.asarray, reports),
    )
