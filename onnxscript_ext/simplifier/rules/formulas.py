"""Formulas that are written out, as they are in NumPy, become the operator that they spell."""

from __future__ import annotations

from collections.abc import Iterator

import numpy as np
import onnx_ir as ir

from onnxscript_ext.graphs.producers import operands
from onnxscript_ext.simplifier.rules.tails import tail_matters
from onnxscript_ext.simplifier.sweep import Replacement, Rule
from onnxscript_ext.simplifier.workspace import Workspace

_DTYPES = (ir.DataType.FLOAT, ir.DataType.DOUBLE)
_SOFTMAX_OPSET, _NORMALIZATION_OPSET = 13, 17
_MAX_WIDTH = 2**16


def _inputs(value: ir.Value | None, op_type: str, work: Workspace) -> list[ir.Value]:
    """What the value is made of, if this operator makes it."""
    node = work.producer_of(value, op_type)
    return [] if node is None else operands(node)


def _input(value: ir.Value | None, op_type: str, work: Workspace) -> ir.Value | None:
    return next(iter(_inputs(value, op_type, work)), None)


def _either_way(pair: list[ir.Value]) -> Iterator[list[ir.Value]]:
    if len(pair) == 2:
        yield from (pair, pair[::-1])


def _number(value: ir.Value, beside: ir.Value, work: Workspace) -> float | None:
    """The one element of a constant, if it adds no axis to the other operand."""
    array = work.array_of(value)
    if array is None or array.size != 1 or array.ndim > (work.type_of(beside).rank or 0):
        return None
    return float(array.item())


def _serves_only(value: ir.Value | None, readers: int) -> bool:
    """Whether the value goes with the formula, which reads it this often."""
    return value is not None and len(value.uses()) == readers and not value.is_graph_output()


def _reduced(value: ir.Value | None, op_type: str, work: Workspace) -> tuple[ir.Value, int] | None:
    """The operand and the one axis of a reduction whose result broadcasts back along that axis."""
    if (node := work.producer_of(value, op_type)) is None:
        return None
    source = operands(node)[0]
    rank, axes = work.type_of(source).rank, work.ints_of(node, "axes", 1, default=())
    may_do_nothing = node.attributes.get_int("noop_with_empty_axes", 0)
    if not rank or axes is None or (may_do_nothing and not axes):
        return None
    axes = axes or list(range(rank))
    if len(axes) != 1 or not (node.attributes.get_int("keepdims", 1) or axes[0] % rank == 0):
        return None
    return source, axes[0] % rank


def _sigmoid(node: ir.Node, work: Workspace) -> Replacement:
    """``1 / (1 + exp(-x))``, and ``x / (1 + exp(-x))``."""
    *numerator, total = operands(node)
    if work.type_of(total).dtype not in _DTYPES or not _serves_only(total, 1):
        return None
    for one, power in _either_way(_inputs(total, "Add", work)):
        exponent = _input(power, "Exp", work)
        if exponent is None or _number(one, power, work) != 1 or not _serves_only(power, 1):
            continue
        x = _input(exponent, "Neg", work)
        is_scaled = numerator == [x]
        if not is_scaled and any(_number(value, total, work) != 1 for value in numerator):
            continue
        if tail_matters(node.outputs[0], work):
            work.decline("fuse-sigmoid", node, "Sigmoid rounds to 0 what a later node magnifies")
            return None
        gate = work.emit("Sigmoid", [x or work.emit("Neg", [exponent])])
        return [work.emit("Mul", [x, gate]) if is_scaled else gate]
    return None


def _unshifted(shifted: ir.Value, axis: int, work: Workspace) -> ir.Value:
    """The ``x`` of ``x - x.max(axis)``, or else the value itself."""
    if not (pair := _inputs(shifted, "Sub", work)):
        return shifted
    x, peak = pair
    if choice := _inputs(peak, "Where", work):  # That is how `np.max` keeps a NaN.
        test, sizes, largest = choice
        if _input(test, "IsNaN", work) is sizes and _reduced(sizes, "ReduceL1", work) == (x, axis):
            peak = largest
    return x if _reduced(peak, "ReduceMax", work) == (x, axis) else shifted


def _softmax(node: ir.Node, work: Workspace) -> Replacement:
    """``exp(z) / exp(z).sum(axis)``, and ``z - log(exp(z).sum(axis))``."""
    first, second = operands(node)
    is_log = node.op_type == "Sub"
    dtypes = _DTYPES[:1] if is_log else _DTYPES  # onnxruntime's float64 LogSoftmax loses a NaN.
    if work.opset < _SOFTMAX_OPSET or work.type_of(first).dtype not in dtypes:
        return None
    total = _input(second, "Log", work) if is_log else second
    if (summed := _reduced(total, "ReduceSum", work)) is None:
        return None
    powers, axis = summed
    z = _input(powers, "Exp", work)
    if z is None or first is not (z if is_log else powers):
        return None
    if not (
        _serves_only(powers, 2 - is_log) and _serves_only(total, 1) and _serves_only(second, 1)
    ):
        return None
    return [
        work.emit("LogSoftmax" if is_log else "Softmax", [_unshifted(z, axis, work)], axis=axis)
    ]


