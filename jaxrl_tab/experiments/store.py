"""Finished runs on disk, so that a sweep can be killed at any time and resumed."""

import contextlib
import shutil
import time
import uuid
import zipfile
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

import filelock
import numpy as np

from jaxrl_tab.experiments import results
from jaxrl_tab.experiments.tally import Tally
from jaxrl_tab.formats import files

_SAVE_SECONDS = 1.0


class Store:
    """The result file `out`, and beside it the folder `out.parts` that holds work in progress.

    A saved run is known by its cell's digest and its seed, so it is reused only where nothing has changed.
    """

    def __init__(self, out: Path, digests: Sequence[str], seeds: np.ndarray, tally: Tally) -> None:
        self.out, self.folder = out, out.with_name(out.name + ".parts")
        self.digests, self.seeds, self.tally = np.array(digests, "S"), seeds, tally
        self._unsaved: list[np.ndarray] = []
        self._saved_at = time.monotonic()

    @contextlib.contextmanager
    def locked(self) -> Iterator[None]:
        """Keep other processes off this output. The lock ends with the process, however that ends."""
        self.folder.mkdir(exist_ok=True)
        lock = filelock.FileLock(self.folder / ".lock", blocking=False)
        try:
            lock.acquire()
        except filelock.Timeout:
            raise OSError(f"another process is writing {self.out}; wait for it, or choose another output") from None
        try:
            yield
        finally:
            lock.release()
            if not self._parts():
                shutil.rmtree(self.folder, ignore_errors=True)

    def resume(self, overwrite: bool, wanted: np.ndarray) -> None:
        """Take in what is saved. An existing result must be a part of the new one, unless `overwrite`."""
        if self.out.exists():
            try:
                kept = self._take(*results.rows_of(results.load_results(self.out, partial=True)), wanted)
            except ValueError:
                kept = False
            if not (kept or overwrite):
                advice = "choose another output, or overwrite it (--overwrite)"
                raise FileExistsError(f"{self.out} exists, and holds something that this sweep would lose; {advice}")
        for path in self._parts():
            # Parts appear whole or not at all, but a disk can still damage one. Its runs are played again.
            with contextlib.suppress(zipfile.BadZipFile, EOFError, ValueError, KeyError), np.load(path) as stored:
                part = dict(stored)
                self._take(part.pop(":digests"), part.pop(":seeds"), part, wanted)

    def add(self, runs: np.ndarray) -> None:
        """Note finished runs, and save them soon."""
        self._unsaved.append(runs)
        if time.monotonic() - self._saved_at > _SAVE_SECONDS:
            self.flush()

    def flush(self) -> None:
        if self._unsaved:
            runs, self._unsaved = np.concatenate(self._unsaved), []
            cells, seeds = np.divmod(runs, len(self.seeds))
            part: dict[str, Any] = {":digests": self.digests[cells], ":seeds": self.seeds[seeds]} | self.tally.rows(
                runs
            )
            self.folder.mkdir(exist_ok=True)
            with files.replacing(self.folder / f"{uuid.uuid4().hex}.npz") as temporary:
                np.savez(temporary, **part)
            self._saved_at = time.monotonic()

    def finish(self, data: Any) -> None:
        """Write the result, and only then drop the parts."""
        results.save_results(data, self.out)
        for path in self._parts():
            path.unlink()

    def _parts(self) -> list[Path]:
        return list(self.folder.glob("[!.]*.npz"))

    def _take(self, digests: np.ndarray, seeds: np.ndarray, columns: dict[str, np.ndarray], wanted: np.ndarray) -> bool:
        """Copy the rows that belong to this sweep. Say whether all of them do."""
        order = np.argsort(self.seeds)
        places = order[np.searchsorted(self.seeds, seeds, sorter=order).clip(max=len(order) - 1)]
        taken = np.zeros(len(seeds), bool)
        by_digest = np.argsort(digests, kind="stable")
        bounds = (np.searchsorted(digests[by_digest], self.digests, side) for side in ("left", "right"))
        for cell, (low, high) in enumerate(zip(*bounds, strict=True)):
            if low < high:
                rows = by_digest[low:high]
                rows = rows[(self.seeds[places[rows]] == seeds[rows]) & wanted[cell * len(self.seeds) + places[rows]]]
                self.tally.add(
                    cell * len(self.seeds) + places[rows], {name: column[rows] for name, column in columns.items()}
                )
                taken[rows] = True
        return bool(taken.all())
