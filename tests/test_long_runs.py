"""Counts, time, regret and precision stay right on runs of any length, and on models of any allowed size."""

import contextlib
import functools

import jax
import jax.numpy as jnp
import numpy as np
import pytest
import scipy.sparse
import scipy.stats
from numpy.testing import assert_allclose, assert_array_equal

import jaxrl_tab as jt
from jaxrl_tab import agents
from jaxrl_tab.experiments.running import blocks
from jaxrl_tab.experiments.running.environments import Environment
from jaxrl_tab.experiments.running.pairings import Pairing
from jaxrl_tab.primitives import backends, counts
from jaxrl_tab.simulation import excursions, methods
from jaxrl_tab.simulation.schedule import Schedule
from tests.helpers import assert_same_mean

RIVER, KEY = jt.envs.riverswim(), jax.random.key(0)
on_either_device = pytest.mark.parametrize(
    "settings", [contextlib.nullcontext, jt.accelerator_settings], ids=["cpu", "accelerator"]
)


def sweep(mdp, agent, **options):
    """Under the accelerator's settings it runs on a real one, if there is any."""
    device = "cpu" if backends.Backend.for_platform("cpu").is_cpu else jax.default_backend()
    return jt.sweep({"m": mdp}, {"a": agent}, device=device, **options).squeeze(("env", "agent"))


def asymptotic_variance(p, rewards):
    """Of the sum of rewards along a chain, for each step: from the fundamental matrix."""
    size = len(p)
    shares = np.linalg.solve((np.eye(size) - p + 1).T, np.ones(size))
    centred = rewards - shares @ rewards
    return shares @ (centred * (2 * np.linalg.solve(np.eye(size) - p + shares, centred) - centred))


def test_regret_has_the_central_limit_law_at_1e11_steps():
    data = sweep(RIVER, agents.UCRL2(), seeds=1500, steps=1e11, checkpoints=[1e10])
    # All but a few in a million of the steps are optimal. Less the gaps of those, regret is noise of mean 0.
    p, r = RIVER.to_arrays()
    noise = (data["regret"] - data["gap_regret"]).diff("step").values.ravel()
    late = noise / np.sqrt(9e10 * asymptotic_variance(p[:, 1], r[:, 1]))
    assert abs(late.mean()) < 4 / np.sqrt(1500) and abs(late.var() - 1) < 4 * np.sqrt(2 / 1500)
    assert scipy.stats.kstest(late, "norm").pvalue > 1e-3


def test_ucrl2_plays_1e13_steps_exactly():
    data = sweep(RIVER, agents.UCRL2(), seeds=8, steps=1e13, checkpoints=[10**13 - 1], details=True)
    assert (data["visits"].sum(("state", "action")) == 10**13).all() and not data["planner_failures"].any()
    assert (data["policy"] == 1).all() and data.attrs["precision"] == "float64"
    assert (data["phases"] > 110).all() and (data["phases"] <= jt.theory.phase_bound(1e13, 6, 2)).all()
    # One step changes the regret by the gain, less a reward of 0 or 1.
    assert_allclose((data["regret"].diff("step") + 0.5) % 1 - 0.5, 0.42862243, atol=0.01)


@on_either_device
def test_a_randomised_plan_leaps_with_the_right_shares_and_variance(settings):
    p, r = RIVER.to_arrays()
    with settings():
        data = sweep(jt.envs.riverswim(reward_noise="bernoulli"), agents.Random(), seeds=256, steps=1e12, checkpoints=1)
    # The chain of pairs, whose rewards have Bernoulli noise as well.
    pairs, means = np.repeat(p.reshape(12, 6), 2, 1) / 2, r.ravel()
    shares = np.linalg.solve((np.eye(12) - pairs + 1).T, np.ones(12))
    variance = asymptotic_variance(pairs, means) + shares @ (means * (1 - means))
    scores = (data["regret"].values.ravel() - 1e12 * (data["optimum"].item() - shares @ means)) / np.sqrt(
        1e12 * variance
    )
    assert scipy.stats.kstest(scores, "norm").pvalue > 1e-3


def test_a_chance_too_small_for_plain_steps_is_drawn_and_a_cycle_is_counted_exactly():
    rare = jt.MDP.from_arrays([[0, 1 - 1e-11, 1e-11], [1, 0, 0], [1, 0, 0]], [1e6 + 0.1, 1e6 + 0.7, 1e6])
    visits = sweep(rare, agents.Oracle(), seeds=200, steps=1e13, checkpoints=1, details=True)["visits"].values[..., 0]
    assert_array_equal(visits[:, 0], 5 * 10**12)
    assert_same_mean(visits[:, 2], [50, 50])


