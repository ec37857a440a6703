"""The forms in which people hold a model in memory, each turned into a list of outcomes."""

import dataclasses
import itertools
import re
from collections.abc import Iterable, Mapping
from typing import Any

import jax.numpy as jnp
import numpy as np

from jaxrl_tab import checks
from jaxrl_tab.mdp import building
from jaxrl_tab.mdp.building import Options, Outcomes

LAYOUTS = ("sas", "ass")
_INTEGER = re.compile(r"0|-?[1-9][0-9]{0,17}")


def from_arrays(transitions: Any, rewards: Any, layout: str | None, allowed: Any, options: Options) -> dict:
    """The fields for `MDP.from_arrays`."""
    if layout is not None:
        checks.choice("layout", layout, LAYOUTS)
    if _is_sparse_list(transitions):
        if layout == "sas":
            raise ValueError("a list of sparse matrices holds one (S, S) matrix per action: layout 'ass'")
        return _from_sparse_list(transitions, rewards, allowed, options)
    if hasattr(transitions, "tocoo"):
        raise ValueError("give sparse transitions as a list, one matrix per action, or use MDP.from_pairs")

    xp: Any = jnp if checks.is_traced(transitions, rewards, allowed, options.reward_range) else np
    transitions, rewards = _numbers("transitions", transitions, xp), _numbers("rewards", rewards, xp)
    given = transitions.shape
    if transitions.ndim == 2:
        transitions = transitions[:, None]
    elif transitions.ndim == 3 and layout == "ass":
        transitions = transitions.swapaxes(0, 1)
    if transitions.ndim != 3 or transitions.shape[0] != transitions.shape[2] or not transitions.size:
        expected = "(A, S, S)" if layout == "ass" else "(S, A, S), or (A, S, S) with layout='ass'"
        raise ValueError(f"transitions must have shape {expected}, not {given}")
    n_states, n_actions, _ = transitions.shape
    checks.shape("rewards", rewards, (n_states, n_actions), given, (n_states,))
    if rewards.shape == given:
        rewards = rewards[:, None] if len(given) == 2 else rewards.swapaxes(0, 1) if layout == "ass" else rewards
    else:
        rewards = rewards.reshape(n_states, -1, 1)
    allowed = _allowed(allowed, n_states, n_actions, xp)
    if xp is jnp:
        return _from_traced(transitions, rewards, allowed, options)
    s, a, following = np.nonzero(transitions)
    rewards = np.broadcast_to(rewards, transitions.shape)[s, a, following]
    outcomes = Outcomes(s * n_actions + a, following, transitions[s, a, following], rewards)
    return building.assemble(outcomes, allowed, options)


def from_pairs(states: Any, actions: Any, transitions: Any, rewards: Any, options: Options) -> dict:
    """The fields for `MDP.from_pairs`."""
    import scipy.sparse

    if np.ndim(transitions) != 2 or 0 in np.shape(transitions):
        raise ValueError(f"transitions must have shape (pairs, S), not {np.shape(transitions)}")
    matrix = scipy.sparse.coo_array(transitions, dtype=np.float64)
    n_pairs, n_states = matrix.shape
    for name, column in ("states", states), ("actions", actions), ("rewards", rewards):
        checks.shape(name, column, (n_pairs,))
    states, actions = _indices("states", states, n_states), _indices("actions", actions, checks.MAX_STEPS)
    n_actions = int(actions.max()) + 1
    checks.table("the model (states x actions)", n_states, n_actions)
    pairs = states * n_actions + actions
    listed = np.bincount(pairs, minlength=n_states * n_actions).reshape(n_states, n_actions)
    if listed.max() > 1:
        raise ValueError("state {}, action {} is listed twice".format(*divmod(listed.argmax(), n_actions)))
    outcomes = Outcomes(pairs[matrix.row], matrix.col, matrix.data, _numbers("rewards", rewards)[matrix.row])
    return building.assemble(outcomes, listed > 0, options)


def from_transitions(rows: Iterable[Any] | Mapping[str, Any], options: Options) -> dict:
    """The fields for `MDP.from_transitions`."""
    if isinstance(rows, Mapping):
        columns = list(rows.values())
    else:
        listed = [tuple(row) for row in rows]
        for number, row in enumerate(listed):
            if len(row) != 5:
                raise ValueError(f"row {number} must be (state, action, next state, probability, reward)")
        columns = list(zip(*listed, strict=True))
    if len(columns) != 5 or len({len(column) for column in columns}) != 1 or not len(columns[0]):
        raise ValueError("a model needs at least one (state, action, next state, probability, reward)")
    (state, following), states = _encode("state", [columns[0], columns[2]], options.state_names)
    (action,), actions = _encode("action", [columns[1]], options.action_names)
    checks.table("the model (states x actions)", len(states), len(actions))

    allowed = np.zeros((len(states), len(actions)), bool)
    allowed[state, action] = True
    ends = np.flatnonzero(~allowed.any(1))
    allowed[ends, 0] = True
    outcomes = Outcomes(
        state * len(actions) + action, following, _numbers("probabilities", columns[3]), _numbers("rewards", columns[4])
    )
    if len(ends):
        loops = ends * len(actions), ends, np.ones(len(ends)), np.zeros(len(ends))
        outcomes = Outcomes(*map(np.append, outcomes, loops))
    initial = options.initial
    if isinstance(initial, Mapping):
        initial = {str(name): chance for name, chance in initial.items()}
    elif initial is not None and not isinstance(initial, list | np.ndarray):
        initial = str(initial)
    options = dataclasses.replace(options, initial=initial, state_names=states, action_names=actions)
    return building.assemble(outcomes, allowed, options)


