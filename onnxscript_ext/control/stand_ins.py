"""Values for the places where a model needs one and the program has none."""

from __future__ import annotations

import enum

import onnx_ir as ir

from onnxscript_ext.builder.lookup import find_same_dtype
from onnxscript_ext.errors import Refusal
from onnxscript_ext.shapes.types import SequenceType, TensorType
from onnxscript_ext.tensors.engines.tracer import Tracer
from onnxscript_ext.tensors.operands import adapt_like, settle_dtype
from onnxscript_ext.tensors.operators import apply
from onnxscript_ext.tensors.sizes import compute_size, zeros
from onnxscript_ext.tensors.tensor import Tensor, Traced


class Missing(enum.Enum):
    UNBOUND = enum.auto()
    """A variable with no value, which may not be read."""
    UNSET = enum.auto()
    """A variable whose value is never read on this path, so that any will do."""


def _same_dtype(tracer: Tracer, like: Tensor) -> Tensor | None:
    found = find_same_dtype(tracer.builder, like.ir_value) if isinstance(like, Traced) else None
    return None if found is None else tracer.tensor_for(found)


def with_dtype_of(tracer: Tracer, number: Tensor, like: Tensor) -> Tensor:
    """A number or array with the dtype of a tensor that may lie in a closed body."""
    if like.element is not None:
        return adapt_like(number, like)
    witness = _same_dtype(tracer, like)
    return settle_dtype(number) if witness is None else adapt_like(number, witness)


def any_like(tracer: Tracer, like: Tensor) -> Tensor:
    """Some value of the type of ``like``, and of its shape as far as that can be had here."""
    known = like.type
    if isinstance(known, SequenceType) and isinstance(known.element, TensorType):
        return apply("SequenceEmpty", dtype=known.element.dtype)
    if like.element is None:
        witness = _same_dtype(tracer, like)
        if witness is None:
            raise Refusal(
                "a value that only some paths compute must have a known dtype",
                "Give the script's inputs types, or set the variable before the branch or loop.",
            )
        return witness
    return _zeros(tracer, like.element, like.dims or ()).of_kind(like.kind)


def no_rows(tracer: Tracer, like: Tensor, axis: int = 0, *, is_row: bool = False) -> Tensor:
    """An empty stack. ``like`` is a stack along ``axis``, or one row of it."""
    if like.element is None or like.dims is None:
        raise Refusal(
            "a stack that may be empty needs rows of a known dtype and rank",
            "Give the script's inputs types and shapes.",
        )
    dims = list(like.dims)
    position = axis % (len(dims) + is_row)
    dims[position : position + (not is_row)] = [0]
    return _zeros(tracer, like.element, tuple(dims)).of_kind(like.kind)


def _zeros(tracer: Tracer, element: ir.DataType, dims: tuple[object, ...]) -> Tensor:
    """Make zeros of this shape, with 0 for each size that only the missing work could tell."""
    sizes = [compute_size(tracer, size) for size in dims]  # type: ignore[arg-type]
    return zeros(element, [0 if size is None else size for size in sizes])
