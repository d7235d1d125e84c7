"""Changing what a value declares, without losing the notes that a file has on it."""

from __future__ import annotations

from collections.abc import Iterable

import onnx_ir as ir

QUANTIZATION_NOTE = "quant_parameter_tensor_names"
"""Where onnx_ir keeps, in a value's ``meta``, the names of the tensors that hold its scale."""


def declare_type(value: ir.Value, type_: ir.TypeProtocol) -> None:
    """Set the value's type, and keep its denotation, such as ``IMAGE``."""
    if value.type is not None and value.type.denotation:
        type_.denotation = value.type.denotation
    value.type = type_


def declare_shape(value: ir.Value, sizes: Iterable[int | str | ir.SymbolicDim | None]) -> None:
    """Set the value's shape. If the rank stays, so does the denotation of each axis."""
    old, sizes = value.shape, list(sizes)
    keeps_rank = old is not None and len(old) == len(sizes)
    denotations = map(old.get_denotation, range(len(old))) if old and keeps_rank else None
    value.shape = ir.Shape(sizes, denotations=denotations)


def is_foreign(type_: ir.TypeProtocol | None) -> bool:
    """Whether the type is or holds something that inference does not follow, such as a map."""
    while isinstance(type_, ir.SequenceType | ir.OptionalType):
        type_ = type_.elem_type
    return isinstance(type_, ir.OpaqueType | ir.SparseTensorType)
