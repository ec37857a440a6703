"""Sums, maxima and tests over each pair's outcomes, in ordinary and long rows alike.

Each takes a function from `Rows` to one term for each outcome, and returns an (S, A) table.
"""

from collections.abc import Callable
from typing import Any, NamedTuple

import jax.numpy as jnp
from jaxtyping import Array, Bool, Float

from jaxrl_tab.mdp import MDP
from jaxrl_tab.planning import backend
from jaxrl_tab.primitives import arrays, compiling


class Rows(NamedTuple):
    """Some pairs' outcomes: the (S, A, K) ordinary rows of a model, or its (D, W) long ones."""

    probabilities: Any
    next_states: Any
    """`None` in a dense model."""
    states: Any
    """With `actions`, the pair of each long row. `None` for the ordinary rows."""
    actions: Any

    def of_pair(self, table: Any) -> Any:
        """The entry of an (S, A) table for each outcome's pair."""
        return (table if self.states is None else table[self.states, self.actions])[..., None]

    def here(self, values: Any) -> Any:
        """The value of the state that each outcome leaves."""
        return values[:, None, None] if self.states is None else _take(values, self.states)[:, None]

    def ahead(self, values: Any) -> Any:
        """The value of each outcome's next state."""
        return values if self.next_states is None else _take(values, self.next_states)

    def rises(self, values: Any) -> Any:
        """values[next state] - values[state], for each outcome."""
        return self.ahead(values) - self.here(values)


Terms = Callable[[Rows], Any]


def mean(mdp: MDP, terms: Terms) -> Float[Array, "S A"]:
    """The expectation of the terms."""

    def row_means(rows: Rows) -> Any:
        values = terms(rows)
        if rows.states is not None:
            return _pairwise_sum(rows.probabilities * values)
        is_product = values.ndim == 1 and rows.probabilities.size > compiling.LARGEST_REDUCTION
        if is_product and not backend.is_numpy(values, rows):
            # Accelerators otherwise round float32 products coarsely, and planners amplify that.
            return jnp.matmul(rows.probabilities, values, precision="highest")
        return backend.fold("add", rows.probabilities * values)

    return _over_rows(mdp, "add", row_means)


def reduce(mdp: MDP, how: str, terms: Terms, neutral: Any) -> Array:
    """The "add", "max" or "min" of the terms of the outcomes that can happen. `neutral` stands in for the others."""

    def row_results(rows: Rows) -> Any:
        values = terms(rows)
        return backend.fold(how, backend.namespace(values, rows).where(rows.probabilities > 0, values, neutral))

    return _over_rows(mdp, how, row_results)


def possible(mdp: MDP, flags: Terms) -> Bool[Array, "S A"]:
    """Whether an outcome that is flagged can happen."""
    return _over_rows(mdp, "max", lambda rows: ((rows.probabilities > 0) & flags(rows)).any(-1))


def all_rows(mdp: MDP) -> list[Rows]:
    """The ordinary rows, and then the long ones if there are any."""
    ordinary, long = Rows(mdp.probabilities, mdp.next_states, None, None), mdp.long_rows
    if long is None:
        return [ordinary]
    return [ordinary, Rows(long.probabilities, long.next_states, *divmod(long.pairs, mdp.n_actions))]


def roundings(mdp: MDP) -> float:
    """How many roundings a `mean` gathers from its terms.

    The worst case for up to four outcomes; past that it grows as twice their square root, as rounding does. Long rows
    are added pairwise, so they count as the logarithm of their width.
    """
    ordinary = min(mdp.n_outcomes, 2 * mdp.n_outcomes**0.5)
    return ordinary if mdp.long_rows is None else max(ordinary, mdp.long_rows.probabilities.shape[-1].bit_length() + 1)


def _over_rows(mdp: MDP, how: str, reduce_rows: Callable[[Rows], Any]) -> Any:
    ordinary, *long = all_rows(mdp)
    table = reduce_rows(ordinary)
    for rows in long:
        table = backend.scatter(how, table, (rows.states, rows.actions), reduce_rows(rows))
    return table


def _take(values: Any, states: Any) -> Any:
    return values[states] if backend.is_numpy(values, states) else arrays.take(values, jnp.uint32(states))


def _pairwise_sum(terms: Any) -> Any:
    width = 2 ** (terms.shape[-1] - 1).bit_length()
    terms = backend.namespace(terms).pad(terms, [(0, 0), (0, width - terms.shape[-1])])
    while width > 1:
        width //= 2
        terms = terms[:, :width] + terms[:, width:]
    return terms[:, 0]
