"""The theory's bounds, drawn over a figure of regret or phases."""

from __future__ import annotations

from collections.abc import Sequence
from typing import TYPE_CHECKING

import numpy as np
from numpy.typing import ArrayLike

from jaxrl_tab import checks, theory
from jaxrl_tab.experiments.analysing.plots import canvas, legends, style
from jaxrl_tab.mdp import MDP, require_single
from jaxrl_tab.planning import hardness

if TYPE_CHECKING:
    from matplotlib.axes import Axes

_DARKEST, _LIGHTEST = 0.2, 0.55  # Of the bounds' greys.


def bounds(
    mdp: MDP,
    times: ArrayLike,
    ax: Axes | None = None,
    *,
    which: str | Sequence[str] = ("regret",),
    delta: float = 0.05,
    horizon: int | None = None,
    epsilon: float | None = None,
    legend: str = "outside",
) -> Axes:
    """Draw the bounds of `jt.theory` for a model, with regret in the model's units.

    | `which` | Draws |
    |---|---|
    | `"regret"` | `ucrl2_regret_bound` |
    | `"lower"` | `lower_bound` |
    | `"phases"` | `phase_bound` |
    | `"noise"` | `reward_noise_bound` |
    | `"failure_cost"` | `confidence_failure_cost` |
    | `"failure_chance"` | `confidence_failure_probability` |
    | `"bad_episodes"`, `"bad_episodes_printed"` | `rmax_episode_bound`, corrected and as printed |

    Args:
        mdp: The model, which gives S, A, the diameter and the reward range.
        times: Steps or episodes, such as `data["step"]`.
        ax: The matplotlib axes to draw on, such as those that `regret` returned.
        which: One or several of the names above.
        delta: The probability that a bound fails.
        horizon: The steps in an episode, for the bounds on bad episodes.
        epsilon: How much a bad episode loses, for the same bounds.
        legend: "outside" for the one that the figure's panels share, "inside" or "none".

    Returns:
        The axes.

    Raises:
        ValueError: If a name is unknown, or its bound needs a finite diameter or arguments that are missing.

    Examples:
        >>> ax = jt.plots.bounds(jt.envs.riverswim(), [1e3, 1e6], which=["phases", "noise"])
        >>> [line.get_label() for line in ax.lines]
        ['bound on phases', 'reward noise']
    """
    t, sizes = np.asarray(times, float), require_single(mdp).allowed.shape
    reward_span = float(np.ptp(mdp.reward_range))

    def diameter() -> float:
        checks.number("the model's diameter", value := float(hardness.diameter(mdp)))
        return value

    def bad_episodes(printed: bool) -> np.ndarray:
        if horizon is None or epsilon is None:
            raise ValueError("a bound on bad episodes needs horizon and epsilon")
        return np.full_like(
            t, theory.rmax_episode_bound(*sizes, horizon, epsilon / reward_span, delta, printed=printed)
        )

    curves = {
        "regret": ("UCRL2's bound", lambda: reward_span * theory.ucrl2_regret_bound(t, *sizes, diameter(), delta)),
        "lower": ("lower bound", lambda: reward_span * theory.lower_bound(t, *sizes, diameter())),
        "phases": ("bound on phases", lambda: theory.phase_bound(t, *sizes)),
        "noise": ("reward noise", lambda: reward_span * theory.reward_noise_bound(t, delta)),
        "failure_cost": ("cost of failed sets", lambda: reward_span * theory.confidence_failure_cost(t)),
        "failure_chance": ("chance of a failed set", lambda: theory.confidence_failure_probability(t, delta)),
        "bad_episodes": ("bound, corrected", lambda: bad_episodes(False)),
        "bad_episodes_printed": ("bound, as printed", lambda: bad_episodes(True)),
    }
    ax = canvas.axes(ax)
    for name in [which] if isinstance(which, str) else which:
        checks.choice("bound", name, curves)
        label, compute = curves[name]
        values = compute()
        label += " (its conditions do not hold)" if np.isnan(values).all() else ""
        # Each bound has a look of its own, so that panels with different bounds can share a legend.
        index = list(curves).index(name)
        grey = np.linspace(_DARKEST, _LIGHTEST, len(curves))[index]
        ax.plot(t, values, color=f"{grey:.2f}", linestyle=style.dashes(1 + index), label=label)
    legends.add(ax, legend)
    return ax
