"""What the planners return, and how accurate they try to be."""

from typing import Any, NamedTuple

from jaxtyping import Array, Bool, Float, Int

from jaxrl_tab import checks
from jaxrl_tab.planning import backend
from jaxrl_tab.primitives import arrays

MAX_SWEEPS = 100_000
MAX_IMPROVEMENTS = 1_000
PATIENCE = 64
"""On the host, an improvement of fewer times its rounding is not worth another factorisation."""


class DiscountedSolution(NamedTuple):
    """Values under a discount."""

    values: Float[Array, " S"]
    q_values: Float[Array, "S A"]
    """-inf for actions that are not allowed."""
    policy: Array
    error_bound: Float[Array, ""]
    """No value is further than this from the truth, rounding included."""
    converged: Bool[Array, ""]
    """Whether the bound met the tolerance."""
    iterations: Int[Array, ""]


class AverageSolution(NamedTuple):
    """Long-run reward per step."""

    gain: Float[Array, " S"]
    """The same in every state if the model communicates."""
    bias: Float[Array, " S"]
    """The bias of the policy, shifted so that its least entry is 0."""
    q_values: Float[Array, "S A"]
    """r + P @ bias - gain. -inf for actions that are not allowed or, in a solution, that lose gain."""
    policy: Array
    error_bound: Float[Array, ""]
    """No gain is further than this from the truth, rounding included."""
    converged: Bool[Array, ""]
    """Whether the bound met the tolerance."""
    iterations: Int[Array, ""]

    @property
    def values(self) -> Float[Array, " S"]:
        """The bias, under the name that the other criteria use."""
        return self.bias


class FiniteHorizonSolution(NamedTuple):
    """Values for each step of an episode, first step first."""

    values: Float[Array, "H+1 S"]
    q_values: Float[Array, "H S A"]
    """-inf for actions that are not allowed."""
    policy: Array
    error_bound: Float[Array, ""]
    """No value is further than this from the truth. All of it is rounding."""
    converged: Bool[Array, ""]
    """Whether the bound met the tolerance."""


class TotalSolution(NamedTuple):
    """Expected sums of rewards, without a discount."""

    values: Float[Array, " S"]
    """inf or -inf where the total is infinite, and NaN where it is undefined."""
    q_values: Float[Array, "S A"]
    """-inf for actions that are not allowed. A best action may go round in circles: follow `policy`."""
    policy: Array
    """It earns every finite value."""
    error_bound: Float[Array, ""]
    """No finite value is further than this from the truth, rounding included."""
    converged: Bool[Array, ""]
    """Whether every value is finite, and the bound met the tolerance."""
    iterations: Int[Array, ""]


def iteration_cap(max_iterations: Any) -> int | None:
    """Check a user's `max_iterations`."""
    return None if max_iterations is None else checks.count("max_iterations", max_iterations, high=10**9)


def acceptable_error(tolerance: Any, scale: Array) -> Array:
    """The tolerance; by default 1e-4 of the scale in float32, and 1e-8 in float64."""
    return backend.namespace(tolerance, scale).asarray(
        _by_precision(1e-4, 1e-8) * scale if tolerance is None else tolerance
    )


def target_error(tolerance: Any, scale: Array) -> Array:
    """What iterations aim for: below the tolerance, to leave room for rounding."""
    return backend.namespace(tolerance, scale).asarray(
        _by_precision(2e-6, 1e-11) * scale if tolerance is None else 0.9 * tolerance
    )


def meets(error_bound: Array, tolerance: Any, scale: Array) -> Array:
    return backend.namespace(error_bound).isfinite(error_bound) & (error_bound <= acceptable_error(tolerance, scale))


def _by_precision(single: float, double: float) -> float:
    return single if arrays.machine_epsilon() > 1e-10 else double
