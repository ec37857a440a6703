"""What an agent is: a frozen pytree of parameters, with the methods of one of two protocols."""

import abc
import dataclasses
import math
from collections.abc import Sequence
from typing import Any, ClassVar, Self, dataclass_transform

import jax
import numpy as np
from jaxtyping import Array, Int

from jaxrl_tab import checks
from jaxrl_tab.agents.messages import Observation, Plan, Task, Transition
from jaxrl_tab.agents.statistics import Statistics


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
        default: `None` makes the parameter optional.
        low: The lower end of its valid interval.
        high: The upper end.
        ends: Which ends belong to the interval, such as "(]".
        whole: Accept only whole numbers.
        static: Keep it a Python `int`, which can set a shape or a loop's length. Each value compiles anew.

    Returns:
        The value to give an annotated attribute of the agent's class.
    """
    metadata = {"interval": (low, high, ends), "whole": whole or static, "static": static}
    return dataclasses.field(default=default, metadata=metadata)


def option(default: str, *others: str) -> Any:
    """Declare a parameter that names one of several variants. Changing it compiles again."""
    return dataclasses.field(default=default, metadata={"options": (default, *others)})


@dataclass_transform(frozen_default=True, kw_only_default=True)
class Agent:
    """Annotated attributes of a subclass become its keyword parameters.

    Numbers and arrays are traced, so sweeping them compiles nothing again. Strings and booleans are static,
    as is a `parameter(..., static=True)`.
    """

    settings: ClassVar[tuple[str, ...]] = ("average",)
    """Where the agent can run: "average", "episodic", or both."""
    is_told_solution: ClassVar[bool] = False
    """Whether `Task.optimal_policy` is filled in. For reference agents only."""
    needs_bounded_rewards: ClassVar[bool] = False
    """Whether the agent is wrong unless every reward lies in the range. Gaussian noise is then refused."""
    _static_names: ClassVar[frozenset[str]] = frozenset()

    def __init_subclass__(cls) -> None:
        dataclasses.dataclass(frozen=True, kw_only=True)(cls)
        fields = dataclasses.fields(cls)  # type: ignore[arg-type]
        cls._static_names = frozenset(field.name for field in fields if field.metadata.get("static"))
        jax.tree_util.register_pytree_node(cls, cls.tree_flatten, cls.tree_unflatten)

    def __post_init__(self) -> None:
        for field in dataclasses.fields(self):  # type: ignore[arg-type]
            value, name = getattr(self, field.name), f"{type(self).__name__}'s {field.name}"
            if "options" in field.metadata:
                checks.choice(name, value, field.metadata["options"])
            elif isinstance(field.default, bool) and not isinstance(value, bool):
                raise ValueError(f"{name} must be true or false, not {value!r}")
            elif "interval" in field.metadata and not (value is None and field.default is None):
                low, high, ends = field.metadata["interval"]
                checks.number(name, value, low, high, ends=ends)
                if field.metadata["whole"] and not checks.is_traced(value) and np.any(np.mod(value, 1)):
                    raise ValueError(f"{name} must be a whole number, not {value}")
            if field.name in self._static_names and value is not None:
                object.__setattr__(self, field.name, checks.count(name, value, -checks.MAX_STEPS, checks.MAX_STEPS))
            elif type(value) is int and not (isinstance(field.default, int) and abs(value) < 2**31):
                object.__setattr__(self, field.name, float(value))  # So that 1 and 0.5 share a compilation.

    def tree_flatten(self) -> tuple[list[Any], tuple[Any, ...]]:
        static = self._static_names
        fixed = {name: value for name, value in vars(self).items() if name in static or isinstance(value, str | bool)}
        traced = {name: value for name, value in vars(self).items() if name not in fixed}
        return list(traced.values()), (tuple(traced), tuple(fixed.items()))

    @classmethod
    def tree_unflatten(cls, layout: tuple[Any, ...], leaves: Sequence[Any]) -> Self:
        agent = object.__new__(cls)  # JAX passes placeholders, which must not be validated.
        vars(agent).update(zip(layout[0], leaves, strict=True))
        vars(agent).update(layout[1])
        return agent


class PhasedAgent(Agent, abc.ABC):
    """An agent that keeps one plan for many steps. It plans; the simulator walks."""

    def init(self, statistics: Statistics) -> Any:
        """The state before any step, when all counts are 0: a pytree whose shapes and dtypes never change."""
        return ()

    def report(self, state: Any, statistics: Statistics) -> dict[str, Array]:
        """What to record at each checkpoint. `sweep` keeps the arrays only with `record=["reports"]`."""
        return {}

    def confidence_radii(self, statistics: Statistics) -> tuple[Array, Array] | None:
        """Each pair's reward radius and L1 radius, if the agent has such, for `PhaseRecord.plausible`."""
        return None

    @abc.abstractmethod
    def plan(self, state: Any, statistics: Statistics, key: Array) -> tuple[Any, Plan]:
        """The new state, and the plan for the next phase."""


class StepAgent(Agent, abc.ABC):
    """An agent that may change at every step."""

    @abc.abstractmethod
    def init(self, task: Task) -> Any:
        """The state before any step: a pytree whose shapes and dtypes never change."""

    @abc.abstractmethod
    def act(self, state: Any, now: Observation, key: Array) -> Int[Array, ""]:
        """The action to play."""

    @abc.abstractmethod
    def update(self, state: Any, step: Transition) -> Any:
        """The state after a transition."""

    @abc.abstractmethod
    def policy(self, state: Any, task: Task) -> Array:
        """The policy learned so far, in any form that `Plan.policy` takes."""

    def failures(self, state: Any) -> Any:
        """How often a planner inside the agent has failed to converge."""
        return 0
