"""The bounds, for rewards in [0, 1]: multiply a regret by the width of any other range.

Arguments broadcast, and may be traced. Concrete ones are computed in float64.
"""

import functools
import inspect
import math
from collections.abc import Callable
from typing import Any

from jaxrl_tab import checks

_INTERVALS: dict[str, tuple[float, float, str]] = {
    "delta": (0, 1, "()"),
    "epsilon": (0, math.inf, "()"),
    "diameter": (0, math.inf, "[)"),
    "reward_error": (0, math.inf, "[)"),
    "transition_error": (0, 2, "[]"),
}


def _formula(function: Callable[..., Any]) -> Callable[..., Any]:
    """Check a formula's numbers by name, and pass them as floats, in which products cannot overflow."""
    signature = inspect.signature(function)

    @functools.wraps(function)
    def checked(*args: Any, **keywords: Any) -> Any:
        call = signature.bind(*args, **keywords)
        call.apply_defaults()
        xp = checks.namespace(call.arguments)
        for name, value in call.arguments.items():
            if signature.parameters[name].annotation is not bool:
                low, high, ends = _INTERVALS.get(name, (1, math.inf, "[)"))
                checks.number(name, value, low, high, ends=ends)
                call.arguments[name] = xp.asarray(value, float)
        return function(*call.args, **call.kwargs)

    return checked


@_formula
def ucrl2_regret_bound(steps: Any, n_states: Any, n_actions: Any, diameter: Any, delta: Any = 0.05) -> Any:
    """34 D S sqrt(A T ln(T / delta)), which UCRL2's regret stays under with probability 1 - delta."""
    return 34 * diameter * n_states * (n_actions * steps * _log(steps / delta)) ** 0.5


@_formula
def phase_bound(steps: Any, n_states: Any, n_actions: Any) -> Any:
    """S A log2(8 T / (S A)), the most phases that UCRL2 can start in T >= S A steps; before that, T."""
    pairs = n_states * n_actions
    return steps.__array_namespace__().where(steps < pairs, steps, pairs * _log(8 * steps / pairs) / math.log(2))[()]


@_formula
def reward_noise_bound(steps: Any, delta: Any = 0.05, *, lecture: bool = False) -> Any:
    """sqrt(5/8 T ln(8 T / delta)), by which regret may exceed pseudo-regret. The lecture has 5/2."""
    return ((5 / 2 if lecture else 5 / 8) * steps * _log(8 * steps / delta)) ** 0.5


@_formula
def confidence_failure_probability(time: Any, delta: Any = 0.05) -> Any:
    """delta / (15 t^6), which bounds the chance that the true model is not plausible at time t."""
    return delta / 15 * time**-6


@_formula
def confidence_failure_cost(steps: Any) -> Any:
    """sqrt(T), which with high probability bounds the regret of the phases whose set had failed."""
    return steps**0.5


@_formula
def lower_bound(steps: Any, n_states: Any, n_actions: Any, diameter: Any, *, proved: bool = False) -> Any:
    """0.015 sqrt(D S A T), which every algorithm suffers on some model; `proved` gives the proof's 0.00375.

    NaN outside the theorem's conditions: S, A >= 10, D >= 20 log_A S and T >= D S A.
    """
    size = diameter * n_states * n_actions
    applies = (n_states >= 10) & (n_actions >= 10) & (diameter * _log(n_actions) >= 20 * _log(n_states))
    value = (0.00375 if proved else 0.015) * (size * steps) ** 0.5
    return steps.__array_namespace__().where(applies & (steps >= size), value, math.nan)[()]


@_formula
def simulation_lemma_bound(horizon: Any, reward_error: Any, transition_error: Any, *, printed: bool = False) -> Any:
    """H e_r + H (H - 1) / 2 e_p, which bounds a policy's change in value between two models.

    Their rewards differ by at most e_r, and their rows by at most e_p in L1. As `printed` in the lecture
    the two errors are swapped, and the bound is false.
    """
    linear, quadratic = (transition_error, reward_error) if printed else (reward_error, transition_error)
    return horizon * linear + horizon * (horizon - 1) / 2 * quadratic


@_formula
def rmax_m(n_states: Any, n_actions: Any, horizon: Any, epsilon: Any, delta: Any = 0.05) -> Any:
    """S^2 H^4 / epsilon^2 ln(S^2 A / delta), rounded up: R-MAX-E's `m`, with the lecture's O() taken as 1."""
    return -(-(n_states**2) * horizon**4 / epsilon**2 * _log(n_states**2 * n_actions / delta) // 1)


@_formula
def rmax_episode_bound(
    n_states: Any, n_actions: Any, horizon: Any, epsilon: Any, delta: Any = 0.05, *, printed: bool = False
) -> Any:
    """H^5 S^3 A / epsilon^3 ln^2(S^2 A / delta): how many of R-MAX-E's episodes may lose more than epsilon.

    The lecture's O() is taken as 1. As `printed` it has H^4. It does not say when those episodes occur.
    """
    return (
        horizon ** (4 if printed else 5)
        * n_states**3
        * n_actions
        / epsilon**3
        * _log(n_states**2 * n_actions / delta) ** 2
    )


def _log(x: Any) -> Any:
    return x.__array_namespace__().log(x)
