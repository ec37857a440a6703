"""Every agent keeps the contract, and matches a plain implementation."""

import dataclasses
import functools

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import jaxrl_tab as jt
from jaxrl_tab import agents
from jaxrl_tab.agents import Observation, Plan, Statistics, Task, Transition
from tests.helpers import assert_same_mean, keys
from tests.plain import agents as plain

P = np.array([[[0.9, 0.1, 0], [0.3, 0.7, 0]], [[1, 0, 0], [0.1, 0.4, 0.5]], [[0, 1, 0], [0, 0.3, 0.7]]])
R = np.array([[0.2, 0.05], [0.1, 0.0], [0.3, 0.9]])
MODEL = jt.MDP.from_arrays(P, R, reward_noise="bernoulli")
HORIZON, STEPS = 3, 100_000


@pytest.mark.parametrize("name", agents.CATALOGUE)
def test_the_contract(name):
    agent = agents.CATALOGUE[name]()
    assert len(jt.check_agent(agent)) == 7 * len(agent.settings)


class IgnoresAllowed(agents.PhasedAgent):
    def plan(self, state, statistics, key):
        return state, Plan(jnp.zeros(statistics.task.n_states, int))


class Branches(agents.PhasedAgent):
    def plan(self, state, statistics, key):
        return state, Plan(statistics.visits.argmin(1) if statistics.time > 3 else statistics.visits.argmax(1))


class GrowsItsState(IgnoresAllowed):
    def plan(self, state, statistics, key):
        return statistics.visits, super().plan(state, statistics, key)[1]


@pytest.mark.parametrize(
    ("agent", "message"),
    [
        (IgnoresAllowed(), "not allowed.*task.allowed"),
        (Branches(), "jnp.where"),
        (GrowsItsState(), "shapes and dtypes"),
    ],
)
def test_a_broken_agent_is_explained(agent, message):
    with pytest.raises(AssertionError, match=message):
        jt.check_agent(agent)


def test_an_action_that_is_not_allowed_is_never_played():
    mdp = jt.MDP.from_arrays(P, R, allowed=[[0, 1], [1, 1], [1, 1]])
    run = jax.jit(lambda key: jt.simulate(IgnoresAllowed(), mdp, key, steps=50))(jax.random.key(0))
    assert run.visits[0, 0] == 0 and not run.legal
    with pytest.raises(ValueError, match="not allowed"):
        jt.sweep({"m": mdp}, {"a": IgnoresAllowed()}, seeds=1, steps=50)


def task(horizon):
    return Task(jnp.ones((3, 2), bool), jnp.array([0.0, 1.0]), jnp.int32(STEPS), horizon)


def history(length, horizon=None):
    """(step, state, action, reward, next state) under random actions."""
    rng, state = np.random.default_rng(length), 0
    for t in range(length):
        step, action = t % (horizon or 1), int(rng.random() < 0.7)
        state = 0 if horizon and step == 0 else state
        reward, following = plain.step(rng, P, R, state, action)
        yield step, state, action, reward, following
        state = following


def observations(length, horizon=None):
    """The same random observations as plain counts and as statistics."""
    counts, outcomes = plain.Counts(3, 2, horizon or 1), np.zeros((horizon or 1, 3, 2, 2, 3), np.int32)
    for h, s, a, reward, following in history(length, horizon):
        counts.add(h, s, a, reward, following)
        outcomes[h, s, a, int(reward), following] += 1
    rewards, successors = jnp.zeros((3, 2, 2, 3)).at[:, :, 1].set(1), jnp.tile(jnp.arange(3), (3, 2, 1))
    table = jnp.array(outcomes if horizon else outcomes[0])
    return counts, Statistics.of(task(horizon), jnp.int32(length + 1), table, rewards, successors)


@jax.jit
def plan_of(agent, statistics, key=None):
    return agent.plan(agent.init(statistics), statistics, key)


