import jax
import numpy as np
import pytest
from numpy.testing import assert_allclose

import jaxrl_tab as jt
from jaxrl_tab import MDP, agents, theory
from tests.helpers import deterministic, keys, random_arrays

pytestmark = pytest.mark.usefixtures("quick_compilation")


def value(mdp, policy, horizon):
    return np.asarray(jt.evaluate_finite_horizon(mdp, policy, horizon).values[0])


def unit_model(rng):
    p, r, _ = random_arrays(rng)
    return p, (r + 1) / 3


def test_the_corrected_simulation_lemma_holds_on_random_models():
    rng = np.random.default_rng(0)
    for _ in range(50):
        (p, r), (other_p, other_r), mix = unit_model(rng), unit_model(rng), rng.random(2) ** 3
        other_p, other_r = p + mix[0] * (other_p - p), r + mix[1] * (other_r - r)
        policy = rng.integers(2, size=(6, 5))
        values = [
            value(MDP.from_arrays(*arrays, storage="dense"), policy, 6) for arrays in ((p, r), (other_p, other_r))
        ]
        bound = theory.simulation_lemma_bound(6, abs(r - other_r).max(), abs(p - other_p).sum(-1).max())
        assert abs(values[0] - values[1]).max() <= bound + 1e-5


def test_the_printed_simulation_lemma_fails():
    assert theory.simulation_lemma_bound(2, 0.1, 0, printed=True) == pytest.approx(0.1)
    assert theory.simulation_lemma_bound(2, 0.1, 0) == pytest.approx(0.2)
    gap = value(MDP.from_arrays([[0.99, 0.01], [0, 1]], [0, 1]), np.zeros(2, int), 10)[0]
    bounds = [theory.simulation_lemma_bound(10, 0, 0.02, printed=printed) for printed in (True, False)]
    assert_allclose([gap, *bounds], [0.438208, 0.2, 0.9], atol=1e-6)


def test_the_induced_inequalities_hold_on_random_models():
    rng = np.random.default_rng(1)
    for _ in range(40):
        (p, r), known, policy = unit_model(rng), rng.random(5) < 0.7, rng.integers(2, size=(6, 5))
        mdp = MDP.from_arrays(p, r, storage="sparse")
        escapes = np.zeros(5)
        for h in reversed(range(6)):
            escapes = np.where(known, p[np.arange(5), policy[h]] @ escapes, 1)
        assert_allclose(theory.escape_probability(mdp, policy, known, 6), escapes[0], atol=1e-6)
        optimism = value(theory.induced_mdp(mdp, known), policy, 6) - value(mdp, policy, 6)
        assert (optimism >= -1e-5).all() and (optimism <= 6 * escapes + 1e-5).all()
        sides = theory.explore_or_exploit(mdp, known, 6)
        assert -1e-5 <= sides.loss <= sides.bound + 1e-5


def test_the_induced_inequality_needs_its_factor_of_h():
    mdp, known = deterministic([[1, 0], [1, 1]], [[0, 0.5], [0, 0]]), np.array([True, False])
    sides = theory.explore_or_exploit(mdp, known, 5)
    assert_allclose(sides[1:], [2.5, 1, 5])
    assert value(theory.induced_mdp(mdp, known), sides.policy, 5)[0] == 4


def test_bad_episodes_can_come_very_late():
    m = 30
    rows = [("s", 0, "x", 1 - 1 / m, 0.5), ("s", 0, "y", 1 / m, 0.5), ("s", 1, "z", 1, 0)]
    rows += [(state, action, state, 1, 0.5 * (state == "x")) for state in "xyz" for action in (0, 1)]
    data = jt.sweep(
        {"m": MDP.from_transitions(rows)},
        {"a": agents.RMaxE(m=m)},
        seeds=200,
        horizon=2,
        episodes=4000,
        checkpoints=[m * m],
        epsilon=0.5,
    )
    late = data["bad_episodes"].squeeze().diff("episode")
    assert (late == m).mean() > 0.55 and data["bad_episodes"].max() <= 2 * m


def test_the_greedy_step_returns_an_action_and_the_last_transition_is_counted():
    assert jt.solve_finite_horizon(deterministic([[0, 0]], [[0.2, 0.7]]), 1).policy.item() == 1
    run = jt.simulate(agents.RMaxE(m=1), deterministic([[0]], [[1]]), jax.random.key(0), horizon=2, episodes=1)
    assert run.counts.item() == run.visits.item() == 2 and run.reports["known"].all()


def test_the_record_adds_up_and_shows_the_proofs_claims():
    models = jax.vmap(lambda key: jt.envs.garnet(key, 4, 2, 2, reward_noise="bernoulli"))(keys(20))
    models = models.replace(rewards=3 * models.rewards - 1, reward_range=3 * models.reward_range - 1)
    steps, gains = 30_000, np.asarray(jax.vmap(jt.solve_average)(models).gain)[:, :1]

    def runs(scale, record=True):
        agent = agents.UCRL2(scale=scale)
        play = jax.vmap(lambda mdp, key: jt.simulate(agent, mdp, key, steps=steps, record_phases=record))
        return jax.device_get(play(models, keys(20, 1)))  # In NumPy, the checks compile nothing.

    run = runs(1.0)
    record, real = run.record, run.record.length > 0
    assert (real.sum(1) == run.phases[:, -1]).all() and (run.phases <= theory.phase_bound(run.checkpoints, 4, 2)).all()
    assert (record.length.sum(1) == steps).all() and (record.start == 1 + record.length.cumsum(1) - record.length)[
        real
    ].all()
    assert_allclose(record.regret.sum(1), run.pseudo_regret[:, -1], atol=0.05)
    assert_allclose(
        record.reward_term + record.transition_term + record.martingale_term + record.optimism_term,
        record.regret,
        atol=0.05,
    )
    slack = 3 / np.sqrt(np.maximum(record.start, 1))
    assert record.plausible[real].all() and (record.optimistic_gain >= gains - slack)[real].all()
    assert (record.optimism_term <= record.length * slack + 1e-3).all() and (record.iterations[real] >= 1).all()
    assert not runs(0.02).record.plausible[real].all()
    assert (runs(1.0, record=False).counts == run.counts).all()


def test_the_bounds_against_hand_arithmetic():
    assert theory.ucrl2_regret_bound(10**6, 6, 2, 10) == pytest.approx(2040 * (2e6 * 16.811243) ** 0.5)
    assert theory.phase_bound(np.array([3, 12, 1536]), 6, 2) == pytest.approx([3, 36, 120])
    assert theory.reward_noise_bound(1000, lecture=True) == pytest.approx((2500 * 11.982929) ** 0.5)
    assert theory.reward_noise_bound(1000) == pytest.approx((625 * 11.982929) ** 0.5)
    assert theory.confidence_failure_probability(10, 0.15) == pytest.approx(1e-8)
    assert theory.confidence_failure_cost(400) == 20
    assert theory.lower_bound(2000, 10, 10, 20) == pytest.approx(30)
    assert theory.rmax_m(2, 2, 3, 0.5) == 6578
    assert theory.rmax_episode_bound(2, 2, 3, 0.5, printed=True) == pytest.approx(81 * 16 * 8 * 5.0751738**2)
    assert theory.rmax_episode_bound(2, 2, 3, 0.5) == pytest.approx(243 * 16 * 8 * 5.0751738**2)
    assert jax.jit(theory.phase_bound)(1536, 6, 2) == pytest.approx(120)


def test_the_lower_bound_is_not_claimed_outside_its_conditions():
    assert np.isnan(theory.lower_bound(2, 10, 10, 10**6))
