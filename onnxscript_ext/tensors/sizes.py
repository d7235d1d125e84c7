"""Sizes of tensors, which act as Python integers whether or not they are known."""

from __future__ import annotations

import functools
import math
import operator
from typing import Any

import numpy as np
import onnx_ir as ir

from onnxscript_ext.builder.lookup import find_axis
from onnxscript_ext.dims.algebra import Dim
from onnxscript_ext.dims.expr import atom_of, from_terms
from onnxscript_ext.errors import TypeMismatch
from onnxscript_ext.shapes.types import SequenceType, TensorType, Type
from onnxscript_ext.tensors.engines.tracer import Tracer
from onnxscript_ext.tensors.known import number_if_known
from onnxscript_ext.tensors.operands import INT64, cast, is_float, operand
from onnxscript_ext.tensors.operators import apply
from onnxscript_ext.tensors.run_time_shape import RunTimeShape
from onnxscript_ext.tensors.tensor import Concrete, Kind, Tensor

Number = Any
"""A Python number, or a tensor of the kind that stands for one."""


class Shape(tuple[Number, ...]):
    """``x.shape`` with sizes that only the run gives, so that `==` may give a tensor."""

    def __getitem__(self, index: Any) -> Any:
        part = super().__getitem__(index)
        return Shape(part) if isinstance(index, slice) else part

    def __eq__(self, other: object) -> Any:
        if not isinstance(other, tuple) or len(self) != len(other):
            return False
        return functools.reduce(operator.and_, map(operator.eq, self, other), True)

    def __ne__(self, other: object) -> Any:
        return (self == other) ^ True

    __hash__ = tuple.__hash__


def as_number(tensor: Tensor) -> Number:
    """A scalar tensor as the Python number that it holds, now or at run time."""
    return number_if_known(tensor.of_kind(Kind.NUMBER))


def size_of(tensor: Tensor, axis: int) -> Number:
    """``tensor.shape[axis]``."""
    dims = tensor.dims
    if dims is not None:
        if not -len(dims) <= axis < len(dims):
            raise TypeMismatch(f"{tensor.type} has no axis {axis}")
        if isinstance(dims[axis], int):
            return dims[axis]
    return as_number(apply("Gather", apply("Shape", tensor.of_kind(Kind.TENSOR)), axis))


def shape_of(tensor: Tensor) -> tuple[Number, ...] | RunTimeShape:
    """``tensor.shape``."""
    dims = tensor.dims
    if dims is not None and all(isinstance(size, int) for size in dims):
        return dims
    sizes = apply("Shape", tensor.of_kind(Kind.TENSOR))
    if dims is None:
        return RunTimeShape(sizes)
    return Shape(
        size if isinstance(size, int) else as_number(apply("Gather", sizes, axis))
        for axis, size in enumerate(dims)
    )


def rank_of(tensor: Tensor) -> Number:
    """``tensor.ndim``."""
    dims = tensor.dims
    return count_of(apply("Shape", tensor.of_kind(Kind.TENSOR))) if dims is None else len(dims)


def count_of(tensor: Tensor) -> Number:
    """``tensor.size``."""
    dims = tensor.dims
    if dims is not None and all(isinstance(size, int) for size in dims):
        return math.prod(dims)
    return as_number(apply("Size", tensor.of_kind(Kind.TENSOR)))


def length_of(tensor: Tensor) -> Number:
    """``len(tensor)``, also of a sequence."""
    if isinstance(tensor.type, SequenceType):
        return as_number(apply("SequenceLength", tensor))
    if tensor.dims == ():
        raise TypeMismatch(f"a scalar, {tensor.type}, has no length and no rows")
    return size_of(tensor, 0)


def scalar(tensor: Tensor, role: str) -> Tensor:
    """A tensor of one element as a scalar."""
    dims = tensor.dims
    if dims == ():
        return tensor
    if any(isinstance(size, int) and size != 1 for size in dims or ()):
        raise TypeMismatch(
            f"{role} must have one element, but is {tensor.type}",
            "Reduce it first, or use op.Where to choose element by element.",
        )
    return apply("Reshape", tensor.of_kind(Kind.TENSOR), []).of_kind(tensor.kind)


def integer(value: Any, role: str) -> Number:
    """A count or bound, given as a number or as a tensor of one integer."""
    tensor = operand(value)
    if is_float(tensor.element):
        raise TypeMismatch(f"{role} must be an integer, but is {tensor.type}")
    if not isinstance(value, Tensor):
        return int(np.asarray(value).item())
    return as_number(cast(scalar(tensor, role), INT64))


def smaller(a: Number, b: Number) -> Number:
    """``min(a, b)`` of two integers."""
    both_known = isinstance(a, int) and isinstance(b, int)
    return min(a, b) if both_known else as_number(apply("Min", a, b))


def larger(a: Number, b: Number) -> Number:
    """``max(a, b)`` of two integers."""
    both_known = isinstance(a, int) and isinstance(b, int)
    return max(a, b) if both_known else as_number(apply("Max", a, b))


def compute_size(tracer: Tracer, size: Dim | None) -> Number | None:
    """An inferred size, computed from the values in scope, if they tell it."""
    if size is None or isinstance(size, int):
        return size
    if found := find_axis(tracer.builder, size):
        return size_of(tracer.tensor_for(found[0]), found[1])
    if atom := atom_of(size):
        combine = {"Max": larger, "Min": smaller, "floor": operator.floordiv}.get(atom.kind)
        parts = [compute_size(tracer, part) for part in atom.args]
        known = combine and all(part is not None for part in parts)
        return functools.reduce(combine, parts) if combine and known else None
    total: Number = 0
    for atoms, coefficient in size.terms:
        factors: list[Number] = [compute_size(tracer, from_terms([((atom,), 1)])) for atom in atoms]
        if any(factor is None for factor in factors):
            return None
        total += math.prod(factors, start=coefficient)
    return total


def compute_shape(tracer: Tracer, known: Type) -> list[Number] | None:
    """The whole of an inferred shape, if the values in scope tell it."""
    if not isinstance(known, TensorType) or known.shape is None:
        return None
    sizes = [compute_size(tracer, size) for size in known.shape]
    return None if any(size is None for size in sizes) else sizes


def zeros(element: ir.DataType, shape: list[Number]) -> Tensor:
    """A tensor of zeros, which takes no room in the model."""
    is_text = element == ir.DataType.STRING
    zero = Concrete(np.array("", object) if is_text else np.zeros((), element.numpy()))
    return apply("Expand", zero, shape) if shape else zero
