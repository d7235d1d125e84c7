"""Moving the elements of tensors about with few nodes: what the families of functions share.

These take tensors whose dtypes are settled, and axes counted from the front. A size may be known
only at run time. What would change nothing makes no node, and gives the tensor itself.
"""

from __future__ import annotations

import functools
import math
from collections.abc import Callable, Iterable, Sequence
from typing import Any

import numpy as np

from onnxscript_ext.dims.algebra import Dim, less_equal, product
from onnxscript_ext.errors import TypeMismatch
from onnxscript_ext.graphs.constants import TO_THE_END
from onnxscript_ext.numpy_api.axes import known_rank, normal_axis
from onnxscript_ext.numpy_api.promotion import as_array
from onnxscript_ext.shapes.types import as_tensor
from onnxscript_ext.tensors.axes import reshape_to_parts, unsqueeze
from onnxscript_ext.tensors.known import python_length
from onnxscript_ext.tensors.operands import INT64, cast, is_float
from onnxscript_ext.tensors.operators import apply
from onnxscript_ext.tensors.run_time_shape import RunTimeShape
from onnxscript_ext.tensors.sizes import Number, integer, size_of
from onnxscript_ext.tensors.tensor import Concrete, Tensor
from onnxscript_ext.tensors.views import as_rearranged_view

_MOST_LISTED_POSITIONS = 64


def dims_of(x: Tensor) -> tuple[Any, ...]:
    """The inferred shape, whose rank must be known."""
    known_rank(x)
    return x.dims or ()


def inferred(size: Number) -> Dim | None:
    """The formula for a size, if inference has one."""
    if isinstance(size, int):
        return size
    data = as_tensor(size.type).data
    return data[0] if data else None


def is_at_least(size: Number, least: int) -> bool:
    """Whether inference proves as much."""
    formula = inferred(size)
    return formula is not None and less_equal(least, formula) is True


def differ(a: Any, b: Any) -> bool:
    """Whether two sizes are known at conversion, and are not the same."""
    return isinstance(a, int) and isinstance(b, int) and a != b


def integers(value: Any, role: str) -> list[Number]:
    """An argument such as a shape, which is one integer or several."""
    if isinstance(value, RunTimeShape):
        value = value.sizes
    if isinstance(value, Tensor) and value.dims:
        value = [value[k] for k in range(python_length(size_of(value, 0)))]
    is_several = isinstance(value, list | tuple | range) or bool(getattr(value, "ndim", 0))
    return [integer(item, role) for item in (value if is_several else [value])]


def counts(value: Any, role: str) -> list[Number]:
    """As `integers`, where none may be negative."""
    found = integers(value, role)
    if any(isinstance(count, int) and count < 0 for count in found):
        raise TypeMismatch(f"{role} cannot be negative")
    return found


def as_indices(value: Any, role: str) -> Tensor:
    """An argument that must hold integers, as INT64."""
    tensor = as_array(value)
    if is_float(tensor.element):
        raise TypeMismatch(f"{role} must hold integers, but is {tensor.type}")
    return cast(tensor, INT64)


def along(a: Any, axis: Any) -> tuple[Tensor, int]:
    """An argument and its axis. With an axis of None it is flattened."""
    x = as_array(a)
    return (flattened(x), 0) if axis is None else (x, normal_axis(axis, known_rank(x)))


def positions(count: Number) -> Tensor:
    """``np.arange(count)``."""
    if isinstance(count, int) and count <= _MOST_LISTED_POSITIONS:
        return Concrete(np.arange(count, dtype=np.int64))
    return apply("Range", 0, count, 1)


def reshaped(x: Tensor, sizes: Sequence[Number]) -> Tensor:
    """``x.reshape(sizes)``, with a constant for the shape wherever one can say it."""
    wanted, dims = [inferred(size) for size in sizes], x.dims
    if dims is not None and None not in wanted and tuple(wanted) == dims:
        return x
    if 0 not in wanted:
        kept = [size is not None and size == dim for size, dim in zip(wanted, dims or ())]  # noqa: B905
        open_axes = [axis for axis, size in enumerate(wanted) if not isinstance(size, int)]
        listed = [size if isinstance(size, int) else 0 for size in wanted]
        if all(axis < len(kept) and kept[axis] for axis in open_axes):
            return apply("Reshape", x, listed)  # To Reshape, 0 is the size that the axis has.
        is_determined = len(open_axes) == 1 and dims and None not in (*dims, *wanted)
        if is_determined and product(dims or ()) == product(s for s in wanted if s is not None):
            return apply("Reshape", x, [size or -1 for size in listed])
    return reshape_to_parts(x, [as_array(list(sizes))])


