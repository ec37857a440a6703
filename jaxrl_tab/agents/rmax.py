"""R-MAX and MBIE-EB, the discounted baselines of Strehl and Littman (2008)."""

from typing import NamedTuple

import jax.numpy as jnp
from jaxtyping import Array, Bool, Float, PRNGKeyArray

from jaxrl_tab.agents.base import PhasedAgent, parameter
from jaxrl_tab.agents.knowledge import Knowledge
from jaxrl_tab.agents.messages import Plan
from jaxrl_tab.agents.statistics import Statistics
from jaxrl_tab.planning import extended
from jaxrl_tab.primitives import arrays

_TOLERANCE = 1e-6  # The reward per step that a plan may lose against the optimum of its own model.
_BETA = 0.4  # MBIE-EB's bonus after one visit, in reward ranges: the value in use for RiverSwim.


class Memory(NamedTuple):
    """The state of R-MAX and of MBIE-EB."""

    knowledge: Knowledge
    values: Float[Array, " S"]
    """Those of the last plan, from which the next plan's value iteration starts."""

    @classmethod
    def blank(cls, statistics: Statistics) -> "Memory":
        return cls(Knowledge.none(statistics), jnp.zeros(statistics.task.n_states))

    def updated(self, statistics: Statistics, known: Bool[Array, "S A"]) -> "Memory":
        return self._replace(knowledge=self.knowledge.updated(statistics, known))


class RMax(PhasedAgent[Memory]):
    """Plan as if every unknown pair paid the most for ever, and plan again whenever one becomes known.

    A pair is known after m visits, and its estimates r_hat and p_hat then stay as they are. The agent is greedy on

        Q = r_hat + discount * p_hat @ V    for a known pair,    where V = max over actions of Q
        Q = 1 / (1 - discount)              for an unknown one

    A wrong estimate is never mended, so regret may be linear. The agent reports `known_pairs`.

    This is Brafman and Tennenholtz's algorithm, in the discounted form of Strehl and Littman. It was checked against
    secondary accounts, the settings in cruz-lucas/rl-research, and the abstract of the 2008 paper.

    References:
        Brafman and Tennenholtz (2002), [R-MAX: A General Polynomial Time Algorithm for Near-Optimal Reinforcement
        Learning](https://jmlr.org/papers/v3/brafman02a.html), JMLR 3.

        Strehl and Littman (2008), [An Analysis of Model-Based Interval Estimation for Markov Decision
        Processes](https://doi.org/10.1016/j.jcss.2007.08.009), Journal of Computer and System Sciences 74.

    Examples:
        It plays the worse action until that is known, and never again:

        >>> bandit = jt.MDP.from_arrays([[[1], [1]]], [[0.1, 0.9]])
        >>> run = jt.simulate(jt.agents.RMax(m=10), bandit, jax.random.key(0), steps=300)
        >>> print(run.visits, run.reports["known_pairs"][-1])
        [[ 10 290]] 2
    """

    discount: float = parameter(0.95, 0, 1, ends="[)")
    """Of the agent's planning, in [0, 1). Regret is still measured against the optimal gain."""
    m: int = parameter(16, 1, whole=True)
    """A pair is known after this many visits. 16 is the value in use for RiverSwim, and 6 that for SixArms."""

    def init(self, statistics: Statistics) -> Memory:
        return Memory.blank(statistics)

    def plan(self, memory: Memory, statistics: Statistics, key: PRNGKeyArray) -> tuple[Memory, Plan]:
        known = statistics.visits >= self.m
        memory = memory.updated(statistics, known)
        budget = jnp.where(known, jnp.inf, arrays.floats(self.m) - statistics.visits)
        return _discounted_plan(memory, statistics, discount=self.discount, trusted=known, bonus=0, budget=budget)

    def report(self, memory: Memory, statistics: Statistics) -> dict[str, Array]:
        return {"known_pairs": (statistics.visits >= self.m).sum()}


class MBIEEB(PhasedAgent[Memory]):
    """Plan on the estimated model with a bonus for the pairs that have few visits, and plan again after every step.

    The name stands for model-based interval estimation with an exploration bonus. With n a pair's visits, the agent is
    greedy on

        Q = r_hat + scale * 0.4 / sqrt(n) + discount * p_hat @ V,    where V = max over actions of Q

    An untried pair has the value 1 / (1 - discount). The constant 0.4 is the one in use for RiverSwim.

    The formula was checked against secondary accounts, the settings in cruz-lucas/rl-research, and the paper's
    abstract.

    References:
        Strehl and Littman (2008), [An Analysis of Model-Based Interval Estimation for Markov Decision
        Processes](https://doi.org/10.1016/j.jcss.2007.08.009), Journal of Computer and System Sciences 74.

    Examples:
        >>> bandit = jt.MDP.from_arrays([[[1], [1]]], [[0.1, 0.9]])
        >>> run = jt.simulate(jt.agents.MBIEEB(), bandit, jax.random.key(0), steps=300)
        >>> print(run.visits, run.phases[-1])
        [[  1 299]] 300
    """

    discount: float = parameter(0.95, 0, 1, ends="[)")
    """Of the agent's planning, in [0, 1). Regret is still measured against the optimal gain."""
    scale: float = parameter(1.0)
    """Multiplies the bonus."""
    m: int | None = parameter(None, 1, whole=True)
    """Only a pair's first m visits count and cause a new plan, which makes long runs much faster. By default all do."""

    def init(self, statistics: Statistics) -> Memory:
        return Memory.blank(statistics)

    def plan(self, memory: Memory, statistics: Statistics, key: PRNGKeyArray) -> tuple[Memory, Plan]:
        limit = jnp.inf if self.m is None else self.m
        known, tried = statistics.visits >= limit, statistics.visits > 0
        memory = memory.updated(statistics, known)
        bonus = self.scale * statistics.task.widening * _BETA / jnp.sqrt(jnp.minimum(statistics.n, limit))
        budget = jnp.where(known, jnp.inf, 1)
        return _discounted_plan(memory, statistics, discount=self.discount, trusted=tried, bonus=bonus, budget=budget)


def _discounted_plan(
    memory: Memory,
    statistics: Statistics,
    *,
    discount: float,
    trusted: Bool[Array, "S A"],
    bonus: Float[Array, "S A"] | float,
    budget: Float[Array, "S A"],
) -> tuple[Memory, Plan]:
    """Plan on the trusted pairs' estimates. Any other pair stays put and pays 1, for a value of 1 / (1 - discount).

    Shifting all values changes no choice, so the relative value iteration of average reward serves here too.
    """
    knowledge, allowed = memory.knowledge, statistics.task.allowed

    def discounted_next_value(values: Float[Array, " S"]) -> Float[Array, "S A"]:
        return discount * jnp.where(trusted, knowledge.rows.expectation(values), values[:, None])

    rewards = jnp.where(trusted, knowledge.rewards + bonus, 1)
    solution = extended.iterate(
        discounted_next_value, rewards, allowed, statistics.visits, _TOLERANCE, start=memory.values
    )
    plan = Plan(solution.policy, budget=budget, converged=solution.converged, stop_when_spent=True)
    return Memory(knowledge, solution.values), plan
