"""Python numbers and NumPy arrays as tensors, and the dtypes that they take."""

from __future__ import annotations

import functools
from collections.abc import Container, Iterable, Sequence
from typing import Any

import numpy as np
import onnx
import onnx_ir as ir

from onnxscript_ext.builder.weights import Array
from onnxscript_ext.errors import Refusal, TypeMismatch
from onnxscript_ext.tensors.messages.kept_meanings import warn_of_subclass, warn_of_whole_float
from onnxscript_ext.tensors.opsets import apply_settled
from onnxscript_ext.tensors.run_time_shape import RunTimeShape
from onnxscript_ext.tensors.stacking import stack_tensors
from onnxscript_ext.tensors.tensor import (
    ARRAY_KINDS,
    PYTHON_KINDS,
    Concrete,
    Kind,
    Tensor,
    element_of,
)
from onnxscript_ext.tensors.torch_objects import TorchTensor, array_of

BOOL, INT64 = ir.DataType.BOOL, ir.DataType.INT64
FLOAT, DOUBLE = ir.DataType.FLOAT, ir.DataType.DOUBLE

NUMERIC = (Tensor, bool, int, float, np.ndarray, np.generic, TorchTensor)
"""What can become a tensor as it is."""

COMPLEX = (ir.DataType.COMPLEX64, ir.DataType.COMPLEX128)

_FLOAT_MAX = float(np.finfo(np.float32).max)
_PYTHON_ZEROS: dict[ir.DataType | None, Any] = {BOOL: False, DOUBLE: 0.0, FLOAT: 0.0}


def is_integer(element: ir.DataType | None) -> bool:
    """Whether the dtype is known, and is an integer's. BOOL is not."""
    return element is not None and element.is_integer()


def is_float(element: ir.DataType | None) -> bool:
    """Whether the dtype is known, and is a float's."""
    return element is not None and element.is_floating_point()


def is_complex(value: Any) -> bool:
    """Whether this is a complex number or array, or an object that stands for one."""
    if isinstance(value, Tensor):
        return False
    dtype = getattr(value, "dtype", None)
    return isinstance(value, complex) or (isinstance(dtype, np.dtype) and dtype.kind == "c")


def check_real(tensor: Tensor) -> None:
    """Refuse a tensor of a complex dtype, where its imaginary part would be lost."""
    if tensor.element in COMPLEX:
        raise Refusal(
            "complex numbers are given where only real ones can be used",
            "Keep the real and the imaginary part in two arrays or tensors.",
        )


def is_list_of_numbers(value: Any) -> bool:
    """Whether this is a list of numbers, which becomes a tensor where it meets one."""
    return isinstance(value, list) and all(isinstance(item, int | float) for item in value)


def operand(value: Any) -> Tensor:
    """The value as a tensor that has not yet taken a dtype."""
    if isinstance(value, Tensor):
        return value
    if type(value) in (int, float):
        return Concrete(_from_python(value), Kind.NUMBER, value)
    if isinstance(value, np.ndarray | np.generic):
        source = value if isinstance(value, np.ndarray) else None
        if source is not None and type(source) is not np.ndarray:
            warn_of_subclass(source)
        array = np.asarray(
            value, object if value.dtype.kind == "U" else value.dtype.newbyteorder("=")
        )
        return Concrete(array, Kind.ARRAY, source)
    if isinstance(value, bool | int | float | str):
        return Concrete(_from_python(value), Kind.NUMBER, value)
    if isinstance(value, list | tuple | range):
        return listed(value)
    if isinstance(value, RunTimeShape):
        return value.sizes
    if isinstance(value, TorchTensor):
        return operand(array_of(value))
    if isinstance(value, onnx.TensorProto):
        return operand(onnx.numpy_helper.to_array(value))
    if isinstance(value, ir.TensorProtocol):
        return Concrete(value.numpy())
    what = "a graph or function" if callable(value) else f"{value!r:.60}"
    raise Refusal(
        f"{what} is given where a tensor is needed",
        *(["Call it, or pass it as a graph attribute, by keyword."] if callable(value) else []),
    )


@functools.singledispatch
def listed(items: Sequence[Any]) -> Tensor:
    """A list as an operand. The lists of a script register their own way."""
    if all(isinstance(item, bool | int | float | str) for item in items):
        return Concrete(_from_python(list(items)), Kind.NUMBER, items)
    return stacked(list(items), 0)


def stacked(items: Sequence[Any], axis: int, runs: Container[int] = ()) -> Tensor:
    """Stack numbers, arrays and tensors along a new axis, with the kind that they have in common.

    The items at the positions in ``runs`` each hold several, along their first axis.
    """
    if not items:
        raise Refusal("there is nothing to stack, so the result would have no shape")
    tensors, kind = unify([operand(item) for item in items])
    return stack_tensors(tensors, axis, runs).of_kind(kind)


