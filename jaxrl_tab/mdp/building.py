"""Validation: from a flat list of outcomes to the fields of an `MDP`. Every input format ends here."""

import dataclasses
from collections.abc import Mapping
from typing import Any, NamedTuple, Self

import jax.numpy as jnp
import numpy as np

from jaxrl_tab import checks

ROW_SUM_TOLERANCE = 1e-3 + 1e-6  # The slack lets three entries of 0.333 through.
REWARD_NOISES = ("none", "bernoulli")


@dataclasses.dataclass(frozen=True)
class Options:
    """The keywords that every constructor takes; `MDP.from_arrays` describes them."""

    initial: Any = None
    reward_noise: str = "none"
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
        checks.choice("reward_noise", options.reward_noise, REWARD_NOISES)
        checks.choice("storage", options.storage, ("auto", "sparse", "dense"))
        if options.reward_range is not None:
            checks.shape("reward_range", options.reward_range, (2,))
            checks.number("reward_range", options.reward_range, -checks.MAX_REWARD, checks.MAX_REWARD)
        return options


class Outcomes(NamedTuple):
    """One entry per outcome, in any order. `pair` is state * n_actions + action."""

    pair: np.ndarray
    next_state: np.ndarray
    probability: np.ndarray
    reward: np.ndarray


def assemble(outcomes: Outcomes, allowed: np.ndarray, options: Options) -> dict[str, Any]:
    """Validate outcomes and lay them out as the fields of an `MDP`."""
    n_states, n_actions = allowed.shape
    states = names("state_names", options.state_names, n_states)
    actions = names("action_names", options.action_names, n_actions)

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

    if not allowed.any(1).all():
        raise ValueError(f"{state(int(allowed.any(1).argmin()))} has no allowed action")
    outcomes = _keep(outcomes, allowed.ravel()[outcomes.pair])
    chances, rewards = outcomes.probability, outcomes.reward
    refuse(~(np.isfinite(chances) & (chances >= 0)), "probability", chances, "it must be from 0 to 1")
    advice = f"it must be finite and at most {checks.MAX_REWARD:g} in size (`allowed` rules out an action)"
    refuse(~(abs(rewards) <= checks.MAX_REWARD), "reward", rewards, advice)

    outcomes = _keep(outcomes, chances > 0)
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
        "state_names": states,
        "action_names": actions,
    }


def default_range(least: Any, most: Any) -> tuple[Any, Any]:
    """(0, 1) if the rewards fit; otherwise their hull, stretched to 0 if it has no width."""
    xp: Any = jnp if checks.is_traced(least, most) else np
    fits, flat = (least >= 0) & (most <= 1), least == most
    low = xp.where(fits, 0.0, xp.where(flat, xp.minimum(least, 0), least))
    return low, xp.where(fits, 1.0, xp.where(flat, xp.maximum(most, 0), most))


def names(keyword: str, given: Any, size: int) -> tuple[str, ...] | None:
    """Check that there are `size` distinct names, and return them as text."""
    if given is None:
        return None
    text = tuple(map(str, given))
    if len(text) != size:
        raise ValueError(f"{keyword} has {len(text)} names, but the model needs {size}")
    checks.distinct("name", text)
    return text


def start_distribution(initial: Any, n_states: int, states: tuple[str, ...] | None) -> Any:
    """Read a state's index or name, a mapping from those to probabilities, or a vector."""
    if checks.is_traced(initial):
        checks.shape("initial", initial, (), (n_states,))
        return initial if jnp.ndim(initial) else (jnp.arange(n_states) == initial).astype(float)
    if np.ndim(initial) == 0:
        chances = initial if isinstance(initial, Mapping) else {0 if initial is None else initial: 1.0}
        initial = np.zeros(n_states)
        named = any(isinstance(state, str) for state in chances)
        index = {name: i for i, name in enumerate(states or map(str, range(n_states)))} if named else {}
        for state, chance in chances.items():
            if isinstance(state, str):
                checks.choice("start state", state, index)
                state = index[state]
            initial[checks.count("initial", state, 0, n_states - 1)] += chance
    checks.shape("initial", initial, (n_states,))
    checks.number("initial", initial, 0, 1 + ROW_SUM_TOLERANCE)
    initial = np.asarray(initial, np.float64)
    if abs(initial.sum() - 1) > ROW_SUM_TOLERANCE:
        raise ValueError(f"initial sums to {initial.sum():.6g}, not 1")
    return initial / initial.sum()


def _keep(outcomes: Outcomes, wanted: np.ndarray) -> Outcomes:
    return outcomes if wanted.all() else Outcomes(*(column[wanted] for column in outcomes))


def _lay_out(outcomes: Outcomes, allowed: np.ndarray, storage: str) -> dict[str, Any]:
    n_states, n_actions = allowed.shape
    if (np.diff(outcomes.pair) < 0).any():
        order = np.argsort(outcomes.pair, kind="stable")
        outcomes = Outcomes(*(column[order] for column in outcomes))
    pair, next_state, probability, reward = outcomes
    sizes = np.bincount(pair, minlength=allowed.size)
    width = int(sizes.max())

    dense = storage == "dense" or (storage == "auto" and 2 * width > n_states)
    checks.table("the model (states x actions x outcomes)", n_states, n_actions, n_states if dense else width)
    if dense and np.bincount(pair * n_states + next_state).max() > 1:
        if storage == "dense":
            raise ValueError("dense storage cannot hold two outcomes of a pair with the same next state")
        dense = False
    width = n_states if dense else width
    slot = pair * width + (next_state if dense else np.arange(len(pair)) - (sizes.cumsum() - sizes)[pair])

    def spread(column: np.ndarray, padding: np.ndarray) -> np.ndarray:
        table = np.repeat(padding.astype(column.dtype), width)
        table[slot] = column
        return table.reshape(n_states, n_actions, width)

    # Padding, and the one outcome of a pair that is not allowed, lead back to the pair's own state.
    own_state = np.repeat(np.arange(n_states), n_actions)
    probabilities = spread(probability, np.zeros(allowed.size))
    s, a = np.nonzero(~allowed)
    probabilities[s, a, s if dense else 0] = 1
    pair_reward = np.zeros(allowed.size)
    pair_reward[pair] = reward
    per_pair = np.array_equal(pair_reward[pair], reward)
    return {
        "next_states": None if dense else spread(next_state.astype(np.int32), own_state),
        "probabilities": probabilities,
        "rewards": pair_reward.reshape(*allowed.shape, 1) if per_pair else spread(reward, 0 * pair_reward),
    }
