"""The arrays in which people hold a model, each turned into a list of outcomes.

An argument of type `Any` is a user's own: nested lists, an array, a sparse matrix, a data frame, or a list of those.
"""

import dataclasses
import itertools
from collections.abc import Mapping
from types import ModuleType
from typing import Any, NamedTuple

import jax.numpy as jnp
import numpy as np
from numpy.typing import ArrayLike

from jaxrl_tab import checks
from jaxrl_tab.mdp import building, conversions, labels, reward_ranges, starts
from jaxrl_tab.mdp.building import Options
from jaxrl_tab.mdp.conversions import AnyArray
from jaxrl_tab.mdp.storage import Outcomes

LAYOUTS = ("sas", "ass", "ssa")
_SHAPES = {"sas": "(S, A, S)", "ass": "(A, S, S)", "ssa": "(S, S, A)"}


class _Input(NamedTuple):
    """The transitions or the rewards, as the user gave them."""

    values: Any
    is_per_action: bool
    """Whether `values` is a list of one (S, S) matrix for each action. Otherwise it is one table."""


def from_arrays(
    transitions: Any, rewards: Any, *, layout: str | None, allowed: Any, options: Options
) -> dict[str, Any]:
    """The fields for `MDP.from_arrays`."""
    transitions, rewards, layout = _recognised(transitions, rewards, layout)

    # The transitions settle the order of the states and the actions. Whatever else has labels follows it.
    axes = labels.Axes(options.state_names, options.action_names)
    is_chain = not transitions.is_per_action and _rank(transitions.values) == 2
    transitions = _aligned("transitions", transitions, axes, "ss" if is_chain else layout)
    axes.fix_order()
    rewards = _aligned("rewards", rewards, axes, _reward_axes(rewards.values, layout, is_chain))
    allowed = axes.align("allowed", allowed, "sa")
    options = dataclasses.replace(options, state_names=axes.names["s"], action_names=axes.names["a"])

    xp = checks.namespace(transitions.values, rewards.values, allowed, options.reward_range)
    if transitions.is_per_action and xp is np:
        return _from_matrices(transitions.values, rewards, layout, allowed, options)
    return _from_dense(transitions, rewards, layout, allowed, options, xp)


def _recognised(transitions: Any, rewards: Any, layout: str | None) -> tuple[_Input, _Input, str]:
    """The form of the transitions and of the rewards, and their layout. None of these is guessed from a shape."""
    if layout is not None:
        checks.choice("layout", layout, LAYOUTS)
    if _is_sparse(transitions):
        raise ValueError("give sparse transitions as a list, one matrix per action, or use MDP.from_pairs")
    if isinstance(transitions, Mapping):
        raise ValueError("transitions must be an array; for a dict, see MDP.from_transitions and from_gymnasium")
    transitions, rewards = _as_input(transitions), _as_input(rewards.toarray() if _is_sparse(rewards) else rewards)

    if transitions.is_per_action and layout == "sas":  # The user says that each matrix is a state's.
        if any(map(_is_sparse, transitions.values)):
            raise ValueError("a list of sparse matrices holds one (S, S) matrix per action: layout 'ass'")
        transitions = transitions._replace(is_per_action=False)
        if rewards.is_per_action and not any(map(_is_sparse, rewards.values)):
            rewards = rewards._replace(is_per_action=False)
    if rewards.is_per_action and not transitions.is_per_action and layout is None:
        raise ValueError("rewards holds one matrix per action; state the layout of transitions, such as 'ass'")
    return transitions, rewards, layout or ("ass" if transitions.is_per_action else "sas")


def _reward_axes(rewards: Any, layout: str, is_chain: bool) -> str:
    """What each axis of a table of rewards holds: "s" for states, or "a" for actions."""
    rank = _rank(rewards)
    if rank == 1:
        return "s"
    if rank == 2:
        is_per_transition = is_chain and labels.is_labelled(rewards) and rewards.shape[-1] > 1
        return "ss" if is_per_transition else "sa"
    return layout


def _aligned(name: str, given: _Input, axes: labels.Axes, table_axes: str) -> _Input:
    return given._replace(values=axes.align(name, given.values, "ass" if given.is_per_action else table_axes))


