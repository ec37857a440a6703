"""The state of one run, and what the three loops that advance it have in common."""

import dataclasses
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jaxtyping import Array, Bool, Float, Int, UInt32

from jaxrl_tab import checks
from jaxrl_tab.agents.base import PhasedAgent
from jaxrl_tab.agents.messages import Task
from jaxrl_tab.agents.statistics import Statistics
from jaxrl_tab.mdp import MDP
from jaxrl_tab.planning import finite_horizon
from jaxrl_tab.primitives import arrays
from jaxrl_tab.simulation.sampling import World

# The second counter of a random word, whose first is the time, says what the word draws.
MOVE_WORD, ACTION_WORD, START_WORD = range(3)


class Judge(NamedTuple):
    """Tells the episodes whose policy loses more than epsilon."""

    mdp: MDP
    least_good_value: Float[Array, ""]

    def is_bad(self, policy: Array, horizon: int) -> Array:
        values = finite_horizon.induct(self.mdp, policy, horizon)[0]
        return (self.mdp.initial * values[0]).sum() < self.least_good_value


@jax.tree_util.register_dataclass
@dataclasses.dataclass(frozen=True)
class Setup:
    """All that stays fixed during a run."""

    agent: Any
    task: Task
    world: World
    judge: Judge | None = None
    recorder: Any = None
    """A `PhaseRecorder`, if phases are to be recorded."""


class Run(NamedTuple):
    """All that changes during a run. It can be paused and continued without changing a bit."""

    secrets: UInt32[Array, "2 2"]
    """Of the environment's random words, and of the agent's keys."""
    stream: UInt32[Array, ""]
    """The walker's first unused stream of random words."""
    time: Int[Array, ""]
    """Steps played."""
    state: Int[Array, ""]
    counts: Any
    """Of outcomes: (S, A, W), with a first axis of H in the episodic setting."""
    agent_state: Any
    phase: Any
    """The current `Phase` of a phased agent."""
    phases: Int[Array, ""]
    failures: Int[Array, ""]
    illegal: Bool[Array, ""]
    """Whether the agent ever asked for an action that is not allowed. The first allowed one was played."""
    bad_episodes: Int[Array, ""]
    log: Any


def blank_run(setup: Setup, key: Array) -> Run:
    """A run before its first step, without a phase."""
    task, zero = setup.task, jnp.int32(0)
    secrets = jax.random.bits(key, (3, 2), jnp.uint32)
    steps = () if task.horizon is None else (task.horizon,)
    checks.table("the counts of a run", *steps, setup.world.moves.thresholds.size)
    run = Run(
        secrets=secrets[:2],
        stream=jnp.uint32(0),
        time=zero,
        state=setup.world.start(secrets[2, 0]),
        counts=jnp.zeros((*steps, *task.allowed.shape, setup.world.moves.width), jnp.int32),
        agent_state=None,
        phase=None,
        phases=zero,
        failures=zero,
        illegal=jnp.bool(False),
        bad_episodes=zero,
        log=None,
    )
    known = observed(setup, run) if isinstance(setup.agent, PhasedAgent) else task
    return run._replace(agent_state=strongly_typed(setup.agent.init(known)))


def observed(setup: Setup, run: Run) -> Statistics:
    """What the agent has seen so far."""
    world = setup.world
    return Statistics.of(setup.task, run.time + 1, world.by_outcome(run.counts), world.rewards, world.next_states)


def strongly_typed(tree: Any) -> Any:
    """Turn Python numbers into arrays of a fixed dtype, as a loop's carry needs."""
    return jax.tree.map(lambda leaf: jnp.asarray(leaf, jnp.result_type(leaf)), tree)


def checked_state(new: Any, old: Any, method: str) -> Any:
    """Check that an agent's method kept the layout of its state."""
    new = strongly_typed(new)
    before, after = (jax.tree.map(lambda x: f"{x.dtype}{list(x.shape)}", state) for state in (old, new))
    if before != after:
        raise ValueError(f"the agent's {method} must keep the shapes and dtypes of its state: {before} became {after}")
    return new


def legal_actions(actions: Array, allowed: Array) -> tuple[Array, Array]:
    """Replace actions that (..., A) `allowed` does not offer by the first that it does. Say if there were any."""
    chosen = actions[..., None] == jnp.arange(allowed.shape[-1])
    legal = arrays.fold(jnp.maximum, chosen & allowed, -1)
    return jnp.where(legal, arrays.ints(actions), arrays.first(allowed)), ~legal.all()
