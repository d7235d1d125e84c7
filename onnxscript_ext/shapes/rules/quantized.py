"""onnxruntime's own operators on 8-bit integers, as its quantiser writes them."""

from __future__ import annotations

from collections.abc import Callable, Sequence

import onnx_ir as ir

from onnxscript_ext.shapes.op import Op, Rule
from onnxscript_ext.shapes.rules.layout import concat
from onnxscript_ext.shapes.rules.linear import gemm, matrix_product
from onnxscript_ext.shapes.rules.microsoft import contrib_rule, embed, same_shape
from onnxscript_ext.shapes.rules.spatial import convolution, pool
from onnxscript_ext.shapes.types import TensorType, Type


def _only(op: Op, indices: Sequence[int]) -> Op:
    """The node with just these inputs, for the rule of the operator on floats."""
    inputs = [op.inputs[index] if op.has(index) else None for index in indices]
    return Op(op.inferencer, op.node, op.version, inputs, op.dtypes)


def _in_either_layout(function: Callable[[Op], Type]) -> Rule:
    """Let a rule for channels that come first also serve where they come last."""

    def rule(op: Op) -> Type:
        if not op.integer("channels_last", int(op.node.op_type.startswith("Nhwc"))):
            return function(op)
        batch, *sizes, channels = op.shape(0, at_least=3)
        op.inputs[0] = op.tensor([batch, channels, *sizes])
        result = function(op)
        assert isinstance(result, TensorType) and result.shape is not None
        return op.tensor([result.shape[0], *result.shape[2:], result.shape[1]])

    return rule


contrib_rule("QLinearLeakyRelu QLinearSigmoid QLinearSoftmax")(same_shape)
contrib_rule("QLinearConv")(_in_either_layout(convolution))
contrib_rule("QLinearAveragePool NhwcMaxPool")(_in_either_layout(lambda op: pool(op)[0]))
contrib_rule("QEmbedLayerNormalization", typed_like=8)(embed)


@contrib_rule("QLinearGlobalAveragePool")
@_in_either_layout
def global_pool(op: Op) -> Type:
    batch, channels, *sizes = op.shape(0, at_least=3)
    return op.tensor([batch, channels, *[1] * len(sizes)])


@contrib_rule("QLinearAdd QLinearMul")
def arithmetic(op: Op) -> Type:
    return op.tensor(op.broadcast(op.shape(0), op.shape(3)))


@contrib_rule("QLinearWhere", typed_like=1)
def where(op: Op) -> Type:
    return op.tensor(op.broadcast(op.shape(0), op.shape(1), op.shape(4)))


@contrib_rule("QLinearConcat", typed_like=1)
def concatenate(op: Op) -> Type:
    """Each part comes with its scale and zero point. Its contents change with them."""
    joined = concat(_only(op, range(2, len(op.inputs), 3)))
    assert isinstance(joined, TensorType)
    return op.tensor(joined.shape)


@contrib_rule("QGemm")
def quantized_gemm(op: Op) -> Type:
    op.dtypes = (op.input(8).dtype if op.has(8) else ir.DataType.FLOAT,)
    return gemm(_only(op, (0, 3, 6)))


@contrib_rule("MatMulInteger16")
def wide_mat_mul(op: Op) -> Type:
    dtypes = {op.input(0).dtype, op.input(1).dtype}
    wide = ir.DataType.UINT32 if dtypes == {ir.DataType.UINT16} else ir.DataType.INT32
    op.dtypes = (None if None in dtypes else wide,)
    return op.tensor(matrix_product(op, op.shape(0, at_least=1), op.shape(1, at_least=1)))


@contrib_rule("DynamicQuantizeLSTM")
def quantized_lstm(op: Op) -> list[Type]:
    steps, batch, _ = op.shape_or_unknown(0, 3)
    directions = 2 if op.string("direction", "forward") == "bidirectional" else 1
    state = [directions, batch, op.integer("hidden_size")]
    return op.tensors([steps, *state], state, state)
