"""Backward induction over a fixed number of steps."""

import functools
from typing import Any

import jax
from jax import lax
from jaxtyping import Array, ArrayLike, Float

from jaxrl_tab import checks
from jaxrl_tab.mdp import MDP, Staged, changing, labels, require_one, require_single
from jaxrl_tab.planning import backend, backups, linear, policies, solutions
from jaxrl_tab.planning.solutions import FiniteHorizonSolution
from jaxrl_tab.primitives import arrays, compiling


def solve_finite_horizon(
    mdp: MDP | Staged,
    horizon: int | None = None,
    *,
    terminal: Float[ArrayLike, " S"] | None = None,
    discount: Float[ArrayLike, ""] | None = None,
    tolerance: Float[ArrayLike, ""] | None = None,
) -> FiniteHorizonSolution:
    """Optimal values and an (H, S) policy for `horizon` rewards. Differentiable.

    Args:
        mdp: One model, which may be staged; use `jax.vmap` for a stack.
        horizon: The number of steps, which fixes the shapes of the result. A staged model has its own.
        terminal: The value of each state after the last step; by default 0.
        discount: In [0, 1]; by default 1.
        tolerance: As for `solve_discounted`.
    """
    return _run(mdp, None, horizon, terminal, discount, tolerance)


def evaluate_finite_horizon(
    mdp: MDP | Staged,
    policy: ArrayLike,
    horizon: int | None = None,
    *,
    terminal: Float[ArrayLike, " S"] | None = None,
    discount: Float[ArrayLike, ""] | None = None,
    tolerance: Float[ArrayLike, ""] | None = None,
) -> FiniteHorizonSolution:
    """The values of a policy: integer actions (S,) or (H, S), or probabilities (S, A) or (H, S, A).

    The other arguments are those of `solve_finite_horizon`.
    """
    policy = policies.checked(policy, mdp, checked_horizon(mdp, horizon))
    return _run(mdp, policy, horizon, terminal, discount, tolerance)


def checked_horizon(mdp: MDP | Staged, horizon: Any) -> int:
    """The horizon as an int, if the tables for it are within the limit. A staged model's may be left out."""
    model = require_episodic(mdp)
    if horizon is None and not isinstance(model, Staged):
        raise ValueError("horizon must be given, as a number of steps; only a staged model has its own")
    horizon = None if horizon is None else checks.count("horizon", horizon, high=checks.MAX_HORIZON)
    horizon = changing.horizon_of([model], horizon)
    checks.table("the action values (horizon x states x actions)", horizon, model.n_states, model.n_actions)
    return horizon


def require_episodic(mdp: MDP | Staged) -> MDP | Staged:
    """As `require_single`, for a function that also takes a staged model."""
    return require_one(mdp) if isinstance(mdp, Staged) else require_single(mdp)


def at_step(mdp: MDP | Staged, step: Any) -> MDP:
    """The model that holds at a step of the episode."""
    return mdp[step] if isinstance(mdp, Staged) else mdp


def tables(mdp: MDP | Staged) -> MDP:
    """The model whose tables broadcast against (H, S, A) ones: a staged model's stack, or the model itself."""
    return mdp.models if isinstance(mdp, Staged) else mdp


