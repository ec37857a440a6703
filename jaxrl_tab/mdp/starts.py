"""The ways to say where a model starts, each turned into a distribution over the states."""

import unicodedata
from collections.abc import Hashable, Mapping
from typing import Any

import jax.numpy as jnp
import numpy as np
from numpy.typing import ArrayLike

from jaxrl_tab import checks
from jaxrl_tab.mdp import labels
from jaxrl_tab.mdp.conversions import AnyArray
from jaxrl_tab.mdp.storage import ROW_SUM_TOLERANCE

Start = Hashable | ArrayLike | Mapping[Any, float]
"""A state's name or index, a vector of probabilities, or a mapping or a Series from states to probabilities."""


def distribution(
    initial: Any, n_states: int, state_names: tuple[str, ...] | None, *, by_name: bool = False
) -> AnyArray:
    """The probability of starting in each state. `initial` is checked to be a `Start`; `None` is the first state.

    With `by_name`, an integer is a name and never an index, as in a table of transitions.
    """
    if checks.is_traced(initial):
        checks.shape("initial", initial, (), (n_states,))
        initial = jnp.asarray(initial)
        return initial / initial.sum() if initial.ndim else (jnp.arange(n_states) == initial).astype(float)
    if initial is None:
        return (np.arange(n_states) == 0).astype(np.float64)

    names = state_names or ()
    if labels.is_labelled(initial) and initial.ndim == 1:
        series = initial.to_series() if labels.is_data_array(initial) else initial
        given = list(map(labels.text, series.index))
        checks.distinct("start state", given)
        is_plain_vector = given == labels.indices_as_text(n_states) and set(given) != set(names)
        initial = series.to_numpy() if is_plain_vector else dict(series.items())
        by_name = by_name or set(given) <= set(names)

    # A tuple such as (0, 1) could be a vector, but a state of that name comes first.
    is_tuple_name = isinstance(initial, tuple) and labels.text(initial) in names
    if isinstance(initial, Mapping):
        initial = _as_vector(list(initial.items()), n_states, names, by_name)
    elif is_tuple_name or np.ndim(initial) == 0:
        initial = _as_vector([(initial, 1.0)], n_states, names, by_name)

    checks.shape("initial", initial, (n_states,))
    checks.number("initial", initial, 0, 1 + ROW_SUM_TOLERANCE)
    initial = np.asarray(initial, np.float64)
    if abs(initial.sum() - 1) > ROW_SUM_TOLERANCE:
        raise ValueError(f"initial sums to {initial.sum():.6g}, not 1")
    return initial / initial.sum()


def _as_vector(entries: list[tuple[Any, float]], n_states: int, names: tuple[str, ...], by_name: bool) -> np.ndarray:
    """The vector that some entries of (state, probability) describe."""
    vector, index_of = np.zeros(n_states), {name: i for i, name in enumerate(names)}
    for state, probability in entries:
        checks.scalar(f"the start probability of {state!r}", probability, 0)
        vector[_index(state, n_states, index_of, by_name)] += probability
    return vector


def _index(state: Any, n_states: int, index_of: dict[str, int], by_name: bool) -> int:
    """The index of a state that is given by its name or its index."""
    name = labels.text(state)
    if name not in index_of:
        name = unicodedata.normalize("NFC", labels.id_text(state))  # As the names in a file are read.
    is_integer = labels.all_integers([name])
    may_be_index = is_integer and not by_name and not isinstance(state, str)
    if name in index_of:
        if may_be_index and 0 <= int(name) < n_states and int(name) != index_of[name]:
            raise ValueError(
                f"initial {name} could be an index or a name; write {name!r} for the state of that name, "
                f"or {list(index_of)[int(name)]!r} for the one at that index"
            )
        return index_of[name]
    if index_of and not may_be_index:
        checks.choice("start state", name, index_of)
    return checks.count("initial", int(name) if is_integer else state, 0, n_states - 1)
