"""What an agent is: a frozen pytree of parameters, with the methods of one of two protocols."""

import abc
import dataclasses
import math
from collections.abc import Sequence
from typing import Any, ClassVar, Generic, Self, TypeVar, cast, dataclass_transform

import jax
import numpy as np
from jaxtyping import Array, Float, Int, PRNGKeyArray, PyTree

from jaxrl_tab import checks
from jaxrl_tab.agents.messages import Observation, Plan, Task, Transition
from jaxrl_tab.agents.statistics import Statistics

State = TypeVar("State")
"""What an agent carries from one call to the next: any pytree of arrays."""

NoState = tuple[()]
"""The state of a phased agent that needs nothing but its statistics."""


def parameter(
    default: float | None,
    low: float = 0,
    high: float = math.inf,
    *,
    ends: str = "[]",
    whole: bool = False,
    static: bool = False,
) -> Any:
    """Declare a numeric parameter of an agent, whose value is checked when the agent is made.

    Args:
        default: Its value if none is given. `None` makes the parameter optional.
        low: The lower end of its valid interval.
        high: The upper end.
        ends: Which ends belong to the interval, such as `"(]"` for the upper end only.
        whole: Accept only whole numbers.
        static: Keep it a Python `int`, which can set a shape or a loop's length. Each value compiles anew.

    Returns:
        The value to give an annotated attribute of the agent's class.

    Examples:
        >>> class Mine(jt.agents.Agent):
        ...     rate: float = jt.agents.parameter(0.1, 0, 1, ends="(]")
        >>> Mine(rate=2)
        Traceback (most recent call last):
        ValueError: Mine's rate must be a finite number in (0, 1], not 2
    """
    metadata = {"interval": (low, high, ends), "whole": whole or static, "static": static}
    return dataclasses.field(default=default, metadata=metadata)


def option(default: str, *others: str) -> Any:
    """Declare a parameter that names one of several variants. A plain `if` may test it, and each compiles anew.

    Args:
        default: The variant used if none is given.
        *others: The other variants.

    Returns:
        The value to give an annotated attribute of the agent's class.

    Examples:
        >>> class Mine(jt.agents.Agent):
        ...     bonus: str = jt.agents.option("hoeffding", "bernstein")
        >>> Mine(bonus="bernstien")
        Traceback (most recent call last):
        ValueError: unknown Mine's bonus 'bernstien' (did you mean 'bernstein'?); valid: hoeffding, bernstein
    """
    return dataclasses.field(default=default, metadata={"options": (default, *others)})


@dataclass_transform(frozen_default=True, kw_only_default=True)
class Agent:
    """The base of `PhasedAgent` and `StepAgent`, which turns annotated attributes into keyword parameters.

    A subclass is a frozen dataclass and a JAX pytree. An instance holds parameters only, and never what was learned,
    so one instance can play any number of runs.

    Numbers and arrays are traced, so trying other values compiles nothing again. Strings and booleans are static, as
    is a `parameter(..., static=True)`: the code sees their values, and each value compiles anew.

    Raises:
        ValueError: If a value is not one that its `parameter` or `option` allows.

    Examples:
        >>> class Mine(jt.agents.Agent):
        ...     scale: float = 1.0
        ...     clip: bool = True
        >>> Mine(scale=0.5)
        Mine(scale=0.5, clip=True)
        >>> jax.tree.leaves(Mine(scale=0.5))
        [0.5]
    """

    settings: ClassVar[tuple[str, ...]] = ("average",)
    """Where the agent can run: `("average",)`, `("episodic",)`, or both. Set it without an annotation."""
    is_told_solution: ClassVar[bool] = False
    """Whether `Task.optimal_policy` and `Task.bias_span` are filled in, as for `Oracle` and `SCAL`."""
    needs_bounded_rewards: ClassVar[bool] = False
    """Whether the agent is wrong unless every reward lies in the range. Gaussian noise is then refused."""
    _static_names: ClassVar[frozenset[str]] = frozenset()

    def __init_subclass__(cls) -> None:
        super().__init_subclass__()
        fields = dataclasses.fields(dataclasses.dataclass(frozen=True, kw_only=True)(cls))  # type: ignore[arg-type]
        cls._static_names = frozenset(field.name for field in fields if field.metadata.get("static"))
        jax.tree_util.register_pytree_node(cls, cls.tree_flatten, cls.tree_unflatten)

    def __post_init__(self) -> None:
        for field in dataclasses.fields(self):  # type: ignore[arg-type]
            value, name = getattr(self, field.name), f"{type(self).__name__}'s {field.name}"
            _check_parameter(name, value, field)
            if (stored := _as_stored(name, value, field)) is not value:
                object.__setattr__(self, field.name, stored)

    def tree_flatten(self) -> tuple[list[PyTree], "_Layout"]:
        static = {
            name: value
            for name, value in vars(self).items()
            if name in self._static_names or isinstance(value, str | bool)
        }
        traced = {name: value for name, value in vars(self).items() if name not in static}
        return list(traced.values()), (tuple(traced), tuple(static.items()))

    @classmethod
    def tree_unflatten(cls, layout: "_Layout", leaves: Sequence[PyTree]) -> Self:
        traced_names, static_items = layout
        agent = object.__new__(cls)  # JAX passes placeholders, which must not be validated.
        vars(agent).update(zip(traced_names, leaves, strict=True))
        vars(agent).update(static_items)
        return agent


