"""R-MAX and MBIE-EB, the discounted baselines of Strehl and Littman (2008)."""

from typing import Any, NamedTuple

import jax.numpy as jnp
from jaxtyping import Array, Float

from jaxrl_tab.agents.base import PhasedAgent, parameter
from jaxrl_tab.agents.knowledge import Knowledge
from jaxrl_tab.agents.messages import Plan
from jaxrl_tab.agents.statistics import Statistics
from jaxrl_tab.planning import extended
from jaxrl_tab.primitives import arrays

_TOLERANCE = 1e-6  # The reward per step that a plan may lose against the optimum of its own model.
_BETA = 0.4  # In reward ranges: the value in use for RiverSwim.


class Memory(NamedTuple):
    """The estimates, and the last plan's values, from which the next plan starts."""

    knowledge: Knowledge
    values: Float[Array, " S"]


class _DiscountedAgent(PhasedAgent):
    discount: float = parameter(0.95, 0, 1, ends="[)")
    """Of the agent's planning. Regret is still measured against the optimal gain."""

    def init(self, statistics: Statistics) -> Memory:
        return Memory(Knowledge.none(statistics), jnp.zeros(statistics.task.n_states))

    def _solve(
        self, memory: Memory, statistics: Statistics, *, trusted: Array, bonus: Any, budget: Array
    ) -> tuple[Memory, Plan]:
        """Plan on the trusted pairs' estimates. Any other pair stays put and pays 1, so it is worth 1 / (1 - discount).

        Shifting all values changes no choice, so the relative iteration of average reward serves here too.
        """
        knowledge, allowed = memory.knowledge, statistics.task.allowed

        def future(values: Array) -> Array:
            return self.discount * jnp.where(trusted, knowledge.rows.expectation(values), values[:, None])

        rewards = jnp.where(trusted, knowledge.rewards + bonus, 1)
        solution = extended.iterate(future, rewards, allowed, statistics.visits, _TOLERANCE, start=memory.values)
        plan = Plan(solution.policy, budget, converged=solution.converged, stop_when_spent=True)
        return Memory(knowledge, solution.values), plan


class RMax(_DiscountedAgent):
    """Plan as if every unknown pair paid the most for ever, and plan again whenever one becomes known.

    Brafman and Tennenholtz's algorithm, in the discounted form of Strehl and Littman (2008). It reports
    `known_pairs`.

    Args:
        discount: Of the planning, in [0, 1).
        m: A pair is known after this many visits, and its later visits are ignored.

    Raises:
        ValueError: If a parameter is outside its range.
    """

    m: int = parameter(16, 1, whole=True)

    def plan(self, state: Memory, statistics: Statistics, key: Array) -> tuple[Memory, Plan]:
        known = statistics.visits >= self.m
        memory = Memory(state.knowledge.updated(statistics, known), state.values)
        budget = jnp.where(known, jnp.inf, arrays.floats(self.m) - statistics.visits)
        return self._solve(memory, statistics, trusted=known, bonus=0, budget=budget)

    def report(self, state: Memory, statistics: Statistics) -> dict[str, Array]:
        return {"known_pairs": (statistics.visits >= self.m).sum()}


class MBIEEB(_DiscountedAgent):
    """Model-based interval estimation with an exploration bonus (Strehl and Littman 2008).

        Q(s, a) = r_hat + 0.4 scale / sqrt(n) + discount * p_hat @ max Q

    An untried pair is worth 1 / (1 - discount). It plans again after every step that changes an estimate.

    Args:
        discount: Of the planning, in [0, 1).
        scale: Multiplies the bonus.
        m: Only the first m visits to a pair count; by default all do. With a limit, long runs are much faster.

    Raises:
        ValueError: If a parameter is outside its range.
    """

    scale: float = parameter(1.0)
    m: int | None = parameter(None, 1, whole=True)

    def plan(self, state: Memory, statistics: Statistics, key: Array) -> tuple[Memory, Plan]:
        limit = jnp.inf if self.m is None else self.m
        known = statistics.visits >= limit
        memory = Memory(state.knowledge.updated(statistics, known), state.values)
        bonus = self.scale * statistics.task.widening * _BETA / jnp.sqrt(jnp.minimum(statistics.n, limit))
        budget = jnp.where(known, jnp.inf, 1)
        return self._solve(memory, statistics, trusted=statistics.visits > 0, bonus=bonus, budget=budget)
