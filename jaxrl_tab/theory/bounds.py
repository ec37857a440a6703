"""The bounds, for rewards in [0, 1]: multiply a regret by the width of any other range.

Arguments broadcast, and may be traced. Concrete ones are computed in float64.
"""

import functools
import inspect
import math
from collections.abc import Callable
from typing import NamedTuple

import numpy as np
from jaxtyping import Array

from jaxrl_tab import checks
from jaxrl_tab.planning import dispatch

Numbers = float | np.ndarray | Array


class _Range(NamedTuple):
    low: float
    high: float
    ends: str
    """As in "[)", for a range that holds its low end and not its high one."""


_RANGE_OF_A_COUNT = _Range(1, math.inf, "[)")
_OTHER_RANGES = {
    "delta": _Range(0, 1, "()"),
    "epsilon": _Range(0, math.inf, "()"),
    "diameter": _Range(0, math.inf, "[)"),
    "reward_error": _Range(0, math.inf, "[)"),
    "transition_error": _Range(0, 2, "[]"),
}


def _formula(function: Callable[..., Numbers]) -> Callable[..., Numbers]:
    """Check a formula's numbers by name, and pass them as floats, in which products cannot overflow."""
    signature = inspect.signature(function)

    @functools.wraps(function)
    def checked(*args: Numbers, **keywords: Numbers) -> Numbers:
        call = signature.bind(*args, **keywords)
        call.apply_defaults()
        xp = checks.namespace(call.arguments)
        for name, value in call.arguments.items():
            if signature.parameters[name].annotation is not bool:
                low, high, ends = _OTHER_RANGES.get(name, _RANGE_OF_A_COUNT)
                checks.number(name, value, low, high, ends=ends)
                call.arguments[name] = xp.asarray(value, float)
        return function(*call.args, **call.kwargs)

    return checked


@_formula
def ucrl2_regret_bound(
    steps: Numbers, n_states: Numbers, n_actions: Numbers, diameter: Numbers, delta: Numbers = 0.05
) -> Numbers:
    """The regret that UCRL2 stays under, with probability 1 - delta, on any communicating model.

        34 D S sqrt(A T ln(T / delta))

    Sources: [Jaksch, Ortner and Auer 2010](https://jmlr.org/papers/v11/jaksch10a.html), and
    Pratik Gajane, "Reinforcement Learning in Markov Decision Processes", lecture 5 of 2AMM20, Eindhoven, 2022.

    Args:
        steps: T, the length of the run.
        n_states: S.
        n_actions: A.
        diameter: D, as `jt.diameter` gives it.
        delta: The probability with which the claim may fail, in (0, 1).

    Returns:
        The bound, for rewards in [0, 1]. On a short run it exceeds T, and so says nothing.

    Raises:
        ValueError: If an argument is out of range.

    Examples:
        >>> print(f"{jt.theory.ucrl2_regret_bound(10**6, n_states=6, n_actions=2, diameter=14.72):.2g}")
        1.7e+07
    """
    return 34 * diameter * n_states * (n_actions * steps * _log(steps / delta)) ** 0.5


@_formula
def phase_bound(steps: Numbers, n_states: Numbers, n_actions: Numbers) -> Numbers:
    """The most phases that UCRL2 can start. They are few because each one doubles some pair's visits.

        S A log2(8 T / (S A)),    or T while T < S A

    Sources: [Jaksch, Ortner and Auer 2010](https://jmlr.org/papers/v11/jaksch10a.html), and
    Pratik Gajane, "Reinforcement Learning in Markov Decision Processes", lecture 5 of 2AMM20, Eindhoven, 2022.

    Args:
        steps: T, the length of the run.
        n_states: S.
        n_actions: A.

    Returns:
        The bound, which always holds.

    Raises:
        ValueError: If an argument is out of range.

    Examples:
        >>> print(f"{jt.theory.phase_bound(10**6, n_states=6, n_actions=2):.0f}")
        232
    """
    pairs = n_states * n_actions
    return _where(steps < pairs, steps, pairs * _log(8 * steps / pairs) / math.log(2))


