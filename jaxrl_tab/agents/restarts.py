"""UCRL2 with restarts, for models that switch (Jaksch, Ortner and Auer 2010, Section 7)."""

import dataclasses
from typing import NamedTuple, cast

import jax
import jax.numpy as jnp
from jaxtyping import Array, Float, PRNGKeyArray

from jaxrl_tab.agents.base import PhasedAgent, parameter
from jaxrl_tab.agents.messages import Plan
from jaxrl_tab.agents.statistics import Statistics
from jaxrl_tab.agents.ucrl2 import UCRL2
from jaxrl_tab.primitives import arrays


class LastRestart(NamedTuple):
    """The state of UCRL2 with restarts."""

    forgotten: Statistics
    """What had been observed at the last restart."""
    next_time: Float[Array, ""]
    """When the next restart is due."""


class RestartedUCRL2(PhasedAgent[LastRestart]):
    """UCRL2 that forgets everything at ever longer intervals, so that it can follow a model that switches.

    With L = switches + 1, it starts `UCRL2` afresh, with delta / L^2 in place of delta, at the steps

        ceil(i^3 / L^2),    for i = 1, 2, ...

    Its regret after T steps is then of the order L^(1/3) T^(2/3). It is never told when the switches come.

    The schedule was checked against secondary sources only.

    References:
        Jaksch, Ortner and Auer (2010), [Near-optimal Regret Bounds for Reinforcement
        Learning](https://jmlr.org/papers/v11/jaksch10a.html), JMLR 11, Section 7.

    Examples:
        On a model that never switches, forgetting only costs. Plain `UCRL2(scale=0.3)` plays action 0 far less:

        >>> bandit = jt.MDP.from_arrays([[[1], [1]]], [[0.1, 0.9]])
        >>> print(jt.simulate(jt.agents.RestartedUCRL2(scale=0.3), bandit, jax.random.key(0), steps=300).visits)
        [[ 36 264]]
    """

    switches: int = parameter(1, 0, 10**6, whole=True)
    """How many switches it prepares for."""
    delta: float = parameter(0.05, 0, 1, ends="()")
    """The probability with which the confidence sets may miss the true model, in (0, 1)."""
    scale: float = parameter(1.0)
    """Multiplies both radii."""

    def init(self, statistics: Statistics) -> LastRestart:
        return LastRestart(forgotten=statistics, next_time=jnp.ones(()))

    def plan(self, last: LastRestart, statistics: Statistics, key: PRNGKeyArray) -> tuple[LastRestart, Plan]:
        time, stretches_squared = arrays.floats(statistics.time), (arrays.floats(self.switches) + 1) ** 2
        is_due = time >= last.next_time
        restart = LastRestart(forgotten=statistics, next_time=_restart_after(time, stretches_squared))
        last = jax.tree.map(lambda new, old: jnp.where(is_due, new, old), restart, last)

        ucrl2 = UCRL2(delta=cast(float, self.delta / stretches_squared), scale=self.scale)
        _, plan = ucrl2.plan((), statistics.since(last.forgotten), key)
        return last, dataclasses.replace(plan, duration=last.next_time - time)


def _restart_after(time: Float[Array, ""], stretches_squared: Float[Array, ""]) -> Float[Array, ""]:
    """The least ceil(i^3 / stretches_squared) above the time. The cube root may round, so three i are tried."""
    candidates = jnp.floor((time * stretches_squared) ** (1 / 3)) + jnp.arange(3)
    times = jnp.ceil(candidates**3 / stretches_squared)
    return jnp.where(times > time, times, jnp.inf).min()
