"""Models in and out: CSV tables, a lossless archive, and Gymnasium."""

import os
from pathlib import Path
from typing import Any

from jaxrl_tab.formats import archive, files, table
from jaxrl_tab.mdp import MDP, require_single

TABLE_SUFFIXES = (".csv", ".tsv", ".txt")
SUFFIXES = (*TABLE_SUFFIXES, ".npz")


def load(path: str | os.PathLike, **options: Any) -> MDP:
    """Read a model from a table (.csv, .tsv, .txt) or from an archive that `save` wrote (.npz).

    Args:
        path: The file.
        **options: `initial` names the start state. A table also takes the other options of
            `MDP.from_arrays`, and `outcome`, which picks one model from a file with an `idoutcome` column.
    """
    path = Path(path)
    reader: Any = table if _is_table(path) else archive
    files.check_readable(path)
    try:
        return reader.read(path, **options)
    except ValueError as error:
        raise ValueError(f"{path}: {error}") from None


def save(mdp: MDP, path: str | os.PathLike) -> None:
    """Write a model, replacing any file atomically: as a table (.csv, .tsv, .txt), or bit for bit (.npz)."""
    require_single(mdp)
    path = Path(path)
    writer: Any = table if _is_table(path) else archive
    with files.replacing(path) as temporary:
        writer.write(mdp, temporary)


def _is_table(path: Path) -> bool:
    if path.suffix.lower() not in SUFFIXES:
        raise ValueError(f"{path}: a model's file must end in one of {', '.join(SUFFIXES)}")
    return path.suffix.lower() in TABLE_SUFFIXES
