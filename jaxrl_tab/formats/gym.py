"""Gymnasium's toy-text environments as models, and models as environments."""

import copy
from collections import Counter, defaultdict
from collections.abc import Hashable, Iterable, Mapping
from types import ModuleType
from typing import TYPE_CHECKING, Any, NamedTuple

import jax
import numpy as np
from numpy.typing import ArrayLike

from jaxrl_tab import checks
from jaxrl_tab.mdp import MDP, labels, require_single
from jaxrl_tab.mdp.starts import Start

if TYPE_CHECKING:
    import gymnasium

TERMINAL = "terminal"
# How long an environment is played to compare it with its table. More would find rarer differences, but slow loading.
_PROBE_STEPS = 20_000
_PROBE_RESETS = 500
# A count that is less likely than this shows a difference. Thousands are tested, and none should fail by luck.
_FALSE_ALARM = 1e-12


class _Row(NamedTuple):
    """One outcome of a table, with states and actions by name."""

    state: str
    action: str
    probability: float
    next_state: str
    reward: float
    terminated: bool


class _Table(NamedTuple):
    """What an environment or a bare table says."""

    rows: list[_Row]
    states: list[str]
    actions: list[str]
    initial: np.ndarray | None


def require_gymnasium() -> ModuleType:
    """The gymnasium module, or an error that says how to install it."""
    try:
        import gymnasium
    except ImportError:
        raise ImportError("this needs Gymnasium: pip install gymnasium, or install jaxrl_tab's extra [gym]") from None
    return gymnasium


def from_gymnasium(
    env: "gymnasium.Env | Mapping | list | tuple",
    *,
    initial: Start | None = None,
    reward_noise: str = "none",
    reward_std: ArrayLike | None = None,
    reward_range: ArrayLike | None = None,
    state_names: Iterable[Hashable] | None = None,
    action_names: Iterable[Hashable] | None = None,
    normalize: bool = False,
    storage: str = "auto",
) -> MDP:
    """The model in an environment's table `P`, with its start distribution, or in such a table alone.

    States keep their indices. A transition flagged `terminated` pays its reward and nothing after: unless the
    state that it enters already absorbs and pays 0, it leads to an extra last state, "terminal". A time limit
    is not part of the model; give it as the horizon.

    A copy of the environment is played at random for 20,000 steps, and refused if it strays from its table, as it
    does under a wrapper that changes rewards or actions. A difference that random play never reaches goes unseen.

    The keywords are those of `MDP.from_arrays`. `initial` and `state_names` need not mention the extra state.

    Args:
        env: A Gymnasium environment, wrapped or not; the outermost `P` counts. Or a bare table,
            `{state: {action: [(probability, next state, reward, terminated)]}}`.
        initial: The start. The default is the environment's own, or a bare table's first state.
        reward_noise: "none", "bernoulli" or "gaussian".
        reward_std: The standard deviation of Gaussian noise.
        reward_range: The bounds on rewards that learners are told.
        state_names: A name for each state.
        action_names: A name for each action.
        normalize: Rescale probabilities however far from 1 they sum.
        storage: "auto", "sparse" or "dense".

    Returns:
        The model.

    Raises:
        ValueError: If the environment is not tabular or strays from its table, or the table is malformed.
        TypeError: If `env` is neither an environment nor a table.

    Examples:
        >>> import gymnasium
        >>> lake = jt.from_gymnasium(gymnasium.make("FrozenLake-v1"))
        >>> print(lake.n_states, f"{jt.solve_discounted(lake, 0.99).values[0]:.3f}")
        16 0.542
    """
    table = _read_bare_table(env) if isinstance(env, Mapping | list | tuple) else _read_environment(env)
    rows, added_states = _with_terminal_state(table)

    start: Any = table.initial if initial is None else initial
    if isinstance(start, list | np.ndarray | jax.Array) and np.shape(start) == (len(table.states),):
        start = np.pad(start, (0, len(added_states)))
    # The rows use the table's own names, so the user's names, and a start that may use them, are applied afterwards.
    model = MDP.from_transitions(
        [(row.state, row.action, row.next_state, row.probability, row.reward) for row in rows],
        initial=start if state_names is None else None,
        reward_noise=reward_noise,
        reward_std=reward_std,
        reward_range=reward_range,
        state_names=[*table.states, *added_states],
        action_names=table.actions,
        normalize=normalize,
        storage=storage,
    )
    if state_names is not None:
        names = list(state_names)
        if len(names) == len(table.states):
            names += added_states
        model = model.replace(state_names=names, initial=start)
    return model if action_names is None else model.replace(action_names=action_names)


