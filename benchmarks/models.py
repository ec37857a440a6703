"""The models that the races need and the catalogue lacks, and any model in the opponents' form."""

import numpy as np
from scipy import sparse

import jaxrl_tab as jt


def as_agents_see(mdp: jt.MDP) -> tuple[np.ndarray, np.ndarray]:
    """Dense transitions, and mean rewards mapped to [0, 1]."""
    (p, r), (low, high) = mdp.to_arrays(), np.asarray(mdp.reward_range)
    return p, np.ascontiguousarray((r - low) / (high - low))


def queue(n_states: int) -> jt.MDP:
    """A queue with three speeds of service, the fastest barely above the arrivals. Waiting and speed both cost."""
    arrival, services = 0.3, np.array([0.3, 0.31, 0.32])
    length = np.arange(n_states)
    next_state = [np.maximum(length - 1, 0), length, np.minimum(length + 1, n_states - 1)]
    matrices = [_matrix(next_state, [service, 1 - service - arrival, arrival]) for service in services]
    return jt.MDP.from_arrays(matrices, -length[:, None] / 1000 - 100 * (services - arrival) ** 2)


def slippery_grid(side: int) -> jt.MDP:
    """An open square, as slippery as the rooms. The far corner pays 1 and returns to the start."""
    cells = np.arange(side * side)
    row, column = np.divmod(cells, side)
    up, down, left, right, stay = (
        np.where(cells < cells[-1], (row + dy).clip(0, side - 1) * side + (column + dx).clip(0, side - 1), 0)
        for dy, dx in [(-1, 0), (1, 0), (0, -1), (0, 1), (0, 0)]
    )
    moves = [(up, left, right), (down, left, right), (left, up, down), (right, up, down)]
    return jt.MDP.from_arrays(
        [_matrix([*move, stay], [0.7, 0.1, 0.1, 0.1]) for move in moves], 1.0 * (cells == cells[-1])
    )


def _matrix(next_state: list[np.ndarray], probabilities: list[float]) -> sparse.csr_array:
    """One action's transitions: state s leads to `next_state[k][s]` with `probabilities[k]`."""
    n_states = len(next_state[0])
    places = np.tile(np.arange(n_states), len(probabilities)), np.concatenate(next_state)
    return sparse.csr_array((np.repeat(probabilities, n_states), places), (n_states, n_states))
