"""How many multiply-accumulates one run of a node takes.

Only sums of products count: those of matrix products, convolutions, recurrences and attention.
"""

from __future__ import annotations

from collections.abc import Callable

import onnx_ir as ir

from onnxscript_ext.dims.algebra import Dim, product
from onnxscript_ext.graphs.walk import is_standard
from onnxscript_ext.operators.equations import Label, axis_labels, split_equation
from onnxscript_ext.operators.traits import BROADCASTING, ELEMENTWISE, REDUCTIONS, VIEWS
from onnxscript_ext.shapes.typed_node import Shape, TypedNode, Undetermined
from onnxscript_ext.shapes.types import Type, as_tensor


class Sized(TypedNode):
    """A node as a count sees it: with the shape of its result too."""

    def __init__(self, node: ir.Node, type_of: Callable[[ir.Value], Type]) -> None:
        super().__init__(node, [None if value is None else type_of(value) for value in node.inputs])
        self._type_of = type_of

    def output(self) -> Shape:
        shape = as_tensor(self._type_of(self.node.outputs[0])).known_shape
        if shape is None:
            raise Undetermined
        return shape


MacCounter = Callable[[Sized], Dim]


def _matmul(op: Sized) -> Dim:
    if op.integer("transBatchA", 0):
        raise Undetermined
    return product(op.output()) * op.shape(0)[-2 if op.integer("transA", 0) else -1]


def _conv(weights: int) -> MacCounter:
    """Count a convolution, in which each output element sums over one filter."""
    return lambda op: product(op.output()) * product(op.shape(weights)[1:])


def _conv_transpose(op: Sized) -> Dim:
    """Count a transposed convolution, in which each input element is spread by one filter."""
    return product(op.shape(0)) * product(op.shape(1)[1:])


def _recurrent(op: Sized) -> Dim:
    """Count a recurrent layer, which uses each weight once for each step of each sample."""
    return product(op.shape(0)[:2]) * (product(op.shape(1)) + product(op.shape(2)))


def _einsum(op: Sized) -> Dim:
    """Count an Einsum, contracted from the left, each letter as soon as nothing else needs it."""
    terms, result = split_equation(op.string("equation", ""))
    sizes: dict[Label, Dim] = {}
    operands: list[set[Label]] = []
    for index, term in enumerate(terms):
        shape = op.shape(index)
        labels = axis_labels(term, len(shape))
        for label, size in zip(labels, shape, strict=False):
            # A symbol beside a number is that number, or 1 and broadcast to it.
            if sizes.get(label, 1) == 1 or (isinstance(size, int) and size != 1):
                sizes[label] = size
        operands.append(set(labels))
    kept = {label for label in sizes if (label if isinstance(label, str) else "...") in result}
    total: Dim = 0
    labels_left = operands[0]
    for index, operand in enumerate(operands[1:], 2):
        total += product(sizes[label] for label in labels_left | operand)
        labels_left = (labels_left | operand) & kept.union(*operands[index:])
    return total


def _attend(queries: tuple[Dim, ...], keys: Dim, results: tuple[Dim, ...]) -> Dim:
    """Count attention's scores and their weighted sums. What a mask hides is computed too."""
    return keys * (product(queries) + product(results))


def _cached(op: Sized, index: int) -> Dim:
    return op.shape(index)[-2] if op.has(index) else 0


def _attention(op: Sized) -> Dim:
    return _attend(op.shape(0), op.shape(1)[-2] + _cached(op, 4), op.output())


def _projecting_attention(op: Sized) -> Dim:
    """Count com.microsoft's Attention, which also computes its queries, keys and values."""
    past = 8 if op.node.op_type == "QAttention" else 4
    batch, length = op.shape(0)[0], op.shape(0)[1]
    weights, result = op.shape(1), op.output()
    width = (weights[1] - result[-1]) // 2
    projection = batch * length * product(weights)
    return projection + _attend((batch, length, width), length + _cached(op, past), result)


def _heads_attention(past: int) -> MacCounter:
    """Count com.microsoft's attention over given heads, which may be packed in the first input."""

    def count(op: Sized) -> Dim:
        result = op.output()
        if not op.has(1):
            return _attend(result, result[1] + _cached(op, past), result)
        keys = op.shape(1)
        return _attend(op.shape(0), keys[2 if len(keys) == 4 else 1] + _cached(op, past), result)

    return count


