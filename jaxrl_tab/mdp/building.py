"""Validation: from a flat list of outcomes to the fields of an `MDP`. Every input format ends here."""

import dataclasses
from collections.abc import Hashable, Iterable
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from jaxrl_tab import checks
from jaxrl_tab.mdp import conversions, labels, reward_ranges, starts, storage
from jaxrl_tab.mdp.conversions import AnyArray
from jaxrl_tab.mdp.storage import Outcomes

REWARD_NOISES = ("none", "bernoulli", "gaussian")
_FLOAT64_ROUNDING = 1e-15  # How far from 1 the sum of a short row may be, though it was rescaled in float64.


@dataclasses.dataclass(frozen=True, kw_only=True)
class Options:
    """The keywords that every constructor takes; `MDP.from_arrays` describes them."""

    initial: starts.Start | None = None
    reward_noise: str = "none"
    reward_std: ArrayLike | None = None
    reward_range: ArrayLike | None = None
    state_names: Iterable[Hashable] | None = None
    action_names: Iterable[Hashable] | None = None
    normalize: bool = False
    storage: str = "auto"

    def __post_init__(self) -> None:
        """Check what can be checked without the model."""
        checked_reward_std(self.reward_noise, self.reward_std)
        checks.choice("storage", self.storage, storage.FORMS)
        if self.normalize not in (True, False):
            raise ValueError(f"normalize must be true or false, not {self.normalize!r}")
        if self.reward_range is not None:
            checks.shape("reward_range", self.reward_range, (2,))
            checks.number("reward_range", self.reward_range, -checks.MAX_REWARD, checks.MAX_REWARD)


def checked_reward_std(reward_noise: str, reward_std: ArrayLike | None) -> AnyArray | None:
    """The `reward_std` field of one model: a scalar array with Gaussian noise, and otherwise `None`."""
    checks.choice("reward_noise", reward_noise, REWARD_NOISES)
    if reward_noise != "gaussian":
        if reward_std is not None:
            raise ValueError(f"reward_std needs reward_noise='gaussian', not {reward_noise!r}; give both or neither")
        return None
    reward_std = 1.0 if reward_std is None else reward_std
    checks.scalar("reward_std", reward_std, 0, checks.MAX_REWARD)
    return conversions.floats("reward_std", reward_std, checks.namespace(reward_std))


class _Places(NamedTuple):
    """Puts into words where in a model an error lies, by name if there are names."""

    n_actions: int
    state_names: tuple[str, ...] | None
    action_names: tuple[str, ...] | None

    def state(self, index: int) -> str:
        return f"state {self.state_names[index]!r}" if self.state_names else f"state {index}"

    def pair(self, index: int) -> str:
        state, action = divmod(int(index), self.n_actions)
        action_text = repr(self.action_names[action]) if self.action_names else action
        return f"{self.state(state)}, action {action_text}"

    def refuse_any(self, outcomes: Outcomes, is_bad: np.ndarray, what: str, values: np.ndarray, advice: str) -> None:
        """Raise an error about the first bad outcome, if there is one."""
        if is_bad.any():
            first = is_bad.argmax()
            place = f"{self.pair(outcomes.pair[first])}, next {self.state(outcomes.next_state[first])}"
            raise ValueError(f"{place}: the {what} is {values[first]:g}; {advice}")


def assemble(outcomes: Outcomes, allowed: np.ndarray, options: Options, *, is_cost: bool = False) -> dict[str, Any]:
    """Validate outcomes, and return the keywords for the bare constructor of `MDP`."""
    n_states, n_actions = allowed.shape
    state_names = labels.names("state_names", options.state_names, n_states)
    action_names = labels.names("action_names", options.action_names, n_actions)
    places = _Places(n_actions, state_names, action_names)

    rules_out_pair = outcomes.reward == -np.inf
    if rules_out_pair.any():
        allowed = allowed.copy()
        allowed.flat[outcomes.pair[rules_out_pair & (outcomes.probability > 0)]] = False
        outcomes = outcomes._replace(reward=np.where(rules_out_pair, 0, outcomes.reward))
    if not allowed.any(1).all():
        raise ValueError(f"{places.state(int(allowed.any(1).argmin()))} has no allowed action")

    outcomes = outcomes.select(allowed.ravel()[outcomes.pair])
    _check_numbers(outcomes, places, is_cost)
    outcomes = _rescaled(outcomes.select(outcomes.probability > 0), allowed, places, options.normalize)
    reward_range = _reward_range(outcomes, options.reward_range, places)
    return {
        **storage.lay_out(outcomes, n_states, n_actions, options.storage),
        "allowed": allowed,
        "initial": starts.distribution(options.initial, n_states, state_names),
        "reward_range": reward_range,
        "reward_noise": options.reward_noise,
        "reward_std": checked_reward_std(options.reward_noise, options.reward_std),
        "state_names": state_names,
        "action_names": action_names,
        "is_cost": is_cost,
    }


def _check_numbers(outcomes: Outcomes, places: _Places, is_cost: bool) -> None:
    """Each test asks whether a number is valid, since NaN fails every comparison."""
    is_valid = np.isfinite(outcomes.probability) & (outcomes.probability >= 0)
    places.refuse_any(outcomes, ~is_valid, "probability", outcomes.probability, "it must be from 0 to 1")

    is_valid = abs(outcomes.reward) <= checks.MAX_REWARD
    what, as_stated = ("cost", -outcomes.reward) if is_cost else ("reward", outcomes.reward)
    advice = f"it must be finite and at most {checks.MAX_REWARD:g} in size (`allowed` rules out an action)"
    places.refuse_any(outcomes, ~is_valid, what, as_stated, advice)


def _rescaled(outcomes: Outcomes, allowed: np.ndarray, places: _Places, normalize: bool) -> Outcomes:
    """Outcomes whose probabilities sum to 1 for each pair. Without `normalize`, they must nearly do so already."""
    sums = np.bincount(outcomes.pair, outcomes.probability, allowed.size)
    is_bad = allowed.ravel() & ((sums == 0) if normalize else (abs(sums - 1) > storage.ROW_SUM_TOLERANCE))
    if is_bad.any():
        pair = int(is_bad.argmax())
        advice = "`normalize` rescales such rows" if sums[pair] else "`allowed` rules out an action"
        raise ValueError(f"{places.pair(pair)}: the probabilities sum to {sums[pair]:.6g}, not 1; {advice}")
    # Rows that are right to rounding keep their bits, so that saving and loading changes nothing.
    sums = np.where(abs(sums - 1) < _FLOAT64_ROUNDING, 1, sums)
    return outcomes._replace(probability=outcomes.probability / sums[outcomes.pair])


def _reward_range(outcomes: Outcomes, stated: Any, places: _Places) -> np.ndarray:
    """The stated range, which must hold the rewards, or else the default one."""
    rewards = outcomes.reward
    if stated is None:
        stated = reward_ranges.default(reward_ranges.Extremes(rewards.min(), rewards.max()))
    low, high = stated
    if not low < high:
        raise ValueError(f"reward_range must run from low to high, not from {low:g} to {high:g}")
    is_outside = (rewards < low) | (rewards > high)
    places.refuse_any(outcomes, is_outside, "reward", rewards, f"reward_range is ({low:g}, {high:g})")
    return np.array([low, high], np.float64)
