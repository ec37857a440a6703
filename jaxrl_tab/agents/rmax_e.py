"""R-MAX-E, from Agarwal's lecture on episodic MDPs, with its index slips corrected."""

from typing import NamedTuple

import jax.numpy as jnp
from jax import lax
from jaxtyping import Array, Bool, Float, Int, PRNGKeyArray

from jaxrl_tab.agents import episodic
from jaxrl_tab.agents.base import PhasedAgent, option, parameter
from jaxrl_tab.agents.knowledge import Knowledge
from jaxrl_tab.agents.messages import Plan
from jaxrl_tab.agents.statistics import Statistics
from jaxrl_tab.planning import backups
from jaxrl_tab.primitives import arrays


class _Stage(NamedTuple):
    """What is needed to update the knowledge of each step of the episode."""

    step: Int[Array, " *H"]
    knowledge: Knowledge
    known_states: Bool[Array, "*H S"]


class RMaxE(PhasedAgent[Knowledge]):
    """Plan as if unknown states paid the most for ever, and try their actions in turn until they are known.

    A state is known once each of its actions has m visits. Its estimates r_hat and p_hat then stay as they are. The
    agent plans by backward induction in the induced model, where an unknown state is never left and always pays 1:

        Q_h(s, a) = r_hat + p_hat @ V_(h+1)    if s is known
        Q_h(s, a) = 1 + V_(h+1)(s)             if it is not

    In a known state it plays the best action, with ties going to the lowest index. In an unknown state it plays the
    least tried one. It plans again after each episode in which a state has become known.

    It reports `known`, a flag for each state, and their number, `known_states`.

    The algorithm was checked against the lecture's text. The manual's page on theory lists the corrections.

    References:
        Agarwal, Reinforcement Learning, lecture 10.

    Examples:
        It plays the worse action until the bandit's only state is known, and never again:

        >>> bandit = jt.MDP.from_arrays([[[1], [1]]], [[0.1, 0.9]])
        >>> run = jt.simulate(jt.agents.RMaxE(m=10), bandit, jax.random.key(0), horizon=2, episodes=150)
        >>> print(run.visits, run.reports["known_states"][-1], run.phases[-1])
        [[ 10 290]] 1 2
    """

    settings = ("episodic",)
    m: int = parameter(50, 1, whole=True)
    """A state is known once each of its actions has been tried this often. `theory.rmax_m` gives the lecture's m."""
    counts: str = option("auto", "pooled", "per-step")
    """Whether all steps of an episode share their counts, `"pooled"`, or each has its own, `"per-step"`, so that a
    state may be known at some steps only. With `"auto"` they are pooled unless the model is staged."""

    def init(self, statistics: Statistics) -> Knowledge:
        if not self._is_per_step(statistics):
            return Knowledge.none(statistics)
        return lax.map(lambda step: Knowledge.none(statistics.at_step(step)), jnp.arange(statistics.task.H))

    def plan(self, knowledge: Knowledge, statistics: Statistics, key: PRNGKeyArray) -> tuple[Knowledge, Plan]:
        task, known_states = statistics.task, self._known_states(statistics)
        knowledge = self._updated(knowledge, statistics, known_states)

        def q_values_at(next_values: Float[Array, " S"], of_this_step: Knowledge | None) -> Float[Array, "S A"]:
            model = of_this_step or knowledge
            if_known, if_unknown = model.rewards + model.rows.expectation(next_values), 1 + next_values[:, None]
            return jnp.where(task.allowed, jnp.where(model.known, if_known, if_unknown), -jnp.inf)

        of_each_step = knowledge if self._is_per_step(statistics) else None
        policy = backups.backward_induction(q_values_at, task.n_states, task.H, of_each_step).policy
        return knowledge, Plan(policy, budget=self._budget(statistics, known_states), least_tried=~known_states)

    def report(self, knowledge: Knowledge, statistics: Statistics) -> dict[str, Array]:
        known_states = self._known_states(statistics)
        return {"known": known_states, "known_states": known_states.sum()}

    def _is_per_step(self, statistics: Statistics) -> bool:
        return episodic.is_per_step(self.counts, statistics.task)

    def _visits(self, statistics: Statistics) -> Int[Array, "*H S A"]:
        return statistics.by_step.visits if self._is_per_step(statistics) else statistics.visits

    def _known_states(self, statistics: Statistics) -> Bool[Array, "*H S"]:
        return ((self._visits(statistics) >= self.m) | ~statistics.task.allowed).all(-1)

    def _updated(self, knowledge: Knowledge, statistics: Statistics, known_states: Bool[Array, "*H S"]) -> Knowledge:
        if not self._is_per_step(statistics):
            return knowledge.updated(statistics, known_states[:, None])

        def updated_at(stage: _Stage) -> Knowledge:
            return stage.knowledge.updated(statistics.at_step(stage.step), stage.known_states[:, None])

        return lax.map(updated_at, _Stage(jnp.arange(statistics.task.H), knowledge, known_states))

    def _budget(self, statistics: Statistics, known_states: Bool[Array, "*H S"]) -> Float[Array, "*H S A"]:
        """Ends the phase when a state becomes known. Actions are tried in turn, so that is when its last reaches m."""
        task = statistics.task
        last_action = task.n_actions - 1 - arrays.first(task.allowed[:, ::-1])
        is_awaited = ~known_states[..., None] & (last_action[:, None] == jnp.arange(task.n_actions))
        return jnp.where(is_awaited, arrays.floats(self.m) - self._visits(statistics), jnp.inf)
