"""Work in progress, in the folder `OUT.parts`.

Each sweep that plays writes its frame once, as `ID.nc`, and its finished runs as `ID-*.npz`. Every file has a name
of its own and appears whole, so writers never disturb each other, even where the file system has no locks.
"""

import threading
import uuid
import zipfile
from pathlib import Path

import numpy as np
import xarray as xr

from jaxrl_tab.experiments.storing import results
from jaxrl_tab.experiments.storing.results import SavedRuns
from jaxrl_tab.experiments.storing.run_table import LABEL, Rows, RunTable
from jaxrl_tab.formats import files

_SAVE_SECONDS = 1.0  # The most finished work that a kill can lose.
_PAIRINGS = "cells"  # What the saved format calls them.


class Writer:
    """Saves one sweep's runs within a second of their end, and at most once a second."""

    def __init__(self, folder: Path, frame: xr.Dataset) -> None:
        self.frame, self.frame_path = frame, folder / f"{uuid.uuid4().hex}.nc"
        self.written: list[Path] = []
        self._unsaved: list[tuple[np.ndarray, Rows]] = []
        self._lock = threading.Lock()
        self._timer: threading.Timer | None = None
        self._failure: Exception | None = None

    def begin(self) -> None:
        """Write the frame. That also proves, before any run, that its labels can be saved."""
        if not self.frame_path.exists():
            self.frame_path.parent.mkdir(exist_ok=True)
            results.save_results(self.frame, self.frame_path)

    def add(self, runs: np.ndarray, rows: Rows) -> None:
        """Note finished runs. Raises if the last ones could not be saved, so that no more work is at risk."""
        with self._lock:
            self._unsaved.append((runs, rows))
            if self._failure:
                raise self._failure
            if self._timer is None:  # The next runs may be hours away, so saving cannot wait for them.
                self._timer = threading.Timer(_SAVE_SECONDS, self._flush_in_background)
                self._timer.start()

    def flush(self) -> None:
        """Save the runs that are waiting."""
        with self._lock:
            if self._timer:
                self._timer.cancel()
            self._timer = None
            if self._unsaved:
                self._write()
            self._unsaved = []

    def _flush_in_background(self) -> None:
        try:
            self.flush()
        except Exception as error:
            self._failure = error

    def _write(self) -> None:
        runs = np.concatenate([runs for runs, _ in self._unsaved])
        batch, start = RunTable(len(runs)), 0
        for block, rows in self._unsaved:
            batch.add(start + np.arange(len(block)), rows)
            start += len(block)
        pairings, seed_indices = np.divmod(runs, self.frame.sizes["seed"])
        labels = {_PAIRINGS: pairings, "seeds": self.frame["seed"].values[seed_indices]}
        arrays = batch.rows(np.arange(len(runs))).to_arrays(**labels)
        self.begin()
        path = self.frame_path.with_name(f"{self.frame_path.stem}-{uuid.uuid4().hex}.npz")
        with files.replacing(path) as temporary:
            np.savez(temporary, **arrays)
        self.written.append(path)


def listed(folder: Path) -> list[Path]:
    """The parts in a folder, without the hidden files that are still being written."""
    return sorted(folder.glob("[!.]*.npz"))


def frame_path(part: Path) -> Path:
    """The file of the frame that a part's runs belong to."""
    return part.with_name(f"{part.stem.partition('-')[0]}.nc")


def read(part: Path) -> SavedRuns | None:
    """A part's runs, or `None` if the disk has damaged it. Raises `KeyError` if it has another release's layout."""
    try:
        with part.open("rb") as file, np.load(file) as stored:
            return SavedRuns(stored[LABEL + _PAIRINGS], stored[LABEL + "seeds"], Rows.from_arrays(stored))
    except (zipfile.BadZipFile, EOFError, ValueError, FileNotFoundError):
        return None
