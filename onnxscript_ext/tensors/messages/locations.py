"""Giving an error the user's line, with no frames of ours in the way."""

from __future__ import annotations

import contextlib
import functools
import os
import re
import sys
import traceback
from collections.abc import Iterable, Mapping
from types import CodeType, FrameType

import numpy as np

from onnxscript_ext import errors
from onnxscript_ext.bytecode import is_block
from onnxscript_ext.errors import Refusal, TypeMismatch
from onnxscript_ext.graphs.source_lines import Frames, SourceLine, lines_of

_PACKAGE = os.path.dirname(errors.__file__) + os.sep
_CONVERTER = "language transforms numpy_api control effects tensors builder operators".split()  # noqa: SIM905
_machinery = [
    *(os.path.join(_PACKAGE, name, "") for name in _CONVERTER),
    os.path.join(_PACKAGE, "trees.py"),
    os.path.join(os.path.dirname(np.__file__), ""),
    contextlib.__file__,
    functools.__file__,
]
_MAX_CALLERS = 8

Unbound = Mapping[str, tuple[Refusal, Frames]]
"""Why, and where, the converter took the value of a variable away."""


class ScriptShapeError(errors.ConversionError, errors.ShapeError):
    """Types or shapes in a script that cannot match."""


@functools.lru_cache(maxsize=1024)
def _is_machinery(filename: str) -> bool:
    return filename.startswith(tuple(_machinery))


def hide_frames_in(folder: str) -> None:
    """Count the code in this folder as the converter's own, so that no error points at it."""
    _machinery.append(os.path.join(folder, ""))
    _is_machinery.cache_clear()


def user_frames(entry: FrameType | None) -> list[FrameType]:
    """The user's frames from the running one out to ``entry``."""
    frames = []
    frame: FrameType | None = sys._getframe(1)
    while frame is not None and frame is not entry:
        if not _is_machinery(frame.f_code.co_filename):
            frames.append(frame)
        frame = frame.f_back
    return frames


def current_frames(entry: FrameType | None) -> Frames:
    """Where the user's code is now."""
    return _calls([(frame.f_code, frame.f_lasti) for frame in user_frames(entry)])


def _calls(frames: Iterable[tuple[CodeType, int]]) -> Frames:
    """Keep one frame for each call: that of a branch or loop body stands for its function's."""
    calls = []
    in_block = False
    for frame in frames:
        if not in_block:
            calls.append(frame)
        in_block = is_block(frame[0])
    return tuple(calls)


def describe(origin: Iterable[SourceLine]) -> str:
    """Spell out a place, as in ``models/gru.py:18, in cell, called from line 42``."""
    lines = _shown(origin)
    if not lines:
        return "an unknown line"
    text = f"{lines[0].file}:{lines[0].line}, in {lines[0].function}"
    if len(lines) > 1:
        file = "line " if lines[1].file == lines[0].file else f"{lines[1].file}:"
        text += f", called from {file}{lines[1].line}"
    return text


def traceback_lines(origin: Iterable[SourceLine]) -> list[str]:
    """The user's line and the calls that led to it, as an error shows them."""
    return _with_callers(_shown(origin))


def _with_callers(lines: list[SourceLine]) -> list[str]:
    callers = [f"  called from {c.file}:{c.line}, in {c.function}" for c in lines[1:]]
    return [*map(str, lines[:1]), *callers[:_MAX_CALLERS]]


def _shown(lines: Iterable[SourceLine]) -> list[SourceLine]:
    return [line for line in dict.fromkeys(lines) if is_users(line)]


def is_users(line: SourceLine) -> bool:
    """Whether the line is the user's, and not one of this package, such as of `rnn`."""
    return not line.file.startswith(_PACKAGE)


def located(
    error: Exception, definition: SourceLine | None, unbound: Unbound
) -> errors.ConversionError:
    """The error as the user should see it.

    ``definition`` is shown if no line of theirs was running.
    """
    frames = []
    entry = error.__traceback__
    while entry is not None:
        if not _is_machinery(entry.tb_frame.f_code.co_filename):
            frames.append((entry.tb_frame.f_code, entry.tb_lasti))
        entry = entry.tb_next
    lines = _shown(lines_of(_calls(reversed(frames)))) or ([definition] if definition else [])

    refusal = _as_refusal(error, unbound)
    notes = [*refusal.advice, *getattr(error, "__notes__", ())]
    message = [refusal.reason, *_with_callers(lines)]
    kind = ScriptShapeError if isinstance(refusal, TypeMismatch) else errors.ConversionError
    return kind("\n".join([*message, *(f"  {note}" for note in notes)]))


def _as_refusal(error: Exception, unbound: Unbound) -> Refusal:
    if isinstance(error, Refusal):
        return error
    name = re.search(r"variable '(\w+)'", str(error)) if isinstance(error, NameError) else None
    if name and name[1] in unbound:
        why, origin = unbound[name[1]]
        return Refusal(why.reason, f"That is at {describe(lines_of(origin))}.", *why.advice)
    if isinstance(error, MemoryError):
        return Refusal("out of memory", *filter(None, [str(error)]))
    if isinstance(error, RecursionError):
        return Refusal("the calls are nested deeper than Python allows", "Write it as a loop.")
    if isinstance(error, errors.Error):
        return (TypeMismatch if isinstance(error, errors.ShapeError) else Refusal)(str(error))
    return Refusal(traceback.format_exception_only(type(error), error)[0].strip())
