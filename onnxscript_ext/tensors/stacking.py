"""Stacking tensors along a new axis, and moving an axis."""

from __future__ import annotations

from collections.abc import Container

from onnxscript_ext.errors import Refusal, TypeMismatch
from onnxscript_ext.tensors.opsets import apply_settled
from onnxscript_ext.tensors.tensor import Concrete, Kind, Tensor


def stack_tensors(tensors: list[Tensor], axis: int, runs: Container[int] = ()) -> Tensor:
    """Stack tensors of one settled dtype along a new axis.

    The tensors at the positions in ``runs`` each hold several items, along their first axis.
    """
    is_run = [position in runs for position in range(len(tensors))]
    _check_alike(tensors, is_run)
    if not any(is_run):
        return _concat([_with_axis(tensor, axis) for tensor in tensors], axis)
    parts = [t if run else _with_axis(t, 0) for t, run in zip(tensors, is_run, strict=True)]
    return move_axis(_concat(parts, 0), 0, axis)


def _with_axis(tensor: Tensor, axis: int) -> Tensor:
    if axis == 0 and isinstance(tensor, Concrete) and isinstance(tensor.source, int | float):
        return Concrete(tensor.value[None], source=[tensor.source])
    return apply_settled("Unsqueeze", tensor, [axis])


def _concat(parts: list[Tensor], axis: int) -> Tensor:
    return parts[0] if len(parts) == 1 else apply_settled("Concat", *parts, axis=axis)


def _check_alike(tensors: list[Tensor], is_run: list[bool]) -> None:
    """Refuse items of two shapes. onnxruntime's Concat would let an empty one pass."""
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
    for axis in (source or target, target):
        if not -rank <= axis < rank:
            raise TypeMismatch(f"{tensor.type} has no axis {axis}")
    if source % rank == target % rank:
        return tensor
    order = list(range(rank))
    order.insert(target % rank, order.pop(source))
    moved = apply_settled("Transpose", tensor.of_kind(Kind.TENSOR), perm=order)
    return moved.of_kind(tensor.kind)
