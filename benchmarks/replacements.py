"""Our replacements for array operations beside JAX's own, so that each can go once XLA has caught up."""

from collections.abc import Callable, Iterator

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from timing import Job, Row, Settings, race

from jaxrl_tab.primitives import arrays, compiling

_TURNS = 2000
Operation = Callable[[Array], Array]
# Each takes a table of 64 x 4, which is the size of an agent's.
_OPERATIONS: dict[str, tuple[Operation, Operation]] = {
    "fold": (lambda x: arrays.fold(jnp.maximum, x, -1), lambda x: x.max(-1)),
    "argmax": (arrays.argmax, lambda x: x.argmax(-1)),
    "running_sum": (arrays.running_sum, lambda x: x.cumsum(0)),
    "argsort": (lambda x: arrays.argsort(x[:, 0]), lambda x: x[:, 0].argsort()),
    "scatter_add": (
        lambda x: arrays.scatter_add(x[:, 0], arrays.ints(64 * x)),
        lambda x: x[:, 0].at[arrays.ints(64 * x)].add(1),
    ),
}


def replacements(settings: Settings) -> Iterator[Row]:
    """In a loop, as the package uses them. JAX's own may keep that loop from being one native function."""
    table = np.random.default_rng(settings.seed).random((64, 4), np.float32)
    for name, (ours, theirs) in list(_OPERATIONS.items())[: 1 if settings.quick else None]:
        yield from race(
            settings, f"arrays.{name}", 1, _in_a_loop(ours, table), {"jax.numpy": _in_a_loop(theirs, table)}
        )


def _in_a_loop(operation: Operation, table: np.ndarray) -> Job:
    def turn(table: Array, _: None) -> tuple[Array, None]:
        result = operation(table).reshape(len(table), -1)
        return (table + 1e-3 * result).clip(0, 0.99), None

    loop = jax.jit(lambda table: compiling.scan(turn, table, None, length=_TURNS)[0])
    return lambda: loop(table)