def to_gymnasium(mdp: MDP, horizon: int | None = None) -> "gymnasium.Env":
    """A model as a Gymnasium environment, whose observations are the states' indices.

    It terminates in states that absorb and pay 0. `info["action_mask"]` marks the allowed actions; any other
    is replaced by the first allowed one, and `info["action"]` says which was played. The environment also has a
    table `P`. With Gaussian noise, `step` samples the reward and `P` lists its mean.

    Args:
        mdp: One model that never changes.
        horizon: The number of steps after which an episode is truncated. By default it never is.

    Returns:
        The environment.

    Raises:
        ImportError: If Gymnasium is not installed.

    Examples:
        >>> env = jt.to_gymnasium(jt.envs.riverswim(), horizon=20)
        >>> state, info = env.reset(seed=0)
        >>> next_state, reward, terminated, truncated, info = env.step(0)  # Swim left.
        >>> state, next_state, reward
        (0, 0, 0.005)
    """
    require_gymnasium()
    from jaxrl_tab.formats.gym_env import ModelEnv

    return ModelEnv(require_single(mdp).validated(), None if horizon is None else checks.count("horizon", horizon))


def _read_bare_table(table: Mapping | list | tuple) -> _Table:
    rows = _rows("the table", table)
    listed_states = [labels.id_text(state) for state, _ in _items(table)]
    states = labels.in_order(listed_states + [row.next_state for row in rows])
    return _Table(rows, states, actions=labels.in_order(row.action for row in rows), initial=None)


def _read_environment(env: Any) -> _Table:
    name, table = _name_and_table(env)
    n_states, n_actions = env.observation_space.n, env.action_space.n
    try:
        rows = _rows(name, [[table[state][action] for action in range(n_actions)] for state in range(n_states)])
    except (LookupError, TypeError) as error:
        raise ValueError(f"{name}: P[s][a] must exist for every state and action: {error!r}") from None
    initial = _probe(name, env, rows, n_states)
    return _Table(rows, labels.indices_as_text(n_states), labels.indices_as_text(n_actions), initial)


def _with_terminal_state(table: _Table) -> tuple[list[_Row], list[str]]:
    """Rows in which nothing is paid after a terminated step, and the state that was added for that, if any was."""
    moves_or_pays = {row.state for row in table.rows if row.next_state != row.state or row.reward != 0}
    terminal = TERMINAL
    while terminal in table.states:
        terminal += "_"
    rows = [
        row._replace(next_state=terminal) if row.terminated and row.next_state in moves_or_pays else row
        for row in table.rows
    ]
    if all(row.next_state != terminal for row in rows):
        return rows, []
    staying = [
        _Row(terminal, action, probability=1.0, next_state=terminal, reward=0.0, terminated=True)
        for action in table.actions
    ]
    return rows + staying, [terminal]


def _name_and_table(env: Any) -> tuple[str, Any]:
    gymnasium = require_gymnasium()
    if not isinstance(env, gymnasium.Env):
        raise TypeError(f"expected an environment from gymnasium.make, or its table P, not {type(env).__name__}")
    name, table = env.spec.id if env.spec else type(env.unwrapped).__name__, _attribute(env, "P")
    spaces = env.observation_space, env.action_space
    if table is None or not all(isinstance(space, gymnasium.spaces.Discrete) and space.start == 0 for space in spaces):
        raise ValueError(f"{name} is not tabular: it needs Discrete spaces that start at 0, and a table P")
    if getattr(env.unwrapped, "fickle_passenger", False):
        raise ValueError(f"{name} differs from its table: the fickle passenger is not in it")
    return name, table


