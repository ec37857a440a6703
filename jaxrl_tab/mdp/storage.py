"""Two ways to hold a model's outcomes, a flat list and padded tables, and the way from each to the other."""

from typing import TYPE_CHECKING, Any, NamedTuple

import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float, Int

from jaxrl_tab import checks

if TYPE_CHECKING:
    from jaxrl_tab.mdp.model import MDP

MODEL_SIZE = "the model (states x actions x outcomes)"
LEAST_WIDTH_BESIDE_LONG_ROWS = 2  # With one column, rewards for each outcome would look like rewards for each pair.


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

    Example:
        >>> import jaxrl_tab as jt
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


def at_pairs(table: Any, pairs: Any) -> Any:
    """The entries of an (..., S, A) table at (..., D) pairs."""
    xp = checks.namespace(table, pairs)
    return xp.take_along_axis(xp.asarray(table).reshape(*table.shape[:-2], -1), xp.asarray(pairs), -1)


def with_pairs(table: Any, pairs: Any, values: Any) -> Any:
    """A copy of an (..., S, A) table with new entries at (..., D) pairs."""
    flat = table.reshape(*table.shape[:-2], -1)
    if checks.is_traced(table, pairs, values) or not isinstance(table, np.ndarray):
        return jnp.put_along_axis(flat, pairs, values, -1, inplace=False).reshape(table.shape)
    flat = flat.copy()
    np.put_along_axis(flat, np.asarray(pairs), values, -1)
    return flat.reshape(table.shape)


def listed(mdp: "MDP") -> Outcomes:
    """Every outcome of one concrete model whose probability is not zero, whether or not its pair is allowed."""

    def entries(pairs: Any, *tables: Any) -> Outcomes:
        columns = np.broadcast_arrays(np.asarray(pairs, np.int64)[..., None], *tables)
        possible = columns[2] != 0
        return Outcomes(*(column[possible] for column in columns))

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


def tabulate(outcomes: Outcomes, n_states: int, n_actions: int, width: int | None) -> dict[str, Any]:
    """The fields of an `MDP` that hold its outcomes.

    A pair with more than `width` outcomes becomes a long row. With no width the tables are dense.
    """
    pair, next_state, probability, reward = outcomes.by_pair()
    n_pairs, dense = n_states * n_actions, width is None
    width = n_states if width is None else width
    sizes = np.bincount(pair, minlength=n_pairs)
    long_pairs = np.flatnonzero(sizes > width)
    long_width = int(sizes.max())
    n_ordinary = n_pairs * width
    checks.table(MODEL_SIZE, n_states, n_actions, width)
    checks.table("the model with its long rows", n_ordinary + len(long_pairs) * long_width)

    # Each column is spread over one flat table: the ordinary rows, and then the long ones.
    row_start = np.arange(n_pairs) * width
    row_start[long_pairs] = n_ordinary + np.arange(len(long_pairs)) * long_width
    slot = row_start[pair] + (next_state if dense else np.arange(len(pair)) - (sizes.cumsum() - sizes)[pair])
    row_widths = np.append(np.full(n_pairs, width), np.full(len(long_pairs), long_width))

    def spread(column: np.ndarray, padding: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        table = np.repeat(np.append(padding, padding[long_pairs]).astype(column.dtype), row_widths)
        table[slot] = column
        return table[:n_ordinary].reshape(n_states, n_actions, width), table[n_ordinary:].reshape(-1, long_width)

    # Padding, and the one outcome given to a pair that has none, lead back to the pair's own state.
    own_state, zeros = np.repeat(np.arange(n_states), n_actions), np.zeros(n_pairs)
    next_states, long_next_states = (None, None) if dense else spread(next_state.astype(np.int32), own_state)
    probabilities, long_probabilities = spread(probability, zeros)
    s, a = np.divmod(np.flatnonzero(sizes == 0), n_actions)
    probabilities[s, a, s if dense else 0] = 1

    pair_reward = np.zeros(n_pairs, reward.dtype)
    pair_reward[pair] = reward
    if np.array_equal(pair_reward[pair], reward):
        rewards = pair_reward.reshape(n_states, n_actions, 1)
        long_rewards = np.repeat(pair_reward[long_pairs, None], long_width, 1)
    else:
        rewards, long_rewards = spread(reward, zeros)
    long_rows: Any = long_pairs.astype(np.int32), long_next_states, long_probabilities, long_rewards
    return {
        "next_states": next_states,
        "probabilities": probabilities,
        "rewards": rewards,
        "long_rows": LongRows(*long_rows) if len(long_pairs) else None,
    }
