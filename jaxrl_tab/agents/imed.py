"""IMED-RL (Pesquerel and Maillard 2022)."""

from typing import NamedTuple

import jax.numpy as jnp
from jaxtyping import Array, Float, Int

from jaxrl_tab import checks
from jaxrl_tab.agents.base import StepAgent, parameter
from jaxrl_tab.agents.messages import Observation, Task, Transition
from jaxrl_tab.planning import backups, extended
from jaxrl_tab.primitives import arrays, roots


class Experience(NamedTuple):
    """For each transition, its count and its rewards' sum, least and most; and the bias that they give."""

    visits: Int[Array, "S A"]
    counts: Int[Array, "S A S"]
    rewards: Float[Array, "S A 4 S"]
    """The sum, what rounding has kept out of it, the least and the most. The sum is of the excess over the
    least, so that a constant reward never rounds."""
    p_hat: Float[Array, "S S A"]
    """Next state first."""
    r_hat: Float[Array, "S A"]
    bias: Float[Array, " S"]
    failures: Int[Array, ""]


class IMEDRL(StepAgent):
    """Play the action whose being optimal is least ruled out. Its guarantees need an ergodic model."""

    needs_bounded_rewards = True
    tolerance: float = parameter(1e-3, ends="(]")
    """For the value iteration that follows every step."""
    scale: float = parameter(1.0)
    """Divides the evidence against an action, so a larger scale explores more."""

    def init(self, task: Task) -> Experience:
        n_states, pairs = task.n_states, task.allowed.shape
        checks.table("IMED-RL's dense table of transitions", *pairs, n_states, 6)
        counts = jnp.zeros((*pairs, n_states), int)
        # Every pair starts with one pseudo-observation: a reward of 0.5 and a uniform next state.
        estimates = jnp.full((n_states, *pairs), 1 / n_states), jnp.full(pairs, 0.5)
        rewards = jnp.zeros((*pairs, 4, n_states))
        return Experience(counts[..., 0], counts, rewards, *estimates, jnp.zeros(n_states), jnp.zeros((), int))

    def act(self, state: Experience, now: Observation, key: Array) -> Array:
        allowed, visits, counts, rewards = (
            arrays.take(table, now.state) for table in (now.task.allowed, state.visits, state.counts, state.rewards)
        )
        # A transition's rewards are taken as two points with their mean: exact for up to two values.
        excess, least, most = rewards[:, 0], rewards[:, 2], rewards[:, 3]
        at_most = jnp.minimum(excess / jnp.where(most > least, most - least, 1), counts)
        prior = jnp.ones_like(least)
        weights = jnp.hstack([counts - at_most, at_most, prior / now.task.n_states]).T / (visits + 1)
        outcomes = jnp.hstack([least + state.bias, most + state.bias, prior / 2 + state.bias]).T
        means = jnp.where(allowed, arrays.fold(jnp.add, weights * outcomes), -jnp.inf)

        evidence = visits * divergence(weights, outcomes, means.max(), 1 + state.bias.max())
        is_doubted = (means < means.max()) & (evidence > 0)  # So that a scale of 0 never divides 0.
        index = jnp.where(is_doubted, evidence / self.scale, 0) + jnp.log(arrays.floats(visits))
        return arrays.argmax(jnp.where(allowed, -index, -jnp.inf))  # An untried action's index is -inf.

    def update(self, state: Experience, step: Transition) -> Experience:
        pair, reward = (step.state, step.action), step.reward
        arrived = jnp.arange(step.task.n_states) == step.next_state
        counts, (excess, lost, least, most) = arrays.take(state.counts, *pair), arrays.take(state.rewards, *pair)
        new_least = jnp.where(arrived, jnp.where(counts > 0, jnp.minimum(least, reward), reward), least)
        # Kahan's summation: after millions of visits, a plain float32 sum would round most of each reward away.
        added = lost + counts * (least - new_least) + jnp.where(arrived, reward - new_least, 0)
        new_excess = excess + added
        excess, lost = new_excess, added - (new_excess - excess)
        most, counts = jnp.where(arrived, jnp.maximum(most, reward), most), counts + arrived
        n = counts.sum()
        is_pair = (jnp.arange(step.task.n_states)[:, None] == step.state) & (
            jnp.arange(step.task.n_actions) == step.action
        )
        state = state._replace(
            visits=arrays.put(state.visits, pair, n),
            counts=arrays.put(state.counts, pair, counts),
            rewards=arrays.put(state.rewards, pair, jnp.stack([excess, lost, new_least, most])),
            p_hat=jnp.where(is_pair, ((counts + 1 / step.task.n_states) / (n + 1))[:, None, None], state.p_hat),
            r_hat=arrays.put(state.r_hat, pair, (0.5 + (counts * new_least + excess).sum()) / (n + 1)),
        )
        solution = self._solve(state, step.task)
        return state._replace(bias=solution.values, failures=state.failures + ~solution.converged)

    def policy(self, state: Experience, task: Task) -> Array:
        return self._solve(state, task).policy

    def failures(self, state: Experience) -> Array:
        return state.failures

    def _solve(self, state: Experience, task: Task) -> extended.OptimisticSolution:
        """Value iteration on the skeleton, the actions that have been tried often enough."""
        threshold = jnp.log(arrays.floats(jnp.maximum(backups.best(state.visits), 1))) ** 2
        skeleton = task.allowed & (state.visits >= threshold[:, None])

        def expectation(values: Array) -> Array:
            return arrays.fold(jnp.add, state.p_hat * values[:, None, None])

        return extended.iterate(expectation, state.r_hat, skeleton, state.visits, self.tolerance, start=state.bias)


def divergence(weights: Float[Array, "K N"], outcomes: Float[Array, "K N"], mean: Array, ceiling: Array) -> Array:
    """The least KL divergence from each column's law to one with this mean and no outcome above the ceiling.

    It is the maximum over t in [0, 1] of E log(1 - t y), for y = (outcome - mean) / (ceiling - mean).
    """
    tiny = arrays.machine_epsilon()
    y = jnp.minimum((outcomes - mean) / jnp.maximum(ceiling - mean, tiny), 1)

    def expect(terms: Array) -> Array:
        return arrays.fold(jnp.add, weights * terms)

    # In z = -log(1 - t), Newton's steps do not shrink to nothing beside the pole at t = 1.
    def descent(z: Array) -> tuple[Array, Array]:
        rest = jnp.exp(-z)
        ratio = y / (1 - y + rest * y)
        return expect(ratio), rest * expect(ratio**2)

    zeros = jnp.zeros(y.shape[1:])
    guess = -expect(y) / jnp.maximum(expect(y**2), tiny)
    z = roots.increasing_root(descent, zeros, zeros - jnp.log(4 * tiny), guess, 10 * tiny**0.5)
    return jnp.maximum(expect(jnp.log1p(jnp.expm1(-z) * y)), 0)
