"""A user's values as arrays of one type, with an error that names the argument if they are not."""

from types import ModuleType
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from jaxrl_tab import checks

AnyArray = np.ndarray | jax.Array
"""Concrete models are built in NumPy, which has nothing to compile, and traced ones in JAX."""


def floats(name: str, values: Any, xp: ModuleType = np) -> AnyArray:
    """An array of floats, of NumPy or of `jax.numpy`."""
    try:
        return xp.asarray(values, float)
    except (TypeError, ValueError) as error:
        raise ValueError(f"{name} must be a rectangular array of numbers: {error}") from None


def indices(name: str, values: Any, size: int) -> np.ndarray:
    """An array of whole numbers below `size`."""
    checks.number(name, values, 0, size, ends="[)")
    if (np.asarray(values) % 1).any():
        raise ValueError(f"{name} must hold whole numbers")
    return np.asarray(values, np.int64)


def booleans(name: str, values: Any) -> AnyArray:
    """A new array of booleans, from booleans or from zeros and ones."""
    if checks.is_traced(values):
        return jnp.array(values, bool)
    if not np.isin(values, (0, 1)).all():
        raise ValueError(f"{name} must hold booleans")
    return np.array(values, bool)
