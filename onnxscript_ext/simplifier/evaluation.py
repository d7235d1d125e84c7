"""Computing a node's outputs from constant inputs."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence

import numpy as np
import onnx_ir as ir

from onnxscript_ext.graphs.tensors import derive
from onnxscript_ext.operators.schemas import schema_of
from onnxscript_ext.operators.traits import VIEWS, names
from onnxscript_ext.runtime import sessions
from onnxscript_ext.runtime.kernels import kernel_for
from onnxscript_ext.shapes.proofs import Proofs
from onnxscript_ext.shapes.types import constants
from onnxscript_ext.workarounds.driver import with_right_kernels

FLOATS = (ir.DataType.FLOAT16, ir.DataType.FLOAT, ir.DataType.DOUBLE)
"""The floats that both NumPy and onnxruntime compute with. Each holds all those before it."""

# A list of what is allowed, because some kernels end the process on odd input. QuantizeLinear and
# DequantizeLinear are left out on purpose: runtimes look for them.
_EXACT = names(
    """Abs And ArgMax ArgMin BitShift BitwiseAnd BitwiseNot BitwiseOr BitwiseXor Cast Ceil Clip
    Compress Concat ConstantOfShape DepthToSpace Equal Expand EyeLike Floor Gather GatherElements
    GatherND Greater GreaterOrEqual IsInf IsNaN Less LessOrEqual Max Min Neg NonZero Not OneHot Or
    Pad ReduceMax ReduceMin Relu Round ScatterElements ScatterND Sign Slice SpaceToDepth Split Tile
    TopK Transpose Trilu Unique Where Xor"""
).union(VIEWS)
_ROUNDING = names(
    """Acos Acosh Add Asin Asinh Atan Atanh BlackmanWindow Cos Cosh CumSum Div Einsum Elu Erf Exp
    Gelu Gemm HammingWindow HannWindow HardSigmoid LeakyRelu Log LogSoftmax LpNormalization MatMul
    Mean Mod Mul Pow Range Reciprocal ReduceL1 ReduceL2 ReduceLogSum ReduceLogSumExp ReduceMean
    ReduceProd ReduceSum ReduceSumSquare Sigmoid Sin Sinh Softmax Softplus Sqrt Sub Sum Tan
    Tanh"""
)
NUMPY_TYPES = frozenset(
    ir.DataType.from_numpy(np.dtype(code))
    for code in ("?", "i1", "i2", "i4", "i8", "u1", "u2", "u4", "u8", "f2", "f4", "f8")
)


class NotComputable(Exception):
    """Raised for a node that cannot be folded. It stays, and is left to the runtime."""


def why_not_foldable(node: ir.Node, work: Proofs) -> str | None:
    """Why the node must stay even if its inputs are constants."""
    schema = schema_of(node, work.opsets)
    is_listed = (node.op_type in _EXACT or node.op_type in _ROUNDING) and work.is_plain(node)
    if node.op_type == "DequantizeLinear" or (node.op_type == "Cast" and _dequantizes(node, work)):
        return "quantised weights stay quantised"
    if not is_listed or schema is None or schema.since > sessions.max_opset():
        return "this operator is never folded"
    if node.op_type in _ROUNDING and work.type_of(node.outputs[0]).dtype == ir.DataType.FLOAT16:
        return "a runtime rounds a chain of float16 arithmetic only at its end"
    return None


def _dequantizes(cast: ir.Node, work: Proofs) -> bool:
    source = work.type_of(cast.inputs[0])
    if source.dtype is None or source.dtype in (ir.DataType.BOOL, ir.DataType.STRING):
        return False
    return source.dtype.bitwidth <= 8 and bool(source.shape)


def static_shape(value: ir.Value, work: Proofs) -> tuple[int, ...] | None:
    sizes = constants(work.shape_of(value))
    return sizes if min(sizes or (), default=0) >= 0 else None


def bytes_of(value: ir.Value, work: Proofs) -> int | None:
    """The size that the value would have as a constant, if it is known."""
    shape, dtype = static_shape(value, work), work.type_of(value).dtype
    if shape is None or dtype is None or dtype == ir.DataType.STRING:
        return None
    return (math.prod(shape) * dtype.bitwidth + 7) // 8


def evaluate(
    node: ir.Node, index: int, inputs: Sequence[ir.TensorProtocol], work: Proofs
) -> ir.TensorProtocol:
    """Compute one output of a node from the inputs that are present, or raise NotComputable."""
    compute = _as_view(node, index, work) or _in_runtime(node, index, inputs, work)
    return derive(compute, inputs)


def _as_view(node: ir.Node, index: int, work: Proofs) -> Callable[..., np.ndarray] | None:
    """Compute an operator that only moves data in NumPy, which need not read the data."""
    before, after = work.shape_of(node.inputs[0]), static_shape(node.outputs[index], work)
    if before is None or after is None:
        return None
    if node.op_type in VIEWS and math.prod(after) == math.prod(before):  # type: ignore[arg-type]
        return lambda array, *_: array.reshape(after)
    if node.op_type == "Transpose":
        order = node.attributes.get_ints("perm", range(len(before))[::-1])
        if sorted(order) == list(range(len(before))):
            return lambda array: array.transpose(order)
    return None


def _in_runtime(
    node: ir.Node, index: int, inputs: Sequence[ir.TensorProtocol], work: Proofs
) -> Callable[..., np.ndarray]:
    """Compute a node in onnxruntime, so that it rounds as it would have at run time."""
    dtypes = {work.type_of(node.outputs[index]).dtype, *(tensor.dtype for tensor in inputs)}
    if not dtypes <= NUMPY_TYPES:
        raise NotComputable("its element type cannot be computed with")
    positions = [position for position, value in enumerate(node.inputs) if value is not None]
    present = {k: (t.dtype, len(t.shape)) for k, t in zip(positions, inputs, strict=True)}
    kinds = tuple(map(present.get, range(len(node.inputs))))
    operator = ("", node.op_type, min(work.opset, sessions.max_opset()))
    attributes, outputs = list(node.attributes.values()), len(node.outputs)
    divides = node.op_type in ("Div", "Mod")

    def compute(*arrays: np.ndarray) -> np.ndarray:
        if divides and _division_traps(*arrays):
            raise NotComputable("it divides integers by zero, or overflows")
        feeds = dict(zip(map(str, positions), arrays, strict=True))
        try:
            kernel = kernel_for(operator, kinds, attributes, outputs, with_right_kernels)
            result: np.ndarray = kernel.run(feeds)[index]
        except sessions.RunError:
            raise NotComputable("onnxruntime cannot compute it") from None
        return result

    return compute


def _division_traps(dividend: np.ndarray, divisor: np.ndarray) -> bool:
    if divisor.dtype.kind not in "iu" or dividend.dtype != divisor.dtype:
        return False
    overflows = (divisor == -1).any() and (dividend == np.iinfo(dividend.dtype).min).any()
    return bool(overflows or not divisor.all())
