"""Many distributions over next states, laid out so that work on them vectorises."""

import dataclasses
from collections.abc import Callable
from typing import Self, cast

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, ArrayLike, Bool, Float, Int

from jaxrl_tab import checks
from jaxrl_tab.primitives import arrays, compiling

ConfidenceSet = Callable[[Float[Array, " S"]], Float[Array, "S A"]]
"""All that a planner needs of a confidence set: a function from values u to each pair's largest q @ u, over the rows q
that are plausible for it. `l1_ball` and `box` make such functions, and you can write your own."""

_SUM_TOLERANCE = 2e-3  # Estimates may have been written down with three digits.
_LARGE_RADIUS = 1e30  # Stands in for an infinite radius in a check that wants finite numbers.


@jax.tree_util.register_dataclass
@dataclasses.dataclass(frozen=True)
class Rows:
    """Transition probabilities in the form that planners work fastest on, such as an agent's `statistics.rows`.

    There are N rows, usually one for each pair, with K masses each. Sparse rows list only the next states that they
    may lead to. The outcome axis comes first, so that each operation runs along all the rows at once.

    Examples:
        >>> rows = jt.confidence.Rows.of(np.array([[0.5, 0.5], [0.0, 1.0]]))
        >>> values = jnp.array([0.0, 2.0])
        >>> print(rows.expectation(values), rows.variance(values))
        [1. 2.] [1. 0.]
    """

    mass: Float[Array, "K N"]
    """The probability of each outcome."""
    successors: Int[Array, "K N"] | None
    """The next state of each outcome. `None` in dense rows, whose outcome k is state k."""
    shape: tuple[int, ...] = dataclasses.field(metadata={"static": True})
    """The axes that N flattens, usually (S, A)."""
    long: "Rows | None" = None
    """Dense rows, which stand in for the few that need more than K masses."""
    long_places: Int[Array, " D"] | None = None
    """Which of the N rows each of those stands in for; N if it is unused."""

    @classmethod
    def of(cls, mass: "ArrayLike | Rows", successors: Int[Array, "*N K"] | None = None) -> Self:
        """Make rows from arrays whose last axis lists the outcomes.

        Args:
            mass: Probabilities, such as an (S, A, S) table. `Rows` pass through unchanged.
            successors: For sparse rows, the next state of each probability, in the same shape.

        Returns:
            The rows.
        """
        if isinstance(mass, cls):
            return mass
        table = arrays.floats(cast(ArrayLike, mass))

        def outcome_first(table: Array) -> Array:
            return table.reshape(-1, table.shape[-1]).T

        sparse = None if successors is None else outcome_first(successors)
        return cls(outcome_first(table), sparse, table.shape[:-1])

    def expectation(self, values: Float[Array, " S"]) -> Array:
        """Find the mean of the values under each row, P @ values.

        Args:
            values: One for each state.

        Returns:
            The means, in the rows' `shape`.
        """

        def of_rows(rows: Rows, _: Array) -> Array:
            if rows.successors is None:
                return arrays.sum_of_terms(jnp.multiply, rows.mass, values[:, None])
            return arrays.sum_of_terms(
                lambda mass, states: mass * arrays.take(values, states), rows.mass, rows.successors
            )

        return for_each_row(self, of_rows)

    def variance(self, values: Float[Array, " S"]) -> Array:
        """Find the variance of the values under each row.

        Args:
            values: One for each state.

        Returns:
            The variances, in the rows' `shape`.
        """

        def of_rows(rows: Rows, means: Array) -> Array:
            return arrays.fold(jnp.add, rows.mass * (at_successors(rows, values) - means) ** 2)

        return for_each_row(self, of_rows, self.expectation(values))

    def per_row(self, numbers: ArrayLike) -> Float[Array, " N"]:
        """Lay out one number for each row so that it broadcasts against `mass`.

        Args:
            numbers: In the rows' `shape`, or anything that broadcasts to it.

        Returns:
            The numbers as a vector of floats.
        """
        return jnp.broadcast_to(arrays.floats(numbers), self.shape).ravel()

    def as_dense(self, n_states: int) -> "Rows":
        """Spread sparse rows, none of them long, over all the states.

        Args:
            n_states: S.

        Returns:
            The same distributions, with one mass for each state.
        """
        assert self.successors is not None and self.long is None
        n_rows = self.mass.shape[1]
        places = self.successors * n_rows + jnp.arange(n_rows, dtype=jnp.int32)
        mass = arrays.scatter_add(jnp.zeros(n_states * n_rows), places, self.mass)
        return Rows(mass.reshape(-1, n_rows), successors=None, shape=self.shape)

    def where(self, keep: Bool[Array, "*N"], other: "Rows") -> "Rows":
        """Keep some of these rows, and take the rest from a later estimate of the same model.

        Args:
            keep: Which of these rows to keep, in the rows' `shape`.
            other: The later estimate.

        Returns:
            The mixture.
        """
        keep = self.per_row(keep) > 0
        mass, successors = compiling.select(keep, (self.mass, self.successors), (other.mass, other.successors))
        long = other.long
        if self.long is not None and long is not None and other.long_places is not None:
            long = self.long.where(jnp.take(keep, other.long_places, mode="clip"), long)
        return dataclasses.replace(other, mass=mass, successors=successors, long=long)


