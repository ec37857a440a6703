"""Policy iteration for average reward on any model (Puterman 1994, Section 9.2).

A policy may split the states into several recurrent classes, each with its own gain. So an iteration has three parts:

1. Evaluate the policy: find its gain g and its bias h.
2. If some action leads towards more gain, P g > g, take it.
3. Otherwise, among the actions that keep the gain, take any that raises the bias: r + P h - g > h.

In floating point, each "greater than" must mean "by more than rounding could explain", or ties would flip for ever.
Most of this file works out those margins.
"""

from typing import NamedTuple

from jaxtyping import Array, ArrayLike, Bool, Float, Int

from jaxrl_tab.mdp import MDP
from jaxrl_tab.planning import backups, dispatch, graph, linear, outcomes, policies, solutions
from jaxrl_tab.planning.solutions import AverageSolution, Tolerance


class _Progress(NamedTuple):
    solution: AverageSolution
    """Of the policy evaluated last."""
    next_policy: Int[Array, " S"]


class _Evaluation(NamedTuple):
    """A policy's gain and bias, and how far they can be trusted.

    Each state is judged by the states that it can reach, so that a huge reward elsewhere excuses nothing.
    """

    system: linear.Equations
    gain: Float[Array, " S"]
    bias: Float[Array, " S"]
    advantages: Float[Array, "S A"]
    """r + P h - g - h. It would be 0 for the policy's own actions, if nothing were rounded."""
    rounding: Float[Array, "S A"]
    """A bound on the rounding in computing the advantages."""
    residual: Float[Array, " S"]
    """The most by which an equation of the policy is off, in any state within reach."""
    class_error: Float[Array, " S"]
    """The same over recurrent states only, which bounds the error in their classes' gains."""
    reward_scale: Float[Array, " S"]
    """The size of the largest reward within reach."""


class _GainTest(NamedTuple):
    """What each action would do to the gain."""

    change: Float[Array, "S A"]
    """P g - g."""
    raises: Bool[Array, "S A"]
    keeps: Bool[Array, "S A"]
    """The allowed actions that lose no gain, as far as rounding lets us tell."""
    transient_error: Float[Array, ""]
    """What a transient state's gain may be off by, beyond the errors of the classes that it leads to."""


def policy_iteration(
    mdp: MDP, policy: Array, tolerance: Tolerance, max_iterations: ArrayLike, *, negligible: float | None = None
) -> AverageSolution:
    """Improve the gain wherever that is possible, and otherwise the bias, until neither improves.

    With `negligible`, a solution that has converged is final unless some improvement is so many times its rounding.
    A grid has thousands of near ties, and would otherwise settle a few with each factorisation.
    """
    xp = dispatch.namespace(mdp)

    def iterate(last: _Progress) -> _Progress:
        solution, next_policy = _evaluate_and_improve(mdp, last.next_policy, tolerance, negligible)
        return _Progress(solution._replace(iterations=last.solution.iterations + 1), next_policy)

    def proceed(last: _Progress) -> Array:
        has_changed = (last.solution.policy != last.next_policy).any()
        return has_changed & (last.solution.iterations < xp.maximum(max_iterations, 1))

    zeros = xp.zeros(mdp.n_states)
    blank = AverageSolution(
        gain=zeros,
        bias=zeros,
        q_values=xp.zeros(mdp.allowed.shape),
        policy=policy - 1,  # Anything but the first policy, so that the loop starts.
        error_bound=zeros[0],
        converged=xp.bool(False),
        iterations=xp.int32(0),
    )
    return dispatch.while_loop(proceed, iterate, _Progress(blank, policy)).solution


def _evaluate_and_improve(mdp: MDP, policy: Array, tolerance: Tolerance, negligible: float | None) -> _Progress:
    xp = dispatch.namespace(mdp)
    own = _evaluate(mdp, policy)
    gain_test = _test_gain(mdp, policy, own, tolerance)
    can_raise_gain = gain_test.raises.any()

    # The bias may be off both here and in the next state, hence the 2.
    sure_advantages, margin = own.advantages - own.rounding, 2 * _largest_here_or_next(mdp, own.residual)
    raises_bias = gain_test.keeps & (sure_advantages > margin)

    is_better = xp.where(can_raise_gain, gain_test.raises, raises_bias)
    scores = xp.where(is_better, xp.where(can_raise_gain, gain_test.change, own.advantages), -xp.inf)
    next_policy = xp.where(is_better.any(1), dispatch.argmax(scores), policy)

    solution = _certify(policy, own, gain_test, tolerance)
    if negligible is not None:
        is_final = solution.converged & ~(raises_bias & (sure_advantages > negligible * margin)).any()
        next_policy = xp.where(is_final, policy, next_policy)
    return _Progress(solution, next_policy)


