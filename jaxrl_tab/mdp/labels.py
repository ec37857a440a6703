"""Names of states and actions, and arrays whose axes carry them."""

import re
from collections.abc import Hashable, Iterable, Sequence
from typing import Any, Protocol

import numpy as np

from jaxrl_tab import checks
from jaxrl_tab.mdp import columns

_INTEGER = re.compile(r"0|-?[1-9][0-9]{0,17}")  # At most 18 digits, which fit in 64 bits.


def text(label: object) -> str:
    """A label as a name. NumPy's numbers inside a tuple are spelled as Python's."""
    if type(label) is tuple:
        label = tuple(part.item() if isinstance(part, np.generic) else part for part in label)
    return str(label)


def id_text(label: object) -> str:
    """As `text`, but a whole float is spelled as the integer that NumPy, pandas or JSON made it from."""
    return str(int(label)) if isinstance(label, float | np.floating) and float(label).is_integer() else text(label)


def names(keyword: str, given: Iterable[Hashable] | None, size: int) -> tuple[str, ...] | None:
    """Check that there are `size` distinct names, and return them as text."""
    if given is None:
        return None
    if isinstance(given, set | frozenset):
        raise ValueError(f"{keyword} is a set, which has no order; give a list")
    spelled = tuple(map(text, given))
    if len(spelled) != size:
        raise ValueError(f"{keyword} has {len(spelled)} names, but the model needs {size}")
    checks.distinct("name", spelled)
    return spelled


def indices_as_text(size: int) -> list[str]:
    """What stands for the names on an axis that has none: "0", "1", and so on."""
    return list(map(str, range(size)))


def all_integers(names: Iterable[str]) -> bool:
    """Whether every name is an integer in its one plain spelling, so "7" but not "007"."""
    return all(map(_INTEGER.fullmatch, names))


def in_order(names: Iterable[str]) -> list[str]:
    """The distinct names. Integers are put in order, and other names keep their order of appearance."""
    distinct = list(dict.fromkeys(names))
    return sorted(distinct, key=int) if all_integers(distinct) else distinct


def is_labelled(value: object) -> bool:
    """Whether this is a Series, a data frame or a DataArray. Their libraries are too slow to import just to ask."""
    return hasattr(value, "loc") and hasattr(value, "ndim")


def is_data_array(labelled: object) -> bool:
    """Whether a labelled array is xarray's, and not pandas'."""
    return hasattr(labelled, "dims")


class Axes:
    """The names along a model's axes, by which labelled arrays are put in order.

    An axis is "s" for states or "a" for actions. One without names takes them from the first labels that it meets.
    """

    def __init__(self, states: Iterable[Hashable] | None, actions: Iterable[Hashable] | None) -> None:
        self.names: dict[str, Iterable[Hashable] | None] = {"s": states, "a": actions}
        self._order_is_fixed: set[str] = set()

    def fix_order(self, axes: str = "sa") -> None:
        """From now on, the label 3 on an axis without names means index 3."""
        self._order_is_fixed.update(axes)

    def align(self, keyword: str, value: Any, axes: str) -> Any:
        """`value`, or each item of a list, without labels and in the model's order.

        `axes` has a letter for each axis of `value`, such as "sas". `keyword` names `value` in errors.
        """
        if isinstance(value, list | tuple) and len(axes) > 1 and _holds_labels(value, len(axes) - 1):
            return [self.align(f"{keyword}[{i}]", item, axes[1:]) for i, item in enumerate(value)]
        if not is_labelled(value) or value.ndim != len(axes):
            return value
        indexes = [value.get_index(dim) for dim in value.dims] if is_data_array(value) else value.axes
        table = value.to_numpy()
        for position, (axis, index) in enumerate(zip(axes, indexes, strict=True)):
            wrong_meanings = {"action"} if axis == "s" else {"state", "next_state"}
            if columns.recognise([index.name]).keys() & wrong_meanings:
                expected = "states" if axis == "s" else "actions"
                raise ValueError(f"axis {position} of {keyword} is named {index.name!r}, but must hold {expected}")
            table = table.take(self._order(keyword, axis, list(map(text, index))), position)
        return table

    def _order(self, keyword: str, axis: str, labels: list[str]) -> Sequence[int]:
        """The position in `labels` of each of the model's states, or actions."""
        kind, indices = "state" if axis == "s" else "action", indices_as_text(len(labels))
        checks.distinct(f"{kind} of {keyword}", labels)
        wanted = self._names_along(axis, labels)
        if set(labels) == set(wanted):
            position = {label: i for i, label in enumerate(labels)}
            return [position[name] for name in wanted]
        if labels == indices:  # The labels that pandas gives to an axis without any.
            return range(len(labels))
        for label in sorted(set(labels) - set(wanted)):
            checks.choice(f"{kind} in the labels of {keyword}:", label, wanted)
        raise ValueError(f"{keyword} has no label for the {kind} {min(set(wanted) - set(labels))!r}")

    def _names_along(self, axis: str, labels: list[str]) -> list[str]:
        """The model's names along an axis. If it has none yet, it takes the labels, unless they are only indices."""
        names, indices = self.names[axis], indices_as_text(len(labels))
        if names is None and (labels == indices or (axis in self._order_is_fixed and set(labels) == set(indices))):
            self.fix_order(axis)
            return indices
        self.names[axis] = spelled = labels if names is None else list(map(text, names))
        return spelled


def _holds_labels(items: Sequence[object], depth: int) -> bool:
    """Whether nested lists hold a labelled array, at most `depth` levels down."""
    return any(
        _holds_labels(item, depth - 1) if isinstance(item, list | tuple) and depth > 1 else is_labelled(item)
        for item in items
    )


class _Named(Protocol):
    """Any kind of model."""

    @property
    def states(self) -> tuple[str, ...]: ...

    @property
    def actions(self) -> tuple[str, ...]: ...


def aligned_to(mdp: _Named, keyword: str, value: Any, axes: str) -> Any:
    """A labelled table over a model's states ("s") or pairs ("sa"), in its order. Anything else is unchanged."""
    return Axes(mdp.states, mdp.actions).align(keyword, value, axes) if is_labelled(value) else value
