"""How hard a model is to learn."""

from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax
from jaxtyping import Array, ArrayLike, Bool, Float, Int

from jaxrl_tab import checks
from jaxrl_tab.mdp import MDP, Staged, require_single
from jaxrl_tab.mdp.transforms import make_absorbing
from jaxrl_tab.planning import backups, evaluation, graph, host, solutions, solvers, stopping
from jaxrl_tab.primitives import arrays, compiling

MAX_DIAMETER_STATES = 10_000
_SWEPT_SLACK = 25  # Sweeps that have met their target leave a residual within this factor of it, rounding included.
_HOST_OUTCOMES = 2**22  # Up to here, SciPy has searched the graph before a compilation would have ended.
_communicates = jax.jit(graph.communicates)


def is_communicating(mdp: MDP) -> Bool[Array, ""]:
    """Whether every state can reach every other."""
    model = require_single(mdp)
    return _communicates(model) if checks.is_traced(model) else host.to_jax(communicates_on_host(model))


def communicates_on_host(mdp: MDP) -> Any:
    """`is_communicating` for a concrete model, as a NumPy boolean, even inside a trace."""
    model = require_single(mdp)
    if model.probabilities.size <= _HOST_OUTCOMES or host.is_preferred(model):
        return graph.communicates(jax.tree.map(np.asarray, model))
    with jax.core.eval_context():
        return np.bool_(_communicates(model))


def hitting_times(mdp: MDP, target: Int[ArrayLike, ""] | Bool[ArrayLike, " S"]) -> Float[Array, " S"]:
    """The least expected number of steps from each state to a target: a state's index, or a mask of states.

    inf where no policy is sure to arrive. NaN if a relative error of 1e-3 (1e-7 in float64) is not certain.
    """
    model = require_single(mdp)
    checks.shape("target", target, (), (model.n_states,))
    if np.ndim(target) == 0:
        index = target if checks.is_traced(target) else checks.count("target", target, 0, model.n_states - 1)
        target = jnp.arange(model.n_states) == index
    elif jnp.asarray(target).dtype != bool:
        raise ValueError("target must be one state's index or a boolean mask of states")
    return _hitting_times(model, jnp.asarray(target))


def diameter(mdp: MDP) -> Float[Array, ""]:
    """The longest of the hitting times between states; inf unless communicating, NaN if it did not converge.

    It costs one solve for each state.
    """
    checks.count("the number of states, for a diameter,", require_single(mdp).n_states, high=MAX_DIAMETER_STATES)
    return _diameter(require_single(mdp))


def bias_span(mdp: MDP) -> Float[Array, ""]:
    """max - min of the optimal bias; NaN if it did not converge."""
    solution = solvers.solve_average(mdp)
    return jnp.where(solution.converged, jnp.ptp(solution.bias), jnp.nan)


def action_gaps(mdp: MDP | Staged, *, discount: Any = None, horizon: int | None = None) -> Float[Array, "*H S A"]:
    """V* - Q*, for average reward unless there is a discount, a horizon or stages; NaN if it did not converge.

    inf for actions that are not allowed, or that lose gain.
    """
    if discount is None and horizon is None and not isinstance(mdp, Staged):
        solution = solvers.solve_average_unshifted(mdp)
    else:
        solution = evaluation.solve(mdp, discount=discount, horizon=horizon)
    return jnp.where(solution.converged, backups.best(solution.q_values)[..., None] - solution.q_values, jnp.nan)


@jax.jit
def _hitting_times(mdp: MDP, target: Array) -> Array:
    """Let each step cost 1 until the target, which absorbs. The times are then differences of the bias."""
    mdp = make_absorbing(lax.stop_gradient(mdp), target)
    allowed = graph.sure_actions(mdp, target)
    lost = ~allowed.any(1)
    costs = jnp.broadcast_to(arrays.floats(~(target | lost))[:, None, None], (*allowed.shape, 1))
    race = make_absorbing(mdp, lost).replace_unchecked(rewards=-costs, allowed=allowed | lost[:, None])
    sweeps = solvers.sweeps_worth_trying(mdp.n_states)
    swept = solvers.solve_average(race, method="modified_policy_iteration", max_iterations=sweeps)
    # A residual of e in the equations, whose right side is 1, is a relative error of e in the times.
    residual = abs(swept.gain).max() + swept.error_bound + arrays.machine_epsilon() * swept.bias.max()
    unfinished = ~(residual <= solutions.target_error(None, jnp.ones(())) * _SWEPT_SLACK)

    def second_try(carry: tuple[Array, Array]) -> tuple[Array, Array]:
        return _exact_times(race, target | lost), jnp.bool(False)

    times = compiling.while_loop(lambda carry: carry[1], second_try, (swept.bias.max() - swept.bias, unfinished))[0]
    return jnp.where(target, 0, jnp.where(lost, jnp.inf, times))


def _exact_times(race: MDP, ended: Array) -> Array:
    """By policy iteration, which keeps a short time accurate beside a very long one."""
    race = race.replace_unchecked(allowed=race.allowed & ~ended[:, None])
    alone = graph.EndComponents(jnp.arange(race.n_states, dtype=jnp.int32), jnp.zeros_like(race.allowed))
    cap = solutions.MAX_IMPROVEMENTS
    best = stopping.policy_iteration(stopping.Problem(race, alone.leader), stopping.first_choice(race, ended), cap)
    errors = stopping.errors_of(
        stopping.policy_iteration(*stopping.error_problem(race, best, alone), cap * best.stable)
    )
    times = -best.values.rounded
    return jnp.where(best.stable & (errors <= 10 * solutions.acceptable_error(None, times)), times, jnp.nan)


@jax.jit
def _diameter(mdp: MDP) -> Array:
    mdp = lax.stop_gradient(mdp)

    def solve() -> Array:
        connected = graph.communicates(mdp)

        def widen(target: Array, longest: Array) -> Array:
            times = _hitting_times(mdp, jnp.arange(mdp.n_states) == target)
            return jnp.where(jnp.isnan(times).any() | jnp.isnan(longest), jnp.nan, jnp.maximum(longest, times.max()))

        return lax.fori_loop(0, connected * mdp.n_states, widen, arrays.floats(jnp.where(connected, 0, jnp.inf)))

    return compiling.as_one_kernel(solve)