# The names of the traced parameters, and the static ones with their values. It is a plain tuple because saved runs
# are matched by a digest of how it prints.
_Layout = tuple[tuple[str, ...], tuple[tuple[str, str | int | None], ...]]


def _check_parameter(name: str, value: Any, field: dataclasses.Field) -> None:
    is_left_out = value is None and field.default is None
    if "options" in field.metadata:
        checks.choice(name, value, field.metadata["options"])
    elif isinstance(field.default, bool) and not isinstance(value, bool):
        raise ValueError(f"{name} must be true or false, not {value!r}")
    elif "interval" in field.metadata and not is_left_out:
        low, high, ends = field.metadata["interval"]
        checks.number(name, value, low, high, ends=ends)
        if field.metadata["whole"] and not checks.is_traced(value) and np.any(np.mod(value, 1)):
            raise ValueError(f"{name} must be a whole number, not {value}")


def _as_stored(name: str, value: Any, field: dataclasses.Field) -> Any:
    if field.metadata.get("static") and value is not None:
        return checks.count(name, value, -checks.MAX_STEPS, checks.MAX_STEPS)
    if type(value) is int and not (isinstance(field.default, int) and abs(value) < 2**31):
        # As floats, 1 and 0.5 share a compilation, and a large count does not overflow 32 bits.
        return float(value)
    return value


