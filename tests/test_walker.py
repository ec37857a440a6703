"""The walker has the law of a plain loop."""

import contextlib

import jax
import jax.numpy as jnp
import numpy as np
import pytest
import scipy.stats
from numpy.testing import assert_array_equal

import jaxrl_tab as jt
from jaxrl_tab.simulation import sampling
from jaxrl_tab.simulation.walker import Pace, Walk, Walker

RUNS = 10_000
# Short lanes, so that a small walk splices often and loses some lanes.
PACE = Pace(lanes=4, chunk=4, lead_in=4, longest_lane=12)
CHAINS = {
    "mixing": [[0.4, 0.6, 0, 0], [0.05, 0.6, 0.35, 0], [0, 0.3, 0.3, 0.4], [0.1, 0, 0.4, 0.5]],
    "periodic": [[0, 0.3, 0, 0.7], [0.5, 0, 0.5, 0], [0, 0.9, 0, 0.1], [0.2, 0, 0.8, 0]],
    "transient": [[0.97, 0.03, 0, 0], [0, 0.9, 0.1, 0], [0, 0, 0.3, 0.7], [0, 0, 0.6, 0.4]],
    "slow": [[0.6, 0.39, 0.01, 0], [0.5, 0.5, 0, 0], [0, 0, 0.5, 0.5], [0.02, 0, 0.49, 0.49]],
}
BUDGET, STEPS = np.array([150, 110, 130, 140], np.int32), 380


def plain_walks(p, at_once):
    rng, runs = np.random.default_rng(0), np.arange(RUNS)
    state, counts, alive = np.zeros(RUNS, int), np.zeros((RUNS, 4, 4), int), np.ones(RUNS, bool)
    for _ in range(STEPS):
        alive &= (counts.sum(2) < BUDGET).all(1) if at_once else counts[runs, state].sum(1) < BUDGET[state]
        following = (rng.random((RUNS, 1)) > np.cumsum(p, 1)[state, :-1]).sum(1)
        counts[runs, state, following] += alive
        state = np.where(alive, following, state)
    return state, counts


def our_walks(p, at_once, kind=Walker, runs=RUNS):
    chain = sampling.alias_table(jnp.array(p), jnp.tile(jnp.arange(4), (4, 1)))
    start = Walk(jnp.int32(0), jnp.int32(STEPS), BUDGET, jnp.zeros(16, jnp.int32), jnp.uint32(0), jnp.bool(False))
    secrets = jax.random.bits(jax.random.key(0), (runs, 2), jnp.uint32)
    walks = jax.jit(jax.vmap(lambda secret: kind(chain, secret, at_once, PACE).walk(start, 0 * BUDGET)))(secrets)
    counts = np.asarray(walks.counts).reshape(runs, 4, 4)
    assert_array_equal(counts.sum(2), BUDGET - walks.budget)
    assert_array_equal(counts.sum((1, 2)), STEPS - walks.steps_left)
    return np.asarray(walks.state), counts


def least_p_value(one, other):
    """Over the stopping state, the phase's length and every count, corrected for their number."""
    table = np.array([np.bincount(walks[0], minlength=4) for walks in (one, other)])
    columns = [np.c_[counts.reshape(RUNS, -1), counts.sum((1, 2))].T for _, counts in (one, other)]
    p_values = [scipy.stats.ks_2samp(a, b, method="asymp").pvalue for a, b in zip(*columns, strict=True)]
    return 18 * min(*p_values, scipy.stats.chi2_contingency(table[:, table.any(0)]).pvalue)


@pytest.mark.parametrize("name", CHAINS)
@pytest.mark.parametrize("at_once", [False, True])
def test_the_walker_has_the_law_of_a_plain_loop(name, at_once):
    with jt.accelerator_settings() if at_once else contextlib.nullcontext():
        state, counts = our_walks(CHAINS[name], at_once)
    # One unbroken path: every state is left as often as it is entered, but for the two ends.
    assert_array_equal(counts.sum(1) - counts.sum(2), np.eye(4)[state] - np.eye(4)[0])
    assert least_p_value((state, counts), plain_walks(CHAINS[name], at_once)) > 1e-3


class DropsLostLanes(Walker):
    """A tempting mistake: whenever the first lane does not come home, throw the round away."""

    def _splice(self, walk, anchor, length):
        spliced = super()._splice(walk, anchor, length)
        lost = spliced[0].state != anchor
        return jax.tree.map(lambda a, b: jnp.where(lost, a, b), (walk, spliced[1], 0 * spliced[2], False), spliced)


class SharesWordsBetweenLanes(Walker):
    def _words(self, stream, times, lanes):
        return super()._words(stream, times, lanes // 2)


@pytest.mark.parametrize("biased", [DropsLostLanes, SharesWordsBetweenLanes])
def test_the_comparison_catches_a_planted_bias(biased):
    assert least_p_value(our_walks(CHAINS["slow"], False, biased), plain_walks(CHAINS["slow"], False)) < 1e-6


@pytest.mark.parametrize("at_once", [False, True])
def test_both_ways_of_finding_the_stop_give_the_same_bits(at_once):
    class OtherWay(Walker):
        _play_in_turn, _play_at_once = Walker._play_at_once, Walker._play_in_turn

    for ours, theirs in zip(
        *(our_walks(CHAINS["mixing"], at_once, kind, 500) for kind in (Walker, OtherWay)), strict=True
    ):
        assert_array_equal(ours, theirs)
