"""The plain data that passes between an agent and the simulator."""

import dataclasses
from typing import Any, NamedTuple

import jax
from jaxtyping import Array, Bool, Float, Int

from jaxrl_tab.planning.extended import OptimisticSolution


@jax.tree_util.register_dataclass
@dataclasses.dataclass(frozen=True)
class Task:
    """All that an agent knows before it starts. The simulator makes it.

    The sizes and the horizon are Python integers, so they can set shapes. The arrays are traced.

    Examples:
        >>> task = jt.agents.Task(allowed=np.ones((6, 2), bool), reward_range=np.array([0, 1]), steps=400, horizon=20)
        >>> print(task.n_states, task.n_actions, task.horizon, task.widening)
        6 2 20 1.0
    """

    allowed: Bool[Array, "S A"]
    """Which actions each state offers. Every state offers at least one."""
    reward_range: Float[Array, " 2"]
    """The least and the largest reward, in the model's units. Agents observe rewards mapped from it to [0, 1]."""
    steps: Int[Array, ""]
    """The length of the whole run; episodes times horizon if it is episodic."""
    horizon: int | None = dataclasses.field(metadata={"static": True})
    """H, the steps in an episode. `None` in the average-reward setting."""
    optimal_policy: Array | None = None
    """The true model's optimal actions. Only for agents that set `is_told_solution`."""
    bias_span: Float[Array, ""] | None = None
    """The span of the optimal bias, in the model's units; if the model switches, the largest of any stretch. Only for
    agents that set `is_told_solution`, in the average-reward setting."""
    next_switch: Int[Array, ""] | None = None
    """How many steps will have been played when `optimal_policy` stops being optimal. Only for agents that set
    `is_told_solution`, on a model that switches."""
    reward_std: Float[Array, ""] | None = None
    """The standard deviation of Gaussian noise on the observed rewards. `None` if they all lie in [0, 1]."""
    is_staged: bool = dataclasses.field(default=False, metadata={"static": True})
    """Whether each step of an episode has a model of its own."""

    @property
    def n_states(self) -> int:
        """S."""
        return self.allowed.shape[-2]

    @property
    def n_actions(self) -> int:
        """A."""
        return self.allowed.shape[-1]

    @property
    def sizes(self) -> tuple[int, int]:
        """(S, A)."""
        return self.n_states, self.n_actions

    @property
    def widening(self) -> Float[Array, ""] | float:
        """The factor by which Gaussian noise widens a Hoeffding radius: `sqrt(1 + 4 reward_std^2)`, or 1 without any.

        A number in [0, 1] strays no more than a normal one of variance 1/4, and the noise adds its own variance.
        """
        return 1.0 if self.reward_std is None else (1 + 4 * self.reward_std**2) ** 0.5

    @property
    def H(self) -> int:
        """The same as `horizon`, but never `None`: for agents that only run in episodes."""
        assert self.horizon is not None, "the average-reward setting has no horizon"
        return self.horizon


@jax.tree_util.register_dataclass
@dataclasses.dataclass(frozen=True)
class Plan:
    """A phased agent's answer: a policy, and the limits at which the agent is asked for the next one.

    The phase ends at whichever limit comes first. A plan with neither `budget` nor `duration` lasts to the end of the
    run. An episode is never cut short. Budgets and durations below 1 count as 1.

    Examples:
        For one episode of three steps in a model with two states, play action 1 except at the last step:

        >>> plan = jt.agents.Plan(np.array([[1, 1], [1, 1], [0, 0]]), duration=1)
        >>> print(plan.policy.shape, plan.duration, plan.budget)
        (3, 2) 1 None
    """

    policy: Array
    """Integer actions (S,), or float probabilities (S, A). An episodic policy may have a first axis of H steps, which
    makes it (H, S) or (H, S, A)."""
    budget: Any = None
    """How often each pair may be played in this phase: (S, A), or one number for all; `inf` for no limit. The phase
    ends when a pair whose budget is spent is about to be played again. In episodes it ends after the episode that
    spends a budget, and a budget of shape (H, S, A) counts each step apart."""
    duration: Any = None
    """The most steps that the phase may last, or the most episodes in an episodic run."""
    least_tried: Bool[Array, "*H S"] | None = None
    """Episodic only: states in which the action played least so far overrides the policy. With a first axis of H, it
    is the action played least at that step. It has that axis if `budget` has."""
    converged: Array | bool = True
    """Whether the planner behind this plan converged. Failures are counted in `planner_failures`, and reported."""
    info: OptimisticSolution | None = None
    """What extended value iteration found, for the record of phases."""
    stop_when_spent: bool = dataclasses.field(default=False, metadata={"static": True})
    """End the phase as soon as a budget is spent, without waiting for the pair to come up again."""


class Observation(NamedTuple):
    """Where a step agent stands when it must act.

    Examples:
        >>> task = jt.agents.Task(allowed=np.array([[True, False]]), reward_range=np.array([0, 1]), steps=9, horizon=3)
        >>> now = jt.agents.Observation(task, state=0, step=1, time=5)  # The second step of the second episode.
        >>> print(now.task.allowed[now.state])
        [ True False]
    """

    task: Task
    """The sizes, the allowed actions and the length of the run."""
    state: Int[Array, ""]
    """The state of the MDP."""
    step: Int[Array, ""]
    """The step within the episode, from 0. Always 0 in the average-reward setting."""
    time: Int[Array, ""]
    """The step within the run, from 1."""


class Transition(NamedTuple):
    """One step, as a step agent learns from it.

    Examples:
        >>> task = jt.agents.Task(allowed=np.ones((2, 2), bool), reward_range=np.array([0, 1]), steps=9, horizon=None)
        >>> transition = jt.agents.Transition(task, state=0, step=0, action=1, reward=0.5, next_state=1)
        >>> q_values = np.array([[0.0, 0.0], [1.0, 2.0]])
        >>> print(transition.reward + 0.9 * q_values[transition.next_state].max())  # Q-learning's target.
        2.3
    """

    task: Task
    """The sizes, the allowed actions and the length of the run."""
    state: Int[Array, ""]
    """The state of the MDP in which the agent acted."""
    step: Int[Array, ""]
    """The step within the episode, from 0, so the last is H - 1. Always 0 in the average-reward setting."""
    action: Int[Array, ""]
    """The action played."""
    reward: Float[Array, ""]
    """The reward, mapped from the reward range to [0, 1]. Gaussian noise may take it outside."""
    next_state: Int[Array, ""]
    """The state that the action led to. After an episode's last step, that is not where the next episode starts."""
