"""Pictures of a model."""

from __future__ import annotations

import collections
import re
from typing import TYPE_CHECKING

import numpy as np
from numpy.typing import ArrayLike

from jaxrl_tab import checks
from jaxrl_tab.experiments.analysing.plots import canvas, style
from jaxrl_tab.mdp import MDP, Model, labels, require_one, require_single, storage

if TYPE_CHECKING:
    from matplotlib.axes import Axes

MAX_GRAPH_STATES = 40  # More would touch on the circle.
_ARROWS = {"up": "↑", "down": "↓", "left": "←", "right": "→"}
_LABELLED_CELLS = 900  # In a larger grid, a cell is smaller than a letter.
_LIGHT_FROM = 0.55  # From here up, the colour map is light enough for black text.
# The arrows of a graph, whose states lie on a circle of radius 1. Each further one between two states goes wider.
_LOOP_RADIUS, _LOOP_RADIUS_STEP = 0.17, 0.11
_BEND, _BEND_STEP = 0.45, 0.6
_ARROW_POINTS, _ARROW_MIDDLE, _HEAD_FROM, _HEAD_TO = 41, 20, 29, 31  # The head lies clear of the label and the state.


def cells(mdp: Model) -> dict[int, tuple[int, int]]:
    """The place of each state whose name is "(row, column)"."""
    matches = (re.fullmatch(r"\((\d{1,4}), ?(\d{1,4})\)", name) for name in mdp.states)
    return {state: (int(match[1]), int(match[2])) for state, match in enumerate(matches) if match}


def grid(
    mdp: Model,
    values: ArrayLike,
    policy: ArrayLike | None = None,
    ax: Axes | None = None,
    *,
    shape: tuple[int, int] | None = None,
) -> Axes:
    """Values as colours on a grid, and each state's action as an arrow or by name.

    Args:
        mdp: A model. States that are named "(row, column)" find their own place.
        values: One number for each state.
        policy: One action for each state.
        ax: The matplotlib axes to draw on; by default those of a new figure.
        shape: The rows and columns, for states with other names. The first states fill the grid row by row.

    Returns:
        The axes.

    Raises:
        ValueError: If the states have no places, or `values` or `policy` has another length.

    Examples:
        >>> ax = jt.plots.grid(jt.envs.riverswim(), np.arange(6), policy=[0, 0, 1, 1, 1, 1], shape=(1, 6))
        >>> "".join(text.get_text() for text in ax.texts)
        '←←→→→→'
    """
    checks.shape("values", values, (require_one(mdp).n_states,))
    places = cells(mdp)
    if shape is not None:
        checks.count("the number of cells in shape", shape[0] * shape[1], high=mdp.n_states)
        places = dict(enumerate(np.ndindex(*shape)))
    if not places:
        raise ValueError('give shape=(rows, columns), or name the states "(row, column)"')
    rows, columns = np.array(list(places.values())).T
    image = np.full((rows.max() + 1, columns.max() + 1), np.nan)
    image[rows, columns] = _by_state(mdp, "values", values)[list(places)]
    ax = canvas.axes(ax)
    picture = ax.imshow(image, cmap="viridis")
    ax.figure.colorbar(picture, ax=ax, label="value")
    ax.set(facecolor="0.85", xticks=[], yticks=[])  # Cells without a state, such as walls, are grey.
    ax.set_xlim(left=columns.min() - 0.5)
    ax.set_ylim(top=rows.min() - 0.5)
    if policy is not None:
        names, lightness = _action_names(mdp, policy), np.asarray(picture.norm(image), float)
        for state, (row, column) in places.items() if len(places) <= _LABELLED_CELLS else ():
            colour = "black" if lightness[row, column] > _LIGHT_FROM else "white"
            symbol = _ARROWS.get(names[state].lower(), style.plain(names[state]))
            ax.text(column, row, symbol, ha="center", va="center", color=colour)
    return ax


