"""Asking a phased agent for plans, in either setting."""

import dataclasses
from typing import Any, Self

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Bool, Int, PyTree

from jaxrl_tab import checks
from jaxrl_tab.agents.base import PhasedAgent
from jaxrl_tab.agents.messages import Plan, Task
from jaxrl_tab.agents.statistics import Statistics
from jaxrl_tab.planning import policies
from jaxrl_tab.primitives import arrays, compiling, random
from jaxrl_tab.simulation import agent_calls
from jaxrl_tab.simulation.noise import Noise
from jaxrl_tab.simulation.recording import PhaseRecord
from jaxrl_tab.simulation.run import ABSENT, UNLIMITED, Run, Setup, legal_actions

_POLICY_ROUNDING = 1e-3  # How far from 1 the probabilities of a policy may sum, as in half precision.
_PLAN_WORK = 256  # Less than any plan costs; the clock corrects the pace.


@jax.tree_util.register_dataclass
@dataclasses.dataclass(frozen=True)
class Phase:
    """A plan, checked and made legal, with how much of it has been used."""

    policy: Array
    budget: Int[Array, "*H S A"]
    """How often each pair may be played in this phase."""
    least_tried: Bool[Array, "*H S"] | None
    deadline: Int[Array, ""]
    """The time at which the phase ends, if no budget ends it first."""
    used: Int[Array, "*H S A"]
    """Visits in this phase. In episodes, only those to pairs with a budget or in least-tried states are sure."""
    earlier_visits: Int[Array, "*H S A"] | None
    """Visits before this phase, if the plan has least-tried states."""
    calm: Int[Array, ""]
    """In episodes: a score of how many of the latest have met no budget and no least-tried state."""
    steady_since: Int[Array, ""]
    """The time since which the actions have been the same: the phase's start, or the last least-tried state."""
    entry: PhaseRecord | None
    """For the record of phases, if one is kept."""
    stop_when_spent: bool = dataclasses.field(metadata={"static": True})
    is_conditional: bool = dataclasses.field(metadata={"static": True})
    """Whether the plan has budgets or least-tried states."""
    is_per_step: bool = dataclasses.field(metadata={"static": True})
    """Whether those are for each step of an episode apart, so that the tables above have a first axis of H."""
    is_brief: bool = dataclasses.field(metadata={"static": True})
    """Whether every plan lasts one step or episode, so that no fast path need be compiled."""

    def replace(self, **fields: Any) -> Self:
        return dataclasses.replace(self, **fields)

    def row(self, step: Array, state: Array) -> Array:
        """A state's index in the flattened `least_tried`, at a step of the episode."""
        return step * self.budget.shape[-2] + state if self.is_per_step else state

    def pooled(self, visits: Int[Array, "H S A"]) -> Int[Array, "*H S A"]:
        """Visits at each step, in the shape of the budget."""
        return visits if self.is_per_step else arrays.total(visits, 0)


@jax.tree_util.register_dataclass
@dataclasses.dataclass(frozen=True)
class _Answer:
    state: PyTree
    plan: Plan
    is_brief: bool = dataclasses.field(metadata={"static": True})


def start(setup: Setup, run: Run) -> Run:
    """Give a blank run the agent's first state, and a phase that is already over."""
    if setup.sampler.unit_std is not None:
        run = run._replace(noise=Noise.of_phased_agent(setup.sampler, run.counts))
    state = agent_calls.with_statistics(setup, run, setup.agent.init)
    run = run._replace(agent_state=agent_calls.first_state(state, lambda state: _answer(setup, run, state).state))
    shapes = jax.eval_shape(_begin_phase, setup, run).phase
    return run._replace(phase=jax.tree.map(lambda shape: jnp.zeros(shape.shape, shape.dtype), shapes))


def is_over(run: Run) -> Bool[Array, ""]:
    """Whether the current phase has ended."""
    return run.time >= run.phase.deadline


def replan_if(is_due: Array, setup: Setup, run: Run) -> Run:
    """Begin a new phase, if one is due."""

    # Large tables stay outside the branches, which would otherwise copy them.
    def begin(rest: Run) -> Run:
        noise = run.noise and run.noise.caught_up(setup.sampler, run.counts, run.words_by_time)
        whole = rest._replace(counts=run.counts, past=run.past, noise=noise)
        return _begin_phase(setup, whole)._replace(counts=ABSENT, past=None)

    rest = compiling.when(is_due, begin, run._replace(counts=ABSENT, past=None, pending=None, record=None))
    return rest._replace(counts=run.counts, past=run.past, pending=run.pending, record=run.record)


