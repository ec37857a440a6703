"""Models that change: with the step of an episode (`Staged`), or at set times in a long run (`Switching`)."""

import abc
import dataclasses
import itertools
import operator
from collections.abc import Iterable, Iterator, Sequence
from typing import Any, ClassVar, Self, SupportsIndex, TypeVar, cast

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float
from numpy.typing import ArrayLike

from jaxrl_tab import checks
from jaxrl_tab.mdp import matching, stacking, starts
from jaxrl_tab.mdp.model import MDP, require_single, without_labels


@dataclasses.dataclass(frozen=True, eq=False, repr=False)
class ChangingModel(abc.ABC):
    """What `Staged` and `Switching` share. `model[i]` is the i-th `MDP`, and `len(model)` is their number."""

    models: MDP
    """A stack without long rows, whose members share their names, start, reward range and reward noise."""

    advice: ClassVar[str]
    """What to do about a function that needs a model that never changes."""

    @property
    def n_states(self) -> int:
        return self.models.n_states

    @property
    def n_actions(self) -> int:
        return self.models.n_actions

    @property
    def states(self) -> tuple[str, ...]:
        """The states' names, or their indices as text."""
        return self.models.states

    @property
    def actions(self) -> tuple[str, ...]:
        """The actions' names, or their indices as text."""
        return self.models.actions

    @property
    def state_names(self) -> tuple[str, ...] | None:
        return self.models.state_names

    @property
    def action_names(self) -> tuple[str, ...] | None:
        return self.models.action_names

    @property
    def is_cost(self) -> bool:
        return self.models.is_cost

    @property
    def reward_noise(self) -> str:
        return self.models.reward_noise

    @property
    def reward_std(self) -> Float[Array, ""] | None:
        return None if self.models.reward_std is None else self.models.reward_std[..., 0]

    @property
    def initial(self) -> Float[Array, " S"]:
        """The distribution of the first state."""
        return self.models.initial[..., 0, :]

    @property
    def reward_range(self) -> Float[Array, " 2"]:
        """The bounds on the rewards of all the models."""
        return self.models.reward_range[..., 0, :]

    def __len__(self) -> int:
        return self.models.probabilities.shape[-4]  # The axes are (family, ..., member, S, A, K).

    def __getitem__(self, index: SupportsIndex) -> MDP:
        _refuse_family(self)
        if checks.is_traced(index):
            return jax.tree.map(lambda leaf: jnp.asarray(leaf)[index], self.models)
        index = operator.index(index)
        if not -len(self) <= index < len(self):
            raise IndexError(f"there is no model {index}; they are numbered from 0 to {len(self) - 1}")
        return jax.tree.map(lambda leaf: leaf[index, ...], self.models)

    def __iter__(self) -> Iterator[MDP]:
        return (self[i] for i in range(len(self)))

    def on_host(self) -> Self:
        """A copy with float64 NumPy leaves, whose rows sum to one in that precision."""
        return dataclasses.replace(self, models=self.models.on_host())

    def validated(self) -> Self:
        """Check a model that was made by the bare constructor or `jax.tree.map`.

        Returns:
            The model, with one start and one reward range for all its members.

        Raises:
            ValueError: If a member is invalid, or the members do not fit together.
        """
        checked = dataclasses.replace(self, models=self.models.validated())
        if not is_family(checked):
            return cast(Self, checked._rebuilt())
        xp = checks.namespace(checked)
        rebuilt = [member._rebuilt() for member in stacking.members(checked)]
        return jax.tree.map(lambda *leaves: xp.stack(leaves), *rebuilt)

    def starting_at(self, initial: starts.Start) -> Self:
        """A copy that starts at another state (a name or an index), or from another distribution."""
        if len(shape := np.shape(cast(ArrayLike, initial))) > 1:
            raise ValueError(f"initial must be a state or one distribution, not of shape {shape}")
        return dataclasses.replace(self, models=self.models.starting_at(initial))

    @abc.abstractmethod
    def _rebuilt(self) -> "ChangingModel":
        """The result of passing the members through this kind's builder."""

    def _described(self, timing: str) -> str:
        family = f"stack={self.models.probabilities.shape[:-4]}, " if is_family(self) else ""
        return f"{type(self).__name__}({family}n_states={self.n_states}, n_actions={self.n_actions}, {timing})"

    def _has_arrays(self) -> bool:
        """False while JAX's own placeholders stand in for the leaves."""
        return isinstance(self.models, MDP) and np.ndim(self.models.probabilities) >= 4


@jax.tree_util.register_dataclass
@dataclasses.dataclass(frozen=True, eq=False, repr=False)
class Staged(ChangingModel):
    """An episodic model in which `model[h]` holds at step h of every episode. Build it with `staged`.

    It is a pytree, and a sequence of `MDP`s. It has their `n_states`, `n_actions`, `states`, `actions`, `initial` and
    `reward_range`, and the methods `starting_at`, `validated` and `on_host`.

    Examples:
        >>> model = jt.staged([jt.MDP.from_arrays([[1]], [reward]) for reward in (0.2, 0.7)])
        >>> model.horizon, model[1].mean_rewards.item()
        (2, 0.7)
    """

    advice: ClassVar[str] = "plan or run it over its horizon, as solve_finite_horizon does, or take one step's model[h]"

    @property
    def horizon(self) -> int:
        """The number of steps in an episode."""
        return len(self)

    def _rebuilt(self) -> "Staged":
        return staged(self.models)

    def __repr__(self) -> str:
        return self._described(f"horizon={self.horizon}") if self._has_arrays() else "Staged(...)"


