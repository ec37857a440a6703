"""The table that the Q-learners share. It keeps all tuning for speed out of their update rules."""

from collections.abc import Callable
from typing import NamedTuple

import jax.numpy as jnp
from jaxtyping import Array, Float, Int, PRNGKeyArray

from jaxrl_tab.agents.messages import Observation, Task, Transition
from jaxrl_tab.planning import backups
from jaxrl_tab.primitives import arrays, compiling, random


class QTable(NamedTuple):
    """Action values and visits, for each step of an episode. The average-reward setting has one step."""

    values: Float[Array, "H S A"]
    """-inf for actions that are not allowed."""
    visits: Int[Array, "H S A"]
    rates: Float[Array, "H S A"]
    """The learning rate of each pair's next visit. Computed a visit ahead, a rate holds up no action."""

    @classmethod
    def filled(cls, task: Task, value: Array | float) -> "QTable":
        """A table with one value for every allowed action, and no visits."""
        shape = (task.horizon or 1, *task.allowed.shape)
        values = jnp.where(task.allowed, jnp.full(shape, arrays.floats(value)), -jnp.inf)
        return cls(values, visits=jnp.zeros(shape, int), rates=jnp.ones(shape, jnp.float32))

    def greedy_action(self, now: Observation) -> Int[Array, ""]:
        """The best action, with ties going to the least visited."""
        return backups.greedy(*(arrays.take(table, now.step, now.state) for table in (self.values, self.visits)))

    def epsilon_greedy_action(self, now: Observation, epsilon: float, key: PRNGKeyArray) -> Int[Array, ""]:
        """With probability `epsilon` any allowed action, and otherwise a best one. Either is drawn uniformly."""
        values, (coin, choice) = arrays.take(self.values, now.step, now.state), random.two_uniforms(key)
        least = jnp.where(coin < epsilon, jnp.finfo(values.dtype).min, backups.best(values))
        return arrays.nth_true(values >= least, choice)

    def greedy_policy(self, task: Task) -> Int[Array, "*H S"]:
        """The greedy action of every state."""
        policy = backups.greedy(self.values, self.visits)
        return policy[0] if task.horizon is None else policy

    def state_value(self, step: Array | int, state: Array | int) -> Float[Array, ""]:
        """max_a Q(state, a), at a step of the episode."""
        return backups.best(arrays.take(self.values, step, state))

    def next_value(self, transition: Transition) -> Float[Array, ""]:
        """The value of the state that a transition led to. It is 0 after the last step of an episode."""
        horizon = transition.task.horizon
        if horizon is None:
            return self.state_value(0, transition.next_state)
        next_step = jnp.minimum(transition.step + 1, horizon - 1)
        return jnp.where(next_step > transition.step, self.state_value(next_step, transition.next_state), 0)

    def value(self, transition: Transition) -> Float[Array, ""]:
        """Q(s, a) for the pair that a transition played."""
        return arrays.take(self.values, *_index(transition))

    def visit_number(self, transition: Transition) -> Float[Array, ""]:
        """Which visit to its pair a transition is, from 1."""
        return arrays.floats(arrays.take(self.visits, *_index(transition)) + 1)

    def update(self, transition: Transition, target: Array, rate: Callable[[Array], Array]) -> "QTable":
        """The table after Q(s, a) += rate(n) * (target - Q(s, a)), where the transition is the pair's n-th visit.

        The first visit always has a rate of 1. A rate needs no more digits than float32 has, and is faster so.
        """
        index, old = _index(transition), self.value(transition)
        value = old + arrays.take(self.rates, *index) * (target - old)
        visits = arrays.take(self.visits, *index) + 1
        entries = compiling.materialized(QTable(value, visits, rate(jnp.float32(visits + 1))))
        return QTable(*(arrays.put(table, index, entry) for table, entry in zip(self, entries, strict=True)))

    def lowered(self, transition: Transition, ceiling: Array) -> Float[Array, "H S A"]:
        """The values, with that of the pair that a transition played lowered to at most `ceiling`."""
        value = compiling.materialized(jnp.minimum(self.value(transition), ceiling))
        return arrays.put(self.values, _index(transition), value)


def _index(transition: Transition) -> tuple[Array, Array, Array]:
    return transition.step, transition.state, transition.action
