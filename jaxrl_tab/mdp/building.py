"""Validation: from a flat list of outcomes to the fields of an `MDP`. Every input format ends here."""

import dataclasses
import unicodedata
from collections.abc import Mapping
from typing import Any, Self

import jax
import jax.numpy as jnp
import numpy as np

from jaxrl_tab import checks
from jaxrl_tab.mdp import labels, storage
from jaxrl_tab.mdp.storage import LongRows, Outcomes

ROW_SUM_TOLERANCE = 1e-3 + 1e-6  # The slack lets three entries of 0.333 through.
ROUNDING = 4 * float(np.finfo(np.float32).eps)  # How far a few operations in float32 may move a number, relatively.
REWARD_NOISES = ("none", "bernoulli", "gaussian")
ENTRIES_WORTH_SPLITTING = 2**20  # A smaller table is cheap whatever its padding, and simpler without long rows.
_SAVING_WORTH_SPLITTING = 4


@dataclasses.dataclass(frozen=True)
class Options:
    """The keywords that every constructor takes; `MDP.from_arrays` describes them."""

    initial: Any = None
    reward_noise: str = "none"
    reward_std: Any = None
    reward_range: Any = None
    state_names: Any = None
    action_names: Any = None
    normalize: bool = False
    storage: str = "auto"

    @classmethod
    def of(cls, keywords: Mapping[str, Any]) -> Self:
        for keyword in keywords:
            checks.choice("keyword", keyword, [field.name for field in dataclasses.fields(cls)])
        options = cls(**keywords)
        deviation(options.reward_noise, options.reward_std)
        checks.choice("storage", options.storage, ("auto", "sparse", "dense"))
        if options.normalize not in (True, False):
            raise ValueError(f"normalize must be true or false, not {options.normalize!r}")
        if options.reward_range is not None:
            checks.shape("reward_range", options.reward_range, (2,))
            checks.number("reward_range", options.reward_range, -checks.MAX_REWARD, checks.MAX_REWARD)
        return options


def deviation(reward_noise: str, reward_std: Any) -> Any:
    """The `reward_std` field of one model: a scalar array with Gaussian noise, and otherwise `None`."""
    checks.choice("reward_noise", reward_noise, REWARD_NOISES)
    if reward_noise != "gaussian":
        if reward_std is not None:
            raise ValueError(f"reward_std needs reward_noise='gaussian', not {reward_noise!r}; give both or neither")
        return None
    reward_std = 1.0 if reward_std is None else reward_std
    checks.scalar("reward_std", reward_std, 0, checks.MAX_REWARD)
    return numbers("reward_std", reward_std, checks.namespace(reward_std))


def assemble(outcomes: Outcomes, allowed: np.ndarray, options: Options, is_cost: bool = False) -> dict[str, Any]:
    """Validate outcomes and lay them out as the fields of an `MDP`. A reward of -inf rules out its pair."""
    n_states, n_actions = allowed.shape
    states = labels.names("state_names", options.state_names, n_states)
    actions = labels.names("action_names", options.action_names, n_actions)

    def state(index: int) -> str:
        return f"state {states[index]!r}" if states else f"state {index}"

    def place(pair: int) -> str:
        s, a = divmod(int(pair), n_actions)
        return f"{state(s)}, action {actions[a]!r}" if actions else f"{state(s)}, action {a}"

    def refuse(bad: np.ndarray, what: str, values: np.ndarray, advice: str) -> None:
        if bad.any():
            i = bad.argmax()
            where = f"{place(outcomes.pair[i])}, next {state(outcomes.next_state[i])}"
            raise ValueError(f"{where}: the {what} is {values[i]:g}; {advice}")

    infeasible = outcomes.reward == -np.inf
    if infeasible.any():
        allowed = allowed.copy()
        allowed.flat[outcomes.pair[infeasible & (outcomes.probability > 0)]] = False
        outcomes = outcomes._replace(reward=np.where(infeasible, 0, outcomes.reward))
    if not allowed.any(1).all():
        raise ValueError(f"{state(int(allowed.any(1).argmin()))} has no allowed action")
    outcomes = outcomes.select(allowed.ravel()[outcomes.pair])
    chances, rewards = outcomes.probability, outcomes.reward
    refuse(~(np.isfinite(chances) & (chances >= 0)), "probability", chances, "it must be from 0 to 1")
    advice = f"it must be finite and at most {checks.MAX_REWARD:g} in size (`allowed` rules out an action)"
    refuse(~(abs(rewards) <= checks.MAX_REWARD), *(("cost", -rewards) if is_cost else ("reward", rewards)), advice)

    outcomes = outcomes.select(chances > 0)
    sums = np.bincount(outcomes.pair, outcomes.probability, allowed.size)
    off = allowed.ravel() & ((sums == 0) if options.normalize else (abs(sums - 1) > ROW_SUM_TOLERANCE))
    if off.any():
        pair = int(off.argmax())
        advice = "`normalize` rescales such rows" if sums[pair] else "`allowed` rules out an action"
        raise ValueError(f"{place(pair)}: the probabilities sum to {sums[pair]:.6g}, not 1; {advice}")
    # Rows that are right to rounding keep their bits, so that saving and loading changes nothing.
    sums = np.where(abs(sums - 1) < 1e-15, 1, sums)
    outcomes = outcomes._replace(probability=outcomes.probability / sums[outcomes.pair])

    rewards = outcomes.reward
    stated = options.reward_range
    low, high = default_range(rewards.min(), rewards.max()) if stated is None else stated
    if not low < high:
        raise ValueError(f"reward_range must run from low to high, not from {low:g} to {high:g}")
    refuse((rewards < low) | (rewards > high), "reward", rewards, f"reward_range is ({low:g}, {high:g})")
    return {
        **_lay_out(outcomes, allowed, options.storage),
        "allowed": allowed,
        "initial": start_distribution(options.initial, n_states, states),
        "reward_range": np.array([low, high], np.float64),
        "reward_noise": options.reward_noise,
        "reward_std": deviation(options.reward_noise, options.reward_std),
        "state_names": states,
        "action_names": actions,
        "is_cost": is_cost,
    }