def _squared(value: ir.Value, work: Workspace) -> ir.Value | None:
    """The ``d`` of ``d * d`` or ``d ** 2``."""
    if (pair := _inputs(value, "Mul", work)) and pair[0] is pair[1]:
        return pair[0]
    pair = _inputs(value, "Pow", work)
    return pair[0] if pair and _number(pair[1], pair[0], work) == 2 else None


def _centred(value: ir.Value | None, work: Workspace) -> tuple[ir.Value, int] | None:
    """The ``x`` and the axis of ``x - x.mean(axis)``."""
    pair = _inputs(value, "Sub", work)
    mean = _reduced(pair[1], "ReduceMean", work) if pair else None
    return mean if mean is not None and mean[0] is pair[0] else None


def _layer_normalization(node: ir.Node, work: Workspace) -> Replacement:
    """``d / sqrt((d * d).mean(-1) + epsilon)``, where ``d`` is ``x - x.mean(-1)``."""
    deviation, root = operands(node)
    centred, shape = _centred(deviation, work), work.shape_of(deviation)
    if work.opset < _NORMALIZATION_OPSET or centred is None or not shape:
        return None
    (x, axis), width = centred, shape[-1]
    if axis != len(shape) - 1 or not isinstance(width, int) or not 1 < width <= _MAX_WIDTH:
        return None
    if work.type_of(x).dtype != ir.DataType.FLOAT or not _serves_only(root, 1):
        return None
    for variance, small in _either_way(_inputs(_input(root, "Sqrt", work), "Add", work)):
        mean, epsilon = _reduced(variance, "ReduceMean", work), _number(small, x, work)
        if mean is None or mean[1] != axis or epsilon is None or not epsilon > 0:
            continue
        if _centred(_squared(mean[0], work), work) == centred:
            # Filled at load, so that the file does not grow.
            one = ir.tensor(np.ones(1, np.float32))
            scale = work.emit("ConstantOfShape", [work.constant([width])], value=one)
            return [work.emit("LayerNormalization", [x, scale], axis=-1, epsilon=epsilon)]
    return None


def _scale_or_bias(node: ir.Node, work: Workspace) -> Replacement:
    """A LayerNormalization that has no scale or no bias takes in the vector that follows it."""
    for place in (0, 1):
        norm, vector = work.feeder_of(node, place, "LayerNormalization"), node.inputs[1 - place]
        if norm is None or len(norm.outputs) > 1 or len(operands(norm)) != 2:
            continue
        x, scale = operands(norm)
        shape = work.shape_of(x)
        if not shape or norm.attributes.get_int("axis", -1) not in (-1, len(shape) - 1):
            continue
        if not isinstance(shape[-1], int) or work.shape_of(vector) != shape[-1:]:
            continue
        if work.shape_of(scale) != shape[-1:] or work.type_of(x).dtype != ir.DataType.FLOAT:
            continue
        if node.op_type == "Add":
            return [work.emit("LayerNormalization", [x, scale, vector], **norm.attributes)]
        if work.uniform(scale) == 1:
            return [work.emit("LayerNormalization", [x, vector], **norm.attributes)]
    return None


def _first_of_sorted(node: ir.Node, work: Workspace) -> Replacement:
    """``np.argsort(x)[:k]`` asks TopK for ``k`` items, and not for all."""
    top = work.feeder_of(node, 0, "TopK")
    if top is None or work.opset < 11 or not top.attributes.get_int("sorted", 1):
        return None
    source, count = operands(top)
    rank, counts = work.type_of(source).rank, work.array_of(count)
    starts, stops = work.ints_of(node, "starts", 1), work.ints_of(node, "ends", 2)
    axes, steps = work.ints_of(node, "axes", 3, [0]), work.ints_of(node, "steps", 4, [1])
    if not (rank and stops and axes) or counts is None or starts != [0] or steps != [1]:
        return None
    is_along = axes[0] % rank == top.attributes.get_int("axis", -1) % rank
    index = operands(node)[0].index() or 0
    if (
        not is_along
        or not 0 < stops[0] < counts.item()
        or not _serves_only(top.outputs[1 - index], 0)
    ):
        return None
    fewer = work.emit_all("TopK", [source, work.constant(stops)], 2, **top.attributes)
    return [fewer[index]]


RULES = (
    Rule("fuse-sigmoid", ("Div", "Reciprocal"), _sigmoid),
    Rule("fuse-softmax", ("Div", "Sub"), _softmax),
    Rule("fuse-layer-norm", ("Div",), _layer_normalization),
    Rule("fuse-layer-norm", ("Mul", "Add"), _scale_or_bias),
    Rule("shorten-sort", ("Slice",), _first_of_sorted),
)
