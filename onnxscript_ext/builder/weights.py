"""Arrays that become initializers, each stored once."""

from __future__ import annotations

import functools
import hashlib
import os
from collections.abc import Hashable
from typing import NamedTuple

import numpy as np
import onnx_ir as ir

from onnxscript_ext.builder.large_arrays import MAX_BYTES_COPIED, LargeArrays, checksum, memory_key
from onnxscript_ext.builder.large_arrays import Array as Array
from onnxscript_ext.errors import Error, Refusal
from onnxscript_ext.graphs.tensors import share
from onnxscript_ext.operators.attributes import LARGEST_CONSTANT

_SAMPLED_ELEMENTS = 2**13


def as_ir_tensor(array: Array) -> ir.TensorProtocol:
    """The array as the IR holds it, copied only if it is small enough for a Constant."""
    if array.dtype.kind in "OUS":
        texts = [item.encode() if isinstance(item, str) else item for item in array.flat]
        return ir.StringTensor(texts, shape=ir.Shape(array.shape))
    return ir.Tensor(array.copy() if array.size <= LARGEST_CONSTANT else array)


def content_key(array: Array) -> Hashable:
    """The same for two arrays with the same elements."""
    if array.dtype.kind in "OUS":
        return (array.shape, tuple(array.flat))
    data = array.tobytes()
    return (array.shape, array.dtype, data if len(data) < 64 else hashlib.blake2b(data).digest())


def tensor_key(tensor: ir.TensorProtocol, name: str | None) -> Hashable:
    """The same for two readings of one weight of a model. External data is not read."""
    if isinstance(tensor, ir.ExternalTensor):
        place = os.path.realpath(tensor.path), tensor.offset, getattr(tensor, "stamp", None)
        return place, tensor.dtype, tensor.shape.numpy()
    if tensor.dtype == ir.DataType.STRING:
        return name, content_key(tensor.numpy())
    digest = hashlib.blake2b(tensor.tobytes()).digest()
    return name, tensor.dtype, tensor.shape.numpy(), digest


class _Source(NamedTuple):
    name: str
    array: Array
    checksum: int | None
    value: ir.Value


class Weights:
    """The initializers of a model that is being built. They share the memory of their arrays."""

    def __init__(self, large: LargeArrays | None = None) -> None:
        self._large = large or LargeArrays()
        self._values: dict[Hashable, ir.Value] = {}
        # Holding the arrays also keeps their addresses from being used again.
        self._sources: list[_Source] = []
        self._first_samples: dict[Hashable, int] = {}

    def value_for(self, source: Array, array: Array, name: str | None) -> ir.Value:
        """The initializer that holds ``array``, which is ``source`` in the dtype it is used in.

        Arrays with names stay apart even if they are equal, so that they can be told apart later.
        One with no name is often computed again for each use, so it is known by its contents.
        """
        key = (memory_key(source), array.dtype) if name else content_key(array)
        # The check at the end would miss an array that is changed, used, and changed back.
        if name and self._first_samples.setdefault(key, sample := _sampled(source)) != sample:
            raise _changed_after_use(name)
        if key not in self._values:
            name = name or "weight"
            value = self._values[key] = ir.Value(name=name, const_value=as_ir_tensor(array))
            is_large = self._large.covers(source)
            before = self._large.note(f"`{name}`", source) if is_large else checksum(source)
            self._sources.append(_Source(name, source, before, value))
        return self._values[key]

    def value_for_tensor(self, key: Hashable, tensor: ir.TensorProtocol, name: str) -> ir.Value:
        """The initializer for a weight of another model, whose data stays where it is."""
        if key not in self._values:
            self._values[key] = ir.Value(const_value=share(tensor))
            self._values[key].name = name  # This names the tensor too.
        return self._values[key]

    def overlaps(self, array: Array) -> bool:
        """Whether writing to the array could change a weight that is already in use."""
        return any(np.may_share_memory(array, source.array) for source in self._sources)

    def check_unchanged(self) -> None:
        """Refuse a change that would reach back in time. `LargeArrays` checks its own."""
        for name, array, before, _ in self._sources:
            if not self._large.covers(array) and checksum(array) != before:
                raise _changed_after_use(name)

    def copy_from(self, array: Array) -> None:
        """Give their own memory to the initializers that share this array's."""
        for source in self._sources:
            tensor = source.value.const_value
            if tensor is not None and np.may_share_memory(array, source.array):
                source.value.const_value = as_ir_tensor(tensor.numpy().copy())

    def detach(self) -> None:
        """Protect the initializers from later changes to the user's arrays.

        The smallest are copied. Those that there is no room for are checked whenever they are read.
        """
        room = MAX_BYTES_COPIED
        for source in sorted(self._sources, key=lambda source: source.array.nbytes):
            tensor = source.value.const_value
            if isinstance(tensor, ir.Tensor) and np.may_share_memory(tensor.raw, source.array):
                room -= tensor.nbytes
                source.value.const_value = (
                    ir.Tensor(tensor.numpy().copy())
                    if room >= 0
                    else ir.LazyTensor(
                        functools.partial(_unchanged, source, tensor), tensor.dtype, tensor.shape
                    )
                )


def _sampled(array: Array) -> int:
    """A checksum that is quick enough for each use: of a large array, only evenly spaced parts."""
    step = (array.size // _SAMPLED_ELEMENTS) | 1  # An even step could stay in a few columns.
    return checksum(array if step == 1 else array.flat[::step])


def _changed_after_use(name: str) -> Refusal:
    return Refusal(f"`{name}` is changed after the model has used it", "Change a copy.")


def _unchanged(source: _Source, tensor: ir.TensorProtocol) -> ir.TensorProtocol:
    if checksum(source.array) != source.checksum:
        raise Error(
            f"`{source.name}` was changed in place after the export, and the model shares its "
            "memory because the weights are large\n"
            "  Save the model before changing its weights, or export it again."
        )
    return tensor
