"""Checking a path, and replacing a file in one step."""

from __future__ import annotations

import contextlib
import os
import secrets
import shutil
from collections.abc import Iterator
from pathlib import Path
from typing import BinaryIO

from onnxscript_ext.errors import Error


@contextlib.contextmanager
def replacing(path: str | os.PathLike[str]) -> Iterator[BinaryIO]:
    """A stream whose contents replace the file in one step, if the block ends well."""
    with destination(path) as file, drafted(file) as stream:
        yield stream


@contextlib.contextmanager
def destination(path: str | os.PathLike[str]) -> Iterator[Path]:
    """The file that writing to the path means. A failure to write it becomes an Error."""
    file = as_path(path)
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


@contextlib.contextmanager
def drafted(file: Path) -> Iterator[BinaryIO]:
    """A stream whose contents replace ``file`` in one step, once they are all on disk."""
    draft = file.with_name(f".{secrets.token_hex(8)}.tmp")
    try:
        with draft.open("xb") as stream:
            yield stream
            stream.flush()
            os.fsync(stream.fileno())
        if file.exists():
            shutil.copymode(file, draft)
        os.replace(draft, file)
    finally:
        draft.unlink(missing_ok=True)
