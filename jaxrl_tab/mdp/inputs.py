"""The arrays in which people hold a model, each turned into a list of outcomes."""

import dataclasses
import itertools
from collections.abc import Mapping
from typing import Any

import jax.numpy as jnp
import numpy as np

from jaxrl_tab import checks
from jaxrl_tab.mdp import building, labels
from jaxrl_tab.mdp.building import Options
from jaxrl_tab.mdp.storage import Outcomes

LAYOUTS = ("sas", "ass", "ssa")
_SHAPES = {"sas": "(S, A, S)", "ass": "(A, S, S)", "ssa": "(S, S, A)"}


def from_arrays(transitions: Any, rewards: Any, layout: str | None, allowed: Any, options: Options) -> dict:
    """The fields for `MDP.from_arrays`."""
    if layout is not None:
        checks.choice("layout", layout, LAYOUTS)
    if _is_sparse(transitions):
        raise ValueError("give sparse transitions as a list, one matrix per action, or use MDP.from_pairs")
    if isinstance(transitions, Mapping):
        raise ValueError("transitions must be an array; for a dict, see MDP.from_transitions and from_gymnasium")
    matrices, reward_matrices = _matrices(transitions), _matrices(rewards)
    if matrices is not None and layout == "sas":
        if any(map(_is_sparse, matrices)):
            raise ValueError("a list of sparse matrices holds one (S, S) matrix per action: layout 'ass'")
        transitions, matrices = matrices, None
        if reward_matrices is not None and not any(map(_is_sparse, reward_matrices)):
            rewards, reward_matrices = reward_matrices, None
    if matrices is None and reward_matrices is not None and layout is None:
        raise ValueError("rewards holds one matrix per action; state the layout of transitions, such as 'ass'")
    layout = layout or ("sas" if matrices is None else "ass")

    axes = labels.Axes(options.state_names, options.action_names)
    is_chain = matrices is None and _rank(transitions) == 2
    if matrices is None:
        transitions = axes.align("transitions", transitions, "ss" if is_chain else layout)
    else:
        matrices = axes.align("transitions", matrices, "ass")
    axes.fix_order()
    if reward_matrices is None:
        rewards = rewards.toarray() if _is_sparse(rewards) else rewards
        per_transition = is_chain and labels.is_labelled(rewards) and rewards.shape[-1] > 1
        reward_axes = {1: "s", 2: "ss" if per_transition else "sa"}.get(_rank(rewards), layout)
        rewards = axes.align("rewards", rewards, reward_axes)
    else:
        rewards = reward_matrices = axes.align("rewards", reward_matrices, "ass")
    allowed = axes.align("allowed", allowed, "sa")
    options = dataclasses.replace(options, state_names=axes.names["s"], action_names=axes.names["a"])

    is_traced = checks.is_traced(transitions, rewards, allowed, options.reward_range)
    if matrices is not None and not is_traced:
        return _from_matrices(matrices, rewards, reward_matrices is not None, layout, allowed, options)
    xp: Any = jnp if is_traced else np
    if matrices is not None:
        transitions = _stacked("transitions", matrices, layout, xp)
    if reward_matrices is not None:
        rewards = _stacked("rewards", reward_matrices, layout, xp)
    return _from_dense(transitions, rewards, layout, allowed, options, xp)


def from_pairs(states: Any, actions: Any, transitions: Any, rewards: Any, options: Options) -> dict:
    """The fields for `MDP.from_pairs`."""
    import scipy.sparse

    if np.ndim(transitions) != 2 or 0 in np.shape(transitions):
        raise ValueError(f"transitions must have shape (pairs, S), not {np.shape(transitions)}")
    lists = [column for column in (states, actions, transitions, rewards) if hasattr(column, "iloc")]
    if any(not column.index.equals(lists[0].index) for column in lists):
        raise ValueError("states, actions, transitions and rewards must label their rows alike and in one order")
    if hasattr(transitions, "iloc"):
        axes = labels.Axes(options.state_names, None)
        axes.fix_order()
        transitions = axes.align("transitions", transitions.reset_index(drop=True), "as")
        options = dataclasses.replace(options, state_names=axes.names["s"])
    matrix = scipy.sparse.coo_array(transitions, dtype=np.float64)
    n_pairs, n_states = matrix.shape
    for name, column in ("states", states), ("actions", actions), ("rewards", rewards):
        checks.shape(name, column, (n_pairs,))
    states = building.indices("states", states, n_states)
    actions = building.indices("actions", actions, checks.MAX_TABLE_ENTRIES)
    n_actions = int(actions.max()) + 1
    checks.table("the model (states x actions)", n_states, n_actions)
    pairs, rewards = states * n_actions + actions, building.numbers("rewards", rewards)
    listed = np.bincount(pairs, minlength=n_states * n_actions).reshape(n_states, n_actions)
    if listed.max() > 1:
        raise ValueError("state {}, action {} is listed twice".format(*divmod(listed.argmax(), n_actions)))
    listed[states, actions] = rewards != -np.inf
    outcomes = Outcomes(pairs[matrix.row], matrix.col, matrix.data, rewards[matrix.row])
    return building.assemble(outcomes, listed > 0, options)


