"""Two ways to hold a model's outcomes, a flat list and padded tables, and the way from each to the other."""

from typing import TYPE_CHECKING, Any, NamedTuple

import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float, Int

from jaxrl_tab import checks
from jaxrl_tab.mdp.conversions import AnyArray

if TYPE_CHECKING:
    from jaxrl_tab.mdp.model import MDP

FORMS = ("auto", "sparse", "dense")
ROW_SUM_TOLERANCE = 1e-3 + 1e-6  # The slack lets three entries of 0.333 through.
LEAST_WIDTH_BESIDE_LONG_ROWS = 2  # With one column, rewards for each outcome would look like rewards for each pair.
_ENTRIES_TO_SPLIT = 2**20  # A smaller table is cheap whatever its padding, and simpler without long rows.
_SAVING_TO_SPLIT = 4  # A model with long rows cannot leap, so they must make it this many times smaller.
_MODEL_SIZE = "the model (states x actions x outcomes)"


class Outcomes(NamedTuple):
    """One entry per outcome, in any order. `pair` is state * n_actions + action."""

    pair: np.ndarray
    next_state: np.ndarray
    probability: np.ndarray
    reward: np.ndarray

    def select(self, wanted: np.ndarray) -> "Outcomes":
        """The outcomes that a mask marks."""
        return self if wanted.all() else Outcomes(*(column[wanted] for column in self))

    def by_pair(self) -> "Outcomes":
        """The outcomes sorted by pair. Those of one pair keep their order."""
        if (np.diff(self.pair) >= 0).all():
            return self
        order = np.argsort(self.pair, kind="stable")
        return Outcomes(*(column[order] for column in self))


class LongRows(NamedTuple):
    """The D pairs with many more outcomes than the rest, kept apart so that the rest need no padding to match.

    The ordinary row of such a pair has probabilities of zero, so a sum over a pair's outcomes is the sum over its
    ordinary row plus the sum over its long row.

    Examples:
        >>> from jaxrl_tab.mdp import long_rows
        >>> mdp = jt.MDP.from_arrays([[0, 1, 0], [0, 0, 1], [0.5, 0.25, 0.25]], [0, 0, 1])
        >>> long_rows.split(mdp, 2).long_rows.pairs.tolist()
        [2]
    """

    pairs: Int[Array, " D"]
    """Whose rows these are: state * n_actions + action."""
    next_states: Int[Array, "D W"]
    probabilities: Float[Array, "D W"]
    """Zero marks padding."""
    rewards: Float[Array, "D W"]
    """Unused if the model's rewards depend on the pair alone. `MDP.long_rewards` gives those that hold."""


def at_pairs(table: AnyArray, pairs: AnyArray) -> Array:
    """The entries of an (..., S, A) table at (..., D) pairs."""
    xp = checks.namespace(table, pairs)
    return xp.take_along_axis(xp.asarray(table).reshape(*table.shape[:-2], -1), xp.asarray(pairs), -1)


def with_pairs(table: AnyArray, pairs: AnyArray, values: AnyArray | bool) -> Any:
    """A copy of an (..., S, A) table with new entries at (..., D) pairs. It stays in NumPy if it can."""
    by_pair = table.reshape(*table.shape[:-2], -1)
    if checks.is_traced(table, pairs, values) or not isinstance(by_pair, np.ndarray):
        return jnp.put_along_axis(by_pair, pairs, values, -1, inplace=False).reshape(table.shape)
    by_pair = by_pair.copy()
    np.put_along_axis(by_pair, np.asarray(pairs), values, -1)
    return by_pair.reshape(table.shape)


def listed(mdp: "MDP") -> Outcomes:
    """Every outcome of one concrete model whose probability is not zero, whether or not its pair is allowed."""

    def entries(pairs: AnyArray, next_states: Array, probabilities: Array, rewards: Array) -> Outcomes:
        pairs = np.asarray(pairs, np.int64)[..., None]
        tables = Outcomes(*np.broadcast_arrays(pairs, next_states, probabilities, rewards))
        is_listed = tables.probability != 0
        return Outcomes(*(table[is_listed] for table in tables))

    pairs = np.arange(mdp.allowed.size).reshape(mdp.allowed.shape)
    ordinary = entries(pairs, mdp.successors, mdp.probabilities, mdp.rewards)
    if mdp.long_rows is None:
        return ordinary
    long = entries(mdp.long_rows.pairs, mdp.long_rows.next_states, mdp.long_rows.probabilities, mdp.long_rewards)
    return Outcomes(*map(np.append, ordinary, long)).by_pair()


def possible(mdp: "MDP") -> Outcomes:
    """The outcomes that can happen in one concrete model: those of `listed` whose pair is allowed."""
    outcomes = listed(mdp)
    return outcomes.select(np.ravel(mdp.allowed)[outcomes.pair])


