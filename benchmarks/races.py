"""UCRL2 and its relatives, the solvers and the README's command, each against the fastest alternative."""

import dataclasses
import functools
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

import jax
import numpy as np
from opponents import ucrl2 as compiled
from opponents.baseline import load_baseline
from sandbox import Sandbox
from timing import Row, Settings, race, sweep_of

import jaxrl_tab as jt

_DISCOUNT, _TOLERANCE = 0.95, 1e-6
_assert_close = functools.partial(np.testing.assert_allclose, rtol=0, atol=_TOLERANCE)


@functools.cache
def baselines(path: Path | None) -> dict[str, Any]:
    return {"numba": compiled.ucrl2} | ({path.stem: load_baseline(path)} if path else {})


def numba_ucrl2(settings: Settings, mdp: jt.MDP, seeds: int, steps: int) -> dict[str, Callable[[], Any]]:
    return {
        name: functools.partial(run, *mdp.to_arrays(), seeds, steps)
        for name, run in baselines(settings.baseline).items()
    }


def ucrl2(settings: Settings) -> Iterator[Row]:
    rng = np.random.default_rng(settings.seed)

    def river(n_states: int) -> tuple[str, jt.MDP]:
        return f"RiverSwim-{n_states}", jt.envs.riverswim(n_states, "bernoulli")

    def garnet(least: int, most: int) -> tuple[str, jt.MDP]:
        shape = int(rng.integers(least, most + 1)), int(rng.integers(2, 6)), int(rng.integers(2, 7))
        model = jt.envs.garnet(jax.random.key(settings.seed), *shape, reward_noise="bernoulli")
        return f"fresh Garnet{shape}", model

    cases = [
        (garnet(7, 10), 128, 10**6, 2),
        (river(25), 16, 10**7, 2),
        (garnet(26, 50), 16, 10**7, 2),
        (garnet(100, 150), 16, 10**7, 1),
        (garnet(151, 200), 8, 10**7, 1),
        (river(6), 1000, 10**5, 1),
    ]
    for (name, mdp), seeds, steps, target in [(river(6), 4, 10**4, 2)] if settings.quick else cases:
        ours = sweep_of(jt.agents.UCRL2(), mdp, seeds, steps=steps)
        yield from race(
            settings, f"UCRL2, {name}, {seeds} x {steps:.0e}", target, ours, numba_ucrl2(settings, mdp, seeds, steps)
        )


