"""What the episodic agents share: estimates that pool all steps of an episode, or keep each step apart."""

from collections.abc import Callable
from typing import Any, TypeVar

from jaxtyping import Array

from jaxrl_tab.agents.base import option
from jaxrl_tab.agents.messages import Task
from jaxrl_tab.agents.statistics import Statistics

Estimate = TypeVar("Estimate")


def counts_option() -> Any:
    """The parameter `counts` of an agent that pools its counts unless the model is staged."""
    return option("auto", "pooled", "per-step")


def is_per_step(counts: str, task: Task) -> bool:
    """Whether an agent with this setting of `counts` keeps each step's counts apart."""
    return counts == "per-step" or (counts == "auto" and task.is_staged)


def at_each_step(
    estimate: Callable[[Statistics, Any], Estimate], statistics: Statistics, per_step: bool
) -> Callable[[Array], Estimate]:
    """A function from a step to `estimate(its statistics, the step)`. Pooled, that is step 0's, and made only once."""
    if per_step:
        return lambda step: estimate(statistics.at_step(step), step)
    pooled = estimate(statistics, 0)
    return lambda step: pooled
