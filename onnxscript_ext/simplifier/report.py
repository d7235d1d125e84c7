"""What `simplify` and `optimize` say about their work."""

from __future__ import annotations

from dataclasses import dataclass

import onnx_ir as ir

from onnxscript_ext.errors import Error
from onnxscript_ext.graphs.names import name_of


@dataclass(frozen=True)
class Note:
    """One thing that a pass did, or left undone. ``report=`` takes a list, and appends these."""

    rule: str
    """A short name for the kind of change, such as ``fold-constant``."""
    subject: str
    """The node or weight concerned."""
    applied: bool = True
    reason: str = ""
    """Why not, if it was not applied; else any detail."""

    def __str__(self) -> str:
        head = f"{self.rule}: {self.subject}" + ("" if self.applied else " left alone")
        return f"{head} ({self.reason})" if self.reason else head


Report = list[Note]


def checked_report(report: Report | None) -> Report:
    """The list for the notes: the user's, once checked, or else a new one."""
    if not isinstance(report, list | None):
        raise Error(f"report must be a list to append notes to, not {type(report).__name__}")
    return [] if report is None else report


def subject_of(node: ir.Node) -> str:
    """How a note names a node: its operator, and its name or else that of its first output."""
    return f"{node.op_type} {name_of(node)}".rstrip()