def from_pairs(
    *, states: ArrayLike, actions: ArrayLike, transitions: Any, rewards: ArrayLike, options: Options
) -> dict[str, Any]:
    """The fields for `MDP.from_pairs`."""
    import scipy.sparse

    if np.ndim(transitions) != 2 or 0 in np.shape(transitions):
        raise ValueError(f"transitions must have shape (pairs, S), not {np.shape(transitions)}")
    arguments: list[Any] = [states, actions, transitions, rewards]
    row_labels = [argument.index for argument in arguments if _is_pandas(argument)]
    if not all(index.equals(row_labels[0]) for index in row_labels):
        raise ValueError("states, actions, transitions and rewards must label their rows alike and in one order")
    if _is_pandas(transitions):
        axes = labels.Axes(options.state_names, None)
        axes.fix_order()
        # Only the columns are matched. The rows, numbered afresh, pass as actions without names and so stay put.
        transitions = axes.align("transitions", transitions.reset_index(drop=True), "as")
        options = dataclasses.replace(options, state_names=axes.names["s"])

    matrix = scipy.sparse.coo_array(transitions, dtype=np.float64)
    n_pairs, n_states = matrix.shape
    for name, column in ("states", states), ("actions", actions), ("rewards", rewards):
        checks.shape(name, column, (n_pairs,))
    states = conversions.indices("states", states, n_states)
    actions = conversions.indices("actions", actions, checks.MAX_TABLE_ENTRIES)
    n_actions = int(actions.max()) + 1
    checks.table("the model (states x actions)", n_states, n_actions)
    pairs, rewards = states * n_actions + actions, np.asarray(conversions.floats("rewards", rewards))

    times_listed = np.bincount(pairs)
    if times_listed.max() > 1:
        state, action = divmod(times_listed.argmax(), n_actions)
        raise ValueError(f"state {state}, action {action} is listed twice")
    allowed = np.zeros((n_states, n_actions), bool)
    allowed[states, actions] = rewards != -np.inf
    outcomes = Outcomes(pairs[matrix.row], matrix.col, probability=matrix.data, reward=rewards[matrix.row])
    return building.assemble(outcomes, allowed, options)


def _is_pandas(value: object) -> bool:
    return hasattr(value, "iloc")


def _is_sparse(value: object) -> bool:
    return hasattr(value, "tocoo")


def _is_blank(value: object) -> bool:
    return value is None or (isinstance(value, list | tuple) and all(item is None for item in value))


def _rank(value: object) -> int:
    """The number of axes of an array, or of nested lists in which some rows are `None`."""
    if isinstance(value, list | tuple):
        return 1 + _rank(next(itertools.filterfalse(_is_blank, value), None))
    return getattr(value, "ndim", 0)


def _as_input(values: Any) -> _Input:
    """A list of sparse or labelled matrices holds one for each action, and so does an object array of any."""
    # SciPy reads a MATLAB cell array as one row or one column.
    if isinstance(values, np.ndarray) and values.dtype == object and values.size in values.shape:
        items = list(values.ravel())
        if items and all(_rank(item) == 2 for item in items):
            return _Input(items, is_per_action=True)
    is_list_of_matrices = isinstance(values, list | tuple) and _rank(values) == 3
    if is_list_of_matrices and any(_is_sparse(item) or labels.is_labelled(item) for item in values):
        return _Input(list(values), is_per_action=True)
    return _Input(values, is_per_action=False)


class _Dense(NamedTuple):
    """The transitions or the rewards as one array."""

    table: AnyArray
    is_none: np.ndarray | None = None
    """Which rows were given as `None`, if any were. They are zero in the table."""


def _in_sas_order(table: AnyArray, layout: str) -> AnyArray:
    """(S, A, S), from a table in any layout or from a chain's (S, S)."""
    if table.ndim == 2:
        return table[:, None]
    return table.swapaxes(layout.index("a"), 1) if table.ndim == 3 else table


def _made_dense(name: str, given: _Input, layout: str, xp: ModuleType) -> _Dense:
    table = given.values
    if given.is_per_action:
        matrices = [matrix.toarray() if _is_sparse(matrix) else matrix for matrix in table]
        return _Dense(xp.moveaxis(conversions.floats(name, matrices, xp), 0, layout.index("a")))
    if isinstance(table, np.ndarray) and table.dtype == object:
        table = table.tolist()
    if isinstance(table, list | tuple) and _rank(table) == 3 and all(_rank(rows) for rows in table):
        is_none = [_which_are_none(rows) for rows in table]
        if any(map(any, is_none)):
            zeros = [0] * next(len(row) for rows in table for row in rows if _rank(row))
            filled = [[zeros if row is None else row for row in rows] for rows in table]
            return _Dense(conversions.floats(name, filled, xp), np.array(is_none))
    return _Dense(conversions.floats(name, table, xp))


def _which_are_none(rows: Any) -> list[bool]:
    # An array holds no `None`, and to walk through a traced one would add an operation for every row.
    return [row is None for row in rows] if isinstance(rows, list | tuple) else [False] * len(rows)