@pytest.mark.parametrize(
    ("agent", "sets"),
    [
        (agents.UCRL2(), plain.ucrl2_sets),
        (agents.UCRL2(scale=0.2, clip_rewards=False), functools.partial(plain.ucrl2_sets, scale=0.2, clip=np.inf)),
        (agents.UCRL2(radii="laplace"), functools.partial(plain.ucrl2_sets, laplace=True)),
        (agents.UCRL2B(), plain.ucrl2b_sets),
        (agents.KLUCRL(), plain.kl_sets),
        (agents.UCRL3(), plain.ucrl3_sets),
    ],
    ids=["ucrl2", "unclipped", "laplace", "ucrl2b", "klucrl", "ucrl3"],
)
def test_optimistic_plans_on_given_observations(agent, sets, float64):
    for length in 5, 400, 3000, 30_000:
        counts, statistics = observations(length)
        gain, values, q_values = plain.evi(counts, *sets(counts))
        plan = plan_of(agent, statistics)[1]
        assert_allclose(plan.info.gain, gain, atol=1e-6)
        assert_allclose(plan.info.values, values, atol=1e-6)
        assert_allclose(plan.info.q_values, q_values, atol=1e-6)
        assert_array_equal(plan.policy, plain.greedy(q_values.round(7), counts.visits))
        assert_array_equal(plan.budget, counts.n)


def test_scal_mixes_actions_to_meet_its_bound(float64):
    counts, statistics = observations(30_000)
    for bound in 0.4, 1.0, 6.0:
        plan = plan_of(agents.SCAL(span_bound=bound), statistics)[1]
        assert_allclose(plan.policy, plain.scal_policy(counts, bound), atol=1e-8)
        assert jnp.ptp(plan.info.values) <= bound + 1e-9 and (plan.policy.max(1) < 1).any() == (bound < 2)


@pytest.mark.parametrize(("bonus", "scale"), [("practical", 1.0), ("hoeffding", 0.01), ("bernstein", 0.1)])
def test_ucbvi_on_given_observations(bonus, scale, float64):
    for length in 6, 6000:
        counts, statistics = observations(length, HORIZON)
        q_values, plan = plan_of(agents.UCBVI(bonus=bonus, scale=scale), statistics)
        expected = plain.ucbvi_q(counts, bonus, STEPS, scale)
        assert_allclose(q_values, expected, atol=1e-9)
        assert_array_equal(plan.policy, plain.greedy(expected, counts.visits))


@pytest.mark.parametrize(
    ("agent", "sample"),
    [
        (agents.PSRL(), plain.psrl_policy),
        (agents.EpisodicPSRL(), plain.episodic_psrl_policy),
        (agents.RLSVI(), plain.rlsvi_policy),
        (agents.RLSVI(noise="paper", scale=0.1), functools.partial(plain.rlsvi_policy, noise="paper", scale=0.1)),
    ],
    ids=["psrl", "episodic-psrl", "rlsvi", "rlsvi-paper"],
)
def test_sampled_policies_on_given_observations(agent, sample):
    counts, statistics = observations(45, None if "average" in agent.settings else HORIZON)
    ours = jax.vmap(lambda key: plan_of(agent, statistics, key)[1].policy)(keys(20_000))
    rng = np.random.default_rng(0)
    assert_same_mean(ours, [sample(counts, rng) for _ in range(3000)])


def replay(agent, steps, horizon=None):
    """A step agent's state before each transition, and the action that it would choose there."""
    setting = task(horizon)
    act, update, state = jax.jit(agent.act), jax.jit(agent.update), agent.init(setting)
    for t, (h, s, a, reward, following) in enumerate(steps):
        yield state, int(act(state, Observation(setting, s, h, t + 1), jax.random.key(0)))
        state = update(state, Transition(setting, s, h, a, reward, following))


