"""The agents, one pair and one step at a time, for rewards in [0, 1] and all actions allowed."""

import numpy as np
from numpy import log, sqrt
from scipy.optimize import brentq, minimize_scalar

DELTA = 0.05
# A small river, on which the agents are compared.
P = np.array([[[0.9, 0.1, 0], [0.3, 0.7, 0]], [[1, 0, 0], [0.1, 0.4, 0.5]], [[0, 1, 0], [0, 0.3, 0.7]]])
R = np.array([[0.2, 0.05], [0.1, 0.0], [0.3, 0.9]])


class Counts:
    """What an agent has observed. The functions below take one as `c`."""

    def __init__(self, n_states, n_actions, horizon=1):
        self.S, self.A, self.H = n_states, n_actions, horizon
        self.by_step = np.zeros((horizon, n_states, n_actions, n_states))
        self.paid_by_step = np.zeros((horizon, n_states, n_actions))
        self.squares = np.zeros((n_states, n_actions))

    def add(self, h, s, a, reward, next_state):
        self.by_step[h, s, a, next_state] += 1
        self.paid_by_step[h, s, a] += reward
        self.squares[s, a] += reward**2

    moves = property(lambda self: self.by_step.sum(0))
    paid = property(lambda self: self.paid_by_step.sum(0))
    visits = property(lambda self: self.moves.sum(-1))
    n = property(lambda self: np.maximum(self.visits, 1))
    t = property(lambda self: self.by_step.sum() + 1)
    p_hat = property(lambda self: self.moves / self.n[..., None])
    r_hat = property(lambda self: self.paid / self.n)
    variance = property(lambda self: np.maximum(self.squares / self.n - self.r_hat**2, 0))


def greedy(q, visits=None):
    tied = q >= q.max(-1, keepdims=True) - 1e-12
    return np.where(tied, 0 if visits is None else visits, np.inf).argmin(-1)


def l1_row(p_hat, radius, u):
    order = np.argsort(u)
    q = p_hat.copy()
    q[order[-1]] = min(1, q[order[-1]] + radius / 2) if q.any() else 1
    for state in order[:-1]:
        q[state] = max(0, q[state] - max(0, q.sum() - 1))
    return q


def box_row(lower, upper, u):
    q = lower.copy()
    for state in np.argsort(-u):
        q[state] += min(upper[state] - lower[state], max(0, 1 - q.sum()))
    return q


def kl_value(p, radius, u):
    """By minimising the dual."""
    seen = p > 0
    if not seen.any():
        return u.max()

    def dual(log_x):
        y = u.max() + np.exp(log_x)
        return y - np.exp(p[seen] @ log(y - u[seen]) - radius)

    return minimize_scalar(dual, bounds=(-30, 12), options={"xatol": 1e-10}).fun


def evi(c, rewards, inner, tolerance=None, span_bound=np.inf, states=slice(None)):
    """Extended value iteration, where `inner(s, a, u)` is a pair's largest plausible expectation of u.

    Returns the gain, the values and the action values.
    """
    u = np.zeros(c.S)
    while True:
        q = rewards + np.array([[inner(s, a, u) for a in range(c.A)] for s in range(c.S)])
        change = np.minimum(q.max(1), q.max(1).min() + span_bound) - u
        if np.ptp(change[states]) <= (tolerance or 1 / sqrt(c.t)):
            return (change[states].max() + change[states].min()) / 2, u, q
        u = u + 0.9 * change
        u -= u.min()


def ucrl2_sets(c, scale=1.0, laplace=False, clip=1.0):
    n, p_hat = c.n, c.p_hat
    r_radius = sqrt(3.5 * log(2 * c.S * c.A * c.t / DELTA) / n)
    p_radius = sqrt(14 * c.S * log(2 * c.A * c.t / DELTA) / n)
    if laplace:
        d = DELTA / (2 * c.S * c.A)
        r_radius = sqrt((1 + 1 / n) * log(2 * sqrt(n + 1) / d) / (2 * n))
        p_radius = sqrt(2 * (1 + 1 / n) * log((2**c.S - 2) * sqrt(n + 1) / d) / n)
    rewards = np.minimum(clip, np.where(c.visits > 0, c.r_hat + scale * r_radius, max(scale, 1) * r_radius))
    return rewards, lambda s, a, u: l1_row(p_hat[s, a], scale * p_radius[s, a], u) @ u


def ucrl2b_sets(c):
    n, p = c.n, c.p_hat
    big = log(6 * c.S * c.A * n / DELTA) / n
    radius = 2 * sqrt(p * (1 - p) * big[..., None]) + 6 * big[..., None]
    lower, upper = np.clip(p - radius, 0, 1), np.clip(p + radius, 0, 1)
    rewards = np.minimum(1, c.r_hat + 2 * sqrt(c.variance * big) + 6 * big)
    return rewards, lambda s, a, u: box_row(lower[s, a], upper[s, a], u) @ u


