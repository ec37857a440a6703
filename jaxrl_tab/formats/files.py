"""Files that are never half written, and paths that are checked before any work."""

import contextlib
import errno
import os
import stat
import uuid
from collections.abc import Iterator
from pathlib import Path

MAX_FILE_BYTES = 2**32  # A file is read into memory whole.
_ENOTSUPP = 524  # Linux's own code for "not supported", which `errno` lacks.
# The errors by which a file system says that it has no locks.
_NO_LOCKS = (errno.ENOSYS, errno.ENOLCK, errno.EOPNOTSUPP, errno.ENOTSUP, errno.EINVAL, _ENOTSUPP)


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
        # Not by tempfile, which on Windows tries two billion names in a folder that it may not write to.
        probe = _temporary_beside(path)
        probe.touch(exist_ok=False)
        probe.unlink(missing_ok=True)
    except OSError as error:
        raise OSError(f"cannot write {path}: {error.strerror}") from None


@contextlib.contextmanager
def replacing(path: Path) -> Iterator[Path]:
    """A temporary path with the same suffix, which takes the place of `path` once it is whole and on disk.

    A file that is replaced passes on its permissions and, where the user may set it, its group.
    """
    check_writable(path)
    temporary = _temporary_beside(path)
    earlier = path.stat() if path.exists() else None
    try:
        if earlier:
            temporary.touch(0o600)  # Private, until it has the permissions of the file that it replaces.
        yield temporary
        with temporary.open("rb+") as written:
            os.fsync(written.fileno())
        if earlier:
            with contextlib.suppress(OSError, AttributeError):  # Windows and some file systems have no groups.
                os.chown(temporary, -1, earlier.st_gid)
            with contextlib.suppress(OSError):
                temporary.chmod(stat.S_IMODE(earlier.st_mode))
        temporary.replace(path.resolve())
    finally:
        temporary.unlink(missing_ok=True)


@contextlib.contextmanager
def locked(path: Path, busy: str) -> Iterator[bool]:
    """Hold a lock that ends with the process, however that ends. Yields False where the file system has no locks.

    Raises `OSError` with the message `busy` if another process holds it.
    """
    import filelock

    # The fallback is a marker file, which would outlive a killed job and turn away its successor.
    lock = filelock.FileLock(path, blocking=False, fallback_to_soft=False)
    try:
        lock.acquire()
    except filelock.Timeout:
        raise OSError(busy) from None
    except OSError as error:
        if error.errno not in _NO_LOCKS:
            raise
    try:
        yield lock.is_locked
    finally:
        lock.release()
        with contextlib.suppress(OSError):
            path.unlink()


def can_lock(folder: Path) -> bool:
    """Whether a folder's file system has locks."""
    with locked(_temporary_beside(folder / "probe.lock"), "") as held:
        return held


def _temporary_beside(path: Path) -> Path:
    return path.resolve().with_name(f".{uuid.uuid4().hex}{path.suffix}")
