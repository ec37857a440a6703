"""TUCRL (Fruit, Pirotta and Lazaric 2018)."""

import dataclasses

import jax.numpy as jnp
from jaxtyping import Array, Float, PRNGKeyArray

from jaxrl_tab.agents.base import NoState, PhasedAgent, parameter
from jaxrl_tab.agents.messages import Plan
from jaxrl_tab.agents.optimism import optimistic_plan
from jaxrl_tab.agents.statistics import Statistics
from jaxrl_tab.agents.ucrl2b import bernstein_ends, bernstein_rewards
from jaxrl_tab.confidence import box
from jaxrl_tab.primitives import arrays


class TUCRL(PhasedAgent[NoState]):
    """UCRL2B for models with states that cannot be reached, which UCRL2B would try to reach for ever.

    TUCRL has the intervals of `UCRL2B`, but stops hoping that a well-explored pair leads to a state that it has never
    seen. At time t, a tried pair is well explored if

        max(1, visits - 1) > sqrt(t / (S A))

    The upper ends of its intervals for the unseen states are then added to that of each seen state. A phase ends as
    soon as some pair's visits have doubled. The bounds need bounded rewards, so Gaussian noise is refused.

    The rule was checked against the authors' code, `tucrl.py` and `tevi.pyx` in RonanFR/UCRL, and against the paper's
    abstract only. That code has narrower radii. It also ends a phase on arrival in a new state, whereas this plays one
    untried action there first.

    References:
        Fruit, Pirotta and Lazaric (2018), [Near Optimal Exploration-Exploitation in Non-Communicating Markov Decision
        Processes](https://arxiv.org/abs/1807.02373), NeurIPS.

    Examples:
        >>> bandit = jt.MDP.from_arrays([[[1], [1]]], [[0.1, 0.9]])
        >>> print(jt.simulate(jt.agents.TUCRL(), bandit, jax.random.key(0), steps=300).visits)
        [[128 172]]
    """

    needs_bounded_rewards = True
    delta: float = parameter(0.05, 0, 1, ends="()")
    """The probability with which the confidence sets may miss the true model, in (0, 1)."""
    scale: float = parameter(1.0)
    """Multiplies every radius."""

    def plan(self, agent_state: NoState, statistics: Statistics, key: PRNGKeyArray) -> tuple[NoState, Plan]:
        rewards = bernstein_rewards(statistics, delta=self.delta, scale=self.scale)
        ends_of = bernstein_ends(statistics, delta=self.delta, scale=self.scale)
        ends = ends_of(jnp.moveaxis(statistics.p_hat, -1, 0))  # It takes the next state as the first axis.
        lower, upper = (jnp.moveaxis(end, 0, -1).clip(0, 1) for end in ends)
        plan = optimistic_plan(statistics, rewards, box(lower, _truncated(upper, statistics)))
        # An untried pair's budget is 1, so the first step in a new state also ends the phase.
        return agent_state, dataclasses.replace(plan, stop_when_spent=True)


def _truncated(upper: Float[Array, "S A S"], statistics: Statistics) -> Float[Array, "S A S"]:
    """The upper ends of the intervals, with no way from a well-explored pair to an unseen state."""
    task, visits = statistics.task, statistics.visits
    is_tried = visits > 0
    upper = jnp.where(is_tried[..., None], upper, 1)  # An untried pair may lead anywhere, however early it is.
    is_seen = is_tried.any(1) | (statistics.transition_counts > 0).any((0, 1))
    threshold = jnp.sqrt(arrays.floats(statistics.time) / task.allowed.size)
    is_explored = is_tried & (jnp.maximum(visits - 1, 1) > threshold)
    # If no pair leads out of the seen states, the others must lead into them, or the gain would differ there.
    has_no_way_out = is_seen.any() & (is_explored | ~task.allowed | ~is_seen[:, None]).all()

    # The probability that is denied to the unseen states may go to any seen one.
    denied = jnp.where(is_seen, 0, upper).sum(-1, keepdims=True)
    only_to_seen = jnp.where(is_seen, jnp.minimum(upper + denied, 1), 0)
    return jnp.where((is_explored | has_no_way_out)[..., None], only_to_seen, upper)
