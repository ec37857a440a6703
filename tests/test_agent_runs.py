"""Whole runs of every agent: it learns, heeds its scale, and plays as a plain loop does.

Compilation takes most of the time. So the models share one shape and the runs one length, and an agent's tests
share one compiled program.
"""

import dataclasses
import functools

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from numpy.testing import assert_allclose

import jaxrl_tab as jt
from jaxrl_tab import agents
from jaxrl_tab.agents.scal import span_concerns
from tests.helpers import assert_same_mean, keys
from tests.plain import agents as plain
from tests.plain.agents import P, R

pytestmark = pytest.mark.usefixtures("quick_compilation")

HORIZON, RUNS = 5, 200
CHECKPOINTS = {"average": [100, 300, 2000, 4000], "episodic": [10, 30, 400, 800]}


def model(p, r):
    return jt.MDP.from_arrays(p, r, reward_noise="bernoulli", reward_range=(0, 1), storage="sparse")


RIVER, MIRRORED = model(P, R), model(P[:, ::-1], R[:, ::-1])
ARMS = model(np.full((3, 2, 3), 1 / 3), [[0.9, 1.0]] * 3)
GAIN = plain.evi(plain.Counts(3, 2), R, lambda s, a, u: P[s, a] @ u, 1e-12)[0]
Q_VALUES = plain.backward(plain.Counts(3, 2, HORIZON), lambda h, v: R + P @ v)
GAPS = {"average": GAIN - R, "episodic": Q_VALUES.max(-1, keepdims=True) - Q_VALUES}

# With parameters at which each learns the river within the run.
LEARNERS = {
    "ucrl2": agents.UCRL2(scale=0.1),
    "ucrl2-restarts": agents.RestartedUCRL2(switches=0, scale=0.02),
    "ucrl2b": agents.UCRL2B(scale=0.2),
    "klucrl": agents.KLUCRL(scale=0.3),
    "ucrl3": agents.UCRL3(scale=0.3),
    "scal": agents.SCAL(scale=0.2),
    "tucrl": agents.TUCRL(scale=0.2),
    "psrl": agents.PSRL(),
    "tsde": agents.TSDE(),
    "rmax": agents.RMax(),
    "mbie-eb": agents.MBIEEB(m=100),
    "imedrl": agents.IMEDRL(),
    "optimistic-ql": agents.OptimisticQLearning(discount=0.8, scale=0.3),
    "q-learning": agents.QLearning(discount=0.9, decay=0.6, epsilon=0.3),
    "rmax-e": agents.RMaxE(m=20),
    "ucbvi": agents.UCBVI(),
    "episodic-psrl": agents.EpisodicPSRL(),
    "rlsvi": agents.RLSVI(scale=0.5),
    "ucb-ql": agents.UCBQLearning(scale=0.5),
}
SCALED = [name for name, agent in LEARNERS.items() if hasattr(agent, "scale")]


@functools.cache
def program(setting):
    stops = CHECKPOINTS[setting]
    length = {"steps": stops[-1]} if setting == "average" else {"horizon": HORIZON, "episodes": stops[-1]}

    def run(agent, mdp, key):
        return jt.simulate(agent, mdp, key, checkpoints=stops, **length)

    return jax.jit(jax.vmap(run, (None, None, 0)))


PLAYED = {}


def runs(agent, mdp=RIVER, setting=None, seed=0):
    """Many tests read the same runs, so they are kept: each with its model, so that no other can take its id."""
    setting = setting or agent.settings[0]
    if (job := (agent, id(mdp), setting, seed)) not in PLAYED:
        PLAYED[job] = mdp, jax.device_get(program(setting)(agent, mdp, keys(RUNS, seed)))
    return PLAYED[job][1]


def late_regret(result):
    """The mean over the second half of the run."""
    return (result.pseudo_regret[:, -1] - result.pseudo_regret[:, -2]).mean()


def test_no_learner_is_left_out():
    assert {type(agent) for agent in LEARNERS.values()} == {*agents.CATALOGUE.values()} - {agents.Random, agents.Oracle}


