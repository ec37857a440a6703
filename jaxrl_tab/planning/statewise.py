"""Values that are accurate in each state, however much larger other states' values are.

The iterations in `iteration` share one offset and one stopping rule between all states, so the largest value
sets everyone's error. Here nothing is shared: a state's rounding comes only from the states that it leads to.
"""

from collections.abc import Callable
from typing import Any, NamedTuple

import jax.numpy as jnp
from jaxtyping import Array, Bool, Float, Int

from jaxrl_tab.mdp import MDP
from jaxrl_tab.planning import backend, backups, graph, linear, outcomes, policies, solutions
from jaxrl_tab.planning.backups import UNDISCOUNTED, Discount
from jaxrl_tab.planning.solutions import DiscountedSolution
from jaxrl_tab.primitives import arrays

_PASSES = 3  # One solve and two corrections, which cube its relative error.
_BOUND_SWEEPS = 1_000  # Play that lasts longer gathers too much rounding in float32 anyway.
_SURELY_NOISE = 1e-3  # Of the largest value. A loose bound must not make us discard more than this.


class Values(NamedTuple):
    """Values, with what rounding took from them, so that small differences between large values survive."""

    rounded: Float[Array, " S"]
    remainder: Float[Array, " S"]

    @classmethod
    def of(cls, values: Array) -> "Values":
        return cls(values, backend.namespace(values).zeros_like(values))

    def plus(self, change: Array) -> "Values":
        """The sum, by Knuth's two-sum."""
        change = change + self.remainder
        rounded = self.rounded + change
        added = rounded - self.rounded
        return Values(rounded, (self.rounded - (rounded - added)) + (change - added))


class Iterate(NamedTuple):
    """Values, with their one-step look-ahead."""

    values: Values
    advantages: Float[Array, "S A"]
    rounding: Float[Array, "S A"]
    iterations: Int[Array, ""]


class _Round(NamedTuple):
    reached: Iterate
    policy: Int[Array, " S"]
    evaluations_left: Int[Array, ""]


def advantages(mdp: MDP, discount: Discount, values: Values) -> Float[Array, "S A"]:
    """r + discount * P @ values - values."""
    drift = outcomes.mean(mdp, lambda rows: rows.rises(values.rounded) + rows.rises(values.remainder))
    return mdp.mean_rewards + discount.factor * drift - discount.leak * values.rounded[:, None]


def rounding(mdp: MDP, discount: Discount, values: Values) -> Float[Array, "S A"]:
    """A bound on the rounding in `advantages`, the model's own included."""
    size, epsilon = abs(values.rounded)[:, None], arrays.machine_epsilon()
    of_terms = backups.drift_rounding(mdp, values.rounded) + backups.mean_rounding(mdp) * backups.reward_sizes(mdp)
    return of_terms + 2 * epsilon * (discount.leak + epsilon) * size


def underflow(mdp: MDP) -> float:
    """How much of an advantage may be lost where its terms are too small for the active precision."""
    return (
        8
        * sum(rows.probabilities.shape[-1] for rows in outcomes.all_rows(mdp))
        * float(jnp.finfo(jnp.result_type(float)).tiny)
    )


def slack(advantages: Array, rounding: Array, policy: Array) -> Float[Array, "S A"]:
    """Rewards whose optimal value bounds the error of some values, and of the `policy` against them.

    Any policy earns the values plus its expected sum of advantages.
    """
    xp = backend.namespace(advantages)
    is_played = policy[:, None] == xp.arange(advantages.shape[1])
    return xp.where(is_played, abs(advantages), advantages) + rounding


def discounted_values(chain: MDP, discount: Discount) -> Values:
    """A chain's values under a discount. Differentiable."""
    system = linear.discounted_equations(chain, discount)

    def solve(rewards: Array) -> Array:
        offset, relative = system.solve(rewards)
        return offset / discount.leak + relative

    return _refined(chain, discount, solve, _PASSES)


def total_values(chain: MDP, ended: Bool[Array, " S"]) -> Values:
    """A chain's sum of rewards until it has `ended`, as it must be sure to. Differentiable."""
    system = linear.equations(chain, UNDISCOUNTED, classes=graph.Classes.of_absorbing(ended), strict=False)
    # No discount limits the conditioning, so float32 needs twice the passes.
    return _refined(chain, UNDISCOUNTED, system.until_settled, _PASSES if backend.is_numpy(chain) else 2 * _PASSES)


def _refined(chain: MDP, discount: Discount, solve: Callable[[Array], Array], passes: int) -> Values:
    """Iterative refinement: solve for what the values so far leave unexplained."""

    def correct(values: Values) -> Values:
        return values.plus(solve(advantages(chain, discount, values)[:, 0]))

    passes = passes if linear.is_direct(chain) else 1  # GMRES is itself a refinement.
    return backend.repeat(correct, Values.of(backend.namespace(chain).zeros(chain.n_states)), passes)


