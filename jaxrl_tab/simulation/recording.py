"""The record of phases, which is compiled in only on request."""

import dataclasses
import math
from typing import NamedTuple

import jax
import jax.numpy as jnp
from jaxtyping import Array, Bool, Float, Int

from jaxrl_tab.agents.messages import Plan
from jaxrl_tab.mdp import MDP, Model
from jaxrl_tab.planning import backups
from jaxrl_tab.primitives import arrays
from jaxrl_tab.simulation import agent_calls
from jaxrl_tab.simulation.run import Run, Setup
from jaxrl_tab.theory.bounds import phase_bound
from jaxrl_tab.theory.optimism import is_plausible


class PhaseRecord(NamedTuple):
    """One entry for each phase, in the user's units. Entries after the last phase have length 0.

    With v the phase's visits, w its optimistic bias, and a tilde for the optimistic model, `regret` is the
    sum of the four terms. Fields that an agent cannot stream are `None`. The terms are those of the proof in
    Section 4.3 of [Jaksch, Ortner and Auer (2010)](https://jmlr.org/papers/v11/jaksch10a.html).

    Examples:
        >>> run = jt.simulate(jt.agents.UCRL2(), jt.envs.riverswim(), jax.random.key(0), steps=100, record_phases=True)
        >>> print(run.record.start[0], run.record.length.sum(), run.record.plausible.all())
        1 100 True
    """

    start: Int[Array, " P"]
    """The phase's first step, from 1."""
    length: Int[Array, " P"]
    """Its number of steps."""
    regret: Float[Array, " P"]
    """v @ (optimal gain - r)."""
    optimistic_gain: Float[Array, " P"] | None = None
    """The gain that the plan promised."""
    iterations: Int[Array, " P"] | None = None
    """Of extended value iteration."""
    plausible: Bool[Array, " P"] | None = None
    """Whether the true model lay in the confidence set. For agents with `confidence_radii`, as UCRL2 has."""
    reward_term: Float[Array, " P"] | None = None
    """v @ (r~ - r)."""
    transition_term: Float[Array, " P"] | None = None
    """v @ (P~ - P) w."""
    martingale_term: Float[Array, " P"] | None = None
    """v @ (P - I) w."""
    optimism_term: Float[Array, " P"] | None = None
    """v @ (optimal gain - r~ - (P~ - I) w), which the proof drops: if plausible, at most length * tolerance."""


def recordable(mdp: Model) -> MDP:
    """The model, if the record of phases means something for it."""
    if not isinstance(mdp, MDP):
        raise ValueError(
            "the record of phases splits regret against one model, so it cannot follow a model that changes"
        )
    return mdp


def usual_capacity(mdp: MDP, steps: int) -> int:
    """Room for the phases of an agent that doubles its counts in each, as UCRL2 does."""
    return math.ceil(phase_bound(steps, mdp.n_states, mdp.n_actions)) + mdp.allowed.size


@jax.tree_util.register_dataclass
@dataclasses.dataclass(frozen=True)
class PhaseRecorder:
    """Writes a `PhaseRecord`. It holds the truth, which the agent never sees."""

    unit: MDP
    """The model, with rewards in [0, 1]."""
    gain: Float[Array, ""]
    """In the user's units."""
    capacity: int = dataclasses.field(metadata={"static": True})

    @classmethod
    def of(cls, mdp: MDP, gain: Array, capacity: int) -> "PhaseRecorder":
        """A recorder with room for so many phases."""
        low, width = mdp.reward_range[0], mdp.reward_range[1] - mdp.reward_range[0]
        return cls(mdp.replace_unchecked(rewards=(mdp.mean_rewards[..., None] - low) / width), gain, capacity)

    def describe(self, setup: Setup, run: Run, plan: Plan) -> PhaseRecord:
        """A phase's entry, with an (S, A) table of rates in place of each sum over its visits."""
        low, extent = self.unit.reward_range[0], jnp.ptp(self.unit.reward_range)
        rewards, solution = self.unit.mean_rewards, plan.info
        entry = PhaseRecord(run.time + 1, jnp.ones(rewards.shape, jnp.int64), self.gain - low - extent * rewards)
        if radii := agent_calls.with_statistics(setup, run, setup.agent.confidence_radii):
            p_hat, r_hat = agent_calls.with_statistics(setup, run, lambda seen: (seen.p_hat, seen.r_hat))
            r_radius, p_radius = radii
            entry = entry._replace(plausible=is_plausible(self.unit, p_hat, r_hat, p_radius, r_radius))
        if solution is None:
            return entry
        promised = jnp.where(self.unit.allowed, solution.q_values, 0) - solution.values[:, None]
        drift = backups.drift(self.unit, solution.values)
        return entry._replace(
            optimistic_gain=low + extent * solution.gain,
            iterations=solution.iterations,
            reward_term=extent * (solution.rewards - rewards),
            transition_term=extent * (promised - solution.rewards - drift),
            martingale_term=extent * drift,
            optimism_term=self.gain - low - extent * promised,
        )

    def blank(self, run: Run) -> PhaseRecord:
        """A record with no phases."""
        return jax.tree.map(lambda field: jnp.zeros(self.capacity, field.dtype), run.phase.entry)

    def write(self, run: Run) -> Run:
        """Bring the current phase's entry up to date. Phases past the capacity are left out."""

        def update(column: Array, field: Array) -> Array:
            value = (run.phase.used * field).sum(dtype=field.dtype) if field.ndim else field
            return column.at[arrays.ints(run.phases - 1)].set(value, mode="drop")

        return run._replace(record=jax.tree.map(update, run.record, run.phase.entry))
