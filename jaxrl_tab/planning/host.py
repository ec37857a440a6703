"""When a concrete model is solved by NumPy and SciPy, in float64, and how it gets there and back."""

import contextlib
import functools
from collections.abc import Callable, Iterator
from typing import TypeVar, cast

import jax
import numpy as np
from jaxtyping import Array, PyTree

from jaxrl_tab import checks
from jaxrl_tab.mdp import MDP, Staged
from jaxrl_tab.planning import sparse_lu
from jaxrl_tab.planning.solutions import AverageSolution, DiscountedSolution, Tolerance, TotalSolution
from jaxrl_tab.planning.sparse_graph import Edges
from jaxrl_tab.primitives import precision

T = TypeVar("T")
S = TypeVar("S", AverageSolution, DiscountedSolution, TotalSolution)

_SMALL_STATES, _SMALL_TABLE = 400, 2**18  # Solving such a model takes a small part of the time to compile a solver.
_NARROW_ROW = 64  # Outcomes of all a state's actions. Models with more tend to mix fast, which suits iteration.
_NARROW_BAND = 2**22  # States times the length of a move. Past it, iterating is worth a try before factoring.
_SAMPLED_STATES = 256  # By which `_looks_narrow` judges a model.
_COMMON_STATES = 32  # How many distant states that sample may lead to.
_ROUND_UP = 1 + 2.0**-22  # Two ulps of float32, so that a bound's own rounding cannot lower it.
_DENSE_ROW = 256  # With more outcomes for each pair, dense factors are the cheaper ones.

_compiled = functools.cache(jax.jit)


def is_preferred(mdp: MDP) -> bool:
    """Whether the model is concrete, and so small or narrow that compiled value iteration is not worth a try."""
    if checks.is_traced(mdp):
        return False
    return _is_small(mdp) or (_looks_narrow(mdp) and can_factor(mdp))


def can_factor(mdp: MDP) -> bool:
    """Whether the model is concrete, and its chains have sparse factors."""
    if checks.is_traced(mdp):
        return False
    if _is_small(mdp):
        return True
    model = jax.tree.map(np.asarray, mdp)
    if mdp.n_outcomes > _DENSE_ROW and np.count_nonzero(model.probabilities) > _DENSE_ROW * mdp.allowed.size:
        return False
    return sparse_lu.is_affordable(Edges.of(model), mdp.n_states)


def prepared(mdp: MDP | Staged) -> PyTree:
    """The model in float64 NumPy arrays. States vary fastest in memory, since NumPy is slow along a short axis."""

    def convert(leaf: np.ndarray) -> np.ndarray:
        return np.asarray(leaf, np.intp if leaf.dtype.kind == "i" else None, "F" if leaf.ndim == 3 else "K")

    return jax.tree.map(convert, mdp.on_host())


@contextlib.contextmanager
def float64() -> Iterator[None]:
    """The context for formulas on `prepared` models. As in JAX, an overflow shows in the result, not as a warning."""
    with jax.enable_x64(True), np.errstate(all="ignore"):
        yield


def computed(formula: Callable[..., T], mdp: MDP | Staged, *arguments: PyTree) -> T:
    """`formula(mdp, *arguments)`, in float64 NumPy arrays."""
    arguments = precision.with_float64(arguments)
    with float64():
        return formula(prepared(mdp), *arguments)


def applied(formula: Callable[..., T], mdp: MDP, *arguments: PyTree) -> T:
    """`formula(mdp, *arguments)` in JAX arrays, compiled only if the model does not belong on the host."""
    if checks.is_traced(arguments) or not is_preferred(mdp):
        return _compiled(formula)(mdp, *arguments)
    return to_jax(computed(formula, mdp, *arguments))


def to_jax(tree: T) -> T:
    """NumPy arrays as JAX arrays: floats in the active precision, and integers in 32 bits."""
    if checks.is_traced(tree):
        return tree
    dtypes = {"f": np.float64 if precision.is_float64() else np.float32, "i": np.int32, "u": np.int32, "b": np.bool_}
    with np.errstate(over="ignore"):
        return jax.device_put(
            jax.tree.map(lambda leaf: np.asarray(leaf, dtypes[np.asarray(leaf).dtype.kind], "C"), tree)
        )


def in_active_precision(solution: S, tolerance: Tolerance) -> S:
    """A float64 solution in JAX arrays, with the rounding to their precision added to its bound."""
    if precision.is_float64():
        return to_jax(solution)
    float32 = np.finfo(np.float32)
    answer = abs(solution.gain if isinstance(solution, AverageSolution) else solution.values)
    size = answer[np.isfinite(answer)].max(initial=0)
    rounding, underflow = float(float32.eps) / 2 * size, float(float32.tiny) * (size > 0)
    bound = (solution.error_bound + rounding + underflow) * _ROUND_UP if size < float(float32.max) else np.inf
    fits = abs(solution.values).max() < float(float32.max)
    converged = solution.converged and fits and (tolerance is None or bound <= float(np.asarray(tolerance)))
    return to_jax(solution._replace(error_bound=cast(Array, bound), converged=cast(Array, converged)))


def _is_small(mdp: MDP) -> bool:
    return mdp.n_states <= _SMALL_STATES and mdp.probabilities.size <= _SMALL_TABLE


def _looks_narrow(mdp: MDP) -> bool:
    """Whether a sample of states moves only to nearby indices, or to a few common states. It must cost very little."""
    if mdp.next_states is None or mdp.n_actions * mdp.n_outcomes > _NARROW_ROW:
        return False
    states = np.linspace(0, mdp.n_states - 1, _SAMPLED_STATES).astype(int)
    next_states = np.asarray(mdp.next_states)[states]
    longest_move = min(_NARROW_BAND / mdp.n_states, 2 * mdp.n_states**0.5)  # The second is two rows of a square grid.
    is_far = abs(next_states - states[:, None, None]) > longest_move
    return len(np.unique(next_states[is_far])) <= _COMMON_STATES
