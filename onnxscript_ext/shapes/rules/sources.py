"""Operators that make a tensor from attributes, shapes or a few numbers."""

from __future__ import annotations

import math

import numpy as np
import onnx_ir as ir

from onnxscript_ext.dims.algebra import Dim, product
from onnxscript_ext.shapes.contents.floats import as_scaled, float_contents
from onnxscript_ext.shapes.op import Op, rule
from onnxscript_ext.shapes.typed_node import Undetermined
from onnxscript_ext.shapes.types import (
    MAX_CONTENTS,
    Dims,
    TensorType,
    Type,
    constants,
    type_of_tensor,
)

_Attr, _DType = ir.AttributeType, ir.DataType
_CONSTANTS = {
    "value_int": (_Attr.INT, _DType.INT64),
    "value_ints": (_Attr.INTS, _DType.INT64),
    "value_float": (_Attr.FLOAT, _DType.FLOAT),
    "value_floats": (_Attr.FLOATS, _DType.FLOAT),
    "value_string": (_Attr.STRING, _DType.STRING),
    "value_strings": (_Attr.STRINGS, _DType.STRING),
}


@rule("Constant")
def constant(op: Op) -> Type:
    if len(op.node.attributes) != 1:
        op.fail("there must be exactly one attribute")
    (name,) = op.node.attributes
    if name == "value" and (tensor := op.attribute(name, _Attr.TENSOR)) is not None:
        return type_of_tensor(tensor)
    if name not in _CONSTANTS:
        raise Undetermined
    kind, dtype = _CONSTANTS[name]
    try:
        value = op.attribute(name, kind)
    except Undetermined:
        value = None
    scalar = not name.endswith("s")
    if value is None:
        return TensorType(dtype, () if scalar else (None,))
    data = tuple(map(int, [value] if scalar else value)) if dtype == _DType.INT64 else None
    return op.tensor(() if scalar else (len(value),), data, dtype=dtype)


@rule("Shape")
def shape(op: Op) -> Type:
    try:
        sizes = op.shape(0)[op.integer("start", 0) : op.attribute("end", _Attr.INT)]
    except Undetermined:
        return op.tensor([None])
    return op.tensor([len(sizes)], sizes)


@rule("Size")
def size(op: Op) -> Type:
    return op.tensor([], None if op.input(0).shape is None else (product(op.shape(0)),))


def read_as_shape(op: Op, index: int) -> Dims:
    """The contents of an input that lists sizes."""
    sizes = op.contents(index)
    for size in sizes:
        if op.inferencer.less_equal(size, -1):
            op.fail(f"the size {size} is negative")
    return sizes


@rule("ConstantOfShape")
def constant_of_shape(op: Op) -> Type:
    tensor = op.attribute("value", _Attr.TENSOR)
    if tensor is not None and tensor.size != 1:
        op.fail(f"`value` has {tensor.size} elements, and must have one")
    fill = TensorType(_DType.FLOAT, ()) if tensor is None else type_of_tensor(tensor)
    try:
        sizes = read_as_shape(op, 0)
    except Undetermined:
        return TensorType(fill.dtype, None)
    numbers = constants(sizes)
    small = numbers is not None and math.prod(numbers) <= MAX_CONTENTS
    data = fill.data[:1] * math.prod(numbers or ()) if small and fill.data else None
    return op.tensor(sizes, data, dtype=fill.dtype)


@rule("Range")
def range_(op: Op) -> Type:
    start, limit, delta = (op.scalar(index) for index in range(3))
    if start is None or limit is None or delta is None:
        return op.tensor([_float_range_length(op)])
    length = _length(op, limit - start, delta)
    if isinstance(length, int) and length <= MAX_CONTENTS:
        return op.tensor([length], tuple(start + k * delta for k in range(length)))
    return op.tensor([length])


def _length(op: Op, span: Dim, delta: Dim) -> Dim:
    if delta == 0:
        op.fail("the step is 0")
    return op.facts.maximum(-(-span // delta), 0)


def _float_range_length(op: Op) -> Dim | None:
    contents = [float_contents(op.inferencer, value) for value in op.node.inputs[:3]]
    numbers = [elements[0] for elements in contents if elements]
    if len(numbers) != 3:
        return None
    exact = [scaled for number in numbers if (scaled := as_scaled(number)) is not None]
    if len(exact) == 3:
        bottom = max(scaled.bottom for scaled in exact)
        start, limit, delta = (scaled.top * (bottom // scaled.bottom) for scaled in exact)
        return _length(op, limit - start, delta)
    if not all(isinstance(number, float) for number in numbers):
        return None
    # Runtimes differ in the precision of this division, so it is trusted only if that is moot.
    with np.errstate(all="ignore"):
        arrays = [np.array(numbers, dtype) for dtype in (np.float32, np.float64)]
        lengths = {float(np.ceil((array[1] - array[0]) / array[2])) for array in arrays}
    length = lengths.pop()
    return max(int(length), 0) if not lengths and math.isfinite(length) else None
