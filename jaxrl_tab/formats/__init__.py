"""Models in and out: CSV tables, a lossless archive, and Gymnasium."""

import os
from pathlib import Path
from typing import Any, NamedTuple

from jaxrl_tab.formats import archive, files, table
from jaxrl_tab.mdp import MDP, ChangingModel, Model, require_one, tables

TABLE_SUFFIXES = (".csv", ".tsv", ".txt")
SUFFIXES = (*TABLE_SUFFIXES, ".npz")
_ENDINGS = f"a model's file must end in one of {', '.join(SUFFIXES)}"
_OPENED_ELSEWHERE = {
    **dict.fromkeys(
        (".xls", ".xlsx", ".xlsm", ".ods"),
        "open it with pandas.read_excel and pass the frame to MDP.from_transitions, or save it as 'CSV UTF-8'",
    ),
    ".mat": "open it with scipy.io.loadmat and pass the arrays to MDP.from_arrays, with layout='ssa'",
}
KNOWN_SUFFIXES = (*SUFFIXES, *_OPENED_ELSEWHERE)


class Loaded(NamedTuple):
    """A model from a file, and the states that absorb because the file has no rows for them."""

    mdp: Model
    without_rows: list[str]


def load(path: str | os.PathLike, **options: Any) -> Model:
    """Read a model from a table (.csv, .tsv, .txt) or from an archive that `save` wrote (.npz).

    Args:
        path: The file.
        **options: `initial` names the start state. A table also takes the other options of
            `MDP.from_arrays`, and `outcome`, which picks one model from a file with an `idoutcome` column.

    Returns:
        The model: an `MDP`, or a `Staged` or `Switching` if an archive holds one.

    Raises:
        ValueError: If the file is malformed or ambiguous. The message names the line, or the state and action.
    """
    return read(Path(path), **options).mdp


def read(path: Path, /, **options: Any) -> Loaded:
    """As `load`, with what a command should say about the file."""
    if path.suffix.lower() in _OPENED_ELSEWHERE:
        raise ValueError(f"{path}: {_ENDINGS}; {_OPENED_ELSEWHERE[path.suffix.lower()]}")
    is_table = _is_table(path)
    files.check_readable(path)
    try:
        if not is_table:
            return Loaded(archive.read(path, **options), [])
        fields, without_rows = tables.build(table.read(path), **options)
        return Loaded(MDP(**fields), without_rows)
    except ValueError as error:
        raise ValueError(f"{path}: {error}") from None


def save(mdp: Model, path: str | os.PathLike) -> None:
    """Write a model, replacing any file atomically.

    Args:
        mdp: One model. A staged or a switching one needs an archive.
        path: A table (.csv, .tsv, .txt), or an archive (.npz), which keeps every bit.

    Raises:
        ValueError: If the model is invalid or a stack, or the file's format cannot hold it.
    """
    require_one(mdp)
    path = Path(path)
    if _is_table(path) and isinstance(mdp, ChangingModel):
        raise ValueError(f"{path}: a table cannot hold a model that changes; save it to .npz, or save each model[i]")
    writer: Any = table if _is_table(path) else archive
    with files.replacing(path) as temporary:
        writer.write(mdp.validated(), temporary)


def _is_table(path: Path) -> bool:
    if path.suffix.lower() not in SUFFIXES:
        raise ValueError(f"{path}: {_ENDINGS}")
    return path.suffix.lower() in TABLE_SUFFIXES
