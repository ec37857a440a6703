"""Every agent, solver and command, cold and warm, on a small and a large input that no race uses."""

import functools
from collections.abc import Callable, Iterator
from typing import Any

import jax
import numpy as np
import optax
import yaml
from sandbox import Sandbox
from timing import Row, Settings, seconds, size_of

import jaxrl_tab as jt

_SMALL, _LARGE = "inventory", "lower-bound:n_states=120,n_actions=5"
_ADAM = optax.adam(0.1)
_SLOW_AGENTS = "tsde", "mbie-eb", "imedrl"  # They plan every few steps, so their runs are shorter.

_SOLVERS: dict[str, Callable[[jt.MDP, np.ndarray], Any]] = {
    "solve_average": lambda mdp, _: jt.solve_average(mdp),
    "solve_discounted": lambda mdp, _: jt.solve_discounted(mdp, 0.99),
    "solve_finite_horizon": lambda mdp, _: jt.solve_finite_horizon(mdp, 100),
    "solve_total": lambda mdp, _: jt.solve_total(mdp),
    "evaluate_average": jt.evaluate_average,
    "evaluate_discounted": lambda mdp, policy: jt.evaluate_discounted(mdp, policy, 0.99),
    "evaluate_finite_horizon": lambda mdp, policy: jt.evaluate_finite_horizon(mdp, policy, 100),
    "evaluate_total": jt.evaluate_total,
    "occupancy": jt.occupancy,
    "action_gaps": lambda mdp, _: jt.action_gaps(mdp),
    "diameter": lambda mdp, _: jt.diameter(mdp),
    "policy_gradient": lambda mdp, _: jt.policy_gradient(
        mdp, np.zeros(mdp.allowed.shape), _ADAM, steps=20, discount=0.99
    ),
}


def everything(settings: Settings) -> Iterator[Row]:
    with Sandbox.temporary() as box:
        yield from _agents(settings, box)
        yield from _solvers(settings)
        for model, seeds in [] if settings.quick else [(_SMALL, 8), (_LARGE, 128)]:
            yield from _commands(settings, box, model, seeds)


def _row(work: str, cold: float, warm: float) -> Row:
    return {"work": work, "cold_seconds": cold, "seconds": warm}


def _agents(settings: Settings, box: Sandbox) -> Iterator[Row]:
    """The first and the second sweep of a fresh process."""
    cases = [
        (name, setting, model)
        for name, kind in jt.agents.CATALOGUE.items()
        for setting in kind.settings
        for model in (_SMALL, _LARGE)
    ]
    for name, setting, model in [("q-learning", "average", _SMALL)] if settings.quick else cases:
        steps = 100 if settings.quick else 2000 if name in _SLOW_AGENTS else 10**5
        length = {"steps": steps} if setting == "average" else {"horizon": 20, "episodes": 500}
        if settings.wants(work := f"{name}, {model.split(':')[0]}, {size_of(4, length)}"):
            yield _row(work, *box.study({"envs": [model], "agents": [name], "seeds": 4} | length, calls=2)())


def _solvers(settings: Settings) -> Iterator[Row]:
    """In this process, after JAX has forgotten its programs."""
    for name, solve in [] if settings.quick else _SOLVERS.items():
        # A diameter costs a solve for each state.
        for n_states in 12, 300 if name == "diameter" else 3000:
            if settings.wants(work := f"{name}, Garnet({n_states}, 3, 3)"):
                mdp = jt.envs.garnet(jax.random.key(settings.seed), n_states, 3, 3)
                mdp = _ending(mdp) if name.endswith("total") else mdp
                job = functools.partial(solve, mdp, np.zeros(mdp.n_states, int))
                jax.clear_caches()
                yield _row(work, seconds(job), seconds(job))


def _ending(mdp: jt.MDP) -> jt.MDP:
    """The model in which every hundredth state absorbs and pays nothing, with costs so that totals are finite."""
    p, r = mdp.to_arrays()
    ends = np.arange(0, mdp.n_states, 100)
    p[ends], r[ends] = 0, 0
    p[ends, :, ends] = 1
    return jt.MDP.from_arrays(p, -r)


def _commands(settings: Settings, box: Sandbox, model: str, seeds: int) -> Iterator[Row]:
    """Whole processes: with an empty cache, and again with what that left in it."""
    label = model.split(":")[0]
    study = box.folder / f"{label}.yaml"
    study.write_text(yaml.dump({"envs": [model], "agents": ["ucrl2b", "psrl"], "seeds": seeds, "steps": 10**5}))
    run = "run", "--env", model, "--steps", 10**5, "--seeds", seeds, "--agent"
    shards, results = ([box.folder / f"{label}-{kind}{i}.nc" for i in range(2)] for kind in ("shard", "result"))
    makers = {path: ("sweep", study, "--shard", f"{i}/2") for i, path in enumerate(shards)}
    makers |= {path: (*run, agent) for path, agent in zip(results, ("ucrl2b", "psrl"), strict=True)}
    commands = [
        ("list",),
        ("solve", model),
        (*run, "ucrl2b", "--out", "out.nc"),
        ("sweep", study, "--out", "out.nc"),
        ("merge", *shards, "--out", "out.nc"),
        ("join", *results, "--out", "out.nc"),
        ("report", results[0]),
        ("plot", results[0], "--out", "out.png"),
    ]
    for arguments in commands:
        if settings.wants(work := f"jaxrl-tab {arguments[0]}, {label}"):
            for path in makers:
                if path in arguments and not path.exists():
                    box.command(*makers[path], "--out", path, cache="inputs")()
            job = box.command(*arguments, cache=f"{label}-{arguments[0]}")
            yield _row(work, seconds(job), seconds(job))
