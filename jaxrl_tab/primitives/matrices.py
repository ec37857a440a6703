"""Dense linear algebra in plain loops: part of one kernel on a CPU, and the same bits in a batch of any width."""

import jax.numpy as jnp
from jax import lax
from jaxtyping import Array, Float, Int

from jaxrl_tab.primitives import arrays, backends, compiling

_ELIMINATED_BY_HAND = 256  # LAPACK is the faster one past this size, though it cannot be part of a kernel.


def from_rows(values: Float[Array, "N J"], columns: Int[Array, "N J"]) -> Float[Array, "N N"]:
    """The square matrix with these values in these columns of each row. Values in one place add up."""
    size = len(values)
    index = jnp.arange(size, dtype=jnp.int32)
    if backends.current().is_cpu:
        return arrays.scatter_add(jnp.zeros(size * size), index[:, None] * size + columns, values).reshape(size, size)
    # An accelerator's scatter would add them in any order.
    return arrays.fold(jnp.add, jnp.where(columns.T[..., None] == index, values.T[..., None], 0))


def combine_rows(weights: Float[Array, " N"], matrix: Float[Array, "N M"]) -> Float[Array, " M"]:
    """weights @ matrix."""
    if not backends.current().is_cpu:
        return arrays.fold(jnp.add, weights[:, None] * matrix)
    return lax.scan(lambda so_far, row: (so_far + row[0] * row[1], None), 0 * matrix[0], (weights, matrix))[0]


def dominant_inverse(matrix: Float[Array, "N N"]) -> Float[Array, "N N"]:
    """The inverse of a diagonally dominant matrix, which Gauss-Jordan elimination finds without exchanging rows."""
    if len(matrix) > _ELIMINATED_BY_HAND:
        return jnp.linalg.inv(matrix)
    index = jnp.arange(len(matrix), dtype=jnp.int32)

    def eliminate(matrix: Array, k: Array) -> tuple[Array, None]:
        row, column = arrays.take(matrix, k), arrays.take(matrix, index, k)
        row, column = compiling.materialized((jnp.where(index == k, 1, row) / arrays.take(row, k), column))
        others = jnp.where(index == k, 0, matrix) - column[:, None] * row
        return jnp.where(index[:, None] == k, row, others), None

    return lax.scan(eliminate, matrix, index)[0]