class Doubling(agents.PhasedAgent):
    """A randomised episodic plan with budgets, which also plays the least tried action in its last state."""

    settings = ("episodic",)

    def plan(self, state, statistics, key):
        rare = (jnp.arange(3) == 2) & (statistics.visits[2].sum() < 3)
        return state, agents.Plan(jnp.tile(jnp.array([0.3, 0.7]), (3, 1)), 3 * statistics.n, least_tried=rare)


EPISODIC = jt.MDP.from_arrays(
    [[[0.9, 0.1, 0], [0.5, 0.5, 0]], [[1, 0, 0], [0.4, 0.59, 0.01]], [[0, 1, 0], [0.2, 0, 0.8]]],
    [[0.2, 0], [0.1, 0.5], [0.3, 0.9]],
    initial=[0.6, 0.4, 0],
)
HORIZON, EPISODES = 3, 400


@functools.cache
def plain_doubling(runs=1500):
    """Visits and phases, one step at a time."""
    rng, every, p = np.random.default_rng(0), np.arange(runs), EPISODIC.to_arrays()[0].cumsum(2)
    visits, phases = np.zeros((runs, 3, 2), int), np.zeros(runs, int)
    limit, is_rare, is_due = np.zeros_like(visits), np.zeros(runs, bool), np.ones(runs, bool)
    for _ in range(EPISODES):
        limit[is_due], is_rare[is_due] = (visits + 3 * np.maximum(visits, 1))[is_due], visits[is_due, 2].sum(1) < 3
        phases, state = phases + is_due, (rng.random(runs) < 0.4).astype(int)
        for _ in range(HORIZON):
            action = np.where(is_rare & (state == 2), visits[:, 2].argmin(1), rng.random(runs) < 0.7)
            visits[every, state, action] += 1
            state = (rng.random((runs, 1)) > p[state, action, :-1]).sum(1)
        is_due = (visits >= limit).any((1, 2))
    return np.c_[visits.reshape(runs, 6), phases]


def leapt_doubling(monkeypatch, seeds):
    """So cheap that nearly every stretch is a leap."""
    monkeypatch.setattr(excursions.Costs, "episodes", 1.0)
    monkeypatch.setattr(methods, "_LEAPS_OF_EPISODES_IN_A_RUN", 1)
    data = sweep(EPISODIC, Doubling(), seeds=seeds, horizon=HORIZON, episodes=EPISODES, checkpoints=2, details=True)
    assert (data["visits"].sum(("state", "action")) == HORIZON * EPISODES).all()
    return np.c_[data["visits"].values.reshape(seeds, 6), data["phases"][:, -1]]


@on_either_device
def test_leaps_of_episodes_stop_where_a_plain_loop_does(settings, monkeypatch):
    with settings():
        ours, theirs = (
            leapt_doubling(monkeypatch, 1500 if settings is contextlib.nullcontext else 256),
            plain_doubling(),
        )
    assert_same_mean(ours, theirs)
    assert_same_mean((ours - theirs.mean(0)) ** 2, (theirs - theirs.mean(0)) ** 2)


def test_the_comparison_catches_a_bias_planted_in_leaps_of_episodes(monkeypatch):
    """Of each urn, the earlier half takes the outcomes that come first."""

    def in_order(n, good, bad):
        law = hypergeometric(n, good, bad)
        return law._replace(least=law.most)

    hypergeometric = counts.hypergeometric
    monkeypatch.setattr(counts, "hypergeometric", in_order)
    jax.clear_caches()
    with pytest.raises(AssertionError, match="array"):
        assert_same_mean(leapt_doubling(monkeypatch, 1500), plain_doubling())
    jax.clear_caches()


def test_rmax_e_plays_1e13_steps_at_its_policys_value():
    data = sweep(EPISODIC, agents.RMaxE(m=5), seeds=100, horizon=10, episodes=1e12, checkpoints=[1e6], details=True)
    assert (data["visits"].sum(("state", "action")) == 10**13).all() and (data["known_states"] == 3).all()
    late = data["regret"].diff("episode").values.ravel() - (1e12 - 1e6) * data["suboptimality"].values
    assert_same_mean(late, [0, 0])
    assert 1e5 < late.std() < 1e7


