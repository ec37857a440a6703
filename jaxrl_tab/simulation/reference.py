"""What regret is measured against, and the setup of a run that is made from it."""

import contextlib
import dataclasses
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, ArrayLike, Float, PyTree

from jaxrl_tab import checks
from jaxrl_tab.agents import fingerprint
from jaxrl_tab.agents.base import Agent
from jaxrl_tab.agents.messages import Task
from jaxrl_tab.mdp import ChangingModel, Model, Staged, Switching
from jaxrl_tab.planning import evaluation, hardness, linear, solvers
from jaxrl_tab.primitives import compiling, precision
from jaxrl_tab.simulation import rewards
from jaxrl_tab.simulation.gaps import AverageGaps, below_best
from jaxrl_tab.simulation.methods import Methods
from jaxrl_tab.simulation.run import OptimalityCheck, Setup
from jaxrl_tab.simulation.sampler import Sampler, tables_of
from jaxrl_tab.simulation.schedule import Schedule

_STEPS_FOR_EXACT_GAIN = 10**9  # Sweeps find the gain to 1e-11, which up to here is a hundredth of one reward.


class Reference(NamedTuple):
    """What regret is measured against, in the user's units. If the model switches, for each stretch."""

    optimum: Any
    """The start distribution's optimal gain, or its value over the horizon."""
    gaps: Float[Array, "*H S A"]
    """The pseudo-regret of each visit."""
    average_gaps: AverageGaps | None
    """`None` in the episodic setting, where the gap regret is the pseudo-regret."""
    policy: Any
    converged: Any
    communicating: Any
    bias_span: Any
    """`None` in the episodic setting."""

    @classmethod
    def of(cls, mdp: Model, schedule: Schedule) -> "Reference":
        """Solve a model in float64. For a concrete model the result is in NumPy arrays, even inside a trace."""
        if checks.is_traced(mdp):
            if isinstance(mdp, Switching):
                return jax.lax.map(lambda member: cls._solve(member, schedule, jnp), mdp.models)
            return cls._solve(mdp, schedule, jnp)
        with jax.core.eval_context(), compiling.on_host(float64=True):
            if isinstance(mdp, Switching):
                return _stacked([cls._solve(member, schedule, np) for member in mdp])
            return cls._solve(mdp, schedule, np)

    @classmethod
    def _solve(cls, mdp: Any, schedule: Schedule, xp: Any) -> "Reference":
        horizon, solution = schedule.horizon, _solution(mdp, schedule)
        optimum = (mdp.initial * evaluation.values_or_gain(solution)).sum()
        if horizon is None:
            gaps = xp.where(mdp.allowed, optimum - mdp.mean_rewards, 0)
            average_gaps, bias_span = AverageGaps.of(mdp, solution, xp), xp.ptp(solution.values)
        else:
            gaps, average_gaps, bias_span = below_best(tables_of(mdp), solution, xp), None, None
        communicates = hardness.is_communicating if xp is jnp else hardness.communicates_on_host
        communicating = xp.asarray(not isinstance(mdp, Staged) and communicates(mdp))
        return cls(optimum, gaps, average_gaps, solution.policy, solution.converged, communicating, bias_span)

    @classmethod
    def blank(cls, mdp: Model, schedule: Schedule) -> "Reference":
        """Zeros in the shapes that `of` would give, without solving anything."""
        stretches = (len(mdp),) if isinstance(mdp, Switching) else ()
        states = (*stretches, *(() if schedule.horizon is None else (schedule.horizon,)), mdp.n_states)
        zero, yes = np.zeros(stretches), np.ones(stretches, bool)
        gaps: Any = np.broadcast_to(0.0, (*states, mdp.n_actions))
        average_gaps, bias_span = (AverageGaps(gaps, gaps), zero) if schedule.horizon is None else (None, None)
        return cls(zero, gaps, average_gaps, np.broadcast_to(np.int32(0), states), yes, yes, bias_span)

    def mean_optimum(self, mdp: Model, schedule: Schedule) -> float:
        """The optimum, averaged over the steps of a run if the model switches."""
        if not isinstance(mdp, Switching):
            return float(self.optimum)
        return float(np.diff(np.minimum([0, *mdp.at, schedule.steps], schedule.steps)) @ self.optimum / schedule.steps)

    def setup(
        self, agent: Agent, mdp: Any, sampler: Sampler, schedule: Schedule, epsilon: ArrayLike | None, methods: Methods
    ) -> Setup:
        """All that a run of this agent needs."""
        agent, task = _in_precision((agent, self._task(agent, mdp, schedule)), methods)
        checked, times = (mdp.models, mdp.at) if isinstance(mdp, Switching) else (mdp, None)
        optimality_check = None if epsilon is None else OptimalityCheck(checked, self.optimum - epsilon)
        return Setup(
            agent,
            task,
            sampler,
            self.optimum,
            self.gaps,
            self.average_gaps,
            methods,
            optimality_check,
            switch_times=times,
        )

    def _task(self, agent: Agent, mdp: Model, schedule: Schedule) -> Task:
        allowed = mdp.models.allowed[0] if isinstance(mdp, ChangingModel) else mdp.allowed
        steps: Any = np.int64(schedule.steps)
        task = Task(allowed, mdp.reward_range, steps, schedule.horizon, is_staged=isinstance(mdp, Staged))
        task = dataclasses.replace(task, reward_std=rewards.unit_std(mdp))
        if not agent.is_told_solution:
            return task
        bias_span = None if self.bias_span is None else self.bias_span.max()
        return dataclasses.replace(task, optimal_policy=self.policy, bias_span=bias_span)


def _solution(mdp: Any, schedule: Schedule) -> Any:
    # Regret multiplies the gain's error by the steps, so a long run needs every digit of it.
    is_exact = schedule.steps > _STEPS_FOR_EXACT_GAIN and mdp.n_states <= linear.DIRECT_STATES
    if not checks.is_traced(mdp):
        return evaluation.solve_on_host(mdp, schedule.horizon, exact=is_exact)
    if schedule.horizon is None:
        return solvers.solve_average_unshifted(mdp, method="policy_iteration" if is_exact else "auto")
    return evaluation.solve(mdp, horizon=schedule.horizon)


def _stacked(references: list[Reference]) -> Reference:
    return jax.tree.map(lambda *leaves: np.stack(leaves), *references)


def as_edited(agent: Agent, mdp: Model, schedule: Schedule, methods: Methods) -> contextlib.AbstractContextManager:
    """The context in which to run an agent, so that nothing traced before its last edit is used again."""

    def zeros_like(leaf: Any) -> np.ndarray:
        return np.zeros(np.shape(leaf), getattr(leaf, "dtype", type(leaf)))

    inputs = jax.tree.map(zeros_like, (agent, Reference.blank(mdp, schedule)._task(agent, mdp, schedule)))
    agent, task = _in_precision(inputs, methods)
    with jax.enable_x64(methods.precision == "float64"):
        return fingerprint.traced_as(fingerprint.fingerprint(agent, first_task(task, isinstance(mdp, Switching))))


def first_task(task: Task, switches: bool) -> Task:
    """A setup's task in the shapes in which an agent gets it. Its leaves may be mere shapes."""
    if not switches or task.optimal_policy is None:
        return task
    policy: Any = jax.ShapeDtypeStruct(task.optimal_policy.shape[1:], task.optimal_policy.dtype)
    return dataclasses.replace(task, optimal_policy=policy, next_switch=task.steps)


def _in_precision(tree: PyTree, methods: Methods) -> PyTree:
    wide = precision.with_float64(tree)
    return precision.narrowed(wide) if methods.precision == "float32" else wide
