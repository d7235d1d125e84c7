"""NumPy's indexing: integers, slices, new axes, index tensors and masks."""

from __future__ import annotations

import functools
from typing import Any

import numpy as np
import onnx_ir as ir

from onnxscript_ext.errors import Refusal, TypeMismatch
from onnxscript_ext.shapes.types import SequenceType
from onnxscript_ext.tensors.known import number_if_known
from onnxscript_ext.tensors.operands import BOOL, INT64, cast, is_float, operand, settle_dtype
from onnxscript_ext.tensors.operators import apply
from onnxscript_ext.tensors.sizes import Number, integer, size_of
from onnxscript_ext.tensors.tensor import Kind, Tensor

_FIRST, _LAST = -(2**63), 2**63 - 1


def subscript(tensor: Tensor, index: Any) -> Any:
    """``tensor[index]``."""
    if isinstance(tensor.type, SequenceType):
        return apply("SequenceAt", tensor, integer(index, "the index of a sequence"))
    items = index_items(index)
    pick = _along_each_axis if is_separable(items) else _jointly
    return number_if_known(pick(tensor.of_kind(Kind.TENSOR), items).of_kind(tensor.kind))


def index_items(index: Any) -> list[Any]:
    """The items of an index, each as None, ``...``, a slice, an int or a tensor."""
    return [_checked(item) for item in (index if isinstance(index, tuple) else (index,))]


def is_separable(items: list[Any]) -> bool:
    """Whether each item works on one axis by itself, and leaves the axes in their order."""
    arrays = [at for at, item in enumerate(items) if _is_array(item)]
    if len(arrays) != 1:
        return not arrays
    stays = not _are_apart(items) or all(map(is_scalar, items[: arrays[0]]))
    return stays and _axes_used(items[arrays[0]]) == 1


def _along_each_axis(result: Tensor, items: list[Any]) -> Tensor:
    items = without_ellipsis(result, items)
    # Scalars go first, so that the rest works on less. After `...` axes count from the end.
    slices: list[tuple[int, slice]] = []
    gathers: list[tuple[int, Tensor]] = []
    axis = 0
    from_end = False
    for position, item in enumerate(items):
        later = items[position + 1 :]
        here = -1 - sum(other is not None for other in later) if from_end else axis
        if item is ...:
            from_end = True
        elif is_scalar(item):
            check_bounds(result, here, item)
            result = apply("Gather", result, item, axis=here)
        else:
            final = -1 - sum(not is_scalar(other) for other in later) if from_end else axis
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
    return result


def _jointly(tensor: Tensor, items: list[Any]) -> Tensor:
    """Index by tensors that are broadcast together, and give one position on each of their axes."""
    if tensor.dims is None or any(isinstance(i, Tensor) and i.dims is None for i in items):
        raise Refusal(
            "this index needs to know how many axes each tensor has",
            'Give the script\'s inputs shapes, such as FLOAT["N", "M"].',
        )
    basic: list[Any] = []
    arrays: list[tuple[int, Tensor]] = []
    for item in without_ellipsis(tensor, items):
        if _is_array(item):
            axis = sum(not is_scalar(earlier) for earlier in basic)
            arrays.append((axis, item if item.dims else apply("Unsqueeze", item, [0])))
            basic += [slice(None)] * _axes_used(item) or [None]
        else:
            basic.append(item)
    tensor = _along_each_axis(tensor, basic)
    axes = [first + k for first, item in arrays for k in range(_axes_used(item))]
    others = [axis for axis in range(len(tensor.dims or ())) if axis not in axes]
    positions = _joined([_positions(tensor, axis, item) for axis, item in arrays])
    picked = apply("GatherND", _permuted(tensor, axes + others), positions)
    new, before = len(positions.dims or ()) - 1, 0 if _are_apart(items) else axes[0]
    rest = range(new + before, new + len(others))
    return _permuted(picked, [*range(new, new + before), *range(new), *rest])


def _positions(tensor: Tensor, axis: int, index: Tensor) -> Tensor:
    """What an index picks, with the coordinates of each position along a last axis."""
    if index.element != BOOL:
        return apply("Unsqueeze", cast(index, INT64), [-1])
    return apply("Transpose", apply("NonZero", checked_mask(tensor, axis, index)))


