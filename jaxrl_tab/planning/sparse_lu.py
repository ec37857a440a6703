"""Sparse factors of a chain's equations, in float64 on the host.

No row of these matrices has more off its diagonal than on it, so they need no pivoting. Without it, a state's
answer is rounded only by the states that it leads to.

A matrix's *band* is how far its entries lie from the diagonal. A *hub* is a state with a dense row or column.
"""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np
import scipy

from jaxrl_tab.planning import sparse_graph
from jaxrl_tab.planning.backups import Discount
from jaxrl_tab.planning.sparse_graph import Edges

Solver = Callable[[np.ndarray], np.ndarray]

SCALE_BITS = 4.0
"""Scales that fall from 2 to this power down to 1 settle ties between pivots in favour of the diagonal."""
_BAND = 32  # Up to this many diagonals on each side, LAPACK's band solver does less work than SuperLU's ordering.
_MAX_HUBS = 64  # Each costs a dense column.
_CHEAP_BAND = 300  # A band this wide costs little for each state, even if it fills in completely.
_LARGEST_BAND = 2**27  # States times width. Filled in, such a band takes a few gigabytes.
_GRID_ROWS = 6  # A square grid's band is one of its rows, or a few with diagonal moves or joined sides.
_HUB_ENTRIES = 10  # Times the square root of the size. It is the threshold of the COLAMD ordering.


class Matrix(NamedTuple):
    """A diagonal, less some weights off it. Entries that are repeated add up."""

    diagonal: np.ndarray
    rows: np.ndarray
    columns: np.ndarray
    weights: np.ndarray

    @classmethod
    def of(cls, edges: Edges, discount: Discount, *, fixed: np.ndarray) -> "Matrix":
        """I - discount * P, with rows of the identity for the `fixed` states."""
        edges = edges.select(~fixed[edges.states]) if fixed.any() else edges
        weights = float(discount.factor) * edges.probabilities
        # Not 1 - discount * P[s, s], in which a small probability of leaving would round away.
        diagonal = np.where(fixed, 1.0, discount.one_minus_discount + np.bincount(edges.states, weights, len(fixed)))
        return cls(diagonal, edges.states, edges.next_states, weights)

    def transposed(self) -> "Matrix":
        return self._replace(rows=self.columns, columns=self.rows)


def factored(matrix: Matrix) -> Solver:
    """A solver for the matrix. If that is singular to rounding, its answers are not finite."""
    is_hub = _hubs(matrix.rows, matrix.columns, len(matrix.diagonal))
    return _with_border(matrix, is_hub) if 0 < is_hub.sum() <= _MAX_HUBS else _without_border(matrix)


def is_affordable(edges: Edges, n_states: int) -> bool:
    """Whether every policy's factors stay sparse, as on a line or a grid and not in a random graph."""
    widest = min(max(_CHEAP_BAND, _GRID_ROWS * n_states**0.5), _LARGEST_BAND / n_states)
    if _bandwidth(edges.states, edges.next_states) <= widest:
        return True
    graph = sparse_graph.adjacency(edges.states, edges.next_states, n_states).tocoo()
    is_hub = _hubs(graph.row, graph.col, n_states)
    if is_hub.sum() > _MAX_HUBS:
        return False
    sources, targets = (ends[~is_hub[graph.row] & ~is_hub[graph.col]] for ends in (graph.row, graph.col))
    if _bandwidth(sources, targets) <= widest:
        return True
    # The states may only be numbered badly, so try the order that makes a band narrow.
    place = np.argsort(scipy.sparse.csgraph.reverse_cuthill_mckee(sparse_graph.adjacency(sources, targets, n_states)))
    return _bandwidth(place[sources], place[targets]) <= widest


def _bandwidth(rows: np.ndarray, columns: np.ndarray) -> int:
    return int(abs(rows - columns).max(initial=0))


def _hubs(rows: np.ndarray, columns: np.ndarray, size: int) -> np.ndarray:
    """The states with a dense row or column, such as a reset."""
    return np.bincount(rows, minlength=size) + np.bincount(columns, minlength=size) > _HUB_ENTRIES * size**0.5


def _with_border(matrix: Matrix, is_hub: np.ndarray) -> Solver:
    """Eliminate the hubs last, by a Schur complement. Any sooner, their entries would spread to every row."""
    size, hubs = len(is_hub), np.flatnonzero(is_hub)
    diagonal, rows, columns, weights = matrix
    inner = ~is_hub[rows] & ~is_hub[columns]
    solve_rest = _without_border(Matrix(np.where(is_hub, 1, diagonal), rows[inner], columns[inner], weights[inner]))
    border = scipy.sparse.csr_array((weights[~inner], (rows[~inner], columns[~inner])), shape=(size, size))
    from_hubs, to_hubs = border[hubs], border[:, hubs].toarray()
    to_hubs[hubs] = np.eye(len(hubs))
    response = solve_rest(to_hubs)  # Of every state, to a unit of value in each hub.
    returns = from_hubs @ response  # From each hub to the next hub that is reached.
    others = np.nonzero(~np.eye(len(hubs), dtype=bool))
    solve_hubs = _without_border(Matrix(diagonal[hubs] - returns.diagonal(), others[0], others[1], returns[others]))

    def solve(b: np.ndarray) -> np.ndarray:
        before_hubs = solve_rest(np.where(is_hub, 0, b))
        return before_hubs + response @ solve_hubs(b[hubs] + from_hubs @ before_hubs)

    return solve


def _without_border(matrix: Matrix) -> Solver:
    band = _bandwidth(matrix.rows, matrix.columns)
    return _banded(matrix, band) if band <= _BAND else _general(matrix)


def _banded(matrix: Matrix, band: int) -> Solver:
    """LAPACK always pivots, but in the transpose it finds no reason to. Falling scales settle the ties."""
    diagonal, rows, columns, weights = matrix
    size, height = len(diagonal), 3 * band + 1
    scales = np.exp2(np.linspace(SCALE_BITS, 0.0, size))
    # LAPACK's layout has one line for each diagonal: `band` of them free for its own use, and then the matrix's.
    packed = np.zeros((size, height))
    np.subtract.at(packed.reshape(-1), rows * height + 2 * band + columns - rows, weights * scales[columns])
    packed[:, 2 * band] = diagonal * scales
    factors, pivots, _ = scipy.linalg.lapack.dgbtrf(packed.T, band, band, overwrite_ab=True)

    def solve(b: np.ndarray) -> np.ndarray:
        scaled, _ = scipy.linalg.lapack.dgbtrs(factors, band, band, b, pivots, trans=1)
        return (scales * scaled.T).T  # b may be a vector, or have a column for each of several.

    return solve


def _general(matrix: Matrix) -> Solver:
    diagonal, rows, columns, weights = matrix
    index = np.arange(len(diagonal))
    entries = np.append(diagonal, -weights), (np.append(index, rows), np.append(index, columns))
    try:
        # A chain's factors have few columns alike, so wide panels and padded supernodes only add work.
        factors = scipy.sparse.linalg.splu(
            scipy.sparse.csc_array(entries),
            permc_spec="MMD_AT_PLUS_A",
            diag_pivot_thresh=0,
            relax=1,
            panel_size=4,
            options={"SymmetricMode": True},
        )
    except RuntimeError:  # SuperLU's word for a pivot of exactly zero.
        return lambda b: np.full(b.shape, np.nan)
    return factors.solve
