"""How to run an operator on all the steps of a loop at once.

A value that varies from step to step is held as one tensor with the steps along a new first axis.
Each rule computes such tensors for a node's outputs, or raises ``Declined``.
"""

from __future__ import annotations

import string
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import reduce
from typing import Any

import onnx_ir as ir

from onnxscript_ext.errors import Declined, require
from onnxscript_ext.graphs.walk import is_standard
from onnxscript_ext.shapes.proofs import Shape
from onnxscript_ext.transforms.emitter import Emitter, Operand


@dataclass
class BatchedNode:
    """A node of a body, and the tensors over time that stand for its varying inputs."""

    emit: Emitter
    node: ir.Node
    over_time: dict[ir.Value, ir.Value]

    def __post_init__(self) -> None:
        self.proofs = self.emit.proofs
        self.inputs = [value and self.over_time.get(value, value) for value in self.node.inputs]

    def input(self, index: int) -> ir.Value:
        return require(self.inputs[index], "an input is missing")

    def has(self, index: int) -> bool:
        return index < len(self.inputs) and self.inputs[index] is not None

    def varies(self, index: int) -> bool:
        return self.has(index) and self.node.inputs[index] in self.over_time

    def only_first_varies(self) -> None:
        fixed = not any(map(self.varies, range(1, len(self.inputs))))
        require(fixed, "only its first input may vary")

    def shape(self, index: int = 0) -> Shape:
        """The shape of an input at one step."""
        return self.proofs.required_shape(require(self.node.inputs[index], "an input is missing"))

    def rank(self, index: int = 0) -> int:
        return len(self.shape(index))

    @property
    def result_rank(self) -> int:
        return len(self.proofs.required_shape(self.node.outputs[0]))

    def attribute(self, name: str, default: Any = None) -> Any:
        found = self.node.attributes.get(name)
        return default if found is None else found.value

    def aligned(self, index: int, rank: int) -> ir.Value:
        """An input with its steps in front of ``rank`` axes, ready to broadcast."""
        missing = rank - self.rank(index) if self.varies(index) else 0
        return self.emit.unsqueeze(self.input(index), range(1, 1 + missing))

    def length(self) -> ir.Value:
        """The number of steps, in a tensor of shape [1]."""
        return self.emit.dims(next(iter(self.over_time.values())), 0, 1)

    def repeated(self, index: int) -> ir.Value:
        """An input over time, even if it does not vary."""
        if self.varies(index):
            return self.input(index)
        shape = self.emit.concat([self.length(), self.emit.value([1] * self.rank(index))], 0)
        return self.emit.op("Expand", self.input(index), shape)

    def again(self, inputs: Sequence[Operand] | None = None, **changed: Any) -> Sequence[ir.Value]:
        """The same operator, with other inputs or attributes."""
        attributes = {**self.node.attributes, **changed}
        inputs = self.inputs if inputs is None else inputs
        return self.emit.node(self.node.op_type, inputs, attributes, len(self.node.outputs)).outputs


BatchingRule = Callable[[BatchedNode], Sequence[ir.Value]]
RULES: dict[str, BatchingRule] = {}


def batch(emit: Emitter, node: ir.Node, over_time: dict[ir.Value, ir.Value]) -> Sequence[ir.Value]:
    """The node's outputs over time, given those of its inputs that vary."""
    found = RULES.get(node.op_type) if is_standard(node) and over_time else None
    return require(found, "it has no batching rule")(BatchedNode(emit, node, over_time))


def rule(op_types: str) -> Callable[[BatchingRule], BatchingRule]:
    def register(function: BatchingRule) -> BatchingRule:
        RULES.update(dict.fromkeys(op_types.split(), function))
        return function

    return register


def _shifted(axis: int) -> int:
    return axis if axis < 0 else axis + 1


@rule("Identity")
def _identity(call: BatchedNode) -> Sequence[ir.Value]:
    return [call.input(0)]


@rule(
    """Abs Acos Acosh Asin Asinh Atan Atanh BitwiseNot Cast Ceil Celu Clip Cos Cosh Det Elu Erf Exp
    Floor Gelu HardSigmoid HardSwish IsInf IsNaN LeakyRelu Log Mish Neg Not PRelu Reciprocal Relu
    Round Selu Shrink Sigmoid Sign Sin Sinh Softplus Softsign Sqrt Swish Tan Tanh ThresholdedRelu
    Trilu Expm1 Log1p"""
)
def _on_trailing_axes(call: BatchedNode) -> Sequence[ir.Value]:
    call.only_first_varies()
    return call.again()


@rule("CastLike")
def _cast_like(call: BatchedNode) -> Sequence[ir.Value]:
    return call.again([call.repeated(0), call.input(1)])


