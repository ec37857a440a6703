"""Every public function refuses bad input at once, and names the cause."""

import subprocess
import sys

import jax
import numpy as np
import pytest

import jaxrl_tab as jt
from jaxrl_tab import MDP, agents, envs, theory

RIVER, KEY, UCRL2 = envs.riverswim(), jax.random.key(0), agents.UCRL2()
P, R, RIGHT = np.full((2, 1, 2), 0.5), np.zeros((2, 1)), np.ones(6, int)


def sweep(**changes):
    return jt.sweep(**{"envs": {"r": RIVER}, "agents": {"a": UCRL2}, "seeds": 1, "steps": 10} | changes)


MISTAKES = {
    "transitions must have shape": lambda: MDP.from_arrays(np.ones((2, 3, 3)) / 3, R),
    "rewards must have shape": lambda: MDP.from_arrays(P, np.zeros(3)),
    "rectangular": lambda: MDP.from_arrays([[1], [0.5, 0.5]], [0, 0]),
    "unknown layout": lambda: MDP.from_arrays(P, R, layout="sa"),
    "unexpected keyword argument 'intial'": lambda: MDP.from_arrays(P, R, intial=0),
    "state 1 has no allowed action": lambda: MDP.from_arrays(P, R, allowed=[[1], [0]]),
    "initial must be a whole number": lambda: MDP.from_arrays(P, R, initial=2),
    "initial sums to 0.5": lambda: MDP.from_arrays(P, R, initial=[0.2, 0.3]),
    r"reward_range is \(1, 2\)": lambda: MDP.from_arrays(P, R, reward_range=(1, 2)),
    "'a' is given twice": lambda: MDP.from_arrays(P, R, state_names="aa"),
    "listed twice": lambda: MDP.from_pairs([0, 0], [0, 0], np.eye(2), [0, 0]),
    "row 0 must be": lambda: MDP.from_transitions([(0, 0, 0, 1)]),
    "at least one model": lambda: jt.stack([]),
    "starts in an absorbing": lambda: jt.restart(MDP.from_arrays(np.eye(2), [0, 0])),
    "n_states must be a whole": lambda: envs.riverswim(2.5),
    "branching must be": lambda: envs.garnet(KEY, 3, 2, 4),
    "jax.random.key": lambda: envs.garnet(0),
    "must be even": lambda: envs.lower_bound(7),
    "expected an MDP": lambda: jt.solve_average(P),
    "use jax.vmap": lambda: jt.solve_average(jt.stack([RIVER] * 2)),
    "unknown method": lambda: jt.solve_average(RIVER, method="vi"),
    "tolerance must be": lambda: jt.solve_discounted(RIVER, 0.9, tolerance=-1),
    "one number": lambda: jt.solve_discounted(RIVER, [0.9, 0.8]),
    "horizon must be": lambda: jt.solve_finite_horizon(RIVER, 0),
    "cannot be traced": lambda: jax.jit(jt.solve_finite_horizon)(RIVER, 3),
    r"terminal\[0\]": lambda: jt.solve_finite_horizon(RIVER, 2, terminal=np.full(6, np.nan)),
    r"policy\[0\] must be": lambda: jt.evaluate_average(RIVER, 2 * RIGHT),
    "holds probabilities": lambda: jt.evaluate_discounted(RIVER, 1.0 * RIGHT, 0.9),
    "the sum of policy": lambda: jt.stationary_distribution(RIVER, np.full((6, 2), 0.4)),
    "does not allow it": lambda: jt.rollout(MDP.from_arrays([[[1], [1]]], [1], allowed=[[0, 1]]), [0], KEY, 1),
    "not both": lambda: jt.occupancy(RIVER, RIGHT, discount=0.9, horizon=3),
    "target must be": lambda: jt.hitting_times(RIVER, 6),
    "logits must have shape": lambda: jt.policy_gradient(RIVER, np.zeros(6), None, steps=1),
    "radius must be": lambda: jt.max_l1_ball([0.5, 0.5], -1, [0, 1]),
    r"values\[1\]": lambda: jt.max_kl_ball([0.5, 0.5], 1, [0, np.nan]),
    "the sum of upper": lambda: jt.max_box([0, 0], [0.2, 0.2], [0, 1]),
    r"p_hat\[0, 0\] sums to 2": lambda: jt.extended_value_iteration(2 * P, R, R, R),
    "r_hat must have shape": lambda: jt.extended_value_iteration(P, R.T, R, R),
    r"r_radius\[0, 0\]": lambda: jt.extended_value_iteration(P, R, R, R + np.nan),
    "did you mean UCRL2": lambda: jt.simulate(agents.UCRL2, RIVER, KEY, steps=1),
    "steps must be": lambda: jt.simulate(UCRL2, RIVER, KEY, steps=-1),
    "average-reward agent": lambda: jt.simulate(UCRL2, RIVER, KEY, horizon=2, episodes=2),
    "a checkpoint must be": lambda: jt.simulate(UCRL2, RIVER, KEY, steps=5, checkpoints=[6]),
    "m must be a whole number": lambda: agents.RMaxE(m=2.5),
    "seeds must be": lambda: sweep(seeds=0),
    "a seed must be": lambda: sweep(seeds=[2**64]),
    "seed 1 is given twice": lambda: sweep(seeds=[1, 1]),
    "envs must be a mapping": lambda: sweep(envs=RIVER),
    "scale must be one number": lambda: sweep(agents={"a": agents.UCRL2(scale=np.ones(2))}),
    "shard's index": lambda: sweep(shard=(2, 2)),
    "needs horizon and episodes": lambda: sweep(epsilon=0.1),
    "delta must be": lambda: theory.ucrl2_regret_bound(10, 2, 2, 1, delta=0),
    "boolean mask": lambda: theory.induced_mdp(RIVER, RIGHT),
    "must end in": lambda: jt.load("model.xlsx"),
    "Dataset that sweep returns": lambda: jt.statistics.summary({}),
    "give shape": lambda: jt.plots.grid(RIVER, np.zeros(6)),
}


