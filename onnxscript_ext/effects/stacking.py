"""Stacking the items of a list."""

from __future__ import annotations

from typing import Any

from onnxscript_ext.effects.collected import ESCAPED, StackedItems, TrackedList
from onnxscript_ext.errors import Refusal, TypeMismatch
from onnxscript_ext.tensors.operands import operand, unify
from onnxscript_ext.tensors.operators import apply
from onnxscript_ext.tensors.tensor import Concrete, Kind, Tensor


def stack_list(values: Any, axis: int) -> Tensor:
    """The items of any iterable along a new axis, with the kind that they have in common."""
    if not isinstance(values, TrackedList):
        return stacked(list(values), axis)
    values.note_read()
    if not values.raw() and values.when_empty is not None:
        return stacked([StackedItems(values.when_empty)], axis)
    return stacked(values.raw(), axis)


def stacked(items: list[Any], axis: int) -> Tensor:
    """Items, and runs of them, along a new axis."""
    if not items:
        raise Refusal("there is nothing to stack, so the result would have no shape")
    is_run = [isinstance(item, StackedItems) for item in items]
    if any(item.rows is None for item in items if isinstance(item, StackedItems)):
        raise Refusal(*ESCAPED)
    given = [operand(item.rows if isinstance(item, StackedItems) else item) for item in items]
    tensors, kind = unify(given)
    _check_alike(tensors, is_run)
    if not any(is_run):
        return _concat([_with_axis(tensor, axis) for tensor in tensors], axis).of_kind(kind)
    parts = [t if run else _with_axis(t, 0) for t, run in zip(tensors, is_run, strict=True)]
    return move_axis(_concat(parts, 0), 0, axis).of_kind(kind)


def _with_axis(tensor: Tensor, axis: int) -> Tensor:
    if axis == 0 and isinstance(tensor, Concrete) and isinstance(tensor.source, int | float):
        return Concrete(tensor.value[None], source=[tensor.source])
    return apply("Unsqueeze", tensor, [axis])


def _concat(parts: list[Tensor], axis: int) -> Tensor:
    return parts[0] if len(parts) == 1 else apply("Concat", *parts, axis=axis)


def _check_alike(tensors: list[Tensor], is_run: list[bool]) -> None:
    """onnxruntime's Concat would let an empty tensor of another shape pass."""
    shapes = [t.dims[run:] for t, run in zip(tensors, is_run, strict=True) if t.dims is not None]
    for shape in shapes[1:]:
        pairs = zip(shape, shapes[0], strict=False)
        differ = any(isinstance(a, int) and isinstance(b, int) and a != b for a, b in pairs)
        if differ or len(shape) != len(shapes[0]):
            first, other = (f"[{','.join(map(str, s))}]" for s in (shapes[0], shape))
            raise TypeMismatch(f"items of the shapes {first} and {other} cannot be stacked")


def move_axis(tensor: Tensor, source: int, target: int) -> Tensor:
    """The tensor with one axis in another place."""
    if source == target:
        return tensor
    if tensor.dims is None:
        raise Refusal(f"the axis {source or target} needs the rank, which is unknown here")
    rank = len(tensor.dims)
    if not -rank <= (source or target) < rank:
        raise TypeMismatch(f"{tensor.type} has no axis {source or target}")
    order = list(range(rank))
    order.insert(target % rank, order.pop(source))
    return apply("Transpose", tensor.of_kind(Kind.TENSOR), perm=order).of_kind(tensor.kind)