def without_noise(values: Array, error: Array) -> Values:
    """The values, with 0 for those that are lost in an error. Sweeps would be slow to forget them."""
    noise = jnp.minimum(error, _SURELY_NOISE * abs(values).max())
    return Values.of(jnp.where(abs(values) > noise, values, 0))


class Problem(NamedTuple):
    """A discounted model, with the accuracy asked for."""

    mdp: MDP
    discount: Discount
    tolerance: Any

    def by_sweeps(self, start: Values, max_sweeps: Any) -> DiscountedSolution:
        """Value iteration."""
        return self._certify(self._sweep(self._look_ahead(start, jnp.int32(0)), max_sweeps))

    def swept(self, start: Values, max_sweeps: Any) -> Values:
        """The values that `by_sweeps` reaches, also without a discount."""
        return self._sweep(self._look_ahead(start, jnp.int32(0)), max_sweeps).values

    def by_policy_iteration(self, policy: Array, max_evaluations: Any, sweeps: int) -> DiscountedSolution:
        """Policy iteration. Some `sweeps` after each evaluation carry its news further than one step."""
        xp = backend.namespace(self.mdp)

        def step(carry: _Round) -> _Round:
            values = discounted_values(policies.induced_chain(self.mdp, carry.policy), self.discount)
            now = self._look_ahead(values, carry.reached.iterations + 1)
            now = self._sweep(now, sweeps) if sweeps else now
            improved = backups.greedy(now.advantages)
            finished = self._is_settled(now) | (improved == carry.policy).all()
            return _Round(now, improved, xp.where(finished, 0, carry.evaluations_left - 1))

        table = xp.zeros(self.mdp.allowed.shape)
        first = _Round(Iterate(Values.of(table[:, 0]), table, table, xp.int32(0)), policy, xp.int32(max_evaluations))
        return self._certify(backend.while_loop(lambda carry: carry.evaluations_left > 0, step, first).reached)

    def _look_ahead(self, values: Values, iterations: Array) -> Iterate:
        offered = backups.only_allowed(self.mdp, advantages(self.mdp, self.discount, values))
        return Iterate(values, offered, rounding(self.mdp, self.discount, values), iterations)

    def _sweep(self, start: Iterate, sweeps: Any) -> Iterate:
        def step(now: Iterate) -> Iterate:
            change = backups.APERIODICITY * backups.best(now.advantages)
            return self._look_ahead(now.values.plus(change), now.iterations + 1)

        def proceed(now: Iterate) -> Array:
            return (now.iterations < start.iterations + sweeps) & ~self._is_settled(now)

        return backend.while_loop(proceed, step, start)

    def _is_settled(self, now: Iterate) -> Bool[Array, ""]:
        """Whether no state's equation is off by more than rounding and its own share of the target."""
        target = solutions.target_error(self.tolerance, abs(now.values.rounded) / 4) * self.discount.leak
        target += underflow(self.mdp)
        least, most = (backups.best(now.advantages + sign * 2 * now.rounding) for sign in (-1, 1))
        return ~((least > target) | (most < -target)).any()

    def _accumulated(self, slack: Array, wanted: Array) -> Array:
        """A bound on the discounted sum of `slack` under any policy, tightened by sweeps until it is as wanted.

        The first is the largest slack for ever, which is far too much if play soon ends.
        """
        xp = backend.namespace(self.mdp)

        def step(carry: tuple[Array, Array, Array]) -> tuple[Array, Array, Array]:
            sums, _, count = carry
            new = backups.best(slack + self.discount.factor * backups.next_value(self.mdp, sums))
            growth = (new - sums + backups.mean_rounding(self.mdp) * new).max()
            return new, new.max() + growth * self.discount.factor / self.discount.leak, count + 1

        def proceed(carry: tuple[Array, Array, Array]) -> Array:
            sums, bound, count = carry
            return (bound > wanted) & (sums.max() < wanted) & (count < _BOUND_SWEEPS)

        first = xp.zeros(self.mdp.n_states), backups.best(slack).max() / self.discount.leak, xp.int32(0)
        return backend.while_loop(proceed, step, first)[1]

    def _certify(self, now: Iterate) -> DiscountedSolution:
        xp = backend.namespace(self.mdp)
        policy, values = backups.greedy(now.advantages), now.values.rounded
        scale = xp.maximum(abs(values), backend.pick(backups.reward_sizes(self.mdp), policy)).max()
        wanted = solutions.acceptable_error(self.tolerance, scale) / 2
        bound = self.discount.error_bound(self._accumulated(slack(now.advantages, now.rounding, policy), wanted), scale)
        converged = solutions.meets(bound, self.tolerance, scale) & self._is_settled(now)
        # Not values + advantages, in which a small action value would drown beside a large best one.
        q_values = backups.discounted_q_values(self.mdp, self.discount, values)
        return DiscountedSolution(values, q_values, policy, bound, converged, now.iterations)