def tucrl_sets(c):
    """As the authors' code has them, but with UCRL2B's radii. Also the states that the plan is for."""
    rewards, whole = ucrl2b_sets(c)
    seen = np.flatnonzero(c.visits.sum(1) + c.moves.sum((0, 1)))
    truncated = (c.visits > 0) & (np.maximum(1, c.visits - 1) > sqrt(c.t / (c.S * c.A)))

    def inner(s, a, u):
        if not truncated[s, a]:
            return whole(s, a, u)
        p, big = c.p_hat[s, a, seen], log(6 * c.S * c.A * c.n[s, a] / DELTA) / c.n[s, a]
        radius = 2 * sqrt(p * (1 - p) * big) + 6 * big
        return box_row(np.maximum(p - radius, 0), p + radius + (c.S - len(seen)) * 6 * big, u[seen]) @ u[seen]

    return rewards, inner, seen if len(seen) and truncated[seen].all() else np.arange(c.S)


def kl_sets(c):
    ell = log(max(2, c.t))
    b = log(2 * np.e * c.S**2 * c.A * ell / DELTA)
    x = b + 1 / ell
    radius, p = c.S * (b + (1 + 1 / x) * log(x)) / c.n, c.p_hat
    rewards = np.minimum(1, c.r_hat + sqrt(log(4 * c.S * c.A * ell / DELTA) / (1.99 * c.n)))
    return rewards, lambda s, a, u: kl_value(p[s, a], radius[s, a], u)


def ucrl3_sets(c):
    d, eta, n, p = DELTA / (c.S * c.A * (3 + 3 * c.S)), 1.12, c.n, c.p_hat
    ell = eta * log(log(eta * n) * log(eta**2 * n) / (d * log(eta) ** 2))
    beta = sqrt(2 * (1 + 1 / n) * log(2 * sqrt(n + 1) / d) / n)
    bernstein = sqrt(2 * c.variance * ell / n) + 7 * ell / (3 * n)
    rewards = np.minimum(1, c.r_hat + np.minimum(bernstein, sqrt((1 + 1 / n) * log(sqrt(n + 1) / d) / (2 * n))))

    def proxy(q):
        return 0.25 if abs(q - 0.5) < 1e-9 else 0 if q in (0, 1) else (0.5 - q) / log(1 / q - 1)

    def end(s, a, next_state, far):
        centre = p[s, a, next_state]

        def margin(q):
            variance = q * (1 - q) if far == 1 and q >= 0.5 else proxy(q)
            first = sqrt(2 * q * (1 - q) * ell[s, a] / n[s, a]) + ell[s, a] / (3 * n[s, a])
            return min(first, beta[s, a] * sqrt(variance)) - abs(q - centre)

        if not c.visits[s, a] or centre == far:
            return far
        near, edge = np.clip([centre, far], 1e-12, 1 - 1e-12)
        return far if margin(edge) >= 0 else brentq(margin, near, edge, xtol=1e-13)

    lower, upper = (np.array([end(*i, far) for i in np.ndindex(p.shape)], float).reshape(p.shape) for far in (0, 1))

    def inner(s, a, u):
        v, support = u - u.min(), p[s, a] > 0
        slack = 10 * v.max() * support.sum() / n.max() ** (2 / 3)

        def best_on(states):
            return box_row(lower[s, a] * states, upper[s, a] * states, v) @ v

        for state in np.argsort(-v, kind="stable"):
            support[state] = True
            if best_on(~support) <= min(slack, best_on(support)):
                break
        return u.min() + best_on(support)

    return rewards, inner


def scal_policy(c, span_bound):
    rewards, inner = ucrl2b_sets(c)
    _, u, q = evi(c, rewards, inner, span_bound=span_bound)
    policy, ceiling = np.eye(c.A)[greedy(q, c.visits)], q.max(1).min() + span_bound
    for s in np.flatnonzero(q.max(1) > ceiling):
        worst = np.array([-inner(s, a, -u) for a in range(c.A)])
        share = min(1, (q[s].max() - ceiling) / (q[s].max() - worst.min()))
        policy[s] = (1 - share) * policy[s] + share * np.eye(c.A)[greedy(-worst, c.visits[s])]
    return policy


def tucrl_policy(c):
    rewards, inner, states = tucrl_sets(c)
    return greedy(evi(c, rewards, inner, states=states)[2], c.visits)


def sampled_rows(c, rng):
    weights = rng.gamma(1 / c.S + c.moves)
    return weights / weights.sum(-1, keepdims=True)


