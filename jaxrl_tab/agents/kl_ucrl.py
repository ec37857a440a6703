"""KL-UCRL (Filippi, Cappé and Garivier 2010)."""

from jaxtyping import PRNGKeyArray

from jaxrl_tab.agents.base import NoState, PhasedAgent, parameter
from jaxrl_tab.agents.messages import Plan
from jaxrl_tab.agents.optimism import optimistic_plan, optimistic_rewards
from jaxrl_tab.agents.statistics import Statistics
from jaxrl_tab.confidence import kl_ball, radii


class KLUCRL(PhasedAgent[NoState]):
    """UCRL2 with Kullback-Leibler balls in place of L1 balls.

    In such a ball, a next state that has been seen never gets probability 0, and one that has not been seen gets
    little. With n = max(1, a pair's visits) and t the time, a model with rewards r and transitions p is plausible if

        r - r_hat      <= scale * sqrt(ln(4 S A L / delta) / (1.99 n))
        KL(p_hat || p) <= scale * S (B + (1 + 1/x) ln(x)) / n

        where L = ln(max(2, t)),  B = ln(2 e S^2 A L / delta),  x = B + 1/L

    The paper has the length of the run where this has t. Optimistic rewards are clipped at 1. Planning and phases are
    those of `UCRL2`.

    The formulas were checked against the code of statisticalRL, which does not clip rewards.

    References:
        Filippi, Cappé and Garivier (2010), [Optimism in Reinforcement Learning and Kullback-Leibler
        Divergence](https://arxiv.org/abs/1004.5229), Allerton Conference.

    Examples:
        >>> bandit = jt.MDP.from_arrays([[[1], [1]]], [[0.1, 0.9]])
        >>> print(jt.simulate(jt.agents.KLUCRL(), bandit, jax.random.key(0), steps=300).visits)
        [[  8 292]]
    """

    delta: float = parameter(0.05, 0, 1, ends="()")
    """The probability with which the confidence sets may miss the true model, in (0, 1)."""
    scale: float = parameter(1.0)
    """Multiplies the reward radius and the bound on the divergence."""

    def plan(self, agent_state: NoState, statistics: Statistics, key: PRNGKeyArray) -> tuple[NoState, Plan]:
        task = statistics.task
        r_radius, divergence = radii.kl_ucrl(statistics.n, statistics.time, *task.sizes, self.delta)
        rewards = optimistic_rewards(statistics, self.scale * task.widening * r_radius)
        return agent_state, optimistic_plan(statistics, rewards, kl_ball(statistics.rows, self.scale * divergence))
