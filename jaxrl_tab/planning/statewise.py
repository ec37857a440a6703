"""Values that are accurate in each state, however much larger other states' values are.

The iterations in `iteration` share one offset and one stopping rule between all states, so the largest value
sets everyone's error. Here nothing is shared: a state's rounding comes only from the states that it leads to.
"""

from collections.abc import Callable
from typing import NamedTuple

import jax.numpy as jnp
from jaxtyping import Array, Bool, Float, Int

from jaxrl_tab.mdp import MDP
from jaxrl_tab.planning import backups, dispatch, graph, linear, outcomes, policies, solutions
from jaxrl_tab.planning.backups import UNDISCOUNTED, Discount
from jaxrl_tab.planning.solutions import DiscountedSolution, Tolerance
from jaxrl_tab.primitives import arrays

_PASSES = 3  # One solve and two corrections, which cube its relative error.
_BOUND_BACKUPS = 1_000  # Play that lasts longer gathers too much rounding in float32 anyway.
_SURELY_NOISE = 1e-3  # Of the largest value. A loose bound must not make us discard more than this.
_UNDERFLOWS_PER_OUTCOME = 8  # More than the operations on one outcome, each of which may lose the least normal float.
_TARGET_MARGIN = 4  # A state's error also gathers those of the states after it, so each aims this many times lower.


class Values(NamedTuple):
    """Values, with what rounding took from them, so that small differences between large values survive."""

    rounded: Float[Array, " S"]
    remainder: Float[Array, " S"]

    @classmethod
    def of(cls, values: Array) -> "Values":
        return cls(values, dispatch.namespace(values).zeros_like(values))

    def plus(self, change: Array) -> "Values":
        """The sum, by Knuth's two-sum."""
        change = change + self.remainder
        rounded = self.rounded + change
        added = rounded - self.rounded
        return Values(rounded, (self.rounded - (rounded - added)) + (change - added))


class Iterate(NamedTuple):
    """Values, and what one backup makes of them."""

    values: Values
    advantages: Float[Array, "S A"]
    rounding: Float[Array, "S A"]
    """A bound on the rounding in the advantages."""
    iterations: Int[Array, ""]


class _Improving(NamedTuple):
    reached: Iterate
    next_policy: Int[Array, " S"]
    evaluations_left: Int[Array, ""]


class _Bounding(NamedTuple):
    sums: Float[Array, " S"]
    """The most error that each state can gather in `n_backups` steps."""
    bound: Float[Array, ""]
    """On what any state can gather in all."""
    n_backups: Int[Array, ""]


def advantages(mdp: MDP, discount: Discount, values: Values) -> Float[Array, "S A"]:
    """r + discount * P @ values - values."""
    drift = outcomes.mean(mdp, lambda rows: rows.differences(values.rounded) + rows.differences(values.remainder))
    return mdp.mean_rewards + discount.factor * drift - discount.one_minus_discount * values.rounded[:, None]


def rounding(mdp: MDP, discount: Discount, values: Values) -> Float[Array, "S A"]:
    """A bound on the rounding in `advantages`, the model's own included."""
    size, machine_epsilon = abs(values.rounded)[:, None], arrays.machine_epsilon()
    of_terms = backups.drift_rounding(mdp, values.rounded) + backups.mean_rounding(mdp) * backups.reward_sizes(mdp)
    return of_terms + 2 * machine_epsilon * (discount.one_minus_discount + machine_epsilon) * size


def underflow(mdp: MDP) -> float:
    """How much of an advantage may be lost where its terms are too small for the active precision."""
    n_outcomes = sum(rows.probabilities.shape[-1] for rows in outcomes.all_rows(mdp))
    return _UNDERFLOWS_PER_OUTCOME * n_outcomes * float(jnp.finfo(jnp.result_type(float)).tiny)


def error_rewards(advantages: Array, rounding: Array, policy: Array) -> Float[Array, "S A"]:
    """Rewards whose optimal value bounds the error of some values, and of the `policy` against them.

    Any policy earns the values plus its expected sum of advantages. So no policy earns much more than the values unless
    some advantages are positive, and this one earns little less unless its own are negative.
    """
    xp = dispatch.namespace(advantages)
    is_played = policy[:, None] == xp.arange(advantages.shape[1])
    return xp.where(is_played, abs(advantages), advantages) + rounding


def discounted_values(chain: MDP, discount: Discount) -> Values:
    """A chain's values under a discount. Differentiable."""
    system = linear.discounted_equations(chain, discount)

    def solve(rewards: Array) -> Array:
        offset, relative = system.solve(rewards)
        return offset / discount.one_minus_discount + relative

    return _refined(chain, discount, solve, _PASSES)


def total_values(chain: MDP, ended: Bool[Array, " S"]) -> Values:
    """A chain's sum of rewards until it has `ended`, as it must be sure to. Differentiable."""
    system = linear.equations(chain, UNDISCOUNTED, classes=graph.Classes.of_absorbing(ended), strict=False)
    # No discount limits the conditioning, so float32 needs twice the passes.
    return _refined(chain, UNDISCOUNTED, system.until_settled, _PASSES if dispatch.is_numpy(chain) else 2 * _PASSES)


def _refined(chain: MDP, discount: Discount, solve: Callable[[Array], Array], passes: int) -> Values:
    """Iterative refinement: solve for what the values so far leave unexplained."""

    def correct(values: Values) -> Values:
        return values.plus(solve(advantages(chain, discount, values)[:, 0]))

    passes = passes if linear.is_direct(chain) else 1  # GMRES is itself a refinement.
    return dispatch.repeat(correct, Values.of(dispatch.namespace(chain).zeros(chain.n_states)), passes)