@_formula
def reward_noise_bound(steps: Numbers, delta: Numbers = 0.05, *, lecture: bool = False) -> Numbers:
    """How far regret may exceed pseudo-regret, with high probability, through the noise in the rewards.

        sqrt(5/8 T ln(8 T / delta))

    Sources: [Jaksch, Ortner and Auer 2010](https://jmlr.org/papers/v11/jaksch10a.html), and
    Pratik Gajane, "Reinforcement Learning in Markov Decision Processes", lecture 5 of 2AMM20, Eindhoven, 2022.

    Args:
        steps: T, the length of the run.
        delta: The probability with which the claim may fail, in (0, 1).
        lecture: Use the lecture's constant, 5/2, in place of the paper's 5/8.

    Returns:
        The bound, for rewards in [0, 1].

    Raises:
        ValueError: If an argument is out of range.

    Examples:
        >>> print(f"{jt.theory.reward_noise_bound(1000):.1f}")
        86.5
    """
    return ((5 / 2 if lecture else 5 / 8) * steps * _log(8 * steps / delta)) ** 0.5


@_formula
def confidence_failure_probability(time: Numbers, delta: Numbers = 0.05) -> Numbers:
    """How likely it is, at most, that the true model lies outside UCRL2's confidence set at one step.

        delta / (15 t^6)

    Sources: [Jaksch, Ortner and Auer 2010](https://jmlr.org/papers/v11/jaksch10a.html), and
    Pratik Gajane, "Reinforcement Learning in Markov Decision Processes", lecture 5 of 2AMM20, Eindhoven, 2022.

    Args:
        time: t, the step, counted from 1.
        delta: UCRL2's parameter of that name, in (0, 1).

    Returns:
        The bound on that probability.

    Raises:
        ValueError: If an argument is out of range.

    Examples:
        >>> print(f"{jt.theory.confidence_failure_probability(10, delta=0.15):.0e}")
        1e-08
    """
    return delta / 15 * time**-6


@_formula
def confidence_failure_cost(steps: Numbers) -> Numbers:
    """The most regret, with high probability, of the phases in which UCRL2's confidence set had failed.

        sqrt(T)

    Sources: [Jaksch, Ortner and Auer 2010](https://jmlr.org/papers/v11/jaksch10a.html), and
    Pratik Gajane, "Reinforcement Learning in Markov Decision Processes", lecture 5 of 2AMM20, Eindhoven, 2022.

    Args:
        steps: T, the length of the run.

    Returns:
        The bound, for rewards in [0, 1].

    Raises:
        ValueError: If an argument is out of range.

    Examples:
        >>> print(jt.theory.confidence_failure_cost(400))
        20.0
    """
    return steps**0.5


@_formula
def lower_bound(
    steps: Numbers, n_states: Numbers, n_actions: Numbers, diameter: Numbers, *, proved: bool = False
) -> Numbers:
    """The expected regret that every algorithm suffers on some model of this size, such as `envs.lower_bound`.

        0.015 sqrt(D S A T)

    It makes no claim about any other model, or about a single run.

    Sources: [Jaksch, Ortner and Auer 2010](https://jmlr.org/papers/v11/jaksch10a.html), and
    Pratik Gajane, "Reinforcement Learning in Markov Decision Processes", lecture 5 of 2AMM20, Eindhoven, 2022.

    Args:
        steps: T, the length of the run.
        n_states: S.
        n_actions: A.
        diameter: D, as `jt.diameter` gives it.
        proved: Use 0.00375, which is what the published proof reaches, in place of 0.015.

    Returns:
        The bound. It is NaN outside the theorem's conditions: S, A >= 10, D >= 20 log_A S and T >= D S A.

    Raises:
        ValueError: If an argument is out of range.

    Examples:
        >>> print(f"{jt.theory.lower_bound(2000, n_states=10, n_actions=10, diameter=20):.1f}")
        30.0
    """
    size = diameter * n_states * n_actions
    applies = (n_states >= 10) & (n_actions >= 10) & (diameter * _log(n_actions) >= 20 * _log(n_states))
    value = (0.00375 if proved else 0.015) * (size * steps) ** 0.5
    return _where(applies & (steps >= size), value, math.nan)


