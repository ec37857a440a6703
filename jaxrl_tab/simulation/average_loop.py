"""A phased agent in the average-reward setting: plan, turn the policy into a chain, and walk it."""

import jax.numpy as jnp
from jaxtyping import Array

from jaxrl_tab.primitives import arrays, compiling
from jaxrl_tab.primitives.random import Stream
from jaxrl_tab.simulation import chain, excursions, flat_walker, long_row_walk, phases
from jaxrl_tab.simulation.chain import Chain, Walk
from jaxrl_tab.simulation.excursions import Costs
from jaxrl_tab.simulation.lanes import Lanes
from jaxrl_tab.simulation.run import UNLIMITED, Run, Setup
from jaxrl_tab.simulation.walker import Progress, Walker


def start(setup: Setup, run: Run) -> Run:
    """A blank run, with all that this loop carries."""
    run = phases.start(setup, run)
    if not setup.backend.is_cpu and setup.sampler.long is None:
        walker, progress = _walker(setup, run, run.time)
        run = run._replace(pending=flat_walker.blank(walker, progress))
    return run._replace(record=setup.recorder.blank(run)) if setup.recorder else run


def advance(setup: Setup, earlier: Run, stop: Array) -> Run:
    """Play on towards the end of the phase, or to time `stop` if that comes first."""
    is_active = earlier.time < stop
    run = phases.replan_if(compiling.has_quorum(is_active & phases.is_over(earlier), is_active), setup, earlier)
    if setup.sampler.long is None:
        run = _walk(setup, run, stop, is_new=run.phases > earlier.phases)
    else:
        run = long_row_walk.follow(setup, run, stop)
    return setup.recorder.write(run) if setup.recorder else run


def _walk(setup: Setup, run: Run, stop: Array, is_new: Array) -> Run:
    """Let the walker follow the phase's chain, and add its counts to the run's."""
    walker, before = _walker(setup, run, stop)
    if setup.backend.is_cpu:
        after, pending = compiling.as_one_kernel(lambda: walker.walk(before)), None
    else:
        after, pending = flat_walker.take_turn(walker, before, run.pending, is_new, run.time < stop)
    walk, phase, (n_states, n_actions), width = after.walk, run.phase, setup.task.sizes, setup.sampler.moves.width
    if phase.stop_when_spent:
        walk = _with_refused_step(walk, walker.chain)

    counts = chain.to_pairs(walk.counts.reshape(n_states, -1, width), phase.policy, n_actions)
    visits = chain.to_pairs((before.walk.budget - walk.budget).reshape(n_states, -1), phase.policy, n_actions)
    time = run.time + before.walk.steps_left - walk.steps_left
    return run._replace(
        words_used=walk.stream.position,
        time=time,
        work=run.work + after.work,
        state=walk.state,
        counts=run.counts + counts.ravel().astype(run.counts.dtype),
        phase=phase.replace(used=phase.used + visits, deadline=jnp.where(walk.refused < 0, phase.deadline, time)),
        pending=pending,
    )


def _walker(setup: Setup, run: Run, stop: Array) -> tuple[Walker, Progress]:
    """The walker of the current phase, and the walk that is still to be made."""
    sampler, phase = setup.sampler, run.phase
    induced = Chain.of(sampler, phase.policy)
    n_states, width = induced.probabilities.shape
    leaps = setup.methods.leaps and not phase.is_brief and excursions.can_leap(n_states, width)
    walker = Walker(
        chain=induced,
        table=chain.alias_table(sampler, phase.policy, induced),
        lanes=Lanes.for_table(n_states * width) if setup.methods.lanes and not phase.is_brief else None,
        costs=Costs.of(n_states, sampler.n_outcomes, setup.backend) if leaps else None,
        backend=setup.backend,
    )
    # To stop as soon as a budget is spent, hold back its last unit. The step that is then refused is the last.
    budget = chain.to_slots(phase.budget - phase.used - phase.stop_when_spent, phase.policy)
    walk = Walk(
        state=run.state,
        steps_left=jnp.maximum(jnp.minimum(stop, phase.deadline) - run.time, 0),
        budget=jnp.where(induced.slot_probabilities > 0, budget, UNLIMITED).ravel(),
        counts=jnp.zeros(n_states * width, jnp.int64),
        refused=jnp.int32(-1),
        stream=Stream(run.model_key, run.words_used),
    )
    return walker, walker.start(walk, chain.to_slots(phase.used, phase.policy).ravel())


def _with_refused_step(walk: Walk, induced: Chain) -> Walk:
    """The walk after the step that a budget refused, if there was one."""
    is_refused, place = walk.refused >= 0, jnp.maximum(walk.refused, 0)
    return walk._replace(
        state=jnp.where(is_refused, arrays.take(induced.next_states.ravel(), place), walk.state),
        steps_left=walk.steps_left - is_refused,
        budget=arrays.add_at(walk.budget, place // (walk.counts.size // walk.budget.size), -arrays.ints(is_refused)),
        counts=arrays.add_at(walk.counts, place, is_refused),
    )
