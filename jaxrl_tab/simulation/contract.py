"""The contract that every agent must keep, as checks that explain themselves."""

import concurrent.futures
import dataclasses
import functools
import time
from collections.abc import Callable, Iterable, Iterator
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Bool, Int, PyTree

from jaxrl_tab.agents.base import Agent
from jaxrl_tab.mdp import MDP, Model, Staged, require_one
from jaxrl_tab.primitives import backends
from jaxrl_tab.simulation import driver, sampler
from jaxrl_tab.simulation.methods import Methods
from jaxrl_tab.simulation.narrow_counters import LONG_STEPS, narrow_counters
from jaxrl_tab.simulation.reference import Reference, as_edited
from jaxrl_tab.simulation.run import Setup
from jaxrl_tab.simulation.schedule import Schedule, check_rewards

_SEEDS = 200  # Enough to tell two laws of visits apart.
_SEEDS_ON_A_GIVEN_MODEL = 4
_STEPS, _HORIZON = 300, 4
_GROWTH = 4  # From each try at a long run to the next.
_WORK = 2**20  # For one try. It takes UCRL2 to the end, and a step agent through a million steps.
_SECONDS = 2  # A try that is slower is the last.
_STANDARD_ERRORS = 5  # A sound agent fails by chance about once in 200,000 checks.
_TRANSITIONS = [
    [[0.5, 0.5, 0], [1, 0, 0], [0, 0.25, 0.75]],
    [[0, 0.5, 0.5], [0.75, 0, 0.25], [0, 1, 0]],
    [[0.5, 0, 0.5], [0, 0.25, 0.75], [1, 0, 0]],
]
_REWARDS = np.array([[1, 0.25, 0], [0.5, 0.125, 1], [0.75, 1, 0.25]])
_ALLOWED = np.array([[0, 1, 1], [1, 1, 0], [1, 0, 1]], bool)


def check_agent(agent: Agent, mdp: Model | None = None) -> list[str]:
    """Check that an agent keeps the simulator's rules, in each setting that it declares, and explain any failure.

    The checks are: `jit`, `vmap`, a long run, allowed actions, reward ranges, a model with one state and one action,
    and sparse against dense storage. They show that an agent runs soundly, not that it learns.

    The long run lasts 1e12 steps if the agent's phases allow that within seconds, and otherwise as many as they do.

    Args:
        agent: An instance of your agent.
        mdp: A model to use in place of the suite's own. The checks that need other models are then left out.

    Returns:
        The names of the checks, which have all passed.

    Raises:
        AssertionError: With an explanation of every failure.

    Examples:
        >>> jt.check_agent(jt.agents.OptimisticQLearning(), jt.envs.riverswim())
        ['average: runs under jit', 'average: runs under vmap', 'average: lasts through a long run']
    """
    settings = getattr(agent, "settings", ("average",))
    if not (settings and set(settings) <= {"average", "episodic"}):
        raise AssertionError(f'settings must be a tuple of "average" and/or "episodic", not {settings!r}')
    model = _model() if mdp is None else require_one(mdp).validated().on_host()
    seeds, suite = (_SEEDS, _CHECKS | _CHECKS_ON_VARIANTS) if mdp is None else (_SEEDS_ON_A_GIVEN_MODEL, _CHECKS)
    verdicts: dict[str, Exception | None] = {}
    for setting in ("episodic",) if isinstance(model, Staged) else settings:
        horizon = None if setting == "average" else getattr(model, "horizon", _HORIZON)
        trial = _Trial(agent, model, horizon, seeds, backends.current())
        trial.schedule(_STEPS).check(agent)
        trial.schedule(_STEPS).check_model(model)
        check_rewards(agent, model)
        verdicts |= {f"{setting}: {name}": error for name, error in _run_suite(trial, suite).items()}
    if failures := {name: error for name, error in verdicts.items() if error}:
        report = "\n".join(f"- {name}: {_explain(error)}" for name, error in failures.items())
        cause = next(iter(failures.values()))
        raise AssertionError(f"{type(agent).__name__} breaks the contract:\n{report}") from cause
    return list(verdicts)


