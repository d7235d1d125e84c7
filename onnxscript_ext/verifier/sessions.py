"""Running a model in a helper process, with errors that say which model and on what."""

from __future__ import annotations

import contextlib
import tempfile
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any, TypeAlias

import numpy as np
import onnx_ir as ir

from onnxscript_ext.files.saving import save
from onnxscript_ext.runtime.isolation import IsolatedSession
from onnxscript_ext.runtime.sessions import RunError

Feeds: TypeAlias = Mapping[str, Any]


@contextlib.contextmanager
def session_of(
    model: ir.Model, role: str = "the model", *, optimize: bool = False
) -> Iterator[IsolatedSession]:
    """Open the model in a helper process. It goes through a file, which works at any size."""
    with tempfile.TemporaryDirectory(ignore_cleanup_errors=True) as folder:
        save(model, path := Path(folder, "model.onnx"))
        try:
            session = IsolatedSession(path, optimize=optimize)
        except RunError as error:
            raise RunError(f"{role}: {error}".replace(str(path), "memory")) from None
        with contextlib.closing(session):
            yield session


@contextlib.contextmanager
def naming_failures(role: str, feeds: Feeds) -> Iterator[None]:
    """Say in the error of a run what failed, and on which inputs."""
    try:
        yield
    except RunError as error:
        raise type(error)(f"{role} cannot run{describe_feeds(feeds)}: {error}") from None


def describe_feeds(feeds: Feeds) -> str:
    """Describe the inputs for a message, as in `` on x[2, 3], n=4``."""
    arrays = {name: value for name, value in feeds.items() if isinstance(value, np.ndarray)}
    parts = [f"{n}{list(a.shape)}" if a.ndim else f"{n}={a}" for n, a in arrays.items()]
    return f" on {', '.join(parts)}" if parts else ""
