"""Assigning to items for a runtime whose ScatterND takes no negative index."""

from __future__ import annotations

import onnx_ir as ir

from onnxscript_ext.errors import require
from onnxscript_ext.graphs.constants import fixed_constant_of
from onnxscript_ext.graphs.producers import operands
from onnxscript_ext.shapes.proofs import Proofs
from onnxscript_ext.targets.fitting import for_each, insert_before
from onnxscript_ext.transforms.emitter import Emitter


@for_each("ScatterND")
def count_from_the_front(proofs: Proofs, node: ir.Node) -> None:
    """Add the size of its axis to each index that is negative."""
    data, indices, _ = operands(node)
    if (known := fixed_constant_of(indices)) is not None and (known.numpy() >= 0).all():
        return
    emit, count = Emitter(proofs), (proofs.shape_of(indices) or (None,))[-1]
    count = require(count if isinstance(count, int) else None, "its indices have no known shape")
    sizes = emit.op("Slice", emit.op("Shape", data), [0], [count])
    moved = emit.op("Where", emit.op("Less", indices, 0), emit.op("Add", indices, sizes), indices)
    node.replace_input_with(1, moved)
    insert_before(node, emit)