@pytest.mark.parametrize("message", MISTAKES)
def test_a_mistake_is_named(message):
    with pytest.raises((ValueError, TypeError), match=message):
        MISTAKES[message]()


@pytest.mark.skipif(sys.platform != "linux", reason="caps memory as Linux does")
def test_input_past_each_limit_is_refused_under_a_cap_on_memory_and_processor_time():
    script = """
import resource
resource.setrlimit(resource.RLIMIT_DATA, (3 * 2**30,) * 2)
resource.setrlimit(resource.RLIMIT_CPU, (120, 120))
import jax, pytest, jaxrl_tab as jt
river, key, agent = jt.envs.riverswim(), jax.random.key(0), jt.agents.Random()
big = jt.envs.riverswim(20_000)
hub = [(s, 0, 0, 1, 0) for s in range(1, 20_000)] + [(0, 0, s, 1 / 20_000, 0) for s in range(20_000)]
for call in [
    lambda: jt.envs.garnet(key, 10**8, 10, 10),
    lambda: jt.envs.dirichlet(key, 10**5),
    lambda: jt.envs.riverswim(10**9),
    lambda: jt.envs.deepsea(10**5),
    lambda: jt.MDP.from_transitions(hub, storage="sparse"),
    lambda: jt.solve_finite_horizon(big, 10**6),
    lambda: jt.diameter(big),
    lambda: jt.rollout(river, [0] * 6, key, 10**6, batch=10**6),
    lambda: jt.simulate(agent, river, key, steps=2 * 10**9 + 1),
    lambda: jt.simulate(agent, river, key, horizon=10**5, episodes=10**5),
    lambda: jt.simulate(agent, river, key, steps=10**9, checkpoints=10**8),
    lambda: jt.sweep({"r": river}, {"a": agent}, seeds=10**9, steps=10),
    lambda: jt.sweep({"r": river}, {"a": agent}, seeds=range(10**12), steps=10),
    lambda: jt.sweep({"r": river}, {"a": agent}, seeds=10**6, steps=10**6, checkpoints=10**4),
    lambda: jt.Study(envs="garnet:count=1e9", agents="random", seeds=1, steps=1),
    lambda: jt.Study(envs="forest", agents={"name": "ucrl2", "scale": range(10**9)}, seeds=1, steps=1),
]:
    with pytest.raises(ValueError, match=r"limit is|hold at most|from \\d+ to [\\d,]+, not"):
        call()
"""
    subprocess.run([sys.executable, "-c", script], check=True)
