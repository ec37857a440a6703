"""Iterations on relative values, for the discounted and the average criterion alike.

For any u, let d(s) = max_a [r + discount * drift(u)] - leak * u(s). The optimal gain lies between min d and
max d, and the optimal values within u + [min d, max d] / leak (MacQueen's bounds). So every method here just
shrinks the span of d. A constant added to u changes nothing, so u is kept small, and so is its rounding.
"""

from typing import Any, NamedTuple

import jax.numpy as jnp
from jax import lax
from jaxtyping import Array, Float, Int

from jaxrl_tab.mdp import MDP
from jaxrl_tab.planning import backups, linear, policies, solutions
from jaxrl_tab.planning.backups import Discount
from jaxrl_tab.planning.solutions import AverageSolution, DiscountedSolution
from jaxrl_tab.primitives import arrays, compiling

_EVEN = 8  # Numbers within this factor of each other can share one tolerance.


class Iterate(NamedTuple):
    """Relative values, with their one-step look-ahead."""

    values: Float[Array, " S"]
    advantages: Float[Array, "S A"]
    """r + discount * drift(values) - leak * values."""
    change: Float[Array, " S"]
    """d, the largest advantage."""
    policy: Int[Array, " S"]
    iterations: Int[Array, ""]


class Problem(NamedTuple):
    """A model and a criterion, with the accuracy asked for."""

    mdp: MDP
    discount: Discount | None
    """`None` for average reward."""
    tolerance: Any

    def start(self) -> Iterate:
        """The iterate with values of zero."""
        rewards = backups.only_allowed(self.mdp, self.mdp.mean_rewards)
        zeros = jnp.zeros(self.mdp.n_states)
        return Iterate(zeros, rewards, backups.best(rewards), backups.greedy(rewards), jnp.int32(0))

    def look_ahead(self, values: Array, iterations: Array) -> Iterate:
        """The iterate with these values."""
        values = _centred(values)
        advantages = backups.only_allowed(self.mdp, self._advantages(self.mdp, values))
        return Iterate(values, advantages, backups.best(advantages), backups.greedy(advantages), iterations)

    def sweep(self, start: Iterate, max_iterations: Any, policy_sweeps: int) -> Iterate:
        """Value iteration; with `policy_sweeps` cheap sweeps of each greedy policy, modified policy iteration."""
        stride = backups.APERIODICITY if self.discount is None else 1

        def step(now: Iterate) -> Iterate:
            values = now.values + stride * _centred(now.change)
            if policy_sweeps:
                chain, level = policies.induced_chain(self.mdp, now.policy), _middle(now.change)
                chain = chain.replace_unchecked(rewards=chain.mean_rewards[..., None] - level)
                # The first policies soon give way to better ones, so they get fewer sweeps.
                turns = jnp.minimum(2 * now.iterations + 2, policy_sweeps)
                values = lax.fori_loop(0, turns, lambda _, u: u + stride * self._advantages(chain, u)[:, 0], values)
            return self.look_ahead(values, now.iterations + 1)

        limit = start.iterations + max_iterations
        return compiling.while_loop(lambda now: ~self.is_settled(now) & (now.iterations < limit), step, start)

    def improve(self, start: Iterate, max_iterations: Any) -> Iterate:
        """Discounted policy iteration. Each evaluation solves for a correction, which also mends rounding."""

        def step(carry: tuple[Iterate, Array]) -> tuple[Iterate, Array]:
            now = carry[0]
            system = linear.equations(policies.induced_chain(self.mdp, now.policy), self.discount, strict=False)
            new = self.look_ahead(now.values + system.solve(_centred(now.change))[1], now.iterations + 1)
            # Comparing policies instead could cycle for ever among ties.
            gained = (new.change - arrays.pick(new.advantages, now.policy)).max() > self._rounding_floor(new)
            usable = jnp.isfinite(new.change).all()
            return compiling.select(usable, new, now), usable & (
                gained | (arrays.span(new.change) < arrays.span(now.change) / 2)
            )

        def proceed(carry: tuple[Iterate, Array]) -> Array:
            return carry[1] & ~self.is_settled(carry[0]) & (carry[0].iterations < start.iterations + max_iterations)

        return lax.while_loop(proceed, step, (start, jnp.bool(True)))[0]

    def is_settled(self, now: Iterate) -> Array:
        """Whether the target is met, or the span is mere rounding, or the numbers are not finite."""
        span = arrays.span(now.change)
        return ~((self._amplification * span / 2 > self._target(now)) & (span > self._rounding_floor(now)))

    def certify(self, now: Iterate) -> DiscountedSolution | AverageSolution:
        """The solution that an iterate gives, with a bound on its error."""
        mdp, level, tiny = self.mdp, _middle(now.change), arrays.machine_epsilon()
        # The rounding of the drift needs another pass over the model, unless a crude bound on it will do.
        crude = backups.mean_rounding(mdp) * arrays.span(now.values)
        rounding = lax.cond(
            self._amplification * crude < self._target(now) / 20,
            lambda: jnp.full(mdp.allowed.shape, crude),
            lambda: backups.drift_rounding(mdp, now.values),
        )
        rounding += backups.mean_rounding(mdp) * backups.reward_sizes(mdp)
        rounding += 0 if self.discount is None else 2 * tiny * self.discount.leak * abs(now.values)[:, None]
        above, below = (backups.best(now.advantages + sign * rounding) for sign in (1, -1))
        scale, q_values = self._scale(now), now.values[:, None] + now.advantages

        if self.discount is None:
            # Unless the span has vanished, each state's own d is the better estimate of its gain.
            uniform = jnp.maximum(above.max() - level, level - below.min())
            converged = solutions.meets(uniform, self.tolerance, scale)
            gain = jnp.where(converged, level, now.change)
            bound = jnp.where(converged, uniform, above.max() - below.min())
            # A large reward that is seldom or never repeated must not excuse an error as large as the other rewards.
            sizes = self._reward_sizes(now)
            least = jnp.where(sizes > 0, sizes, scale).min()
            converged &= solutions.meets(bound, self.tolerance, _EVEN * jnp.maximum(abs(level), least))
            q_values -= gain[:, None]
            return AverageSolution(gain, now.values, q_values, now.policy, bound, converged, now.iterations)

        q_values += self._amplification * level
        bound = self._amplification * jnp.maximum(above.max() - level, level - below.min()) + (above - below).max()
        bound = self.discount.error_bound(bound, scale)
        converged = solutions.meets(bound, self.tolerance, scale)
        return DiscountedSolution(backups.best(q_values), q_values, now.policy, bound, converged, now.iterations)

    def is_even(self, solution: Any) -> Array:
        """Whether an error that is small for the whole model is also small for each state."""
        if self.tolerance is not None:
            return solution.converged
        if self.discount is None:
            return solutions.meets(solution.error_bound, None, abs(solution.gain[0]))
        least, largest = arrays.extremes(abs(solution.values))
        return largest <= _EVEN * least

    def _advantages(self, mdp: MDP, values: Array) -> Array:
        if self.discount is None:
            return mdp.mean_rewards + backups.drift(mdp, values)
        return (
            mdp.mean_rewards + self.discount.factor * backups.drift(mdp, values) - self.discount.leak * values[:, None]
        )

    @property
    def _amplification(self) -> Any:
        """How an error in d carries over to the answer."""
        return 1.0 if self.discount is None else self.discount.factor / self.discount.leak

    def _reward_sizes(self, now: Iterate) -> Array:
        return arrays.pick(backups.reward_sizes(self.mdp), now.policy)

    def _reward_scale(self, now: Iterate) -> Array:
        return arrays.extremes(self._reward_sizes(now))[1]

    def _scale(self, now: Iterate) -> Array:
        """The size of the answer: of the values, or of the rewards that a gain averages."""
        if self.discount is None:
            return self._reward_scale(now)
        estimate = now.values + now.change + self._amplification * _middle(now.change)
        return jnp.maximum(arrays.extremes(abs(estimate))[1], self._reward_scale(now))

    def _target(self, now: Iterate) -> Array:
        # A constant added to all rewards makes the answer larger, but the choices no easier.
        spread = 2 * _EVEN * arrays.span(self._reward_sizes(now)) / (1 if self.discount is None else self.discount.leak)
        return solutions.target_error(self.tolerance, jnp.minimum(self._scale(now), spread))

    def _rounding_floor(self, now: Iterate) -> Array:
        return 2 * arrays.machine_epsilon() * (arrays.span(now.values) + self._reward_scale(now))


def _middle(values: Array) -> Array:
    return jnp.add(*arrays.extremes(values)) / 2


def _centred(values: Array) -> Array:
    return values - _middle(values)
