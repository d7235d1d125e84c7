"""The tensors of a model: finding them, sharing them, and reading them from external files."""

from __future__ import annotations

import copy
import errno
import os
import sys
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import onnx
import onnx_ir as ir

from onnxscript_ext.errors import Error
from onnxscript_ext.graphs.walk import all_graphs, root_graphs

SMALL_BYTES = 1024
"""Tensors up to this size are shapes, axes and the like. Larger ones are weights."""

_BLOCK_BYTES = 2**24
_MAX_STEPS = 6  # Of a DerivedTensor. Each use repeats them all.


class StoredTensor(ir.ExternalTensor):
    """An external tensor that keeps no file open, and notices when its file was replaced."""

    stamp: tuple[int, ...] | None = None

    @classmethod
    def like(cls, tensor: ir.ExternalTensor) -> StoredTensor:
        """Another reference to the same bytes."""
        stored = cls(*_place_of(tensor), **_details_of(tensor), base_dir=tensor.base_dir)
        stored.stamp = getattr(tensor, "stamp", None) if tensor.valid() else ()
        return stored

    def bind(self, folder: Path) -> None:
        """Look for the data in ``folder``, and check that it is all there."""
        self.base_dir = folder
        what = f"the external data file {os.fspath(self.location)!r} of tensor {self.name!r}"
        try:
            path = Path(self.path).resolve()
            if not path.is_relative_to(folder.resolve()):
                raise Error(f"{what} is outside the model's folder; copy it next to the model")
            if not path.is_file():
                raise Error(f"{what} is missing from {folder}")
            status = path.stat()
        except (OSError, ValueError, RuntimeError) as error:  # RuntimeError: a loop of links.
            raise Error(f"cannot read {what}: {error}") from None
        if self.length not in (None, self.nbytes):
            raise Error(f"{what} is said to hold {self.length} bytes of it, not {self.nbytes}")
        if status.st_size < (needed := (self.offset or 0) + self.nbytes):
            pointer = status.st_size < SMALL_BYTES and is_lfs_pointer(path.read_bytes())
            cause = "a Git LFS pointer; run `git lfs pull`" if pointer else "truncated"
            raise Error(f"{what} has {status.st_size} bytes, not {needed}: it is {cause}")
        self.stamp = _stamp(status)

    def moved_to(self, data: Path) -> StoredTensor:
        """A reference to the same bytes in another file."""
        moved = StoredTensor(data.name, *_place_of(self)[1:], **_details_of(self))
        moved.bind(data.parent)
        return moved

    def remember_file(self) -> None:
        """From now on, notice if the file is replaced."""
        self.stamp = _stamp(os.stat(self.path))

    def _read(self, action: Callable[[ir.ExternalTensor], Any]) -> Any:
        try:
            if not self.valid() or self.stamp not in (None, _stamp(os.stat(self.path))):
                raise Error(
                    f"{self.path} has changed since the model was loaded, or holds another "
                    "model's weights; read the model again with `load`"
                )
            reader = ir.ExternalTensor(
                *_place_of(self), **_details_of(self), base_dir=self.base_dir
            )
            return action(reader)
        except (OSError, ValueError) as error:
            if getattr(error, "errno", None) == errno.ENOMEM:  # No room to map the file.
                raise MemoryError(f"cannot map {self.path}") from None
            raise Error(f"cannot read the external tensor {self.name!r}: {error}") from None

    def numpy(self) -> np.ndarray:
        """A view of the file, which stays mapped only while the array lives."""
        array: np.ndarray = self._read(ir.ExternalTensor.numpy)
        return array.copy() if array.nbytes <= SMALL_BYTES else array

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> np.ndarray:
        return np.array(self.numpy(), dtype, copy=copy)

    def tobytes(self) -> bytes:
        data: bytes = self._read(ir.ExternalTensor.tobytes)
        return data

    def tofile(self, file: Any) -> None:
        self._read(lambda reader: reader.tofile(file))


class DerivedTensor(ir.LazyTensor):
    """A weight that is computed from external data when it is needed, and is not kept."""

    steps = 1

    def tofile(self, file: Any) -> None:
        if self.dtype.bitwidth < 8 or sys.byteorder == "big":
            file.write(self.tobytes())
        else:
            for block in row_blocks(self.numpy()):
                file.write(block)


