"""Tensors, types and attributes as Python expressions."""

from __future__ import annotations

import ast
import base64
import math
import zipfile
from collections.abc import Callable
from typing import Any, BinaryIO

import numpy as np
import onnx_ir as ir

from onnxscript_ext.dims.algebra import Expr
from onnxscript_ext.errors import Error
from onnxscript_ext.graphs.names import NameSupply
from onnxscript_ext.graphs.tensors import is_readable
from onnxscript_ext.reports.source.syntax import call, dotted, literal
from onnxscript_ext.shapes.types import SequenceType, TensorType, Type

MAX_INLINE_ELEMENTS = 8
"""A larger tensor of numbers is a weight, and is not spelt out."""

TYPE_NAMES = {int(dtype): dtype.name for dtype in ir.DataType if dtype != ir.DataType.UNDEFINED}
"""The names under which onnxscript has the element types."""

_Kind = ir.AttributeType
_DTYPE_ATTRIBUTES = ("to", "dtype", "output_dtype")
_EMPTY_LISTS = {
    _Kind.INTS: "AttrInt64s",
    _Kind.FLOATS: "AttrFloat32s",
    _Kind.STRINGS: "AttrStrings",
}


class WeightTable:
    """The large tensors, which the source finds in a dictionary named ``weights``."""

    def __init__(self) -> None:
        self.tensors: dict[str, ir.TensorProtocol] = {}
        self._keys: dict[int, str] = {}
        self._names = NameSupply()

    def expression(self, tensor: ir.TensorProtocol, name: str) -> ast.expr:
        """An expression for the tensor as a NumPy array; for strings, as a TensorProto."""
        if not is_readable(tensor):
            raise Error(f"the weight {name!r} is in an external file; read the model with `load`")
        dtype = _dtype(tensor.dtype)
        is_text = tensor.dtype == ir.DataType.STRING
        if is_text or tensor.size <= MAX_INLINE_ELEMENTS:
            empty = call("np.zeros", literal(tensor.shape.numpy()), dtype)
            array = call("np.array", literal(elements(tensor)), dtype) if tensor.size else empty
            return call("numpy_helper.from_array", array) if is_text else array
        if id(tensor) not in self._keys:
            self._keys[id(tensor)] = self._names.take(name)
            self.tensors[self._keys[id(tensor)]] = tensor
        stored = ast.Subscript(ast.Name("weights"), ast.Constant(self._keys[id(tensor)]))
        return stored if _is_native(tensor.dtype) else call(ast.Attribute(stored, "view"), dtype)

    def write(self, stream: BinaryIO) -> None:
        """Write the weights as a .npz file.

        Unlike ``np.savez``, this reads one array at a time, takes any name, and stores no date.
        """
        with zipfile.ZipFile(stream, "w") as archive:
            for key, tensor in self.tensors.items():
                with archive.open(zipfile.ZipInfo(f"{key}.npy"), "w", force_zip64=True) as entry:
                    np.lib.format.write_array(entry, _storable(tensor), allow_pickle=False)

    def packed(self, key: str) -> ast.expr:
        """An expression that holds the weight's bytes."""
        array = _storable(self.tensors[key])
        data = call("base64.b64decode", ast.Constant(base64.b64encode(array.tobytes()).decode()))
        flat = call("np.frombuffer", data, dotted(f"np.{array.dtype.name}"))
        return call(ast.Attribute(flat, "reshape"), *map(literal, array.shape))


def _is_native(dtype: ir.DataType) -> bool:
    return dtype.numpy().type.__module__ == "numpy"


def _dtype(dtype: ir.DataType) -> ast.expr:
    if dtype == ir.DataType.STRING:
        return dotted("object")
    return dotted(f"{'np' if _is_native(dtype) else 'ml_dtypes'}.{dtype.numpy().name}")


def _storable(tensor: ir.TensorProtocol) -> np.ndarray:
    """The tensor as an array that NumPy's files can hold: bfloat16 and the like become bits."""
    array: np.ndarray = tensor.numpy()
    return array if _is_native(tensor.dtype) else array.view(f"u{array.itemsize}")


