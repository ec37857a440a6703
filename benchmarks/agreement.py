"""A race is fair only between equal algorithms, so each opponent is checked against our agent in law."""

from collections.abc import Iterator

import jax
import models
import numpy as np
from opponents.catalogue import NUMBA
from opponents.numpy_psrl import numpy_psrl
from timing import Row, Settings, sweep_of

import jaxrl_tab as jt

_MOST_ERRORS = 4.5  # By chance alone, some comparison exceeds this about once in a thousand runs.


def agreement(settings: Settings) -> Iterator[Row]:
    """Compare each pair's mean visits, the mean reward and the mean number of plans, and stop if any differs."""
    cases = [(name, "numba", opponent) for name, opponent in NUMBA.items()] + [("episodic-psrl", "NumPy", numpy_psrl)]
    for name, language, opponent in cases[:1] if settings.quick else cases:
        work, agent = f"{name} in {language}", jt.agents.CATALOGUE[name]()
        if not settings.wants(work):
            continue
        average = "average" in agent.settings
        length = {"steps": 20_000} if average else {"horizon": 5, "episodes": 300}
        noise = "bernoulli" if average and isinstance(agent, jt.agents.PhasedAgent) else "none"
        mdp = jt.envs.garnet(jax.random.key(settings.seed), 8, 2, 3, reward_noise=noise)
        (p, r), seeds = models.as_agents_see(mdp), 64 if settings.quick else 400

        data = sweep_of(agent, mdp, seeds, details=True, checkpoints=1, **length)().squeeze(("env", "agent"))
        visits, plans = opponent(p, r, seeds, *length.values())
        our_visits = data["visits"].values.reshape(seeds, -1, *r.shape).sum(1)
        our_plans = data["phases"].values[:, -1] if plans.any() else plans
        ours, theirs = _statistics(our_visits, our_plans, r), _statistics(visits, plans, r)
        errors = abs(ours.mean(0) - theirs.mean(0)) / np.sqrt((ours.var(0) + theirs.var(0)) / seeds + 1e-12)
        if not errors.max() <= _MOST_ERRORS:
            raise AssertionError(f"{work} differs from ours by {errors.max():.1f} standard errors")
        yield {
            "work": work,
            "our reward": ours[:, 0].mean(),
            "their reward": theirs[:, 0].mean(),
            "our plans": our_plans.mean(),
            "their plans": plans.mean(),
            "most standard errors apart": errors.max(),
        }


def _statistics(visits: np.ndarray, plans: np.ndarray, r: np.ndarray) -> np.ndarray:
    """A row for each seed: its expected reward, its plans, and its visits to each pair."""
    return np.column_stack([(visits * r).sum((1, 2)), plans, visits.reshape(len(visits), -1)])
