"""The linear equations of a chain (a model with one action), solved so that they can be differentiated.

Values are split into an offset for each class and a part that is zero at the class's root. That keeps the
equations well conditioned as the discount nears 1, and lets one system serve both criteria.
"""

from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax
from jax.scipy import linalg
from jax.scipy.sparse.linalg import gmres
from jaxtyping import Array

from jaxrl_tab.mdp import MDP
from jaxrl_tab.planning import backend, graph, outcomes, sparse_lu
from jaxrl_tab.planning.backups import Discount, drift
from jaxrl_tab.planning.sparse_graph import Moves
from jaxrl_tab.primitives import arrays, compiling

DIRECT_STATES = 4096
"""In JAX, larger chains are solved by GMRES, in memory linear in their size."""
MAX_INEXACT_IMPROVEMENTS = 30
"""After so many policies, GMRES is taken to be getting nowhere."""
_RESTART, _RESTARTS = 40, 100
_SMALL_LEAK = 300  # In epsilons. Below it, refinement is slow to mend a solve that has no offset.
_VISITS_LEAK = 2.0**-40  # Visits discounted so lightly show where a chain spends its time.


class Equations(NamedTuple):
    """leak * u - discount * drift(u) + offset = b, where only states certain of their class have an offset."""

    chain: MDP
    classes: graph.Classes
    invert: Callable[[Array], Array]

    def solve(self, b: Array) -> tuple[Array, Array]:
        """The offset and u."""
        return _unpack(self.classes, self.invert(b))

    def until_settled(self, b: Array) -> Array:
        """The expected sum of b until the chain is certain of its class."""
        xp = backend.namespace(b)
        return xp.where(self.classes.certain, 0, self.solve(xp.where(self.classes.certain, 0, b))[1])

    def limit(self, b: Array) -> Array:
        """The long-run mean of b from each state."""
        settled = self.solve(b)[0]
        return settled + self.until_settled(drift(self.chain, settled)[:, 0])


def is_direct(mdp: MDP) -> bool:
    """Whether the model's chains are factored, and not left to GMRES."""
    return mdp.n_states <= DIRECT_STATES or backend.is_numpy(mdp)


def equations(
    chain: MDP, discount: Discount | None, *, classes: graph.Classes | None = None, strict: bool = True
) -> Equations:
    """Factor a chain's equations, with `None` for average reward. If `strict`, failed solves give NaN.

    By default the `classes` are the recurrent ones, or under a discount one class of all the states.
    """
    n_states = chain.n_states
    factor, leak = (1.0, 0.0) if discount is None else (discount.factor, discount.leak)
    if backend.is_numpy(chain):
        return _sparse_equations(chain, factor, leak, classes)
    fixed, fixed_factor, fixed_leak = lax.stop_gradient((chain, factor, leak))
    if classes is None:
        classes = graph.recurrent_classes(fixed) if discount is None else _one_class(n_states, True)

    def apply(x: Array) -> Array:
        offset, u = _unpack(classes, x)
        return leak * u - factor * drift(chain, u)[:, 0] + offset

    index = jnp.arange(n_states)
    diagonal = fixed_leak + fixed_factor * _leaving(fixed)  # Not 1 - P[s, s], in which a small leak would round away.
    if n_states <= DIRECT_STATES:
        moves = jnp.where(index[:, None] == index, 0, fixed_factor * _transition_matrix(fixed))
        members = classes.certain[:, None] & (classes.root[:, None] == index)
        matrix = jnp.where(classes.is_root, members, jnp.diag(diagonal) - moves)
        # Pivoting must not mix a state's equation with that of a state it cannot reach, whose rewards may be huge.
        if discount is None:
            sizes = graph.largest_reachable(fixed)(abs(fixed.mean_rewards[:, 0]))
            forward, backward = _factored(matrix, lax.rsqrt(jnp.maximum(sizes, 1e-30)))
        else:
            # Without offsets no entry of a row exceeds its diagonal, so the transpose needs no exchanges.
            # Falling weights keep rounding from causing one where the two are equal.
            backward, forward = _factored(matrix.T, jnp.exp2(jnp.linspace(4.0, 0.0, n_states)))
    else:
        scaling = jnp.where(classes.is_root, 1, diagonal)

        def iterative(matvec: Callable[[Array], Array], b: Array) -> Array:
            size, precision = jnp.maximum(abs(b).max(), 1e-30), arrays.machine_epsilon() ** 0.75
            y, _ = gmres(lambda y: matvec(y / scaling), b / size, tol=precision, restart=_RESTART, maxiter=_RESTARTS)
            x = y / scaling * size
            solved = jnp.linalg.norm((matvec(x) - b) / size) <= 100 * precision * jnp.linalg.norm(b / size)
            return jnp.where(solved | (not strict), x, jnp.nan)

        forward = backward = iterative
    return Equations(chain, classes, lambda b: lax.custom_linear_solve(apply, b, forward, backward))


def discounted_equations(chain: MDP, discount: Discount) -> Equations:
    """The equations with an offset only if they need one: it would spread the rounding of the largest value."""
    if backend.is_numpy(chain):
        return equations(chain, discount, classes=graph.Classes.of_absorbing(np.zeros(chain.n_states, bool)))
    nearly_singular = (discount.leak < _SMALL_LEAK * arrays.machine_epsilon()) & (_leaving(chain) > 0).all()
    return equations(
        chain, discount, classes=_one_class(chain.n_states, nearly_singular | (chain.n_states > DIRECT_STATES))
    )


