"""Carrying through onnx_ir the parts of a file for which it has no place.

``disguised`` puts each in a form that onnx_ir keeps, and ``restore`` turns it back:

- A map type is an opaque type, whose name is the map's own text.
- A sparse tensor is dense, as it is in onnxruntime, with a mark in its metadata.
- The checksum of a tensor's data file is in the tensor's metadata.
"""

from __future__ import annotations

import math
from collections.abc import Iterator

import numpy as np
import onnx
import onnx_ir as ir
from google.protobuf import text_format  # type: ignore[import-untyped]

from onnxscript_ext.errors import Error

FILE_CHECKSUM = "onnxscript_ext.sha1"
"""In the metadata of an external tensor: the digest that the model gave for its whole file."""

_SPARSE = "onnxscript_ext.sparse"
_MAP_DOMAIN = "onnxscript_ext.map"
_MAX_DENSE_BYTES = 2**31 - 2**27  # Protobuf stops at 2 GiB.
_Attribute = onnx.AttributeProto


class _Parts:
    """The graphs of a model at every depth, and the attributes, tensors and types in them."""

    def __init__(self, proto: onnx.ModelProto) -> None:
        self.graphs = [proto.graph]
        self.constants: list[onnx.AttributeProto] = []
        self.attributes: list[onnx.AttributeProto] = []
        for holder in (*proto.functions, proto.graph):
            self._collect(holder)
        self._functions = proto.functions

    def _collect(self, holder: onnx.GraphProto | onnx.FunctionProto) -> None:
        for node in holder.node:
            if node.op_type == "Constant" and not node.domain:
                self.constants += node.attribute
            for attribute in node.attribute:
                self.attributes.append(attribute)
                if attribute.type == _Attribute.GRAPH and attribute.HasField("g"):
                    self.graphs.append(attribute.g)
                    self._collect(attribute.g)

    def tensors(self) -> Iterator[onnx.TensorProto]:
        yield from (tensor for graph in self.graphs for tensor in graph.initializer)
        yield from (a.t for a in self.attributes if a.type == _Attribute.TENSOR)

    def types(self) -> Iterator[onnx.TypeProto]:
        """Each declared type, or what it holds if it is a sequence or an optional."""
        values = [v for g in self.graphs for v in (*g.input, *g.output, *g.value_info)]
        values += [value for function in self._functions for value in function.value_info]
        found = [value.type for value in values]
        for type_ in found + [a.tp for a in self.attributes if a.type == _Attribute.TYPE_PROTO]:
            while (kind := type_.WhichOneof("value")) in ("sequence_type", "optional_type"):
                type_ = getattr(type_, kind).elem_type
            yield type_

    def need_disguise(self) -> bool:
        return (
            any(graph.sparse_initializer for graph in self.graphs)
            or any(a.type == _Attribute.SPARSE_TENSOR for a in self.attributes)
            or any(type_.HasField("map_type") for type_ in self.types())
            or any(map(_checksum, self.tensors()))
        )


def disguised(proto: onnx.ModelProto) -> onnx.ModelProto:
    """The model in a form that onnx_ir reads whole. That is a copy, if anything had to change."""
    if not _Parts(proto).need_disguise():
        return proto
    copy = onnx.ModelProto()
    copy.CopyFrom(proto)
    parts = _Parts(copy)
    for type_ in parts.types():
        if type_.HasField("map_type"):
            text = text_format.MessageToString(type_.map_type, as_one_line=True)
            type_.opaque_type.domain, type_.opaque_type.name = _MAP_DOMAIN, text
    for tensor in parts.tensors():
        if digest := _checksum(tensor):
            tensor.metadata_props.add(key=FILE_CHECKSUM, value=digest)
    for graph in parts.graphs:
        graph.initializer.extend(map(_dense, graph.sparse_initializer))
        graph.ClearField("sparse_initializer")
    for attribute in parts.attributes:
        if attribute.type == _Attribute.SPARSE_TENSOR and not attribute.ref_attr_name:
            attribute.t.CopyFrom(_dense(attribute.sparse_tensor))
            attribute.type = _Attribute.TENSOR
            attribute.ClearField("sparse_tensor")
    for attribute in parts.constants:
        if attribute.name == "sparse_value" and attribute.type == _Attribute.TENSOR:
            attribute.name = "value"
    return copy