def induct(
    mdp: MDP | Staged, policy: Array | None, horizon: int, terminal: Any = None, discount: Any = None
) -> tuple[Array, Array, Array, Array]:
    """Values, action values, greedy actions and an error bound: of the policy, or with `None` of the optimum.

    Each step's level is set aside and the levels are summed pairwise, or rounding would grow with the
    square of the horizon. The level is the part that all states share, so that no state's number grows by it.
    """
    factor = 1.0 if discount is None else discount
    xp = backend.namespace(mdp, policy, terminal, discount)
    terminal = xp.zeros(mdp.n_states) if terminal is None else xp.asarray(terminal)
    all_rewards = tables(mdp).mean_rewards, backups.reward_sizes(tables(mdp))

    def step(relative: Array, h: Any) -> tuple[Array, Any]:
        model = at_step(mdp, h)
        rewards, sizes = (xp.asarray(table)[h] for table in all_rewards) if isinstance(mdp, Staged) else all_rewards
        q_values = rewards + factor * backups.next_value(model, relative)
        offered = backups.only_allowed(model, q_values)
        actions = backups.greedy(offered)
        chances = policies.probabilities(actions if policy is None else policies.at_step(policy, h), mdp.n_actions)
        values = backend.fold("add", chances * q_values)
        if policy is None:  # What a near tie loses would add up over the steps.
            values += backend.constant(backups.best(offered) - values)
        level = backend.constant(xp.clip(0, values.min(), values.max()))
        size = backend.fold("add", chances * sizes).max() + abs(relative).max()
        return values - level, (values - level, offered - level, actions, level, size)

    values, q_values, actions, levels, size = backend.scan_backwards(step, terminal, horizon)
    discounted_tails = functools.partial(backend.discounted_tails, factor=factor)
    offsets, heights = discounted_tails(levels), discounted_tails(abs(levels))
    values = xp.concatenate([values + offsets[:, None], terminal[None]])
    has_products = discount is not None or (policy is not None and not policies.is_deterministic(policy))
    per_step = (backups.mean_rounding(tables(mdp)) + 2 * has_products * arrays.machine_epsilon()) * size
    per_step += 0 if discount is None else (discount < 1) * arrays.machine_epsilon() / 2 * heights
    bound = discounted_tails(per_step).max() + arrays.machine_epsilon() * (horizon.bit_length() + 1) * heights.max()
    return values, q_values + offsets[:, None, None], actions, bound


def by_numpy(mdp: MDP | Staged, horizon: int) -> FiniteHorizonSolution:
    """The optimal solution of a model in NumPy arrays, under `host.float64`."""
    return _certified(mdp, *induct(mdp, None, horizon), None)


def _certified(
    mdp: MDP | Staged, values: Array, q_values: Array, actions: Array, bound: Array, tolerance: Any
) -> FiniteHorizonSolution:
    first_rewards = backend.pick(backups.reward_sizes(at_step(mdp, 0)), actions[0])
    scale = backend.namespace(values).maximum(abs(values).max(), first_rewards.max())
    return FiniteHorizonSolution(values, q_values, actions, bound, solutions.meets(bound, tolerance, scale))


def _run(
    mdp: MDP | Staged, policy: Any, horizon: Any, terminal: Any, discount: Any, tolerance: Any
) -> FiniteHorizonSolution:
    horizon = checked_horizon(mdp, horizon)
    if terminal is not None:
        terminal = labels.aligned_to(mdp, "terminal", terminal, "s")
        checks.shape("terminal", terminal, (mdp.n_states,))
        checks.number("terminal", terminal)
        terminal = arrays.floats(terminal)
    if discount is not None:
        checks.scalar("discount", discount, 0, 1)
        discount = arrays.floats(discount)
    if tolerance is not None:
        checks.scalar("tolerance", tolerance, 0)
    return _solve(require_episodic(mdp), policy, terminal, discount, tolerance, horizon)


@functools.partial(jax.jit, static_argnames="horizon")
def _solve(
    mdp: MDP | Staged, policy: Any, terminal: Any, discount: Any, tolerance: Any, horizon: int
) -> FiniteHorizonSolution:
    def formula(mdp: MDP | Staged, policy: Any, terminal: Any, discount: Any) -> tuple[Array, Array, Array, Array]:
        return induct(mdp, policy, horizon, terminal, discount)

    inputs = mdp, policy, terminal, discount
    fixed = lax.stop_gradient(inputs)
    solution = _certified(fixed[0], *compiling.as_one_kernel(lambda: formula(*fixed)), tolerance)
    values, q_values = linear.with_derivative(solution[:2], lambda *args: formula(*args)[:2], *inputs)
    return solution._replace(values=values, q_values=q_values, policy=solution.policy if policy is None else policy)
