"""How to run an operator on many samples at once, such as all the steps of a loop.

A value that differs from sample to sample is mapped: it is one tensor with the samples along a new
first axis. Each rule computes such tensors for an operator's outputs, or raises ``Declined``. The
rules compute on tensors, so they work both eagerly and under a tracer.
"""

from __future__ import annotations

import math
import string
from collections.abc import Callable, Sequence
from typing import Any

import onnx_ir as ir

from onnxscript_ext.errors import Declined, require
from onnxscript_ext.graphs.walk import is_standard
from onnxscript_ext.numpy_api.kernels import kernel
from onnxscript_ext.operators.equations import split_equation
from onnxscript_ext.operators.traits import BROADCASTING, ELEMENTWISE, REDUCTIONS, names
from onnxscript_ext.shapes.typed_node import Undetermined
from onnxscript_ext.tensors.axes import merge_axes, reshape_to_parts, shape_part, squeeze, unsqueeze
from onnxscript_ext.tensors.engines.eager import engine
from onnxscript_ext.tensors.operators import apply
from onnxscript_ext.tensors.stacking import move_axis
from onnxscript_ext.tensors.tensor import Tensor
from onnxscript_ext.transforms.vmap.call import BatchedCall

BatchingRule = Callable[[BatchedCall], Sequence[Tensor]]
RULES: dict[str, BatchingRule] = {}

ALONG_AN_AXIS = names(
    """ArgMax ArgMin Hardmax LayerNormalization LogSoftmax LpNormalization RMSNormalization Softmax
    Split TopK"""
)
"""These work along the attribute ``axis``, or from it on, and leave earlier axes alone."""

NEED_A_BATCH = names(
    """AveragePool BatchNormalization Conv ConvTranspose DepthToSpace GlobalAveragePool
    GlobalLpPool GlobalMaxPool GroupNormalization InstanceNormalization LRN LpPool MaxPool
    SpaceToDepth"""
)
"""These take one batch axis, which comes first, and treat each index of it alone."""


def batch(call: BatchedCall) -> Sequence[Tensor]:
    """The outputs of a call that has a mapped input, all of them mapped.

    Raises ``Declined`` if no rule covers the call, which can then still run sample by sample.
    """
    is_batchable = is_standard(call.node) and any(call.mapped)
    found = RULES.get(call.node.op_type) if is_batchable else None
    try:
        return require(found, "it has no batching rule")(call)
    except Undetermined as reason:
        raise Declined(str(reason)) from None


def rule(*op_types: str) -> Callable[[BatchingRule], BatchingRule]:
    """Make a function the rule of these operators."""

    def register(function: BatchingRule) -> BatchingRule:
        RULES.update(dict.fromkeys(op_types, function))
        return function

    return register


def _shifted(axis: int) -> int:
    """Where an axis of one sample lies in a mapped tensor."""
    return axis if axis < 0 else axis + 1


@rule("Identity")
def _identity(call: BatchedCall) -> Sequence[Tensor]:
    return [call.tensor(0)]


@rule(*ELEMENTWISE - {"Identity"}, "Det", "Trilu")
def _on_trailing_axes(call: BatchedCall) -> Sequence[Tensor]:
    call.require_only_first_mapped()
    return call.again()


@rule("Clip")
def _clip(call: BatchedCall) -> Sequence[Tensor]:
    if not call.is_mapped(1) and not call.is_mapped(2):
        return call.again()
    result = call.tensor(0)
    for index, op_type in ((1, "Max"), (2, "Min")):
        if call.has(index):
            require(call.rank(index) <= call.rank(), "a bound is no scalar")
            result = kernel(op_type, result, call.aligned(index, call.rank()))
    return [result]


@rule("PRelu")
def _prelu(call: BatchedCall) -> Sequence[Tensor]:
    return call.again([call.repeated(0), call.aligned(1, call.rank())])


