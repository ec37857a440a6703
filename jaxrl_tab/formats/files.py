"""Files that are never half written, and paths that are checked before any work."""

import contextlib
import os
import tempfile
import uuid
from collections.abc import Iterator
from pathlib import Path

MAX_FILE_BYTES = 2**32


def check_readable(path: Path, limit: int = MAX_FILE_BYTES) -> None:
    """Check that a path is a file within the limit."""
    if not path.is_file():
        raise FileNotFoundError(f"{path}: {'not a file' if path.exists() else 'no such file'}")
    if path.stat().st_size > limit:
        raise ValueError(f"{path}: the file has {path.stat().st_size:,} bytes; the limit is {limit:,}")


def check_writable(path: Path) -> None:
    """Check that a file can be made at a path."""
    if path.exists() and not path.is_file():
        raise OSError(f"cannot write {path}: it is not a file")
    try:
        tempfile.TemporaryFile(dir=path.parent).close()
    except OSError as error:
        raise OSError(f"cannot write {path}: {error.strerror}") from None


@contextlib.contextmanager
def replacing(path: Path) -> Iterator[Path]:
    """A temporary path with the same suffix, which takes the place of `path` once it is whole and on disk."""
    check_writable(path)
    path = path.resolve()
    temporary = path.with_name(f".{uuid.uuid4().hex}{path.suffix}")
    try:
        yield temporary
        with temporary.open("rb+") as written:
            os.fsync(written.fileno())
        temporary.replace(path)
    finally:
        temporary.unlink(missing_ok=True)
