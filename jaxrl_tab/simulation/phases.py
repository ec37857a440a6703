"""Asking a phased agent for plans, in either setting."""

from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax import lax
from jaxtyping import Array, Int

from jaxrl_tab import checks
from jaxrl_tab.agents.messages import Plan, Task
from jaxrl_tab.agents.statistics import Statistics
from jaxrl_tab.planning import policies
from jaxrl_tab.primitives import arrays, random
from jaxrl_tab.simulation.run import Run, Setup, checked_state, legal_actions, observed

UNLIMITED = 2**31 - 1


class Phase(NamedTuple):
    """A plan, checked and made legal, with how much of it has been used."""

    plan: Plan
    """Its `duration` is replaced by `deadline`, and its budget is never `None`."""
    deadline: Int[Array, ""]
    """The time at which the phase ends, if no budget ends it first."""
    used: Int[Array, "S A"]
    """Visits in this phase. In episodes, only those to pairs with a budget or in least-tried states are sure."""
    earlier_visits: Int[Array, "S A"] | None
    """Visits before this phase, if the plan has least-tried states."""
    quiet: Int[Array, ""]
    """A score of how many recent episodes met no such pair."""


def without_phase(setup: Setup, run: Run) -> Run:
    """Give a blank run a phase that is already over, so that the loop's carry has its final shapes."""
    shapes = jax.eval_shape(_begin_phase, setup, run._replace(log=None))
    return run._replace(phase=jax.tree.map(lambda x: jnp.zeros(x.shape, x.dtype), shapes.phase))


def replan_if_due(setup: Setup, run: Run) -> Run:
    """Begin a new phase if the last one is over."""

    # Large tables stay outside the branches, which would otherwise copy them.
    def begin(rest: Run) -> Run:
        return _begin_phase(setup, rest._replace(counts=run.counts))._replace(counts=None)

    rest = lax.cond(run.time >= run.phase.deadline, begin, lambda rest: rest, run._replace(counts=None, log=None))
    return rest._replace(counts=run.counts, log=run.log)


def _begin_phase(setup: Setup, run: Run) -> Run:
    task, statistics = setup.task, observed(setup, run)
    state, plan = _ask(setup.agent, run.agent_state, statistics, run.secrets[1], run.phases)
    policy, illegal = _legal_policy(plan.policy, task)

    budget = jnp.full(task.allowed.shape, UNLIMITED, jnp.int32)
    if plan.budget is not None:
        checks.shape("Plan.budget", plan.budget, task.allowed.shape, ())
        budget = jnp.broadcast_to(_at_least_one(plan.budget), budget.shape)
    deadline = jnp.int32(UNLIMITED)
    if plan.duration is not None:
        checks.shape("Plan.duration", plan.duration, ())
        unit = task.horizon or 1
        deadline = run.time + unit * jnp.minimum(_at_least_one(plan.duration), (UNLIMITED - run.time) // unit)
    if plan.least_tried is not None:
        if task.horizon is None:
            raise ValueError("Plan.least_tried is for episodic agents only")
        checks.shape("Plan.least_tried", plan.least_tried, (task.n_states,))

    info = setup.recorder and setup.recorder.describe(setup.agent, statistics, plan)
    earlier_visits = None if plan.least_tried is None else statistics.visits
    checked = Plan(policy, budget, None, plan.least_tried, None, info, plan.stop_when_spent)
    return run._replace(
        agent_state=checked_state(state, run.agent_state, "plan"),
        phase=Phase(checked, deadline, jnp.zeros_like(budget), earlier_visits, jnp.int32(0)),
        phases=run.phases + 1,
        failures=run.failures + ~jnp.all(plan.converged),
        illegal=run.illegal | illegal,
    )


@jax.jit
def _ask(agent: Any, state: Any, statistics: Statistics, secret: Array, index: Array) -> tuple[Any, Plan]:
    answer = agent.plan(state, statistics, random.key_at(secret, index))
    if not (isinstance(answer, tuple) and len(answer) == 2 and isinstance(answer[1], Plan)):
        raise ValueError(f"{type(agent).__name__}.plan must return (state, Plan), not {type(answer).__name__}")
    return answer


def _at_least_one(limit: Array) -> Array:
    if jnp.issubdtype(limit.dtype, jnp.floating):
        return jnp.where(limit < checks.MAX_STEPS, arrays.ints(jnp.maximum(jnp.ceil(limit), 1)), UNLIMITED)
    return arrays.ints(jnp.clip(limit, 1, UNLIMITED))


def _legal_policy(policy: Array, task: Task) -> tuple[Array, Array]:
    policies.check_shape("Plan.policy", policy, *task.sizes, task.horizon)
    if policies.is_deterministic(policy):
        return legal_actions(policy, task.allowed)
    weights = jnp.where(task.allowed & (policy > 0), policy, 0)
    totals = arrays.fold(jnp.add, weights, -1)[..., None]
    usable = abs(totals - 1) < 1e-3
    fallback = jnp.arange(task.n_actions) == arrays.first(task.allowed)[:, None]
    return jnp.where(usable, weights / totals, fallback), (~usable | (weights != policy)).any()