def test_optimistic_q_learning_step_for_step(float64):
    steps, horizon = list(history(600)), 0.8 / 0.2
    q, lowest, visits = np.full((3, 2), horizon), np.full((3, 2), horizon), np.zeros((3, 2))
    for (_, s, a, reward, following), (state, action) in zip(
        steps, replay(agents.OptimisticQLearning(discount=0.8), steps), strict=True
    ):
        assert_allclose(state[0].values[0], lowest)
        assert action == plain.greedy(lowest[s], visits[s])
        visits[s, a] += 1
        rate = (horizon + 1) / (horizon + visits[s, a])
        q[s, a] = (1 - rate) * q[s, a] + rate * (
            reward + 0.8 * lowest[following].max() + np.sqrt(horizon / visits[s, a])
        )
        lowest = np.minimum(lowest, q)
    assert lowest.max() < horizon


@pytest.mark.parametrize("bonus", ["practical", "hoeffding"])
def test_ucb_q_learning_step_for_step(bonus, float64):
    steps = list(history(600, HORIZON))
    q, visits = np.full((HORIZON + 1, 3, 2), float(HORIZON)), np.zeros((HORIZON, 3, 2))
    q[-1] = 0
    for (h, s, a, reward, following), (state, action) in zip(
        steps, replay(agents.UCBQLearning(bonus=bonus), steps, HORIZON), strict=True
    ):
        assert_allclose(state.values, q[:-1])
        assert action == plain.greedy(q[h, s], visits[h, s])
        n = visits[h, s, a] = visits[h, s, a] + 1
        extra = np.sqrt(HORIZON**3 * np.log(6 * STEPS / 0.05) / n)
        extra = min(n**-0.5 + (HORIZON - h) / n, HORIZON - h) if bonus == "practical" else extra
        q[h, s, a] += (
            (HORIZON + 1) / (HORIZON + n) * (reward + min(HORIZON, q[h + 1, following].max()) + extra - q[h, s, a])
        )


def test_imed_step_for_step(float64):
    steps = [(h, s, a, 0.1 + 0.7 * reward, following) for h, s, a, reward, following in history(300)]
    counts, chosen = plain.Counts(3, 2), []
    for t, (state, action) in enumerate(replay(agents.IMEDRL(tolerance=1e-10), steps)):
        visits = counts.visits
        p, r = (counts.moves + 1 / 3) / (visits[..., None] + 1), (counts.paid + 0.5) / (visits + 1)
        skeleton = visits >= np.log(np.maximum(visits.max(1, keepdims=True), 1)) ** 2
        bias = plain.evi(counts, np.where(skeleton, r, -np.inf), lambda s, a, u, p=p: p[s, a] @ u, 1e-10)[1]
        assert_allclose(state.bias, bias, atol=1e-8)
        assert action == plain.imed_action([step[1:] for step in steps[:t]], steps[t][1], bias, 2)
        counts.add(*steps[t])
        chosen.append(action)
    assert 0.05 < np.mean(chosen) < 0.95


def our_runs(agent, count=4000, mdp=MODEL, **length):
    return jax.vmap(lambda key: jt.simulate(agent, mdp, key, **{"checkpoints": 1} | length))(keys(count))


def optimistic(sets):
    return lambda counts, rng: plain.greedy(plain.evi(counts, *sets(counts))[2], counts.visits)


@pytest.mark.parametrize(
    ("agent", "plan", "rule", "steps"),
    [
        (agents.UCRL2(scale=0.2), optimistic(functools.partial(plain.ucrl2_sets, scale=0.2)), "paper", 4000),
        (agents.UCRL2(phase_rule="lecture"), optimistic(plain.ucrl2_sets), "lecture", 300),
        (agents.PSRL(), plain.psrl_policy, "paper", 200),
        (agents.TSDE(), plain.psrl_policy, "tsde", 100),
    ],
    ids=["ucrl2", "lecture", "psrl", "tsde"],
)
def test_whole_runs_match_a_plain_loop(agent, plan, rule, steps):
    rng = np.random.default_rng(0)
    theirs = [plain.run_phased(rng, P, R, steps, lambda counts: plan(counts, rng), rule) for _ in range(100)]
    visits, phases = map(np.array, zip(*theirs, strict=True))
    ours = our_runs(agent, steps=steps)
    assert_same_mean(ours.visits, visits)
    assert_same_mean(ours.phases[:, -1], phases)
    assert_same_mean(ours.regret[:, -1], (visits * (float(jt.solve_average(MODEL).gain[0]) - R)).sum((1, 2)))