def _evaluate(mdp: MDP, policy: Array) -> _Evaluation:
    xp = dispatch.namespace(mdp)
    chain = policies.induced_chain(mdp, policy)
    system = linear.equations(chain, None, strict=False)
    gain, bias = linear.gain_and_bias(system)

    advantages = mdp.mean_rewards + backups.drift(mdp, bias) - gain[:, None]
    other_terms = backups.reward_sizes(mdp) + abs(gain)[:, None]
    rounding = backups.drift_rounding(mdp, bias) + backups.mean_rounding(mdp) * other_terms

    residuals = dispatch.pick(abs(advantages) + rounding, policy)
    is_recurrent = graph.reached_from(chain, system.classes.is_root)
    in_each_state = xp.stack([residuals, xp.where(is_recurrent, residuals, 0), backups.reward_sizes(chain)[:, 0]])
    residual, class_error, reward_scale = dispatch.for_each(graph.largest_reachable(chain), in_each_state)
    return _Evaluation(system, gain, bias, advantages, rounding, residual, class_error, reward_scale)


def _test_gain(mdp: MDP, policy: Array, own: _Evaluation, tolerance: Tolerance) -> _GainTest:
    xp, system, gain = dispatch.namespace(mdp), own.system, own.gain
    # A probability of 1e-8 of moving to a better class changes the gain by less than float32 can hold. So what
    # rounding took from the gain is solved for, and kept beside it.
    remainder = system.until_settled(backups.drift(system.chain, gain)[:, 0])
    remainder_error = abs(system.until_settled(backups.drift_rounding(system.chain, gain)[:, 0]))
    change = backups.drift(mdp, gain) + backups.drift(mdp, remainder)

    margin = backups.drift_rounding(mdp, gain) + backups.next_value(mdp, remainder_error) + remainder_error[:, None]
    # Within one class the error of its gain cancels, so it counts only as far as an action changes the class.
    class_error = xp.minimum(own.class_error, solutions.acceptable_error(tolerance, own.reward_scale))
    margin += 2 * _largest_here_or_next(mdp, class_error) * _probability_of_changing_class(mdp, own)

    is_played = policy[:, None] == xp.arange(mdp.n_actions)
    return _GainTest(
        change=change,
        raises=mdp.allowed & ~is_played & (change > margin),
        keeps=mdp.allowed & (is_played | (change >= -margin)),
        transient_error=(abs(remainder) + remainder_error).max(),
    )


def _probability_of_changing_class(mdp: MDP, own: _Evaluation) -> Float[Array, "S A"]:
    """Judged by each outcome's change in gain. The least gap between two classes' gains counts as a whole change."""
    xp = dispatch.namespace(mdp)
    gaps = xp.diff(xp.sort(xp.where(own.system.classes.is_root, own.gain, xp.nan)))
    least_gap = xp.where(gaps > 0, gaps, xp.inf).min(initial=xp.inf)
    return outcomes.mean(mdp, lambda rows: xp.minimum(abs(rows.differences(own.gain)) / least_gap, 1))


def _certify(policy: Array, own: _Evaluation, gain_test: _GainTest, tolerance: Tolerance) -> AverageSolution:
    """Unless an action raises the gain, no policy's gain exceeds this one's by more than the largest advantage."""
    xp = dispatch.namespace(own.gain)
    largest_advantage = xp.where(gain_test.keeps, own.advantages + own.rounding, 0).max()
    bound = xp.maximum(own.class_error.max(), largest_advantage) + gain_test.transient_error
    bound = xp.where(gain_test.raises.any(), xp.inf, bound)
    is_each_class_accurate = (own.class_error <= solutions.acceptable_error(tolerance, own.reward_scale)).all()
    return AverageSolution(
        gain=own.gain,
        bias=own.bias,
        q_values=xp.where(gain_test.keeps, own.advantages + own.bias[:, None], -xp.inf),
        policy=policy,
        error_bound=bound,
        converged=solutions.meets(bound, tolerance, own.reward_scale.max()) & is_each_class_accurate,
        iterations=xp.int32(0),
    )


def _largest_here_or_next(mdp: MDP, errors: Array) -> Float[Array, "S A"]:
    """For each pair, the largest error of its state and of the states that it may lead to."""
    in_next_states = outcomes.reduce(mdp, "max", lambda rows: rows.at_next_state(errors), 0)
    return dispatch.namespace(mdp).maximum(in_next_states, errors[:, None])
