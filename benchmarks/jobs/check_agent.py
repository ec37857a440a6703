"""Check an agent of the size that a user would write."""

from typing import Any

import jax
import jax.numpy as jnp

import jaxrl_tab as jt


class Hopeful(jt.agents.PhasedAgent):
    """Optimism with one rate for rewards and transitions, which widens with the time."""

    width: float = jt.agents.parameter(1.0)

    def plan(self, state: Any, statistics: jt.agents.Statistics, key: jax.Array) -> tuple[Any, jt.agents.Plan]:
        rate = self.width * jnp.sqrt(jnp.log(1.0 + statistics.time) / statistics.n)
        rewards = jnp.minimum(statistics.r_hat + rate, 1)
        plausible = jt.confidence.l1_ball(statistics.rows, 2 * rate * statistics.task.n_states**0.5)
        return state, jt.agents.optimistic_plan(statistics, rewards, plausible)


if __name__ == "__main__":
    jt.check_agent(Hopeful())
