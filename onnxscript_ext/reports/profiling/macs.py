"""How many multiply-accumulates one run of a node takes.

Only sums of products count: those of matrix products, convolutions, recurrences and attention.
"""

from __future__ import annotations

from collections.abc import Callable

import onnx_ir as ir

from onnxscript_ext.dims.algebra import Dim, product
from onnxscript_ext.graphs.walk import is_standard
from onnxscript_ext.shapes.types import Type, as_tensor


class UnknownSize(Exception):
    """A size that a count needs is not known."""


class Sized:
    """A node with the shapes of its values."""

    def __init__(self, node: ir.Node, type_of: Callable[[ir.Value], Type]) -> None:
        self.node = node
        self._type_of = type_of

    def has(self, index: int) -> bool:
        return index < len(self.node.inputs) and self.node.inputs[index] is not None

    def input(self, index: int) -> tuple[Dim, ...]:
        return self._shape(self.node.inputs[index])

    def output(self) -> tuple[Dim, ...]:
        return self._shape(self.node.outputs[0])

    def integer(self, name: str, default: int | None = None) -> int:
        value = self.node.attributes.get(name)
        number = default if value is None else value.value
        if not isinstance(number, int):
            raise UnknownSize
        return number

    def _shape(self, value: ir.Value | None) -> tuple[Dim, ...]:
        shape = None if value is None else as_tensor(self._type_of(value)).known_shape
        if shape is None:
            raise UnknownSize
        return shape


MacCounter = Callable[[Sized], Dim]


def _matmul(op: Sized) -> Dim:
    if op.integer("transBatchA", 0):
        raise UnknownSize
    return product(op.output()) * op.input(0)[-2 if op.integer("transA", 0) else -1]


def _conv(weights: int) -> MacCounter:
    """Each output element sums over one filter."""
    return lambda op: product(op.output()) * product(op.input(weights)[1:])


def _conv_transpose(op: Sized) -> Dim:
    """Each input element is spread by one filter."""
    return product(op.input(0)) * product(op.input(1)[1:])


def _recurrent(op: Sized) -> Dim:
    """Each weight is used once for each step of each sample."""
    return product(op.input(0)[:2]) * (product(op.input(1)) + product(op.input(2)))


def _einsum(op: Sized) -> Dim:
    """Operands are contracted from the left, each letter as soon as nothing else needs it."""
    equation = "".join(op.node.attributes.get_string("equation", "").split())
    sources, arrow, target = equation.replace("...", "*").partition("->")
    if not arrow:
        target = "".join(
            letter for letter in sources if letter == "*" or sources.count(letter) == 1
        )
    sizes: dict[str | int, Dim] = {}
    operands: list[set[str | int]] = []
    for index, term in enumerate(sources.split(",")):
        shape = op.input(index)
        head, star, tail = term.partition("*")
        batch = range(len(head) + len(tail) - len(shape), 0) if star else ()
        labels: list[str | int] = [*head, *batch, *tail]
        for label, size in zip(labels, shape, strict=False):
            # A symbol beside a number is that number, or 1 and broadcast to it.
            if sizes.get(label, 1) == 1 or (isinstance(size, int) and size != 1):
                sizes[label] = size
        operands.append(set(labels))
    kept = {label for label in sizes if (label if isinstance(label, str) else "*") in target}
    total: Dim = 0
    labels_left = operands[0]
    for index, operand in enumerate(operands[1:], 2):
        total += product(sizes[label] for label in labels_left | operand)
        labels_left = (labels_left | operand) & kept.union(*operands[index:])
    return total


def _attend(queries: tuple[Dim, ...], keys: Dim, results: tuple[Dim, ...]) -> Dim:
    """Scores, then their weighted sums. What a mask hides is computed too."""
    return keys * (product(queries) + product(results))


def _cached(op: Sized, index: int) -> Dim:
    return op.input(index)[-2] if op.has(index) else 0


def _attention(op: Sized) -> Dim:
    return _attend(op.input(0), op.input(1)[-2] + _cached(op, 4), op.output())


def _projecting_attention(op: Sized) -> Dim:
    """com.microsoft's Attention, which computes queries, keys and values from its input."""
    batch, length = op.input(0)[0], op.input(0)[1]
    weights, result = op.input(1), op.output()
    width = (weights[1] - result[-1]) // 2
    projection = batch * length * product(weights)
    return projection + _attend((batch, length, width), length + _cached(op, 4), result)


