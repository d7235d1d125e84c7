"""What the inferencer has to say about a node, and where that node is."""

from __future__ import annotations

from dataclasses import dataclass
from typing import TypeAlias

import onnx_ir as ir

from onnxscript_ext.dims.algebra import Dim
from onnxscript_ext.errors import ShapeError
from onnxscript_ext.graphs.source_lines import origin_of

Path: TypeAlias = tuple[tuple[ir.Node, str], ...]
"""The nodes around a place, outermost first, each with the name of the body that is entered."""


@dataclass(frozen=True)
class Requirement:
    """Records that a node only runs if the two sizes of at least one pair are equal."""

    node: ir.Node
    path: Path
    pairs: tuple[tuple[Dim, Dim], ...]


@dataclass(frozen=True)
class Failure:
    """Records that a node cannot run, whatever the symbols stand for."""

    node: ir.Node
    path: Path
    reason: str
    is_certain: bool = False
    """No runtime lets it pass, as onnxruntime does some mismatches of empty tensors."""

    def error(self) -> ShapeError:
        lines = [self.reason, f"  at {describe_node(self.node)}"]
        lines += [f"  in {step}" for step in reversed(describe_path(self.path))]
        nodes = [self.node, *(node for node, _ in reversed(self.path))]
        lines += map(str, next(filter(None, map(origin_of, nodes)), ()))
        error = ShapeError("\n".join(lines))
        error.reason = self.reason
        return error


class CannotRun(Exception):
    """Carries a failure out of a rule."""

    def __init__(self, failure: Failure) -> None:
        self.failure = failure


def describe_node(node: ir.Node) -> str:
    """The operator, with the node's name or else its output's."""
    if node.name:
        return f"{node.op_type} node '{node.name}'"
    name = next((value.name for value in node.outputs if value.name), None)
    return f"{node.op_type} node" + (f" giving '{name}'" if name else "")


def describe_path(path: Path) -> tuple[str, ...]:
    """Each step of a path, as in ``then_branch of If node 'pick'``."""
    return tuple(f"{body} of {describe_node(node)}" for node, body in path)
