"""NumPy's running sums and products, and the differences that undo them."""

from __future__ import annotations

import math
import operator
from typing import Any

import numpy as np

from onnxscript_ext.errors import Refusal, TypeMismatch
from onnxscript_ext.numpy_api.axes import known_rank, normal_axes, normal_axis
from onnxscript_ext.numpy_api.folds import accumulated
from onnxscript_ext.numpy_api.kernels import kernel
from onnxscript_ext.numpy_api.layout import flattened, is_at_least
from onnxscript_ext.numpy_api.promotion import as_array, as_floats, as_operand, promote
from onnxscript_ext.numpy_api.reducing.reductions import as_summed, sum_of
from onnxscript_ext.numpy_api.registry import implements
from onnxscript_ext.tensors.axes import unsqueeze
from onnxscript_ext.tensors.operands import BOOL
from onnxscript_ext.tensors.sizes import size_of
from onnxscript_ext.tensors.syntax.indexing import failing_if
from onnxscript_ext.tensors.tensor import Tensor


def _along(a: Any, axis: Any, dtype: Any) -> tuple[Tensor, int]:
    x = as_summed(a, dtype)
    if axis is None or x.dims == ():
        return flattened(x), normal_axis(axis or 0, 1)
    return x, operator.index(axis) if x.dims is None else normal_axis(axis, len(x.dims))


@implements(np.cumsum, method="cumsum")
def cumsum(a: Any, axis: Any = None, dtype: Any = None) -> Any:
    """``np.cumsum``."""
    return kernel("CumSum", *_along(a, axis, dtype))


@implements(np.cumprod, method="cumprod")
def cumprod(a: Any, axis: Any = None, dtype: Any = None) -> Any:
    """``np.cumprod``."""
    return accumulated(operator.mul, *_along(a, axis, dtype), 1)


def _in_the_standards_way(running: Any, neutral: int) -> Any:
    def call(
        x: Any, /, *, axis: Any = None, dtype: Any = None, include_initial: bool = False
    ) -> Any:
        if axis is None and known_rank(as_operand(x)) > 1:
            raise Refusal("a cumulative sum or product of several axes needs `axis`")
        values, axis = _along(x, axis, dtype)
        if include_initial:
            pads = [int(place == axis) for place in range(2 * known_rank(values))]
            values = kernel("Pad", values, pads, neutral)
        return running(values, axis, values.dtype)

    return call


implements(np.cumulative_sum)(_in_the_standards_way(cumsum, 0))
implements(np.cumulative_prod)(_in_the_standards_way(cumprod, 1))


def _part(x: Tensor, axis: int, start: int | None, stop: int | None) -> Any:
    return x[(*[slice(None)] * axis, slice(start, stop))]


def _steps(x: Tensor, axis: int) -> Any:
    later, earlier = _part(x, axis, 1, None), _part(x, axis, None, -1)
    return later ^ earlier if x.element == BOOL else later - earlier


def _joined(axis: int, before: Any, x: Tensor, after: Any) -> Any:
    """The tensor between two ends, each None, a scalar or a tensor."""
    parts = promote(*(part for part in (before, x, after) if part is not None))
    if len(parts) == 1:
        return parts[0]
    row = [1 if one == axis else size for one, size in enumerate(x.shape)]
    filled = [kernel("Expand", part, row) if part.dims == () else part for part in parts]
    return kernel("Concat", *filled, axis=axis)


@implements(np.diff)
def _diff(a: Any, n: int = 1, axis: int = -1, prepend: Any = None, append: Any = None) -> Any:
    x = as_operand(a)
    if operator.index(n) < 0:
        raise Refusal("the order of np.diff cannot be negative")
    if n == 0:
        return x
    axis = normal_axis(axis, known_rank(x))
    # NumPy makes arrays of the ends, so even a Python number promotes.
    before, after = (None if end is None else as_array(end) for end in (prepend, append))
    x = _joined(axis, before, x, after)
    for _ in range(n):
        x = _steps(x, axis)
    return x


