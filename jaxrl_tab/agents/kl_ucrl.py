"""KL-UCRL (Filippi, Cappé and Garivier 2010)."""

from typing import Any

from jaxtyping import Array

from jaxrl_tab.agents.base import PhasedAgent, parameter
from jaxrl_tab.agents.messages import Plan
from jaxrl_tab.agents.optimism import optimistic_plan, optimistic_rewards
from jaxrl_tab.agents.statistics import Statistics
from jaxrl_tab.confidence import kl_ball, radii


class KLUCRL(PhasedAgent):
    """UCRL2 with Kullback-Leibler balls."""

    delta: float = parameter(0.05, 0, 1, ends="()")
    """The chance that the confidence sets fail."""
    scale: float = parameter(1.0)
    """Multiplies every radius."""

    def plan(self, state: Any, statistics: Statistics, key: Array) -> tuple[Any, Plan]:
        r_radius, divergence = radii.kl_ucrl(statistics.n, statistics.time, *statistics.task.sizes, self.delta)
        rewards = optimistic_rewards(statistics, self.scale * statistics.task.widening * r_radius)
        return state, optimistic_plan(statistics, rewards, kl_ball(statistics.rows, self.scale * divergence))
