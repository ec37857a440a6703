"""A sweep's results as they come in: one row for each run, and one column for each variable."""

from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from jaxrl_tab import checks
from jaxrl_tab.experiments.storing import provenance, variables
from jaxrl_tab.experiments.storing.provenance import Provenance

# In an .npz file, these prefixes keep the names of an agent's reports apart from ours.
_COLUMN, LABEL = "=", ":"


class Rows(NamedTuple):
    """The results of some runs."""

    columns: Mapping[str, np.ndarray]
    """Each variable, with a first axis of runs."""
    provenance_indices: np.ndarray
    """Each run's place in `provenances`."""
    provenances: Sequence[Provenance]

    def select(self, which: np.ndarray) -> "Rows":
        columns = {name: column[which] for name, column in self.columns.items()}
        return Rows(columns, self.provenance_indices[which], self.provenances)

    def to_arrays(self, **labels: np.ndarray) -> dict[str, Any]:
        """For `np.savez`. The `labels` say which runs these are, and are stored under `LABEL` + their name."""
        columns = {_COLUMN + name: column for name, column in self.columns.items()}
        others = labels | {"origins": self.provenance_indices, "provenances": provenance.to_json(self.provenances)}
        return columns | {LABEL + name: array for name, array in others.items()}

    @classmethod
    def from_arrays(cls, arrays: Mapping[str, np.ndarray]) -> "Rows":
        columns = {name.removeprefix(_COLUMN): arrays[name] for name in arrays if name.startswith(_COLUMN)}
        return cls(columns, arrays[LABEL + "origins"], provenance.from_json(str(arrays[LABEL + "provenances"])))


class RunTable:
    """The rows of all of a sweep's runs, done or not.

    Where models differ in size, or only some agents have a column, the rest holds `variables.fill_value`.
    """

    def __init__(self, n_runs: int) -> None:
        self.columns: dict[str, np.ndarray] = {}
        self.provenance_indices: np.ndarray = np.full(n_runs, variables.MISSING, variables.TABLE["provenance"].dtype)
        """Each run's place in `provenances`, once it is done."""
        self.provenances: list[Provenance] = []

    @property
    def done(self) -> np.ndarray:
        return self.provenance_indices != variables.MISSING

    def add(self, runs: np.ndarray, rows: Rows) -> None:
        """Take in the rows of some runs."""
        for name, values in rows.columns.items():
            if values.size:
                self._grow(name, to_hold=values)
                corner(self.columns[name], values.shape[1:])[runs] = values
        self.provenances += [entry for entry in rows.provenances if entry not in self.provenances]
        self.provenance_indices[runs] = provenance.renumbered(
            rows.provenance_indices, rows.provenances, self.provenances
        )

    def rows(self, runs: np.ndarray) -> Rows:
        return Rows(self.columns, self.provenance_indices, tuple(self.provenances)).select(runs)

    def provenances_of(self, runs: np.ndarray | slice) -> list[Provenance]:
        """The distinct provenances among those of these runs that are done, in sorted order."""
        indices = np.unique(self.provenance_indices[runs])
        return sorted(self.provenances[index] for index in indices if index != variables.MISSING)

    def _grow(self, name: str, *, to_hold: np.ndarray) -> None:
        """Make the column of this name, or give it the shape and the dtype that some new values need."""
        old = self.columns.get(name)
        shape, dtype = (len(self.provenance_indices), *to_hold.shape[1:]), to_hold.dtype
        if old is not None:
            shape, dtype = variables.enclosing(shape, old.shape), np.result_type(old, to_hold)
            if (shape, dtype) == (old.shape, old.dtype):
                return
        checks.table(f"the result's {name}", *shape)
        self.columns[name] = np.full(shape, variables.fill_value(dtype), dtype)
        if old is not None:
            corner(self.columns[name], old.shape[1:])[:] = old


def corner(column: np.ndarray, shape: tuple[int, ...]) -> np.ndarray:
    """A view of the part of each row that a value of this shape fills. It lies at index 0 of any axes that it lacks."""
    own_axes = [slice(size) for size in shape]
    lacking_axes = [0] * (column.ndim - 1 - len(shape))
    index: list[slice | int] = [slice(None), *own_axes, *lacking_axes]
    return column[tuple(index)]
