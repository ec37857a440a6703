"""A phased agent in the average-reward setting: plan, turn the policy into a chain, and walk it."""

import jax.numpy as jnp
from jaxtyping import Array

from jaxrl_tab.planning import policies
from jaxrl_tab.primitives import arrays
from jaxrl_tab.simulation import phases, sampling
from jaxrl_tab.simulation.run import Run, Setup
from jaxrl_tab.simulation.walker import Pace, Walk, Walker

_LONGEST_WALK = 2**25  # A run can pause only between walks.


def advance(setup: Setup, run: Run, stop: Array) -> Run:
    """Play on to the end of the phase, or to time `stop` if that comes first."""
    run = phases.replan_if_due(setup, run)
    world, phase, plan = setup.world, run.phase, run.phase.plan
    n_states, n_actions, width = run.counts.shape

    if policies.is_deterministic(plan.policy):
        chain = world.moves.rows(jnp.arange(n_states) * n_actions + plan.policy)
        budget, history = (arrays.pick(table, plan.policy) for table in (plan.budget - phase.used, phase.used))
        played = plan.policy[:, None] == jnp.arange(n_actions)
    else:
        # One draw then picks the action and its outcome together.
        chances, next_states = world.padded_outcomes()
        joint = plan.policy[..., None] * chances, next_states
        chain = sampling.alias_table(*(sampling.pad(table, 1).reshape(n_states, -1) for table in joint))
        budget, history = (sampling.pad(table, 1).ravel() for table in (plan.budget, phase.used))
        budget = jnp.where(budget > 0, budget - history, phases.UNLIMITED)  # Padding must never look spent.
        played = setup.task.allowed

    steps = jnp.clip(jnp.minimum(stop, phase.deadline) - run.time, 0, _LONGEST_WALK)
    size = chain.thresholds.size
    start = Walk(run.state, steps, budget, jnp.zeros(size, jnp.int32), run.stream, jnp.bool(False))
    walk = Walker(chain, run.secrets[0], plan.stop_when_spent, Pace.for_table(size)).walk(start, history)

    counts = jnp.where(played[..., None], walk.counts.reshape(n_states, -1, width)[:, :n_actions], 0)
    visits = jnp.where(played, (budget - walk.budget).reshape(n_states, -1)[:, :n_actions], 0)
    time = run.time + steps - walk.steps_left
    phase = phase._replace(used=phase.used + visits, deadline=jnp.where(walk.spent, time, phase.deadline))
    run = run._replace(stream=walk.stream, time=time, state=walk.state, counts=run.counts + counts, phase=phase)
    return setup.recorder.write(run) if setup.recorder else run
