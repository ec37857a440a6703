"""R-MAX-E, from Agarwal's lecture on episodic MDPs, with its index slips corrected."""

from typing import Any

import jax.numpy as jnp
from jax import lax
from jaxtyping import Array

from jaxrl_tab.agents import episodic
from jaxrl_tab.agents.base import PhasedAgent, parameter
from jaxrl_tab.agents.knowledge import Knowledge
from jaxrl_tab.agents.messages import Plan
from jaxrl_tab.agents.statistics import Statistics
from jaxrl_tab.planning import backups
from jaxrl_tab.primitives import arrays


class RMaxE(PhasedAgent):
    """Plan as if unknown states paid the most for ever, and try their actions in turn until they are known."""

    settings = ("episodic",)
    m: int = parameter(50, 1, whole=True)
    """A state is known once each of its actions has been tried this often."""
    counts: str = episodic.counts_option()
    """Whether counts are "pooled" over the steps, or "per-step", so that a state is known at some steps only. With
    "auto", per step if the model is staged."""

    def init(self, statistics: Statistics) -> Knowledge:
        if not episodic.is_per_step(self.counts, statistics.task):
            return Knowledge.none(statistics)
        return lax.map(lambda step: Knowledge.none(statistics.at_step(step)), jnp.arange(statistics.task.H))

    def plan(self, state: Knowledge, statistics: Statistics, key: Array) -> tuple[Any, Plan]:
        task, visits, known = statistics.task, self._visits(statistics), self._known(statistics)
        if per_step := episodic.is_per_step(self.counts, task):

            def updated_at(inputs: tuple[Array, Knowledge, Array]) -> Knowledge:
                step, before, known = inputs
                return before.updated(statistics.at_step(step), known[:, None])

            knowledge = lax.map(updated_at, (jnp.arange(task.H), state, known))
        else:
            knowledge = state.updated(statistics, known[:, None])

        def induced(values: Array, of_this_step: Knowledge | None) -> Array:
            model = of_this_step or knowledge
            q_values = jnp.where(model.known, model.rewards + model.rows.expectation(values), 1 + values[:, None])
            return jnp.where(task.allowed, q_values, -jnp.inf)

        policy = backups.backward_induction(induced, task.n_states, task.H, knowledge if per_step else None).policy
        # Actions are tried in turn, so a state becomes known just when its last action reaches m.
        last = task.n_actions - 1 - arrays.first(task.allowed[:, ::-1])
        decisive = ~known[..., None] & (last[:, None] == jnp.arange(task.n_actions))
        budget = jnp.where(decisive, arrays.floats(self.m) - visits, jnp.inf)
        return knowledge, Plan(policy, budget, least_tried=~known)

    def report(self, state: Any, statistics: Statistics) -> dict[str, Array]:
        return {"known": self._known(statistics), "known_states": self._known(statistics).sum()}

    def _visits(self, statistics: Statistics) -> Array:
        return (statistics.by_step if episodic.is_per_step(self.counts, statistics.task) else statistics).visits

    def _known(self, statistics: Statistics) -> Array:
        return ((self._visits(statistics) >= self.m) | ~statistics.task.allowed).all(-1)