class PhasedAgent(Agent, abc.ABC, Generic[State]):
    """An agent that keeps one policy for a stretch of steps or episodes, called a phase.

    Only `plan` must be written. The simulator calls it before the first step, follows the plan until one of the plan's
    limits is reached, and calls it again. The simulator also does all the counting, and hands over `Statistics`.

    Whatever else the agent must remember is its state. For a type checker, `PhasedAgent[MyState]` names the type of
    that state; a plain `PhasedAgent` works just as well.

    Examples:
        >>> class TakesTurns(jt.agents.PhasedAgent):
        ...     def plan(self, agent_state, statistics, key):
        ...         least_played = statistics.visits.argmin(axis=1)
        ...         return agent_state, jt.agents.Plan(least_played, duration=100)
        >>> bandit = jt.MDP.from_arrays([[[1], [1]]], [[0.1, 0.9]])
        >>> run = jt.simulate(TakesTurns(), bandit, jax.random.key(0), steps=300)
        >>> print(run.visits, run.phases[-1])
        [[200 100]] 3
    """

    def init(self, statistics: Statistics) -> State:
        """The agent's state before its first plan.

        Args:
            statistics: With all counts at 0. Its `task` has the sizes.

        Returns:
            A pytree of arrays, whose shapes and dtypes never change. By default, the empty tuple.
        """
        return cast(State, ())

    @abc.abstractmethod
    def plan(self, agent_state: State, statistics: Statistics, key: PRNGKeyArray) -> tuple[State, Plan]:
        """Choose the policy of the next phase, and say when that phase ends.

        Args:
            agent_state: What the last call returned, or what `init` did.
            statistics: All that has been observed since the run began.
            key: A JAX key, which is new in each phase.

        Returns:
            The agent's new state, and the plan.
        """

    def report(self, agent_state: State, statistics: Statistics) -> dict[str, Array]:
        """What to record at each checkpoint.

        Args:
            agent_state: What the last call of `plan` returned.
            statistics: All that has been observed up to the checkpoint.

        Returns:
            Arrays by name; by default none. A name starts with a letter, has no `/`, and is none of the result's own.
                `sweep` keeps the single numbers, and with `record=["reports"]` the larger arrays too.
        """
        return {}

    def confidence_radii(self, statistics: Statistics) -> tuple[Float[Array, "S A"], Float[Array, "S A"]] | None:
        """The size of the agent's confidence set, from which `PhaseRecord.plausible` is computed.

        Args:
            statistics: All that has been observed when a phase begins.

        Returns:
            Each pair's reward radius and L1 radius. By default `None`, for an agent that has no such radii.
        """
        return None


class StepAgent(Agent, abc.ABC, Generic[State]):
    """An agent that learns from each transition as it comes, such as Q-learning.

    The simulator calls `init` once, then `act` and `update` at every step, and `policy` at the end. The agent is given
    no statistics, so all that it learns must go into its state. For a type checker, `StepAgent[MyState]` names the type
    of that state; a plain `StepAgent` works just as well.

    Examples:
        >>> class RoundRobin(jt.agents.StepAgent):
        ...     def init(self, task):
        ...         return jnp.zeros(task.sizes, int)
        ...     def act(self, visits, now, key):
        ...         return visits[now.state].argmin()
        ...     def update(self, visits, transition):
        ...         return visits.at[transition.state, transition.action].add(1)
        ...     def policy(self, visits, task):
        ...         return visits.argmin(axis=1)
        >>> bandit = jt.MDP.from_arrays([[[1], [1]]], [[0.1, 0.9]])
        >>> print(jt.simulate(RoundRobin(), bandit, jax.random.key(0), steps=300).visits)
        [[150 150]]
    """

    @abc.abstractmethod
    def init(self, task: Task) -> State:
        """The agent's state before the first step.

        Args:
            task: The sizes, the allowed actions and the length of the run.

        Returns:
            A pytree of arrays, whose shapes and dtypes never change.
        """

    @abc.abstractmethod
    def act(self, agent_state: State, now: Observation, key: PRNGKeyArray) -> Int[Array, ""]:
        """Choose an action.

        Args:
            agent_state: What the last call of `update` returned, or what `init` did.
            now: The state of the MDP, and the time.
            key: A JAX key, which is new at each step.

        Returns:
            The index of an action that `now.state` allows.
        """

    @abc.abstractmethod
    def update(self, agent_state: State, transition: Transition) -> State:
        """Learn from one step.

        Args:
            agent_state: The state with which the agent chose the action.
            transition: What was played, and what came of it.

        Returns:
            The agent's new state.
        """

    @abc.abstractmethod
    def policy(self, agent_state: State, task: Task) -> Array:
        """The policy learned so far, which becomes `RunResult.policy`.

        Args:
            agent_state: What the last call of `update` returned.
            task: As for `init`.

        Returns:
            Actions or probabilities, in any form that `Plan.policy` takes.
        """

    def failures(self, agent_state: State) -> Int[Array, ""] | int:
        """How often a planner inside the agent has failed to converge.

        Args:
            agent_state: What the last call of `update` returned.

        Returns:
            The count since the run began, which becomes `planner_failures`. By default 0.
        """
        return 0
