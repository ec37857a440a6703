"""The seeds of a study, and the JAX key that each stands for."""

from typing import Any

import numpy as np

from jaxrl_tab import checks


def checked_seeds(seeds: Any) -> np.ndarray:
    """The seeds that a user asks for: a count n, for 0 to n - 1, or a sequence of distinct integers."""
    if not isinstance(seeds, range) and np.ndim(seeds) == 0:
        return np.arange(checks.count("seeds", seeds, high=checks.MAX_RUNS), dtype=np.int64)
    checks.count("the number of seeds", len(seeds), high=checks.MAX_RUNS)
    listed = [checks.count("a seed", seed, 0, checks.MAX_SEED) for seed in seeds]
    checks.distinct("seed", listed)
    return np.array(listed, np.int64)


def key_data(seeds: int | np.ndarray) -> np.ndarray:
    """The two 32-bit halves of `jax.random.key(seed)`, with all 63 bits of each seed whether or not x64 is on."""
    return np.stack(np.divmod(np.asarray(seeds, np.int64), 2**32), -1).astype(np.uint32)
