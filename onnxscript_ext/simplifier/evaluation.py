"""Computing a node's outputs from constant inputs."""

from __future__ import annotations

import functools
import math
from collections.abc import Callable, Sequence

import numpy as np
import onnx
import onnx_ir as ir

from onnxscript_ext.graphs.tensors import SMALL_BYTES, derive
from onnxscript_ext.operators.definitions import schema_of
from onnxscript_ext.operators.traits import VIEWS, names
from onnxscript_ext.runtime import sessions
from onnxscript_ext.shapes.types import constants
from onnxscript_ext.simplifier.workspace import Workspace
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
    """The node stays, and does at run time whatever it does."""


def obstacle(node: ir.Node, work: Workspace) -> str | None:
    """Why the node must stay even if its inputs are constants."""
    schema = schema_of(node, work.opsets)
    is_listed = (node.op_type in _EXACT or node.op_type in _ROUNDING) and work.is_plain(node)
    if node.op_type == "DequantizeLinear" or (node.op_type == "Cast" and _dequantizes(node, work)):
        return "quantised weights stay quantised"
    if not is_listed or schema is None or schema.since_version > sessions.MAX_OPSET:
        return "this operator is never folded"
    if node.op_type in _ROUNDING and work.type_of(node.outputs[0]).dtype == ir.DataType.FLOAT16:
        return "a runtime rounds a chain of float16 arithmetic only at its end"
    return None


def _dequantizes(cast: ir.Node, work: Workspace) -> bool:
    source = work.type_of(cast.inputs[0])
    if source.dtype is None or source.dtype in (ir.DataType.BOOL, ir.DataType.STRING):
        return False
    return source.dtype.bitwidth <= 8 and bool(source.shape)


def static_shape(value: ir.Value, work: Workspace) -> tuple[int, ...] | None:
    sizes = constants(work.shape_of(value))
    return sizes if min(sizes or (), default=0) >= 0 else None


def bytes_of(value: ir.Value, work: Workspace) -> int | None:
    """The size that the value would have as a constant, if it is known."""
    shape, dtype = static_shape(value, work), work.type_of(value).dtype
    if shape is None or dtype is None or dtype == ir.DataType.STRING:
        return None
    return (math.prod(shape) * dtype.bitwidth + 7) // 8


def evaluate(
    node: ir.Node, index: int, inputs: Sequence[ir.TensorProtocol], work: Workspace
) -> ir.TensorProtocol:
    """One output, given the inputs that are present. Raises NotComputable."""
    compute = _as_view(node, index, work) or _in_runtime(node, index, inputs, work)
    return derive(compute, inputs)


def _as_view(node: ir.Node, index: int, work: Workspace) -> Callable[..., np.ndarray] | None:
    """Moving data about is left to NumPy, which does it without reading the data."""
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
    node: ir.Node, index: int, inputs: Sequence[ir.TensorProtocol], work: Workspace
) -> Callable[..., np.ndarray]:
    """Arithmetic is left to onnxruntime, so that it rounds as it would have at run time."""
    dtypes = {work.type_of(node.outputs[index]).dtype, *(tensor.dtype for tensor in inputs)}
    if not dtypes <= NUMPY_TYPES:
        raise NotComputable("its element type cannot be computed with")
    slots = ["" if value is None else f"in{i}" for i, value in enumerate(node.inputs)]
    present = [name for name in slots if name]
    proto = onnx.helper.make_node(
        node.op_type, slots, [f"out{i}" for i in range(len(node.outputs))]
    )
    proto.attribute.extend(map(ir.serde.serialize_attribute, node.attributes.values()))
    declared = [
        onnx.helper.make_tensor_value_info(name, tensor.dtype, None)
        for name, tensor in zip(present, inputs, strict=True)
    ]
    graph = onnx.helper.make_graph(
        [proto], "g", declared, [onnx.ValueInfoProto(name=f"out{index}")]
    )
    opset = onnx.helper.make_opsetid("", min(work.opset, sessions.MAX_OPSET))
    source = onnx.helper.make_model(graph, ir_version=10, opset_imports=[opset]).SerializeToString()
    # A session holds on to the memory of its largest run.
    sizes = [bytes_of(node.outputs[index], work) or 0, *(tensor.nbytes for tensor in inputs)]
    open_session = _cached_session if max(sizes) <= SMALL_BYTES else _session
    divides = node.op_type in ("Div", "Mod")

    def compute(*arrays: np.ndarray) -> np.ndarray:
        if divides and _division_traps(*arrays):
            raise NotComputable("it divides integers by zero, or overflows")
        try:
            result: np.ndarray = open_session(source).run(dict(zip(present, arrays, strict=True)))[
                0
            ]
        except sessions.RunError:
            raise NotComputable("onnxruntime cannot compute it") from None
        return result

    return compute


def _division_traps(dividend: np.ndarray, divisor: np.ndarray) -> bool:
    if divisor.dtype.kind not in "iu" or dividend.dtype != divisor.dtype:
        return False
    overflows = (divisor == -1).any() and (dividend == np.iinfo(dividend.dtype).min).any()
    return bool(overflows or not divisor.all())


def _session(source: bytes) -> sessions.Session:
    model = with_right_kernels(onnx.ModelProto.FromString(source))
    return sessions.Session(model, threads=1, optimize=False)


_cached_session = functools.lru_cache(maxsize=128)(_session)