def test_what_32_bits_cannot_hold_is_refused():
    with pytest.raises(ValueError, match=r"x64 off.*2,000,000,000 steps.*use sweep"):
        jt.simulate(agents.UCRL2(), RIVER, KEY, steps=1e10)
    with pytest.raises(ValueError, match="float32 counts in 32 bits"):
        sweep(RIVER, agents.UCRL2(), seeds=1, steps=1e10, precision="float32")
    with pytest.raises(ValueError, match="steps must be a whole number from 1 to 1,000,000,000,000,000"):
        sweep(RIVER, agents.UCRL2(), seeds=1, steps=1e16)


def test_simulate_keeps_its_digits_beside_a_large_offset():
    shifted = RIVER.replace(rewards=RIVER.rewards + 1e4, reward_range=RIVER.reward_range + 1e4)
    plain, offset = (jt.simulate(agents.Oracle(), mdp, KEY, steps=10**7, checkpoints=2) for mdp in (RIVER, shifted))
    assert_allclose(offset.regret, plain.regret, atol=1)
    assert plain.regret.dtype == np.float32 and plain.visits.dtype == np.int32


def test_a_run_starts_in_the_right_state_of_a_large_model():
    size = 65_537
    loops = jt.MDP.from_arrays([scipy.sparse.eye_array(size)], np.arange(size) / size, initial=40_000)
    assert jt.rollout(loops, np.zeros(size, int), KEY, 1).states.tolist() == [40_000, 40_000]
    with pytest.warns(jt.JaxrlTabWarning, match="does not communicate"):
        assert_allclose(sweep(loops, agents.Oracle(), seeds=1, steps=10, checkpoints=1)["regret"], 0, atol=1e-6)


class Formula(agents.PhasedAgent):
    """It starts its state in 32 bits, and multiplies times and counts as a paper would."""

    def init(self, statistics):
        return jnp.int32(0), jnp.float32(0)

    def plan(self, state, statistics, key):
        return (statistics.time, statistics.r_hat.max()), agents.Plan(jnp.ones(6, int), statistics.n)

    def report(self, state, statistics):
        return {"product": 2 * 50 * 4 * statistics.time**2, "square": statistics.visits.sum() ** 2, "began": state[0]}


def test_a_users_formulas_do_not_overflow():
    data = sweep(RIVER, Formula(), seeds=1, steps=1e5, checkpoints=1)
    assert data["product"].item() == 400 * (10**5 + 1) ** 2 and data["square"].item() == 10**10
    assert 10**4 < data["began"].item() <= 10**5


def test_q_learning_does_not_stall_on_a_long_run():
    """In float32 an update is lost once it is under 1e-7 of the value."""
    study = {
        "envs": "garnet:n_states=4,n_actions=2,branching=2,count=1",
        "agents": "q-learning",
        "seeds": 1,
        "steps": 2e7,
    }
    data = jt.Study(**study, checkpoints=[5e6]).run()
    # Once it has learned, all its regret is that of exploring, at a steady rate. Stalled, it has twice as much.
    assert_allclose(data["pseudo_regret"].values.ravel() / [5e6, 2e7], 0.028, rtol=0.05)


def test_rewards_that_float32_cannot_tell_apart_are_learned():
    arms = jt.MDP.from_arrays([[[1], [1], [1]]], [[-1e10, 1, 2]])
    data = sweep(arms, agents.RMaxE(m=1), seeds=1, horizon=1, episodes=20, checkpoints=1, details=True)
    assert data["visits"].values.ravel().tolist() == [1, 1, 18]


def test_a_step_agent_copies_its_tables_once_in_a_call_and_not_once_in_a_chunk():
    """So a long horizon costs time and memory in proportion to its tables."""
    schedule = Schedule.of(None, 10**4, 2, 1)
    pairing = Pairing(
        Environment.all_of({"m": RIVER}, schedule)[0], agents.QLearning(), schedule, None, False, "auto", "cpu"
    )
    with jax.enable_x64(True), jax.default_device(jax.devices("cpu")[0]):
        setups, stops = jax.tree.map(lambda leaf: leaf[None], (pairing.setup, schedule.stops))
        programs = blocks.jitted(tuple(jax.devices("cpu")[:1]))
        course = programs.start.eval_shape(setups, pairing.keys(np.arange(1)), stops)
        memory = programs.advance.lower(setups, course, stops, np.array([1])).compile().memory_analysis()
    assert memory.temp_size_in_bytes < 1.5 * memory.argument_size_in_bytes
