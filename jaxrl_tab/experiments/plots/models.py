"""Pictures of a model."""

import re
from typing import Any

import numpy as np

from jaxrl_tab import checks
from jaxrl_tab.experiments.plots import canvas, style
from jaxrl_tab.mdp import MDP, Model, labels, require_one, require_single, storage

MAX_GRAPH_STATES = 40
_ARROWS = {"up": "↑", "down": "↓", "left": "←", "right": "→"}
_LABELLED_CELLS = 900


def cells(mdp: Model) -> dict[int, tuple[int, int]]:
    """The place of each state whose name is "(row, column)"."""
    matches = (re.fullmatch(r"\((\d{1,4}), ?(\d{1,4})\)", name) for name in mdp.states)
    return {state: (int(match[1]), int(match[2])) for state, match in enumerate(matches) if match}


def grid(mdp: Model, values: Any, policy: Any = None, ax: Any = None, *, shape: tuple[int, int] | None = None) -> Any:
    """Values as colours on a grid, and each state's action as an arrow or by name.

    States named "(row, column)" find their own place. Otherwise give `shape`, which the first states fill in
    row order. `values` and `policy` hold one entry for each state.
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
    ax.set(facecolor="0.85", xticks=[], yticks=[], xlim=(columns.min() - 0.5, None), ylim=(None, rows.min() - 0.5))
    if policy is not None:
        names = _action_names(mdp, policy)
        for state, (row, column) in places.items() if len(places) <= _LABELLED_CELLS else ():
            colour = "black" if picture.norm(image[row, column]) > 0.55 else "white"
            ax.text(
                column,
                row,
                _ARROWS.get(names[state].lower(), style.plain(names[state])),
                ha="center",
                va="center",
                color=colour,
            )
    return ax


def graph(mdp: MDP, policy: Any = None, ax: Any = None) -> Any:
    """A small model's states on a circle, with an arrow for each transition: "probability, reward".

    A model that was stated in costs shows costs. Each action has a colour. With a policy, only its actions are drawn.
    """
    checks.count("the number of states, for a graph,", require_single(mdp).n_states, high=MAX_GRAPH_STATES)
    model, ax = mdp.on_host(), canvas.axes(ax)
    shown = np.asarray(model.allowed)
    if policy is not None:
        shown = np.array(_action_names(mdp, policy))[:, None] == np.array(mdp.actions)
    spots = np.exp(1j * (np.pi - 2 * np.pi * np.arange(mdp.n_states) / mdp.n_states))
    outcomes = storage.listed(model)
    drawn: dict[tuple[int, int], int] = {}
    for pair, target, probability, reward in zip(*outcomes.select(shown.ravel()[outcomes.pair]), strict=True):
        state, action = divmod(int(pair), mdp.n_actions)
        rank = drawn[state, target] = drawn.get((state, target), -1) + 1
        label = f"{probability:.2g}" + (f", {-reward if mdp.is_cost else reward:+.3g}" if reward else "")
        _arrow(ax, spots[state], spots[target], rank, label, style.line(action)["color"])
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


def _by_state(mdp: Model, name: str, values: Any) -> np.ndarray:
    return np.asarray(labels.aligned_to(mdp, name, values, "s"))


def _action_names(mdp: Model, policy: Any) -> list[str]:
    checks.shape("policy", policy, (mdp.n_states,))
    actions = mdp.actions
    return [
        actions[checks.count("an action", action, 0, mdp.n_actions - 1)]
        for action in _by_state(mdp, "policy", policy).tolist()
    ]


def _arrow(ax: Any, start: complex, end: complex, rank: int, label: str, colour: str) -> None:
    """A curve between two points of the complex plane; a later `rank` between the same points bends further."""
    t = np.linspace(0, 1, 41)
    if start == end:
        path = start * (1 + (0.17 + 0.11 * rank) * (1 - np.exp(2j * np.pi * t)))
    else:
        path = start + (end - start) * (t + 1j * (0.45 + 0.6 * rank) * t * (1 - t))
    ax.plot(path.real, path.imag, color=colour, linewidth=1)
    head, tail, middle = ((path[i].real, path[i].imag) for i in (31, 29, 20))
    ax.annotate("", head, tail, arrowprops={"arrowstyle": "-|>", "color": colour, "shrinkA": 0, "shrinkB": 0})
    backing = {"facecolor": "white", "edgecolor": "none", "pad": 0.6}
    ax.text(*middle, label, color=colour, fontsize="x-small", ha="center", va="center", bbox=backing)
