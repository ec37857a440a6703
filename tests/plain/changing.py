"""Learning on models that change, and from Gaussian rewards, one step at a time. Mean rewards lie in [0, 1]."""

from typing import NamedTuple

import numpy as np
from numpy import log, sqrt

from tests.plain import agents as plain
from tests.plain.agents import Counts


class World(NamedTuple):
    """Transitions and mean rewards, both (models, S, A, S). `index(t)` picks the model after t steps."""

    p: np.ndarray
    r: np.ndarray
    index: object = staticmethod(lambda t: 0)
    std: float = 0.0

    def step(self, rng, t, s, a):
        model = self.index(t)
        next_state = plain.choose(rng, self.p[model, s, a])
        return self.r[model, s, a, next_state] + self.std * rng.normal(), next_state

    @property
    def widening(self):
        return sqrt(1 + 4 * self.std**2)


class Ending(NamedTuple):
    visits: np.ndarray
    """(models, S, A)."""
    rewards: float


def ucrl2(world, scale, delta=plain.DELTA):
    def plan(c, rng):
        r_radius = world.widening * sqrt(3.5 * log(2 * c.S * c.A * c.t / delta) / c.n)
        p_radius, p_hat = sqrt(14 * c.S * log(2 * c.A * c.t / delta) / c.n), c.p_hat
        rewards = np.where(c.visits > 0, np.minimum(1, c.r_hat + scale * r_radius), 1)
        q = plain.evi(c, rewards, lambda s, a, u: plain.l1_row(p_hat[s, a], scale * p_radius[s, a], u) @ u)[2]
        return plain.greedy(q, c.visits)

    return plan


def gaussian_psrl(world):
    def plan(c, rng):
        precision = 1 + c.visits / world.std**2
        p, r = plain.sampled_rows(c, rng), rng.normal(c.paid / world.std**2 / precision, precision**-0.5)
        return plain.greedy(plain.evi(c, r.clip(0, 1), lambda s, a, u: p[s, a] @ u, 1 / c.t)[2], c.visits)

    return plan


def run_phased(rng, world, steps, plan, restarts=()):
    """With UCRL2's phases. Everything is forgotten before each step in `restarts`, which count from 1."""
    visits, rewards, s, policy = np.zeros(world.p.shape[:3]), 0.0, 0, None
    c = Counts(*visits.shape[1:])
    for t in range(steps):
        if t + 1 in restarts:
            c, policy = Counts(c.S, c.A), None
        if policy is None or left[s, policy[s]] == 0:  # noqa: F821
            policy, left = plan(c, rng), c.n
        a = policy[s]
        reward, next_state = world.step(rng, t, s, a)
        c.add(0, s, a, reward, next_state)
        left[s, a] -= 1
        visits[world.index(t), s, a] += 1
        rewards, s = rewards + reward, next_state
    return Ending(visits, rewards)


def estimates(c, h, per_step):
    """Visits, transition counts and reward sums: of one step, or pooled."""
    moves, paid = (c.by_step[h], c.paid_by_step[h]) if per_step else (c.moves, c.paid)
    return moves.sum(-1), moves, paid


def ucbvi(world, per_step):
    def plan(c, rng):
        def q_at(h, v):
            visits, moves, paid = estimates(c, h, per_step)
            n, most = np.maximum(visits, 1), c.H - h * per_step
            bonus = world.widening * np.minimum(1 / sqrt(n) + most / n, most)
            return np.where(visits > 0, np.minimum(most, (paid + moves @ v) / n + bonus), most)

        return plain.greedy(plain.backward(c, q_at), c.by_step.sum(-1) if per_step else c.visits)

    return plan


def psrl_per_step(c, rng):
    def q_at(h, v):
        visits, moves, paid = estimates(c, h, True)
        weights = rng.gamma(1 / c.S + moves)
        return rng.normal(paid / (visits + 1), 1 / sqrt(visits + 1)) + weights @ v / weights.sum(-1)

    return plain.greedy(plain.backward(c, q_at))


def pooled_rlsvi(c, rng):
    def q_at(h, v):
        n = c.visits + 1
        return (c.paid + c.moves @ v) / n + rng.normal(0, 1 / sqrt(n) + (c.H - h) / n)

    return plain.greedy(plain.backward(c, q_at))


def rmax_e_per_step(m):
    """Only the first m visits to a pair at a step count, since the actions of an unknown state are tried in turn."""

    def plan(c, rng):
        visits = c.by_step.sum(-1)
        known = visits.min(-1) >= m

        def q_at(h, v):
            return np.where(known[h, :, None], (c.paid_by_step[h] + c.by_step[h] @ v) / m, 1 + v[:, None])

        return np.where(known, plain.greedy(plain.backward(c, q_at)), visits.argmin(-1))

    return plan


def run_episodic(rng, world, horizon, episodes, plan, most_visits=np.inf):
    """With a plan before every episode. Visits to a pair at a step beyond `most_visits` are not shown to it."""
    visits, rewards = np.zeros(world.p.shape[:3]), 0.0
    c = Counts(*visits.shape[1:], horizon)
    for t in range(episodes * horizon):
        if (h := t % horizon) == 0:
            policy, s = plan(c, rng), 0
        a = policy[h, s]
        reward, next_state = world.step(rng, t, s, a)
        if c.by_step[h, s, a].sum() < most_visits:
            c.add(h, s, a, reward, next_state)
        visits[world.index(t), s, a] += 1
        rewards, s = rewards + reward, next_state
    return Ending(visits, rewards)


def run_q_learning(rng, world, steps, horizon=None):
    visits, rewards, s = np.zeros(world.p.shape[:3]), 0.0, 0
    q = np.zeros(((horizon or 0) + 1, *visits.shape[1:]))
    n = np.zeros(q.shape)
    for t in range(steps):
        h = t % (horizon or 1)
        s = 0 if horizon and h == 0 else s
        a = rng.choice(np.flatnonzero((q[h, s] == q[h, s].max()) | (rng.random() < 0.1)))
        reward, next_state = world.step(rng, t, s, a)
        future = q[h + 1, next_state].max() if horizon else 0.99 * q[0, next_state].max()
        n[h, s, a] += 1
        q[h, s, a] += n[h, s, a] ** -0.8 * (reward + future - q[h, s, a])
        visits[world.index(t), s, a] += 1
        rewards, s = rewards + reward, next_state
    return Ending(visits, rewards)
