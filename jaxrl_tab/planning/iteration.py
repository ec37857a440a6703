"""Value iteration and its relatives, on relative values, for the discounted and the average criterion alike.

For any values u, one backup would change state s by

    d(s) = max_a [r + discount * (P u - u)] - (1 - discount) * u(s).

The optimal gain lies between min d and max d, and the optimal discounted values lie within
u + [min d, max d] / (1 - discount). These are MacQueen's bounds. So every method here just shrinks the span of d.
A constant added to u changes nothing, so u is kept centred on zero, where its rounding is least.
"""

from typing import NamedTuple

import jax.numpy as jnp
from jax import lax
from jaxtyping import Array, Bool, Float, Int

from jaxrl_tab.mdp import MDP
from jaxrl_tab.planning import backups, linear, policies, solutions
from jaxrl_tab.planning.backups import Discount
from jaxrl_tab.planning.solutions import AverageSolution, DiscountedSolution, Tolerance
from jaxrl_tab.primitives import arrays, compiling

Solution = AverageSolution | DiscountedSolution

_SIMILAR_SIZE = 8  # Numbers within this factor of each other can share one tolerance.
_FAR_BELOW_TARGET = 20  # A bound on rounding that is this many times smaller than the target is not worth tightening.


class Iterate(NamedTuple):
    """Relative values u, and what one backup makes of them."""

    values: Float[Array, " S"]
    advantages: Float[Array, "S A"]
    """Each action's backup, less u."""
    change: Float[Array, " S"]
    """d, the largest advantage."""
    policy: Int[Array, " S"]
    """The greedy actions."""
    iterations: Int[Array, ""]


class _Improving(NamedTuple):
    reached: Iterate
    is_making_progress: Bool[Array, ""]