@rule("CastLike")
def _cast_like(call: BatchedCall) -> Sequence[Tensor]:
    return call.again([call.repeated(0), call.tensor(1)])


@rule(*BROADCASTING)
def _broadcasting(call: BatchedCall) -> Sequence[Tensor]:
    indices = range(len(call.tensors))
    rank = max(map(call.rank, indices))
    return call.again([call.aligned(index, rank) for index in indices])


def axis_of(call: BatchedCall) -> int:
    """The axis of an operator in ``ALONG_AN_AXIS``, for one sample."""
    op_type = call.node.op_type
    default = 0 if op_type in ("ArgMax", "ArgMin", "Split") else -1
    if op_type in ("Hardmax", "LogSoftmax", "Softmax") and call.opset < 13:
        default = 1
    axis = call.integer("axis", default)
    require(-call.rank() <= axis < call.rank(), "its axis is out of range")
    return axis


@rule(*ALONG_AN_AXIS)
def _along_an_axis(call: BatchedCall) -> Sequence[Tensor]:
    call.require_only_first_mapped()
    return call.again(axis=_shifted(axis_of(call)))


@rule("Concat", "GatherElements", "ScatterElements")
def _along_an_axis_of_all_inputs(call: BatchedCall) -> Sequence[Tensor]:
    inputs = [call.repeated(index) for index in range(len(call.tensors))]
    return call.again(inputs, axis=_shifted(call.integer("axis", 0)))


@rule("CumSum")
def _cumulative(call: BatchedCall) -> Sequence[Tensor]:
    call.require_only_first_mapped()
    return call.again([call.tensor(0), _shifted(call.numbers(1)[0])])


@rule("OneHot")
def _one_hot(call: BatchedCall) -> Sequence[Tensor]:
    call.require_only_first_mapped()
    require(call.rank() > 0, "onnxruntime treats a scalar index in its own way")
    return call.again(axis=_shifted(call.integer("axis", -1)))


def _axes(call: BatchedCall) -> Sequence[int]:
    return call.listed("axes", 1) or ()


@rule("Unsqueeze")
def _unsqueeze(call: BatchedCall) -> Sequence[Tensor]:
    call.require_only_first_mapped()
    return [unsqueeze(call.tensor(0), [_shifted(axis) for axis in _axes(call)])]


@rule("Squeeze")
def _squeeze(call: BatchedCall) -> Sequence[Tensor]:
    call.require_only_first_mapped()
    axes = _axes(call)
    if not axes:
        require(not call.has(1), "runtimes disagree on an empty list of axes")
        require(all(isinstance(dim, int) for dim in call.shape(0)), "its axes depend on sizes")
        axes = [axis for axis, dim in enumerate(call.shape(0)) if dim == 1]
    return [squeeze(call.tensor(0), [_shifted(axis) for axis in axes])]


@rule(*REDUCTIONS)
def _reduce(call: BatchedCall) -> Sequence[Tensor]:
    call.require_only_first_mapped()
    axes = _axes(call)
    if not axes and call.integer("noop_with_empty_axes", 0):
        return call.again()
    # onnxruntime ignores a negative axis of an empty tensor, so the sign of each axis is kept.
    axes = [_shifted(axis) for axis in axes or range(call.rank())]
    if not axes:
        return call.again([unsqueeze(call.tensor(0), [1])], axes=[1], keepdims=0)
    return call.again([call.tensor(0)], axes=axes)


@rule("Transpose")
def _transpose(call: BatchedCall) -> Sequence[Tensor]:
    order = call.integers("perm", range(call.rank())[::-1])
    return call.again(perm=[0, *(axis + 1 for axis in order)])


@rule("Slice")
def _slice(call: BatchedCall) -> Sequence[Tensor]:
    call.require_only_first_mapped()
    require(call.has(1), "its bounds are attributes")
    axes = call.numbers(3) if call.has(3) else range(call.length(1))
    return call.again([*call.tensors[:3], [_shifted(axis) for axis in axes], *call.tensors[4:]])


