"""NumPy's functions that give a tensor other axes. Their results are views in NumPy."""

from __future__ import annotations

import functools
import operator
from collections.abc import Callable
from typing import Any

import numpy as np

from onnxscript_ext.dims.algebra import less_equal
from onnxscript_ext.errors import Refusal, TypeMismatch
from onnxscript_ext.numpy_api import layout
from onnxscript_ext.numpy_api.axes import known_rank, normal_axes, normal_axis
from onnxscript_ext.numpy_api.kernels import kernel
from onnxscript_ext.numpy_api.layout import gives_views
from onnxscript_ext.numpy_api.promotion import as_array, as_operand
from onnxscript_ext.numpy_api.registry import implements
from onnxscript_ext.tensors.axes import reshape_to_parts, squeeze, unsqueeze
from onnxscript_ext.tensors.operands import operand
from onnxscript_ext.tensors.run_time_shape import RunTimeShape
from onnxscript_ext.tensors.sizes import Number, as_number, larger, size_of
from onnxscript_ext.tensors.stacking import move_axis
from onnxscript_ext.tensors.syntax.indexing import failing_if
from onnxscript_ext.tensors.tensor import Kind, Tensor, install_methods
from onnxscript_ext.tensors.views import as_copy, as_rearranged_view


@implements(np.shape)
def _shape(a: Any) -> Any:
    return operand(a).shape


@implements(np.ndim)
def _ndim(a: Any) -> Number:
    return operand(a).ndim


@implements(np.size)
def _size(a: Any, axis: int | None = None) -> Number:
    return operand(a).size if axis is None else size_of(operand(a), operator.index(axis))


@implements(np.reshape)
@gives_views
def _reshape(a: Any, shape: Any) -> Tensor:
    x = as_array(a)
    if isinstance(shape, RunTimeShape) or (isinstance(shape, Tensor) and shape.dims != ()):
        return reshape_to_parts(x, [layout.as_indices(shape, "a shape")])
    sizes = layout.integers(shape, "a size")
    return layout.reshaped(x, [max(n, -1) if isinstance(n, int) else n for n in sizes])


@implements(method="reshape")
def _reshape_method(a: Tensor, *shape: Any) -> Any:
    return _reshape(a, shape[0] if len(shape) == 1 else shape)


@implements(np.ravel, method="ravel")
@gives_views
def _ravel(a: Any) -> Tensor:
    return layout.flattened(as_array(a))


@implements(method="flatten")
def _flatten(a: Tensor) -> Tensor:
    return as_copy(layout.flattened(as_array(a)), a)


@implements(np.squeeze, method="squeeze")
@gives_views
def _squeeze(a: Any, axis: Any = None) -> Tensor:
    x = as_array(a)
    dims = layout.dims_of(x)
    if axis is not None:
        return squeeze(x, normal_axes(axis, len(dims)))
    if not all(isinstance(n, int) or (n is not None and less_equal(2, n)) for n in dims):
        raise Refusal(
            f"only the run shows which axes of {x.type} have size 1, and so the rank of `squeeze`",
            "Name the axes to drop, as in .squeeze(-1).",
        )
    return squeeze(x, [k for k, size in enumerate(dims) if size == 1])


@implements(np.expand_dims)
@gives_views
def _expand_dims(a: Any, axis: Any) -> Tensor:
    x, axes = as_array(a), axis if isinstance(axis, tuple | list) else (axis,)
    return unsqueeze(x, sorted(normal_axes(axes, known_rank(x) + len(axes))))


@implements(np.transpose)
@gives_views
def _transpose(a: Any, axes: Any = None) -> Tensor:
    x = as_array(a)
    rank = known_rank(x)
    order = range(rank)[::-1] if axes is None else normal_axes(layout.integers(axes, "axes"), rank)
    if len(order) != rank:
        raise TypeMismatch(f"the axes {axes} do not name each axis of {x.type}")
    return layout.transposed(x, order)


@implements(method="transpose")
def _transpose_method(a: Tensor, *axes: Any) -> Any:
    return _transpose(a, axes[0] if len(axes) == 1 else axes or None)


@implements(np.swapaxes, method="swapaxes")
@gives_views
def _swapaxes(a: Any, axis1: int, axis2: int) -> Tensor:
    x = as_array(a)
    order = list(range(known_rank(x)))
    first, second = (normal_axis(axis, len(order)) for axis in (axis1, axis2))
    order[first], order[second] = second, first
    return layout.transposed(x, order)


@implements(np.moveaxis)
@gives_views
def _moveaxis(a: Any, source: Any, destination: Any) -> Tensor:
    x = as_array(a)
    sources, targets = (normal_axes(axes, known_rank(x)) for axes in (source, destination))
    if len(sources) != len(targets):
        raise TypeMismatch("`source` and `destination` must name as many axes as each other")
    order = [axis for axis in range(known_rank(x)) if axis not in sources]
    for target, axis in sorted(zip(targets, sources, strict=True)):
        order.insert(target, axis)
    return layout.transposed(x, order)