def all_integers(names: Iterable[str]) -> bool:
    """Whether every name is an integer in its one plain spelling, so "7" but not "007"."""
    return all(map(_INTEGER.fullmatch, names))


def _encode(kind: str, columns: list[Any], order: Any) -> tuple[list[np.ndarray], list[str]]:
    """Number the names in some columns. Only distinct values are ever turned into text."""
    factors = [_factorize(column) for column in columns]
    spellings = [list(map(str, distinct.tolist())) for _, distinct in factors]
    found = list(dict.fromkeys(itertools.chain(*spellings)))
    if order is not None:
        names = list(map(str, order))
        for name in set(found).difference(names):
            checks.choice(kind, name, names)
    else:
        names = sorted(found, key=int) if all_integers(found) else found
    index = {name: i for i, name in enumerate(names)}
    lookups = [np.fromiter(map(index.__getitem__, spelling), np.int64) for spelling in spellings]
    return [lookup[codes] for lookup, (codes, _) in zip(lookups, factors, strict=True)], names


def _factorize(column: Any) -> tuple[np.ndarray, Any]:
    import pandas as pd

    if hasattr(column, "cat") and not column.hasnans:
        return column.cat.codes.to_numpy(), column.cat.categories
    return pd.factorize(column if hasattr(column, "dtype") else pd.Series(column, dtype=object), use_na_sentinel=False)


def _numbers(name: str, values: Any, xp: Any = np) -> Any:
    try:
        return xp.asarray(values, float)
    except (TypeError, ValueError) as error:
        raise ValueError(f"{name} must be a rectangular array of numbers: {error}") from None


def _indices(name: str, values: Any, size: int) -> np.ndarray:
    checks.number(name, values, 0, size, ends="[)")
    if (np.asarray(values) % 1).any():
        raise ValueError(f"{name} must hold whole numbers")
    return np.asarray(values, np.int64)


def _allowed(allowed: Any, n_states: int, n_actions: int, xp: Any = np) -> Any:
    if allowed is None:
        return np.ones((n_states, n_actions), bool)
    checks.shape("allowed", allowed, (n_states, n_actions))
    if xp is np and not np.isin(allowed, (0, 1)).all():
        raise ValueError("allowed must hold booleans")
    return xp.array(allowed, bool)


def _is_sparse_list(value: Any) -> bool:
    is_list = isinstance(value, list | tuple) or (isinstance(value, np.ndarray) and value.dtype == object)
    return is_list and any(hasattr(item, "tocoo") for item in value)


def _from_sparse_list(transitions: Any, rewards: Any, allowed: Any, options: Options) -> dict:
    import scipy.sparse

    matrices = [scipy.sparse.coo_array(matrix, dtype=np.float64) for matrix in transitions]
    n_states, n_actions = matrices[0].shape[0], len(matrices)
    checks.table("the model (states x actions)", n_states, n_actions)
    if _is_sparse_list(rewards):
        if len(rewards) != n_actions:
            raise ValueError(f"rewards has {len(rewards)} matrices, but transitions has {n_actions}")
    else:
        rewards = _numbers("rewards", rewards.toarray() if hasattr(rewards, "toarray") else rewards)
        checks.shape("rewards", rewards, (n_states, n_actions), (n_actions, n_states, n_states), (n_states,))
    columns = []
    for a, matrix in enumerate(matrices):
        checks.shape(f"transitions[{a}]", matrix, (n_states, n_states))
        if _is_sparse_list(rewards) or rewards.ndim == 3:
            checks.shape(f"rewards[{a}]", rewards[a], (n_states, n_states))
            paid = scipy.sparse.csr_array(rewards[a])[matrix.row, matrix.col] if matrix.nnz else matrix.data
        else:
            paid = rewards[matrix.row, a] if rewards.ndim == 2 else rewards[matrix.row]
        columns.append((matrix.row.astype(np.int64) * n_actions + a, matrix.col, matrix.data, paid))
    outcomes = Outcomes(*map(np.concatenate, zip(*columns, strict=True)))
    return building.assemble(outcomes, _allowed(allowed, n_states, n_actions), options)


def _from_traced(transitions: Any, rewards: Any, allowed: Any, options: Options) -> dict:
    n_states, n_actions = allowed.shape
    states = building.names("state_names", options.state_names, n_states)
    transitions = jnp.where(allowed[..., None], transitions, jnp.eye(n_states)[:, None])
    rewards, possible = jnp.where(allowed[..., None], rewards, 0), allowed[..., None] & (transitions > 0)
    hull = jnp.where(possible, rewards, jnp.inf).min(), jnp.where(possible, rewards, -jnp.inf).max()
    stated = options.reward_range
    return {
        "next_states": None,
        "probabilities": transitions / transitions.sum(-1, keepdims=True),
        "rewards": rewards,
        "allowed": allowed,
        "initial": building.start_distribution(options.initial, n_states, states),
        "reward_range": jnp.asarray(building.default_range(*hull) if stated is None else stated, float),
        "reward_noise": options.reward_noise,
        "state_names": states,
        "action_names": building.names("action_names", options.action_names, n_actions),
    }
