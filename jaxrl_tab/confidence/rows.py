"""Many distributions over next states, laid out so that work on them vectorises."""

import dataclasses
from collections.abc import Callable
from typing import Any, Self

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float, Int

from jaxrl_tab import checks
from jaxrl_tab.primitives import arrays, compiling

ConfidenceSet = Callable[[Float[Array, " S"]], Float[Array, "S A"]]
"""All that a planner needs of a set: from values u, each pair's largest q @ u over plausible q."""


@jax.tree_util.register_dataclass
@dataclasses.dataclass(frozen=True)
class Rows:
    """N rows of K masses each, with the outcome axis first."""

    mass: Float[Array, "K N"]
    successors: Int[Array, "K N"] | None
    """The state of each mass. `None` if outcome k is state k."""
    shape: tuple[int, ...] = dataclasses.field(metadata={"static": True})
    """The axes that N flattens, usually (S, A)."""
    long: "Rows | None" = None
    """Dense rows, which stand in for the few that need more than K masses."""
    long_places: Int[Array, " D"] | None = None
    """Which of the N rows those are; N for none."""

    @classmethod
    def of(cls, mass: Any, successors: Any = None) -> Self:
        """From arrays whose last axis lists outcomes. Rows pass through unchanged."""
        if isinstance(mass, cls):
            return mass
        mass = arrays.floats(mass)

        def outcome_first(table: Array) -> Array:
            return table.reshape(-1, table.shape[-1]).T

        sparse = None if successors is None else outcome_first(successors)
        return cls(outcome_first(mass), sparse, mass.shape[:-1])

    def per_row(self, numbers: Any) -> Float[Array, " N"]:
        """Flatten one number per row."""
        return jnp.broadcast_to(arrays.floats(numbers), self.shape).ravel()

    def worth(self, values: Array) -> Float[Array, "K N"]:
        """The value of each outcome's state, broadcastable against the masses."""
        return values[:, None] if self.successors is None else arrays.take(values, self.successors)

    def for_each(self, compute: Callable[["Rows", Array], Array], numbers: Any = 0.0) -> Array:
        """One result for each row, in the original shape. `compute` gets rows of one width, and their numbers."""
        numbers = self.per_row(numbers)
        results = compute(dataclasses.replace(self, long=None, long_places=None), numbers).ravel()
        if self.long is not None and self.long_places is not None:
            long_results = compute(self.long, jnp.take(numbers, self.long_places, mode="clip"))
            results = results.at[self.long_places].set(long_results, mode="drop")
        return results.reshape(self.shape)

    def expectation(self, values: Array) -> Array:
        """Each row's mass times the values, in the original shape."""

        def of_rows(rows: Rows, _: Array) -> Array:
            if rows.successors is None:
                return arrays.sum_of_terms(jnp.multiply, rows.mass, values[:, None])
            return arrays.sum_of_terms(
                lambda mass, states: mass * arrays.take(values, states), rows.mass, rows.successors
            )

        return self.for_each(of_rows)

    def as_dense(self, n_states: int) -> "Rows":
        """Sparse rows, none of them long, with one mass for each state."""
        assert self.successors is not None and self.long is None
        n_rows = self.mass.shape[1]
        places = self.successors * n_rows + jnp.arange(n_rows, dtype=jnp.int32)
        return Rows(
            arrays.scatter_add(jnp.zeros(n_states * n_rows), places, self.mass).reshape(-1, n_rows), None, self.shape
        )

    def variance(self, values: Array) -> Array:
        """The variance of the values under each row, in the original shape."""

        def of_rows(rows: Rows, means: Array) -> Array:
            return arrays.fold(jnp.add, rows.mass * (rows.worth(values) - means) ** 2)

        return self.for_each(of_rows, self.expectation(values))

    def where(self, keep: Array, other: "Rows") -> "Rows":
        """These rows where `keep` is true, and elsewhere the other ones, which are later estimates."""
        keep = self.per_row(keep) > 0
        mass, successors = compiling.select(keep, (self.mass, self.successors), (other.mass, other.successors))
        long = other.long
        if self.long is not None and long is not None and other.long_places is not None:
            long = self.long.where(jnp.take(keep, other.long_places, mode="clip"), long)
        return dataclasses.replace(other, mass=mass, successors=successors, long=long)

    def topped_up(self, values: Array) -> Array:
        """Dense rows in the original shape, each completed to a distribution at the best state."""
        rest = jnp.maximum(1 - arrays.fold(jnp.add, self.mass), 0)
        return self.mass.at[arrays.argmax(values)].add(rest).T.reshape(*self.shape, -1)


def check_rows(name: str, rows: Any, values: Any) -> None:
    """Check (..., S) probabilities against (S,) values."""
    if np.ndim(values) != 1 or np.shape(rows)[-1:] != np.shape(values) or not np.size(values):
        raise ValueError(
            f"{name} must have shape (..., S) and values (S,), not {np.shape(rows)} and {np.shape(values)}"
        )
    checks.number("values", values)
    checks.number(name, rows, 0)


def check_estimate(p_hat: Any, radius_name: str, radius: Any) -> None:
    """Check that rows are distributions, or zero for unvisited pairs, with one radius for each or for all."""
    checks.shape(radius_name, radius, np.shape(p_hat)[:-1], ())
    if not checks.is_traced(radius):
        checks.number(radius_name, np.minimum(radius, 1e30), 0)  # An infinite radius is fine.
    if not checks.is_traced(p_hat):
        # Summing as a product is several times faster on large tables.
        table = np.asarray(p_hat, np.result_type(np.asarray(p_hat), np.float32))
        sums = table @ np.ones(table.shape[-1], table.dtype)
        if not table.min() >= 0:
            checks.number("p_hat", table, 0)
        bad = ~((abs(sums - 1) < 2e-3) | (sums == 0))
        if bad.any():
            place = tuple(int(i) for i in np.argwhere(bad)[0])
            raise ValueError(f"p_hat{list(place) or ''} sums to {sums[place]:.6g}; expected 1, or 0 if unvisited")
