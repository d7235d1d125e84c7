"""Single operators that a runtime misreads."""

from __future__ import annotations

import onnx_ir as ir

from onnxscript_ext.errors import require
from onnxscript_ext.graphs.producers import operands
from onnxscript_ext.shapes.proofs import Proofs
from onnxscript_ext.simplifier.workspace import is_used
from onnxscript_ext.targets.fitting import for_each
from onnxscript_ext.transforms.emitter import Emitter
from onnxscript_ext.transforms.fragments import Fragment


@for_each("IsNaN")
def nan_as_unequal(proofs: Proofs, node: ir.Node) -> None:
    """Write IsNaN as ``x != x``."""
    emit, (x,) = Emitter(proofs), operands(node)
    Fragment(emit, [emit.op("Not", emit.op("Equal", x, x))]).replace(node)


@for_each("Unique")
def refuse_first_places(proofs: Proofs, node: ir.Node) -> None:
    """Refuse a Unique that is asked where each value first occurs."""
    reason = "that runtime may give a later place of a value than the first"
    require(not any(map(is_used, node.outputs[1:2])), reason)
