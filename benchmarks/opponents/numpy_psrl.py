"""Episodic PSRL in plain NumPy, one seed after another."""

import numpy as np


def numpy_psrl(p: np.ndarray, r: np.ndarray, seeds: int, horizon: int, episodes: int) -> tuple[np.ndarray, np.ndarray]:
    cumulative = p.cumsum(-1)
    visits = [_run(cumulative, r, np.random.default_rng(seed), horizon, episodes) for seed in range(seeds)]
    return np.array(visits), np.full(seeds, episodes)


def _run(cumulative: np.ndarray, r: np.ndarray, rng: np.random.Generator, horizon: int, episodes: int) -> np.ndarray:
    n_states = len(r)
    concentration, visits, paid = np.full(cumulative.shape, 1 / n_states), np.zeros(r.shape, int), np.zeros(r.shape)
    q = np.zeros((horizon + 1, *r.shape))
    for _ in range(episodes):
        rows = rng.standard_gamma(concentration).reshape(-1, n_states)
        rows /= rows.sum(1, keepdims=True)
        rewards = rng.normal(paid / (visits + 1), 1 / np.sqrt(visits + 1))
        for h in reversed(range(horizon)):
            q[h] = rewards + (rows @ q[h + 1].max(1)).reshape(r.shape)
        s = 0
        for h in range(horizon):
            a = q[h, s].argmax()
            next_state = cumulative[s, a].searchsorted(rng.random() * cumulative[s, a, -1], "right")
            concentration[s, a, next_state] += 1
            visits[s, a] += 1
            paid[s, a] += r[s, a]
            s = next_state
    return visits
