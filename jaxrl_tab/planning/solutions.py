"""What the planners return, and how accurate they try to be."""

from typing import NamedTuple

from jaxtyping import Array, ArrayLike, Bool, Float, Int

from jaxrl_tab import checks
from jaxrl_tab.planning import dispatch
from jaxrl_tab.primitives import precision

Tolerance = ArrayLike | None
"""The largest error that a user accepts. `None` asks for one relative to the size of the answer."""

MAX_ITERATIONS = 100_000
"""The default cap on value iteration."""
MAX_IMPROVEMENTS = 1_000
"""The default cap on policy iteration."""
NEGLIGIBLE = 64
"""On the host, an improvement of fewer times its rounding is not worth another factorisation."""

_LARGEST_CAP = 10**9  # Iterations are counted in 32 bits, and those of two stages are added.
_SHARE_AIMED_FOR = 0.9  # Of a given tolerance. The rest is left for rounding.


class _ByPrecision(NamedTuple):
    float32: float
    float64: float

    @property
    def active(self) -> float:
        return self.float64 if precision.is_float64() else self.float32


# Errors relative to the size of the answer, for a user who gives no tolerance.
_ACCEPTABLE = _ByPrecision(float32=1e-4, float64=1e-8)
_AIMED_FOR = _ByPrecision(float32=2e-6, float64=1e-11)


class DiscountedSolution(NamedTuple):
    """What `solve_discounted` and `evaluate_discounted` return.

    Examples:
        >>> solution = jt.solve_discounted(jt.envs.riverswim(), 0.99)
        >>> print(solution.policy, solution.q_values.shape, solution.converged)
        [1 1 1 1 1 1] (6, 2) True
    """

    values: Float[Array, " S"]
    """The expected discounted sum of rewards from each state."""
    q_values: Float[Array, "S A"]
    """r + discount * P @ values, and -inf for actions that are not allowed."""
    policy: Array
    """A best action for each state, or the policy that was evaluated."""
    error_bound: Float[Array, ""]
    """No value is further than this from the truth, rounding included."""
    converged: Bool[Array, ""]
    """Whether the bound met the tolerance."""
    iterations: Int[Array, ""]
    """How many iterations it took, over all the methods that were tried."""


class AverageSolution(NamedTuple):
    """What `solve_average` and `evaluate_average` return.

    Examples:
        >>> solution = jt.solve_average(jt.envs.two_state())
        >>> print(np.array(solution.gain).round(2), np.array(solution.bias).round(2))
        [0.95 0.95] [0.5 0. ]
    """

    gain: Float[Array, " S"]
    """The long-run reward per step from each state. The optimal one is the same in all if the model communicates."""
    bias: Float[Array, " S"]
    """How much more the policy earns in all from one state than from another, apart from the gain. The least is 0."""
    q_values: Float[Array, "S A"]
    """r + P @ bias - gain. It is -inf for actions that are not allowed or, from a solver, that lose gain."""
    policy: Array
    """A best action for each state, or the policy that was evaluated."""
    error_bound: Float[Array, ""]
    """No gain is further than this from the truth, rounding included."""
    converged: Bool[Array, ""]
    """Whether the bound met the tolerance."""
    iterations: Int[Array, ""]
    """How many iterations it took, over all the methods that were tried."""

    @property
    def values(self) -> Float[Array, " S"]:
        """The bias, under the name that the other criteria use."""
        return self.bias


class FiniteHorizonSolution(NamedTuple):
    """What `solve_finite_horizon` and `evaluate_finite_horizon` return. The first axis is the step, first step first.

    Examples:
        >>> solution = jt.solve_finite_horizon(jt.envs.racing_car(), 2)
        >>> solution.values.shape, solution.q_values.shape, solution.policy.shape
        ((3, 3), (2, 3, 2), (2, 3))
    """

    values: Float[Array, "H+1 S"]
    """The expected sum of rewards from each step and state to the end. The last row holds the terminal values."""
    q_values: Float[Array, "H S A"]
    """The same after a given action, and -inf for actions that are not allowed."""
    policy: Array
    """A best action for each step and state, or the policy that was evaluated."""
    error_bound: Float[Array, ""]
    """No value is further than this from the truth. All of it is rounding."""
    converged: Bool[Array, ""]
    """Whether the bound met the tolerance."""


class TotalSolution(NamedTuple):
    """What `solve_total` and `evaluate_total` return.

    Examples:
        >>> errand = jt.MDP.from_transitions([("out", "wait", "out", 1, -1), ("out", "walk", "home", 1, -3)])
        >>> print(jt.solve_total(errand).q_values[0])
        [-4. -3.]
    """

    values: Float[Array, " S"]
    """The expected sum of all rewards: inf or -inf where it is infinite, and NaN where it is undefined."""
    q_values: Float[Array, "S A"]
    """r + P @ values, and -inf for actions that are not allowed. A best one may go in circles, so follow `policy`."""
    policy: Array
    """A policy that earns every finite value."""
    error_bound: Float[Array, ""]
    """No finite value is further than this from the truth, rounding included."""
    converged: Bool[Array, ""]
    """Whether every value is finite, and the bound met the tolerance."""
    iterations: Int[Array, ""]
    """How many policies were evaluated."""


def iteration_cap(max_iterations: int | None) -> int | None:
    """Check a user's `max_iterations`."""
    return None if max_iterations is None else checks.count("max_iterations", max_iterations, high=_LARGEST_CAP)


def acceptable_error(tolerance: Tolerance, scale: Array) -> Array:
    """The tolerance, or by default a small share of the `scale`, which is the size of the answer."""
    xp = dispatch.namespace(tolerance, scale)
    return xp.asarray(_ACCEPTABLE.active * scale if tolerance is None else tolerance)


def target_error(tolerance: Tolerance, scale: Array) -> Array:
    """What iterations aim for. It is below the acceptable error, which has to cover rounding too."""
    xp = dispatch.namespace(tolerance, scale)
    return xp.asarray(_AIMED_FOR.active * scale if tolerance is None else _SHARE_AIMED_FOR * tolerance)


def meets(error_bound: Array, tolerance: Tolerance, scale: Array) -> Bool[Array, ""]:
    """Whether a bound is finite and acceptable."""
    return dispatch.namespace(error_bound).isfinite(error_bound) & (error_bound <= acceptable_error(tolerance, scale))
