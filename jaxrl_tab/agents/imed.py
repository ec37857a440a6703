"""IMED-RL (Pesquerel and Maillard 2022)."""

from typing import NamedTuple

import jax.numpy as jnp
from jaxtyping import Array, Float, Int, PRNGKeyArray

from jaxrl_tab.agents.base import StepAgent, parameter
from jaxrl_tab.agents.imed_experience import Distributions, Experience
from jaxrl_tab.agents.messages import Observation, Task, Transition
from jaxrl_tab.planning import backups, extended
from jaxrl_tab.primitives import arrays, roots

_ULPS_FROM_THE_POLE = 4  # The search for x stops this far below 1, where 1 - x y could round to 0.
_LAST_NEWTON_STEP = 10  # In square roots of the machine epsilon, since the error after a step is about its square.


class IMEDState(NamedTuple):
    """The state of IMED-RL."""

    experience: Experience
    bias: Float[Array, " S"]
    """That of the estimated model, from which the next value iteration starts."""
    failures: Int[Array, ""]
    """How many value iterations have not converged."""


class IMEDRL(StepAgent[IMEDState]):
    """Play the action against whose being optimal there is the least evidence.

    The name stands for indexed minimum empirical divergence. After every step, value iteration finds the bias b of the
    estimated model. It uses only the skeleton, which is each state's actions with enough visits N:

        N >= ln(the largest N in that state)^2

    In the current state, each action has an observed distribution of X = reward + b(next state). Let mu be the best of
    their means. The agent plays an untried action if there is one, and otherwise that with the least index

        N K / scale + ln(N),    where K = max over 0 <= x <= 1 of E ln(1 - x (X - mu) / (1 + max(b) - mu))

    K is the least Kullback-Leibler divergence from the action's distribution to one with the mean mu, so it is 0 for
    the best action. Every pair starts with one made-up observation, of a reward of 1/2 and a uniform next state.

    The guarantees need an ergodic model, in which every policy visits every state. They also need bounded rewards, so
    Gaussian noise is refused. To keep memory fixed, the rewards of each transition are taken as two points with their
    mean, which is exact for constant and Bernoulli rewards.

    The formulas were checked against the code of statisticalRL, whose index has an extra N ln(1 + max(b)).

    References:
        Pesquerel and Maillard (2022), IMED-RL: Regret Optimal Learning of Ergodic Markov Decision Processes, NeurIPS.

    Examples:
        >>> bandit = jt.MDP.from_arrays([[[1], [1]]], [[0.1, 0.9]])
        >>> print(jt.simulate(jt.agents.IMEDRL(), bandit, jax.random.key(0), steps=300).visits)
        [[  3 297]]
    """

    needs_bounded_rewards = True
    tolerance: float = parameter(1e-3, ends="(]")
    """For the value iteration that follows every step."""
    scale: float = parameter(1.0)
    """Divides the evidence against an action, so a larger scale explores more."""

    def init(self, task: Task) -> IMEDState:
        return IMEDState(Experience.none(task), bias=jnp.zeros(task.n_states), failures=jnp.zeros((), int))

    def act(self, agent_state: IMEDState, now: Observation, key: PRNGKeyArray) -> Int[Array, ""]:
        experience, bias = agent_state.experience, agent_state.bias
        allowed, visits = arrays.take(now.task.allowed, now.state), experience.visits_in(now.state)
        returns = experience.returns(now.state, bias)
        means = jnp.where(allowed, returns.expectation(returns.points), -jnp.inf)
        best_mean = means.max()

        evidence = visits * divergence(returns.probabilities, returns.points, mean=best_mean, ceiling=1 + bias.max())
        looks_worse = (means < best_mean) & (evidence > 0)  # So that a scale of 0 never divides 0.
        index = jnp.where(looks_worse, evidence / self.scale, 0) + jnp.log(arrays.floats(visits))
        return arrays.argmax(jnp.where(allowed, -index, -jnp.inf))  # An untried action's index is ln(0) = -inf.

    def update(self, agent_state: IMEDState, transition: Transition) -> IMEDState:
        experience = agent_state.experience.added(transition)
        solution = self._solve_skeleton(experience, transition.task, start=agent_state.bias)
        return IMEDState(experience, bias=solution.values, failures=agent_state.failures + ~solution.converged)

    def policy(self, agent_state: IMEDState, task: Task) -> Int[Array, " S"]:
        return self._solve_skeleton(agent_state.experience, task, start=agent_state.bias).policy

    def failures(self, agent_state: IMEDState) -> Int[Array, ""]:
        return agent_state.failures

    def _solve_skeleton(self, experience: Experience, task: Task, start: Array) -> extended.OptimisticSolution:
        """Value iteration on the estimated model, with only the actions that have been tried often enough."""
        visits = experience.visits
        enough = jnp.log(arrays.floats(jnp.maximum(backups.best(visits), 1))) ** 2
        skeleton = task.allowed & (visits >= enough[:, None])
        return extended.iterate(experience.next_value, experience.r_hat, skeleton, visits, self.tolerance, start=start)


def divergence(
    probabilities: Float[Array, "K A"], points: Float[Array, "K A"], mean: Array, ceiling: Array
) -> Float[Array, " A"]:
    """The least KL divergence from each column's distribution to one with this mean and no point above the ceiling.

    It is the maximum over x in [0, 1] of E ln(1 - x y), for y = (point - mean) / (ceiling - mean). That function is
    concave, so the maximum is where its slope, -E[y / (1 - x y)], crosses 0.

    The search is in z = -ln(1 - x). In x itself, Newton's steps would shrink to nothing beside the pole at x = 1.
    """
    machine_epsilon, expectation = arrays.machine_epsilon(), Distributions(probabilities, points).expectation
    y = jnp.minimum((points - mean) / jnp.maximum(ceiling - mean, machine_epsilon), 1)

    def minus_slope_and_its_derivative(z: Array) -> tuple[Array, Array]:
        one_minus_x = jnp.exp(-z)
        ratio = y / (1 - y + one_minus_x * y)
        return expectation(ratio), one_minus_x * expectation(ratio**2)

    zeros = jnp.zeros(y.shape[1:])
    largest_z = zeros - jnp.log(_ULPS_FROM_THE_POLE * machine_epsilon)
    guess = -expectation(y) / jnp.maximum(expectation(y**2), machine_epsilon)  # Newton's first step from 0.
    tolerance = _LAST_NEWTON_STEP * machine_epsilon**0.5
    z = roots.increasing_root(minus_slope_and_its_derivative, zeros, largest_z, guess, tolerance)
    minus_x = jnp.expm1(-z)
    return jnp.maximum(expectation(jnp.log1p(minus_x * y)), 0)
