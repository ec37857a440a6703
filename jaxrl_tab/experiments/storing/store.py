"""Finished runs on disk, so that a sweep can be killed at any time, resumed and extended."""

import contextlib
import itertools
import shutil
from collections.abc import Collection, Iterator, Sequence
from pathlib import Path

import xarray as xr

from jaxrl_tab.experiments.storing import additions, parts, results, variables
from jaxrl_tab.experiments.storing.provenance import Provenance
from jaxrl_tab.experiments.storing.reuse import Request, Reuse, Verdict
from jaxrl_tab.experiments.storing.run_table import RunTable
from jaxrl_tab.formats import files
from jaxrl_tab.simulation.concerns import JaxrlTabWarning

_REASONS_LISTED = 4


class SavedWorkWarning(JaxrlTabWarning):
    """Saved runs that a sweep did not use, and where they are kept."""


class Store:
    """The result file `out`, and beside it the folder `out.parts` that holds work in progress.

    Nothing saved is dropped unless the new result holds it, or the user asks to overwrite it.
    """

    def __init__(
        self,
        out: Path,
        frame: xr.Dataset,
        requests: Sequence[Request],
        table: RunTable,
        *,
        reports: Collection[str],
        overwrite: bool,
    ) -> None:
        self.out, self.folder = out, out.with_name(out.name + ".parts")
        self.frame, self.table, self.overwrite = frame, table, overwrite
        self.writer = parts.Writer(self.folder, frame)
        self.notes: list[str] = []
        """What the user should know about the fate of saved work."""
        self._reuse = Reuse(frame, requests, table, {*variables.named(variables.Role.MEASURED), *reports})
        self._extended: tuple[xr.Dataset, Verdict] | None = None
        """The saved result that the new one replaces, and what became of its runs."""
        self._needless_parts: list[Path] = []

    @contextlib.contextmanager
    def claimed(self, lock: bool) -> Iterator[None]:
        """Keep other processes off this output if `lock`, and leave no folder behind that holds no runs."""
        self.folder.mkdir(exist_ok=True)
        busy = f"another process is writing {self.out}; wait for it, or choose another output"
        try:
            with files.locked(self.folder / ".lock", busy) if lock else contextlib.nullcontext():
                yield
        finally:
            if not self.writer.written:
                self.writer.frame_path.unlink(missing_ok=True)
            with contextlib.suppress(OSError):
                self.folder.rmdir()

    def resume(self) -> None:
        """Take in what is saved. Raises `FileExistsError` if it is another study's, and not to be overwritten."""
        self._take_result()
        for frame_path, paths in itertools.groupby(parts.listed(self.folder), parts.frame_path):
            self._take_parts(frame_path, list(paths))

    def saved_provenances(self, pairing: int) -> list[Provenance]:
        """After `resume`: where and how a pairing's saved runs were played, from the oldest revision. May be empty."""
        n_seeds = self.frame.sizes["seed"]
        return self.table.provenances_of(slice(pairing * n_seeds, (pairing + 1) * n_seeds))

    def save(self) -> xr.Dataset:
        """Write the result, with whatever the user had added to the file, and return it."""
        if (
            _file_version(self.out) != self._file_version
        ):  # The user or, without locks, another job has written it meanwhile.
            self._take_result()
        data = results.to_dataset(self.table, self.frame)
        if self._extended:
            saved, verdict = self._extended
            replayed = {pairing % saved.sizes["agent"] for pairing in verdict.outdated}
            data = additions.carry_over(saved, data, verdict.match.saved_places(), replayed)
            if verdict.outdated:
                self._keep_earlier_result(verdict)
        results.save_results(data, self.out)
        return data

    def drop_parts(self) -> None:
        """Once the result is written, drop the parts that it makes needless."""
        for path in (*self._needless_parts, *self.writer.written):
            path.unlink(missing_ok=True)
        needed = {parts.frame_path(path) for path in parts.listed(self.folder)}
        # With no part left, any other file is a frame, or half a part from a process that was killed.
        frames, frames_and_parts = "[!.]*.nc", "*.n[cp]*"
        for path in self.folder.glob(frames if needed else frames_and_parts):
            if path not in needed:
                path.unlink(missing_ok=True)

    def _take_result(self) -> None:
        self._file_version, self._extended = _file_version(self.out), None
        saved = load_to_extend(self.out, overwrite=self.overwrite)
        if saved is None:
            return
        runs = results.runs_of(saved, self._reuse.names)
        verdict = self._reuse.take(self._reuse.match(saved, runs.rows.provenances), runs)
        if losses := [*verdict.differences, *verdict.other_seeds]:
            self._refuse(
                f"{self.out} holds runs that would be lost, since it and this sweep differ in {_listed(losses)}"
            )
        else:
            self._extended = saved, verdict

    def _take_parts(self, frame_path: Path, paths: list[Path]) -> None:
        match = None
        for path in paths:
            try:
                runs = parts.read(path)
                if runs and match is None:
                    match = self._reuse.match(results.read_netcdf(frame_path), runs.rows.provenances)
            except (KeyError, ValueError, FileNotFoundError):
                self._keep(path, "that are from another release, or have lost their labels")
                continue
            if runs is None or match is None:  # It is damaged, so its runs are played again.
                self._needless_parts.append(path)
                continue
            verdict = self._reuse.take(match, runs)
            if verdict.differences:
                self._refuse(
                    f"{self.folder} holds an unfinished study, which its own command resumes, and this sweep is "
                    f"another: they differ in {_listed(verdict.differences)}"
                )
            if verdict.other_seeds:
                self._keep(path, "with seeds that this sweep lacks")
            else:
                self._needless_parts.append(path)

    def _keep(self, part: Path, why: str) -> None:
        note = f"{self.folder} keeps runs {why}; delete it if you do not need them"
        if self.overwrite:
            self._needless_parts.append(part)
        elif note not in self.notes:
            self.notes.append(note)

    def _refuse(self, reason: str) -> None:
        if not self.overwrite:
            raise refusal(reason)

    def _keep_earlier_result(self, verdict: Verdict) -> None:
        names = (self.out.with_suffix(f".earlier{number}{self.out.suffix}") for number in itertools.count(1))
        copy = next(name for name in names if not name.exists())
        with files.replacing(copy) as temporary:
            shutil.copy(self.out, temporary)
        self.notes.append(
            f"some runs in {self.out} were played again, and the file as it was is now {copy}: "
            f"{_listed(verdict.outdated.values())}"
        )


def load_to_extend(out: Path, *, overwrite: bool) -> xr.Dataset | None:
    """The result that is saved at `out`, if any. Another kind of file is refused, unless it is to be overwritten."""
    if not out.exists():
        return None
    try:
        return results.with_layout(results.load_results(out, partial=True), str(out))
    except ValueError as error:
        if overwrite:
            return None
        raise refusal(f"{out} exists, and this sweep cannot extend it ({error})") from None


def refusal(reason: str) -> FileExistsError:
    """The error that protects saved work."""
    return FileExistsError(f"{reason}. Choose another output, or discard the saved one with --overwrite")


def _file_version(path: Path) -> tuple[int, ...] | None:
    """Changes whenever the file is written."""
    if not path.exists():
        return None
    status = path.stat()
    return status.st_ino, status.st_size, status.st_mtime_ns


def _listed(reasons: Collection[str]) -> str:
    distinct = list(dict.fromkeys(reasons))
    return "; ".join(distinct[:_REASONS_LISTED]) + ("; and more" if len(distinct) > _REASONS_LISTED else "")
