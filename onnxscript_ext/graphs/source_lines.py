"""The line of a script that made a node."""

from __future__ import annotations

import linecache
from typing import NamedTuple

import onnx_ir as ir

# In Node.meta, which is not saved: a model's bytes must not depend on where its script lies.
_KEY = "onnxscript_ext.origin"


class SourceLine(NamedTuple):
    """A place in the user's code."""

    file: str
    line: int
    function: str

    def __str__(self) -> str:
        """The two lines that a traceback would show."""
        text = linecache.getline(self.file, self.line).strip()
        place = f'  File "{self.file}", line {self.line}, in {self.function}'
        return f"{place}\n    {text}" if text else place


def origin_of(node: ir.Node) -> tuple[SourceLine, ...]:
    """The line that made the node, then the calls that led there. Empty for a node of a file."""
    lines: tuple[SourceLine, ...] = node.meta.get(_KEY, ())
    return lines


def set_origin(node: ir.Node, lines: tuple[SourceLine, ...]) -> None:
    """Record what ``origin_of`` answers."""
    node.meta[_KEY] = lines
