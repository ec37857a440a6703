"""A sweep's results as they come in: one row for each run."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from jaxrl_tab import checks


class Tally:
    """Columns over runs, where a run is cell index * number of seeds + seed index.

    Where models differ in size, or only some agents have a column, the rest is NaN or -1.
    """

    def __init__(self, n_runs: int) -> None:
        self.done = np.zeros(n_runs, bool)
        self.columns: dict[str, np.ndarray] = {}

    def add(self, runs: np.ndarray, columns: Mapping[str, np.ndarray]) -> None:
        """Take in the rows of some runs."""
        for name, rows in columns.items():
            present = ~np.isnan(rows) if rows.dtype.kind == "f" else rows != -1
            if name == "suboptimality":  # NaN there is a failed solve, not padding.
                present = np.ones(rows.shape, bool)
            if not present.any():
                continue
            # Rows saved by another sweep may be padded for a model that this one lacks.
            axes = range(rows.ndim)
            extent = [np.flatnonzero(present.any(tuple(set(axes) - {axis})))[-1] + 1 for axis in axes[1:]]
            extent = list(rows.shape[1:]) if rows.dtype.kind == "f" and rows.ndim == 2 else extent
            corner: Any = tuple(map(slice, extent))
            self._column(name, rows.dtype, extent)[(runs, *corner)] = rows[(slice(None), *corner)]
        self.done[runs] = True

    def rows(self, runs: np.ndarray) -> dict[str, np.ndarray]:
        return {name: column[runs] for name, column in self.columns.items()}

    def _column(self, name: str, dtype: np.dtype, extent: list[int]) -> np.ndarray:
        old = self.columns.get(name)
        shape = (len(self.done), *(extent if old is None else np.maximum(extent, old.shape[1:]).astype(int)))
        if old is None or old.shape != shape:
            checks.table(f"the result's {name}", *shape)
            self.columns[name] = np.full(shape, np.nan if dtype.kind == "f" else -1, dtype)
            if old is not None:
                self.columns[name][tuple(map(slice, old.shape))] = old
        return self.columns[name]