def _is_sparse(value: Any) -> bool:
    return hasattr(value, "tocoo")


def _is_blank(value: Any) -> bool:
    return value is None or (isinstance(value, list | tuple) and all(item is None for item in value))


def _rank(value: Any) -> int:
    """The number of axes of an array, or of nested lists in which some rows are `None`."""
    if isinstance(value, list | tuple):
        return 1 + _rank(next(itertools.filterfalse(_is_blank, value), None))
    return getattr(value, "ndim", 0)


def _matrices(value: Any) -> list[Any] | None:
    """One matrix per action, if `value` is a list of sparse or labelled ones, or an object array of any."""
    if isinstance(value, np.ndarray) and value.dtype == object and value.size in value.shape:
        items = list(value.ravel())  # SciPy reads a MATLAB cell array as one row or one column.
        return items if items and all(_rank(item) == 2 for item in items) else None
    if isinstance(value, list | tuple) and _rank(value) == 3:
        return list(value) if any(_is_sparse(item) or labels.is_labelled(item) for item in value) else None
    return None


def _stacked(name: str, matrices: list[Any], layout: str, xp: Any) -> Any:
    table = building.numbers(name, [matrix.toarray() if _is_sparse(matrix) else matrix for matrix in matrices], xp)
    return xp.moveaxis(table, 0, layout.index("a"))


def _in_own_order(table: Any, layout: str) -> Any:
    """(S, A, S), from a table in any layout or from a chain's (S, S)."""
    if table.ndim == 2:
        return table[:, None]
    return table.swapaxes(layout.index("a"), 1) if table.ndim == 3 else table


def _without_gaps(name: str, table: Any, xp: Any) -> tuple[Any, np.ndarray | None]:
    """A table in which rows of `None` are zero, and where those were, if there are any."""
    if isinstance(table, np.ndarray) and table.dtype == object:
        table = table.tolist()
    if isinstance(table, list | tuple) and _rank(table) == 3 and all(_rank(rows) for rows in table):
        gaps = [[row is None for row in rows] if isinstance(rows, list | tuple) else [0] * len(rows) for rows in table]
        if any(map(any, gaps)):
            zeros = [0] * next(len(row) for rows in table for row in rows if _rank(row))
            filled = [[zeros if row is None else row for row in rows] for rows in table]
            return building.numbers(name, filled, xp), np.array(gaps, bool)
    return building.numbers(name, table, xp), None


def _from_dense(transitions: Any, rewards: Any, layout: str, allowed: Any, options: Options, xp: Any) -> dict:
    (transitions, gaps), (rewards, reward_gaps) = (
        _without_gaps(name, table, xp) for name, table in (("transitions", transitions), ("rewards", rewards))
    )
    given, transitions = transitions.shape, _in_own_order(transitions, layout)
    if transitions.ndim != 3 or transitions.shape[0] != transitions.shape[2] or not transitions.size:
        others = " or ".join(f"{shape} with layout={name!r}" for name, shape in _SHAPES.items() if name != layout)
        raise ValueError(f"transitions must have shape {_SHAPES[layout]}, not {given}; it may also be {others}")
    n_states, n_actions, _ = transitions.shape
    checks.shape("rewards", rewards, (n_states, n_actions), given, (n_states,), (n_states, 1))
    rewards = _in_own_order(rewards, layout) if rewards.shape == given else rewards.reshape(n_states, -1, 1)
    allowed = _allowed(allowed, n_states, n_actions) & (rewards != -np.inf).any(-1)
    for absent in gaps, reward_gaps:
        if absent is not None and layout == "ssa":
            raise ValueError("with layout 'ssa' a row is not one action's, so it cannot be None; use `allowed`")
        if absent is not None:
            allowed = allowed & ~(absent.T if layout == "ass" else absent)
    if xp is jnp:
        return _from_traced(transitions, rewards, allowed, options)
    s, a, next_state = np.nonzero(transitions)
    rewards = np.broadcast_to(rewards, transitions.shape)[s, a, next_state]
    outcomes = Outcomes(s * n_actions + a, next_state, transitions[s, a, next_state], rewards)
    return building.assemble(outcomes, allowed, options)


