"""NumPy's basic indexing, and one index tensor."""

from __future__ import annotations

from typing import Any

import numpy as np
import onnx_ir as ir

from onnxscript_ext.errors import Refusal, TypeMismatch
from onnxscript_ext.shapes.types import SequenceType
from onnxscript_ext.tensors.known import number_if_known
from onnxscript_ext.tensors.operands import BOOL, INT64, cast, is_float, operand, settle_dtype
from onnxscript_ext.tensors.operators import apply
from onnxscript_ext.tensors.sizes import Number, integer
from onnxscript_ext.tensors.tensor import Kind, Tensor

_FIRST, _LAST = -(2**63), 2**63 - 1


def subscript(tensor: Tensor, index: Any) -> Any:
    """``tensor[index]``."""
    if isinstance(tensor.type, SequenceType):
        return apply("SequenceAt", tensor, integer(index, "the index of a sequence"))
    items = [_checked(item) for item in (index if isinstance(index, tuple) else (index,))]
    _check_index_tensors(items)
    items = _without_ellipsis(tensor, items)

    # Scalars go first, so that the rest works on less. After `...` axes count from the end.
    result = tensor.of_kind(Kind.TENSOR)
    slices: list[tuple[int, slice]] = []
    gathers: list[tuple[int, Tensor]] = []
    axis = 0
    from_end = False
    for position, item in enumerate(items):
        later = items[position + 1 :]
        here = -1 - sum(other is not None for other in later) if from_end else axis
        if item is ...:
            from_end = True
        elif _is_scalar(item):
            _check_bounds(result, here, item)
            result = apply("Gather", result, item, axis=here)
        else:
            final = -1 - sum(not _is_scalar(other) for other in later) if from_end else axis
            if item is None:
                result = apply("Unsqueeze", result, [here])
            elif isinstance(item, slice):
                slices.append((final, item))
            else:
                gathers.append((final, item))
            axis += 1
    result = _sliced(result, slices)
    # In this order, the axes that a Gather adds or removes move none of those still to come.
    for axis, item in sorted(gathers, key=lambda pair: (pair[0] < 0, -abs(pair[0]))):
        result = _selected(result, axis, item)
    return number_if_known(result.of_kind(tensor.kind))


def _checked(item: Any) -> Any:
    """An item of an index as None, ``...``, a slice, an int or a tensor."""
    if item is None or item is ... or isinstance(item, slice):
        return item
    if isinstance(item, int | np.integer) and not isinstance(item, bool):
        return int(item)
    tensor = operand(item)
    is_mask = tensor.element == BOOL and tensor.dims is not None and len(tensor.dims) == 1
    if is_float(tensor.element) or (tensor.element == BOOL and not is_mask):
        raise TypeMismatch(
            f"an index must hold integers or be a mask for one axis, but is {tensor.type}",
            "For a mask of the same shape as X, write op.Compress(X, op.Reshape(mask, [-1]))."
            if tensor.element == BOOL
            else "Compute it from integers, with // in place of /.",
        )
    usable = tensor.element in (None, BOOL, INT64, ir.DataType.INT32)
    return settle_dtype(tensor) if usable else cast(tensor, INT64)


def _is_scalar(item: Any) -> bool:
    return isinstance(item, int) or (isinstance(item, Tensor) and item.dims == ())


def _check_index_tensors(items: list[Any]) -> None:
    """Refuse where NumPy and onnxscript would lay the result out differently."""
    arrays = [at for at, item in enumerate(items) if isinstance(item, Tensor) and item.dims]
    if len(arrays) > 1:
        raise Refusal(
            "NumPy pairs up the elements of two index tensors, and onnxscript takes all pairs",
            "For NumPy's X[I, J], write op.GatherND(X, stack([I, J], -1)).",
            "For all pairs, write X[:, J][I].",
        )
    picks = [at for at, item in enumerate(items) if at in arrays or _is_scalar(item)]
    apart = bool(arrays) and picks[-1] - picks[0] >= len(picks)
    if apart and not all(map(_is_scalar, items[: arrays[0]])):
        raise Refusal(
            "with a slice between an integer and an index tensor, NumPy moves the tensor's axes "
            "to the front, and onnxscript does not",
            "Index in two steps: X[0][:, I] keeps the axes in their order.",
            "For NumPy's order, move the axes of I to the front of that, with op.Transpose.",
        )


