import itertools

import numpy as np
from scipy.optimize import linprog


def all_policies(allowed):
    return map(np.array, itertools.product(*map(np.flatnonzero, allowed)))


def chain(p, r, policy):
    policy = np.eye(p.shape[1])[policy] if np.ndim(policy) == 1 else policy
    return np.einsum("sa,sat->st", policy, p), (policy * r).sum(1)


def limit_matrix(p):
    """The Cesaro limit, by squaring the lazy chain."""
    power = (np.eye(len(p)) + p) / 2
    for _ in range(60):
        power = power @ power
        power /= power.sum(1, keepdims=True)
    return power


def gain_and_bias(p, r):
    limit = limit_matrix(p)
    return limit @ r, np.linalg.solve(np.eye(len(p)) - p + limit, r - limit @ r)


def discounted(p, r, discount):
    return np.linalg.solve(np.eye(len(p)) - discount * p, r)


def best_gain(p, r, allowed):
    return np.max([gain_and_bias(*chain(p, r, policy))[0] for policy in all_policies(allowed)], 0)


def best_values(p, r, allowed, discount):
    return np.max([discounted(*chain(p, r, policy), discount) for policy in all_policies(allowed)], 0)


def finite_horizon(p, r, allowed, horizon, terminal=0.0, discount=1.0, policy=None):
    values = [np.zeros(len(p)) + terminal]
    for h in reversed(range(horizon)):
        q = r + discount * p @ values[0]
        values.insert(0, np.where(allowed, q, -np.inf).max(1) if policy is None else (policy[h] * q).sum(1))
    return np.array(values)


def hitting_times(p, allowed, target):
    best = np.full(len(p), np.inf)
    for policy in all_policies(allowed):
        moves = p[np.arange(len(p)), policy].copy()
        moves[target] = np.eye(len(p))[target]
        sure = limit_matrix(moves)[:, target] > 1 - 1e-9
        sure[target] = False
        times = np.full(len(p), np.inf)
        times[sure] = np.linalg.solve(np.eye(sure.sum()) - moves[sure][:, sure], np.ones(sure.sum()))
        times[target] = 0
        best = np.minimum(best, times)
    return best


def l1_maximum(p_hat, radius, values):
    n, eye = len(values), np.eye(len(values))
    rows = np.block([[eye, -eye], [-eye, -eye], [np.zeros(n), np.ones(n)]])
    total = [np.r_[np.ones(n), np.zeros(n)]]
    return -linprog(np.r_[-values, np.zeros(n)], rows, np.r_[p_hat, -p_hat, radius], total, [1]).fun


def box_maximum(lower, upper, values):
    return -linprog(-values, A_eq=[np.ones(len(values))], b_eq=[1], bounds=list(zip(lower, upper, strict=True))).fun
