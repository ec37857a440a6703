"""Q-learning with a bonus: for average reward (Wei et al. 2020), and for episodes (Jin et al. 2018)."""

from typing import NamedTuple

import jax.numpy as jnp
from jaxtyping import Array, Float, PRNGKeyArray

from jaxrl_tab.agents.base import StepAgent, option, parameter
from jaxrl_tab.agents.messages import Observation, Task, Transition
from jaxrl_tab.agents.q_table import QTable
from jaxrl_tab.confidence import radii


class Tables(NamedTuple):
    """The state of optimistic Q-learning."""

    estimates: QTable
    minima: Float[Array, "1 S A"]
    """The least that each estimate has ever been."""

    @property
    def lowest(self) -> QTable:
        """The table of the minima, on which the agent acts."""
        return self.estimates._replace(values=self.minima)


class OptimisticQLearning(StepAgent[Tables]):
    """Q-learning for average reward that explores by a bonus, and treats the problem as a discounted one.

    Let H = discount / (1 - discount). The estimates Q and their running minima M all start at H. The agent is greedy on
    M, with ties going to the least visited action. On the n-th visit to a pair (s, a), which pays r and leads to s',

        target   = r + discount * max over a' of M(s', a') + scale * sqrt(H / n)
        Q(s, a) += (H + 1) / (H + n) * (target - Q(s, a))
        M(s, a)  = min(M(s, a), Q(s, a))

    These are the constants of the authors' code, against which they were checked. The paper's need the bias span.

    References:
        Wei, Jafarnia-Jahromi, Luo, Sharma and Jain (2020), [Model-free Reinforcement Learning in Infinite-horizon
        Average-reward Markov Decision Processes](https://arxiv.org/abs/1910.07072), ICML.

    Examples:
        >>> bandit = jt.MDP.from_arrays([[[1], [1]]], [[0.1, 0.9]])
        >>> agent = jt.agents.OptimisticQLearning(discount=0.9)
        >>> print(jt.simulate(agent, bandit, jax.random.key(0), steps=300).visits)
        [[ 16 284]]
    """

    discount: float = parameter(0.99, 0, 1, ends="()")
    """In (0, 1). It sets the effective horizon H, which is 99 by default."""
    scale: float = parameter(1.0)
    """Multiplies the bonus."""

    def init(self, task: Task) -> Tables:
        table = QTable.filled(task, self.discount / (1 - self.discount))
        return Tables(estimates=table, minima=table.values)

    def act(self, tables: Tables, now: Observation, key: PRNGKeyArray) -> Array:
        return tables.lowest.greedy_action(now)

    def update(self, tables: Tables, transition: Transition) -> Tables:
        estimates, lowest = tables.estimates, tables.lowest
        horizon, n = self.discount / (1 - self.discount), lowest.visit_number(transition)
        bonus = self.scale * transition.task.widening * jnp.sqrt(horizon / n)
        target = transition.reward + self.discount * lowest.next_value(transition) + bonus
        estimates = estimates.update(transition, target, rate=lambda n: (horizon + 1) / (horizon + n))
        return Tables(estimates, lowest.lowered(transition, estimates.value(transition)))

    def policy(self, tables: Tables, task: Task) -> Array:
        return tables.lowest.greedy_policy(task)


class UCBQLearning(StepAgent[QTable]):
    """Episodic Q-learning that explores by a bonus.

    Each step h = 1, ..., H has its own table, which starts at H. The agent is greedy, with ties going to the least
    visited action. On the n-th visit to a pair (s, a) at step h, which pays r and leads to s',

        target     = r + min(H, max over a' of Q_(h+1)(s', a')) + scale * bonus
        Q_h(s, a) += (H + 1) / (H + n) * (target - Q_h(s, a))

    After the last step the value is 0. With T the steps of the whole run, the bonus is

        "practical":  min(1 / sqrt(n) + (H - h + 1) / n, H - h + 1)
        "hoeffding":  sqrt(H^3 ln(S A T / delta) / n)

    The second is the paper's, with its free constant at 1, and explores for very long. The default has no guarantee. As
    in the paper, a tried action's Q may exceed H, so a large bonus delays the untried actions.

    The update and the paper's bonus were checked against the text of its Algorithm 1.

    References:
        Jin, Allen-Zhu, Bubeck and Jordan (2018), [Is Q-learning Provably
        Efficient?](https://arxiv.org/abs/1807.03765), NeurIPS.

    Examples:
        >>> bandit = jt.MDP.from_arrays([[[1], [1]]], [[0.1, 0.9]])
        >>> print(jt.simulate(jt.agents.UCBQLearning(), bandit, jax.random.key(0), horizon=2, episodes=150).visits)
        [[ 21 279]]
    """

    settings = ("episodic",)
    bonus: str = option("practical", "hoeffding")
    """The bonus that experiments use, `"practical"`, or the paper's, `"hoeffding"`."""
    delta: float = parameter(0.05, 0, 1, ends="()")
    """The probability with which the paper's bonus may be too small, in (0, 1)."""
    scale: float = parameter(1.0)
    """Multiplies the bonus."""

    def init(self, task: Task) -> QTable:
        return QTable.filled(task, task.H)

    def act(self, table: QTable, now: Observation, key: PRNGKeyArray) -> Array:
        return table.greedy_action(now)

    def update(self, table: QTable, transition: Transition) -> QTable:
        task, horizon, n = transition.task, transition.task.H, table.visit_number(transition)
        if self.bonus == "practical":
            bonus = radii.practical(n, horizon - transition.step)
        else:
            bonus = jnp.sqrt(float(horizon**3) * jnp.log(float(task.allowed.size) * task.steps / self.delta) / n)
        future = jnp.minimum(table.next_value(transition), horizon)
        target = transition.reward + future + self.scale * task.widening * bonus
        return table.update(transition, target, rate=lambda n: (horizon + 1) / (horizon + n))

    def policy(self, table: QTable, task: Task) -> Array:
        return table.greedy_policy(task)