def other_agents(settings: Settings) -> Iterator[Row]:
    river, (seeds, steps) = jt.envs.riverswim(), (2, 10**4) if settings.quick else (32, 10**7)
    own = {"our UCRL2": sweep_of(jt.agents.UCRL2(), river, seeds, steps=steps)}
    for agent in jt.agents.PSRL(), jt.agents.UCRL2B(), jt.agents.RMaxE():
        length = {"steps": steps} if "average" in agent.settings else {"horizon": 20, "episodes": steps // 20}
        work = f"{type(agent).__name__}, RiverSwim-6, {seeds} x {steps:.0e}"
        yield from race(settings, work, 1 / 1.5, sweep_of(agent, river, seeds, **length), own)

    seeds, steps = (2, 10**4) if settings.quick else (256, 10**6)
    ours = sweep_of(jt.agents.RMaxE(), river, seeds, horizon=20, episodes=steps // 20)
    yield from race(
        settings,
        f"RMaxE, {seeds} x {steps // 20} episodes, against UCRL2",
        1,
        ours,
        numba_ucrl2(settings, river, seeds, steps),
    )


def solvers(settings: Settings) -> Iterator[Row]:
    """All in float64, on models already in each solver's own form, and all checked to the same accuracy."""
    with jax.enable_x64(True):
        yield from _dense_batch(settings, 10 if settings.quick else 1000)
        for n_states in [100] if settings.quick else [2000, 100_000]:
            yield from _large_garnet(settings, n_states)


def _dense_batch(settings: Settings, count: int) -> Iterator[Row]:
    work = f"{count} dense MDPs of 20 x 4, discounted"
    if not settings.wants(work):
        return
    from quantecon.markov import DiscreteDP

    models = jax.vmap(lambda key: jt.envs.dirichlet(key, 20, 4))(jax.random.split(jax.random.key(settings.seed), count))
    programs = [
        DiscreteDP(r, p, _DISCOUNT)
        for p, r in zip(np.asarray(models.probabilities), np.asarray(models.mean_rewards), strict=True)
    ]
    solve = jax.jit(jax.vmap(lambda mdp: jt.solve_discounted(mdp, _DISCOUNT, tolerance=_TOLERANCE).values))

    def one_by_one() -> list[np.ndarray]:
        return [program.solve("policy_iteration").v for program in programs]

    yield from race(settings, work, 4, lambda: solve(models), {"QuantEcon": one_by_one}, check=_assert_close)


def _large_garnet(settings: Settings, n_states: int) -> Iterator[Row]:
    work = f"Garnet({n_states}, 10, 10), discounted"
    if not settings.wants(work):
        return
    import mdpsolver
    import scipy.sparse
    from quantecon.markov import DiscreteDP

    mdp = jt.envs.garnet(jax.random.key(settings.seed), n_states, 10, 10)
    probabilities, next_state, rewards = map(np.asarray, (mdp.probabilities, mdp.next_states, mdp.mean_rewards))
    matrix = scipy.sparse.csr_matrix(
        (probabilities.ravel(), next_state.ravel(), np.arange(0, probabilities.size + 1, 10)), (10 * n_states, n_states)
    )
    program = DiscreteDP(rewards.ravel(), matrix, _DISCOUNT, *np.divmod(np.arange(10 * n_states), 10))
    peer, zeros, first = mdpsolver.model(), [0.0] * n_states, [0] * n_states
    peer.mdp(
        discount=_DISCOUNT,
        rewards=rewards.tolist(),
        tranMatProbs=probabilities.tolist(),
        tranMatColumns=next_state.tolist(),
    )

    def check(ours: Any, by_quantecon: np.ndarray, _: None) -> None:
        truth = program.solve("modified_policy_iteration", epsilon=1e-10).v
        for answer in ours, by_quantecon, peer.getValueVector():
            _assert_close(answer, truth)

    others = {
        "QuantEcon": lambda: program.solve("modified_policy_iteration", epsilon=2 * _TOLERANCE).v,
        # Without a start it would go on from its previous answer.
        "mdpsolver": lambda: peer.solve(tolerance=_TOLERANCE, initValueVector=zeros, initPolicy=first),
    }
    yield from race(
        settings, work, 2, lambda: jt.solve_discounted(mdp, _DISCOUNT, tolerance=_TOLERANCE).values, others, check=check
    )


def extended(settings: Settings) -> Iterator[Row]:
    rng = np.random.default_rng(settings.seed)
    solve = jax.jit(jax.vmap(lambda p, r, radius: jt.extended_value_iteration(p, r, radius, 0.0, 1e-4).gain))
    for n_states, count in [(10, 4)] if settings.quick else [(10, 2000), (50, 200), (200, 32)]:
        p = rng.dirichlet(np.full(n_states, 0.3), (count, n_states, 4))
        arrays = [x.astype(np.float32) for x in (p, rng.random(p.shape[:3]), 0.5 * rng.random(p.shape[:3]))]
        ours = functools.partial(solve, *jax.device_put(arrays))
        theirs = functools.partial(compiled.extended_value_iteration, *arrays, 1e-4)
        work, check = (
            f"Extended value iteration, {count} x {n_states} states",
            functools.partial(_assert_close, atol=2e-4),
        )
        yield from race(settings, work, 2, ours, {"numba": theirs}, check=check)


def processes(settings: Settings) -> Iterator[Row]:
    settings = dataclasses.replace(settings, repeats=1)
    seeds, steps = ("4", "1000") if settings.quick else ("256", "1000000")
    with Sandbox.temporary() as box:
        river, model = jt.envs.riverswim(), box.folder / "river.npz"
        np.savez(model, *river.to_arrays(), jt.solve_average(river).gain[0])
        script = "-m", "opponents.readme_job", model, seeds, steps
        others = {"numba": box.python(*script)}
        if settings.baseline:
            others[settings.baseline.stem] = box.python(*script, settings.baseline.resolve())
        job = f"run --env riverswim --agent ucrl2 --seeds {seeds} --steps {steps} --out run.nc --plot run.png".split()
        if not settings.quick:
            yield from race(settings, "The README's command, first time", 1, box.command(*job), others)
        yield from race(settings, "The README's command, after that", 2, box.command(*job, cache="kept"), others)
        importing = {"import jax": box.python("-c", "import jax")}
        yield from race(settings, "jaxrl-tab --help", 1, box.command("--help"), importing)


ALL = {function.__name__: function for function in (ucrl2, other_agents, solvers, extended, processes)}