def _heads_attention(past: int) -> MacCounter:
    """com.microsoft's attention over given heads, which may be packed into the first input."""

    def count(op: Sized) -> Dim:
        result = op.output()
        if not op.has(1):
            return _attend(result, result[1] + _cached(op, past), result)
        keys = op.input(1)
        return _attend(op.input(0), keys[2 if len(keys) == 4 else 1] + _cached(op, past), result)

    return count


_WITHOUT_MACS = """
    Abs Acos Acosh Add And ArgMax ArgMin Asin Asinh Atan Atanh AveragePool BatchNormalization
    Bernoulli BitCast BitShift BitwiseAnd BitwiseNot BitwiseOr BitwiseXor BlackmanWindow Cast
    CastLike Ceil Celu CenterCropPad Clip Col2Im Compress Concat ConcatFromSequence Constant
    ConstantOfShape Cos Cosh CumProd CumSum DepthToSpace DequantizeLinear Div Dropout
    DynamicQuantizeLinear Elu Equal Erf Exp Expand EyeLike Flatten Floor Gather GatherElements
    GatherND Gelu GlobalAveragePool GlobalLpPool GlobalMaxPool Greater GreaterOrEqual
    GroupNormalization HammingWindow HannWindow HardSigmoid HardSwish Hardmax Identity If
    InstanceNormalization IsInf IsNaN LRN LayerNormalization LeakyRelu Less LessOrEqual Log
    LogSoftmax Loop LpNormalization LpPool Max MaxPool MaxUnpool Mean MeanVarianceNormalization Min
    Mish Mod Mul Neg NonZero Not OneHot Optional OptionalGetElement OptionalHasElement Or PRelu Pad
    Pow QuantizeLinear RMSNormalization RandomNormal RandomNormalLike RandomUniform
    RandomUniformLike Range Reciprocal ReduceL1 ReduceL2 ReduceLogSum ReduceLogSumExp ReduceMax
    ReduceMean ReduceMin ReduceProd ReduceSum ReduceSumSquare Relu Reshape Resize ReverseSequence
    RotaryEmbedding Round Scan Scatter ScatterElements ScatterND Selu SequenceAt SequenceConstruct
    SequenceEmpty SequenceErase SequenceInsert SequenceLength SequenceMap Shape Shrink Sigmoid Sign
    Sin Sinh Size Slice Softmax Softplus Softsign SpaceToDepth Split SplitToSequence Sqrt Squeeze
    Sub Sum Swish Tan Tanh TensorScatter ThresholdedRelu Tile TopK Transpose Trilu Unique Unsqueeze
    Upsample Where Xor
"""
_MICROSOFT_WITHOUT_MACS = """
    BiasGelu DequantizeLinear EmbedLayerNormalization FastGelu Gelu QuantizeLinear QuickGelu
    RotaryEmbedding SkipLayerNormalization SkipSimplifiedLayerNormalization
"""

_STANDARD: dict[str, MacCounter] = {
    **dict.fromkeys(_WITHOUT_MACS.split(), lambda op: 0),
    **dict.fromkeys(("Gemm", "MatMul", "MatMulInteger", "QLinearMatMul"), _matmul),
    **dict.fromkeys(("Conv", "ConvInteger", "DeformConv"), _conv(weights=1)),
    **dict.fromkeys(("RNN", "GRU", "LSTM"), _recurrent),
    "QLinearConv": _conv(weights=3),
    "ConvTranspose": _conv_transpose,
    "Einsum": _einsum,
    "Attention": _attention,
}
_MICROSOFT: dict[str, MacCounter] = {
    **dict.fromkeys(_MICROSOFT_WITHOUT_MACS.split(), lambda op: 0),
    **dict.fromkeys(("FusedGemm", "FusedMatMul", "MatMulNBits", "QGemm"), _matmul),
    **dict.fromkeys(("DynamicQuantizeMatMul", "MatMulIntegerToFloat"), _matmul),
    "FusedConv": _conv(weights=1),
    "Attention": _projecting_attention,
    "MultiHeadAttention": _heads_attention(past=6),
    "GroupQueryAttention": _heads_attention(past=3),
}


def rule_for(node: ir.Node) -> MacCounter | None:
    """None for an operator whose cost is not known, which is not the same as 0."""
    if is_standard(node):
        return _STANDARD.get(node.op_type)
    return _MICROSOFT.get(node.op_type) if node.domain == "com.microsoft" else None
