"""The linear equations of a chain (a model with one action), solved so that they can be differentiated.

Values are split into an offset for each class and a part that is zero at the class's root. That keeps the
equations well conditioned as the discount nears 1, and lets one system serve both criteria: without a
discount the offset is the gain, and the rest is a bias.
"""

from collections.abc import Callable
from typing import NamedTuple, TypeVar

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax
from jax.scipy import linalg
from jax.scipy.sparse.linalg import gmres
from jaxtyping import Array, Float, PyTree

from jaxrl_tab.mdp import MDP
from jaxrl_tab.planning import dispatch, graph, outcomes, sparse_lu
from jaxrl_tab.planning.backups import UNDISCOUNTED, Discount, drift
from jaxrl_tab.planning.sparse_graph import Edges
from jaxrl_tab.primitives import arrays, compiling

T = TypeVar("T")
_Map = Callable[[Array], Array]
_Solver = Callable[[_Map, Array], Array]
"""As `lax.custom_linear_solve` wants one: from the map x -> A x and a right side b, to x."""

DIRECT_STATES = 4096
"""In JAX, larger chains are solved by GMRES, in memory linear in their size."""
MAX_INEXACT_IMPROVEMENTS = 30
"""After so many policies, GMRES is taken to be getting nowhere."""
_RESTART, _RESTARTS = 40, 100  # GMRES keeps so many vectors, and starts afresh at most so often.
_GMRES_DIGITS = 0.75  # The share of the precision's digits that GMRES aims for.
_GMRES_SHORTFALL = 100  # It has failed if its true residual misses that aim by more than this factor.
_TINY = 1e-30  # In place of a size of zero, which could not be divided by.
_NEARLY_SINGULAR = 300  # With 1 - discount below so many machine epsilons, refinement alone is slow to mend a solve.
_SLIGHT_DISCOUNT = Discount(1 - 2.0**-40, 2.0**-40)  # Visits discounted so lightly show where a chain spends its time.


class Unknowns(NamedTuple):
    """A solution of the equations. They are solved as one vector, in which each root holds its class's offset."""

    offset: Float[Array, " S"]
    """That of each state's class, or 0 if its class is not certain."""
    relative: Float[Array, " S"]
    """u, which is 0 at the roots."""

    @classmethod
    def unpacked(cls, classes: graph.Classes, x: Array) -> "Unknowns":
        xp = dispatch.namespace(x)
        return cls(xp.where(classes.certain, x[classes.root], 0), xp.where(classes.is_root, 0, x))


class Equations(NamedTuple):
    """(1 - discount) u - discount (P u - u) + offset = b, where only states certain of their class have an offset."""

    chain: MDP
    classes: graph.Classes
    invert: _Map

    def solve(self, b: Array) -> Unknowns:
        """The offset and u."""
        return Unknowns.unpacked(self.classes, self.invert(b))

    def until_settled(self, b: Array) -> Array:
        """The expected sum of b until the chain is certain of its class."""
        xp = dispatch.namespace(b)
        return xp.where(self.classes.certain, 0, self.solve(xp.where(self.classes.certain, 0, b)).relative)

    def limit(self, b: Array) -> Array:
        """The long-run mean of b from each state."""
        settled = self.solve(b).offset
        return settled + self.until_settled(drift(self.chain, settled)[:, 0])


def is_direct(mdp: MDP) -> bool:
    """Whether the model's chains are factored, and not left to GMRES."""
    return mdp.n_states <= DIRECT_STATES or dispatch.is_numpy(mdp)