def _experts(first: int, third: int) -> MacCounter:
    """Count a mixture of experts, in which each token goes through ``k`` of them.

    ``first`` and ``third`` are the inputs that hold those layers' weights. These may be packed
    along their last axis, so only the middle one, which counts a layer's outputs, is read.
    """

    def count(op: Sized) -> Dim:
        inner = op.shape(first, 3)[1]
        is_gated = op.string("activation_type", "relu") == "swiglu" and not op.has(third)
        widths = inner + (inner // 2 if is_gated else inner) + (inner if op.has(third) else 0)
        return product(op.shape(0)) * op.integer("k", 1) * widths

    return count


def _linear_model(op: Sized) -> Dim:
    """Count a linear model of ``ai.onnx.ml``, which uses each coefficient once for a sample."""
    return op.output()[0] * len(op.attribute("coefficients", ir.AttributeType.FLOATS) or ())


def _support_vectors(op: Sized) -> Dim:
    vectors = op.attribute("support_vectors", ir.AttributeType.FLOATS) or ()
    return op.output()[0] * len(vectors) + _linear_model(op)


_WITHOUT_MACS = """
    ArgMax ArgMin AveragePool BatchNormalization Bernoulli BitCast BlackmanWindow CastLike
    CenterCropPad Clip Col2Im Compress Concat ConcatFromSequence Constant ConstantOfShape CumProd
    CumSum DepthToSpace DequantizeLinear Dropout DynamicQuantizeLinear Expand EyeLike Gather
    GatherElements GatherND GlobalAveragePool GlobalLpPool GlobalMaxPool GroupNormalization
    HammingWindow HannWindow Hardmax If InstanceNormalization LRN LayerNormalization LogSoftmax Loop
    LpNormalization LpPool MaxPool MaxUnpool MeanVarianceNormalization NonZero OneHot Optional
    OptionalGetElement OptionalHasElement PRelu Pad QuantizeLinear RMSNormalization RandomNormal
    RandomNormalLike RandomUniform RandomUniformLike Range Resize ReverseSequence RotaryEmbedding
    Scan Scatter ScatterElements ScatterND SequenceAt SequenceConstruct SequenceEmpty SequenceErase
    SequenceInsert SequenceLength SequenceMap Shape SimplifiedLayerNormalization Size Slice Softmax
    SpaceToDepth Split SplitToSequence TensorScatter Tile TopK Transpose Trilu Unique Upsample
"""
_MICROSOFT_WITHOUT_MACS = """
    BiasAdd BiasGelu BiasSoftmax BiasSplitGelu DequantizeLinear EmbedLayerNormalization FastGelu
    GatherBlockQuantized Gelu GroupNorm NhwcMaxPool QEmbedLayerNormalization QLinearAdd
    QLinearAveragePool QLinearConcat QLinearGlobalAveragePool QLinearLeakyRelu QLinearMul
    QLinearSigmoid QLinearSoftmax QLinearWhere QuantizeLinear QuickGelu RotaryEmbedding
    SkipLayerNormalization SkipSimplifiedLayerNormalization
"""
_CLASSICAL_WITHOUT_MACS = """
    ArrayFeatureExtractor Binarizer CastMap CategoryMapper DictVectorizer FeatureVectorizer Imputer
    LabelEncoder Normalizer OneHotEncoder Scaler TreeEnsemble TreeEnsembleClassifier
    TreeEnsembleRegressor ZipMap
"""

_STANDARD: dict[str, MacCounter] = {
    **dict.fromkeys(ELEMENTWISE | BROADCASTING | REDUCTIONS | VIEWS, lambda op: 0),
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
    **dict.fromkeys(("GemmFastGelu", "MatMulBnb4", "MatMulInteger16"), _matmul),
    "QLinearConv": _conv(weights=3),
    "DynamicQuantizeLSTM": _recurrent,
    "MoE": _experts(2, 6),
    "QMoE": _experts(2, 8),
    **dict.fromkeys(("Attention", "QAttention"), _projecting_attention),
    "MultiHeadAttention": _heads_attention(past=6),
    "GroupQueryAttention": _heads_attention(past=3),
}
_CLASSICAL: dict[str, MacCounter] = {
    **dict.fromkeys(_CLASSICAL_WITHOUT_MACS.split(), lambda op: 0),
    **dict.fromkeys(("LinearClassifier", "LinearRegressor"), _linear_model),
    **dict.fromkeys(("SVMClassifier", "SVMRegressor"), _support_vectors),
}
_BY_DOMAIN = {"com.microsoft": _MICROSOFT, "ai.onnx.ml": _CLASSICAL}


def rule_for(node: ir.Node) -> MacCounter | None:
    """The function that counts the node. None if its cost is unknown, which differs from 0."""
    if is_standard(node):
        return _STANDARD.get(node.op_type)
    return _BY_DOMAIN.get(node.domain, {}).get(node.op_type)
