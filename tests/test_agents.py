"""Every agent keeps the contract, and plans as a plain implementation does on the same observations."""

import dataclasses
import functools
from pathlib import Path

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import stats

import jaxrl_tab as jt
from jaxrl_tab import agents
from jaxrl_tab.agents import Observation, Plan, Statistics, Task, Transition, posterior
from jaxrl_tab.agents.imed_experience import RewardSummary
from jaxrl_tab.agents.observations import Observations, Outcomes
from jaxrl_tab.confidence import radii
from jaxrl_tab.planning import backups, extended
from tests.helpers import assert_same_mean, keys
from tests.plain import agents as plain
from tests.plain.agents import P, R

pytestmark = pytest.mark.usefixtures("quick_compilation")

HORIZON, STEPS = 3, 100_000
ONE_OF_EACH_KIND = "ucrl2", "rmax-e", "q-learning"


@pytest.mark.parametrize(
    "name",
    [pytest.param(name, marks=() if name in ONE_OF_EACH_KIND else pytest.mark.thorough) for name in agents.CATALOGUE],
)
def test_the_contract(name):
    agent = agents.CATALOGUE[name]()
    assert len(jt.check_agent(agent)) == 7 * len(agent.settings)


class IgnoresAllowed(agents.PhasedAgent):
    def plan(self, agent_state, statistics, key):
        return agent_state, Plan(jnp.zeros(statistics.task.n_states, int))


class Branches(agents.PhasedAgent):
    def plan(self, agent_state, statistics, key):
        return agent_state, Plan(statistics.visits.argmin(1) if statistics.time > 3 else statistics.visits.argmax(1))


class GrowsItsState(IgnoresAllowed):
    def plan(self, agent_state, statistics, key):
        return statistics.visits, super().plan(agent_state, statistics, key)[1]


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


def task(horizon, steps=STEPS):
    return Task(jnp.ones((3, 2), bool), jnp.array([0.0, 1.0]), jnp.array(steps, int), horizon)


def history(length, horizon=None):
    """(step, state, action, reward, next state) under random actions."""
    rng, state = np.random.default_rng(length), 0
    for t in range(length):
        step, action = t % (horizon or 1), int(rng.random() < 0.7)
        state = 0 if horizon and step == 0 else state
        reward, next_state = plain.step(rng, P, R, state, action)
        yield step, state, action, reward, next_state
        state = next_state


def observations(length, horizon=None):
    """The same random observations as plain counts and as statistics."""
    outcomes = np.zeros((horizon or 1, 3, 2, 2, 3), int)
    for h, s, a, reward, next_state in history(length, horizon):
        outcomes[h, s, a, int(reward), next_state] += 1
    return from_outcomes(outcomes, horizon, STEPS)


