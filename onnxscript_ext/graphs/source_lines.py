"""The line of a script that made a node."""

from __future__ import annotations

import linecache
from types import CodeType, FrameType
from typing import NamedTuple

import onnx_ir as ir

Frames = tuple[tuple[CodeType, int], ...]
"""Code and instruction offset of each call, innermost first.

Python finds a line by scanning the whole function, so that is put off until one is shown.
"""

# In Node.meta, which is not saved: a model's bytes must not depend on where its script lies.
_KEY = "onnxscript_ext.origin"


class SourceLine(NamedTuple):
    """A place in the user's code."""

    file: str
    line: int
    function: str

    @classmethod
    def of(cls, frame: FrameType) -> SourceLine:
        """The line that a running frame is on."""
        return cls(frame.f_code.co_filename, frame.f_lineno, frame.f_code.co_name)

    def __str__(self) -> str:
        """The two lines that a traceback would show."""
        text = linecache.getline(self.file, self.line).strip()
        place = f'  File "{self.file}", line {self.line}, in {self.function}'
        return f"{place}\n    {text}" if text else place


def lines_of(frames: Frames) -> tuple[SourceLine, ...]:
    """The line that each frame was on."""
    return tuple(SourceLine(code.co_filename, _line(code, at), code.co_name) for code, at in frames)


def _line(code: CodeType, offset: int) -> int:
    lines = (line for start, end, line in code.co_lines() if start <= offset < end and line)
    return next(lines, code.co_firstlineno)


def origin_of(node: ir.Node) -> tuple[SourceLine, ...]:
    """The line that made the node, then the calls that led there. Empty for a node of a file."""
    return lines_of(frames_of(node))


def frames_of(node: ir.Node) -> Frames:
    """The node's origin before its lines are looked up."""
    frames: Frames = node.meta.get(_KEY, ())
    return frames


def set_origin(node: ir.Node, frames: Frames) -> None:
    """Record what ``origin_of`` answers."""
    node.meta[_KEY] = frames
