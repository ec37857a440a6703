"""How long a run lasts, and when it is read."""

import dataclasses
from typing import Any

import numpy as np

from jaxrl_tab import checks
from jaxrl_tab.agents.base import Agent, PhasedAgent, StepAgent
from jaxrl_tab.mdp import Model, Staged, Switching
from jaxrl_tab.planning.finite_horizon import checked_horizon

_DEFAULT_CHECKPOINTS = 40


@dataclasses.dataclass(frozen=True)
class Schedule:
    """A run's length and checkpoints, both in steps or, if there is a horizon, in episodes."""

    length: int
    horizon: int | None
    checkpoints: tuple[int, ...]

    @classmethod
    def of(cls, steps: Any, horizon: Any, episodes: Any, checkpoints: Any) -> "Schedule":
        """Check the user's arguments."""
        if steps is not None and horizon is None and episodes is None:
            length = checks.count("steps", steps, high=checks.MAX_STEPS)
        elif steps is None and horizon is not None and episodes is not None:
            horizon, length = (
                checks.count("horizon", horizon, high=checks.MAX_HORIZON),
                checks.count("episodes", episodes, high=checks.MAX_STEPS),
            )
            checks.count("horizon times episodes", horizon * length, high=checks.MAX_STEPS)
        else:
            raise ValueError("give either steps, or both horizon and episodes")
        return cls(length, horizon, _checkpoints(_DEFAULT_CHECKPOINTS if checkpoints is None else checkpoints, length))

    @property
    def unit(self) -> str:
        return "step" if self.horizon is None else "episode"

    @property
    def steps(self) -> int:
        return self.length * (self.horizon or 1)

    @property
    def stops(self) -> np.ndarray:
        """The checkpoints in steps."""
        return np.array(self.checkpoints, np.int64) * (self.horizon or 1)

    def check(self, agent: Agent, epsilon: Any = None) -> None:
        """Check that an agent, and a request to count bad episodes, suit this setting."""
        if not isinstance(agent, PhasedAgent | StepAgent):
            hint = f"; did you mean {agent.__name__}()?" if isinstance(agent, type) else ""
            raise TypeError(f"expected an instance of PhasedAgent or StepAgent, not {agent!r}{hint}")
        name = type(agent).__name__
        if self.horizon is None and "average" not in agent.settings:
            raise ValueError(f"{name} is an episodic agent: give horizon and episodes instead of steps")
        if self.horizon is not None and "episodic" not in agent.settings:
            raise ValueError(
                f"{name} is an average-reward agent: give steps instead of horizon and episodes. An episodic agent's "
                'class has settings = ("episodic",)'
            )
        for field in dataclasses.fields(agent):
            if "interval" in field.metadata and np.ndim(value := getattr(agent, field.name)):
                checks.scalar(f"{name}'s {field.name}", value)
        if epsilon is not None:
            if self.horizon is None:
                raise ValueError("epsilon counts bad episodes, so it needs horizon and episodes")
            checks.scalar("epsilon", epsilon, 0, ends="(]")

    def check_model(self, model: Model) -> None:
        """Check that a model can be run in this setting."""
        if isinstance(model, Staged):
            if self.horizon is None:
                raise ValueError("a staged model is episodic: give episodes instead of steps")
            allowed = model.models.allowed
            if not checks.is_traced(allowed) and (differs := np.asarray(allowed) != np.asarray(allowed[0])).any():
                step, state, _ = np.argwhere(differs)[0]
                raise ValueError(
                    f"state {model.states[state]!r} allows other actions at step {step} than at step 0. Agents are "
                    "told one set of actions, so give each stage the same; planners need not"
                )
        if self.horizon is None:
            return
        checked_horizon(model[0] if isinstance(model, Switching) else model, self.horizon)
        for time in model.at if isinstance(model, Switching) else ():
            if time % self.horizon:
                raise ValueError(
                    f"a switch after {time:,} steps falls inside an episode of {self.horizon:,}; `at` counts steps, "
                    "so give multiples of the horizon"
                )


def check_rewards(agent: Agent, model: Model) -> None:
    """Check that an agent can learn from a model's rewards."""
    if agent.needs_bounded_rewards and model.reward_noise == "gaussian":
        raise ValueError(
            f"{type(agent).__name__} needs bounded rewards, but this model's have Gaussian noise. Use "
            'reward_noise="bernoulli", or an agent that allows for the noise, such as ucrl2, klucrl or psrl'
        )


def _checkpoints(given: Any, length: int) -> tuple[int, ...]:
    if np.ndim(given):
        checks.count("the number of checkpoints", len(given), 0, checks.MAX_CHECKPOINTS)
        return tuple(sorted({checks.count("a checkpoint", point, 1, length) for point in given} | {length}))
    count = min(checks.count("checkpoints", given, 1, checks.MAX_CHECKPOINTS), length)
    # Half are evenly spaced, and the others fill the first gap geometrically, so both kinds of axis draw well.
    n_early = min(count // 2, max(length // count - 1, 0))
    even = [i * length // (count - n_early) for i in range(1, count - n_early + 1)]
    early = np.geomspace(max(1, min(100, even[0] // 1000)), even[0], n_early, endpoint=False).astype(np.int64)
    rank = np.arange(n_early)
    return (*(np.maximum.accumulate(early - rank) + rank).tolist(), *even)
