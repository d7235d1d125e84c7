"""The rows of a tensor: their type, and replacing them.

A row is a slice along any one axis, without that axis.
"""

from __future__ import annotations

from typing import NamedTuple

import onnx_ir as ir

from onnxscript_ext.shapes.types import TensorType
from onnxscript_ext.tensors.engines.eager import engine
from onnxscript_ext.tensors.operands import INT64, cast, operand
from onnxscript_ext.tensors.operators import apply
from onnxscript_ext.tensors.sizes import Number
from onnxscript_ext.tensors.tensor import Kind, Tensor, Traced


class RowWrite(NamedTuple):
    """The arguments of one call of `with_row`."""

    table: Tensor
    axis: int
    position: Number
    row: Tensor


class RowWrites(dict[ir.Value, RowWrite]):
    """How each result of `with_row` was made, so that a loop can carry rows in its place."""


def with_row(table: Tensor, axis: int, position: Number, row: Tensor) -> Tensor:
    """The table with one row replaced by another of the same shape and dtype."""
    table, row = table.of_kind(Kind.TENSOR), row.of_kind(Kind.TENSOR)
    index = cast(operand([position]), INT64)
    if axis == 0:
        result = apply("ScatterND", table, index, row)
    else:
        result = with_rows(table, axis, index, apply("Unsqueeze", row, [axis]))
    if isinstance(result, Traced):
        engine().state(RowWrites)[result.ir_value] = RowWrite(table, axis, position, row)
    return result


def with_rows(table: Tensor, axis: int, positions: Tensor, rows: Tensor) -> Tensor:
    """The table with the rows at a vector of positions replaced. Of two for one place, the last.

    onnxruntime's ScatterND would share the rows out among threads, and keep either.
    """
    rank = len(table.dims or ())
    if rank > 1:
        column = apply("Unsqueeze", positions, [k for k in range(rank) if k != axis])
        positions = apply("Expand", column, apply("Shape", rows))
    return apply("ScatterElements", table, positions, rows, axis=axis)


def row_type(tensor: Tensor, axis: int = 0) -> TensorType:
    """The type of a tensor's rows along an axis."""
    dims = tensor.dims
    row = dims and tuple(size for k, size in enumerate(dims) if k != axis % len(dims))
    return TensorType(tensor.element, row)
