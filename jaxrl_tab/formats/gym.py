"""Gymnasium's toy-text environments as models, and models as environments."""

import collections
import copy
from typing import Any

import numpy as np

from jaxrl_tab import checks
from jaxrl_tab.mdp import MDP, require_single

TERMINAL = "terminal"
_PROBE_STEPS = 20_000
_PROBE_RESETS = 500
_FALSE_ALARM = 1e-12


def require_gymnasium() -> Any:
    """The gymnasium module, or an error that says how to install it."""
    try:
        import gymnasium
    except ImportError:
        raise ImportError("this needs Gymnasium: pip install gymnasium, or install jaxrl_tab's extra [gym]") from None
    return gymnasium


def from_gymnasium(env: Any, **options: Any) -> MDP:
    """The model in an environment's table `unwrapped.P`, with its start distribution.

    States keep their indices. A transition flagged `terminated` pays its reward and nothing after: unless the
    state that it enters already absorbs and pays 0, it leads to an extra last state, "terminal". A time limit
    is not part of the model; give it as the horizon.

    A copy of the environment is played for 20,000 steps, and refused if it strays from its table.

    Args:
        env: A Gymnasium environment, wrapped or not.
        **options: As for `MDP.from_arrays`.
    """
    gymnasium = require_gymnasium()
    if not isinstance(env, gymnasium.Env):
        raise TypeError(f"expected a Gymnasium environment, as from gymnasium.make, not {type(env).__name__}")
    name, table = env.spec.id if env.spec else type(env.unwrapped).__name__, getattr(env.unwrapped, "P", None)
    spaces = env.observation_space, env.action_space
    if table is None or not all(isinstance(space, gymnasium.spaces.Discrete) and space.start == 0 for space in spaces):
        raise ValueError(f"{name} is not tabular: it needs Discrete spaces that start at 0, and a table unwrapped.P")
    if getattr(env.unwrapped, "fickle_passenger", False):
        raise ValueError(f"{name} differs from its table: the fickle passenger is not in it")
    n_states, n_actions = (int(space.n) for space in spaces)
    try:
        rows = [(s, a, *outcome) for s in range(n_states) for a in range(n_actions) for outcome in table[s][a]]
        rows = [(s, a, int(to), float(p), float(reward), bool(ends)) for s, a, p, to, reward, ends in rows if p != 0]
    except (LookupError, TypeError, ValueError) as error:
        raise ValueError(
            f"{name}: P[s][a] must list (probability, next state, reward, terminated): {error!r}"
        ) from None
    initial = _probe(name, env, rows, n_states)

    lively = {s for s, _, to, _, reward, _ in rows if to != s or reward != 0}
    redirected = [(s, a, TERMINAL if ends and to in lively else to, p, reward) for s, a, to, p, reward, ends in rows]
    extra = [TERMINAL] if any(row[2] == TERMINAL for row in redirected) else []
    redirected += [(state, a, state, 1.0, 0.0) for state in extra for a in range(n_actions)]
    order = {"state_names": [*range(n_states), *extra], "action_names": range(n_actions)}
    return MDP.from_transitions(redirected, **order | {"initial": np.pad(initial, (0, len(extra)))} | options)


def to_gymnasium(mdp: MDP, horizon: int | None = None) -> Any:
    """A model as a Gymnasium environment, truncated after `horizon` steps if one is given.

    It terminates in states that absorb and pay 0. `info["action_mask"]` marks the allowed actions; any other
    is replaced by the first allowed one, and `info["action"]` says which was played.
    """
    require_gymnasium()
    from jaxrl_tab.formats.gym_env import ModelEnv

    return ModelEnv(require_single(mdp), None if horizon is None else checks.count("horizon", horizon))


def _probe(name: str, original: Any, rows: list[tuple], n_states: int) -> np.ndarray:
    """Play a copy at random, compare what happens with the table, and return the start distribution."""
    from scipy.special import bdtr, bdtrc

    env, generator = copy.deepcopy(original), np.random.default_rng(0)
    env.unwrapped.render_mode = None
    env.reset(seed=0)
    seen: dict[tuple, int] = collections.Counter(("reset", None, (int(env.reset()[0]),)) for _ in range(_PROBE_RESETS))
    initial = getattr(env.unwrapped, "initial_state_distrib", None)
    if initial is None:
        if len(seen) > 1:
            raise ValueError(f"{name} starts at random, but has no initial_state_distrib")
        initial = np.arange(n_states) == next(iter(seen))[2][0]
    initial = np.asarray(initial, float)

    state, _ = env.reset()
    for action in generator.integers(env.action_space.n, size=_PROBE_STEPS).tolist():
        following, reward, terminated, truncated, _ = env.step(action)
        seen[int(state), action, (int(following), float(reward), bool(terminated))] += 1
        state = env.reset()[0] if terminated or truncated else following

    chances: dict[tuple, float] = collections.defaultdict(float)
    chances.update({("reset", None, (s,)): p for s, p in enumerate(initial)})
    for s, a, to, p, reward, ends in rows:
        chances[s, a, (to, reward, ends)] += p
    tries: dict[tuple, int] = collections.Counter()
    for event, times in seen.items():
        tries[event[:2]] += times
    for event in dict.fromkeys([*seen, *chances]):
        times, n, p = seen[event], tries[event[:2]], min(chances[event], 1)
        if n and min(bdtr(times, n, p), bdtrc(times - 1, n, p)) < _FALSE_ALARM:
            where = (
                "on reset, state"
                if event[1] is None
                else f"in state {event[0]}, action {event[1]}, (next state, reward, terminated) ="
            )
            raise ValueError(
                f"{name} differs from its table: {where} {event[2]} came {times} times in {n}, "
                f"but has probability {p:g}"
            )
    return initial
