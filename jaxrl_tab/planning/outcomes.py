"""Sums, maxima and tests over each pair's outcomes, in ordinary and long rows alike.

Each takes a function from `Rows` to one term for each outcome, and returns an (S, A) table. For example,
P @ values is `mean(mdp, lambda rows: rows.at_next_state(values))`.
"""

from collections.abc import Callable
from typing import NamedTuple

import jax.numpy as jnp
from jaxtyping import Array, Bool, Float, Int

from jaxrl_tab.mdp import MDP
from jaxrl_tab.planning import dispatch
from jaxrl_tab.primitives import arrays, compiling


class Rows(NamedTuple):
    """Some pairs' outcomes: the (S, A, K) ordinary rows of a model, or its (D, W) long ones."""

    probabilities: Array
    next_states: Array | None
    """`None` in a dense model."""
    pairs: tuple[Int[Array, " D"], Int[Array, " D"]] | None
    """The state and the action of each long row. `None` for the ordinary rows."""

    def at_pair(self, table: Array) -> Array:
        """The entry of an (S, A) table for each outcome's pair."""
        return (table if self.pairs is None else table[self.pairs])[..., None]

    def at_state(self, values: Array) -> Array:
        """The value of the state that each outcome leaves."""
        return values[:, None, None] if self.pairs is None else _take(values, self.pairs[0])[:, None]

    def at_next_state(self, values: Array) -> Array:
        """The value of each outcome's next state."""
        return values if self.next_states is None else _take(values, self.next_states)

    def differences(self, values: Array) -> Array:
        """values[next state] - values[state], for each outcome."""
        return self.at_next_state(values) - self.at_state(values)


Terms = Callable[[Rows], Array]


def mean(mdp: MDP, terms: Terms) -> Float[Array, "S A"]:
    """The expectation of the terms."""

    def row_means(rows: Rows) -> Array:
        values = terms(rows)
        if rows.pairs is not None:
            return _pairwise_sum(rows.probabilities * values)
        is_large_matrix_product = values.ndim == 1 and rows.probabilities.size > compiling.LARGEST_REDUCTION
        if is_large_matrix_product and not dispatch.is_numpy(values, rows):
            # Accelerators otherwise round float32 products coarsely, and planners amplify that.
            return jnp.matmul(rows.probabilities, values, precision="highest")
        return dispatch.fold("add", rows.probabilities * values)

    return _over_rows(mdp, "add", row_means)


def reduce(mdp: MDP, how: dispatch.Reduction, terms: Terms, neutral: float) -> Array:
    """The "add", "max" or "min" of the terms of the outcomes that can happen. `neutral` stands in for the others."""

    def row_results(rows: Rows) -> Array:
        values = terms(rows)
        return dispatch.fold(how, dispatch.namespace(values, rows).where(rows.probabilities > 0, values, neutral))

    return _over_rows(mdp, how, row_results)


def possible(mdp: MDP, flags: Terms) -> Bool[Array, "S A"]:
    """Whether an outcome that is flagged can happen."""
    return _over_rows(mdp, "max", lambda rows: ((rows.probabilities > 0) & flags(rows)).any(-1))


def all_rows(mdp: MDP) -> list[Rows]:
    """The ordinary rows, and then the long ones if there are any."""
    ordinary, long = Rows(mdp.probabilities, mdp.next_states, pairs=None), mdp.long_rows
    if long is None:
        return [ordinary]
    return [ordinary, Rows(long.probabilities, long.next_states, pairs=divmod(long.pairs, mdp.n_actions))]


def roundings(mdp: MDP) -> float:
    """How many roundings a `mean` gathers from its terms.

    The worst case for up to four outcomes; past that it grows as twice their square root, as rounding does. Long rows
    are added pairwise, so they count as the logarithm of their width.
    """
    ordinary = min(mdp.n_outcomes, 2 * mdp.n_outcomes**0.5)
    return ordinary if mdp.long_rows is None else max(ordinary, mdp.long_rows.probabilities.shape[-1].bit_length() + 1)


def _over_rows(mdp: MDP, how: dispatch.Reduction, reduce_rows: Callable[[Rows], Array]) -> Array:
    ordinary, *long = all_rows(mdp)
    table = reduce_rows(ordinary)
    for rows in long:
        assert rows.pairs is not None
        table = dispatch.scatter(how, table, rows.pairs, reduce_rows(rows))
    return table


def _take(values: Array, states: Array) -> Array:
    return values[states] if dispatch.is_numpy(values, states) else arrays.take(values, jnp.uint32(states))


def _pairwise_sum(terms: Array) -> Array:
    """Each row's sum, by halves, so that its rounding grows only as the logarithm of its width."""
    width = 2 ** (terms.shape[-1] - 1).bit_length()
    terms = dispatch.namespace(terms).pad(terms, [(0, 0), (0, width - terms.shape[-1])])
    while width > 1:
        width //= 2
        terms = terms[:, :width] + terms[:, width:]
    return terms[:, 0]
