"""UCRL3 (Bourel, Maillard and Talebi 2020)."""

import jax.numpy as jnp
from jaxtyping import Array, Bool, PRNGKeyArray

from jaxrl_tab.agents.base import NoState, PhasedAgent, parameter
from jaxrl_tab.agents.messages import Plan
from jaxrl_tab.agents.optimism import optimistic_plan, optimistic_rewards, transition_intervals
from jaxrl_tab.agents.statistics import Statistics
from jaxrl_tab.confidence import radii
from jaxrl_tab.planning import extended
from jaxrl_tab.primitives import arrays, compiling

_SLACK_FACTOR, _SLACK_DECAY = 10, 2 / 3  # Those of kappa in the docstring, as statisticalRL has them.
_WHOLE_BOX = -1  # A negative slack is never met, so the support grows to all states.
# When to give up on the adaptive support. Values travel one state in each iteration, so larger models get longer.
_PATIENCE, _PATIENCE_PER_STATE = 200, 50


class UCRL3(PhasedAgent[NoState]):
    """UCRL2 with tighter intervals, which hopes for only as many unseen next states as optimism needs.

    Each interval holds at all times at once, and is the narrower of two. With n = max(1, a pair's visits), let

        d    = delta / (S A (3 + 3 S))
        L    = eta ln(ln(eta n) ln(eta^2 n) / (d ln(eta)^2)),    where eta = 1.12
        beta = sqrt(2 (1 + 1/n) ln(2 sqrt(n + 1) / d) / n)

    A mean reward may exceed its estimate by the lesser of

        sqrt(2 variance L / n) + 7 L / (3 n)    and    sqrt((1 + 1/n) ln(sqrt(n + 1) / d) / (2 n))

    A transition probability q is plausible if both

        |q - p_hat| <= sqrt(2 q (1 - q) L / n) + L / (3 n)    and    |q - p_hat| <= beta sqrt(G(q))

    where G(q) = (1/2 - q) / ln(1/q - 1), except that G(q) = q (1 - q) at an upper end above 1/2.

    While it plans with values u, UCRL3 lets a pair lead only to the next states that it has seen and to the best
    state. It adds further states, best first, while those left out could add more than the lesser of what those
    included give and

        kappa = 10 span(u) * (next states seen) / (the most visits of any pair)^(2/3)

    This support can change back and forth for ever. So, unlike the paper, a phase whose planning has not converged
    after 200 + 50 S iterations is planned with all states instead. Phases are those of `UCRL2`. The bounds need bounded
    rewards, so Gaussian noise is refused.

    The formulas were checked against the code of statisticalRL.

    References:
        Bourel, Maillard and Talebi (2020), [Tightening Exploration in Upper Confidence Reinforcement
        Learning](https://arxiv.org/abs/2004.09656), ICML.

    Examples:
        >>> bandit = jt.MDP.from_arrays([[[1], [1]]], [[0.1, 0.9]])
        >>> print(jt.simulate(jt.agents.UCRL3(), bandit, jax.random.key(0), steps=300).visits)
        [[  8 292]]
    """

    needs_bounded_rewards = True
    delta: float = parameter(0.05, 0, 1, ends="()")
    """The probability with which the confidence sets may miss the true model, in (0, 1)."""
    scale: float = parameter(1.0)
    """Multiplies the distance from each estimate to the ends of its interval."""

    def plan(self, agent_state: NoState, statistics: Statistics, key: PRNGKeyArray) -> tuple[NoState, Plan]:
        n, task = statistics.n, statistics.task
        r_radius = self.scale * radii.ucrl3_reward(statistics.reward_variance, n, *task.sizes, self.delta)
        rewards = optimistic_rewards(statistics, r_radius)

        def ends(p_hat: Array) -> tuple[Array, Array]:
            lower, upper = radii.ucrl3_interval(p_hat, n, *task.sizes, self.delta)
            return p_hat + self.scale * (lower - p_hat), p_hat + self.scale * (upper - p_hat)

        intervals = transition_intervals(statistics, ends)
        next_states_seen = arrays.total(intervals.is_seen, 0).reshape(task.sizes)
        slack = _SLACK_FACTOR * next_states_seen / n.max() ** _SLACK_DECAY
        patience = _PATIENCE + _PATIENCE_PER_STATE * task.n_states

        def attempt(is_first: Bool[Array, ""]) -> Plan:
            # The support can flip between iterations for ever. The whole box cannot, and is no less optimistic.
            plausible = intervals.adaptive_box(jnp.where(is_first, slack, _WHOLE_BOX))
            max_iterations = jnp.where(is_first, patience, extended.MAX_ITERATIONS)
            return optimistic_plan(statistics, rewards, plausible, max_iterations=max_iterations)

        return agent_state, compiling.with_second_try(attempt, lambda plan: plan.converged)