def graph(mdp: MDP, policy: ArrayLike | None = None, ax: Axes | None = None) -> Axes:
    """A small model's states on a circle, with an arrow for each outcome, labelled "probability, reward".

    Each action has a colour. A model that was stated in costs shows costs.

    Args:
        mdp: One model, of at most 40 states.
        policy: One action for each state. Only those actions are then drawn.
        ax: The matplotlib axes to draw on; by default those of a new figure.

    Returns:
        The axes.

    Raises:
        ValueError: If the model is too large, changes or is a family, or the policy does not fit it.

    Examples:
        >>> ax = jt.plots.graph(jt.envs.riverswim())
        >>> [text.get_text() for text in ax.get_legend().texts]
        ['left', 'right']
    """
    checks.count("the number of states, for a graph,", require_single(mdp).n_states, high=MAX_GRAPH_STATES)
    model, ax = mdp.on_host(), canvas.axes(ax)
    shown = np.asarray(model.allowed)
    if policy is not None:
        shown = np.array(_action_names(mdp, policy))[:, None] == np.array(mdp.actions)
    # The states lie clockwise from the left, as points of the complex plane.
    spots = np.exp(1j * (np.pi - 2 * np.pi * np.arange(mdp.n_states) / mdp.n_states))
    outcomes = storage.listed(model)
    arrows_between: collections.Counter[tuple[int, int]] = collections.Counter()
    for pair, next_state, probability, reward in zip(*outcomes.select(shown.ravel()[outcomes.pair]), strict=True):
        state, action = divmod(int(pair), mdp.n_actions)
        rank = arrows_between[state, next_state]
        arrows_between[state, next_state] += 1
        label = f"{probability:.2g}" + (f", {-reward if mdp.is_cost else reward:+.3g}" if reward else "")
        _arrow(ax, spots[state], spots[next_state], rank, label, style.line(action)["color"])
    for spot, name in zip(spots, mdp.states, strict=True):
        box = {"boxstyle": "round,pad=0.45", "facecolor": "white", "edgecolor": "0.2"}
        ax.text(spot.real, spot.imag, style.plain(name), ha="center", va="center", bbox=box, zorder=4)
    for action in np.flatnonzero(shown.any(0)).tolist():
        ax.plot([], [], color=style.line(action)["color"], label=style.plain(mdp.actions[action]))
    ax.legend(fontsize="small", title="action", loc="best")
    ax.set(aspect="equal")
    ax.margins(0.12)
    ax.set_axis_off()
    return ax


def _by_state(mdp: Model, name: str, values: ArrayLike) -> np.ndarray:
    return np.asarray(labels.aligned_to(mdp, name, values, "s"))


def _action_names(mdp: Model, policy: ArrayLike) -> list[str]:
    checks.shape("policy", policy, (mdp.n_states,))
    actions = mdp.actions
    return [
        actions[checks.count("an action", action, 0, mdp.n_actions - 1)]
        for action in _by_state(mdp, "policy", policy).tolist()
    ]


def _arrow(ax: Axes, start: complex, end: complex, rank: int, label: str, colour: str) -> None:
    """A curve between two points of the complex plane; a later `rank` between the same points bends further."""
    t = np.linspace(0, 1, _ARROW_POINTS)
    if start == end:  # A small circle outside the large one.
        path = start * (1 + (_LOOP_RADIUS + _LOOP_RADIUS_STEP * rank) * (1 - np.exp(2j * np.pi * t)))
    else:  # A parabola. Multiplying by 1j turns a quarter of a circle, so it bends sideways.
        path = start + (end - start) * (t + 1j * (_BEND + _BEND_STEP * rank) * t * (1 - t))
    ax.plot(path.real, path.imag, color=colour, linewidth=1)
    head, tail, middle = ((path[i].real, path[i].imag) for i in (_HEAD_TO, _HEAD_FROM, _ARROW_MIDDLE))
    ax.annotate("", head, tail, arrowprops={"arrowstyle": "-|>", "color": colour, "shrinkA": 0, "shrinkB": 0})
    backing = {"facecolor": "white", "edgecolor": "none", "pad": 0.6}
    ax.text(*middle, label, color=colour, fontsize="x-small", ha="center", va="center", bbox=backing)
