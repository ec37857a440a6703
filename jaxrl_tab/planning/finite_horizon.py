"""Backward induction over a fixed number of steps."""

import functools
from typing import NamedTuple

import jax
from jax import lax
from jaxtyping import Array, ArrayLike, Float, Int

from jaxrl_tab import checks
from jaxrl_tab.mdp import MDP, Staged, changing, labels, require_one, require_single
from jaxrl_tab.planning import backups, dispatch, linear, policies, solutions
from jaxrl_tab.planning.solutions import FiniteHorizonSolution, Tolerance
from jaxrl_tab.primitives import arrays, compiling


def solve_finite_horizon(
    mdp: MDP | Staged,
    horizon: int | None = None,
    *,
    terminal: Float[ArrayLike, " S"] | None = None,
    discount: Float[ArrayLike, ""] | None = None,
    tolerance: Float[ArrayLike, ""] | None = None,
) -> FiniteHorizonSolution:
    """Find the largest expected sum of the next `horizon` rewards, and a policy for each step that earns it.

    Backward induction ([Puterman 1994](https://doi.org/10.1002/9780470316887), Chapter 4) starts from V_H = terminal:

        V_h(s) = max_a [r(s, a) + discount * sum_s' P(s' | s, a) V_{h+1}(s')]

    `jax.grad` goes through `values` and `q_values`.

    Args:
        mdp: One model, which may be staged; use `jax.vmap` for a stack.
        horizon: The number of steps, which fixes the shapes of the result. A staged model has its own.
        terminal: The value of each state after the last step; by default 0.
        discount: In [0, 1]; by default 1.
        tolerance: As for `solve_discounted`.

    Returns:
        The optimal values and a policy, with the first step first.

    Raises:
        ValueError: If the horizon is missing or differs from a staged model's, or an argument is out of range.

    Examples:
        >>> solution = jt.solve_finite_horizon(jt.envs.racing_car(), 2)
        >>> print(solution.values[0], solution.policy[0])  # Drive fast when cool, and slowly when warm.
        [3.5 2.5 0. ] [1 0 0]
    """
    return _check_and_solve(mdp, None, horizon, terminal=terminal, discount=discount, tolerance=tolerance)


def evaluate_finite_horizon(
    mdp: MDP | Staged,
    policy: ArrayLike,
    horizon: int | None = None,
    *,
    terminal: Float[ArrayLike, " S"] | None = None,
    discount: Float[ArrayLike, ""] | None = None,
    tolerance: Float[ArrayLike, ""] | None = None,
) -> FiniteHorizonSolution:
    """Find a policy's expected sum of the next `horizon` rewards.

        V_h(s) = sum_a policy_h(a | s) [r(s, a) + discount * sum_s' P(s' | s, a) V_{h+1}(s')]

    `jax.grad` goes through `values` and `q_values`.

    Args:
        mdp: One model, which may be staged; use `jax.vmap` for a stack.
        policy: Integer actions (S,) or (H, S), or probabilities (S, A) or (H, S, A).
        horizon: The number of steps. A staged model has its own.
        terminal: The value of each state after the last step; by default 0.
        discount: In [0, 1]; by default 1.
        tolerance: As for `solve_discounted`.

    Returns:
        The policy's values, with the first step first.

    Raises:
        ValueError: If the policy does not fit the model or plays an action that is not allowed, or another argument is
            out of range.

    Examples:
        >>> always_fast = np.ones((2, 3), int)
        >>> print(jt.evaluate_finite_horizon(jt.envs.racing_car(), always_fast, 2).values[0])
        [ -2. -10.   0.]
    """
    policy = policies.checked(policy, mdp, checked_horizon(mdp, horizon))
    return _check_and_solve(mdp, policy, horizon, terminal=terminal, discount=discount, tolerance=tolerance)


def checked_horizon(mdp: MDP | Staged, horizon: int | None) -> int:
    """The horizon as an int, if the tables for it are within the limit. A staged model's may be left out."""
    model = require_episodic(mdp)
    if horizon is None and not isinstance(model, Staged):
        raise ValueError("horizon must be given, as a number of steps; only a staged model has its own")
    horizon = None if horizon is None else checks.count("horizon", horizon, high=checks.MAX_HORIZON)
    horizon = changing.horizon_of([model], horizon)
    assert horizon is not None
    checks.table("the action values (horizon x states x actions)", horizon, model.n_states, model.n_actions)
    return horizon


def require_episodic(mdp: MDP | Staged) -> MDP | Staged:
    """As `require_single`, for a function that also takes a staged model."""
    return require_one(mdp) if isinstance(mdp, Staged) else require_single(mdp)


def at_step(mdp: MDP | Staged, step: Array | int) -> MDP:
    """The model that holds at a step of the episode."""
    return mdp[step] if isinstance(mdp, Staged) else mdp


def tables(mdp: MDP | Staged) -> MDP:
    """The model whose tables broadcast against (H, S, A) ones: a staged model's stack, or the model itself."""
    return mdp.models if isinstance(mdp, Staged) else mdp


class Induced(NamedTuple):
    """What `induct` finds."""

    values: Float[Array, "H+1 S"]
    q_values: Float[Array, "H S A"]
    greedy_actions: Int[Array, "H S"]
    error_bound: Float[Array, ""]


class _Backup(NamedTuple):
    """One step of the induction. Its values leave out its own level, and those of the later steps."""

    values: Float[Array, " S"]
    q_values: Float[Array, "S A"]
    greedy_actions: Int[Array, " S"]
    level: Float[Array, ""]
    size: Float[Array, ""]
    """Of the numbers that were added, which sets their rounding."""


