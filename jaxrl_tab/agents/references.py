"""Two agents that learn nothing, with which to compare those that do."""

from jaxtyping import PRNGKeyArray

from jaxrl_tab.agents.base import NoState, PhasedAgent
from jaxrl_tab.agents.messages import Plan
from jaxrl_tab.agents.statistics import Statistics
from jaxrl_tab.primitives import arrays


class Random(PhasedAgent[NoState]):
    """Play the allowed actions uniformly at random.

    It shows the regret of learning nothing.

    Examples:
        >>> bandit = jt.MDP.from_arrays([[[1], [1]]], [[0.1, 0.9]])
        >>> print(jt.simulate(jt.agents.Random(), bandit, jax.random.key(0), steps=300).policy)
        [[0.5 0.5]]
    """

    settings = ("average", "episodic")

    def plan(self, agent_state: NoState, statistics: Statistics, key: PRNGKeyArray) -> tuple[NoState, Plan]:
        allowed = arrays.floats(statistics.task.allowed)
        return agent_state, Plan(allowed / allowed.sum(-1, keepdims=True))


class Oracle(PhasedAgent[NoState]):
    """Play the true model's optimal policy, and the new one after each switch.

    Its `gap_regret` is 0. Its `regret` shows how much of a learner's is luck, or the cost of a bad start.

    Examples:
        >>> bandit = jt.MDP.from_arrays([[[1], [1]]], [[0.1, 0.9]])
        >>> print(jt.simulate(jt.agents.Oracle(), bandit, jax.random.key(0), steps=300).visits)
        [[  0 300]]
    """

    settings = ("average", "episodic")
    is_told_solution = True

    def plan(self, agent_state: NoState, statistics: Statistics, key: PRNGKeyArray) -> tuple[NoState, Plan]:
        task = statistics.task
        assert task.optimal_policy is not None
        if task.next_switch is None:
            return agent_state, Plan(task.optimal_policy)
        steps_to_switch = task.next_switch - statistics.time + 1
        return agent_state, Plan(task.optimal_policy, duration=steps_to_switch // (task.horizon or 1))
