"""What stays fixed during a run, and what changes. All of the simulator is traced with x64 on."""

import dataclasses
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jaxtyping import Array, Bool, Float, Int, UInt32

from jaxrl_tab import checks
from jaxrl_tab.agents.messages import Task
from jaxrl_tab.mdp import MDP, Staged
from jaxrl_tab.planning import finite_horizon
from jaxrl_tab.primitives import arrays, compiling
from jaxrl_tab.primitives.backends import Backend
from jaxrl_tab.primitives.random import Supply
from jaxrl_tab.simulation.gaps import AverageGaps
from jaxrl_tab.simulation.methods import Methods
from jaxrl_tab.simulation.noise import Noise
from jaxrl_tab.simulation.sampler import Sampler

# A random word's index is the time, and its stream says what it draws.
MOVE_WORD, ACTION_WORD, START_WORD = range(3)
UNLIMITED = 2**62
"""A time or a budget that is never reached."""


class Judge(NamedTuple):
    """Tells the episodes whose policy loses more than epsilon."""

    mdp: MDP | Staged
    least_good_value: Float[Array, ""]

    def is_bad(self, policy: Array, horizon: int) -> Array:
        values = finite_horizon.induct(self.mdp, policy, horizon)[0]
        return (self.mdp.initial * values[0]).sum() < self.least_good_value


@jax.tree_util.register_dataclass
@dataclasses.dataclass(frozen=True)
class Setup:
    """All that stays fixed during a run.

    If the model switches, what describes it has a first axis of stretches, until `switches.in_force` picks one.
    """

    agent: Any
    task: Task
    """In the agent's precision, as are the agent's parameters."""
    sampler: Sampler
    optimum: Float[Array, ""]
    """The start distribution's optimal gain, or its value over the horizon."""
    gaps: Float[Array, "*H S A"]
    """The pseudo-regret of each visit."""
    average_gaps: AverageGaps | None
    methods: Methods = dataclasses.field(metadata={"static": True})
    judge: Judge | None = None
    recorder: Any = None
    """A `PhaseRecorder`, if phases are to be recorded."""
    reads_visits: bool = dataclasses.field(default=False, metadata={"static": True})
    reads_array_reports: bool = dataclasses.field(default=True, metadata={"static": True})
    switch_times: tuple[int, ...] | None = dataclasses.field(default=None, metadata={"static": True})
    """Static, so that the step agents of a batch stay in lockstep."""
    all_samplers: Sampler | None = None
    """Those of every stretch, once one has been picked."""

    @property
    def backend(self) -> Backend:
        return self.methods.backend


class Regrets(NamedTuple):
    """The three regrets, in the user's units."""

    regret: Float[Array, ""]
    pseudo_regret: Float[Array, ""]
    gap_regret: Float[Array, ""]


class Past(NamedTuple):
    """What a run keeps of the models that held before the current one."""

    switches: Int[Array, ""]
    began: Int[Array, ""]
    """The time of the last switch."""
    counts: Any
    """A run's counts, with a first axis of stretches."""
    regrets: Regrets


class Run(NamedTuple):
    """All that changes during a run. It can be paused and continued without changing a bit."""

    secrets: UInt32[Array, "2 2"]
    """Of the environment's random words, and of the agent's keys."""
    words_used: Int[Array, ""]
    """By walks and leaps, which do not index them by the time."""
    time: Int[Array, ""]
    """Steps played."""
    work: Int[Array, ""]
    """What they cost, roughly, in plain steps. It paces the pauses."""
    state: Int[Array, ""]
    counts: Any
    """Of outcomes under the current model, by place, with a first axis of H in the episodic setting."""
    noise: Noise | None
    """If rewards are Gaussian."""
    past: Past | None
    """If the model switches."""
    agent_state: Any
    phase: Any
    """The current `Phase` of a phased agent."""
    pending: Any
    """On an accelerator, the walker's unfinished work."""
    phases: Int[Array, ""]
    failures: Int[Array, ""]
    illegal: Bool[Array, ""]
    """Whether the agent ever asked for an action that is not allowed. The first allowed one was played."""
    bad_episodes: Int[Array, ""]
    log: Any

    @property
    def words_by_time(self) -> Supply:
        """The environment's random words from now on, for steps that index them by their time."""
        return Supply(self.secrets[0], self.time)


def seed_words(key: Array) -> UInt32[Array, "3 2"]:
    """All the randomness of a run."""
    return jax.random.bits(key, (3, 2), jnp.uint32)


def blank_run(setup: Setup, words: UInt32[Array, "3 2"]) -> Run:
    """A run before its first step, without the agent's state."""
    task, zero = setup.task, jnp.int64(0)
    steps = () if task.horizon is None else (task.horizon,)
    checks.table("the counts of a run", len(setup.switch_times or ()) + 1, *steps, setup.sampler.n_places)
    return Run(
        secrets=words[:2],
        words_used=zero,
        time=zero,
        work=zero,
        state=setup.sampler.start(words[2, 0]),
        counts=jnp.zeros((*steps, setup.sampler.n_places), setup.methods.count_type),
        noise=None,
        past=None,
        agent_state=None,
        phase=None,
        pending=None,
        phases=zero,
        failures=zero,
        illegal=jnp.bool(False),
        bad_episodes=zero,
        log=None,
    )


def legal_actions(actions: Array, allowed: Array) -> tuple[Array, Array]:
    """Replace actions that (..., A) `allowed` does not offer by the first that it does. Say if there were any."""
    each, fallback = jnp.arange(allowed.shape[-1], dtype=jnp.int32), arrays.first(allowed)
    if actions.ndim < 2:
        legal = arrays.fold(jnp.maximum, (actions[..., None] == each) & allowed, -1)
    else:  # A plan for a whole episode is large. With the states on the last axis, checking it vectorises.
        by_action, fallback = compiling.materialized((allowed.T, fallback))
        legal = arrays.fold(jnp.maximum, (actions == each[:, None, None]) & by_action[:, None])
    return jnp.where(legal, arrays.ints(actions), fallback), ~legal.all()