@jax.tree_util.register_dataclass
@dataclasses.dataclass(frozen=True, eq=False, repr=False)
class Switching(ChangingModel):
    """A model in which `model[i + 1]` takes over once `at[i]` steps are played. Build it with `switching`.

    It is a pytree, and a sequence of `MDP`s with the same shared attributes as `Staged`. The time from one switch to
    the next is called a stretch.

    Examples:
        >>> model = jt.switching([jt.MDP.from_arrays([[1]], [reward]) for reward in (0.2, 0.7)], at=100)
        >>> model.at, [stretch.mean_rewards.item() for stretch in model]
        ((100,), [0.2, 0.7])
    """

    at: tuple[int, ...] = dataclasses.field(metadata={"static": True})
    """The number of steps played before each switch."""

    advice: ClassVar[str] = "solve each stretch between switches by itself, as model[i]"

    def _rebuilt(self) -> "Switching":
        return switching(self.models, self.at)

    def __repr__(self) -> str:
        return self._described(f"at={self.at}") if self._has_arrays() else "Switching(...)"


Model = MDP | Staged | Switching
AnyModel = TypeVar("AnyModel", bound=Model)


def staged(models: Sequence[MDP] | MDP) -> Staged:
    """Build an episodic model whose transitions and rewards depend on the step.

    Episodes start as the first model does, and the reward range is the smallest that holds all the ranges. Bernoulli
    noise pays the ends of the range, so with it the ranges must be equal. The allowed actions may differ from step
    to step, for planners but not for agents.

    States and actions are matched by name, and put in the order of the first model that has names. A model without
    names, or whose names only count from 0, is matched by position.

    Args:
        models: One model for each step of an episode, as a list or a stack. They may be traced.

    Returns:
        The model. Its horizon is the number of models.

    Raises:
        TypeError: If a member is not an `MDP`.
        ValueError: If the models differ in their states, their actions or their reward noise, or if only some
            are stated in costs.

    Examples:
        >>> wait = jt.MDP.from_arrays([[0.5, 0.5], [0, 1]], [0, 0])
        >>> model = jt.staged([wait, wait, wait.replace(rewards=[[0], [5]])])
        >>> model
        Staged(n_states=2, n_actions=1, horizon=3)
        >>> model.reward_range.tolist()
        [0.0, 5.0]
    """
    stack = matching.matched("staged", models)
    checks.count("the number of steps of staged", len(stack.probabilities), 1, checks.MAX_HORIZON)
    return Staged(stack)


def switching(models: Sequence[MDP] | MDP, at: Sequence[float] | float) -> Switching:
    """Build a model that changes abruptly at set times. The state carries over, and agents are not told.

    A run starts as the first model does. Names and reward ranges are combined as in `staged`.

    Args:
        models: The models in the order in which they hold, as a list or a stack. They may be traced.
        at: The number of steps played before each switch: increasing, and one fewer than the models.

    Returns:
        The model.

    Raises:
        TypeError: If a member is not an `MDP`.
        ValueError: If `at` is invalid, or the models differ in their states, their actions, the actions that they
            allow or their reward noise, or if only some are stated in costs.

    Examples:
        >>> before = jt.MDP.from_arrays([[[1], [1]]], [[0.9, 0.1]])
        >>> jt.switching([before, before.replace(rewards=[[0.1, 0.9]])], at=[1e6])
        Switching(n_states=1, n_actions=2, at=(1000000,))
    """
    stack = matching.matched("switching", models)
    matching.require_same_actions(stack)
    listed: Any = at if isinstance(at, list | tuple) or np.ndim(at) else [at]
    times = tuple(checks.count(f"at[{i}]", time, 1, checks.MAX_STEPS) for i, time in enumerate(listed))
    n_models = len(stack.probabilities)
    if len(times) != n_models - 1:
        raise ValueError(f"at needs one time for each switch: {n_models - 1} for {n_models} models, not {len(times)}")
    if any(later <= earlier for earlier, later in itertools.pairwise(times)):
        raise ValueError(f"at counts steps from the start of the run, so it must increase, not be {list(times)}")
    return Switching(stack, times)


def is_family(model: MDP | ChangingModel) -> bool:
    """Whether `model` is a stack of models, of any of the three kinds."""
    return model.models.probabilities.ndim > 4 if isinstance(model, ChangingModel) else model.probabilities.ndim > 3


def require_one(model: AnyModel) -> AnyModel:
    """As `require_single`, for a function that also takes models that change."""
    if not isinstance(model, ChangingModel):
        return cast(AnyModel, require_single(model))
    _refuse_family(model)
    return cast(AnyModel, dataclasses.replace(model, models=without_labels(model.models)))


def horizon_of(models: Iterable[Model], horizon: int | None) -> int | None:
    """The horizon for a run of some models: the given one, or else that of the staged ones, if any are."""
    horizons = sorted({model.horizon for model in models if isinstance(model, Staged)})
    if len(horizons) > 1:
        raise ValueError(f"the staged models have different horizons, {horizons}; run each horizon by itself")
    if horizons and horizon is not None and horizon != horizons[0]:
        raise ValueError(f"horizon is {horizon!r}, but the staged model has {horizons[0]} steps; leave horizon out")
    return horizons[0] if horizons else horizon


def _refuse_family(model: ChangingModel) -> None:
    if is_family(model):
        raise ValueError(f"expected one model, not a stack of {model.models.probabilities.shape[:-4]}; use jax.vmap")
