"""What a paper brings of its own: an environment and an agent. study.yaml compares the agent with two others."""

import jax.numpy as jnp
import numpy as np

import jaxrl_tab as jt

SERVICE_PROBABILITIES = np.array([0.2, 0.5, 0.8])
SERVICE_COSTS = np.array([0.0, 0.15, 0.5])


def queue(capacity=8, arrival=0.4):
    """A server picks one of three speeds in each step, and pays for its speed and for the jobs that wait."""
    transitions = np.zeros((capacity + 1, len(SERVICE_PROBABILITIES), capacity + 1))
    for jobs in range(capacity + 1):
        up, down = arrival * (1 - SERVICE_PROBABILITIES), (1 - arrival) * SERVICE_PROBABILITIES
        transitions[jobs, :, min(jobs + 1, capacity)] += up
        transitions[jobs, :, max(jobs - 1, 0)] += down
        transitions[jobs, :, jobs] += 1 - up - down
    waiting_costs = 0.5 * np.arange(capacity + 1) / capacity
    rewards = 1 - waiting_costs[:, None] - SERVICE_COSTS
    return jt.MDP.from_arrays(transitions, rewards, reward_noise="bernoulli", action_names=("slow", "medium", "fast"))


class Bonus(jt.agents.PhasedAgent):
    """Trusts its estimate of the transitions, and explores through a bonus on the rewards alone."""

    scale: float = jt.agents.parameter(1.0)

    def plan(self, agent_state, statistics, key):
        bonus = self.scale * jnp.sqrt(jnp.log(1 + statistics.time) / statistics.n)
        is_tried = statistics.visits > 0
        rewards = jnp.where(is_tried, statistics.r_hat + bonus, 1)
        # An untried pair may lead anywhere. The small radius of the others keeps every state within the plan's reach.
        plausible = jt.confidence.l1_ball(statistics.rows, jnp.where(is_tried, 1 / statistics.n, 2))
        return agent_state, jt.agents.optimistic_plan(statistics, rewards, plausible)