@rule(
    """Add And BitShift BitwiseAnd BitwiseOr BitwiseXor Div Equal Greater GreaterOrEqual Less
    LessOrEqual Max Mean Min Mod Mul Or Pow Sub Sum Where Xor"""
)
def _broadcasting(call: BatchedNode) -> Sequence[ir.Value]:
    return call.again([call.aligned(i, call.result_rank) for i in range(len(call.inputs))])


@rule(
    """ArgMax ArgMin Hardmax LayerNormalization LogSoftmax LpNormalization RMSNormalization Softmax
    Split TopK"""
)
def _along_an_axis(call: BatchedNode) -> Sequence[ir.Value]:
    call.only_first_varies()
    op_type = call.node.op_type
    default = 0 if op_type in ("ArgMax", "ArgMin", "Split") else -1
    if op_type in ("Hardmax", "LogSoftmax", "Softmax") and call.proofs.opset < 13:
        default = 1
    axis = call.attribute("axis", default)
    require(-call.rank() <= axis < call.rank(), "its axis is out of range")
    return call.again(axis=_shifted(axis))


@rule("Concat GatherElements")
def _along_an_axis_of_all_inputs(call: BatchedNode) -> Sequence[ir.Value]:
    inputs = [call.repeated(index) for index in range(len(call.inputs))]
    return call.again(inputs, axis=_shifted(call.attribute("axis", 0)))


@rule("CumSum")
def _cumulative(call: BatchedNode) -> Sequence[ir.Value]:
    call.only_first_varies()
    return call.again([call.input(0), _shifted(call.proofs.required_ints(call.inputs[1])[0])])


@rule("OneHot")
def _one_hot(call: BatchedNode) -> Sequence[ir.Value]:
    call.only_first_varies()
    require(call.rank() > 0, "onnxruntime treats a scalar index in its own way")
    return call.again(axis=_shifted(call.attribute("axis", -1)))


def _axes(call: BatchedNode) -> list[int]:
    return (
        call.proofs.required_ints(call.inputs[1])
        if call.has(1)
        else list(call.attribute("axes", ()))
    )


@rule("Unsqueeze")
def _unsqueeze(call: BatchedNode) -> Sequence[ir.Value]:
    call.only_first_varies()
    return [call.emit.unsqueeze(call.input(0), [_shifted(axis) for axis in _axes(call)])]


@rule("Squeeze")
def _squeeze(call: BatchedNode) -> Sequence[ir.Value]:
    call.only_first_varies()
    axes = _axes(call)
    if not axes:
        require(not call.has(1), "runtimes disagree on an empty list of axes")
        require(all(isinstance(dim, int) for dim in call.shape()), "its axes depend on sizes")
        axes = [axis for axis, dim in enumerate(call.shape()) if dim == 1]
    return [call.emit.squeeze(call.input(0), [_shifted(axis) for axis in axes])]


@rule(
    """ReduceL1 ReduceL2 ReduceLogSum ReduceLogSumExp ReduceMax ReduceMean ReduceMin ReduceProd
    ReduceSum ReduceSumSquare"""
)
def _reduce(call: BatchedNode) -> Sequence[ir.Value]:
    call.only_first_varies()
    axes = _axes(call)
    if not axes and call.attribute("noop_with_empty_axes"):
        return call.again()
    # onnxruntime ignores a negative axis of an empty tensor, so the sign of each axis is kept.
    axes = [_shifted(axis) for axis in axes or range(call.rank())]
    require(bool(axes), "it reduces a scalar")
    if call.proofs.opset < (13 if call.node.op_type == "ReduceSum" else 18):
        return call.again(axes=axes)
    return call.again([call.input(0), axes])


@rule("Transpose")
def _transpose(call: BatchedNode) -> Sequence[ir.Value]:
    order = call.attribute("perm", range(call.rank())[::-1])
    return call.again(perm=[0, *(axis + 1 for axis in order)])


@rule("Slice")
def _slice(call: BatchedNode) -> Sequence[ir.Value]:
    call.only_first_varies()
    count = call.shape(1)[0]
    if not isinstance(count, int):
        raise Declined("the number of its axes is not known")
    axes = call.proofs.required_ints(call.inputs[3]) if call.has(3) else range(count)
    shifted = call.emit.value([_shifted(axis) for axis in axes])
    if (dtype := call.proofs.type_of(call.input(1)).dtype) == ir.DataType.INT32:
        shifted = call.emit.op("Cast", shifted, to=dtype)
    return call.again([*call.inputs[:3], shifted, *call.inputs[4:]])


@rule("Pad")
def _pad(call: BatchedNode) -> Sequence[ir.Value]:
    call.only_first_varies()
    if call.has(3):
        axes = [_shifted(axis) for axis in call.proofs.required_ints(call.inputs[3])]
        return call.again([*call.inputs[:3], axes])
    pads, rank = call.proofs.required_ints(call.inputs[1]), call.rank()
    return call.again([call.input(0), [0, *pads[:rank], 0, *pads[rank:]], *call.inputs[2:]])