def _without_ellipsis(tensor: Tensor, items: list[Any]) -> list[Any]:
    """The items with ``...`` spelt out, if the rank allows."""
    dots = [at for at, item in enumerate(items) if item is ...]
    if len(dots) > 1:
        raise Refusal("an index can have only one `...`")
    if tensor.dims is None:
        return items
    spare = len(tensor.dims) - sum(item is not None and item is not ... for item in items)
    if spare < 0:
        raise TypeMismatch(f"too many indices for {tensor.type}")
    return [*items[: dots[0]], *[slice(None)] * spare, *items[dots[0] + 1 :]] if dots else items


def _check_bounds(tensor: Tensor, axis: int, index: Any) -> None:
    size = tensor.dims[axis] if tensor.dims else None
    if isinstance(index, int) and isinstance(size, int) and not -size <= index < size:
        raise TypeMismatch(f"the index {index} is out of bounds for an axis of size {size}")


def _selected(tensor: Tensor, axis: int, index: Tensor) -> Tensor:
    if index.element != BOOL:
        return apply("Gather", tensor, index, axis=axis)
    sizes = (tensor.dims[axis] if tensor.dims else None, index.dims and index.dims[0])
    if all(isinstance(size, int) for size in sizes) and sizes[0] != sizes[1]:
        raise TypeMismatch(f"a mask of {sizes[1]} elements is used on an axis of size {sizes[0]}")
    return apply("Compress", tensor, index, axis=axis)


def _sliced(tensor: Tensor, slices: list[tuple[int, slice]]) -> Tensor:
    """Apply the slices, with one Slice for all the axes where their bounds allow."""
    columns: list[tuple[Number, Number, int, Number]] = []
    for axis, item in slices:
        start, stop, step = (
            None if bound is None else _bound(bound) for bound in (item.start, item.stop, item.step)
        )
        if isinstance(step, Tensor):
            tensor = _sliced_either_way(tensor, axis, start, stop, step)
        elif step == 0:
            raise Refusal("the step of a slice cannot be zero")
        elif step is None or step > 0:
            if start is not None or stop is not None or step not in (None, 1):
                columns.append((_or(start, 0), _or(stop, _LAST), axis, step or 1))
        elif all(
            bound is None or (isinstance(bound, int) and -1 <= bound < 2**31 - 1)
            for bound in (start, stop)
        ):
            columns.append((_or(start, -1), _or(stop, _FIRST), axis, step))
        else:
            tensor = _sliced_backwards(tensor, axis, start, stop, step)
    if not columns:
        return tensor
    starts, stops, axes, steps = map(list, zip(*columns, strict=True))
    return apply("Slice", tensor, starts, stops, axes, None if set(steps) == {1} else steps)


def _bound(value: Any) -> Number:
    bound = integer(value, "the bound of a slice")
    return bound if isinstance(bound, Tensor) else max(-_LAST, min(bound, _LAST))


def _or(bound: Number | None, default: int) -> Number:
    return default if bound is None else bound


def _sliced_backwards(
    tensor: Tensor, axis: int, start: Number | None, stop: Number | None, step: Number
) -> Tensor:
    """Slice forwards through the reversed axis.

    Going backwards from a start before the first element, Slice keeps that element and NumPy
    does not.
    """
    flipped = apply("Slice", tensor, [-1], [_FIRST], [axis], [-1])
    first, last = 0 if start is None else -1 - start, _LAST if stop is None else -1 - stop
    return apply("Slice", flipped, [first], [last], [axis], [-step])


def _sliced_either_way(
    tensor: Tensor, axis: int, start: Number | None, stop: Number | None, step: Tensor
) -> Tensor:
    def forwards() -> Tensor:
        return apply("Slice", tensor, [_or(start, 0)], [_or(stop, _LAST)], [axis], [step])

    def backwards() -> Tensor:
        return _sliced_backwards(tensor, axis, start, stop, step)

    return apply("If", step > 0, then_branch=forwards, else_branch=backwards)
