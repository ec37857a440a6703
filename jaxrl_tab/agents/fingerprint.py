"""Knowing a user's agent by what it computes, so that an edit never meets an old program or an old result.

JAX remembers each trace by the identity of the function, and so misses a change to a global that it reads.
"""

import contextlib
import uuid
from typing import Any

import jax
import jax.numpy as jnp
from jax import lax

from jaxrl_tab.agents import CATALOGUE, code_digest
from jaxrl_tab.agents.base import Agent, PhasedAgent
from jaxrl_tab.agents.messages import Observation, Task, Transition
from jaxrl_tab.agents.observations import Observations, Outcomes
from jaxrl_tab.agents.statistics import Statistics
from jaxrl_tab.primitives.backends import Backend

# Part of the key of every cache of traces in JAX: those of jit, and those of loops and branches.
_edition = jax.make_user_context(default_value=None)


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
    layouts = []

    def arrays_of(agent: Agent, task: Task) -> list[jax.Array]:
        leaves, layout = jax.tree.flatten(_call_every_method(agent, task))
        layouts.append((layout, [leaf for leaf in leaves if not isinstance(leaf, jax.Array)]))
        return [leaf for leaf in leaves if isinstance(leaf, jax.Array)]

    # An accelerator's code is the plainer, and taking it everywhere keeps the device out of the digest.
    with _edition(uuid.uuid4().hex), Backend.ACCELERATOR.in_force():
        program = jax.make_jaxpr(arrays_of)(agent, task)
    layout, constants = layouts[0]
    return code_digest.digest(program, code_digest.without_addresses(layout), constants)


def traced_as(fingerprint: str | None) -> contextlib.AbstractContextManager:
    """Within this context, in this thread, JAX reuses only traces made under the same fingerprint.

    That includes the traces of a user's own jitted helpers and loop bodies.
    """
    return _edition(fingerprint)


def report_shapes(agent: Agent, task: Task) -> Any:
    """What an agent's `report` returns, with shapes and dtypes in place of arrays. Nothing is compiled."""
    if not isinstance(agent, PhasedAgent) or type(agent).report is PhasedAgent.report:
        return {}

    def report(agent: PhasedAgent, task: Task) -> Any:
        statistics = _blank_statistics(task)
        return agent.report(_as_arrays(agent.init(statistics)), statistics)

    return jax.eval_shape(report, agent, task)


def _call_every_method(agent: Any, task: Task) -> tuple[Any, ...]:
    key = jax.random.wrap_key_data(jnp.zeros(2, jnp.uint32), impl="threefry2x32")
    if isinstance(agent, PhasedAgent):
        statistics = _blank_statistics(task)
        state = _as_arrays(agent.init(statistics))
        return state, agent.plan(state, statistics, key), agent.report(state, statistics)
    # Each input is a variable of its own, so that reading one in place of another changes the program.
    here, step, action, next_state = jnp.zeros(4, jnp.int32)
    state = _as_arrays(agent.init(task))
    chosen = agent.act(state, Observation(task, here, step, task.steps + 1), key)
    updated = agent.update(state, Transition(task, here, step, action, _variable(0.0), next_state))
    return state, chosen, updated, agent.policy(state, task), agent.failures(state)


def _blank_statistics(task: Task) -> Statistics:
    """Before any step, on a model with one outcome for each pair. An agent cannot see how outcomes are stored."""

    def nothing_seen(*steps: int) -> Observations:
        shape = (*steps, *task.sizes, 1, 1)
        return Observations(
            Outcomes(jnp.zeros(shape, task.steps.dtype), jnp.zeros(shape), jnp.zeros(shape[:-1], "int32"))
        )

    return Statistics(
        task, task.steps + 1, nothing_seen(), None if task.horizon is None else nothing_seen(task.horizon)
    )


def _as_arrays(state: Any) -> Any:
    return jax.tree.map(_variable, state)


def _variable(value: Any) -> jax.Array:
    """A traced array of a fixed dtype, as the simulator would pass, and never a constant."""
    return lax.optimization_barrier(jnp.asarray(value, jnp.result_type(value)))
