"""Writing LSTM, GRU and RNN nodes in the form that a runtime gets right."""

from __future__ import annotations

import onnx_ir as ir

from onnxscript_ext.errors import require
from onnxscript_ext.graphs.producers import input_of, operands
from onnxscript_ext.shapes.proofs import Proofs
from onnxscript_ext.targets.fitting import for_each
from onnxscript_ext.transforms.emitter import Emitter
from onnxscript_ext.transforms.fragments import Fragment

_RECURRENT = ("GRU", "LSTM", "RNN")
_LENGTHS = 4


@for_each(*_RECURRENT)
def refuse_lengths(proofs: Proofs, node: ir.Node) -> None:
    """Drop a ``sequence_lens`` that gives every row all the steps, and refuse any other."""
    if (lengths := input_of(node, _LENGTHS)) is None:
        return
    steps = proofs.required_shape(operands(node)[0])[node.attributes.get_int("layout", 0)]
    known = proofs.type_of(lengths).data
    is_idle = bool(known) and all(proofs.inferencer.equal(size, steps) for size in known or ())
    require(is_idle, "that runtime does not follow `sequence_lens`. Use a loop with a mask")
    node.replace_input_with(_LENGTHS, None)


@for_each(*_RECURRENT)
def run_forwards(proofs: Proofs, node: ir.Node) -> None:
    """Reverse the data instead of the direction."""
    if node.attributes.get_string("direction", "forward") != "reverse":
        return
    require(not node.attributes.get_int("layout", 0), "it runs backwards with `layout=1`")
    emit = Emitter(proofs)
    backwards = emit.flip(operands(node)[0])
    forward = emit.copy(node, {})
    forward.replace_input_with(0, backwards)
    del forward.attributes["direction"]
    stacked, *lasts = forward.outputs
    Fragment(emit, [emit.flip(stacked), *lasts]).replace(node)
