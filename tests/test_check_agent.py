"""`check_agent` on a given model, and in a long run."""

import jax.numpy as jnp
import numpy as np
import pytest

import jaxrl_tab as jt
from jaxrl_tab import agents
from jaxrl_tab.simulation.narrow_counters import narrow_counters

pytestmark = pytest.mark.usefixtures("quick_compilation")

RIVER = jt.envs.riverswim()


class CountsInSingles(agents.StepAgent):
    def init(self, task):
        return {"tries": jnp.zeros(task.n_states, jnp.float32), "last": jnp.int32(0)}

    def act(self, state, now, key):
        return 0

    def update(self, state, step):
        return {"tries": state["tries"].at[step.state].add(1), "last": step.state}

    def policy(self, state, task):
        return jnp.zeros(task.n_states, int)


class CubesTheTime(agents.PhasedAgent):
    """Fits only a model with six states, and overflows even 64 bits."""

    def init(self, statistics):
        return 0.0

    def plan(self, state, statistics, key):
        return state + jnp.sqrt(statistics.time**3), agents.Plan(jnp.zeros(6, int), duration=statistics.time // 2)


@pytest.mark.parametrize(
    ("agent", "message"),
    [
        (CountsInSingles(), r"state\['tries'\] grows with time, but float32 stalls at 16,777,216; give it"),
        (CubesTheTime(), "its state holds NaN, in state; .*only after many steps"),
    ],
)
def test_a_fault_that_only_a_long_run_shows_is_the_one_reported(agent, message):
    with pytest.raises(AssertionError, match=f"contract:\n- average: lasts through a long run: {message}[^\n]*$"):
        jt.check_agent(agent, RIVER)


@pytest.mark.parametrize(
    ("leaf", "is_narrow"),
    [
        (lambda time: np.int64(time).astype(np.int32), True),
        (lambda time: np.float32(min(time, 2**24)), True),
        (lambda time: np.float32(time), False),
        (lambda time: np.int32(min(time, 10_000)), False),
        (lambda time: np.int32(2**31 - 1), False),
        (np.int64, False),
    ],
)
def test_only_a_counter_that_meets_its_limit_is_too_narrow(leaf, is_narrow):
    times = [300 * 4**power for power in range(16)]
    assert bool(narrow_counters(times, [leaf(time) for time in times])) == is_narrow


def test_an_episodic_agent_that_forgets_its_settings_is_told_so():
    class Forgetful(agents.PhasedAgent):
        def plan(self, state, statistics, key):
            return state, agents.Plan(jnp.zeros((statistics.task.horizon, 6), int))

    with pytest.raises(AssertionError, match=r'None is task.horizon, give the class settings = \("episodic",\)'):
        jt.check_agent(Forgetful(), RIVER)
    with pytest.raises(ValueError, match=r'has settings = \("episodic",\)'):
        jt.sweep({"river": RIVER}, {"mine": Forgetful()}, seeds=1, horizon=2, episodes=2)
