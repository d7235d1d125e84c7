"""Keeping the samples inside the first axis, for a function that has a batch axis of its own.

Most operators of a network treat each index of their first axis alone. Then N samples of the shape
[B, ...] can go through the very same node as one tensor of the shape [N * B, ...]. So a model that
was frozen at batch 1 gets its old nodes back, and with them onnxruntime's fusions.
"""

from __future__ import annotations

import contextlib
from collections.abc import Sequence
from typing import Any

from onnxscript_ext.control.interpreting.interpreter import NodeCall
from onnxscript_ext.errors import Declined, require
from onnxscript_ext.graphs.constants import TO_THE_END, fixed_constant_of
from onnxscript_ext.graphs.walk import is_standard
from onnxscript_ext.operators.traits import BROADCASTING, ELEMENTWISE, REDUCTIONS
from onnxscript_ext.shapes.proofs import Proofs
from onnxscript_ext.shapes.typed_node import Undetermined
from onnxscript_ext.tensors.axes import merge_axes, reshape_to_parts, shape_part, squeeze, unsqueeze
from onnxscript_ext.tensors.operators import apply
from onnxscript_ext.tensors.tensor import Tensor
from onnxscript_ext.transforms.vmap.call import BatchedCall
from onnxscript_ext.transforms.vmap.rules import ALONG_AN_AXIS, NEED_A_BATCH, axis_of
from onnxscript_ext.transforms.vmap.values import Mapped


def run_merged(call: NodeCall, batched: BatchedCall, proofs: Proofs) -> Sequence[Mapped] | None:
    """The node's outputs, if it can run on merged tensors and that is worth it."""
    with contextlib.suppress(Declined, Undetermined):
        return _run(call, batched, proofs)
    return None


def _run(call: NodeCall, batched: BatchedCall, proofs: Proofs) -> Sequence[Mapped]:
    node = call.node
    mapped = {
        v: held
        for v, held in zip(node.inputs, call.inputs, strict=True)
        if isinstance(held, Mapped)
    }
    shapes = [proofs.shape_of(value) for value in (*mapped, *node.outputs)]
    rows = {shape[0] if shape else None for shape in shapes}
    require(is_standard(node) and len(rows) == 1 and None not in rows, "it changes the first axis")
    is_single = rows == {1}
    is_begun = any(held.merged is not None for held in mapped.values())
    require(is_single or is_begun or node.op_type in (*NEED_A_BATCH, "Resize"), "it gains nothing")
    require(_keeps_rows_apart(batched, len(shapes[-1] or ())), "it mixes rows")

    def merge(held: Any) -> Any:
        if not isinstance(held, Mapped):
            return held
        if held.merged is not None:
            return held.merged
        return squeeze(held.tensor, [1]) if is_single else merge_axes(held.tensor, 0)

    def split(result: Tensor) -> Mapped:
        if is_single:
            return Mapped(unsqueeze(result, [1]), result)
        leading = shape_part(next(iter(mapped.values())).tensor, 0, 2)
        return Mapped(reshape_to_parts(result, [leading, shape_part(result, 1)]), result)

    inputs = list(map(merge, call.inputs))
    sizes = {"Reshape": 1, "Resize": 3}.get(node.op_type)
    if sizes is not None and batched.has(sizes) and inputs[sizes].dims != (0,):
        copies = node.op_type == "Reshape" and not batched.integer("allowzero", 0)
        rest = apply("Slice", inputs[sizes], [1], [TO_THE_END])
        inputs[sizes] = apply(
            "Concat", [0] if copies else shape_part(inputs[0], 0, 1), rest, axis=0
        )
    return list(map(split, call.run(inputs)))


def _keeps_rows_apart(call: BatchedCall, rank: int) -> bool:
    """Whether each row of the result, which has ``rank`` axes, comes of that row of the inputs."""
    op_type, indices = call.node.op_type, range(len(call.tensors))

    def spares_first(axes: Sequence[int] | None, rank: int = call.rank()) -> bool:
        return bool(axes) and not {0, -rank}.intersection(axes or ())

    def broadcasts(index: int) -> bool:
        if call.is_mapped(index):
            return call.rank(index) == rank
        return call.rank(index) < rank or (call.input(index).shape or ())[0] == 1

    if op_type in BROADCASTING or op_type == "PRelu":
        return all(map(broadcasts, indices))
    if op_type == "MatMul":
        is_stack = rank > 2 and min(map(call.rank, indices)) > 1
        by_weight = not call.is_mapped(1) and call.rank(0) > 1 and call.rank(1) <= 2
        return by_weight or (is_stack and all(map(broadcasts, indices)))
    if op_type == "Concat":
        return all(call.mapped) and spares_first([call.integer("axis")])
    if op_type == "Gather" and not call.is_mapped(0):
        return not spares_first([call.integer("axis", 0)])
    call.require_only_first_mapped()
    if op_type in ELEMENTWISE or op_type == "Clip":
        return True
    if op_type in NEED_A_BATCH:
        return len(call.node.outputs) == 1 and not call.integer("training_mode", 0)
    if op_type in ("LayerNormalization", "RMSNormalization"):  # A scale may differ by row.
        return spares_first([axis_of(call)]) and all(map(broadcasts, filter(call.has, indices)))
    if op_type in ALONG_AN_AXIS:
        return spares_first([axis_of(call)])
    if op_type in REDUCTIONS or op_type == "Squeeze":
        return spares_first(call.listed("axes", 1))
    match op_type:
        case "Unsqueeze":
            return spares_first(call.listed("axes", 1), rank)
        case "Slice":
            return spares_first(call.listed("axes", 3))
        case "Gather":
            return spares_first([call.integer("axis", 0)])
        case "Transpose":
            return call.integers("perm", [-1])[0] == 0
        case "Gemm":
            return not call.integer("transA", 0) and (not call.has(2) or broadcasts(2))
        case "Resize":
            return _resizes_each_row(call)
    return op_type == "Reshape"


def _resizes_each_row(call: BatchedCall) -> bool:
    is_cropped = call.string("coordinate_transformation_mode", "") == "tf_crop_and_resize"
    is_stretched = call.string("keep_aspect_ratio_policy", "stretch") == "stretch"
    if is_cropped or not is_stretched or call.integers("axes", ()) or call.opset < 11:
        return False
    if call.has(3) and call.length(3):
        return True
    scales = call.node.inputs[2]
    constant = None if scales is None else fixed_constant_of(scales) or scales.const_value
    return constant is not None and bool(constant.numpy()[0] == 1)