def restore(proto: onnx.ModelProto) -> None:
    """Undo ``disguised``, in place."""
    parts = _Parts(proto)
    for type_ in parts.types():
        if type_.opaque_type.domain == _MAP_DOMAIN:
            text_format.Parse(type_.opaque_type.name, type_.map_type)
    for tensor in parts.tensors():
        if (digest := _take_mark(tensor, FILE_CHECKSUM)) and tensor.external_data:
            tensor.external_data.add(key="checksum", value=digest)
    for graph in parts.graphs:
        marked = [k for k, tensor in enumerate(graph.initializer) if _take_mark(tensor, _SPARSE)]
        graph.sparse_initializer.extend(_sparse(graph.initializer[k]) for k in marked)
        for index in reversed(marked):
            del graph.initializer[index]
    for attribute in parts.attributes:
        if attribute.type == _Attribute.TENSOR and _take_mark(attribute.t, _SPARSE):
            attribute.sparse_tensor.CopyFrom(_sparse(attribute.t))
            attribute.type = _Attribute.SPARSE_TENSOR
            attribute.ClearField("t")
    for attribute in parts.constants:
        if attribute.type == _Attribute.SPARSE_TENSOR:
            attribute.name = "sparse_value"


def is_sparse(tensor: ir.TensorProtocol) -> bool:
    """Whether the tensor will be written as a sparse one, and so is smaller than it looks."""
    return _SPARSE in tensor.metadata_props


def holds_maps(type_: ir.TypeProtocol | None) -> bool:
    """Whether the type is a map, or a sequence or optional of maps."""
    while isinstance(type_, ir.SequenceType | ir.OptionalType):
        type_ = type_.elem_type
    return getattr(type_, "domain", None) == _MAP_DOMAIN


def _checksum(tensor: onnx.TensorProto) -> str | None:
    return next((entry.value for entry in tensor.external_data if entry.key == "checksum"), None)


def _take_mark(tensor: onnx.TensorProto, key: str) -> str | None:
    for index, entry in enumerate(tensor.metadata_props):
        if entry.key == key:
            return str(tensor.metadata_props.pop(index).value)
    return None


def _dense(sparse: onnx.SparseTensorProto) -> onnx.TensorProto:
    what = f"the sparse tensor {sparse.values.name!r}"
    if sparse.values.external_data or sparse.indices.external_data:
        raise Error(f"{what} has external data; load that first, as onnx.load does")
    try:
        onnx.checker.check_sparse_tensor(sparse)
        values = onnx.numpy_helper.to_array(sparse.values)
        indices = onnx.numpy_helper.to_array(sparse.indices) if values.size else np.zeros(0, int)
    except (onnx.checker.ValidationError, TypeError, ValueError) as error:
        raise Error(f"the model is damaged: {what}: {error}") from None
    if math.prod(sparse.dims) * values.itemsize > _MAX_DENSE_BYTES:
        raise Error(f"{what} is too large: with its zeros it would take about 2 GB or more")
    array = np.full(sparse.dims, _blank(values), values.dtype)
    array[tuple(indices.T) if indices.ndim == 2 else np.unravel_index(indices, array.shape)] = (
        values
    )
    tensor = onnx.numpy_helper.from_array(array, sparse.values.name)
    tensor.metadata_props.add(key=_SPARSE, value="1")
    return tensor


def _sparse(tensor: onnx.TensorProto) -> onnx.SparseTensorProto:
    flat = onnx.numpy_helper.to_array(tensor).ravel()
    kept = flat != _blank(flat)
    if flat.dtype.kind == "f":
        kept |= np.signbit(flat)
    return onnx.helper.make_sparse_tensor(
        onnx.numpy_helper.from_array(flat[kept], tensor.name),
        onnx.numpy_helper.from_array(np.flatnonzero(kept).astype(np.int64)),
        tensor.dims,
    )


def _blank(array: np.ndarray) -> str | int:
    """What stands where a sparse tensor lists nothing."""
    return "" if array.dtype == object else 0