def psrl_policy(c, rng):
    p, r = sampled_rows(c, rng), rng.beta(1 + c.paid, 1 + c.visits - c.paid)
    return greedy(evi(c, r, lambda s, a, u: p[s, a] @ u, 1 / c.t)[2], c.visits)


def backward(c, q_at):
    values, tables = np.zeros(c.S), []
    for h in reversed(range(c.H)):
        tables.insert(0, q_at(h, values))
        values = tables[0].max(1)
    return np.array(tables)


def ucbvi_q(c, bonus, steps, scale, previous=None):
    ell, n, p, horizon = log(5 * c.S * c.A * steps / DELTA), c.n, c.p_hat, c.H

    def q_at(h, v):
        b = np.minimum(1 / sqrt(n) + horizon / n, horizon) if bonus == "practical" else 7 * horizon * ell / sqrt(n)
        if bonus == "bernstein":
            arrivals = np.maximum(c.by_step[h].sum((0, 1)), 1e-9)
            errors = np.minimum(100**2 * horizon**3 * c.S**2 * c.A * ell**2 / arrivals, horizon**2)
            variance = np.maximum(p @ v**2 - (p @ v) ** 2, 0)
            b = sqrt(8 * ell * variance / n) + 14 * horizon * ell / (3 * n) + sqrt(8 / n * (p @ errors))
        ceiling = horizon if previous is None else previous[h]
        return np.where(c.visits > 0, np.minimum(ceiling, c.r_hat + p @ v + scale * b), horizon)

    return backward(c, q_at)


def episodic_psrl_policy(c, rng, scale=1.0):
    """For a scale of at most 1."""
    p, noise = sampled_rows(c, rng), rng.normal(0, 1 / sqrt(c.visits + 1))

    def q_at(h, v):
        untried = scale * (noise + p @ v) + (1 - scale) * (c.H - h)
        return np.where(c.visits > 0, c.paid / (c.visits + 1) + scale * noise + p @ v, untried)

    return greedy(backward(c, q_at))