def without_noise(values: Array, error: Array) -> Values:
    """The values, with 0 for those that are lost in an error. Value iteration would be slow to forget them."""
    noise = jnp.minimum(error, _SURELY_NOISE * abs(values).max())
    return Values.of(jnp.where(abs(values) > noise, values, 0))


class Problem(NamedTuple):
    """A discounted model, with the accuracy asked for."""

    mdp: MDP
    discount: Discount
    tolerance: Tolerance

    def by_value_iteration(self, start: Values, max_iterations: Array | int) -> DiscountedSolution:
        """Value iteration."""
        return self._certify(self._iterate(self._look_ahead(start, jnp.int32(0)), max_iterations))

    def iterated(self, start: Values, max_iterations: Array | int) -> Values:
        """The values that `by_value_iteration` reaches. With no bound to find, this also works without a discount."""
        return self._iterate(self._look_ahead(start, jnp.int32(0)), max_iterations).values

    def by_policy_iteration(
        self, policy: Array, max_evaluations: Array | int, extra_backups: int
    ) -> DiscountedSolution:
        """Policy iteration. The `extra_backups` after each evaluation carry its news further than one step."""
        xp = dispatch.namespace(self.mdp)

        def improve(last: _Improving) -> _Improving:
            values = discounted_values(policies.induced_chain(self.mdp, last.next_policy), self.discount)
            now = self._look_ahead(values, last.reached.iterations + 1)
            now = self._iterate(now, extra_backups) if extra_backups else now
            improved = backups.greedy(now.advantages)
            is_finished = self._is_settled(now) | (improved == last.next_policy).all()
            return _Improving(now, improved, evaluations_left=xp.where(is_finished, 0, last.evaluations_left - 1))

        zeros = xp.zeros(self.mdp.allowed.shape)
        blank = Iterate(Values.of(zeros[:, 0]), advantages=zeros, rounding=zeros, iterations=xp.int32(0))
        start = _Improving(blank, policy, evaluations_left=xp.int32(max_evaluations))
        return self._certify(dispatch.while_loop(lambda last: last.evaluations_left > 0, improve, start).reached)

    def _look_ahead(self, values: Values, iterations: Array) -> Iterate:
        of_allowed = backups.only_allowed(self.mdp, advantages(self.mdp, self.discount, values))
        return Iterate(values, of_allowed, rounding(self.mdp, self.discount, values), iterations)

    def _iterate(self, start: Iterate, max_iterations: Array | int) -> Iterate:
        def back_up(now: Iterate) -> Iterate:
            change = backups.APERIODICITY * backups.best(now.advantages)
            return self._look_ahead(now.values.plus(change), now.iterations + 1)

        def proceed(now: Iterate) -> Array:
            return (now.iterations < start.iterations + max_iterations) & ~self._is_settled(now)

        return dispatch.while_loop(proceed, back_up, start)

    def _is_settled(self, now: Iterate) -> Bool[Array, ""]:
        """Whether no state's equation is off by more than rounding and its own share of the target."""
        target_for_value = solutions.target_error(self.tolerance, abs(now.values.rounded) / _TARGET_MARGIN)
        target = target_for_value * self.discount.one_minus_discount + underflow(self.mdp)
        least, most = (backups.best(now.advantages + sign * 2 * now.rounding) for sign in (-1, 1))
        return ~((least > target) | (most < -target)).any()

    def _bound_on_sum(self, errors: Float[Array, "S A"], wanted: Array) -> Array:
        """A bound on the discounted sum of `errors` under any policy, tightened by backups until it is as wanted.

        The first is the largest error for ever, which is far too much if play soon ends.
        """
        xp, factor = dispatch.namespace(self.mdp), self.discount.factor
        one_minus_discount = self.discount.one_minus_discount

        def tighten(last: _Bounding) -> _Bounding:
            sums = backups.best(errors + factor * backups.next_value(self.mdp, last.sums))
            growth = (sums - last.sums + backups.mean_rounding(self.mdp) * sums).max()
            return _Bounding(sums, sums.max() + growth * factor / one_minus_discount, last.n_backups + 1)

        def proceed(last: _Bounding) -> Array:
            return (last.bound > wanted) & (last.sums.max() < wanted) & (last.n_backups < _BOUND_BACKUPS)

        start = _Bounding(xp.zeros(self.mdp.n_states), backups.best(errors).max() / one_minus_discount, xp.int32(0))
        return dispatch.while_loop(proceed, tighten, start).bound

    def _certify(self, now: Iterate) -> DiscountedSolution:
        xp = dispatch.namespace(self.mdp)
        policy, values = backups.greedy(now.advantages), now.values.rounded
        scale = xp.maximum(abs(values), dispatch.pick(backups.reward_sizes(self.mdp), policy)).max()
        wanted = solutions.acceptable_error(self.tolerance, scale) / 2  # The other half is for the values' rounding.
        errors = error_rewards(now.advantages, now.rounding, policy)
        bound = self.discount.error_bound(self._bound_on_sum(errors, wanted), scale)
        converged = solutions.meets(bound, self.tolerance, scale) & self._is_settled(now)
        # Not values + advantages, in which a small action value would drown beside a large best one.
        q_values = backups.discounted_q_values(self.mdp, self.discount, values)
        return DiscountedSolution(values, q_values, policy, bound, converged, now.iterations)