@rule("Pad")
def _pad(call: BatchedCall) -> Sequence[Tensor]:
    call.require_only_first_mapped()
    if call.has(3):
        axes = [_shifted(axis) for axis in call.numbers(3)]
        return call.again([*call.tensors[:3], axes])
    rank = call.rank()
    if engine().known(call.tensor(1)) is None:
        halves = (apply("Slice", call.tensor(1), [start], [start + rank]) for start in (0, rank))
        pads: Any = apply("Concat", [0], next(halves), [0], next(halves), axis=0)
    else:
        pads = [0, *call.numbers(1)[:rank], 0, *call.numbers(1)[rank:]]
    return call.again([call.tensor(0), pads, *call.tensors[2:]])


@rule("Reshape")
def _reshape(call: BatchedCall) -> Sequence[Tensor]:
    call.require_only_first_mapped()
    samples = call.sample_count() if call.integer("allowzero", 0) else [0]
    return call.again([call.tensor(0), apply("Concat", samples, call.tensor(1), axis=0)])


@rule("Flatten")
def _flatten(call: BatchedCall) -> Sequence[Tensor]:
    whole, axis = call.tensor(0), call.integer("axis", 1)
    sizes = call.shape(0)[1:] if axis == 1 and call.rank() > 0 else [0]
    if width := math.prod(size if isinstance(size, int) else 0 for size in sizes):
        return [apply("Reshape", whole, [0, 0, width])]
    parts = shape_part(whole, 1, _shifted(axis)), shape_part(whole, _shifted(axis))
    products = (apply("ReduceProd", part) for part in parts)
    return [reshape_to_parts(whole, [call.sample_count(), *products])]


@rule("Expand", "Tile")
def _repeat(call: BatchedCall) -> Sequence[Tensor]:
    call.require_only_first_mapped()
    counts = apply("Concat", [1], call.tensor(1), axis=0)
    return call.again([call.aligned(0, max(call.rank(), call.length(1))), counts])


@rule("Gather")
def _gather(call: BatchedCall) -> Sequence[Tensor]:
    axis = call.integer("axis", 0) % max(call.rank(), 1)
    if not call.is_mapped(1):
        return call.again(axis=axis + 1)
    if not call.is_mapped(0):
        return [move_axis(call.again()[0], axis, 0)]
    indices = unsqueeze(apply("Cast", call.tensor(1), to=ir.DataType.INT64), [-1])
    result = apply("GatherND", move_axis(call.tensor(0), axis + 1, 1), indices, batch_dims=1)
    for place in range(1, 1 + axis):  # The axes that lay before the indexed one go back there.
        result = move_axis(result, place + call.rank(1), place)
    return [result]


@rule("GatherND")
def _gather_nd(call: BatchedCall) -> Sequence[Tensor]:
    leading = call.integer("batch_dims", 0)
    if not call.is_mapped(0) and not leading:
        return call.again()
    require(call.opset >= 12, "it has no batch axes at this opset")
    return call.again([call.repeated(0), call.repeated(1)], batch_dims=leading + 1)


@rule("ScatterND")
def _scatter_nd(call: BatchedCall) -> Sequence[Tensor]:
    """Each index gets the number of its sample in front."""
    data, indices, updates = map(call.repeated, range(3))
    numbers = apply("Range", 0, squeeze(call.sample_count(), [0]), 1)
    shape = apply("Concat", shape_part(indices, 0, -1), [1], axis=0)
    column = apply("Expand", unsqueeze(numbers, range(1, 1 + call.rank(1))), shape)
    return call.again([data, apply("Concat", column, indices, axis=-1), updates])


