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


def ucrl3_interval(p_hat, n, n_states, n_actions, delta):
    """The ends of the q that obey both of UCRL3's inequalities, by bisection in float64."""
    level, eta = delta / (n_states * n_actions * (3 + 3 * n_states)), 1.12
    ell = eta * np.log(np.log(eta * n) * np.log(eta**2 * n) / (level * np.log(eta) ** 2))
    beta = np.sqrt(2 * (1 + 1 / n) * np.log(2 * np.sqrt(n + 1) / level) / n)

    def is_inside(q):
        with np.errstate(divide="ignore", invalid="ignore"):
            proxy = np.where(abs(q - 0.5) < 1e-6, 0.25, (0.5 - q) / np.log((1 - q) / q))
        proxy = np.where((q > p_hat) & (q >= 0.5), q * (1 - q), abs(proxy))
        bernstein = np.sqrt(2 * q * (1 - q) * ell / n) + ell / (3 * n)
        return abs(q - p_hat) <= np.minimum(bernstein, beta * np.sqrt(proxy))

    def end(outside):
        inside = p_hat
        for _ in range(100):
            middle = (inside + outside) / 2
            fits = is_inside(middle)
            inside, outside = np.where(fits, middle, inside), np.where(fits, outside, middle)
        return inside

    return end(0.0), end(1.0)


def value_iteration(mdp, discount, count):
    """Plain value iteration in float64, on the model's own outcomes. Returns action values."""
    values = np.zeros(mdp.n_states)
    for _ in range(count):
        next_values = (mdp.probabilities * values[mdp.successors]).sum(-1)
        q = np.where(mdp.allowed, mdp.mean_rewards + discount * next_values, -np.inf)
        values = q.max(1)
    return q


def total(p, r):
    """A chain's expected sum of rewards: inf or -inf if it drifts, and NaN if it can drift both ways."""
    limit = limit_matrix(p)
    gain, recurrent = limit @ r, limit.diagonal() > 1e-9
    up, down = ((limit[:, recurrent & (sign * gain > 1e-12)] > 1e-12).any(1) for sign in (1, -1))
    values = np.zeros(len(p))
    values[~recurrent] = discounted(p[~recurrent][:, ~recurrent], r[~recurrent], 1)
    return np.select([up & down, up, down], [np.nan, np.inf, -np.inf], values)


def best_total(p, r, allowed):
    """By brute force. An undefined total spoils the optimum, unless another policy earns inf."""
    totals = np.array([total(*chain(p, r, policy)) for policy in all_policies(allowed)])
    return np.where((totals == np.inf).any(0), np.inf, totals.max(0))


def total_by_linear_program(p, r, allowed):
    """The least v with v >= r + P v, and v >= 0 wherever play can go on for ever without a reward."""
    can_rest = np.ones(len(p), bool)
    for _ in p:
        can_rest = (allowed & (r == 0) & ~(p[:, :, ~can_rest] > 0).any(-1)).any(1)
    rows = (p - np.eye(len(p))[:, None])[allowed]
    return linprog(np.ones(len(p)), rows, -r[allowed], bounds=[(0 if rests else None, None) for rests in can_rest]).x
