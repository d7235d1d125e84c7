"""Warning at the user's line, where a script does not do what Python would."""

from __future__ import annotations

import contextlib
import contextvars
import linecache
import warnings
from collections.abc import Callable, Hashable, Iterator
from types import FrameType
from typing import Any, NamedTuple

from onnxscript_ext.errors import ModelWarning
from onnxscript_ext.graphs.source_lines import SourceLine
from onnxscript_ext.tensors.messages.locations import is_users, user_frames
from onnxscript_ext.tensors.messages.printed import is_printed


class _Caution(NamedTuple):
    """A warning that has not been given yet."""

    message: str
    line: SourceLine
    module_globals: dict[str, Any]

    def give(self) -> None:
        if is_printed(self.line.file):
            return
        warnings.warn_explicit(
            self.message,
            ModelWarning,
            self.line.file,
            self.line.line,
            self.module_globals.get("__name__", "<unknown>"),
            self.module_globals.setdefault("__warningregistry__", {}),
        )


_pending: contextvars.ContextVar[dict[Hashable, _Caution] | None]
_pending = contextvars.ContextVar("cautions", default=None)


def warn(reason: str, *advice: str, at: SourceLine | None = None) -> None:
    """Give a `ModelWarning` at the user's running line, or ``at`` another.

    A line gives each ``reason`` once in an eager call or a conversion, however often it runs.
    """
    frame = _running_frame()
    if frame is None:
        return
    line = at or SourceLine.of(frame)
    caution = _Caution("\n  ".join([reason, *advice]), line, frame.f_globals)
    if (pending := _pending.get()) is None:
        caution.give()
    else:
        pending.setdefault((line.file, line.line, reason), caution)


@contextlib.contextmanager
def warning_afterwards() -> Iterator[None]:
    """Hold warnings back until the outermost such block has succeeded.

    A filter may turn one into an exception, which a trial trace would take for its own failure.
    """
    if _pending.get() is not None:
        yield
        return
    pending: dict[Hashable, _Caution] = {}
    token = _pending.set(pending)
    try:
        yield
    finally:
        _pending.reset(token)
    for caution in pending.values():
        caution.give()


@contextlib.contextmanager
def on_trial() -> Iterator[Callable[[], None]]:
    """Set aside the warnings of a trace that may be thrown away. Gives a function to keep them."""
    outer = _pending.get()
    own: dict[Hashable, _Caution] = {}

    def keep() -> None:
        if outer is not None:
            outer.update(own | outer)

    token = _pending.set(None if outer is None else own)
    try:
        yield keep
    finally:
        _pending.reset(token)


def has_source() -> bool:
    """Whether the text of the user's running line can be read."""
    frame = _running_frame()
    return frame is not None and bool(linecache.getline(frame.f_code.co_filename, frame.f_lineno))


def _running_frame() -> FrameType | None:
    return next((frame for frame in user_frames(None) if is_users(SourceLine.of(frame))), None)