def equations(
    chain: MDP, discount: Discount | None, *, classes: graph.Classes | None = None, strict: bool = True
) -> Equations:
    """Factor a chain's equations, with `None` for average reward. If `strict`, failed solves give NaN.

    By default the `classes` are the recurrent ones, or under a discount one class of all the states.
    """
    rates = discount or UNDISCOUNTED
    if dispatch.is_numpy(chain):
        return _sparse_equations(chain, rates, classes)
    # Derivatives come from `left_side` alone. The solvers only have to invert it, so they are built from constants.
    fixed, fixed_rates = lax.stop_gradient((chain, rates))
    if classes is None:
        classes = graph.recurrent_classes(fixed) if discount is None else _one_class(chain.n_states, True)

    def left_side(x: Array) -> Array:
        offset, u = Unknowns.unpacked(classes, x)
        return rates.one_minus_discount * u - rates.factor * drift(chain, u)[:, 0] + offset

    # Not 1 - discount * P[s, s], in which a small probability of leaving would round away.
    diagonal = fixed_rates.one_minus_discount + fixed_rates.factor * _probability_of_leaving(fixed)
    if chain.n_states > DIRECT_STATES:
        solve = solve_transposed = _by_gmres(jnp.where(classes.is_root, 1, diagonal), strict)
    elif discount is None:
        # Pivoting must not mix a state's equation with that of a state it cannot reach, whose rewards may be huge.
        sizes = graph.largest_reachable(fixed)(abs(fixed.mean_rewards[:, 0]))
        matrix = _dense_matrix(fixed, fixed_rates.factor, diagonal, classes)
        solve, solve_transposed = _by_lu(matrix, lax.rsqrt(jnp.maximum(sizes, _TINY)))
    else:
        # Without offsets no entry of a row exceeds its diagonal, so the transpose needs no exchanges.
        # Falling weights keep rounding from causing one where the two are equal.
        matrix = _dense_matrix(fixed, fixed_rates.factor, diagonal, classes)
        solve_transposed, solve = _by_lu(matrix.T, jnp.exp2(jnp.linspace(sparse_lu.SCALE_BITS, 0.0, chain.n_states)))
    return Equations(chain, classes, lambda b: lax.custom_linear_solve(left_side, b, solve, solve_transposed))


def discounted_equations(chain: MDP, discount: Discount) -> Equations:
    """The equations with an offset only if they need one: it would spread the rounding of the largest value."""
    if dispatch.is_numpy(chain):
        no_states = dispatch.namespace(chain).zeros(chain.n_states, bool)
        return equations(chain, discount, classes=graph.Classes.of_absorbing(no_states))
    is_near_one = discount.one_minus_discount < _NEARLY_SINGULAR * arrays.machine_epsilon()
    is_nearly_singular = is_near_one & (_probability_of_leaving(chain) > 0).all()
    has_offset = is_nearly_singular | (chain.n_states > DIRECT_STATES)
    return equations(chain, discount, classes=_one_class(chain.n_states, has_offset))


class GainAndBias(NamedTuple):
    gain: Float[Array, " S"]
    bias: Float[Array, " S"]


def gain_and_bias(system: Equations) -> GainAndBias:
    """A chain's gain, and its bias, whose long-run mean is 0."""
    rewards = system.chain.mean_rewards[:, 0]

    def correct(so_far: GainAndBias) -> GainAndBias:
        gain, bias = so_far
        residual = rewards + drift(system.chain, bias)[:, 0] - gain
        correction = system.limit(residual)
        return GainAndBias(gain + correction, bias + system.solve(residual - correction).relative)

    # The second pass mends the rounding of the first.
    zeros = dispatch.namespace(rewards).zeros_like(rewards)
    gain, bias = dispatch.repeat(correct, GainAndBias(zeros, zeros), times=2)
    return GainAndBias(gain, bias - system.limit(bias))


def with_derivative(result: T, formula: Callable[..., T], *arguments: PyTree) -> T:
    """`result`, differentiated as `formula(*arguments)` would be. The formula is otherwise never evaluated."""

    @jax.custom_jvp
    def identity(result: T, arguments: PyTree) -> T:
        return result

    @identity.defjvp
    def derivative(primals: PyTree, tangents: PyTree) -> tuple[T, T]:
        (result, arguments), (_, argument_tangents) = primals, tangents
        _, result_tangent = jax.jvp(formula, arguments, argument_tangents)
        return identity(result, arguments), result_tangent

    return identity(result, jax.tree.map(jnp.asarray, arguments))


def _probability_of_leaving(chain: MDP) -> Array:
    """The probability that a step changes the state."""
    index = dispatch.indices(chain.allowed)
    return outcomes.mean(chain, lambda rows: rows.at_next_state(index) != rows.at_state(index))[:, 0]


def _transition_matrix(chain: MDP) -> Array:
    if chain.next_states is None:
        return chain.probabilities[:, 0]
    matrix, index = jnp.zeros((chain.n_states, chain.n_states)), jnp.arange(chain.n_states)
    for rows in outcomes.all_rows(chain):
        matrix = matrix.at[rows.at_state(index), rows.next_states].add(rows.probabilities)
    return matrix