def long_observations(horizon=None):
    """Those of about the longest run that the active precision is used for."""
    length, rng = 10**13 if jax.config.jax_enable_x64 else 16 * 10**6, np.random.default_rng(0)
    probabilities = np.array([0.3, 0.7])[:, None, None] * np.stack([1 - R, R], -1)[..., None] * P[:, :, None]
    arrivals, outcomes = rng.multinomial(length // (horizon or 1), [0.2, 0.3, 0.5]), []
    for _ in range(horizon or 1):
        outcomes.append(rng.multinomial(arrivals, probabilities.reshape(3, -1)).reshape(probabilities.shape))
        arrivals = outcomes[-1].sum((0, 1, 2))
    return from_outcomes(np.array(outcomes), horizon, length)


def from_outcomes(outcomes, horizon, steps):
    """From counts by step, state, action, reward and next state."""
    counts = plain.Counts(3, 2, horizon or 1)
    counts.by_step, counts.paid_by_step = outcomes.sum(3), outcomes[:, :, :, 1].sum(-1)
    counts.squares = counts.paid
    rewards, successors = jnp.zeros((3, 2, 2, 3)).at[:, :, 1].set(1), jnp.tile(jnp.arange(3), (3, 2, 1))
    table = jnp.array(outcomes)
    pooled = Observations(Outcomes(table.sum(0), rewards, successors))
    by_step = Observations(Outcomes(table, *(jnp.stack([x] * len(table)) for x in (rewards, successors))))
    return counts, Statistics(task(horizon, steps), jnp.array(counts.t, int), pooled, by_step if horizon else None)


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


@pytest.mark.parametrize(
    ("agent", "sets"),
    [
        (agents.UCRL2(), plain.ucrl2_sets),
        (agents.UCRL2B(), plain.ucrl2b_sets),
        (agents.KLUCRL(), plain.kl_sets),
        (agents.UCRL3(), plain.ucrl3_sets),
    ],
    ids=["ucrl2", "ucrl2b", "klucrl", "ucrl3"],
)
def test_optimism_keeps_its_size_after_the_longest_runs(agent, sets, accuracy):
    counts, statistics = long_observations()
    rewards, inner = sets(counts)
    plan = plan_of(agent, statistics)[1]
    values = np.asarray(plan.info.values, float)
    estimate = counts.r_hat + counts.p_hat @ values
    optimistic = rewards + [[inner(s, a, values) for a in range(2)] for s in range(3)]
    assert_allclose(plan.info.q_values - estimate, optimistic - estimate, rtol=2e-3)
    assert_allclose(plan.info.gain, plain.evi(counts, rewards, inner)[0], atol=counts.t**-0.5)
    assert plan.converged and plan.budget.tolist() == counts.visits.tolist()


def test_ucbvi_keeps_its_bonus_after_the_longest_runs(accuracy):
    counts, statistics = long_observations(HORIZON)
    expected = plain.ucbvi_q(counts, "bernstein", int(statistics.task.steps), 1.0)
    assert_allclose(plan_of(agents.UCBVI(bonus="bernstein"), statistics)[0], expected, atol=accuracy / 100)


def test_scale_is_rlberrys_factor_only_at_one_as_the_guide_says():
    visits = np.array([30.0, 100.0, 10_000.0])

    def rlberry(factor):
        return factor / np.sqrt(visits) + HORIZON / visits

    ours = np.asarray(radii.practical(visits, HORIZON))
    assert_allclose(ours, rlberry(1), rtol=1e-6)
    assert np.all(0.1 * ours < 0.9 * rlberry(0.1))
    guide = (Path(__file__).parents[1] / "docs" / "coming-from.md").read_text(encoding="utf-8")
    assert "| `bonus_scale_factor` | No equivalent, unless it is 1" in guide


def test_posteriors_keep_their_spread_after_the_longest_runs(accuracy):
    counts, statistics = long_observations()
    plans = jax.vmap(lambda key: plan_of(agents.TSDE(), statistics, key)[1])(keys(2000))
    posterior = stats.beta(1.0 + counts.paid, 1.0 + counts.visits - counts.paid)
    scores = (np.asarray(plans.info.rewards, float) - posterior.mean()) / posterior.std()
    assert_allclose(scores.mean(0), 0, atol=0.1)
    assert_allclose(scores.std(0), 1, atol=0.1)
    assert plans.converged.all() and (plans.duration == counts.t + 1).all()
    assert plans.budget[0].tolist() == (counts.visits + 1).tolist()


def test_transitions_are_drawn_rightly_from_the_sparsest_priors():
    concentration = np.r_[0.02, 0.02, np.full(98, 0.01)]
    rows = np.asarray(jax.jit(posterior.dirichlet)(jax.random.key(0), jnp.tile(concentration[:, None], 5000)), float)
    assert_allclose(rows.sum(0), 1, atol=1e-5)
    assert stats.kstest(rows[:30].sum(0), stats.beta(0.32, 0.7).cdf).pvalue > 1e-3


def test_the_least_visited_action_is_found_among_huge_counts(float64):
    visits = jnp.array([5, 3, 4, 1]) * 10**12
    assert backups.greedy(jnp.array([1.0, 1.0, 1.0, 0.0]), visits) == 1


def test_radii_of_the_largest_tables_do_not_overflow():
    n, sizes = jnp.array([1.6e7]), (2**14, 2**14 * 3)

    def all_radii(n, delta):
        formulas = radii.ucrl2(n, n, *sizes, delta), radii.kl_ucrl(n, n, *sizes, delta), radii.laplace(n, *sizes, delta)
        return formulas, radii.bernstein(0.1, n, *sizes, delta), radii.ucrl3_reward(0.1, n, *sizes, delta)

    single = jax.tree.leaves(jax.jit(all_radii)(n, 0.05))
    with jax.enable_x64(True):
        assert_allclose(single, jax.tree.leaves(jax.jit(all_radii)(np.array([1.6e7]), 0.05)), rtol=1e-5)


def test_planning_tells_rooms_of_almost_the_same_gain_apart(float64):
    # Staying in room 1 pays 1e-9 more than in room 0, and moving pays nothing: a billion plain iterations.
    p, r = np.eye(2)[[[0, 1], [1, 0]]], np.array([[0.5, 0], [0.5 + 1e-9, 0]])
    solution = jt.extended_value_iteration(p, r, 0, 0, 1e-12, max_iterations=5000)
    assert solution.converged and solution.policy.tolist() == [1, 0]
    assert_allclose(solution.gain, 0.5 + 1e-9, rtol=0, atol=1e-12)


def test_gains_that_differ_between_states_are_never_taken_for_rounding():
    p, r = np.eye(2)[[[0, 0], [1, 1]]], np.array([[0.5, 0.4], [0.509, 0.51]])
    solution = extended.iterate(lambda values: (p * values).sum(-1), r, r > 0, np.zeros((2, 2), int), 1e-4)
    assert not solution.converged and solution.policy.tolist() == [0, 1]


def test_rounding_on_a_periodic_chain_counts_as_convergence():
    rng = np.random.default_rng(0)
    p, r = np.eye(2)[:, None, ::-1], rng.random((2000, 2, 1))

    def solve(r):
        return extended.iterate(lambda u: (p * u).sum(-1), r, r > -1, jnp.zeros((2, 1), int), 0, 1000)

    solutions = jax.jit(jax.vmap(solve))(r)
    assert solutions.converged.all()
    assert_allclose(solutions.gain, r.mean((1, 2)), atol=2e-6)


def test_tucrl_on_given_observations(float64):
    # State 2 is never seen. With 2 visits to the last pair it is still hoped for; with 4000 it is not.
    for visits in 2, 4000:
        outcomes = np.zeros((1, 3, 2, 2, 3), int)
        outcomes[0, :2, :, :, :2] = np.random.default_rng(0).integers(300, 3000, (2, 2, 2, 2))
        outcomes[0, 1, 1] = [[visits, 0, 0], [0, 0, 0]]
        counts, statistics = from_outcomes(outcomes, None, STEPS)
        rewards, inner, states = plain.tucrl_sets(counts)
        gain, _, q_values = plain.evi(counts, rewards, inner, 1e-9, states=states)
        plan = plan_of(agents.TUCRL(), statistics)[1]
        assert plan.converged and (gain > 0.99) == (visits == 2)
        assert_allclose(plan.info.gain, gain, atol=counts.t**-0.5)
        assert_array_equal(plan.policy[:2], plain.greedy(q_values, counts.visits)[:2])
        values = np.asarray(plan.info.values)
        assert_allclose(plan.info.q_values[:2], rewards[:2] + [[inner(s, a, values) for a in (0, 1)] for s in (0, 1)])


@pytest.mark.parametrize("agent", [agents.RMax(m=40), agents.MBIEEB(m=40)], ids=["rmax", "mbie-eb"])
def test_a_known_pair_keeps_its_estimates(agent):
    (early, first), (late, second) = observations(400), observations(3000)
    known = early.visits >= 40
    knowledge = jax.jit(agent.plan)(plan_of(agent, first)[0], second, None)[0].knowledge
    values = np.array([1.0, 2.0, 4.0])
    assert known.any() and not known.all()
    assert_allclose(knowledge.rewards, np.where(known, early.r_hat, late.r_hat), atol=1e-6)
    assert_allclose(
        knowledge.rows.expectation(values), np.where(known, early.p_hat @ values, late.p_hat @ values), 1e-6
    )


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
        agent = agents.UCBVI(bonus=bonus, scale=scale)
        q_values, plan = plan_of(agent, statistics)
        if bonus == "practical":  # It keeps action values only if it is given some.
            q_values, _ = jax.jit(agents.UCBVI.plan)(agent, jnp.full((HORIZON, 3, 2), float(HORIZON)), statistics, None)
        expected = plain.ucbvi_q(counts, bonus, STEPS, scale)
        assert_allclose(q_values, expected, atol=1e-9)
        assert_array_equal(plan.policy, plain.greedy(expected, counts.visits))


@pytest.mark.parametrize(
    ("agent", "sample"),
    [
        (agents.PSRL(), plain.psrl_policy),
        (agents.EpisodicPSRL(), plain.episodic_psrl_policy),
        (agents.EpisodicPSRL(scale=0.6), functools.partial(plain.episodic_psrl_policy, scale=0.6)),
        (agents.RLSVI(), plain.rlsvi_policy),
        (agents.RLSVI(noise="paper", scale=0.1), functools.partial(plain.rlsvi_policy, noise="paper", scale=0.1)),
    ],
    ids=["psrl", "episodic-psrl", "episodic-psrl-scaled", "rlsvi", "rlsvi-paper"],
)
def test_sampled_policies_on_given_observations(agent, sample):
    for length in 6, 45:
        counts, statistics = observations(length, None if "average" in agent.settings else HORIZON)
        ours = jax.vmap(lambda key, seen=statistics: plan_of(agent, seen, key)[1].policy)(keys(20_000))
        rng = np.random.default_rng(0)
        assert_same_mean(ours, [sample(counts, rng) for _ in range(1500)])


def replay(agent, steps, horizon=None):
    """A step agent's state before each transition, and the action that it would choose there."""
    setting = task(horizon)
    act, update, agent_state = jax.jit(agent.act), jax.jit(agent.update), agent.init(setting)
    for t, (h, s, a, reward, next_state) in enumerate(steps):
        yield agent_state, int(act(agent_state, Observation(setting, s, h, t + 1), jax.random.key(0)))
        agent_state = update(agent_state, Transition(setting, s, h, a, reward, next_state))


def test_optimistic_q_learning_step_for_step(float64):
    steps, horizon = list(history(600)), 0.8 / 0.2
    q, lowest, visits = np.full((3, 2), horizon), np.full((3, 2), horizon), np.zeros((3, 2))
    for (_, s, a, reward, next_state), (tables, action) in zip(
        steps, replay(agents.OptimisticQLearning(discount=0.8), steps), strict=True
    ):
        assert_allclose(tables.minima[0], lowest)
        assert action == plain.greedy(lowest[s], visits[s])
        visits[s, a] += 1
        rate = (horizon + 1) / (horizon + visits[s, a])
        q[s, a] = (1 - rate) * q[s, a] + rate * (
            reward + 0.8 * lowest[next_state].max() + np.sqrt(horizon / visits[s, a])
        )
        lowest = np.minimum(lowest, q)
    assert lowest.max() < horizon


@pytest.mark.parametrize("bonus", ["practical", "hoeffding"])
def test_ucb_q_learning_step_for_step(bonus, float64):
    steps = list(history(600, HORIZON))
    q, visits = np.full((HORIZON + 1, 3, 2), float(HORIZON)), np.zeros((HORIZON, 3, 2))
    q[-1] = 0
    for (h, s, a, reward, next_state), (table, action) in zip(
        steps, replay(agents.UCBQLearning(bonus=bonus), steps, HORIZON), strict=True
    ):
        assert_allclose(table.values, q[:-1])
        assert action == plain.greedy(q[h, s], visits[h, s])
        n = visits[h, s, a] = visits[h, s, a] + 1
        extra = np.sqrt(HORIZON**3 * np.log(6 * STEPS / 0.05) / n)
        extra = min(n**-0.5 + (HORIZON - h) / n, HORIZON - h) if bonus == "practical" else extra
        q[h, s, a] += (
            (HORIZON + 1) / (HORIZON + n) * (reward + min(HORIZON, q[h + 1, next_state].max()) + extra - q[h, s, a])
        )


def test_imed_step_for_step(float64):
    steps = [(h, s, a, 0.1 + 0.7 * reward, next_state) for h, s, a, reward, next_state in history(300)]
    counts, chosen = plain.Counts(3, 2), []
    for t, (agent_state, action) in enumerate(replay(agents.IMEDRL(tolerance=1e-10), steps)):
        visits = counts.visits
        p, r = (counts.moves + 1 / 3) / (visits[..., None] + 1), (counts.paid + 0.5) / (visits + 1)
        skeleton = visits >= np.log(np.maximum(visits.max(1, keepdims=True), 1)) ** 2
        bias = plain.evi(counts, np.where(skeleton, r, -np.inf), lambda s, a, u, p=p: p[s, a] @ u, 1e-10)[1]
        assert_allclose(agent_state.bias, bias, atol=1e-8)
        assert action == plain.imed_action([step[1:] for step in steps[:t]], steps[t][1], bias, 2)
        counts.add(*steps[t])
        chosen.append(action)
    assert 0.05 < np.mean(chosen) < 0.95


def test_imed_keeps_adding_rewards_after_millions_of_visits():
    agent, setting = agents.IMEDRL(), task(None)

    def pay(agent_state, reward):
        return agent.update(agent_state, Transition(setting, 0, 0, 0, reward, 0)), None

    # As if 12 million visits had paid 0.1 or 0.8, half of them each.
    first = agent.init(setting)
    summary = RewardSummary(excess=4.2e6, rounded_away=0, least=0.1, largest=0.8)
    experience = first.experience._replace(
        counts=first.experience.counts.at[0, 0, 0].set(12 * 10**6),
        rewards=first.experience.rewards.at[0, 0, :, 0].set(list(summary)),
    )
    last, _ = jax.lax.scan(pay, first._replace(experience=experience), jnp.full(20_000, 0.8))
    assert_allclose(last.experience.r_hat[0, 0], (0.45 * 12e6 + 0.8 * 20_000) / 12_020_000, atol=1e-6)


@pytest.mark.parametrize("base", [agents.PhasedAgent, agents.PhasedAgent[int]], ids=["plain", "typed"])
def test_naming_the_type_of_the_state_is_optional(base):
    class Mine(base):
        rate: float = agents.parameter(0.5, 0, 1)
        plan = IgnoresAllowed.plan

    assert isinstance(Mine(), agents.PhasedAgent) and jax.tree.map(lambda x: 2 * x, Mine()) == Mine(rate=1)


def test_numeric_parameters_are_leaves_and_are_validated():
    for kind in agents.CATALOGUE.values():
        numeric = [field for field in dataclasses.fields(kind) if "interval" in field.metadata]
        assert len(jax.tree.leaves(kind())) == sum(field.default is not None for field in numeric)
        for field in numeric:
            for bad in -1, np.nan, "x":
                with pytest.raises(ValueError, match=field.name):
                    kind(**{field.name: bad})


@pytest.mark.parametrize("n_states", [12, 200])
def test_a_broken_stick_samples_the_dirichlet_posterior(n_states):
    counts, successors = np.array([[0, 0, 0], [3, 1, 2]]), np.array([[0, 0, 0], [5, 7, 5]])
    tables = (
        jnp.broadcast_to(table, (n_states, *table.shape))
        for table in (counts[:, None], 0.0 * counts[:, None], successors)
    )
    told = Task(jnp.ones((n_states, 2), bool), jnp.array([0.0, 1.0]), jnp.int32(9), None)
    statistics = Statistics(told, jnp.int32(9), Observations(Outcomes(*tables)))
    values = np.stack([*np.eye(n_states)[[0, 5, 7, -1]], np.ones(n_states), np.arange(n_states) / n_states])

    def sample(key):
        return jax.lax.map(posterior.transitions(key, statistics, None).expectation, values)

    ours = np.moveaxis(jax.jit(lambda keys: jax.lax.map(sample, keys))(keys(12_000 // n_states)), 1, -1).reshape(
        -1, 2, 6
    )
    rng = np.random.default_rng(0)
    for action in 0, 1:
        concentration = 1 / n_states + np.bincount(successors[action], counts[action], n_states)
        theirs = rng.dirichlet(concentration, 12_000) @ values.T
        assert_allclose(ours[:, action, 4], 1, atol=1e-6)
        for column in 0, 1, 2, 3, 5:  # Masses below float32's rounding count as 0.
            samples = (np.maximum(np.float32(sample[:, column]), 1e-6) for sample in (ours[:, action], theirs))
            assert stats.ks_2samp(*samples).pvalue > 1e-4
