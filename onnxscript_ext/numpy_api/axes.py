"""The ``axis`` arguments of NumPy's functions."""

from __future__ import annotations

import operator
from typing import Any

from onnxscript_ext.errors import Refusal, TypeMismatch
from onnxscript_ext.tensors.tensor import Tensor


def known_rank(tensor: Tensor) -> int:
    """The number of axes, which must be known at conversion."""
    if tensor.dims is None:
        raise Refusal(
            "this NumPy function needs to know how many axes a tensor has",
            'Give the script\'s inputs shapes, such as FLOAT["N", "M"].',
        )
    return len(tensor.dims)


def normal_axis(axis: Any, rank: int) -> int:
    """One axis, counted from the front."""
    index = operator.index(axis)
    if not -rank <= index < rank:
        raise TypeMismatch(f"axis {index} is out of bounds for a tensor of rank {rank}")
    return index % rank


def normal_axes(axis: Any, rank: int) -> tuple[int, ...]:
    """An axis, several, or None for all, counted from the front and in the order given."""
    if axis is None:
        return tuple(range(rank))
    if rank == 0 and isinstance(axis, int) and axis in (0, -1):
        return ()  # NumPy's reductions allow these for a scalar.
    given = axis if isinstance(axis, tuple | list | range) else (axis,)
    axes = tuple(normal_axis(item, rank) for item in given)
    if len(set(axes)) < len(axes):
        raise TypeMismatch(f"an axis is repeated in {axis}")
    return axes
