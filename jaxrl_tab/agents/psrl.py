"""Posterior sampling: PSRL (Osband, Russo and Van Roy 2013) and TSDE (Ouyang et al. 2017)."""

import dataclasses
from typing import NamedTuple

import jax
import jax.numpy as jnp
from jaxtyping import Array, Float, Int, PRNGKeyArray

from jaxrl_tab.agents import episodic, posterior
from jaxrl_tab.agents.base import NoState, PhasedAgent, option, parameter
from jaxrl_tab.agents.messages import Plan
from jaxrl_tab.agents.optimism import optimistic_plan
from jaxrl_tab.agents.statistics import Statistics
from jaxrl_tab.confidence import Rows
from jaxrl_tab.planning import backups

_LEAST_PRIOR, _LARGEST_PRIOR = 1e-30, 1e30  # Well within what float32 can hold.


class PSRL(PhasedAgent[NoState]):
    """Draw one model from the posterior, and follow its best policy until some pair's visits double.

    At the start of each phase, each pair's transition probabilities p and mean reward r are drawn as

        p ~ Dirichlet(prior + the counts of its next states)
        r ~ Beta(1 + the sum of its rewards, 1 + its visits - the sum of its rewards)

    Value iteration solves that model, to a tolerance of 1 / t at time t. The Beta is an exact posterior only for
    rewards of 0 and 1. Under Gaussian noise, with v = max(its variance, 1/4), the mean reward is drawn instead as

        r ~ Normal(the sum of its rewards / (visits + v), variance v / (visits + v))

    and clipped to the reward range, which holds every mean. A negative draw would keep a whole phase from exploring.

    The paper is about episodes, and `EpisodicPSRL` follows it. This agent has the phases of `UCRL2`. It was checked
    against the code of statisticalRL.

    References:
        Osband, Russo and Van Roy (2013), [(More) Efficient Reinforcement Learning via Posterior
        Sampling](https://arxiv.org/abs/1306.0940), NeurIPS.

    Examples:
        The visits depend on the key, but most go to the better action:

        >>> bandit = jt.MDP.from_arrays([[[1], [1]]], [[0.1, 0.9]])
        >>> print(jt.simulate(jt.agents.PSRL(), bandit, jax.random.key(0), steps=300).visits.argmax())
        1
    """

    prior: float | None = parameter(None, _LEAST_PRIOR, _LARGEST_PRIOR)
    """The Dirichlet prior's concentration on each of the S next states. By default 1 / S, as in the paper.
    StatisticalRL has 1, which gives ten times the regret on a RiverSwim of 25 states."""

    def plan(self, agent_state: NoState, statistics: Statistics, key: PRNGKeyArray) -> tuple[NoState, Plan]:
        return agent_state, _plan_for_a_sampled_model(key, statistics, self.prior)


class TSDE(PhasedAgent[Int[Array, ""]]):
    """PSRL that also draws a new model once a phase has outlasted the previous one.

    Thompson sampling with dynamic episodes draws its models as `PSRL` does. A phase ends as soon as

        its length > the length of the previous phase,    or    some pair's visits > 2 * its visits at the start

    So phases grow by at most one step each, and there are far more of them than PSRL has. The agent's state is the time
    at which the last phase began.

    The paper takes the rewards as known; here they are learned. The two rules were checked against its abstract, and
    the exact inequalities against secondary sources only.

    References:
        Ouyang, Gagrani, Nayyar and Jain (2017), [Learning Unknown Markov Decision Processes: A Thompson Sampling
        Approach](https://arxiv.org/abs/1709.04570), NeurIPS.

    Examples:
        >>> bandit = jt.MDP.from_arrays([[[1], [1]]], [[0.1, 0.9]])
        >>> run = jt.simulate(jt.agents.TSDE(), bandit, jax.random.key(0), steps=300)
        >>> print(run.visits.argmax(), run.phases[-1] > 20)
        1 True
    """

    prior: float | None = parameter(None, _LEAST_PRIOR, _LARGEST_PRIOR)
    """The Dirichlet prior's concentration on each of the S next states. By default 1 / S."""

    def init(self, statistics: Statistics) -> Int[Array, ""]:
        return jnp.zeros_like(statistics.time)  # As in the paper, the phase before the first then has length 1.

    def plan(self, last_start: Array, statistics: Statistics, key: PRNGKeyArray) -> tuple[Array, Plan]:
        plan = _plan_for_a_sampled_model(key, statistics, self.prior)
        last_length = statistics.time - last_start
        plan = dataclasses.replace(plan, budget=statistics.visits + 1, duration=last_length + 1, stop_when_spent=True)
        return statistics.time, plan


