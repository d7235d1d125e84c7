"""Arrays that become initializers, each stored once."""

from __future__ import annotations

import hashlib
import zlib
from collections.abc import Hashable
from typing import Any

import numpy as np
import numpy.typing as npt
import onnx_ir as ir

from onnxscript_ext.builder.refusals import Refusal

Array = npt.NDArray[Any]

SAMPLE_SIZE = 1024
_MAX_BYTES_COMPARED = 2**24


def as_ir_tensor(array: Array) -> ir.TensorProtocol:
    """The array as the IR holds it, without a copy where it can be."""
    if array.dtype.kind in "OUS":
        texts = [item.encode() if isinstance(item, str) else item for item in array.flat]
        return ir.StringTensor(texts, shape=ir.Shape(array.shape))
    return ir.Tensor(array)


def memory_key(array: Array) -> Hashable:
    """The same for two arrays that view the same elements in the same way."""
    return (array.__array_interface__["data"][0], array.shape, array.strides, array.dtype)


def content_key(array: Array) -> Hashable:
    """The same for two arrays with the same elements."""
    if array.dtype.kind in "OUS":
        return (array.shape, tuple(array.flat))
    data = array.tobytes()
    return (array.shape, array.dtype, data if len(data) < 64 else hashlib.blake2b(data).digest())


class Weights:
    """The initializers of a model that is being built."""

    def __init__(self) -> None:
        self._values: dict[Hashable, ir.Value] = {}
        # Holding the arrays also keeps their addresses from being used again.
        self._sources: list[tuple[str, Array, int]] = []

    def value_for(self, source: Array, array: Array, name: str | None) -> ir.Value:
        """The initializer that holds ``array``, which is ``source`` in the dtype it is used in.

        Arrays with names stay apart even if they are equal, so that they can be told apart later.
        One with no name is often computed again for each use, so it is known by its contents.
        """
        key = (memory_key(source), array.dtype) if name else content_key(array)
        if key not in self._values:
            self._values[key] = ir.Value(name=name or "weight", const_value=as_ir_tensor(array))
            self._sources.append((name or "weight", source, _checksum(source)))
        return self._values[key]

    def overlaps(self, array: Array) -> bool:
        """Whether writing to the array could change a weight that is already in use."""
        return any(np.may_share_memory(array, source) for _, source, _ in self._sources)

    def check_unchanged(self) -> None:
        """An initializer shares its array's memory, so a later change would reach back in time."""
        for name, source, checksum in self._sources:
            if _checksum(source) != checksum:
                raise Refusal(f"`{name}` is changed after the model has used it", "Change a copy.")


def _checksum(array: Array) -> int:
    return zlib.crc32(array.tobytes() if array.nbytes <= _MAX_BYTES_COMPARED else sample_of(array))


def sample_of(array: Array) -> bytes:
    """All of a small array, and enough of a large one to notice that it was computed anew."""
    return array.flat[:: array.size // (SAMPLE_SIZE + 1) + 1].tobytes()