@implements(np.ediff1d)
def _ediff1d(ary: Any, to_end: Any = None, to_begin: Any = None) -> Any:
    steps = _steps(flattened(as_array(ary)), 0)
    before, after = (
        None if end is None else flattened(as_array(end, steps.dtype)) for end in (to_begin, to_end)
    )
    return _joined(0, before, steps, after)


def _lying_along(vector: Tensor, axis: int, rank: int) -> Tensor:
    return unsqueeze(vector, range(1, rank - axis))


@implements(np.trapezoid)
def _trapezoid(y: Any, x: Any = None, dx: Any = 1.0, axis: int = -1) -> Any:
    heights, places = map(as_floats, promote(y, dx if x is None else x))
    rank = known_rank(heights)
    along = normal_axis(axis, rank)
    if x is None:
        widths = places
    elif known_rank(places) == 1:
        widths = _lying_along(_steps(places, 0), along, rank)
    else:
        widths = _steps(places, normal_axis(axis, known_rank(places)))
    return sum_of(
        widths * (_part(heights, along, 1, None) + _part(heights, along, None, -1)) / 2, axis
    )


def _with_more_than(count: int, x: Tensor, axis: int) -> Tensor:
    """The tensor, but the export or else the run fails if the axis is not longer than this."""
    size = size_of(x, axis)
    if is_at_least(size, count + 1):
        return x
    if isinstance(size, int):
        raise TypeMismatch(f"np.gradient needs {count + 1} items along axis {axis} of {x.type}")
    return failing_if(size <= count, x)


@implements(np.gradient)
def _gradient(f: Any, *spacings: Any, axis: Any = None, edge_order: int = 1) -> Any:
    values = as_floats(f)
    rank = known_rank(values)
    axes = normal_axes(axis, rank)
    if len(spacings) not in (0, 1, len(axes)):
        raise Refusal("np.gradient takes one spacing, or one for each axis")
    if edge_order not in (1, 2):
        raise Refusal("the `edge_order` of np.gradient is 1 or 2")
    results = []
    for place, one in enumerate(axes):
        values = _with_more_than(edge_order, values, one)
        spacing = as_array(spacings[place % len(spacings)] if spacings else 1, values.dtype)
        shares: tuple[Any, Any]
        if spacing.dims == ():
            slopes, shares = _steps(values, one) / spacing, (0.5, 0.5)
            inner = (_part(values, one, 2, None) - _part(values, one, None, -2)) / (2 * spacing)
        else:
            widths = _lying_along(_steps(spacing, 0), one, rank)
            slopes, share = _steps(values, one) / widths, widths[:-1] / (widths[:-1] + widths[1:])
            inner = _part(slopes, one, None, -1) * (1 - share) + _part(slopes, one, 1, None) * share
            shares = share[:1], 1 - share[-1:]
        first, last = _part(slopes, one, None, 1), _part(slopes, one, -1, None)
        if edge_order == 2:
            first = first + (first - _part(slopes, one, 1, 2)) * shares[0]
            last = last + (last - _part(slopes, one, -2, -1)) * shares[1]
        results.append(kernel("Concat", first, inner, last, axis=one))
    return results[0] if len(results) == 1 else tuple(results)


@implements(np.unwrap)
def _unwrap(p: Any, discont: Any = None, axis: int = -1, *, period: Any = 2 * math.pi) -> Any:
    if isinstance(period, int) and as_array(p).dtype.kind != "f":
        raise Refusal("np.unwrap of integers needs a float as its `period`")
    x, half = as_floats(p), period / 2
    axis = normal_axis(axis, known_rank(x))
    steps = _steps(x, axis)
    wrapped = np.mod(steps + half, period) - half
    wrapped = kernel("Where", (wrapped == -half) & (steps > 0), half, wrapped)
    is_small = abs(steps) < (half if discont is None else discont)
    jumps = cumsum(kernel("Where", is_small, 0, wrapped - steps), axis)
    return kernel("Concat", _part(x, axis, None, 1), _part(x, axis, 1, None) + jumps, axis=axis)
