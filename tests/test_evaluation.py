import jax
import jax.numpy as jnp
import numpy as np
import optax
import pytest
from numpy.testing import assert_allclose

import jaxrl_tab as jt
from jaxrl_tab import MDP
from tests import counting
from tests.helpers import assert_same_mean, keys, random_arrays
from tests.plain import planning as plain
from tests.planner_paths import path  # noqa: F401

pytestmark = pytest.mark.usefixtures("quick_compilation")


def problem(seed, kind, storage="sparse"):
    rng = np.random.default_rng(seed)
    p, r, allowed = random_arrays(rng, kind)
    policy = rng.random(r.shape) * allowed
    mdp = MDP.from_arrays(p, r, allowed=allowed, storage=storage, initial=rng.dirichlet(np.ones(5)))
    return mdp, p, r, policy / policy.sum(1, keepdims=True)


@pytest.mark.parametrize("storage", ["sparse", "dense"])
@pytest.mark.usefixtures("path")
def test_evaluation_and_occupancy_match_linear_algebra(storage, accuracy):
    for seed, kind in enumerate(["sparse", "periodic", "multichain"] * 3):
        mdp, p, r, mixed = problem(seed, kind, storage)
        for policy in mixed, mixed.argmax(1):
            moves, paid = plain.chain(p, r, policy)
            probabilities = mixed if policy.ndim == 2 else np.eye(2)[policy]
            gain, bias = plain.gain_and_bias(moves, paid)
            average = jt.evaluate_average(mdp, policy)
            assert average.converged
            assert_allclose(average.gain, gain, atol=2 * accuracy)
            assert_allclose(average.bias, bias - bias.min(), atol=100 * accuracy)
            assert_allclose(
                jt.evaluate_discounted(mdp, policy, 0.9).values, plain.discounted(moves, paid, 0.9), atol=20 * accuracy
            )
            assert_allclose(
                jt.stationary_distribution(mdp, policy), mdp.initial @ plain.limit_matrix(moves), atol=accuracy
            )
            shares = 0.1 * plain.discounted(moves.T, mdp.initial, 0.9)
            assert_allclose(jt.occupancy(mdp, policy, discount=0.9), shares[:, None] * probabilities, atol=accuracy)

        changing = np.array([mixed, np.eye(2)[mixed.argmax(1)], mixed])
        values = plain.finite_horizon(p, r, mdp.allowed, 3, policy=changing)
        assert_allclose(jt.evaluate_finite_horizon(mdp, changing, 3).values, values, atol=accuracy)
        assert_allclose((jt.occupancy(mdp, changing, horizon=3) * r).sum(), mdp.initial @ values[0], atol=accuracy)


def test_rollouts_follow_the_model_and_the_policy():
    mdp, p, r, policy = problem(0, "sparse")
    mdp = mdp.replace(reward_noise="bernoulli")
    states, actions, rewards = map(np.asarray, jt.rollout(mdp, policy, jax.random.key(0), 6, batch=20_000))
    assert (p[states[:, :-1], actions, states[:, 1:]] > 0).all() and mdp.allowed[states[:, :-1], actions].all()
    assert_allclose(np.unique(rewards), mdp.reward_range, rtol=1e-6)
    expected = mdp.initial @ plain.finite_horizon(p, r, mdp.allowed, 6, policy=[policy] * 6)[0]
    assert_same_mean(rewards.sum(1), [expected] * 2)
    one = jt.rollout(jt.envs.riverswim(), np.array([[1] * 6, [0] * 6, [0] * 6]), jax.random.key(1), 3)
    assert one.actions.tolist() == [1, 0, 0] and one.rewards[-1] == pytest.approx(0.005)


def test_hitting_times_and_diameters_match_brute_force(accuracy):
    for seed, kind in enumerate(["sparse", "periodic", "multichain"] * 5):
        mdp, p, _, _ = problem(seed, kind, "dense" if seed % 2 else "sparse")
        times = np.array([plain.hitting_times(p, mdp.allowed, target) for target in range(5)])
        assert_allclose([jt.hitting_times(mdp, target) for target in range(5)], times, rtol=10 * accuracy)
        assert_allclose(jt.diameter(mdp), times.max(), rtol=10 * accuracy)
        assert jt.is_communicating(mdp) == np.isfinite(times).all()


def test_the_diameters_of_tiny_models_under_vmap():
    slow = [[1 - 1e-8, 1e-8], [3e-8, 1 - 3e-8]]
    models = jt.stack([MDP.from_arrays(p, [0, 1]) for p in ([[0, 1], [1, 0]], np.eye(2), slow)])
    assert_allclose(jax.vmap(jt.diameter)(models), [1, np.inf, 1e8], rtol=1e-4)
    assert jt.diameter(MDP.from_arrays([[1]], [0])) == 0


def test_action_gaps():
    car = jt.envs.racing_car()
    assert_allclose(jt.action_gaps(car, horizon=1)[0], [[1, 0], [0, 11], [0, 0]])
    assert_allclose(jt.action_gaps(car), [[0.5, 0], [0, np.inf], [0, 0]], atol=1e-5)