def default_range(least: Any, most: Any) -> tuple[Any, Any]:
    """(0, 1) if the rewards fit; otherwise their hull, stretched to 0 if it has no width."""
    xp = checks.namespace(least, most)
    fits, flat = (least >= 0) & (most <= 1), least == most
    low = xp.where(fits, 0.0, xp.where(flat, xp.minimum(least, 0), least))
    return low, xp.where(fits, 1.0, xp.where(flat, xp.maximum(most, 0), most))


def reward_hull(probabilities: Any, rewards: Any, allowed: Any, long_rows: LongRows | None = None) -> tuple[Any, Any]:
    """The least and the greatest reward that can be paid, for each model of a stack."""
    xp = checks.namespace(probabilities, rewards, allowed, long_rows)

    def hull(possible: Any, table: Any, axes: tuple[int, ...]) -> tuple[Any, Any]:
        return xp.where(possible, table, xp.inf).min(axes), xp.where(possible, table, -xp.inf).max(axes)

    if rewards.shape[-1] == 1:
        return hull(allowed[..., None], rewards, (-3, -2, -1))
    least, most = hull(allowed[..., None] & (probabilities > 0), rewards, (-3, -2, -1))
    if long_rows is None:
        return least, most
    possible = storage.at_pairs(allowed, long_rows.pairs)[..., None] & (long_rows.probabilities > 0)
    long_least, long_most = hull(possible, long_rows.rewards, (-2, -1))
    return xp.minimum(least, long_least), xp.maximum(most, long_most)


def holds(reward_range: Any, least: Any, most: Any) -> Any:
    """Whether a range holds the rewards, to rounding."""
    low, high = reward_range[..., 0], reward_range[..., 1]
    slack = ROUNDING * (abs(low) + abs(high))
    return (least >= low - slack) & (most <= high + slack)


def fitted_range(reward_range: Any, least: Any, most: Any) -> Any:
    """A range that holds the rewards: the given one if it does, and otherwise the default."""
    xp = checks.namespace(reward_range, least, most)
    kept = xp.stack([xp.minimum(reward_range[..., 0], least), xp.maximum(reward_range[..., 1], most)], -1)
    return xp.where(holds(reward_range, least, most)[..., None], kept, xp.stack(default_range(least, most), -1))


@jax.jit
def traced_range(
    reward_range: Any, probabilities: Any, rewards: Any, allowed: Any, long_rows: LongRows | None = None
) -> Any:
    """`fitted_range` for tables that cannot be inspected, and so cannot be refused. No gradient reaches them."""
    hull = reward_hull(*jax.lax.stop_gradient((probabilities, rewards, allowed, long_rows)))
    return fitted_range(reward_range, *hull).astype(reward_range.dtype)


def numbers(name: str, values: Any, xp: Any = np) -> Any:
    """An array of floats."""
    try:
        return xp.asarray(values, float)
    except (TypeError, ValueError) as error:
        raise ValueError(f"{name} must be a rectangular array of numbers: {error}") from None


def indices(name: str, values: Any, size: int) -> np.ndarray:
    """An array of whole numbers below `size`."""
    checks.number(name, values, 0, size, ends="[)")
    if (np.asarray(values) % 1).any():
        raise ValueError(f"{name} must hold whole numbers")
    return np.asarray(values, np.int64)


