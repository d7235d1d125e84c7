"""The dtypes in which NumPy's functions compute, and the kinds of what they give.

Tensors promote as NumPy's arrays do. Numbers and captured arrays adapt to the tensors they meet,
but an array of integers widens a tensor of 8 or 16 bits, whose results would soon overflow.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
import onnx_ir as ir

from onnxscript_ext.effects.collected import TrackedList
from onnxscript_ext.effects.stacking import stack_list
from onnxscript_ext.errors import Refusal
from onnxscript_ext.tensors.engines.eager import concrete
from onnxscript_ext.tensors.operands import (
    DOUBLE,
    FLOAT,
    adapt,
    cast,
    common_dtype,
    holds_exactly,
    is_float,
    is_integer,
    is_small_integer,
    operand,
)
from onnxscript_ext.tensors.operators import apply
from onnxscript_ext.tensors.stacking import stack_tensors
from onnxscript_ext.tensors.tensor import PYTHON_KINDS, Concrete, Kind, Tensor, element_for


def as_operand(value: Any) -> Tensor:
    """An argument as a tensor of known dtype, which keeps its kind. A list is stacked."""
    if isinstance(value, TrackedList) and value.has_run:
        value = stack_list(value, 0)
    elif isinstance(value, list | tuple) and not all(isinstance(v, int | float) for v in value):
        value = _stacked([as_operand(item) for item in value])
    tensor = operand(value)
    if tensor.element is None:
        raise Refusal(
            "a NumPy function needs to know the dtype of a tensor",
            "Give the script's inputs types.",
        )
    return tensor


def _stacked(items: list[Tensor]) -> Tensor:
    """A list as one tensor. Here NumPy gives Python's numbers 64 bits, like arrays of their own.

    Floats that are wide only for that reason adapt, as those of a captured array do.
    """
    element = widest = promoted_element(items)
    if any(item.kind in PYTHON_KINDS for item in items):
        widest = common_dtype(item.of_kind(Kind.ARRAY) for item in items)
    stack = stack_tensors([converted(item, widest) for item in items], 0)
    if widest != element and is_float(element):
        return stack.of_kind(Kind.FRACTION)
    result: Tensor = with_result_kind(stack, items)
    return result


def as_array(value: Any, dtype: Any = None) -> Tensor:
    """An argument as a tensor with a settled dtype: this one, or the one NumPy would give it."""
    tensor = as_operand(value)
    if dtype is None:
        return tensor.of_kind(Kind.TENSOR)
    element = element_for(dtype)
    is_constant = isinstance(tensor, Concrete) and tensor.kind is not Kind.TENSOR
    if is_constant and (is_float(element) or holds_exactly(element, concrete(tensor).value)):
        return adapt(tensor.of_kind(Kind.ARRAY), element)  # A constant needs no Cast.
    return cast(tensor, element)


def as_floats(value: Any) -> Tensor:
    """An argument as a tensor of floats. Integers and BOOL become float64, as in ``np.mean``."""
    tensor = as_array(value)
    return tensor if is_float(tensor.element) else cast(tensor, DOUBLE)


def filled_like(tensor: Tensor, value: Any, element: ir.DataType | None = None) -> Tensor:
    """One value in the shape of a tensor, and in its dtype unless another is given."""
    return apply("Expand", as_array(value, element or tensor.element), apply("Shape", tensor))


def widening_half(compute: Callable[..., Any]) -> Callable[..., Any]:
    """Have a formula of several steps compute float16 in float32, so that it rounds only once."""

    def call(*tensors: Tensor) -> Any:
        if tensors[0].element != ir.DataType.FLOAT16:
            return compute(*tensors)
        return cast(compute(*(cast(tensor, FLOAT) for tensor in tensors)), ir.DataType.FLOAT16)

    return call


def promote(*values: Any) -> list[Tensor]:
    """The arguments as tensors of the one settled dtype in which NumPy would combine them."""
    tensors = [_empty_list_as_floats(as_operand(value)) for value in values]
    element = promoted_element(tensors)
    return [converted(tensor, element) for tensor in tensors]


def _empty_list_as_floats(tensor: Tensor) -> Tensor:
    """To NumPy ``[]`` holds floats, as in ``np.append([], k)``. To an index it holds integers."""
    is_empty_list = tensor.kind is Kind.NUMBER and tensor.dims == (0,)
    return operand(np.zeros(0)) if is_empty_list else tensor


def converted(tensor: Tensor, element: ir.DataType) -> Tensor:
    """The tensor in a promoted dtype. As in NumPy, a number that it cannot hold is refused."""
    return cast(tensor, element) if tensor.kind is Kind.TENSOR else adapt(tensor, element)


def promoted_element(tensors: Sequence[Tensor]) -> ir.DataType:
    """The dtype in which these are combined."""
    settled = [tensor.of_kind(Kind.ARRAY) for tensor in tensors if tensor.kind is Kind.TENSOR]
    element = common_dtype(settled) if settled else None
    if element is not None and is_float(element):
        return element
    wider = [t for t in tensors if t.kind is not Kind.TENSOR and not _fits(t, element)]
    # To NumPy a list of numbers is an array.
    return common_dtype([*settled, *(t.of_kind(Kind.ARRAY) if t.dims else t for t in wider)])


def _fits(array: Tensor, element: ir.DataType | None) -> bool:
    """Whether an array of integers can take the dtype of an integer tensor."""
    if element is None or not (is_integer(element) and is_integer(array.element)):
        return False
    if is_small_integer(element):
        return False
    is_captured = isinstance(array, Concrete) and array.source is not None
    return is_captured and isinstance(array, Concrete) and holds_exactly(element, array.value)


def with_result_kind(result: Any, inputs: Sequence[Tensor], *, has_dtype: bool = False) -> Any:
    """Give the settled results of a call the kind that follows from its inputs.

    What comes of numbers and captured arrays alone still adapts, and so do floats that come of
    integer tensors, unless the call names their dtype. A result of another kind keeps it.
    """
    if isinstance(result, list | tuple):
        items = [with_result_kind(item, inputs, has_dtype=has_dtype) for item in result]
        return getattr(result, "_make", list if isinstance(result, list) else tuple)(items)
    if not isinstance(result, Tensor) or result.kind is not Kind.TENSOR or not inputs:
        return result
    if all(tensor.kind < Kind.FRACTION for tensor in inputs):
        kind = Kind.ARRAY
    elif (
        has_dtype
        or not is_float(result.element)
        or any(tensor.kind is Kind.TENSOR and is_float(tensor.element) for tensor in inputs)
    ):
        return result
    else:
        kind = Kind.FRACTION
    changed = result.of_kind(kind)
    if hasattr(result, "regions"):
        changed.regions = result.regions
    return changed