def at_successors(rows: Rows, values: Array) -> Float[Array, "K N"]:
    """The value of each outcome's next state, broadcastable against the masses."""
    return values[:, None] if rows.successors is None else arrays.take(values, rows.successors)


def for_each_row(rows: Rows, compute: Callable[[Rows, Array], Array], numbers: ArrayLike = 0.0) -> Array:
    """One result for each row, in the rows' shape. `compute` gets rows of one width, and their share of `numbers`."""
    flat = rows.per_row(numbers)
    results = compute(dataclasses.replace(rows, long=None, long_places=None), flat).ravel()
    if rows.long is not None and rows.long_places is not None:
        long_results = compute(rows.long, jnp.take(flat, rows.long_places, mode="clip"))
        results = results.at[rows.long_places].set(long_results, mode="drop")
    return results.reshape(rows.shape)


def with_rest_on_best_state(rows: Rows, values: Array) -> Float[Array, "*N S"]:
    """Dense rows as an ordinary table, each completed to a distribution at the state of largest value."""
    rest = jnp.maximum(1 - arrays.fold(jnp.add, rows.mass), 0)
    return rows.mass.at[arrays.argmax(values)].add(rest).T.reshape(*rows.shape, -1)


def check_rows(name: str, rows: ArrayLike, values: ArrayLike) -> None:
    """Check (..., S) probabilities against (S,) values."""
    if np.ndim(values) != 1 or np.shape(rows)[-1:] != np.shape(values) or not np.size(values):
        raise ValueError(
            f"{name} must have shape (..., S) and values (S,), not {np.shape(rows)} and {np.shape(values)}"
        )
    checks.number("values", values)
    checks.number(name, rows, 0)


def check_radius(name: str, radius: ArrayLike) -> None:
    """Check that no radius is negative or NaN. An infinite one is fine."""
    if not checks.is_traced(radius):
        checks.number(name, np.minimum(radius, _LARGE_RADIUS), 0)


def check_estimate(p_hat: ArrayLike, radius_name: str, radius: ArrayLike) -> None:
    """Check that rows are distributions, or zero for unvisited pairs, with one radius for each or for all."""
    checks.shape(radius_name, radius, np.shape(p_hat)[:-1], ())
    check_radius(radius_name, radius)
    if checks.is_traced(p_hat):
        return
    table = np.asarray(p_hat, np.result_type(np.asarray(p_hat), np.float32))
    sums = table @ np.ones(table.shape[-1], table.dtype)  # As a product, it is several times faster on large tables.
    if not table.min() >= 0:
        checks.number("p_hat", table, 0)
    is_bad = ~((abs(sums - 1) < _SUM_TOLERANCE) | (sums == 0))
    if is_bad.any():
        place = tuple(int(i) for i in np.argwhere(is_bad)[0])
        raise ValueError(f"p_hat{list(place) or ''} sums to {sums[place]:.6g}; expected 1, or 0 if unvisited")