def _allowed(allowed: Any, n_states: int, n_actions: int) -> Any:
    if allowed is None:
        return np.ones((n_states, n_actions), bool)
    checks.shape("allowed", allowed, (n_states, n_actions))
    return building.booleans("allowed", allowed)


def _from_matrices(
    transitions: list[Any], rewards: Any, per_action: bool, layout: str, allowed: Any, options: Options
) -> dict:
    """From one matrix per action, without making any of them dense."""
    import scipy.sparse

    def sparse(name: str, matrix: Any) -> Any:
        matrix = matrix if _is_sparse(matrix) else building.numbers(name, matrix)
        checks.shape(name, matrix, (n_states, n_states))
        return scipy.sparse.coo_array(matrix, dtype=np.float64)

    n_states, n_actions = np.shape(transitions[0])[0], len(transitions)
    checks.table("the model (states x actions)", n_states, n_actions)
    allowed = _allowed(allowed, n_states, n_actions)
    if per_action and len(rewards) != n_actions:
        raise ValueError(f"rewards has {len(rewards)} matrices, but transitions has {n_actions}")
    if not per_action:
        rewards, full = (
            building.numbers("rewards", rewards),
            [n_actions if axis == "a" else n_states for axis in layout],
        )
        checks.shape("rewards", rewards, (n_states, n_actions), tuple(full), (n_states,), (n_states, 1))
        per_action = rewards.ndim == 3
        if per_action:
            rewards = np.moveaxis(rewards, layout.index("a"), 0)
            allowed &= (rewards != -np.inf).any(-1).T
        else:
            rewards = np.broadcast_to(rewards.reshape(n_states, -1), allowed.shape)
            allowed &= rewards != -np.inf
    columns = []
    for a in range(n_actions):
        matrix = sparse(f"transitions[{a}]", transitions[a])
        if per_action:
            table = sparse(f"rewards[{a}]", rewards[a]).tocsr()
            paid = table[matrix.row, matrix.col] if matrix.nnz else matrix.data
        else:
            paid = rewards[matrix.row, a]
        columns.append((matrix.row.astype(np.int64) * n_actions + a, matrix.col, matrix.data, paid))
    return building.assemble(Outcomes(*map(np.concatenate, zip(*columns, strict=True))), allowed, options)


def _from_traced(transitions: Any, rewards: Any, allowed: Any, options: Options) -> dict:
    n_states, n_actions = allowed.shape
    states, infeasible = labels.names("state_names", options.state_names, n_states), rewards == -np.inf
    allowed = allowed & ~(infeasible & (transitions > 0)).any(-1)
    transitions = jnp.where(allowed[..., None], transitions, jnp.eye(n_states)[:, None])
    rewards = jnp.where(allowed[..., None] & ~infeasible, rewards, 0)
    stated = jnp.asarray((0, 1) if options.reward_range is None else options.reward_range, float)
    return {
        "next_states": None,
        "probabilities": transitions / transitions.sum(-1, keepdims=True),
        "rewards": rewards,
        "allowed": allowed,
        "initial": building.start_distribution(options.initial, n_states, states),
        "reward_range": building.traced_range(stated, transitions, rewards, allowed),
        "reward_noise": options.reward_noise,
        "reward_std": building.deviation(options.reward_noise, options.reward_std),
        "state_names": states,
        "action_names": labels.names("action_names", options.action_names, n_actions),
    }
