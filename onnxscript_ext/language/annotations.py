"""What a parameter's annotation says."""

from __future__ import annotations

import types
import typing
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import onnx_ir as ir
from onnxscript import onnx_types

from onnxscript_ext import trees
from onnxscript_ext.dims.parse import parse_dim
from onnxscript_ext.errors import TypeMismatch
from onnxscript_ext.shapes.types import UNKNOWN, OptionalType, SequenceType, TensorType, Type
from onnxscript_ext.tensors.tensor import Kind, Tensor

_Type = ir.AttributeType
_ATTRIBUTES: dict[Any, tuple[ir.AttributeType, ir.AttributeType]] = {
    bool: (_Type.INT, _Type.INTS),
    int: (_Type.INT, _Type.INTS),
    float: (_Type.FLOAT, _Type.FLOATS),
    str: (_Type.STRING, _Type.STRINGS),
    ir.TensorProtocol: (_Type.TENSOR, _Type.TENSORS),
    ir.Tensor: (_Type.TENSOR, _Type.TENSORS),
}


@dataclass(frozen=True)
class Attribute:
    """A parameter that is an attribute of the function, such as ``alpha: float``."""

    type: ir.AttributeType
    is_bool: bool


@dataclass(frozen=True)
class Declared:
    """A parameter that is a value of the model."""

    type: Type
    is_bare: bool = False
    """People write plain ``FLOAT`` for a scalar, and also for any rank."""

    @property
    def element(self) -> ir.DataType | None:
        return self.type.dtype if isinstance(self.type, TensorType) else None


def read_annotation(hint: Any) -> Any:
    """An `Attribute`, a `Declared`, a nesting of those, or None if the hint says nothing to us."""
    origin, args = typing.get_origin(hint), typing.get_args(hint)
    if origin is typing.Annotated:
        return _annotated(args[0], args[1:])
    if origin in (typing.Union, types.UnionType):
        options = [read_annotation(arg) for arg in args if arg is not type(None)]
        if len(options) == 1 and isinstance(options[0], Declared):
            return Declared(OptionalType(options[0].type), options[0].is_bare)
        if len(options) == 1:
            return options[0]
        return Declared(UNKNOWN) if all(isinstance(o, Declared) for o in options) else None
    if origin in (list, tuple, Sequence) and args:
        return _collection(origin, args)
    if isinstance(hint, tuple | list | dict):
        return _nesting(trees.map_leaves(read_annotation, hint))
    if isinstance(hint, typing.TypeVar):
        return Declared(UNKNOWN)
    if isinstance(hint, type) and issubclass(hint, onnx_types.TensorType):
        return _tensor(hint)
    if isinstance(hint, type) and hint in _ATTRIBUTES:
        return Attribute(_ATTRIBUTES[hint][0], hint is bool)
    return None


def _annotated(inner: Any, extras: tuple[Any, ...]) -> Any:
    """Read ``Annotated[Tensor, FLOAT["T", 8]]``, the spelling that type checkers accept."""
    types = (read for read in map(read_annotation, extras) if _nesting(read))
    return read_annotation(inner) or next(types, None)


def _collection(origin: Any, args: tuple[Any, ...]) -> Any:
    if isinstance(args[0], type) and args[0] in _ATTRIBUTES:
        return Attribute(_ATTRIBUTES[args[0]][1], args[0] is bool)
    if origin is tuple:
        return _nesting(tuple(map(read_annotation, args)))
    item = read_annotation(args[0])
    return Declared(SequenceType(item.type), item.is_bare) if isinstance(item, Declared) else None


def _nesting(tree: Any) -> Any:
    parts = trees.flat(tree)
    return tree if parts and all(isinstance(part, Declared) for part in parts) else None


def _tensor(hint: type[onnx_types.TensorType]) -> Declared:
    shape: Any = getattr(hint, "shape", ...)
    if shape is ... or shape is None:
        known = TensorType(getattr(hint, "dtype", None), None if shape is ... else ())
        return Declared(known, is_bare=shape is None)
    sizes = shape if isinstance(shape, tuple) else (shape,)
    dims = tuple(parse_dim(str(size)) if size is not None else None for size in sizes)
    return Declared(TensorType(hint.dtype, dims))


def is_type(value: Any) -> bool:
    """Whether the value is a type of a model's value, such as ``FLOAT["N"]``."""
    return trees.children(value) is None and isinstance(read_annotation(value), Declared)


def check_dtypes(annotation: Any, value: Any, path: trees.Path) -> None:
    """Refuse a tensor whose dtype is not the annotation's. Shapes are not believed."""
    if isinstance(annotation, Declared):
        wanted = annotation.element
        settled = isinstance(value, Tensor) and value.kind is Kind.TENSOR and value.element
        if settled and wanted and value.element != wanted:
            subject = trees.quoted(path)
            raise TypeMismatch(f"{subject} is annotated as {wanted.name}, but is {value.type}")
    for key, wanted_part, part in trees.matched(annotation, value) or ():
        check_dtypes(wanted_part, part, (*path, key))