def _dense_matrix(chain: MDP, factor: Array | float, diagonal: Array, classes: graph.Classes) -> Float[Array, "S S"]:
    """The matrix of the equations. A root's column is that of its offset: 1 for each member of its class."""
    index = jnp.arange(chain.n_states)
    off_diagonal = jnp.where(index[:, None] == index, 0, factor * _transition_matrix(chain))
    is_member = classes.certain[:, None] & (classes.root[:, None] == index)
    return jnp.where(classes.is_root, is_member, jnp.diag(diagonal) - off_diagonal)


def _by_lu(matrix: Array, row_weights: Array) -> tuple[_Solver, _Solver]:
    """Solvers for a matrix and for its transpose. Rows of more weight are preferred as pivots."""
    # One system at a time: batched LAPACK calls can deadlock on a CPU.
    factors = compiling.as_one_kernel(lambda: linalg.lu_factor(jnp.reshape(row_weights, (-1, 1)) * matrix))

    def solve(_: _Map, b: Array) -> Array:
        return compiling.as_one_kernel(lambda: linalg.lu_solve(factors, row_weights * b))

    def solve_transposed(_: _Map, b: Array) -> Array:
        return row_weights * compiling.as_one_kernel(lambda: linalg.lu_solve(factors, b, trans=1))

    return solve, solve_transposed


def _by_gmres(diagonal: Array, strict: bool) -> _Solver:
    """A solver that needs no matrix. The unknowns are scaled by the diagonal, and the right side to a size of 1."""

    def solve(left_side: _Map, b: Array) -> Array:
        size, aim = jnp.maximum(abs(b).max(), _TINY), arrays.machine_epsilon() ** _GMRES_DIGITS
        scaled, _ = gmres(lambda y: left_side(y / diagonal), b / size, tol=aim, restart=_RESTART, maxiter=_RESTARTS)
        x = scaled / diagonal * size
        is_solved = jnp.linalg.norm((left_side(x) - b) / size) <= _GMRES_SHORTFALL * aim * jnp.linalg.norm(b / size)
        return jnp.where(is_solved | (not strict), x, jnp.nan)

    return solve


def _sparse_equations(chain: MDP, discount: Discount, given: graph.Classes | None) -> Equations:
    """The equations of a chain in NumPy arrays.

    Offsets would be dense columns, so they are found apart: the offset of a class is the mean of b over one cycle,
    from its root back to its root.
    """
    xp, edges = dispatch.namespace(chain), Edges.of(chain)
    classes = _rooted_where_visited(edges, graph.recurrent_classes(chain)) if given is None else given
    is_root = xp.asarray(classes.is_root)
    solve = sparse_lu.factored(sparse_lu.Matrix.of(edges, discount, fixed=is_root))
    from_roots = edges.select(is_root[edges.states])

    def until_root(b: Array) -> np.ndarray:
        """The expected sum of b until the chain is at a root."""
        return solve(np.where(is_root, 0, b))

    def per_cycle(b: Array) -> Array:
        """At each root, the expected sum of b from one visit until the next."""
        if not len(from_roots.states):
            return b
        later = discount.factor * from_roots.probabilities * until_root(b)[from_roots.next_states]
        return b + np.bincount(from_roots.states, later, chain.n_states)

    cycle_lengths = per_cycle(xp.ones(chain.n_states))

    def invert(b: Array) -> Array:
        if not b.any():
            return b
        offsets = per_cycle(b) / cycle_lengths
        return xp.where(is_root, offsets, until_root(b - Unknowns.unpacked(classes, offsets).offset))

    return Equations(chain, classes, invert)


def _rooted_where_visited(edges: Edges, classes: graph.Classes) -> graph.Classes:
    """The classes, each with its most visited state as the root. The wait for a rare one can overflow."""
    xp = dispatch.namespace(classes)
    root, is_root = classes.root, np.asarray(classes.is_root)
    if not is_root[edges.states].any():
        return classes
    matrix = sparse_lu.Matrix.of(edges, _SLIGHT_DISCOUNT, fixed=np.zeros_like(is_root))
    visits = xp.abs(sparse_lu.factored(matrix.transposed())(is_root.astype(float)))  # So near singular, signs may flip.
    most_in_class = dispatch.scatter("max", xp.zeros_like(visits), root, visits)[root]
    is_most_visited = (visits > 0) & (visits == most_in_class)
    new_root = xp.arange(len(root))
    new_root[root[is_most_visited]] = np.flatnonzero(is_most_visited)
    return classes._replace(root=new_root[root])


def _one_class(n_states: int, has_offset: Array | bool) -> graph.Classes:
    return graph.Classes(root=jnp.zeros(n_states, jnp.int32), certain=jnp.full(n_states, has_offset))