@pytest.mark.parametrize(("horizon", "target"), [(None, "discounted"), (None, "relative"), (HORIZON, "discounted")])
def test_q_learning_matches_a_plain_loop(horizon, target):
    rng = np.random.default_rng(0)
    theirs = [plain.run_q_learning(rng, P, R, 150, horizon, target == "relative") for _ in range(600)]
    length = {"horizon": horizon, "episodes": 50} if horizon else {"steps": 150}
    assert_same_mean(our_runs(agents.QLearning(target=target), **length).visits, theirs)


def rmax_series(run):
    return np.stack([run.pseudo_regret, run.reports["known_states"], run.bad_episodes], -1)


def test_rmax_e_matches_a_plain_loop():
    rng = np.random.default_rng(0)
    theirs = [plain.run_rmax(rng, P, R, 5, 120, 3, 0.1)[[9, 119]] for _ in range(200)]
    ours = our_runs(agents.RMaxE(m=3), horizon=5, episodes=120, epsilon=0.1, checkpoints=[10])
    assert_same_mean(rmax_series(ours), theirs)
    assert (ours.phases[:, -1] <= ours.reports["known_states"][:, -1] + 1).all()


def test_rmax_e_step_for_step_on_a_deterministic_model():
    rng = np.random.default_rng(1)
    p, r = np.eye(8)[rng.integers(8, size=(8, 3))], rng.integers(2, size=(8, 3)).astype(float)
    run = jt.simulate(
        agents.RMaxE(m=4),
        jt.MDP.from_arrays(p, r),
        jax.random.key(0),
        horizon=6,
        episodes=60,
        checkpoints=60,
        epsilon=0.5,
    )
    assert_allclose(rmax_series(run), plain.run_rmax(rng, p, r, 6, 60, 4, 0.5), atol=1e-4)
    assert run.bad_episodes[-1] > 5 and jt.suboptimality(jt.MDP.from_arrays(p, r), run.policy, horizon=6) < 1e-5


@pytest.mark.parametrize("length", [{"steps": 3000}, {"horizon": 5, "episodes": 300}], ids=["average", "episodic"])
def test_the_references_earn_what_evaluation_predicts(length):
    mdp, horizon = MODEL.starting_at([0.5, 0.2, 0.3]), length.get("horizon")
    for agent, policy in (agents.Random(), np.full((3, 2), 0.5)), (agents.Oracle(), None):
        runs = our_runs(agent, 2000, mdp, **length)
        if horizon:
            expected = 0 if policy is None else 300 * jt.suboptimality(mdp, policy, horizon=5)
        else:
            earned = jt.evaluate_finite_horizon(mdp, runs.policy[0] if policy is None else policy, 3000).values[0]
            expected = 3000 * jt.solve_average(mdp).gain[0] - mdp.initial @ earned
        assert_same_mean(runs.regret[:, -1], [expected] * 2)
        assert_same_mean(runs.pseudo_regret[:, -1], [expected] * 2)


def test_numeric_parameters_are_leaves_and_are_validated():
    for kind in agents.CATALOGUE.values():
        numeric = [field for field in dataclasses.fields(kind) if "interval" in field.metadata]
        assert len(jax.tree.leaves(kind())) == sum(field.default is not None for field in numeric)
        for field in numeric:
            for bad in -1, np.nan, "x":
                with pytest.raises(ValueError, match=field.name):
                    kind(**{field.name: bad})
