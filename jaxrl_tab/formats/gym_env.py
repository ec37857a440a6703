"""The environment behind `to_gymnasium`. Importing it needs Gymnasium."""

import functools
from typing import Any

import gymnasium
import numpy as np

from jaxrl_tab.mdp import MDP, absorbing_states, storage


class ModelEnv(gymnasium.Env):
    """Samples a model with NumPy, and offers its table as Gymnasium's toy-text environments do."""

    def __init__(self, mdp: MDP, horizon: int | None) -> None:
        self.mdp, self.horizon = mdp.on_host(), horizon
        self.observation_space = gymnasium.spaces.Discrete(mdp.n_states)
        self.action_space = gymnasium.spaces.Discrete(mdp.n_actions)
        self.initial_state_distrib = self.mdp.initial
        self._possible = storage.possible(self.mdp)
        self._row_starts = np.searchsorted(self._possible.pair, np.arange(self.mdp.allowed.size + 1))
        self._ends = np.array(absorbing_states(self.mdp))
        self._ends[self._possible.pair[self._possible.reward != 0] // mdp.n_actions] = False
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
        _, self._state, reward, terminated = outcomes[self.np_random.choice(len(outcomes), p=[o[0] for o in outcomes])]
        if self.mdp.reward_std is not None:
            reward = float(self.np_random.normal(reward, self.mdp.reward_std))
        self._steps += 1
        return self._state, reward, terminated, self._steps == self.horizon, self._info() | {"action": played}

    @functools.cached_property
    def P(self) -> dict[int, dict[int, list[tuple[float, int, float, bool]]]]:
        """Each pair's (probability, next state, reward, terminated). With Gaussian noise the reward is the mean."""
        states, actions = range(self.mdp.n_states), range(self.mdp.n_actions)
        return {s: {a: self._outcomes(s, self._played(s, a)) for a in actions} for s in states}

    def _info(self) -> dict[str, Any]:
        return {"action_mask": self.mdp.allowed[self._state].astype(np.int8)}

    def _played(self, state: int, action: int) -> int:
        return action if self.mdp.allowed[state, action] else int(self.mdp.allowed[state].argmax())

    def _outcomes(self, state: int, action: int) -> list[tuple[float, int, float, bool]]:
        mdp, (low, high) = self.mdp, self.mdp.reward_range.tolist()
        pair = state * mdp.n_actions + action
        row = slice(self._row_starts[pair], self._row_starts[pair + 1])
        columns = self._possible.probability[row], self._possible.next_state[row], self._possible.reward[row]
        outcomes = []
        for chance, following, mean in zip(*(column.tolist() for column in columns), strict=True):
            share = (mean - low) / (high - low)
            payments = [(1 - share, low), (share, high)] if mdp.reward_noise == "bernoulli" else [(1, mean)]
            outcomes += [
                (chance * p, following, paid, bool(self._ends[following])) for p, paid in payments if chance * p > 0
            ]
        return outcomes
