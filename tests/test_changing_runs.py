"""Learning on staged, switching and Gaussian models, and on models with long rows, has the law of a plain loop."""

import contextlib
import math
import tracemalloc

import jax
import jax.numpy as jnp
import numpy as np
import pytest
import scipy.sparse
from numpy.testing import assert_allclose, assert_array_equal
from scipy import stats

import jaxrl_tab as jt
from jaxrl_tab import agents
from jaxrl_tab.agents import Plan
from jaxrl_tab.mdp import long_rows
from jaxrl_tab.simulation import methods
from tests.helpers import assert_same_mean, keys
from tests.plain import agents as plain
from tests.plain import changing
from tests.plain.agents import P, R

pytestmark = pytest.mark.usefixtures("quick_compilation")

HORIZON, SWITCH, RUNS, PLAIN_RUNS = 3, 60, 1000, 100
# The river, its mirror image, and the river with its states reversed, so that the three store their outcomes apart.
MOVES = np.array([P, P[:, ::-1], P[::-1, :, ::-1]])
MEANS = np.array([R, R[:, ::-1], R[::-1]])[..., None] * [1, 0.5, 0.8]
PAIR_MEANS = (MOVES * MEANS).sum(-1)


def models(std=None, storage="sparse"):
    noise = {} if std is None else {"reward_noise": "gaussian", "reward_std": std}
    return [jt.MDP.from_arrays(p, r, storage=storage, **noise) for p, r in zip(MOVES, MEANS, strict=True)]


