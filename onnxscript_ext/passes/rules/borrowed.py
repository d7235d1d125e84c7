"""Rules of onnxscript's rewriter, each behind the checks that it lacks.

Its other rules are not safe as they stand. They take 1e-9 for 0, merge Clips whose ranges do not
meet, and make a Gemm of integers.
"""

from __future__ import annotations

import importlib

import onnx_ir as ir

from onnxscript_ext.passes.sweep import Rule
from onnxscript_ext.passes.workspace import Workspace


def _apply(name: str, node: ir.Node, first: ir.Node, work: Workspace) -> list[ir.Value] | None:
    """Try a rule that merges ``first`` and ``node`` into one node."""
    source = first.inputs[0]
    known = work.type_of(source)
    if source is None or node.graph is None or known.dtype is None or known.shape is None:
        return None
    # It reads any initializer as a constant, even one that callers can override.
    if any(v is not None and work.array_of(v) is None for v in first.inputs[1:]):
        return None
    # Importing onnxscript takes longer than simplifying most models, so only a match pays for it.
    rule = getattr(importlib.import_module("onnxscript.rewriter.rules.common"), name)
    annotation = source.type, source.shape
    source.type, source.shape = ir.TensorType(known.dtype), ir.Shape([None] * len(known.shape))
    try:
        # It records the opsets that it uses, in a model that is not ours.
        scratch = ir.Model(ir.Graph([], [], nodes=[]), ir_version=work.model.ir_version)
        patch = rule.try_rewrite(scratch, scratch.graph, node)
    finally:
        source.type, source.shape = annotation
    if patch is None:
        return None
    (merged,) = patch.new_nodes
    made = {value: work.constant(value.const_value) for value in patch.new_initializers}
    inputs = [made.get(value, value) for value in merged.inputs]
    merged.resize_inputs(0)
    return [work.emit(merged.op_type, inputs, **merged.attributes)]


def _pad_into_conv(node: ir.Node, work: Workspace) -> list[ir.Value] | None:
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


def _relu_of_relu(node: ir.Node, work: Workspace) -> list[ir.Value] | None:
    first = work.feeder_of(node, 0, "Relu")
    return None if first is None else _apply("successive_relu_rule", node, first, work)


def _clip_of_relu(node: ir.Node, work: Workspace) -> list[ir.Value] | None:
    first = work.feeder_of(node, 0, "Relu")
    if first is None or work.opset < 11:  # The bounds were attributes, which the rule drops.
        return None
    bounds = [work.array_of(value) for value in node.inputs[1:] if value is not None]
    if any(bound is None or bound.ndim or bound.dtype.kind != "f" for bound in bounds):
        return None
    return _apply("successive_clip_relu_rule", node, first, work)


RULES = (
    Rule("fuse-pad", ("Conv",), _pad_into_conv),
    Rule("merge-activations", ("Relu",), _relu_of_relu),
    Rule("merge-activations", ("Clip",), _clip_of_relu),
)
