"""Policy iteration for average reward on any model (Puterman 1994, Section 9.2)."""

from typing import Any

from jaxtyping import Array

from jaxrl_tab.mdp import MDP
from jaxrl_tab.planning import backend, backups, graph, linear, outcomes, policies, solutions
from jaxrl_tab.planning.solutions import AverageSolution


def policy_iteration(
    mdp: MDP, policy: Array, tolerance: Any, max_iterations: Any, patience: float | None = None
) -> AverageSolution:
    """Improve the gain wherever that is possible, and otherwise the bias, until neither improves.

    With `patience`, a solution that has converged is final unless some improvement is so many times its rounding.
    A grid has thousands of near ties, and would otherwise settle a few with each factorisation.
    """
    xp = backend.namespace(mdp)

    def step(carry: tuple[AverageSolution, Array]) -> tuple[AverageSolution, Array]:
        solution, improved = _evaluate_and_improve(mdp, carry[1], tolerance, patience)
        return solution._replace(iterations=carry[0].iterations + 1), improved

    def proceed(carry: tuple[AverageSolution, Array]) -> Array:
        solution, improved = carry
        return (solution.policy != improved).any() & (solution.iterations < xp.maximum(max_iterations, 1))

    zeros, q_values = xp.zeros(mdp.n_states), xp.zeros(mdp.allowed.shape)
    unsolved = AverageSolution(zeros, zeros, q_values, policy - 1, zeros[0], xp.bool(False), xp.int32(0))
    return backend.while_loop(proceed, step, (unsolved, policy))[0]


def _evaluate_and_improve(mdp: MDP, policy: Array, tolerance: Any, patience: Any) -> tuple[AverageSolution, Array]:
    """A policy's gain, bounded against the optimum, and a better policy if there is one."""
    xp = backend.namespace(mdp)
    chain = policies.induced_chain(mdp, policy)
    system = linear.equations(chain, None, strict=False)
    gain, bias = linear.gain_and_bias(system)

    advantages = mdp.mean_rewards + backups.drift(mdp, bias) - gain[:, None]
    rounding = backups.drift_rounding(mdp, bias) + backups.mean_rounding(mdp) * (
        backups.reward_sizes(mdp) + abs(gain)[:, None]
    )
    residuals = backend.pick(abs(advantages) + rounding, policy)
    recurrent = graph.reached_from(chain, system.classes.is_root)
    # Each state is judged by what it can reach, so that a huge reward elsewhere excuses nothing.
    own = xp.stack([residuals, xp.where(recurrent, residuals, 0), backups.reward_sizes(chain)[:, 0]])
    residual, class_error, scale = backend.for_each(graph.largest_reachable(chain), own)
    acceptable = solutions.acceptable_error(tolerance, scale)

    # What rounding took from the gain is kept beside it: a leak of 1e-8 to a better class must be seen.
    remainder = system.until_settled(backups.drift(chain, gain)[:, 0])
    noise = abs(system.until_settled(backups.drift_rounding(chain, gain)[:, 0]))
    gain_change = backups.drift(mdp, gain) + backups.drift(mdp, remainder)
    # Errors in the classes' gains count only as far as an action moves chance between classes.
    steps = xp.diff(xp.sort(xp.where(system.classes.is_root, gain, xp.nan)))
    spacing = xp.where(steps > 0, steps, xp.inf).min(initial=xp.inf)
    changes_class = outcomes.mean(mdp, lambda rows: xp.minimum(abs(rows.rises(gain)) / spacing, 1))
    margin = backups.drift_rounding(mdp, gain) + backups.next_value(mdp, noise) + noise[:, None]
    margin += 2 * _here_or_next(mdp, xp.minimum(class_error, acceptable)) * changes_class
    is_played = policy[:, None] == xp.arange(mdp.n_actions)
    raises_gain = mdp.allowed & ~is_played & (gain_change > margin)
    keeps_gain = mdp.allowed & (is_played | (gain_change >= -margin))

    needed = 2 * _here_or_next(mdp, residual)
    raises_bias = keeps_gain & (advantages - rounding > needed)
    better = xp.where(raises_gain.any(), raises_gain, raises_bias)
    scores = xp.where(better, xp.where(raises_gain.any(), gain_change, advantages), -xp.inf)
    improved = xp.where(better.any(1), backend.argmax(scores), policy)

    bound = xp.maximum(class_error.max(), xp.where(keeps_gain, advantages + rounding, 0).max())
    bound = xp.where(raises_gain.any(), xp.inf, bound + (abs(remainder) + noise).max())
    q_values = xp.where(keeps_gain, advantages + bias[:, None], -xp.inf)
    converged = solutions.meets(bound, tolerance, scale.max()) & (class_error <= acceptable).all()
    if patience is not None:
        is_final = converged & ~(raises_bias & (advantages - rounding > patience * needed)).any()
        improved = xp.where(is_final, policy, improved)
    return AverageSolution(gain, bias, q_values, policy, bound, converged, xp.int32(0)), improved


def _here_or_next(mdp: MDP, errors: Array) -> Array:
    """For each pair, the largest error of its state and of the states that it may lead to."""
    xp = backend.namespace(mdp)
    ahead = outcomes.reduce(mdp, "max", lambda rows: rows.ahead(errors), 0)
    return xp.maximum(ahead, errors[:, None])