def gain_and_bias(system: Equations) -> tuple[Array, Array]:
    """A chain's gain, and its bias, whose long-run mean is 0."""
    rewards = system.chain.mean_rewards[:, 0]

    def correct(so_far: tuple[Array, Array]) -> tuple[Array, Array]:
        gain, bias = so_far
        residual = rewards + drift(system.chain, bias)[:, 0] - gain
        correction = system.limit(residual)
        return gain + correction, bias + system.solve(residual - correction)[1]

    # The second pass mends the rounding of the first.
    zeros = backend.namespace(rewards).zeros_like(rewards)
    gain, bias = backend.repeat(correct, (zeros, zeros), 2)
    return gain, bias - system.limit(bias)


def with_derivative(result: Any, formula: Callable[..., Any], *arguments: Any) -> Any:
    """`result`, differentiated as `formula(*arguments)` would be. The formula is otherwise never evaluated."""

    @jax.custom_jvp
    def identity(result: Any, arguments: tuple) -> Any:
        return result

    @identity.defjvp
    def derivative(primals: tuple, tangents: tuple) -> tuple[Any, Any]:
        return identity(*primals), jax.jvp(formula, primals[1], tangents[1])[1]

    return identity(result, jax.tree.map(jnp.asarray, arguments))


def _leaving(chain: MDP) -> Array:
    """The chance that a step changes the state."""
    index = backend.indices(chain.allowed)
    return outcomes.mean(chain, lambda rows: rows.ahead(index) != rows.here(index))[:, 0]


def _transition_matrix(chain: MDP) -> Array:
    if chain.next_states is None:
        return chain.probabilities[:, 0]
    matrix, index = jnp.zeros((chain.n_states, chain.n_states)), jnp.arange(chain.n_states)
    for rows in outcomes.all_rows(chain):
        matrix = matrix.at[rows.here(index), rows.next_states].add(rows.probabilities)
    return matrix


def _sparse_equations(chain: MDP, factor: float, leak: float, given: graph.Classes | None) -> Equations:
    """The equations of a chain in NumPy arrays. Offsets would be dense columns, so they are found apart."""
    moves = Moves.of(chain)
    classes: Any = _rooted_where_visited(moves, graph.recurrent_classes(chain)) if given is None else given
    is_root = classes.is_root
    solve = sparse_lu.factored(sparse_lu.Matrix.of(moves, factor, leak, is_root))
    from_roots = moves.select(is_root[moves.states])

    def until_root(b: Any) -> Any:
        return solve(np.where(is_root, 0, b))

    def per_cycle(b: Any) -> Any:
        """At each root, the expected sum of b from one visit until the next."""
        if not len(from_roots.states):
            return b
        later = factor * from_roots.probabilities * until_root(b)[from_roots.next_states]
        return b + np.bincount(from_roots.states, later, chain.n_states)

    cycle_lengths = per_cycle(np.ones(chain.n_states))

    def invert(b: Any) -> Any:
        if not b.any():
            return b
        offsets = per_cycle(b) / cycle_lengths
        return np.where(is_root, offsets, until_root(b - _unpack(classes, offsets)[0]))

    return Equations(chain, classes, invert)


def _rooted_where_visited(moves: Moves, classes: Any) -> graph.Classes:
    """The classes, each with its most visited state as the root. The wait for a rare one can overflow."""
    root, is_root = classes.root, classes.is_root
    if not is_root[moves.states].any():
        return classes
    matrix = sparse_lu.Matrix.of(moves, 1 - _VISITS_LEAK, _VISITS_LEAK, np.zeros_like(is_root))
    visits = abs(sparse_lu.factored(matrix.transposed())(is_root.astype(float)))  # So near singular, the sign may flip.
    is_most = (visits > 0) & (visits == backend.scatter("max", np.zeros_like(visits), root, visits)[root])
    new_root = np.arange(len(root))
    new_root[root[is_most]] = np.flatnonzero(is_most)
    return classes._replace(root=new_root[root])


def _one_class(n_states: int, has_offset: Any) -> graph.Classes:
    return graph.Classes(jnp.zeros(n_states, jnp.int32), jnp.full(n_states, has_offset))


def _factored(matrix: Array, row_weights: Any) -> tuple[Callable[[Any, Array], Array], Callable[[Any, Array], Array]]:
    """Solvers for a matrix and for its transpose. Rows of more weight are preferred as pivots."""
    # One system at a time: batched LAPACK calls can deadlock on a CPU.
    factors = compiling.as_one_kernel(lambda: linalg.lu_factor(jnp.reshape(row_weights, (-1, 1)) * matrix))

    def solve(_: Any, b: Array) -> Array:
        return compiling.as_one_kernel(lambda: linalg.lu_solve(factors, row_weights * b))

    def solve_transposed(_: Any, b: Array) -> Array:
        return row_weights * compiling.as_one_kernel(lambda: linalg.lu_solve(factors, b, 1))

    return solve, solve_transposed


def _unpack(classes: graph.Classes, x: Array) -> tuple[Array, Array]:
    """Each root's entry of x holds its class's offset."""
    xp = backend.namespace(x)
    return xp.where(classes.certain, x[classes.root], 0), xp.where(classes.is_root, 0, x)