def booleans(name: str, values: Any) -> Any:
    """A new array of booleans, from booleans or from zeros and ones."""
    if checks.is_traced(values):
        return jnp.array(values, bool)
    if not np.isin(values, (0, 1)).all():
        raise ValueError(f"{name} must hold booleans")
    return np.array(values, bool)


def start_distribution(initial: Any, n_states: int, states: tuple[str, ...] | None, by_name: bool = False) -> Any:
    """Read a state, a mapping or a Series from states to probabilities, or a vector.

    A state is a name or an index. With `by_name`, an integer is a name too, as in a table.
    """
    if checks.is_traced(initial):
        checks.shape("initial", initial, (), (n_states,))
        initial = jnp.asarray(initial)
        return initial / initial.sum() if initial.ndim else (jnp.arange(n_states) == initial).astype(float)
    if initial is None:
        return (np.arange(n_states) == 0).astype(np.float64)
    if labels.is_labelled(initial) and initial.ndim == 1:
        series = initial.to_series() if hasattr(initial, "dims") else initial
        given = list(map(labels.text, series.index))
        checks.distinct("start state", given)
        is_vector = given == list(map(str, range(n_states))) and set(given) != set(states or ())
        initial = series.to_numpy() if is_vector else dict(series.items())
        by_name = by_name or set(given) <= set(states or ())
    is_name = isinstance(initial, tuple) and labels.text(initial) in (states or ())
    if is_name or isinstance(initial, Mapping) or np.ndim(initial) == 0:
        probabilities = initial.items() if isinstance(initial, Mapping) else [(initial, 1.0)]
        index = {name: i for i, name in enumerate(states or ())}
        initial = np.zeros(n_states)
        for state, probability in probabilities:
            checks.scalar(f"the start probability of {state!r}", probability, 0)
            initial[_start_index(state, n_states, index, by_name)] += probability
    checks.shape("initial", initial, (n_states,))
    checks.number("initial", initial, 0, 1 + ROW_SUM_TOLERANCE)
    initial = np.asarray(initial, np.float64)
    if abs(initial.sum() - 1) > ROW_SUM_TOLERANCE:
        raise ValueError(f"initial sums to {initial.sum():.6g}, not 1")
    return initial / initial.sum()


def _start_index(state: Any, n_states: int, index: dict[str, int], by_name: bool) -> int:
    name = labels.text(state)
    name = name if name in index else unicodedata.normalize("NFC", labels.id_text(state))
    is_index = not (by_name or isinstance(state, str)) and labels.all_integers([name])
    if name in index:
        if is_index and 0 <= int(name) < n_states and int(name) != index[name]:
            raise ValueError(
                f"initial {name} could be an index or a name; write {name!r} for the state of that name, "
                f"or {list(index)[int(name)]!r} for the one at that index"
            )
        return index[name]
    if index and not is_index:
        checks.choice("start state", name, index)
    return checks.count("initial", int(name) if labels.all_integers([name]) else state, 0, n_states - 1)


def _lay_out(outcomes: Outcomes, allowed: np.ndarray, form: str) -> dict[str, Any]:
    """Store the outcomes in the form that the `storage` option asks for."""
    n_states, n_actions = allowed.shape
    sizes = np.bincount(outcomes.pair, minlength=allowed.size)
    width = _best_width(sizes, n_states) if form == "auto" else int(sizes.max())

    checks.table(storage.MODEL_SIZE, n_states, n_actions, n_states if form == "dense" else width)
    dense_is_cheap = 2 * width > n_states and allowed.size * n_states <= checks.MAX_TABLE_ENTRIES
    dense = form == "dense" or (form == "auto" and dense_is_cheap)
    if dense and np.bincount(outcomes.pair * n_states + outcomes.next_state).max() > 1:
        if form == "dense":
            raise ValueError("dense storage cannot hold two outcomes of a pair with the same next state")
        dense = False
    return storage.tabulate(outcomes, n_states, n_actions, None if dense else width)


def _best_width(sizes: np.ndarray, n_states: int) -> int:
    """The width of the ordinary rows: that of the longest, unless a few long rows would save much memory."""
    longest = int(sizes.max())
    padded_entries = len(sizes) * longest
    if padded_entries <= ENTRIES_WORTH_SPLITTING:
        return longest
    widths = np.unique(np.maximum(sizes, storage.LEAST_WIDTH_BESIDE_LONG_ROWS))
    n_long = len(sizes) - np.searchsorted(np.sort(sizes), widths, side="right")
    entries = len(sizes) * widths + n_long * max(n_states, longest)
    return int(widths[entries.argmin()]) if _SAVING_WORTH_SPLITTING * entries.min() < padded_entries else longest