def _attribute(env: "gymnasium.Env", name: str) -> Any:
    """The attribute of the outermost wrapper that has it, or else of the environment."""
    return env.get_wrapper_attr(name) if env.has_wrapper_attr(name) else None


def _items(table: Any) -> Iterable[tuple[Any, Any]]:
    return table.items() if isinstance(table, Mapping) else enumerate(table)


def _rows(name: str, table: Any) -> list[_Row]:
    """The outcomes that can happen in a table of dicts or lists. `name` is the table's, for errors."""
    rows, place = [], "P[s][a]"
    try:
        for state, by_action in _items(table):
            place = f"P[{state!r}][a]"
            for action, outcomes in _items(by_action):
                place = f"P[{state!r}][{action!r}]"
                for probability, next_state, reward, terminated in outcomes:
                    if terminated not in (True, False) or not isinstance(next_state, Hashable):
                        raise ValueError(f"it lists {(probability, next_state, reward, terminated)}")
                    if probability != 0:
                        row = _Row(
                            state=labels.id_text(state),
                            action=labels.id_text(action),
                            probability=float(probability),
                            next_state=labels.id_text(next_state),
                            reward=float(reward),
                            terminated=bool(terminated),
                        )
                        rows.append(row)
    except (TypeError, ValueError) as error:
        raise ValueError(f"{name}: {place} must list (probability, next state, reward, terminated): {error}") from None
    return rows


def _probe(name: str, original: Any, rows: list[_Row], n_states: int) -> np.ndarray:
    """Play a copy at random, compare what happens with the table, and return the start distribution."""
    env, generator = copy.deepcopy(original), np.random.default_rng(0)
    env.unwrapped.render_mode = None
    env.reset(seed=0)
    first_states = Counter(int(env.reset()[0]) for _ in range(_PROBE_RESETS))
    initial = _attribute(env, "initial_state_distrib")
    if initial is None:
        if len(first_states) > 1:
            raise ValueError(f"{name} starts at random, but has no initial_state_distrib")
        initial = np.arange(n_states) == next(iter(first_states))
    initial = np.asarray(initial, float)
    _compare(name, "on reset, state", first_states, dict(enumerate(initial)))

    # Both are by (state, action), and then by (next state, reward, terminated).
    seen: dict[tuple[int, int], Counter] = defaultdict(Counter)
    probabilities: dict[tuple[int, int], dict[tuple[int, float, bool], float]] = defaultdict(lambda: defaultdict(float))
    for row in rows:
        outcome = int(row.next_state), row.reward, row.terminated
        probabilities[int(row.state), int(row.action)][outcome] += row.probability
    state, _ = env.reset()
    for action in generator.integers(env.action_space.n, size=_PROBE_STEPS).tolist():
        next_state, reward, terminated, truncated, _ = env.step(action)
        seen[int(state), action][int(next_state), float(reward), bool(terminated)] += 1
        state = env.reset()[0] if terminated or truncated else next_state
    for (state, action), counts in seen.items():
        place = f"in state {state}, action {action}, (next state, reward, terminated) ="
        _compare(name, place, counts, probabilities[state, action])
    return initial


def _compare(name: str, place: str, counts: Counter, probabilities: Mapping[Any, float]) -> None:
    """Refuse an environment in which some outcome came far too often or too seldom, by a binomial test."""
    from scipy.special import bdtr, bdtrc

    tries = counts.total()
    for outcome in dict.fromkeys([*counts, *probabilities]):
        count, probability = counts[outcome], min(probabilities.get(outcome, 0.0), 1)
        this_seldom, this_often = bdtr(count, tries, probability), bdtrc(count - 1, tries, probability)
        if min(this_seldom, this_often) < _FALSE_ALARM:
            raise ValueError(
                f"{name} differs from its table: {place} {outcome} came {count} times in {tries}, "
                f"but has probability {probability:g}"
            )
