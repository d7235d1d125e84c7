"""Fit a local function to its calls: drop what none of them needs, and bind what all agree on."""

from __future__ import annotations

from collections.abc import Sequence

import onnx_ir as ir

from onnxscript_ext.graphs.equality import attribute_key
from onnxscript_ext.graphs.producers import input_of
from onnxscript_ext.graphs.walk import all_nodes
from onnxscript_ext.operators.schemas import PLAIN_ATTRIBUTES, schema_of
from onnxscript_ext.simplifier.passes.lifting import lift_constants
from onnxscript_ext.simplifier.workspace import Workspace, is_used, keep_parts

_MAX_BOUND_LENGTH = 64  # Of an attribute's text, since each reference becomes a copy.


def fit_to_calls(function: ir.Function, calls: Sequence[ir.Node], work: Workspace) -> None:
    """Drop what no call of the function needs, and bind the attributes on which all agree.

    ``calls`` are all the calls in the model. They may be replaced by new nodes.
    """
    # A runtime prefers an operator of the same name, and a default graph may read the inputs.
    has_graphs = any(isinstance(a.value, ir.Graph) for a in function.attributes.values())
    if has_graphs or schema_of(calls[0], work.opsets) is not None:
        return
    _bind_attributes(function, calls, work)
    inputs = [k for k, value in enumerate(function.inputs) if is_used(value)]
    outputs = [
        k
        for k in range(len(function.outputs))
        if any(k < len(call.outputs) and is_used(call.outputs[k]) for call in calls)
    ]
    if (len(inputs), len(outputs)) == (len(function.inputs), len(function.outputs)):
        return
    if not all(any(map(is_used, call.outputs)) for call in calls):
        return  # A dead call would be left without outputs. The next round removes it.
    rule = "unused-argument" if len(inputs) < len(function.inputs) else "unused-output"
    work.note(rule, function.name)
    function.graph.inputs[:] = [function.inputs[k] for k in inputs]
    function.graph.outputs[:] = [function.outputs[k] for k in outputs]
    for call in calls:
        keep_parts(call, [input_of(call, k) for k in inputs], outputs)


def _bind_attributes(function: ir.Function, calls: Sequence[ir.Node], work: Workspace) -> None:
    common = {}
    for name, default in function.attributes.items():
        given = [call.attributes.get(name, default) for call in calls]
        if all(map(_is_short, given)) and len(set(map(attribute_key, given))) == 1:
            common[name] = given[0]
    for node in all_nodes(function.graph) if common else ():
        for name, attribute in list(node.attributes.items()):
            if (bound := common.get(attribute.ref_attr_name or "")) is not None:
                node.attributes.add(ir.Attr(name, bound.type, bound.value))
    for name in common:
        work.note("fixed-attribute", function.name, name)
        del function.attributes[name]
        for call in calls:
            call.attributes.pop(name, None)
    if common:
        lift_constants(work)


def _is_short(attribute: ir.Attr) -> bool:
    is_plain = (
        attribute.value is not None
        and not attribute.is_ref()
        and attribute.type in PLAIN_ATTRIBUTES
    )
    return is_plain and len(repr(attribute.value)) <= _MAX_BOUND_LENGTH
