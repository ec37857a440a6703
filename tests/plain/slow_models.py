"""Models that mix slowly, and plain policy iteration with SciPy's sparse LU to check them by."""

import numpy as np
import scipy.sparse
from scipy.sparse.linalg import splu

from jaxrl_tab import MDP


def from_moves(targets, probabilities, rewards):
    """A model from (S, A, K) next states and probabilities, and (S, A) rewards."""
    n_states, n_actions = np.shape(rewards)
    targets, probabilities = np.broadcast_arrays(targets, probabilities)
    rows = np.arange(n_states * n_actions).repeat(targets.shape[-1])
    matrix = scipy.sparse.csr_array(
        (probabilities.ravel(), (rows, targets.ravel())), shape=(n_states * n_actions, n_states)
    )
    return MDP.from_pairs(*np.divmod(np.arange(n_states * n_actions), n_actions), matrix, np.ravel(rewards))


def queue(n_states, *, ends=False):
    """Three rates of service near that of arrivals. If it `ends`, the empty queue absorbs and costs nothing."""
    length = np.arange(n_states)[:, None]
    targets = np.clip(length[..., None] + [-1, 0, 1], 0, n_states - 1)
    rewards = -length / n_states - [0, 0.02, 0.1]
    if ends:
        targets[0], rewards[0] = 0, 0
    return from_moves(targets, [[rate, 0.7 - rate, 0.3] for rate in (0.28, 0.31, 0.35)], rewards)


def grid(side, *, ends=False):
    """Slippery moves that cost 1, except in the last corner, which absorbs if it `ends`."""
    row, column = np.divmod(np.arange(side**2)[:, None], side)
    targets = side * np.clip(row + np.array([-1, 0, 1, 0]), 0, side - 1)
    targets += np.clip(column + np.array([0, 1, 0, -1]), 0, side - 1)
    rewards = np.full((side**2, 4), -1.0)
    rewards[-1] = 0
    if ends:
        targets[-1] = side**2 - 1
    return from_moves(targets[:, (np.arange(4)[:, None] + [-1, 0, 1]) % 4], [0.1, 0.8, 0.1], rewards)


def with_reset(n_states, *, ends=False):
    """The queue, in which one action of the fullest state leads to every state."""
    matrices, rewards = queue(n_states, ends=ends).to_arrays(sparse=True)
    matrices[0] = scipy.sparse.vstack([matrices[0][:-1], scipy.sparse.csr_array(np.full((1, n_states), 1 / n_states))])
    return MDP.from_arrays(matrices, rewards)


def policy_iteration(mdp, discount, policy=None):
    """The optimal values, and the number of factorisations. With no discount, the gain of a unichain model.

    At a discount of 1, the states with no reward are taken to absorb.
    """
    matrices, rewards = mdp.to_arrays(sparse=True)
    n_states, index, factor = mdp.n_states, np.arange(mdp.n_states), discount or 1
    moves = scipy.sparse.diags_array(np.tile(rewards.any(1) | (discount != 1), mdp.n_actions) * float(factor))
    moves = moves @ scipy.sparse.vstack(matrices, format="csr")
    policy = rewards.argmax(1) if policy is None else policy
    # With SciPy's defaults, a dense row would be taken as a pivot early, and fill the factors.
    options = {} if mdp.long_rows is None else {"permc_spec": "MMD_AT_PLUS_A", "diag_pivot_thresh": 0}
    for count in range(1, 10 * n_states):
        system = scipy.sparse.eye_array(n_states) - moves[policy * n_states + index]
        if discount is None:  # The first unknown is the gain, in place of a bias of 0.
            system = scipy.sparse.hstack([np.ones((n_states, 1)), system[:, 1:]])
        answer = splu(system.tocsc(), **options).solve(rewards[index, policy])
        values = answer if discount else np.append(0, answer[1:])
        q = rewards + (moves @ values).reshape(-1, n_states).T
        better = q.max(1) > q[index, policy] + 1e-13 * abs(values)
        if not better.any():
            return answer if discount else answer[0], count
        policy = np.where(better, q.argmax(1), policy)
    raise AssertionError("plain policy iteration did not end")
