"""Rules of onnxscript's rewriter, each behind the checks that it lacks.

Its other rules are not safe as they stand. They take 1e-9 for 0, merge Clips whose ranges do not
meet, and make a Gemm of integers.
"""

from __future__ import annotations

import importlib
import threading

import numpy as np
import onnx_ir as ir

from onnxscript_ext.simplifier.evaluation import FLOATS
from onnxscript_ext.simplifier.sweep import Replacement, Rule
from onnxscript_ext.simplifier.workspace import Workspace

_LOCK = threading.Lock()  # A rule keeps its match in its own attributes.


def _apply(name: str, node: ir.Node, first: ir.Node, work: Workspace) -> Replacement:
    """Try a rule that merges two nodes into one. It sees only a copy, with what is proved."""
    originals: dict[ir.Value | None, ir.Value | None] = {}

    def stand_in(value: ir.Value | None) -> ir.Value | None:
        if value is None:
            return None
        known, array = work.type_of(value), work.array_of(value)
        copy = ir.Value(name=value.name, const_value=None if array is None else ir.Tensor(array))
        copy.type = None if known.dtype is None else ir.TensorType(known.dtype)
        copy.shape = None if known.rank is None else ir.Shape([None] * known.rank)
        originals[copy] = value
        return copy

    head = ir.Node("", first.op_type, map(stand_in, first.inputs), first.attributes)
    head.outputs[0].type = None if head.inputs[0] is None else head.inputs[0].type
    operands = [*head.outputs, *map(stand_in, node.inputs[1:])]
    tail = ir.Node("", node.op_type, operands, node.attributes)
    graph = ir.Graph([], tail.outputs, nodes=[head, tail], opset_imports={"": work.opset})
    graph.inputs.extend(value for value in head.inputs[:1] if value is not None)
    # Importing onnxscript takes longer than simplifying most models, so only a match pays for it.
    rule = getattr(importlib.import_module("onnxscript.rewriter.rules.common"), name)
    with _LOCK:
        patch = rule.try_rewrite(ir.Model(graph, ir_version=work.model.ir_version), graph, tail)
    if patch is None:
        return None
    (merged,) = patch.new_nodes
    originals.update({value: work.constant(value.const_value) for value in patch.new_initializers})
    return [work.emit(merged.op_type, list(map(originals.get, merged.inputs)), **merged.attributes)]


def _pad_into_conv(node: ir.Node, work: Workspace) -> Replacement:
    pad, rank = work.feeder_of(node, 0, "Pad"), work.type_of(node.outputs[0]).rank
    if pad is None or pad.attributes.get_string("mode", "constant") != "constant" or rank is None:
        return None
    if (
        work.opset < 11
        or len(pad.inputs) > 3
        or len(work.ints_of(pad, "pads", 1) or ()) != 2 * rank
    ):
        return None
    if any(work.shape_of(value) != () for value in pad.inputs[2:] if value is not None):
        return None
    return _apply("fuse_pad_into_conv_rule", node, pad, work)


def _relu_of_relu(node: ir.Node, work: Workspace) -> Replacement:
    first = work.feeder_of(node, 0, "Relu")
    return None if first is None else _apply("successive_relu_rule", node, first, work)


def _clip_of_relu(node: ir.Node, work: Workspace) -> Replacement:
    first = work.feeder_of(node, 0, "Relu")
    # Before opset 11 the bounds were attributes, which the rule drops.
    if first is None or work.opset < 11 or work.type_of(first.inputs[0]).dtype not in FLOATS:
        return None
    bounds = [work.array_of(value) for value in node.inputs[1:] if value is not None]
    if any(bound is None or bound.ndim or np.isnan(bound) for bound in bounds):
        return None
    return _apply("successive_clip_relu_rule", node, first, work)


RULES = (
    Rule("fuse-pad", ("Conv",), _pad_into_conv),
    Rule("merge-activations", ("Relu",), _relu_of_relu),
    Rule("merge-activations", ("Clip",), _clip_of_relu),
)
