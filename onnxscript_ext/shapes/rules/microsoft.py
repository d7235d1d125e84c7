"""onnxruntime's own operators, as its optimiser and exporters write them into transformers."""

from __future__ import annotations

import warnings
from collections.abc import Callable, Sequence

import onnx_ir as ir

from onnxscript_ext.dims.algebra import Dim
from onnxscript_ext.errors import ModelWarning
from onnxscript_ext.shapes.findings import describe_node
from onnxscript_ext.shapes.op import Op, Rule, replaced, rule
from onnxscript_ext.shapes.rules.attention import by_heads, per_head
from onnxscript_ext.shapes.rules.linear import gemm, matrix_product
from onnxscript_ext.shapes.rules.microsoft_signatures import unknown_part
from onnxscript_ext.shapes.rules.spatial import convolution
from onnxscript_ext.shapes.typed_node import Shape, Undetermined
from onnxscript_ext.shapes.types import TensorType, Type

_FLOAT, _INT32 = ir.DataType.FLOAT, ir.DataType.INT32


def contrib_rule(op_types: str, *, typed_like: int = 0) -> Callable[[Rule], Rule]:
    """Register a rule. With no schema to say so, an input tells the outputs' element type."""

    def register(function: Rule) -> Rule:
        def typed(op: Op) -> Type | Sequence[Type]:
            if part := unknown_part(op.node):
                problem = f"{describe_node(op.node)} has the unknown {part}, so it gets no shape"
                warnings.warn(problem, ModelWarning, stacklevel=1)
                raise Undetermined
            op.dtypes = (op.input(typed_like).dtype,) * len(op.dtypes)
            return function(op)

        rule(op_types, domain="com.microsoft")(typed)
        return function

    return register


contrib_rule("FusedConv")(convolution)
contrib_rule("FusedGemm")(gemm)


@contrib_rule(
    "Gelu FastGelu BiasGelu QuickGelu BiasAdd BiasSoftmax RotaryEmbedding GroupNorm MoE QMoE"
)
@contrib_rule("DequantizeLinear", typed_like=1)
def same_shape(op: Op) -> Type:
    return op.tensor(op.shape(0))


@contrib_rule("QuantizeLinear")
def quantize(op: Op) -> Type:
    return TensorType(op.input(2).dtype if op.has(2) else ir.DataType.UINT8, op.input(0).shape)


