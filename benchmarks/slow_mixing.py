"""The default solvers on models that mix slowly, where sweeps crawl and a sparse factorisation does not."""

from collections.abc import Callable, Iterator
from typing import Any

import jax
import models
import numpy as np
from opponents import policy_iteration
from timing import Row, Settings, race

import jaxrl_tab as jt

# The name, its builder and size, and the discount if there is one.
_CASES = [
    ("RiverSwim-2,000", jt.envs.riverswim, 2000, None),
    ("A queue of 3,000", models.queue, 3000, 0.9999),
    ("A queue of 3,000", models.queue, 3000, None),
    ("A queue of 20,000", models.queue, 20_000, 0.9999),
    ("A queue of 20,000", models.queue, 20_000, None),
    ("A 100 x 100 grid", models.slippery_grid, 100, 0.999),
]


def slow_mixing(settings: Settings) -> Iterator[Row]:
    """In float64, on models already in each solver's own form."""
    with jax.enable_x64(True):
        for case in [("A queue of 30", models.queue, 30, None)] if settings.quick else _CASES:
            yield from _race(settings, *case)


def _race(settings: Settings, name: str, build: Callable[[int], jt.MDP], size: int, discount: Any) -> Iterator[Row]:
    work = f"{name}, " + (f"discount {discount}" if discount else "average")
    if not settings.wants(work):
        return
    mdp = build(size)
    arrays = mdp.to_arrays(sparse=True)

    def ours() -> Any:
        return jt.solve_discounted(mdp, discount) if discount else jt.solve_average(mdp)

    def theirs() -> np.ndarray:
        return policy_iteration.discounted(*arrays, discount) if discount else policy_iteration.average(*arrays)

    def check(solution: Any, answer: np.ndarray) -> None:
        if not solution.converged:
            raise AssertionError(f"{work}: our solver did not converge")
        np.testing.assert_allclose(solution.values if discount else solution.gain, answer, rtol=1e-6, err_msg=work)

    yield from race(settings, work, 0.5, ours, {"SciPy": theirs}, check=check)
