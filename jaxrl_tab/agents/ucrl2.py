"""UCRL2 (Jaksch, Ortner and Auer 2010)."""

import dataclasses
from typing import Any

import jax.numpy as jnp
from jaxtyping import Array

from jaxrl_tab.agents.base import PhasedAgent, option, parameter
from jaxrl_tab.agents.messages import Plan
from jaxrl_tab.agents.optimism import optimistic_plan
from jaxrl_tab.agents.statistics import Statistics
from jaxrl_tab.confidence import ConfidenceSet, l1_ball, radii


class UCRL2(PhasedAgent):
    """Optimism over L1 balls, with phases that end when a pair's visits double."""

    delta: float = parameter(0.05, 0, 1, ends="()")
    """The chance that the confidence sets fail."""
    scale: float = parameter(1.0)
    """Multiplies both radii. Those of an untried pair never shrink."""
    radii: str = option("hoeffding", "laplace")
    """The paper's radii, or the tighter ones of the Laplace method."""
    phase_rule: str = option("paper", "lecture")
    """The paper ends a phase when a doubled pair is about to be played again; the lecture, at once."""
    clip_rewards: bool = True
    """Whether optimistic rewards stop at the top of the range. The lecture does not clip."""

    def confidence_radii(self, statistics: Statistics) -> tuple[Array, Array]:
        """Each pair's reward radius and L1 radius."""
        n, shape = statistics.n, statistics.task.sizes
        if self.radii == "laplace":
            r_radius, p_radius = radii.laplace(n, *shape, self.delta)
        else:
            r_radius, p_radius = radii.ucrl2(n, statistics.time, *shape, self.delta)
        # Unscaled, an untried pair's reward radius exceeds 1, so it covers every reward.
        scale = jnp.where(statistics.visits > 0, self.scale, jnp.maximum(self.scale, 1))
        return scale * statistics.task.widening * r_radius, scale * p_radius

    def confidence_sets(self, statistics: Statistics) -> tuple[Array, ConfidenceSet]:
        """The optimistic rewards, and the ball of transitions."""
        r_radius, p_radius = self.confidence_radii(statistics)
        rewards = jnp.minimum(statistics.r_hat + r_radius, 1 if self.clip_rewards else jnp.inf)
        return rewards, l1_ball(statistics.rows, p_radius)

    def plan(self, state: Any, statistics: Statistics, key: Array) -> tuple[Any, Plan]:
        plan = optimistic_plan(statistics, *self.confidence_sets(statistics))
        return state, dataclasses.replace(plan, stop_when_spent=self.phase_rule == "lecture")