def rlsvi_policy(c, rng, noise="practical", scale=1.0):
    def q_at(h, v):
        n = c.by_step[h].sum(-1) + 1
        beta = c.S * c.H**3 * log(2 * c.H * c.S * c.A * ((c.t - 1) // c.H + 1)) / 2
        deviation = sqrt(beta / n) if noise == "paper" else 1 / sqrt(n) + (c.H - h) / n
        mean = np.where(n > 1, (c.paid_by_step[h] + c.by_step[h] @ v) / n, max(1 - scale, 0) * (c.H - h))
        return mean + rng.normal(0, scale * deviation)

    return greedy(backward(c, q_at))


def imed_action(history, state, bias, n_actions):
    """`history` lists (state, action, reward, next state)."""
    laws = []
    for a in range(n_actions):
        seen = [r + bias[next_state] for s, b, r, next_state in history if (s, b) == (state, a)]
        if not seen:
            return a
        weights = np.r_[np.ones(len(seen)), np.ones(len(bias)) / len(bias)] / (len(seen) + 1)
        laws.append((len(seen), weights, np.r_[seen, 0.5 + bias]))
    mean, indices = max(w @ x for _, w, x in laws), []
    for n, w, x in laws:
        most = (1 - 1e-12) / (1 + bias.max() - mean)
        k = -minimize_scalar(
            lambda z, w=w, x=x: -w @ log(1 - z * (x - mean)), bounds=(0, most), options={"xatol": 1e-12}
        ).fun
        indices.append(n * max(k, 0) + log(n))
    return int(np.argmin(indices))


def step(rng, p, r, s, a):
    """A Bernoulli reward, and the next state."""
    return float(rng.random() < r[s, a]), int(np.searchsorted(p[s, a].cumsum()[:-1], rng.random(), "right"))


def choose(rng, entry):
    """The action of a policy's entry, which is an action or the probabilities of all."""
    return int(np.searchsorted(entry.cumsum()[:-1], rng.random(), "right")) if np.ndim(entry) else entry


def run_phased(rng, p, r, steps, plan, rule="paper", budget=lambda c: c.n):
    """Visits and phases of an average-reward run. `rule` is "paper", "lecture" or "tsde".

    A policy may be randomised, and `budget(counts)` may replace the doubling of visits.
    """
    c, s, t, phases, last_length = Counts(*r.shape), 0, 0, 0, 1
    while t < steps:
        policy, before, played, began = plan(c), c.visits, np.zeros(r.shape), t
        phases, limit = phases + 1, budget(c)
        while t < steps:
            a = choose(rng, policy[s])
            if rule == "paper" and played[s, a] >= limit[s, a]:
                break
            reward, next_state = step(rng, p, r, s, a)
            c.add(0, s, a, reward, next_state)
            played[s, a] += 1
            spent = played[s, a] > before[s, a] if rule == "tsde" else played[s, a] >= limit[s, a]
            s, t = next_state, t + 1
            if (rule != "paper" and spent) or (rule == "tsde" and t - began > last_length):
                break
        last_length = t - began
    return c.visits, phases


def run_episodic(rng, p, r, horizon, episodes, plan, budget=None):
    """Visits at each step, and phases. Without a `budget(counts)` every episode is a phase."""
    c, phases, due = Counts(*r.shape, horizon), 0, True
    for _ in range(episodes):
        if due:
            policy, phases, limit = plan(c), phases + 1, c.visits + (budget(c) if budget else 0)
        s = 0
        for h in range(horizon):
            a = choose(rng, policy[h, s])
            reward, next_state = step(rng, p, r, s, a)
            c.add(h, s, a, reward, next_state)
            s = next_state
        due = (c.visits >= limit).any()
    return c.by_step.sum(-1), phases


def run_discounted(rng, p, r, steps, m, beta=None, discount=0.95):
    """Visits and plans of R-MAX or, with `beta`, of MBIE-EB. Each model is solved exactly, by policy iteration."""
    c, visits, s, plans, due = Counts(*r.shape), np.zeros(r.shape), 0, 0, True
    states, policy = np.arange(len(r)), np.zeros(len(r), int)
    for _ in range(steps):
        if due:
            trusted, plans, q = c.visits >= (m if beta is None else 1), plans + 1, None
            rewards = np.where(trusted, c.r_hat + (beta or 0) / sqrt(c.n), 1 / (1 - discount))
            moves = discount * c.p_hat * trusted[..., None]
            while q is None or (q[states, policy] < q.max(1) - 1e-9).any():
                policy = policy if q is None else q.argmax(1)
                q = rewards + moves @ np.linalg.solve(np.eye(len(r)) - moves[states, policy], rewards[states, policy])
            policy = greedy(q.round(9), visits)
        a = policy[s]
        reward, next_state = step(rng, p, r, s, a)
        visits[s, a] += 1
        if visits[s, a] <= m:
            c.add(0, s, a, reward, next_state)
        due, s = visits[s, a] == m or (beta is not None and visits[s, a] < m), next_state
    return visits, plans


def rmax_policy(c, known):
    return greedy(backward(c, lambda h, v: np.where(known[:, None], c.r_hat + c.p_hat @ v, 1 + v[:, None])))


def run_rmax(rng, p, r, horizon, episodes, m, epsilon):
    """After each episode: pseudo-regret, known states, and episodes that lost more than epsilon."""
    c, known, rows, regret, bad = Counts(*r.shape, horizon), np.zeros(len(r), bool), [], 0.0, 0
    best, policy = backward(c, lambda h, v: r + p @ v), None
    for _ in range(episodes):
        if policy is None:
            policy = rmax_policy(c, known)
        announced, value = np.where(known, policy, c.visits.argmin(1)), np.zeros(len(r))
        for h in reversed(range(horizon)):
            value = (r + p @ value)[np.arange(len(r)), announced[h]]
        bad += value[0] < best[0, 0].max() - epsilon
        s = 0
        for h in range(horizon):
            a = policy[h, s] if known[s] else c.visits[s].argmin()
            reward, next_state = step(rng, p, r, s, a)
            if not known[s]:
                c.add(h, s, a, reward, next_state)
            regret, s = regret + best[h, s].max() - best[h, s, a], next_state
        if (known != (c.visits.min(1) >= m)).any():
            known, policy = c.visits.min(1) >= m, None
        rows.append((regret, known.sum(), bad))
    return np.array(rows)


def run_q_learning(rng, p, r, steps, horizon=None, relative=False):
    q = np.zeros(((horizon or 0) + 1, *r.shape))
    visits, s = np.zeros(q.shape), 0
    for t in range(steps):
        h = t % horizon if horizon else 0
        s = 0 if horizon and h == 0 else s
        a = rng.choice(np.flatnonzero((q[h, s] == q[h, s].max()) | (rng.random() < 0.1)))
        reward, next_state = step(rng, p, r, s, a)
        future = q[h + 1, next_state].max() if horizon else 0.99 * q[0, next_state].max()
        future = q[0, next_state].max() - q[0, 0].max() if relative else future
        visits[h, s, a] += 1
        q[h, s, a] += visits[h, s, a] ** -0.8 * (reward + future - q[h, s, a])
        s = next_state
    return visits[:horizon] if horizon else visits[0]