def _from_dense(
    given_transitions: _Input, given_rewards: _Input, layout: str, allowed: Any, options: Options, xp: ModuleType
) -> dict[str, Any]:
    transitions, transition_is_none = _made_dense("transitions", given_transitions, layout, xp)
    rewards, reward_is_none = _made_dense("rewards", given_rewards, layout, xp)
    given_shape, transitions = transitions.shape, _in_sas_order(transitions, layout)
    if transitions.ndim != 3 or transitions.shape[0] != transitions.shape[2] or not transitions.size:
        others = " or ".join(f"{shape} with layout={name!r}" for name, shape in _SHAPES.items() if name != layout)
        raise ValueError(f"transitions must have shape {_SHAPES[layout]}, not {given_shape}; it may also be {others}")
    n_states, n_actions, _ = transitions.shape
    checks.shape("rewards", rewards, (n_states, n_actions), given_shape, (n_states,), (n_states, 1))
    rewards = _in_sas_order(rewards, layout) if rewards.shape == given_shape else rewards.reshape(n_states, -1, 1)

    allowed = _allowed(allowed, n_states, n_actions) & (rewards != -np.inf).any(-1)
    for is_none in transition_is_none, reward_is_none:
        if is_none is None:
            continue
        if layout == "ssa":
            raise ValueError("with layout 'ssa' a row is not one action's, so it cannot be None; use `allowed`")
        allowed = allowed & ~(is_none.T if layout == "ass" else is_none)
    if xp is jnp:
        return _from_traced(transitions, rewards, allowed, options)

    state, action, next_state = possible = np.nonzero(transitions)
    outcomes = Outcomes(
        pair=state * n_actions + action,
        next_state=next_state,
        probability=np.asarray(transitions)[possible],
        reward=np.broadcast_to(rewards, transitions.shape)[possible],
    )
    return building.assemble(outcomes, allowed, options)


def _allowed(allowed: Any, n_states: int, n_actions: int) -> AnyArray:
    if allowed is None:
        return np.ones((n_states, n_actions), bool)
    checks.shape("allowed", allowed, (n_states, n_actions))
    return conversions.booleans("allowed", allowed)


def _from_matrices(
    transitions: list[Any], given_rewards: _Input, layout: str, allowed: Any, options: Options
) -> dict[str, Any]:
    """From one matrix per action, without making any of them dense."""
    import scipy.sparse

    def sparse(name: str, matrix: Any) -> scipy.sparse.coo_array:
        matrix = matrix if _is_sparse(matrix) else conversions.floats(name, matrix)
        checks.shape(name, matrix, (n_states, n_states))
        return scipy.sparse.coo_array(matrix, dtype=np.float64)

    n_states, n_actions = np.shape(transitions[0])[0], len(transitions)
    checks.table("the model (states x actions)", n_states, n_actions)
    allowed = _allowed(allowed, n_states, n_actions)

    # The rewards become either one matrix for each action, or an (S, A) table.
    rewards, has_reward_matrices = given_rewards
    if has_reward_matrices:
        if len(rewards) != n_actions:
            raise ValueError(f"rewards has {len(rewards)} matrices, but transitions has {n_actions}")
    else:
        rewards = np.asarray(conversions.floats("rewards", rewards))
        per_transition = tuple(n_actions if axis == "a" else n_states for axis in layout)
        checks.shape("rewards", rewards, (n_states, n_actions), per_transition, (n_states,), (n_states, 1))
        has_reward_matrices = rewards.ndim == 3
        if has_reward_matrices:
            rewards = np.moveaxis(rewards, layout.index("a"), 0)
            allowed &= (rewards != -np.inf).any(-1).T
        else:
            rewards = np.broadcast_to(rewards.reshape(n_states, -1), allowed.shape)
            allowed &= rewards != -np.inf

    def outcomes_of(action: int) -> Outcomes:
        matrix = sparse(f"transitions[{action}]", transitions[action])
        if has_reward_matrices:
            reward_matrix = sparse(f"rewards[{action}]", rewards[action]).tocsr()
            reward = reward_matrix[matrix.row, matrix.col] if matrix.nnz else np.zeros(0)
        else:
            reward = rewards[matrix.row, action]
        pair = matrix.row.astype(np.int64) * n_actions + action
        return Outcomes(pair, next_state=matrix.col, probability=matrix.data, reward=reward)

    columns = zip(*map(outcomes_of, range(n_actions)), strict=True)
    return building.assemble(Outcomes(*map(np.concatenate, columns)), allowed, options)


def _from_traced(transitions: AnyArray, rewards: AnyArray, allowed: AnyArray, options: Options) -> dict[str, Any]:
    """What `building.assemble` does, for arrays whose values are unknown: nothing is refused, and all stays dense."""
    n_states, n_actions = allowed.shape
    state_names = labels.names("state_names", options.state_names, n_states)
    rules_out_pair = rewards == -np.inf
    allowed = allowed & ~(rules_out_pair & (transitions > 0)).any(-1)
    transitions = jnp.where(allowed[..., None], transitions, jnp.eye(n_states)[:, None])
    rewards = jnp.where(allowed[..., None] & ~rules_out_pair, rewards, 0)
    stated = jnp.asarray((0, 1) if options.reward_range is None else options.reward_range, float)
    return {
        "next_states": None,
        "probabilities": transitions / transitions.sum(-1, keepdims=True),
        "rewards": rewards,
        "allowed": allowed,
        "initial": starts.distribution(options.initial, n_states, state_names),
        "reward_range": reward_ranges.fitted_when_traced(
            stated, probabilities=transitions, rewards=rewards, allowed=allowed
        ),
        "reward_noise": options.reward_noise,
        "reward_std": building.checked_reward_std(options.reward_noise, options.reward_std),
        "state_names": state_names,
        "action_names": labels.names("action_names", options.action_names, n_actions),
    }
