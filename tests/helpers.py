import os
import subprocess
import sys

import jax
import numpy as np

import jaxrl_tab as jt
from jaxrl_tab.cli import solving


def deterministic(following, rewards, **options):
    """A model from next[s][a]."""
    return jt.MDP.from_arrays(np.eye(len(following))[np.array(following)], rewards, **options)


def random_arrays(rng, kind="sparse", n_states=5, n_actions=2):
    """P, R and allowed, with two successors for each pair: "sparse", "periodic" or "multichain"."""
    p = np.zeros((n_states, n_actions, n_states))
    for s, a in np.ndindex(n_states, n_actions):
        pool = np.arange(n_states)
        if kind == "periodic":
            pool = pool[pool % 2 != s % 2]
        if kind == "multichain" and s >= 2:
            pool = pool[2:3] if s == 2 else pool[3:]
        np.add.at(p[s, a], rng.choice(pool, 2), rng.dirichlet([1, 1]) * 0.9 + 0.05)
    allowed = rng.random((n_states, n_actions)) < 0.8
    allowed[np.arange(n_states), rng.integers(n_actions, size=n_states)] = True
    return p, rng.uniform(-1, 2, (n_states, n_actions)), allowed


def keys(count, seed=0):
    return jax.random.split(jax.random.key(seed), count)


def assert_same_mean(ours, theirs, errors=4.5):
    """Two samples, along their first axis, agree within sampling error."""
    ours, theirs = np.asarray(ours, float), np.asarray(theirs, float)
    error = np.sqrt(ours.var(0, ddof=1) / len(ours) + theirs.var(0, ddof=1) / len(theirs))
    assert (abs(ours.mean(0) - theirs.mean(0)) <= errors * error + 1e-6).all(), (ours.mean(0), theirs.mean(0), error)


def solve_command(model, *, as_json=False, **asked):
    """`jaxrl-tab solve` in this process. True if it converged."""
    question = solving.Question(None, None, is_total=False, with_hardness=False, method="auto", max_iterations=None)
    return solving.solve(str(model), question._replace(**asked), as_json=as_json, plot=None, overwrite=False)


def start_command(*arguments, cwd=None, **environment):
    command = [sys.executable, "-m", "jaxrl_tab", *map(str, arguments)]
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "text": True}
    return subprocess.Popen(command, cwd=cwd, env=os.environ | environment, **pipes)


def finish(process):
    out, err = process.communicate(timeout=300)
    assert process.returncode == 0, err
    return out
