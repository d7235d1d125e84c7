"""Saving a value whose shape changes from step to step of a loop.

The loop collects the numbers in a sequence, and stacks the shapes. Straight after it the sequence
is joined into one vector, so that a loop around it has only tensors to save.
"""

from __future__ import annotations

from onnxscript_ext.numpy_api.layout import flattened
from onnxscript_ext.shapes.types import TensorType
from onnxscript_ext.tensors.axes import reshape
from onnxscript_ext.tensors.engines.tracer import current_tracer
from onnxscript_ext.tensors.operators import apply
from onnxscript_ext.tensors.sizes import compute_size, zeros
from onnxscript_ext.tensors.tensor import Tensor


def no_items(known: TensorType) -> Tensor:
    """The sequence before the first step. An empty item lets it be joined after no steps."""
    assert known.dtype is not None
    return apply("SequenceConstruct", zeros(known.dtype, [0]))


def with_item(items: Tensor, item: Tensor) -> Tensor:
    """The sequence after a step."""
    return apply("SequenceInsert", items, flattened(item))


def extent_of(item: Tensor) -> Tensor:
    """The row that a step stacks: the item's number of elements, and then its shape."""
    return apply("Concat", flattened(apply("Size", item)), apply("Shape", item), axis=0)


def with_ends(extents: Tensor) -> Tensor:
    """The stacked extents, each with the place where its item ends in front of it."""
    return apply("Concat", apply("CumSum", extents[:, :1], 0), extents, axis=1)


def item_of(numbers: Tensor, extent: Tensor, known: TensorType) -> Tensor:
    """One step's item, from the joined sequence and a row of `with_ends`."""
    end = extent[:1]
    part = apply("Slice", numbers, end - extent[1:2], end)
    sizes = [compute_size(current_tracer(), size) for size in known.shape or ()]
    shape = [extent[2 + axis] if size is None else size for axis, size in enumerate(sizes)]
    return reshape(part, shape)