@contrib_rule("BiasSplitGelu")
def split_gelu(op: Op) -> Type:
    *leading, width = op.shape(0, at_least=1)
    return op.tensor([*leading, width // 2])


@contrib_rule("SkipLayerNormalization SkipSimplifiedLayerNormalization")
def skip_normalization(op: Op) -> list[Type]:
    shape = op.input(0).shape
    statistics = TensorType(_FLOAT, None)
    return [op.tensor(shape), statistics, statistics, op.tensor(shape)]


@contrib_rule("EmbedLayerNormalization", typed_like=2)
def embed(op: Op) -> list[Type]:
    ids, table = op.shape_or_unknown(0, 2), op.shape_or_unknown(2, 2)
    embedded = op.tensor([*ids, table[1]])
    return [embedded, TensorType(_INT32, ids[:1]), embedded]


@contrib_rule("MatMulNBits MatMulBnb4")
def packed_mat_mul(op: Op) -> Type:
    inner, outer = op.integer("K"), op.integer("N")
    weights = (inner, outer) if op.integer("transB", 1) else (outer, inner)
    return op.tensor(matrix_product(op, op.shape(0, at_least=1), weights))


@contrib_rule("DynamicQuantizeMatMul GemmFastGelu")
@contrib_rule("MatMulIntegerToFloat", typed_like=2)
def mat_mul(op: Op) -> Type:
    return op.tensor(matrix_product(op, op.shape(0, at_least=1), op.shape(1, at_least=1)))


@contrib_rule("FusedMatMul")
def transposing_mat_mul(op: Op) -> Type:
    def operand(index: int, letter: str) -> Shape:
        shape = op.shape(index, at_least=1)
        if op.integer(f"transBatch{letter}", 0) and len(shape) > 2:
            shape = (*shape[1:-1], shape[0], shape[-1])
        return shape[:-2] + shape[-2:][::-1] if op.integer(f"trans{letter}", 0) else shape

    return op.tensor(matrix_product(op, operand(0, "A"), operand(1, "B")))


@contrib_rule("GatherBlockQuantized", typed_like=2)
def gather_quantized(op: Op) -> Type:
    shape = op.shape(0, at_least=1)
    if op.input(0).dtype is None:
        raise Undetermined
    if op.input(0).dtype == ir.DataType.UINT8:  # Several elements share a byte.
        axis = op.axis(op.integer("quantize_axis", 1), len(shape))
        per_byte = 8 // max(op.integer("bits", 4), 1)
        shape = op.named(replaced(shape, axis, shape[axis] * per_byte))
    return op.tensor(
        replaced(shape, op.axis(op.integer("gather_axis", 0), len(shape)), *op.shape(1))
    )


def _cached_steps(op: Op, past: int, rank: int, new: Dim, *, shared: bool) -> Dim | None:
    """The length of a cache after the step. A ``shared`` buffer is updated in place."""
    if not op.has(past):
        return new
    if op.input(past).shape is None:
        return None
    return op.shape(past, rank)[-2] + (0 if shared else new)


@contrib_rule("Attention")
@contrib_rule("QAttention", typed_like=2)
def attention(op: Op) -> list[Type]:
    batch, steps, _ = op.shape(0, 3)
    heads, widths = op.integer("num_heads"), op.integers("qkv_hidden_sizes", [])
    width = widths[-1] if widths else op.shape(1, 2)[1] // 3
    past = 8 if op.node.op_type == "QAttention" else 4
    total = _cached_steps(
        op, past, 5, steps, shared=bool(op.integer("past_present_share_buffer", 0))
    )
    return op.tensors([batch, steps, width], [2, batch, heads, total, per_head(op, width, heads)])


@contrib_rule("MultiHeadAttention")
def multi_head_attention(op: Op) -> list[Type]:
    query = op.shape(0, 3, 5)
    if len(query) == 5:  # Packed with the key and the value.
        return op.tensors([*query[:2], query[2] * query[4]])
    if not op.has(2):
        return op.tensors(query)
    batch, heads, new, key_size = by_heads(op, 1, "num_heads")
    value_size = by_heads(op, 2, "num_heads")[3]
    total = _cached_steps(op, 6, 4, new, shared=op.has(8))
    return op.tensors(
        [*query[:2], heads * value_size],
        [batch, heads, total, key_size],
        [batch, heads, total, value_size],
    )


@contrib_rule("GroupQueryAttention")
def group_query_attention(op: Op) -> list[Type]:
    batch, steps, width = op.shape(0, 3)
    heads, groups = op.integer("num_heads"), op.integer("kv_num_heads")
    head_size = per_head(op, width, heads if op.has(1) else heads + 2 * groups)
    output = op.tensor([batch, steps, heads * head_size])
    slides = op.integer("sliding_window_cache", 0)
    if op.has(3):
        dtype, past = op.input(3).dtype, op.shape_or_unknown(3, 4)
    elif slides or op.string("k_quant_type", "NONE") != "NONE":
        return [output, TensorType(None, None), TensorType(None, None)]
    else:
        dtype, past = op.input(0).dtype, (batch, groups, 0, head_size)
    length: Dim | None = None
    if slides:  # The cache keeps its capacity, and old steps drop out.
        length = past[2]
    elif not op.has(16) and (total := op.scalar(6)) is not None:  # With that input it is a bound.
        length = op.facts.maximum(past[2], total)
    present = TensorType(dtype, op.named(replaced(past, 2, length)))
    return [output, present, present]
