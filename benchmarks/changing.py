"""What Gaussian rewards, and models that change with time, cost beside the plain model."""

from collections.abc import Iterator

from timing import Row, Settings, race, size_of, sweep_of

import jaxrl_tab as jt

_HORIZON = 20
_CASES = [
    ("ucrl2", "Gaussian", {"steps": 10**6}),
    ("ucbvi", "Gaussian", {"horizon": _HORIZON, "episodes": 2000}),
    ("q-learning", "Gaussian", {"steps": 10**5}),
    ("ucrl2", "switching", {"steps": 10**6}),
    ("ucbvi", "staged", {"horizon": _HORIZON, "episodes": 2000}),
]


def changing(settings: Settings) -> Iterator[Row]:
    seeds = 2 if settings.quick else 256
    for name, kind, length in [("q-learning", "Gaussian", {"steps": 100})] if settings.quick else _CASES:
        if settings.wants(work := f"{name}, {kind} RiverSwim-6, {size_of(seeds, length)}"):
            agent = jt.agents.CATALOGUE[name](**({"counts": "per-step"} if kind == "staged" else {}))
            ours, plain = (sweep_of(agent, mdp, seeds, **length) for mdp in _models(kind, length))
            against = "Bernoulli rewards" if kind == "Gaussian" else "the fixed model"
            yield from race(settings, work, 1 / 1.5, ours, {against: plain})


def _models(kind: str, length: dict[str, int]) -> tuple[jt.MDP, jt.MDP]:
    """The model of this kind, and the plain one."""
    river = jt.envs.riverswim()
    p, r = river.to_arrays()
    if kind == "Gaussian":
        # A deviation of a half is the most that a Bernoulli reward has.
        gaussian = jt.MDP.from_arrays(p, r, reward_noise="gaussian", reward_std=0.5)
        return gaussian, jt.MDP.from_arrays(p, r, reward_noise="bernoulli")
    easier = jt.envs.riverswim_srl()
    if kind == "switching":
        return jt.switching([river, easier], at=[length["steps"] // 2]), river
    return jt.staged([river, easier] * (_HORIZON // 2)), river
