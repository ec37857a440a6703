"""The plain data that passes between an agent and the simulator."""

import dataclasses
from typing import Any, NamedTuple

import jax
from jaxtyping import Array, Bool, Float, Int


@jax.tree_util.register_dataclass
@dataclasses.dataclass(frozen=True)
class Task:
    """All that an agent knows before it starts."""

    allowed: Bool[Array, "S A"]
    reward_range: Float[Array, " 2"]
    """In the user's units. The rewards that agents observe are already mapped from it to [0, 1]."""
    steps: Int[Array, ""]
    """The length of the whole run; episodes times horizon if it is episodic."""
    horizon: int | None = dataclasses.field(metadata={"static": True})
    """`None` in the average-reward setting."""
    optimal_policy: Array | None = None
    """Only for agents that set `is_told_solution`."""
    bias_span: Float[Array, ""] | None = None
    """The span of the optimal bias, in the user's units. Likewise, and only in the average-reward setting.
    If the model switches, it is the largest of any stretch."""
    next_switch: Int[Array, ""] | None = None
    """Likewise, if the model switches: the steps played when `optimal_policy` stops being optimal."""
    reward_std: Float[Array, ""] | None = None
    """The deviation of Gaussian noise on the rewards as they are observed. `None` if they all lie in [0, 1]."""
    is_staged: bool = dataclasses.field(default=False, metadata={"static": True})
    """Whether each step of an episode has a model of its own."""

    @property
    def n_states(self) -> int:
        return self.allowed.shape[-2]

    @property
    def n_actions(self) -> int:
        return self.allowed.shape[-1]

    @property
    def sizes(self) -> tuple[int, int]:
        """(S, A)."""
        return self.n_states, self.n_actions

    @property
    def widening(self) -> Float[Array, ""] | float:
        """How much wider a bound on a mean reward must be than for rewards in [0, 1]: 1 without Gaussian noise.

        A number in [0, 1] strays no more than a normal one of variance 1/4, and the noise adds its own variance.
        """
        return 1.0 if self.reward_std is None else (1 + 4 * self.reward_std**2) ** 0.5

    @property
    def H(self) -> int:
        """The horizon, for agents that only ever run in episodes."""
        assert self.horizon is not None, "the average-reward setting has no horizon"
        return self.horizon


@jax.tree_util.register_dataclass
@dataclasses.dataclass(frozen=True)
class Plan:
    """A policy, and the limits at which the agent is asked for the next one."""

    policy: Array
    """Integer actions (S,) or probabilities (S, A). An episodic policy may have a first axis of H steps."""
    budget: Any = None
    """How often each pair may be played, (S, A) and at least 1. The phase ends when a pair whose budget is
    spent is about to be played; if episodic, after the episode that spends a budget. An episodic budget
    may also be (H, S, A), for each step apart."""
    duration: Any = None
    """The most steps that the phase may last, or episodes if episodic; at least 1."""
    least_tried: Bool[Array, "*H S"] | None = None
    """Episodic only: states in which the action played least so far overrides the policy. With a first axis of H,
    the action played least at that step."""
    converged: Any = True
    """Whether the planner behind this plan converged. Failures are counted and reported."""
    info: Any = None
    """An `OptimisticSolution`, for the record of phases."""
    stop_when_spent: bool = dataclasses.field(default=False, metadata={"static": True})
    """End the phase as soon as a budget is spent, without waiting for the pair to come up again."""


class Observation(NamedTuple):
    """Where a step agent stands."""

    task: Task
    state: Int[Array, ""]
    step: Int[Array, ""]
    """The step within the episode, from 0. Always 0 in the average-reward setting."""
    time: Int[Array, ""]
    """The step within the run, from 1."""


class Transition(NamedTuple):
    """What a step agent learns from."""

    task: Task
    state: Int[Array, ""]
    step: Int[Array, ""]
    action: Int[Array, ""]
    reward: Float[Array, ""]
    """Mapped from the reward range to [0, 1]. Gaussian noise may take it outside."""
    next_state: Int[Array, ""]
