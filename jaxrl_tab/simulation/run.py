"""What stays fixed during a run, and what changes. All of the simulator is traced with x64 on."""

import dataclasses
from typing import TYPE_CHECKING, Any, NamedTuple

import jax
import jax.numpy as jnp
from jaxtyping import Array, Bool, Float, Int, PyTree, UInt32

from jaxrl_tab import checks
from jaxrl_tab.agents.messages import Task
from jaxrl_tab.mdp import MDP, Staged
from jaxrl_tab.planning import finite_horizon
from jaxrl_tab.primitives import arrays, compiling
from jaxrl_tab.primitives.backends import Backend
from jaxrl_tab.primitives.random import Stream
from jaxrl_tab.simulation.gaps import AverageGaps
from jaxrl_tab.simulation.methods import Methods
from jaxrl_tab.simulation.noise import Noise
from jaxrl_tab.simulation.sampler import Sampler

if TYPE_CHECKING:  # These modules import this one.
    from jaxrl_tab.simulation.flat_walker import Pending
    from jaxrl_tab.simulation.phases import Phase
    from jaxrl_tab.simulation.recording import PhaseRecord, PhaseRecorder

ABSENT: Any = None
"""Stands in for a field that is left out of a pytree, as for a branch that would copy a large table."""
# A random word's index is the time, and its substream says what it draws.
MOVE_WORD, ACTION_WORD, START_WORD = range(3)
UNLIMITED = 2**62
"""A time or a budget that is never reached."""


class OptimalityCheck(NamedTuple):
    """Tells whether an episode's policy is epsilon-optimal. If it is not, the episode is *bad*."""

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
    """A `PhasedAgent` or a `StepAgent`. `driver` gives it to the loop that knows which."""
    task: Task
    """In the agent's precision, as are the agent's parameters."""
    sampler: Sampler
    optimum: Float[Array, ""]
    """The start distribution's optimal gain, or its value over the horizon."""
    gaps: Float[Array, "*H S A"]
    """The pseudo-regret of each visit."""
    average_gaps: AverageGaps | None
    methods: Methods = dataclasses.field(metadata={"static": True})
    optimality_check: OptimalityCheck | None = None
    recorder: "PhaseRecorder | None" = None
    """If phases are to be recorded."""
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
    counts: Int[Array, "M *H places"]
    """A run's counts under each model."""
    regrets: Regrets


class Run(NamedTuple):
    """All that changes during a run. It can be paused and continued without changing a bit."""

    model_key: UInt32[Array, " 2"]
    """Of the random words that draw moves, randomised actions and noise."""
    agent_key: UInt32[Array, " 2"]
    """From which the keys that the agent is given are made."""
    words_used: Int[Array, ""]
    """By walks and leaps, which do not index them by the time."""
    time: Int[Array, ""]
    """Steps played."""
    work: Int[Array, ""]
    """What they cost, roughly, in plain steps. It paces the pauses."""
    state: Int[Array, ""]
    counts: Int[Array, "*H places"]
    """How often each outcome has occurred under the current model. In episodes, at each step."""
    noise: Noise | None
    """If rewards are Gaussian."""
    past: Past | None
    """If the model switches."""
    agent_state: PyTree
    phase: "Phase"
    """The current plan of a phased agent. A step agent's run has `ABSENT` here."""
    pending: "Pending | None"
    """On an accelerator, the walker's unfinished work."""
    phases: Int[Array, ""]
    """How many plans the agent has made."""
    failures: Int[Array, ""]
    """How many of them did not converge."""
    illegal: Bool[Array, ""]
    """Whether the agent ever asked for an action that is not allowed. The first allowed one was played."""
    bad_episodes: Int[Array, ""]
    record: "PhaseRecord | None"

    @property
    def words_by_time(self) -> Stream:
        """The environment's random words from now on, for steps that index them by their time."""
        return Stream(self.model_key, self.time)


def seed_words(key: Array) -> UInt32[Array, "3 2"]:
    """All the randomness of a run."""
    return jax.random.bits(key, (3, 2), jnp.uint32)


def blank_run(setup: Setup, words: UInt32[Array, "3 2"]) -> Run:
    """A run before its first step, without the agent's state."""
    task, zero = setup.task, jnp.int64(0)
    steps = () if task.horizon is None else (task.horizon,)
    checks.table("the counts of a run", len(setup.switch_times or ()) + 1, *steps, setup.sampler.n_places)
    return Run(
        model_key=words[0],
        agent_key=words[1],
        words_used=zero,
        time=zero,
        work=zero,
        state=setup.sampler.start(words[2, 0]),
        counts=jnp.zeros((*steps, setup.sampler.n_places), setup.methods.count_type),
        noise=None,
        past=None,
        agent_state=None,
        phase=ABSENT,
        pending=None,
        phases=zero,
        failures=zero,
        illegal=jnp.bool(False),
        bad_episodes=zero,
        record=None,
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
