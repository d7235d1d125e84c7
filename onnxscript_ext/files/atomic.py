"""Checking a path, and replacing a file in one step."""

from __future__ import annotations

import contextlib
import hashlib
import os
import shutil
import sys
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import BinaryIO

from onnxscript_ext.errors import Error


@contextlib.contextmanager
def replacing(path: str | os.PathLike[str]) -> Iterator[BinaryIO]:
    """A stream whose contents replace the file in one step, if the block ends well."""
    with destination(path) as file, replacing_from_draft(file) as stream:
        yield stream


@contextlib.contextmanager
def destination(path: str | os.PathLike[str]) -> Iterator[Path]:
    """The file that writing to the path means. A failure to write it becomes an Error."""
    file = output_path(path)
    try:
        if file.exists() and not file.is_file():
            raise Error(f"cannot write {file}: it is not a regular file")
        target = Path(os.path.realpath(file)) if file.is_symlink() else file.absolute()
        if not target.parent.is_dir():
            raise Error(f"cannot write {file}: the folder {file.parent} does not exist")
        yield target
    except OSError as error:
        raise Error(f"cannot write {file}: {error.strerror or error}") from None


def as_path(path: str | os.PathLike[str]) -> Path:
    """The argument as a Path, or an Error that says what it is instead."""
    if not isinstance(path, str | os.PathLike) or "\0" in os.fspath(path):
        raise Error(f"expected the path of a file, got {type(path).__name__}")
    return Path(path)


def output_path(path: str | os.PathLike[str]) -> Path:
    """The argument as the Path of a file to write.

    A folder's spelling, such as ``out/``, is refused, because Path would make a file's of it.
    """
    file = as_path(path)
    if os.path.basename(path) in ("", "."):
        raise Error(f"cannot write {os.fspath(path)}: it is a folder; give the name of a file")
    return file


@contextlib.contextmanager
def replacing_from_draft(file: Path) -> Iterator[BinaryIO]:
    """A stream whose contents replace ``file`` in one step, once they are all on disk."""
    with scratch_file(file, "tmp") as stream:
        if file.exists():
            shutil.copymode(file, stream.name)
        yield stream
        flush_to_disk(stream)
        if sys.platform == "win32":  # It cannot rename an open file.
            stream.close()
        os.replace(stream.name, file)
    with contextlib.suppress(OSError):  # Not every system can sync a folder.
        folder = os.open(file.parent, os.O_RDONLY)
        try:
            os.fsync(folder)
        finally:
            os.close(folder)


def flush_to_disk(stream: BinaryIO) -> None:
    """Wait until what was written would outlast a loss of power."""
    stream.flush()
    os.fsync(stream.fileno())


@contextlib.contextmanager
def scratch_file(
    file: Path, suffix: str, recover: Callable[[BinaryIO], None] = lambda leftover: None
) -> Iterator[BinaryIO]:
    """A new hidden file beside ``file``, which is removed when the block ends.

    Its name is the same each time, so killed processes leave one at most. That one is shown to
    ``recover`` and removed. A process that is still using the name is waited for.
    """
    digest = hashlib.blake2b(os.fsencode(file.name), digest_size=8).hexdigest()
    path = file.with_name(f".{digest}.{suffix}")
    while True:
        try:
            stream = path.open("x+b")
        except FileExistsError:
            if not path.is_file():  # Gone by now, or a broken link.
                if path.is_symlink() or path.is_dir():
                    raise
                continue
            with contextlib.suppress(FileNotFoundError), path.open("rb") as leftover:
                if _lock(leftover):
                    recover(leftover)
                    _remove(leftover)
            continue
        with stream:
            if _lock(stream):
                try:
                    yield stream
                finally:
                    _remove(stream)
                return


def _lock(stream: BinaryIO) -> bool:
    """Wait for the file's lock. False if the file lost its name meanwhile."""
    if sys.platform != "win32":  # There, a file that is open cannot be removed anyway.
        import fcntl

        with contextlib.suppress(OSError):  # The file system has no locks.
            fcntl.flock(stream, fcntl.LOCK_EX)
    return _has_its_name(stream)


def _has_its_name(stream: BinaryIO) -> bool:
    try:
        return os.path.samestat(os.fstat(stream.fileno()), os.stat(stream.name))
    except FileNotFoundError:
        return False


def _remove(stream: BinaryIO) -> None:
    if sys.platform == "win32":
        stream.close()
    if stream.closed or _has_its_name(stream):
        Path(stream.name).unlink(missing_ok=True)
