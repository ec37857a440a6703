"""The `MDP` pytree."""

import dataclasses
from collections.abc import Hashable, Iterable
from types import EllipsisType
from typing import Any, Self

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Bool, Float, Int
from numpy.typing import ArrayLike

from jaxrl_tab import checks
from jaxrl_tab.mdp import building, editing, frames, inputs, storage, tables
from jaxrl_tab.mdp.starts import Start
from jaxrl_tab.mdp.storage import LongRows
from jaxrl_tab.primitives import arrays

_TINY = np.finfo(np.float64).tiny  # The row of a pair that is not allowed may be all zeros.


@jax.tree_util.register_dataclass
@dataclasses.dataclass(frozen=True, eq=False, repr=False)
class MDP:
    """A finite Markov decision process, as a frozen pytree of arrays.

    It has S states and A actions. Each pair of a state and an action has K outcomes: a next state, its probability
    and its mean reward. A sparse model lists the next states; a dense one has K = S. The discount and the horizon are
    no part of the model, but are given to a planner or a run.

    Build models with the `from_*` methods, which validate. The bare constructor does not.

    Examples:
        >>> river = jt.envs.riverswim()
        >>> river
        MDP(n_states=6, n_actions=2, n_outcomes=3)
        >>> print(river.next_states[2, 1], river.probabilities[2, 1])  # The outcomes of action 1 in state 2.
        [1 2 3] [0.05 0.6  0.35]
    """

    next_states: Int[Array, "S A K"] | None
    """Where each outcome leads. `None` in a dense model, whose outcome k is state k."""
    probabilities: Float[Array, "S A K"]
    """The probability of each outcome. Zero marks padding."""
    rewards: Float[Array, "S A #K"]
    """Mean rewards. The last axis has length 1 if they depend on the pair alone."""
    allowed: Bool[Array, "S A"]
    """Which actions each state offers."""
    initial: Float[Array, " S"]
    """The distribution of the first state."""
    reward_range: Float[Array, " 2"]
    """The bounds on rewards that learners are told. With Gaussian noise they bound the means alone."""
    reward_noise: str = dataclasses.field(default="none", metadata={"static": True})
    """"none"; "bernoulli", which pays the two ends of the range with the stated mean; or "gaussian"."""
    state_names: tuple[str, ...] | None = dataclasses.field(default=None, metadata={"static": True})
    """The states' names, if they have any. `states` always has some."""
    action_names: tuple[str, ...] | None = dataclasses.field(default=None, metadata={"static": True})
    """The actions' names, if they have any."""
    is_cost: bool = dataclasses.field(default=False, metadata={"static": True})
    """Whether the model was stated in costs. `rewards` then holds their negatives, and is maximised as ever."""
    reward_std: Float[Array, ""] | None = None
    """The standard deviation of Gaussian noise, in the units of the rewards. `None` with any other noise."""
    long_rows: LongRows | None = None
    """The pairs with more than K outcomes, if any. Their rows in the tables above have probabilities of zero.

    For D such pairs it holds `pairs` (state * A + action), and `next_states` and `probabilities` of shape (D, W).
    """

    @classmethod
    def from_arrays(
        cls,
        transitions: Any,
        rewards: Any,
        *,
        layout: str | None = None,
        allowed: ArrayLike | None = None,
        initial: Start | None = None,
        reward_noise: str = "none",
        reward_std: ArrayLike | None = None,
        reward_range: ArrayLike | None = None,
        state_names: Iterable[Hashable] | None = None,
        action_names: Iterable[Hashable] | None = None,
        normalize: bool = False,
        storage: str = "auto",
    ) -> Self:
        """Build and validate a model from arrays, nested lists, or one matrix per action.

        The labels of a Series, a data frame or a DataArray are matched to each other, and become names.
        Traced arrays (under `jit`, `vmap` or `grad`) are checked for shape only, rescaled, and kept dense.

        Args:
            transitions: (S, A, S) probabilities, or (S, S) for a chain with one action. A row of `None`
                means that the action is not allowed.
            rewards: Mean rewards per state (S,), per pair (S, A), or per transition, laid out as
                `transitions` is. A reward of -inf means that the action is not allowed.
            layout: "sas", "ass" for (A, S, S), or "ssa" for MATLAB's [state, next state, action]. The default
                is "sas", but a list of sparse matrices or of data frames, or an object array of matrices,
                holds one (S, S) matrix per action. It is never guessed from the shape.
            allowed: (S, A) booleans. The rows of other pairs are ignored.
            initial: The start: a state's name or index, a vector of probabilities, or a mapping or a Series from
                states to probabilities. The default is the first state. A tuple that names a state is that state.
                An integer that is one state's index and another's name is refused, so write such a name as text.
            reward_noise: With "none", an outcome pays its mean. With "bernoulli", it pays one of the two ends of
                `reward_range`, with that mean. With "gaussian", normal noise is added, and is not clipped.
            reward_std: The standard deviation of Gaussian noise, in the units of the rewards. The default is 1.
                With any other noise it is refused.
            reward_range: The bounds (low, high) on mean rewards that learners are told. The default is (0, 1) if
                every reward fits. Otherwise it runs from the least reward to the greatest, or to 0 if those are equal.
            state_names: A name for each state, which is kept as text. Labelled arrays are put in this order.
            action_names: The same for the actions.
            normalize: Rescale rows however far from 1 they sum. Otherwise they are rescaled if they sum to within
                0.001 of 1, and refused if not.
            storage: "dense" keeps an entry for every next state, and "sparse" pads every row to the longest.
                "auto" picks the cheaper, and may keep a few long rows apart.

        Returns:
            The model.

        Raises:
            ValueError: If shapes or labels do not fit, or a probability or a reward is invalid.

        Examples:
            >>> transitions = [[[0.9, 0.1], [0.2, 0.8]], [[0.5, 0.5], [0.7, 0.3]]]
            >>> mdp = jt.MDP.from_arrays(transitions, [[0, 1], [2, 0]], state_names=["low", "high"], initial="high")
            >>> print(mdp, mdp.initial, mdp.reward_range)
            MDP(n_states=2, n_actions=2, dense) [0. 1.] [0. 2.]
        """
        options = building.Options(
            initial=initial,
            reward_noise=reward_noise,
            reward_std=reward_std,
            reward_range=reward_range,
            state_names=state_names,
            action_names=action_names,
            normalize=normalize,
            storage=storage,
        )
        return cls(**inputs.from_arrays(transitions, rewards, layout=layout, allowed=allowed, options=options))

    @classmethod
    def from_pairs(
        cls,
        states: ArrayLike,
        actions: ArrayLike,
        transitions: Any,
        rewards: ArrayLike,
        *,
        initial: Start | None = None,
        reward_noise: str = "none",
        reward_std: ArrayLike | None = None,
        reward_range: ArrayLike | None = None,
        state_names: Iterable[Hashable] | None = None,
        action_names: Iterable[Hashable] | None = None,
        normalize: bool = False,
        storage: str = "auto",
    ) -> Self:
        """Build a model from QuantEcon's state-action-pair form. Pairs that are not listed are not allowed.

        The keywords have the meanings and the defaults that `from_arrays` gives them.

        Args:
            states: The state's index in each of the L pairs, QuantEcon's `s_indices`.
            actions: The action's index in each pair, `a_indices`.
            transitions: (L, S) probabilities, dense or SciPy sparse, `Q`.
            rewards: (L,) mean rewards, `R`.
            initial: The start: a state, or a distribution over the states.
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
            ValueError: If a pair is listed twice, a state has no pair, or a shape or a number is invalid.

        Examples:
            >>> mdp = jt.MDP.from_pairs([0, 0, 1], [0, 1, 0], [[0.5, 0.5], [0, 1], [0, 1]], [5, 10, -1])
            >>> mdp.allowed.tolist()
            [[True, True], [True, False]]
        """
        options = building.Options(
            initial=initial,
            reward_noise=reward_noise,
            reward_std=reward_std,
            reward_range=reward_range,
            state_names=state_names,
            action_names=action_names,
            normalize=normalize,
            storage=storage,
        )
        fields = inputs.from_pairs(
            states=states, actions=actions, transitions=transitions, rewards=rewards, options=options
        )
        return cls(**fields)

    @classmethod
    def from_transitions(
        cls,
        rows: Iterable[Any],
        *,
        outcome: Hashable = None,
        initial: Start | None = None,
        reward_noise: str | None = None,
        reward_std: ArrayLike | None = None,
        reward_range: ArrayLike | None = None,
        state_names: Iterable[Hashable] | None = None,
        action_names: Iterable[Hashable] | None = None,
        normalize: bool = False,
        storage: str = "auto",
    ) -> Self:
        """Build a model from a table of (state, action, next state, probability, reward), with any names.

        Names that are all integers are put in order; others keep their order of appearance. A pair without rows is
        not allowed, and a state without rows absorbs and pays 0.

        The keywords from `initial` on are those of `from_arrays`. Where one is left out, the table's optional
        column of that meaning counts, if it has one.

        Args:
            rows: Plain rows in that order; or a data frame, records or a mapping of columns, whose columns
                are found by name as in a CSV file. A `cost` column in place of `reward` is a negated reward.
            outcome: Which model to take from a table whose `idoutcome` column tells several apart.
            initial: The start: a state's name, or a distribution over the states.
            reward_noise: "none", "bernoulli" or "gaussian".
            reward_std: The standard deviation of Gaussian noise.
            reward_range: The bounds on rewards that learners are told.
            state_names: All the states, in the order wanted. Names listed here are never taken for typos.
            action_names: All the actions, in the order wanted.
            normalize: Rescale probabilities however far from 1 they sum.
            storage: "auto", "sparse" or "dense".

        Returns:
            The model.

        Raises:
            ValueError: If a column or a cell is missing or invalid, or a name looks like a typo for another.

        Examples:
            >>> mdp = jt.MDP.from_transitions([("low", "wait", "high", 1, 0), ("high", "sell", "low", 1, 5)])
            >>> print(mdp.states, mdp.actions, mdp.allowed.tolist())
            ('low', 'high') ('wait', 'sell') [[True, False], [False, True]]
        """
        built = tables.build(
            frames.as_table(rows),
            outcome,
            initial=initial,
            reward_noise=reward_noise,
            reward_std=reward_std,
            reward_range=reward_range,
            state_names=state_names,
            action_names=action_names,
            normalize=normalize,
            storage=storage,
        )
        return cls(**built.fields)

    def to_arrays(self, layout: str = "sas", *, sparse: bool = False) -> tuple[Any, np.ndarray]:
        """Return the model as NumPy arrays, long rows included.

        Args:
            layout: The order of the transitions' axes: "sas", "ass" or "ssa", as for `from_arrays`.
            sparse: Give the transitions as a list of one SciPy (S, S) matrix per action.

        Returns:
            The transitions, in which the rows of pairs that are not allowed are zero, and the (S, A) mean rewards.

        Raises:
            ValueError: If the model is a stack or traced, or dense transitions would be too large.

        Examples:
            >>> transitions, rewards = jt.envs.riverswim().to_arrays()
            >>> print(transitions.shape, transitions[0, 1])
            (6, 2, 6) [0.4 0.6 0.  0.  0.  0. ]
        """
        import scipy.sparse

        checks.choice("layout", layout, inputs.LAYOUTS)
        model = require_single(self).on_host()
        if not sparse:
            checks.table("dense transitions (try sparse=True)", self.n_states, self.n_actions, self.n_states)
        outcomes = storage.possible(model)
        matrices = []
        for action in range(self.n_actions):
            pair, next_state, probability, _ = outcomes.select(outcomes.pair % self.n_actions == action)
            entries = probability, (pair // self.n_actions, next_state)
            matrices.append(scipy.sparse.csr_array(entries, shape=(self.n_states,) * 2))
        transitions = matrices if sparse else np.stack([matrix.toarray() for matrix in matrices], layout.index("a"))
        return transitions, np.asarray(model.mean_rewards)

    @property
    def n_states(self) -> int:
        """S, the number of states."""
        return self.probabilities.shape[-3]

    @property
    def n_actions(self) -> int:
        """A, the number of actions."""
        return self.probabilities.shape[-2]

    @property
    def n_outcomes(self) -> int:
        """K, the number of outcomes that the tables hold for each pair, padding included."""
        return self.probabilities.shape[-1]

    @property
    def successors(self) -> Int[Array, "S A K"]:
        """Where each outcome leads, in sparse and dense models alike."""
        if self.next_states is not None:
            return self.next_states
        xp = self.probabilities.__array_namespace__()
        return xp.broadcast_to(xp.arange(self.n_states, dtype=xp.int32), self.probabilities.shape)

    @property
    def mean_rewards(self) -> Float[Array, "S A"]:
        """The expected reward of each pair."""
        if self.rewards.shape[-1] == 1:
            return self.rewards[..., 0]
        means = (self.probabilities * self.rewards).sum(-1)
        if self.long_rows is None:
            return means
        long = self.long_rows
        return storage.with_pairs(means, long.pairs, (long.probabilities * long.rewards).sum(-1))

    @property
    def long_rewards(self) -> Float[Array, "D W_or_1"]:
        """The mean rewards of the long rows' outcomes. The last axis has length 1 if they depend on the pair alone."""
        if self.long_rows is None:
            raise ValueError("this model has no long rows; `rewards` holds all its rewards")
        if self.rewards.shape[-1] > 1:
            return self.long_rows.rewards
        return storage.at_pairs(self.rewards[..., 0], self.long_rows.pairs)[..., None]

    @property
    def states(self) -> tuple[str, ...]:
        """The states' names, or their indices as text."""
        return self.state_names or tuple(map(str, range(self.n_states)))

    @property
    def actions(self) -> tuple[str, ...]:
        """The actions' names, or their indices as text."""
        return self.action_names or tuple(map(str, range(self.n_actions)))

    def replace(
        self,
        *,
        next_states: ArrayLike | EllipsisType | None = ...,
        probabilities: ArrayLike | EllipsisType = ...,
        rewards: ArrayLike | EllipsisType = ...,
        allowed: ArrayLike | EllipsisType = ...,
        initial: Start | EllipsisType = ...,
        reward_range: ArrayLike | EllipsisType = ...,
        reward_noise: str | EllipsisType = ...,
        state_names: Iterable[Hashable] | EllipsisType | None = ...,
        action_names: Iterable[Hashable] | EllipsisType | None = ...,
        is_cost: bool | EllipsisType = ...,
        reward_std: ArrayLike | EllipsisType | None = ...,
        long_rows: LongRows | EllipsisType | None = ...,
    ) -> Self:
        """A copy with some fields replaced, and checked against the others. Gradients flow through it.

        A field that is left out keeps its value. Under `jit`, `vmap` and `grad` only shapes are checked. In a model
        with long rows, a table with an entry for each outcome needs `long_rows` beside it.

        Args:
            next_states: (S, A, K) indices, or `None` for a dense model.
            probabilities: (S, A, K) probabilities.
            rewards: Mean rewards for each pair (S, A), or for each outcome (S, A, K).
            allowed: (S, A) booleans. To allow a pair that has no outcomes, give its probabilities too.
            initial: The start, in any form that `from_arrays` takes.
            reward_range: The bounds on rewards. If it is left out, the old range is kept while it holds the rewards.
                Once they leave it, a default range follows them, but one that you stated must be given again.
                Under a trace nothing can be refused, so there any range that they have left becomes the default.
            reward_noise: "none", "bernoulli" or "gaussian".
            state_names: A name for each state, or `None`.
            action_names: A name for each action, or `None`.
            is_cost: Whether to report the model in costs. The rewards stay as they are.
            reward_std: The standard deviation of Gaussian noise. If it is left out, it comes and goes with that noise.
            long_rows: The long rows, such as `mdp.long_rows._replace(rewards=...)`, or `None`.

        Returns:
            The new model.

        Raises:
            ValueError: If the fields are invalid or do not fit together, or if the rewards leave a range that
                was stated and is not the default.

        Examples:
            >>> river = jt.envs.riverswim()
            >>> river.replace(rewards=10 * river.rewards).reward_range.tolist()
            [0.0, 10.0]
        """
        return editing.replaced(self, _given_fields(locals()))

    def replace_unchecked(
        self,
        *,
        next_states: object = ...,
        probabilities: object = ...,
        rewards: object = ...,
        allowed: object = ...,
        initial: object = ...,
        reward_range: object = ...,
        reward_noise: object = ...,
        state_names: object = ...,
        action_names: object = ...,
        is_cost: object = ...,
        reward_std: object = ...,
        long_rows: object = ...,
    ) -> Self:
        """A copy with just these fields replaced, for an algorithm's working copy that need not be a valid model.

        Nothing is checked or converted, so give each field exactly as the model should hold it.

        Args:
            next_states: (S, A, K) 32-bit integers, or `None`.
            probabilities: (S, A, K) floats.
            rewards: (S, A, K) or (S, A, 1) floats.
            allowed: (S, A) booleans.
            initial: (S,) floats.
            reward_range: An array of two floats.
            reward_noise: "none", "bernoulli" or "gaussian".
            state_names: A tuple of strings, or `None`.
            action_names: A tuple of strings, or `None`.
            is_cost: A boolean.
            reward_std: A scalar array, or `None`.
            long_rows: The long rows, or `None`.

        Returns:
            The copy. `validated` checks it.
        """
        return dataclasses.replace(self, **_given_fields(locals()))

    def validated(self) -> Self:
        """Check a model that was made by the bare constructor, `replace_unchecked` or `jax.tree.map`.

        Returns:
            The model, with the default reward range if its own does not hold its rewards.

        Raises:
            ValueError: If a field is invalid, or the fields do not fit together.

        Examples:
            >>> river = jt.envs.riverswim()
            >>> river.replace_unchecked(probabilities=river.probabilities / 2).validated()
            Traceback (most recent call last):
            ValueError: probabilities[0, 0] sums to 0.5, not 1
        """
        return editing.validated(self)

    def starting_at(self, initial: Start) -> Self:
        """A copy with another start.

        Args:
            initial: A state's name or index, or a distribution, as for `from_arrays`.

        Returns:
            The new model.

        Examples:
            >>> jt.envs.racing_car().starting_at("warm").initial.tolist()
            [0.0, 1.0, 0.0]
        """
        return self.replace(initial=initial)

    def on_host(self) -> Self:
        """A copy with float64 NumPy leaves, whose rows sum to one in that precision."""
        if checks.is_traced(self):
            raise ValueError("this function needs a concrete model; call it outside jit, vmap and grad")

        def to_numpy(leaf: Array) -> np.ndarray:
            return np.asarray(arrays.fresh_view(leaf), np.float64 if jnp.issubdtype(leaf.dtype, jnp.floating) else None)

        def rescaled(original: Array, rows: Array) -> Array:
            return rows if original.dtype == np.float64 else rows / rows.sum(-1, keepdims=True).clip(_TINY)

        model = jax.tree.map(to_numpy, self)
        if self.long_rows is not None and model.long_rows is not None:
            rows = rescaled(self.long_rows.probabilities, model.long_rows.probabilities)
            model = model.replace_unchecked(long_rows=model.long_rows._replace(probabilities=rows))
        return model.replace_unchecked(
            probabilities=rescaled(self.probabilities, model.probabilities),
            initial=rescaled(self.initial, model.initial),
        )

    def __repr__(self) -> str:
        if np.ndim(self.probabilities) < 3:  # JAX's own placeholders for leaves.
            return "MDP(...)"
        batch = f"stack={self.probabilities.shape[:-3]}, " if self.probabilities.ndim > 3 else ""
        form = "dense" if self.next_states is None else f"n_outcomes={self.n_outcomes}"
        long = "" if self.long_rows is None else f", long_rows={self.long_rows.pairs.shape[-1]}"
        return f"MDP({batch}n_states={self.n_states}, n_actions={self.n_actions}, {form}{long})"


def _given_fields(arguments: dict[str, Any]) -> dict[str, Any]:
    """The fields among a method's arguments. Those left out are `...`, since `None` is a value that some can take."""
    return {name: value for name, value in arguments.items() if name != "self" and value is not ...}


def require_single(mdp: MDP) -> MDP:
    """Check that `mdp` is one model. Return it without names or `is_cost`, so that these never cause a compilation."""
    if not isinstance(mdp, MDP):
        from jaxrl_tab.mdp.changing import ChangingModel  # That module is built on this one.

        if isinstance(mdp, ChangingModel):
            kind = type(mdp).__name__.lower()
            raise ValueError(f"expected a model that never changes, not a {kind} one; {mdp.advice}")
        raise TypeError(f"expected an MDP, not {type(mdp).__name__}; build one with MDP.from_arrays")
    if mdp.probabilities.ndim != 3:
        raise ValueError(f"expected one model, not a stack of {mdp.probabilities.shape[:-3]}; use jax.vmap")
    return without_labels(mdp)


def without_labels(mdp: MDP) -> MDP:
    """A model or a stack as compiled code should see it: without names or `is_cost`."""
    if mdp.state_names or mdp.action_names or mdp.is_cost:
        mdp = mdp.replace_unchecked(state_names=None, action_names=None, is_cost=False)
    return jax.tree.map(arrays.fresh_view, mdp)