@_formula
def simulation_lemma_bound(
    horizon: Numbers, reward_error: Numbers, transition_error: Numbers, *, printed: bool = False
) -> Numbers:
    """The most by which a policy's value can differ between two models that are close.

        H e_r + H (H - 1) / 2 e_p

    Source: Alekh Agarwal, "Reinforcement Learning", lecture 10, Lemma 10.5, corrected.

    Args:
        horizon: H, the steps in an episode.
        reward_error: e_r, the most by which two mean rewards differ.
        transition_error: e_p, the most by which two rows differ in the L1 norm, in [0, 2].
        printed: Swap the two errors, as the lecture prints it. That bound is false.

    Returns:
        The bound, for rewards in [0, 1].

    Raises:
        ValueError: If an argument is out of range.

    Examples:
        >>> print(f"{jt.theory.simulation_lemma_bound(10, reward_error=0, transition_error=0.02):.1f}")
        0.9
    """
    linear, quadratic = (transition_error, reward_error) if printed else (reward_error, transition_error)
    return horizon * linear + horizon * (horizon - 1) / 2 * quadratic


@_formula
def rmax_m(n_states: Numbers, n_actions: Numbers, horizon: Numbers, epsilon: Numbers, delta: Numbers = 0.05) -> Numbers:
    """How often R-MAX-E must try each action of a state before the theory lets it call the state known.

        S^2 H^4 / epsilon^2 ln(S^2 A / delta)

    Source: Alekh Agarwal, "Reinforcement Learning", lecture 10. Its unstated constant is taken as 1.

    Args:
        n_states: S.
        n_actions: A.
        horizon: H, the steps in an episode.
        epsilon: The loss in value that an episode is allowed.
        delta: The probability with which the claim may fail, in (0, 1).

    Returns:
        The agent's parameter `m`, rounded up. Far smaller ones work in practice.

    Raises:
        ValueError: If an argument is out of range.

    Examples:
        >>> print(f"{jt.theory.rmax_m(n_states=6, n_actions=2, horizon=20, epsilon=0.2):.0e}")
        1e+09
    """
    m = n_states**2 * horizon**4 / epsilon**2 * _log(n_states**2 * n_actions / delta)
    return dispatch.namespace(m).ceil(m)


@_formula
def rmax_episode_bound(
    n_states: Numbers,
    n_actions: Numbers,
    horizon: Numbers,
    epsilon: Numbers,
    delta: Numbers = 0.05,
    *,
    printed: bool = False,
) -> Numbers:
    """How many of R-MAX-E's episodes may lose more than epsilon. It does not say when they occur.

        H^5 S^3 A / epsilon^3 ln^2(S^2 A / delta)

    Source: Alekh Agarwal, "Reinforcement Learning", lecture 10, Theorem 10.4, corrected.
    Its unstated constant is taken as 1.

    Args:
        n_states: S.
        n_actions: A.
        horizon: H, the steps in an episode.
        epsilon: The loss in value that an episode is allowed.
        delta: The probability with which the claim may fail, in (0, 1).
        printed: Use H^4, as the lecture prints it, in place of H^5.

    Returns:
        The bound, for rewards in [0, 1].

    Raises:
        ValueError: If an argument is out of range.

    Examples:
        >>> print(f"{jt.theory.rmax_episode_bound(n_states=6, n_actions=2, horizon=20, epsilon=0.2):.0e}")
        9e+12
    """
    log_term = _log(n_states**2 * n_actions / delta)
    return horizon ** (4 if printed else 5) * n_states**3 * n_actions / epsilon**3 * log_term**2


def _log(x: Numbers) -> Numbers:
    return dispatch.namespace(x).log(x)


def _where(condition: Numbers, yes: Numbers, no: Numbers) -> Numbers:
    """`where`, but with a plain number for a result that has no axes."""
    return dispatch.namespace(condition, yes, no).where(condition, yes, no)[()]