def _begin_phase(setup: Setup, run: Run) -> Run:
    task, answer = setup.task, _answer(setup, run, run.agent_state)
    plan = answer.plan
    policy, illegal = _legal_policy(plan.policy, task)

    marks_steps = plan.least_tried is not None and plan.least_tried.ndim == 2
    is_per_step = task.horizon is not None and (np.ndim(plan.budget) == 3 or marks_steps)
    steps = (task.H,) if is_per_step else ()
    budget = jnp.full((*steps, *task.sizes), UNLIMITED, jnp.int64)
    if plan.budget is not None:
        checks.shape("Plan.budget", plan.budget, budget.shape, ())
        budget = jnp.broadcast_to(_at_least_one(plan.budget), budget.shape)
    deadline = jnp.int64(UNLIMITED)
    if plan.duration is not None:
        checks.shape("Plan.duration", plan.duration, ())
        unit = task.horizon or 1
        deadline = run.time + unit * jnp.minimum(_at_least_one(plan.duration), UNLIMITED // unit)
    earlier_visits = None
    if plan.least_tried is not None:
        if task.horizon is None:
            raise ValueError("Plan.least_tried is for episodic agents only")
        checks.shape("Plan.least_tried", plan.least_tried, (*steps, task.n_states))
        earlier_visits = agent_calls.with_statistics(
            setup, run, lambda seen: (seen.by_step if is_per_step else seen).visits
        )

    phase = Phase(
        policy=policy,
        budget=budget,
        least_tried=plan.least_tried,
        deadline=deadline,
        used=jnp.zeros_like(budget),
        earlier_visits=earlier_visits,
        calm=jnp.int32(0),
        steady_since=run.time,
        entry=setup.recorder.describe(setup, run, plan) if setup.recorder else None,
        stop_when_spent=plan.stop_when_spent,
        is_conditional=plan.budget is not None or plan.least_tried is not None,
        is_per_step=is_per_step,
        is_brief=answer.is_brief,
    )
    return run._replace(
        work=run.work + _PLAN_WORK,
        agent_state=agent_calls.checked_state(answer.state, run.agent_state, "plan"),
        phase=phase,
        phases=run.phases + 1,
        failures=run.failures + ~jnp.all(plan.converged),
        illegal=run.illegal | illegal,
    )


def _answer(setup: Setup, run: Run, state: PyTree) -> _Answer:
    key = random.as_key(random.Stream(run.agent_key, run.phases).keys())
    return agent_calls.with_statistics(setup, run, lambda seen: _ask(setup.agent, state, seen, key))


@jax.jit
def _ask(agent: PhasedAgent, state: PyTree, statistics: Statistics, key: Array) -> _Answer:
    """Jitted so that the agent is traced once, however often it is asked."""
    answer = agent.plan(state, statistics, key)
    if not (isinstance(answer, tuple) and len(answer) == 2 and isinstance(answer[1], Plan)):
        raise ValueError(f"{type(agent).__name__}.plan must return (state, Plan), not {type(answer).__name__}")
    duration = answer[1].duration
    return _Answer(*answer, is_brief=isinstance(duration, int) and duration <= 1)


def _at_least_one(limit: Array) -> Array:
    if jnp.issubdtype(limit.dtype, jnp.floating):
        return jnp.where(limit < UNLIMITED, jnp.maximum(jnp.ceil(limit), 1).astype(jnp.int64), UNLIMITED)
    return jnp.clip(limit.astype(jnp.int64), 1, UNLIMITED)


def _legal_policy(policy: Array, task: Task) -> tuple[Array, Array]:
    sizes = f"S = {task.n_states}, A = {task.n_actions}" + (f", H = {task.horizon}" if task.horizon else "")
    policies.check_shape(f"Plan.policy (for {sizes})", policy, *task.sizes, task.horizon)
    if policies.is_deterministic(policy):
        return legal_actions(policy, task.allowed)
    weights = jnp.where(task.allowed & (policy > 0), arrays.floats(policy), 0)
    totals = arrays.fold(jnp.add, weights, -1)[..., None]
    usable = abs(totals - 1) < _POLICY_ROUNDING
    fallback = jnp.arange(task.n_actions) == arrays.first(task.allowed)[:, None]
    return jnp.where(usable, weights / totals, fallback), (~usable | (weights != policy)).any()
