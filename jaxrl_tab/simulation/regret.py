"""Regret is counts times losses in float64, so no rounding builds up along a run."""

from jaxtyping import Array

from jaxrl_tab.primitives import arrays
from jaxrl_tab.simulation.run import Regrets, Setup


def of_counts(setup: Setup, counts: Array, steps: Array) -> Regrets:
    """The regrets of so many steps under one model, before any Gaussian noise."""
    sampler, horizon, gaps = setup.sampler, setup.task.horizon, setup.average_gaps
    visits = sampler.visits(counts)
    pseudo_regret = arrays.sum_all(visits * setup.gaps)
    if horizon is not None and not sampler.is_staged:
        counts = arrays.total(counts, 0)
    return Regrets(
        regret=arrays.sum_all(counts * (setup.optimum / (horizon or 1) - sampler.rewards)),
        pseudo_regret=pseudo_regret,
        gap_regret=pseudo_regret if gaps is None else arrays.sum_all(visits * (gaps.bias + steps * gaps.gain)),
    )