def induct(
    mdp: MDP | Staged, policy: Array | None, horizon: int, terminal: Array | None = None, discount: Array | None = None
) -> Induced:
    """Backward induction for a policy, or with `None` for the optimum.

    Values grow with the steps left, and so does each step's rounding: in all, with the square of the horizon. So each
    step sets aside its *level*, the part of the values that all states share, and the levels are summed pairwise.
    """
    factor = 1.0 if discount is None else discount
    xp = dispatch.namespace(mdp, policy, terminal, discount)
    last_values = xp.zeros(mdp.n_states) if terminal is None else xp.asarray(terminal)
    all_rewards = tables(mdp).mean_rewards, backups.reward_sizes(tables(mdp))

    def back_up(next_values: Array, h: Array | int) -> tuple[Array, _Backup]:
        model = at_step(mdp, h)
        rewards, sizes = (xp.asarray(table)[h] for table in all_rewards) if isinstance(mdp, Staged) else all_rewards
        q_values = rewards + factor * backups.next_value(model, next_values)
        allowed_q_values = backups.only_allowed(model, q_values)
        actions = backups.greedy(allowed_q_values)
        weights = policies.probabilities(actions if policy is None else policies.at_step(policy, h), mdp.n_actions)
        values = dispatch.fold("add", weights * q_values)
        if policy is None:  # What a near tie loses would add up over the steps.
            values += dispatch.stop_gradient(backups.best(allowed_q_values) - values)
        # Of the numbers between the least and the largest value, the nearest to 0: so no state's number grows by it.
        level = dispatch.stop_gradient(xp.clip(0, values.min(), values.max()))
        size = dispatch.fold("add", weights * sizes).max() + abs(next_values).max()
        return values - level, _Backup(values - level, allowed_q_values - level, actions, level, size)

    steps = dispatch.scan_backwards(back_up, last_values, horizon)
    offsets = dispatch.discounted_tails(steps.level, factor)
    has_products = discount is not None or (policy is not None and not policies.is_deterministic(policy))
    return Induced(
        values=xp.concatenate([steps.values + offsets[:, None], last_values[None]]),
        q_values=steps.q_values + offsets[:, None, None],
        greedy_actions=steps.greedy_actions,
        error_bound=_rounding(mdp, steps, discount, has_products),
    )


def _rounding(mdp: MDP | Staged, steps: _Backup, discount: Array | None, has_products: bool) -> Float[Array, ""]:
    """A bound on the rounding of all the steps. With `has_products`, they multiplied by a discount or a policy."""
    factor, machine_epsilon = 1.0 if discount is None else discount, arrays.machine_epsilon()
    offset_sizes = dispatch.discounted_tails(abs(steps.level), factor)
    per_step = (backups.mean_rounding(tables(mdp)) + 2 * has_products * machine_epsilon) * steps.size
    if discount is not None:  # A discount below 1 was itself rounded.
        per_step += (discount < 1) * machine_epsilon / 2 * offset_sizes
    additions = len(steps.level).bit_length() + 1  # The depth of the pairwise sum, and adding it to the values.
    return dispatch.discounted_tails(per_step, factor).max() + machine_epsilon * additions * offset_sizes.max()


def by_numpy(mdp: MDP | Staged, horizon: int) -> FiniteHorizonSolution:
    """The optimal solution of a model in NumPy arrays, under `host.float64`."""
    return _certified(mdp, induct(mdp, None, horizon), tolerance=None)


def _certified(mdp: MDP | Staged, found: Induced, tolerance: Tolerance) -> FiniteHorizonSolution:
    first_rewards = dispatch.pick(backups.reward_sizes(at_step(mdp, 0)), found.greedy_actions[0])
    scale = dispatch.namespace(found.values).maximum(abs(found.values).max(), first_rewards.max())
    converged = solutions.meets(found.error_bound, tolerance, scale)
    return FiniteHorizonSolution(found.values, found.q_values, found.greedy_actions, found.error_bound, converged)


def _check_and_solve(
    mdp: MDP | Staged,
    policy: Array | None,
    horizon: int | None,
    *,
    terminal: ArrayLike | None,
    discount: ArrayLike | None,
    tolerance: Tolerance,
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
    mdp: MDP | Staged,
    policy: Array | None,
    terminal: Array | None,
    discount: Array | None,
    tolerance: Tolerance,
    horizon: int,
) -> FiniteHorizonSolution:
    def differentiable(
        mdp: MDP | Staged, policy: Array | None, terminal: Array | None, discount: Array | None
    ) -> tuple[Array, Array]:
        found = induct(mdp, policy, horizon, terminal, discount)
        return found.values, found.q_values

    # One kernel is fast but cannot be differentiated, so derivatives come from a second, plain induction.
    fixed_mdp, fixed_policy, fixed_terminal, fixed_discount = lax.stop_gradient((mdp, policy, terminal, discount))
    found = compiling.as_one_kernel(lambda: induct(fixed_mdp, fixed_policy, horizon, fixed_terminal, fixed_discount))
    solution = _certified(fixed_mdp, found, tolerance)
    values, q_values = linear.with_derivative(
        (found.values, found.q_values), differentiable, mdp, policy, terminal, discount
    )
    return solution._replace(values=values, q_values=q_values, policy=solution.policy if policy is None else policy)