@rule("MatMul")
def _matmul(call: BatchedCall) -> Sequence[Tensor]:
    if not call.is_mapped(1) and call.rank(1) <= 2:
        return call.again()
    if call.rank(0) == 2 and call.rank(1) == 1 and not call.is_mapped(0):
        return call.again([call.tensor(1), apply("Transpose", call.tensor(0))])
    rank = max(call.rank(0), call.rank(1), 2)
    sides, added = [], []
    for index, axis in enumerate((-2, -1)):  # A vector is a row on the left, else a column.
        side = call.tensor(index)
        if call.rank(index) == 1:
            side = unsqueeze(side, [axis])
            added.append(rank + 1 + axis)
        missing = rank - max(call.rank(index), 2) if call.is_mapped(index) else 0
        sides.append(unsqueeze(side, range(1, 1 + missing)))
    return [squeeze(call.again(sides)[0], added)]


@rule("Gemm")
def _gemm(call: BatchedCall) -> Sequence[Tensor]:
    def side(index: int, flag: str) -> Tensor:
        value = call.tensor(index)
        return move_axis(value, -1, -2) if call.integer(flag, 0) else value

    def scaled(value: Tensor, name: str) -> Tensor:
        factor = call.real(name, 1.0)
        return value if factor == 1 else apply("Mul", value, factor)

    require(call.rank(0) == 2, "its first input is no matrix")  # Opset 29 allows any rank.
    dtype = call.input(0).dtype
    require(dtype in (ir.DataType.FLOAT, ir.DataType.DOUBLE), "MatMul and Add would round twice")
    require(call.real("alpha", 1.0) != 0, "its product is ignored")
    terms = [scaled(apply("MatMul", side(0, "transA"), side(1, "transB")), "alpha")]
    if call.has(2) and call.real("beta", 1.0) != 0:
        terms.append(scaled(call.aligned(2, 2), "beta"))
    else:
        require(call.is_mapped(0) or call.is_mapped(1), "the input that varies is ignored")
    return [apply("Add", *terms) if len(terms) == 2 else terms[0]]


@rule("Einsum")
def _einsum(call: BatchedCall) -> Sequence[Tensor]:
    equation = call.string("equation", "")
    free = [letter for letter in string.ascii_lowercase if letter not in equation]
    require(bool(free), "its equation leaves no letter free")
    terms, result = split_equation(equation)
    terms = [free[0] * call.is_mapped(index) + term for index, term in enumerate(terms)]
    return call.again(equation=f"{','.join(terms)}->{free[0]}{result}")


@rule(*NEED_A_BATCH)
def _per_sample(call: BatchedCall) -> Sequence[Tensor]:
    """Merge the samples into the first axis, as these operators treat each index of it alone."""
    call.require_only_first_mapped()
    require(len(call.node.outputs) == 1, "it has several outputs")
    require(not call.integer("training_mode", 0), "it mixes samples")
    whole = call.tensor(0)
    (result,) = call.again([merge_axes(whole, 0), *call.tensors[1:]])
    return [reshape_to_parts(result, [shape_part(whole, 0, 2), shape_part(result, 1)])]


@rule("GRU", "LSTM", "RNN")
def _recurrent(call: BatchedCall) -> Sequence[Tensor]:
    """Merge the samples into the batch, which is the last axis but one of all but the lengths."""
    require(not any(map(call.is_mapped, (1, 2, 3, 7))), "its weights vary")
    require(not call.integer("layout", 0), "its batch comes first")
    inputs = list(call.tensors)
    for index, axis in ((0, 1), (4, 0), (5, 1), (6, 1)):
        if call.has(index):
            inputs[index] = merge_axes(move_axis(call.repeated(index), 0, axis), axis)
    batch = [call.sample_count(), shape_part(call.tensor(0), -2, -1)]

    def split(result: Tensor) -> Tensor:
        parts = [shape_part(result, 0, -2), *batch, shape_part(result, -1)]
        return move_axis(reshape_to_parts(result, parts), -3, 0)

    return list(map(split, call.again(inputs)))