@pytest.mark.parametrize(
    ("kind", "criterion"),
    [("sparse", "discounted"), ("periodic", "average"), ("multichain", "average"), ("sparse", "finite")],
)
def test_gradients_match_finite_differences(kind, criterion, float64):
    mdp, p, r, policy = problem(3, kind)
    rng, allowed = np.random.default_rng(0), mdp.allowed
    weights, inputs = rng.random(5), (p, r, np.log(policy + 0.1))

    def ours(p, r, logits):
        model = MDP.from_arrays(p, r, allowed=allowed)
        policy = jt.softmax_policy(model, logits)
        if criterion == "average":
            own = jt.evaluate_average(model, policy)
            return weights @ (jt.solve_average(model).gain + own.gain + own.bias)
        if criterion == "discounted":
            return weights @ (
                jt.solve_discounted(model, 0.9).values + jt.evaluate_discounted(model, policy, 0.9).values
            )
        return (
            weights
            @ (jt.solve_finite_horizon(model, 4).values + jt.evaluate_finite_horizon(model, policy, 4).values)[0]
        )

    def theirs(p, r, logits):
        p, policy = p / p.sum(-1, keepdims=True), np.exp(logits) * allowed
        policy /= policy.sum(1, keepdims=True)
        if criterion == "average":
            gain, bias = plain.gain_and_bias(*plain.chain(p, r, policy))
            return weights @ (plain.best_gain(p, r, allowed) + gain + bias - bias.min())
        if criterion == "discounted":
            return weights @ (plain.best_values(p, r, allowed, 0.9) + plain.discounted(*plain.chain(p, r, policy), 0.9))
        return weights @ sum(plain.finite_horizon(p, r, allowed, 4, policy=x)[0] for x in (None, [policy] * 4))

    gradients = jax.jit(jax.grad(ours, (0, 1, 2)))(*inputs)
    for index, gradient in enumerate(gradients):
        direction = rng.normal(size=gradient.shape) * (p > 0 if index == 0 else 1)
        up, down = (
            theirs(*(x + step * direction if i == index else x for i, x in enumerate(inputs))) for step in (1e-6, -1e-6)
        )
        assert_allclose((gradient * direction).sum(), (up - down) / 2e-6, rtol=1e-5, atol=1e-7)


def test_the_gradient_on_a_large_model_is_the_occupancy():
    mdp = jt.envs.garnet(jax.random.key(0), 5000, 2, 4)
    slope = jax.grad(lambda rewards: jt.solve_discounted(mdp.replace(rewards=rewards), 0.9).values[0])(mdp.rewards)
    assert_allclose((slope * mdp.rewards).sum(), jt.solve_discounted(mdp, 0.9).values[0], rtol=1e-4)
    assert_allclose(slope.sum(), 10, rtol=1e-4)


@pytest.mark.parametrize(
    ("optimizer", "options"),
    [
        (optax.adam(0.3), {"discount": 0.9}),
        (optax.sgd(1.0), {"natural": True}),
        (optax.sgd(1.0), {"natural": True, "horizon": 3}),
    ],
)
def test_policy_gradient_reaches_the_optimum_from_many_starts(optimizer, options):
    mdp, shape = jt.envs.two_state(), (3, 2, 2) if "horizon" in options else (2, 2)
    starts = jax.vmap(lambda key: jax.random.normal(key, shape))(keys(4))
    found = jax.vmap(lambda logits: jt.policy_gradient(mdp, logits, optimizer, steps=400, **options))(starts)
    # The optimum earns 1 at the first step, and 0.95 at every later one.
    best = 1 + 9 * 0.95 if "discount" in options else 1 + 2 * 0.95 if "horizon" in options else 0.95
    assert found.converged.all() and (found.objective[:, 0] < 0.99 * best).all()
    assert_allclose(found.objective[:, -1], best, rtol=1e-3)


def test_policy_gradient_compiles_once_and_keeps_the_digits_of_one_minus_discount():
    optimizer, logits = optax.sgd(1e-6), np.zeros((1, 2))

    def search(best_reward, discount):
        bandit = MDP.from_arrays([[[1], [1]]], [[0, best_reward]])
        return jt.policy_gradient(bandit, logits, optimizer, steps=1, discount=discount, natural=True)

    search(1.0, 0.9)
    with counting.compilations() as compiled:
        found = search(2.0, 0.999999)
    assert not compiled and found.converged
    # In float32, 1 - 0.999999 would be off by more than 1%.
    assert_allclose(found.objective[0], 1e6, rtol=1e-5)
    assert_allclose(found.logits, [[-1, 1]], rtol=1e-5)


def test_the_natural_gradient_is_the_fisher_preconditioned_one(float64):
    mdp, logits = jt.envs.communicating_car(), jnp.array([[0.1, -0.3], [0.5, 0.0], [0.2, 0.4]])
    plain_step, natural = (
        jt.policy_gradient(mdp, logits, optax.sgd(1.0), steps=1, discount=0.8, natural=flag).logits - logits
        for flag in (False, True)
    )
    policy = jax.nn.softmax(logits)
    fisher_product = jt.occupancy(mdp, policy, discount=0.8) * (natural - (policy * natural).sum(1, keepdims=True))
    assert_allclose(fisher_product, plain_step, atol=1e-8)