def world(kind, std=None):
    """A model, and the same for the plain loop."""
    if kind == "fixed":
        return models(std)[0], changing.World(MOVES[:1], MEANS[:1], lambda t: 0, std or 0)
    if kind == "staged":
        return jt.staged(models(std)), changing.World(MOVES, MEANS, lambda t: t % HORIZON, std or 0)
    model = jt.switching(models(std), at=[SWITCH, 2 * SWITCH])
    return model, changing.World(MOVES, MEANS, lambda t: min(t // SWITCH, 2), std or 0)


def runs(agent, model, count=RUNS, **length):
    return jax.device_get(jax.vmap(lambda key: jt.simulate(agent, model, key, **length))(keys(count)))


def gain(p, r):
    return plain.evi(plain.Counts(3, 2), r, lambda s, a, u: p[s, a] @ u, 1e-12)[0]


def value(stages):
    return plain.backward(plain.Counts(3, 2, HORIZON), lambda h, v: PAIR_MEANS[stages[h]] + MOVES[stages[h]] @ v)[
        0, 0
    ].max()


def assert_same_law(result, optimum, play):
    """`optimum` is what the whole run would earn at best."""
    rng = np.random.default_rng(0)
    visits, rewards = map(np.array, zip(*(play(rng) for _ in range(PLAIN_RUNS)), strict=True))
    assert_same_mean(result.counts.sum(-1).reshape(RUNS, *visits.shape[1:]), visits)
    assert_same_mean(result.regret[:, -1], optimum - rewards)
    assert 0.7 < result.regret[:, -1].std() / rewards.std() < 1.4
    assert result.converged.all()


RESTARTS = {math.ceil(i**3 / 4) for i in range(1, 12)}
AVERAGE = {
    "ucrl2 gaussian": (agents.UCRL2(scale=0.1), "fixed", 1.5, lambda w: (changing.ucrl2(w, 0.1),)),
    "psrl gaussian": (agents.PSRL(), "fixed", 0.7, lambda w: (changing.gaussian_psrl(w),)),
    "ucrl2 switching": (agents.UCRL2(scale=0.05), "switching", None, lambda w: (changing.ucrl2(w, 0.05),)),
    "restarts": (
        agents.RestartedUCRL2(scale=0.03),
        "switching",
        0.3,
        lambda w: (changing.ucrl2(w, 0.03, plain.DELTA / 4), RESTARTS),
    ),
    "q-learning": (agents.QLearning(), "switching", 0.5, None),
}


@pytest.mark.parametrize("case", AVERAGE)
def test_average_reward_runs_have_the_plain_law(case):
    agent, kind, std, planner = AVERAGE[case]
    (model, plain_world), steps = world(kind, std), 3 * SWITCH
    optimum = sum(SWITCH * gain(MOVES[i], PAIR_MEANS[i]) for i in map(plain_world.index, range(0, steps, SWITCH)))

    def play(rng):
        if planner is None:
            return changing.run_q_learning(rng, plain_world, steps)
        return changing.run_phased(rng, plain_world, steps, *planner(plain_world))

    assert_same_law(runs(agent, model, steps=steps, checkpoints=[7, SWITCH, 100]), optimum, play)


EPISODIC = {
    "ucbvi": (agents.UCBVI(), "staged", 0.5, lambda w: (changing.ucbvi(w, True),)),
    "pooled ucbvi": (agents.UCBVI(counts="pooled"), "staged", None, lambda w: (changing.ucbvi(w, False),)),
    "ucbvi switching": (agents.UCBVI(counts="per-step"), "switching", None, lambda w: (changing.ucbvi(w, True),)),
    "psrl": (agents.EpisodicPSRL(), "staged", None, lambda w: (changing.psrl_per_step,)),
    "pooled rlsvi": (agents.RLSVI(counts="pooled"), "staged", None, lambda w: (changing.pooled_rlsvi,)),
    "rmax-e": (agents.RMaxE(m=4), "staged", None, lambda w: (changing.rmax_e_per_step(4), 4)),
    "q-learning": (agents.QLearning(), "staged", None, None),
}


@pytest.mark.parametrize("case", EPISODIC)
def test_episodic_runs_have_the_plain_law(case):
    agent, kind, std, planner = EPISODIC[case]
    (model, plain_world), episodes = world(kind, std), SWITCH
    optimum = sum(value([plain_world.index(HORIZON * k + h) for h in range(HORIZON)]) for k in range(episodes))

    def play(rng):
        if planner is None:
            return changing.run_q_learning(rng, plain_world, HORIZON * episodes, HORIZON)
        return changing.run_episodic(rng, plain_world, HORIZON, episodes, *planner(plain_world))

    result = runs(agent, model, horizon=HORIZON, episodes=episodes, checkpoints=[7])
    assert_same_law(result, optimum, play)
    assert_same_mean(result.pseudo_regret[:, -1], result.regret[:, -1])


class Watcher(agents.PhasedAgent):
    """Plays action 1 in phases that double, and reports what it has seen."""

    settings = ("average", "episodic")

    def plan(self, state, statistics, key):
        return state, Plan(jnp.ones(statistics.task.n_states, int), duration=statistics.time)

    def report(self, state, statistics):
        names = "visits", "reward_sums", "squared_reward_sums", "reward_variance", "transition_counts"
        return {name: getattr(statistics, name) for name in names} | {"std": statistics.task.reward_std}


@pytest.mark.parametrize(
    "shaped",
    [contextlib.nullcontext, pytest.param(jt.accelerator_settings, marks=pytest.mark.thorough)],
    ids=["cpu", "accelerator"],
)
def test_gaussian_sums_have_the_law_of_single_draws_at_any_length(shaped, float64):
    # Two outcomes that pay -1 and 3, so a reward is 1 + 2 * (a random sign) + 3 * (a normal number).
    model = jt.MDP.from_transitions(
        [(0, a, 0, 0.5, reward) for a in (0, 1) for reward in (-1, 3)], reward_noise="gaussian", reward_std=3
    )
    stops = np.array([1, 2, 3, 50, 10**6, 10**12])
    with shaped():
        result = runs(Watcher(), model, 2000, steps=stops[-1], checkpoints=stops)
    seen = {name: report[:, :, 0, 1] for name, report in result.reports.items() if name != "std"}
    assert (result.reports["std"] == 3 / 4).all() and (seen["visits"] == stops).all()
    sums, squares = 4 * seen["reward_sums"] - stops, 16 * seen["squared_reward_sums"] - 8 * seen["reward_sums"] + stops
    assert_allclose(result.regret, stops - sums, atol=1e-2)
    assert_allclose(16 * seen["reward_variance"], squares / stops - (sums / stops) ** 2, atol=1e-9)

    rng = np.random.default_rng(0)
    single = rng.choice([-1, 3], (20_000, 50)) + 3 * rng.normal(size=(20_000, 50))
    for i, n in enumerate(stops[:4]):
        plain_sums, plain_squares = single[:, :n].sum(1), (single[:, :n] ** 2).sum(1)
        for weight in 0, 0.2, -0.2, 100:  # The sum, the sum of squares, and how they go together.
            assert (
                stats.ks_2samp(sums[:, i] + weight * squares[:, i], plain_sums + weight * plain_squares).pvalue > 1e-4
            )
    powers = np.stack([single.ravel(), single.ravel() ** 2])
    for i, n in enumerate(stops[4:], 4):
        scores = np.stack([sums[:, i] - n, squares[:, i] - 14 * n]) / n**0.5
        assert_allclose(np.cov(scores), np.cov(powers), rtol=0.2)
        assert (abs(scores.mean(1)) < 4 * scores.std(1) / 2000**0.5).all()


def test_an_agent_keeps_what_it_saw_before_a_switch_and_regret_follows_each_gain(float64):
    model, lengths = jt.switching(models(0.0, "dense")[::2], at=10**9), np.array([10**9, 2 * 10**9])
    result = jt.simulate(Watcher(), model, jax.random.key(0), steps=lengths.sum(), checkpoints=[lengths[0]])
    assert_array_equal(result.counts.sum((1, 2, 3)), lengths)
    assert_allclose(result.counts[:, :, 1] / result.counts[:, :, 1].sum(-1, keepdims=True), MOVES[::2, :, 1], atol=1e-3)
    assert_array_equal(result.reports["transition_counts"], result.counts.cumsum(0))
    paid = (np.asarray(result.counts) * MEANS[::2]).sum(-1)
    assert_allclose(result.reports["reward_sums"], paid.cumsum(0), rtol=1e-12)
    best = lengths * [gain(MOVES[i], PAIR_MEANS[i]) for i in (0, 2)]
    assert_allclose(result.regret, (best - paid.sum((1, 2))).cumsum(), atol=0.1)
    assert result.phases[-1] == 32  # Those that double, and none at the switch.


def test_changing_models_in_a_study(tmp_path):
    jt.save(jt.switching(models(0.5), at=[600, 1200]), tmp_path / "switching.npz")
    jt.save(jt.staged(models(0.5)), tmp_path / "staged.npz")
    study = {"envs": ["switching.npz", "staged.npz"], "agents": "oracle", "episodes": 10**8, "details": True}
    first = jt.Study(tmp_path, seeds=2, **study).run(out=tmp_path / "r.nc")
    data = jt.Study(tmp_path, seeds=200, **study).run(out=tmp_path / "r.nc").isel(agent=0)
    assert_array_equal(data["regret"][:, :2], first["regret"][:, 0])
    assert (data["pseudo_regret"] == 0).all() and (data["suboptimality"] < 1e-9).all()
    assert_allclose(data["optimum"], [value([2, 2, 2]), value([0, 1, 2])], rtol=1e-5)
    assert_same_mean(data["regret"].values[..., -1].T, np.zeros((2, 2)))
    assert (data["regret"][..., -1].std("seed") > 0.5 * (3e8) ** 0.5 * 0.85).all()


# The last state is so rare that many episodes pass between two visits to it.
RARE_STAGES = jt.staged(
    [
        jt.MDP.from_arrays(p * [1, 1, 0] + [0.01, 0.01, 2e-4], r, normalize=True)
        for p, r in zip(MOVES, MEANS, strict=True)
    ]
)


def test_leaps_over_staged_episodes_with_counts_for_each_step_change_no_law(monkeypatch):
    results = []
    for leaps_in_a_run in 1, math.inf:
        monkeypatch.setattr(methods, "_LEAPS_OF_EPISODES_IN_A_RUN", leaps_in_a_run)
        results.append(runs(agents.RMaxE(m=300), RARE_STAGES, 100, episodes=40_000, checkpoints=[10_000]))
    for field in "counts", "pseudo_regret", "phases":
        assert_same_mean(*(getattr(result, field) for result in results))
    visits = results[0].counts.sum(-1)
    assert_array_equal(results[0].reports["known"][:, -1], visits.min(-1) >= 300)
    assert np.ptp(visits[visits.min(-1) < 300], axis=-1).max() == 1  # An unknown state's actions take turns.


@pytest.mark.parametrize(
    ("agent", "length"),
    [
        (agents.UCRL2(scale=0.1, phase_rule="lecture"), {"steps": 300}),
        (agents.SCAL(scale=0.1, span_bound=0.3), {"steps": 300}),
        (agents.RMaxE(m=5), {"horizon": HORIZON, "episodes": 60}),
    ],
    ids=["ucrl2", "scal", "rmax-e"],
)
def test_long_rows_change_no_law(agent, length):
    padded = jt.MDP.from_arrays(P, MEANS[0], reward_noise="bernoulli", storage="sparse")
    ours, theirs = (runs(agent, model, **length) for model in (long_rows.split(padded, 2), padded))
    assert_array_equal(ours.long_counts.sum(-1)[:, 0], ours.visits[:, 1, 1])
    assert_same_mean(ours.long_counts[:, 0], theirs.counts[:, 1, 1])
    for field in "visits", "regret", "pseudo_regret", "phases":
        assert_same_mean(getattr(ours, field), getattr(theirs, field))


@pytest.mark.thorough
def test_one_reset_row_among_12000_states_runs_in_little_memory():
    n_states = 12_000
    onward = scipy.sparse.eye_array(n_states, k=1, format="lil")
    onward[-1] = 1 / n_states
    to_the_end = scipy.sparse.csr_array((np.ones(n_states), (np.arange(n_states), np.full(n_states, n_states - 1))))
    model = jt.MDP.from_arrays([onward.tocsr(), to_the_end], np.eye(1, 2 * n_states, 2 * n_states - 2).reshape(-1, 2))
    tracemalloc.start()
    data = jt.sweep({"m": model}, {"best": agents.Oracle(), "ucrl2": agents.UCRL2()}, seeds=1, steps=40, details=True)
    assert tracemalloc.get_traced_memory()[1] < 150e6
    tracemalloc.stop()
    assert_allclose(data["optimum"], 1 / (2 - 1 / n_states))
    assert data["visits"].sel(agent="best")[0, 0, -1, 0] == 20 and (data["visits"].sum(["state", "action"]) == 40).all()


@pytest.mark.parametrize(
    ("agent", "model", "options", "message"),
    [
        (agents.UCRL2B(), world("fixed", 1.0)[0], {"steps": 9}, "UCRL2B needs bounded rewards.*ucrl2"),
        (agents.SCAL(), world("fixed", 1.0)[0], {"steps": 9}, "SCAL needs bounded rewards"),
        (agents.IMEDRL(), world("switching", 1.0)[0], {"steps": 9}, "IMEDRL needs bounded rewards"),
        (agents.Random(), world("staged")[0], {"steps": 9}, "staged model is episodic"),
        (agents.Random(), world("staged")[0], {"horizon": 4, "episodes": 9}, "3 steps"),
        (agents.Random(), world("switching")[0], {"horizon": 7, "episodes": 9}, "after 60 steps.*multiples"),
        (
            agents.Random(),
            jt.staged([models()[0], models()[0].replace(allowed=[[1, 1], [1, 0], [1, 1]])]),
            {"episodes": 9},
            "state '1' allows other actions at step 1",
        ),
    ],
)
def test_a_run_that_makes_no_sense_is_refused(agent, model, options, message):
    with pytest.raises(ValueError, match=message):
        jt.simulate(agent, model, jax.random.key(0), **options)
    with pytest.raises(ValueError, match=message):
        jt.sweep({"m": model}, {"a": agent}, seeds=1, **options)