def _joined(columns: list[Tensor]) -> Tensor:
    """Positions, broadcast along all axes but the last and joined along that."""
    if len(columns) == 1:
        return columns[0]
    shapes = {(column.dims or ())[:-1] for column in columns}
    if len(shapes) > 1 or any(None in shape for shape in shapes):
        firsts = [c if (c.dims or ())[-1] == 1 else _sliced(c, [(-1, slice(1))]) for c in columns]
        shape = apply("Shape", functools.reduce(functools.partial(apply, "Add"), firsts))
        columns = [apply("Expand", column, shape) for column in columns]
    return apply("Concat", *columns, axis=-1)


def _permuted(tensor: Tensor, order: list[int]) -> Tensor:
    return tensor if order == sorted(order) else apply("Transpose", tensor, perm=order)


def _checked(item: Any) -> Any:
    if item is None or item is ... or isinstance(item, slice):
        return item
    if isinstance(item, int | np.integer) and not isinstance(item, bool):
        return int(item)
    tensor = operand(item)
    if is_float(tensor.element):
        raise TypeMismatch(
            f"an index must hold integers or be a mask, but is {tensor.type}",
            "Compute it from integers, with // in place of /.",
        )
    if tensor.element == BOOL and tensor.dims is None:
        raise Refusal("the number of axes of this mask is not known", "Give the inputs shapes.")
    usable = tensor.element in (None, BOOL, INT64, ir.DataType.INT32)
    return settle_dtype(tensor) if usable else cast(tensor, INT64)


def is_scalar(item: Any) -> bool:
    """Whether an item of an index is one integer."""
    is_tensor = isinstance(item, Tensor)
    return (item.dims == () and item.element != BOOL) if is_tensor else isinstance(item, int)


def _is_array(item: Any) -> bool:
    return isinstance(item, Tensor) and item.dims is not None and not is_scalar(item)


def _axes_used(item: Any) -> int:
    if isinstance(item, Tensor) and item.element == BOOL:
        return len(item.dims or ())
    return int(item is not None and item is not ...)


def _are_apart(items: list[Any]) -> bool:
    """Whether something stands between the tensors and integers, so that their axes go first."""
    picks = [at for at, item in enumerate(items) if _is_array(item) or is_scalar(item)]
    return picks[-1] - picks[0] >= len(picks)


def without_ellipsis(tensor: Tensor, items: list[Any]) -> list[Any]:
    """The items with ``...`` spelt out, if the rank allows."""
    dots = [at for at, item in enumerate(items) if item is ...]
    if len(dots) > 1:
        raise Refusal("an index can have only one `...`")
    if tensor.dims is None:
        return items
    spare = len(tensor.dims) - sum(map(_axes_used, items))
    if spare < 0:
        raise TypeMismatch(f"too many indices for {tensor.type}")
    return [*items[: dots[0]], *[slice(None)] * spare, *items[dots[0] + 1 :]] if dots else items


def check_bounds(tensor: Tensor, axis: int, index: Any) -> None:
    """Refuse an integer that is known to lie outside the axis."""
    size = tensor.dims[axis] if tensor.dims else None
    if isinstance(index, int) and isinstance(size, int) and not -size <= index < size:
        raise TypeMismatch(f"the index {index} is out of bounds for an axis of size {size}")


def _selected(tensor: Tensor, axis: int, index: Tensor) -> Tensor:
    if index.element != BOOL:
        return apply("Gather", tensor, index, axis=axis)
    return apply("Compress", tensor, checked_mask(tensor, axis, index), axis=axis)


def checked_mask(tensor: Tensor, axis: int, mask: Tensor) -> Tensor:
    """The mask, if it fits the axes from this one on."""
    for place, given in enumerate(mask.dims or ()):
        size = None if tensor.dims is None else tensor.dims[axis + place]
        if isinstance(given, int) and isinstance(size, int) and given != size:
            raise TypeMismatch(f"a mask of {given} elements is used on an axis of size {size}")
        if given is None or given != size:
            mask = failing_if(size_of(mask, place) != size_of(tensor, axis + place), mask)
    return mask


def failing_if(is_wrong: Any, tensor: Tensor) -> Tensor:
    """The tensor, through a Gather that is out of bounds if the run finds the condition true."""
    if is_wrong is False:
        return tensor
    row = apply("Unsqueeze", tensor, [0])
    return apply("Gather", row, cast(operand(is_wrong), INT64)).of_kind(tensor.kind)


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