@pytest.mark.parametrize(("name", "setting"), [(name, s) for name, agent in LEARNERS.items() for s in agent.settings])
def test_it_learns_whichever_action_is_best(name, setting):
    for mdp in RIVER, MIRRORED:
        result = runs(LEARNERS[name], mdp, setting)
        share = 0.3 + getattr(LEARNERS[name], "epsilon", 0)  # Its random actions never stop.
        assert late_regret(result) < share * late_regret(runs(agents.Random(), mdp, setting))
        assert result.converged.all() and result.legal.all()


@pytest.mark.parametrize("name", ["ucrl2", "ucrl2b", "klucrl", "ucrl3", "scal", "tucrl", "psrl", "tsde"])
def test_it_plans_again_as_visits_double(name):
    phases = runs(LEARNERS[name]).phases
    assert (phases[:, 2] >= phases[:, 1] + 2).all() and np.diff(phases)[:, -1].mean() >= 1


@pytest.mark.parametrize("name", ["ucbvi", "episodic-psrl", "rlsvi"])
def test_it_plans_before_every_episode(name):
    assert (runs(LEARNERS[name]).phases == CHECKPOINTS["episodic"]).all()


@pytest.mark.parametrize("name", SCALED)
def test_a_larger_scale_explores_more(name):
    agent = LEARNERS[name]
    tuned, wide = (runs(dataclasses.replace(agent, scale=factor * agent.scale)) for factor in (1, 30))
    assert wide.pseudo_regret[:, -1].mean() > 2 * tuned.pseudo_regret[:, -1].mean() > 0


@pytest.mark.parametrize("name", SCALED)
def test_every_action_is_tried_at_any_scale(name):
    for scale in 0.0, 0.01:
        result = runs(dataclasses.replace(LEARNERS[name], scale=scale), ARMS)
        assert (result.visits > 0).all() and np.isfinite(result.regret).all()


def assert_plays_like(agent, checkpoint, play, count=100, setting=None):
    """`play(rng, length)` gives a plain run's visits and phases, if it has any."""
    setting, rng = setting or agent.settings[0], np.random.default_rng(0)
    visits, phases = zip(*(play(rng, checkpoint) for _ in range(count)), strict=True)
    index, ours = CHECKPOINTS[setting].index(checkpoint), [runs(agent, RIVER, setting, seed) for seed in range(3)]
    theirs = (np.array(visits) * GAPS[setting]).reshape(count, -1).sum(1)
    assert_same_mean(np.concatenate([result.pseudo_regret[:, index] for result in ours]), theirs)
    if phases[0] is not None:
        assert_same_mean(np.concatenate([result.phases[:, index] for result in ours]), phases)
    if checkpoint == CHECKPOINTS[setting][-1]:
        pooled = np.reshape(visits, (count, -1, 3, 2)).sum(1)
        assert_same_mean(np.concatenate([result.visits for result in ours]), pooled)


def optimistic(sets):
    return lambda counts, rng: plain.greedy(plain.evi(counts, *sets(counts))[2], counts.visits)


@pytest.mark.parametrize(
    ("agent", "plan", "rule", "steps"),
    [
        (agents.UCRL2(scale=0.2), optimistic(functools.partial(plain.ucrl2_sets, scale=0.2)), "paper", 4000),
        (agents.UCRL2(phase_rule="lecture"), optimistic(plain.ucrl2_sets), "lecture", 300),
        (agents.TUCRL(), lambda counts, rng: plain.tucrl_policy(counts), "lecture", 2000),
        (agents.PSRL(), plain.psrl_policy, "paper", 300),
        (agents.TSDE(), plain.psrl_policy, "tsde", 100),
    ],
    ids=["ucrl2", "lecture", "tucrl", "psrl", "tsde"],
)
def test_phases_match_a_plain_loop(agent, plan, rule, steps):
    def play(rng, steps):
        return plain.run_phased(rng, P, R, steps, lambda counts: plan(counts, rng), rule)

    assert_plays_like(agent, steps, play, 60)


@pytest.mark.parametrize(
    ("agent", "options"),
    [
        (agents.RMax(m=4), {"m": 4}),
        (agents.RMax(m=7, discount=0.5), {"m": 7, "discount": 0.5}),
        (agents.MBIEEB(m=5, scale=2.0), {"m": 5, "beta": 0.8}),
        (agents.MBIEEB(m=100), {"m": np.inf, "beta": 0.4}),
    ],
    ids=["rmax", "short-sighted", "mbie-eb-limited", "mbie-eb"],
)
def test_the_discounted_baselines_match_a_plain_loop(agent, options):
    assert_plays_like(agent, 100, lambda rng, steps: plain.run_discounted(rng, P, R, steps, **options))


