"""The `MDP` pytree."""

import dataclasses
from typing import Any, Self

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Bool, Float, Int

from jaxrl_tab import checks
from jaxrl_tab.mdp import building, editing, inputs, storage, tables
from jaxrl_tab.mdp.storage import LongRows
from jaxrl_tab.primitives import arrays

_TINY = np.finfo(np.float64).tiny  # The row of a pair that is not allowed may be all zeros.


@jax.tree_util.register_dataclass
@dataclasses.dataclass(frozen=True, eq=False, repr=False)
class MDP:
    """A finite Markov decision process, as a frozen pytree of arrays.

    Each state-action pair has K outcomes: a next state, its probability and its mean reward. Build models
    with the `from_*` methods, which validate; the bare constructor does not.
    """

    next_states: Int[Array, "S A K"] | None
    """Where each outcome leads. `None` in a dense model, whose outcome k is state k."""
    probabilities: Float[Array, "S A K"]
    """The chance of each outcome. Zero marks padding."""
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
    action_names: tuple[str, ...] | None = dataclasses.field(default=None, metadata={"static": True})
    is_cost: bool = dataclasses.field(default=False, metadata={"static": True})
    """Whether the model was stated in costs. `rewards` then holds their negatives, and is maximised as ever."""
    reward_std: Float[Array, ""] | None = None
    """The standard deviation of Gaussian noise, in the units of the rewards. `None` with any other noise."""
    long_rows: LongRows | None = None
    """The pairs with more than K outcomes, if any. Their rows in the tables above have probabilities of zero."""

    @classmethod
    def from_arrays(
        cls, transitions: Any, rewards: Any, *, layout: str | None = None, allowed: Any = None, **options: Any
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
            **options: Shared by every constructor. `initial`: a state, a distribution, or a mapping from
                states to probabilities (default: the first state). `reward_noise`: "none", "bernoulli" or
                "gaussian". `reward_std`: the standard deviation of Gaussian noise (default 1). `reward_range`:
                by default (0, 1) if every mean reward fits, else their hull. `state_names` and `action_names`.
                `normalize`: rescale rows however far from 1 they sum. `storage`: "auto", "sparse" or "dense".

        Returns:
            The model.

        Raises:
            ValueError: If shapes or labels do not fit, or a probability or a reward is invalid.
        """
        return cls(**inputs.from_arrays(transitions, rewards, layout, allowed, building.Options.of(options)))

    @classmethod
    def from_pairs(cls, states: Any, actions: Any, transitions: Any, rewards: Any, **options: Any) -> Self:
        """Build a model from QuantEcon's state-action-pair form. Pairs that are not listed are not allowed.

        Args:
            states: (L,) state indices, QuantEcon's `s_indices`.
            actions: (L,) action indices, `a_indices`.
            transitions: (L, S) probabilities, dense or SciPy sparse, `Q`.
            rewards: (L,) mean rewards, `R`.
            **options: As for `from_arrays`.
        """
        return cls(**inputs.from_pairs(states, actions, transitions, rewards, building.Options.of(options)))

    @classmethod
    def from_transitions(cls, rows: Any, **options: Any) -> Self:
        """Build a model from a table of (state, action, next state, probability, reward), with any names.

        Names that are all integers are put in order; others keep their order of appearance, unless
        `state_names` or `action_names` gives one. A state with no rows is absorbing and pays 0.

        Args:
            rows: Plain rows in that order; or a data frame, records or a mapping of columns, whose columns
                are found by name as in a CSV file. A `cost` column in place of `reward` is a negated reward.
            **options: As for `from_arrays`. `initial` refers to states by name, and `outcome` picks one
                model from a table with an `idoutcome` column.

        Returns:
            The model.

        Raises:
            ValueError: If a column or a cell is missing or invalid, or a name looks like a slip for another.
        """
        return cls(**tables.build(tables.gather(rows), **options).fields)

    def to_arrays(self, layout: str = "sas", *, sparse: bool = False) -> tuple[Any, np.ndarray]:
        """Return NumPy transitions and (S, A) mean rewards. The rows of pairs not allowed are zero.

        With `sparse`, the transitions are a list of one SciPy (S, S) matrix per action.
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
        transitions = matrices if sparse else np.stack([m.toarray() for m in matrices], layout.index("a"))
        return transitions, np.asarray(model.mean_rewards)

    @property
    def n_states(self) -> int:
        return self.probabilities.shape[-3]

    @property
    def n_actions(self) -> int:
        return self.probabilities.shape[-2]

    @property
    def n_outcomes(self) -> int:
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

    def replace(self, **fields: Any) -> Self:
        """A copy with some fields replaced. Gradients flow through it.

        The reward range is kept while it holds the rewards. If it no longer does, it becomes the default range
        of the new ones. Under `jit`, `vmap` and `grad` only shapes are checked.

        Args:
            **fields: New values. `rewards` may be (S, A), and `initial` anything that `from_arrays` takes.
                In a model with long rows, a table with an entry for each outcome needs `long_rows` beside it.

        Returns:
            The new model.

        Raises:
            ValueError: If the fields are invalid or do not fit together, or if the rewards leave a range that
                was stated and is not the default.
        """
        return editing.replaced(self, fields)

    def replace_unchecked(self, **fields: Any) -> Self:
        """A copy with just these fields replaced, for an algorithm's working copy that need not be a valid model."""
        return dataclasses.replace(self, **fields)

    def validated(self) -> Self:
        """Check a model that was made by the bare constructor, `replace_unchecked` or `jax.tree.map`.

        Returns:
            The model, with the default reward range if its own does not hold its rewards.

        Raises:
            ValueError: If a field is invalid, or the fields do not fit together.
        """
        return editing.validated(self)

    def starting_at(self, initial: Any) -> Self:
        """A copy that starts at another state (a name or an index), or from another distribution."""
        return self.replace(initial=initial)

    def on_host(self) -> Self:
        """A copy with float64 NumPy leaves, whose rows sum to one in that precision."""
        if checks.is_traced(self):
            raise ValueError("this function needs a concrete model; call it outside jit, vmap and grad")

        def to_numpy(leaf: Any) -> np.ndarray:
            return np.asarray(arrays.fresh_view(leaf), np.float64 if jnp.issubdtype(leaf.dtype, jnp.floating) else None)

        def rescaled(original: Any, rows: np.ndarray) -> np.ndarray:
            return rows if original.dtype == np.float64 else rows / rows.sum(-1, keepdims=True).clip(_TINY)

        model = jax.tree.map(to_numpy, self)
        if self.long_rows is not None and model.long_rows is not None:
            rows: Any = rescaled(self.long_rows.probabilities, model.long_rows.probabilities)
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