def _plan_for_a_sampled_model(key: PRNGKeyArray, statistics: Statistics, prior: float | None) -> Plan:
    transition_key, reward_key = jax.random.split(key)
    transitions = posterior.transitions(transition_key, statistics, prior)
    if statistics.task.reward_std is None:
        rewards = posterior.beta_rewards(reward_key, statistics)
    else:
        sample = posterior.normal_rewards(reward_key, statistics)
        rewards = jnp.clip(sample.means + sample.noise, 0, 1)
    # With a confidence set that holds only one model, extended value iteration is plain value iteration.
    return optimistic_plan(statistics, rewards, transitions.expectation, tolerance=1 / statistics.time)


class _SampledModel(NamedTuple):
    visits: Int[Array, "S A"]
    transitions: Rows
    rewards: posterior.NormalSample


class EpisodicPSRL(PhasedAgent[NoState]):
    """Before each episode, draw one model from the posterior, and follow its best policy.

    Each pair's transition probabilities p and mean reward r are drawn as

        p ~ Dirichlet(prior + the counts of its next states)
        r ~ Normal(the sum of its rewards / (visits + v), variance v / (visits + v))

    Here v is 1, or under Gaussian noise max(its variance, 1/4). Backward induction solves the model that was drawn.

    The formulas were checked against the authors' code, iosband/TabulaRL.

    References:
        Osband, Russo and Van Roy (2013), [(More) Efficient Reinforcement Learning via Posterior
        Sampling](https://arxiv.org/abs/1306.0940), NeurIPS.

    Examples:
        >>> bandit = jt.MDP.from_arrays([[[1], [1]]], [[0.1, 0.9]])
        >>> run = jt.simulate(jt.agents.EpisodicPSRL(), bandit, jax.random.key(0), horizon=2, episodes=150)
        >>> print(run.visits.argmax(), run.phases[-1])
        1 150
    """

    settings = ("episodic",)
    prior: float | None = parameter(None, _LEAST_PRIOR, _LARGEST_PRIOR)
    """The Dirichlet prior's concentration on each of the S next states. By default 1 / S, as in the paper."""
    scale: float = parameter(1.0)
    """Multiplies the standard deviation of the sampled rewards. Below 1, an untried pair's value is
    `scale * its unscaled sample + (1 - scale) * the steps left`, so that it is still tried."""
    counts: str = option("auto", "pooled", "per-step")
    """Whether all steps of an episode share their counts, `"pooled"`, or each has its own, `"per-step"`. With
    `"auto"` they are pooled unless the model is staged."""

    def plan(self, agent_state: NoState, statistics: Statistics, key: PRNGKeyArray) -> tuple[NoState, Plan]:
        task = statistics.task

        def sample(observed: Statistics, step: episodic.Step) -> _SampledModel:
            transition_key, reward_key = jax.random.split(jax.random.fold_in(key, step))
            return _SampledModel(
                visits=observed.visits,
                transitions=posterior.transitions(transition_key, observed, self.prior),
                rewards=posterior.normal_rewards(reward_key, observed),
            )

        model_at = episodic.at_each_step(sample, statistics, per_step=episodic.is_per_step(self.counts, task))

        def q_values_at(next_values: Float[Array, " S"], step: Array) -> Float[Array, "S A"]:
            model = model_at(step)
            q_values = model.rewards.means + model.transitions.expectation(next_values)
            q_values = episodic.with_noise(
                q_values, model.rewards.noise, scale=self.scale, visits=model.visits, steps_left=task.H - step
            )
            return jnp.where(task.allowed, q_values, -jnp.inf)

        solution = backups.backward_induction(q_values_at, task.n_states, task.H, episodic.steps(task))
        return agent_state, Plan(solution.policy, duration=1)