@pytest.mark.parametrize(
    ("agent", "plan"),
    [
        (agents.UCBVI(), lambda c, rng: plain.greedy(plain.ucbvi_q(c, "practical", 1, 1.0), c.visits)),
        (agents.EpisodicPSRL(), plain.episodic_psrl_policy),
        (agents.RLSVI(), plain.rlsvi_policy),
    ],
    ids=["ucbvi", "episodic-psrl", "rlsvi"],
)
def test_episodes_match_a_plain_loop(agent, plan):
    def play(rng, episodes):
        return plain.run_episodic(rng, P, R, HORIZON, episodes, lambda counts: plan(counts, rng))

    assert_plays_like(agent, 30, play, 60)


class WatchedUCBVI(agents.UCBVI):
    def report(self, last_q_values, statistics):
        return {"q_values": last_q_values}


def test_ucbvi_never_raises_a_value_under_the_papers_bonus():
    # So small a bonus leaves the estimates free to rise.
    changes = np.diff(runs(WatchedUCBVI(bonus="hoeffding", scale=0.001)).reports["q_values"], axis=1)
    assert changes.max() <= 0 and (changes[:, -1] < 0).any()


@pytest.mark.parametrize(("horizon", "target"), [(None, "discounted"), (None, "relative"), (HORIZON, "discounted")])
def test_q_learning_matches_a_plain_loop(horizon, target):
    def play(rng, length):
        return plain.run_q_learning(rng, P, R, length * (horizon or 1), horizon, target == "relative"), None

    setting, length = ("episodic", 30) if horizon else ("average", 100)
    assert_plays_like(agents.QLearning(target=target), length, play, 500, setting)


class Mixer(agents.PhasedAgent):
    """Leans towards the action that it has played less, within budgets that differ between pairs."""

    settings = ("average", "episodic")
    stop_when_spent: bool = False

    def plan(self, agent_state, statistics, key):
        visits = statistics.visits
        return agent_state, agents.Plan(leaning(visits), growing_budget(visits), stop_when_spent=self.stop_when_spent)


def leaning(visits):
    weights = np.array([1, 4]) / (1 + visits) ** 2
    return weights / weights.sum(1, keepdims=True)


def growing_budget(visits):
    return np.array([[1, 5], [3, 1], [2, 4]]) + visits // 4


@pytest.mark.parametrize("stop_when_spent", [False, True])
@pytest.mark.parametrize("setting", CHECKPOINTS)
def test_randomised_plans_keep_to_their_budgets(setting, stop_when_spent):
    def budget(counts):
        return growing_budget(counts.visits)

    def play(rng, length):
        if setting == "average":
            rule = "lecture" if stop_when_spent else "paper"
            return plain.run_phased(rng, P, R, length, lambda counts: leaning(counts.visits), rule, budget)
        return plain.run_episodic(rng, P, R, HORIZON, length, lambda c: np.array([leaning(c.visits)] * c.H), budget)

    assert_plays_like(Mixer(stop_when_spent=stop_when_spent), CHECKPOINTS[setting][1], play, 150, setting)


def rmax_series(run):
    return np.stack([run.pseudo_regret, run.reports["known_states"], run.bad_episodes], -1)


def test_rmax_e_matches_a_plain_loop():
    rng, length = np.random.default_rng(0), {"horizon": 5, "episodes": 120, "epsilon": 0.1, "checkpoints": [10]}
    theirs = [plain.run_rmax(rng, P, R, 5, 120, 3, 0.1)[[9, 119]] for _ in range(200)]
    ours = jax.vmap(lambda key: jt.simulate(agents.RMaxE(m=3), RIVER, key, **length))(keys(4000))
    assert_same_mean(rmax_series(ours), theirs)
    assert (ours.phases[:, -1] <= ours.reports["known_states"][:, -1] + 1).all()


