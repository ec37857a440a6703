"""UCRL2 with restarts, for models that switch (Jaksch, Ortner and Auer 2010, Section 7)."""

import dataclasses
from typing import Any, NamedTuple

import jax.numpy as jnp
from jaxtyping import Array, Float

from jaxrl_tab.agents.base import PhasedAgent, parameter
from jaxrl_tab.agents.messages import Plan
from jaxrl_tab.agents.statistics import Statistics
from jaxrl_tab.agents.ucrl2 import UCRL2
from jaxrl_tab.primitives import arrays, compiling


class LastRestart(NamedTuple):
    """What had been seen at the last restart, and when the next is due."""

    forgotten: Statistics
    next_time: Float[Array, ""]


class RestartedUCRL2(PhasedAgent):
    """UCRL2 that forgets everything at ever longer intervals, so that it can follow a model that switches.

    With l = switches + 1, it starts afresh at the steps ceil(i^3 / l^2) for i = 1, 2, ..., each time with the
    confidence delta / l^2. Its regret is then of the order l^(1/3) T^(2/3).

    Args:
        switches: How many switches it prepares for. It is never told when they come.
        delta: The chance that the confidence sets fail.
        scale: Multiplies both radii.

    Raises:
        ValueError: If a parameter is outside its range.
    """

    switches: int = parameter(1, 0, 10**6, whole=True)
    delta: float = parameter(0.05, 0, 1, ends="()")
    scale: float = parameter(1.0)

    def init(self, statistics: Statistics) -> LastRestart:
        return LastRestart(statistics, jnp.ones(()))

    def plan(self, state: LastRestart, statistics: Statistics, key: Array) -> tuple[LastRestart, Plan]:
        time, squared = arrays.floats(statistics.time), (arrays.floats(self.switches) + 1) ** 2
        state = compiling.select(time >= state.next_time, LastRestart(statistics, _restart_after(time, squared)), state)
        delta: Any = self.delta / squared
        _, plan = UCRL2(delta=delta, scale=self.scale).plan((), statistics.since(state.forgotten), key)
        return state, dataclasses.replace(plan, duration=state.next_time - time)


def _restart_after(time: Array, squared: Array) -> Array:
    """The least ceil(i^3 / squared) above the time. The cube root may round, so its neighbours are tried too."""
    near = jnp.floor((time * squared) ** (1 / 3)) + jnp.arange(3)
    times = jnp.ceil(near**3 / squared)
    return jnp.where(times > time, times, jnp.inf).min()