def lay_out(outcomes: Outcomes, n_states: int, n_actions: int, form: str) -> dict[str, Any]:
    """The fields of an `MDP` that hold its outcomes, in one of the `FORMS`."""
    row_lengths = np.bincount(outcomes.pair, minlength=n_states * n_actions)
    width = _best_width(row_lengths, n_states) if form == "auto" else int(row_lengths.max())
    checks.table(_MODEL_SIZE, n_states, n_actions, n_states if form == "dense" else width)

    # A sparse model holds two tables, of probabilities and of next states, where a dense one holds one.
    dense_is_cheap = 2 * width > n_states and n_states * n_actions * n_states <= checks.MAX_TABLE_ENTRIES
    is_dense = form == "dense" or (form == "auto" and dense_is_cheap)
    if is_dense and np.bincount(outcomes.pair * n_states + outcomes.next_state).max() > 1:
        if form == "dense":
            raise ValueError("dense storage cannot hold two outcomes of a pair with the same next state")
        is_dense = False
    return tabulate(outcomes, n_states, n_actions, None if is_dense else width)


def _best_width(row_lengths: np.ndarray, n_states: int) -> int:
    """The width of the ordinary rows: that of the longest, unless a few long rows would save much memory."""
    n_pairs, longest = len(row_lengths), int(row_lengths.max())
    entries_if_padded = n_pairs * longest
    if entries_if_padded <= _ENTRIES_TO_SPLIT:
        return longest
    widths = np.unique(np.maximum(row_lengths, LEAST_WIDTH_BESIDE_LONG_ROWS))
    n_long_rows = n_pairs - np.searchsorted(np.sort(row_lengths), widths, side="right")
    entries_if_split = n_pairs * widths + n_long_rows * max(n_states, longest)
    best = entries_if_split.argmin()
    return int(widths[best]) if _SAVING_TO_SPLIT * entries_if_split[best] < entries_if_padded else longest


def tabulate(outcomes: Outcomes, n_states: int, n_actions: int, width: int | None) -> dict[str, Any]:
    """The fields of an `MDP` that hold its outcomes.

    A pair with more than `width` outcomes becomes a long row. With no width the tables are dense.
    """
    pair, next_state, probability, reward = outcomes.by_pair()
    n_pairs, is_dense = n_states * n_actions, width is None
    width = n_states if width is None else width
    row_lengths = np.bincount(pair, minlength=n_pairs)
    long_pairs, long_width = np.flatnonzero(row_lengths > width), int(row_lengths.max())
    ordinary_size = n_pairs * width
    checks.table(_MODEL_SIZE, n_states, n_actions, width)
    checks.table("the model with its long rows", ordinary_size + len(long_pairs) * long_width)

    # Think of all the rows laid end to end, the ordinary ones and then the long ones. Each outcome has a place there.
    row_widths = np.append(np.full(n_pairs, width), np.full(len(long_pairs), long_width))
    row_starts = np.arange(n_pairs) * width
    row_starts[long_pairs] = ordinary_size + np.arange(len(long_pairs)) * long_width
    first_outcomes = row_lengths.cumsum() - row_lengths
    place_in_row = next_state if is_dense else np.arange(len(pair)) - first_outcomes[pair]
    places = row_starts[pair] + place_in_row

    def as_tables(column: np.ndarray, padding: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """A column of the outcomes in ordinary rows and in long ones. `padding` has an entry for each pair."""
        flat = np.repeat(np.append(padding, padding[long_pairs]).astype(column.dtype), row_widths)
        flat[places] = column
        return flat[:ordinary_size].reshape(n_states, n_actions, width), flat[ordinary_size:].reshape(-1, long_width)

    # Padding, and the one outcome given to a pair that has none, lead back to the pair's own state.
    own_state, zeros = np.repeat(np.arange(n_states), n_actions), np.zeros(n_pairs)
    next_states, long_next_states = (None, None) if is_dense else as_tables(next_state.astype(np.int32), own_state)
    probabilities, long_probabilities = as_tables(probability, zeros)
    state, action = np.divmod(np.flatnonzero(row_lengths == 0), n_actions)
    probabilities[state, action, state if is_dense else 0] = 1

    pair_reward = np.zeros(n_pairs, reward.dtype)
    pair_reward[pair] = reward
    if np.array_equal(pair_reward[pair], reward):  # The rewards depend on the pair alone, so one column holds them.
        rewards = pair_reward.reshape(n_states, n_actions, 1)
        long_rewards = np.repeat(pair_reward[long_pairs, None], long_width, 1)
    else:
        rewards, long_rewards = as_tables(reward, zeros)
    long_rows = LongRows._make([long_pairs.astype(np.int32), long_next_states, long_probabilities, long_rewards])
    return {
        "next_states": next_states,
        "probabilities": probabilities,
        "rewards": rewards,
        "long_rows": long_rows if len(long_pairs) else None,
    }
