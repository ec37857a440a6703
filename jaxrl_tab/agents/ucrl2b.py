"""UCRL2B (Fruit, Pirotta and Lazaric 2020)."""

from jaxtyping import Array, Float, PRNGKeyArray

from jaxrl_tab.agents.base import NoState, PhasedAgent, parameter
from jaxrl_tab.agents.messages import Plan
from jaxrl_tab.agents.optimism import PlausibleModels, optimistic_plan, optimistic_rewards, transition_intervals
from jaxrl_tab.agents.statistics import Statistics
from jaxrl_tab.confidence import radii
from jaxrl_tab.confidence.intervals import Ends


class UCRL2B(PhasedAgent[NoState]):
    """UCRL2 with an empirical Bernstein interval for each reward and each transition probability.

    These intervals are narrow where the observations vary little, as for a next state that a pair has never led to.
    With n = max(1, a pair's visits), each estimate may be off by

        scale * (2 sqrt(variance L / n) + 6 L / n),    where L = ln(6 S A n / delta)

    The variance is that of the observed rewards, or p_hat (1 - p_hat) for a probability. The intervals are clipped to
    [0, 1]. Planning and phases are those of `UCRL2`. The bound needs bounded rewards, so Gaussian noise is refused.

    The formula was checked against the code of statisticalRL, which has 18 S A in L. The paper's 6 S A is known to us
    only from secondary sources.

    References:
        Fruit, Pirotta and Lazaric (2020), [Improved Analysis of UCRL2 with Empirical Bernstein
        Inequality](https://arxiv.org/abs/2007.05456).

    Examples:
        >>> bandit = jt.MDP.from_arrays([[[1], [1]]], [[0.1, 0.9]])
        >>> print(jt.simulate(jt.agents.UCRL2B(), bandit, jax.random.key(0), steps=300).visits)
        [[128 172]]
    """

    needs_bounded_rewards = True
    delta: float = parameter(0.05, 0, 1, ends="()")
    """The probability with which the confidence sets may miss the true model, in (0, 1)."""
    scale: float = parameter(1.0)
    """Multiplies every radius."""

    def confidence_sets(self, statistics: Statistics) -> PlausibleModels:
        """The models that are plausible now.

        Args:
            statistics: What the agent has observed.

        Returns:
            The optimistic rewards and the boxes of transitions, as `optimistic_plan` takes them.
        """
        intervals = transition_intervals(statistics, bernstein_ends(statistics, delta=self.delta, scale=self.scale))
        return PlausibleModels(bernstein_rewards(statistics, delta=self.delta, scale=self.scale), intervals.box())

    def plan(self, agent_state: NoState, statistics: Statistics, key: PRNGKeyArray) -> tuple[NoState, Plan]:
        rewards, transitions = self.confidence_sets(statistics)
        return agent_state, optimistic_plan(statistics, rewards, transitions)


def bernstein_rewards(statistics: Statistics, *, delta: float, scale: float) -> Float[Array, "S A"]:
    """The largest plausible mean rewards."""
    radius = radii.bernstein(statistics.reward_variance, statistics.n, *statistics.task.sizes, delta)
    return optimistic_rewards(statistics, scale * radius)


def bernstein_ends(statistics: Statistics, *, delta: float, scale: float) -> Ends:
    """A function from estimated transition probabilities to the lower and upper ends of their intervals."""

    def ends(p_hat: Array) -> tuple[Array, Array]:
        radius = scale * radii.bernstein(p_hat * (1 - p_hat), statistics.n, *statistics.task.sizes, delta)
        return p_hat - radius, p_hat + radius

    return ends