@implements(np.matrix_transpose, np.linalg.matrix_transpose)
@gives_views
def _matrix_transpose(x: Any) -> Tensor:
    return layout.matrix_transposed(as_array(x))


install_methods({"mT": property(lambda self: np.matrix_transpose(self))})


@implements(np.flip)
@gives_views
def _flip(m: Any, axis: Any = None) -> Tensor:
    x = as_array(m)
    return layout.flipped(x, normal_axes(axis, known_rank(x)))


@implements(np.flipud)
def _flipud(m: Any) -> Any:
    return _flip(m, 0)


@implements(np.fliplr)
def _fliplr(m: Any) -> Any:
    return _flip(m, 1)


@implements(np.rot90)
@gives_views
def _rot90(m: Any, k: int = 1, axes: Any = (0, 1)) -> Any:
    x, turns = as_array(m), operator.index(k) % 4
    first, second = normal_axes(axes, known_rank(x))
    x = layout.flipped(x, [[], [second], [first, second], [first]][turns])
    return _swapaxes(x, first, second) if turns % 2 else x


@implements(np.broadcast_to)
@gives_views
def _broadcast_to(array: Any, shape: Any) -> Tensor:
    x, sizes = as_array(array), layout.counts(shape, "a size")
    for axis, dim in enumerate(layout.dims_of(x)[::-1][: len(sizes)], 1):
        size = sizes[-axis]
        is_settled = dim is not None and dim in (1, layout.inferred(size))
        if not (is_settled or layout.is_at_least(size, 2) or layout.differ(dim, size)):
            # Expand would keep a size where it is asked for 1.
            x = failing_if((size == 1) & (size_of(x, -axis) != 1), x)
    return layout.expanded(x, sizes)


@implements(np.broadcast_shapes)
def broadcast_shapes(*shapes: Any) -> tuple[Number, ...]:
    """The shape to which these broadcast."""
    listed = [layout.counts(shape, "a size") for shape in shapes]
    rank = max(map(len, listed), default=0)
    columns = zip(*([1] * (rank - len(sizes)) + sizes for sizes in listed), strict=True)
    return tuple(functools.reduce(_broadcast_size, column) for column in columns)


def _broadcast_size(a: Number, b: Number) -> Number:
    first, second = layout.inferred(a), layout.inferred(b)
    if first == 1 or second == 1 or (first is not None and first == second):
        return b if first == 1 else a
    if layout.differ(a, b):
        raise TypeMismatch(f"the sizes {a} and {b} cannot be broadcast together")
    fixed = [size for size in (a, b) if isinstance(size, int)]
    return fixed[0] if fixed else as_number(kernel("Where", as_array(a == 1), b, a))


def _each(arrays: tuple[Any, ...], change: Callable[[Tensor], Tensor]) -> tuple[Tensor, ...]:
    """A view of each argument, which keeps its own kind."""
    return tuple(
        as_rearranged_view(change(as_array(a)).of_kind(max(as_operand(a).kind, Kind.ARRAY)), a)
        for a in arrays
    )


@implements(np.broadcast_arrays)
def _broadcast_arrays(*args: Any) -> tuple[Tensor, ...]:
    shape = broadcast_shapes(*(as_operand(a).shape for a in args))
    return _each(args, lambda x: layout.expanded(x, shape))


def at_least(rank: int, x: Tensor) -> Tensor:
    """``np.atleast_1d(x)``, ``np.atleast_2d(x)`` or ``np.atleast_3d(x)``."""
    if rank < 3 or known_rank(x) >= 3:
        return layout.with_rank(x, rank)
    return unsqueeze(x, [*range(2 - known_rank(x)), 2])


def _register_at_least(function: Any, rank: int) -> None:
    @implements(function)
    def raise_ranks(*arys: Any) -> Any:
        results = _each(arys, functools.partial(at_least, rank))
        return results[0] if len(results) == 1 else results


for _rank, _function in enumerate((np.atleast_1d, np.atleast_2d, np.atleast_3d), 1):
    _register_at_least(_function, _rank)


@implements(np.lib.stride_tricks.sliding_window_view)
@gives_views
def _sliding_window_view(x: Any, window_shape: Any, axis: Any = None) -> Tensor:
    windows, widths = as_array(x), layout.counts(window_shape, "the size of a window")
    rank = known_rank(windows)
    given = range(rank) if axis is None else layout.integers(axis, "an axis")
    if len(given) != len(widths):
        raise TypeMismatch(f"`window_shape` has {len(widths)} sizes, for {len(given)} axes")
    for along, width in zip((normal_axis(k, rank) for k in given), widths, strict=True):
        count = size_of(windows, along) - width + 1
        if isinstance(count, int) and count < 1:
            raise TypeMismatch(f"a window of {width} is longer than axis {along} of the tensor")
        count = larger(count, 1)  # So that a window that is too long is out of bounds.
        index = unsqueeze(layout.positions(count), [1]) + layout.positions(width)
        windows = move_axis(layout.taken(windows, index, along), along + 1, -1)
    return windows
