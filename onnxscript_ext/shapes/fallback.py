"""onnx's own inference, for the operators that have no rule here."""

from __future__ import annotations

import functools
import math
import re
from typing import TypeAlias

import numpy as np
import onnx
import onnx_ir as ir

from onnxscript_ext.dims.algebra import Dim
from onnxscript_ext.graphs.walk import GRAPH_ATTRIBUTES
from onnxscript_ext.operators.schemas import Schema, find_schema
from onnxscript_ext.shapes.contents.floats import constant_floats
from onnxscript_ext.shapes.op import Op
from onnxscript_ext.shapes.typed_node import Undetermined
from onnxscript_ext.shapes.types import (
    UNKNOWN,
    OptionalType,
    SequenceType,
    TensorType,
    Type,
    constants,
    dims_of,
    map_dims,
)

_Attr = ir.AttributeType
_PLAIN = (_Attr.INT, _Attr.FLOAT, _Attr.STRING)
_LISTS = (_Attr.INTS, _Attr.FLOATS, _Attr.STRINGS)
_LONGEST_CACHED_LIST = 1000

_Attribute: TypeAlias = tuple[str, ir.AttributeType, object]
_Input: TypeAlias = tuple[Type, tuple[float, ...] | None] | None


def ask_onnx(op: Op) -> list[Type]:
    """The types of the outputs, as far as onnx can tell."""
    schema = find_schema(op.node.domain, op.node.op_type, op.version)
    if schema is None:
        raise Undetermined
    inputs: list[_Input] = []
    for value, type_ in zip(op.node.inputs, op.inputs, strict=True):
        if value is None or type_ is None:
            inputs.append(None)
        else:
            inputs.append((type_, constant_floats(op.inferencer, value)))
    attributes = _attributes(op)
    bulky = any(
        kind not in _PLAIN and not (isinstance(v, tuple) and len(v) <= _LONGEST_CACHED_LIST)
        for _, kind, v in attributes
    )
    present = tuple(value.name != "" for value in op.node.outputs)
    answer = (_ask if bulky else _ask_once)(schema, attributes, tuple(inputs), present)
    if isinstance(answer, str):
        op.fail(answer)
    return [
        TensorType(dtype, None) if type_ == UNKNOWN else type_
        for type_, dtype in zip(answer, op.dtypes, strict=True)
    ]


def _attributes(op: Op) -> tuple[_Attribute, ...]:
    found: list[_Attribute] = []
    for name, attribute in op.node.attributes.items():
        value = op.attribute(name, attribute.type)
        if attribute.type in GRAPH_ATTRIBUTES:
            raise Undetermined
        if value is not None:
            found.append(
                (name, attribute.type, tuple(value) if attribute.type in _LISTS else value)
            )
    return tuple(found)


def _ask(
    schema: Schema,
    attributes: tuple[_Attribute, ...],
    inputs: tuple[_Input, ...],
    outputs: tuple[bool, ...],
) -> list[Type] | str:
    node = onnx.NodeProto(op_type=schema.name, domain=schema.domain)
    node.attribute.extend(ir.serde.serialize_attribute(ir.Attr(*parts)) for parts in attributes)
    node.output.extend(f"y{k}" if present else "" for k, present in enumerate(outputs))
    types, tensors = {}, {}
    symbols: dict[str, Dim] = {}
    for index, entry in enumerate(inputs):
        node.input.append("" if entry is None else f"x{index}")
        if entry is not None:
            types[node.input[-1]] = _to_proto(entry[0], symbols)
            if (tensor := _constant(*entry)) is not None:
                tensors[node.input[-1]] = tensor
    opsets = [onnx.helper.make_opsetid(schema.domain, schema.since)]
    try:
        protos = onnx.shape_inference.infer_node_outputs(
            schema.native, node, types, tensors, None, opsets
        )
    except Exception as error:  # C++ exceptions arrive as all sorts.
        return re.sub(r"\[\w+Error\] ?", "", " ".join(str(error).split()))
    results = [_from_proto(protos.get(name), symbols) for name in node.output]
    # Some of onnx's rules read a symbol as 0, and compute with that.
    sizes = [dim for entry in inputs if entry is not None for dim in dims_of(entry[0])]
    least = 1 if symbols or None in sizes else 0
    return [
        map_dims(type_, lambda dim: None if isinstance(dim, int) and dim < least else dim)
        for type_ in results
    ]


_ask_once = functools.lru_cache(maxsize=4096)(_ask)


def _constant(type_: Type, floats: tuple[float, ...] | None) -> onnx.TensorProto | None:
    if not isinstance(type_, TensorType) or type_.dtype is None:
        return None
    shape, contents = constants(type_.shape), floats or constants(type_.data)
    if shape is None or contents is None or len(contents) != math.prod(shape):
        return None
    return onnx.numpy_helper.from_array(np.array(contents, type_.dtype.numpy()).reshape(shape))


def _to_proto(type_: Type | None, symbols: dict[str, Dim]) -> onnx.TypeProto:
    if isinstance(type_, SequenceType):
        return onnx.helper.make_sequence_type_proto(_to_proto(type_.element, symbols))
    if isinstance(type_, OptionalType):
        return onnx.helper.make_optional_type_proto(_to_proto(type_.element, symbols))
    if type_ is None or type_.dtype is None:
        raise Undetermined
    shape: list[int | str | None] = []
    for dim in type_.shape or ():
        if dim is None or isinstance(dim, int):
            shape.append(dim)
        else:
            symbols[f"<{dim}>"] = dim
            shape.append(f"<{dim}>")
    return onnx.helper.make_tensor_type_proto(type_.dtype, None if type_.shape is None else shape)


def _from_proto(proto: onnx.TypeProto | None, symbols: dict[str, Dim]) -> Type:
    if proto is None:
        return UNKNOWN
    if proto.HasField("sequence_type"):
        element = _from_proto(proto.sequence_type.elem_type, symbols)
        return UNKNOWN if element == UNKNOWN else SequenceType(element)
    if proto.HasField("optional_type"):
        return OptionalType(_from_proto(proto.optional_type.elem_type, symbols))
    tensor = proto.tensor_type
    shape = tuple(
        dim.dim_value if dim.HasField("dim_value") else symbols.get(dim.dim_param)
        for dim in tensor.shape.dim
    )
    dtype = next((known for known in ir.DataType if known == tensor.elem_type), None)
    return TensorType(dtype or None, shape if tensor.HasField("shape") else None)