def _run_suite(trial: "_Trial", suite: dict[str, "_Check"]) -> dict[str, Exception | None]:
    """What each check raised, or `None` if it passed. If the agent does not run at all, only that is told."""
    device = jax.config.values["jax_default_device"]

    def verdict(check: _Check) -> Exception | None:
        try:
            with jax.default_device(device):
                check(trial)
        except Exception as error:  # The agent is the user's code, and may raise anything.
            return error
        return None

    # The long run's program takes about as long to compile as all the others, so it has a thread of its own.
    with concurrent.futures.ThreadPoolExecutor(1) as pool:
        long = {name: pool.submit(verdict, check) for name, check in suite.items() if check in (_runs, _lasts)}
        short = {name: verdict(check) for name, check in suite.items() if name not in long}
    verdicts = {name: short[name] if name in short else long[name].result() for name in suite}
    first = next(iter(suite))
    return {first: verdicts[first]} if verdicts[first] else verdicts


class _Ending(NamedTuple):
    time: Int[Array, " *seeds"]
    visits: Int[Array, "*seeds S A"]
    agent_state: PyTree
    illegal: Bool[Array, " *seeds"]
    failures: Int[Array, " *seeds"]


@dataclasses.dataclass
class _Trial:
    """An agent in one setting. Times are traced, so the short run and the long ones share a program."""

    agent: Agent
    mdp: Model
    horizon: int | None
    seeds: int
    backend: backends.Backend

    def schedule(self, steps: int) -> Schedule:
        if self.horizon is None:
            return Schedule.of(steps, None, None, 1)
        return Schedule.of(None, self.horizon, max(steps // self.horizon, 1), 1)

    def visits(self, mdp: Model) -> Array:
        """Of many short runs."""
        return next(self.endings(mdp, _STEPS, [_STEPS], batch=True)).visits

    def endings(self, mdp: Model, steps: int, stops: Iterable[int], batch: bool = False) -> Iterator[_Ending]:
        """Play a run of so many steps to each stop, if `_WORK` suffices, with the checks that every run must pass."""
        schedule = self.schedule(steps)
        methods = Methods.of(self.agent, mdp, schedule, "auto", self.backend)._replace(lanes=False)
        solve = Reference.of if self.agent.is_told_solution else Reference.blank  # Nothing here reads the regret.
        reference = solve(mdp, self.schedule(_STEPS))
        edited = as_edited(self.agent, mdp, schedule, methods)  # It traces the agent, so it is made only once.
        with jax.enable_x64(True):
            setup = reference.setup(self.agent, mdp, sampler.build(mdp), schedule, None, methods)
        words = np.random.default_rng(0).integers(2**32, size=(self.seeds, 3, 2), dtype=np.uint32)
        for stop in stops:
            stop += -stop % (self.horizon or 1)  # Whole episodes.
            with jax.enable_x64(True), edited:
                ending = _many_runs(setup, words, stop) if batch else _one_run(setup, words[0], stop)
            yield _checked(ending)


def _checked(ending: _Ending) -> _Ending:
    ending = jax.device_get(ending)
    with_nan = [
        f"state{jax.tree_util.keystr(path)}"
        for path, leaf in jax.tree.leaves_with_path(ending.agent_state)
        if jnp.issubdtype(leaf.dtype, jnp.floating) and np.isnan(leaf).any()
    ]
    nan_advice = "look for 0 / 0 at untried pairs, and for arithmetic on the -inf of actions that are not allowed"
    faults = {
        "it chose an action that is not allowed, or no distribution; mask with task.allowed": ending.illegal.any(),
        f"its state holds NaN, in {', '.join(with_nan)}; {nan_advice}": with_nan,
        "its planner did not converge; look for NaN in its inputs": ending.failures.any(),
    }
    for fault, is_found in faults.items():
        steps = int(ending.time.max())
        late = f" (only after many steps, at most {steps:,}, so look for an overflow too)" if steps > _STEPS else ""
        _require(not is_found, fault + late)
    return ending


def _model(shift: float = 0, stretch: float = 1, allowed: np.ndarray | None = None, storage: str = "sparse") -> MDP:
    rewards, ends = shift + stretch * _REWARDS, (shift, shift + stretch)
    return MDP.from_arrays(
        _TRANSITIONS, rewards, reward_noise="bernoulli", reward_range=ends, allowed=allowed, storage=storage
    )


def _require(condition: object, message: str) -> None:
    if not condition:
        raise AssertionError(message)


def _runs(trial: _Trial) -> None:
    next(trial.endings(trial.mdp, LONG_STEPS, [_STEPS]))


def _batches(trial: _Trial) -> None:
    same = (trial.visits(trial.mdp) == trial.visits(trial.mdp)).all()
    _require(same, "the same keys gave other runs; take all randomness from the key, and keep all state in the state")


def _lasts(trial: _Trial) -> None:
    stops = [_STEPS]
    while stops[-1] < LONG_STEPS:
        stops.append(min(stops[-1] * _GROWTH, LONG_STEPS))
    times, states, clock = [], [], time.perf_counter()
    for stop, ending in zip(stops, trial.endings(trial.mdp, LONG_STEPS, stops), strict=True):
        times.append(int(ending.time))
        states.append(ending.agent_state)
        if ending.time < stop or (stop > _STEPS and time.perf_counter() - clock > _SECONDS):
            break
        clock = time.perf_counter()
    found = narrow_counters(times, states)
    _require(not found, f"{'; '.join(found)}; give it the dtype int or float, which has 64 bits")


def _reward_ranges(trial: _Trial) -> None:
    trial.visits(_model(-300, 1024))
    same = (trial.visits(_model()) == trial.visits(_model(shift=-3))).all()
    _require(
        same, "adding a constant to every reward changed its actions; it observes rewards already mapped to [0, 1]"
    )


def _same_law(trial: _Trial) -> None:
    sparse, dense = trial.visits(_model()), trial.visits(_model(storage="dense"))
    error = np.sqrt((sparse.var(0) + dense.var(0)) / _SEEDS)
    alike = (abs(sparse.mean(0) - dense.mean(0)) <= _STANDARD_ERRORS * error).all()
    _require(alike, "it acts differently on one model stored sparse and dense; use only the public statistics")


_Check = Callable[[_Trial], object]
_CHECKS: dict[str, _Check] = {
    "runs under jit": _runs,
    "runs under vmap": _batches,
    "lasts through a long run": _lasts,
}
_CHECKS_ON_VARIANTS: dict[str, _Check] = {
    "handles actions that are not allowed": lambda trial: trial.visits(_model(allowed=_ALLOWED)),
    "handles any reward range": _reward_ranges,
    "handles one state and one action": lambda trial: trial.visits(MDP.from_arrays([[[1]]], [[0.25]])),
    "acts alike on sparse and dense models": _same_law,
}


def _play(setup: Setup, words: Array, stop: Array) -> _Ending:
    run = driver.play(setup, driver.start(setup, words, 1), jnp.int64(stop)[None], _WORK).run
    jax.eval_shape(driver.learned_policy, setup, run)
    return _Ending(run.time, driver.visits_to_pairs(setup, run), run.agent_state, run.illegal, run.failures)


# These runs are over so soon that optimising their code would take most of the time.
_jit = functools.partial(jax.jit, compiler_options={"xla_backend_optimization_level": 0})
_one_run, _many_runs = _jit(_play), _jit(jax.vmap(_play, (None, 0, None)))


def _explain(error: Exception) -> str:
    if isinstance(error, jax.errors.ConcretizationTypeError | jax.errors.TracerIntegerConversionError):
        return (
            "it uses a traced number in Python (an if, a loop, int() or a shape); use jnp.where or lax.cond, or "
            "declare it with parameter(..., static=True)"
        )
    if isinstance(error, jax.errors.TracerArrayConversionError):
        return "it hands a traced array to NumPy; use jax.numpy"
    first_line = str(error).split("\n")[0]
    if isinstance(error, TypeError) and "None" in first_line:
        first_line += '. If that None is task.horizon, give the class settings = ("episodic",)'
    return first_line if isinstance(error, AssertionError | ValueError) else f"{type(error).__name__}: {first_line}"
