"""Attention and its relatives in ONNX's own domains."""

from __future__ import annotations

import onnx_ir as ir

from onnxscript_ext.dims.algebra import Dim
from onnxscript_ext.shapes.op import Op, rule
from onnxscript_ext.shapes.typed_node import Shape
from onnxscript_ext.shapes.types import TensorType, Type


def per_head(op: Op, width: Dim, heads: int) -> Dim:
    """The size of one of the heads that are packed in an axis."""
    if heads < 1:
        op.fail("the number of heads must be positive")
    op.require(f"{width} cannot be divided among {heads} heads", (width % heads, 0))
    return width // heads


def by_heads(op: Op, index: int, attribute: str) -> Shape:
    """An input as (batch, heads, steps, head size), whether or not its heads are packed."""
    shape = op.shape(index, 3, 4)
    if len(shape) == 4:
        return shape
    heads = op.integer(attribute)
    return shape[0], heads, shape[1], per_head(op, shape[2], heads)


@rule("Attention")
def attention(op: Op) -> list[Type]:
    batch, heads, steps, _ = by_heads(op, 0, "q_num_heads")
    _, key_heads, total, key_size = by_heads(op, 1, "kv_num_heads")
    value_size = by_heads(op, 2, "kv_num_heads")[3]
    if op.has(4):
        total += op.inferencer.fresh() if op.input(4).shape is None else op.shape(4, 4)[2]
    packed = op.input(0).rank == 3
    return op.tensors(
        [batch, steps, heads * value_size] if packed else [batch, heads, steps, value_size],
        [batch, key_heads, total, key_size],
        [batch, key_heads, total, value_size],
        [batch, heads, steps, total],
    )


@rule("FlexAttention", domain="ai.onnx.preview")
def flex_attention(op: Op) -> Type:
    for name in ("score_mod", "prob_mod"):
        if (body := op.attribute(name, ir.AttributeType.GRAPH)) is not None:
            op.inferencer.infer_body(
                op.node, name, body, [TensorType(None, None)] * len(body.inputs)
            )
    return op.tensor([*op.shape(0, 4)[:3], op.shape(2, 4)[3]])


@rule("LinearAttention")
def linear_attention(op: Op) -> list[Type]:
    batch, steps, width = op.shape(0, 3)
    queries, values = op.integer("q_num_heads"), op.integer("v_num_heads", 0)
    heads = values or op.integer("kv_num_heads")
    key_size, value_size = per_head(op, width, queries), per_head(op, op.shape(2, 3)[2], heads)
    dtype = op.input(3 if op.has(3) else 0).dtype
    return [
        op.tensor([batch, steps, (values or queries) * value_size]),
        TensorType(dtype, (batch, heads, key_size, value_size)),
        TensorType(dtype, (batch, steps, heads, key_size, value_size)),
    ]


@rule("CausalConvWithState")
def causal_convolution(op: Op) -> list[Type]:
    shape = op.shape(0, 3)
    history = (op.shape(1, 3)[2] - 1) * op.integer("dilation", 1)
    return op.tensors(shape, [*shape[:2], history])