@rule("Reshape")
def _reshape(call: BatchedNode) -> Sequence[ir.Value]:
    call.only_first_varies()
    steps = call.length() if call.attribute("allowzero") else call.emit.value([0])
    return call.again([call.input(0), call.emit.concat([steps, call.input(1)], 0)])


@rule("Flatten")
def _flatten(call: BatchedNode) -> Sequence[ir.Value]:
    require(call.attribute("axis", 1) == 1 and call.rank() > 0, "it merges leading axes")
    width = call.proofs.required_shape(call.node.outputs[0])[1]
    if not isinstance(width, int) or width == 0:
        raise Declined("its width is not a fixed number")
    return [call.emit.op("Reshape", call.input(0), [0, 0, width])]


@rule("Expand Tile")
def _repeat(call: BatchedNode) -> Sequence[ir.Value]:
    call.only_first_varies()
    counts = call.emit.concat([call.emit.value([1]), call.input(1)], 0)
    return call.again([call.aligned(0, call.result_rank), counts])


@rule("Gather")
def _gather(call: BatchedNode) -> Sequence[ir.Value]:
    axis = call.attribute("axis", 0) % max(call.rank(), 1)
    if call.varies(0):
        call.only_first_varies()
        return call.again(axis=axis + 1)
    return [call.emit.move_axis(call.again()[0], axis, 0)]


@rule("MatMul")
def _matmul(call: BatchedNode) -> Sequence[ir.Value]:
    emit = call.emit
    if not call.varies(1) and call.rank(1) <= 2:
        return call.again()
    if call.rank(0) == 2 and call.rank(1) == 1 and not call.varies(0):
        return call.again([call.input(1), emit.op("Transpose", call.input(0))])
    rank = max(call.rank(0), call.rank(1), 2)
    sides, added = [], []
    for index, axis in enumerate((-2, -1)):  # A vector is a row on the left, else a column.
        side = call.input(index)
        if call.rank(index) == 1:
            side = emit.unsqueeze(side, [axis])
            added.append(rank + 1 + axis)
        missing = rank - max(call.rank(index), 2) if call.varies(index) else 0
        sides.append(emit.unsqueeze(side, range(1, 1 + missing)))
    return [emit.squeeze(call.again(sides)[0], added)]


@rule("Gemm")
def _gemm(call: BatchedNode) -> Sequence[ir.Value]:
    emit = call.emit

    def side(index: int, flag: str) -> ir.Value:
        value = call.input(index)
        return emit.move_axis(value, -1, -2) if call.attribute(flag) else value

    def scaled(value: ir.Value, name: str) -> ir.Value:
        factor = call.attribute(name, 1.0)
        return value if factor == 1 else emit.op("Mul", value, emit.number(factor, value))

    require(call.rank(0) == 2, "its first input is no matrix")  # Opset 29 allows any rank.
    dtype = call.proofs.type_of(call.input(0)).dtype
    require(dtype in (ir.DataType.FLOAT, ir.DataType.DOUBLE), "MatMul and Add would round twice")
    require(call.attribute("alpha", 1.0) != 0, "its product is ignored")
    terms = [scaled(emit.op("MatMul", side(0, "transA"), side(1, "transB")), "alpha")]
    if call.has(2) and call.attribute("beta", 1.0) != 0:
        terms.append(scaled(call.aligned(2, 2), "beta"))
    else:
        require(call.varies(0) or call.varies(1), "the input that varies is ignored")
    return [reduce(lambda a, b: emit.op("Add", a, b), terms)]


@rule("Einsum")
def _einsum(call: BatchedNode) -> Sequence[ir.Value]:
    equation = call.attribute("equation", "").replace(" ", "")
    left, arrow, right = equation.partition("->")
    free = [letter for letter in string.ascii_lowercase if letter not in equation]
    require(bool(arrow and free), "its equation does not name the result")
    terms = [free[0] * call.varies(index) + term for index, term in enumerate(left.split(","))]
    return call.again(equation=f"{','.join(terms)}->{free[0]}{right}")


@rule(
    """AveragePool BatchNormalization Conv ConvTranspose DepthToSpace GlobalAveragePool
    GlobalMaxPool GroupNormalization InstanceNormalization LRN LpPool MaxPool SpaceToDepth"""
)
def _per_sample(call: BatchedNode) -> Sequence[ir.Value]:
    """These treat each index of their first axis alone, so the steps can join that axis."""
    call.only_first_varies()
    require(len(call.node.outputs) == 1, "it has several outputs")
    require(not call.attribute("training_mode"), "it mixes samples")
    require(call.proofs.opset >= 14, "Reshape cannot make an empty batch before opset 14")
    emit, whole = call.emit, call.input(0)
    (result,) = call.again([emit.merge_axes(whole, 0), *call.inputs[1:]])
    return [emit.reshape(result, emit.dims(whole, 0, 2), emit.dims(result, 1))]
