"""Recognising PyTorch's tensors and modules, without importing PyTorch."""

from __future__ import annotations

import abc
import weakref
from typing import Any, ClassVar

import onnx_ir as ir
from onnx_ir import tensor_adapters

from onnxscript_ext.builder.large_arrays import Array, memory_key
from onnxscript_ext.errors import Refusal

_arrays: dict[int, Array] = {}
"""The array of each living tensor, by the tensor's id."""


class _KnownByName(abc.ABC):  # noqa: B024  Python caches the hook's answer for each class.
    """For `isinstance`, stands for the class that has the full name ``_name``."""

    _name: ClassVar[str] = ""

    @classmethod
    def __subclasshook__(cls, kind: type) -> bool:
        return any(f"{base.__module__}.{base.__name__}" == cls._name for base in kind.__mro__)


class TorchTensor(_KnownByName):
    """Any ``torch.Tensor``. A script takes one wherever it takes a NumPy array."""

    _name = "torch.Tensor"


class TorchModule(_KnownByName):
    """Any ``torch.nn.Module``."""

    _name = "torch.nn.modules.module.Module"


def array_of(tensor: Any) -> Array:
    """The elements of a torch tensor. On the CPU, that is always the same view of its memory."""
    try:
        array: Array = tensor_adapters.TorchTensor(tensor).numpy()
    except (TypeError, RuntimeError, NotImplementedError) as error:
        raise Refusal(f"a torch tensor cannot be read as an array: {error}") from None
    known = _arrays.get(id(tensor))
    if known is None:
        weakref.finalize(tensor, _arrays.pop, id(tensor), None)
    elif memory_key(known) == memory_key(array):
        return known
    _arrays[id(tensor)] = array
    return array


def shared_array(value: Any) -> Any:
    """The array that shares a torch tensor's memory, if it has one; anything else as it is."""
    if not isinstance(value, TorchTensor):
        return value
    tensor: Any = value
    is_plain = type(tensor).__name__ in ("Tensor", "Parameter") and not tensor.is_nested
    is_dense = is_plain and tensor.is_cpu and str(tensor.layout) == "torch.strided"
    has_dtype = str(tensor.dtype).removeprefix("torch.") in _DTYPE_NAMES
    return array_of(tensor) if is_dense and has_dtype else value


_DTYPE_NAMES = {dtype.numpy().name for dtype in ir.DataType if dtype}
