"""The environment behind `to_gymnasium`. Importing it needs Gymnasium."""

import functools
from typing import Any, NamedTuple

import gymnasium
import numpy as np

from jaxrl_tab.mdp import MDP, absorbing_states, storage


class _Outcome(NamedTuple):
    """An entry of a table `P`, in Gymnasium's order."""

    probability: float
    next_state: int
    reward: float
    terminated: bool


class ModelEnv(gymnasium.Env):
    """Samples a model with NumPy, and offers its table as Gymnasium's toy-text environments do."""

    def __init__(self, mdp: MDP, horizon: int | None) -> None:
        self.mdp, self.horizon = mdp.on_host(), horizon
        self.observation_space = gymnasium.spaces.Discrete(mdp.n_states)
        self.action_space = gymnasium.spaces.Discrete(mdp.n_actions)
        self.initial_state_distrib = self.mdp.initial
        self._possible = storage.possible(self.mdp)
        self._row_starts = np.searchsorted(self._possible.pair, np.arange(self.mdp.allowed.size + 1))
        # A state that absorbs but still pays is not the end: stopping there would lose its rewards.
        self._is_terminal = np.array(absorbing_states(self.mdp))
        self._is_terminal[self._possible.pair[self._possible.reward != 0] // mdp.n_actions] = False
        self._state, self._steps = 0, 0

    def reset(self, *, seed: int | None = None, options: dict[str, Any] | None = None) -> tuple[int, dict[str, Any]]:
        super().reset(seed=seed)
        self._state, self._steps = int(self.np_random.choice(self.mdp.n_states, p=self.mdp.initial)), 0
        return self._state, self._info()

    def step(self, action: Any) -> tuple[int, float, bool, bool, dict[str, Any]]:
        is_integer = np.ndim(action) == 0 and np.asarray(action).dtype.kind in "iub"
        if not (is_integer and 0 <= int(action) < self.mdp.n_actions):
            raise ValueError(f"action must be an integer from 0 to {self.mdp.n_actions - 1}, not {action!r}")
        played = self._played(self._state, int(action))
        outcomes = self._outcomes(self._state, played)
        drawn = self.np_random.choice(len(outcomes), p=[outcome.probability for outcome in outcomes])
        _, self._state, reward, terminated = outcomes[drawn]
        if self.mdp.reward_std is not None:
            reward = float(self.np_random.normal(reward, self.mdp.reward_std))
        self._steps += 1
        truncated = self._steps == self.horizon
        return self._state, reward, terminated, truncated, self._info() | {"action": played}

    @functools.cached_property
    def P(self) -> dict[int, dict[int, list[tuple[float, int, float, bool]]]]:
        """Each pair's (probability, next state, reward, terminated). With Gaussian noise the reward is the mean."""
        states, actions = range(self.mdp.n_states), range(self.mdp.n_actions)
        return {
            state: {action: list(self._outcomes(state, self._played(state, action))) for action in actions}
            for state in states
        }

    def _info(self) -> dict[str, Any]:
        return {"action_mask": self.mdp.allowed[self._state].astype(np.int8)}

    def _played(self, state: int, action: int) -> int:
        """The action itself if it is allowed, and otherwise the first that is."""
        return action if self.mdp.allowed[state, action] else int(self.mdp.allowed[state].argmax())

    def _outcomes(self, state: int, action: int) -> list[_Outcome]:
        """What can follow an allowed action. Bernoulli noise makes two outcomes of each of the model's."""
        pair = state * self.mdp.n_actions + action
        row = slice(self._row_starts[pair], self._row_starts[pair + 1])
        _, next_states, probabilities, means = (column[row].tolist() for column in self._possible)
        low, high = self.mdp.reward_range.tolist()
        outcomes = []
        for next_state, probability, mean in zip(next_states, probabilities, means, strict=True):
            terminated = bool(self._is_terminal[next_state])
            if self.mdp.reward_noise == "bernoulli":
                probability_of_high = (mean - low) / (high - low)
                outcomes.append(_Outcome(probability * (1 - probability_of_high), next_state, low, terminated))
                outcomes.append(_Outcome(probability * probability_of_high, next_state, high, terminated))
            else:
                outcomes.append(_Outcome(probability, next_state, mean, terminated))
        return [outcome for outcome in outcomes if outcome.probability > 0]
