"""Knowing a user's agent by what it computes, so that an edit never meets an old program or an old result.

JAX remembers each trace by the identity of the function, and so misses a change to a global that it reads.
"""

import contextlib
import uuid

import jax
import jax.numpy as jnp
from jax import lax
from jaxtyping import Array, ArrayLike, PyTree

from jaxrl_tab.agents import CATALOGUE, code_digest
from jaxrl_tab.agents.base import Agent, PhasedAgent, StepAgent
from jaxrl_tab.agents.messages import Observation, Task, Transition
from jaxrl_tab.agents.observations import Observations, Outcomes
from jaxrl_tab.agents.statistics import Statistics
from jaxrl_tab.primitives.backends import Backend

# JAX adds this value to the key of every cache of traces: those of jit, and those of loops and branches.
_trace_cache_key = jax.make_user_context(default_value=None)


def fingerprint(agent: Agent, task: Task) -> str | None:
    """A digest of what a user's agent computes on tasks of one shape, in the active precision.

    It covers helpers, globals, closed-over arrays and the Python functions behind callbacks, but not the values
    of the agent's numeric parameters. It is the same in every process and on every device.

    Args:
        agent: Any agent. Only the shapes and dtypes of its leaves matter, so they may be traced.
        task: What the agent will be told. Again only shapes and dtypes matter.

    Returns:
        32 hexadecimal digits, or `None` for a built-in agent.

    Raises:
        Exception: Whatever the agent's own methods raise.
    """
    if type(agent) in CATALOGUE.values():
        return None
    # A traced function can return only arrays, so the rest of what the methods return is handed out through this.
    other_results = []

    def arrays_of(agent: Agent, task: Task) -> list[Array]:
        leaves, layout = jax.tree.flatten(_call_every_method(agent, task))
        other_results.append((layout, [leaf for leaf in leaves if not isinstance(leaf, jax.Array)]))
        return [leaf for leaf in leaves if isinstance(leaf, jax.Array)]

    # Under a key that was never used, everything is traced afresh.
    # An accelerator's code is the plainer, and taking it everywhere keeps the device out of the digest.
    with _trace_cache_key(uuid.uuid4().hex), Backend.ACCELERATOR.in_force():
        program = jax.make_jaxpr(arrays_of)(agent, task)
    layout, constants = other_results[0]
    return code_digest.digest(program, code_digest.without_addresses(layout), constants)


def traced_as(fingerprint: str | None) -> contextlib.AbstractContextManager:
    """Within this context, in this thread, JAX reuses only traces made under the same fingerprint.

    That includes the traces of a user's own jitted helpers and loop bodies.
    """
    return _trace_cache_key(fingerprint)


def report_shapes(agent: Agent, task: Task) -> dict[str, jax.ShapeDtypeStruct]:
    """What an agent's `report` returns, with shapes and dtypes in place of arrays. Nothing is compiled."""
    if not isinstance(agent, PhasedAgent) or type(agent).report is PhasedAgent.report:
        return {}

    def report(agent: PhasedAgent, task: Task) -> dict[str, Array]:
        statistics = _blank_statistics(task)
        return agent.report(_as_arrays(agent.init(statistics)), statistics)

    return jax.eval_shape(report, agent, task)


def _call_every_method(agent: Agent, task: Task) -> PyTree:
    """All that an agent's methods return. Saved fingerprints depend on the order and nesting of these results."""
    key = jax.random.wrap_key_data(jnp.zeros(2, jnp.uint32), impl="threefry2x32")
    if isinstance(agent, PhasedAgent):
        statistics = _blank_statistics(task)
        agent_state = _as_arrays(agent.init(statistics))
        return agent_state, agent.plan(agent_state, statistics, key), agent.report(agent_state, statistics)
    assert isinstance(agent, StepAgent)
    # Each input is a variable of its own, so that reading one in place of another changes the program.
    state, step, action, next_state = jnp.zeros(4, jnp.int32)
    agent_state = _as_arrays(agent.init(task))
    chosen = agent.act(agent_state, Observation(task, state, step, time=task.steps + 1), key)
    updated = agent.update(agent_state, Transition(task, state, step, action, _variable(0.0), next_state))
    return agent_state, chosen, updated, agent.policy(agent_state, task), agent.failures(agent_state)


def _blank_statistics(task: Task) -> Statistics:
    """Before any step, on a model with one outcome for each pair. An agent cannot see how outcomes are stored."""

    def nothing_seen(*steps: int) -> Observations:
        shape = (*steps, *task.sizes, 1, 1)
        counts, rewards = jnp.zeros(shape, task.steps.dtype), jnp.zeros(shape)
        return Observations(Outcomes(counts, rewards, next_states=jnp.zeros(shape[:-1], jnp.int32)))

    return Statistics(
        task, task.steps + 1, nothing_seen(), None if task.horizon is None else nothing_seen(task.horizon)
    )


def _as_arrays(agent_state: PyTree) -> PyTree:
    return jax.tree.map(_variable, agent_state)


def _variable(value: ArrayLike) -> Array:
    """A traced array of a fixed dtype, as the simulator would pass, and never a constant."""
    return lax.optimization_barrier(jnp.asarray(value, jnp.result_type(value)))