def flattened(x: Tensor) -> Tensor:
    """``x.ravel()``."""
    return x if x.dims is not None and len(x.dims) == 1 else apply("Reshape", x, [-1])


def merged(x: Tensor, lengths: Iterable[int]) -> Tensor:
    """The tensor with each run of axes, of these lengths, made into one axis."""
    shape, sizes = list(x.shape), []
    for length in lengths:
        run, shape = shape[:length], shape[length:]
        sizes.append(math.prod(run[1:], start=run[0]) if run else 1)
    return flattened(x) if len(sizes) == 1 else reshaped(x, sizes)


def transposed(x: Tensor, order: Iterable[int]) -> Tensor:
    """``x.transpose(order)``."""
    listed = list(order)
    return x if listed == sorted(listed) else apply("Transpose", x, perm=listed)


def moved_last(x: Tensor, axes: Sequence[int]) -> Tensor:
    """The tensor with these axes at the end, in this order."""
    return transposed(x, [*(axis for axis in range(known_rank(x)) if axis not in axes), *axes])


def matrix_transposed(x: Tensor) -> Tensor:
    """``x.mT``."""
    return moved_last(x, [matrix_rank(x) - 2])


def matrix_rank(x: Tensor) -> int:
    """The number of axes of a matrix, or of a stack of them."""
    if known_rank(x) < 2:
        raise TypeMismatch(f"a matrix or a stack of matrices is needed, but this is {x.type}")
    return known_rank(x)


def with_rank(x: Tensor, rank: int) -> Tensor:
    """The tensor with axes of size 1 in front, until it has this many."""
    return unsqueeze(x, range(rank - known_rank(x)))


def expanded(x: Tensor, sizes: Sequence[Number]) -> Tensor:
    """``np.broadcast_to(x, sizes)``."""
    dims, wanted = dims_of(x), [inferred(size) for size in sizes]
    pairs = list(zip(dims, wanted[max(len(wanted) - len(dims), 0) :], strict=False))
    if len(dims) > len(sizes) or any(dim != 1 and differ(dim, size) for dim, size in pairs):
        shown = ",".join("?" if size is None else str(size) for size in wanted)
        raise TypeMismatch(f"{x.type} cannot be broadcast to the shape [{shown}]")
    kept = [dim is not None and dim == size for dim, size in pairs]
    if len(dims) == len(sizes) and all(kept):
        return x
    kept = [False] * (len(sizes) - len(dims)) + kept
    return apply("Expand", x, [1 if same else n for n, same in zip(sizes, kept, strict=True)])


def sliced(x: Tensor, axis: int, start: Number, stop: Number = TO_THE_END) -> Tensor:
    """``x[start:stop]`` along an axis."""
    return apply("Slice", x, [start], [stop], [axis])


def flipped(x: Tensor, axes: Sequence[int]) -> Tensor:
    """``x[::-1]`` along each of these axes."""
    backwards = [-1] * len(axes)
    if not axes:
        return x
    return apply("Slice", x, backwards, [-TO_THE_END] * len(axes), list(axes), backwards)


def taken(x: Tensor, index: Any, axis: int = 0) -> Tensor:
    """``np.take(x, index, axis)``."""
    return apply("Gather", x, index, axis=axis)


def joined(parts: Sequence[Tensor], axis: int) -> Tensor:
    """``np.concatenate(parts, axis)``. onnxruntime alone would let an empty misfit pass."""
    first = parts[0].dims
    for part in parts[1:]:
        if first is None or part.dims is None:
            continue
        pairs = enumerate(zip(first, part.dims, strict=False))
        if len(first) != len(part.dims) or any(k != axis and differ(*p) for k, p in pairs):
            raise TypeMismatch(
                f"{parts[0].type} and {part.type} cannot be joined along axis {axis}"
            )
    return parts[0] if len(parts) == 1 else apply("Concat", *parts, axis=axis)


def gives_views(implementation: Callable[..., Any]) -> Callable[..., Any]:
    """Mark a function whose results NumPy may make as views of its first argument."""

    @functools.wraps(implementation)
    def call(*args: Any, **kwargs: Any) -> Any:
        whole = args[0] if args else kwargs[implementation.__code__.co_varnames[0]]
        return as_rearranged_view(implementation(*args, **kwargs), whole)

    return call
