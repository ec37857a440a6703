"""UCRL2 (Jaksch, Ortner and Auer 2010)."""

import dataclasses

import jax.numpy as jnp
from jaxtyping import Array, Float, PRNGKeyArray

from jaxrl_tab.agents.base import NoState, PhasedAgent, option, parameter
from jaxrl_tab.agents.messages import Plan
from jaxrl_tab.agents.optimism import PlausibleModels, optimistic_plan
from jaxrl_tab.agents.statistics import Statistics
from jaxrl_tab.confidence import l1_ball, radii


class UCRL2(PhasedAgent[NoState]):
    """Follow the best policy of the best model that the observations allow, until some pair's visits double.

    At the start of each phase, UCRL2 estimates every pair's mean reward r_hat and transition probabilities p_hat. With
    n = max(1, the pair's visits) and t the time, it takes a model with rewards r and transitions p to be plausible if

        |r - r_hat|     <= scale * sqrt(3.5 ln(2 S A t / delta) / n)
        sum |p - p_hat| <= scale * sqrt(14 S ln(2 A t / delta) / n)

    `optimistic_plan` finds the plausible model of largest gain. Its policy is played until a pair that has been played
    n times in the phase is about to be played again. The paper does not say how ties between actions are broken; here
    the least visited action wins.

    With `radii="laplace"` and d = delta / (2 S A), the two radii are tighter, and hold at all times at once:

        scale * sqrt((1 + 1/n) ln(2 sqrt(n + 1) / d) / (2 n))
        scale * sqrt(2 (1 + 1/n) ln((2^S - 2) sqrt(n + 1) / d) / n)

    The paper's radii were checked against the code of statisticalRL and of RonanFR/UCRL, and the Laplace radii against
    `UCRL2_L.py` in HippolyteBourel/UCRL_implementation. `phase_rule="lecture"` and `clip_rewards=False` give the
    variant in Gajane's lecture.

    References:
        Jaksch, Ortner and Auer (2010), [Near-optimal Regret Bounds for Reinforcement
        Learning](https://jmlr.org/papers/v11/jaksch10a.html), JMLR 11.

        Gajane (2022), Reinforcement Learning in Markov Decision Processes, lecture 5 of 2AMM20, Eindhoven.

    Examples:
        A bandit is a model with one state. Here action 0 pays 0.1, and action 1 pays 0.9. The radii are so wide that
        UCRL2 plays the worse action often, and a smaller `scale` explores less:

        >>> bandit = jt.MDP.from_arrays([[[1], [1]]], [[0.1, 0.9]])
        >>> print(jt.simulate(jt.agents.UCRL2(), bandit, jax.random.key(0), steps=300).visits)
        [[ 64 236]]
        >>> print(jt.simulate(jt.agents.UCRL2(scale=0.3), bandit, jax.random.key(0), steps=300).visits)
        [[  4 296]]
    """

    delta: float = parameter(0.05, 0, 1, ends="()")
    """The probability with which the confidence sets may miss the true model, in (0, 1)."""
    scale: float = parameter(1.0)
    """Multiplies both radii. Those of an untried pair never shrink."""
    radii: str = option("hoeffding", "laplace")
    """The paper's radii, `"hoeffding"`, or the tighter ones of the Laplace method, `"laplace"`."""
    phase_rule: str = option("paper", "lecture")
    """With `"paper"`, a phase ends when a pair whose visits have doubled is about to be played again. With
    `"lecture"`, it ends as soon as they have doubled."""
    clip_rewards: bool = True
    """Whether optimistic rewards stop at the top of the reward range. The lecture does not clip them."""

    def confidence_radii(self, statistics: Statistics) -> tuple[Float[Array, "S A"], Float[Array, "S A"]]:
        n, sizes = statistics.n, statistics.task.sizes
        if self.radii == "laplace":
            r_radius, p_radius = radii.laplace(n, *sizes, self.delta)
        else:
            r_radius, p_radius = radii.ucrl2(n, statistics.time, *sizes, self.delta)
        # Unscaled, an untried pair's reward radius exceeds 1, so it covers every reward.
        scale = jnp.where(statistics.visits > 0, self.scale, jnp.maximum(self.scale, 1))
        return scale * statistics.task.widening * r_radius, scale * p_radius

    def confidence_sets(self, statistics: Statistics) -> PlausibleModels:
        """The models that are plausible now.

        Args:
            statistics: What the agent has observed.

        Returns:
            The optimistic rewards and the L1 balls of transitions, as `optimistic_plan` takes them.
        """
        r_radius, p_radius = self.confidence_radii(statistics)
        rewards = jnp.minimum(statistics.r_hat + r_radius, 1 if self.clip_rewards else jnp.inf)
        return PlausibleModels(rewards, l1_ball(statistics.rows, p_radius))

    def plan(self, agent_state: NoState, statistics: Statistics, key: PRNGKeyArray) -> tuple[NoState, Plan]:
        rewards, transitions = self.confidence_sets(statistics)
        plan = optimistic_plan(statistics, rewards, transitions)
        return agent_state, dataclasses.replace(plan, stop_when_spent=self.phase_rule == "lecture")