class Problem(NamedTuple):
    """A model and a criterion, with the accuracy asked for."""

    mdp: MDP
    discount: Discount | None
    """`None` for average reward."""
    tolerance: Tolerance

    def start(self) -> Iterate:
        """The iterate with values of zero."""
        rewards = backups.only_allowed(self.mdp, self.mdp.mean_rewards)
        zeros = jnp.zeros(self.mdp.n_states)
        return Iterate(zeros, rewards, backups.best(rewards), backups.greedy(rewards), iterations=jnp.int32(0))

    def look_ahead(self, values: Array, iterations: Array) -> Iterate:
        """The iterate with these values."""
        values = _centred(values)
        advantages = backups.only_allowed(self.mdp, self._advantages(self.mdp, values))
        return Iterate(values, advantages, backups.best(advantages), backups.greedy(advantages), iterations)

    def value_iteration(self, start: Iterate, max_iterations: Array | int, policy_backups: int) -> Iterate:
        """Value iteration; or with `policy_backups` cheap backups of each greedy policy, modified policy iteration."""
        step_size = backups.APERIODICITY if self.discount is None else 1

        def iterate(now: Iterate) -> Iterate:
            values = now.values + step_size * _centred(now.change)
            if policy_backups:
                # The level that all states gain is taken off the rewards, so that the values stay centred.
                chain, level = policies.induced_chain(self.mdp, now.policy), _middle(now.change)
                chain = chain.replace_unchecked(rewards=chain.mean_rewards[..., None] - level)
                # The first policies soon give way to better ones, so they get fewer backups.
                count = jnp.minimum(2 * now.iterations + 2, policy_backups)
                values = lax.fori_loop(0, count, lambda _, u: u + step_size * self._advantages(chain, u)[:, 0], values)
            return self.look_ahead(values, now.iterations + 1)

        limit = start.iterations + max_iterations
        return compiling.while_loop(lambda now: ~self.is_settled(now) & (now.iterations < limit), iterate, start)

    def policy_iteration(self, start: Iterate, max_iterations: Array | int) -> Iterate:
        """Discounted policy iteration. Each evaluation solves for a correction, which also mends rounding."""

        def iterate(last: _Improving) -> _Improving:
            old = last.reached
            system = linear.equations(policies.induced_chain(self.mdp, old.policy), self.discount, strict=False)
            new = self.look_ahead(old.values + system.solve(_centred(old.change)).relative, old.iterations + 1)
            # Comparing policies instead could cycle for ever among ties.
            has_improved = (new.change - arrays.pick(new.advantages, old.policy)).max() > self._rounding_floor(new)
            has_halved = arrays.span(new.change) < arrays.span(old.change) / 2
            is_finite = jnp.isfinite(new.change).all()
            return _Improving(compiling.select(is_finite, new, old), is_finite & (has_improved | has_halved))

        def proceed(last: _Improving) -> Array:
            is_within_cap = last.reached.iterations < start.iterations + max_iterations
            return last.is_making_progress & ~self.is_settled(last.reached) & is_within_cap

        return lax.while_loop(proceed, iterate, _Improving(start, is_making_progress=jnp.bool(True))).reached

    def is_settled(self, now: Iterate) -> Bool[Array, ""]:
        """Whether the target is met, or the span is mere rounding, or the numbers are not finite."""
        span = arrays.span(now.change)
        return ~((self._amplification * span / 2 > self._target(now)) & (span > self._rounding_floor(now)))

    def certify(self, now: Iterate) -> Solution:
        """The solution that an iterate gives, with a bound on its error."""
        level, rounding, scale = _middle(now.change), self._rounding(now), self._scale(now)
        # The exact d lies between these two, and nowhere further from the level than the deviation.
        above, below = (backups.best(now.advantages + sign * rounding) for sign in (1, -1))
        deviation = jnp.maximum(above.max() - level, level - below.min())
        q_values = now.values[:, None] + now.advantages

        if self.discount is None:
            # Unless the span has vanished, each state's own d is the better estimate of its gain.
            converged = solutions.meets(deviation, self.tolerance, scale)
            gain = jnp.where(converged, level, now.change)
            bound = jnp.where(converged, deviation, above.max() - below.min())
            # A large reward that is seldom or never repeated must not excuse an error as large as the other rewards.
            sizes = self._reward_sizes(now)
            least_reward = jnp.where(sizes > 0, sizes, scale).min()
            converged &= solutions.meets(bound, self.tolerance, _SIMILAR_SIZE * jnp.maximum(abs(level), least_reward))
            q_values -= gain[:, None]
            return AverageSolution(gain, now.values, q_values, now.policy, bound, converged, now.iterations)

        q_values += self._amplification * level
        bound = self.discount.error_bound(self._amplification * deviation + (above - below).max(), scale)
        converged = solutions.meets(bound, self.tolerance, scale)
        return DiscountedSolution(backups.best(q_values), q_values, now.policy, bound, converged, now.iterations)

    def suits_each_state(self, solution: Solution) -> Bool[Array, ""]:
        """Whether an error that is small for the whole model is also small beside each state's own answer."""
        if self.tolerance is not None:
            return solution.converged
        if isinstance(solution, AverageSolution):
            return solutions.meets(solution.error_bound, None, abs(solution.gain[0]))
        least, largest = arrays.extremes(abs(solution.values))
        return largest <= _SIMILAR_SIZE * least

    def _advantages(self, mdp: MDP, values: Array) -> Float[Array, "S A"]:
        if self.discount is None:
            return mdp.mean_rewards + backups.drift(mdp, values)
        factor, one_minus_discount = self.discount.factor, self.discount.one_minus_discount
        return mdp.mean_rewards + factor * backups.drift(mdp, values) - one_minus_discount * values[:, None]

    def _rounding(self, now: Iterate) -> Float[Array, "S A"]:
        """A bound on the rounding in the advantages."""
        # That of the drift needs another pass over the model, unless a crude bound on it will do.
        crude = backups.mean_rounding(self.mdp) * arrays.span(now.values)
        rounding = lax.cond(
            self._amplification * crude < self._target(now) / _FAR_BELOW_TARGET,
            lambda: jnp.full(self.mdp.allowed.shape, crude),
            lambda: backups.drift_rounding(self.mdp, now.values),
        )
        rounding += backups.mean_rounding(self.mdp) * backups.reward_sizes(self.mdp)
        if self.discount is None:
            return rounding
        return rounding + 2 * arrays.machine_epsilon() * self.discount.one_minus_discount * abs(now.values)[:, None]

    @property
    def _amplification(self) -> Array | float:
        """How an error in d carries over to the answer."""
        return 1.0 if self.discount is None else self.discount.factor / self.discount.one_minus_discount

    def _reward_sizes(self, now: Iterate) -> Float[Array, " S"]:
        return arrays.pick(backups.reward_sizes(self.mdp), now.policy)

    def _reward_scale(self, now: Iterate) -> Array:
        return _largest(self._reward_sizes(now))

    def _scale(self, now: Iterate) -> Array:
        """The size of the answer: of the values, or of the rewards that a gain averages."""
        if self.discount is None:
            return self._reward_scale(now)
        estimate = now.values + now.change + self._amplification * _middle(now.change)
        return jnp.maximum(_largest(abs(estimate)), self._reward_scale(now))

    def _target(self, now: Iterate) -> Array:
        # A constant added to all rewards makes the answer larger, but the choices no easier. So the scale counts only
        # up to some multiple of what the differences between rewards can add up to.
        one_minus_discount = 1 if self.discount is None else self.discount.one_minus_discount
        spread = 2 * _SIMILAR_SIZE * arrays.span(self._reward_sizes(now)) / one_minus_discount
        return solutions.target_error(self.tolerance, jnp.minimum(self._scale(now), spread))

    def _rounding_floor(self, now: Iterate) -> Array:
        """The span of d below which further iterations only stir the rounding."""
        return 2 * arrays.machine_epsilon() * (arrays.span(now.values) + self._reward_scale(now))


def _largest(values: Array) -> Array:
    return arrays.extremes(values)[1]


def _middle(values: Array) -> Array:
    return jnp.add(*arrays.extremes(values)) / 2


def _centred(values: Array) -> Array:
    return values - _middle(values)