def _from_python(value: Any) -> Array:
    array = np.array(value) if value != [] else np.zeros(0, np.int64)
    if array.dtype.kind == "O":  # Integers beyond 64 bits can still meet a float.
        return array.astype(np.float64)
    return array.astype(object) if array.dtype.kind == "U" else array


def natural_dtype(tensor: Tensor) -> ir.DataType | None:
    """The dtype that the tensor has if it meets no other. As in onnxscript, a float is FLOAT."""
    return FLOAT if tensor.kind in PYTHON_KINDS and tensor.element == DOUBLE else tensor.element


def settle_dtype(value: Any) -> Tensor:
    """The value as a tensor whose dtype is settled."""
    tensor = operand(value)
    return tensor if tensor.kind is Kind.TENSOR else adapt(tensor, natural_dtype(tensor))


def adapt(tensor: Tensor, element: ir.DataType | None) -> Tensor:
    """A number or array as a tensor of this dtype, unless that would change its value."""
    if tensor.element == element or element is None:
        return tensor.of_kind(Kind.TENSOR)
    check_real(tensor)
    if isinstance(tensor, Concrete) and (tensor.kind is not Kind.FRACTION or is_float(element)):
        return Concrete(_converted(tensor.value, element), source=tensor.source)
    if not is_float(element) and (is_float(tensor.element) or element == BOOL):
        what, wider = ("fraction", "float64") if is_float(tensor.element) else ("integer", "int64")
        raise TypeMismatch(
            f"a number that may be any {what} would be cut to {element.name}",
            f"Convert the {element.name} tensor that it meets, as with .astype(np.{wider}).",
        )
    return cast(tensor, element)


def is_small_integer(element: ir.DataType | None) -> bool:
    """Whether the dtype is an integer of 8 or 16 bits, in which everyday arithmetic overflows."""
    return element is not None and is_integer(element) and element.bitwidth <= 16


def holds_exactly(element: ir.DataType, array: Array) -> bool:
    """Whether every value of the array is one that this dtype has."""
    with np.errstate(all="ignore"):
        return np.array_equal(array.astype(element.numpy()), array)


def _converted(array: Array, element: ir.DataType) -> Array:
    if (array.dtype.kind in "OS") != (element == ir.DataType.STRING):
        raise TypeMismatch(f"{element_of(array.dtype).name} cannot take the dtype {element.name}")
    if element == FLOAT and array.ndim == 0 and abs(array.item()) < _FLOAT_MAX:
        return array.astype(np.float32)  # Nearly every literal, and nothing to check.
    if not is_float(element) and not holds_exactly(element, array):
        shown = array.item() if array.size == 1 else f"an array of {array.dtype}"
        raise TypeMismatch(
            f"{shown} would be changed by taking the dtype {element.name} of the tensor it meets",
            f"Convert that tensor to a dtype that can hold it, as with .astype(np.{array.dtype}).",
        )
    with np.errstate(all="ignore"):
        return array.astype(element.numpy())


def cast(tensor: Tensor, element: ir.DataType) -> Tensor:
    """The tensor with this dtype, whatever is lost."""
    tensor = tensor.of_kind(Kind.TENSOR)
    if tensor.element == element:
        return tensor
    check_real(tensor)
    return apply_settled("Cast", tensor, to=element)


def adapt_like(tensor: Tensor, like: Tensor, *, is_compared: bool = False) -> Tensor:
    """A number or array with the dtype of a tensor, known or not.

    A float that becomes an integer gets a warning, but for a comparison, which that cannot change.
    """
    if like.element is not None:
        adapted = adapt(tensor, like.element)
        if is_integer(like.element) and is_float(tensor.element) and not is_compared:
            warn_of_whole_float(like.element)
        return adapted
    if tensor.element == ir.DataType.STRING:
        return tensor.of_kind(Kind.TENSOR)
    check_real(tensor)
    return apply_settled("CastLike", tensor.of_kind(Kind.TENSOR), like)


def common_dtype(tensors: Iterable[Tensor]) -> ir.DataType:
    """The dtype in which NumPy would combine these numbers and arrays."""
    samples = [
        tensor.element.numpy()
        if tensor.element and (tensor.kind in ARRAY_KINDS or tensor.element == ir.DataType.STRING)
        else _PYTHON_ZEROS.get(tensor.element, 0)
        for tensor in tensors
    ]
    return element_of(np.result_type(*samples))


def unify(tensors: Sequence[Tensor]) -> tuple[list[Tensor], Kind]:
    """The tensors with one dtype, and the kind of what is computed from them.

    Those whose dtype is settled are left as they are, even if they differ.
    """
    settled = [tensor for tensor in tensors if tensor.kind is Kind.TENSOR]
    if not settled:
        element = common_dtype(tensors)
        return [adapt(tensor, element) for tensor in tensors], max(t.kind for t in tensors)
    like = next((tensor for tensor in settled if tensor.element), settled[0])
    return [t if t.kind is Kind.TENSOR else adapt_like(t, like) for t in tensors], Kind.TENSOR
