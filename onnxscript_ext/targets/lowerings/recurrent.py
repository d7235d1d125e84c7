"""Writing LSTM, GRU and RNN nodes in the form that a runtime gets right."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

import onnx_ir as ir

from onnxscript_ext.errors import Declined
from onnxscript_ext.graphs.producers import input_of, operands
from onnxscript_ext.operators.traits import DEFAULT_ACTIVATIONS
from onnxscript_ext.shapes.proofs import Proofs
from onnxscript_ext.targets.fitting import Fitting, for_each, insert_before
from onnxscript_ext.targets.target import Target
from onnxscript_ext.transforms.emitter import Emitter
from onnxscript_ext.transforms.fragments import Fragment

_RECURRENT = ("GRU", "LSTM", "RNN")
_LENGTHS, _STATES, _PEEPHOLES = 4, 5, 7


def misread(target: Target, op_type: str, attributes: Mapping[str, Any]) -> list[str]:
    """Those of a recurrent operator's attributes that matter, and that the runtime gets wrong."""
    usual = DEFAULT_ACTIVATIONS[op_type]
    idle = {"activations": (list(usual), list(usual * 2)), "input_forget": (0,), "layout": (0,)}
    given = {k: list(v) if isinstance(v, tuple) else v for k, v in attributes.items()}
    return [k for k, v in given.items() if k in target.misreads and v not in idle.get(k, ())]


def refuse_misread(fitting: Fitting) -> None:
    """Refuse a recurrent operator that uses anything in the runtime's ``misreads``."""

    def check(proofs: Proofs, node: ir.Node) -> None:
        _drop_full_lengths(proofs, node)
        used = {name: attribute.value for name, attribute in node.attributes.items()}
        inputs = {"sequence_lens": input_of(node, _LENGTHS), "P": input_of(node, _PEEPHOLES)}
        used |= {name: value for name, value in inputs.items() if value is not None}
        for name in misread(fitting.target, node.op_type, used):
            raise Declined(f"that runtime does not follow its `{name}`. Write it as a loop")

    for_each(*_RECURRENT)(check)(fitting)


def _drop_full_lengths(proofs: Proofs, node: ir.Node) -> None:
    """Drop a ``sequence_lens`` that gives every row all the steps."""
    lengths, shape = proofs.type_of(input_of(node, _LENGTHS)).data, proofs.shape_of(node.inputs[0])
    if lengths and shape:
        steps = shape[node.attributes.get_int("layout", 0)]
        if all(proofs.inferencer.equal(length, steps) for length in lengths):
            node.replace_input_with(_LENGTHS, None)


@for_each(*_RECURRENT)
def give_initial_state(proofs: Proofs, node: ir.Node) -> None:
    """Write out the zeros that a missing initial state stands for."""
    places = range(_STATES, _STATES + 1 + (node.op_type == "LSTM"))
    for index in places:  # tract loses the batch of zeros that are cut from a larger tensor.
        cut = proofs.producer_of(input_of(node, index), "Slice")
        if cut is not None and proofs.uniform(operands(cut)[0]) == 0:
            node.replace_input_with(index, None)
    if all(input_of(node, index) for index in places):
        return
    emit, (data, _, weights, *_) = Emitter(proofs), operands(node)
    sizes = [
        emit.op("Gather", emit.op("Shape", value), [axis])
        for value, axis in ((data, 1), (weights, 2))
    ]
    zeros = emit.op("Expand", emit.number(0, data), emit.concat([emit.value([1]), *sizes], 0))
    if node.attributes.get_string("direction", "forward") == "bidirectional":
        zeros = emit.concat([zeros, zeros], 0)  # It cuts them in two itself.
    node.resize_inputs(max(len(node.inputs), places.stop))
    for index in places:
        node.replace_input_with(index, node.inputs[index] or zeros)
    insert_before(node, emit)


@for_each(*_RECURRENT)
def run_forwards(proofs: Proofs, node: ir.Node) -> None:
    """Reverse the data instead of the direction."""
    if node.attributes.get_string("direction", "forward") != "reverse":
        return
    emit = Emitter(proofs)
    backwards = emit.flip(operands(node)[0])
    forward = emit.copy(node, {})
    forward.replace_input_with(0, backwards)
    del forward.attributes["direction"]
    stacked, *lasts = forward.outputs
    Fragment(emit, [emit.flip(stacked), *lasts]).replace(node)