def test_rmax_e_step_for_step_on_a_deterministic_model():
    rng = np.random.default_rng(1)
    p, r = np.eye(8)[rng.integers(8, size=(8, 3))], rng.integers(2, size=(8, 3)).astype(float)
    mdp = jt.MDP.from_arrays(p, r)
    run = jt.simulate(agents.RMaxE(m=4), mdp, jax.random.key(0), horizon=6, episodes=60, checkpoints=60, epsilon=0.5)
    assert_allclose(rmax_series(run), plain.run_rmax(rng, p, r, 6, 60, 4, 0.5), atol=1e-4)
    assert run.bad_episodes[-1] > 5 and jt.suboptimality(mdp, run.policy, horizon=6) < 1e-5


@pytest.mark.parametrize("setting", CHECKPOINTS)
def test_the_references_earn_what_evaluation_predicts(setting):
    start, length = np.array([0.5, 0.2, 0.3]), CHECKPOINTS[setting][-1]
    for agent, policy in (agents.Random(), [0.5, 0.5]), (agents.Oracle(), [0, 1]):
        earned = np.zeros(3)
        for _ in range(length if setting == "average" else HORIZON):
            earned = (R + P @ earned) @ policy
        if setting == "average":
            expected = length * GAIN - start @ earned
        else:
            expected = 0 if agent.is_told_solution else length * start @ (Q_VALUES[0].max(1) - earned)
        results = [runs(agent, RIVER.starting_at(start), setting, seed) for seed in range(10)]
        assert_same_mean(np.concatenate([result.regret[:, -1] for result in results]), [expected] * 2)
        assert_same_mean(np.concatenate([result.pseudo_regret[:, -1] for result in results]), [expected] * 2)


def test_tucrl_gives_up_on_a_state_that_cannot_be_reached():
    # Only state 2's own row leads to it. In the others, action 1 earns 0.7 in the long run.
    p = np.array([[[1, 0, 0], [0, 1, 0]], [[1, 0, 0], [0.125, 0.875, 0]], [[0.25, 0.25, 0.5]] * 2])
    mdp = model(p, [[0.1, 0], [0, 0.7875], [0, 0]])
    truncated, hopeful = (runs(LEARNERS[name], mdp) for name in ("tucrl", "ucrl2b"))
    assert late_regret(truncated) < 0.02 * 2000 < 0.1 * 2000 < late_regret(hopeful) and truncated.converged.all()


def test_scal_is_told_the_true_span_and_too_small_a_bound_is_noticed():
    sixarms = jt.envs.sixarms()
    sixarms = sixarms.replace(rewards=10 * sixarms.rewards, reward_range=jnp.array([0.0, 10.0]))
    pair = {"default": agents.SCAL(), "small": agents.SCAL(span_bound=140.0)}
    with pytest.warns(jt.JaxrlTabWarning, match="small on sixarms: .*below the model's bias span"):
        data = jt.sweep({"sixarms": sixarms}, pair, seeds=2, steps=10**7, checkpoints=1)
    with pytest.warns(jt.JaxrlTabWarning, match="below the model's bias span"):
        jt.simulate(pair["small"], sixarms, jax.random.key(0), steps=10)
    default, small = data.sel(agent="default"), data.sel(agent="small")
    assert_allclose(data["true_bias_span"], 1010, rtol=1e-4)
    assert_allclose(default["span_bound_used"], 1010, rtol=1e-4)
    assert default["regret"].mean() < 5e6 and small["regret"].mean() > 5e7
    assert span_concerns(default) == span_concerns({}) == []
    assert "140 is below the model's bias span of 1010" in span_concerns(small)[0]


def test_psrl_has_the_regret_of_its_papers_prior():
    long_river = jt.sweep({"m": jt.envs.riverswim(25)}, {"a": agents.PSRL()}, seeds=4, steps=10**5, checkpoints=1)
    assert long_river["regret"].mean() < 3000 and not long_river["planner_failures"].any()  # Dirichlet(1): 12,000.
    sea = {"horizon": 6, "episodes": 400, "checkpoints": [300]}
    deep = jt.sweep({"m": jt.envs.deepsea(6)}, {"a": agents.EpisodicPSRL()}, seeds=2, **sea)
    assert deep["pseudo_regret"].diff("episode").mean() < 60  # Dirichlet(1) loses 90 in these 100 episodes.