def derive(
    compute: Callable[..., np.ndarray], sources: Sequence[ir.TensorProtocol]
) -> ir.TensorProtocol:
    """The tensor that ``compute`` makes of the sources' arrays.

    If it is large and comes from external data, only the recipe is kept, so that a model's weights
    never are in memory all at once. It is tried here all the same, so that it cannot fail later.
    """

    def evaluate() -> ir.Tensor[np.ndarray]:
        return ir.Tensor(np.asarray(compute(*(source.numpy() for source in sources))))

    trial = evaluate()
    outside = [s for s in sources if isinstance(s, ir.ExternalTensor | DerivedTensor)]
    steps = 1 + max((getattr(source, "steps", 0) for source in outside), default=_MAX_STEPS)
    if steps > _MAX_STEPS or trial.nbytes <= SMALL_BYTES:
        return ir.Tensor(np.array(trial.numpy(), order="C"))
    derived = DerivedTensor(evaluate, trial.dtype, trial.shape)
    derived.steps = steps
    return derived


def row_blocks(array: np.ndarray) -> Iterator[bytes]:
    """The array's bytes in order, a few megabytes at a time."""
    if array.nbytes <= _BLOCK_BYTES:
        yield array.tobytes()
    elif (rows := _BLOCK_BYTES * len(array) // array.nbytes) == 0:
        for row in array:
            yield from row_blocks(row)
    else:
        for start in range(0, len(array), rows):
            yield np.ascontiguousarray(array[start : start + rows]).tobytes()


def _place_of(tensor: ir.ExternalTensor) -> tuple[Any, int | None, int | None, ir.DataType]:
    return tensor.location, tensor.offset, tensor.length, tensor.dtype


def _details_of(tensor: ir.TensorProtocol) -> dict[str, Any]:
    return {
        "shape": tensor.shape,
        "name": tensor.name,
        "doc_string": tensor.doc_string,
        "metadata_props": dict(tensor.metadata_props),
    }


def _stamp(status: os.stat_result) -> tuple[int, ...]:
    return status.st_ino, status.st_size, status.st_mtime_ns


def is_lfs_pointer(data: bytes) -> bool:
    """Whether this is the stub that Git leaves in place of a large file."""
    return data.startswith(b"version https://git-lfs")


def is_readable(tensor: ir.TensorProtocol) -> bool:
    """False for external data whose folder is not known, as in a ModelProto."""
    return not isinstance(tensor, ir.ExternalTensor) or bool(tensor.base_dir)


def deferred(tensor: ir.TensorProtocol) -> ir.TensorProtocol:
    """A tensor that asks this one for its data each time, and is saved inside the model."""
    return ir.LazyTensor(lambda: tensor, tensor.dtype, **_details_of(tensor))


def embedded(tensor: ir.TensorProtocol) -> ir.TensorProtocol:
    """The tensor in a form that is written inside a proto, which has no folder to refer to."""
    return deferred(tensor) if isinstance(tensor, ir.ExternalTensor) else tensor


def share(tensor: ir.TensorProtocol) -> ir.TensorProtocol:
    """The same data under a name of its own: renaming an ``ir.Value`` renames its tensor."""
    if isinstance(tensor, ir.ExternalTensor):
        return StoredTensor.like(tensor)
    if not isinstance(tensor, ir.serde.TensorProtoTensor):
        return copy.copy(tensor)
    if tensor.raw.HasField("raw_data") and tensor.nbytes > SMALL_BYTES:
        return deferred(tensor)
    proto = onnx.TensorProto()
    proto.CopyFrom(tensor.raw)
    return ir.serde.TensorProtoTensor(proto)


def tensor_slots(
    model: ir.Model,
) -> Iterator[tuple[ir.TensorProtocol, Callable[[ir.TensorProtocol], None]]]:
    """Each initializer and tensor attribute at any depth, and a function that replaces it."""

    def of_value(value: ir.Value) -> Callable[[ir.TensorProtocol], None]:
        return lambda tensor: setattr(value, "const_value", tensor)

    def of_attribute(node: ir.Node, name: str) -> Callable[[ir.TensorProtocol], None]:
        return lambda tensor: node.attributes.add(ir.AttrTensor(name, tensor))

    for root in root_graphs(model):
        for graph in all_graphs(root):
            for value in graph.initializers.values():
                if value.const_value is not None:
                    yield value.const_value, of_value(value)
            for node in graph:
                for name, attribute in list(node.attributes.items()):
                    if attribute.type == ir.AttributeType.TENSOR and not attribute.is_ref():
                        yield attribute.value, of_attribute(node, name)