def elements(tensor: ir.TensorProtocol) -> Any:
    """The tensor as nested lists of Python values."""
    if tensor.dtype == ir.DataType.STRING:
        texts = ir.serde.serialize_tensor(tensor).string_data  # NumPy would drop final zero bytes.
        return (
            np.array([_text(data) for data in texts], object).reshape(tensor.shape.numpy()).tolist()
        )
    values = tensor.numpy().tolist()
    return _map_nested(_shortest, values) if tensor.dtype == ir.DataType.FLOAT else values


def _map_nested(change: Callable[[Any], Any], value: Any) -> Any:
    if isinstance(value, list | tuple):
        return [_map_nested(change, item) for item in value]
    return change(value)


def _shortest(number: float) -> float:
    """The shortest decimal for the same float32, such as 0.1 for 0.10000000149011612."""
    with np.errstate(over="ignore"):
        single = np.float32(number)
        short = float(str(single))
        return short if np.float32(short) == single else number


def _text(data: str | bytes) -> str | bytes:
    try:
        return data.decode() if isinstance(data, bytes) else data
    except UnicodeDecodeError:
        return data


def is_plain_number(tensor: ir.TensorProtocol) -> bool:
    """Whether the tensor is what both converters make of a Python number or list."""
    if not is_readable(tensor):
        return False
    if tensor.dtype == ir.DataType.FLOAT:
        return not len(tensor.shape) and math.isfinite(tensor.numpy())
    is_short = len(tensor.shape) <= 1 and 0 < tensor.size <= MAX_INLINE_ELEMENTS
    return tensor.dtype == ir.DataType.INT64 and is_short


def annotation(type_: Type | None) -> ast.expr | None:
    """The type as onnxscript writes it. None if its element type is not known."""
    if not isinstance(type_, TensorType):
        element = None if type_ is None else annotation(type_.element)
        kind = "Sequence" if isinstance(type_, SequenceType) else "Optional"
        return None if element is None else ast.Subscript(ast.Name(kind), element)
    if type_.dtype is None:
        return None
    name = ast.Name(type_.dtype.name)
    if type_.shape is None:
        return ast.Subscript(name, ast.Constant(...))
    sizes = [literal(str(dim) if isinstance(dim, Expr) else dim) for dim in type_.shape]
    return ast.Subscript(name, ast.Tuple(sizes) if sizes[1:] else sizes[0]) if sizes else name


def attribute_value(attribute: ir.Attr, weights: WeightTable, *, has_schema: bool) -> ast.expr:
    """Any attribute that holds no graph."""
    name, kind, value = attribute.name, attribute.type, attribute.value
    if kind in _EMPTY_LISTS and not value and not has_schema:
        return call(f"ir.{_EMPTY_LISTS[kind]}", literal(name), literal([]))
    if isinstance(value, bytes):  # A string that is no UTF-8. Bare, it would become integers.
        return call("ir.AttrString", literal(name), literal(value))
    if kind == _Kind.INT and has_schema and name in _DTYPE_ATTRIBUTES and value in TYPE_NAMES:
        return dotted(f"{TYPE_NAMES[value]}.dtype")
    if kind in (_Kind.FLOAT, _Kind.FLOATS):
        return literal(_map_nested(_shortest, value))
    if kind in (_Kind.INT, _Kind.INTS, _Kind.STRING, _Kind.STRINGS):
        return literal(value)
    if kind in (_Kind.TENSOR, _Kind.TENSORS):
        tensors = [value] if kind == _Kind.TENSOR else value
        arrays = [weights.expression(tensor, "tensor") for tensor in tensors]
        arrays = arrays if has_schema else [call("ir.tensor", array) for array in arrays]
        return arrays[0] if kind == _Kind.TENSOR else ast.List(arrays)
    if kind == _Kind.TYPE_PROTO:
        shape = literal(None) if value.shape is None else _shape(value.shape)
        return call("ir.TypeAndShape", _ir_type(value.type), shape)
    raise Error(f"the attribute {name!r} is of type {kind.name}, which a script cannot express")


def _shape(shape: ir.Shape) -> ast.expr:
    return call("ir.Shape", literal([dim if isinstance(dim, int) else dim.value for dim in shape]))


def _ir_type(type_: ir.TypeProtocol | None) -> ast.expr:
    if isinstance(type_, ir.SequenceType | ir.OptionalType):
        return call(f"ir.{type(type_).__name__}", _ir_type(type_.elem_type))
    if type_ is None or type_.dtype is None:
        return literal(None)
    return call("ir.TensorType", dotted(f"ir.DataType.{type_.dtype.name}"))
