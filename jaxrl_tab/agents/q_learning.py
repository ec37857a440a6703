"""Q-learning with epsilon-greedy exploration."""

import jax.numpy as jnp
from jaxtyping import Array, PRNGKeyArray

from jaxrl_tab.agents.base import StepAgent, option, parameter
from jaxrl_tab.agents.messages import Observation, Task, Transition
from jaxrl_tab.agents.q_table import QTable


class QLearning(StepAgent[QTable]):
    """Epsilon-greedy Q-learning from a table of zeros, with ties broken at random.

    With probability epsilon it plays a uniformly random action, and otherwise one with the largest Q. On the n-th visit
    to a pair (s, a), which pays r and leads to s', it updates

        Q(s, a) += n^-decay * (target - Q(s, a))

    With V(s) = max over a of Q(s, a), the target is

        r + discount * V(s')    for average reward, with target="discounted"
        r + V(s') - V(0)        for average reward, with target="relative"
        r + V_(h+1)(s')         at step h of an episode, where each step has its own table

    Random actions are its only way to explore, so it does not learn RiverSwim.

    The defaults are our own choice. With `target="relative"` and `decay=1` it is the average-reward form in the code
    of Wei et al., the authors of `OptimisticQLearning`.

    References:
        Watkins and Dayan (1992), [Q-learning](https://doi.org/10.1007/BF00992698), Machine Learning 8.

    Examples:
        >>> bandit = jt.MDP.from_arrays([[[1], [1]]], [[0.1, 0.9]])
        >>> agent = jt.agents.QLearning(epsilon=0.3, discount=0.5)
        >>> print(jt.simulate(agent, bandit, jax.random.key(0), steps=300).policy)
        [1]
    """

    settings = ("average", "episodic")
    epsilon: float = parameter(0.1, 0, 1)
    """The probability of a uniformly random action."""
    decay: float = parameter(0.8, 0, 1)
    """The learning rate at visit n is `n^-decay`."""
    discount: float = parameter(0.99, 0, 1, ends="[)")
    """Of the `"discounted"` target, in [0, 1). Episodes are never discounted."""
    target: str = option("discounted", "relative")
    """For average reward: whether the next value is `"discounted"`, or `"relative"` to that of state 0."""

    def init(self, task: Task) -> QTable:
        return QTable.filled(task, 0.0)

    def act(self, table: QTable, now: Observation, key: PRNGKeyArray) -> Array:
        return table.epsilon_greedy_action(now, self.epsilon, key)

    def update(self, table: QTable, transition: Transition) -> QTable:
        future = table.next_value(transition)
        if transition.task.horizon is None:
            future = self.discount * future if self.target == "discounted" else future - table.state_value(0, 0)
        return table.update(transition, transition.reward + future, rate=lambda n: n ** -jnp.float32(self.decay))

    def policy(self, table: QTable, task: Task) -> Array:
        return table.greedy_policy(task)
