"""A Markov chain walked one step at a time, for many runs side by side, and a test that two samples of walks agree."""

import numpy as np
import scipy.stats


def walks(p, budget, steps, runs, caps=None, policy=None):
    """End states, (S, A, S) counts, and whether a budget ended the walk. `p` is (S, A, S) and `budget` (S, A).

    A walk stops after `steps`, when it would leave a state more often than its cap, or when it draws a spent action.
    """
    rng, every, (n_states, n_actions, _) = np.random.default_rng(0), np.arange(runs), p.shape
    caps = np.full(n_states, steps) if caps is None else caps
    policy = np.ones((n_states, 1)) if policy is None else policy
    state, counts = np.zeros(runs, int), np.zeros((runs, *p.shape), int)
    played, alive, refused = np.zeros((runs, n_states, n_actions), int), np.ones(runs, bool), np.zeros(runs, bool)
    for _ in range(steps):
        alive &= played[every, state].sum(1) < caps[state]
        action = (rng.random((runs, 1)) > policy.cumsum(1)[state, :-1]).sum(1)
        refused |= alive & (played[every, state, action] >= budget[state, action])
        alive &= ~refused
        if not alive.any():
            break
        next_state = (rng.random((runs, 1)) > p.cumsum(2)[state, action, :-1]).sum(1)
        counts[every, state, action, next_state] += alive
        played[every, state, action] += alive
        state = np.where(alive, next_state, state)
    return state, counts, refused


def least_p_value(one, other):
    """Over how and where the walks end, their length and every count, corrected for the number of comparisons."""
    endings = np.array(
        [np.bincount(2 * state + refused, minlength=2 * counts.shape[1]) for state, counts, refused in (one, other)]
    )
    columns = [np.c_[counts.reshape(len(counts), -1), counts.sum((1, 2, 3))].T for _, counts, _ in (one, other)]
    varying = [(a, b) for a, b in zip(*columns, strict=True) if np.ptp(np.r_[a, b])]
    p_values = [scipy.stats.ks_2samp(a, b, method="asymp").pvalue for a, b in varying]
    p_values += [
        scipy.stats.ttest_ind_from_stats(a.mean(), a.std() + 1e-9, len(a), b.mean(), b.std(), len(b), False).pvalue
        for a, b in varying
    ]
    return (len(p_values) + 1) * min(*p_values, scipy.stats.chi2_contingency(endings[:, endings.any(0)]).pvalue)
