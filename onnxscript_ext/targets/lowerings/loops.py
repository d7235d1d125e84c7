"""Writing a loop in the form that a runtime takes."""

from __future__ import annotations

import numpy as np
import onnx_ir as ir

from onnxscript_ext.graphs.loops import limits_of
from onnxscript_ext.shapes.proofs import Proofs
from onnxscript_ext.targets.fitting import for_each
from onnxscript_ext.transforms.emitter import Emitter


@for_each("Loop")
def give_condition(proofs: Proofs, node: ir.Node) -> None:
    """Write out a Loop's condition. Without one, some runtimes run no step."""
    if limits_of(node)[1] is None and node.graph is not None:
        emit = Emitter(proofs)
        node.resize_inputs(max(len(node.inputs), 2))
        node.replace_input_with(1, emit.constant(np.array(True)))
        node.graph.insert_before(node, emit.nodes)
